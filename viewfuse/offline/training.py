"""Training a model on takes, and summarising what it learned from."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import Recipe
from common.settings import DetectorName
from common.text import clock, counted, duration, listed
from fusion_server.detectors.interfaces import (
    MIN_TRAINING_S,
    Model,
    TooLittleFootageError,
    TrainingTake,
)
from fusion_server.detectors.training import train_model
from fusion_server.models.combined import combine
from viewfuse.offline.describing import DescribedTake, TakeExtractor, each_detector, runnable
from viewfuse.offline.options import TrainingOptions
from viewfuse.offline.progress import Progress
from viewfuse.offline.scan_output import clock_phrase
from viewfuse.offline.takes import LONE_VIEW, Take


def train_takes(takes: Sequence[Take], training: TrainingOptions, progress: Progress) -> Model:
    training = replace(training, detectors=runnable(training.detectors, progress))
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
    """Train on the views that `recipes` names. Of several detectors, some may be left out."""
    takes = [TrainingTake(each.take.name, each.only(recipes).frames) for each in described]
    models = each_detector(detectors, lambda d: train_model(d, takes, recipes, settings), progress)
    return combine(list(models.values()))


def summary_lines(model: Model, takes: Sequence[Take] = ()) -> list[str]:
    """The lines that `train` prints about what a model learned from."""
    summary, views = model.summary, list(model.recipes)
    lines = [
        f"Learned from {duration(summary.seconds)} of normal footage in "
        f"{counted(summary.takes, 'take')}: {counted(summary.frames, 'frame')}, "
        f"{duration(summary.moving_seconds)} with movement.",
        f"Detector: {model.detector}. "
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
