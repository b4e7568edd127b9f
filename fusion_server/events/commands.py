"""What operators do with events and scenes, and the reads that need the server's memory."""

import math
import sqlite3
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from common.config.folder import CameraId
from common.config.site import SceneConfig, SceneStorageConfig
from common.errors import DamagedDatabaseError, InputError, StorageError
from fusion_server.control.requests import (
    NEWEST_ALARMS,
    EditableSettings,
    EventMetrics,
    ServerOverview,
)
from fusion_server.domain.events import Verdict
from fusion_server.domain.status import LossCause
from fusion_server.events.evidence import MARGIN_S, PRIVATE
from fusion_server.events.handler import EventHandler
from fusion_server.store import audit, event_table, moments
from fusion_server.store.flags import MAX_SNOOZE_S, Flag
from fusion_server.store.maintenance import KEPT_SHARE, kept_bytes
from fusion_server.store.overrides import quiet_state
from fusion_server.store.queries import StoreReader
from fusion_server.store.records import (
    NO_SUCH_EVENT,
    Alarms,
    Blindness,
    EventFilter,
    Gap,
    LivePicture,
    Mark,
    NoPictureError,
    Note,
    NotFoundError,
    Override,
    QuietState,
    SceneBrief,
    Stamp,
    StorageState,
    StoredEvent,
    TargetState,
    Trace,
)
from fusion_server.store.score_series import ScoreSeries, bucket_s
from fusion_server.store.traces import Points
from fusion_server.store.writer import PendingWrite

MAX_NOTE_CHARACTERS = 2000
MAX_NOTES = 50

_WRITE_WAIT_S = 1.0


