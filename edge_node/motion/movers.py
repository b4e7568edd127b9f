"""Filtering a frame's flow down to the velocity of things that really move.

Flow also appears in noise, at keyframes, in changing digits and around a mover. Real movement
changes the picture, is explained by its flow, and goes on in the next frame.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS
from common.runtime.compiled import Plane, kernel

_MEMORY_S = 0.1
"""Velocities are averaged along their paths over about this long, to smooth out limbs."""
_OVER_NOISE = 4.0
"""A moving block's squared change is this many times the picture's median."""
_FAINTEST_CHANGE = 0.05  # of the contrast
_HIGHEST_SPECK, _MOST_SPECK_BLOCKS = 3.0, 20
"""Noise reaches this many times a moving block's change, in this many blocks of a patch."""
_UNEXPLAINED = 0.5
"""The most of a moving block's squared change that its flow may leave."""
_MOST_REMEMBERED = 1.5
"""A remembered speed counts up to this many times the present one, so a jump is gone at once."""
PATCH_BLOCKS = 10  # 20 pixels a side
_PATCH = (PATCH_BLOCKS // 2, PATCH_BLOCKS // 2)  # in squares of 2×2 blocks
_LEAST_SHARE = 0.4
"""A mover that fills less of a patch counts as slower in proportion, so specks count for little."""


class BlockVelocityFilter:
    """A temporal filter of each block's velocity, in picture widths a second."""

    def __init__(self, rows: int, columns: int, stretch: float) -> None:
        self._stretch = stretch
        self._change, self._misfit = np.zeros((2, rows, columns), np.float32)
        self._no_shake = np.zeros((2, rows, columns), np.float32)
        # x and y of the velocity, and 1 where something moves
        self._field, self._earlier = np.zeros((2, 3, rows, columns), np.float32)
        self._pooled = np.zeros((3, rows // 2, columns // 2), np.float32)
        self._squares = np.zeros((rows, columns), np.float32)
        self._row = np.zeros(columns + 2, np.float32)
        self._age_s = self._least = 0.0
        self._moves = False

    @property
    def velocity(self) -> Plane:
        return self._field[:2]

    def reset(self) -> None:
        self.add_stillness(0.0)
        self._age_s = 0.0

    def compare(self, before: Plane, after: Plane, contrast: float) -> bool:
        """Whether more has changed than specks of noise. It must come before `add`."""
        _squared_difference(before, after, self._squares)
        _mean_of_nine(self._squares, self._change, self._row)
        self._least = _least_change(self._change, contrast)
        highest = float(self._change.max()) / self._least
        if not 1 < highest <= _HIGHEST_SPECK:
            return highest > 1
        changed = (self._change > self._least).view(np.uint8)
        counts = cv2.boxFilter(changed, -1, (PATCH_BLOCKS, PATCH_BLOCKS), normalize=False)
        return bool(counts.max() > _MOST_SPECK_BLOCKS)

    def add_stillness(self, step_s: float) -> None:
        """Take a step in which only noise has changed."""
        if self._moves:
            self._field.fill(0)
        self._age_s, self._moves = self._age_s + step_s, False

    def add(
        self,
        before: Plane,
        after: Plane,
        flow: Plane,
        shake: Plane | None,
        contrast: float,
        step_s: float,
    ) -> float:
        """Take two pictures with one pixel for each vector of the flow, which includes `shake`.

        Returns the squared change that a block had to exceed to move.
        """
        change, misfit, squares, least = self._change, self._misfit, self._squares, self._least
        if shake is not None:
            # A burned-in clock stays put while the picture shakes, so either may be the still one.
            _misfit(before, after, shake, change, -1.0, squares)
            _mean_of_nine(squares, misfit, self._row)
            cv2.min(change, misfit, change)
            least = _least_change(change, contrast)
        _misfit(before, after, flow, change, least / 2, squares)
        _mean_of_nine(squares, misfit, self._row)
        self._age_s, self._moves = self._age_s + step_s, True
        self._field, self._earlier = self._earlier, self._field
        self._field.fill(0)
        _filter_velocity(
            flow,
            self._no_shake if shake is None else shake,
            change,
            misfit,
            least,
            1 / (2 * flow.shape[2] * step_s),
            self._stretch,
            math.expm1(-step_s / _MEMORY_S) / math.expm1(-self._age_s / _MEMORY_S),
            self._earlier,
            self._field,
        )
        return least

    def peaks(self, out: Plane) -> NDArray[np.int64]:
        """Write the fastest patch of each cell, laid out as `common.features.motion.PEAKS`.

        Returns the row and column of the block in the middle of each, or zeros where none moves.
        """
        for plane, pooled in zip(self._field, self._pooled, strict=True):
            cv2.resize(plane, pooled.shape[::-1], pooled, interpolation=cv2.INTER_AREA)
            cv2.blur(pooled, _PATCH, pooled)
        return _peaks(self._pooled, out)


def _least_change(change: Plane, contrast: float) -> float:
    sample = change[2::5, 2::5].flatten()
    sample.partition(sample.size // 2)
    return _OVER_NOISE * float(sample[sample.size // 2]) + (_FAINTEST_CHANGE * contrast) ** 2


@kernel
def _squared_difference(before: Plane, after: Plane, squares: Plane) -> None:
    old, new, out = before.ravel(), after.ravel(), squares.ravel()
    for n in range(out.size):
        out[n] = (new[n] - old[n]) * (new[n] - old[n])


@kernel
def _mean_of_nine(plane: Plane, means: Plane, row: Plane) -> None:
    """`cv2.blur` over 3×3, which is several times slower because it sums in double precision."""
    rows, columns = plane.shape
    for y in range(rows):
        above, here, below = plane[abs(y - 1)], plane[y], plane[rows - 1 - abs(rows - 2 - y)]
        for x in range(columns):
            row[x + 1] = above[x] + here[x] + below[x]
        row[0], row[columns + 1] = row[2], row[columns - 1]
        out = means[y]
        for x in range(columns):
            out[x] = (row[x] + row[x + 1] + row[x + 2]) * np.float32(1 / 9)


@kernel
def _misfit(
    before: Plane, after: Plane, flow: Plane, change: Plane, least: float, squares: Plane
) -> None:
    """The squared difference that is left between two pictures when the flow is undone.

    Where the `change` is no more than `least`, which is nearly everywhere, it stands in.
    """
    rows, columns = before.shape
    zero, half = np.float32(0), np.float32(0.5)
    last_x, last_y = np.float32(columns - 1.001), np.float32(rows - 1.001)
    pixels, one, down = after.ravel(), np.uint64(1), np.uint64(columns)
    for y in range(rows):
        u, v, old, out = flow[0, y], flow[1, y], before[y], squares[y]
        for x in range(columns):
            out[x] = change[y, x]
            if out[x] <= least:
                continue
            to_x = min(max(np.float32(x) + u[x] * half, zero), last_x)
            to_y = min(max(np.float32(y) + v[x] * half, zero), last_y)
            left, top = np.int32(to_x), np.int32(to_y)
            dx, dy = to_x - np.float32(left), to_y - np.float32(top)
            a = np.uint64(top * columns + left)
            upper = pixels[a] + dx * (pixels[a + one] - pixels[a])
            lower = pixels[a + down] + dx * (pixels[a + down + one] - pixels[a + down])
            out[x] = (upper + dy * (lower - upper) - old[x]) ** 2


@kernel
def _filter_velocity(
    flow: Plane,
    shake: Plane,
    change: Plane,
    misfit: Plane,
    least_change: float,
    to_speed: float,
    stretch: float,
    fresh: float,
    earlier: Plane,
    field: Plane,
) -> None:
    """Average each moving block's velocity with the one it had at the place it came from."""
    rows, columns = change.shape
    for y in range(rows):
        for x in range(columns):
            if change[y, x] <= least_change or misfit[y, x] >= _UNEXPLAINED * change[y, x]:
                continue
            across, down = flow[0, y, x] / 2, flow[1, y, x] / 2
            # What leaves the picture has nothing to be matched with.
            if not (1 <= x + across <= columns - 2 and 1 <= y + down <= rows - 2):
                continue
            if not (0 <= x + shake[0, y, x] / 2 < columns and 0 <= y + shake[1, y, x] / 2 < rows):
                continue
            u, v = flow[0, y, x] - shake[0, y, x], flow[1, y, x] - shake[1, y, x]
            from_x = min(max(int(x - u / 2 + 0.5), 0), columns - 1)
            from_y = min(max(int(y - v / 2 + 0.5), 0), rows - 1)
            u, v = u * to_speed, v * to_speed * stretch
            old_u, old_v = earlier[0, from_y, from_x], earlier[1, from_y, from_x]
            limit = _MOST_REMEMBERED * math.sqrt(
                (u * u + v * v) / (old_u * old_u + old_v * old_v + 1e-12)
            )
            kept = (1 - fresh) * min(limit, 1.0)
            field[0, y, x], field[1, y, x] = fresh * u + kept * old_u, fresh * v + kept * old_v
            field[2, y, x] = 1


@kernel
def _peaks(pooled: Plane, out: Plane) -> NDArray[np.int64]:
    rows, columns = pooled.shape[1:]
    places = np.zeros((CELLS, 2), np.int64)
    out[:] = 0
    for y in range(rows):
        for x in range(columns):
            if pooled[2, y, x] > 0.01:
                share = max(pooled[2, y, x], _LEAST_SHARE)
                u, v = pooled[0, y, x] / share, pooled[1, y, x] / share
                cell = y * GRID_ROWS // rows * GRID_COLUMNS + x * GRID_COLUMNS // columns
                if u * u + v * v > out[cell] ** 2 + out[CELLS + cell] ** 2:
                    out[cell], out[CELLS + cell] = u, v
                    places[cell, 0], places[cell, 1] = 2 * y + 1, 2 * x + 1
    return places
