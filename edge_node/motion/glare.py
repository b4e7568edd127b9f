"""Takes moving light out of the motion vector: a headlight's beam, or an insect at the lens.

A body has strong edges, or carries its faint ones along. Such light has none, and leaves the edges
behind it in place.
"""

import math

import numpy as np
from numpy.typing import NDArray

from common.features.motion import CELLS
from common.runtime.compiled import Plane, kernel
from edge_node.motion.movers import PATCH_BLOCKS

_CHECKED_PX = 1.0
"""Only a patch that moves further than this in a frame is checked."""
_STRONG_EDGES = 0.5  # of the contrast
_LEAST_DETAIL = 0.1
"""The squared gradient that a body's flow explains, as a share of its patch's squared change."""
_SOFT = 0.25
"""A change whose squared gradient is under this share of its square may have light in it."""


@kernel
def clear_glare(
    before: Plane,
    after: Plane,
    flow: Plane,
    contrast: float,
    least_change: float,
    places: NDArray[np.int64],
    peaks: Plane,
) -> None:
    """Zero the `peaks` that are glare. The pictures have one pixel for each vector of the flow."""
    rows, columns = before.shape
    side = PATCH_BLOCKS
    change, misfit, mean_misfit = np.zeros((3, side, side), np.float32)
    for cell in range(CELLS):
        row, column = places[cell, 0], places[cell, 1]
        if not row or math.hypot(flow[0, row, column], flow[1, row, column]) < _CHECKED_PX:
            continue
        top = min(max(row - side // 2, 0), rows - side)
        left = min(max(column - side // 2, 0), columns - side)
        for i in range(side):
            for j in range(side):
                change[i, j] = after[top + i, left + j] - before[top + i, left + j]
        edges = _mean_squared_gradient(change)
        if edges > (_STRONG_EDGES * contrast) ** 2:
            continue
        # Light about a walker drags the patch's mean flow away from the walker's own.
        across = flow[0, top : top + side, left : left + side].mean() / 2
        down = flow[1, top : top + side, left : left + side].mean() / 2
        squares = 0.0
        for i in range(side):
            for j in range(side):
                y, x = top + i, left + j
                moved = _sample(after, x + flow[0, y, x] / 2, y + flow[1, y, x] / 2)
                misfit[i, j] = moved - before[y, x]
                mean_misfit[i, j] = _sample(after, x + across, y + down) - before[y, x]
                squares += change[i, j] ** 2 / change.size
        if edges - _mean_squared_gradient(
            misfit
        ) < _LEAST_DETAIL * squares + least_change or edges < min(
            _mean_squared_gradient(mean_misfit), _SOFT * squares
        ):
            peaks[cell] = peaks[CELLS + cell] = 0


@kernel
def _sample(picture: Plane, x: float, y: float) -> float:
    rows, columns = picture.shape
    x, y = min(max(x, 0), columns - 1.001), min(max(y, 0), rows - 1.001)
    left, top = int(x), int(y)
    right, bottom = left + 1, top + 1
    upper = picture[top, left] + (x - left) * (picture[top, right] - picture[top, left])
    lower = picture[bottom, left] + (x - left) * (picture[bottom, right] - picture[bottom, left])
    return float(upper + (y - top) * (lower - upper))


@kernel
def _mean_squared_gradient(patch: Plane) -> float:
    total = np.float32(0)
    for y in range(1, len(patch)):
        for x in range(1, len(patch)):
            total += (patch[y, x] - patch[y, x - 1]) ** 2 + (patch[y, x] - patch[y - 1, x]) ** 2
    return float(total / (len(patch) - 1) ** 2)
