"""Learning one view's codebooks, usual amounts and dictionary from its record."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from common.features import trajectories as layout
from common.features.trajectories import BehaviourRecipe
from common.settings import Preset
from fusion_server.detectors.behaviour.baseline import (
    CUES,
    MOVING,
    STAYING,
    CueBaseline,
    learn_usual,
    least_usual,
)
from fusion_server.detectors.behaviour.codebooks import WORDS, Codebook, features_of, table_of
from fusion_server.detectors.behaviour.features import FeatureBatch, Indices
from fusion_server.detectors.behaviour.sample import ViewSample
from fusion_server.detectors.behaviour.scorer import ViewModel
from fusion_server.detectors.behaviour.sparse import Floats, learn_dictionary, reconstruct
from fusion_server.detectors.behaviour.vocabulary import Vocabulary, word_weights
from fusion_server.detectors.calibration import contiguous_folds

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
    """Learns from the `kept` reports of a record."""

    def __init__(
        self, record: ViewSample, recipe: BehaviourRecipe, blocks: Mapping[str, float], kept: Flags
    ) -> None:
        self._record = record
        self._recipe = recipe.model_copy(update={"from_tracks": record.from_tracks})
        self._reports = reports = FeatureBatch(record.reports, recipe.table_limits)
        self._ordinary = kept & ~record.confirmed
        self.held_out = np.flatnonzero(self._ordinary)
        """The reports that `held_out_costs` are of."""
        self._folds = [
            (self._flags(self.held_out[learned]), self.held_out[held])
            for learned, held in contiguous_folds(
                reports.clocks_s[self.held_out], gap_s=_FOLD_GAP_S
            )
        ]
        self._drawn = _draw(record.weights * self._ordinary, _CODEBOOK_SAMPLES)
        usual, levels = self._learn_usual()
        codebooks = {book: self._learn_codebook(book, kept) for book in WORDS}
        weights = word_weights(blocks, self._rarity(usual))
        self.vocabulary = Vocabulary(record.from_tracks, codebooks, usual, weights)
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
        """Each report's cost under usual amounts and a dictionary that were learned without it."""
        costs = np.zeros(len(self._reports))
        for learned, held in self._folds:
            costs[held] = reconstruct(self._learn_atoms(learned), self._bags[held], PENALTY)[0]
        return costs[self.held_out]

    def confirmed_cost(self, model: ViewModel) -> float:
        return float(reconstruct(model.atoms, self._confirmed_bags(), PENALTY)[0].max(initial=0))

    def _confirmed_bags(self) -> Floats:
        return self._bags[self._record.confirmed]

    def _flags(self, positions: Indices) -> Flags:
        return np.bincount(positions, minlength=len(self._reports)) > 0

    def _learn_usual(self) -> tuple[CueBaseline, Floats]:
        """Also each report's levels, as they would be had it not been learned from."""
        reports, record = self._reports, self._record
        extent = np.ones(2)
        if record.from_tracks:
            corners = [
                reports.rows[table].values[:, 2:4] for table in (layout.MOVERS, layout.STAYS)
            ]
            extent = np.vstack(corners).astype(float).max(axis=0, initial=1e-3)
        held_out = [
            (learn_usual(reports, learned, record.weights, extent), held)
            for learned, held in self._folds
        ]
        levels, excess_s = np.zeros((2, len(reports), len(CUES)))
        for usual, held in held_out:
            levels[held] = usual.levels(reports, highest_jolt=np.inf)[held]
            excess_s[held, STAYING] = usual.excess_stays(reports)[held]
        # What footage that was not learned from often exceeds is too tight. Where people stop all
        # over the picture, a stop at one more place is no news.
        factors = np.quantile(levels[self._drawn, MOVING], _HELD_OUT_QUANTILE, axis=0).clip(min=1)
        least_s = np.quantile(excess_s[self._drawn, STAYING], _HELD_OUT_QUANTILE, axis=0)

        def finished(usual: CueBaseline) -> CueBaseline:
            return usual.widened(factors, least_s).allowing(reports, record.confirmed)

        whole = finished(learn_usual(reports, self._ordinary, record.weights, extent))
        levels = whole.levels(reports)
        for usual, held in held_out:
            levels[held] = finished(usual).levels(reports)[held]
        return whole, levels

    def _rarity(self, usual: CueBaseline) -> dict[str, float]:
        """Where someone is nearly always standing, standing says little."""
        stays = least_usual(usual.extent).excess_stays(self._reports)[self._drawn]
        rarity = (stays == 0).mean(axis=0).clip(min=_LEAST_RARITY)
        return dict(zip(layout.STAY_CUES, rarity.tolist(), strict=True))

    def _learn_codebook(self, book: str, kept: Flags) -> Codebook:
        rows = self._reports.rows[table_of(book, self._record.from_tracks)].of(kept)
        drawn = np.unique(_draw(self._record.weights[rows.report], _CODEBOOK_SAMPLES))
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
        weights = self._record.weights * learned * self._bags.any(axis=1)
        samples = self._bags[_draw(weights, _DICTIONARY_SAMPLES)]
        start = np.unique(samples[:: math.ceil(_DICTIONARY_SAMPLES / _ATOMS)], axis=0)
        atoms = learn_dictionary(samples, start, PENALTY * math.sqrt(len(samples)))
        # The usual amount of a cue is normal by definition, also if the footage never showed it.
        usual = self.vocabulary.lone_cues(1.0)
        return np.vstack([atoms, usual / np.linalg.norm(usual, axis=1, keepdims=True)])


def _draw(weights: Floats, count: int) -> Indices:
    """`count` positions, evenly apart in cumulative weight. Nothing if no weight is above 0."""
    if not weights.any():
        return np.empty(0, np.intp)
    totals = weights.cumsum()
    return np.asarray(totals.searchsorted((np.arange(count) + 0.5) / count * totals[-1]))
