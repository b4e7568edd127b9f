"""How much speed, acceleration and lingering is usual at each place in a picture."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.features import trajectories as layout
from common.features.descriptor import Numbers
from common.runtime.compiled import kernel
from fusion_server.detectors.behaviour.features import (
    AVERAGE_S,
    FeatureBatch,
    Indices,
    ReportTimes,
    TableRows,
)
from fusion_server.detectors.behaviour.sparse import Floats

CUES = (*layout.MOVER_CUES, *layout.STAY_CUES)
MOVING, STAYING = slice(0, 3), slice(3, 6)
CUE_TABLES = {layout.MOVERS: MOVING, layout.STAYS: STAYING}
"""Which of `CUES` each table holds, in its last columns."""
GRID = (16, 12)
CELLS = GRID[0] * GRID[1]

# Never unusual, whatever training saw: a slow walk and its turns (in body lengths and seconds),
# and a pause of a few seconds.
_LEAST = np.array([0.3, 0.5, 1 / 3, 3.0, 3.0, 2.0])
# A short burst counts too, for less, so that a runner is seen at once. A burst of jolts stops short
# of an alarm: two who dodge each other look for a moment like two who fight.
_BURST_S, _BURST_WEIGHT = 0.6, 0.8
_HIGHEST_INTERACTION, _HIGHEST_JOLT = 0.9, 1.2
_QUANTILE = 0.95
_BORROWED_S = 10.0
"""A place counts as having seen this much of the whole picture's movement, beside its own."""
_BINS = np.geomspace(0.05, 50, 61)
_COLUMNS, _ROWS = np.indices(GRID).reshape(2, -1)
_APART = np.hypot(_COLUMNS[:, None] - _COLUMNS, _ROWS[:, None] - _ROWS)
_NEAR = np.exp(-0.5 * (_APART / 1.0) ** 2)
# Perspective changes apparent speed from row to row, and little along one.
_ALIKE = np.exp(-0.5 * (((_COLUMNS[:, None] - _COLUMNS) / 4) ** 2 + (_ROWS[:, None] - _ROWS) ** 2))


@dataclass(frozen=True, slots=True)
class CueBaseline:
    """The normal amount of each cue at each place in one view."""

    extent: Floats
    """The picture's width and height, in the units of the boxes."""
    amounts: Floats
    """Shape (cells, cues)."""

    def row_levels(self, table: str, rows: Numbers) -> Floats:
        """Each row's cues, as multiples of what is usual where it is."""
        baseline = self.amounts[_cells(rows, self.extent), CUE_TABLES[table]]
        return np.asarray(_cues(table, rows) / baseline)

    def levels(self, reports: FeatureBatch, highest_jolt: float = _HIGHEST_JOLT) -> Floats:
        """Shape (reports, cues): the level of each cue in the window up to each report."""
        return windowed_levels(reports, self.own_levels(reports), highest_jolt=highest_jolt)

    def own_levels(self, reports: FeatureBatch) -> Floats:
        """Shape (reports, cues): the level of each cue in each report alone."""
        levels = np.zeros((len(reports), len(CUES)))
        for table, cues in CUE_TABLES.items():
            if len((rows := reports.rows[table]).report):
                np.maximum.at(levels[:, cues], rows.report, self.row_levels(table, rows.values))
        return levels

    def excess_stays(self, reports: FeatureBatch) -> Floats:
        """Shape (reports, stay cues): the longest stay, in seconds, of those longer than usual."""
        rows = reports.rows[layout.STAYS]
        seconds = _cues(layout.STAYS, rows.values) * (
            self.row_levels(layout.STAYS, rows.values) > 1
        )
        longest = np.zeros((len(reports), seconds.shape[1]))
        np.maximum.at(longest, rows.report, seconds)
        return longest

    def widened(self, factors: Floats, least_s: Floats) -> "CueBaseline":
        """With movement multiplied by `factors`, and stays of `least_s` usual everywhere."""
        moving, staying = self.amounts[:, MOVING], self.amounts[:, STAYING]
        return CueBaseline(self.extent, np.hstack([moving * factors, np.maximum(staying, least_s)]))

    def allowing(self, reports: FeatureBatch, chosen: NDArray[np.bool_]) -> "CueBaseline":
        """Raised until nothing in the chosen reports exceeds it."""
        most = [_most(table, reports.rows[table].of(chosen), self.extent) for table in CUE_TABLES]
        return CueBaseline(self.extent, np.maximum(self.amounts, _spread(np.hstack(most))))


