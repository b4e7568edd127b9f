"""Compressed frames: their decoder, the queue before it, and the buffer kept for evidence."""

import itertools
import math
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import av
from av.video import VideoFrame
from av.video.codeccontext import VideoCodecContext

from edge_node.sources.libav import note_aspect
from edge_node.sources.live import TimedPicture

MAX_PIXELS = 36_000_000
LONGEST_KEYFRAME_S = 30.0
"""Longer than the keyframe interval of any camera."""
# More than any decoder holds back to put frames in order.
_PENDING = 64


@dataclass(frozen=True, slots=True, eq=False)
class CodecParameters:
    """The parameters from which a decoder is made. Each connection has its own."""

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
    """One compressed frame, with its times."""

    data: bytes
    parameters: CodecParameters
    key: bool
    stamp_s: float | None
    arrival_s: float
    """When its first bytes came, on the monotonic clock."""
    received_s: float
    """When it was whole."""
    after_gap: bool = False
    """Packets before it were dropped."""
    time_s: float | None = None
    """The capture time on the server's clock, once its frame is known."""
    incomplete: bool = False
    """Network packets of it, or of the frame next to it, were lost."""


class Decoder:
    """A video decoder that pairs each frame with its packet, in display order."""

    def __init__(self, parameters: CodecParameters) -> None:
        self.parameters = parameters
        self.failures = 0
        context = av.CodecContext.create(parameters.codec, "r")
        assert isinstance(context, VideoCodecContext)
        # Each further thread would hold one more frame back.
        context.thread_count = 1
        context.options = {"max_pixels": str(MAX_PIXELS)}
        if parameters.extradata:
            context.extradata = parameters.extradata
        if parameters.raw:
            context.width, context.height, context.pix_fmt = parameters.raw
        self._context = context
        self._pending: dict[int, Packet] = {}
        self._serial = 0

    def can_take(self, packet: Packet) -> bool:
        """Decoding starts at a keyframe."""
        return packet.key or self._serial > 0

    def decode(self, packet: Packet | None) -> list[tuple[Packet, VideoFrame]]:
        """None ends the stream, and gives the frames that were held back."""
        av_packet = None
        if packet is not None:
            # A new packet has the padding that decoders read past the end of their data.
            av_packet = av.Packet(len(packet.data))
            av_packet.update(packet.data)
            self._serial += 1
            av_packet.pts = self._serial
            self._pending[self._serial] = packet
            self._pending.pop(self._serial - _PENDING, None)
        try:
            frames = self._context.decode(av_packet)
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
_MOST_PACKETS = 2000


class PacketQueue:
    """A bounded queue before the decoder. When that is behind, it skips to a keyframe."""

    def __init__(self) -> None:
        self.dropped = 0
        self.catch_up_until_s = -math.inf
        """Until then a backlog is a burst of late frames, and no sign of a slow decoder."""
        self._packets: deque[Packet] = deque()
        self._bytes = 0
        self._broken = False
        self._closed = False
        self._changed = threading.Condition()

    def __len__(self) -> int:
        return len(self._packets)

    def allow_backlog(self, until_s: float) -> None:
        self.catch_up_until_s = max(self.catch_up_until_s, until_s)

    def put(self, packet: Packet) -> None:
        with self._changed:
            waited_s = packet.received_s - self._packets[0].received_s if self._packets else 0.0
            full = self._bytes > _MOST_BYTES or len(self._packets) >= _MOST_PACKETS
            behind = waited_s > _BEHIND_S and packet.received_s > self.catch_up_until_s
            if full or (packet.key and behind):
                self.dropped += len(self._packets)
                self._packets.clear()
                self._bytes, self._broken = 0, True
            if self._broken and not packet.key:
                self.dropped += 1
                return
            packet.after_gap, self._broken = self._broken, False
            self._packets.append(packet)
            self._bytes += len(packet.data)
            self._changed.notify()

    def take(self, timeout_s: float) -> Packet | None:
        with self._changed:
            if not self._packets and not self._closed:
                self._changed.wait(timeout_s)
            if not self._packets:
                return None
            packet = self._packets.popleft()
            self._bytes -= len(packet.data)
            return packet

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()


