"""Where evidence is cut from."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from av.video import VideoFrame

from edge_node.sources.packets import Decoder, Packet
from edge_node.sources.recordings import Recording
from edge_node.sources.replay_schedule import ReplaySchedule

Shot = tuple[float, VideoFrame]
"""A capture time on the server's clock, and the picture in colour."""


class ClipSource(Protocol):
    """Its methods may run in other threads than the camera's."""

    def newest(self) -> Shot | None: ...

    def between(self, start_s: float, end_s: float) -> Iterator[Shot]:
        """What is still there of this span."""
        ...


SPAN_S = 50.0
MOST_BYTES = 24_000_000
# What Python adds to each parcel.
_OVERHEAD_BYTES = 300
_REORDER_S = 1.0


@dataclass(slots=True)
class _Run:
    """A keyframe and the frames that need it."""

    parcels: list[Packet]
    is_whole: bool = True


class PacketRingBuffer:
    """See `Footage`. A stream too heavy for it keeps its span, but only keyframes of the oldest."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.shown: Shot | None = None
        self.size_bytes = 0
        self._most_bytes = most_bytes
        self._bare_bytes = most_bytes // 3
        self._runs: deque[_Run] = deque()
        self._lock = threading.Lock()

    def add(self, parcel: Packet) -> None:
        with self._lock:
            runs = self._runs
            if parcel.coding.independent and runs:
                # Whole pictures are large, and any of them can be left out.
                since_s = parcel.received_s - runs[-1].parcels[0].received_s
                if since_s < SPAN_S * _size(parcel) / self._most_bytes:
                    return
            if parcel.key:
                runs.append(_Run([parcel]))
            elif runs and runs[-1].is_whole:
                runs[-1].parcels.append(parcel)
            else:
                return
            self.size_bytes += _size(parcel)
            while len(runs) > 1 and runs[0].parcels[-1].received_s < parcel.received_s - SPAN_S:
                self._drop_oldest()
            while self.size_bytes > self._most_bytes:
                self._thin()

    def newest(self) -> Shot | None:
        return self.shown

    def between(self, start_s: float, end_s: float) -> Iterator[Shot]:
        with self._lock:
            runs = [list(run.parcels) for run in self._runs]
        decoder = None
        for run in runs:
            times_s = [parcel.time_s for parcel in run if parcel.time_s is not None]
            if not times_s or max(times_s) < start_s or min(times_s) > end_s:
                continue
            if decoder is None or decoder.coding is not run[0].coding:
                yield from _decoded(decoder, None, start_s, end_s)
                decoder = Decoder(run[0].coding)
            for parcel in run:
                if parcel.time_s is not None and parcel.time_s > end_s + _REORDER_S:
                    break
                yield from _decoded(decoder, parcel, start_s, end_s)
        yield from _decoded(decoder, None, start_s, end_s)

    def _drop_oldest(self) -> None:
        self.size_bytes -= sum(map(_size, self._runs.popleft().parcels))

    def _thin(self) -> None:
        """Take one frame out, from as far back as can spare it."""
        runs = self._runs
        bare = list(itertools.takewhile(lambda run: len(run.parcels) == 1, runs))
        if len(bare) < len(runs) and sum(_size(run.parcels[0]) for run in bare) < self._bare_bytes:
            run = runs[len(bare)]
            self.size_bytes -= _size(run.parcels.pop())
            run.is_whole = False
        elif len(bare) < 3:
            self._drop_oldest()
        else:
            times_s = [run.parcels[0].received_s for run in bare]
            crowded = min(range(1, len(bare) - 1), key=lambda n: times_s[n + 1] - times_s[n - 1])
            self.size_bytes -= _size(bare[crowded].parcels[0])
            del runs[crowded]


def _size(parcel: Packet) -> int:
    return len(parcel.data) + _OVERHEAD_BYTES


def _decoded(
    decoder: Decoder | None, parcel: Packet | None, start_s: float, end_s: float
) -> Iterator[Shot]:
    for origin, picture in decoder.decode(parcel) if decoder else ():
        if origin.time_s is not None and start_s <= origin.time_s <= end_s:
            yield origin.time_s, picture


# Up to here, decoding on is cheaper than starting again from a keyframe.
_READ_ON_S = 3.0


class ReplayClipSource:
    """See `Footage`."""

    def __init__(
        self, takes: Sequence[Recording], schedule: ReplaySchedule, now_s: Callable[[], float]
    ) -> None:
        self._takes = takes
        self._schedule = schedule
        self._now_s = now_s
        self._shots: Iterator[Shot] = iter(())
        self._shot: Shot | None = None

    def newest(self) -> Shot | None:
        now_s = self._now_s()
        due_s = now_s - 1 / self._takes[0].fps
        if self._shot is None or not 0 <= now_s - self._shot[0] <= _READ_ON_S:
            self._shots, self._shot = self._play(due_s, now_s + 3600), None
        if self._shot is None or self._shot[0] < due_s:
            self._shot = next((shot for shot in self._shots if shot[0] >= due_s), None)
        return self._shot

    def between(self, start_s: float, end_s: float) -> Iterator[Shot]:
        return self._play(start_s, min(end_s, self._now_s()))

    def _play(self, start_s: float, end_s: float) -> Iterator[Shot]:
        while start_s <= end_s:
            take, first_s, next_s = self._schedule.at(start_s)
            if take < len(self._takes):
                for time_s, picture in self._takes[take].colour_frames(start_s - first_s):
                    if first_s + time_s > end_s or first_s + time_s >= next_s:
                        break
                    yield first_s + time_s, picture
            start_s = next_s
