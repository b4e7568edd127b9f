"""Descriptors to the kernels' inputs: by how much movement exceeds what is usual.

Every feature is one-sided. Stillness, a quieter scene and ordinary walking all lie near zero.
"""

import math
from dataclasses import dataclass

import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, PEAKS
from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.envelope import COSINES, DIRECTIONS, SINES
from fusion_server.detectors.crowd.frames import ABSENT_S, GAP_S, Flags, FrameBatch
from fusion_server.detectors.crowd.scuffle import AbruptnessFilter

SPEED, DIRECTION = slice(0, CELLS), slice(CELLS, CELLS + DIRECTIONS)
SCUFFLE = slice(DIRECTION.stop, DIRECTION.stop + CELLS)
GROUPS = (SPEED, DIRECTION, SCUFFLE)
FEATURES = SCUFFLE.stop
NO_SCUFFLES = 1e3
"""A usual abruptness that nothing reaches."""

_SHARPNESS = 6
"""A speed feature is ln(1 + ratio^p) / p: about ln(ratio) above 1, and soon nothing below it."""
_UNCONFIRMED = 0.8
"""After a cut there is no frame before, so this share of a frame is taken as confirmed."""
_SURGE_S = 0.5
_SURGE_GAIN = 1.6
"""Brings direction features to the scale of speed features, so that one σ serves both."""
_BAND_ROWS = 3.0
_MOST_RATIO = 20.0
_X, _Y = PEAKS.start, PEAKS.start + CELLS


@dataclass(frozen=True, slots=True)
class MotionBaseline:
    """The normal motion of each view."""

    log_speeds: Plane
    """The envelope, (views, cells, directions)."""
    surges: Plane
    """The share of the picture's width that moves each way at busy moments, (views, directions)."""
    paces: Plane
    """A typical walker's speed, (views,)."""
    abruptness: Plane
    """What only the liveliest moments exceed, in widths a second, (views, cells)."""


@kernel
def excess_of_ratio(ratio: float) -> float:
    """The speed feature of a cell that moves at this multiple of its envelope."""
    return math.log1p(ratio**_SHARPNESS) / _SHARPNESS


def surge_shares(features: Plane) -> Plane:
    """Direction features as shares of the picture's width."""
    return features / np.float32(_SURGE_GAIN)


class ExcessFilter:
    """A filter that turns one stream of fused frames into their excess over a baseline."""

    def __init__(self, baseline: MotionBaseline) -> None:
        views = len(baseline.paces)
        self._baseline = baseline
        self._last_s = np.full(views, ABSENT_S)
        self._memory = np.zeros((views, 3, DIRECTION.stop), np.float32)
        self._abruptness = AbruptnessFilter(baseline.log_speeds)
        self._finds_scuffles = bool(baseline.abruptness.min() < NO_SCUFFLES)

    def of(self, frames: FrameBatch) -> Plane:
        """The features, (frames, views, FEATURES). An absent view's are zero."""
        baseline = self._baseline
        features = np.zeros((*frames.captured_s.shape, FEATURES), np.float32)
        motion = frames.motion.astype(np.float32)
        _excess(
            motion,
            frames.captured_s,
            frames.after_cut,
            baseline.log_speeds,
            baseline.surges,
            baseline.paces,
            self._last_s,
            self._memory,
            features,
        )
        if self._finds_scuffles:
            _scuffle_excess(self._abruptness.of(frames, motion), baseline.abruptness, features)
        return features


@kernel
def _scuffle_excess(abruptness: Plane, usual: Plane, features: Plane) -> None:
    for n in range(len(features)):
        for view in range(len(usual)):
            for cell in range(CELLS):
                ratio = min(abruptness[n, view, cell] / usual[view, cell], _MOST_RATIO)
                # Less gives next to nothing, and the machine skips zeros.
                if ratio > 0.5:
                    features[n, view, SCUFFLE.start + cell] = excess_of_ratio(ratio)


