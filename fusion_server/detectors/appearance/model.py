"""A trained appearance detector, its scorer, and its form on disk."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.features.appearance import FEATURE_SIZE
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.settings import DetectorName
from fusion_server.detectors.appearance.falls import Fall, FallTracker
from fusion_server.detectors.appearance.left_things import LeftThingTracker
from fusion_server.detectors.appearance.novelty import BANK_SIZE, NoveltyMeter, is_small
from fusion_server.detectors.appearance.reports import AppearanceReport, Box, Floats, report_of
from fusion_server.detectors.interfaces import PerViewModel
from fusion_server.domain.events import RELEASE
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.domain.reports import TrainingSummary

VERSION = 1
FOLDS, MAX_PLACES = 5, 256
DOWN_SCORE = 10.0
"""Someone is down or not. The score is high so that this reason names an event with several."""

_UNSURE_SCORE, _GOING_DOWN_SCORE = 0.3, 0.9
"""A near figure that has just gone down raises nothing, but keeps open the event of its fall."""
_MOST_LEFT_SCORE = 2.0
_STALE_S = 2.0


@dataclass(frozen=True, slots=True)
class ViewModel:
    """What is normal in one view."""

    bank: Floats
    """Features of the patches that moved in training. If it is empty, no look is measured."""
    small_people: bool
    usual_novelty: float
    """The novelty that scores 0."""
    alarming_novelty: float
    """The novelty that scores 1."""
    wait_s: float
    """How long a thing lies unattended before it scores 1."""
    lying_places: tuple[Box, ...]


class AppearanceModel(PerViewModel[ViewModel]):
    """The appearance detector's model of a scene."""

    @property
    def detector(self) -> DetectorName:
        return "appearance"

    def scorer(self) -> "AppearanceScorer":
        return AppearanceScorer(self.views)

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        arrays: dict[str, NDArray[Any]] = {}
        for position, view in enumerate(self.recipes):
            if model := self.views.get(view):
                limits = model.usual_novelty, model.alarming_novelty, model.wait_s
                arrays |= {
                    f"{position}.bank": model.bank.astype(np.float16),
                    f"{position}.limits": np.array([[model.small_people, *limits]]),
                    f"{position}.places": np.reshape(model.lying_places, (-1, 4)),
                }
        return {"version": VERSION, "scored": [view in self.views for view in self.recipes]}, arrays


def restore(
    recipes: Mapping[str, Recipe],
    summary: TrainingSummary,
    meta: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
) -> AppearanceModel:
    """The inverse of `parts`. Raises ValueError or KeyError on anything inconsistent."""

    def table(name: str, most_rows: int, columns: int) -> NDArray[Any]:
        found = arrays[name]
        is_table = found.dtype.kind == "f" and found.shape[1:] == (columns,)
        if not (is_table and len(found) <= most_rows and np.isfinite(found).all()):
            raise ValueError(f"{name} has the wrong type, shape or range")
        return found

    if meta["version"] != VERSION:
        raise ValueError("another version of the appearance model")
    if not isinstance(meta["scored"], list) or not any(meta["scored"]):
        raise ValueError("no view is scored")
    views = {}
    for position, (view, scored) in enumerate(zip(recipes, meta["scored"], strict=True)):
        if scored:
            ((small_people, usual, alarming, wait_s),) = table(f"{position}.limits", 1, 4).tolist()
            if alarming - usual < 1e-3 or wait_s < 1 or not recipes[view].settings_of("appearance"):
                raise ValueError(f"view {position} has impossible limits or no appearance features")
            bank = table(f"{position}.bank", (FOLDS + 1) * BANK_SIZE, FEATURE_SIZE)
            places = tuple(map(Box._make, table(f"{position}.places", MAX_PLACES, 4).tolist()))
            views[view] = ViewModel(
                bank.astype(np.float32), bool(small_people), usual, alarming, wait_s, places
            )
    return AppearanceModel(dict(recipes), summary, views)


class AppearanceScorer:
    """The scorer of a scene. A thing may be in sight of one camera only, so the highest counts."""

    def __init__(self, views: Mapping[str, ViewModel]) -> None:
        self._views = {view: _ViewScorer(view, model) for view, model in views.items()}

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        return [self._score(frame) for frame in frames]

    def take_over(self, previous: "AppearanceScorer") -> None:
        for view in self._views.keys() & previous._views.keys():
            self._views[view].take_over(previous._views[view])

    def _score(self, frame: FusedFrame) -> FrameScore | None:
        found = {
            view: scored
            for view, scorer in self._views.items()
            if view in frame.views and (scored := scorer.add(frame.views[view]))
        }
        if not found:
            return None
        ranked = sorted(found.values(), key=lambda scored: -scored[0])
        scores = {view: score for view, (score, _) in found.items()}
        causes = tuple(cause for _, cause in ranked if cause)
        return FrameScore(frame.time_s, "appearance", ranked[0][0], scores, causes)


class _ViewScorer:
    def __init__(self, view: str, model: ViewModel) -> None:
        self._view = view
        self._model = model
        self._novelty = NoveltyMeter(model.small_people)
        self._falls = FallTracker(model.lying_places)
        self._left = LeftThingTracker()
        self._reported_s = -np.inf
        self._latest: tuple[float, Cause | None] = (0.0, None)

    def take_over(self, previous: "_ViewScorer") -> None:
        """Who is down and what was left do not change with the model, but usual places may."""
        self._falls, self._left = previous._falls, previous._left
        self._falls.use_places(self._model.lying_places)
        self._reported_s, self._latest = previous._reported_s, previous._latest

    def add(self, descriptor: Descriptor) -> tuple[float, Cause | None] | None:
        """Between reports, the latest score stands."""
        if descriptor.time_s != self._reported_s and (report := report_of(descriptor)):
            if descriptor.after_cut:
                self._falls.cut()
                self._novelty = NoveltyMeter(self._model.small_people)
            self._reported_s, self._latest = descriptor.time_s, self._score(report)
        return self._latest if 0 <= descriptor.time_s - self._reported_s <= _STALE_S else None

    def _score(self, report: AppearanceReport) -> tuple[float, Cause | None]:
        model = self._model
        cues = [(_score_of(fall), "person_down", fall.box) for fall in self._falls.add(report)]
        cues += [
            (min(thing.unattended_s / model.wait_s, _MOST_LEFT_SCORE), "appearance", thing.box)
            for thing in self._left.add(report)
        ]
        if len(model.bank):
            novelty, box = self._novelty.add(report, model.bank)
            if box and novelty > model.usual_novelty:
                span = model.alarming_novelty - model.usual_novelty
                cues.append(((novelty - model.usual_novelty) / span, "appearance", box))
        if not cues:
            return 0.0, None
        score, reason, box = max(cues)
        return score, Cause(self._view, reason, report.region(box)) if score >= RELEASE else None


def _score_of(fall: Fall) -> float:
    if fall.confirmed:
        return DOWN_SCORE
    return _UNSURE_SCORE if is_small(fall.standing) else _GOING_DOWN_SCORE
