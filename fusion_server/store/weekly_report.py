"""The report of a week: coverage, events by verdict, response times, the budget and learning."""

import json
import sqlite3
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from common.settings import DetectorName
from fusion_server.domain.reports import ORIGINS, ModelVersion
from fusion_server.domain.status import LossCause
from fusion_server.store.records import SceneBrief
from fusion_server.store.score_series import ScoreSeries, written_until_s
from fusion_server.store.timeline import due_s

MAX_MODEL_CHANGES = 2000
"""Of each scene, in the database."""
_LISTED_MODEL_CHANGES = 20
_DAY_S = 86_400
_POINT_S = 600


@dataclass(frozen=True, slots=True)
class Week:
    """Monday to Sunday by a zone's wall clock. A zone of None is the server's own."""

    monday: date
    time_zone: str | None

    @classmethod
    def around(cls, day: date, time_zone: str | None) -> "Week":
        return cls(day - timedelta(day.weekday()), time_zone)

    @classmethod
    def at(cls, time_s: float, time_zone: str | None) -> "Week":
        zone = ZoneInfo(time_zone) if time_zone else None
        return cls.around(datetime.fromtimestamp(time_s, zone).date(), time_zone)

    @property
    def span_s(self) -> tuple[float, float]:
        zone = ZoneInfo(self.time_zone) if self.time_zone else None
        start = datetime.combine(self.monday, time(), zone)
        return start.timestamp(), (start + timedelta(7)).timestamp()

    @property
    def previous(self) -> "Week":
        return Week(self.monday - timedelta(7), self.time_zone)


@dataclass(frozen=True, slots=True)
class Figures:
    """The figures of one scene, or of several together.

    `due_s` is the time that should have been watched. In `watched_s` of it some view was scored,
    and in `complete_s` every view. An event would have alerted nobody in `snoozed_s`, which counts
    mutes too, and in `disarmed_s`. `events` is the sum of `real`, `false`, `drill` and `unmarked`.
    `missed` counts the moments under the threshold that were marked real. The times to acknowledge
    are of the events that alerted, and were not found late.
    """

    due_s: float
    watched_s: float
    complete_s: float
    snoozed_s: float
    disarmed_s: float
    events: int
    real: int
    false: int
    drill: int
    unmarked: int
    missed: int
    near_misses: int
    budget: float
    unacknowledged: int
    median_acknowledge_s: float | None
    longest_acknowledge_s: float | None


@dataclass(frozen=True, slots=True)
class ModelChange:
    """A model that went live, with sentences on what it learned."""

    time_s: float
    detector: DetectorName
    version: int
    description: str
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class SceneReport:
    """One scene's week. `learned` has the latest of its `model_changes`, the newest first."""

    name: str
    figures: Figures
    main_gap_cause: LossCause | None
    model_changes: int
    learned: Sequence[ModelChange]


@dataclass(frozen=True, slots=True)
class WeeklyReport:
    """A week of some scenes. A week that is not `over` counts only the time so far."""

    monday: str
    time_zone: str | None
    since_s: float
    until_s: float
    over: bool
    total: Figures
    scenes: Sequence[SceneReport]


def site_zone(scenes: Iterable[SceneBrief]) -> str | None:
    """The zone that most scenes name."""
    zones = Counter(scene.time_zone for scene in scenes if scene.time_zone)
    return zones.most_common(1)[0][0] if zones else None


def note_models(
    connection: sqlite3.Connection, scene: str, versions: Iterable[ModelVersion]
) -> None:
    """Remember when versions went live. The model store forgets old ones, and reports must not."""
    connection.executemany(
        "INSERT OR IGNORE INTO model_changes VALUES (?, ?, ?, ?, ?, ?)",
        (
            (scene, v.live_s, v.detector, v.version, ORIGINS[v.origin], json.dumps(v.notes))
            for v in versions
            if v.live_s is not None
        ),
    )
    connection.execute(
        "DELETE FROM model_changes WHERE scene = ?1 AND time_s < (SELECT time_s FROM model_changes "
        "WHERE scene = ?1 ORDER BY time_s DESC LIMIT 1 OFFSET ?2)",
        (scene, MAX_MODEL_CHANGES - 1),
    )