@kernel
def _excess(
    motion: Plane,
    captured_s: Values,
    after_cut: Flags,
    log_speeds: Plane,
    surges: Plane,
    paces: Plane,
    last_s: Values,
    memory: Plane,
    features: Plane,
) -> None:
    for n in range(len(motion)):
        for view in range(len(paces)):
            if captured_s[n, view] == ABSENT_S:
                continue
            earlier, now, held = memory[view, 0], memory[view, 1], memory[view, 2]
            step_s = captured_s[n, view] - last_s[view]
            # A slower camera's descriptor comes again in the next fused frames.
            if abs(step_s) > 1e-4:
                fresh = after_cut[n, view] or not 0 < step_s <= GAP_S
                _ratios(motion[n, view], log_speeds[view], now)
                _surges(motion[n, view], paces[view], now[CELLS:])
                if fresh:
                    for feature in range(DIRECTION.stop):
                        earlier[feature] = _UNCONFIRMED * now[feature]
                    step_s = 0.0
                _speed_excess(now, earlier, held)
                for cell in range(CELLS):
                    earlier[cell] = now[cell]
                rate = 1 - math.exp(-step_s / _SURGE_S)
                for way in range(DIRECTIONS):
                    earlier[CELLS + way] += rate * (now[CELLS + way] - earlier[CELLS + way])
                    held[CELLS + way] = _SURGE_GAIN * max(
                        earlier[CELLS + way] - surges[view, way], 0
                    )
                last_s[view] = captured_s[n, view]
            for feature in range(DIRECTION.stop):
                features[n, view, feature] = held[feature]


@kernel
def _ratios(motion: Plane, log_speeds: Plane, ratios: Plane) -> None:
    """Each cell's speed over the envelope in its direction."""
    for cell in range(CELLS):
        u, v = motion[_X + cell], motion[_Y + cell]
        ratios[cell] = 0
        if u != 0 or v != 0:
            turn = math.atan2(v, u) * (DIRECTIONS / math.tau) + DIRECTIONS
            way = int(turn)
            first, second = (
                log_speeds[cell, way % DIRECTIONS],
                log_speeds[cell, (way + 1) % DIRECTIONS],
            )
            baseline = math.exp(first + (turn - way) * (second - first))
            ratios[cell] = min(math.sqrt(u * u + v * v) / baseline, _MOST_RATIO)


@kernel
def _speed_excess(now: Plane, earlier: Plane, excess: Plane) -> None:
    """A ratio counts only as far as the frame before had it too, at the cell or beside it."""
    for row in range(GRID_ROWS):
        for column in range(GRID_COLUMNS):
            cell = row * GRID_COLUMNS + column
            excess[cell] = 0
            if now[cell] > 0:
                before = np.float32(0)
                for y in range(max(row - 1, 0), min(row + 2, GRID_ROWS)):
                    for x in range(max(column - 1, 0), min(column + 2, GRID_COLUMNS)):
                        before = max(before, earlier[y * GRID_COLUMNS + x])
                excess[cell] = excess_of_ratio(float(min(now[cell], before)))


@kernel
def _surges(motion: Plane, pace: float, surges: Plane) -> None:
    """The share of the picture's width that moves each way, less what moves against it."""
    total_u = total_v = 0.0
    for column in range(GRID_COLUMNS):
        column_u = column_v = movers = 0.0
        for cell in range(column, CELLS, GRID_COLUMNS):
            u, v = motion[_X + cell], motion[_Y + cell]
            speed = math.sqrt(u * u + v * v)
            if speed > 0:
                vote = min(speed / (0.5 * pace), 1.0) ** 2
                column_u += vote * u / speed
                column_v += vote * v / speed
                movers += vote
        # One person near the camera fills a column, where a crowd further off fills a band.
        share = min(1.0, _BAND_ROWS / max(movers, 1.0)) / max(movers, 1.0)
        total_u += share * column_u
        total_v += share * column_v
    for way in range(DIRECTIONS):
        surges[way] = (total_u * COSINES[way] + total_v * SINES[way]) / GRID_COLUMNS
