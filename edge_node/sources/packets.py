"""Compressed frames, apart from the connection that brought them, and their decoding."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import av
from av.video import VideoFrame
from av.video.codeccontext import VideoCodecContext

from edge_node.sources.libav import note_aspect
from edge_node.sources.live import Shot

MAX_PIXELS = 36_000_000
LONGEST_KEYFRAME_S = 30.0
"""Longer than the keyframe interval of any camera."""
# More than any decoder holds back to put frames in order.
_PENDING = 64


@dataclass(frozen=True, slots=True, eq=False)
class CodecParameters:
    """All that it takes to make a decoder. Each connection has its own."""

    codec: str
    independent: bool
    """Whether every frame can be decoded alone."""
    extradata: bytes | None = None
    raw: tuple[int, int, str] | None = None
    """The width, height and pixel format of uncompressed video, which does not state them."""

    @property
    def conceals_loss(self) -> bool:
        """FFmpeg decodes H.265 with a piece missing into noise, and reports no error."""
        return self.codec != "hevc"


@dataclass(slots=True)
class Packet:
    data: bytes
    coding: CodecParameters
    key: bool
    stamp_s: float | None
    arrival_s: float
    """When its first bytes came, on the monotonic clock."""
    received_s: float
    """When it was whole."""
    after_gap: bool = False
    """Parcels before it were dropped."""
    time_s: float | None = None
    """The capture time on the server's clock, once its frame is known."""
    incomplete: bool = False
    """Network packets of it, or of the frame next to it, were lost."""


class Decoder:
    """Pairs each frame with the parcel it came from, in the order in which they are shown."""

    def __init__(self, coding: CodecParameters) -> None:
        self.coding = coding
        self.failures = 0
        context = av.CodecContext.create(coding.codec, "r")
        assert isinstance(context, VideoCodecContext)
        # Each further thread would hold one more frame back.
        context.thread_count = 1
        context.options = {"max_pixels": str(MAX_PIXELS)}
        if coding.extradata:
            context.extradata = coding.extradata
        if coding.raw:
            context.width, context.height, context.pix_fmt = coding.raw
        self._context = context
        self._pending: dict[int, Packet] = {}
        self._serial = 0

    def can_take(self, parcel: Packet) -> bool:
        """Decoding starts at a keyframe."""
        return parcel.key or self._serial > 0

    def decode(self, parcel: Packet | None) -> list[tuple[Packet, VideoFrame]]:
        """None ends the stream, and gives the frames that were held back."""
        packet = None
        if parcel is not None:
            # A new packet has the padding that decoders read past the end of their data.
            packet = av.Packet(len(parcel.data))
            packet.update(parcel.data)
            self._serial += 1
            packet.pts = self._serial
            self._pending[self._serial] = parcel
            self._pending.pop(self._serial - _PENDING, None)
        try:
            frames = self._context.decode(packet)
        except av.FFmpegError:
            self.failures += 1
            return []
        note_aspect(frames, self._context.sample_aspect_ratio)
        return [
            (origin, frame)
            for frame in frames
            if (origin := self._pending.pop(frame.pts or 0, None))
        ]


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
