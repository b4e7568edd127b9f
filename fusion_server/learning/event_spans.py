"""A scene's events as learning knows them: their times and marks, and the budget that they use."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from common.features.recipe import Recipe
from common.registry import DETECTORS, REASONS, URGENT_RANK
from fusion_server.domain.events import RIGHTLY_RAISED, THRESHOLD, Event, Verdict, reason_of
from fusion_server.store.records import StoredEvent

DAY_S = 86_400.0
MARGIN_S = 3.0
"""Movement builds up before an event and dies down after it. This much belongs to the event."""
CONTEXT_S = 5.0
"""This much footage is kept on either side of an event, since scorers smooth over time."""
LONGEST_LEAD_S = 20.0

_LONG_EVENT_S = 600.0

Span = tuple[float, float]

_MODEL_REASONS = {reason for entry in DETECTORS.values() for reason in entry.reasons}


def lead_s(recipes: Mapping[str, Recipe]) -> float:
    """How long before an event its replay starts. A bag is put down long before it raises."""
    return LONGEST_LEAD_S if any(r.extractor_names for r in recipes.values()) else CONTEXT_S


@dataclass(frozen=True, slots=True)
class EventSpan:
    """The start, end and mark of one event."""

    start_s: float
    end_s: float
    mark: Verdict | None = None
    event_id: str = ""
    """Known once it is marked."""
    peak: float = THRESHOLD
    """Below the threshold it was never raised: a marked moment, or what a low sensitivity hid."""
    reason: str = ""
    gain: float = 1.0
    """The factor by which the sensitivity has multiplied `peak`."""
    has_model_cause: bool = False
    """A detector saw something in it, even if the hour gave it its reason."""

    @classmethod
    def of(cls, event: Event | StoredEvent) -> "EventSpan":
        """With no mark."""
        return cls(
            event.start_s,
            event.end_s,
            peak=event.peak,
            reason=reason_of(event.causes),
            gain=event.gain,
            has_model_cause=any(cause.reason in _MODEL_REASONS for cause in event.causes),
        )

    @property
    def is_of_a_model(self) -> bool:
        """Whether a detector's model raised it, and not the hour alone."""
        is_known = self.has_model_cause or not self.reason or self.reason in _MODEL_REASONS
        return self.peak >= THRESHOLD and is_known

    @property
    def is_ordinary(self) -> bool:
        """Whether it is unmarked, and would be no event at the normal sensitivity.

        Left out of training, such footage would lower each threshold below the one before.
        """
        return not (self.mark or self.is_urgent) and self.peak < self.gain * THRESHOLD

    @property
    def is_urgent(self) -> bool:
        """Someone may be hurt. No detector learns it unaided, unless it is a new crowd."""
        return self.reason in REASONS and REASONS[self.reason].rank >= URGENT_RANK

    @property
    def may_be_a_crowd(self) -> bool:
        """To a model that knows no crowd, one looks like a scuffle, but never like someone down."""
        return self.reason in _MODEL_REASONS and REASONS[self.reason].rank == URGENT_RANK

    @property
    def spends_budget(self) -> bool:
        is_right = self.mark in RIGHTLY_RAISED or self.reason == "closed"
        return self.peak >= THRESHOLD and not is_right

    @property
    def key(self) -> int:
        return round(self.start_s * 1000)

    def span(self, margin_s: float = 0.0) -> Span:
        return self.start_s - margin_s, self.end_s + margin_s


class Spans:
    """A set of instants."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._starts_s: list[float] = []
        self._ends_s: list[float] = []
        for start_s, end_s in sorted(spans):
            if self._ends_s and start_s <= self._ends_s[-1]:
                self._ends_s[-1] = max(self._ends_s[-1], end_s)
            else:
                self._starts_s.append(start_s)
                self._ends_s.append(end_s)

    def __iter__(self) -> Iterator[Span]:
        return zip(self._starts_s, self._ends_s, strict=True)

    def touches(self, start_s: float, end_s: float) -> bool:
        first = bisect.bisect_left(self._ends_s, start_s)
        return first < len(self._starts_s) and self._starts_s[first] <= end_s

    def gaps(self, start_s: float, end_s: float) -> Iterator[Span]:
        """The parts of a span that lie outside this set."""
        for index in range(bisect.bisect_left(self._ends_s, start_s), len(self._ends_s)):
            if self._starts_s[index] > end_s:
                break
            if self._starts_s[index] > start_s:
                yield start_s, self._starts_s[index]
            start_s = self._ends_s[index]
        if start_s < end_s:
            yield start_s, end_s

    def cut(self, start_s: float, end_s: float) -> Iterator[Span]:
        """A whole span, in pieces that each lie either inside this set or outside it."""
        edges_s = {edge_s for gap in self.gaps(start_s, end_s) for edge_s in gap}
        return itertools.pairwise(sorted({start_s, *edges_s, end_s}))


def spent(events: Iterable[EventSpan], now_s: float) -> int:
    """The events of the last day that count against the budget.

    One that goes on and on counts again every ten minutes, or a permanent alarm would be cheap.
    """
    return sum(
        1 + int((event.end_s - max(event.start_s, now_s - DAY_S)) // _LONG_EVENT_S)
        for event in events
        if event.spends_budget and event.end_s > now_s - DAY_S and event.start_s <= now_s
    )


def allowance(events_per_day: float) -> int:
    """The most events that chance gives in a day: a scene on budget passes it about once a year."""
    return math.floor(events_per_day + 3 * math.sqrt(events_per_day))


OCCASIONS = 3
"""Something that happened this often is no chance."""

_CHUNK_S = 60.0


def spans_of(event: EventSpan) -> Iterator[Span]:
    """An event in chunks of a minute at most."""
    count = max(math.ceil((event.end_s - event.start_s) / _CHUNK_S), 1)
    for index in range(count):
        start_s = event.start_s + index * _CHUNK_S
        yield start_s, min(start_s + _CHUNK_S, event.end_s)
