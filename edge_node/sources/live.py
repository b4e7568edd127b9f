"""The interfaces of a live camera, a stream or a replay, and the clock that times its frames."""

import math
import time
from collections import deque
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

    is_still: bool
    """The reader sets this while nothing moves. The source may then deliver frames in batches."""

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


_WINDOW_PINGS = 60
_SAME_CLOCK_S = 0.005


class ServerClock:
    """An estimate of the server's clock, based on this machine's monotonic one.

    The server answered between a ping's sending and its answer's arrival, so each ping bounds the
    difference between the clocks. The quickest way out and the quickest way back in the window
    give the tightest bounds, and the estimate lies midway.
    """

    def __init__(
        self,
        monotonic: Callable[[], float] = time.monotonic,
        wall: Callable[[], float] = time.time,
    ) -> None:
        self.monotonic = monotonic
        self._wall = wall
        self._bounds_s: deque[tuple[float, float]] = deque(maxlen=_WINDOW_PINGS)
        self.lead_s = wall() - monotonic()
        """The server's clock less the monotonic one."""
        self.offset_s = 0.0
        """The server's clock less this machine's wall clock."""

    def now_s(self) -> float:
        return self.monotonic() + self.lead_s

    def add(self, sent_s: float, server_s: float, received_s: float) -> None:
        """Learn from one ping. `sent_s` and `received_s` are monotonic."""
        if received_s < sent_s:
            return
        self._bounds_s.appendleft((server_s - received_s, server_s - sent_s))
        low_s, high_s, agreeing = -math.inf, math.inf, 0
        for least_s, most_s in self._bounds_s:
            # Bounds that contradict newer ones are from before the server's clock was set.
            if least_s > high_s or most_s < low_s:
                break
            low_s, high_s, agreeing = max(low_s, least_s), min(high_s, most_s), agreeing + 1
        while len(self._bounds_s) > agreeing:
            self._bounds_s.pop()

        own_lead_s = self._wall() - self.monotonic()
        offset_s = (low_s + high_s) / 2 - own_lead_s
        self.offset_s = offset_s if abs(offset_s) >= _SAME_CLOCK_S else 0.0
        self.lead_s = own_lead_s + self.offset_s
