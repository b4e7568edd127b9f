"""Scoring what edges kept while the link or the server was down."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from common.features.descriptor import Descriptor, slot_of
from common.link.messages import BACKLOG_LEAD_IN_S, BacklogRequest
from fusion_server.domain.frames import BREAK_S, FusedFrame
from fusion_server.scoring.align import Aligner
from fusion_server.scoring.pipeline import ScoredFrame, ScoringPipeline

_MOST_SPANS = 256
# An event is raised and stored within this long, so a crash of the server loses none.
_STORED_S = 2.0
# A view that stays too far behind is scored late in spans of this length.
_OVERDUE_SPAN_S = 5.0
_ASK_AGAIN_S = 8.0
_MOST_ASKS = 3
_FRAMES_AT_ONCE = 64


@dataclass(slots=True)
class UnscoredSpan:
    """The capture times after `start_s` and before `end_s`."""

    start_s: float
    end_s: float
    found_s: float
    """When the server noticed that they were not scored."""


class UnscoredSpans:
    """The spans of one view that were not scored live, and that its edge still keeps."""

    def __init__(self) -> None:
        self.spans: deque[UnscoredSpan] = deque(maxlen=_MOST_SPANS)
        self._first_s = math.inf
        self._until_s = -math.inf
        """All up to here was scored live, or lies in a span."""
        self._pinged = self._kept = False

    @property
    def earliest(self) -> UnscoredSpan | None:
        return self.spans[0] if self.spans and self._kept else None

    @property
    def settled_s(self) -> float:
        """The edge need not keep what it captured before this."""
        return max((self.spans[0].start_s if self.spans else self._until_s) - _STORED_S, 0.0)

    def add_scored(self, captured_s: float, now_s: float) -> None:
        if captured_s - self._until_s > BREAK_S and self._until_s > -math.inf:
            self._add(captured_s, now_s)
        self._first_s = min(self._first_s, captured_s)
        self._until_s = max(self._until_s, captured_s)

    def add_ping(self, kept_s: tuple[float, float] | None, overdue_s: float, now_s: float) -> None:
        """`kept_s` is what the edge keeps. Nothing before `overdue_s` will be scored live."""
        first, self._pinged, self._kept = not self._pinged, True, kept_s is not None
        if kept_s is None:
            self.spans.clear()
            return
        oldest_s, newest_s = math.nextafter(kept_s[0], 0), math.nextafter(kept_s[1], math.inf)
        if self._until_s == -math.inf:
            self._until_s = oldest_s
        elif first and self._first_s - oldest_s > BREAK_S:
            self.spans.appendleft(UnscoredSpan(oldest_s, self._first_s, now_s))
        ended = newest_s < overdue_s and newest_s - self._until_s > BREAK_S
        if ended or min(newest_s, overdue_s) - self._until_s > _OVERDUE_SPAN_S:
            self._add(min(newest_s, overdue_s), now_s)
        while self.spans and self.spans[0].end_s <= oldest_s:
            self.spans.popleft()

    def settle(self, until_s: float) -> None:
        """All before this time has been scored late, or never can be."""
        while self.spans and self.spans[0].end_s <= until_s:
            self.spans.popleft()
        if self.spans:
            self.spans[0].start_s = max(self.spans[0].start_s, until_s)
        self._until_s = max(self._until_s, until_s)

    def _add(self, end_s: float, now_s: float) -> None:
        self.spans.append(UnscoredSpan(self._until_s, end_s, now_s))
        self._until_s = end_s


@dataclass(slots=True)
class _Fetch:
    unscored: UnscoredSpans
    end_s: float
    fetched_s: float
    waiting: deque[Descriptor] = field(default_factory=deque)
    asked_s: float = -math.inf
    asks: int = 0


class BacklogScorer:
    """One pass over a scene's earliest unscored spans, with scorers of its own.

    It asks each edge for one batch at a time, so memory does not grow with the outage.
    """

    def __init__(
        self,
        views: Mapping[str, UnscoredSpans],
        pipeline: ScoringPipeline,
        rate_hz: int,
        time_zone: str | None = None,
    ) -> None:
        self._pipeline = pipeline
        self._time_zone = time_zone
        self._aligner = Aligner(rate_hz)
        self._fetches: dict[str, _Fetch] = {}
        self._frames: deque[FusedFrame] = deque()
        self._latest: FusedFrame | None = None
        self._start_s, end_s = math.inf, -math.inf
        spans = [(span, view) for view in views if (span := views[view].earliest)]
        for span, view in sorted(spans, key=lambda pair: pair[0].start_s):
            if self._fetches and span.start_s > end_s:
                break
            self._start_s, end_s = min(self._start_s, span.start_s), max(end_s, span.end_s)
            from_s = span.start_s - BACKLOG_LEAD_IN_S
            self._fetches[view] = _Fetch(views[view], span.end_s, from_s)

    @property
    def done(self) -> bool:
        return not self._fetches and not self._frames

    def add(self, view: str, after_s: float, until_s: float, batch: list[Descriptor]) -> None:
        """Take an edge's answer. One that was not asked for is ignored."""
        fetch = self._fetches.get(view)
        if fetch and fetch.asks and after_s == fetch.fetched_s < until_s:
            fetch.waiting += (d for d in batch if after_s < d.time_s < fetch.end_s)
            fetch.fetched_s, fetch.asked_s, fetch.asks = until_s, -math.inf, 0

    def advance(
        self, now_s: float, ask: Callable[[str, BacklogRequest], None]
    ) -> list[ScoredFrame]:
        """Do a few milliseconds of work."""
        if not self._frames:
            self._fetch(now_s, ask)
        frames = [self._frames.popleft() for _ in range(min(len(self._frames), _FRAMES_AT_ONCE))]
        self._pipeline.warm([frame for frame in frames if frame.time_s <= self._start_s])
        results = self._pipeline.add([frame for frame in frames if frame.time_s > self._start_s])
        if results:
            self._latest = results[-1].frame
            for fetch in self._fetches.values():
                fetch.unscored.settle(min(self._latest.time_s, fetch.end_s))
        return _found_late(results) + (self.finish() if self.done else [])

    def finish(self) -> list[ScoredFrame]:
        """Close the event that is open, if one is."""
        events = tuple(self._pipeline.finish())
        return (
            _found_late([ScoredFrame(self._latest, (), events)]) if events and self._latest else []
        )

    def _fetch(self, now_s: float, ask: Callable[[str, BacklogRequest], None]) -> None:
        for view, fetch in list(self._fetches.items()):
            if fetch.fetched_s >= fetch.end_s and not fetch.waiting:
                del self._fetches[view]
                fetch.unscored.settle(fetch.end_s)
            elif fetch.asks >= _MOST_ASKS and now_s - fetch.asked_s > _ASK_AGAIN_S:
                # The rest of its span stays on its list, for when the edge is back.
                del self._fetches[view]
        unfinished = [f for f in self._fetches.values() if f.fetched_s < f.end_s]
        complete_s = min((fetch.fetched_s for fetch in unfinished), default=math.inf)
        # A slot is fused only when every view's part of it has come.
        rate_hz = self._aligner.rate_hz
        open_slot = slot_of(complete_s, rate_hz) if unfinished else math.inf
        for view, fetch in self._fetches.items():
            while fetch.waiting and slot_of(fetch.waiting[0].time_s, rate_hz) < open_slot:
                descriptor = fetch.waiting.popleft()
                self._aligner.add(view, descriptor, descriptor.time_s)
            if fetch.fetched_s == complete_s < fetch.end_s and now_s - fetch.asked_s > _ASK_AGAIN_S:
                fetch.asked_s, fetch.asks = now_s, fetch.asks + 1
                ask(view, BacklogRequest(after_s=fetch.fetched_s, until_s=fetch.end_s))
        self._frames += (f.in_zone(self._time_zone) for f in self._aligner.advance(math.inf))


def _found_late(results: list[ScoredFrame]) -> list[ScoredFrame]:
    return [
        replace(scored, events=tuple(replace(event, found_late=True) for event in scored.events))
        if scored.events
        else scored
        for scored in results
    ]
