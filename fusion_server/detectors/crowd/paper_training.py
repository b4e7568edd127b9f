"""Training the published method."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import Indices, contiguous_folds
from fusion_server.detectors.crowd.fitting import (
    covering,
    fit_machine,
    spread_evenly,
    squared_distances,
)
from fusion_server.detectors.crowd.frames import Flags
from fusion_server.detectors.crowd.one_class import MAX_SUPPORT, OneClassModel
from fusion_server.detectors.crowd.paper import GROUPS, HeldOut, PaperModel, hofos
from fusion_server.detectors.crowd.sample import TrainingSample
from fusion_server.detectors.crowd.weights import chosen_mu, describe_machine
from fusion_server.domain.reports import TrainingSummary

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
    held_out = HeldOut(log_sums, present, frames.times_s, footage.steps_s, footage.weights)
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
