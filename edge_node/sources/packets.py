"""Compressed frames, apart from the connection that brought them, and their decoding."""

import threading
from collections import deque
from dataclasses import dataclass

import av
from av.video import VideoFrame
from av.video.codeccontext import VideoCodecContext

from edge_node.sources.libav import note_aspect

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
