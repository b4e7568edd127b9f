"""The compressed frames that wait between the thread that receives and the one that decodes."""

import threading
from collections import deque

from edge_node.sources.parcels import Packet

_BEHIND_S = 1.0
_MOST_BYTES = 16_000_000
_MOST_PARCELS = 2000


class PacketQueue:
    """A decoder that is behind goes on at the newest keyframe, the only place where it can."""

    def __init__(self) -> None:
        self.dropped = 0
        self._parcels: deque[Packet] = deque()
        self._bytes = 0
        self._broken = False
        self._closed = False
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._parcels)

    def put(self, parcel: Packet) -> None:
        with self._changed:
            waited_s = parcel.received_s - self._parcels[0].received_s if self._parcels else 0.0
            full = self._bytes > _MOST_BYTES or len(self._parcels) >= _MOST_PARCELS
            if full or (parcel.key and waited_s > _BEHIND_S):
                self.dropped += len(self._parcels)
                self._parcels.clear()
                self._bytes, self._broken = 0, True
            if self._broken and not parcel.key:
                self.dropped += 1
                return
            parcel.after_gap, self._broken = self._broken, False
            self._parcels.append(parcel)
            self._bytes += len(parcel.data)
            self._changed.notify()

    def take(self, timeout_s: float) -> Packet | None:
        with self._changed:
            if not self._parcels and not self._closed:
                self._changed.wait(timeout_s)
            if not self._parcels:
                return None
            parcel = self._parcels.popleft()
            self._bytes -= len(parcel.data)
            return parcel

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
