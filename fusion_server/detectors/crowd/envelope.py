"""How fast things usually move in one view, for each place and direction."""

import math

import numpy as np

from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, PEAKS
from common.runtime.compiled import Plane, kernel
from fusion_server.detectors.calibration import Values

DIRECTIONS = 8
COSINES = np.cos(np.arange(DIRECTIONS) * math.tau / DIRECTIONS).astype(np.float32)
SINES = np.sin(np.arange(DIRECTIONS) * math.tau / DIRECTIONS).astype(np.float32)
SLOWEST_ENVELOPE = 0.015
"""In widths a second. What needs over a minute to cross the picture is never fast."""

SHARE = 0.95
"""The share of movement that is slower than the envelope."""

_PLACE_TRUST_S, _DIRECTION_TRUST_S = 2.0, 1.0
"""With this much movement seen, an estimate counts as much as the broader one."""
_LOAN_S = 4.0
"""The most that a cell lends its neighbours, so that a railway blinds no path beside it."""
_FROM_BESIDE, _FROM_ABOVE, _FROM_MIRROR = 0.5, 0.25, 0.1
_MIRRORED = (DIRECTIONS // 2 - np.arange(DIRECTIONS)) % DIRECTIONS
_UNVISITED = 0.4
"""The log of the extra speed that is allowed where nobody has been."""
_HALF = math.log(2)

_BINS = 64
_SLOWEST_BIN = 0.004
_BIN_WIDTH = math.log(2) / 6
_LOG_SPEEDS = math.log(_SLOWEST_BIN) + _BIN_WIDTH * (np.arange(_BINS) + 0.5)
HISTOGRAM_SHAPE = (CELLS, DIRECTIONS, _BINS)
_X, _Y = PEAKS.start, PEAKS.start + CELLS


@kernel
def add_to_histograms(motion: Plane, seconds: Values, histograms: Values) -> None:
    """Add each descriptor's `seconds` to the histogram of every cell's direction and speed."""
    for n in range(len(motion)):
        for cell in range(CELLS):
            u, v = motion[n, _X + cell], motion[n, _Y + cell]
            speed = math.sqrt(u * u + v * v)
            if speed > _SLOWEST_BIN and seconds[n] > 0:
                direction = int(math.atan2(v, u) * (DIRECTIONS / math.tau) + DIRECTIONS + 0.5)
                place = min(int(math.log(speed / _SLOWEST_BIN) / _BIN_WIDTH), _BINS - 1)
                histograms[cell, direction % DIRECTIONS, place] += seconds[n]


def log_pace(histograms: Values) -> float:
    """The log of a typical walker's speed: the median, weighted by the root of speed."""
    by_speed = histograms.reshape(-1, _BINS).sum(axis=0)
    return float(_quantile(by_speed * np.exp(_LOG_SPEEDS / 2), 0.5))


def log_envelope(histograms: Values, fallback: float, share: float) -> Plane:
    """The log of the speed that `share` of the movement stays under: (cells, directions).

    Each estimate leans on a broader one as far as it lacks footage: a direction on its cell, a
    cell on its row, a row on the view, and the view on `fallback`.
    """
    # People who shuffle about say little of how fast people walk, so they count for less.
    histograms = histograms * np.minimum(np.exp((_LOG_SPEEDS - log_pace(histograms)) / 2), 1)
    grid = _with_neighbours(histograms.reshape(GRID_ROWS, GRID_COLUMNS, DIRECTIONS, _BINS))
    cells = _by_cell(grid.sum(axis=2), fallback, share)[..., None]

    # Who walks left may walk right. Up and down are not alike: people fall.
    grid = grid + _FROM_MIRROR * grid[:, :, _MIRRORED]
    own, trust = _quantile(grid, share), _trust(grid.sum(axis=3), _DIRECTION_TRUST_S)
    slant = (trust * (own - cells)).sum(axis=(0, 1)) / (trust.sum(axis=(0, 1)) + 1)
    envelope = trust * own + (1 - trust) * (cells + (slant - slant.max()) / 2)
    envelope = np.maximum(envelope, np.maximum(cells - _HALF, math.log(SLOWEST_ENVELOPE)))
    return np.asarray(envelope, np.float32).reshape(CELLS, DIRECTIONS)


def _with_neighbours(grid: Values) -> Values:
    loans = grid * (1 - _trust(grid.sum(axis=(2, 3), keepdims=True), _LOAN_S))
    across = loans.copy()
    across[:, 1:] += _FROM_BESIDE * loans[:, :-1]
    across[:, :-1] += _FROM_BESIDE * loans[:, 1:]
    grid = grid + (across - loans)
    grid[1:] += _FROM_ABOVE * across[:-1]
    grid[:-1] += _FROM_ABOVE * across[1:]
    return grid


def _by_cell(grid: Values, fallback: float, share: float) -> Values:
    seconds = grid.sum(axis=2)
    own, trust = _quantile(grid, share), _trust(seconds, _PLACE_TRUST_S)
    overall = ((trust * own).sum() + fallback) / (trust.sum() + 1)
    by_row, row_trust = trust.sum(axis=1) + 1e-9, _trust(seconds.sum(axis=1), _PLACE_TRUST_S)
    rows, above = np.empty((GRID_ROWS, 1)), overall
    for row in range(GRID_ROWS):
        seen = trust[row] @ own[row] / by_row[row]
        guess = max(above, overall)
        rows[row] = above = row_trust[row] * seen + (1 - row_trust[row]) * guess
    cells = trust * own + (1 - trust) * (rows + _UNVISITED)
    return np.asarray(np.maximum(cells, np.maximum(rows, overall) - _HALF))


def _trust(seconds: Values, half_s: float) -> Values:
    return seconds / (seconds + half_s)


def log_fastest(histograms: Values) -> Plane:
    """The log of the highest speed in each cell and direction, or of the slowest there is."""
    return _quantile(histograms, 1 - 1e-9).astype(np.float32)


def _quantile(histograms: Values, share: float) -> Values:
    running = np.cumsum(histograms, axis=-1)
    wanted = running[..., -1:] * share
    place = (running < wanted).sum(axis=-1, keepdims=True)
    beyond = np.take_along_axis(running, place, -1) - wanted
    within = 0.5 - beyond / (np.take_along_axis(histograms, place, -1) + 1e-12)
    return np.asarray((_LOG_SPEEDS[place] + _BIN_WIDTH * within)[..., 0])
