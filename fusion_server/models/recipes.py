"""Which recipe each camera is given, and which views a model can score under it."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from common.config.site import SceneConfig
from common.errors import InputError
from common.features.masking import masks_beyond
from common.features.recipe import MotionRecipe, Recipe
from common.registry import ACTIVITY, DETECTORS, EXTRACTORS
from common.settings import DetectorName
from common.text import listed
from fusion_server.detectors.interfaces import Model
from fusion_server.models.model_file import load_model, members, with_recipes

log = logging.getLogger(__name__)


def recipes_for(scene: SceneConfig, models: Iterable[Model]) -> dict[str, Recipe]:
    """What the config leaves unsaid follows the models, so a new default never outdates them."""
    motion = scene.recipe.model_dump()
    suited = Recipe().for_detectors(scene.detectors, scene.training.preset)
    extractors = suited.extractor_settings
    for model in sorted(models, key=lambda model: -list(DETECTORS).index(model.detector)):
        trained = next(iter(model.recipes.values()))
        motion |= trained.model_dump(include=set(MotionRecipe.model_fields))
        motion["keeps_shape"] = trained.keeps_shape
        if model.detector in scene.detectors:
            own = trained.for_detectors([model.detector]).extractor_settings
            extractors |= {name: own[name] for name in own if not suited.serves(trained, name)}
    motion |= scene.recipe.model_dump(exclude_unset=True)
    return {
        name: Recipe(
            **motion, masks=camera.all_masks, privacy_masks=camera.privacy_masks, aim=camera.aim
        ).with_extractors(extractors)
        for name, camera in sorted(scene.cameras.items())
    }


def unchanged_views(
    detector: DetectorName, needed: Mapping[str, Recipe], given: Mapping[str, Recipe]
) -> frozenset[str]:
    """The views whose `given` descriptors hold all that this detector finds in `needed` ones."""
    return frozenset(
        view
        for view in needed.keys() & given.keys()
        if not _differences(detector, needed[view], given[view])
    )


def known_views(model: Model, recipes: Mapping[str, Recipe]) -> frozenset[str]:
    return unchanged_views(model.detector, model.recipes, recipes) & model.scored_views


def optional_extractors(detectors: Collection[DetectorName]) -> tuple[str, ...]:
    """What an overloaded edge may pause, in order, and still serve one of a view's detectors."""
    needs = [DETECTORS[name].extractors for name in detectors]
    kept = max(needs, key=lambda own: min(map(EXTRACTORS.index, own), default=math.inf), default=())
    return tuple(name for name in EXTRACTORS if name not in kept)


def fit_file_to_scene(path: Path, name: str, scene: SceneConfig) -> list[Model]:
    """A file's models, made ready for a scene. It must run at least one of their detectors."""
    models = [model for model in members(load_model(path)) if model.detector != ACTIVITY]
    used = [model for model in models if model.detector in scene.detectors] or models
    fitted = [fit_to_scene(model, str(path), name, scene) for model in used]
    if unused := [model.detector for model in models if model.detector not in scene.detectors]:
        log.warning(
            "%s: %s also holds %s, which is not among the scene's `detectors`, and so is not used",
            *(name, path, listed(unused)),
        )
    return fitted


def fit_to_scene(model: Model, path: str, name: str, scene: SceneConfig) -> Model:
    """A model that was trained elsewhere, made ready for a scene, or the reason why not."""
    if model.detector not in scene.detectors:
        raise InputError(
            f'{path} is a {model.detector} model, but scene "{name}" does not run that detector. '
            f"Add it to the scene's `detectors` in viewfuse.yml."
        )
    if not all(s.from_video for r in model.recipes.values() for s in r.extractor_settings.values()):
        raise InputError(
            f"{path} was trained on tracks, so it cannot score a camera. Train it on video."
        )
    wanted = recipes_for(scene, [model])
    if model.recipes.keys() != wanted.keys() and not len(model.recipes) == len(wanted) == 1:
        views = f"views {', '.join(model.recipes)}" if len(model.recipes) > 1 else "one view"
        raise InputError(
            f'{path} was trained on {views}, but scene "{name}" has '
            f"cameras {', '.join(wanted)}. Name each view's file after its camera, and train again."
        )
    fitted = {}
    # A model's arrays follow the order of its views, which a new name does not change.
    ordered = model.recipes if model.recipes.keys() == wanted.keys() else wanted
    for view, trained in zip(ordered, model.recipes.values(), strict=True):
        recipe = wanted[view]
        fitted[view] = trained.model_copy(update={"aim": recipe.aim})
        if differences := _differences(model.detector, fitted[view], recipe):
            raise InputError(
                f"{path} was trained on another recipe than {name}/{view} has: they differ in "
                f"{', '.join(differences)}. Train with the scene's settings, or change them in "
                "viewfuse.yml."
            )
        if masks_beyond(trained, recipe):
            log.warning(
                "%s was trained with a mask that %s/%s lacks, so movement there may raise events",
                *(path, name, view),
            )
    return with_recipes(model, fitted)


def _differences(detector: DetectorName, trained: Recipe, current: Recipe) -> list[str]:
    """Masks are none: what stays in sight is described as before."""
    shared = (*MotionRecipe.model_fields, "version", "aim")
    own = DETECTORS[detector].extractors
    return [
        *(name for name in shared if getattr(trained, name) != getattr(current, name)),
        *(name for name in own if not current.serves(trained, name)),
    ]
