"""The published method (`--preset paper`): one Gaussian kernel a view, on its HOFO."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.features.motion import HOFO, HOFO_BINS
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from common.settings import DetectorName
from fusion_server.detectors.calibration import Values, calibrate, sustained
from fusion_server.detectors.crowd.frames import Flags, FrameBatch
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.detectors.interfaces import model_repr
from fusion_server.domain.events import HOLD_S
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.domain.reports import TrainingSummary

GROUPS = (slice(0, HOFO.stop - HOFO.start),)
_LEAST_THRESHOLD = 0.05
_MOST_SUBSETS = 256


def hofos(frames: FrameBatch) -> Plane:
    return np.clip(frames.motion[..., HOFO].astype(np.float32), 0, 1)


def _cause(view: str, hofo: Plane, baseline: Plane) -> Cause:
    """The quarter of the picture whose directions gain most on the usual ones."""
    gains = np.maximum(hofo - baseline, 0).reshape(4, HOFO_BINS)
    row, column = divmod(int((gains * gains).sum(axis=1).argmax()), 2)
    return Cause(view, "direction", (column / 2, row / 2, (column + 1) / 2, (row + 1) / 2))


def fused(log_sums: Values, mu: Values, present: Flags) -> Values:
    """−ln Σᵥ μᵥ Σᵢ αᵢ κᵥ(xᵢ, x) for each frame, with μ shared out among the views present."""
    weights = (mu + 1e-12) * present
    top = np.where(present, log_sums, -np.inf).max(axis=1, keepdims=True)
    total = (weights * np.exp(np.minimum(log_sums - top, 0))).sum(axis=1) / weights.sum(axis=1)
    return np.asarray(-np.log(total) - top[:, 0])


@dataclass(frozen=True, slots=True)
class HeldOutSums:
    """Each view's kernel sums on held-out footage: any subset's threshold follows from them."""

    log_sums: Values
    present: Flags
    times_s: Values
    steps_s: Values
    weights: Values


@dataclass(frozen=True, slots=True)
class PaperModel:
    """The published method's model. It scores one frame at a time, so it is its own scorer."""

    recipes: Mapping[str, Recipe]
    summary: TrainingSummary
    machine: OneClassModel
    held_out: HeldOutSums
    events_per_day: float
    detector: DetectorName = "crowd"
    _thresholds: dict[bytes, float] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return model_repr(self)

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset(self.recipes)

    def scorer(self) -> "PaperModel":
        return self

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta, arrays = self.machine.parts()
        arrays |= {name: getattr(self.held_out, name) for name in HeldOutSums.__slots__}
        return {**meta, "preset": "paper", "events_per_day": self.events_per_day}, arrays

    def threshold(self, views: Flags) -> float:
        """The threshold when just these views are present."""
        key = views.tobytes()
        if key not in self._thresholds:
            if len(self._thresholds) >= _MOST_SUBSETS:
                self._thresholds.clear()
            self._thresholds[key] = self._calibrate(views)
        return self._thresholds[key]

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        batch = FrameBatch.of(frames, list(self.recipes))
        features, present = hofos(batch), batch.present
        log_sums = self.machine.log_sums(features, present)[..., 0]
        return [
            self._score(frame.time_s, features[n], log_sums[n], present[n])
            for n, frame in enumerate(frames)
        ]

    def _score(
        self, time_s: float, features: Plane, log_sums: Values, present: Flags
    ) -> FrameScore | None:
        if not present.any():
            return None
        score = float(fused(log_sums[None], self.machine.mu, present[None])[0])
        score /= self.threshold(present)
        views, alone = list(self.recipes), np.eye(len(present), dtype=np.bool_)
        scores = {n: -float(log_sums[n]) / self.threshold(alone[n]) for n in present.nonzero()[0]}
        ranked = sorted(scores, key=lambda n: -scores[n])
        driving = [n for n in ranked if scores[n] >= min(1.0, scores[ranked[0]])]
        causes = tuple(
            _cause(views[n], features[n], self.machine.support[:, n].mean(axis=0))
            for n in (driving if score >= 1 else ())
        )
        return FrameScore(time_s, "crowd", score, {views[n]: s for n, s in scores.items()}, causes)

    def _calibrate(self, views: Flags) -> float:
        held = self.held_out
        present = held.present & views
        rows = present.any(axis=1)
        if not rows.any():
            return self.threshold(np.ones_like(views))
        times_s = held.times_s[rows]
        scores = sustained(
            fused(held.log_sums[rows], self.machine.mu, present[rows]), times_s, HOLD_S
        )
        seconds = float(held.steps_s[rows].sum()) + 1e-3
        found = calibrate(scores, times_s, seconds, self.events_per_day, held.weights[rows])
        return max(found.threshold, _LEAST_THRESHOLD)
