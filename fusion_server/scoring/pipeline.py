"""Fused frames to scores and events: the one path that `scan` and the live server share."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.features.descriptor import Descriptor
from common.settings import DetectorName
from fusion_server.detectors.interfaces import Model, Scorer
from fusion_server.domain.events import Event, EventTracker
from fusion_server.domain.frames import FrameScore, FusedFrame

_WARM_UP_FRAMES = 45


@dataclass(frozen=True, slots=True)
class ScoredFrame:
    """A fused frame with its scores and events."""

    frame: FusedFrame
    frame_scores: tuple[FrameScore, ...]
    """One for each detector that could score the frame."""
    events: tuple[Event, ...]
    """The events that this frame raised or closed."""

    @property
    def score(self) -> float | None:
        return max((frame_score.score for frame_score in self.frame_scores), default=None)


class ScoringPipeline:
    """The scorers and the event tracker of one stream of fused frames.

    With `on_failure`, a scorer's error is reported there, and a new scorer takes its place.
    """

    def __init__(
        self,
        models: Iterable[Model] = (),
        on_failure: Callable[[DetectorName, Exception], None] | None = None,
    ) -> None:
        self._on_failure = on_failure
        self.tracker = EventTracker()
        self._models: list[tuple[Model, Collection[str] | None]] = []
        self._scorers: dict[DetectorName, Scorer] = {}
        self._recent: deque[FusedFrame] = deque(maxlen=_WARM_UP_FRAMES)
        self.use(models)

    def use(
        self, models: Iterable[Model], views: Mapping[DetectorName, Collection[str]] | None = None
    ) -> None:
        """Swap the models, each held to some of its `views`. An open event stays open."""
        self._models = [(model, views and views[model.detector]) for model in models]
        self._scorers = {}
        # Scorers smooth over time; a new one is shown the last seconds, so there is no gap.
        self.warm(list(self._recent))

    def warm(self, frames: Sequence[FusedFrame]) -> None:
        """Show the scorers frames that raise nothing."""
        self._score_all(frames)

    def forget_frames(self) -> None:
        """The frames so far were made by another recipe; no new scorer may see them."""
        self._recent.clear()

    def add(self, frames: Sequence[FusedFrame]) -> list[ScoredFrame]:
        results = []
        for frame, frame_scores in zip(frames, self._score_all(frames), strict=True):
            if frame_scores:
                events = self.tracker.add(frame, frame_scores)
            else:
                events = self.tracker.advance(frame.time_s)
            results.append(ScoredFrame(frame, frame_scores, tuple(events)))
        self._recent.extend(frames)
        return results

    def finish(self) -> list[Event]:
        return self.tracker.finish()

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
        return frame_scores


def warm_up(model: Model) -> None:
    """A scorer's first frame imports and compiles. Have that happen before frames are waiting."""
    views = {
        view: Descriptor(0.0, np.zeros(recipe.motion_size, np.float16))
        for view, recipe in model.recipes.items()
    }
    model.scorer().score([FusedFrame(0.0, views)])


def _only(frame: FusedFrame, views: Collection[str] | None) -> FusedFrame:
    if views is None or all(view in views for view in frame.views):
        return frame
    return replace(frame, views={view: d for view, d in frame.views.items() if view in views})
