"""Merging the trajectories that move together, which mostly lie on one body, into movers."""

import numpy as np

from common.features.trajectories import MAX_MOVERS
from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.tables import MoverPaths

_COURSE_S = 0.25
_SPEED_SPAN_S = 0.1
"""The median of many points is steadier than a box, and points do not stay long on a runner."""
_RADIUS = 0.6
"""In body lengths."""
_FEWEST_POINTS = 4
_MOST_ATTEMPTS = 3 * MAX_MOVERS


def merge(paths: Floats, times_s: Floats, body_px: float) -> MoverPaths:
    """The fastest movers among points with `paths` of shape (points, instants, 2)."""
    steps = min(int((times_s > times_s[-1] - _COURSE_S).sum()), len(times_s) - 1)
    paths = paths[~np.isnan(paths[:, -steps - 1, 0])]
    courses = (paths[:, -1] - paths[:, -steps - 1]) @ (1, 1j)
    order = np.argsort(-np.abs(courses), kind="stable")
    paths, courses = paths[order], courses[order]
    places = paths[:, -1] @ (1, 1j)

    free = np.ones(len(paths), bool)
    merged: list[Floats] = []
    boxes = []
    for _ in range(_MOST_ATTEMPTS):
        if len(merged) == MAX_MOVERS or not free.any():
            break
        leader = int(free.argmax())
        along = free & ((courses * courses[leader].conjugate()).real >= 0)
        # The fastest point is a hand or a foot, so look again from the middle of those near it.
        near = along & (np.abs(places - places[leader]) < _RADIUS * body_px)
        near |= along & (np.abs(places - places[near].mean()) < _RADIUS * body_px)
        free &= ~near
        if near.sum() >= _FEWEST_POINTS:
            points = paths[near]
            merged.append(_common_path(points))
            boxes.append((*points[:, -1].min(axis=0), *points[:, -1].max(axis=0)))
    return MoverPaths(
        times_s,
        np.reshape(merged, (-1, len(times_s), 2)),
        np.reshape(boxes, (-1, 4)),
        np.full(len(merged), body_px),
        _SPEED_SPAN_S,
    )


def _common_path(points: Floats) -> Floats:
    """Back from their middle by the median step of the points that were there to take it."""
    steps = np.sort(np.diff(points, axis=1), axis=0)  # NaN sorts last
    present = (~np.isnan(steps[..., 0])).sum(axis=0)
    instants = np.arange(steps.shape[1])
    medians = (steps[(present - 1) // 2, instants] + steps[present // 2, instants]) / 2
    medians[present < _FEWEST_POINTS // 2] = np.nan
    back = np.vstack([medians[::-1].cumsum(axis=0)[::-1], [0, 0]])
    return np.asarray(points[:, -1].mean(axis=0) - back)
