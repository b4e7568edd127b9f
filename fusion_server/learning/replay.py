"""Scoring recorded footage again, as the live server would."""

import itertools
import statistics
from collections import Counter
from dataclasses import dataclass

from common.features.motion import GRID_COLUMNS, GRID_ROWS, PEAKS
from common.registry import URGENT_RANK
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import THRESHOLD, Event, rank_of
from fusion_server.domain.frames import Cause, FusedFrame
from fusion_server.domain.likeness import Place, cells_between, places_of
from fusion_server.domain.reports import Verdict
from fusion_server.learning.event_spans import Span, lead_s
from fusion_server.learning.segment import SegmentReader, moving_share
from fusion_server.scoring.pipeline import ScoredFrame, ScoringPipeline

_BATCH = 64
SLACK_S = 1.0
"""Another model may raise the same event this much earlier or later."""
_NEAR_PEAK = 0.8


@dataclass(frozen=True, slots=True)
class ScoredSpan:
    """What one model makes of a recorded span."""

    span: Span
    raises: bool
    peak: float
    median: float
    places: frozenset[Place]
    """Of what drove the score in the frames near its peak."""
    activity: float
    """The mean share of the picture that moves."""
    is_movement: bool
    """Most of what is abnormal in it moves, and is not someone who is down."""


def rescore(model: Model, reader: SegmentReader, span: Span) -> ScoredSpan | None:
    """None if none of the span is recorded for this model."""
    start_s, end_s = span[0] - SLACK_S, span[1] + SLACK_S
    pipeline = ScoringPipeline([model])
    frames = reader.frames(span[0] - lead_s(model.recipes), end_s)
    inside: list[ScoredFrame] = []
    events: list[Event] = []
    while batch := list(itertools.islice(frames, _BATCH)):
        for scored in pipeline.add(batch):
            events += scored.events
            if scored.frame.time_s >= start_s and scored.frame_scores:
                inside.append(scored)
    if not inside:
        return None
    scores = [scored.frame_scores[0] for scored in inside]
    peak = max(each.score for each in scores)
    causes = {each.causes[0] for each in scores if each.causes and each.score >= _NEAR_PEAK * peak}
    # The end of a long event may stay under the threshold.
    least = min(THRESHOLD, _NEAR_PEAK * peak)
    is_movement = Counter(
        rank_of(each.causes) <= URGENT_RANK and _moves(scored.frame, each.causes[0])
        for scored, each in zip(inside, scores, strict=True)
        if each.causes and each.score >= least
    )
    return ScoredSpan(
        span=span,
        raises=any(event.end_s >= start_s for event in (*events, *pipeline.finish())),
        peak=peak,
        median=statistics.median(each.score for each in scores),
        places=places_of(causes),
        activity=statistics.fmean(moving_share(scored.frame) for scored in inside),
        is_movement=is_movement[True] > is_movement[False],
    )


def verdict(model: Model | None, reader: SegmentReader, span: Span) -> Verdict | None:
    found = rescore(model, reader, span) if model else None
    return Verdict(found.raises, found.peak) if found else None


def _moves(frame: FusedFrame, cause: Cause) -> bool:
    left, top, right, bottom = cause.region
    rows, columns = cells_between(top, bottom, GRID_ROWS), cells_between(left, right, GRID_COLUMNS)
    peaks = frame.views[cause.view].motion[PEAKS].reshape(2, GRID_ROWS, GRID_COLUMNS)
    return bool(peaks[:, rows.start : rows.stop, columns.start : columns.stop].any())
