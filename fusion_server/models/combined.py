"""Several detectors' models, handled as one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from numpy.typing import NDArray

from common.features.recipe import Recipe
from fusion_server.detectors.interfaces import Model, Scorer
from fusion_server.domain.frames import FrameScore, FusedFrame
from fusion_server.domain.reports import TrainingSummary

JOINER = "+"


@dataclass(frozen=True, slots=True)
class CombinedModel:
    """The models of several detectors, trained on the same views and kept in one file."""

    models: tuple[Model, ...]

    @property
    def detector(self) -> str:
        return JOINER.join(model.detector for model in self.models)

    @property
    def recipes(self) -> Mapping[str, Recipe]:
        """Each has the extractors of all the detectors, so that footage is decoded once."""
        return {
            view: recipe.with_extractors(
                {n: s for m in self.models for n, s in m.recipes[view].extractor_settings.items()}
            )
            for view, recipe in self.models[0].recipes.items()
        }

    @property
    def summary(self) -> TrainingSummary:
        """Each detector raises false events of its own, so their rates add up."""
        summaries = [model.summary for model in self.models]
        return replace(
            summaries[0],
            vouched_events_per_day=sum(each.vouched_events_per_day for each in summaries),
            dropped=tuple(dict.fromkeys(part for each in summaries for part in each.dropped)),
            notes=tuple(f"{m.detector}: {note}" for m in self.models for note in m.summary.notes),
        )

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset(view for model in self.models for view in model.scored_views)

    def scorer(self) -> Scorer:
        return _HighestScorer([model.scorer() for model in self.models])

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta = {}
        arrays: dict[str, NDArray[Any]] = {}
        for model in self.models:
            own_meta, own_arrays = model.parts()
            meta[model.detector] = {"summary": asdict(model.summary), "meta": own_meta}
            arrays |= {f"{model.detector}.{name}": array for name, array in own_arrays.items()}
        return meta, arrays


@dataclass(frozen=True, slots=True)
class _HighestScorer:
    scorers: Sequence[Scorer]

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        rows = zip(*(scorer.score(frames) for scorer in self.scorers), strict=True)
        return [highest(found) if (found := list(filter(None, row))) else None for row in rows]


def combine(models: Sequence[Model]) -> Model:
    return models[0] if len(models) == 1 else CombinedModel(tuple(models))


def members(model: Model) -> Sequence[Model]:
    """The model of each detector."""
    return model.models if isinstance(model, CombinedModel) else [model]


def highest(scores: Sequence[FrameScore]) -> FrameScore:
    """The highest of several detectors' scores for one frame, with each view's highest too."""
    view_scores: dict[str, float] = {}
    for view, score in (pair for each in scores for pair in each.view_scores.items()):
        view_scores[view] = max(score, view_scores.get(view, score))
    return replace(max(scores, key=lambda each: each.score), view_scores=view_scores)
