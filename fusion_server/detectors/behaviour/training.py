"""Training the behaviour detector: each view is learned, then its threshold is calibrated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from fusion_server.detectors.behaviour.features import MEMORY_S, SPELL_S
from fusion_server.detectors.behaviour.model import BehaviourModel
from fusion_server.detectors.behaviour.sample import ViewSample, record_view
from fusion_server.detectors.behaviour.scorer import ViewModel
from fusion_server.detectors.behaviour.sparse import Floats, reconstruct
from fusion_server.detectors.behaviour.view_trainer import PRESETS, ViewTrainer
from fusion_server.detectors.calibration import DAY_S, calibrate, isolated_outliers, sustained
from fusion_server.detectors.interfaces import MIN_TRAINING_S, TooLittleFootageError, TrainingTake
from fusion_server.domain.events import HOLD_S, RELEASE
from fusion_server.domain.reports import Stretch, TrainingSummary

MIN_MOVING_S = 5.0
_LEAST_ALARMING_HEIGHT = 2.0
"""However even the footage, it takes twice the usual stay or 4/3 of the usual movement."""
_LEAST_THRESHOLD = 1e-3
# Reports start a moment into a take, and the shortest footage that is allowed must pass.
_START_S = 0.5


def train(
    takes: Sequence[TrainingTake], recipes: Mapping[str, Recipe], settings: TrainingSettings
) -> BehaviourModel:
    """Reads the takes once for each view, so memory does not grow with the views."""
    views: dict[str, ViewModel] = {}
    dropped: list[Stretch] = []
    notes = []
    frames, seconds, moving_seconds, least_seconds = 0, 0.0, 0.0, np.inf
    for view, recipe in recipes.items():
        record = record_view(takes, view)
        frames, seconds = record.frames, max(seconds, record.seconds)
        moving_seconds = max(moving_seconds, record.moving_seconds)
        if record.seconds < MIN_TRAINING_S - _START_S or record.moving_seconds < MIN_MOVING_S:
            notes.append(f"View {view} is not judged: it showed too little movement to learn from.")
            continue
        # Any view may raise an event, so they share the budget.
        budget = settings.false_events_per_day / len(recipes)
        behaviour = recipe.behaviour or BehaviourRecipe()
        views[view], outliers = _train_view(record, behaviour, PRESETS[settings.preset], budget)
        dropped += outliers
        least_seconds = min(least_seconds, record.seconds)
        notes.append(f"View {view} has a dictionary of {len(views[view].atoms)} atoms.")
    if not views:
        raise TooLittleFootageError(
            f"The behaviour detector needs {MIN_TRAINING_S:.0f} s of footage with movement in "
            f"{MIN_MOVING_S:.0f} s of it, but this has {seconds:.1f} s with movement in "
            f"{moving_seconds:.1f} s. Give more footage in which people move about."
        )
    vouched = max(settings.false_events_per_day, DAY_S / least_seconds)
    summary = TrainingSummary(
        len(takes), frames, seconds, moving_seconds, vouched, tuple(dropped), tuple(notes)
    )
    trained = {
        view: Recipe(**dict(recipe) | {"behaviour": views[view].recipe})
        if view in views
        else recipe
        for view, recipe in recipes.items()
    }
    return BehaviourModel(trained, summary, views)


def _train_view(
    record: ViewSample, recipe: BehaviourRecipe, blocks: Mapping[str, float], events_per_day: float
) -> tuple[ViewModel, list[Stretch]]:
    if record.confirmed.all():
        # With nothing else to learn from, confirmed footage is the ordinary footage too.
        record = _doubled(record)
    clocks_s = np.array([report.clock_s for report in record.reports])
    kept = np.ones(len(clocks_s), bool)
    learner = ViewTrainer(record, recipe, blocks, kept)
    model, distances = learner.model(), _held_out_distances(learner, clocks_s)

    dropped = []
    times_s = clocks_s[learner.held_out]
    active_s = sum(record.reports[position].step_s for position in learner.held_out)
    for start_s, end_s in isolated_outliers(distances, times_s, active_s, _least(model) ** 0.5):
        take = record.takes[clocks_s.searchsorted(start_s)]
        within = np.flatnonzero((clocks_s >= start_s - SPELL_S) & (clocks_s <= end_s))
        first, last = record.reports[within[0]], record.reports[within[-1]]
        dropped.append(Stretch(take.name, first.time_s, last.time_s))
        kept[within] = record.confirmed[within]
    if dropped:
        learner = ViewTrainer(record, recipe, blocks, kept)
        model, distances = learner.model(), _held_out_distances(learner, clocks_s)

    weights = record.weights[learner.held_out]
    seconds = record.weighted_seconds / weights.mean()
    found = calibrate(distances, clocks_s[learner.held_out], seconds, events_per_day, weights)
    threshold = max(found.threshold**2, _least(model), learner.confirmed_cost(model) / RELEASE)
    return replace(model, threshold=threshold), dropped


def _held_out_distances(learner: ViewTrainer, clocks_s: Floats) -> Floats:
    """Costs are squares. Their roots have the exponential tail that calibration assumes."""
    return sustained(np.sqrt(learner.held_out_costs()), clocks_s[learner.held_out], HOLD_S)


def _least(model: ViewModel) -> float:
    bags = model.vocabulary.lone_cues(_LEAST_ALARMING_HEIGHT)
    return float(reconstruct(model.atoms, bags, model.penalty)[0].max(initial=_LEAST_THRESHOLD))


def _doubled(record: ViewSample) -> ViewSample:
    later_s = record.reports[-1].clock_s + 2 * MEMORY_S
    again = [replace(report, clock_s=report.clock_s + later_s) for report in record.reports]
    return replace(
        record,
        reports=record.reports + again,
        takes=2 * record.takes,
        weights=np.tile(record.weights, 2),
        confirmed=np.append(~record.confirmed, record.confirmed),
    )
