"""Grouping a scene's descriptors by capture time."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from common.features.descriptor import Descriptor, slot_of
from fusion_server.domain.frames import SILENCE_S, FusedFrame

_SHORTEST_HOLD_S = 0.6
_LONGEST_HOLD_S = 2.0
_LAG_MEMORY_S = 10.0


@dataclass(slots=True)
class _View:
    waiting: deque[tuple[int, Descriptor]] = field(default_factory=lambda: deque(maxlen=1024))
    held: Descriptor | None = None
    newest_s: float = -math.inf
    gaps_s: deque[float] = field(default_factory=lambda: deque(maxlen=8))
    arrived_s: float = -math.inf
    lags_s: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=1024))
    """Recent arrival times with their lags, longest lag first."""

    @property
    def lag_s(self) -> float:
        """The longest that a recent descriptor took from its capture to the server."""
        return self.lags_s[0][1]

    def note_arrival(self, captured_s: float, now_s: float) -> None:
        self.arrived_s, lag_s = now_s, now_s - captured_s
        while self.lags_s and self.lags_s[-1][1] <= lag_s:
            self.lags_s.pop()
        self.lags_s.append((now_s, lag_s))
        while self.lags_s[0][0] < now_s - _LAG_MEMORY_S:
            self.lags_s.popleft()

    def is_due(self, slot: int, rate_hz: int, now_s: float) -> bool:
        """Whether a descriptor for this slot may still come, going by the view's own pace."""
        if slot_of(self.newest_s, rate_hz) >= slot or now_s - self.arrived_s > SILENCE_S:
            return False
        return slot_of(self.newest_s + min(self.gaps_s, default=0.0), rate_hz) <= slot

    def is_fresh(self, age_s: float) -> bool:
        if age_s <= _SHORTEST_HOLD_S:
            return True
        return age_s <= min(2.5 * min(self.gaps_s, default=0.0), _LONGEST_HOLD_S)


class Aligner:
    """The maker of fused frames: one for each slot of the analysis grid that has a new descriptor.

    The other views give their latest descriptor while it is fresh, so cameras at different rates
    fuse. A slot waits for a view that is due in it for as long as that view has lately lagged,
    plus `wait_s`.
    """

    def __init__(self, rate_hz: int, wait_s: float = 0.25) -> None:
        self.rate_hz = rate_hz
        self.wait_s = wait_s
        self._views: dict[str, _View] = {}
        self._begun_s: dict[int, float] = {}
        """When the first descriptor of each open slot came."""
        self._fused_slot = -math.inf

    @property
    def lag_s(self) -> float:
        """How far behind the scene's slowest view has lately been."""
        return max((view.lag_s for view in self._views.values()), default=0.0)

    def add(self, camera: str, descriptor: Descriptor, now_s: float) -> bool:
        """False if the descriptor came too late for its own fused frame."""
        view = self._views.get(camera) or self._views.setdefault(camera, _View())
        if descriptor.time_s <= view.newest_s:
            return False
        if view.newest_s > -math.inf:
            view.gaps_s.append(descriptor.time_s - view.newest_s)
        view.newest_s = descriptor.time_s
        view.note_arrival(descriptor.time_s, now_s)
        slot = slot_of(descriptor.time_s, self.rate_hz)
        if slot <= self._fused_slot:
            view.held = descriptor
            return False
        view.waiting.append((slot, descriptor))
        # Counted from the capture time too, or a view that runs early would leave all others late.
        self._begun_s.setdefault(slot, max(now_s, descriptor.time_s))
        return True

    def forget(self, camera: str) -> None:
        """Take a view out at once, with what it has sent."""
        self._views.pop(camera, None)

    def advance(self, now_s: float) -> list[FusedFrame]:
        """The frames that are complete, or have waited long enough."""
        frames: list[FusedFrame] = []
        while self._begun_s:
            slot = min(self._begun_s)
            waited_s, begun_s = now_s - self.wait_s, self._begun_s[slot]
            for view in self._views.values():
                if view.is_due(slot, self.rate_hz, now_s) and waited_s < max(
                    begun_s, slot / self.rate_hz + view.lag_s
                ):
                    return frames
            del self._begun_s[slot]
            self._fused_slot = slot
            if frame := self._fuse(slot):
                frames.append(frame)
        return frames

    def _fuse(self, slot: int) -> FusedFrame | None:
        time_s = -math.inf
        for view in self._views.values():
            while view.waiting and view.waiting[0][0] <= slot:
                view.held = view.waiting.popleft()[1]
                time_s = max(time_s, view.held.time_s)
        if time_s == -math.inf:
            return None
        views = {
            camera: view.held
            for camera, view in self._views.items()
            if view.held and view.is_fresh(time_s - view.held.time_s)
        }
        return FusedFrame(time_s, views)


def fuse(streams: Mapping[str, Iterable[Descriptor]], rate_hz: int) -> Iterator[FusedFrame]:
    """Align recorded views as the live server does when none is late."""
    aligner = Aligner(rate_hz)
    named = (zip(itertools.repeat(camera), stream) for camera, stream in streams.items())
    merged = heapq.merge(*named, key=lambda pair: pair[1].time_s)
    for _, pairs in itertools.groupby(merged, lambda pair: slot_of(pair[1].time_s, rate_hz)):
        for camera, descriptor in pairs:
            aligner.add(camera, descriptor, descriptor.time_s)
        yield from aligner.advance(math.inf)
