"""The store's working parts, wired to one fusion service."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from common.config.folder import CameraId
from common.config.notifications import GapNoticeType
from common.errors import DamagedDatabaseError, StorageError, ViewfuseError
from common.runtime.worker import Worker
from fusion_server.domain.events import Event
from fusion_server.domain.status import SceneStatus
from fusion_server.events.evidence import NO_EDGE, EvidenceFetcher
from fusion_server.events.gap_monitor import GapMonitor
from fusion_server.events.late import LateEventCollector
from fusion_server.events.live_pictures import LivePictures
from fusion_server.events.post_commit import PostCommitQueue
from fusion_server.events.quiet import past_quiet_reason, quiet_state
from fusion_server.events.recorder import EventRecorder
from fusion_server.events.recovery import RecoveredState, read_recovered_state
from fusion_server.events.transfers import Done, Failed, Transfers
from fusion_server.ingest.service import FusionService, NotAnsweringError
from fusion_server.notify import notices
from fusion_server.notify.heartbeat import HeartbeatSender
from fusion_server.notify.mqtt import retained_payloads
from fusion_server.notify.notices import Notice
from fusion_server.notify.notifier import Notifier
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import audit
from fusion_server.store.checkpoints import CheckpointFiles
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.evidence_writer import EvidenceWriter
from fusion_server.store.flags import Flag, Flags
from fusion_server.store.records import Gap, StoredEvent
from fusion_server.store.retention import Retention
from fusion_server.store.writer import DatabaseWriter, PendingWrite

log = logging.getLogger(__name__)

_TOLD_BY_S = 15.0
"""An event is in the metrics by this long after the capture of the frame that raised it."""
_LATE_ALERT_S = 60.0


class EventHandler:
    """A companion of the service: its methods are called on the scoring thread."""

    def __init__(self, service: FusionService) -> None:
        folder = service.site.server_state(service.name)
        self.service = service
        self.database = Database(folder)
        self.files = EvidenceFiles(folder)
        self.flags = Flags()
        self.unscraped: dict[str, float] = {}
        """When a scene's earlier event became due an alert: after a restart, or a snooze."""
        self._late_alerts: dict[str, tuple[float, float]] = {}
        self._late = LateEventCollector()
        self._started_s = time.time()
        self._latest_raised_s = 0.0
        self._closed = threading.Event()
        # Before any thread starts, because it refuses a database from a newer release.
        recovered = self._read_recovered()

        self.writer = DatabaseWriter(self.database)
        self.retention = Retention(self.database, self.files)
        self.transfers = Transfers(service.send)
        self.live = LivePictures(lambda *ask: service.call_soon(partial(self._ask_live, *ask)))
        self._post_commit = PostCommitQueue(self.writer)
        self._evidence_writer = EvidenceWriter(
            self.database,
            self.files,
            self.retention,
            lambda: service.config_snapshot.config.storage,
            self._soon,
        )
        self.recorder = EventRecorder(
            self.writer, lambda e: EvidenceFetcher(e, self.transfers, self._evidence_writer.save)
        )
        self._checkpoints = CheckpointFiles(folder / "checkpoints")
        waiting = recovered.notices.values() if recovered and not self.database.fault else ()
        self.gap_monitor = GapMonitor(
            self.flags,
            self.writer,
            self._checkpoints,
            self._tell_of_gap,
            lambda: self.notifier.undelivered_scenes(),
            {notice.scene for each in waiting for notice in each},
        )
        self.heartbeat = HeartbeatSender(
            service.site,
            lambda: service.config_snapshot.config.notifications.heartbeats.get(service.name),
            self.gap_monitor.is_turning,
        )
        self.notifier = Notifier(service.site, service.name, self.writer, self._retained_payloads)
        self.notifier.configure(service.config_snapshot.config)
        if recovered:
            self._resume(recovered)
        else:
            Worker("recovering events", self._resume_when_readable).start()

    @property
    def fault(self) -> str:
        return self._evidence_writer.fault or self.writer.fault or self.database.fault

    def on_event(self, scene: Scene, event: Event) -> None:
        try:
            self._record(scene, event)
        except Exception as error:  # noqa: BLE001 - the event still reaches the metrics
            self._post_commit.report(error)
            self._announce([], None, partial(self._soon, partial(scene.publish_event, event)))

    def _record(self, scene: Scene, event: Event) -> None:
        now_s = time.time()
        if event.closed:
            stored, change = self.recorder.close(scene, event, now_s)
        else:
            reason = quiet_state(self.flags, scene.name, scene.config, now_s).reason
            stored, change = self.recorder.open(scene, event, reason, now_s)
            self._latest_raised_s = max(self._latest_raised_s, stored.raised_s)
        tell = partial(scene.publish_event, event, quiet=stored.quiet is not None)
        self._announce([change], self._notice_of(stored), partial(self._soon, tell))

    def observe(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        self.recorder.observe(scene, steps)

    def on_backlog(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        self.gap_monitor.add_late_scores(scene.name, steps)
        self._late.add(scene.name, tuple(scene.cameras), steps, time.time())

    def tick(self, now_s: float) -> None:
        steps: tuple[Callable[[], object], ...] = (
            lambda: self.notifier.configure(self.service.config_snapshot.config),
            lambda: self.transfers.expire(now_s),
            lambda: self.recorder.tick(self.service.scenes, now_s),
            lambda: self._tell_of_outlasting(now_s),
            lambda: self._record_late(now_s),
            lambda: self.gap_monitor.tick(self.service.scenes, now_s),
            self.live.forget_unwatched,
        )
        for step in steps:
            try:
                step()
            except Exception as error:  # noqa: BLE001 - one bad event or gap must not end scoring
                self._post_commit.report(error)

    def close(self) -> None:
        self._closed.set()
        self.heartbeat.close()
        self._record_late(math.inf)
        self._post_commit.close()
        self.notifier.close()
        self._evidence_writer.close()
        self.writer.close()
        self.database.close()
        self._checkpoints.close()

    def late_alerts(self) -> list[tuple[str, float]]:
        """From any thread. When each scene's late event happened, if it was just found."""
        alerts = list(self._late_alerts.items())
        return [
            (scene, raised_s) for scene, (raised_s, until_s) in alerts if time.monotonic() < until_s
        ]

    def note_scrape(self) -> None:
        """From any thread. Remembers up to when Prometheus has been shown the events."""
        scraped = self.flags.get("scraped")
        if self._latest_raised_s > (scraped.time_s if scraped else 0.0):
            self.writer.submit([self.flags.put("scraped", "", Flag("", time.time() - _TOLD_BY_S))])

    def _announce(
        self, changes: Sequence[PendingWrite], notice: Notice | None, *also: Callable[[], object]
    ) -> None:
        """The changes and the notice's rows are written together, and then people are told."""
        rows, posts = self.notifier.address(notice) if notice else ([], [])
        self._post_commit.store_then([*changes, *rows], [*also, *posts])

    def _notice_of(self, event: StoredEvent) -> Notice | None:
        return None if event.quiet else notices.of_event(self.notifier.sender, event)

    def _tell_of_outlasting(self, now_s: float) -> None:
        scenes = self.service.scenes

        def is_quiet(scene: str) -> bool:
            return bool(quiet_state(self.flags, scene, scenes[scene].config, now_s).reason)

        def tell(scene: Scene) -> None:
            scene.end_quiet()
            self.unscraped[scene.name] = now_s

        for event, change in self.recorder.end_quiet(is_quiet, now_s):
            entry = audit.entry(
                f"server:{self.service.name}",
                "alerted late",
                scene=event.scene,
                event=event.id,
                detail="It began while the scene was snoozed or not armed, and went on.",
            )
            told = partial(self._soon, partial(tell, scenes[event.scene]))
            self._announce([change, entry], self._notice_of(event), told)

    def _record_late(self, complete_by_s: float) -> None:
        for name, late in self._late.complete(complete_by_s):
            if (scene := self.service.scenes.get(name)) is None:
                continue
            quiet = past_quiet_reason(self.flags, name, scene.config, late.event.raised_s)
            # As with a live event, one that outlasts its snooze alerts.
            quiet = past_quiet_reason(self.flags, name, scene.config, late.event.end_s) and quiet
            if added := self.recorder.add_late(scene, late, quiet, time.time()):
                event, change = added
                log.warning("%s: event %s was found late", name, event.id)
                self._announce([change], self._notice_of(replace(event, closed=False)))
                self._announce([], self._notice_of(event))
                if not quiet:
                    self._late_alerts[name] = event.raised_s, time.monotonic() + _LATE_ALERT_S

    def _tell_of_gap(
        self, type: GapNoticeType, status: SceneStatus, gap: Gap, changes: Sequence[PendingWrite]
    ) -> None:
        self._announce(changes, notices.of_gap(self.notifier.sender, type, status, gap))

    def _retained_payloads(self) -> dict[str, dict[str, str]]:
        statuses, scoring = self.gap_monitor.statuses, self.gap_monitor.is_turning()
        return {name: retained_payloads(each, scoring=scoring) for name, each in statuses.items()}

    def _soon(self, work: Callable[[], object]) -> None:
        # A stuck scoring thread fails every scrape, which is an alert of its own.
        with contextlib.suppress(NotAnsweringError):
            self.service.call_soon(work)

    def _ask_live(self, camera: CameraId, done: Done) -> None:
        now_s = time.time()
        scene = self.service.scenes.get(camera.scene)
        known = scene.cameras.get(camera.camera) if scene else None
        if known is None or known.state(now_s) == "no_edge":
            done(Failed(NO_EDGE, answered=False))
        elif not self.transfers.ask(camera, "live", (now_s, now_s), now_s, done):
            done(Failed("The camera is busy.", answered=False))

    def _read_recovered(self) -> RecoveredState | None:
        scenes = self.service.config_snapshot.config.scenes_on(self.service.name)
        read = partial(read_recovered_state, self.database, self.flags, scenes, self._started_s)
        try:
            with contextlib.suppress(DamagedDatabaseError):
                self.database.check_against(self.files)
                return read()
            self.database.repair()
            return read()
        except (StorageError, OSError):
            return None

    def _resume_when_readable(self) -> None:
        log.error("cannot read %s yet; the scenes are watched meanwhile", self.database.path)
        scenes = self.service.config_snapshot.config.scenes_on(self.service.name)
        while not self._closed.wait(1.0):
            with contextlib.suppress(ViewfuseError):
                recovered = read_recovered_state(self.database, self.flags, scenes, self._started_s)
                self.service.call_soon(partial(self._resume, recovered))
                return

    def _resume(self, recovered: RecoveredState) -> None:
        now_s = time.time()
        self.notifier.resume(recovered.notices)
        self.recorder.recall(recovered.recent)
        for event, points in recovered.unsettled:
            if self.recorder.follows(event):
                continue
            try:
                resumed, change = self.recorder.resume(event, points)
                if not event.closed:
                    log.warning("%s: a stop cut event %s short", event.scene, event.id)
                    self._announce([change], self._notice_of(resumed))
            except Exception as error:  # noqa: BLE001 - it would otherwise end every start
                self._post_commit.report(error)
        for event in recovered.latest:
            scene = self.service.scenes.get(event.scene)
            if scene and not scene.status(now_s).recent_events:
                scene.recall(_as_closed(event), quiet=event.quiet is not None)
                self._latest_raised_s = max(self._latest_raised_s, event.raised_s)
        self.unscraped |= dict.fromkeys(recovered.unscraped & self.service.scenes.keys(), now_s)


def _as_closed(event: StoredEvent) -> Event:
    times_s = event.start_s, event.raised_s, event.end_s
    return Event(*times_s, event.peak, event.peak_s, event.causes, event.detectors, closed=True)
