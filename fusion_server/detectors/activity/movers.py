"""Counting the cells of the motion grid through which something travels.

A person or a vehicle gets somewhere. Noise and a change of light do not last, a tree swings back,
and rain is everywhere at once. So each cell sums its velocity over the last seconds, and holds a
mover if that way is long, fairly straight, and well above what most of the picture shows.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import Descriptor
from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, MOTION_SIZE, PEAKS
from common.runtime.compiled import Plane, kernel
from common.settings import Polygon

SAMPLE_HZ = 5

_SIDE, _STRIDE = 4, 2
_WINDOWS = [
    (slice(top, top + _SIDE), slice(left, left + _SIDE))
    for top in range(0, GRID_ROWS - _SIDE + 1, _STRIDE)
    for left in range(0, GRID_COLUMNS - _SIDE + 1, _STRIDE)
]
REGIONS = len(_WINDOWS) + 1
"""Overlapping squares of 4 by 4 cells, row by row, and then the whole picture."""
REGION_CELLS = np.ones((REGIONS, CELLS), np.float32)
REGION_CELLS[:-1] = 0
for _cells, _window in zip(REGION_CELLS, _WINDOWS, strict=False):
    _cells.reshape(GRID_ROWS, GRID_COLUMNS)[_window] = 1

LEAST_LEVEL = 0.8
"""The level that one small walker reaches within a second or two."""

_MEMORY_S = 3.0
_LEAST_WAY = 0.045  # picture widths, which is more than a tree swings in a strong wind
_LONGEST_STEP = 0.04  # so that no single picture makes a mover
_STRAIGHT = 0.8
_SLOWEST = 0.01
_STEADY_SAMPLES = 2
_CALM_CELLS = CELLS * 3 // 4
_OVER_JITTER = 3.0
_SMOOTHING_S = 1.0
_GAP_S = 2.5


class MoverCounter:
    """The movers of one view. A level is a smoothed count of cells that hold one."""

    def __init__(self) -> None:
        self.cells = np.zeros(CELLS, np.float32)
        """The level of each cell, from 0 to 1."""
        self.peaks = np.zeros(REGIONS, np.float32)
        """The highest level of each region since the caller last cleared them."""
        self._ways = np.zeros((7, CELLS), np.float32)
        self._time_s = -math.inf

    def add(self, descriptor: Descriptor, limits: Plane) -> tuple[float, int]:
        """The highest ratio of a region's level to its limit, and that region."""
        step_s, self._time_s = descriptor.time_s - self._time_s, descriptor.time_s
        if not 0 <= step_s <= _GAP_S:
            self._ways[:], self.cells[:], step_s = 0, 0, 0.0
        velocity = descriptor.motion[PEAKS].astype(np.float32)
        return _advance(velocity, step_s, self._ways, self.cells, limits, self.peaks)

    def box(self, within: Plane) -> tuple[float, float, float, float]:
        """The movers among some cells: left, top, right and bottom, in fractions of the picture."""
        levels = (self.cells * within).reshape(GRID_ROWS, GRID_COLUMNS)
        rows, columns = (found.tolist() for found in np.nonzero(levels >= levels.max() / 2))
        left, right = min(columns) / GRID_COLUMNS, (max(columns) + 1) / GRID_COLUMNS
        return left, rows[0] / GRID_ROWS, right, (rows[-1] + 1) / GRID_ROWS


