"""How abruptly movement starts and stops in each cell, which is the scuffle kernel's input.

The local HOFO of a cell holds, for each direction, the mean speed that way in the cell and its
neighbours. A walker's moves along with them. Someone who sets off adds to it, and someone who halts
takes from it. A blow or a shove does both in one place.
"""

import math

import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, HOFO, PEAKS
from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.envelope import COSINES, DIRECTIONS, SINES
from fusion_server.detectors.crowd.frames import ABSENT_S, GAP_S, Flags, FrameBatch

_LAG_S = 0.25
"""A frame is compared with the latest that is at least this much older."""
_MEMORY_S = 0.3
"""Starts and stops are averaged over about this long."""
_KEPT = 7
_KEPT_EVERY_S = _LAG_S / (_KEPT - 2)
_SAME_S = 1e-4
"""Times this close are equal. Many frame rates meet the spans above exactly, but for rounding."""
_STILL = 1e-6

# The grid is flat, with a border of zeros, so that the loops over it vectorise.
_ROW = GRID_COLUMNS + 1
_FIRST = _ROW + 1
_SIZE = GRID_ROWS * _ROW + 2 * _FIRST
_PLACES = _FIRST + np.arange(CELLS) + np.arange(CELLS) // GRID_COLUMNS
_INSIDE = np.isin(np.arange(_SIZE), _PLACES).astype(np.float32)
_X, _Y = PEAKS.start, PEAKS.start + CELLS


class AbruptnessFilter:
    """A filter that turns one stream of fused frames into each cell's abruptness."""

    def __init__(self, log_speeds: Plane) -> None:
        views = len(log_speeds)
        # A cell counts up to its envelope, so only something of a body's size adds up to much.
        self._limits = np.exp(log_speeds.mean(axis=-1))
        self._last_s = np.full(views, ABSENT_S)
        self._kept_s = np.full((views, _KEPT), ABSENT_S)
        self._kept = np.zeros((views, _KEPT, 2, DIRECTIONS, _SIZE), np.float32)
        # For starts and for stops: those of the frame before in each direction, then their average.
        self._changes = np.zeros((views, 2, DIRECTIONS + 1, _SIZE), np.float32)

    def of(self, frames: FrameBatch, motion: Plane | None = None) -> Plane:
        """In widths a second, (frames, views, CELLS). An absent view's is zero.

        `motion` is the frames' in single precision, if the caller has it.
        """
        abruptness = np.zeros((*frames.captured_s.shape, CELLS), np.float32)
        _abruptness(
            frames.motion.astype(np.float32) if motion is None else motion,
            frames.captured_s,
            frames.after_cut,
            self._limits,
            self._last_s,
            self._kept_s,
            self._kept,
            self._changes,
            abruptness,
        )
        return abruptness


@kernel
def _abruptness(
    motion: Plane,
    captured_s: Values,
    after_cut: Flags,
    limits: Plane,
    last_s: Values,
    kept_s: Values,
    kept: Plane,
    changes: Plane,
    abruptness: Plane,
) -> None:
    now, scratch = np.zeros(kept.shape[2:], np.float32), np.zeros((4, _SIZE), np.float32)
    for n in range(len(motion)):
        for view in range(len(last_s)):
            now_s, starts, stops = captured_s[n, view], changes[view, 0], changes[view, 1]
            if now_s == ABSENT_S:
                continue
            step_s = now_s - last_s[view]
            # A slower camera's descriptor comes again in the next fused frames.
            if abs(step_s) > _SAME_S:
                last_s[view] = now_s
                fresh = after_cut[n, view] or not 0 < step_s <= GAP_S
                rate = 1.0 if fresh else -math.expm1(-step_s / _MEMORY_S)
                # When a stream stalls, everyone seems to halt and then to set off.
                usable = not fresh and motion[n, view, HOFO.start : HOFO.stop].any()
                if usable:
                    _local_hofo(motion[n, view], limits[view], scratch, now)
                else:
                    kept_s[view], now[:] = ABSENT_S, 0
                then, then_s = now, ABSENT_S
                for place in range(_KEPT):
                    if then_s < kept_s[view, place] <= now_s - _LAG_S + _SAME_S:
                        then, then_s = kept[view, place], kept_s[view, place]
                _add_surplus(now[0], then[1], rate, scratch, starts)
                _add_surplus(then[0], now[1], rate, scratch, stops)
                if usable and now_s - kept_s[view].max() >= _KEPT_EVERY_S - _SAME_S:
                    oldest = kept_s[view].argmin()
                    kept_s[view, oldest] = now_s
                    target, source = kept[view, oldest].ravel(), now.ravel()
                    for each in range(source.size):
                        target[each] = source[each]
            for cell in range(CELLS):
                start, stop = starts[-1, _PLACES[cell]], stops[-1, _PLACES[cell]]
                # The harmonic mean is small unless there are both.
                abruptness[n, view, cell] = 2 * start * stop / (start + stop + _STILL)


@kernel
def _local_hofo(motion: Plane, limits: Plane, scratch: Plane, hofo: Plane) -> None:
    """Write each cell's HOFO, and then the highest of each direction among its neighbours."""
    across, us, vs, along = scratch[0], scratch[1], scratch[2], scratch[3]
    us[:] = vs[:] = 0
    for cell in range(CELLS):
        u, v = motion[_X + cell], motion[_Y + cell]
        share = limits[cell] / max(math.sqrt(u * u + v * v), limits[cell])
        us[_PLACES[cell]], vs[_PLACES[cell]] = share * u, share * v
    for way in range(DIRECTIONS):
        for place in range(_SIZE):
            along[place] = max(us[place] * COSINES[way] + vs[place] * SINES[way], np.float32(0))
        own, highest = hofo[0, way], hofo[1, way]
        _mean_about(along, across, own)
        for place in range(_SIZE - 2):
            across[place + 1] = max(own[place], own[place + 1], own[place + 2])
        for place in range(_SIZE - 2 * _ROW):
            highest[place + _ROW] = max(
                across[place], across[place + _ROW], across[place + 2 * _ROW]
            )


@kernel
def _add_surplus(own: Plane, other: Plane, rate: float, scratch: Plane, changes: Plane) -> None:
    """Average in the movement that one frame has, and the other lacks there and nearby.

    It counts only as far as the frame before had it too, in the same direction.
    """
    across, surplus, smooth, total = scratch[0], scratch[1], scratch[2], scratch[3]
    total[:] = smooth[:] = 0
    for way in range(DIRECTIONS):
        for place in range(_SIZE):
            surplus[place] = max(own[way, place] - other[way, place], np.float32(0))
        _mean_about(surplus, across, smooth)
        before = changes[way]
        for place in range(_SIZE):
            total[place] += min(smooth[place], before[place])
            before[place] = smooth[place]
    average = changes[-1]
    for place in range(_SIZE):
        value = average[place] + np.float32(rate) * (total[place] - average[place])
        # Left to fade, it would reach the tiny numbers on which a processor is slow.
        average[place] = value if value > _STILL else 0


@kernel
def _mean_about(grid: Plane, across: Plane, means: Plane) -> None:
    """The mean of each cell and its eight neighbours."""
    for place in range(_SIZE - 2):
        across[place + 1] = (grid[place] + grid[place + 1] + grid[place + 2]) / np.float32(9)
    for place in range(_SIZE - 2 * _ROW):
        total = across[place] + across[place + _ROW] + across[place + 2 * _ROW]
        means[place + _ROW] = total * _INSIDE[place + _ROW]
