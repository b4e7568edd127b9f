"""The Python interface. `import viewfuse` offers these names, and loads them on first use."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

from common.errors import InputError
from common.features.recipe import MotionRecipe
from common.runtime.files import typed_path
from common.text import listed
from fusion_server.detectors.interfaces import Model
from fusion_server.models.model_file import load_model, save_model
from viewfuse.evaluation.dataset import open_dataset
from viewfuse.evaluation.measures import Evaluation, evaluate_dataset
from viewfuse.offline.describing import DescribedTake, TakeExtractor, runnable_part
from viewfuse.offline.descriptors import DescribedFrames, Descriptors
from viewfuse.offline.hours import with_hours
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import ScanList, check_views, scan_take
from viewfuse.offline.takes import GivenTake, GivenTakes, Start, Take, note_unused_fps, open_takes
from viewfuse.offline.training import TrainingOptions, choose_options, train_takes
from viewfuse.reviewing.page import check_folder, write_folder
from viewfuse.reviewing.result import Review, review_takes

PathLike = str | os.PathLike[str]


def describe(
    take: GivenTake,
    *,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    start: Start | Sequence[Start] | None = None,
    join: bool | None = None,
    progress: bool = False,
    **options: Any,
) -> dict[str, Descriptors]:
    """The numbers that each view's edge would send. `train` and `scan` take them as a take.

    The options are those of `train`.
    """
    shown, training = Progress(progress), choose_options(**options)
    opened = open_takes(take, fps=fps, views=views, start=start, join=join, progress=shown)
    if len(opened) != 1:
        raise InputError(f"describe takes one take, not {len(opened)}. Call it for each.")
    # The paper's preset needs every table, so these descriptors suit whatever is trained later.
    training = replace(training, settings=training.settings.model_copy(update={"preset": "paper"}))
    recipes = training.for_takes(opened, shown).recipes(list(opened[0].views))
    with TakeExtractor(shown) as extractor:
        (described,) = extractor.describe(opened, recipes)
        named = zip(described.files, opened[0].views, strict=True)
        return {view: _in_memory(described, view, own_name) for view, own_name in named}


def train(
    takes: GivenTakes,
    *,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    start: Start | Sequence[Start] | None = None,
    join: bool | None = None,
    progress: bool = False,
    **options: Any,
) -> Model:
    """Learn what is normal from one take or several.

    A take is a path as `viewfuse train` accepts it, an array of frames, a mapping from each view's
    name to either, or what `describe` returned.

    The options are `detector`, `preset`, `false_events_per_day`, `scorer`,
    `mu`, `nu`, `sigma`, `masks`, `site`, `scene`, `max_rate_hz` and `width_px`. `detector` is one
    name or a list of names; without it, every detector that suits the takes is used.
    """
    shown, training = Progress(progress), choose_options(**options)
    opened = open_takes(takes, fps=fps, views=views, start=start, join=join, progress=shown)
    note_unused_fps(opened, fps, shown)
    return train_takes(opened, _as_described(training, opened, options), shown)


def save(model: Model, path: PathLike) -> None:
    """Write a model for `load`, `viewfuse scan` and `viewfuse up`."""
    save_model(model, typed_path(path))


def load(path: PathLike) -> Model:
    return load_model(typed_path(path))


def scan(
    model: Model | PathLike,
    takes: GivenTakes,
    *,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    start: Start | Sequence[Start] | None = None,
    join: bool | None = None,
    closed: str | Sequence[str] | None = None,
    sensitivity: int | None = None,
    site: PathLike | None = None,
    scene: str | None = None,
    progress: bool = False,
) -> ScanList:
    """The scores and events of each take, in the order given.

    `closed` is periods such as `"mon-fri 19:00-06:00"`, and `sensitivity` runs from -5 to 5. A
    `site`'s `scene` gives both, with its zones.
    """
    shown = Progress(progress)
    loaded = runnable_part(load(model) if isinstance(model, str | os.PathLike) else model, shown)
    opened = open_takes(takes, fps=fps, views=views, start=start, join=join, progress=shown)
    note_unused_fps(opened, fps, shown)
    check_views(opened, list(loaded.recipes), "the model", shown)
    loaded = with_hours(loaded, opened, shown, closed, sensitivity, site, scene)
    with (
        TakeExtractor(shown) as extractor,
        closing(extractor.describe(opened, loaded.recipes)) as described,
    ):
        return ScanList(scan_take(loaded, each) for each in described)


def review(
    takes: GivenTakes,
    *,
    top: int = 10,
    model: Model | PathLike | None = None,
    out: PathLike | None = None,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    start: Start | Sequence[Start] | None = None,
    join: bool | None = None,
    cache: bool = True,
    progress: bool = False,
    **options: Any,
) -> Review:
    """The `top` most unusual moments, by a model or else by what is usual in these same takes.

    With `out`, that folder gets the page, the clips and `moments.json`. The options are those of
    `train`.
    """
    if model is not None and options:
        raise InputError(f"a model has its own settings. Leave out model, or {listed(options)}.")
    shown, training = Progress(progress), choose_options(**options)
    opened = open_takes(takes, fps=fps, views=views, start=start, join=join, progress=shown)
    note_unused_fps(opened, fps, shown)
    if out is not None:
        check_folder(typed_path(out), opened)
    loaded = load(model) if isinstance(model, str | os.PathLike) else model
    found = review_takes(
        opened, loaded or _as_described(training, opened, options), top, shown, cache
    )
    if out is not None:
        write_folder(found, typed_path(out), shown)
    return found


def evaluate(
    dataset: PathLike,
    *,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    join: bool | None = None,
    cache: bool = True,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Train on a data set's `train/`, and measure on its `test/`. Options are those of `train`."""
    shown, training = Progress(progress), choose_options(**options)
    opened = open_dataset(typed_path(dataset), fps, views, shown, join)
    return evaluate_dataset(opened, training, shown, cache=cache)


def _as_described(
    training: TrainingOptions, takes: Sequence[Take], options: Mapping[str, Any]
) -> TrainingOptions:
    """What the options leave open follows the first take, if `describe` returned that."""
    views = takes[0].views.items()
    described = {name: view.described for name, view in views if isinstance(view, DescribedFrames)}
    if not described or training.scene:
        return training
    first = next(iter(described.values()))
    open_fields = (name for name in MotionRecipe.model_fields if options.get(name) is None)
    motion = {name: getattr(first.recipe, name) for name in open_fields}
    masks = {name: each.recipe.masks for name, each in described.items() if each.recipe.masks}
    suited = tuple(name for name in training.detectors if name in first.detectors)
    return replace(
        training,
        detectors=training.detectors if training.detectors_named else suited,
        motion=training.motion.model_copy(update=motion),
        masks=training.masks or masks,
    )


def _in_memory(described: DescribedTake, view: str, own_name: str) -> Descriptors:
    take, file = described.take, described.files[view]
    rows, source = list(file), take.views[own_name]
    return Descriptors(
        frames=np.array([row.frame for row in rows], np.int64),
        times_s=np.array([row.time_s for row in rows], np.float64),
        motion=np.array([row.motion for row in rows], np.float32).reshape(
            len(rows), file.recipe.motion_size
        ),
        behaviour=[dict(row.tables or {}) for row in rows] if file.recipe.extractor_names else [],
        start=take.clock_at(0),
        after_cut=np.array([row.after_cut for row in rows], np.bool_),
        take=take.name,
        recipe=file.recipe,
        fps=source.fps,
        duration_s=source.duration_s,
        damaged=source.damaged,
        unscored=described.unscored.get(own_name, ()),
    )
