"""Distinguishing unmarked events that recur or last from isolated ones.

Events are cut into chunks of a minute at most, so one that lasts is one that recurs. A chunk is
ordinary if chunks like it come on three occasions within three days.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from fusion_server.domain.frames import Cause
from fusion_server.learning.event_spans import DAY_S, EventSpan, Span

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
