import math

import numpy as np
import pytest

from fusion_server.detectors.calibration import (
    calibrate,
    contiguous_folds,
    isolated_outliers,
    peaks,
    sustained,
)


def spikes(seconds, seed=0):
    """A peak of exponential height every ten seconds: one in e^x exceeds x."""
    times_s = np.arange(float(seconds))
    return np.random.default_rng(seed).exponential(size=seconds) * (times_s % 10 == 0), times_s


def test_folds_hold_out_every_sample_once_and_keep_a_gap():
    times_s = np.arange(400) / 10
    folds = contiguous_folds(times_s, count=4, gap_s=2.0)
    assert list(np.concatenate([held for _, held in folds])) == list(range(400))
    for learned, held in folds:
        assert np.abs(times_s[learned, None] - times_s[held]).min() == pytest.approx(2.1, abs=0.11)


def test_a_level_is_sustained_only_if_it_lasts():
    scores = np.array([0, 9, 0, 5, 6, 7, 1], float)
    assert list(sustained(scores, np.arange(7) / 10, 0.2)) == [0, 0, 0, 0, 0, 5, 1]


def test_one_hump_is_one_peak():
    times_s = np.arange(600) / 10
    scores = np.exp(-((times_s - 9) ** 2)) + 2 * np.exp(-((times_s - 40) ** 2))
    assert list(times_s[peaks(scores, times_s)][:2]) == [40, 9]
    assert (scores[peaks(scores, times_s)][2:] < 0.01).all()


@pytest.mark.parametrize("budget", [1, 10, 100])
def test_long_footage_gives_the_threshold_that_theory_does(budget):
    found = [calibrate(*spikes(86_400, seed), 86_400, budget) for seed in range(12)]
    thresholds = [each.threshold for each in found]
    assert np.mean(thresholds) == pytest.approx(math.log(8640 / budget), abs=0.5)
    assert found[0].vouched_events_per_day == budget


def test_short_footage_is_extrapolated_only_so_far():
    scores, times_s = spikes(600)
    day, year = (calibrate(scores, times_s, 600, budget) for budget in (1, 1 / 365))
    assert day == year
    assert scores.max() <= day.threshold < 2 * scores.max()
    assert day.vouched_events_per_day == 144
    assert calibrate(scores, times_s, 600, 1, horizon_s=36_000).threshold > day.threshold


def test_weights_stand_for_footage_that_was_thinned_away():
    scores, times_s = spikes(8640)
    weighted = calibrate(scores, times_s, 8640, 300, np.full(8640, 10.0))
    assert weighted.threshold == pytest.approx(calibrate(scores, times_s, 8640, 300).threshold)


def test_only_what_stands_far_above_the_tail_is_an_outlier():
    times_s = np.arange(12_000) / 10
    scores = np.random.default_rng(0).gamma(4, 0.1, len(times_s))
    assert isolated_outliers(scores, times_s, 1200) == []
    scores[5000:5050] = 6
    ((start_s, end_s),) = isolated_outliers(scores, times_s, 1200)
    assert (start_s, end_s) == pytest.approx((500, 505), abs=1.5)