def weekly_report(
    connection: sqlite3.Connection,
    scenes: Mapping[str, tuple[SceneBrief, ScoreSeries]],
    week: Week,
    now_s: float,
    served_scenes: int,
) -> WeeklyReport:
    since_s, until_s = span_s = week.span_s
    written_s = written_until_s(served_scenes, now_s)
    reports, total, all_waits_s = [], Counter[str](), []
    for name, (brief, series) in scenes.items():
        counts, waits_s = _count_events(connection, name, span_s)
        coverage = _coverage(series, span_s, written_s)
        # Events from before the record of coverage began have a budget too.
        first_s = connection.execute("SELECT min(raised_s) FROM events WHERE scene = ?", (name,))
        from_s = min(filter(None, (first_s.fetchone()[0], series.began_s(), now_s)))
        days = max(min(until_s, now_s) - max(since_s, from_s), 0) / _DAY_S
        sums = {**counts, **coverage, "budget": days * brief.false_events_per_day}
        total.update(sums)
        all_waits_s += waits_s
        changes = _model_changes(connection, name, span_s)
        cause = _main_gap_cause(connection, name, (since_s, min(until_s, now_s)))
        listed = changes[:_LISTED_MODEL_CHANGES]
        reports.append(SceneReport(name, _figures(sums, waits_s), cause, len(changes), listed))
    figures, over = _figures(total, all_waits_s), now_s >= until_s
    return WeeklyReport(str(week.monday), week.time_zone, since_s, until_s, over, figures, reports)


def _coverage(series: ScoreSeries, span_s: tuple[float, float], until_s: float) -> dict[str, float]:
    # Some zones are a quarter of an hour apart from others.
    step_s = 60 if span_s[0] % _POINT_S and until_s - span_s[0] < 90 * _DAY_S else _POINT_S
    first_s, last_s = (int(time_s // step_s) * step_s for time_s in span_s)
    points = series.buckets(first_s, step_s, (last_s - first_s) // step_s)
    due = due_s(series, np.array([first_s, last_s]), until_s)[0]
    summed = "complete_s", "snoozed_s", "disarmed_s", "near_misses"
    return {
        "due_s": float(max(due, points["seen_s"].sum())),
        "watched_s": float(points["scored_s"].sum()),
        **{name: float(points[name].sum()) for name in summed},
    }


def _count_events(
    connection: sqlite3.Connection, scene: str, span_s: tuple[float, float]
) -> tuple[Counter[str], list[float]]:
    query = (
        "SELECT verdict, quiet, found_late, acknowledged_s - raised_s FROM events "
        "WHERE scene = ? AND raised_s >= ? AND raised_s < ?"
    )
    counts, waits_s = Counter[str](), []
    for verdict, quiet, found_late, wait_s in connection.execute(query, (scene, *span_s)):
        if quiet == "moment":
            counts["missed"] += verdict == "real"
            continue
        counts.update(["events", verdict or "unmarked"])
        counts["unacknowledged"] += not quiet and wait_s is None
        if not (quiet or found_late or wait_s is None):
            waits_s.append(max(wait_s, 0.0))
    return counts, waits_s


def _figures(sums: Mapping[str, float], waits_s: Sequence[float]) -> Figures:
    def count(name: str) -> int:
        return round(sums.get(name, 0))

    return Figures(
        due_s=count("due_s"),
        watched_s=count("watched_s"),
        complete_s=count("complete_s"),
        snoozed_s=count("snoozed_s"),
        disarmed_s=count("disarmed_s"),
        events=count("events"),
        real=count("real"),
        false=count("false"),
        drill=count("drill"),
        unmarked=count("unmarked"),
        missed=count("missed"),
        near_misses=count("near_misses"),
        budget=round(sums.get("budget", 0), 1),
        unacknowledged=count("unacknowledged"),
        median_acknowledge_s=round(statistics.median(waits_s), 1) if waits_s else None,
        longest_acknowledge_s=round(max(waits_s), 1) if waits_s else None,
    )


def _model_changes(
    connection: sqlite3.Connection, scene: str, span_s: tuple[float, float]
) -> list[ModelChange]:
    query = (
        "SELECT time_s, detector, version, description, notes FROM model_changes "
        "WHERE scene = ? AND time_s >= ? AND time_s < ? ORDER BY time_s DESC"
    )
    return [
        ModelChange(time_s, detector, version, description, tuple(json.loads(notes)))
        for time_s, detector, version, description, notes in connection.execute(
            query, (scene, *span_s)
        )
    ]


def _main_gap_cause(
    connection: sqlite3.Connection, scene: str, span_s: tuple[float, float]
) -> LossCause | None:
    query = (
        "SELECT cause FROM gaps WHERE scene = ?1 AND start_s < ?3 AND coalesce(end_s, ?3) > ?2 "
        "GROUP BY cause ORDER BY total(min(coalesce(end_s, ?3), ?3) - max(start_s, ?2)) DESC"
    )
    row = connection.execute(query, (scene, *span_s)).fetchone()
    return row[0] if row else None
