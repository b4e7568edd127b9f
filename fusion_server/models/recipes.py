"""Which recipe each camera is given, and which views a model can judge under it."""

from collections.abc import Iterable, Mapping

from common.config.site import SceneConfig
from common.errors import InputError
from common.features.recipe import MotionRecipe, Recipe
from common.features.trajectories import BehaviourRecipe
from common.settings import DetectorName
from fusion_server.detectors.interfaces import Model
from fusion_server.models.model_file import with_recipes


def recipes_for(scene: SceneConfig, models: Iterable[Model]) -> dict[str, Recipe]:
    """What the config leaves unsaid follows the models, so a new default never outdates them."""
    motion = scene.recipe.model_dump()
    behaviour = BehaviourRecipe() if "behaviour" in scene.detectors else None
    # The crowd model comes last, so that it has the last word.
    for model in sorted(models, key=lambda model: model.detector == "crowd"):
        trained = next(iter(model.recipes.values()))
        motion |= trained.model_dump(include=set(MotionRecipe.model_fields))
        motion["keeps_shape"] = trained.keeps_shape
        if behaviour and model.detector == "behaviour":
            behaviour = trained.behaviour
    motion |= scene.recipe.model_dump(exclude_unset=True)
    return {
        name: Recipe(**motion, masks=camera.masks, aim=camera.aim, behaviour=behaviour)
        for name, camera in sorted(scene.cameras.items())
    }


def unchanged_views(
    detector: DetectorName, earlier: Mapping[str, Recipe], recipes: Mapping[str, Recipe]
) -> frozenset[str]:
    """The views whose descriptors are, for this detector, still made as they were earlier."""
    return frozenset(
        view
        for view in earlier.keys() & recipes.keys()
        if not _differences(detector, earlier[view], recipes[view])
    )


def known_views(model: Model, recipes: Mapping[str, Recipe]) -> frozenset[str]:
    return unchanged_views(model.detector, model.recipes, recipes) & model.scored_views


def fit_to_scene(model: Model, path: str, name: str, scene: SceneConfig) -> Model:
    """A model that was trained elsewhere, made ready for a scene, or the reason why not."""
    if model.detector not in scene.detectors:
        raise InputError(
            f'{path} is a {model.detector} model, but scene "{name}" does not run that detector. '
            f"Add it to the scene's `detectors` in viewfuse.yml."
        )
    if any(recipe.behaviour and recipe.behaviour.from_tracks for recipe in model.recipes.values()):
        raise InputError(
            f"{path} was trained on tracks, so it cannot judge a camera. Train it on video."
        )
    wanted = recipes_for(scene, [model])
    if model.recipes.keys() != wanted.keys() and not len(model.recipes) == len(wanted) == 1:
        views = f"views {', '.join(model.recipes)}" if len(model.recipes) > 1 else "one view"
        raise InputError(
            f'{path} was trained on {views}, but scene "{name}" has '
            f"cameras {', '.join(wanted)}. Name each view's file after its camera, and train again."
        )
    fitted = {}
    for (view, recipe), trained in zip(wanted.items(), model.recipes.values(), strict=True):
        fitted[view] = trained.model_copy(update={"aim": recipe.aim})
        if differences := _differences(model.detector, fitted[view], recipe):
            raise InputError(
                f"{path} was trained on another recipe than {name}/{view} has: they differ in "
                f"{', '.join(differences)}. Train with the scene's settings, or change them in "
                "viewfuse.yml."
            )
    return with_recipes(model, fitted)


def _differences(detector: DetectorName, trained: Recipe, current: Recipe) -> list[str]:
    return [
        setting
        for setting in Recipe.model_fields
        if getattr(trained, setting) != getattr(current, setting)
        and setting != "keeps_shape"
        and (setting != "behaviour" or detector == "behaviour")
    ]
