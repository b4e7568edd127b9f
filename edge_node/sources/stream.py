"""A camera's stream, as frames on the server's clock."""

import math
import threading
from collections.abc import Callable, Iterator

from av.video import VideoFrame

from common.link.messages import Condition
from edge_node.images.frames import Frame
from edge_node.sources.connection import CameraAccess
from edge_node.sources.libav import frame_of
from edge_node.sources.live import ServerClock
from edge_node.sources.logins import LoginGuard
from edge_node.sources.packets import (
    LONGEST_KEYFRAME_S,
    Decoder,
    Packet,
    PacketQueue,
    PacketRingBuffer,
)
from edge_node.sources.receiver import StreamReceiver
from edge_node.sources.timestamps import LATEST_S, SlewedOffset, TimestampSmoother

_STALLED_S = 3.0
# A lost packet can cost every picture up to the next whole keyframe, while the camera is still up.
_DAMAGED_S = 8.0
_START_S = 15.0
# A frame that has waited this long, with a newer one behind it, is not analysed.
_STALE_S = 0.25
_CATCH_UP_S = 3.0
_CLOCK_STEP_S = 0.05
_BATCH_S = 0.16
"""Still frames are gathered for this long, since waking costs more than analysing one.

It is shorter than the time for which the server waits for a view.
"""


class StreamSource:
    """A `LiveSource` that decodes a camera's stream. `receive` needs a thread of its own."""

    playing = ""
    is_still = False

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
        self._queue = PacketQueue()
        self._receiver = StreamReceiver(access, guard, self._queue.put)
        self._closed = threading.Event()
        self._decoder: Decoder | None = None
        self._smoother = TimestampSmoother()
        self._lead = SlewedOffset()
        self._count = self._stale = 0
        self._cut = True
        self._recovering = False
        self._shown_s = self._decoded_s = self._damaged_s = -math.inf
        self._started_s = math.inf

    @property
    def condition(self) -> Condition:
        if fault := self._receiver.fault:
            return fault.condition
        now_s = self._clock.monotonic()
        is_damaged = now_s - self._damaged_s < _STALLED_S
        if now_s - self._shown_s < (_DAMAGED_S if is_damaged else _STALLED_S):
            return "ok"
        return "stalled" if self._count or now_s - self._started_s > _START_S else "starting"

    @property
    def skipped(self) -> int:
        return self._stale + self._queue.dropped

    def receive(self) -> None:
        self._receiver.run()

    def frames(self, wants: Callable[[float], bool], width_px: int) -> Iterator[Frame | None]:
        self._started_s = min(self._started_s, self._clock.monotonic())
        while not self._closed.is_set():
            if self.is_still and not self._queue:
                self._closed.wait(_BATCH_S)
                self._queue.allow_backlog(self._clock.monotonic() + _STALE_S)
            packet = self._queue.take(1.0)
            if frames := packet and self._frames_of(packet, wants):
                yield from frames
            else:
                yield None

    def close(self) -> None:
        self._closed.set()
        self._receiver.close()
        self._queue.close()

    def _frames_of(self, packet: Packet, wants: Callable[[float], bool]) -> list[Frame]:
        if not (decoder := self._decoder_for(packet)):
            return []
        now_s = self._clock.monotonic()
        due_s = max(packet.received_s + _STALE_S, self._queue.catch_up_until_s)
        stale = bool(self._queue) and now_s > due_s
        if packet.parameters.independent:
            # Such a frame need not even be decoded unless it is analysed.
            self._set_time(packet, packet.arrival_s)
            wanted = self._is_wanted(packet, wants, stale)
            shown = self._decode(decoder, packet) if wanted else []
        else:
            shown = []
            for origin, picture in self._decode(decoder, packet):
                # With frames out of order, one is complete only when the last it needs has come.
                self._set_time(origin, packet.arrival_s)
                if self._is_wanted(origin, wants, stale) or (origin.key and not stale):
                    shown.append((origin, picture))
        if self.footage:
            self.footage.add(packet)
        return [self._frame(origin, picture) for origin, picture in shown]

    def _decoder_for(self, packet: Packet) -> Decoder | None:
        """None until there is a keyframe to start from."""
        if self._decoder is None or self._decoder.parameters is not packet.parameters:
            self._decoder, self._smoother = Decoder(packet.parameters), TimestampSmoother()
            self._decoded_s, self._cut = packet.received_s, True
        elif packet.after_gap:
            self._decoder, self._cut = Decoder(packet.parameters), True
        if packet.received_s - self._decoded_s > LONGEST_KEYFRAME_S:
            self._decoded_s = packet.received_s
            self._receiver.reconnect()
        if packet.incomplete and not packet.parameters.conceals_loss:
            self._decoder = Decoder(packet.parameters)
        elif self._decoder.can_take(packet):
            return self._decoder
        if packet.incomplete or self._recovering:
            self._note_damage(packet, 1)
        return None

    def _decode(self, decoder: Decoder, packet: Packet) -> list[tuple[Packet, VideoFrame]]:
        failures, corrupt = decoder.failures, 0
        whole = []
        for origin, picture in decoder.decode(packet):
            if picture.is_corrupt or origin.incomplete:
                corrupt += 1
                continue
            # Damage smears on until a keyframe snaps the picture back, and neither is movement.
            if self._recovering and origin.key:
                self._cut, self._recovering = True, False
            whole.append((origin, picture))
            self._shown_s, self._decoded_s = self._clock.monotonic(), packet.received_s
        if lost := decoder.failures - failures + corrupt:
            self._note_damage(packet, lost)
        return whole

    def _note_damage(self, packet: Packet, frames: int) -> None:
        self.damaged += frames
        self._damaged_s = self._clock.monotonic()
        self._cut, self._recovering = True, not packet.parameters.independent

    def _set_time(self, packet: Packet, arrival_s: float) -> None:
        time_s, cut = self._smoother.place(packet.stamp_s, arrival_s)
        # Frames that were held up come in a burst, which gets as long again to be analysed.
        if (late_s := arrival_s - time_s) <= LATEST_S:
            self._queue.allow_backlog(arrival_s + min(late_s, _CATCH_UP_S))
        stepped = self._lead.follow(self._clock.lead_s, time_s, _CLOCK_STEP_S)
        packet.time_s = time_s + self._lead.value_s - self._delay_s
        self._cut |= cut or stepped
        self._count += 1

    def _is_wanted(self, packet: Packet, wants: Callable[[float], bool], stale: bool) -> bool:
        wanted = wants(packet.time_s or 0.0)
        self._stale += wanted and stale
        return wanted and not stale

    def _frame(self, packet: Packet, picture: VideoFrame) -> Frame:
        after_cut, self._cut = self._cut, False
        if self.footage:
            self.footage.shown = (packet.time_s or 0.0, picture)
        index = self._count + self.damaged + self._queue.dropped - 1
        return frame_of(picture, packet.time_s or 0.0, index, after_cut, packet.key)
