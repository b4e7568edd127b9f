"""Movers, from video or from tracks, to the tables of a descriptor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.features import trajectories as layout
from common.features.descriptor import Numbers
from edge_node.extractors.trajectories.causality import Floats, group_features, pair_features

STILL = 0.1
"""Slower than this, in body lengths a second, is standing."""
# About one step of a walker, so that the sway of the gait cancels and a lunge does not.
_STEP_S = 0.4
_AVERAGE_S = 0.2
_SWAY = 0.4
"""What is left of the gait's sway: acceleration for each unit of speed."""
_REACH = 1.0
_NEIGHBOURS = 3
_LARGEST_JUMP = 0.7
_LARGEST_HALF = float(np.finfo(np.float16).max)


@dataclass(frozen=True, slots=True)
class MoverPaths:
    """The recent paths of the bodies that move in one view."""

    times_s: Floats
    """Shape (instants,), the present last."""
    paths: Floats
    """Shape (movers, instants, 2), in pixels. NaN before a mover was first seen."""
    boxes: Floats
    """Shape (movers, 4): left, top, right and bottom in pixels, at present."""
    body_px: Floats
    """Shape (movers,): the length of each body."""
    speed_span_s: float = _STEP_S
    """Speed is measured over this long."""


def history_length(trajectory_frames: int, rate_hz: int) -> int:
    """How many instants of a path are needed."""
    return max(trajectory_frames, math.ceil((2 * _STEP_S + _AVERAGE_S) * rate_hz)) + 1


def individual_rows(paths: Floats, times_s: Floats, unit_px: Floats) -> Floats:
    """Box, path and shape (equation 7) of whole trajectories. Boxes are divided by `unit_px`."""
    velocities = _velocities(paths, times_s)
    lengths = np.linalg.norm(velocities, axis=2).sum(axis=1)
    shapes = velocities.reshape(len(paths), 2 * len(times_s) - 2) / lengths[:, None]
    boxes = np.hstack([paths.min(axis=1), paths.max(axis=1)])
    return np.hstack([boxes / np.tile(unit_px, 2), _outline(paths / unit_px), shapes])


def is_trajectory(paths: Floats, times_s: Floats, body_px: Floats | float) -> NDArray[np.bool_]:
    """Which paths are whole, not static, and free of a jump that only a tracking error makes."""
    speeds = np.linalg.norm(_velocities(paths, times_s), axis=2)
    moving = speeds.mean(axis=1) > STILL * body_px
    return np.asarray(moving & (speeds.max(axis=1) <= _LARGEST_JUMP * speeds.sum(axis=1)))


def mover_tables(
    movers: MoverPaths, trajectory_frames: int, unit_px: Floats, words: bool = True
) -> dict[str, Floats]:
    """The kinematics of the liveliest movers and, with `words`, their pair and group features."""
    if not len(movers.paths):
        return {}
    now, before, earlier = (_mean_position(movers, ago * _STEP_S) for ago in range(3))
    way = np.linalg.norm(now - _mean_position(movers, movers.speed_span_s), axis=1)
    speed = np.nan_to_num(way) / movers.body_px / movers.speed_span_s
    turn = np.nan_to_num(np.linalg.norm(now - 2 * before + earlier, axis=1))
    acceleration = turn / movers.body_px / _STEP_S**2
    liveliness = np.maximum(speed, acceleration)
    chosen = np.argsort(-liveliness, kind="stable")[: layout.MAX_MOVERS]
    chosen = chosen[liveliness[chosen] > STILL]
    if not len(chosen):
        return {}
    paths, body_px, acceleration = (
        movers.paths[chosen],
        movers.body_px[chosen],
        acceleration[chosen],
    )
    boxes = movers.boxes[chosen] / np.tile(unit_px, 2)
    apart = np.linalg.norm(paths[:, None, -1] - paths[None, :, -1], axis=2)
    apart /= (body_px[:, None] + body_px) / 2
    np.fill_diagonal(apart, np.inf)
    # Passers-by are close but steady; in a scuffle both are thrown about, and get nowhere.
    thrown = np.maximum(acceleration - _SWAY * speed[chosen], 0)
    shared = np.minimum(thrown[:, None], thrown) * (apart < _REACH)
    cues = speed[chosen], acceleration, shared.max(axis=1)
    tables = {layout.MOVERS: np.column_stack([boxes, _outline(paths / unit_px), *cues])}
    if not words:
        return tables

    recent = slice(-trajectory_frames - 1, None)
    whole = is_trajectory(paths[:, recent], movers.times_s[recent], body_px)
    if whole.sum() > 1 and len(movers.times_s) > trajectory_frames:
        series = _velocities(paths[whole, recent], movers.times_s[recent])
        series /= body_px[whole, None, None]
        tables |= _causality_tables(series, boxes[whole], apart[whole][:, whole])
    return tables


