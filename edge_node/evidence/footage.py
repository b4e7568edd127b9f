"""Where evidence is cut from."""

from collections.abc import Iterator
from typing import Protocol

from av.video import VideoFrame

Shot = tuple[float, VideoFrame]
"""A capture time on the server's clock, and the picture in colour."""


class ClipSource(Protocol):
    """Its methods may run in other threads than the camera's."""

    def newest(self) -> Shot | None: ...

    def between(self, start_s: float, end_s: float) -> Iterator[Shot]:
        """What is still there of this span."""
        ...
