"""Choosing the segments that a full record drops.

Each kind of segment has a share of the quota, and may borrow what the others do not use. The kind
that is furthest over its share loses one, whose seconds pass to a neighbour of the same kind. So
the weights always add up to the footage that was recorded.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from fusion_server.learning.event_spans import Spans
from fusion_server.learning.segment import Segment

MAX_SEGMENTS = 600
"""Five hours. It bounds the time that training takes, however small the segments are."""

Kind = Literal["marked", "event", "notable", "moving", "still"]

SHARES: dict[Kind, float] = {
    "marked": 0.15,
    "event": 0.2,
    "notable": 0.3,
    "moving": 0.3,
    "still": 0.05,
}

_PERIOD_S = 6 * 3600.0
_MOVING_S = 1.0


@dataclass(frozen=True, slots=True)
class Quota:
    """The limits of a record, in bytes, seconds of footage and segments."""

    size_bytes: float
    memory_s: float
    segments: int = MAX_SEGMENTS

    def used_by(self, segments: Iterable[Segment]) -> float:
        least_bytes = self.size_bytes / self.segments
        return sum(max(s.size_bytes, least_bytes) for s in segments) / self.size_bytes


def thin(
    segments: Sequence[Segment], quota: Quota, marked: Spans, changed_at: int = 0
) -> list[Segment]:
    """The segments to keep, in their order.

    `marked` covers the marked events, which never grow too old. From segment number `changed_at`
    on, some view is new: those are sampled apart, or the old record would crowd them out.
    """
    kept = _forget_oldest(segments, quota.memory_s, marked)
    while quota.used_by(kept) > 1 + 1e-9:
        kinds = _by_kind(kept, quota, marked)
        fullest = max(kinds, key=lambda kind: quota.used_by(kinds[kind]) / SHARES[kind])
        if fullest in ("marked", "event"):
            dropped, neighbour = _most_crowded(kinds[fullest], kept[-1].number)
        else:
            dropped, neighbour = _lightest_pair(kinds[fullest], changed_at)
        kept = [
            replace(s, stands_for_s=s.stands_for_s + dropped.stands_for_s) if s is neighbour else s
            for s in kept
            if s is not dropped
        ]
    return kept


def _is_marked(segment: Segment, marked: Spans) -> bool:
    return segment.eventful and marked.touches(segment.start_s, segment.end_s)


def _forget_oldest(segments: Sequence[Segment], memory_s: float, marked: Spans) -> list[Segment]:
    """Age is counted in footage, so neither a wrong clock nor a month switched off erases any."""
    kept, age_s = [], 0.0
    for segment in reversed(segments):
        if age_s < memory_s or _is_marked(segment, marked):
            kept.append(segment)
        age_s += segment.stands_for_s
    return kept[::-1]


def _by_kind(segments: Sequence[Segment], quota: Quota, marked: Spans) -> dict[Kind, list[Segment]]:
    moving = [s for s in segments if not s.eventful and s.moving_s >= _MOVING_S]
    notable = _notable(moving, quota)
    kinds: dict[Kind, list[Segment]] = defaultdict(list)
    for segment in segments:
        if segment.eventful:
            kinds["marked" if _is_marked(segment, marked) else "event"].append(segment)
        elif segment.number not in notable:
            kinds["moving" if segment.moving_s >= _MOVING_S else "still"].append(segment)
    return kinds


def _notable(segments: Sequence[Segment], quota: Quota) -> set[int]:
    """The highest-scoring and the busiest segments of each quarter of each day.

    They are ranked within their period, as scores of different models cannot be compared, and so
    that the nights keep their few walkers.
    """
    periods = defaultdict(list)
    for segment in segments:
        periods[segment.start_s // _PERIOD_S].append(segment)
    ranks: dict[int, float] = {}
    for period in periods.values():
        for place, segment in enumerate(sorted(period, key=lambda s: (-s.peak, -s.activity))):
            ranks[segment.number] = place
        for place, segment in enumerate(sorted(period, key=lambda s: -s.activity)):
            ranks[segment.number] = min(ranks[segment.number], 3 * place + 0.5)
    notable: set[int] = set()
    left_bytes = SHARES["notable"] * quota.size_bytes
    for segment in sorted(segments, key=lambda s: (ranks[s.number], -s.number)):
        left_bytes -= max(segment.size_bytes, quota.size_bytes / quota.segments)
        if left_bytes < 0:
            break
        notable.add(segment.number)
    return notable


def _lightest_pair(segments: Sequence[Segment], changed_at: int) -> tuple[Segment, Segment | None]:
    """Merging the neighbours that stand for least leaves a sample that is even over the week.

    The heavier or earlier one stays, whatever it shows. So the sample is fair, and most new
    segments are dropped before they are written.
    """
    pairs = []
    for _, members in itertools.groupby(segments, lambda s: s.number >= changed_at):
        group = list(members)
        total_s = sum(s.stands_for_s for s in group)
        pairs += [
            ((a.stands_for_s + b.stands_for_s) / total_s, a, b)
            for a, b in itertools.pairwise(group)
        ]
    if not pairs:
        return segments[0], None
    _, earlier, later = min(pairs, key=lambda pair: pair[0])
    if max(earlier.seconds, later.seconds) > 2 * min(earlier.seconds, later.seconds):
        # A short segment from a restart is a poor sample of an hour.
        later_stays = later.seconds > earlier.seconds
    else:
        later_stays = later.stands_for_s > 1.5 * earlier.stands_for_s
    return (earlier, later) if later_stays else (later, earlier)


def _most_crowded(segments: Sequence[Segment], newest: int) -> tuple[Segment, Segment | None]:
    """Thin a burst of events before a lone one, and an old burst before today's.

    A lone event has three segments at most, so any five in a row reach beyond it.
    """
    if len(segments) < 5:
        return segments[0], None

    def sparseness(index: int) -> float:
        span = segments[index + 2].number - segments[index - 2].number
        age = newest - segments[index].number
        # A burst that is thin already is known by how much each of its segments stands for.
        return span / age * span / segments[index].stands_for_s

    index = min(range(2, len(segments) - 2), key=sparseness)
    dropped = segments[index]
    neighbours = segments[index - 1], segments[index + 1]
    return dropped, min(neighbours, key=lambda s: abs(s.number - dropped.number))
