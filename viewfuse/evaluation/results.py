"""What one model achieved on a data set's test takes."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fusion_server.detectors.interfaces import Model
from viewfuse.evaluation.measures import Roc, Span, delay_s, held_scores, is_false, roc
from viewfuse.offline.describing import DescribedTake
from viewfuse.offline.scanning import Scan, scan_take


@dataclass(frozen=True, slots=True)
class TakeResult:
    scan: Scan
    spans: tuple[Span, ...]
    delays_s: tuple[float | None, ...]
    """For each span; None if it was missed."""
    false: tuple[bool, ...]
    """For each of the scan's events."""


@dataclass(frozen=True, slots=True)
class Result:
    """Scores are pooled over the takes, and never rescaled."""

    views: tuple[str, ...]
    roc: Roc
    takes: tuple[TakeResult, ...]
    normal_frames: int
    abnormal_frames: int
    normal_hours: float
    """The normal test footage that the rate of false events rests on."""

    @property
    def auc(self) -> float:
        return self.roc.auc

    @property
    def equal_error_rate(self) -> float:
        return self.roc.equal_error_rate

    @property
    def spans(self) -> int:
        return sum(len(take.spans) for take in self.takes)

    @property
    def delays_s(self) -> list[float]:
        return [delay for take in self.takes for delay in take.delays_s if delay is not None]

    @property
    def found(self) -> int:
        return len(self.delays_s)

    @property
    def median_delay_s(self) -> float | None:
        return statistics.median(self.delays_s) if self.found else None

    @property
    def false_events(self) -> int:
        return sum(sum(take.false) for take in self.takes)

    @property
    def false_events_per_hour(self) -> float:
        return self.false_events / self.normal_hours


def measure(
    model: Model, test: Sequence[DescribedTake], spans: Mapping[str, Sequence[Span]]
) -> Result:
    takes, scores, labels, normal_s = [], [], [], 0.0
    for described in test:
        take, scan = described.take, scan_take(model, described)
        labelled, frames = tuple(spans[take.name]), take.frames
        abnormal = np.zeros(len(frames), bool)
        normal_s += take.duration_s
        for span in labelled:
            abnormal[span.first_frame - frames.start : span.last_frame + 1 - frames.start] = True
            normal_s -= min(take.time_of(span.last_frame + 1), take.duration_s) - span.start_s
        scores.append(held_scores(frames, scan.frames, scan.scores))
        labels.append(abnormal)
        delays_s = tuple(delay_s(scan.events, span) for span in labelled)
        false = tuple(is_false(event, labelled) for event in scan.events)
        takes.append(TakeResult(scan, labelled, delays_s, false))
    pooled = np.concatenate(labels)
    return Result(
        views=tuple(model.recipes),
        roc=roc(np.concatenate(scores), pooled),
        takes=tuple(takes),
        normal_frames=int((~pooled).sum()),
        abnormal_frames=int(pooled.sum()),
        normal_hours=normal_s / 3600,
    )
