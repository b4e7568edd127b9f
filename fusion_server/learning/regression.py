"""A scene's regression set: the events that a new model must go on finding.

The record keeps their footage, and each training replays it to the live model and to the new one.
"""

import bisect
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import RIGHTLY_RAISED, THRESHOLD
from fusion_server.domain.likeness import overlap
from fusion_server.learning.event_spans import (
    CONTEXT_S,
    EventSpan,
    Span,
    Spans,
    spans_of,
)
from fusion_server.learning.ordinary import WIDE_TAIL, reached
from fusion_server.learning.replay import SLACK_S, ScoredSpan, rescore
from fusion_server.learning.segment import Segment, SegmentReader

_TAIL = 1.3
"""An event is the tail of ordinary movement up to this many times the score that it reaches."""
_HIGHEST_SEGMENTS = 12
_CALMED = 0.5
_ALIKE = 1.25
_SAME_PLACES = 0.5


@dataclass(frozen=True, slots=True)
class Losses:
    """The starts of the events that the live model finds, and a new one does not."""

    missed_s: tuple[float, ...] = ()
    """These keep it from going live by itself."""
    silenced_s: tuple[float, ...] = ()
    """These are taken for ordinary life. People are told of them."""


class RegressionSet:
    """The recorded events, as the live model scores them.

    `is_young` says that the model has not seen a whole day, so that much is still new to it.
    `busy` comes from `busier_from`.
    """

    def __init__(
        self,
        live: Model | None,
        reader: SegmentReader,
        events: Sequence[EventSpan],
        *,
        near_s: float,
        is_young: bool,
        busy: float = math.inf,
    ) -> None:
        self._live, self._reader, self._events = live, reader, events
        self._near_s, self._is_young, self._busy = near_s, is_young, busy
        self._in_events = Spans(event.span(CONTEXT_S + SLACK_S) for event in events)
        self._outside: dict[int, list[ScoredSpan]] = {}
        self.scored = {
            span: found
            for event in events
            for span in spans_of(event)
            if live and (found := rescore(live, reader, span))
        }

    def raising(self, events: Iterable[EventSpan]) -> list[ScoredSpan]:
        found = (self.scored.get(span) for event in events for span in spans_of(event))
        return [chunk for chunk in found if chunk and chunk.raises]

    def unmarked_chunks(self) -> list[ScoredSpan]:
        """Those that raise. One whose footage was thinned out is taken to be like the nearest."""
        events = {span: e for e in self._events if not e.mark for span in spans_of(e)}
        spans = list(events)
        known = sorted(span for span in spans if span in self.scored)
        chunks = []
        for span in spans if known else ():
            place = bisect.bisect_left(known, span)
            nearest = min(known[max(place - 1, 0) : place + 1], key=lambda s: abs(s[0] - span[0]))
            if abs(nearest[0] - span[0]) <= self._near_s and self.scored[nearest].raises:
                chunks.append(replace(self.scored[nearest], span=span))
        return [chunk for chunk in chunks if not self._is_urgent(events[chunk.span], chunk)]

    def _is_urgent(self, event: EventSpan, chunk: ScoredSpan) -> bool:
        is_new_crowd = event.may_be_a_crowd and (self._is_young or chunk.activity >= self._busy)
        return event.is_urgent and not is_new_crowd

    def is_tail(self, chunk: ScoredSpan) -> bool:
        """Whether footage outside events comes close to it: far more easily, if at that time."""
        if not chunk.is_movement or chunk.peak > WIDE_TAIL:
            return False
        calm = [s for s in self._reader.segments if not s.eventful]
        highest = self._ordinary(sorted(calm, key=lambda s: -s.peak)[:_HIGHEST_SEGMENTS])
        if chunk.peak <= (WIDE_TAIL if self._is_young else _TAIL) * reached(highest):
            return True
        return chunk.peak <= WIDE_TAIL * reached(self.around(chunk, self._near_s))

    def around(self, chunk: ScoredSpan, seconds: float) -> list[ScoredSpan]:
        """The stretches outside events within this long of a chunk."""
        near = self._reader.between(chunk.span[0] - seconds, chunk.span[1] + seconds)
        return self._ordinary(near.segments)

    def losses(
        self,
        model: Model,
        reader: SegmentReader,
        learned: Sequence[ScoredSpan],
    ) -> Losses:
        """What a new model no longer finds. It was taught the `learned` chunks on purpose."""
        false = self.raising(event for event in self._events if event.mark == "false")

        def is_excused(chunk: ScoredSpan) -> bool:
            return (
                chunk in learned
                or any(self._is_part_of(chunk, other) for other in learned)
                or any(_repeats(chunk, other) for other in false)
                or self.is_tail(chunk)
            )

        missed_s, silenced_s = [], []
        for event in self._events:
            # Nobody can be asked about what a low sensitivity hid.
            is_hidden = not event.mark and event.peak < THRESHOLD
            chunks = [] if event.mark == "false" or is_hidden else self.raising([event])
            lost = [chunk for chunk in chunks if not _raises(model, reader, chunk.span)]
            if not lost:
                continue
            # An incident inside a long event is not found by raising on the rest of that event.
            incident = [
                c for c in chunks if event.mark or self._is_urgent(event, c) or not is_excused(c)
            ]
            if incident and all(chunk in lost for chunk in incident):
                missed_s.append(event.start_s)
            elif lost == chunks:
                silenced_s.append(event.start_s)
        return Losses(tuple(missed_s), tuple(silenced_s))

    def _is_part_of(self, chunk: ScoredSpan, learned: ScoredSpan) -> bool:
        """Whether it is no more than ordinary life that has come.

        What barely raised, or raised under a young model, need not be near that life.
        """
        is_near = abs(chunk.span[0] - learned.span[0]) <= self._near_s
        is_beside = is_near and not chunk.places.isdisjoint(learned.places)
        is_doubtful = self._is_young or chunk.peak < _TAIL
        is_weak = chunk.is_movement and chunk.peak <= _ALIKE * learned.peak
        return is_weak and (is_beside or is_doubtful)

    def is_calmed_by(self, model: Model, reader: SegmentReader, due: Sequence[ScoredSpan]) -> bool:
        """Whether a model raises much less on these chunks, and on the footage around the last."""
        latest = max(due, key=lambda chunk: chunk.span)
        spans = [each.span for each in (*due, *self.around(latest, self._near_s))]
        again = (rescore(model, reader, span) for span in spans)
        left = sum(each.peak for each in again if each and each.raises)
        return left <= _CALMED * sum(chunk.peak for chunk in due if chunk.span in self.scored)

    def _ordinary(self, segments: Sequence[Segment]) -> list[ScoredSpan]:
        for segment in segments:
            if self._live and segment.number not in self._outside:
                gaps = self._in_events.gaps(segment.start_s, segment.end_s)
                found = (rescore(self._live, self._reader, gap) for gap in gaps)
                self._outside[segment.number] = [each for each in found if each]
        return [each for segment in segments for each in self._outside.get(segment.number, ())]


def _repeats(chunk: ScoredSpan, false: ScoredSpan) -> bool:
    return chunk.peak <= _ALIKE * false.peak and overlap(chunk.places, false.places) >= _SAME_PLACES


def _raises(model: Model, reader: SegmentReader, span: Span) -> bool:
    found = rescore(model, reader, span)
    return bool(found and found.raises)


def by_priority(events: Collection[EventSpan], learned: Spans) -> list[EventSpan]:
    """The events whose footage is to be kept, the most needed first.

    Marks and reasons take turns, so that a daily drill crowds out neither a fall nor a real event.
    """
    kinds = defaultdict(list)
    for event in sorted(events, key=lambda event: (-event.peak, -event.start_s)):
        is_open_question = not event.mark and not learned.touches(*event.span())
        if event.is_of_a_model and (is_open_question or event.mark in RIGHTLY_RAISED):
            kinds[event.mark, event.reason].append(event)
    turns = {
        event: (place / (3 if event.mark == "real" else 1), event.mark != "real")
        for kind in kinds.values()
        for place, event in enumerate(kind)
    }
    return sorted(turns, key=turns.__getitem__)
