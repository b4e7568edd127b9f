"""The geometry of the report's plots, as SVG paths."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusion_server.domain.frames import SILENCE_S
from viewfuse.evaluation.measures import Roc

ROC_SIZE = 300
WIDTH, HEIGHT = 900, 96

_TICK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 43200)


def roc_path(roc: Roc) -> str:
    points = np.column_stack([roc.false_rate, 1 - roc.true_rate]) * ROC_SIZE
    points = (2 * points).round() / 2
    return _path(points[np.append(True, np.diff(points, axis=0).any(axis=1))])


@dataclass(frozen=True, slots=True)
class ScoreAxes:
    """The axes of one take's scores. Above the threshold the scale is logarithmic."""

    duration_s: float
    top: float
    """The highest score in the report, so that all takes share one scale."""

    def x(self, time_s: float) -> float:
        return round(WIDTH * time_s / self.duration_s, 1)

    def y(self, score: float) -> float:
        return round(float(self._heights(np.array([score]))[0]), 1)

    @property
    def score_ticks(self) -> list[int]:
        return [0, 1, math.ceil(max(self.top, 2))]

    @property
    def time_ticks(self) -> list[tuple[float, str]]:
        fitting = (step for step in _TICK_STEPS_S if self.duration_s / step <= 10)
        step = next(fitting, 86400 * math.ceil(self.duration_s / 864000))
        return [(self.x(t), _tick_label(t)) for t in range(0, math.ceil(self.duration_s), step)]

    def path(self, times_s: NDArray[np.float64], scores: NDArray[np.float64]) -> str:
        """Each column of pixels keeps its highest score. The line breaks where there is none."""
        if not len(times_s):
            return ""
        columns = np.floor(WIDTH * times_s / self.duration_s)
        starts = np.flatnonzero(np.append(True, np.diff(columns) > 0))
        points = np.column_stack(
            [
                WIDTH * times_s[starts] / self.duration_s,
                self._heights(np.maximum.reduceat(scores, starts)),
            ]
        )
        breaks = np.flatnonzero(times_s[starts[1:]] - times_s[starts[1:] - 1] > SILENCE_S) + 1
        return "".join(map(_path, np.split(points, breaks)))

    def _heights(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        above = np.log(np.maximum(scores, 1)) / math.log(self.score_ticks[-1])
        return HEIGHT * (1 - (np.clip(scores, 0, 1) + above) / 2)


def _path(points: NDArray[np.float64]) -> str:
    return "M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _tick_label(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours}:{minutes:02}:{seconds % 60:02}" if hours else f"{minutes}:{seconds % 60:02}"
