"""Training either detector."""

from collections.abc import Mapping, Sequence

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
    recipes = dict(sorted(recipes.items()))
    # Imported late: scikit-learn is large, and a server that only scores never needs it.
    if detector == "crowd":
        from fusion_server.detectors.crowd import training as crowd

        return crowd.train(takes, recipes, settings)
    from fusion_server.detectors.behaviour import training as behaviour

    return behaviour.train(takes, recipes, settings)
