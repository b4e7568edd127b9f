"""The Python interface. `import viewfuse` offers these names, and loads them on first use."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from common.features.descriptor import Numbers
from common.features.descriptor_file import DescriptorFile
from common.registry import FIRST_DETECTOR
from common.runtime.files import typed_path
from fusion_server.detectors.interfaces import Model
from fusion_server.models.model_file import load_model, save_model
from viewfuse.evaluation.dataset import open_dataset
from viewfuse.evaluation.measures import Evaluation, evaluate_dataset
from viewfuse.offline.describing import TakeExtractor, runnable_part
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import Scan, check_views, scan_take
from viewfuse.offline.takes import GivenTake, GivenTakes, Start, Take, note_unused_fps, open_takes
from viewfuse.offline.training import choose_options, train_takes

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Descriptors:
    """One view's descriptors, a row for each frame that was analysed."""

    frames: NDArray[np.int64]
    times_s: NDArray[np.float64]
    motion: NDArray[np.float32]
    """The crowd detector's numbers, shape (frames, numbers)."""
    behaviour: Sequence[dict[str, Numbers]]
    """The extractors' tables for each frame. Empty if the detectors read only `motion`."""
    start: datetime | None = None
    """The scene's local time at the take's time 0, if it is known."""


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
    """The numbers that each view's edge would send, by default for the crowd detector alone.

    The options are those of `train`.
    """
    options["detector"] = options.get("detector") or FIRST_DETECTOR
    shown, training = Progress(progress), choose_options(**options)
    opened = open_takes(take, fps=fps, views=views, start=start, join=join, progress=shown)
    if len(opened) != 1:
        raise InputError(f"describe takes one take, not {len(opened)}. Call it for each.")
    with TakeExtractor(shown) as extractor:
        (described,) = extractor.describe(opened, training.recipes(list(opened[0].views)))
        return {view: _in_memory(file, opened[0]) for view, file in described.files.items()}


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

    A take is a path as `viewfuse train` accepts it, an array of frames, or a mapping from each
    view's name to either. The options are `detector`, `preset`, `false_events_per_day`, `scorer`,
    `mu`, `nu`, `sigma`, `masks`, `site`, `scene`, `max_rate_hz` and `width_px`. `detector` is one
    name or a list of names; without it, every detector that suits the takes is used.
    """
    shown, training = Progress(progress), choose_options(**options)
    opened = open_takes(takes, fps=fps, views=views, start=start, join=join, progress=shown)
    note_unused_fps(opened, fps, shown)
    return train_takes(opened, training, shown)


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
    progress: bool = False,
) -> list[Scan]:
    """The scores and events of each take, in the order given."""
    shown = Progress(progress)
    loaded = runnable_part(load(model) if isinstance(model, str | os.PathLike) else model, shown)
    opened = open_takes(takes, fps=fps, views=views, start=start, join=join, progress=shown)
    note_unused_fps(opened, fps, shown)
    check_views(opened, list(loaded.recipes), "the model", shown)
    with (
        TakeExtractor(shown) as extractor,
        closing(extractor.describe(opened, loaded.recipes)) as described,
    ):
        return [scan_take(loaded, each) for each in described]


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


def _in_memory(file: DescriptorFile, take: Take) -> Descriptors:
    rows = list(file)
    return Descriptors(
        frames=np.array([row.frame for row in rows], np.int64),
        times_s=np.array([row.time_s for row in rows], np.float64),
        motion=np.array([row.motion for row in rows], np.float32).reshape(
            len(rows), file.recipe.motion_size
        ),
        behaviour=[dict(row.tables or {}) for row in rows] if file.recipe.extractor_names else [],
        start=take.clock_at(0),
    )
