"""The machine's decisions, frame by frame, to a score over time."""

import math

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.excess import FEATURES, GROUPS
from fusion_server.detectors.crowd.frames import ABSENT_S, GAP_S, Flags, FrameBatch
from fusion_server.detectors.crowd.one_class import OneClassModel

_SMOOTHING_S = 0.07
_INSIDE_SHARE, _MOST_INSIDE = 0.1, 0.3
"""The machine gives 0 to all that lies inside its boundary. This share of the features' squared
length, up to this length, keeps such frames in order, and is far from any threshold."""
_GAIN_PER_S = 0.8
_DRAIN_PER_S = 0.1
_MOST_EVIDENCE = 0.7
"""Below the level at which an event ends, so evidence alone keeps none open."""


def distances(machine: OneClassModel, at_rest: Values, features: Plane, present: Flags) -> Values:
    """How far outside normal each view's kernels put each frame, squared: (frames, views, groups).

    It is 2σ² ln(decision on a still picture / decision on this frame), which for a single support
    vector at rest would be the squared length of the features.
    """
    squares = machine.log_sums(features, present)
    _from_log_sums(squares, at_rest, features, present, machine.edges, 2 * machine.sigma**2)
    return squares


def log_sums_at_rest(machine: OneClassModel) -> Values:
    views = len(machine.mu)
    still = np.zeros((1, views, FEATURES), np.float32)
    return np.asarray(machine.log_sums(still, np.ones((1, views), np.bool_))[0])


class LevelFilter:
    """A filter that smooths each view's distances, and fuses them as the multikernel sum does."""

    def __init__(self, machine: OneClassModel) -> None:
        shares = machine.mu[:, None] * np.exp(log_sums_at_rest(machine)) + 1e-12
        self._shares = shares / shares.sum(axis=0)
        self._width = 2 * machine.sigma**2
        self._smoothed = np.zeros((len(machine.mu), len(GROUPS)))
        self._last_s = np.full(len(machine.mu), ABSENT_S)

    def of(self, frames: FrameBatch, squares: Values) -> Values:
        """The level of each view and then of their fusion: (frames, views + 1, groups)."""
        count, views, groups = squares.shape
        levels = np.zeros((count, views + 1, groups))
        _levels(
            squares,
            frames.captured_s,
            frames.after_cut,
            self._shares,
            self._width,
            self._smoothed,
            self._last_s,
            levels,
        )
        return levels


class CusumAccumulator:
    """A bounded CUSUM, which turns levels into scores. A small excess that lasts adds up."""

    def __init__(self, thresholds: Values, slack: float) -> None:
        self._thresholds, self._slack = thresholds, slack
        self._sums = np.zeros(len(thresholds))
        self._last_s = np.full(1, ABSENT_S)

    def of(self, frames: FrameBatch, levels: Values) -> Values:
        """The score of each view and then of the scene: (frames, views + 1)."""
        scores = np.zeros(levels.shape[:2])
        _scores(
            levels,
            frames.times_s,
            frames.captured_s,
            frames.after_cut,
            self._thresholds,
            self._slack,
            self._sums,
            self._last_s,
            scores,
        )
        return scores


@kernel
def _from_log_sums(
    sums: Values,
    at_rest: Values,
    features: Plane,
    present: Flags,
    edges: NDArray[np.int64],
    width: float,
) -> None:
    for n in range(len(sums)):
        for view in range(sums.shape[1]):
            for group in range(sums.shape[2] if present[n, view] else 0):
                length = 0.0
                for value in features[n, view, edges[group] : edges[group + 1]]:
                    length += value * value
                outside = max(width * (at_rest[view, group] - sums[n, view, group]), 0)
                sums[n, view, group] = outside + _INSIDE_SHARE * min(length, _MOST_INSIDE)


@kernel
def _levels(
    squares: Values,
    captured_s: Values,
    after_cut: Flags,
    shares: Values,
    width: float,
    smoothed: Values,
    last_s: Values,
    levels: Values,
) -> None:
    count, views, groups = squares.shape
    for n in range(count):
        for view in range(views):
            step_s = captured_s[n, view] - last_s[view]
            if (
                captured_s[n, view] == ABSENT_S
                or after_cut[n, view]
                or not -1e-4 <= step_s <= GAP_S
            ):
                rate = 1.0
            else:
                rate = 1 - math.exp(-step_s / _SMOOTHING_S)
            last_s[view] = captured_s[n, view]
            for group in range(groups):
                smoothed[view, group] += rate * (squares[n, view, group] - smoothed[view, group])
                levels[n, view, group] = math.sqrt(max(smoothed[view, group], 0))
        # A missing view counts as calm. So no subset of views scores above the whole, and a view
        # that leaves or returns raises nothing.
        for group in range(groups):
            least, total = smoothed[0, group], 0.0
            for view in range(views):
                least = min(least, smoothed[view, group])
            for view in range(views):
                total += shares[view, group] * math.exp((least - smoothed[view, group]) / width)
            levels[n, views, group] = math.sqrt(max(least - width * math.log(total), 0))


@kernel
def _scores(
    levels: Values,
    times_s: Values,
    captured_s: Values,
    after_cut: Flags,
    thresholds: Values,
    slack: float,
    sums: Values,
    last_s: Values,
    scores: Values,
) -> None:
    count, channels, groups = levels.shape
    for n in range(count):
        step_s = times_s[n] - last_s[0]
        last_s[0] = times_s[n]
        broken = not 0 <= step_s <= GAP_S
        highest, continues = 0.0, False
        for channel in range(channels):
            level = 0.0
            for group in range(groups):
                level = max(level, levels[n, channel, group] / thresholds[channel, group])
            highest = max(highest, level)
            if channel < channels - 1:
                goes_on = captured_s[n, channel] != ABSENT_S and not after_cut[n, channel]
                continues |= goes_on
            else:
                level, goes_on = highest, continues
            if broken or not goes_on:
                sums[channel] = 0
            else:
                over = level - slack
                gained = step_s * (over * _GAIN_PER_S if over > 0 else -_DRAIN_PER_S)
                sums[channel] = min(max(sums[channel] + gained, 0), _MOST_EVIDENCE)
            scores[n, channel] = math.hypot(level, sums[channel])
