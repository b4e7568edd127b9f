"""The scoring thread: it receives messages, scores the scenes, passes on the results and logs."""

import csv
import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Final, Protocol
from weakref import WeakKeyDictionary

from prometheus_client import Histogram

from common.config.folder import CameraId
from common.link.messages import (
    MAX_MESSAGE_BYTES,
    BacklogBatch,
    DescriptorMessage,
    EvidencePiece,
    MalformedMessageError,
    Message,
    Ping,
    Pong,
    decode,
    is_descriptor,
)
from common.link.sockets import Delivery, ServerLink
from common.runtime.process import beat
from fusion_server.domain.events import Event
from fusion_server.domain.status import ADVICE, CameraState, DropReason
from fusion_server.ingest.service import FusionService, SceneObserver, ServerConfigSnapshot
from fusion_server.models.recipes import optional_extractors
from fusion_server.scoring.camera import CameraMonitor
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)

TURN_DESCRIPTORS = 4000
"""The most that one turn scores, in about a second. With fewer, a mere scrape costs frames."""
_GATHER_S = 0.004
"""Messages gather for this long between turns: each costs far less in a batch than alone."""
_SWEEP_S = 0.02
_TICK_S = 0.5
_BACKLOG_S = 0.004
"""The most time in each sweep that goes to kept descriptors."""
_BACKLOG_SCENES = 8


class EventSink(SceneObserver, Protocol):
    """The observer that also gets events. It is `EventHandler`, which ingest may not import."""

    def on_event(self, scene: Scene, event: Event) -> None: ...

    def on_backlog(self, scene: Scene, results: Sequence[ScoredFrame]) -> None: ...

    def on_evidence(self, camera: CameraId, piece: EvidencePiece) -> None: ...

    def unstored_since_s(self, scene: str) -> float: ...