def as_numbers(tables: Mapping[str, Floats], individuals: str) -> dict[str, Numbers]:
    """Empty tables are left out, but for the individuals': its name tells video from tracks."""
    return {
        name: np.clip(table, -_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
        for name, table in tables.items()
        if len(table) or name == individuals
    }


def spread(count: int, most: int) -> NDArray[np.intp]:
    """At most `most` of `count` positions, evenly apart."""
    taken = min(count, most)
    return ((np.arange(taken) + 0.5) * count / max(taken, 1)).astype(np.intp)


def _causality_tables(series: Floats, boxes: Floats, apart: Floats) -> dict[str, Floats]:
    count = len(series)
    nearest = np.argsort(apart, axis=1, kind="stable")[:, : min(_NEIGHBOURS, count - 1)]
    related = np.zeros((count, count), bool)
    related[np.arange(count)[:, None], nearest] = True
    first, second = np.nonzero(np.triu(related & related.T))
    closest = np.argsort(apart[first, second], kind="stable")[: layout.MAX_PAIRS]
    first, second = first[closest], second[closest]
    pairs = pair_features(series[first], series[second], apart[first, second])
    corners = np.minimum(boxes[first, :2], boxes[second, :2])
    far_corners = np.maximum(boxes[first, 2:], boxes[second, 2:])
    led = slice(layout.MAX_GROUPS)
    groups = group_features(series[led], series[nearest[led]])
    return {
        layout.PAIRS: np.hstack([corners, far_corners, pairs]),
        layout.GROUPS: np.hstack([boxes[led], groups]),
    }


def _velocities(paths: Floats, times_s: Floats) -> Floats:
    # Steps are uneven wherever the source's rate is no multiple of the analysis rate.
    return np.asarray(np.diff(paths, axis=1) / np.diff(times_s)[:, None])


def _mean_position(movers: MoverPaths, ago_s: float) -> Floats:
    """Where each mover was, on average, in the `_AVERAGE_S` up to `ago_s` ago. NaN if unseen."""
    times_s = movers.times_s
    asked_s = times_s[-1] - ago_s - _AVERAGE_S * np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    if asked_s[-1] < times_s[0] - _AVERAGE_S / 2:
        return np.full((len(movers.paths), 2), np.nan)
    at = np.interp(asked_s, times_s, np.arange(len(times_s)))
    lower, share = at.astype(np.intp), (at % 1)[:, None]
    upper = np.minimum(lower + 1, len(times_s) - 1)
    positions = movers.paths[:, lower] * (1 - share) + movers.paths[:, upper] * share
    return np.asarray(positions.mean(axis=1))


def _outline(paths: Floats) -> Floats:
    """A few points of the known part of each path, for drawing. Shape (paths, 2 × points)."""
    start = np.isnan(paths[..., 0]).sum(axis=1, keepdims=True)
    at = start + np.linspace(0, 1, layout.PATH_POINTS) * (paths.shape[1] - 1 - start)
    points = paths[np.arange(len(paths))[:, None], at.round().astype(np.intp)]
    return np.asarray(points.reshape(len(paths), 2 * layout.PATH_POINTS))
