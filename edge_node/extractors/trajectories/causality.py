"""Granger causality between movers, and the frequency response of one's effect on another.

Wang and Xia (2017), equations 1-4 and 8-14. Series have the shape (batch, steps, axes); the axes
(x and y) share their coefficients, because a trajectory has few samples.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LAGS = 2
RIDGE = 0.01
FREQUENCIES = np.linspace(0, np.pi, 5)
_TINY = 1e-9
_LARGEST_GAIN = 1e3


def granger(
    effect: Floats, cause: Floats, lags: int = LAGS, ridge: float = RIDGE
) -> tuple[Floats, Floats, Floats]:
    """How much the past of `cause` improves the prediction of `effect`.

    Returns ln(Σ₁/Σ₂), shape (batch,), and the joint model's coefficients on the effect's own past
    and on the cause's, each (batch, lags). `ridge` is relative to the series' power.
    """
    own = _past(effect, lags)
    _, alone = _regress(effect, own, lags, ridge)
    both = np.concatenate([own, _past(cause, lags)], axis=2)
    coefficients, joint = _regress(effect, both, lags, ridge)
    influence = np.maximum(np.log((alone + _TINY) / (joint + _TINY)), 0.0)
    return influence, coefficients[:, :lags], coefficients[:, lags:]


def frequency_response(own: Floats, other: Floats) -> NDArray[np.complex128]:
    """H(z) = Σ bₖ z⁻ᵏ / (1 − Σ aₖ z⁻ᵏ) at `FREQUENCIES`, for a = `own` and b = `other`."""
    delays = np.exp(-1j * np.outer(np.arange(1, own.shape[1] + 1), FREQUENCIES))
    denominator = 1 - own @ delays
    # Steady motion puts a pole on the unit circle.
    denominator[np.abs(denominator) < _TINY] = _TINY
    return np.asarray(other @ delays / denominator, np.complex128)


def pair_features(first: Floats, second: Floats, distance: Floats) -> Floats:
    """Shape (batch, 20), from two movers' velocities.

    The response of the first to the second (8) and the reverse (8), the causal influence of the
    second on the first, the feedback influence, their distance and their relative speed.
    """
    count = len(first)
    influence, own, other = granger(np.vstack([first, second]), np.vstack([second, first]))
    response = _response_features(own, other)
    relative_speed = np.linalg.norm((first - second).mean(axis=1), axis=1)
    influences = influence[:count], influence[count:]
    return np.column_stack(
        [response[:count], response[count:], *influences, distance, relative_speed]
    )


def group_features(mover: Floats, others: Floats) -> Floats:
    """Shape (batch, 8): a mover's response to all of `others`, (batch, movers, steps, axes)."""
    series = [mover, *others.transpose(1, 0, 2, 3)]
    past = np.concatenate([_past(one, LAGS) for one in series], axis=2)
    coefficients = _regress(mover, past, LAGS, RIDGE)[0].reshape(len(mover), len(series), LAGS)
    return _response_features(coefficients[:, 0], coefficients[:, 1:].sum(axis=1))


def _response_features(own: Floats, other: Floats) -> Floats:
    """Five magnitudes, and the three phases that are not constant."""
    response = frequency_response(own, other)
    return np.hstack([np.minimum(np.abs(response), _LARGEST_GAIN), np.angle(response[:, 1:4])])


def _past(series: Floats, lags: int) -> Floats:
    """Shape (batch, samples, lags): each sample's predecessors, the nearest first."""
    batch, steps, axes = series.shape
    shifted = [series[:, lags - lag : steps - lag] for lag in range(1, lags + 1)]
    return np.stack(shifted, axis=3).reshape(batch, (steps - lags) * axes, lags)


def _regress(series: Floats, past: Floats, lags: int, ridge: float) -> tuple[Floats, Floats]:
    """The coefficients, and the variance that they leave."""
    target = series[:, lags:].reshape(*past.shape[:2], 1)
    gram = past.mT @ past
    power = np.einsum("bii->b", gram) / past.shape[2]
    gram += (ridge * power + _TINY**2)[:, None, None] * np.eye(past.shape[2])
    coefficients = np.asarray(np.linalg.solve(gram, past.mT @ target), np.float64)
    return coefficients[..., 0], np.square(target - past @ coefficients).mean(axis=(1, 2))
