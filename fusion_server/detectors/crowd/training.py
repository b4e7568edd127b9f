"""Training a crowd model on normal footage, with either preset."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import DAY_S, Indices, contiguous_folds
from fusion_server.detectors.crowd.default_training import train_default
from fusion_server.detectors.crowd.fitting import (
    chosen_mu,
    covering,
    describe_machine,
    fit_machine,
    spread_evenly,
    squared_distances,
)
from fusion_server.detectors.crowd.frames import Flags
from fusion_server.detectors.crowd.model import CrowdModel
from fusion_server.detectors.crowd.one_class import MAX_SUPPORT, OneClassModel
from fusion_server.detectors.crowd.paper import GROUPS, HeldOutSums, PaperModel, hofos
from fusion_server.detectors.crowd.sample import TrainingSample, sample_footage
from fusion_server.detectors.interfaces import MIN_TRAINING_S, TooLittleFootageError, TrainingTake
from fusion_server.domain.reports import TrainingSummary

_LEAST_MOVING_S = 2.0
_FIRST_FRAME_S = 0.3  # a take's first frames have no flow


def train(
    takes: Sequence[TrainingTake], recipes: Mapping[str, Recipe], settings: TrainingSettings
) -> CrowdModel:
    """Read each take once. Time grows with the footage's length, and memory does not."""
    footage, totals = sample_footage(takes, list(recipes))
    allowance_s = min(_FIRST_FRAME_S * len(takes), MIN_TRAINING_S / 4)
    if footage is None or totals.seconds + allowance_s < MIN_TRAINING_S:
        raise TooLittleFootageError(
            f"Training needs {MIN_TRAINING_S:.0f} s of footage in all, but got "
            f"{totals.seconds:.1f} s. Give it longer takes, or more of them."
        )
    if totals.moving_seconds < _LEAST_MOVING_S:
        raise TooLittleFootageError(
            f"Next to nothing moves in these {totals.seconds:.0f} s of footage, so there is no "
            "normal movement to learn. Train on footage with people in it."
        )
    supported = max(settings.false_events_per_day, DAY_S / totals.seconds)
    summary = TrainingSummary(
        len(takes), totals.frames, totals.seconds, totals.moving_seconds, supported
    )
    if settings.preset == "paper":
        return train_paper(footage, recipes, settings, summary)
    return train_default(footage, [take.name for take in takes], recipes, settings, summary)


_LEAST_SIGMA = 0.05


def train_paper(
    footage: TrainingSample,
    recipes: Mapping[str, Recipe],
    settings: TrainingSettings,
    summary: TrainingSummary,
) -> PaperModel:
    frames = footage.frames
    features, present = hofos(frames), frames.present
    seconds = footage.steps_s * footage.weights
    mu = chosen_mu(settings, list(recipes))
    if mu is None:
        mu = np.full(len(recipes), 1 / len(recipes))
    sigma = settings.sigma or _median_distance(features, present)

    def fit(rows: Indices) -> OneClassModel:
        rows = rows[covering(features[rows], seconds[rows], MAX_SUPPORT)]
        return fit_machine(features[rows], mu, sigma, GROUPS, settings)

    log_sums = np.zeros(present.shape)
    for learned, held in contiguous_folds(frames.times_s):
        log_sums[held] = fit(learned).log_sums(features[held], present[held])[..., 0]
    held_out = HeldOutSums(log_sums, present, frames.times_s, footage.steps_s, footage.weights)
    machine = fit(np.arange(len(footage)))
    notes = describe_machine(machine, list(recipes))
    return PaperModel(
        recipes, replace(summary, notes=notes), machine, held_out, settings.false_events_per_day
    )


def _median_distance(features: Plane, present: Flags) -> float:
    """Between two frames of one view, over all views. Still frames, with no HOFO, are left out."""
    squares = [np.zeros(0)]
    for view in range(features.shape[1]):
        moving = features[present[:, view] & features[:, view].any(axis=1), view]
        some = moving[spread_evenly(np.ones(len(moving)), MAX_SUPPORT)]
        squares.append(squared_distances(some)[np.triu_indices(len(some), 1)])
    pooled = np.concatenate(squares)
    return max(float(np.sqrt(np.median(pooled))) if len(pooled) else 0.0, _LEAST_SIGMA)
