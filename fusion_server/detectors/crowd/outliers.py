"""Stretches of training footage that are unlike the rest: incidents, or rare normal things."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusion_server.detectors.calibration import Values, isolated_outliers, sustained
from fusion_server.detectors.crowd.baseline import (
    busy_surges,
    envelopes,
    fast_tallies,
    features_of,
    paces_of,
    surges_of,
    tallies_of,
)
from fusion_server.detectors.crowd.excess import DIRECTION, MotionBaseline
from fusion_server.detectors.crowd.frames import Flags
from fusion_server.detectors.crowd.sample import TrainingSample
from fusion_server.domain.events import HOLD_S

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
_MOST_STRETCHES = 2000


@dataclass(frozen=True, slots=True)
class Outliers:
    isolated: list[slice]
    """Frames to leave out."""
    recurring: list[slice]
    """Frames to learn, although they are rare."""


def lengths(footage: TrainingSample, usual: MotionBaseline) -> Values:
    """The length of each view's features, (frames, views)."""
    features = features_of(footage.frames, usual)
    return np.asarray(np.sqrt(np.einsum("nvf,nvf->nv", features, features)), np.float64)


def find_outliers(footage: TrainingSample) -> Outliers:
    if footage.steps_s.sum() < _SHORTEST_FOOTAGE_S:
        return Outliers([], [])
    usual, times_s = _usual_in_most_parts(footage), footage.frames.times_s
    levels = _levels(footage, usual)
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
        return Outliers([], [])
    recurs = _recurring(footage, stretches, usual)
    return Outliers(
        [stretch for stretch, again in zip(stretches, recurs, strict=True) if not again],
        [stretch for stretch, again in zip(stretches, recurs, strict=True) if again],
    )


def too_rare(
    stretches: Sequence[TrainingSample], tallies: Values, usual: MotionBaseline
) -> list[TrainingSample]:
    """Those recurring stretches that the envelope cannot be relied on to take in."""
    common = replace(usual, log_speeds=envelopes(tallies, usual.paces, _COMMON) + _HEADROOM)
    return [stretch for stretch in stretches if _levels(stretch, common).max() > 2 * _LEAST_LEVEL]


def _levels(footage: TrainingSample, usual: MotionBaseline) -> Values:
    return sustained(lengths(footage, usual).max(axis=1), footage.frames.times_s, HOLD_S)


def _usual_in_most_parts(footage: TrainingSample) -> MotionBaseline:
    """The median over parts of the footage, which an incident or two cannot move."""
    edges = np.linspace(0, len(footage), _PARTS + 1).astype(int)
    tallies = [tallies_of(footage[start:stop]) for start, stop in itertools.pairwise(edges)]
    paces = paces_of(np.sum(tallies, axis=0))
    speeds = np.array([envelopes(part, paces, _COMMON) + _HEADROOM for part in tallies])
    # A view that is missing from most parts is judged by those that have it.
    shown = np.array([part.any(axis=(1, 2, 3)) for part in tallies])
    shown |= ~shown.any(axis=0)
    medians = [np.median(speeds[shown[:, view], view], axis=0) for view in range(len(paces))]
    surges = busy_surges(surges_of(footage.frames, paces), footage.frames.present, footage.weights)
    return MotionBaseline(np.array(medians), surges, paces)


def _recurring(footage: TrainingSample, stretches: list[slice], usual: MotionBaseline) -> Flags:
    """Whether enough stretches move alike: in the same places and directions."""
    patterns = np.array([_pattern(footage[stretch], usual) for stretch in stretches])
    alike = patterns @ patterns.T >= _ALIKE
    counts = alike @ np.array([footage.weights[stretch].mean() for stretch in stretches])
    often = max(_RECURRENCES, float(footage.steps_s @ footage.weights) / _RECURS_EVERY_S)
    # A stretch that is much of its take was put there on purpose, so it need not be frequent.
    sizes = np.bincount(footage.takes, footage.weights)
    picked = [4 * footage.weights[s].sum() >= sizes[footage.takes[s.start]] for s in stretches]
    recurs = counts >= np.where(picked, _RECURRENCES, often)
    return np.asarray(alike[:, recurs].any(axis=1))


def _pattern(stretch: TrainingSample, usual: MotionBaseline) -> np.ndarray:
    places = np.sqrt(fast_tallies(stretch, usual).sum(axis=-1) / stretch.weights.mean())
    places += (np.roll(places, 1, axis=-1) + np.roll(places, -1, axis=-1)) / 2
    surges = np.sqrt(
        stretch.steps_s
        @ features_of(stretch.frames, usual)[..., DIRECTION].reshape(len(stretch), -1)
    )
    pattern = np.concatenate([places.ravel(), surges]).astype(np.float32)
    return np.asarray(pattern / (np.linalg.norm(pattern) + 1e-9))
