"""One view's tables, laid out so that many instants are worked on at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.features import trajectories as layout
from common.features.descriptor import Descriptor, Numbers
from common.runtime.compiled import kernel
from fusion_server.detectors.behaviour.sparse import Floats

WINDOW_S = 4.0
"""A bag of words holds this much of the past."""
AVERAGE_S = 2.0
"""Movement is averaged over up to this long, so that one bad measurement is no word."""
MEMORY_S = WINDOW_S + AVERAGE_S
_FADE_S = 6.0
_LONGEST_STEP_S = 1.1
_CUT_S = 10.0
_OWN_TABLES = frozenset(layout.BehaviourRecipe().table_limits)

Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class FeatureSample:
    """One report: the trajectory extractor's tables for one instant."""

    clock_s: float
    """On a rising clock, on which a cut is a gap longer than a window."""
    time_s: float
    """The descriptor's own."""
    step_s: float
    """How much time the report stands for."""
    tables: Mapping[str, Numbers]


class FeatureSampler:
    """A filter that picks the reports out of one view's descriptors, each once."""

    def __init__(self) -> None:
        self._seen_s = math.nan
        self._reported_s = math.nan
        self._clock_s = 0.0

    def cut(self) -> None:
        self._seen_s = self._reported_s = math.nan

    def add(self, descriptor: Descriptor) -> FeatureSample | None:
        if descriptor.time_s == self._seen_s:
            return None
        if descriptor.after_cut:
            self.cut()
        self._seen_s = descriptor.time_s
        tables = {name: t for name, t in (descriptor.tables or {}).items() if name in _OWN_TABLES}
        if not tables:
            return None
        step_s, self._reported_s = descriptor.time_s - self._reported_s, descriptor.time_s
        continues = 0 < step_s < _CUT_S
        self._clock_s += step_s if continues else _CUT_S
        step_s = min(step_s, _LONGEST_STEP_S) if continues else 1 / layout.REPORTS_HZ
        return FeatureSample(self._clock_s, descriptor.time_s, step_s, tables)


@dataclass(frozen=True, slots=True)
class TableRows:
    """One table of many reports."""

    values: Numbers
    report: Indices
    """For each row, the position of its report."""

    def of(self, reports: NDArray[np.bool_]) -> "TableRows":
        kept = reports[self.report]
        return TableRows(self.values[kept], self.report[kept])


class ReportTimes:
    """The times of consecutive reports of one view, over which their values are averaged."""

    def __init__(self, reports: Sequence[FeatureSample]) -> None:
        self.clocks_s = np.array([report.clock_s for report in reports])
        self.steps_s = np.array([report.step_s for report in reports])

    def __len__(self) -> int:
        return len(self.clocks_s)

    def starts(self, span_s: float) -> Indices:
        """For each report, the first of those in the `span_s` up to it."""
        # The margin keeps a span of a whole number of reports from hanging on a rounding error.
        return np.asarray(self.clocks_s.searchsorted(self.clocks_s - (span_s - 0.005)))

    def means(self, values: Floats, span_s: float, first: int = 0) -> Floats:
        """For each report from the `first`, the mean of `values` in the `span_s` up to it."""
        means = np.zeros((len(values) - first, values.shape[1]))
        _means(np.ascontiguousarray(values), self.steps_s, self.starts(span_s), span_s, means)
        return means

    def peaks(self, values: Floats, first: int = 0) -> Floats:
        """For each report from the `first`, its window's highest `values`, the older ones faded."""
        peaks = values[first:].copy()
        _peaks(values, self.clocks_s, self.starts(WINDOW_S), peaks)
        return peaks


@kernel
def _means(values: Floats, steps_s: Floats, starts: Indices, span_s: float, means: Floats) -> None:
    for row in range(len(means)):
        last, total_s = row + len(values) - len(means), 0.0
        for report in range(starts[last], last + 1):
            total_s += steps_s[report]
        for report in range(starts[last], last + 1):
            share = steps_s[report] / max(total_s, span_s)
            for column in range(values.shape[1]):
                means[row, column] += share * values[report, column]
        for column in range(values.shape[1]):
            means[row, column] = max(means[row, column], 0.0)


@kernel
def _peaks(values: Floats, clocks_s: Floats, starts: Indices, peaks: Floats) -> None:
    for row in range(len(peaks)):
        last = row + len(values) - len(peaks)
        for report in range(starts[last], last):
            fading = math.exp((clocks_s[report] - clocks_s[last]) / _FADE_S)
            for column in range(values.shape[1]):
                peaks[row, column] = max(peaks[row, column], fading * values[report, column])


class FeatureBatch(ReportTimes):
    """Consecutive reports of one view, with each table's rows in one array."""

    def __init__(
        self, reports: Sequence[FeatureSample], limits: Mapping[str, tuple[int, int]]
    ) -> None:
        super().__init__(reports)
        self.rows = {}
        for name, (_, columns) in limits.items():
            nothing = np.empty((0, columns), np.float16)
            tables = [report.tables.get(name, nothing) for report in reports]
            if len(tables) == 1:  # As it nearly always is live, where this takes a fifth as long.
                self.rows[name] = TableRows(tables[0], np.zeros(len(tables[0]), np.intp))
            else:
                owners = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
                self.rows[name] = TableRows(np.concatenate([nothing, *tables]), owners)


def is_from_tracks(report: FeatureSample) -> bool:
    return layout.TRACKS in report.tables
