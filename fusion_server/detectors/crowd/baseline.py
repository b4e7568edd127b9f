"""Learning what is usual in each view: the speed envelope and the surges."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from common.features.motion import CELLS, PEAKS
from common.runtime.compiled import Plane
from fusion_server.detectors.calibration import Indices, Values, weighted_quantile
from fusion_server.detectors.crowd import envelope
from fusion_server.detectors.crowd.envelope import DIRECTIONS, TALLY_SHAPE
from fusion_server.detectors.crowd.excess import (
    DIRECTION,
    FEATURES,
    SPEED,
    Excess,
    MotionBaseline,
    excess_of_ratio,
    surge_shares,
)
from fusion_server.detectors.crowd.frames import Flags, FrameBatch
from fusion_server.detectors.crowd.sample import TrainingSample

_BATCH = 2048
_BUSY = 0.98
_LEAST_SURGE = 0.05
_OVER_PACE = 0.3
"""The log of how far the envelope is taken to lie above the pace, where nothing else is known."""
_ALLOWANCE = 1.25
"""What is known to be normal may come again this much faster."""


def tallies_of(footage: TrainingSample) -> Values:
    """Seconds of movement by view, cell, direction and speed."""
    motion, seconds = footage.frames.motion, footage.steps_s * footage.weights
    tallies = np.zeros((motion.shape[1], *TALLY_SHAPE))
    for rows in _batches(len(footage)):
        for view, counts in enumerate(tallies):
            envelope.tally(motion[rows, view].astype(np.float32), seconds[rows], counts)
    return tallies


def envelopes(tallies: Values, paces: Plane, share: float = envelope.SHARE) -> Plane:
    return np.array(
        [
            envelope.log_envelope(counts, math.log(pace) + _OVER_PACE, share)
            for counts, pace in zip(tallies, paces, strict=True)
        ]
    )


def paces_of(tallies: Values) -> Plane:
    """Each view's typical speed. One with little movement leans on the scene's."""
    scene = envelope.log_pace(tallies)
    own = np.array([envelope.log_pace(counts) for counts in tallies])
    seconds = tallies.sum(axis=(1, 2, 3))
    trust = seconds / (seconds + 10)
    return np.asarray(np.exp(trust * own + (1 - trust) * scene), np.float32)


def surges_of(frames: FrameBatch, paces: Plane) -> Plane:
    """The share of the width that moves each way, (frames, views, directions), or 0 if less."""
    views = len(paces)
    nothing = MotionBaseline(
        np.zeros((views, CELLS, DIRECTIONS), np.float32),
        np.zeros((views, DIRECTIONS), np.float32),
        paces,
    )
    excess = Excess(nothing)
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


def features_of(frames: FrameBatch, usual: MotionBaseline, rows: Indices | None = None) -> Plane:
    """Of all the frames, or of some as if the others were not there."""
    rows = np.arange(len(frames.times_s)) if rows is None else rows
    excess = Excess(usual)
    features = np.empty((len(rows), len(usual.paces), FEATURES), np.float32)
    for batch in _batches(len(rows)):
        features[batch] = excess.of(frames[rows[batch]])
    return features


def fast_tallies(footage: TrainingSample, usual: MotionBaseline) -> Values:
    """The tallies of only what comes near the envelope or exceeds it."""
    fast = features_of(footage.frames, usual)[..., SPEED] > excess_of_ratio(1 / _ALLOWANCE)
    motion = footage.frames.motion.copy()
    motion[..., PEAKS] *= np.tile(fast, 2)
    return tallies_of(replace(footage, frames=replace(footage.frames, motion=motion)))


def allowance(normal: TrainingSample, usual: MotionBaseline) -> MotionBaseline:
    """What would take in this footage, in only its places and directions."""
    fastest = envelope.log_fastest(fast_tallies(normal, usual)) + np.float32(math.log(_ALLOWANCE))
    # A speed is compared with the directions on either side of it.
    beside = [np.roll(fastest, turn, axis=-1) for turn in (-1, 0, 1)]
    surges = surges_of(normal.frames, usual.paces).max(axis=0)
    return MotionBaseline(np.maximum.reduce(beside), surges, usual.paces)


def widest(usual: MotionBaseline, *others: MotionBaseline) -> MotionBaseline:
    return MotionBaseline(
        np.maximum.reduce([each.log_speeds for each in (usual, *others)]),
        np.maximum.reduce([each.surges for each in (usual, *others)]),
        usual.paces,
    )


def _batches(count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))
