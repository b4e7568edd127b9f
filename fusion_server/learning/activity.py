"""Learning each scene's week on a live server, from the tally that its scorer keeps.

What moved around an event, or was more than usual, is kept apart. It teaches the week only if an
operator marked the event false, or if it went on for long. A mark of real or drill bars it.
"""

import logging
import math
import threading
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import BaseModel

from common.config.site import SceneConfig
from common.errors import StorageError
from common.runtime.files import replacing
from common.runtime.worker import Worker
from common.settings import Masks
from fusion_server.control.requests import LearnedWeek, SceneHours
from fusion_server.detectors.activity.model import ActivityModel, checked
from fusion_server.detectors.activity.movers import (
    LEAST_LEVEL,
    REGION_CELLS,
    cells_of,
    compile_movers,
)
from fusion_server.detectors.activity.week import (
    DAY_SLOTS,
    ORDINARY,
    RAISED,
    ROW,
    SLOT_S,
    Rows,
    UsualWeek,
    learn_week,
    merged,
    slot_at,
)
from fusion_server.domain.events import RIGHTLY_RAISED
from fusion_server.ingest.service import FusionService, NotAnsweringError
from fusion_server.learning.event_spans import EventSpan, Spans
from fusion_server.learning.scheduler import EventStore, changed_marks
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store.records import NotFoundError

log = logging.getLogger(__name__)

FILE = "activity.npz"

_SETTLING_SLOTS = 6
"""The last three hours teach nothing yet, or a crowd that gathers slowly would never stand out."""
_SPELL_GAP_S = 600.0
_WHOLE_HOUR_S = 3600.0
"""A spell of this length is ordinary life at once, as a first busy morning is."""
_RECENT_WEEKS = 4
_BUSY_WEEKS, _BUSY_DAYS = 17, 2
"""Older days are kept if they were the busiest, so that life after a long holiday is no news."""
_MOST_APART = 5000
_MOST_MARKS = 1000
_LONE_REACH, _LONE_SLOTS = 4, 2
"""A lone visit touches two half hours at most, and no other day has a mover within two hours."""


class _View(BaseModel):
    aim: int
    masks: Masks


class _Header(BaseModel):
    version: Literal[1] = 1
    time_zone: str | None
    views: dict[str, _View]
    """In the order of the arrays."""
    marks: list[EventSpan] = []
    """A mark outlives its event, which may be deleted."""


