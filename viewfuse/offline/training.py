"""Training a model on takes, and summarising what it learned from.

The command's options override a site's config, which overrides the defaults.
"""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from common.config.file import read_config
from common.config.folder import Site
from common.config.site import SceneConfig
from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.recipe import MotionRecipe, Recipe
from common.registry import ACTIVITY, DETECTORS, FIRST_DETECTOR
from common.settings import DetectorName, Masks
from common.text import clock, counted, duration, listed
from fusion_server.detectors.activity.model import train_week
from fusion_server.detectors.activity.week import DAYS_NEEDED
from fusion_server.detectors.interfaces import (
    MIN_TRAINING_S,
    Model,
    TooLittleFootageError,
    TrainingTake,
)
from fusion_server.detectors.training import train_model
from fusion_server.domain.frames import FusedFrame
from fusion_server.models.model_file import combine, members
from viewfuse.offline.describing import DescribedTake, TakeExtractor, each_detector, runnable
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import clock_phrase
from viewfuse.offline.takes import LONE_VIEW, Take
from viewfuse.offline.tracks.view import TrackFile

Polygons = Sequence[Sequence[Sequence[float]]]
EVERY_VIEW = "*"
_LEAD_S = 3.0


@dataclass(frozen=True, slots=True)
class TrainingOptions:
    """The detectors, settings and masks with which a model is trained."""

    detectors: tuple[DetectorName, ...]
    settings: TrainingSettings
    motion: MotionRecipe
    masks: Mapping[str, Masks]
    """By view, or under `EVERY_VIEW`."""
    scene: SceneConfig | None
    detectors_named: bool = True
    """The user chose the detectors, so one that does not suit the footage is an error."""

    def for_takes(self, takes: Iterable[Take], progress: Progress) -> "TrainingOptions":
        """With only the detectors that suit these takes and can run on this host."""
        detectors = self.detectors
        if not self.detectors_named and _has_tracks(takes):
            detectors = tuple(name for name, entry in DETECTORS.items() if entry.reads_tracks)
        return replace(self, detectors=runnable(detectors, progress))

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
                    (cameras[view].all_masks if cameras else ())
                    + self.masks.get(EVERY_VIEW, ())
                    + self.masks.get(view, ())
                ),
                privacy_masks=cameras[view].privacy_masks if cameras else (),
                aim=cameras[view].aim if cameras else 0,
            ).for_detectors(self.detectors, self.settings.preset)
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
    config = read_scene(site, scene)
    named = [detector] if isinstance(detector, str) else detector
    wanted = named or _usual_detectors(config, given.get("preset"))
    if unknown := [name for name in wanted if name not in DETECTORS]:
        raise InputError(f'there is no detector "{unknown[0]}": choose {" or ".join(DETECTORS)}.')
    detectors = tuple(name for name in DETECTORS if name in wanted)
    read = {option for name in detectors for option in DETECTORS[name].options}
    for name, entry in DETECTORS.items():
        if idle := [o for o in entry.options if o not in read and given.get(o) is not None]:
            raise InputError(f"only the {name} detector has {listed(idle)}. Leave that out.")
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
            detectors_named=bool(named),
        )
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        name = str(problem["loc"][0]) if problem["loc"] else "a setting"
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        raise InputError(f"{name} cannot be {given.get(name)}: {reason}.") from None


def _usual_detectors(scene: SceneConfig | None, preset: str | None) -> Sequence[str]:
    if scene:
        return scene.detectors
    # The published method is a single detector, and figures for it must be its own.
    return FIRST_DETECTOR if preset == "paper" else list(DETECTORS)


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


def read_scene(site: str | os.PathLike[str] | None, name: str | None) -> SceneConfig | None:
    if site is None:
        if name is not None:
            raise InputError("--scene names a scene of a site. Give the site's folder with --site.")
        return None
    path = Path(site)
    config = read_config(path if path.is_file() else Site(path).config_path)
    if name is None and len(config.scenes) != 1:
        raise InputError(f"choose one of the site's scenes with --scene: {listed(config.scenes)}.")
    return config.scene(next(iter(config.scenes)) if name is None else name)


def train_takes(takes: Sequence[Take], training: TrainingOptions, progress: Progress) -> Model:
    training = training.for_takes(takes, progress)
    recipes = training_recipes(takes, training)
    with TakeExtractor(progress) as extractor:
        described = list(extractor.describe(takes, recipes))
        with progress.stage("Learning"):
            return fit(described, recipes, training.detectors, training.settings, progress)


def training_recipes(takes: Sequence[Take], training: TrainingOptions) -> dict[str, Recipe]:
    """The recipe of each view, once it is clear that these takes can make a model."""
    views = scene_views(takes)
    seconds = sum(take.duration_s for take in takes)
    if seconds < MIN_TRAINING_S - 0.001:
        raise TooLittleFootageError(
            f"the training footage lasts {seconds:.1f} s in all, and at least "
            f"{MIN_TRAINING_S:.0f} s are needed.\n"
            "Give more takes, or longer ones: minutes are better than seconds."
        )
    mu = training.settings.mu
    if mu is not None and (len(mu) != len(views) or min(mu) < 0 or max(mu) == 0):
        raise InputError(
            f"mu is {', '.join(f'{weight:g}' for weight in mu)}, but the takes have "
            f"{counted(len(views), 'view')}: {listed(views)}.\n"
            "Give one weight for each, in that order: none negative, and not all 0."
        )
    return training.recipes(views)


