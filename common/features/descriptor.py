"""What an edge sends for one frame, its encoding, and the grid on which frames are analysed."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from common.settings import Preset, Settings

# Half precision is what crosses the link. Rounding at the source makes a scan see the very
# numbers that the live server sees.
Numbers = NDArray[np.float16]
_HALF = np.dtype("<f2")

# Containers store times to the millisecond, which puts a frame that belongs on the grid just
# before it.
_TIME_ROUNDING_S = 0.0015


@dataclass(frozen=True, slots=True)
class Descriptor:
    """The features of one frame of one view."""

    time_s: float
    """Capture time: since the epoch on the server's clock, or since the start of a take."""
    motion: Numbers
    """The motion vector, shape (recipe.motion_size,)."""
    frame: int = 0
    """The frame's position in its source, from 0, damaged frames included."""
    after_cut: bool = False
    """Nothing before this descriptor continues into it: a start, a seam or a reconnection."""
    tables: Mapping[str, Numbers] | None = None
    """The tables of every extractor that reported on this frame, each of shape (rows, columns)."""


class ExtractorSettings(Settings):
    """The base class of an extractor's settings, from which both ends know its tables' shapes."""

    @classmethod
    def suited_to(cls, detectors: Collection[str], preset: Preset) -> Self:
        """The settings for a new model of these detectors."""
        return cls()

    def serves(self, trained: "ExtractorSettings") -> bool:
        """Whether these settings give all the tables that `trained` gave, with their meaning."""
        return self == trained

    @property
    def table_limits(self) -> Mapping[str, tuple[int, int]]:
        """The most rows, and the columns, of each table. No two extractors share a table's name."""
        raise NotImplementedError

    @property
    def frames_hz(self) -> int | None:
        """How many frames a second the extractor is given, chosen by capture time. None is all."""
        return None

    @property
    def from_video(self) -> bool:
        """False if the tables were read from files, so that no edge can compute them."""
        return True


def slot_of(time_s: float, rate_hz: int) -> int:
    """The slot of the analysis grid in which an instant lies.

    An edge describes the first frame of each slot, and the server fuses the views slot by slot.
    """
    return math.floor((time_s + _TIME_ROUNDING_S) * rate_hz)


def pack_descriptor(descriptor: Descriptor) -> list[Any]:
    """The fields that msgpack writes, on the link and on the disk alike."""
    tables = None
    if descriptor.tables is not None:
        tables = {
            name: [table.shape[1], table.astype(_HALF, copy=False).tobytes()]
            for name, table in descriptor.tables.items()
        }
    motion = descriptor.motion.astype(_HALF, copy=False).tobytes()
    time_s, frame = float(descriptor.time_s), int(descriptor.frame)
    return [time_s, frame, bool(descriptor.after_cut), motion, tables]


def unpack_descriptor(
    time_s: float, frame: int, after_cut: bool, motion: bytes, tables: Any
) -> Descriptor:
    """The inverse of `pack_descriptor`. The arrays are read-only, and no value is checked."""
    if tables is not None:
        tables = {
            name: np.frombuffer(data, _HALF).reshape(-1, columns)
            for name, (columns, data) in tables.items()
        }
    return Descriptor(time_s, np.frombuffer(motion, _HALF), frame, after_cut, tables)
