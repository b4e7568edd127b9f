"""Detects rain and snow, and takes drops and flakes out of a picture.

A drop or a flake is small, brighter than what lies behind it, and elsewhere in the next frame. So
is a swinging arm, which is why pictures are cleaned only while such specks are all over them.
"""

from collections import deque

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS
from edge_node.images.frames import Picture

_LARGEST_SPECK = np.ones((9, 9), np.uint8)
_SMALLEST_DETAIL = np.ones((3, 3), np.uint8)
_SPECK_CONTRAST = 24  # grey levels
_LEAST_COVER = 0.4
"""The share of the grid's cells that have a speck while it rains or snows."""
_BRIGHT_OVER_DARK = 2
_HOLD_S = 1.0


class PrecipitationFilter:
    """A filter for rain and snow, which follows the last three pictures of one view."""

    def __init__(self) -> None:
        self._pictures: deque[Picture] = deque(maxlen=3)
        self._dry_s = _HOLD_S

    def restart(self, grey: Picture) -> None:
        """Forget the pictures before this one."""
        self._pictures.extend([grey.copy()] * 3)

    def add(self, grey: Picture, step_s: float) -> tuple[Picture, Picture] | None:
        """The previous picture and this one without specks, or None in dry weather."""
        self._pictures.append(grey.copy())
        first, middle, last = self._pictures
        restarted = first is middle
        first = last if restarted else first
        specks = _specks(first, middle, last)
        covered = _cover(specks, grey.shape) >= _LEAST_COVER
        self._dry_s += step_s
        # Noise and a shaking camera make as many dark specks as bright ones. Two pictures cannot
        # tell them from rain, so the one frame after a restart is cleaned in any case.
        if (
            covered
            and not restarted
            and len(specks) > _BRIGHT_OVER_DARK * len(_specks(~first, ~middle, ~last))
        ):
            self._dry_s = 0.0
        if self._dry_s < _HOLD_S or (covered and restarted):
            return _without_specks(middle, first), _without_specks(last, middle)
        return None


def _specks(*pictures: Picture) -> NDArray[np.intp]:
    """The flat positions of the small bright spots that only the middle picture has."""
    first, middle, last = (cv2.GaussianBlur(each, (3, 3), 0) for each in pictures)
    behind = cv2.max(cv2.max(first, last), cv2.morphologyEx(middle, cv2.MORPH_OPEN, _LARGEST_SPECK))
    flash = cv2.subtract(cv2.subtract(middle, behind), cv2.absdiff(first, last))
    return np.flatnonzero(flash > _SPECK_CONTRAST)


def _cover(specks: NDArray[np.intp], shape: tuple[int, ...]) -> float:
    rows, columns = shape
    y, x = np.divmod(specks, columns)
    cells = y * GRID_ROWS // rows * GRID_COLUMNS + x * GRID_COLUMNS // columns
    return int(np.count_nonzero(np.bincount(cells))) / CELLS


def _without_specks(grey: Picture, earlier: Picture) -> Picture:
    """Keep what is large, or was as bright in the earlier picture."""
    large = cv2.morphologyEx(grey, cv2.MORPH_OPEN, _LARGEST_SPECK)
    kept = cv2.max(cv2.min(grey, earlier), large)
    return np.asarray(cv2.morphologyEx(kept, cv2.MORPH_OPEN, _SMALLEST_DETAIL), np.uint8)
