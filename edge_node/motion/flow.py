"""Pyramidal Horn–Schunck optical flow (Horn and Schunck, Artificial Intelligence 17, 1981).

The flow has one vector for each block of 2×2 pixels. Every pixel still enters the brightness
term, so small movers keep their detail, while warping and solving cost a quarter.
"""

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane, kernel
from edge_node.images.resize import SIZE_STEP_PX

LEVELS = 4
SMOOTHNESS = 80.0
"""Horn and Schunck's α², for grey levels from 0 to 255."""
WARPS = (1, 1, 1, 2)
"""How often each level is warped and linearised, finest first."""
SWEEPS = (4, 6, 8, 8)
"""Relaxation sweeps after each warp."""

_ZERO, _QUARTER, _HALF, _ONE = (np.float32(value) for value in (0, 0.25, 0.5, 1))


class Pyramid:
    """A picture at its own size, then at half, a quarter and an eighth of it."""

    def __init__(self, height: int, width: int) -> None:
        if height % SIZE_STEP_PX or width % SIZE_STEP_PX:
            raise ValueError(f"expected multiples of {SIZE_STEP_PX}, got {width}×{height}")
        self.levels = [np.zeros((height >> n, width >> n), np.float32) for n in range(LEVELS)]
        self._row = np.zeros(width + 2, np.float32)

    def load(self, grey: NDArray[np.uint8]) -> None:
        """Take grey levels of shape (height, width), and blur them slightly."""
        _blur(grey, self.levels[0], self._row)
        for fine, coarse in zip(self.levels, self.levels[1:], strict=False):
            _halve(fine, coarse, self._row)


class _Level:
    def __init__(self, height: int, width: int) -> None:
        rows, columns = height // 2, width // 2
        self.warped = np.zeros((height + 2, width + 2), np.float32)
        self.mean = np.zeros((height + 2, width + 2), np.float32)
        self.system = np.zeros((5, rows, columns), np.float32)
        self.flow = np.zeros((2, rows + 2, columns + 2), np.float32)  # with a border of one block


