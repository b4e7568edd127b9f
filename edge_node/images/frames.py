"""What every source yields."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Picture = NDArray[np.uint8]

MAX_GAP_S = 1.1
"""Pictures further apart than this have no flow between them. It admits one frame a second."""


@dataclass(frozen=True, slots=True)
class Frame:
    time_s: float
    luma: Picture
    """Grey levels, shape (height, width), at any size. It may be a view with padded rows."""
    index: int
    """The position in the source, from 0, damaged frames included."""
    after_cut: bool = False
    """The frame before this one is unrelated to it, so there is no flow between them."""
    key: bool = False
    """It was coded on its own, so it shows the sensor afresh even where the rest copy the past."""
