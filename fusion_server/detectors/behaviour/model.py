"""A trained behaviour detector, and its form on disk."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.features.recipe import Recipe
from common.settings import DetectorName
from fusion_server.detectors.behaviour.baseline import CELLS, CUES, CueBaseline
from fusion_server.detectors.behaviour.scorer import BehaviourScorer, ViewModel
from fusion_server.detectors.behaviour.sparse import Floats
from fusion_server.detectors.behaviour.vocabulary import (
    SIZE,
    WORDS,
    Codebook,
    Vocabulary,
    features_of,
    table_of,
)
from fusion_server.detectors.interfaces import PerViewModel
from fusion_server.domain.reports import TrainingSummary

VERSION = 1
_MAX_ATOMS = 512
_SMALLEST, _LARGEST = 1e-9, 1e9


class BehaviourModel(PerViewModel[ViewModel]):
    """A trained behaviour detector, with a model for each view."""

    @property
    def detector(self) -> DetectorName:
        return "behaviour"

    def scorer(self) -> BehaviourScorer:
        return BehaviourScorer(self.views)

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        arrays = {
            f"{position}.{name}": array
            for position, view in enumerate(self.recipes)
            if view in self.views
            for name, array in _arrays(self.views[view]).items()
        }
        return {"version": VERSION, "judged": [view in self.views for view in self.recipes]}, arrays


def restore(
    recipes: Mapping[str, Recipe],
    summary: TrainingSummary,
    meta: Mapping[str, Any],
    arrays: Mapping[str, NDArray[Any]],
) -> BehaviourModel:
    """The inverse of `parts`. Raises ValueError or KeyError on anything inconsistent."""
    if meta["version"] != VERSION:
        raise ValueError("another version of the behaviour model")
    flags = meta["judged"]
    if not isinstance(flags, list) or not any(flags):
        raise ValueError("no view is scored")
    views = {
        view: _view_model(recipe, arrays, f"{position}.")
        for position, ((view, recipe), judged) in enumerate(
            zip(recipes.items(), flags, strict=True)
        )
        if judged
    }
    return BehaviourModel(dict(recipes), summary, views)


def _arrays(model: ViewModel) -> dict[str, Floats]:
    vocabulary = model.vocabulary
    arrays = {
        "atoms": model.atoms,
        "penalty": np.array(model.penalty),
        "threshold": np.array(model.threshold),
        "weights": vocabulary.weights,
        "extent": vocabulary.baseline.extent,
        "usual": vocabulary.baseline.amounts,
    }
    for book, codebook in vocabulary.codebooks.items():
        arrays |= {f"{book}.scale": codebook.scale, f"{book}.centres": codebook.centres}
    return arrays


def _view_model(recipe: Recipe, arrays: Mapping[str, NDArray[Any]], prefix: str) -> ViewModel:
    def array(name: str, *shape: int | range, least: float = _SMALLEST) -> Floats:
        found = arrays[prefix + name]
        if (
            found.dtype.kind != "f"
            or found.ndim != len(shape)
            or not all(
                size in wanted if isinstance(wanted, range) else size == wanted
                for size, wanted in zip(found.shape, shape, strict=True)
            )
            or not ((found >= least) & (found <= _LARGEST)).all()
        ):
            raise ValueError(f"{prefix}{name} has the wrong type, shape or range")
        return found.astype(float)

    if recipe.behaviour is None:
        raise ValueError("the recipe has no behaviour features")
    from_tracks, limits = recipe.behaviour.from_tracks, recipe.behaviour.table_limits
    codebooks = {}
    for book, words in WORDS.items():
        no_rows = np.empty((0, limits[table_of(book, from_tracks)][1]), np.float16)
        width = features_of(book, no_rows).shape[1]
        centres = array(f"{book}.centres", range(1, words + 1), width, least=-_LARGEST)
        codebooks[book] = Codebook(array(f"{book}.scale", width), centres)
    baseline = CueBaseline(array("extent", 2), array("usual", CELLS, len(CUES)))
    return ViewModel(
        recipe.behaviour,
        Vocabulary(from_tracks, codebooks, baseline, array("weights", SIZE, least=0)),
        array("atoms", range(_MAX_ATOMS + 1), SIZE, least=-_LARGEST),
        float(array("penalty")),
        float(array("threshold")),
    )
