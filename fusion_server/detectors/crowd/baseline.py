"""Learning each view's baseline, and finding the stretches of training footage that exceed it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, PEAKS
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import (
    DAY_S,
    Indices,
    Values,
    isolated_outliers,
    sustained,
    weighted_quantile,
)
from fusion_server.detectors.crowd import envelope
from fusion_server.detectors.crowd.envelope import DIRECTIONS, HISTOGRAM_SHAPE
from fusion_server.detectors.crowd.excess import (
    DIRECTION,
    FEATURES,
    NO_SCUFFLES,
    SPEED,
    ExcessFilter,
    MotionBaseline,
    excess_of_ratio,
    surge_shares,
)
from fusion_server.detectors.crowd.frames import Flags, FrameBatch
from fusion_server.detectors.crowd.sample import TrainingSample
from fusion_server.detectors.crowd.scuffle import AbruptnessFilter
from fusion_server.domain.events import HOLD_S

_BATCH = 2048
_BUSY = 0.98
_LEAST_SURGE = 0.05
_LIVELY = 0.995
"""The quantile of the most abrupt cell, over the frames in which one exceeds `_NOTICEABLE`."""
_NOTICEABLE = 0.025
_MARGIN = 0.06
"""Added to it, since footage of steady walkers does not show how people stop and turn."""
_ENOUGH_LIVELY_S = 10.0
_PRESUMED_LIVELY = 0.2
"""A view with less such footage leans on the liveliest view, or on this typical quantile."""
_CELL_SHARE = 0.68
"""A scuffle covers about nine cells, so each needs only this share of the most abrupt one's."""
_ALLOWANCE = 1.25
"""What is known to be normal may come again this much faster."""


def histograms_of(footage: TrainingSample) -> Values:
    """Seconds of movement by view, cell, direction and speed."""
    motion, seconds = footage.frames.motion, footage.steps_s * footage.weights
    histograms = np.zeros((motion.shape[1], *HISTOGRAM_SHAPE))
    for rows in _batches(len(footage)):
        for view, counts in enumerate(histograms):
            envelope.add_to_histograms(motion[rows, view].astype(np.float32), seconds[rows], counts)
    return histograms


def envelopes(histograms: Values, paces: Plane, share: float = envelope.SHARE) -> Plane:
    return np.array(
        [
            envelope.log_envelope(counts, math.log(pace), share)
            for counts, pace in zip(histograms, paces, strict=True)
        ]
    )


def paces_of(histograms: Values) -> Plane:
    """Each view's typical speed. One with little movement leans on the scene's."""
    scene = envelope.log_pace(histograms)
    own = np.array([envelope.log_pace(counts) for counts in histograms])
    seconds = histograms.sum(axis=(1, 2, 3))
    trust = seconds / (seconds + 10)
    return np.asarray(np.exp(trust * own + (1 - trust) * scene), np.float32)


def surges_of(frames: FrameBatch, paces: Plane) -> Plane:
    """The share of the width that moves each way, (frames, views, directions), or 0 if less."""
    views = len(paces)
    nothing = MotionBaseline(
        np.zeros((views, CELLS, DIRECTIONS), np.float32),
        np.zeros((views, DIRECTIONS), np.float32),
        paces,
        _no_scuffles(views),
    )
    excess = ExcessFilter(nothing)
    return np.concatenate(
        [
            surge_shares(excess.of(frames[rows])[..., DIRECTION])
            for rows in _batches(len(frames.times_s))
        ]
    )


def busy_surges(surges: Plane, present: Flags, weights: Values) -> Plane:
    """The surges that only the busiest moments exceed."""
    busy = np.full(surges.shape[1:], _LEAST_SURGE, np.float32)
    for view, rows in enumerate(present.T):
        if rows.any():
            level = weighted_quantile(surges[rows, view], _BUSY, weights[rows])
            np.maximum(busy[view], level, out=busy[view])
    return busy


def _no_scuffles(views: int) -> Plane:
    return np.full((views, CELLS), NO_SCUFFLES, np.float32)


