"""Dense trajectories on several scales (Wang and Xia, equations 5 and 6)."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_node.extractors.trajectories.causality import Floats
from edge_node.images.frames import Picture

Flow = NDArray[np.float32]
"""Shape (2, height / 2, width / 2): how far each block of 2×2 pixels moved, in pixels."""

MAX_POINTS = 1500
GRID_STEP_PX = 5
TUBE_PX = 32
_MAX_SCALES = 8
_CORNER_QUALITY = 0.001
_CHANGED_LEVELS = 2
_SAME_SHADE_LEVELS = 25
_LONGEST_SURE_STEP_S = 0.3
_RESTING_S = 0.3
_AROUND = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)])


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
        self._factors = math.sqrt(2) ** np.arange(count)
        # One flat list of cells, scale after scale.
        self._grids = (self._size / (GRID_STEP_PX * self._factors[:, None])).astype(np.intp)
        self._first_cells = np.append(0, self._grids.prod(axis=1).cumsum())
        self._cell_levels = np.repeat(np.arange(count), self._grids.prod(axis=1))
        centres = [np.indices(grid[::-1]).reshape(2, -1)[::-1].T + 0.5 for grid in self._grids]
        self._centres = np.vstack(centres) * self._size / self._grids[self._cell_levels]
        self._random = np.random.default_rng(0)
        self._previous: Picture | None = None

        self.times_s: Floats = np.empty(0)
        """The latest instants, the present last."""
        self._paths: Floats = np.empty((0, history, 2))
        # Shape (points, history, 2), in pixels, the present last. NaN before a point began.
        self._levels = np.empty(0, np.intp)
        self._ages = np.empty(0, np.intp)
        self._shades = np.empty(0)
        self._sure_steps = np.empty(0, np.intp)

    def add(self, time_s: float, grey: Picture, flow: Flow) -> tuple[Floats, Floats]:
        """Move on by one frame. Returns the trajectories that it completes, and their scales."""
        step_s = time_s - self.times_s[-1] if len(self.times_s) else 0.0
        self.times_s = np.append(self.times_s, time_s)[-self._paths.shape[1] :]
        previous, self._previous = self._previous, grey.copy()
        if previous is None:
            return self._paths[:, -self._frames - 1 :], np.empty(0)
        # Flow spills over a mover's outline, onto ground that has not changed.
        changed = cv2.blur(cv2.absdiff(grey, previous), (5, 5)) > _CHANGED_LEVELS
        shades = np.asarray(cv2.blur(grey, (3, 3)), np.uint8)
        if len(self._paths):
            self._move(flow)
            self._check(shades, changed)
            # Flow across several lost frames is a guess.
            if step_s > max(_LONGEST_SURE_STEP_S, 2 * np.diff(self.times_s).min()):
                self._sure_steps[:] = 0
        done = self._ages == self._frames
        completed = self._paths[done, -self._frames - 1 :], self._factors[self._levels[done]]
        self._refill(done, self._open_cells(grey, flow, changed, step_s), shades)
        return completed

    def sure_paths(self) -> Floats:
        """Shape (points, instants, 2): each path for as long as it has stayed on one thing."""
        paths = self._paths[:, -len(self.times_s) :].copy()
        paths[np.arange(len(self.times_s))[::-1] > self._sure_steps[:, None]] = np.nan
        return paths

    def _check(self, shades: Picture, changed: NDArray[np.bool_]) -> None:
        """A point that slips off, or is taken over where two cross, would look like a jolt."""
        x, y = self._paths[:, -1].astype(np.intp).T
        sure = changed[y, x] & (np.abs(shades[y, x] - self._shades) < _SAME_SHADE_LEVELS)
        self._sure_steps = np.where(sure, self._sure_steps + 1, 0)
        self._shades = np.where(sure, self._shades, shades[y, x])

    def _move(self, flow: Flow) -> None:
        here = self._paths[:, -1]
        around = (here[:, None] / 2 + _AROUND * self._factors[self._levels, None, None]).astype(int)
        x, y = np.clip(around, 0, self._size // 2 - 1).transpose(2, 0, 1)
        there = here + np.sort(flow[:, y, x], axis=2)[..., 4].T
        self._paths = np.concatenate([self._paths[:, 1:], there[:, None]], axis=1)
        self._ages += 1

        lately = min(
            max(int((self.times_s > self.times_s[-1] - _RESTING_S).sum()), 1), self._frames
        )
        lately = min(lately, len(self.times_s) - 1)
        travelled = np.abs(np.diff(self._paths[:, -lately - 1 :], axis=1)).sum(axis=(1, 2))
        resting = travelled < self._still_px_s * (self.times_s[-1] - self.times_s[-lately - 1])
        self._keep(~resting & ((there >= 0) & (there < self._size)).all(axis=1))

    def _open_cells(
        self, grey: Picture, flow: Flow, changed: NDArray[np.bool_], step_s: float
    ) -> NDArray[np.bool_]:
        """The cells that move, and have enough texture to be followed."""
        x, y = self._centres.astype(np.intp).T
        moving = np.hypot(*flow[:, y // 2, x // 2]) > self._still_px_s * step_s
        cells: NDArray[np.bool_] = changed[y, x] & moving
        for level, factor in enumerate(self._factors):
            own = slice(*self._first_cells[level : level + 2])
            if cells[own].any():
                width, height = np.ceil(self._size / factor).astype(int).tolist()
                scaled = cv2.resize(grey, (width, height), interpolation=cv2.INTER_LINEAR)
                corners = cv2.cornerMinEigenVal(scaled, 3)
                quality = corners[(y[own] / factor).astype(int), (x[own] / factor).astype(int)]
                cells[own] &= quality > _CORNER_QUALITY * corners.max()
        return cells

    def _refill(self, done: NDArray[np.bool_], free: NDArray[np.bool_], shades: Picture) -> None:
        grids = self._grids[self._levels]
        column, row = (self._paths[:, -1] / self._size * grids).astype(np.intp).T
        cells = self._first_cells[self._levels] + row * grids[:, 0] + column
        free[cells[~done]] = False
        again = np.flatnonzero(done & free[cells])
        again = again[np.unique(cells[again], return_index=True)[1]]
        free[cells[again]] = False
        self._ages[again] = 0
        self._keep(self._ages < self._frames)

        new = np.flatnonzero(free)
        if len(new) > (room := MAX_POINTS - len(self._paths)):
            new = self._random.choice(new, room, replace=False)
        paths = np.full((len(new), *self._paths.shape[1:]), np.nan)
        paths[:, -1] = self._centres[new]
        self._paths = np.vstack([self._paths, paths])
        self._levels = np.append(self._levels, self._cell_levels[new])
        self._ages = np.append(self._ages, np.zeros_like(new))
        self._sure_steps = np.append(self._sure_steps, np.zeros_like(new))
        x, y = self._centres[new].astype(np.intp).T
        self._shades = np.append(self._shades, shades[y, x])

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self._paths, self._ages = self._paths[kept], self._ages[kept]
        self._levels, self._shades = self._levels[kept], self._shades[kept]
        self._sure_steps = self._sure_steps[kept]
