"""An event's path from being raised to its notices and evidence, and resuming after a restart."""

import contextlib
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from common.config.folder import CameraId
from common.config.notifications import GapNoticeType, ReportNoticeType
from common.config.site import SceneConfig
from common.errors import DamagedDatabaseError, StorageError, ViewfuseError
from common.link.messages import EvidencePiece
from common.runtime.worker import Worker
from common.settings import Masks
from fusion_server.domain.events import RIGHTLY_RAISED, Event, headline
from fusion_server.domain.status import SceneStatus
from fusion_server.events.evidence import (
    NO_EDGE,
    EvidenceFetcher,
    LiveKind,
    LivePictures,
    Transfers,
)
from fusion_server.events.gap_monitor import GapMonitor
from fusion_server.events.history import HistoryRecorder, SeriesWriter
from fusion_server.events.recorder import EventRecorder, LateEvent, LateEventCollector
from fusion_server.ingest.service import FusionService, NotAnsweringError
from fusion_server.notify import notices
from fusion_server.notify.context import NoticeContext
from fusion_server.notify.delivery import stored_notices
from fusion_server.notify.mqtt import retained_payloads
from fusion_server.notify.notices import Notice
from fusion_server.notify.notifier import Notifier
from fusion_server.notify.webhook import HeartbeatSender
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import audit, event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import Done, EvidenceFiles, Failed
from fusion_server.store.flags import Flag, Flags
from fusion_server.store.gaps import CheckpointFiles
from fusion_server.store.maintenance import EvidenceWriter, Retention
from fusion_server.store.overrides import Overrides, past_quiet_reason, quiet_state
from fusion_server.store.records import EventFilter, Gap, QuietState, StoredEvent
from fusion_server.store.traces import Points
from fusion_server.store.writer import DatabaseWriter, PendingWrite, PostCommitQueue

UNSCRAPED_S = 3600.0
"""An older event that Prometheus never saw is no longer worth an alert."""


@dataclass(frozen=True, slots=True)
class RecoveredState:
    """The unfinished work of the previous run."""

    unsettled: list[tuple[StoredEvent, Points | None]]
    latest: list[StoredEvent]
    """Of each scene that has an event."""
    recent: list[StoredEvent]
    """Those that an edge's backlog may hold again."""
    unscraped: set[str]
    """The scenes with a recent event that notified, and that no scrape has seen."""
    notices: dict[str, list[Notice]]


def read_at_start(
    database: Database, files: EvidenceFiles, read: Callable[[], RecoveredState]
) -> RecoveredState | None:
    """Repairs a damaged database first. None if it cannot be read now."""
    with contextlib.suppress(StorageError, OSError):
        with contextlib.suppress(DamagedDatabaseError):
            database.check_against(files)
            return read()
        database.repair()
        return read()
    return None


def read_recovered_state(
    database: Database, flags: Flags, overrides: Overrides, scenes: Iterable[str], started_s: float
) -> RecoveredState:
    with database.reading() as connection:
        flags.load(connection)
        overrides.load(connection)
        scraped = flags.get("scraped")
        seen_s = max(scraped.time_s if scraped else 0.0, started_s - UNSCRAPED_S)
        recent = "WHERE raised_s > ? AND quiet IS NOT 'moment'"
        unseen = "SELECT scene FROM events WHERE raised_s > ? AND quiet IS NULL"
        return RecoveredState(
            unsettled=[
                (event, Points.read(connection, event.id))
                for event in event_table.select(connection, "WHERE NOT settled ORDER BY raised_s")
            ],
            latest=[
                event
                for scene in scenes
                for event in event_table.page(
                    connection, EventFilter(scene, raised=True), None, 1
                ).events
            ],
            recent=event_table.select(connection, recent, started_s - UNSCRAPED_S),
            unscraped={scene for (scene,) in connection.execute(unseen, (seen_s,))},
            notices=stored_notices(connection),
        )


log = logging.getLogger(__name__)

_IN_METRICS_BY_S = 15.0
"""An event is in the metrics by this long after the capture of the frame that raised it."""
_LATE_ALERT_S = 60.0
_OVERRIDES_POLL_S = 0.5


