"""Fused frames as arrays, the form in which they are scored and learned from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import Numbers
from common.features.motion import MOTION_SIZE
from fusion_server.detectors.calibration import Values
from fusion_server.domain.frames import FusedFrame

GAP_S = 1.5
"""Frames further apart than this do not continue each other."""
ABSENT_S = -1e18
"""Long ago, but finite: compiled loops assume that every number is."""

_ABSENT = np.zeros(MOTION_SIZE, np.float16)

Flags = NDArray[np.bool_]


@dataclass(frozen=True, slots=True)
class FrameBatch:
    """Fused frames as arrays. The first axis is the frame, and the second the view."""

    times_s: Values
    motion: Numbers
    captured_s: Values
    """When each descriptor was captured; `ABSENT_S` where the view is absent."""
    after_cut: Flags

    @classmethod
    def of(cls, frames: Sequence[FusedFrame], views: Sequence[str]) -> "FrameBatch":
        found = [frame.views.get(view) for frame in frames for view in views]
        shape = (len(frames), len(views))
        return cls(
            np.array([frame.time_s for frame in frames], np.float64),
            np.array([d.motion if d else _ABSENT for d in found]).reshape(*shape, MOTION_SIZE),
            np.array([d.time_s if d else ABSENT_S for d in found], np.float64).reshape(shape),
            np.array([d.after_cut if d else False for d in found], np.bool_).reshape(shape),
        )

    @property
    def present(self) -> Flags:
        return np.not_equal(self.captured_s, ABSENT_S)

    def __getitem__(self, which: slice | NDArray[np.generic]) -> "FrameBatch":
        return FrameBatch(*(getattr(self, name)[which] for name in self.__slots__))
