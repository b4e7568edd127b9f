"""A one-class machine over a weighted sum of Gaussian kernels: one for each view and feature group.

K(x, y) = Σᵥ Σₖ μᵥ / groups · exp(−‖xᵥₖ − yᵥₖ‖² / 2σ²), and the decision is Σᵢ αᵢ K(xᵢ, x).
That is a weighted sum of one term for each view and group, and those terms are what is computed.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.frames import Flags

MAX_SUPPORT = 1000


class OneClassModel:
    """A one-class SVM or, with `neighbours`, a machine that shares α among the nearest points."""

    def __init__(
        self,
        support: Plane,
        alpha: Values,
        mu: Values,
        sigma: float,
        groups: Sequence[slice],
        neighbours: int = 0,
    ) -> None:
        self.support, self.alpha, self.mu = support, alpha, mu
        self.sigma, self.groups, self.neighbours = sigma, groups, neighbours
        self.edges = np.array([0, *(group.stop for group in groups)])
        self._by_feature = np.ascontiguousarray(support.transpose(1, 2, 0))
        self._offsets = np.stack(
            [(self._by_feature[:, g] ** 2).sum(axis=1) for g in groups], axis=1
        )

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta = {"sigma": self.sigma, "neighbours": self.neighbours}
        return meta, {"support": self.support, "alpha": self.alpha, "mu": self.mu}

    def log_sums(self, features: Plane, present: Flags) -> Values:
        """ln Σᵢ αᵢ κ(xᵢ, x) for each frame, view and group. It is 0 for an absent view."""
        sums = np.zeros((*present.shape, len(self.groups)))
        _log_sums(
            features,
            present,
            self._by_feature,
            self._offsets,
            self.edges,
            self.alpha,
            self.mu,
            1 / (2 * self.sigma**2),
            self.neighbours,
            sums,
        )
        return sums


@kernel
def _log_sums(
    features: Plane,
    present: Flags,
    support: Plane,
    offsets: Plane,
    edges: NDArray[np.int64],
    alpha: Values,
    mu: Values,
    gamma: float,
    neighbours: int,
    sums: Values,
) -> None:
    views, groups, points = offsets.shape
    squares = np.zeros((views, groups, points), np.float32)
    weights = alpha.copy()
    for n in range(len(features)):
        for view in range(views):
            for group in range(groups if present[n, view] else 0):
                own = features[n, view, edges[group] : edges[group + 1]]
                others = support[view, edges[group] : edges[group + 1]]
                _squared_distances(own, others, offsets[view, group], squares[view, group])
        if neighbours:
            _weigh_nearest(squares, present[n], mu, gamma, neighbours, weights)
        for view in range(views):
            for group in range(groups if present[n, view] else 0):
                sums[n, view, group] = _log_sum(squares[view, group], weights, gamma)


@kernel
def _squared_distances(own: Plane, others: Plane, offsets: Plane, squares: Plane) -> None:
    length = np.float32(0)
    for value in own:
        length += value * value
    for point in range(len(squares)):
        squares[point] = offsets[point] + length
    for feature in range(len(own)):
        if own[feature] != 0:
            twice, values = np.float32(2) * own[feature], others[feature]
            for point in range(len(squares)):
                squares[point] -= twice * values[point]


@kernel
def _log_sum(squares: Plane, weights: Values, gamma: float) -> float:
    """Taken about the nearest point, so that far outliers still rank where the sum would be 0."""
    least = np.float32(3e38)
    for point in range(len(squares)):
        if weights[point] > 0:
            least = min(least, squares[point])
    total = 0.0
    for point in range(len(squares)):
        if weights[point] > 0:
            total += weights[point] * math.exp(gamma * (least - squares[point]))
    return math.log(total) - gamma * float(least)


@kernel
def _weigh_nearest(
    squares: Plane, present: Flags, mu: Values, gamma: float, neighbours: int, weights: Values
) -> None:
    """Nearest in the multikernel's feature space, where distance² = 2 − 2K."""
    views, groups, points = squares.shape
    likeness = np.zeros(points)
    for view in range(views):
        for group in range(groups if present[view] else 0):
            for point in range(points):
                likeness[point] += mu[view] * math.exp(-gamma * squares[view, group, point])
    weights[:] = 0
    for _ in range(neighbours):
        nearest = likeness.argmax()
        weights[nearest], likeness[nearest] = 1 / neighbours, -1