def windowed_levels(
    times: ReportTimes, own: Floats, first: int = 0, highest_jolt: float = _HIGHEST_JOLT
) -> Floats:
    """The levels in the window up to each report from the `first`, given every report's own."""
    moving = own[:, MOVING].copy()
    lasting, brief = times.means(moving, AVERAGE_S), times.means(moving, _BURST_S)
    brief = np.minimum(_BURST_WEIGHT * brief, (np.inf, highest_jolt, _HIGHEST_INTERACTION))
    levels = own[first:].copy()
    levels[:, MOVING] = times.peaks(np.maximum(lasting, brief), first)
    return levels


def least_baseline(extent: Floats) -> CueBaseline:
    return CueBaseline(extent, np.tile(_LEAST, (CELLS, 1)))


def learn_baseline(
    reports: FeatureBatch, chosen: NDArray[np.bool_], weights: Floats, extent: Floats
) -> CueBaseline:
    """Movement is usual up to a high quantile, and a stay up to the longest seen nearby."""
    movers = reports.rows[layout.MOVERS].of(chosen)
    seconds = (reports.steps_s * weights / weights.mean())[movers.report]
    cells, cues = _cells(movers.values, extent), _cues(layout.MOVERS, movers.values)
    speed, acceleration = (_quantiles(cells, cue, seconds) for cue in cues.T[:2])

    longest = _most(layout.STAYS, reports.rows[layout.STAYS].of(chosen), extent)
    # Interaction is an acceleration too, but too rare to be learned place by place.
    amounts = np.column_stack([speed, acceleration, acceleration / 2, _spread(longest)])
    return CueBaseline(extent, np.maximum(amounts, _LEAST))


def _cells(rows: Numbers, extent: Floats) -> Indices:
    cells = np.empty(len(rows), np.intp)
    _find_cells(rows[:, layout.BOX].astype(float), float(extent[0]), float(extent[1]), cells)
    return cells


@kernel
def _find_cells(boxes: Floats, width: float, height: float, cells: Indices) -> None:
    for n in range(len(boxes)):
        column = int(min(max((boxes[n, 0] + boxes[n, 2]) / 2 / width * GRID[0], 0), GRID[0] - 1))
        row = int(min(max((boxes[n, 1] + boxes[n, 3]) / 2 / height * GRID[1], 0), GRID[1] - 1))
        # The index is in bounds even for a box that is not finite.
        cells[n] = min(max(column * GRID[1] + row, 0), CELLS - 1)


def _cues(table: str, rows: Numbers) -> Floats:
    cues = CUE_TABLES[table]
    return rows[:, cues.start - cues.stop :].astype(float)


def _most(table: str, rows: TableRows, extent: Floats) -> Floats:
    cues = _cues(table, rows.values)
    most = np.zeros((CELLS, cues.shape[1]))
    np.maximum.at(most, _cells(rows.values, extent), cues)
    return most


def _spread(amounts: Floats) -> Floats:
    return np.asarray((_NEAR[:, :, None] * amounts).max(axis=1))


def _quantiles(cells: Indices, values: Floats, seconds: Floats) -> Floats:
    bins = np.minimum(_BINS.searchsorted(values), len(_BINS) - 1)
    counts = np.bincount(cells * len(_BINS) + bins, seconds, CELLS * len(_BINS)).reshape(CELLS, -1)
    if not counts.any():
        return np.zeros(CELLS)
    below = (_ALIKE @ counts + _BORROWED_S * counts.sum(axis=0) / counts.sum()).cumsum(axis=1)
    return np.array([np.interp(_QUANTILE * cell[-1], cell, _BINS) for cell in below])
