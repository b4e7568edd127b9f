"""Training the behaviour detector: each view is learned, then its threshold is calibrated."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from common.config.training import TrainingSettings
from common.features import trajectories as layout
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from common.settings import Preset
from fusion_server.detectors.behaviour.baseline import (
    CUES,
    MOVING,
    STAYING,
    CueBaseline,
    learn_baseline,
    least_baseline,
)
from fusion_server.detectors.behaviour.features import AVERAGE_S, MEMORY_S, FeatureBatch, Indices
from fusion_server.detectors.behaviour.model import BehaviourModel
from fusion_server.detectors.behaviour.sample import ViewSample, sample_view
from fusion_server.detectors.behaviour.scorer import ViewModel
from fusion_server.detectors.behaviour.sparse import Floats, learn_dictionary, reconstruct
from fusion_server.detectors.behaviour.vocabulary import (
    WORDS,
    Codebook,
    Vocabulary,
    features_of,
    table_of,
    word_weights,
)
from fusion_server.detectors.calibration import (
    DAY_S,
    calibrate,
    contiguous_folds,
    isolated_outliers,
    sustained,
)
from fusion_server.detectors.interfaces import MIN_TRAINING_S, TooLittleFootageError, TrainingTake
from fusion_server.domain.events import HOLD_S, RELEASE
from fusion_server.domain.reports import Stretch, TrainingSummary

Flags = NDArray[np.bool_]

PRESETS: Mapping[Preset, Mapping[str, float]] = {
    "paper": dict.fromkeys(WORDS, 1.0),
    "default": dict.fromkeys(WORDS, 0.1) | dict.fromkeys(CUES, 1.0),
}
"""The weight of each block of words."""
PENALTY = 0.02
_FOLD_GAP_S = 2.0
_ATOMS = 64
_CONFIRMED_ATOMS = 16
_DICTIONARY_SAMPLES = 400
_CODEBOOK_SAMPLES = 4000
_HELD_OUT_QUANTILE = 0.98
_LEAST_RARITY = 0.25
_SMALLEST_SCALE = 0.01


class ViewTrainer:
    """The trainer of one view's codebooks, baseline and dictionary, from the `kept` reports."""

    def __init__(
        self, sample: ViewSample, recipe: BehaviourRecipe, blocks: Mapping[str, float], kept: Flags
    ) -> None:
        self._sample = sample
        self._recipe = recipe.model_copy(update={"from_tracks": sample.from_tracks})
        self._reports = reports = FeatureBatch(sample.reports, recipe.table_limits)
        self._ordinary = kept & ~sample.confirmed
        self.held_out = np.flatnonzero(self._ordinary)
        """The reports that `held_out_costs` are of."""
        self._folds = [
            (self._flags(self.held_out[learned]), self.held_out[held])
            for learned, held in contiguous_folds(
                reports.clocks_s[self.held_out], gap_s=_FOLD_GAP_S
            )
        ]
        self._drawn = _draw(sample.weights * self._ordinary, _CODEBOOK_SAMPLES)
        baseline, levels = self._learn_baseline()
        # The codebook of words that weigh nothing is learned from no rows.
        codebooks = {book: self._learn_codebook(book, kept & (book in blocks)) for book in WORDS}
        weights = word_weights(blocks, self._rarity(baseline))
        self.vocabulary = Vocabulary(sample.from_tracks, codebooks, baseline, weights)
        self._bags = self.vocabulary.join(self.vocabulary.counts(reports), levels)

    def model(self) -> ViewModel:
        """With a threshold of 1, so that its scores are costs."""
        atoms = self._learn_atoms(self._ordinary)
        confirmed = self._confirmed_bags()
        for _ in range(_CONFIRMED_ATOMS if confirmed.any() else 0):
            worst = confirmed[reconstruct(atoms, confirmed, PENALTY)[0].argmax()]
            atoms = np.vstack([atoms, worst / np.linalg.norm(worst)])
        return ViewModel(self._recipe, self.vocabulary, atoms, PENALTY, 1.0)

    def held_out_costs(self) -> Floats:
        """Each report's cost under a baseline and a dictionary that were learned without it."""
        costs = np.zeros(len(self._reports))
        for learned, held in self._folds:
            costs[held] = reconstruct(self._learn_atoms(learned), self._bags[held], PENALTY)[0]
        return costs[self.held_out]

    def confirmed_cost(self, model: ViewModel) -> float:
        return float(reconstruct(model.atoms, self._confirmed_bags(), PENALTY)[0].max(initial=0))

    def _confirmed_bags(self) -> Floats:
        return self._bags[self._sample.confirmed]

    def _flags(self, positions: Indices) -> Flags:
        return np.bincount(positions, minlength=len(self._reports)) > 0

    def _learn_baseline(self) -> tuple[CueBaseline, Floats]:
        """Also each report's levels, as they would be had it not been learned from."""
        reports, sample = self._reports, self._sample
        extent = np.ones(2)
        if sample.from_tracks:
            corners = [
                reports.rows[table].values[:, 2:4] for table in (layout.MOVERS, layout.STAYS)
            ]
            extent = np.vstack(corners).astype(float).max(axis=0, initial=1e-3)
        held_out = [
            (learn_baseline(reports, learned, sample.weights, extent), held)
            for learned, held in self._folds
        ]
        levels, excess_s = np.zeros((2, len(reports), len(CUES)))
        for baseline, held in held_out:
            levels[held] = baseline.levels(reports, highest_jolt=np.inf)[held]
            excess_s[held, STAYING] = baseline.excess_stays(reports)[held]
        # What footage that was not learned from often exceeds is too tight. Where people stop all
        # over the picture, a stop at one more place is not unusual.
        factors = np.quantile(levels[self._drawn, MOVING], _HELD_OUT_QUANTILE, axis=0).clip(min=1)
        least_s = np.quantile(excess_s[self._drawn, STAYING], _HELD_OUT_QUANTILE, axis=0)

        def finished(baseline: CueBaseline) -> CueBaseline:
            return baseline.widened(factors, least_s).allowing(reports, sample.confirmed)

        whole = finished(learn_baseline(reports, self._ordinary, sample.weights, extent))
        levels = whole.levels(reports)
        for baseline, held in held_out:
            levels[held] = finished(baseline).levels(reports)[held]
        return whole, levels

    def _rarity(self, baseline: CueBaseline) -> dict[str, float]:
        """Where someone is nearly always standing, standing says little."""
        stays = least_baseline(baseline.extent).excess_stays(self._reports)[self._drawn]
        rarity = (stays == 0).mean(axis=0).clip(min=_LEAST_RARITY)
        return dict(zip(layout.STAY_CUES, rarity.tolist(), strict=True))

    def _learn_codebook(self, book: str, kept: Flags) -> Codebook:
        rows = self._reports.rows[table_of(book, self._sample.from_tracks)].of(kept)
        drawn = np.unique(_draw(self._sample.weights[rows.report], _CODEBOOK_SAMPLES))
        features = features_of(book, rows.values[drawn])
        if not len(features):
            return Codebook(np.ones(features.shape[1]), np.zeros((1, features.shape[1])))
        scale = features.std(axis=0).clip(min=_SMALLEST_SCALE)
        words = min(WORDS[book], len(features))
        means = KMeans(words, init="random", n_init=1, max_iter=15, random_state=0)
        with warnings.catch_warnings():
            # Identical trajectories make fewer distinct words, which does no harm.
            warnings.simplefilter("ignore", ConvergenceWarning)
            return Codebook(scale, means.fit(features / scale).cluster_centers_)

    def _learn_atoms(self, learned: Flags) -> Floats:
        weights = self._sample.weights * learned * self._bags.any(axis=1)
        samples = self._bags[_draw(weights, _DICTIONARY_SAMPLES)]
        start = np.unique(samples[:: math.ceil(_DICTIONARY_SAMPLES / _ATOMS)], axis=0)
        atoms = learn_dictionary(samples, start, PENALTY * math.sqrt(len(samples)))
        # The usual amount of a cue is normal by definition, also if the footage never showed it.
        baseline = self.vocabulary.lone_cues(1.0)
        return np.vstack([atoms, baseline / np.linalg.norm(baseline, axis=1, keepdims=True)])


