"""Training on a data set and measuring the result: all views fused, and each alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from common.config.training import TrainingSettings
from fusion_server.detectors.interfaces import Model, TooLittleFootageError
from viewfuse.evaluation.dataset import Dataset
from viewfuse.evaluation.measures import Result, measure
from viewfuse.offline.describing import TakeExtractor, runnable
from viewfuse.offline.options import TrainingOptions
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import check_views
from viewfuse.offline.training import fit, training_recipes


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


def evaluate_dataset(
    dataset: Dataset, options: TrainingOptions, progress: Progress, *, cache: bool = True
) -> Evaluation:
    options = replace(options, detectors=runnable(options.detectors, progress))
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
