"""Training the default crowd model, and setting its thresholds from held-out footage."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import Values, calibrate, sustained, weighted_quantile
from fusion_server.detectors.crowd.baseline import (
    AbruptnessEstimator,
    allowance,
    busy_surges,
    envelopes,
    features_of,
    find_outliers,
    histograms_of,
    lengths,
    paces_of,
    surges_of,
    too_rare,
    widest,
)
from fusion_server.detectors.crowd.default import DefaultModel
from fusion_server.detectors.crowd.excess import GROUPS, MotionBaseline
from fusion_server.detectors.crowd.fitting import (
    NEIGHBOURS,
    automatic_mu,
    chosen_mu,
    covering,
    describe_machine,
    fit_machine,
    spread_evenly,
    sway_of,
)
from fusion_server.detectors.crowd.frames import Flags
from fusion_server.detectors.crowd.levels import (
    CusumAccumulator,
    LevelFilter,
    distances,
    log_sums_at_rest,
)
from fusion_server.detectors.crowd.marked import (
    MAX_PATTERNS,
    PATTERN_SIZE,
    MarkedBaseline,
    noticeable,
    pattern_of,
)
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.detectors.crowd.sample import TrainingSample
from fusion_server.detectors.interfaces import MIN_TRAINING_S
from fusion_server.domain.events import HOLD_S
from fusion_server.domain.reports import Stretch, TrainingSummary

SIGMA = 0.5
"""The kernels' width. The features are logs of speed ratios, so one width serves every scene."""
_POINTS = 400
_FOLDS = 5
_LONGEST_BLOCK_S = 20.0
_GAP_S = 1.0


def train_default(
    footage: TrainingSample,
    take_names: Sequence[str],
    recipes: Mapping[str, Recipe],
    settings: TrainingSettings,
    summary: TrainingSummary,
) -> DefaultModel:
    views = list(recipes)
    mu = chosen_mu(settings, views)
    confirmed = footage[footage.confirmed]
    # Confirmed events are learned apart, and set neither envelope nor threshold.
    enough = footage.steps_s[~footage.confirmed].sum() >= MIN_TRAINING_S / 2
    ordinary = footage[~footage.confirmed] if len(confirmed) and enough else footage
    outliers = find_outliers(ordinary, sway_of(ordinary))
    dropped = tuple(_stretch(ordinary[rows], take_names) for rows in outliers.isolated)
    recurring = [ordinary[rows] for rows in outliers.recurring]
    if dropped:
        kept = np.ones(len(ordinary), np.bool_)
        kept[np.r_[tuple(outliers.isolated)]] = False
        ordinary = ordinary[kept]

    trainer = _FoldTrainer(ordinary, recurring, settings, mu)
    squares = np.zeros((*ordinary.frames.captured_s.shape, len(GROUPS)))
    for learned, held in _folds(ordinary):
        baseline, machine = trainer.learn(learned)
        frames = ordinary.frames[held]
        features = features_of(frames, baseline)
        squares[held] = distances(machine, log_sums_at_rest(machine), features, frames.present)
    baseline, machine = trainer.learn(np.ones(len(ordinary), np.bool_))
    levels = LevelFilter(machine).of(ordinary.frames, squares)
    thresholds, slack = set_thresholds(ordinary, levels, settings.false_events_per_day)

    notes = describe_machine(machine, views)
    if recurring:
        notes += (f"{len(recurring)} unusual stretches recur, so they were learned as normal.",)
    summary = replace(summary, dropped=dropped, notes=notes)
    marked = _mark(confirmed, baseline) if len(confirmed) else None
    return DefaultModel(recipes, summary, baseline, machine, thresholds, slack, marked)


def _mark(confirmed: TrainingSample, baseline: MotionBaseline) -> MarkedBaseline:
    features, motion = features_of(confirmed.frames, baseline), confirmed.frames.motion
    rows = [column.nonzero()[0] for column in noticeable(features).T]
    rows = [some[spread_evenly(np.ones(len(some)), MAX_PATTERNS)] for some in rows]
    patterns = np.zeros((len(rows), max(map(len, rows)), PATTERN_SIZE), np.float32)
    for view, some in enumerate(rows):
        for place, n in enumerate(some):
            patterns[view, place] = pattern_of(features[n, view], motion[n, view])
    return MarkedBaseline(widest(baseline, allowance(confirmed, baseline)), patterns)


