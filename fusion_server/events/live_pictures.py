"""Live pictures on demand. The rate of requests to an edge does not grow with the viewers."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from common.config.folder import CameraId
from fusion_server.store.evidence_files import Done, Failed, Received
from fusion_server.store.records import LivePicture, NoPictureError

INTERVAL_S = 0.5
MAX_REQUESTS_PER_S = 40
"""For all cameras together, so that a wall of pictures cannot slow scoring."""
_WAIT_S = 1.0
_STALE_S = 5.0


@dataclass(slots=True)
class _Feed:
    wanted_s: float = -math.inf
    asked_s: float = -math.inf
    answered_s: float = -math.inf
    asking: bool = False
    picture: LivePicture | None = None
    failure: str = "The camera has sent no picture yet."


class LivePictures:
    """A cache of live pictures, for any thread. `ask` calls back when the edge answers."""

    def __init__(self, ask: Callable[[CameraId, Done], None]) -> None:
        self._ask = ask
        self._feeds: dict[CameraId, _Feed] = {}
        self._requests_s: deque[float] = deque([-math.inf], maxlen=MAX_REQUESTS_PER_S)
        self._answered = threading.Condition()

    def get(self, camera: CameraId) -> LivePicture:
        with self._answered:
            now_s = time.monotonic()
            feed = self._feeds.setdefault(camera, _Feed())
            # With many cameras in view each gets its share, or the first would take all.
            interval_s = max(INTERVAL_S, len(self._feeds) / MAX_REQUESTS_PER_S)
            feed.wanted_s = now_s
            due = not feed.asking and now_s - feed.asked_s >= interval_s
            if due and now_s - self._requests_s[0] >= 1:
                self._requests_s.append(now_s)
                feed.asking, feed.asked_s = True, now_s
                self._ask(camera, partial(self._arrived, feed))
            self._answered.wait_for(lambda: not feed.asking, feed.asked_s + _WAIT_S - now_s)
            # An old picture would look like a calm scene.
            if feed.picture is None or now_s - feed.answered_s > _STALE_S + interval_s:
                raise NoPictureError(feed.failure)
            return feed.picture

    def forget_unwatched(self) -> None:
        with self._answered:
            since_s = time.monotonic() - _STALE_S
            self._feeds = {c: feed for c, feed in self._feeds.items() if feed.wanted_s > since_s}

    def _arrived(self, feed: _Feed, outcome: Received | Failed) -> None:
        with self._answered:
            feed.asking = False
            if isinstance(outcome, Failed):
                feed.picture, feed.failure = None, outcome.reason
            else:
                feed.picture = LivePicture(b"".join(outcome.pieces), outcome.start_s)
                feed.answered_s, feed.failure = time.monotonic(), "The camera's picture is late."
            self._answered.notify_all()
