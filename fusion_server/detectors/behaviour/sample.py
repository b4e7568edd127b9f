"""A bounded sample of one view's footage, which keeps its rare moments."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from common.features import trajectories as layout
from fusion_server.detectors.behaviour.baseline import CUE_TABLES, CUES
from fusion_server.detectors.behaviour.features import (
    MEMORY_S,
    FeatureSample,
    FeatureSampler,
    is_from_tracks,
)
from fusion_server.detectors.behaviour.sparse import Floats
from fusion_server.detectors.interfaces import TrainingTake

MAX_REPORTS = 12_000
"""Forty minutes in which something happens, and as many that operators have confirmed."""
_PIECE_REPORTS = 100
_EXTREMES = 5
"""For each cue, this many pieces with its highest values are always kept."""


@dataclass(frozen=True, slots=True)
class ViewSample:
    """A bounded, weighted sample of one view's reports, with the footage's totals."""

    reports: list[FeatureSample]
    takes: list[TrainingTake]
    """For each report, the take that it is from."""
    weights: Floats
    """For each report, how many like it it stands for."""
    confirmed: NDArray[np.bool_]
    from_tracks: bool
    frames: int
    seconds: float
    moving_seconds: float
    weighted_seconds: float


@dataclass(frozen=True, slots=True)
class _Piece:
    take: TrainingTake
    reports: list[FeatureSample]


def sample_view(takes: Sequence[TrainingTake], view: str) -> ViewSample:
    sampler, sample = FeatureSampler(), _Sample()
    sources: dict[bool, str] = {}
    frames, seconds, moving_seconds, weighted_seconds = 0, 0.0, 0.0, 0.0

    def reports_of(take: TrainingTake) -> Iterator[FeatureSample]:
        nonlocal frames, seconds, moving_seconds, weighted_seconds
        sampler.cut()
        for frame in take.frames():
            frames += 1
            if view in frame.views and (report := sampler.add(frame.views[view])):
                sources.setdefault(is_from_tracks(report), take.name)
                seconds += report.step_s
                weighted_seconds += report.step_s * take.weight
                moving_seconds += report.step_s * (layout.MOVERS in report.tables)
                yield report

    for take in takes:
        for reports in _pieces(reports_of(take)):
            sample.add(_Piece(take, reports))
        if len(sources) > 1:
            raise InputError(
                f'Take "{sources[True]}" is a file of tracks and "{sources[False]}" is video. '
                "Train one model on the tracks and another on the video."
            )
    kept = [(r, piece.take, weight) for piece, weight in sample.pieces() for r in piece.reports]
    return ViewSample(
        [report for report, _, _ in kept],
        [take for _, take, _ in kept],
        np.array([weight for _, _, weight in kept], float),
        np.array([take.confirmed_normal for _, take, _ in kept], bool),
        True in sources,
        frames,
        seconds,
        moving_seconds,
        weighted_seconds,
    )


def _pieces(reports: Iterable[FeatureSample]) -> Iterator[list[FeatureSample]]:
    """Runs of reports, without those whose whole window is empty."""
    piece: list[FeatureSample] = []
    active_s = -np.inf
    for report in reports:
        if any(len(table) for table in report.tables.values()):
            active_s = report.clock_s
        if report.clock_s - active_s < MEMORY_S:
            piece.append(report)
        if len(piece) == _PIECE_REPORTS:
            yield piece
            piece = []
    if piece:
        yield piece


class _Sample:
    """Priority sampling (Duffield, Lund and Thorup), beside the extremes and what is confirmed."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._count = 0
        self._drawn: list[tuple[float, int, _Piece]] = []
        self._drawn_reports = 0
        self._highest_dropped = 0.0
        self._extremes: list[list[tuple[float, int, _Piece]]] = [[] for _ in CUES]
        self._confirmed: deque[tuple[int, _Piece]] = deque()
        self._confirmed_reports = 0

    def add(self, piece: _Piece) -> None:
        self._count += 1
        if piece.take.confirmed_normal:
            self._confirmed.append((self._count, piece))
            self._confirmed_reports += len(piece.reports)
            while self._confirmed_reports > MAX_REPORTS:
                self._confirmed_reports -= len(self._confirmed.popleft()[1].reports)
            return
        priority = piece.take.weight / (1 - self._random.random())
        heapq.heappush(self._drawn, (priority, self._count, piece))
        self._drawn_reports += len(piece.reports)
        while self._drawn_reports > MAX_REPORTS:
            priority, _, dropped = heapq.heappop(self._drawn)
            self._highest_dropped = max(self._highest_dropped, priority)
            self._drawn_reports -= len(dropped.reports)
        for name, cues in CUE_TABLES.items():
            if tables := [r.tables[name] for r in piece.reports if len(r.tables.get(name, ()))]:
                highest = np.vstack(tables)[:, cues.start - cues.stop :].max(axis=0).tolist()
                for heap, value in zip(self._extremes[cues], highest, strict=True):
                    push = heapq.heappush if len(heap) < _EXTREMES else heapq.heappushpop
                    push(heap, (value, self._count, piece))

    def pieces(self) -> list[tuple[_Piece, float]]:
        """In their order in the footage, each with its weight."""
        kept = {
            position: (piece, max(piece.take.weight, self._highest_dropped))
            for _, position, piece in self._drawn
        }
        certain = [entry[1:] for heap in self._extremes for entry in heap] + list(self._confirmed)
        kept |= {position: (piece, piece.take.weight) for position, piece in certain}
        return [kept[position] for position in sorted(kept)]
