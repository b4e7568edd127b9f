"""Training any registered detector."""

from collections.abc import Mapping, Sequence
from importlib import import_module

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.settings import DetectorName
from fusion_server.detectors.interfaces import Model, TrainingTake


def train_model(
    detector: DetectorName,
    takes: Sequence[TrainingTake],
    recipes: Mapping[str, Recipe],
    settings: TrainingSettings,
) -> Model:
    """The model's recipes hold only the detector's own extractors, so no other can outdate it."""
    own = {view: recipe.for_detectors([detector]) for view, recipe in sorted(recipes.items())}
    # A module of its own: scikit-learn is large, and a server that only scores never needs it.
    training = import_module(f"fusion_server.detectors.{detector}.training")
    model: Model = training.train(takes, own, settings)
    return model
