"""How long one of a tracker's boxes has stayed where it is."""

import numpy as np
from numpy.typing import NDArray

from edge_node.extractors.trajectories.causality import Floats

# In body lengths: how far someone who dwells may stray, how far the sides of a still box may, and
# how far from its owner a thing is put down.
_DWELL_RADIUS = 0.5
_STILL_RADIUS = 0.1
_REACH = 1.5
_SMALLER = 1.5
"""A thing is smaller than its owner by this factor at least."""


class Stay:
    def __init__(self, box: Floats, company: Floats, memory_s: float) -> None:
        """`box` is a track's first, and `company` the boxes that it appeared among."""
        self._first = box
        self._memory_s = memory_s
        lengths = (company[:, 2:] - company[:, :2]).max(axis=1)
        owners = lengths > _SMALLER * (box[2:] - box[:2]).max()
        owners &= _distances(box, company) < _REACH * lengths
        # How far it may settle from where it was put down. 0 for what was not, or has left.
        self._leash_px = _DWELL_RADIUS * float(lengths[owners].max(initial=0))
        self._times_s = np.empty(0)
        self._boxes = np.empty((0, 4))

    def add(self, time_s: float, box: Floats, body_px: float) -> tuple[float, float, float]:
        """How long it has kept its place, kept still, and lain where it was put down."""
        ago_s = time_s - np.append(self._times_s, time_s)
        boxes = np.vstack([self._boxes, box])
        strayed = _distances(box, boxes) > _DWELL_RADIUS * body_px
        arrived = _after_last(strayed | (ago_s > self._memory_s))
        stirred = np.abs(boxes - box).max(axis=1) > _STILL_RADIUS * body_px
        stilled = max(arrived, _after_last(stirred))
        self._times_s, self._boxes = time_s - ago_s[arrived:], boxes[arrived:]
        if self._leash_px and _distances(box, self._first[None])[0] > self._leash_px:
            self._leash_px = 0
        return ago_s[arrived], ago_s[stilled], ago_s[arrived] if self._leash_px else 0.0


def _distances(box: Floats, boxes: Floats) -> Floats:
    apart = boxes - box
    return np.asarray(np.hypot(apart[:, 0] + apart[:, 2], apart[:, 1] + apart[:, 3]) / 2)


def _after_last(flags: NDArray[np.bool_]) -> int:
    return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0
