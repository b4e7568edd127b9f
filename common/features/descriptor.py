"""What an edge sends for one frame, and the grid of instants on which frames are analysed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Half precision is what crosses the link. Rounding at the source makes a scan see the very
# numbers that the live server sees.
Numbers = NDArray[np.float16]

# Containers store times to the millisecond, which puts a frame that belongs on the grid just
# before it.
_TIME_ROUNDING_S = 0.0015


@dataclass(frozen=True, slots=True)
class Descriptor:
    time_s: float
    """Capture time: since the epoch on the server's clock, or since the start of a take."""
    motion: Numbers
    """The crowd detector's numbers, shape (recipe.motion_size,)."""
    frame: int = 0
    """The frame's position in its source, from 0, damaged frames included."""
    after_cut: bool = False
    """Nothing before this descriptor continues into it: a start, a seam or a reconnection."""
    behaviour: Mapping[str, Numbers] | None = None
    """The behaviour detector's tables, each of shape (rows, columns)."""


def slot_of(time_s: float, rate_hz: int) -> int:
    """The slot of the analysis grid in which an instant lies.

    An edge describes the first frame of each slot, and the server fuses the views slot by slot.
    """
    return math.floor((time_s + _TIME_ROUNDING_S) * rate_hz)
