"""Scores over time: each scene's recent history, and the trace that is stored with an event."""

import json
import math
import sqlite3
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.errors import DamagedDatabaseError
from fusion_server.domain.frames import SILENCE_S, FrameScore, highest
from fusion_server.store.records import Trace

HISTORY_S = 30 * 60
MAX_TRACE_POINTS = 1200

_HISTORY_STEP_S = 0.5
_HISTORY_ROWS = round(HISTORY_S / _HISTORY_STEP_S)
_RECENT_S = 10
_STORED = np.dtype("<f4")

Sample = tuple[float, tuple[FrameScore, ...]]
"""A fused frame's time, and its detectors' scores."""


@dataclass(frozen=True, slots=True)
class Points:
    """A trace as an array, in the form that is thinned and stored."""

    views: tuple[str, ...]
    rows: NDArray[np.float64]
    """Shape (points, 2 + views): the time, the score and each view's. A gap has a row of NaN."""

    def thinned(self, most: int) -> "Points":
        """At most so many points: the peak of each equal span of time, and where gaps begin."""
        if len(self.rows) <= most:
            return self
        times_s, scores = self.rows[:, 0], self.rows[:, 1]
        gaps = np.isnan(scores)
        count = max(most // 2 if gaps.any() else most, 1)
        share = (times_s - times_s[0]) / max(times_s[-1] - times_s[0], 1e-9)
        groups = 2 * np.minimum((share * count).astype(int), count - 1) + gaps
        order = np.lexsort((-np.nan_to_num(scores), groups))
        _, firsts = np.unique(groups[order], return_index=True)
        return Points(self.views, self.rows[np.sort(order[firsts])])

    def trace(self) -> Trace:
        scores, *views = (
            tuple(None if math.isnan(score) else score for score in column)
            for column in self.rows[:, 1:].T.round(4).tolist()
        )
        times_s = tuple(self.rows[:, 0].round(3).tolist())
        return Trace(times_s, scores, dict(zip(self.views, views, strict=True)))

    def write(self, connection: sqlite3.Connection, event: str) -> None:
        rows = self.rows.copy()
        origin_s = float(rows[0, 0]) if len(rows) else 0.0
        rows[:, 0] -= origin_s
        blob = rows.clip(-1e30, 1e30).astype(_STORED).tobytes()
        values = event, origin_s, json.dumps(self.views), blob
        connection.execute("INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?)", values)

    @classmethod
    def read(cls, connection: sqlite3.Connection, event: str) -> "Points | None":
        stored = connection.execute("SELECT * FROM traces WHERE event = ?", (event,)).fetchone()
        if stored is None:
            return None
        try:
            views = tuple(json.loads(stored["views"]))
            values = np.frombuffer(stored["points"], _STORED).astype(float)
            rows = values.reshape(-1, 2 + len(views))
            rows[:, 0] += stored["origin_s"]
        except (ValueError, TypeError):
            raise DamagedDatabaseError("A stored trace cannot be read.") from None
        return cls(views, rows)


class GrowingTrace:
    """An event's trace, for one thread. It is thinned as it grows, so it stays bounded."""

    def __init__(self, views: Iterable[str], rows: Iterable[list[float]] = ()) -> None:
        self._views = tuple(views)
        self._rows = list(rows)
        self._latest_s = self._rows[-1][0] if self._rows else -math.inf

    def add(self, time_s: float, frame_scores: Sequence[FrameScore]) -> None:
        if time_s <= self._latest_s:
            return
        if self._rows and time_s - self._latest_s > SILENCE_S:
            self._rows.append(_gap(self._latest_s, self._views))
        self._latest_s = time_s
        self._rows.append(_row(time_s, frame_scores, self._views))
        if len(self._rows) >= MAX_TRACE_POINTS:
            self._rows = self.points().thinned(MAX_TRACE_POINTS // 2).rows.tolist()

    def points(self) -> Points:
        return Points(self._views, np.array(self._rows, float).reshape(-1, 2 + len(self._views)))


class History:
    """One scene's scores: every frame of the last seconds, and the peak of each half second.

    The scoring thread adds; any thread may ask for `points`.
    """

    def __init__(self, views: Iterable[str], rate_hz: int) -> None:
        self.views = tuple(views)
        self.recent: deque[Sample] = deque(maxlen=_RECENT_S * rate_hz)
        self._times_s = np.zeros(_HISTORY_ROWS)
        self._scores = np.zeros((_HISTORY_ROWS, 1 + len(self.views)), np.float32)
        self._written = 0
        self._step = 0.0
        self._peak: Sample | None = None
        self._peak_score = 0.0
        self._lock = threading.Lock()

    def add(self, time_s: float, frame_scores: tuple[FrameScore, ...]) -> None:
        step = time_s // _HISTORY_STEP_S
        if step != self._step:
            self._begin(step, time_s)
        sample = time_s, frame_scores
        self.recent.append(sample)
        for frame_score in frame_scores:
            if self._peak is None or frame_score.score > self._peak_score:
                self._peak, self._peak_score = sample, frame_score.score

    def points(self, since_s: float) -> Points:
        with self._lock:
            order = np.arange(max(self._written - _HISTORY_ROWS, 0), self._written) % _HISTORY_ROWS
            order = order[self._times_s[order] >= since_s]
            rows = np.column_stack([self._times_s[order], self._scores[order]])
            peak = self._peak
        if peak and peak[0] >= since_s:
            rows = np.vstack([rows, _row(*peak, self.views)])
        return Points(self.views, rows)

    def _begin(self, step: float, time_s: float) -> None:
        with self._lock:
            if step < self._step:  # The clock was set back.
                self._written = 0
                self.recent.clear()
            elif self._peak:
                self._write(_row(*self._peak, self.views))
                if time_s - self.recent[-1][0] > SILENCE_S:
                    self._write(_gap(self.recent[-1][0], self.views))
            self._step, self._peak = step, None

    def _write(self, row: list[float]) -> None:
        place = self._written % _HISTORY_ROWS
        self._times_s[place], self._scores[place] = row[0], row[1:]
        self._written += 1


def _row(time_s: float, frame_scores: Sequence[FrameScore], views: Sequence[str]) -> list[float]:
    top = highest(frame_scores)
    return [time_s, top.score, *(top.view_scores.get(view, math.nan) for view in views)]


def _gap(after_s: float, views: Sequence[str]) -> list[float]:
    return [after_s + _HISTORY_STEP_S, *[math.nan] * (1 + len(views))]
