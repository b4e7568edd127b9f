"""Sparing a background model the pictures that show nothing new."""

import math

import cv2
import numpy as np

from edge_node.images.frames import Picture

_LONGEST_SKIP_S = 0.95
_NOISE = 6.0
"""Grey levels of a 4×4 mean. The background models ask for 8 or more."""


class StillnessGate:
    """A test of whether a picture shows the same as the last one that was let through.

    Slow movement adds up against that one until it passes. One picture a second always does.
    """

    def __init__(self) -> None:
        self._passed: Picture = np.zeros((0, 0), np.uint8)
        self._passed_s = -math.inf

    def passes(self, time_s: float, grey: Picture, *, always: bool = False) -> bool:
        small = grey
        for _ in range(2):
            halved = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            small = np.asarray(halved, np.uint8)
        is_same = (
            not always
            and 0 < time_s - self._passed_s < _LONGEST_SKIP_S
            and small.shape == self._passed.shape
            and cv2.norm(small, self._passed, cv2.NORM_INF) <= _NOISE
        )
        if not is_same:
            self._passed, self._passed_s = small, time_s
        return not is_same
