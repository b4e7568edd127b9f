"""The interfaces of a live camera, whether it is a stream or a replay."""

from collections.abc import Callable, Iterator
from typing import Protocol

from av.video import VideoFrame

from common.link.messages import Condition
from edge_node.images.frames import Frame

TimedPicture = tuple[float, VideoFrame]
"""A capture time on the server's clock, and the picture in colour."""


class ClipSource(Protocol):
    """A store of a camera's recent pictures. Any thread may call its methods."""

    def newest(self) -> TimedPicture | None: ...

    def between(self, start_s: float, end_s: float) -> Iterator[TimedPicture]:
        """The pictures of this span that are still held."""
        ...


class LiveSource(Protocol):
    """A camera that delivers frames in real time."""

    @property
    def condition(self) -> Condition:
        """Whether pictures arrive. `ImageHealth` checks what they show."""
        ...

    @property
    def playing(self) -> str:
        """The name of the take that is being replayed, if one is."""
        ...

    @property
    def damaged(self) -> int: ...

    @property
    def skipped(self) -> int:
        """Frames passed over in order to catch up."""
        ...

    @property
    def footage(self) -> ClipSource | None:
        """Recent pictures in colour. None if they must not leave this edge."""
        ...

    def frames(self, wants: Callable[[float], bool], width_px: int) -> Iterator[Frame | None]:
        """Frames as they happen, timed on the server's clock, until the source is closed.

        While there are none, None comes about once a second. It may be called again.
        """
        ...

    def close(self) -> None:
        """End `frames`, from any thread."""
        ...