class _FoldTrainer:
    """A trainer that learns an envelope and a machine from any part of the footage."""

    def __init__(
        self,
        footage: TrainingSample,
        recurring: Sequence[TrainingSample],
        settings: TrainingSettings,
        mu: Values | None,
    ) -> None:
        self._footage, self._settings = footage, settings
        self._histograms = histograms_of(footage)
        paces = paces_of(self._histograms)
        self._surges = surges_of(footage.frames, paces)
        surges = busy_surges(self._surges, footage.frames.present, footage.weights)
        sway = sway_of(footage)
        # A gust doubles the speed of foliage, and short footage has seen none.
        self._gusts = np.log1p(sway)[..., None]
        log_speeds = envelopes(self._histograms, paces) + self._gusts
        self._abruptness = AbruptnessEstimator(footage, log_speeds, sway)
        plain = MotionBaseline(log_speeds, surges, paces, self._abruptness.usual(slice(None)))
        rare = too_rare(recurring, self._histograms, plain)
        self._paces = paces
        self._allowances = [allowance(normal, plain) for normal in rare]
        if mu is None:
            sizes = lengths(footage, widest(plain, *self._allowances))
            spreads = weighted_quantile(sizes, 0.99, footage.weights)
            mu = automatic_mu(footage, np.maximum(spreads, FLOORS[0]))
        self._mu = mu

    def learn(self, rows: Flags) -> tuple[MotionBaseline, OneClassModel]:
        footage, paces = self._footage, self._paces
        histograms = np.maximum(self._histograms - histograms_of(footage[~rows]), 0)
        surges = busy_surges(
            self._surges[rows], footage.frames.present[rows], footage.weights[rows]
        )
        log_speeds = envelopes(histograms, paces) + self._gusts
        plain = MotionBaseline(log_speeds, surges, paces, self._abruptness.usual(rows))
        baseline = widest(plain, *self._allowances)
        points = self._points(rows, baseline)
        sigma = self._settings.sigma or SIGMA
        return baseline, fit_machine(points, self._mu, sigma, GROUPS, self._settings)

    def _points(self, rows: Flags, baseline: MotionBaseline) -> Plane:
        """A covering subset of the frames' features, and stillness, which is always normal."""
        footage = self._footage
        features = features_of(footage.frames, baseline, np.flatnonzero(rows))
        seconds = (footage.steps_s * footage.weights)[rows]
        still = np.zeros((NEIGHBOURS, *features.shape[1:]), np.float32)
        return np.concatenate([features[covering(features, seconds, _POINTS)], still])


def _folds(footage: TrainingSample) -> list[tuple[Flags, Flags]]:
    """Frames to learn from and frames to hold out, in contiguous blocks dealt out in turn.

    Were there just one block a fold, an activity that fills one take would look wholly new.
    """
    elapsed_s, times_s = np.cumsum(footage.steps_s), footage.frames.times_s
    count = _FOLDS * math.ceil(elapsed_s[-1] / _FOLDS / _LONGEST_BLOCK_S)
    blocks = np.minimum(elapsed_s / elapsed_s[-1] * count, count - 1).astype(int)
    earlier = blocks[np.searchsorted(times_s, times_s - _GAP_S)]
    later = blocks[np.searchsorted(times_s, times_s + _GAP_S, side="right") - 1]
    near = np.stack([earlier, blocks, later]) % _FOLDS
    folds = [((near != fold).all(axis=0), near[1] == fold) for fold in range(_FOLDS)]
    return [(learned, held) for learned, held in folds if learned.any() and held.any()]


def _stretch(footage: TrainingSample, take_names: Sequence[str]) -> Stretch:
    times_s = footage.take_times_s
    return Stretch(take_names[footage.takes[0]], float(times_s[0]), float(times_s[-1]))


FLOORS = (0.85, 0.9, 0.85)
"""For each kernel, so that uniform footage gives no hair trigger. Speed and scuffle need two cells
at 1.8 times what is usual, or eight at 1.3. Direction needs 40% more of the width going one way."""
_CEILINGS = (2.0, 1.2, 1.2)
"""A tail is extrapolated no higher: a crowd that runs must raise, however short the footage."""
_OVER_HIGHEST = 1.4
"""The ceiling is at least this much above the highest level of the held-out footage."""
_HORIZON_S = 1800.0
"""Short footage is extrapolated to one false event in this long."""
_SHARED = 0.9
"""What most views needed, any may need: no threshold is below this share of their median."""

_BUSY, _OVER_BUSY = 0.8, 0.3
_SLACKS = (0.5, 0.9)
_ROUNDS = 20


def set_thresholds(
    footage: TrainingSample, levels: Values, events_per_day: float
) -> tuple[Values, float]:
    """The thresholds of each view and of their fusion, and the slack of the evidence."""
    present = footage.frames.present
    shown = np.column_stack([present, present.any(axis=1)]).T
    thresholds = np.empty(levels.shape[1:])
    for channel, group in np.ndindex(*thresholds.shape):
        rare, highest = _tail(footage, levels[:, channel, group], shown[channel], events_per_day)
        ceiling = max(_CEILINGS[group], _OVER_HIGHEST * highest)
        thresholds[channel, group] = max(min(rare, ceiling), FLOORS[group])
    alone = thresholds[:-1]
    np.maximum(alone, _SHARED * np.median(alone, axis=0), out=alone)

    # Evidence must not add up at the level of an ordinary busy moment.
    busy = weighted_quantile((levels / thresholds).max(axis=(1, 2)), _BUSY, footage.weights)
    slack = float(np.clip(busy + _OVER_BUSY, *_SLACKS))

    # Each threshold keeps to the budget alone. Now all of them do together, with the evidence.
    for _ in range(_ROUNDS):
        scores = CusumAccumulator(thresholds, slack).of(footage.frames, levels)[:, -1]
        level = min(_tail(footage, scores, shown[-1], events_per_day))
        if level < 1:
            break
        thresholds *= max(math.sqrt(level), 1.01)
    return thresholds, slack


def _tail(
    footage: TrainingSample, scores: Values, rows: Flags, events_per_day: float
) -> tuple[float, float]:
    """The level that the budget allows, and the highest that was sustained."""
    seconds = float(footage.steps_s[rows].sum())
    if not seconds:
        return 0.0, 0.0
    times_s = footage.frames.times_s[rows]
    held = sustained(scores[rows], times_s, HOLD_S)
    found = calibrate(held, times_s, seconds, events_per_day, footage.weights[rows], _HORIZON_S)
    return found.threshold, float(held.max())
