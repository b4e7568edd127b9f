"""Which part of a picture made it abnormal."""

import math

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import Numbers
from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, HOFO_BINS, PEAKS
from common.runtime.compiled import Plane
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.excess import DIRECTION, SPEED
from fusion_server.domain.frames import Cause

_CLEARLY_FAST = 0.35  # about 1.4 times the envelope


def speed_cause(view: str, features: Plane) -> Cause:
    excess = features[SPEED]
    return Cause(view, "speed", _box(excess >= min(excess.max() / 2, _CLEARLY_FAST)))


def direction_cause(view: str, features: Plane, motion: Numbers) -> Cause:
    angle = int(features[DIRECTION].argmax()) * math.tau / DIRECTIONS
    peaks = motion[PEAKS].astype(np.float32)
    along = peaks[:CELLS] * math.cos(angle) + peaks[CELLS:] * math.sin(angle)
    return Cause(view, "direction", _box(along >= min(along.max() / 3, along.max())))


def hofo_cause(view: str, hofo: Plane, usual: Plane) -> Cause:
    """The quarter of the picture whose directions gain most on the usual ones."""
    gains = np.maximum(hofo - usual, 0).reshape(4, HOFO_BINS)
    row, column = divmod(int((gains * gains).sum(axis=1).argmax()), 2)
    return Cause(view, "direction", (column / 2, row / 2, (column + 1) / 2, (row + 1) / 2))


def _box(cells: NDArray[np.bool_]) -> tuple[float, float, float, float]:
    places = [divmod(cell, GRID_COLUMNS) for cell in cells.nonzero()[0].tolist()]
    rows, columns = zip(*places, strict=True)
    return (
        min(columns) / GRID_COLUMNS,
        min(rows) / GRID_ROWS,
        (max(columns) + 1) / GRID_COLUMNS,
        (max(rows) + 1) / GRID_ROWS,
    )