@kernel
def _advance(
    velocity: Plane, step_s: float, ways: Plane, cells: Plane, limits: Plane, peaks: Plane
) -> tuple[float, int]:
    """The rows of `ways` are each cell's net way across and down, the same without signs, for how
    many samples it has gone on that way, and how much like weather it is across and down.
    """
    kept, total = math.exp(-step_s / _MEMORY_S), 0.0
    for cell in range(CELLS):
        u, v = velocity[cell] * step_s, velocity[CELLS + cell] * step_s
        scale = min(1.0, _LONGEST_STEP / (math.sqrt(u * u + v * v) + 1e-9))
        for axis, step in enumerate((u * scale, v * scale)):
            ways[axis, cell] = kept * ways[axis, cell] + step
            ways[2 + axis, cell] = kept * ways[2 + axis, cell] + abs(step)
        # Left to fade for ever, these would become subnormal numbers, which are slow.
        if ways[2, cell] + ways[3, cell] < 1e-4:
            ways[:, cell] = 0
        total += ways[2, cell] + ways[3, cell]
    across = down = _LEAST_WAY
    if total > _LEAST_WAY:
        # Rain jitters and snow falls. A crowd that fills the picture mostly does neither.
        for cell in range(CELLS):
            fall = max(ways[1, cell], 0.0)
            ways[5, cell] = _OVER_JITTER * (ways[2, cell] - abs(ways[0, cell])) + fall
            ways[6, cell] = _OVER_JITTER * (ways[3, cell] - abs(ways[1, cell]) + fall)
        across, down = across + _calm_mean(ways[5]), down + _calm_mean(ways[6])
    fresh = 1 - math.exp(-step_s / _SMOOTHING_S)
    for cell in range(CELLS):
        x, y = ways[0, cell], ways[1, cell]
        u, v = velocity[cell], velocity[CELLS + cell]
        speed, onward = math.sqrt(u * u + v * v), u * x + v * y
        steady = speed > _SLOWEST and onward > _STRAIGHT * speed * math.sqrt(x * x + y * y)
        ways[4, cell] = ways[4, cell] + 1 if steady else 0
        mover = (
            ways[4, cell] >= _STEADY_SAMPLES
            and (x / across) ** 2 + (y / down) ** 2 > 1
            and x * x + y * y > _STRAIGHT**2 * (ways[2, cell] ** 2 + ways[3, cell] ** 2)
        )
        level = cells[cell] + fresh * (mover - cells[cell])
        cells[cell] = level if level > 1e-3 else 0.0
    highest, busiest = 0.0, REGIONS - 1
    for region in range(REGIONS):
        count = np.float32(0)
        for cell in range(CELLS):
            count += REGION_CELLS[region, cell] * cells[cell]
        peaks[region] = max(peaks[region], count)
        if count > highest * limits[region]:
            highest, busiest = count / limits[region], region
    return highest, busiest


@kernel
def _calm_mean(values: Plane) -> float:
    """The mean of the lowest three quarters. Bisection compiles far faster than a sort."""
    low, high = np.float32(0), values.max()
    for _ in range(10):
        middle, below = (low + high) / np.float32(2), 0
        for cell in range(CELLS):
            below += values[cell] <= middle
        low, high = (middle, high) if below < _CALM_CELLS else (low, middle)
    total, below = 0.0, 0
    for cell in range(CELLS):
        if values[cell] <= low:
            total, below = total + values[cell], below + 1
    return float(total + max(_CALM_CELLS - below, 0) * low) / _CALM_CELLS


def compile_movers() -> None:
    """Have the first call's compiling happen before frames are waiting."""
    still = Descriptor(0.0, np.zeros(MOTION_SIZE, np.float16))
    MoverCounter().add(still, np.ones(REGIONS, np.float32))


_POINTS = 8


def cells_of(polygons: Iterable[Polygon]) -> Plane:
    """1 for each cell that is half inside a polygon. A small polygon gets those it covers most."""
    rows, columns = GRID_ROWS * _POINTS, GRID_COLUMNS * _POINTS
    ys, xs = (np.arange(rows)[:, None] + 0.5) / rows, (np.arange(columns) + 0.5) / columns
    cells = np.zeros((GRID_ROWS, GRID_COLUMNS), np.bool_)
    for polygon in polygons:
        inside: NDArray[np.bool_] = np.zeros((rows, columns), np.bool_)
        for (x0, y0), (x1, y1) in zip(polygon, (*polygon[1:], polygon[0]), strict=True):
            if y0 != y1:
                inside ^= ((y0 > ys) != (y1 > ys)) & (xs < x0 + (ys - y0) * (x1 - x0) / (y1 - y0))
        if not inside.any():
            for x, y in polygon:
                inside[min(int(y * rows), rows - 1), min(int(x * columns), columns - 1)] = True
        shares = inside.reshape(GRID_ROWS, _POINTS, GRID_COLUMNS, _POINTS).mean(axis=(1, 3))
        cells |= shares >= shares.max() / 2
    return cells.ravel().astype(np.float32)
