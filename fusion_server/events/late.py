"""Events in the frames that edges kept through an outage."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from fusion_server.domain.events import Event
from fusion_server.events.evidence import MARGIN_S
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.store.traces import GrowingTrace, Sample

_LIVE_SCORED_S = 10.0
"""Live scoring has raised whatever it will by this long after an instant."""
_SILENCE_S = 10.0
"""A backlog that brings nothing for this long has ended, or was cut off."""
_LEAD_IN_FRAMES = 300


@dataclass(slots=True, eq=False)
class LateEvent:
    """An event that was found late, with the scores around it."""

    event: Event
    trace: GrowingTrace
    complete: bool = False


@dataclass(slots=True)
class _Backlog:
    recent: deque[Sample] = field(default_factory=lambda: deque(maxlen=_LEAD_IN_FRAMES))
    events: list[LateEvent] = field(default_factory=list)
    received_s: float = 0.0


class LateEventCollector:
    """A buffer that holds each late event until its end is known. For the scoring thread.

    Only then can it be compared with the events that live scoring raised before and after the
    outage, which may be the same incident.
    """

    def __init__(self) -> None:
        self._backlogs: defaultdict[str, _Backlog] = defaultdict(_Backlog)

    def add(
        self, scene: str, views: Sequence[str], steps: Sequence[ScoredFrame], now_s: float
    ) -> None:
        backlog = self._backlogs[scene]
        backlog.received_s = now_s
        for step in steps:
            for event in step.events:
                self._add_event(backlog, event, views)
            if step.frame_scores:
                time_s = step.frame.time_s
                backlog.recent.append((time_s, step.frame_scores))
                for late in backlog.events:
                    if not late.event.closed or time_s <= late.event.end_s + MARGIN_S:
                        late.trace.add(time_s, step.frame_scores)

    def earliest_s(self, scene: str) -> float:
        """Where the trace of the scene's earliest held event begins; infinite if it has none."""
        events = self._backlogs[scene].events if scene in self._backlogs else ()
        return min((late.event.start_s - MARGIN_S for late in events), default=math.inf)

    def complete(self, now_s: float) -> Iterator[tuple[str, LateEvent]]:
        """Yields each event that will change no more, with its scene. It is held until `remove`."""
        for scene, backlog in list(self._backlogs.items()):
            ended = abs(now_s - backlog.received_s) > _SILENCE_S
            for late in backlog.events:
                due = ended or (late.event.closed and now_s > late.event.end_s + _LIVE_SCORED_S)
                if due and not late.complete:
                    late.complete = True
                    yield scene, late
            if ended and not backlog.events:
                del self._backlogs[scene]

    def remove(self, scene: str, late: LateEvent) -> None:
        self._backlogs[scene].events.remove(late)

    @staticmethod
    def _add_event(backlog: _Backlog, event: Event, views: Sequence[str]) -> None:
        for late in backlog.events:
            if late.event.raised_s == event.raised_s and not late.complete:
                late.event = event
                return
        trace = GrowingTrace(views)
        for time_s, frame_scores in backlog.recent:
            if event.start_s - MARGIN_S <= time_s <= event.end_s:
                trace.add(time_s, frame_scores)
        backlog.events.append(LateEvent(event, trace))
