"""Judging fused frames by their sparse reconstruction cost."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.trajectories import BehaviourRecipe
from fusion_server.detectors.behaviour.causes import explain
from fusion_server.detectors.behaviour.features import (
    MEMORY_S,
    WINDOW_S,
    FeatureBatch,
    FeatureSample,
    FeatureSampler,
    is_from_tracks,
)
from fusion_server.detectors.behaviour.sparse import Floats, reconstruct
from fusion_server.detectors.behaviour.vocabulary import Vocabulary
from fusion_server.domain.events import RELEASE
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame

_BATCH_FRAMES = 2048
_STALE_S = 2.0


@dataclass(frozen=True, slots=True)
class ViewModel:
    recipe: BehaviourRecipe
    vocabulary: Vocabulary
    atoms: Floats
    """The dictionary, shape (atoms, words)."""
    penalty: float
    threshold: float


@dataclass(frozen=True, slots=True)
class _ViewScore:
    time_s: float
    score: float
    cause: Cause | None


class BehaviourScorer:
    """A fight may be in sight of one camera only, so the highest of the views' scores counts."""

    def __init__(self, views: Mapping[str, ViewModel]) -> None:
        self._views = {view: _ViewScorer(view, model) for view, model in views.items()}

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        frame_scores: list[FrameScore | None] = []
        for start in range(0, len(frames), _BATCH_FRAMES):
            batch = frames[start : start + _BATCH_FRAMES]
            columns = {
                view: scorer.score([frame.views.get(view) for frame in batch])
                for view, scorer in self._views.items()
            }
            for position, frame in enumerate(batch):
                opinions = {view: found for view in columns if (found := columns[view][position])}
                frame_scores.append(_judge(frame.time_s, opinions) if opinions else None)
        return frame_scores


def _judge(time_s: float, opinions: Mapping[str, _ViewScore]) -> FrameScore:
    ranked = sorted(opinions.values(), key=lambda opinion: -opinion.score)
    scores = {view: opinion.score for view, opinion in opinions.items()}
    causes = tuple(opinion.cause for opinion in ranked if opinion.cause)
    return FrameScore(time_s, "behaviour", ranked[0].score, scores, causes)


class _ViewScorer:
    def __init__(self, view: str, model: ViewModel) -> None:
        self._view = view
        self._model = model
        self._reporter = FeatureSampler()
        self._window: list[FeatureSample] = []
        self._latest: _ViewScore | None = None

    def score(self, descriptors: Sequence[Descriptor | None]) -> list[_ViewScore | None]:
        """Between reports, the latest opinion stands."""
        reports = [descriptor and self._reporter.add(descriptor) for descriptor in descriptors]
        fresh = iter(self._judge([report for report in reports if report]))
        opinions = []
        for descriptor, report in zip(descriptors, reports, strict=True):
            if report:
                self._latest = next(fresh)
            elif descriptor and self._latest:
                age_s = descriptor.time_s - self._latest.time_s
                if not 0 <= age_s <= _STALE_S or (descriptor.after_cut and age_s):
                    self._latest = None
            opinions.append(self._latest if descriptor else None)
        return opinions

    def _judge(self, new: list[FeatureSample]) -> list[_ViewScore]:
        if not new:
            return []
        model, known = self._model, len(self._window)
        if any(is_from_tracks(report) != model.recipe.from_tracks for report in new):
            trained, given = (
                ("tracks", "video") if model.recipe.from_tracks else ("video", "tracks")
            )
            raise InputError(
                f"This model was trained on {trained}, so it cannot judge {given}. Give it "
                f"{trained}, or train a model on {given}."
            )
        listed = self._window + new
        reports = FeatureBatch(listed, model.recipe.table_limits)
        self._window = listed[reports.starts(MEMORY_S)[-1] :]
        bags = model.vocabulary.bags(reports)[known:]
        costs, residuals = reconstruct(model.atoms, bags, model.penalty)
        opinions, starts = [], reports.starts(WINDOW_S)
        for position, score in enumerate((costs / model.threshold).tolist()):
            cause, last = None, known + position
            if score >= RELEASE:
                window = listed[starts[last] : last + 1]
                within = FeatureBatch(window, model.recipe.table_limits)
                cause = explain(self._view, model.vocabulary, within, residuals[position])
            opinions.append(_ViewScore(listed[last].time_s, score, cause))
        return opinions