class AbruptnessEstimator:
    """An estimator of each cell's usual abruptness, from any part of the footage.

    Each view has one share of the envelope, which stands in for the size of a body at each place.
    """

    def __init__(self, footage: TrainingSample, log_speeds: Plane, sway: Plane) -> None:
        grid = log_speeds.mean(axis=-1).reshape(-1, GRID_ROWS, GRID_COLUMNS)
        padded = np.pad(grid, ((0, 0), (1, 1), (1, 1)), mode="edge")
        about = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
        self._scales = np.exp(about.mean(axis=(3, 4))).reshape(-1, CELLS) * (1 + sway)
        batches = _abruptness(footage, log_speeds)
        self._highest = np.concatenate([(each / self._scales).max(axis=2) for each in batches])
        self._weights, self._seconds = footage.weights, footage.steps_s * footage.weights

    def usual(self, rows: Flags | slice) -> Plane:
        lively, weights = np.zeros((len(self._scales), 1)), self._weights[rows]
        for view, highest in enumerate(self._highest[rows].T):
            if (moves := highest > _NOTICEABLE).any():
                lively[view] = weighted_quantile(highest[moves], _LIVELY, weights[moves])
        seconds = self._seconds[rows] @ (self._highest[rows] > _NOTICEABLE)
        doubt = np.maximum(1 - seconds / _ENOUGH_LIVELY_S, 0)[:, None]
        lively += doubt * (max(lively.max(), _PRESUMED_LIVELY) - lively)
        return np.asarray(self._scales * _CELL_SHARE * (lively + _MARGIN), np.float32)


def _abruptness(footage: TrainingSample, log_speeds: Plane) -> Iterator[Plane]:
    abruptness = AbruptnessFilter(log_speeds)
    return (abruptness.of(footage.frames[rows]) for rows in _batches(len(footage)))


def features_of(frames: FrameBatch, baseline: MotionBaseline, rows: Indices | None = None) -> Plane:
    """Of all the frames, or of some as if the others were not there."""
    rows = np.arange(len(frames.times_s)) if rows is None else rows
    excess = ExcessFilter(baseline)
    features = np.empty((len(rows), len(baseline.paces), FEATURES), np.float32)
    for batch in _batches(len(rows)):
        features[batch] = excess.of(frames[rows[batch]])
    return features


def fast_histograms(footage: TrainingSample, baseline: MotionBaseline) -> Values:
    """The histograms of only what comes near the envelope or exceeds it."""
    fast = features_of(footage.frames, baseline)[..., SPEED] > excess_of_ratio(1 / _ALLOWANCE)
    motion = footage.frames.motion.copy()
    motion[..., PEAKS] *= np.tile(fast, 2)
    return histograms_of(replace(footage, frames=replace(footage.frames, motion=motion)))


def allowance(normal: TrainingSample, baseline: MotionBaseline) -> MotionBaseline:
    """What would take in this footage, in only its places and directions."""
    fastest = envelope.log_fastest(fast_histograms(normal, baseline)) + np.float32(
        math.log(_ALLOWANCE)
    )
    # A speed is compared with the directions on either side of it.
    beside = [np.roll(fastest, turn, axis=-1) for turn in (-1, 0, 1)]
    surges = surges_of(normal.frames, baseline.paces).max(axis=0)
    log_speeds = np.maximum.reduce([baseline.log_speeds, *beside])
    highest = np.max([each.max(axis=0) for each in _abruptness(normal, log_speeds)], axis=0)
    return MotionBaseline(np.maximum.reduce(beside), surges, baseline.paces, _ALLOWANCE * highest)


def widest(baseline: MotionBaseline, *others: MotionBaseline) -> MotionBaseline:
    return MotionBaseline(
        np.maximum.reduce([each.log_speeds for each in (baseline, *others)]),
        np.maximum.reduce([each.surges for each in (baseline, *others)]),
        baseline.paces,
        np.maximum.reduce([each.abruptness for each in (baseline, *others)]),
    )


def _batches(count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))


_PARTS = 5
# Outliers are sought against a lower quantile than the envelope's. Otherwise something that the
# envelope barely takes in would go unnoticed here, and then look wholly new in a held-out fold.
_COMMON = 0.7
_HEADROOM = 0.25
_SHORTEST_FOOTAGE_S = 60.0
_LEAST_LEVEL = 0.9
_MARGIN_S = 1.0
_ALIKE = 0.6
_RECURRENCES = 3
_RECURS_EVERY_S = 600.0
_RECURS_A_DAY = 10
"""This many are enough in long footage, most of which may be night."""
_MOST_STRETCHES = 2000


@dataclass(frozen=True, slots=True)
class OutlyingStretches:
    """The stretches of training footage that are unlike the rest."""

    isolated: list[slice]
    """Frames to leave out."""
    recurring: list[slice]
    """Frames to learn, although they are rare."""


def lengths(footage: TrainingSample, baseline: MotionBaseline) -> Values:
    """The length of each view's features, (frames, views)."""
    features = features_of(footage.frames, baseline)
    return np.asarray(np.sqrt(np.einsum("nvf,nvf->nv", features, features)), np.float64)


