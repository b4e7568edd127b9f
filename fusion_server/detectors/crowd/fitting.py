"""Feature vectors to a trained one-class machine."""

from collections.abc import Sequence

import numpy as np
from sklearn.svm import OneClassSVM

from common.config.training import TrainingSettings
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import Indices, Values
from fusion_server.detectors.crowd.one_class import OneClassModel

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