class ActivityLearner:
    """One scene's table of what moved when. It has no clock, and keeps the table on the disk."""

    def __init__(self, folder: Path) -> None:
        self.fault = ""
        self._path = folder / FILE
        self._unsaved: tuple[_Header, dict[str, Rows]] | None = None

    def update(
        self,
        new: Mapping[str, Rows],
        marks: Sequence[EventSpan] | None,
        config: SceneConfig,
        now_s: float,
    ) -> dict[str, UsualWeek]:
        """Take in rows and changed marks, and return each view's week.

        `marks` is None if they cannot be read.
        """
        tables = self.store(new, config, now_s, marks or ())
        marked = self.marks()
        local = _local(now_s, config.time_zone)
        # For a week after the clocks change, some things still keep the old time.
        changed = local.utcoffset() != _local(now_s - 7 * 86_400, config.time_zone).utcoffset()
        learning = config.learning
        unaided = learning.learn_recurring_events and marks is not None
        weeks = {}
        for view, rows in tables.items():
            rows = _without_visits(rows, marked)
            confirmed, lasting_s = _settle(rows, marked)
            age = slot_at(local) - rows["slot"]
            settled = (age >= _SETTLING_SLOTS) | (age < -2)
            lasting = settled & unaided & (lasting_s >= learning.normal_after_s)
            weeks[view] = learn_week(
                rows[settled & (rows["kind"] == ORDINARY) | lasting & (lasting_s >= _WHOLE_HOUR_S)],
                confirmed=rows[confirmed],
                recurring=rows[lasting & (lasting_s < _WHOLE_HOUR_S)],
                reach=3 if changed else 1,
            )
        return weeks

    def marks(self) -> list[EventSpan]:
        found = self._unsaved or self._read()
        return found[0].marks if found else []

    def supply(self, model: ActivityModel, config: SceneConfig, now_s: float) -> None:
        """Add the half hours of a model that was trained offline, where the scene has none."""
        own, new = self.store({}, config, now_s), {}
        for view, rows in zip(sorted(config.cameras), model.rows, strict=True):
            new[view] = rows[~np.isin(rows["slot"], own[view]["slot"])]
        self.store(new, config, now_s)

    def rename(self, view: str, name: str) -> None:
        """Keep a camera's week under its new name. No server may be running."""
        if found := self._read():
            header, tables = found
            header.views = {name if v == view else v: each for v, each in header.views.items()}
            self._write(header, dict(zip(header.views, tables.values(), strict=True)))

    def store(
        self,
        new: Mapping[str, Rows],
        config: SceneConfig,
        now_s: float,
        marks: Iterable[EventSpan] = (),
    ) -> dict[str, Rows]:
        views = {n: _View(aim=c.aim, masks=c.all_masks) for n, c in sorted(config.cameras.items())}
        header = _Header(time_zone=config.time_zone, views=views)
        before, old = self._unsaved or self._read() or (header, {})
        latest = sorted({event.key: event for event in (*before.marks, *marks)}.items())
        header.marks = [event for _, event in latest if event.mark][-_MOST_MARKS:]
        here, there = (
            _local(now_s, each.time_zone).replace(tzinfo=None) for each in (header, before)
        )
        tables, empty = {}, np.zeros(0, ROW)
        for name, view in views.items():
            was = before.views.get(name, view)
            rows = np.concatenate([old.get(name, empty), new.get(name, empty)])
            rows["slot"] += round((here - there) / timedelta(seconds=SLOT_S))
            if uncovered := [mask for mask in was.masks if mask not in view.masks]:
                # Nothing is known of what a mask hid, so it counts as the busiest place.
                regions = np.flatnonzero(REGION_CELLS[:-1] @ cells_of(uncovered))
                rows["levels"][:, regions] = rows["levels"][:, :-1].max(axis=1, keepdims=True)
            tables[name] = _trimmed(rows) if was.aim == view.aim else empty
        if self._unsaved or before != header or any(map(len, new.values())):
            self._write(header, tables)
        return tables

    def _read(self) -> tuple[_Header, dict[str, Rows]] | None:
        try:
            with self._path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
                header = _Header.model_validate_json(arrays["header"].tobytes())
                return header, {v: checked(arrays[f"rows_{n}"]) for n, v in enumerate(header.views)}
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            raise
        # A damaged archive fails in zipfile, zlib, tokenize or NumPy, each in its own way.
        except Exception:  # noqa: BLE001
            log.error(
                "%s is damaged or of a later version, so the week is learned anew", self._path
            )
            with suppress(OSError):
                self._path.replace(self._path.with_suffix(".unreadable"))
            return None

    def _write(self, header: _Header, tables: dict[str, Rows]) -> None:
        arrays = {f"rows_{n}": rows for n, rows in enumerate(tables.values())}
        arrays["header"] = np.frombuffer(header.model_dump_json().encode(), np.uint8)
        try:
            with replacing(self._path) as file:
                np.savez(file, allow_pickle=False, **arrays)
        except OSError as error:
            self._unsaved = header, tables
            self.fault = f"The learned week cannot be written: {error.strerror}."
        else:
            self._unsaved, self.fault = None, ""


def _local(time_s: float, time_zone: str | None) -> datetime:
    if time_zone:
        return datetime.fromtimestamp(time_s, ZoneInfo(time_zone))
    return datetime.fromtimestamp(time_s).astimezone()


