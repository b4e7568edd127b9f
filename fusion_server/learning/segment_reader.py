"""Reading a record: by time for replays, and as takes for training."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning.event_spans import Span, Spans
from fusion_server.learning.segment import (
    Segment,
    UnreadableSegmentError,
    read_frames,
    segment_path,
)

_BLOCK_S = 120.0
_SEAM_S = 1.1
_SHORTEST_TAKE_S = 1.0
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class SegmentReader:
    """A read-only selection of a record's segments and views."""

    folder: Path
    segments: tuple[Segment, ...]
    views: Mapping[str, frozenset[str]]
    """For each setup, the views to read."""
    time_zone: str | None = None

    def only(self, views: Iterable[str]) -> "SegmentReader":
        wanted = frozenset(views)
        narrowed = {setup: usable & wanted for setup, usable in self.views.items()}
        segments = tuple(s for s in self.segments if narrowed[s.setup])
        return replace(self, segments=segments, views=narrowed)

    def between(self, start_s: float, end_s: float) -> "SegmentReader":
        inside = tuple(s for s in self.segments if s.start_s <= end_s and s.end_s >= start_s)
        return replace(self, segments=inside)

    def frames(self, start_s: float = -math.inf, end_s: float = math.inf) -> Iterator[FusedFrame]:
        """In time order. A file that is damaged or gone is a gap."""
        latest_s = -math.inf
        for segment in self.between(start_s, end_s).segments:
            path = segment_path(self.folder, segment.number)
            with contextlib.suppress(UnreadableSegmentError):
                for frame in read_frames(path, self.views[segment.setup]):
                    if frame.time_s > end_s:
                        break
                    # After the clock was set back, two segments may claim the same instants.
                    if frame.time_s >= start_s and frame.time_s > latest_s:
                        latest_s = frame.time_s
                        yield frame.in_zone(self.time_zone)

    def seconds_outside(self, spans: Spans, view: str) -> float:
        return sum(
            end_s - start_s
            for s in self.segments
            if view in self.views[s.setup] and view not in s.missing
            for start_s, end_s in spans.gaps(s.start_s, s.end_s)
        )

    def takes(self, left_out: Spans, apart: Spans) -> list[TrainingTake]:
        """The footage that is not `left_out`. Spans that are `apart` become takes of their own.

        Blocks of two minutes are dealt out of order. Training holds out runs of takes in turn; in
        the order of time, the first busy morning would be held out whole, and scored by the night.
        """
        blocks = [list(b) for _, b in itertools.groupby(self.segments, _block_of)]
        order = sorted(range(len(blocks)), key=lambda index: index * _GOLDEN % 1)
        return [
            self._take(run, span, weight=_weight(run[0]))
            for index in order
            for run in _unbroken(blocks[index], alike=True)
            for gap in left_out.gaps(run[0].start_s, run[-1].end_s)
            for span in apart.cut(*gap)
            if span[1] - span[0] >= _SHORTEST_TAKE_S
        ]

    def confirmed_takes(self, spans: Iterable[Span]) -> list[TrainingTake]:
        """These spans, as footage that an operator has marked as normal."""
        return [
            replace(self._take(run, span), confirmed_normal=True)
            for span in spans
            for run in _unbroken(self.between(*span).segments)
            if min(span[1], run[-1].end_s) - max(span[0], run[0].start_s) >= _SHORTEST_TAKE_S
        ]

    def _take(self, run: Sequence[Segment], span: Span, weight: float = 1.0) -> TrainingTake:
        frames = partial(replace(self, segments=tuple(run)).frames, *span)
        return TrainingTake(f"record {run[0].number}", frames, weight)


def _block_of(segment: Segment) -> float:
    return segment.start_s // _BLOCK_S


def _weight(segment: Segment) -> float:
    return segment.stands_for_s / segment.seconds


def _unbroken(segments: Sequence[Segment], *, alike: bool = False) -> list[list[Segment]]:
    """The runs of segments that follow on each other; if `alike`, with one weight too."""
    runs: list[list[Segment]] = []
    for segment in segments:
        last = runs[-1][-1] if runs else None
        if (
            last
            and 0 < segment.start_s - last.end_s <= _SEAM_S
            and (not alike or math.isclose(_weight(last), _weight(segment)))
        ):
            runs[-1].append(segment)
        else:
            runs.append([segment])
    return runs
