"""A scene's events: their times and marks, the budget that they use, and which of them recur.

Events are cut into chunks of a minute at most, so one that lasts counts as one that recurs. A chunk
is ordinary if chunks like it come on three occasions within three days.
"""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fusion_server.domain.events import RIGHTLY_RAISED, Verdict
from fusion_server.domain.frames import Cause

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
    mark: Verdict | None = None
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
        if event.mark not in RIGHTLY_RAISED
        and event.end_s > now_s - DAY_S
        and event.start_s <= now_s
    )


def allowance(events_per_day: float) -> int:
    """The most events that chance gives in a day: a scene on budget passes it about once a year."""
    return math.floor(events_per_day + 3 * math.sqrt(events_per_day))


OCCASIONS = 3
WINDOW_S = 3.25 * DAY_S
"""A daily delivery is learned on its third day. A weekly fight never is."""

_CHUNK_S = 60.0
_MARGINAL = 1.3
_WEAKER, _STRONGER = 1.5, 3.0

Place = tuple[str, str, int, int]
"""A view, a reason, and a cell of a coarse grid."""
_GRID = 4


@dataclass(frozen=True, slots=True)
class EventChunk:
    """A part of an event, as seen by a model that has learned no unmarked event."""

    span: Span
    peak: float
    places: frozenset[Place]


def spans_of(event: EventSpan) -> Iterator[Span]:
    count = max(math.ceil((event.end_s - event.start_s) / _CHUNK_S), 1)
    for index in range(count):
        start_s = event.start_s + index * _CHUNK_S
        yield start_s, min(start_s + _CHUNK_S, event.end_s)


def places_of(causes: Iterable[Cause]) -> frozenset[Place]:
    def cells(low: float, high: float) -> range:
        first = min(int(low * _GRID), _GRID - 1)
        return range(first, max(math.ceil(high * _GRID), first + 1))

    return frozenset(
        (cause.view, cause.reason, column, row)
        for cause in causes
        for column in cells(cause.region[0], cause.region[2])
        for row in cells(cause.region[1], cause.region[3])
    )


def occasions(times_s: Iterable[float], normal_after_s: float) -> list[float]:
    """The instants that are far enough apart not to be one incident with lulls in it."""
    apart_s = normal_after_s / (OCCASIONS - 1)
    found: list[float] = []
    for time_s in sorted(times_s):
        if not found or time_s - found[-1] >= apart_s - 1e-3:
            found.append(time_s)
    return found


def ordinary(chunks: Sequence[EventChunk], normal_after_s: float) -> list[EventChunk]:
    def recurs(chunk: EventChunk) -> bool:
        near = (other for other in chunks if abs(other.span[0] - chunk.span[0]) <= WINDOW_S)
        times_s = occasions((t for o in near if _alike(chunk, o) for t in o.span), normal_after_s)
        firsts_and_lasts = zip(times_s, times_s[OCCASIONS - 1 :], strict=False)
        return any(last_s - first_s <= WINDOW_S for first_s, last_s in firsts_and_lasts)

    return [chunk for chunk in chunks if recurs(chunk)]


def _alike(chunk: EventChunk, other: EventChunk) -> bool:
    if not chunk.peak / _WEAKER <= other.peak <= chunk.peak * _STRONGER:
        return False
    # The tail of normal movement touches the threshold now here, now there.
    return max(chunk.peak, other.peak) < _MARGINAL or not chunk.places.isdisjoint(other.places)