def _without_visits(rows: Rows, marks: Sequence[EventSpan]) -> Rows:
    """The rows, with no movers in the ordinary half hours that may have held an intruder.

    Nothing raises at an hour before it is judged. So these are the half hours with a mark of real
    or drill that no event covers, and a lone visit to a place that is empty on all other days.
    """
    ordinary = rows["kind"] == ORDINARY
    rows = rows.copy()
    for event in marks:
        touched = (rows["start_s"] <= event.end_s) & (event.start_s <= rows["end_s"])
        if event.mark in RIGHTLY_RAISED and not (touched & ~ordinary).any():
            # Taking a busy hour for an empty one would be a flood, so it counts as not seen.
            rows["levels"][touched], rows["seconds"][touched] = 0, 0
    moving = np.flatnonzero(ordinary & (rows["levels"][:, -1] >= LEAST_LEVEL / 2))
    slots = rows["slot"][moving]
    near = np.arange(-_LONE_REACH, _LONE_REACH + 1)
    counts = np.bincount(slots % DAY_SLOTS, minlength=DAY_SLOTS)
    on_any_day = counts[(slots[:, None] + near) % DAY_SLOTS].sum(axis=1)
    on_this_day = np.isin(slots[:, None] + near, slots).sum(axis=1)
    lone = moving[(on_any_day == on_this_day) & (on_this_day <= _LONE_SLOTS)]
    for index in lone:
        span = Spans([(rows["start_s"][index], rows["end_s"][index])])
        if not any(event.mark == "false" and span.touches(*event.span()) for event in marks):
            rows["levels"][index] = 0
    return rows


def _settle(rows: Rows, marks: Iterable[EventSpan]) -> tuple[Rows, Rows]:
    """Which rows an operator has called normal, and how long each row's spell lasted.

    A spell is the rows that were kept apart and follow closely on each other. One with an event
    that is real or a drill has no length.
    """
    confirmed, lasting_s = np.zeros(len(rows), np.bool_), np.zeros(len(rows))
    apart = np.flatnonzero(rows["kind"] != ORDINARY)
    if not len(apart):
        return confirmed, lasting_s
    apart = apart[np.argsort(rows["start_s"][apart], kind="stable")]
    starts_s, ends_s = rows["start_s"][apart], np.maximum.accumulate(rows["end_s"][apart])
    spells = np.cumsum(np.append(False, starts_s[1:] - ends_s[:-1] > _SPELL_GAP_S))
    false, barred = np.zeros((2, len(apart)), np.bool_)
    for event in marks:
        start_s, end_s = event.span()
        touched = slice(np.searchsorted(ends_s, start_s), np.searchsorted(starts_s, end_s, "right"))
        (false if event.mark == "false" else barred)[touched] = True
    barred_spell = np.isin(spells, spells[barred])
    # What came in a pause between events has no event of its own to be marked.
    between = np.isin(spells, spells[false]) & (rows["kind"][apart] != RAISED) & ~barred_spell
    confirmed[apart] = (false | between) & ~barred
    lasting_s[apart] = np.bincount(spells, rows["seconds"][apart])[spells] * ~barred_spell
    return confirmed, lasting_s


