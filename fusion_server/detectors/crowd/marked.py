"""Events that an operator marked false. They widen the baseline, but only for frames like them.

Widening it for all frames would let one false event that filled the picture hide every real one.
"""

from dataclasses import dataclass

import numpy as np

from common.features.descriptor import Numbers
from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, PEAKS
from common.runtime.compiled import Plane
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.excess import (
    DIRECTION,
    SCUFFLE,
    SPEED,
    ExcessFilter,
    MotionBaseline,
)
from fusion_server.detectors.crowd.frames import FrameBatch

PATTERN_SIZE = 3 * CELLS + DIRECTIONS
MAX_PATTERNS = 1000
"""For each view."""

_NOTICEABLE = 0.3
"""Frames with shorter features are normal as they are."""
_ALIKE = 0.7


def _spreading(count: int) -> Plane:
    return (np.eye(count) + (np.eye(count, k=1) + np.eye(count, k=-1)) / 2).astype(np.float32)


_TO_NEIGHBOURS = np.kron(_spreading(GRID_ROWS), _spreading(GRID_COLUMNS))


@dataclass(frozen=True, slots=True)
class MarkedBaseline:
    """A wider baseline for the frames that resemble events marked false."""

    baseline: MotionBaseline
    """Wide enough to take the marked events in."""
    patterns: Plane
    """Of their frames: (views, count, PATTERN_SIZE), with zeros to fill."""


def noticeable(features: Plane) -> np.ndarray:
    return np.asarray(np.einsum("...f,...f->...", features, features) > _NOTICEABLE**2)


def pattern_of(features: Plane, motion: Numbers) -> Plane:
    """Where one view's excess lies and which way it points, whatever its size: a unit vector."""
    velocities = motion[PEAKS].astype(np.float32).reshape(2, CELLS)
    field = velocities * (features[SPEED] / (np.hypot(*velocities) + 1e-9)) @ _TO_NEIGHBOURS
    pattern = np.concatenate([field.ravel() / 2, features[DIRECTION], features[SCUFFLE]])
    return np.asarray(pattern / (np.linalg.norm(pattern) + 1e-9), np.float32)


class MarkedExcessFilter:
    """An `ExcessFilter` that measures a frame like a marked one against the wider baseline."""

    def __init__(self, baseline: MotionBaseline, marked: MarkedBaseline) -> None:
        self._narrow, self._wide = ExcessFilter(baseline), ExcessFilter(marked.baseline)
        self._patterns = marked.patterns

    def of(self, frames: FrameBatch) -> Plane:
        features, wide = self._narrow.of(frames), self._wide.of(frames)
        for n, view in zip(*noticeable(features).nonzero(), strict=True):
            likeness = self._patterns[view] @ pattern_of(features[n, view], frames.motion[n, view])
            if likeness.max(initial=0) >= _ALIKE:
                features[n, view] = wide[n, view]
        return features
