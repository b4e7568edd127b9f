"""The default crowd model, and its scorer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import Numbers
from common.features.motion import CELLS, GRID_COLUMNS, GRID_ROWS, PEAKS
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from common.settings import DetectorName
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.excess import (
    DIRECTION,
    GROUPS,
    ExcessFilter,
    MotionBaseline,
)
from fusion_server.detectors.crowd.frames import FrameBatch
from fusion_server.detectors.crowd.levels import (
    CusumAccumulator,
    LevelFilter,
    distances,
    log_sums_at_rest,
)
from fusion_server.detectors.crowd.marked import MarkedBaseline, MarkedExcessFilter
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.detectors.interfaces import model_repr
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.domain.reports import TrainingSummary

_EXPLAINED_FROM = 0.5
"""Lower scores name no causes, which saves most of the work on a calm frame."""
_RUN_MEMORY_S = 1.0
"""Runners who halt are abrupt too. That is a scuffle only if it outscores their fading speed."""
_DRIVING_SHARE = 0.6
"""A view is named if it reaches the threshold, or this share of the strongest view's level."""


@dataclass(frozen=True, slots=True)
class DefaultModel:
    """The crowd model of the default preset: a baseline, a one-class machine and thresholds."""

    recipes: Mapping[str, Recipe]
    summary: TrainingSummary
    baseline: MotionBaseline
    machine: OneClassModel
    thresholds: Values
    """For each view and then for their fusion, and for each kernel."""
    slack: float
    """The share of the threshold above which evidence adds up."""
    marked: MarkedBaseline | None
    detector: DetectorName = "crowd"

    def __repr__(self) -> str:
        return model_repr(self)

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset(self.recipes)

    def scorer(self) -> "DefaultScorer":
        return DefaultScorer(self)

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta, arrays = self.machine.parts()
        arrays |= {
            "log_speeds": self.baseline.log_speeds,
            "surges": self.baseline.surges,
            "paces": self.baseline.paces,
            "abruptness": self.baseline.abruptness,
            "thresholds": self.thresholds,
        }
        if self.marked:
            arrays |= {
                "marked_log_speeds": self.marked.baseline.log_speeds,
                "marked_surges": self.marked.baseline.surges,
                "marked_abruptness": self.marked.baseline.abruptness,
                "marked_patterns": self.marked.patterns,
            }
        return {**meta, "preset": "default", "slack": self.slack}, arrays


class DefaultScorer:
    """The scorer of a `DefaultModel`, for one stream of fused frames."""

    def __init__(self, model: DefaultModel) -> None:
        self._model, self._views = model, list(model.recipes)
        self._at_rest = log_sums_at_rest(model.machine)
        self._excess = (
            MarkedExcessFilter(model.baseline, model.marked)
            if model.marked
            else ExcessFilter(model.baseline)
        )
        self._levels = LevelFilter(model.machine)
        self._evidence = CusumAccumulator(model.thresholds, model.slack)
        self._fastest = self._fastest_s = 0.0

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        batch = FrameBatch.of(frames, self._views)
        features = self._excess.of(batch)
        squares = distances(self._model.machine, self._at_rest, features, batch.present)
        levels = self._levels.of(batch, squares)
        frame_scores: list[FrameScore | None] = []
        for n, (*by_view, score) in enumerate(self._evidence.of(batch, levels).tolist()):
            frame = frames[n]
            view_scores = {
                v: s for v, s in zip(self._views, by_view, strict=True) if v in frame.views
            }
            if not view_scores:
                frame_scores.append(None)
                continue
            causes: tuple[Cause, ...] = ()
            if score >= _EXPLAINED_FROM:
                causes = self._causes(frame, levels[n], features[n], batch.motion[n])
            frame_scores.append(FrameScore(frame.time_s, "crowd", score, view_scores, causes))
        return frame_scores

    def _causes(
        self, frame: FusedFrame, levels: Values, features: Plane, motion: Numbers
    ) -> tuple[Cause, ...]:
        shares = (levels / self._model.thresholds).tolist()
        present = [n for n, view in enumerate(self._views) if view in frame.views]
        present.sort(key=lambda n: -max(shares[n]))
        least = min(1.0, _DRIVING_SHARE * max(shares[present[0]]))
        fading = math.exp(-abs(frame.time_s - self._fastest_s) / _RUN_MEMORY_S)
        self._fastest = max(fading * self._fastest, *(shares[n][0] for n in present))
        self._fastest_s = frame.time_s
        return tuple(
            _cause(self._views[n], shares[n], self._fastest, features[n], motion[n])
            for n in present
            if max(shares[n]) >= least
        )


_CLEARLY_FAST = 0.35  # about 1.4 times the envelope


def _cause(
    view: str, shares: list[float], fastest: float, features: Plane, motion: Numbers
) -> Cause:
    """The cause that the kernel with the highest share of its threshold gives."""
    group = GROUPS[shares.index(max(shares))]
    if group == DIRECTION:
        return direction_cause(view, features, motion)
    excess = features[group]
    region = _box(excess >= min(excess.max() / 2, _CLEARLY_FAST))
    return Cause(view, "scuffle" if max(shares) > fastest else "speed", region)


def direction_cause(view: str, features: Plane, motion: Numbers) -> Cause:
    angle = int(features[DIRECTION].argmax()) * math.tau / DIRECTIONS
    peaks = motion[PEAKS].astype(np.float32)
    along = peaks[:CELLS] * math.cos(angle) + peaks[CELLS:] * math.sin(angle)
    return Cause(view, "direction", _box(along >= min(along.max() / 3, along.max())))


def _box(cells: NDArray[np.bool_]) -> tuple[float, float, float, float]:
    places = [divmod(cell, GRID_COLUMNS) for cell in cells.nonzero()[0].tolist()]
    rows, columns = zip(*places, strict=True)
    return (
        min(columns) / GRID_COLUMNS,
        min(rows) / GRID_ROWS,
        (max(columns) + 1) / GRID_COLUMNS,
        (max(rows) + 1) / GRID_ROWS,
    )
