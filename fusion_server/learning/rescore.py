"""What a model makes of recorded events."""

import itertools
from dataclasses import dataclass

from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import Event
from fusion_server.domain.frames import Cause, FrameScore
from fusion_server.domain.reports import Verdict
from fusion_server.learning.event_spans import CONTEXT_S, Span
from fusion_server.learning.segment_reader import SegmentReader
from fusion_server.scoring.pipeline import ScoringPipeline

_BATCH = 64
# Another model may raise the same event a little earlier or later.
_SLACK_S = 1.0


@dataclass(frozen=True, slots=True)
class RescoreResult:
    verdict: Verdict
    causes: frozenset[Cause]
    """What drove the score in the frames near its peak."""


def replay(model: Model, reader: SegmentReader, span: Span) -> RescoreResult | None:
    """Judge a span as the live server would. None if the tape has nothing of it for this model."""
    start_s, end_s = span[0] - _SLACK_S, span[1] + _SLACK_S
    watch = ScoringPipeline([model])
    frames = reader.frames(span[0] - CONTEXT_S, end_s)
    frame_scores: list[FrameScore] = []
    events: list[Event] = []
    while batch := list(itertools.islice(frames, _BATCH)):
        for step in watch.add(batch):
            events += step.events
            if step.frame.time_s >= start_s:
                frame_scores += step.frame_scores
    if not frame_scores:
        return None
    raises = any(event.end_s >= start_s for event in (*events, *watch.finish()))
    peak = max(frame_score.score for frame_score in frame_scores)
    causes = frozenset(j.causes[0] for j in frame_scores if j.causes and j.score >= 0.8 * peak)
    return RescoreResult(Verdict(raises, peak), causes)


def verdict(model: Model | None, reader: SegmentReader, span: Span) -> Verdict | None:
    replayed = replay(model, reader, span) if model else None
    return replayed.verdict if replayed else None