class EventService(StoreReader):
    """The server's answers to `EventRequests`. They may wait for the disk, so never call them on
    the scoring thread.

    Each action is added to the audit trail under `who`. Acknowledging, snoozing, arming and
    muting work on a full disk too; the other actions raise StorageError there.
    """

    def __init__(self, event_handler: EventHandler) -> None:
        super().__init__(event_handler.database, event_handler.files, event_handler.service.site)
        self.on_mark: list[Callable[[StoredEvent], None]] = []
        """Each is called, in the thread that marked, after a mark is set or undone."""
        self._handler = event_handler
        self._service = event_handler.service
        self._flags = event_handler.flags
        self._overrides = event_handler.overrides
        self._writer = event_handler.writer
        event_handler.notice_context.commands = self

    @property
    def revision(self) -> int:
        """Rises whenever something stored may have changed."""
        return self._database.revision + self._writer.revision

    def overview(self) -> ServerOverview:
        """Fails if scoring does not answer, so that a stuck server never looks calm."""
        return ServerOverview(
            revision=self.revision,
            status=self._service.status(),
            quiet=self.quiet_states(),
            pictures={
                name: {view: camera.pictures for view, camera in scene.cameras.items()}
                for name, scene in self._scenes().items()
            },
            alarms=self.alarms(NEWEST_ALARMS),
            blind_alarms=self.blind_alarms(),
            degraded_views=self._handler.gap_monitor.degraded_views,
            failing_targets=[target.name for target in self.targets() if target.error],
            heartbeat_error=self._handler.heartbeat.error or "",
        )

    def scrape(self) -> EventMetrics:
        handler = self._handler
        handler.note_scrape()
        return EventMetrics(
            storage=self.storage(),
            lost_writes=self._writer.lost,
            missed_evidence=handler.recorder.missed_evidence,
            quiet=self.quiet_states(),
            recovered_s=list(handler.unscraped.items()),
            late_s=handler.late_alerts(),
            heartbeat_error=handler.heartbeat.error,
            targets=self.targets(),
        )

    def report_damage(self) -> None:
        """Another process found the file damaged. A read that fails here starts the repair."""
        with suppress(DamagedDatabaseError), self._database.reading():
            raise DamagedDatabaseError

    # Events

    def events_between(self, scene: str, start_s: float, end_s: float) -> list[StoredEvent]:
        """The events that overlap a span, the oldest first, written yet or not."""
        unwritten = self._unwritten()
        clause = "WHERE scene = ? AND end_s >= ? AND start_s <= ? ORDER BY end_s"
        with self._database.reading() as connection:
            stored = event_table.select(connection, clause, scene, start_s, end_s)
        events = {
            event.id: event
            for event in (*unwritten.values(), *stored)
            if event.scene == scene and event.end_s >= start_s and event.start_s <= end_s
        }
        return sorted(events.values(), key=lambda event: event.start_s)

    def marked_events(self, scene: str) -> list[StoredEvent]:
        """The oldest first."""
        return list(self.export(EventFilter(scene, verdict="marked")))[::-1]

    def event(self, id: str) -> StoredEvent:
        unwritten, stamp = self._unwritten().get(id), self._unwritten_stamps().get(id)
        try:
            with self._database.reading() as connection:
                # In this order, one that is being moved to the events is still found.
                event = moments.one(connection, id) or event_table.one(connection, id)
        except StorageError:
            if unwritten is None:
                raise
            event = None
        if event and unwritten:
            added = {
                name: getattr(event, name) for name in ("mark", "acknowledged", "kept", "notes")
            }
            event = replace(unwritten, **added)
        if (event := event or unwritten) is None:
            raise _no_such_event()
        return replace(event, acknowledged=event.acknowledged or stamp)

    def trace(self, id: str) -> Trace:
        points: Points | None
        _, points = self._writer.waiting("event").get(id, (None, None))
        if points is None:
            with self._database.reading() as connection:
                points = Points.read(connection, id) if id.isascii() else None
        return (points or self._points_around(self.event(id))).trace()

    def alarms(self, limit: int = 20, scenes: Collection[str] | None = None) -> Alarms:
        unwritten, stamps = self._unwritten(), self._unwritten_stamps()
        fresh = {
            id: e
            for id, e in unwritten.items()
            if not e.quiet and id not in stamps and (scenes is None or e.scene in scenes)
        }
        try:
            with self._database.reading() as connection:
                # One snapshot, or an event that is written meanwhile would count twice or never.
                connection.execute("BEGIN")
                new = [e for id, e in fresh.items() if _alarm_is_unwritten(connection, id)]
                count, stored = event_table.alarming(connection, stamps, limit, scenes)
                connection.execute("COMMIT")
        except StorageError:
            new, count, stored = list(fresh.values()), 0, []
        newest = sorted([*new, *stored], key=lambda event: -event.raised_s)
        return Alarms(count + len(new), tuple(newest[:limit]))

    def storage(self) -> StorageState:
        limit_bytes = self._service.config_snapshot.config.storage.max_bytes
        used_bytes = self._handler.retention.used_bytes
        return StorageState(self._handler.fault, self._writer.unwritten, used_bytes, limit_bytes)

    # Operators' actions on events

    def mark(self, id: str, verdict: Verdict | None, who: str) -> StoredEvent:
        """None undoes a mark. Marking an event also acknowledges it."""
        if verdict not in (*get_args(Verdict), None):
            raise InputError("Mark an event as real, false or drill.")
        stamp = _stamp(who)
        with self._changing(id, who, f"marked {verdict}" if verdict else "unmarked") as (db, _):
            event_table.set_mark(db, id, verdict and Mark(verdict, stamp.who, stamp.time_s))
            event_table.acknowledge(db, [id] if verdict else [], stamp)
        event = self.event(id)
        for listener in self.on_mark:
            listener(event)
        return event

    def mark_group(self, scene: str, ids: list[str], verdict: Verdict | None, who: str) -> None:
        """Mark events of one scene, all or none. Only None, which undoes, changes another mark."""
        stamp, action = _stamp(who), f"marked {verdict}" if verdict else "unmarked"
        mark = verdict and Mark(verdict, stamp.who, stamp.time_s)
        with self._database.writing() as db:
            found = [event_table.one(db, id) for id in dict.fromkeys(ids)]
            if not all(event and event.scene == scene for event in found):
                raise _no_such_event()
            changed = [event for event in found if event and bool(event.mark) != bool(verdict)]
            for event in changed:
                event_table.set_mark(db, event.id, mark)
                event_table.acknowledge(db, [event.id] if verdict else [], stamp)
                audit.entry(who, action, scene=scene, event=event.id).write(db)
        for event in changed:
            for listener in self.on_mark:
                listener(replace(event, mark=mark))

    def add_note(self, id: str, text: str, who: str) -> StoredEvent:
        text, stamp = audit.storable(text).replace("\r\n", "\n").strip(), _stamp(who)
        if not 0 < len(text) <= MAX_NOTE_CHARACTERS:
            raise InputError(f"A note has 1 to {MAX_NOTE_CHARACTERS} characters.")
        with self._changing(id, who, "noted", text) as (connection, event):
            if len(event.notes) >= MAX_NOTES:
                raise InputError(f"This event has {MAX_NOTES} notes, and can take no more.")
            note = Note(text, stamp.who, stamp.time_s)
            event_table.set_notes(connection, id, (*event.notes, note))
        return self.event(id)

    def keep(self, id: str, kept: bool, who: str) -> StoredEvent:
        with self._changing(id, who, "kept" if kept else "released") as (connection, event):
            size = kept_bytes(connection) + sum(file.size for file in event.evidence)
            if kept and not event.kept and size > KEPT_SHARE * self.storage().limit_bytes:
                raise InputError(
                    "Kept events would leave too little room for new ones. Download and release "
                    "some, or raise storage.max_gb in viewfuse.yml."
                )
            event_table.set_kept(connection, id, (event.kept or _stamp(who)) if kept else None)
        return self.event(id)

    def delete(self, id: str, who: str) -> None:
        """With the moments in the time of its clips, their files, and its notices that wait."""
        if id in self._unwritten():
            self.event(id).require_deletable()
            raise StorageError(f"The event is not stored yet. {self._writer.fault}".strip())
        with self._database.writing() as connection:
            event = moments.one(connection, id) or event_table.one(connection, id)
            if event is None:
                raise _no_such_event()
            event.require_deletable()
            span = event.scene, event.start_s - MARGIN_S, event.end_s + MARGIN_S
            near = moments.select(connection, "WHERE scene = ? AND raised_s BETWEEN ? AND ?", *span)
            for each in {id, *(moment.id for moment in near)}:
                self.files.remove(each)
                moments.delete(connection, each)
            event_table.delete(connection, id)
            connection.execute("DELETE FROM outbox WHERE subject = ?", (id,))
            audit.entry(who, "deleted an event", scene=event.scene, detail=id).write(connection)
        self._handler.notifier.withdraw(id)
        if scene := self._service.scenes.get(event.scene):
            self._service.call_soon(partial(scene.forget_event, event.raised_s))
        with self._database.reading() as connection:
            # The write-ahead log still holds the rows as they were.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def acknowledge(self, id: str, who: str) -> StoredEvent:
        event = self.event(id)
        if not event.acknowledged and event.quiet != "moment":
            self._acknowledge(
                [id], who, audit.entry(who, "acknowledged", scene=event.scene, event=id)
            )
        return self.event(id)

    def acknowledge_all(self, who: str, until_s: float, scene: str | None = None) -> int:
        """The alarms raised up to `until_s`, so that none is acknowledged unseen."""
        unwritten, stamps = self._unwritten(), self._unwritten_stamps()
        ids = {
            id
            for id, event in unwritten.items()
            if not event.quiet and event.raised_s <= until_s and scene in (None, event.scene)
        }
        try:
            with self._database.reading() as connection:
                ids = {id for id in ids if _alarm_is_unwritten(connection, id)}
                ids.update(event_table.alarming_ids(connection, until_s, scene))
        except StorageError:
            if not ids:
                raise
        if ids := ids - stamps.keys():
            detail = f"{len(ids)} event{'s' * (len(ids) > 1)}"
            entry = audit.entry(who, "acknowledged all", scene=scene or "", detail=detail)
            self._acknowledge(ids, who, entry)
        return len(ids)

    # Scenes

    def scenes(self) -> dict[str, SceneBrief]:
        shared = self._service.config_snapshot.config.recorder_url
        return {
            name: SceneBrief(
                scene.time_zone,
                scene.training.false_events_per_day,
                {
                    view: template
                    for view, camera in scene.cameras.items()
                    if (template := camera.recorder_url or shared)
                },
            )
            for name, scene in self._scenes().items()
        }

    def settings(self, scene: str) -> EditableSettings:
        config = self._scene(scene)
        masks = {name: camera.masks for name, camera in config.cameras.items()}
        schedule, site = config.schedule, self._service.config_snapshot.config.storage
        return EditableSettings(
            masks,
            (schedule.time_zone, schedule.armed) if schedule else None,
            {name: camera.privacy_masks for name, camera in config.cameras.items()},
            config.storage,
            SceneStorageConfig(event_days=site.event_days, evidence_days=site.evidence_days),
        )

    def quiet_state(self, scene: str) -> QuietState:
        return quiet_state(self._flags, self._overrides, scene, self._scene(scene), time.time())

    def quiet_states(self) -> dict[str, QuietState]:
        return self._handler.quiet_states()

    def set_armed(self, scene: str, armed: bool, who: str) -> QuietState:
        self._overrides.set_armed(scene, self._scene(scene), armed, who)
        return self.quiet_state(scene)

    def set_all_armed(self, armed: bool, who: str) -> dict[str, QuietState]:
        for name, scene in self._scenes().items():
            self._overrides.set_armed(name, scene, armed, who)
        return self.quiet_states()

    def mutes(self) -> list[Override]:
        return self._overrides.mutes(time.time())

    def plan_mute(
        self, scene: str, start_s: float | None, end_s: float, reason: str, who: str
    ) -> Override:
        """An empty `scene` stands for all."""
        if scene:
            self._scene(scene)
        return self._overrides.plan_mute(scene, start_s, end_s, reason, who)

    def remove_mute(self, id: str, who: str) -> None:
        self._overrides.remove_mute(id, who)

    def snooze(self, scene: str, seconds: float, who: str) -> QuietState:
        self._scene(scene)
        if not 0 < seconds <= MAX_SNOOZE_S:
            raise InputError(
                f"A snooze lasts up to {MAX_SNOOZE_S / 3600:.0f} hours. For longer, plan a mute."
            )
        stamp = _stamp(who)
        flag = Flag(stamp.who, stamp.time_s, stamp.time_s + seconds)
        entry = audit.entry(who, "snoozed", scene=scene, detail=f"{math.ceil(seconds / 60)} min")
        self._submit(*self._replace_snooze(scene, flag), entry)
        return self.quiet_state(scene)

    def end_snooze(self, scene: str, who: str) -> QuietState:
        if self.quiet_state(scene).snooze:
            entry = audit.entry(who, "ended snooze", scene=scene)
            self._submit(*self._replace_snooze(scene, None), entry)
        return self.quiet_state(scene)

    def blind_alarms(self) -> list[Blindness]:
        """A blind interval is listed until it is acknowledged, also after it has ended."""
        return [
            Blindness(
                scene,
                flag.time_s,
                flag.until_s or None,
                cast(LossCause, flag.who) or None,
                earlier.time_s if (earlier := self._flags.get("blind_earlier", scene)) else None,
            )
            for scene in self._scenes()
            if (flag := self._flags.get("blind_alarm", scene))
        ]

    def acknowledge_blind(self, scene: str, who: str) -> None:
        """The acknowledgement holds until the scene is scored again."""
        self._scene(scene)
        stamp = _stamp(who)
        flag = self._flags.put("blind_acknowledged", scene, Flag(stamp.who, stamp.time_s))
        alarm = self._flags.put("blind_alarm", scene, None)
        earlier = self._flags.put("blind_earlier", scene, None)
        self._submit(flag, alarm, earlier, audit.entry(who, "acknowledged blind", scene=scene))

    def unwritten_gaps(self) -> list[Gap]:
        return [gap for gap in self._writer.waiting("gap").values() if gap]

    def score_history(self, scene: str, since_s: float = 0.0, max_points: int = 600) -> Trace:
        views = self._scene(scene).cameras
        if history := self._handler.recorder.histories.get(scene):
            return history.points(since_s).thinned(max(max_points, 2)).trace()
        return Trace((), (), dict.fromkeys(views, ()))

    def live_picture(self, scene: str, camera: str, flow: bool = True) -> LivePicture:
        config = self._scene(scene).cameras.get(camera)
        if config is None:
            raise NotFoundError("The scene has no such camera.")
        if not config.pictures:
            raise NoPictureError(PRIVATE)
        return self._handler.live.get(CameraId(scene, camera), "live" if flow else "plain")

    # Notifications and the audit trail

    def targets(self) -> list[TargetState]:
        return self._handler.notifier.states()

    def test_target(self, name: str, who: str) -> str:
        """Send a test notice now. Returns why it was not delivered, or nothing."""
        failure = self._handler.notifier.test(name)
        self.audit(who, "tested notification", detail=f"{name}: {failure or 'delivered'}")
        return failure

    def audit(
        self, who: str, action: str, *, scene: str = "", event: str = "", detail: str = ""
    ) -> None:
        self._submit(audit.entry(who, action, scene=scene, event=event, detail=detail))

    def _scenes(self) -> Mapping[str, SceneConfig]:
        return self._service.config_snapshot.config.scenes_on(self._service.name)

    def _scene(self, name: str) -> SceneConfig:
        config = self._service.config_snapshot.config.scenes.get(name)
        if config is None or config.server != self._service.name:
            raise NotFoundError("This server has no such scene.")
        return config

    def _replace_snooze(self, scene: str, flag: Flag | None) -> list[PendingWrite]:
        """The earlier snooze is remembered, for events that are found late."""
        flags, now_s = self._flags, time.time()
        before = flags.get("snooze", scene)
        changes = [flags.put("snooze", scene, flag)]
        if before:
            ended = replace(before, until_s=min(before.until_s, now_s))
            changes.append(flags.put("earlier_snooze", scene, ended))
        return changes

    def _points_around(self, moment: StoredEvent) -> Points:
        """A moment has no trace of its own, so it gets the finest peaks that are still kept."""
        first_s, last_s = int(moment.start_s - MARGIN_S), int(moment.end_s + MARGIN_S)
        series = ScoreSeries(self._service.site.scene_state(moment.scene))
        times_s = np.arange(first_s, last_s + 1)
        step_s = bucket_s(first_s, last_s, len(times_s), time.time())
        places = times_s // step_s - first_s // step_s
        points = series.buckets(first_s // step_s * step_s, step_s, int(places[-1]) + 1)
        scores = np.where(points["scored_s"] > 0, points["peak"], np.nan)[places]
        if np.isnan(scores).all():
            return Points((), np.array([[moment.peak_s, moment.peak]]))
        return Points((), np.column_stack([times_s + 0.5, scores]))

    def _unwritten(self) -> dict[str, StoredEvent]:
        return {id: event for id, (event, _) in self._writer.waiting("event").items()}

    def _unwritten_stamps(self) -> dict[str, Stamp]:
        waiting = self._writer.waiting("acknowledgement").values()
        return {id: stamp for ids, stamp in waiting for id in ids}

    def _acknowledge(self, ids: Collection[str], who: str, entry: PendingWrite) -> None:
        stamp = _stamp(who)
        write = partial(event_table.acknowledge, events=ids, stamp=stamp)
        self._submit(PendingWrite("acknowledgement", object(), write, (ids, stamp)), entry)

    def _submit(self, *changes: PendingWrite) -> None:
        self._writer.submit(changes).wait(_WRITE_WAIT_S)

    @contextmanager
    def _changing(
        self, id: str, who: str, action: str, detail: str = ""
    ) -> Iterator[tuple[sqlite3.Connection, StoredEvent]]:
        """A change to an event and its audit entry, in one transaction. A moment becomes one."""
        unwritten = id in self._unwritten()
        with self._database.writing() as connection:
            if moment := moments.one(connection, id):
                event_table.save(connection, moment)
                self._points_around(moment).write(connection, id)
                moments.delete(connection, id)
            event = event_table.one(connection, id)
            if event is None and unwritten:
                raise StorageError(f"The event is not stored yet. {self._writer.fault}".strip())
            if event is None:
                raise _no_such_event()
            yield connection, event
            audit.entry(who, action, scene=event.scene, event=id, detail=detail).write(connection)


def _alarm_is_unwritten(connection: sqlite3.Connection, id: str) -> bool:
    """Whether the disk lacks an event that alarms in memory, or still has it as quiet."""
    stored = event_table.one(connection, id)
    return stored is None or (stored.quiet is not None and not stored.acknowledged)


def _stamp(who: str) -> Stamp:
    return Stamp(audit.storable(who), time.time())


def _no_such_event() -> NotFoundError:
    return NotFoundError(NO_SUCH_EVENT)
