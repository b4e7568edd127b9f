"""Dense trajectories on several scales (Wang and Xia, equations 5 and 6)."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane, kernel
from edge_node.extractors.trajectories.causality import Floats
from edge_node.images.frames import Picture

Flow = NDArray[np.float32]
"""Shape (2, height / 2, width / 2): how far each block of 2×2 pixels moved, in pixels."""
Indices = NDArray[np.int64]

MAX_POINTS = 1500
GRID_STEP_PX = 5
TUBE_PX = 32
_MAX_SCALES = 8
_CORNER_QUALITY = 0.001
_CHANGED_LEVELS = 2
_SAME_SHADE_LEVELS = 25
_LONGEST_SURE_STEP_S = 0.3
_RESTING_S = 0.3
# A point's scale; its steps in this trajectory, in all, and on one thing; and that thing's shade.
_LEVEL, _AGE, _STEPS, _SURE_STEPS, _SHADE = range(5)


class PointTracker:
    """A tracker of points along the flow. Static points are of no use, so only moving ones start.

    A point that completes its trajectory starts the next one where it is, if that cell is free.
    Its path therefore reaches further back than its age.
    """

    def __init__(
        self, shape: tuple[int, int], frames: int, history: int, still_px_s: float
    ) -> None:
        self._size = np.array(shape[::-1])
        self._frames = frames
        self._still_px_s = still_px_s
        count = int(np.clip(1 + 2 * math.log2(min(shape) / TUBE_PX), 1, _MAX_SCALES))
        self._factors = np.asarray(math.sqrt(2) ** np.arange(count), np.float64)
        # One flat list of cells, scale after scale.
        self._grids = (self._size / (GRID_STEP_PX * self._factors[:, None])).astype(np.int64)
        self._first_cells = np.append(0, self._grids.prod(axis=1).cumsum())
        self._cell_levels = np.repeat(np.arange(count), self._grids.prod(axis=1))
        centres = [np.indices(grid[::-1]).reshape(2, -1)[::-1].T + 0.5 for grid in self._grids]
        self._centres = np.ascontiguousarray(
            np.vstack(centres) * self._size / self._grids[self._cell_levels]
        )
        self._free = np.zeros(len(self._centres), bool)
        self._sizes = np.ceil(self._size / self._factors[:, None]).astype(int).tolist()
        self._random = np.random.default_rng(0)
        self._previous = np.zeros(shape, np.uint8)

        self._times_s: list[float] = []
        self._count = 0
        # In pixels, the present last. A path holds nothing from before its point began.
        self._paths = np.zeros((MAX_POINTS, history, 2))
        self._states = np.zeros((MAX_POINTS, 5), np.int64)

    @property
    def times_s(self) -> Floats:
        """The latest instants, the present last."""
        return np.array(self._times_s)

    @property
    def paths(self) -> Floats:
        """Shape (points, history, 2). The next frame overwrites it."""
        return self._paths[: self._count]

    @property
    def sure_steps(self) -> Indices:
        """For how many of its latest steps each point has stayed on one thing."""
        return self._states[: self._count, _SURE_STEPS].copy()

    def add(self, time_s: float, grey: Picture, flow: Flow, moves: bool) -> tuple[Floats, Floats]:
        """Move on by one frame, in which the flow `moves` or is zero.

        Returns the trajectories that the frame completes, and their scales.
        """
        times_s = self._times_s = [*self._times_s, time_s][-self._paths.shape[1] :]
        completed = self._paths[:0], self._factors[:0]
        if len(times_s) > 1 and (moves or self._count):
            step_s = time_s - times_s[-2]
            self._move(grey, flow, step_s)
            done = np.flatnonzero(self._states[: self._count, _AGE] == self._frames)
            scales = self._factors[self._states[done, _LEVEL]]
            completed = self._paths[done, -self._frames - 1 :], scales
            self._refill(grey, flow, step_s)
        np.copyto(self._previous, grey)
        return completed

    def _move(self, grey: Picture, flow: Flow, step_s: float) -> None:
        times_s = self._times_s
        lately = sum(each > times_s[-1] - _RESTING_S for each in times_s)
        lately = min(lately, self._frames, len(times_s) - 1)
        least_px = self._still_px_s * (times_s[-1] - times_s[-lately - 1])
        paths, states = self.paths, self._states
        self._count = _advance(
            paths, states, self._factors, flow, grey, self._previous, lately, least_px
        )
        # Flow across several lost frames is a guess.
        if step_s > _LONGEST_SURE_STEP_S and step_s > 2 * np.diff(times_s).min():
            states[:, _SURE_STEPS] = 0

    def _refill(self, grey: Picture, flow: Flow, step_s: float) -> None:
        cells = np.zeros(self._count, np.int64)
        free, centres, levels = self._free, self._centres, self._cell_levels
        _locate(self.paths, self._states, self._size, self._grids, self._first_cells, cells)
        free.fill(True)
        free[cells[self._states[: self._count, _AGE] < self._frames]] = False
        least_px = self._still_px_s * step_s
        _close_still_cells(free, centres, flow, least_px, grey, self._previous)
        for level, size in enumerate(self._sizes):
            own = slice(*self._first_cells[level : level + 2])
            if free[own].any():
                scaled = np.asarray(cv2.resize(grey, size), np.uint8) if level else grey
                _close_plain_cells(free[own], centres[own], self._factors[level], scaled)
        self._count = _renew(self.paths, self._states, cells, free, self._frames)

        new = np.flatnonzero(free)
        if len(new) > (room := MAX_POINTS - self._count):
            new = self._random.choice(new, room, replace=False)
        _start(new, centres, levels, grey, self._paths[self._count :], self._states[self._count :])
        self._count += len(new)


@kernel
def _advance(
    paths: Floats,
    states: Indices,
    factors: Floats,
    flow: Flow,
    grey: Picture,
    previous: Picture,
    lately: int,
    least_px: float,
) -> int:
    """Move each point by the median flow about it. Returns how many neither rest nor leave."""
    height, width = grey.shape
    last, kept = paths.shape[1] - 1, 0
    around = np.zeros((2, 3, 3), np.float32)
    for n in range(len(paths)):
        x, y, factor = paths[n, last, 0], paths[n, last, 1], factors[states[n, _LEVEL]]
        for i in range(3):
            row = min(max(int(y / 2 + (i - 1) * factor), 0), height // 2 - 1)
            for j in range(3):
                column = min(max(int(x / 2 + (j - 1) * factor), 0), width // 2 - 1)
                around[0, i, j], around[1, i, j] = flow[0, row, column], flow[1, row, column]
        x, y = x + _median_of_nine(around[0]), y + _median_of_nine(around[1])
        if not (0 <= x < width and 0 <= y < height):
            continue
        path, state = paths[kept], states[kept]
        for instant in range(last):
            path[instant, 0], path[instant, 1] = paths[n, instant + 1, 0], paths[n, instant + 1, 1]
        path[last, 0], path[last, 1] = x, y
        for field in range(len(state)):
            state[field] = states[n, field]
        state[_AGE] += 1
        state[_STEPS] += 1
        travelled = 0.0
        for instant in range(last - lately, last):
            travelled += abs(path[instant + 1, 0] - path[instant, 0])
            travelled += abs(path[instant + 1, 1] - path[instant, 1])
        if state[_STEPS] >= lately and travelled < least_px:
            continue
        # A point that slips off, or is taken over where two cross, would look like a jolt.
        shade = _shade(grey, int(x), int(y))
        is_same = abs(shade - state[_SHADE]) < _SAME_SHADE_LEVELS
        if is_same and _has_changed(grey, previous, int(x), int(y)):
            state[_SURE_STEPS] += 1
        else:
            state[_SURE_STEPS], state[_SHADE] = 0, shade
        kept += 1
    return kept


@kernel
def _median_of_nine(values: Flow) -> float:
    """It is the middle of the rows' largest minimum, middle middle, and smallest maximum."""
    a, b, c = values[0, 0], values[0, 1], values[0, 2]
    d, e, f = values[1, 0], values[1, 1], values[1, 2]
    g, h, i = values[2, 0], values[2, 1], values[2, 2]
    low = max(min(a, b, c), min(d, e, f), min(g, h, i))
    high = min(max(a, b, c), max(d, e, f), max(g, h, i))
    return _middle(low, _middle(_middle(a, b, c), _middle(d, e, f), _middle(g, h, i)), high)


