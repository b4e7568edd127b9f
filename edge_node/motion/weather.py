"""Detects rain and snow, and takes drops and flakes out of a picture.

A drop or a flake is narrow, brighter than what lies behind it, and elsewhere in the next frame. So
is a swinging arm, which is why pictures are cleaned only while such specks are all over them.
"""

import cv2
import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS
from common.runtime.compiled import kernel
from edge_node.images.frames import Picture

_SPECK_PX = 9
_SPECK_CONTRAST = 20  # grey levels
_BRIGHT_OVER_DARK = 2
"""Noise and a shaking camera make as many dark specks as bright ones."""
_LEAST_COVER = 0.4
"""The share of the grid's cells that have bright specks while it rains or snows."""
_HOLD_S = 2.0

_SPECK = np.ones((_SPECK_PX, _SPECK_PX), np.uint8)
_STREAK = np.ones((3, 3), np.uint8)


class PrecipitationFilter:
    """A filter for rain and snow, which follows the pictures of one view."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._previous = np.zeros(shape, np.uint8)
        self._cleaned: Picture | None = None
        self._dry_s = _HOLD_S

    def restart(self, grey: Picture) -> None:
        """Forget the pictures before this one."""
        np.copyto(self._previous, grey)
        self._cleaned = None

    def add(self, grey: Picture, step_s: float) -> tuple[Picture, Picture] | None:
        """The previous picture and this one without specks, or None in dry weather."""
        previous, earlier = self._previous, self._cleaned
        # Specks must go as well as come, or it is only that the light has come on.
        wet = _cover(previous, grey) >= _LEAST_COVER and _cover(grey, previous) >= _LEAST_COVER
        self._dry_s = 0.0 if wet else self._dry_s + step_s
        if self._dry_s >= _HOLD_S:
            self.restart(grey)
            return None
        if earlier is None:
            earlier = _without_specks(previous, grey)
        self._cleaned = _without_specks(grey, previous)
        np.copyto(previous, grey)
        return earlier, self._cleaned


@kernel
def _cover(previous: Picture, grey: Picture) -> float:
    """The share of the cells in which new specks are mostly bright. It reads every second row."""
    rows, columns = grey.shape
    reach = _SPECK_PX // 2 + 1
    balance = np.zeros(CELLS, np.int32)
    votes = np.zeros(columns, np.int16)
    for row in range(GRID_ROWS):
        votes[:] = 0
        for y in range(row * rows // GRID_ROWS, (row + 1) * rows // GRID_ROWS, 2):
            left, here, right = grey[y], grey[y, reach:], grey[y, 2 * reach :]
            old, out = previous[y, reach:], votes[reach:]
            for x in range(right.size):
                value = np.int16(here[x])
                bright = value - np.int16(max(left[x], right[x], old[x])) > _SPECK_CONTRAST
                dark = np.int16(min(left[x], right[x], old[x])) - value > _SPECK_CONTRAST
                out[x] += np.int16(bright) - _BRIGHT_OVER_DARK * np.int16(dark)
        for x in range(columns):
            balance[row * GRID_COLUMNS + x * GRID_COLUMNS // columns] += votes[x]
    return float((balance > 0).sum() / CELLS)


def _without_specks(grey: Picture, other: Picture) -> Picture:
    """Keep what is large, or is as bright in the other picture."""
    large = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _SPECK)
    kept = cv2.max(cv2.min(grey, other), large)
    return np.asarray(cv2.morphologyEx(kept, cv2.MORPH_OPEN, _STREAK), np.uint8)
