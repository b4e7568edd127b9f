"""A period of some scenes in equal buckets: scores, activity, events, and when nobody watched."""

import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fusion_server.store.score_series import Columns, ScoreSeries, bucket_s, written_until_s

Values = list[float | None]
"""Not `Sequence`, which pydantic writes out item by item, in Python."""


@dataclass(frozen=True, slots=True)
class SceneStrip:
    """One scene's row in the timeline of several. The lists are as in `Timeline`."""

    name: str
    scores: Values
    watched: Values
    events: list[int]


@dataclass(frozen=True, slots=True)
class Timeline:
    """Lists with a value for each bucket of `bucket_s`, from `start_s` on.

    `scores` has the highest score, and `activity` the mean share of the picture that moved.
    `watched` is the share of the time in which some view was scored, and `complete` that in which
    all were; of several scenes, the lowest counts. `snoozed` and `disarmed` are shares of the time
    too, of which the highest counts. `events` and `near_misses` are counts. Null is no record:
    nothing was seen or scored, the record had not begun, or the time is not written yet.
    """

    start_s: int
    bucket_s: int
    scores: Values
    activity: Values
    watched: Values
    complete: Values
    snoozed: Values
    disarmed: Values
    events: list[int]
    near_misses: list[int]
    scenes: list[SceneStrip]
    """Empty for a single scene."""


def timeline(
    connection: sqlite3.Connection,
    scenes: Mapping[str, ScoreSeries],
    span_s: tuple[float, float],
    most: int,
    now_s: float,
    served_scenes: int,
) -> Timeline:
    """`served_scenes` is how many scenes the server has, which sets how late it writes."""
    length_s = bucket_s(*span_s, most, now_s)
    start_s = int(span_s[0] // length_s) * length_s
    count = int(-((start_s - span_s[1]) // length_s))
    edges_s = start_s + length_s * np.arange(count + 1)
    until_s = written_until_s(served_scenes, now_s)
    rows = [
        _lanes(series.buckets(start_s, length_s, count), due_s(series, edges_s, until_s))
        | {"events": _event_counts(connection, name, edges_s)}
        for name, series in scenes.items()
    ]

    def combined(lane: str, how: np.ufunc, start: float = np.nan) -> NDArray[np.float64]:
        values = np.array([row[lane] for row in rows], float).reshape(-1, count)
        return np.asarray(how.reduce(values, axis=0, initial=start))

    with np.errstate(invalid="ignore"):
        activity = combined("moving_s", np.add, 0) / combined("seen_s", np.add, 0)
    return Timeline(
        start_s=start_s,
        bucket_s=length_s,
        scores=_listed(combined("scores", np.fmax)),
        activity=_listed(activity, 5),
        watched=_listed(combined("watched", np.fmin)),
        complete=_listed(combined("complete", np.fmin)),
        snoozed=_listed(combined("snoozed", np.fmax)),
        disarmed=_listed(combined("disarmed", np.fmax)),
        events=combined("events", np.add, 0).astype(int).tolist(),
        near_misses=combined("near_misses", np.add, 0).astype(int).tolist(),
        scenes=[
            SceneStrip(
                name,
                _listed(row["scores"], 2),
                _listed(row["watched"]),
                row["events"].astype(int).tolist(),
            )
            for name, row in zip(scenes, rows, strict=True)
            if len(rows) > 1
        ],
    )


def due_s(series: ScoreSeries, edges_s: NDArray[np.int64], until_s: float) -> NDArray[np.float64]:
    """How much of each bucket should have been watched, and is written by now."""
    began_s = series.began_s()
    from_s = until_s if began_s is None else min(np.ceil(began_s), until_s)
    return np.asarray(np.diff(edges_s.astype(float).clip(from_s, until_s)))


def _lanes(points: Columns, due: NDArray[np.float64]) -> Columns:
    # The newest seconds may be written before they are due.
    whole_s = np.maximum(due, points["seen_s"])
    whole_s[whole_s < 1] = np.nan
    return {
        "scores": np.where((points["scored_s"] > 0) | (points["peak"] > 0), points["peak"], np.nan),
        "moving_s": points["activity"] * points["seen_s"],
        "seen_s": points["seen_s"],
        "watched": points["scored_s"] / whole_s,
        "complete": points["complete_s"] / whole_s,
        "snoozed": points["snoozed_s"] / whole_s,
        "disarmed": points["disarmed_s"] / whole_s,
        "near_misses": points["near_misses"],
    }


def _event_counts(
    connection: sqlite3.Connection, scene: str, edges_s: NDArray[np.int64]
) -> NDArray[np.float64]:
    """All rows less the marked moments, since each of those two comes from an index alone."""
    query = "SELECT raised_s FROM events WHERE scene = ? AND raised_s >= ? AND raised_s < ?"
    values = scene, int(edges_s[0]), int(edges_s[-1])
    stored, marked = (
        np.histogram([row[0] for row in connection.execute(query + more, values)], edges_s)[0]
        for more in ("", " AND quiet = 'moment'")
    )
    return np.asarray(stored - marked, float)


def _listed(values: NDArray[np.float64], decimals: int = 3) -> Values:
    """Rounded down, so that nothing reaches the threshold or full coverage by rounding."""
    listed = (np.floor(values * 10**decimals + 1e-6) / 10**decimals).astype(object)
    listed[np.isnan(values)] = None
    return list(listed)