def _draw(weights: Floats, count: int) -> Indices:
    """`count` positions, evenly apart in cumulative weight. Nothing if no weight is above 0."""
    if not weights.any():
        return np.empty(0, np.intp)
    totals = weights.cumsum()
    return np.asarray(totals.searchsorted((np.arange(count) + 0.5) / count * totals[-1]))


MIN_MOVING_S = 5.0
_LEAST_ALARMING_HEIGHT = 2.0
"""However even the footage, it takes twice the usual stay or 4/3 of the usual movement."""
_LEAST_THRESHOLD = 1e-3
_MARGIN_BESIDE_CROWD = 2.0
_LEAST_MOVING_BESIDE_CROWD_S = 30.0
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
        sample = sample_view(takes, view)
        frames, seconds = sample.frames, max(seconds, sample.seconds)
        moving_seconds = max(moving_seconds, sample.moving_seconds)
        if sample.seconds < MIN_TRAINING_S - _START_S or sample.moving_seconds < MIN_MOVING_S:
            notes.append(f"View {view} is not scored: it showed too little movement to learn from.")
            continue
        # Any view may raise an event, so they share the budget.
        budget = settings.false_events_per_day / len(recipes)
        behaviour = recipe.behaviour or BehaviourRecipe()
        blocks, margin = _blocks_and_margin(settings, sample)
        views[view], outliers = _train_view(sample, behaviour, blocks, budget, margin)
        dropped += outliers
        least_seconds = min(least_seconds, sample.seconds)
        notes.append(f"View {view} has a dictionary of {len(views[view].atoms)} atoms.")
    if not views:
        raise TooLittleFootageError(
            f"The behaviour detector needs {MIN_TRAINING_S:.0f} s of footage with movement in "
            f"{MIN_MOVING_S:.0f} s of it, but this has {seconds:.1f} s with movement in "
            f"{moving_seconds:.1f} s. Give more footage in which people move about."
        )
    supported = max(settings.false_events_per_day, DAY_S / least_seconds)
    summary = TrainingSummary(
        len(takes), frames, seconds, moving_seconds, supported, tuple(dropped), tuple(notes)
    )
    trained = {
        view: Recipe(**dict(recipe) | {"behaviour": views[view].recipe})
        if view in views
        else recipe
        for view, recipe in recipes.items()
    }
    return BehaviourModel(trained, summary, views)


