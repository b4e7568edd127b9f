"""Descriptors in memory, as `viewfuse.describe` returns them and the other calls take them back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from common.features.descriptor import Descriptor, Numbers
from common.features.recipe import Recipe
from common.registry import DETECTORS
from common.text import counted, duration, listed
from edge_node.images.frames import Frame
from viewfuse.offline.arrays import FrameArray
from viewfuse.offline.unscored import UnscoredStretch


@dataclass(frozen=True, slots=True, repr=False)
class Descriptors:
    """One view's descriptors, a row for each frame that was analysed."""

    frames: NDArray[np.int64]
    times_s: NDArray[np.float64]
    motion: NDArray[np.float32]
    """The crowd detector's numbers, shape (frames, numbers)."""
    behaviour: Sequence[dict[str, Numbers]]
    """The extractors' tables for each frame. Empty if the detectors read only `motion`."""
    start: datetime | None
    """The scene's local time at the take's time 0, if it is known."""
    after_cut: NDArray[np.bool_]
    """True where no movement continues from the row before."""
    take: str
    recipe: Recipe
    fps: float
    duration_s: float
    damaged: int
    unscored: tuple[UnscoredStretch, ...]

    @property
    def detectors(self) -> tuple[str, ...]:
        """Those that can read these descriptors."""
        extracted = set(self.recipe.extractor_names)
        return tuple(name for name, entry in DETECTORS.items() if extracted >= {*entry.extractors})

    def __repr__(self) -> str:
        size = f"{counted(len(self.frames), 'frame')}, {duration(self.duration_s)}"
        return f"<Descriptors of {self.take}: {size}, for {listed(self.detectors)}>"


class DescribedFrames(FrameArray):
    """A view in memory of which only the descriptors are left."""

    def __init__(self, described: Descriptors) -> None:
        self.described = described
        self.fps, self.duration_s = described.fps, described.duration_s
        self.damaged, self.has_timestamps = described.damaged, True
        self.frame_count = round(self.duration_s * self.fps)
        if len(described.frames):
            self.first = max(0, int(described.frames[0]) - round(described.times_s[0] * self.fps))

    def time_of(self, index: int) -> float:
        frames, times_s = self.described.frames, self.described.times_s
        if not len(frames):
            return index / self.fps
        near = min(int(frames.searchsorted(index)), len(frames) - 1)
        return float(times_s[near] + (index - frames[near]) / self.fps)

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        return iter(())

    def descriptors(self, recipe: Recipe) -> Iterator[Descriptor]:
        """Raises InputError unless they are what this recipe would have given."""
        own = self.described
        for name in ("masks", "max_rate_hz", "width_px", "keeps_shape"):
            if getattr(recipe, name) != getattr(own.recipe, name):
                raise InputError(
                    f'"{own.take}" was described with other {name} than is needed here: '
                    f"{getattr(own.recipe, name)}, not {getattr(recipe, name)}.\n"
                    "Give describe the options that train has, or give the footage itself."
                )
        if not set(recipe.extractor_names) <= set(own.recipe.extractor_names):
            raise InputError(
                f'"{own.take}" was described only for {listed(own.detectors)}, and more detectors '
                "are needed here.\nGive describe the same detectors, or give the footage itself."
            )
        motion = own.motion.astype(np.float16)
        for row, (time_s, frame) in enumerate(zip(own.times_s, own.frames, strict=True)):
            tables = own.behaviour[row] or None if own.behaviour else None
            yield Descriptor(float(time_s), motion[row], int(frame), own.after_cut[row], tables)