def _trimmed(rows: Rows) -> Rows:
    """Of each day of the week, the latest few and the busiest of the last months."""
    ordinary = rows["kind"] == ORDINARY
    rows = np.concatenate([merged([rows[ordinary]]), rows[~ordinary][-_MOST_APART:]])
    days, places = np.unique(rows["slot"] // DAY_SLOTS, return_inverse=True)
    busy = np.bincount(places, rows["levels"][:, -1] * (rows["kind"] == ORDINARY), len(days))
    kept = np.zeros(len(days), np.bool_)
    for weekday in range(7):
        same = np.flatnonzero(days % 7 == weekday)
        kept[same[-_RECENT_WEEKS:]] = True
        same = same[days[same] > days[same].max(initial=0) - 7 * _BUSY_WEEKS]
        kept[same[np.argsort(busy[same], kind="stable")[-_BUSY_DAYS:]]] = True
    return rows[kept[places]]


_UPDATE_S = 1800.0
_STOP_S = 8.0


@dataclass(eq=False, slots=True)
class _Follower:
    """What the scoring thread and the learning thread share of one scene."""

    scene: Scene
    learner: ActivityLearner
    config: SceneConfig
    due_s: float = -math.inf
    rows: dict[str, Rows] | None = None
    """Set by the scoring thread, and cleared by the other when it has stored them."""
    weeks: Mapping[str, UsualWeek] = field(default_factory=dict)


class ActivityService:
    """The scene observer that runs each scene's `ActivityLearner`. It answers `HoursRequests`."""

    def __init__(self, service: FusionService, store: EventStore) -> None:
        compile_movers()
        self._service = service
        self._store = store
        self._followers: Mapping[str, _Follower] = {}
        self._wake, self._stop = threading.Event(), threading.Event()
        self._worker = Worker("learning the week", self._run)
        self._worker.start()
        self.tick(time.time())

    @property
    def fault(self) -> str:
        return next((f.learner.fault for f in self._followers.values() if f.learner.fault), "")

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        """The scene's own scorer keeps the tally."""

    def tick(self, now_s: float) -> None:
        followers = {}
        for name, scene in self._service.scenes.items():
            follower = self._followers.get(name)
            if follower is None or follower.scene is not scene:
                learner = ActivityLearner(self._service.site.scene_state(name))
                follower = _Follower(scene, learner, scene.config)
            followers[name] = follower
            waits = 0 < follower.due_s - now_s <= _UPDATE_S and follower.config is scene.config
            if not waits and follower.rows is None:
                # Each scene has its own phase, so that they do not all reach the disk at once.
                phase_s = zlib.crc32(name.encode()) / 2**32 * _UPDATE_S
                follower.due_s = now_s + _UPDATE_S - (now_s - phase_s) % _UPDATE_S
                follower.config, follower.rows = scene.config, scene.pipeline.hours.drain()
        self._followers = followers
        if any(follower.rows is not None for follower in followers.values()):
            self._wake.set()

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        self._worker.finish(_STOP_S)

    def marks_changed(self, scene: str) -> None:
        if follower := self._followers.get(scene):
            follower.due_s = -math.inf

    def hours(self, scene: str) -> SceneHours:
        if not (follower := self._followers.get(scene)):
            raise NotFoundError(f'This server has no scene "{scene}".')
        config = follower.scene.config
        local = _local(time.time(), config.time_zone)
        return SceneHours(
            time_zone=config.time_zone,
            local_time=local.isoformat(timespec="seconds"),
            closed=config.closed,
            sensitivity=config.sensitivity,
            false_events_per_day=config.training.false_events_per_day,
            weeks={view: _learned(follower.weeks.get(view)) for view in sorted(config.cameras)},
        )

    def _run(self) -> None:
        while not self._stop.is_set():
            self._wake.wait()
            self._wake.clear()
            for follower in self._followers.values():
                if follower.rows is not None and not self._stop.is_set():
                    with self._worker.task():
                        self._update(follower)
        # Scoring has ended, so this thread may drain.
        for follower in self._followers.values():
            with self._worker.task():
                for rows in (follower.rows or {}, follower.scene.pipeline.hours.drain(final=True)):
                    follower.learner.store(rows, follower.config, time.time())

    def _update(self, follower: _Follower) -> None:
        try:
            marks = None
            with suppress(StorageError):
                marks = changed_marks(self._store, follower.scene.name, follower.learner.marks())
            rows, now_s = follower.rows or {}, time.time()
            weeks = follower.weeks = follower.learner.update(rows, marks, follower.config, now_s)
            with suppress(NotAnsweringError):
                self._service.call_soon(partial(follower.scene.pipeline.hours.use, weeks))
        finally:
            follower.rows = None


def _learned(week: UsualWeek | None) -> LearnedWeek:
    week = week or learn_week(np.zeros(0, ROW))
    shares = (week.usual / REGION_CELLS.shape[1]).tolist()
    usual = [None if math.isnan(share) else round(share, 3) for share in shares]
    return LearnedWeek(usual, week.days.tolist())
