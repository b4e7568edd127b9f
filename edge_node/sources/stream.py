"""A camera's stream, as frames on the server's clock."""

import math
import threading
from collections.abc import Callable, Iterator

from av.video import VideoFrame

from common.link.messages import Condition
from edge_node.images.frames import Frame
from edge_node.sources.clock import ServerClock
from edge_node.sources.connection import CameraAccess
from edge_node.sources.logins import LoginGuard
from edge_node.sources.packets import (
    LONGEST_KEYFRAME_S,
    Decoder,
    Packet,
    PacketQueue,
    PacketRingBuffer,
)
from edge_node.sources.receiver import StreamReceiver
from edge_node.sources.timestamps import SlewedOffset, TimestampSmoother
from edge_node.sources.video import luma_of

_STALLED_S = 3.0
# A lost packet can cost every picture up to the next whole keyframe, while the camera is still up.
_DAMAGED_S = 8.0
_START_S = 15.0
# A frame that has waited this long, with a newer one behind it, is not analysed.
_STALE_S = 0.25
_CLOCK_STEP_S = 0.05


class StreamSource:
    """See `LiveSource`. `receive` must run in a thread of its own."""

    playing = ""

    def __init__(
        self,
        access: CameraAccess,
        guard: LoginGuard,
        clock: ServerClock,
        delay_s: float = 0.0,
        ring: PacketRingBuffer | None = None,
    ) -> None:
        self.damaged = 0
        self.footage = ring
        self._clock = clock
        self._delay_s = delay_s
        self._backlog = PacketQueue()
        self._receiver = StreamReceiver(access, guard, self._backlog.put)
        self._closed = threading.Event()
        self._decoder: Decoder | None = None
        self._timeline = TimestampSmoother()
        self._lead = SlewedOffset()
        self._count = self._stale = 0
        self._cut = True
        self._healing = False
        self._shown_s = self._useful_s = self._damaged_s = -math.inf
        self._asked_s = math.inf

    @property
    def condition(self) -> Condition:
        if fault := self._receiver.fault:
            return fault.condition
        now_s = self._clock.monotonic()
        is_damaged = now_s - self._damaged_s < _STALLED_S
        if now_s - self._shown_s < (_DAMAGED_S if is_damaged else _STALLED_S):
            return "ok"
        return "stalled" if self._count or now_s - self._asked_s > _START_S else "starting"

    @property
    def skipped(self) -> int:
        return self._stale + self._backlog.dropped

    def receive(self) -> None:
        self._receiver.run()

    def frames(self, wants: Callable[[float], bool], width_px: int) -> Iterator[Frame | None]:
        self._asked_s = min(self._asked_s, self._clock.monotonic())
        while not self._closed.is_set():
            parcel = self._backlog.take(1.0)
            if frames := parcel and self._frames_of(parcel, wants):
                yield from frames
            else:
                yield None

    def close(self) -> None:
        self._closed.set()
        self._receiver.close()
        self._backlog.close()

    def _frames_of(self, parcel: Packet, wants: Callable[[float], bool]) -> list[Frame]:
        if not (decoder := self._decoder_for(parcel)):
            return []
        stale = bool(self._backlog) and self._clock.monotonic() - parcel.received_s > _STALE_S
        if parcel.coding.independent:
            # Such a frame need not even be decoded unless it is analysed.
            self._place(parcel, parcel.arrival_s)
            wanted = self._is_wanted(parcel, wants, stale)
            shown = self._decode(decoder, parcel) if wanted else []
        else:
            shown = []
            for origin, picture in self._decode(decoder, parcel):
                # With frames out of order, one is complete only when the last it needs has come.
                self._place(origin, parcel.arrival_s)
                if self._is_wanted(origin, wants, stale) or (origin.key and not stale):
                    shown.append((origin, picture))
        if self.footage:
            self.footage.add(parcel)
        return [self._frame(origin, picture) for origin, picture in shown]

    def _decoder_for(self, parcel: Packet) -> Decoder | None:
        """None until there is a keyframe to start from."""
        if self._decoder is None or self._decoder.coding is not parcel.coding:
            self._decoder, self._timeline = Decoder(parcel.coding), TimestampSmoother()
            self._useful_s, self._cut = parcel.received_s, True
        elif parcel.after_gap:
            self._decoder, self._cut = Decoder(parcel.coding), True
        if parcel.received_s - self._useful_s > LONGEST_KEYFRAME_S:
            self._useful_s = parcel.received_s
            self._receiver.redial()
        if parcel.incomplete and not parcel.coding.conceals_loss:
            self._decoder = Decoder(parcel.coding)
        elif self._decoder.can_take(parcel):
            return self._decoder
        if parcel.incomplete or self._healing:
            self._note_damage(parcel, 1)
        return None

    def _decode(self, decoder: Decoder, parcel: Packet) -> list[tuple[Packet, VideoFrame]]:
        failures, corrupt = decoder.failures, 0
        whole = []
        for origin, picture in decoder.decode(parcel):
            if picture.is_corrupt or origin.incomplete:
                corrupt += 1
                continue
            # Damage smears on until a keyframe snaps the picture back, and neither is movement.
            if self._healing and origin.key:
                self._cut, self._healing = True, False
            whole.append((origin, picture))
            self._shown_s, self._useful_s = self._clock.monotonic(), parcel.received_s
        if lost := decoder.failures - failures + corrupt:
            self._note_damage(parcel, lost)
        return whole

    def _note_damage(self, parcel: Packet, frames: int) -> None:
        self.damaged += frames
        self._damaged_s = self._clock.monotonic()
        self._cut, self._healing = True, not parcel.coding.independent

    def _place(self, parcel: Packet, arrival_s: float) -> None:
        time_s, cut = self._timeline.place(parcel.stamp_s, arrival_s)
        stepped = self._lead.follow(self._clock.lead_s, arrival_s, _CLOCK_STEP_S)
        parcel.time_s = time_s + self._lead.value_s - self._delay_s
        self._cut |= cut or stepped
        self._count += 1

    def _is_wanted(self, parcel: Packet, wants: Callable[[float], bool], stale: bool) -> bool:
        wanted = wants(parcel.time_s or 0.0)
        self._stale += wanted and stale
        return wanted and not stale

    def _frame(self, parcel: Packet, picture: VideoFrame) -> Frame:
        after_cut, self._cut = self._cut, False
        if self.footage:
            self.footage.shown = (parcel.time_s or 0.0, picture)
        index = self._count + self.damaged + self._backlog.dropped - 1
        return Frame(parcel.time_s or 0.0, luma_of(picture), index, after_cut, parcel.key)