@kernel
def _middle(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@kernel
def _mirrored(index: int, size: int) -> int:
    return size - 1 - abs(size - 1 - abs(index))


@kernel
def _shade(grey: Picture, x: int, y: int) -> int:
    """The mean of the 3×3 pixels about one."""
    total = 0
    for i in range(y - 1, y + 2):
        for j in range(x - 1, x + 2):
            total += int(grey[_mirrored(i, grey.shape[0]), _mirrored(j, grey.shape[1])])
    return (total + 4) // 9


@kernel
def _has_changed(grey: Picture, previous: Picture, x: int, y: int) -> bool:
    """Flow spills over a mover's outline, onto ground whose 5×5 pixels have not changed."""
    total = 0
    for i in range(y - 2, y + 3):
        row = _mirrored(i, grey.shape[0])
        for j in range(x - 2, x + 3):
            column = _mirrored(j, grey.shape[1])
            total += int(abs(np.int16(grey[row, column]) - np.int16(previous[row, column])))
    return total > 25 * (_CHANGED_LEVELS + 0.5)


@kernel
def _locate(
    paths: Floats, states: Indices, size: Indices, grids: Indices, firsts: Indices, cells: Indices
) -> None:
    for n in range(len(paths)):
        level = states[n, _LEVEL]
        column = int(paths[n, -1, 0] / size[0] * grids[level, 0])
        row = int(paths[n, -1, 1] / size[1] * grids[level, 1])
        cells[n] = min(firsts[level] + row * grids[level, 0] + column, firsts[-1] - 1)


@kernel
def _close_still_cells(
    free: NDArray[np.bool_],
    centres: Floats,
    flow: Flow,
    least_px: float,
    grey: Picture,
    previous: Picture,
) -> None:
    for cell in range(len(free)):
        if free[cell]:
            x, y = int(centres[cell, 0]), int(centres[cell, 1])
            u, v = flow[0, y // 2, x // 2], flow[1, y // 2, x // 2]
            free[cell] = u * u + v * v > least_px * least_px and _has_changed(grey, previous, x, y)


@kernel
def _close_plain_cells(
    free: NDArray[np.bool_], centres: Floats, factor: float, scaled: Picture
) -> None:
    """Close the cells whose corner, by `cv2.cornerMinEigenVal`'s measure, is among the weakest."""
    rows, columns = scaled.shape
    products = np.empty((3, 3, columns), np.float32)  # of the last three rows' gradients
    sums = np.empty((3, columns + 2), np.float32)
    corners, strongest = np.empty(columns, np.float32), np.zeros(columns, np.float32)
    qualities, cell = np.zeros(len(free), np.float32), 0
    xx, xy, yy = sums[0], sums[1], sums[2]
    _gradient_products(scaled, 0, sums, products[0])
    for y in range(rows):
        if y + 1 < rows:
            _gradient_products(scaled, y + 1, sums, products[(y + 1) % 3])
        for n in range(3):
            above, below = products[abs(y - 1) % 3, n], products[_mirrored(y + 1, rows) % 3, n]
            here, out = products[y % 3, n], sums[n]
            for x in range(columns):
                out[x + 1] = above[x] + here[x] + below[x]
            out[0], out[columns + 1] = out[2], out[columns - 1]
        for x in range(columns):
            a, c = xx[x] + xx[x + 1] + xx[x + 2], yy[x] + yy[x + 1] + yy[x + 2]
            b = (xy[x] + xy[x + 1] + xy[x + 2]) * np.float32(2)
            corners[x] = a + c - np.sqrt((a - c) * (a - c) + b * b)
        for x in range(columns):
            strongest[x] = max(strongest[x], corners[x])
        while cell < len(free) and int(int(centres[cell, 1]) / factor) == y:
            qualities[cell] = corners[int(int(centres[cell, 0]) / factor)]
            cell += 1
    least = 0.0
    for x in range(columns):
        least = max(least, _CORNER_QUALITY * strongest[x])
    for cell in range(len(free)):
        free[cell] &= qualities[cell] > least


@kernel
def _gradient_products(picture: Picture, y: int, scratch: Plane, products: Plane) -> None:
    """The squares and the product of one row's Sobel gradients."""
    rows, columns = picture.shape
    above, here, below = picture[abs(y - 1)], picture[y], picture[_mirrored(y + 1, rows)]
    smooth, slope = scratch[0], scratch[1]
    for x in range(columns):
        a, b, c = np.float32(above[x]), np.float32(here[x]), np.float32(below[x])
        smooth[x + 1], slope[x + 1] = a + b + b + c, c - a
    smooth[0], smooth[columns + 1] = smooth[2], smooth[columns - 1]
    slope[0], slope[columns + 1] = slope[2], slope[columns - 1]
    xx, xy, yy = products[0], products[1], products[2]
    for x in range(columns):
        dx, dy = smooth[x + 2] - smooth[x], slope[x] + slope[x + 1] + slope[x + 1] + slope[x + 2]
        xx[x], xy[x], yy[x] = dx * dx, dx * dy, dy * dy


@kernel
def _renew(
    paths: Floats, states: Indices, cells: Indices, free: NDArray[np.bool_], frames: int
) -> int:
    """A point that has completed its trajectory takes its cell, or goes. Returns how many stay."""
    kept = 0
    for n in range(len(paths)):
        if states[n, _AGE] == frames:
            if not free[cells[n]]:
                continue
            free[cells[n]], states[n, _AGE] = False, 0
        for instant in range(paths.shape[1]):
            paths[kept, instant, 0] = paths[n, instant, 0]
            paths[kept, instant, 1] = paths[n, instant, 1]
        for field in range(states.shape[1]):
            states[kept, field] = states[n, field]
        kept += 1
    return kept


@kernel
def _start(
    cells: Indices, centres: Floats, levels: Indices, grey: Picture, paths: Floats, states: Indices
) -> None:
    for n in range(len(cells)):
        x, y = centres[cells[n], 0], centres[cells[n], 1]
        paths[n, -1, 0], paths[n, -1, 1] = x, y
        states[n, _LEVEL], states[n, _SHADE] = levels[cells[n]], _shade(grey, int(x), int(y))
        states[n, _AGE] = states[n, _STEPS] = states[n, _SURE_STEPS] = 0
