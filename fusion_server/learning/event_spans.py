"""The times and marks of a scene's events, and the false-alarm budget that they use."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fusion_server.domain.reports import Mark

DAY_S = 86_400.0
MARGIN_S = 3.0
"""Movement builds up before an event and dies down after it. This much belongs to the event."""
CONTEXT_S = 5.0
"""A replay starts this long before an event, since scorers smooth over time."""

_LONG_EVENT_S = 600.0

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class EventSpan:
    """The start, end and mark of one event."""

    start_s: float
    end_s: float
    mark: Mark | None = None
    event_id: str = ""
    """Known once it is marked."""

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
        if event.mark != "real" and event.end_s > now_s - DAY_S and event.start_s <= now_s
    )


def allowance(events_per_day: float) -> int:
    """The most events that chance gives in a day: a scene on budget passes it about once a year."""
    return math.floor(events_per_day + 3 * math.sqrt(events_per_day))
