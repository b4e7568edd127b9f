"""From scores of held-out normal footage to a threshold. All detectors calibrate this way.

Samples lie on one rising clock, `times_s`, on which takes follow each other with a gap.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Indices = NDArray[np.intp]

DAY_S = 86_400.0
PEAK_SPACING_S = 3.0
"""High scores closer together than this are one event."""
MAX_EXTRAPOLATION = 5.0
"""A threshold is never set for more than this many times the footage it rests on."""

_ENOUGH_S = 3600.0
_TAIL_PEAKS = 12
_FEWEST_PEAKS = 6
_MAX_DROPPED_SHARE = 0.02


@dataclass(frozen=True, slots=True)
class Calibration:
    """A threshold, and the rate of false events that the footage supports for it."""

    threshold: float
    vouched_events_per_day: float
    """The budget, or one event in the length of the footage if that is more."""


def contiguous_folds(
    times_s: Values, count: int = 4, gap_s: float = 2.0
) -> list[tuple[Indices, Indices]]:
    """For each block of time: the samples to learn from, and the samples to hold out.

    Neighbouring frames are near copies, so a random split would leak. So would the `gap_s` on
    either side of a block, which is left out.
    """
    folds = []
    for held in np.array_split(np.arange(len(times_s)), count):
        if len(held):
            apart = (times_s < times_s[held[0]] - gap_s) | (times_s > times_s[held[-1]] + gap_s)
            if apart.any():
                folds.append((np.flatnonzero(apart), held))
    return folds


def weighted_quantile(values: NDArray[Any], share: float, weights: Values) -> NDArray[Any]:
    """Along the first axis."""
    return np.asarray(np.quantile(values, share, axis=0, weights=weights, method="inverted_cdf"))


def sustained(scores: Values, times_s: Values, hold_s: float) -> Values:
    """The level that each score and all those of the `hold_s` before it stay at or above."""
    first = np.maximum(np.searchsorted(times_s, times_s - hold_s + 0.005, side="right") - 1, 0)
    here = np.arange(len(scores))
    levels = scores
    for back in range(1, int((here - first).max(initial=0)) + 1):
        levels = np.minimum(levels, scores[np.maximum(here - back, first)])
    return levels


def peaks(scores: Values, times_s: Values, spacing_s: float = PEAK_SPACING_S) -> Indices:
    """The samples that top everything in their own and the adjacent intervals, highest first."""
    if not len(scores):
        return np.zeros(0, np.intp)
    intervals = np.floor((times_s - times_s[0]) / spacing_s)
    starts = np.flatnonzero(np.diff(intervals, prepend=-1))
    highest = np.repeat(np.maximum.reduceat(scores, starts), np.diff(starts, append=len(scores)))
    tops = np.flatnonzero(scores == highest)
    tops = tops[np.diff(intervals[tops], prepend=-1) > 0]
    adjacent, rises = np.diff(intervals[tops]) == 1, np.diff(scores[tops]) > 0
    beaten = np.append(adjacent & rises, False) | np.insert(adjacent & ~rises, 0, False)
    tops = tops[~beaten]
    return np.asarray(tops[np.argsort(-scores[tops], kind="stable")])


def calibrate(
    scores: Values,
    times_s: Values,
    seconds: float,
    events_per_day: float,
    weights: Values | None = None,
    horizon_s: float = 0.0,
) -> Calibration:
    """The threshold that held-out scores exceed `events_per_day` times a day.

    `seconds` is the length of the footage, and `weights` how many seconds each of its seconds
    stands for. Where it holds too few events to count, the highest peaks are taken to have an
    exponential tail, which is followed for a short way only: to `MAX_EXTRAPOLATION` times the
    footage, or to `horizon_s` if that is longer.
    """
    tops = peaks(scores, times_s)
    heights = scores[tops]
    counts = np.cumsum(np.ones(len(tops)) if weights is None else weights[tops])
    mean_weight = 1.0 if weights is None else float(weights.mean())
    allowed = events_per_day * seconds * mean_weight / DAY_S
    supported = max(events_per_day, DAY_S / seconds)
    tail = min(_TAIL_PEAKS, math.ceil(len(tops) / 2), len(tops) - 1)
    if tail < 1:
        return Calibration(float(heights.max(initial=0.0)), supported)
    if allowed >= counts[tail]:
        return Calibration(float(np.interp(allowed, counts, heights)), supported)
    scale = float(heights[:tail].mean() - heights[tail])
    allowed = max(allowed, counts[tail] / (tail + 1) / max(MAX_EXTRAPOLATION, horizon_s / seconds))
    threshold = heights[tail] + scale * math.log(counts[tail] / allowed)
    # Whatever the tail says, the footage itself keeps to the budget.
    seen = heights[np.searchsorted(counts, allowed, side="right")]
    return Calibration(float(max(threshold, seen)), supported)


def budget_gain(events_per_day: float, seconds: float) -> float:
    """The factor by which a budget multiplies the scores of a model of this much footage.

    Short footage gives one threshold for every rate that is too low for it to count. There, scores
    rise by 12% for each tenfold budget instead. One event a day changes nothing, and the effect
    fades as footage grows, since `calibrate` then follows the budget itself.
    """
    enough_s = _ENOUGH_S if events_per_day >= 1 else DAY_S / events_per_day / MAX_EXTRAPOLATION
    return float(events_per_day ** (0.05 * max(1 - seconds / enough_s, 0.0)))


def isolated_outliers(
    scores: Values,
    times_s: Values,
    seconds: float,
    least: float = 0.0,
    weights: Values | None = None,
) -> list[tuple[float, float]]:
    """The starts and ends of the few stretches that stand far above all other held-out scores.

    What recurs is learned from the other folds, so it does not score high when held out. A
    stretch stands out if it doubles `least`, and the tail of the peaks below it cannot reach it.
    Together the stretches cover 2% of the footage at most.
    """
    tops = peaks(scores, times_s)
    step_s = seconds / max(len(scores), 1)
    weights = np.ones(len(scores)) if weights is None else weights
    baseline = (
        float(weighted_quantile(scores, 1 - _MAX_DROPPED_SHARE, weights)) if len(scores) else 0.0
    )
    rest = scores[tops][scores[tops] <= baseline]
    if len(rest) < _FEWEST_PEAKS:
        return []
    tail = min(_TAIL_PEAKS, len(rest) // 2)
    scale = float(rest[:tail].mean() - rest[tail])
    fence = max(2 * least, 2 * baseline, baseline + scale * math.log(100 * len(tops)))
    high = np.flatnonzero(scores > max(baseline, least))
    runs = np.split(high, np.flatnonzero(np.diff(times_s[high]) > max(2 * step_s, 1.0)) + 1)
    return [
        (float(times_s[run[0]]), float(times_s[run[-1]]))
        for run in runs
        if len(run) and scores[run].max() > fence
    ]
