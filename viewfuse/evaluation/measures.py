"""Training on a data set, and measuring scores and events against its labels."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import roc_curve

from common.config.training import TrainingSettings
from common.text import counted
from fusion_server.detectors.interfaces import Model, TooLittleFootageError
from fusion_server.domain.events import Event
from viewfuse.evaluation.dataset import Dataset, Span
from viewfuse.offline.describing import DescribedTake, TakeExtractor
from viewfuse.offline.display import html_table
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import Scan, ScanList, check_views, scan_take
from viewfuse.offline.training import TrainingOptions, fit, training_recipes

TOLERANCE_S = 1.0
"""How long before a span an event may start, and how long after it the event may be raised."""

_ROUNDING_S = 1e-6


@dataclass(frozen=True, slots=True)
class Roc:
    """A receiver operating characteristic (ROC) curve."""

    false_rate: NDArray[np.float64]
    """The share of normal frames at or above each threshold, rising from 0 to 1."""
    true_rate: NDArray[np.float64]
    """The same share of abnormal frames."""

    def __repr__(self) -> str:
        return f"<Roc: AUC {self.auc:.3f}>"

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.true_rate, self.false_rate))

    @property
    def equal_error_rate(self) -> float:
        """The false rate at which as large a share of abnormal frames is missed."""
        return float(np.interp(1, self.false_rate + self.true_rate, self.false_rate))


def roc(scores: ArrayLike, labels: ArrayLike) -> Roc:
    """`labels` is true for abnormal frames, and must hold both classes."""
    false_rate, true_rate, _ = roc_curve(labels, scores)
    return Roc(false_rate, true_rate)


def held_scores(
    frames: range, scored: NDArray[np.int64], scores: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A score for every frame: an unscored one keeps the score before it, or has 0."""
    latest = np.searchsorted(scored, np.arange(frames.start, frames.stop), side="right")
    return np.append(0.0, scores)[latest]


def finds(event: Event, span: Span) -> bool:
    return (
        span.start_s - TOLERANCE_S - _ROUNDING_S <= event.start_s <= span.end_s + _ROUNDING_S
        and event.end_s >= span.start_s - _ROUNDING_S
        and event.raised_s <= span.end_s + TOLERANCE_S + _ROUNDING_S
    )


def delay_s(events: Sequence[Event], span: Span) -> float | None:
    """How long after its start a span was first raised, or None if it was missed."""
    return min((e.raised_s - span.start_s for e in events if finds(e, span)), default=None)


def is_false(event: Event, spans: Sequence[Span]) -> bool:
    return not any(finds(event, span) for span in spans)


@dataclass(frozen=True, slots=True)
class TakeResult:
    """One test take's scan, matched against its labelled spans."""

    scan: Scan
    spans: tuple[Span, ...]
    delays_s: tuple[float | None, ...]
    """For each span; None if it was missed."""
    false: tuple[bool, ...]
    """For each of the scan's events."""


@dataclass(frozen=True, slots=True)
class Result:
    """One model's measures on a test set. Scores are pooled over takes, and never rescaled."""

    views: tuple[str, ...]
    roc: Roc
    takes: tuple[TakeResult, ...]
    normal_frames: int
    abnormal_frames: int
    normal_hours: float
    """The normal test footage that the rate of false events rests on."""

    def __repr__(self) -> str:
        return f"<Result: {self.summary}>"

    def _repr_html_(self) -> str:
        scans = ScanList(take.scan for take in self.takes)
        return f"<p><strong>{self.summary}</strong></p>{scans._repr_html_()}"

    @property
    def summary(self) -> str:
        false = counted(self.false_events, "false event")
        return f"AUC {self.auc:.3f}, found {self.found} of {self.spans}, {false}"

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


@dataclass(frozen=True, slots=True)
class Evaluation:
    """The result of `evaluate`: the trained model and its measures."""

    dataset: str
    settings: TrainingSettings
    model: Model
    fusion: Result
    """Of `model`, which has every view."""
    alone: Mapping[str, Result]
    """Of a model trained on each view by itself. Empty if there is only one."""

    def __repr__(self) -> str:
        return f"<Evaluation of {self.dataset}: {self.fusion.summary}>"

    def _repr_html_(self) -> str:
        alone = [(f"{view} alone", result.summary) for view, result in self.alone.items()]
        return self.fusion._repr_html_() + html_table(["view", "result"], alone)


def evaluate_dataset(
    dataset: Dataset, options: TrainingOptions, progress: Progress, *, cache: bool = True
) -> Evaluation:
    options = options.for_takes(dataset.train, progress)
    recipes = training_recipes(dataset.train, options)
    check_views(dataset.test, list(recipes), "the model", progress)
    lone_views = list(recipes) if len(recipes) > 1 else []
    with TakeExtractor(progress, cache=cache) as extractor:
        described = list(extractor.describe([*dataset.train, *dataset.test], recipes))
        train, test = described[: len(dataset.train)], described[len(dataset.train) :]
        with progress.stage("Learning and measuring", 1 + len(lone_views)) as advance:
            model = fit(train, recipes, options.detectors, options.settings, progress)
            fusion = measure(model, test, dataset.spans)
            advance(1)
            alone = {}
            settings = options.settings.model_copy(update={"mu": None})
            for view in lone_views:
                try:
                    lone = fit(train, {view: recipes[view]}, options.detectors, settings)
                    alone[view] = measure(lone, test, dataset.spans)
                except TooLittleFootageError as error:
                    progress.note(f"{view} cannot be measured alone. {error}")
                advance(1)
    return Evaluation(dataset.name, options.settings, model, fusion, alone)