def find_outliers(footage: TrainingSample, sway: Plane) -> OutlyingStretches:
    if footage.steps_s.sum() < _SHORTEST_FOOTAGE_S:
        return OutlyingStretches([], [])
    baseline, times_s = _median_baseline(footage, sway), footage.frames.times_s
    levels = _levels(footage, baseline)
    spans = isolated_outliers(
        levels, times_s, float(footage.steps_s.sum()), _LEAST_LEVEL, footage.weights
    )
    stretches: list[slice] = []
    for start_s, end_s in spans[:_MOST_STRETCHES]:
        first, stop = np.searchsorted(times_s, [start_s - _MARGIN_S, end_s + _MARGIN_S]).tolist()
        if (
            stretches
            and first <= stretches[-1].stop
            and footage.takes[first] == footage.takes[stretches[-1].start]
        ):
            first = stretches.pop().start
        stretches.append(slice(first, stop))
    if not stretches:
        return OutlyingStretches([], [])
    recurs = _recurring(footage, stretches, baseline)
    return OutlyingStretches(
        [stretch for stretch, again in zip(stretches, recurs, strict=True) if not again],
        [stretch for stretch, again in zip(stretches, recurs, strict=True) if again],
    )


def too_rare(
    stretches: Sequence[TrainingSample], histograms: Values, baseline: MotionBaseline
) -> list[TrainingSample]:
    """Those recurring stretches that the envelope cannot be relied on to take in."""
    common = replace(
        baseline, log_speeds=envelopes(histograms, baseline.paces, _COMMON) + _HEADROOM
    )
    return [stretch for stretch in stretches if _levels(stretch, common).max() > 2 * _LEAST_LEVEL]


def _levels(footage: TrainingSample, baseline: MotionBaseline) -> Values:
    return sustained(lengths(footage, baseline).max(axis=1), footage.frames.times_s, HOLD_S)


def _median_baseline(footage: TrainingSample, sway: Plane) -> MotionBaseline:
    """The median over parts of the footage, which an incident or two cannot move."""
    edges = np.linspace(0, len(footage), _PARTS + 1).astype(int)
    parts = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    histograms = [histograms_of(footage[part]) for part in parts]
    paces = paces_of(np.sum(histograms, axis=0))
    speeds = np.array([envelopes(part, paces, _COMMON) + _HEADROOM for part in histograms])
    # A view that is missing from most parts is measured by those that have it.
    shown = np.array([part.any(axis=(1, 2, 3)) for part in histograms])
    shown |= ~shown.any(axis=0)

    def median(values: Plane) -> Plane:
        return np.array([np.median(values[rows, v], axis=0) for v, rows in enumerate(shown.T)])

    surges = busy_surges(surges_of(footage.frames, paces), footage.frames.present, footage.weights)
    log_speeds = median(speeds)
    estimator = AbruptnessEstimator(footage, log_speeds, sway)
    abruptness = median(np.array([estimator.usual(part) for part in parts]))
    return MotionBaseline(log_speeds, surges, paces, abruptness)


def _recurring(footage: TrainingSample, stretches: list[slice], baseline: MotionBaseline) -> Flags:
    """Whether enough stretches move alike: in the same places and directions."""
    patterns = np.array([_pattern(footage[stretch], baseline) for stretch in stretches])
    alike = patterns @ patterns.T >= _ALIKE
    counts = alike @ np.array([footage.weights[stretch].mean() for stretch in stretches])
    seconds = float(footage.steps_s @ footage.weights)
    daily = _RECURS_A_DAY * max(seconds / DAY_S, 1)
    often = max(_RECURRENCES, min(seconds / _RECURS_EVERY_S, daily))
    # A stretch that is much of its take was put there on purpose, so it need not be frequent.
    sizes = np.bincount(footage.takes, footage.weights)
    picked = [4 * footage.weights[s].sum() >= sizes[footage.takes[s.start]] for s in stretches]
    recurs = counts >= np.where(picked, _RECURRENCES, often)
    return np.asarray(alike[:, recurs].any(axis=1))


def _pattern(stretch: TrainingSample, baseline: MotionBaseline) -> np.ndarray:
    places = np.sqrt(fast_histograms(stretch, baseline).sum(axis=-1) / stretch.weights.mean())
    places += (np.roll(places, 1, axis=-1) + np.roll(places, -1, axis=-1)) / 2
    surges = np.sqrt(
        stretch.steps_s
        @ features_of(stretch.frames, baseline)[..., DIRECTION].reshape(len(stretch), -1)
    )
    pattern = np.concatenate([places.ravel(), surges]).astype(np.float32)
    return np.asarray(pattern / (np.linalg.norm(pattern) + 1e-9))
