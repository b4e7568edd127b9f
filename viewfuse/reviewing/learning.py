"""Scoring a recording by what is usual in that same recording.

Two things would hide an incident. A model knows the footage that it learned, so the recording is
dealt into two folds and each is scored by the other's model. And incidents that are alike make each
other normal, so the suspect stretches are kept from both models: at first those with the most
movement, then those that the first models scored highest. Only so many stretches are kept out,
so that what keeps recurring, such as a train, is learned.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.settings import DetectorName
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.interfaces import (
    MIN_TRAINING_S,
    Model,
    TooLittleFootageError,
    TrainingTake,
)
from fusion_server.detectors.training import train_model
from fusion_server.domain.events import THRESHOLD, reason_of
from fusion_server.models.model_file import combine
from viewfuse.offline.progress import Advance, Progress
from viewfuse.reviewing.timeline import STEP_S, Flags, Timeline

MOST_SUSPECTS = 20
_BUSIEST_SHARE = 0.35
"""At first, this share of the time with movement is suspect."""
_MOST_SUSPECT_TIME = 0.5
_MOST_BUSY_MOVEMENT, _MOST_HIGH_MOVEMENT = 0.55, 0.8
"""The share of all movement that the suspects may hold, at first and then. Where a few people
cross an empty place they are all its movement, and some of them must be learned."""
_SAME_SUSPECT_S, _SUSPECT_MARGIN_S = 2.0, 1.0
_PEAK_SHARE = 0.4
_STAYS_DOWN_S = 20.0
_CALM, _LONGEST_ONSET_S = 0.25, 10.0
_BLOCKS, _SHORTEST_BLOCK_S, _LONGEST_BLOCK_S = 4, 10.0, 300.0
_ENOUGH_FOR_FOLDS_S = 120.0
"""With less that is not suspect, half of it would make a model that finds everything unusual."""
_MOST_LEARNED_S = 1800.0
"""For each fold, summed over the views. It bounds the time and the memory of training."""
_CLIP_S = 20.0
_FEWEST_CLIPS = 10
_MOST_REPEATS = 6


class SelfScorer:
    """The scorer of a timeline by models that it learns from that timeline's footage."""

    def __init__(
        self,
        timeline: Timeline,
        recipes: Mapping[str, Recipe],
        detectors: Sequence[DetectorName],
        settings: TrainingSettings,
    ) -> None:
        self._timeline, self._recipes = timeline, recipes
        self._detectors, self._settings = detectors, settings.shared_among(detectors)
        self._blocks = _blocks(timeline)
        self._folds = np.repeat(
            np.arange(len(self._blocks)) % 2, [rows.stop - rows.start for rows in self._blocks]
        )
        self.used: tuple[DetectorName, ...] = ()
        """The detectors that could learn from the recording."""

    def score(self, progress: Progress) -> None:
        timeline = self._timeline
        moving = timeline.movement[timeline.movement > 0]
        busy = float(np.quantile(moving, 1 - _BUSIEST_SHARE)) if len(moving) else math.inf
        with progress.stage("Learning what is usual", 2 * len(timeline)) as advance:
            levels = timeline.movement
            self._score_folds(self._suspects(levels, busy, _MOST_BUSY_MOVEMENT), levels, advance)
            levels = np.nan_to_num(timeline.scores)
            suspects = self._suspects(_suspicion(timeline, levels), THRESHOLD, _MOST_HIGH_MOVEMENT)
            if STEP_S * np.count_nonzero(~suspects) < _ENOUGH_FOR_FOLDS_S:
                self._score_whole(suspects, levels, advance)
            else:
                self._score_folds(suspects, levels, advance)

    def _score_whole(self, suspects: Flags, levels: Values, advance: Advance) -> None:
        """Score every row by one model of all but the suspects.

        That model knows the other rows, so those keep their held-out score if it is higher.
        """
        timeline = self._timeline
        namings = dict(timeline.namings)
        if model := self._model((~suspects, np.ones_like(suspects)), levels):
            for rows in timeline.rows_by_take():
                timeline.score(model, rows, advance)
        higher = ~suspects & (levels < THRESHOLD) & (levels > timeline.scores)
        for row in np.flatnonzero(higher).tolist():
            timeline.scores[row], timeline.namings[row] = levels[row], namings.get(row, [])

    def _score_folds(self, suspects: Flags, levels: Values, advance: Advance) -> None:
        """Score every row by models that learned neither it nor the suspects."""
        usual = ~suspects
        for fold in range(min(2, len(self._blocks))):
            # Where the other fold is too short or too empty, a model learns from this one too.
            choices = (usual & (self._folds != fold), usual, np.ones_like(usual))
            if model := self._model(choices, levels):
                for rows in self._blocks[fold::2]:
                    self._timeline.score(model, rows, advance)

    def _suspects(self, levels: Values, least: float, most_movement: float) -> Flags:
        """The stretches whose levels are highest, and at least this high."""
        timeline = self._timeline
        least = max(least, float(np.quantile(levels, 1 - _MOST_SUSPECT_TIME)))
        runs = timeline.runs((levels >= least) & (levels > levels.min()), _SAME_SUSPECT_S)
        suspects = np.zeros(len(timeline), np.bool_)
        allowed = most_movement * timeline.moving_cells.sum()
        for run in sorted(runs, key=lambda rows: -levels[rows].max())[:MOST_SUSPECTS]:
            # A run that holds too much movement must still not teach a model its peak.
            high = run.start + np.flatnonzero(levels[run] >= _PEAK_SHARE * levels[run].max())
            for part in (run, slice(int(high[0]), int(high[-1]) + 1)):
                rows = timeline.widened(part, _SUSPECT_MARGIN_S)
                cells = timeline.moving_cells[rows].sum()
                if cells <= allowed or not suspects.any():
                    suspects[rows] = True
                    allowed -= cells
                    break
        return suspects

    def _model(self, choices: Sequence[Flags], levels: Values) -> Model | None:
        """Each detector learns from the first choice of rows that is enough for it."""
        samples, models = [self._sample(rows, levels) for rows in choices], []
        for detector in self._detectors:
            for takes in samples:
                with suppress(TooLittleFootageError):
                    models.append(train_model(detector, takes, self._recipes, self._settings))
                    break
        self.used = tuple(model.detector for model in models)
        return combine(models) if models else None

    def _sample(self, chosen: Flags, levels: Values) -> list[TrainingTake]:
        """The chosen rows as takes: repeated if they are few, and some clips if they are many."""
        timeline = self._timeline
        runs = timeline.runs(chosen)
        seconds = STEP_S * sum(rows.stop - rows.start for rows in runs)
        most_s = max(_MOST_LEARNED_S / len(self._recipes), _FEWEST_CLIPS * _CLIP_S)
        if seconds <= most_s:
            repeats = min(math.ceil(1.5 * MIN_TRAINING_S / max(seconds, STEP_S)), _MOST_REPEATS)
            weighted = [(rows, 1.0) for rows in runs] * repeats
        else:
            weighted = self._clips(runs, levels, int(most_s / _CLIP_S))
        spans = ((timeline.span(rows), weight) for rows, weight in weighted)
        return [
            TrainingTake(footage.take.name, partial(footage.frames, start_s, end_s), weight)
            for (footage, start_s, end_s), weight in spans
        ]

    def _clips(
        self, runs: Sequence[slice], levels: Values, count: int
    ) -> list[tuple[slice, float]]:
        """A third of the clips have the highest levels, and the others stand for all the rest.

        Those others are evenly apart in time with movement, in which a still clip counts little.
        """
        size = round(_CLIP_S / STEP_S)
        clips = [
            slice(start, min(start + size, rows.stop))
            for rows in runs
            for start in range(rows.start, rows.stop, size)
        ]
        highest = np.argsort([-levels[rows].max() for rows in clips], kind="stable")[: count // 3]
        worths = np.array([0.1 + (self._timeline.movement[rows] > 0).mean() for rows in clips])
        worths[highest] = 0
        chances = np.minimum(worths * (count - len(highest)) / worths.sum(), 1)
        chances[highest] = 1
        drawn = np.diff(np.floor(chances.cumsum() + 0.5), prepend=0) > 0
        return [(clips[n], 1 / float(chances[n])) for n in np.flatnonzero(drawn)]


def _suspicion(timeline: Timeline, scores: Values) -> Values:
    """The first scores, raised to the threshold where a lower one is suspect too."""
    levels = scores.copy()
    # Someone who is down scores low, and soon nothing, if others lay there in the other fold.
    for row, namings in timeline.namings.items():
        if any(reason_of(naming.causes) == "person_down" for naming in namings):
            following = levels[row : timeline.widened(slice(row, row + 1), _STAYS_DOWN_S).stop]
            np.maximum(following, THRESHOLD, out=following)
    for rows in timeline.runs(levels >= THRESHOLD):
        # A left bag's score climbs for seconds, which would teach a model to wait longer.
        earliest = timeline.widened(rows, _LONGEST_ONSET_S).start
        calm = np.flatnonzero(scores[earliest : rows.start] < _CALM)
        onset = levels[earliest + (calm[-1] + 1 if len(calm) else 0) : rows.start]
        np.maximum(onset, THRESHOLD, out=onset)
    return levels


def _blocks(timeline: Timeline) -> list[slice]:
    """Runs of rows, each within one take, that are dealt into the folds in turn."""
    block_s = np.clip(len(timeline) * STEP_S / _BLOCKS, _SHORTEST_BLOCK_S, _LONGEST_BLOCK_S)
    blocks = []
    for rows in (np.r_[take] for take in timeline.rows_by_take()):
        parts = np.array_split(rows, max(1, round(len(rows) * STEP_S / block_s)))
        blocks += [slice(int(part[0]), int(part[-1]) + 1) for part in parts]
    return blocks
