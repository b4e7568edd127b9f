"""The frame that every source yields."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]

MAX_GAP_S = 1.1
"""Pictures further apart than this have no flow between them. It admits one frame a second."""


@dataclass(frozen=True, slots=True)
class Frame:
    """One picture of one view, with its capture time."""

    time_s: float
    luma: Picture
    """Grey levels, shape (height, width), at any size. It may be a view with padded rows."""
    index: int
    """The position in the source, from 0, damaged frames included."""
    after_cut: bool = False
    """The frame before this one is unrelated to it, so there is no flow between them."""
    key: bool = False
    """It was coded on its own, so it shows the sensor afresh even where the rest copy the past."""
    colour: Callable[[tuple[int, int]], Picture] | None = None
    """Gives the picture in RGB, preferably at this width and height. None for a grey source."""

    def rgb(self, size: tuple[int, int] | None = None) -> Picture:
        """Red, green and blue, upright and unmasked. `size` is (width, height), or else luma's."""
        size = size or (self.luma.shape[1], self.luma.shape[0])
        picture = self.colour(size) if self.colour else np.dstack([self.luma] * 3)
        return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)