class IngestLoop:
    """The scoring thread's loop. An error in the work for one scene fails that scene only."""

    def __init__(self, service: FusionService, link: ServerLink, event_handler: EventSink) -> None:
        self._service = service
        self._link = link
        self._event_handler: Final = event_handler
        service.observers.insert(0, event_handler)
        self._backlogs: deque[Scene] = deque()
        self._shed_s = -math.inf
        self._latency = Histogram(
            "viewfuse_latency_seconds",
            "From a frame's capture to its score.",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.35, 0.5, 1, 2, 4),
            registry=service.registry,
        )
        self._status_logger = StatusLogger()

    def configure(self, config_snapshot: ServerConfigSnapshot) -> None:
        for scene in self._service.apply_config(config_snapshot):
            self._finish(scene)

    def run(self, stop: threading.Event) -> None:
        previous_s = sweep_s = tick_s = time.time()
        while not stop.is_set():
            beat()
            time.sleep(min(max(previous_s + _GATHER_S - time.time(), 0), _GATHER_S))
            self._receive(self._link.receive(_SWEEP_S))
            now_s = time.time()
            if now_s < previous_s - 0.5:
                log.warning("the clock went back by %.1f s", previous_s - now_s)
                sweep_s = tick_s = now_s
                for scene in self._service.scenes.values():
                    self._report_backlog(scene, scene.stop_backlog())
                    self._report(scene, scene.restart_time())
            previous_s = now_s
            if now_s >= sweep_s:
                sweep_s = now_s + _SWEEP_S
                self._advance(self._service.scenes.values(), now_s)
                self._score_backlogs(now_s)
            if now_s >= tick_s:
                tick_s = now_s + _TICK_S
                self._tick(now_s)
            self._service.answer_calls()
        self._service.stopped = True

    def close(self) -> None:
        for scene in self._service.scenes.values():
            self._finish(scene)
        for observer in reversed(self._service.observers):
            with self._service.isolating():
                observer.close()

    def _finish(self, scene: Scene) -> None:
        self._report_backlog(scene, scene.stop_backlog())
        self._report(scene, scene.pipeline.finish())

    def _receive(self, deliveries: Iterable[Delivery]) -> None:
        """Each stage runs for all scenes before the next, which keeps its code in the caches."""
        kept, dropped = shed([delivery for delivery in deliveries if self._admit(delivery)])
        for delivery in dropped:
            self._shed_s = time.monotonic()
            self._drop(self._service.config_snapshot.cameras[delivery.key], "stale")
        scenes = {}
        for delivery in kept:
            sender = self._service.config_snapshot.cameras[delivery.key]
            scene = scenes[sender.scene] = self._service.scenes[sender.scene]
            try:
                self._dispatch(scene, sender, delivery, time.time())
            except MalformedMessageError as error:
                self._drop(sender, "malformed", str(error))
        self._advance(scenes.values(), time.time())

    def _admit(self, delivery: Delivery) -> bool:
        # Looked up for each message, so that a revoked key ends a connection that is still open.
        sender = self._service.config_snapshot.cameras.get(delivery.key)
        if sender is None:
            return False
        if not self._service.scenes[sender.scene].cameras[sender.camera].allows(time.time()):
            self._drop(sender, "flood")
        elif len(delivery.data) > MAX_MESSAGE_BYTES:
            self._drop(sender, "oversized")
        else:
            return True
        return False

    def _drop(self, sender: CameraId, reason: DropReason, detail: str = "") -> None:
        camera = self._service.scenes[sender.scene].cameras[sender.camera]
        camera.drop(reason, time.time())
        self._status_logger.dropped(sender, reason, camera.dropped[reason], detail)

    def _dispatch(self, scene: Scene, sender: CameraId, delivery: Delivery, now_s: float) -> None:
        message = decode(delivery.data)
        if isinstance(message, DescriptorMessage):
            if reason := scene.receive(sender.camera, message, now_s):
                self._drop(sender, reason)
        elif isinstance(message, Ping):
            self._service.routes[sender] = delivery.route
            scene.on_ping(sender.camera, message, now_s)
            camera = scene.cameras[sender.camera]
            # The edge keeps a late event's descriptors until the event is stored, so that the
            # next run finds it again if this one crashes.
            unstored_s = self._event_handler.unstored_since_s(scene.name)
            watching = [d for d, views in scene.known_views.items() if sender.camera in views]
            pong = Pong(
                ping_sent_s=message.sent_s,
                server_s=now_s,
                recipe=None if message.recipe == camera.fingerprint else camera.recipe,
                fingerprint=camera.fingerprint,
                keeps_shape=camera.recipe.keeps_shape,
                pictures=scene.config.cameras[sender.camera].pictures,
                optional=optional_extractors(watching or scene.config.detectors),
                settled_s=min(camera.unscored.settled_s, unstored_s) or None,
            )
            self._service.send(sender, pong)
        elif isinstance(message, BacklogBatch):
            scene.receive_backlog(sender.camera, message)
        elif isinstance(message, EvidencePiece):
            with scene.isolating():
                self._event_handler.on_evidence(sender, message)
        else:
            raise MalformedMessageError("only a server sends that kind")

    def _advance(self, scenes: Iterable[Scene], now_s: float) -> None:
        advanced = [(scene, results) for scene in scenes if (results := scene.advance(now_s))]
        scored_s = time.time()
        for observer in self._service.observers:
            for scene, results in advanced:
                try:
                    observer.observe(scene, results)
                except Exception as error:  # noqa: BLE001 - as `isolating`, which costs more
                    scene.note_handling_failure(error)
        for scene, results in advanced:
            for scored in results:
                if scored.frame_scores:
                    self._latency.observe(max(scored_s - scored.frame.time_s, 0.0))
                self._report(scene, scored.events)

    def _score_backlogs(self, now_s: float) -> None:
        """Give kept descriptors a little time, unless live ones had to be shed just now."""
        started_s = time.monotonic()
        if started_s - self._shed_s < 1.0:
            return
        for _ in range(len(self._backlogs)):
            scene = self._backlogs.popleft()
            self._report_backlog(scene, scene.score_backlog(now_s, partial(self._ask, scene.name)))
            if scene.scoring_backlog:
                self._backlogs.append(scene)
            if time.monotonic() - started_s > _BACKLOG_S:
                return

    def _ask(self, scene: str, camera: str, request: Message) -> None:
        self._service.send(CameraId(scene, camera), request)

    def _report_backlog(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        if results:
            with scene.isolating():
                self._event_handler.on_backlog(scene, results)
        for scored in results:
            for event in scored.events:
                self._status_logger.event(scene.name, event)

    def _tick(self, now_s: float) -> None:
        for scene in self._service.scenes.values():
            self._report(scene, scene.tick(now_s))
            has_room = len(self._backlogs) < _BACKLOG_SCENES
            if has_room and scene not in self._backlogs and scene.start_backlog(now_s):
                self._backlogs.append(scene)
            self._status_logger.cameras(scene, now_s)
        for observer in self._service.observers:
            with self._service.isolating():
                observer.tick(now_s)

    def _report(self, scene: Scene, events: Sequence[Event]) -> None:
        for event in events:
            with scene.isolating():
                self._event_handler.on_event(scene, event)
            self._status_logger.event(scene.name, event)


def shed(backlog: Sequence[Delivery]) -> tuple[Sequence[Delivery], Sequence[Delivery]]:
    """What to keep and what to drop: every camera keeps an equal share of its newest descriptors.

    Working through all of a backlog in order would leave every frame as old as is allowed.
    """
    if len(backlog) <= TURN_DESCRIPTORS:
        return backlog, ()
    share = max(TURN_DESCRIPTORS // len({delivery.key for delivery in backlog}), 1)
    newer: Counter[str] = Counter()
    kept, dropped = [], []
    for delivery in reversed(backlog):
        if is_descriptor(delivery.data):
            newer[delivery.key] += 1
            if newer[delivery.key] > share:
                dropped.append(delivery)
                continue
        kept.append(delivery)
    return kept[::-1], dropped


class ScoreLog:
    """A CSV file of scores. A full disk costs rows, and does not stop scoring."""

    def __init__(self, path: Path) -> None:
        self.fault = ""
        self._path = path
        self._file = path.open("a", newline="", encoding="utf-8")
        self._rows = csv.writer(self._file)
        if not self._file.tell():
            self._rows.writerow(
                ["scene", "frame", "time_s", "score", "views", "event", "latency_s"]
            )

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        for scored in results:
            if scored.score is not None:
                views = scored.frame.views
                changes = " ".join(
                    "closed" if event.closed else "raised" for event in scored.events
                )
                numbers = (
                    views[min(views)].frame,
                    f"{scored.frame.time_s:.4f}",
                    f"{scored.score:.6g}",
                )
                latency_s = f"{time.time() - scored.frame.time_s:.4f}"
                names = " ".join(sorted(views))
                with self._writing():
                    self._rows.writerow([scene.name, *numbers, names, changes, latency_s])

    def tick(self, now_s: float) -> None:
        with self._writing():
            self._file.flush()
            self.fault = ""

    def close(self) -> None:
        with self._writing():
            self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fault = f"Scores are not written to {self._path}: {error.strerror}."
            if fault != self.fault:
                log.error("%s", fault)
            self.fault = fault


class StatusLogger:
    """The logger of events, camera state changes and drops. It does not flood the log."""

    def __init__(self) -> None:
        self._states: WeakKeyDictionary[CameraMonitor, CameraState] = WeakKeyDictionary()

    def event(self, scene: str, event: Event) -> None:
        causes = ", ".join(f"{cause.view} by {cause.reason}" for cause in event.causes)
        if event.closed:
            seconds = event.end_s - event.start_s
            log.info("%s: event ended after %.1f s, peak %.2f", scene, seconds, event.peak)
        else:
            how = "found late" if event.found_late else "raised"
            log.warning("%s: event %s, score %.2f (%s)", scene, how, event.peak, causes)

    def cameras(self, scene: Scene, now_s: float) -> None:
        for camera in scene.cameras.values():
            state = camera.state(now_s)
            if state != self._states.get(camera, "no_edge"):
                self._states[camera] = state
                level = logging.INFO if state in ("ok", "starting") else logging.WARNING
                log.log(level, "%s/%s: %s. %s", scene.name, camera.name, state, ADVICE[state])

    def dropped(self, camera: CameraId, reason: DropReason, count: int, detail: str) -> None:
        # A few late descriptors, or some of the old recipe after a change, are ordinary.
        least = 100 if reason in ("late", "recipe") else 1
        if count >= least and str(count).rstrip("0") == "1":
            why = f": {detail}" if detail else ""
            log.warning("%s: dropped as %s, %d so far%s", camera, reason, count, why)
