"""Merging the trajectories that move together, which mostly lie on one body, into movers."""

import numpy as np

from common.features.trajectories import MAX_MOVERS
from common.runtime.compiled import kernel
from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.points import Indices
from edge_node.extractors.trajectories.tables import MoverPaths

_COURSE_S = 0.25
_SPEED_SPAN_S = 0.1
"""The median of many points is steadier than a box, and points do not stay long on a runner."""
_RADIUS = 0.6
"""In body lengths."""
_FEWEST_POINTS = 4
_MOST_ATTEMPTS = 3 * MAX_MOVERS


def merge(paths: Floats, sure_steps: Indices, times_s: Floats, body_px: float) -> MoverPaths:
    """The fastest movers among points with `paths` of shape (points, instants, 2).

    Only the last `sure_steps` of each path count.
    """
    steps = min(int((times_s > times_s[-1] - _COURSE_S).sum()), len(times_s) - 1)
    sure = np.flatnonzero(sure_steps >= steps)
    courses = paths[sure, -1] - paths[sure, -steps - 1]
    order = np.argsort(-np.hypot(*courses.T), kind="stable")
    paths, sure_steps = paths[sure[order]], sure_steps[sure[order]]
    owners = np.full(len(paths), -1)
    count = _group(paths[:, -1].copy(), courses[order], _RADIUS * body_px, owners)
    merged, boxes = np.full((count, len(times_s), 2), np.nan), np.zeros((count, 4))
    for mover in range(count):
        _common_path(
            paths, sure_steps, np.flatnonzero(owners == mover), merged[mover], boxes[mover]
        )
    return MoverPaths(times_s, merged, boxes, np.full(count, body_px), _SPEED_SPAN_S)


@kernel
def _group(places: Floats, courses: Floats, radius_px: float, owners: Indices) -> int:
    """Give the points, fastest first, their movers' numbers for -1. Returns how many there are."""
    count = leader = 0
    for _ in range(_MOST_ATTEMPTS):
        while leader < len(owners) and owners[leader] != -1:
            leader += 1
        if count == MAX_MOVERS or leader == len(owners):
            break
        x, y = places[leader, 0], places[leader, 1]
        members, sum_x, sum_y = 0, 0.0, 0.0
        # The fastest point is a hand or a foot, so look again from the middle of those near it.
        for _ in range(2):
            for n in range(leader, len(owners)):
                along = courses[n, 0] * courses[leader, 0] + courses[n, 1] * courses[leader, 1]
                across, down = places[n, 0] - x, places[n, 1] - y
                if owners[n] == -1 and along >= 0 and across**2 + down**2 < radius_px**2:
                    owners[n] = count
                    members, sum_x, sum_y = members + 1, sum_x + places[n, 0], sum_y + places[n, 1]
            x, y = sum_x / members, sum_y / members
        if members >= _FEWEST_POINTS:
            count += 1
            continue
        for n in range(leader, len(owners)):
            if owners[n] == count:
                owners[n] = MAX_MOVERS
    return count


@kernel
def _common_path(
    paths: Floats, sure_steps: Indices, members: Indices, path: Floats, box: Floats
) -> None:
    """Back from their middle by the median step of the points that were there to take it."""
    steps = np.zeros(len(members))
    for axis in range(2):
        total, least, most = 0.0, 1e9, -1e9
        for n in members:
            place = paths[n, -1, axis]
            total, least, most = total + place, min(least, place), max(most, place)
        path[-1, axis], box[axis], box[axis + 2] = total / len(members), least, most
        for back in range(1, len(path)):
            present = 0
            for n in members:
                if sure_steps[n] >= back:
                    step, at = paths[n, -back, axis] - paths[n, -back - 1, axis], present
                    while at and steps[at - 1] > step:
                        steps[at], at = steps[at - 1], at - 1
                    steps[at], present = step, present + 1
            if present < _FEWEST_POINTS // 2:
                break
            median = (steps[(present - 1) // 2] + steps[present // 2]) / 2
            path[-back - 1, axis] = path[-back, axis] - median