class EventHandler:
    """The handler of a server's events and gaps. `on_event` is an event's whole path.

    Its methods are for the scoring thread, unless they say otherwise.
    """

    def __init__(self, service: FusionService) -> None:
        folder, config = service.site.server_state(service.name), service.config_snapshot.config
        self.service = service
        self.database = Database(folder)
        self.files = EvidenceFiles(folder)
        self.flags = Flags()
        self.overrides = Overrides(lambda changes: self.writer.submit(changes))
        self.unscraped: dict[str, float] = {}
        """When a scene's earlier event became due an alert: after a restart, or a snooze."""
        self._late_alerts: dict[str, tuple[float, float]] = {}
        self._late = LateEventCollector()
        self._latest_raised_s = self._scraped_s = 0.0
        self._closed = threading.Event()
        scenes = config.scenes_on(service.name)
        read = partial(
            read_recovered_state, self.database, self.flags, self.overrides, scenes, time.time()
        )
        # Before any thread starts, because it refuses a database from a newer release.
        recovered = read_at_start(self.database, self.files, read)

        self.writer = DatabaseWriter(self.database)
        self.retention = Retention(self.database, self.files)
        self.transfers = Transfers(service.send, self._privacy_masks)
        self.live = LivePictures(lambda *ask: service.call_soon(partial(self._ask_live, *ask)))
        self._post_commit = PostCommitQueue(self.writer)
        self._evidence_writer = EvidenceWriter(
            self.database,
            self.files,
            self.retention,
            lambda: service.config_snapshot.config,
            self._call_soon,
        )
        fetcher = partial(
            EvidenceFetcher, transfers=self.transfers, save=self._evidence_writer.save
        )
        self.recorder = EventRecorder(self.writer, fetcher)
        self._series = SeriesWriter(
            service.site, lambda: service.config_snapshot.config.scenes_on(service.name)
        )
        self._history = HistoryRecorder(
            self._series, self.writer, self.flags, self.overrides, fetcher
        )
        self._checkpoints = CheckpointFiles(folder / "checkpoints")
        waiting = recovered.notices.values() if recovered and not self.database.fault else ()
        self.gap_monitor = GapMonitor(
            self.flags,
            self.writer,
            self._checkpoints,
            self._on_gap,
            lambda: self.notifier.undelivered_scenes(),
            {notice.scene for each in waiting for notice in each},
        )
        self.heartbeat = HeartbeatSender(
            service.site,
            lambda: service.config_snapshot.config.notifications.heartbeats.get(service.name),
            self.gap_monitor.is_scoring,
        )
        self.notice_context = NoticeContext(
            lambda: service.config_snapshot.config,
            self.database,
            self.files,
            self.writer,
            self.flags,
        )
        self.notifier = Notifier(
            service.site, service.name, self.writer, self._retained_payloads, self.notice_context
        )
        self.notifier.configure(config)
        if recovered:
            self._resume(recovered)
        else:
            Worker("recovering events", partial(self._resume_when_readable, read)).start()
        self._following = Worker("arming by command", self._follow_overrides)
        self._following.start()

    # An event's path

    def on_event(self, scene: Scene, event: Event) -> None:
        """Handle an event that was raised. Closing it takes the same path again."""
        now_s = time.time()
        try:
            if event.closed:
                stored, change = self.recorder.close(scene, event, now_s)
            else:
                # An event that a snooze, a mute or disarming makes quiet notifies nobody.
                quiet = self._quiet_state(scene.name, scene.config, now_s).reason
                stored, change = self.recorder.open(scene, event, quiet)
                self._latest_raised_s = max(self._latest_raised_s, stored.raised_s)
            show = partial(scene.publish_event, event, quiet=stored.quiet is not None)
            self._store_and_notify([change], self._notice_of(stored), show)
        except Exception:
            # The event still reaches the status and the metrics. The caller fails the scene.
            self._store_and_notify([], None, partial(scene.publish_event, event))
            raise
        self.recorder.request_evidence(scene, now_s)

    def _store_and_notify(
        self,
        changes: Sequence[PendingWrite],
        notice: Notice | None,
        show: Callable[[], object] | None = None,
    ) -> None:
        """Write the changes and the notice's outbox rows in one transaction.

        After the commit, or `COMMIT_WAIT_S` at most, the scoring thread runs `show`, and each
        target's worker delivers the notice and retries.
        """
        rows, deliveries = self.notifier.address(notice) if notice else ([], [])
        shows = [partial(self._call_soon, show)] if show else []
        self._post_commit.store_then([*changes, *rows], [*shows, *deliveries])

    def _notice_of(self, event: StoredEvent) -> Notice | None:
        return None if event.quiet else notices.of_event(self.notifier.sender, event)

    def _notify_of_urgent_reasons(self) -> None:
        """A fall is raised for its speed, and is known to be a fall only seconds later."""
        for event, change in self.recorder.newly_urgent():
            notice = notices.of_event(self.notifier.sender, event, updated=True)
            # Whoever acknowledged it, or called it false, had seen something else.
            undo = partial(_alarm_again, id=event.id)
            who, why = f"server:{self.service.name}", headline(event.causes)
            entry = audit.entry(who, "alerted again", scene=event.scene, event=event.id, detail=why)
            self._store_and_notify([change, PendingWrite("alarm", object(), undo), entry], notice)
        rows, deliveries = self.notifier.address_new_reasons(self.recorder.alerting())
        if rows:
            self._post_commit.store_then(rows, deliveries)

    def on_evidence(self, camera: CameraId, piece: EvidencePiece) -> None:
        """Take a piece of an edge's answer. The evidence writer saves each whole file."""
        self.transfers.take(camera, piece, time.time())

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        self.recorder.observe(scene, results)
        self._history.observe(scene, results)

    def tick(self, now_s: float) -> None:
        tasks: tuple[Callable[[], object], ...] = (
            lambda: self.notifier.configure(self.service.config_snapshot.config),
            lambda: self.transfers.expire(now_s),
            lambda: self.recorder.tick(self.service.scenes, now_s),
            lambda: self._notify_after_quiet(now_s),
            self._notify_of_urgent_reasons,
            lambda: self._store_late_events(now_s),
            lambda: self.gap_monitor.tick(self.service.scenes, now_s),
            lambda: self._history.tick(self.service.scenes, now_s),
            self._save_scrape_time,
            self.live.forget_unwatched,
        )
        for task in tasks:
            with self.service.isolating():
                task()

    def close(self) -> None:
        self._closed.set()
        self.heartbeat.close()
        self._following.finish(1.0)
        self._store_late_events(math.inf)
        self._save_scrape_time()
        self._history.tick(self.service.scenes, time.time(), closing=True)
        self._series.close()
        self._post_commit.close()
        self.notifier.close()
        self._evidence_writer.close()
        self.writer.close()
        self.database.close()
        self._checkpoints.close()

    # Events that outlast a snooze, events that are found late, and gaps

    def _notify_after_quiet(self, now_s: float) -> None:
        scenes = self.service.scenes

        def is_quiet(scene: str) -> bool:
            return bool(self._quiet_state(scene, scenes[scene].config, now_s).reason)

        def show(scene: Scene) -> None:
            scene.end_quiet()
            self.unscraped[scene.name] = now_s

        for event, change in self.recorder.end_quiet(is_quiet, now_s):
            scene, who = scenes[event.scene], f"server:{self.service.name}"
            why = "It began while the scene was snoozed, muted or not armed, and went on."
            entry = audit.entry(who, "alerted late", scene=scene.name, event=event.id, detail=why)
            with scene.isolating():
                notice = self._notice_of(event)
                self._store_and_notify([change, entry], notice, partial(show, scene))

    def on_backlog(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        """Take scored frames that edges kept through an outage, in time order."""
        self._late.add(scene.name, tuple(scene.cameras), results, time.time())
        self.gap_monitor.add_late_scores(scene.name, results)
        self._history.observe(scene, results, late=True)
        self._store_late_events(time.time())

    def unstored_since_s(self, scene: str) -> float:
        """The capture time from which a late event is only in memory; infinite if none is."""
        return self._late.earliest_s(scene)

    def _store_late_events(self, complete_by_s: float) -> None:
        for name, late in self._late.complete(complete_by_s):
            if scene := self.service.scenes.get(name):
                with scene.isolating():
                    self._store_late_event(scene, late)
            self._store_and_notify([], None, partial(self._late.remove, name, late))

    def _store_late_event(self, scene: Scene, late: LateEvent) -> None:
        quiet_at = partial(past_quiet_reason, self.flags, self.overrides, scene.name, scene.config)
        # As with a live event, one that outlasts its snooze alerts.
        quiet = quiet_at(late.event.end_s) and quiet_at(late.event.raised_s)
        if added := self.recorder.add_late(scene, late, quiet):
            event, change = added
            log.warning("%s: event %s was found late", scene.name, event.id)
            self._store_and_notify([change], self._notice_of(replace(event, closed=False)))
            self._store_and_notify([], self._notice_of(event))
            self.recorder.request_evidence(scene, time.time())
            if not quiet:
                self._late_alerts[scene.name] = event.raised_s, time.monotonic() + _LATE_ALERT_S

    def _on_gap(
        self, type: GapNoticeType, status: SceneStatus, gap: Gap, changes: Sequence[PendingWrite]
    ) -> None:
        self._store_and_notify(changes, notices.of_gap(self.notifier.sender, type, status, gap))

    # What other threads read and ask

    @property
    def fault(self) -> str:
        parts = self._evidence_writer, self.writer, self.database, self._series
        return next((part.fault for part in parts if part.fault), "")

    def send_report(
        self,
        type: ReportNoticeType,
        scene: str,
        text: str,
        page: str,
        changes: Sequence[PendingWrite] = (),
        **more: object,
    ) -> None:
        """Notify from any thread, as `notices.of_report` says. `changes` are stored with it."""
        notice = notices.of_report(self.notifier.sender, type, scene, text, page, **more)
        self._store_and_notify(changes, notice)

    def quiet_states(self) -> dict[str, QuietState]:
        scenes, now_s = (
            self.service.config_snapshot.config.scenes_on(self.service.name),
            time.time(),
        )
        return {name: self._quiet_state(name, scene, now_s) for name, scene in scenes.items()}

    def _quiet_state(self, scene: str, config: SceneConfig, now_s: float) -> QuietState:
        return quiet_state(self.flags, self.overrides, scene, config, now_s)

    def _follow_overrides(self) -> None:
        while not self._closed.wait(_OVERRIDES_POLL_S):
            self.overrides.refresh(self.database, self.writer)

    def send_weekly_report(
        self, make: Callable[[tuple[str, ...] | None], Notice | None], until_s: float
    ) -> None:
        """Send each target the weekly report that `make` gives for its scenes. For any thread."""
        rows, deliveries = self.notifier.address_report(make)
        sent = self.flags.put("reported", "", Flag("", until_s))
        self._post_commit.store_then([sent, *rows], deliveries)

    def late_alerts(self) -> list[tuple[str, float]]:
        """When each scene's late event happened, if it was just found."""
        alerts, now_s = list(self._late_alerts.items()), time.monotonic()
        return [(scene, raised_s) for scene, (raised_s, until_s) in alerts if now_s < until_s]

    def note_scrape(self) -> None:
        """Note in memory that Prometheus has scraped. The next tick saves the time."""
        self._scraped_s = time.time()

    def _save_scrape_time(self) -> None:
        saved, seen_s = self.flags.get("scraped"), self._scraped_s - _IN_METRICS_BY_S
        if min(self._latest_raised_s, seen_s) > (saved.time_s if saved else 0.0):
            self.writer.submit([self.flags.put("scraped", "", Flag("", seen_s))])

    def _retained_payloads(self) -> dict[str, dict[str, str]]:
        statuses, scoring = self.gap_monitor.statuses, self.gap_monitor.is_scoring()
        return {
            name: retained_payloads(statuses.get(name), quiet, scoring=scoring)
            for name, quiet in self.quiet_states().items()
        }

    def _call_soon(self, work: Callable[[], object]) -> None:
        # A stuck scoring thread fails every scrape, which is an alert of its own.
        with contextlib.suppress(NotAnsweringError):
            self.service.call_soon(work)

    def _privacy_masks(self, camera: CameraId) -> Masks | None:
        scene = self.service.config_snapshot.config.scenes.get(camera.scene)
        config = scene.cameras.get(camera.camera) if scene else None
        return config.privacy_masks if config and config.pictures else None

    def _ask_live(self, camera: CameraId, kind: LiveKind, done: Done) -> None:
        now_s = time.time()
        scene = self.service.scenes.get(camera.scene)
        known = scene.cameras.get(camera.camera) if scene else None
        if known is None or known.state(now_s) == "no_edge":
            done(Failed(NO_EDGE, answered=False))
        elif not self.transfers.ask(camera, kind, (now_s, now_s), now_s, done):
            done(Failed("The camera is busy.", answered=False))

    # Resuming after a restart

    def _resume_when_readable(self, read: Callable[[], RecoveredState]) -> None:
        log.error("cannot read %s yet; the scenes are watched meanwhile", self.database.path)
        while not self._closed.wait(1.0):
            with contextlib.suppress(ViewfuseError):
                self.service.call_soon(partial(self._resume, read()))
                return

    def _resume(self, recovered: RecoveredState) -> None:
        now_s = time.time()
        self.notifier.resume(recovered.notices)
        self.recorder.recall(recovered.recent)
        for event, points in recovered.unsettled:
            if self.recorder.follows(event):
                continue
            # Or one bad stored event would end every start.
            with self.service.isolating():
                resumed, change = self.recorder.resume(event, points)
                if not event.closed:
                    log.warning("%s: a stop cut event %s short", event.scene, event.id)
                    self._store_and_notify([change], self._notice_of(resumed))
        for event in recovered.latest:
            scene = self.service.scenes.get(event.scene)
            if scene and not scene.status(now_s).recent_events:
                scene.recall(_as_closed(event), quiet=event.quiet is not None)
                self._latest_raised_s = max(self._latest_raised_s, event.raised_s)
        self.unscraped |= dict.fromkeys(recovered.unscraped & self.service.scenes.keys(), now_s)


def _alarm_again(connection: sqlite3.Connection, id: str) -> None:
    """Undo an acknowledgement and a mark of false. An event that is real or a drill stays so."""
    if (event := event_table.one(connection, id)) and event.verdict not in RIGHTLY_RAISED:
        event_table.set_mark(connection, id, None)
        event_table.update(connection, id, acknowledged_by=None, acknowledged_s=None)


def _as_closed(event: StoredEvent) -> Event:
    times_s = event.start_s, event.raised_s, event.end_s
    return Event(*times_s, event.peak, event.peak_s, event.causes, event.detectors, closed=True)
