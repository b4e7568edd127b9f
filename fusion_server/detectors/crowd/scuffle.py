"""Descriptors to the scuffle kernel's input: movement that both starts and stops abruptly.

The local HOFO of a cell holds, for each of eight directions, the highest speed that way in the
cell and its neighbours. A walker's stays the same from one moment to the next. Someone who sets off
adds to it, and someone who halts takes from it. A blow or a shove does both in one place.
"""

import math

import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, HOFO, PEAKS
from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.excess import COSINES, SINES, excess_of_ratio
from fusion_server.detectors.crowd.frames import ABSENT_S, GAP_S, Flags, FrameBatch

_LAG_S = 0.4
"""A frame is compared with the one this long before: about one step, so the gait cancels."""
_FADE_S = 1.0
"""A start and a stop count together if they are about this close."""
_BODY_CELLS = 3.0
"""How many of nine neighbouring cells must change by their envelope for a ratio of 1."""
_KEPT = 12
_KEPT_EVERY_S = _LAG_S / (_KEPT - 2)


class ScuffleFilter:
    """A filter that turns one stream of fused frames into the scuffle feature of each cell."""

    def __init__(self, log_speeds: Plane) -> None:
        views = len(log_speeds)
        self._envelope = np.exp(log_speeds.mean(axis=-1))
        self._last_s = np.full(views, ABSENT_S)
        self._kept_s = np.full((views, _KEPT), ABSENT_S)
        self._kept = np.zeros((views, _KEPT, 2 * CELLS), np.float32)
        # For starts and for stops: those of the frame before, and their fading peaks.
        self._memory = np.zeros((views, 2, 2, CELLS), np.float32)

    def of(self, frames: FrameBatch) -> Plane:
        """The features, (frames, views, CELLS). An absent view's are zero."""
        features = np.zeros((*frames.captured_s.shape, CELLS), np.float32)
        _scuffles(
            frames.motion[..., PEAKS].astype(np.float32),
            np.asarray(frames.motion[..., HOFO].any(axis=-1)),
            frames.captured_s,
            frames.after_cut,
            self._envelope,
            self._last_s,
            self._kept_s,
            self._kept,
            self._memory,
            features,
        )
        return features


@kernel
def _scuffles(
    velocities: Plane,
    has_flow: Flags,
    captured_s: Values,
    after_cut: Flags,
    envelope: Plane,
    last_s: Values,
    kept_s: Values,
    kept: Plane,
    memory: Plane,
    features: Plane,
) -> None:
    for n in range(len(velocities)):
        for view in range(len(envelope)):
            now_s, now = captured_s[n, view], velocities[n, view]
            if now_s == ABSENT_S:
                continue
            step_s, starts, stops = now_s - last_s[view], memory[view, 0], memory[view, 1]
            # A slower camera's descriptor comes again in the next fused frames.
            if abs(step_s) > 1e-4:
                last_s[view] = now_s
                if after_cut[n, view] or not 0 < step_s <= GAP_S:
                    kept_s[view], memory[view], step_s = ABSENT_S, 0, 0.0
                # When a stream stalls, everyone seems to halt and then to set off.
                if not has_flow[n, view]:
                    kept_s[view] = ABSENT_S
                then, then_s = now, ABSENT_S
                for place in range(_KEPT):
                    if then_s < kept_s[view, place] <= now_s - _LAG_S + 0.01:
                        then, then_s = kept[view, place], kept_s[view, place]
                fading = math.exp(-step_s / _FADE_S)
                _add_change(now, then, envelope[view], fading, starts)
                _add_change(then, now, envelope[view], fading, stops)
                if has_flow[n, view] and now_s - kept_s[view].max() >= _KEPT_EVERY_S:
                    oldest = kept_s[view].argmin()
                    kept_s[view, oldest], kept[view, oldest] = now_s, now
            for cell in range(CELLS):
                both = math.sqrt(starts[1, cell] * stops[1, cell])
                if both > 0.1:  # less gives under 1e-6
                    features[n, view, cell] = excess_of_ratio(both)


@kernel
def _add_change(own: Plane, other: Plane, envelope: Plane, fading: float, memory: Plane) -> None:
    """Update `memory` with the movement in `own` that the local HOFO of `other` lacks.

    A cell counts up to its envelope, so that only something of a body's size adds up to much. The
    sum counts as far as the frame before had it too.
    """
    sums, hofo = np.zeros(CELLS, np.float32), np.zeros(DIRECTIONS, np.float32)
    for cell in range(CELLS):
        u, v = own[cell], own[CELLS + cell]
        if u == 0 and v == 0:
            continue
        row, column = cell // GRID_COLUMNS, cell % GRID_COLUMNS
        top, bottom = max(row - 1, 0), min(row + 2, GRID_ROWS)
        left, right = max(column - 1, 0), min(column + 2, GRID_COLUMNS)
        hofo[:] = 0
        for y in range(top, bottom):
            for near in range(y * GRID_COLUMNS + left, y * GRID_COLUMNS + right):
                for way in range(DIRECTIONS):
                    speed = other[near] * COSINES[way] + other[CELLS + near] * SINES[way]
                    hofo[way] = max(hofo[way], speed)
        gain = np.float32(0)
        for way in range(DIRECTIONS):
            gain = max(gain, u * COSINES[way] + v * SINES[way] - hofo[way])
        for y in range(top, bottom):
            for near in range(y * GRID_COLUMNS + left, y * GRID_COLUMNS + right):
                sums[near] += min(gain / envelope[cell], 1.0) / _BODY_CELLS
    for cell in range(CELLS):
        memory[1, cell] = max(fading * memory[1, cell], min(sums[cell], memory[0, cell]))
        memory[0, cell] = sums[cell]
