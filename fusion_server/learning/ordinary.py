"""Telling sustained ordinary life from incidents, among the events that nobody has marked.

Events are cut into chunks of a minute at most, and scored again by the live model. How often a
chunk recurs is no evidence. What counts is whether chunks like it fill the time.
"""

import bisect
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusion_server.detectors.calibration import weighted_quantile
from fusion_server.learning.event_spans import OCCASIONS, Span, Spans
from fusion_server.learning.replay import ScoredSpan
from fusion_server.learning.segment import Segment

EARLY_S = 60.0
"""How long the first crowd of a new scene must last to be learned on trial.

Training holds out 20 s at a time. A shorter crowd would be held out whole, and would set a
threshold that nothing reaches.
"""
FULL = 0.5
"""The share of a stretch that its events must fill."""
_FULL_IF_BUSIER, _FULL_IF_STRONG = 0.2, 0.8
_MILD, _STRONG = 1.5, 2.5
_LONGER_IF_STRONG = 3.0
_CROWDED, _BUSIER = 1.5, 3.0
WIDE_TAIL, _YOUNG_TAIL = 2.0, 3.5
"""How many times the score of the footage around it the tail of ordinary movement may reach."""
_WEAKER, _STRONGER = 1.3, 3.0
_MOST_OVER_MEDIAN = 3.0
"""A chunk with a higher peak holds something more than what fills it."""


@dataclass(frozen=True, slots=True)
class CrowdTrial:
    """The first crowd of a new scene, which was learned early and has yet to prove lasting."""

    start_s: float
    activity: float
    end_s: float
    """Its latest busy instant."""
    busy_s: float = 0.0
    quiet_s: float = 0.0

    def after(self, segment: Segment) -> "CrowdTrial":
        if segment.activity * _BUSIER < self.activity:
            return replace(self, quiet_s=self.quiet_s + segment.seconds)
        return replace(self, end_s=segment.end_s, busy_s=self.busy_s + segment.seconds)

    def has_lasted(self, normal_after_s: float) -> bool | None:
        """None while it is too soon to tell."""
        if self.busy_s >= normal_after_s:
            return True
        return False if self.quiet_s >= FULL * normal_after_s else None


def busier_from(segments: Iterable[Segment]) -> float:
    """The activity from which a crowd is far larger than any that is common in this footage."""
    return _BUSIER * _activity_while_moving(segments, 0.9, math.inf)


def is_crowded(segments: Iterable[Segment], known: Iterable[Segment]) -> bool:
    """Whether most of these segments have more going on than is usual in the known footage."""
    usual = _activity_while_moving(known, 0.5, math.inf)
    return _activity_while_moving(segments, 0.5, 0.0) >= _CROWDED * usual


def _activity_while_moving(segments: Iterable[Segment], quantile: float, default: float) -> float:
    moving = [s for s in segments if s.moving_s >= 1]
    if not moving:
        return default
    levels = np.array([s.activity * s.seconds / s.moving_s for s in moving])
    weights = np.array([s.stands_for_s / s.seconds * s.moving_s for s in moving])
    return float(weighted_quantile(levels, quantile, weights))


def sustained(chunks: Sequence[ScoredSpan], normal_after_s: float, busy: float) -> list[ScoredSpan]:
    """The chunks that are ordinary life. `busy` comes from `busier_from`.

    A crowd far larger than the model knows explains any score. Without one, a high score may be a
    riot, and must go on for longer.
    """

    def lasts(chunk: ScoredSpan) -> bool:
        if chunk.activity >= busy:
            return _fills(chunk, chunks, normal_after_s, _FULL_IF_BUSIER)
        if chunk.peak < _STRONG:
            return _fills(chunk, chunks, normal_after_s, FULL)
        return _fills(chunk, chunks, _LONGER_IF_STRONG * normal_after_s, _FULL_IF_STRONG)

    return [chunk for chunk in chunks if lasts(chunk)]


def first_crowd(chunks: Sequence[ScoredSpan], busy: float) -> list[ScoredSpan]:
    """The chunks that may be learned on trial by a model that has not seen a whole day.

    A crowd that mostly scores low need not be as large.
    """
    crowded = busy / _BUSIER * _CROWDED
    busier = [c for c in chunks if c.activity >= (crowded if c.median < _MILD else busy)]
    return [c for c in busier if _fills(c, busier, EARLY_S, FULL)]


def reached(ordinary: Iterable[ScoredSpan]) -> float:
    """The score that several stretches of ordinary footage reach."""
    peaks = sorted(stretch.peak for stretch in ordinary)
    return peaks[-OCCASIONS] if len(peaks) >= OCCASIONS else 0.0


def tail_of_a_crowd(
    surroundings: Mapping[ScoredSpan, Sequence[ScoredSpan]],
    normal_after_s: float,
    known: Sequence[Segment],
    *,
    is_young: bool,
) -> list[ScoredSpan]:
    """The chunks amid an unusually large crowd that itself keeps close to the threshold.

    `surroundings` has the footage outside events around each chunk. A young model learns a mild
    chunk at once, and stronger ones when several come. Any other waits for several mild ones.
    """
    crowded = _CROWDED * _activity_while_moving(known, 0.5, math.inf)
    ratios = {
        chunk: chunk.peak / level
        for chunk, around in surroundings.items()
        if chunk.is_movement and (level := reached(around))
        if statistics.median(stretch.activity for stretch in around) >= crowded
    }
    most = _YOUNG_TAIL if is_young else WIDE_TAIL
    tail = [chunk for chunk, ratio in ratios.items() if ratio <= most]
    return [
        chunk
        for chunk in tail
        if (is_young and ratios[chunk] <= WIDE_TAIL)
        or sum(abs(c.span[0] - chunk.span[0]) <= normal_after_s for c in tail) >= OCCASIONS
    ]


def _fills(chunk: ScoredSpan, chunks: Sequence[ScoredSpan], seconds: float, share: float) -> bool:
    """Whether the chunk lies in a stretch of this length, of which its like fill this share."""
    if not _is_even_movement(chunk):
        return False
    start_s, end_s = chunk.span
    like = Spans(
        other.span
        for other in chunks
        if start_s - 2 * seconds <= other.span[1] and other.span[0] <= end_s + 2 * seconds
        if chunk.peak / _WEAKER <= other.peak <= chunk.peak * _STRONGER
        if _is_even_movement(other) and not chunk.places.isdisjoint(other.places)
    )
    return any(first <= start_s and end_s <= last for first, last in filled(like, seconds, share))


def _is_even_movement(chunk: ScoredSpan) -> bool:
    return chunk.is_movement and chunk.peak <= _MOST_OVER_MEDIAN * chunk.median


def filled(spans: Spans, seconds: float, share: float) -> list[Span]:
    """From each span's start, the shortest stretch of `seconds` or more, if the spans fill it."""
    runs = list(spans)
    ends_s, sums_s = [end_s for _, end_s in runs], [0.0]
    for start_s, end_s in runs:
        sums_s.append(sums_s[-1] + end_s - start_s)
    return [
        (start_s, ends_s[last])
        for first, (start_s, _) in enumerate(runs)
        if (last := bisect.bisect_left(ends_s, start_s + seconds)) < len(runs)
        and sums_s[last + 1] - sums_s[first] >= share * (ends_s[last] - start_s)
    ]