class HornSchunck:
    """A flow solver for pictures of one size. It allocates once, and keeps no state."""

    def __init__(self, height: int, width: int) -> None:
        self._levels = [_Level(height >> n, width >> n) for n in range(LEVELS)]
        self._rows = np.zeros((5, width + 2), np.float32)
        self._flow = np.zeros((2, height // 2, width // 2), np.float32)

    def flow(
        self,
        before: Pyramid,
        after: Pyramid,
        smoothness: float = SMOOTHNESS,
        start: Plane | None = None,
    ) -> Plane:
        """Where each block of `before` went, as x and y in pixels: (2, height / 2, width / 2).

        `start` is a smooth first guess of that shape. The next call overwrites the result.
        """
        coarsest, step = self._levels[-1].flow, SIZE_STEP_PX // 2
        coarsest.fill(0)
        if start is not None:
            coarsest[:, 1:-1, 1:-1] = start[:, step // 2 :: step, step // 2 :: step] / step
            _repeat_border(coarsest[0])
            _repeat_border(coarsest[1])
        for n in reversed(range(LEVELS)):
            level = self._levels[n]
            if n < LEVELS - 1:
                _enlarge(self._levels[n + 1].flow, level.flow, self._rows[0])
            for _ in range(WARPS[n]):
                _warp(after.levels[n], level.flow, level.warped)
                _average(before.levels[n], level.warped, level.mean)
                _linearise(
                    before.levels[n], level.mean, level.flow, smoothness, level.system, self._rows
                )
                _relax(level.system, level.flow, SWEEPS[n], self._rows)
        np.copyto(self._flow, self._levels[0].flow[:, 1:-1, 1:-1])
        return self._flow


@kernel
def _blur(grey: NDArray[np.uint8], blurred: Plane, row: Plane) -> None:
    height, width = grey.shape
    for y in range(height):
        above, below = grey[max(y - 1, 0)], grey[min(y + 1, height - 1)]
        here, out = grey[y], blurred[y]
        for x in range(width):
            centre = np.float32(here[x])
            row[x + 1] = np.float32(above[x]) + centre + centre + np.float32(below[x])
        row[0], row[width + 1] = row[1], row[width]
        for x in range(width):
            out[x] = (row[x] + row[x + 1] + row[x + 1] + row[x + 2]) * np.float32(1 / 16)


@kernel
def _halve(fine: Plane, coarse: Plane, row: Plane) -> None:
    """Filter by [1 3 3 1] / 8, which centres each coarse pixel on its 2×2 block."""
    height, width = fine.shape
    three = np.float32(3)
    for y in range(height // 2):
        a, b = fine[max(2 * y - 1, 0)], fine[2 * y]
        c, d = fine[2 * y + 1], fine[min(2 * y + 2, height - 1)]
        for x in range(width):
            row[x + 1] = a[x] + three * (b[x] + c[x]) + d[x]
        row[0], row[width + 1] = row[1], row[width]
        out = coarse[y]
        for x in range(width // 2):
            total = row[2 * x] + three * (row[2 * x + 1] + row[2 * x + 2]) + row[2 * x + 3]
            out[x] = total * np.float32(1 / 64)


@kernel
def _repeat_border(plane: Plane) -> None:
    height, width = plane.shape
    for y in range(1, height - 1):
        plane[y, 0], plane[y, width - 1] = plane[y, 1], plane[y, width - 2]
    for x in range(width):
        plane[0, x], plane[height - 1, x] = plane[1, x], plane[height - 2, x]


@kernel
def _enlarge(coarse: Plane, fine: Plane, row: Plane) -> None:
    """Interpolate a flow to twice the size, which also doubles its vectors."""
    rows, columns = coarse.shape[1] - 2, coarse.shape[2] - 2
    three = np.float32(3)
    for axis in range(2):
        for y in range(2 * rows):
            near, far = coarse[axis, y // 2 + 1], coarse[axis, y // 2 + 2 * (y % 2)]
            for x in range(columns + 2):
                row[x] = (three * near[x] + far[x]) * np.float32(2 / 16)
            out = fine[axis, y + 1]
            for x in range(columns):
                out[2 * x + 1] = three * row[x + 1] + row[x]
                out[2 * x + 2] = three * row[x + 1] + row[x + 2]
        _repeat_border(fine[axis])


@kernel
def _warp(picture: Plane, flow: Plane, warped: Plane) -> None:
    """Fetch each block from where the flow says it went. `flow` and `warped` have borders."""
    height, width = picture.shape
    pixels = picture.ravel()
    # Unsigned indices spare numba its test for negative ones.
    one, two, down = np.uint64(1), np.uint64(2), np.uint64(width)
    last_x, last_y = np.float32(width - 2.001), np.float32(height - 2.001)
    for y in range(height // 2):
        u, v = flow[0, y + 1], flow[1, y + 1]
        upper, lower = warped[2 * y + 1], warped[2 * y + 2]
        for x in range(width // 2):
            to_x = min(max(np.float32(2 * x) + u[x + 1], _ZERO), last_x)
            to_y = min(max(np.float32(2 * y) + v[x + 1], _ZERO), last_y)
            left, top = np.int32(to_x), np.int32(to_y)
            dx, dy = to_x - np.float32(left), to_y - np.float32(top)
            a = np.uint64(top * width + left)
            b = a + down
            c = b + down
            a0 = pixels[a] + dx * (pixels[a + one] - pixels[a])
            a1 = pixels[a + one] + dx * (pixels[a + two] - pixels[a + one])
            b0 = pixels[b] + dx * (pixels[b + one] - pixels[b])
            b1 = pixels[b + one] + dx * (pixels[b + two] - pixels[b + one])
            c0 = pixels[c] + dx * (pixels[c + one] - pixels[c])
            c1 = pixels[c + one] + dx * (pixels[c + two] - pixels[c + one])
            upper[2 * x + 1], upper[2 * x + 2] = a0 + dy * (b0 - a0), a1 + dy * (b1 - a1)
            lower[2 * x + 1], lower[2 * x + 2] = b0 + dy * (c0 - b0), b1 + dy * (c1 - b1)


@kernel
def _average(before: Plane, warped: Plane, mean: Plane) -> None:
    height, width = before.shape
    for y in range(height):
        first, second, out = before[y], warped[y + 1], mean[y + 1]
        for x in range(width):
            out[x + 1] = (first[x] + second[x + 1]) * _HALF
    _repeat_border(mean)


@kernel
def _linearise(
    before: Plane, mean: Plane, flow: Plane, smoothness: float, system: Plane, sums: Plane
) -> None:
    """Solve each block's 2×2 equations for its vector, in terms of its neighbours' sum.

    With J the block's mean of ∇I ∇Iᵀ and w₀ the flow it was warped by, Horn and Schunck's
    condition is (J + α²) w = α² w̄ + J w₀ − mean(∇I Iₜ). `system` gets the three entries of the
    symmetric matrix that multiplies the neighbours' sum, and the two of the constant.
    """
    height, width = before.shape
    alpha = np.float32(smoothness)
    xx, xy, yy, xt, yt = sums[0], sums[1], sums[2], sums[3], sums[4]
    for y in range(height // 2):
        r0, r1, r2, r3 = mean[2 * y], mean[2 * y + 1], mean[2 * y + 2], mean[2 * y + 3]
        upper, lower = before[2 * y], before[2 * y + 1]
        # These differences are twice the gradient and half the change. Each loop writes to few
        # arrays, or LLVM gives up on checking that they do not overlap.
        for x in range(width):
            ax, ay = r1[x + 2] - r1[x], r2[x + 1] - r0[x + 1]
            bx, by = r2[x + 2] - r2[x], r3[x + 1] - r1[x + 1]
            xx[x], xy[x], yy[x] = ax * ax + bx * bx, ax * ay + bx * by, ay * ay + by * by
        for x in range(width):
            at, bt = r1[x + 1] - upper[x], r2[x + 1] - lower[x]
            xt[x] = (r1[x + 2] - r1[x]) * at + (r2[x + 2] - r2[x]) * bt
            yt[x] = (r2[x + 1] - r0[x + 1]) * at + (r3[x + 1] - r1[x + 1]) * bt
        for n in range(5):
            pairs, out = sums[n], system[n, y]
            scale = np.float32(1 / 16) if n < 3 else _QUARTER
            for x in range(width // 2):
                out[x] = (pairs[2 * x] + pairs[2 * x + 1]) * scale
        s0, s1, s2, s3, s4 = system[0, y], system[1, y], system[2, y], system[3, y], system[4, y]
        u, v = flow[0, y + 1], flow[1, y + 1]
        for x in range(width // 2):
            p = s0[x] * u[x + 1] + s1[x] * v[x + 1] - s3[x]
            q = s1[x] * u[x + 1] + s2[x] * v[x + 1] - s4[x]
            s3[x], s4[x] = p, q
        for x in range(width // 2):
            a, b, c, p, q = s0[x] + alpha, s1[x], s2[x] + alpha, s3[x], s4[x]
            inverse = _ONE / (a * c - b * b)
            weight = inverse * alpha * _QUARTER
            s0[x], s1[x], s2[x] = c * weight, -b * weight, a * weight
            s3[x], s4[x] = (c * p - b * q) * inverse, (a * q - b * p) * inverse


@kernel
def _relax(system: Plane, flow: Plane, sweeps: int, sums: Plane) -> None:
    """Gauss–Seidel between rows, down and up in turn, and Jacobi within a row, which vectorises."""
    rows, columns = system.shape[1:]
    for sweep in range(sweeps):
        for step in range(rows):
            y = rows - 1 - step if sweep % 2 else step
            for axis in range(2):
                above, here, below = flow[axis, y], flow[axis, y + 1], flow[axis, y + 2]
                around = sums[axis]
                for x in range(columns):
                    around[x] = above[x + 1] + here[x] + here[x + 2] + below[x + 1]
            around_u, around_v = sums[0], sums[1]
            for axis in range(2):
                by_u, by_v = system[axis, y], system[axis + 1, y]
                constant, out = system[axis + 3, y], flow[axis, y + 1]
                for x in range(columns):
                    out[x + 1] = by_u[x] * around_u[x] + by_v[x] * around_v[x] + constant[x]
        _repeat_border(flow[0])
        _repeat_border(flow[1])
