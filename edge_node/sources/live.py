"""What an edge needs of a camera, whether it is a stream or a replay."""

from collections.abc import Callable, Iterator
from typing import Protocol

from common.link.messages import Condition
from edge_node.images.frames import Frame
from edge_node.sources.clip_source import ClipSource


class LiveSource(Protocol):
    @property
    def condition(self) -> Condition:
        """Whether pictures arrive. What they show is judged elsewhere."""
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
