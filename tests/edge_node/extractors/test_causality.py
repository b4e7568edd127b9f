import numpy as np
import pytest
from scipy.signal import freqz, lfilter
from statsmodels.tsa.stattools import grangercausalitytests

from edge_node.extractors.trajectories.causality import (
    FREQUENCIES,
    frequency_response,
    granger,
    group_features,
    pair_features,
)


@pytest.mark.parametrize("lags", [1, 2, 3])
def test_influence_and_coefficients_agree_with_statsmodels(lags):
    cause, noise = np.random.default_rng(lags).standard_normal((2, 200))
    effect = lfilter([0, 0.6, -0.3], [1, -0.4], cause) + noise
    alone, joint, _ = grangercausalitytests(np.c_[effect, cause], [lags], addconst=True)[lags][1]
    # statsmodels always fits a constant. Its own design matrices, less that column, have none.
    alone, joint = (
        type(fit.model)(fit.model.endog, fit.model.exog[:, :-1]).fit() for fit in (alone, joint)
    )

    influence, own, other = granger(effect[None, :, None], cause[None, :, None], lags, ridge=0)

    assert influence[0] == pytest.approx(np.log(alone.ssr / joint.ssr), rel=1e-6)
    assert np.append(own, other) == pytest.approx(joint.params, rel=1e-6)


def test_the_leader_of_a_chase_is_found_from_fifteen_steps():
    random = np.random.default_rng(0)
    swerves = lfilter([1], [1, -0.6], random.standard_normal((200, 30, 2)), axis=1) + np.array(
        [3, 0]
    )
    leader = swerves[:, -15:]
    chaser = swerves[:, -17:-2] + 0.3 * random.standard_normal(leader.shape)

    features = pair_features(chaser, leader, np.ones(200))

    influence, feedback = features[:, 16], features[:, 17]
    assert (influence > feedback).mean() > 0.98


def test_the_frequency_response_agrees_with_freqz():
    own, other = np.random.default_rng(0).uniform(-0.4, 0.4, (2, 5, 3))
    for response, a, b in zip(frequency_response(own, other), own, other, strict=True):
        assert response == pytest.approx(freqz([0, *b], [1, *-a], FREQUENCIES)[1])


def test_a_group_response_is_that_of_the_sum_of_the_filters():
    others = np.random.default_rng(0).standard_normal((1, 2, 2000, 2))
    mover = sum(
        lfilter(b, [1, -0.5], others[:, at], axis=1) for at, b in enumerate([[0, 0.4], [0, 0, 0.7]])
    )
    expected = freqz([0, 0.4, 0.7], [1, -0.5], FREQUENCIES)[1]
    wanted = [*np.abs(expected), *np.angle(expected[1:4])]
    assert group_features(mover, others)[0] == pytest.approx(wanted, abs=0.05)


@pytest.mark.parametrize("speed", [0.0, 1e-8, 1.0, 1e4])
def test_straight_constant_and_identical_trajectories_give_finite_features(speed):
    straight = np.full((1, 15, 2), speed)
    winding = speed * np.random.default_rng(0).standard_normal((1, 15, 2))
    for first, second in [(straight, straight), (winding, winding), (straight, 0 * straight)]:
        pair = pair_features(first, second, np.zeros(1))
        group = group_features(first, np.stack([second] * 3, axis=1))
        assert (pair.shape, group.shape) == ((1, 20), (1, 8))
        assert np.isfinite(np.append(pair, group)).all()