def _blocks_and_margin(
    settings: TrainingSettings, sample: ViewSample
) -> tuple[Mapping[str, float], float]:
    """The weight of each block of words, and the factor by which the threshold is raised.

    The crowd detector measures speed better, and raises for most sudden movement. Beside it, this
    detector would add mainly false events, so it keeps to what that one cannot see, and is surer.
    """
    blocks = PRESETS[settings.preset]
    if settings.preset == "paper" or "crowd" not in settings.trained_together:
        return blocks, 1.0
    # In a nearly empty view, the usual acceleration is that of noise, which any walker exceeds.
    is_empty = sample.moving_seconds < _LEAST_MOVING_BESIDE_CROWD_S
    left_out = layout.MOVER_CUES if is_empty else ("speed", "interaction")
    return {cue: blocks[cue] for cue in CUES if cue not in left_out}, _MARGIN_BESIDE_CROWD


def _train_view(
    sample: ViewSample,
    recipe: BehaviourRecipe,
    blocks: Mapping[str, float],
    events_per_day: float,
    margin: float,
) -> tuple[ViewModel, list[Stretch]]:
    if sample.confirmed.all():
        # With nothing else to learn from, confirmed footage is the ordinary footage too.
        sample = _doubled(sample)
    clocks_s = np.array([report.clock_s for report in sample.reports])
    kept = np.ones(len(clocks_s), bool)
    trainer = ViewTrainer(sample, recipe, blocks, kept)
    model, distances = trainer.model(), _held_out_distances(trainer, clocks_s)

    dropped = []
    times_s = clocks_s[trainer.held_out]
    active_s = sum(sample.reports[position].step_s for position in trainer.held_out)
    for start_s, end_s in isolated_outliers(distances, times_s, active_s, _least(model) ** 0.5):
        take = sample.takes[clocks_s.searchsorted(start_s)]
        within = np.flatnonzero((clocks_s >= start_s - AVERAGE_S) & (clocks_s <= end_s))
        first, last = sample.reports[within[0]], sample.reports[within[-1]]
        dropped.append(Stretch(take.name, first.time_s, last.time_s))
        kept[within] = sample.confirmed[within]
    if dropped:
        trainer = ViewTrainer(sample, recipe, blocks, kept)
        model, distances = trainer.model(), _held_out_distances(trainer, clocks_s)

    weights = sample.weights[trainer.held_out]
    seconds = sample.weighted_seconds / weights.mean()
    found = calibrate(distances, clocks_s[trainer.held_out], seconds, events_per_day, weights)
    threshold = margin * max(found.threshold**2, _least(model))
    threshold = max(threshold, trainer.confirmed_cost(model) / RELEASE)
    return replace(model, threshold=threshold), dropped


def _held_out_distances(trainer: ViewTrainer, clocks_s: Floats) -> Floats:
    """Costs are squares. Their roots have the exponential tail that calibration assumes."""
    return sustained(np.sqrt(trainer.held_out_costs()), clocks_s[trainer.held_out], HOLD_S)


def _least(model: ViewModel) -> float:
    bags = model.vocabulary.lone_cues(_LEAST_ALARMING_HEIGHT)
    return float(reconstruct(model.atoms, bags, model.penalty)[0].max(initial=_LEAST_THRESHOLD))


def _doubled(sample: ViewSample) -> ViewSample:
    later_s = sample.reports[-1].clock_s + 2 * MEMORY_S
    again = [replace(report, clock_s=report.clock_s + later_s) for report in sample.reports]
    return replace(
        sample,
        reports=sample.reports + again,
        takes=2 * sample.takes,
        weights=np.tile(sample.weights, 2),
        confirmed=np.append(~sample.confirmed, sample.confirmed),
    )
