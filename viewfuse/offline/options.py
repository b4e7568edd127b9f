"""How a model is to be trained: the options, over a site's config, over the defaults."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from common.config.file import read_config
from common.config.folder import Site
from common.config.site import SceneConfig
from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import MotionRecipe, Recipe
from common.registry import DEFAULT_DETECTORS, DETECTORS
from common.settings import DetectorName, Masks
from common.text import listed

Polygons = Sequence[Sequence[Sequence[float]]]
EVERY_VIEW = "*"


@dataclass(frozen=True, slots=True)
class TrainingOptions:
    """The detectors, settings and masks with which a model is trained."""

    detectors: tuple[DetectorName, ...]
    settings: TrainingSettings
    motion: MotionRecipe
    masks: Mapping[str, Masks]
    """By view, or under `EVERY_VIEW`."""
    scene: SceneConfig | None

    def recipes(self, views: Sequence[str]) -> dict[str, Recipe]:
        """The recipe of each view. A lone view takes the name that a site or a mask gives it."""
        cameras = self.scene.cameras if self.scene else {}
        named = set(cameras) or self.masks.keys() - {EVERY_VIEW}
        if len(views) == len(named) == 1:
            views = list(named)
        if cameras and not set(views) <= named:
            raise InputError(
                f"the scene's cameras are {listed(cameras)}, but the takes have {listed(views)}.\n"
                "Name each view's file after its camera, or choose some with --views."
            )
        if unknown := self.masks.keys() - {EVERY_VIEW, *views}:
            raise InputError(
                f'a mask is for view "{min(unknown)}", but the takes have {listed(views)}.'
            )
        return {
            view: Recipe(
                **self.motion.model_dump(),
                masks=_checked(
                    (cameras[view].masks if cameras else ())
                    + self.masks.get(EVERY_VIEW, ())
                    + self.masks.get(view, ())
                ),
                aim=cameras[view].aim if cameras else 0,
            ).for_detectors(self.detectors)
            for view in views
        }


def choose_options(
    *,
    detector: str | Sequence[str] | None = None,
    masks: Polygons | Mapping[str, Polygons] | None = None,
    site: str | os.PathLike[str] | None = None,
    scene: str | None = None,
    **given: Any,
) -> TrainingOptions:
    """`given` are fields of `TrainingSettings` or `MotionRecipe`. None leaves one as it is."""
    wanted = [detector] if isinstance(detector, str) else detector or DEFAULT_DETECTORS
    if unknown := [name for name in wanted if name not in DETECTORS]:
        raise InputError(f'there is no detector "{unknown[0]}": choose {" or ".join(DETECTORS)}.')
    detectors = tuple(name for name in DETECTORS if name in wanted)
    read = {option for name in detectors for option in DETECTORS[name].options}
    for name, entry in DETECTORS.items():
        if idle := [o for o in entry.options if o not in read and given.get(o) is not None]:
            raise InputError(f"only the {name} detector has {listed(idle)}. Leave that out.")
    config = _scene(site, scene)
    settings = (config.training if config else TrainingSettings()).model_dump(exclude_unset=True)
    motion = (config.recipe if config else MotionRecipe()).model_dump()
    for name, value in given.items():
        known = [*TrainingSettings.model_fields, *MotionRecipe.model_fields]
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise InputError(f'there is no setting "{name}". The nearest is "{near[0]}".')
        if value is not None:
            (motion if name in motion else settings)[name] = value
    by_view = masks if isinstance(masks, Mapping) else {} if masks is None else {EVERY_VIEW: masks}
    try:
        return TrainingOptions(
            detectors,
            TrainingSettings.model_validate(settings),
            MotionRecipe.model_validate(motion),
            {view: _checked(polygons) for view, polygons in by_view.items()},
            config,
        )
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else "a setting"
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise InputError(f"{name} cannot be {given.get(name)}: {reason}.") from None


def parse_masks(texts: Iterable[str]) -> dict[str, list[list[tuple[float, float]]]]:
    """Read `[VIEW=]X,Y X,Y X,Y...`. Two corners make a rectangle."""
    masks: dict[str, list[list[tuple[float, float]]]] = {}
    for text in texts:
        view, _, corners = text.rpartition("=")
        try:
            numbers = [float(number) for number in re.findall(r"[^\s,;()\[\]]+", corners)]
            points = list(zip(numbers[::2], numbers[1::2], strict=True))
        except ValueError:
            points = []
        if len(points) < 2:
            raise InputError(
                f'"{text}" is no mask. Give its corners as X,Y in fractions of the picture, '
                'as in "north=0,0 1,0 1,0.2".'
            )
        if len(points) == 2:
            (left, top), (right, bottom) = points
            points = [(left, top), (right, top), (right, bottom), (left, bottom)]
        masks.setdefault(view.strip() or EVERY_VIEW, []).append(points)
    return masks


def _checked(polygons: Polygons) -> Masks:
    try:
        masks: Masks = TypeAdapter(Masks).validate_python(polygons)
    except ValidationError:
        raise InputError(
            "a view's masks are up to 50 polygons, each with 3 to 200 corners.\nGive a corner as "
            "x and y from 0 to 1: fractions of the picture from its top left, not pixels."
        ) from None
    return masks


def _scene(site: str | os.PathLike[str] | None, name: str | None) -> SceneConfig | None:
    if site is None:
        if name is not None:
            raise InputError("--scene names a scene of a site. Give the site's folder with --site.")
        return None
    path = Path(site)
    config = read_config(path if path.is_file() else Site(path).config_path)
    if name is None and len(config.scenes) != 1:
        raise InputError(f"choose one of the site's scenes with --scene: {listed(config.scenes)}.")
    return config.scene(next(iter(config.scenes)) if name is None else name)
