"""Fitting the one-class machine, and choosing the views' weights μ."""

from collections.abc import Sequence

import numpy as np
from sklearn.svm import OneClassSVM

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.motion import CELLS, PEAKS
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import Indices, Values
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.detectors.crowd.sample import MOVING_SPEED, TrainingSample

NEIGHBOURS = 5
_CANDIDATES = 4000


def squared_distances(points: Plane) -> Values:
    """Between all rows."""
    wide = points.astype(np.float64)
    lengths = (wide * wide).sum(axis=1)
    return np.asarray(np.maximum(lengths[:, None] + lengths - 2 * wide @ wide.T, 0))


def fit_machine(
    points: Plane, mu: Values, sigma: float, groups: Sequence[slice], settings: TrainingSettings
) -> OneClassModel:
    """Learn from points of shape (count, views, features)."""
    even = np.full(len(points), 1 / len(points))
    if settings.scorer == "ocnm":
        return OneClassModel(points, even, mu, sigma, groups, min(NEIGHBOURS, len(points)))
    if settings.nu == 1:  # every α is then at its bound, which libsvm does not solve
        return OneClassModel(points, even, mu, sigma, groups)
    gram = sum(
        weight / len(groups) * np.exp(-squared_distances(points[:, view, group]) / (2 * sigma**2))
        for view, weight in enumerate(mu)
        for group in groups
    )
    svm = OneClassSVM(kernel="precomputed", nu=settings.nu, tol=1e-5).fit(gram)
    alpha = svm.dual_coef_[0]
    return OneClassModel(points[svm.support_], alpha / alpha.sum(), mu, sigma, groups)


def spread_evenly(seconds: Values, count: int) -> Indices:
    """Up to `count` frames, at equal steps of the time that the frames stand for."""
    if len(seconds) <= count:
        return np.arange(len(seconds))
    running = np.cumsum(seconds)
    return np.unique(np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count))


def covering(points: Plane, seconds: Values, count: int) -> Indices:
    """Up to `count` frames: half of them typical, and half as far as can be from all the others.

    The second half keeps the rare normal moments that a thinned sample would lose.
    """
    chosen = spread_evenly(seconds, count if len(points) <= count else count // 2)
    if len(points) <= count:
        return chosen
    flat = points.reshape(len(points), -1)
    lengths = np.einsum("ij,ij->i", flat, flat)
    candidates = np.argsort(-lengths, kind="stable")[:_CANDIDATES]
    pool, pool_lengths = flat[candidates], lengths[candidates]
    gaps = (pool_lengths[:, None] + lengths[chosen] - 2 * pool @ flat[chosen].T).min(axis=1)
    far = []
    for _ in range(count - len(chosen)):
        far.append(int(gaps.argmax()))
        gaps = np.minimum(gaps, pool_lengths + pool_lengths[far[-1]] - 2 * pool @ pool[far[-1]])
    return np.union1d(chosen, candidates[far])


_LAG_S = 0.4
_SAMPLES = 4000
_SURE_TRAVEL = 0.3
_PRESUMED = 5
"""Each cell starts with this many agreements, so one that has seen little is no foliage."""
_LEAST_USE = 0.01


def chosen_mu(settings: TrainingSettings, views: Sequence[str]) -> Values | None:
    """The weights that the user set, scaled to sum to 1."""
    if settings.mu is None:
        return None
    mu = np.array(settings.mu)
    if len(mu) != len(views) or (mu < 0).any() or not mu.sum() > 0:
        raise InputError(
            f"μ needs one weight for each view ({', '.join(views)}), none negative and not all "
            f"zero, but got {', '.join(f'{weight:g}' for weight in mu) or 'none'}."
        )
    return np.asarray(mu / mu.sum())


def automatic_mu(footage: TrainingSample, spreads: Values) -> Values:
    """More for a view in which things travel, and for one whose normal scores spread little.

    What travels keeps its direction for a moment. Noise and a waving tree do not, and on a blank
    wall nothing moves at all.
    """
    agreements, counts = _agreements(footage)
    # The added cells keep a few chance agreements from counting.
    travel = agreements.sum(axis=1) / (counts.sum(axis=1) + CELLS)
    mu = np.clip(travel / _SURE_TRAVEL, _LEAST_USE, 1) / spreads**2
    return np.asarray(mu / mu.sum())


def sway_of(footage: TrainingSample) -> Plane:
    """For each view and cell: 1 where what moves never travels, as in foliage, and 0 elsewhere."""
    agreements, counts = _agreements(footage)
    travel = (agreements + _PRESUMED) / (counts + _PRESUMED)
    return np.clip(1 - travel / _SURE_TRAVEL, 0, 1).astype(np.float32)


def _agreements(footage: TrainingSample) -> tuple[Values, Values]:
    """For each view and cell: the sum and count of the cosines between headings a step apart."""
    frames = footage.frames
    now = spread_evenly(np.ones(len(footage)), _SAMPLES)
    then = np.searchsorted(frames.times_s, frames.times_s[now] - _LAG_S, side="right") - 1
    now, then = now[then >= 0], then[then >= 0]
    first, second = (
        _headings(frames.motion[rows][..., PEAKS].astype(np.float32)) for rows in (then, now)
    )
    return (first * second.conj()).real.sum(axis=0), ((first != 0) & (second != 0)).sum(axis=0)


def describe_machine(machine: OneClassModel, views: Sequence[str]) -> tuple[str, ...]:
    kind = "neighbour machine" if machine.neighbours else "SVM"
    size = f"The one-class {kind} keeps {len(machine.alpha)} frames, with σ = {machine.sigma:.2f}."
    if len(views) == 1:
        return (size,)
    weights = ", ".join(f"{view} {mu:.2f}" for view, mu in zip(views, machine.mu, strict=True))
    return size, f"The views' weights μ are {weights}."


def _headings(peaks: np.ndarray) -> np.ndarray:
    """Unit complex numbers where a cell moves, and 0 elsewhere."""
    velocities = peaks[..., :CELLS] + 1j * peaks[..., CELLS:]
    speeds = np.abs(velocities)
    return np.where(speeds > MOVING_SPEED, velocities / np.maximum(speeds, MOVING_SPEED), 0)