SPAN_S = 50.0
MOST_BYTES = 24_000_000
# What Python adds to each packet.
_OVERHEAD_BYTES = 300
_REORDER_S = 1.0


@dataclass(slots=True)
class _Gop:
    """A group of pictures: a keyframe and the frames that need it."""

    packets: list[Packet]
    is_whole: bool = True


class PacketRingBuffer:
    """A `ClipSource` of a stream's recent packets, bounded in time and bytes.

    Over the byte limit it keeps its whole span, but only the keyframes of the oldest part.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self.shown: TimedPicture | None = None
        self.size_bytes = 0
        self._most_bytes = most_bytes
        self._bare_bytes = most_bytes // 3
        self._gops: deque[_Gop] = deque()
        self._lock = threading.Lock()

    def add(self, packet: Packet) -> None:
        with self._lock:
            gops = self._gops
            if packet.parameters.independent and gops:
                # Whole pictures are large, and any of them can be left out.
                since_s = packet.received_s - gops[-1].packets[0].received_s
                if since_s < SPAN_S * _size(packet) / self._most_bytes:
                    return
            if packet.key:
                gops.append(_Gop([packet]))
            elif gops and gops[-1].is_whole:
                gops[-1].packets.append(packet)
            else:
                return
            self.size_bytes += _size(packet)
            while len(gops) > 1 and gops[0].packets[-1].received_s < packet.received_s - SPAN_S:
                self._drop_oldest()
            while self.size_bytes > self._most_bytes:
                self._thin()

    def newest(self) -> TimedPicture | None:
        return self.shown

    def between(self, start_s: float, end_s: float) -> Iterator[TimedPicture]:
        with self._lock:
            gops = [list(gop.packets) for gop in self._gops]
        decoder = None
        for gop in gops:
            times_s = [packet.time_s for packet in gop if packet.time_s is not None]
            if not times_s or max(times_s) < start_s or min(times_s) > end_s:
                continue
            if decoder is None or decoder.parameters is not gop[0].parameters:
                yield from _decoded(decoder, None, start_s, end_s)
                decoder = Decoder(gop[0].parameters)
            for packet in gop:
                if packet.time_s is not None and packet.time_s > end_s + _REORDER_S:
                    break
                yield from _decoded(decoder, packet, start_s, end_s)
        yield from _decoded(decoder, None, start_s, end_s)

    def _drop_oldest(self) -> None:
        self.size_bytes -= sum(map(_size, self._gops.popleft().packets))

    def _thin(self) -> None:
        """Remove the oldest frame that no other needs, or else a keyframe close to another."""
        gops = self._gops
        bare = list(itertools.takewhile(lambda gop: len(gop.packets) == 1, gops))
        if len(bare) < len(gops) and sum(_size(gop.packets[0]) for gop in bare) < self._bare_bytes:
            gop = gops[len(bare)]
            self.size_bytes -= _size(gop.packets.pop())
            gop.is_whole = False
        elif len(bare) < 3:
            self._drop_oldest()
        else:
            times_s = [gop.packets[0].received_s for gop in bare]
            crowded = min(range(1, len(bare) - 1), key=lambda n: times_s[n + 1] - times_s[n - 1])
            self.size_bytes -= _size(bare[crowded].packets[0])
            del gops[crowded]


def _size(packet: Packet) -> int:
    return len(packet.data) + _OVERHEAD_BYTES


def _decoded(
    decoder: Decoder | None, packet: Packet | None, start_s: float, end_s: float
) -> Iterator[TimedPicture]:
    for origin, picture in decoder.decode(packet) if decoder else ():
        if origin.time_s is not None and start_s <= origin.time_s <= end_s:
            yield origin.time_s, picture
