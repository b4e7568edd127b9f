"""Held-out levels and a false-alarm budget to the default model's thresholds."""

import math

import numpy as np

from fusion_server.detectors.calibration import Values, calibrate, sustained, weighted_quantile
from fusion_server.detectors.crowd.frames import Flags
from fusion_server.detectors.crowd.levels import CusumAccumulator
from fusion_server.detectors.crowd.sample import TrainingSample
from fusion_server.domain.events import HOLD_S

FLOORS = (0.85, 0.9)
"""By speed and by direction, so that uniform footage gives no hair trigger. The first is two cells
at 1.8 times their envelope, or eight at 1.3. The second is 40% more of the width going one way."""
_CEILINGS = (2.0, 1.2)
"""A tail is extrapolated no higher: a crowd that runs must raise, however short the footage."""
_OVER_HIGHEST = 1.1
"""Where held-out footage itself passed the ceiling, the threshold is this much above it."""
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