def scene_views(takes: Sequence[Take]) -> list[str]:
    """The views of the fullest take, which the others may lack but not add to."""
    fullest = max(takes, key=lambda take: len(take.views))
    for take in takes:
        if take.views.keys() <= fullest.views.keys():
            continue
        if len(fullest.views) == 1:
            return [LONE_VIEW]
        raise InputError(
            f'take "{fullest.name}" has views {listed(fullest.views)}, but take "{take.name}" has '
            f"{listed(take.views)}.\nName each view's file after its camera, the same in every "
            "take, or choose the shared ones with --views."
        )
    return list(fullest.views)


def fit(
    described: Sequence[DescribedTake],
    recipes: Mapping[str, Recipe],
    detectors: Sequence[DetectorName],
    settings: TrainingSettings,
    progress: Progress | None = None,
) -> Model:
    """Train on the views that `recipes` names. Detectors share the budget, and may be left out."""
    share = settings.shared_among(detectors)
    takes = [TrainingTake(each.take.name, each.only(recipes).frames) for each in described]
    models = each_detector(detectors, lambda d: train_model(d, takes, recipes, share), progress)
    if settings.preset == "paper":
        return combine(list(models.values()))
    models = {
        name: _with_budget(each, settings.false_events_per_day) for name, each in models.items()
    }
    model = combine(list(models.values()))
    dated = [
        each for each in described if each.take.start_s is not None and not _has_tracks([each.take])
    ]
    footage = (part for each in dated for part in _normal_parts(each, recipes, model))
    week = train_week(footage, recipes) if _may_fill_an_hour(dated) else None
    stretches = (s for each in dated for view in each.unscored.values() for s in view)
    if week and progress and any(stretch.reason == "frozen" for stretch in stretches):
        progress.note("for what is usual at each hour, a frozen picture counts as an empty view.")
    return combine([*models.values(), week]) if week else model


def _with_budget(model: Any, events_per_day: float) -> Model:
    """Every detector's model is a dataclass."""
    noted: Model = replace(model, summary=replace(model.summary, budget_per_day=events_per_day))
    return noted


def _has_tracks(takes: Iterable[Take]) -> bool:
    return any(isinstance(view, TrackFile) for take in takes for view in take.views.values())


def _may_fill_an_hour(dated: Sequence[DescribedTake]) -> bool:
    """Three days need two midnights between their first instant and their last."""
    ends = [each.take.clock_at(at_s) for each in dated for at_s in (0, each.take.duration_s)]
    days = [end.toordinal() for end in ends if end]
    return max(days, default=0) - min(days, default=0) >= DAYS_NEEDED - 1


def _normal_parts(
    described: DescribedTake, recipes: Mapping[str, Recipe], model: Model
) -> Iterator[Iterable[FusedFrame]]:
    """The frames that training kept, and stillness where the picture was frozen.

    A recorder saves space on an empty room by repeating its picture, and that must count as empty.
    """
    take = described.take
    dropped = [each for each in model.summary.dropped if each.take == take.name]
    yield (
        frame
        for frame in described.only(recipes).frames()
        if not any(e.start_s - _LEAD_S <= frame.time_s <= e.end_s + _LEAD_S for e in dropped)
    )
    for view, own_name in zip(described.files, take.views, strict=True):
        for each in described.unscored.get(own_name, ()):
            if each.reason == "frozen" and view in recipes:
                still = np.zeros(recipes[view].motion_size, np.float16)
                yield (
                    FusedFrame(at_s, {view: Descriptor(at_s, still)}, take.clock_at(at_s))
                    for at_s in np.arange(each.start_s, each.end_s, 0.5).tolist()
                )


def summary_lines(model: Model, takes: Sequence[Take] = ()) -> list[str]:
    """The lines that `train` prints about what a model learned from."""
    summary, views = model.summary, list(model.recipes)
    detectors = [each.detector for each in members(model) if each.detector != ACTIVITY]
    lines = [
        f"Learned from {duration(summary.seconds)} of normal footage in "
        f"{counted(summary.takes, 'take')}: {counted(summary.frames, 'frame')}, "
        f"{duration(summary.moving_seconds)} with movement.",
        f"Detector{'s' * (len(detectors) > 1)}: {listed(detectors)}. "
        + (
            f"Views: {listed(views)}."
            if len(views) > 1
            else "One view, so it scans any single camera's footage."
        ),
    ]
    if masked := [view for view, recipe in model.recipes.items() if recipe.masks]:
        lines.append(f"Masks apply to {listed(masked)}.")
    lines += summary.notes
    rate = summary.vouched_events_per_day
    lines.append(
        "This much footage cannot confirm a false-alarm rate below "
        f"{f'{rate:,.0f}' if rate >= 10 else f'{rate:.2g}'} events a day."
    )
    if summary.dropped:
        lines.append("Left out as isolated and unusual (check that they were abnormal):")
    by_name = {take.name: take for take in takes}
    for each in summary.dropped:
        when = clock_phrase(by_name[each.take], each.start_s) if each.take in by_name else ""
        lines.append(f"  {each.take}  {clock(each.start_s)} to {clock(each.end_s)}{when}")
    return lines
