"""Frames that are already in memory, as a recording."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeGuard

import cv2
import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from edge_node.images.frames import Frame, Picture

Frames = NDArray[Any] | Sequence[NDArray[Any]]

_TO_GREY = {3: cv2.COLOR_RGB2GRAY, 4: cv2.COLOR_RGBA2GRAY}


def is_frames(value: object) -> TypeGuard[Frames]:
    """Whether this is one recording's frames, and not a list of recordings."""
    if isinstance(value, np.ndarray):
        return True
    return isinstance(value, Sequence) and len(value) > 0 and _is_picture(value[0])


def _is_picture(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.shape[2:] in ((), (1,), (3,), (4,))


class FrameArray:
    """Grey, RGB or RGBA frames of type uint8, evenly spaced."""

    first = 0
    damaged = 0
    has_timestamps = False

    def __init__(self, frames: Frames, fps: float | None) -> None:
        if fps is None:
            raise InputError("frames in an array have no times. Give their rate as `fps`.")
        one = frames[0] if len(frames) > 1 else np.empty(0)
        if not (_is_picture(one) and one.ndim > 1 and min(one.shape[:2]) > 4):
            raise InputError(
                "frames must be two or more pictures, with the shape (count, height, width) or "
                f"(count, height, width, 3), but these have {(len(frames), *np.shape(one))}."
            )
        for frame in frames[:1] if isinstance(frames, np.ndarray) else frames:
            if frame.dtype != np.uint8:
                raise InputError(f"frames must be uint8, from 0 to 255, but one is {frame.dtype}.")
            if frame.shape != one.shape:
                raise InputError(f"frames differ in shape: {one.shape} and {frame.shape}.")
        self._frames = frames
        self.fps = fps
        self.frame_count = len(frames)
        self.duration_s = len(frames) / fps

    def time_of(self, index: int) -> float:
        return index / self.fps

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        for index in range(math.ceil(from_s * self.fps), self.frame_count):
            if wants is None or wants(self.time_of(index)):
                picture, colour = np.ascontiguousarray(self._frames[index]), None
                if picture.ndim == 3 and picture.shape[2] > 1:
                    picture = cv2.cvtColor(picture, _TO_GREY[picture.shape[2]])
                    colour = partial(self._rgb, index)
                yield Frame(
                    self.time_of(index), picture.reshape(picture.shape[:2]), index, colour=colour
                )

    def _rgb(self, index: int, _size: tuple[int, int]) -> Picture:
        return np.ascontiguousarray(self._frames[index][..., :3])
