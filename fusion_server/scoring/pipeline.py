"""Fused frames to scores and events: the one path that `scan` and the live server share."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.features.descriptor import Descriptor
from common.registry import ACTIVITY
from common.settings import DetectorName
from fusion_server.detectors.activity.model import ActivityModel
from fusion_server.detectors.activity.scorer import HoursScorer
from fusion_server.detectors.calibration import budget_gain
from fusion_server.detectors.interfaces import Model, Scorer, TrackingScorer
from fusion_server.domain.events import RELEASE, Event, EventTracker
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame

_WARM_UP_FRAMES = 45


@dataclass(frozen=True, slots=True)
class ScoredFrame:
    """A fused frame with its scores and events."""

    frame: FusedFrame
    frame_scores: tuple[FrameScore, ...]
    """One for each detector that could score the frame, and at times `activity` or `closed`."""
    events: tuple[Event, ...]
    """The events that this frame raised or closed."""
    gain: float = 1.0
    """The factor by which the sensitivity has multiplied the scores."""

    @property
    def score(self) -> float | None:
        return max((frame_score.score for frame_score in self.frame_scores), default=None)


class ScoringPipeline:
    """The scorers and the event tracker of one stream of fused frames.

    With `on_failure`, a scorer's error is reported there, and a new scorer takes its place.
    `hours` holds the learned week, the closed hours and the sensitivity.
    """

    def __init__(
        self,
        models: Iterable[Model] = (),
        on_failure: Callable[[DetectorName, Exception], None] | None = None,
        hours: HoursScorer | None = None,
    ) -> None:
        self._on_failure = on_failure
        self.hours = hours or HoursScorer()
        self.budget_per_day = 1.0
        """The false-alarm budget, for the models that carry none. It counts from the next `use`."""
        self._budget_gains: dict[DetectorName, float] = {}
        self.tracker = EventTracker()
        self._models: list[tuple[Model, frozenset[str] | None]] = []
        self._scorers: dict[DetectorName, Scorer] = {}
        self._recent: deque[FusedFrame] = deque(maxlen=_WARM_UP_FRAMES)
        self.use(models)

    def use(
        self, models: Iterable[Model], views: Mapping[DetectorName, frozenset[str]] | None = None
    ) -> None:
        """Swap the models, each held to some of its `views`. An open event stays open."""
        before = {model.detector: (model, own) for model, own in self._models}
        self._models = []
        for model in models:
            if isinstance(model, ActivityModel):
                self.hours = model.scorer()
            else:
                self._models.append((model, views[model.detector] if views else None))
                budget = model.summary.budget_per_day or self.budget_per_day
                self._budget_gains[model.detector] = budget_gain(budget, model.summary.seconds)
        previous, self._scorers = self._scorers, {}
        for model, own in self._models:
            scorer = previous.get(model.detector)
            was, its_views = before.get(model.detector, (None, None))
            if scorer and was is model and its_views == own:
                self._scorers[model.detector] = scorer
            elif self._recent:
                # Scorers smooth over time; a new one is shown the last seconds, so there is no gap.
                self._score(model, [_only(frame, own) for frame in self._recent])
                if scorer and isinstance(new := self._scorers.get(model.detector), TrackingScorer):
                    new.take_over(scorer)

    def warm(self, frames: Sequence[FusedFrame]) -> None:
        """Show the scorers frames that raise nothing."""
        self._score_all(frames)

    def forget_frames(self) -> None:
        """The frames so far were made by another recipe; no new scorer may see them."""
        self._recent.clear()
        self._scorers.clear()

    def add(self, frames: Sequence[FusedFrame]) -> list[ScoredFrame]:
        results = []
        for frame, own in zip(frames, self._score_all(frames), strict=True):
            frame_scores, gain = self._with_hours(frame, own)
            if frame_scores:
                events = self.tracker.add(frame, frame_scores, gain)
            else:
                events = self.tracker.advance(frame.time_s)
            if self.tracker.active:
                self.hours.note_event()
            results.append(ScoredFrame(frame, frame_scores, tuple(events), gain))
        self._recent.extend(frames)
        return results

    def finish(self) -> list[Event]:
        return self.tracker.finish()

    def _with_hours(
        self, frame: FusedFrame, own: tuple[FrameScore, ...]
    ) -> tuple[tuple[FrameScore, ...], float]:
        try:
            by_hour, gain = self.hours.add(frame)
        except Exception as error:
            if self._on_failure is None:
                raise
            self._on_failure(ACTIVITY, error)
            return own, 1.0
        if gain != 1:
            own = tuple(_scaled(each, gain) for each in own)
        if by_hour is None:
            return own, gain
        # A view with a score counts as watched, which one that only the hour judges is not.
        watched = {view for each in own for view in each.view_scores}
        by_view = {view: score for view, score in by_hour.view_scores.items() if view in watched}
        return (*own, replace(by_hour, view_scores=by_view)), gain

    def _score_all(self, frames: Sequence[FusedFrame]) -> list[tuple[FrameScore, ...]]:
        if not frames or not self._models:
            return [()] * len(frames)
        columns = [
            self._score(model, [_only(frame, views) for frame in frames])
            for model, views in self._models
        ]
        return [tuple(filter(None, row)) for row in zip(*columns, strict=True)]

    def _score(self, model: Model, frames: Sequence[FusedFrame]) -> Sequence[FrameScore | None]:
        try:
            scorer = self._scorers.pop(model.detector, None) or model.scorer()
            frame_scores = scorer.score(frames)
            if not all(
                math.isfinite(frame_score.score) for frame_score in frame_scores if frame_score
            ):
                raise ArithmeticError("a score is not finite")
        except Exception as error:
            if self._on_failure is None:
                raise
            self._on_failure(model.detector, error)
            return [None] * len(frames)
        self._scorers[model.detector] = scorer
        if (gain := self._budget_gains[model.detector]) != 1:
            return [each and _scaled(each, gain) for each in frame_scores]
        return frame_scores


def warm_up(model: Model) -> None:
    """A scorer's first frame imports and compiles. Have that happen before frames are waiting."""
    views = {
        view: Descriptor(0.0, np.zeros(recipe.motion_size, np.float16))
        for view, recipe in model.recipes.items()
    }
    model.scorer().score([FusedFrame(0.0, views)])


def _scaled(own: FrameScore, gain: float) -> FrameScore:
    by_view = {view: score * gain for view, score in own.view_scores.items()}
    score, causes = own.score * gain, own.causes
    # A scorer need not explain what is under its own threshold.
    if not causes and by_view and score >= RELEASE:
        causes = (Cause(max(by_view, key=by_view.__getitem__), "movement", (0.0, 0.0, 1.0, 1.0)),)
    return FrameScore(own.time_s, own.detector, score, by_view, causes)


def _only(frame: FusedFrame, views: frozenset[str] | None) -> FusedFrame:
    if views is None or frame.views.keys() <= views:
        return frame
    return replace(frame, views={view: d for view, d in frame.views.items() if view in views})
