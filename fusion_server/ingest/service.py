"""The fusion server's thin shell: the link, the clock, and the one thread that scores."""

import contextlib
import logging
import math
import os
import queue
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Protocol, TypeVar

from prometheus_client import CollectorRegistry, Histogram

from common.config.folder import CameraId, Site
from common.config.site import SceneConfig
from common.errors import InputError, ViewfuseError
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
)
from common.link.sockets import Delivery, ServerLink
from common.runtime.watchdog import beat
from common.runtime.worker import worker_faults
from fusion_server.domain.events import Event
from fusion_server.domain.status import DropReason, ServerStatus
from fusion_server.ingest.config import ServerConfigSnapshot
from fusion_server.ingest.shedding import shed
from fusion_server.ingest.status_log import StatusLogger
from fusion_server.models.store import ModelStore
from fusion_server.scoring.pipeline import ScoredFrame, warm_up
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_GATHER_S = 0.004
"""Messages gather for this long between turns: each costs far less in a batch than alone."""
_SWEEP_S = 0.02
_TICK_S = 0.5
_BACKLOG_S = 0.004
"""The most time in each sweep that goes to kept descriptors."""
_BACKLOG_SCENES = 8
_STATUS_REUSE_S = 0.1
_ANSWER_S = 5.0


class SceneObserver(Protocol):
    """A part that lives beside scoring. It is called on the scoring thread, and never blocks."""

    def observe(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None: ...

    def tick(self, now_s: float) -> None:
        """Called twice a second. Scenes may have come, gone or changed."""
        ...

    def close(self) -> None: ...


class NotAnsweringError(ViewfuseError):
    pass


class FusionService:
    """Other threads reach the scenes only through `call_soon`, `call` and `status`."""

    def __init__(
        self, site: Site, name: str, config_snapshot: ServerConfigSnapshot, link: ServerLink
    ) -> None:
        self.site = site
        self.name = name
        self.config_snapshot = config_snapshot
        self.scenes: dict[str, Scene] = {}
        self.observers: list[SceneObserver] = []
        self.faults: dict[str, Callable[[], str]] = {"workers": worker_faults}
        """Gives each part's fault for the status. Called on the scoring thread, so no I/O."""
        self.registry = CollectorRegistry()
        self.on_event: Callable[[Scene, Event], None] = Scene.publish_event
        """Gets each event when it is raised and when it closes, and publishes it."""
        self.on_backlog: Callable[[Scene, Sequence[ScoredFrame]], None] = lambda _scene, _steps: (
            None
        )
        """Gets the scored frames that edges kept through an outage, in time order."""
        self.on_evidence: Callable[[CameraId, EvidencePiece], None] = lambda _camera, _piece: None
        self._link = link
        self._backlogs: deque[Scene] = deque()
        self._shed_s = -math.inf
        self._routes: dict[CameraId, bytes] = {}
        self._latency = Histogram(
            "viewfuse_latency_seconds",
            "From a frame's capture to its score.",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.15, 0.25, 0.35, 0.5, 1, 2, 4),
            registry=self.registry,
        )
        self._status_logger = StatusLogger()
        self._calls: queue.Queue[Callable[[], object]] = queue.Queue(maxsize=10_000)
        self._status: ServerStatus | None = None
        self._status_lock = threading.Lock()
        self._stopped = False
        self.configure(config_snapshot)

    def configure(self, config_snapshot: ServerConfigSnapshot) -> None:
        admitted = set(config_snapshot.cameras.items())
        for _, camera in self.config_snapshot.cameras.items() - admitted:
            self._routes.pop(camera, None)
        self.config_snapshot = config_snapshot
        self._link.admitted = config_snapshot.cameras
        configs = config_snapshot.config.scenes_on(self.name)
        for name in self.scenes.keys() - configs.keys():
            self._finish(self.scenes.pop(name))
        for name, config in configs.items():
            if name in self.scenes:
                self.scenes[name].configure(config)
            else:
                self.scenes[name] = self._open_scene(name, config)

    def send(self, camera: CameraId, message: Message) -> None:
        if route := self._routes.get(camera):
            self._link.send(route, message)

    def call_soon(self, work: Callable[[], object]) -> None:
        """Have the scoring thread do some quick work."""
        try:
            self._calls.put_nowait(work)
        except queue.Full:
            raise NotAnsweringError("The fusion server is stuck. Restart it.") from None

    def call(self, work: Callable[[], Result]) -> Result:
        """As `call_soon`, but wait for the result."""
        future: Future[Result] = Future()

        def answer() -> None:
            try:
                future.set_result(work())
            except Exception as error:  # noqa: BLE001 - raised again in the thread that asked
                future.set_exception(error)

        self.call_soon(answer)
        deadline_s = time.monotonic() + _ANSWER_S
        while not wait([future], 0.1).done:
            if self._stopped:
                raise NotAnsweringError("The fusion server is stopping.")
            if time.monotonic() > deadline_s:
                raise NotAnsweringError("The fusion server is not scoring. Restart it.")
        return future.result()

    def status(self) -> ServerStatus:
        """Asks the scoring thread, so that a stuck server fails instead of looking calm."""
        with self._status_lock:
            if not self._status or abs(time.time() - self._status.time_s) > _STATUS_REUSE_S:
                self._status = self.call(self._snapshot)
            return self._status

    def run(self, stop: threading.Event) -> None:
        previous_s = sweep_s = tick_s = time.time()
        while not stop.is_set():
            beat()
            time.sleep(min(max(previous_s + _GATHER_S - time.time(), 0), _GATHER_S))
            self._take(self._link.receive(_SWEEP_S))
            now_s = time.time()
            if now_s < previous_s - 0.5:
                log.warning("the clock went back by %.1f s", previous_s - now_s)
                sweep_s = tick_s = now_s
                for scene in self.scenes.values():
                    self._report_backlog(scene, scene.stop_backlog())
                    self._report(scene, scene.restart_time())
            previous_s = now_s
            if now_s >= sweep_s:
                sweep_s = now_s + _SWEEP_S
                for scene in self.scenes.values():
                    self._advance(scene, now_s)
                self._score_backlogs(now_s)
            if now_s >= tick_s:
                tick_s = now_s + _TICK_S
                self._tick(now_s)
            for _ in range(self._calls.qsize()):
                self._calls.get_nowait()()
        self._stopped = True

    def close(self) -> None:
        for scene in self.scenes.values():
            self._finish(scene)
        for observer in reversed(self.observers):
            observer.close()

    def _open_scene(self, name: str, config: SceneConfig) -> Scene:
        try:
            model_store = ModelStore(self.site.scene_state(name))
            models = model_store.live()
            lost = model_store.has_lost(config.detectors)
        except (InputError, OSError) as error:
            log.error("%s: %s Meanwhile the scene learns anew.", name, error)
            models, lost = [], True
        for live in models:
            # A scorer that fails here fails on its scene's first frame too, which reports it.
            with contextlib.suppress(Exception):
                warm_up(live.model)
        return Scene(name, config, models, lost_model=lost)

    def _finish(self, scene: Scene) -> None:
        self._report_backlog(scene, scene.stop_backlog())
        self._report(scene, scene.pipeline.finish())

    def _take(self, deliveries: Iterable[Delivery]) -> None:
        """Scene by scene, so that each is scored as soon as it is read, and in one batch."""
        kept, dropped = shed([delivery for delivery in deliveries if self._admit(delivery)])
        for delivery in dropped:
            self._shed_s = time.monotonic()
            self._drop(self.config_snapshot.cameras[delivery.key], "stale")
        by_scene: defaultdict[str, list[tuple[CameraId, Delivery]]] = defaultdict(list)
        for delivery in kept:
            sender = self.config_snapshot.cameras[delivery.key]
            by_scene[sender.scene].append((sender, delivery))
        for name, arrivals in by_scene.items():
            scene, now_s = self.scenes[name], time.time()
            for sender, delivery in arrivals:
                try:
                    self._dispatch(scene, sender, delivery, now_s)
                except MalformedMessageError as error:
                    self._drop(sender, "malformed", str(error))
            self._advance(scene, now_s)

    def _admit(self, delivery: Delivery) -> bool:
        # Looked up for each message, so that a revoked key ends a connection that is still open.
        sender = self.config_snapshot.cameras.get(delivery.key)
        if sender is None:
            return False
        if not self.scenes[sender.scene].cameras[sender.camera].allows(time.time()):
            self._drop(sender, "flood")
        elif len(delivery.data) > MAX_MESSAGE_BYTES:
            self._drop(sender, "oversized")
        else:
            return True
        return False

    def _drop(self, sender: CameraId, reason: DropReason, detail: str = "") -> None:
        camera = self.scenes[sender.scene].cameras[sender.camera]
        camera.drop(reason, time.time())
        self._status_logger.dropped(sender, reason, camera.dropped[reason], detail)

    def _dispatch(self, scene: Scene, sender: CameraId, delivery: Delivery, now_s: float) -> None:
        message = decode(delivery.data)
        if isinstance(message, DescriptorMessage):
            if reason := scene.receive(sender.camera, message, now_s):
                self._drop(sender, reason)
        elif isinstance(message, Ping):
            self._routes[sender] = delivery.route
            scene.on_ping(sender.camera, message, now_s)
            camera = scene.cameras[sender.camera]
            pong = Pong(
                ping_sent_s=message.sent_s,
                server_s=now_s,
                recipe=None if message.recipe == camera.fingerprint else camera.recipe,
                fingerprint=camera.fingerprint,
                keeps_shape=camera.recipe.keeps_shape,
                settled_s=camera.unscored.settled_s or None,
            )
            self.send(sender, pong)
        elif isinstance(message, BacklogBatch):
            scene.receive_backlog(sender.camera, message)
        elif isinstance(message, EvidencePiece):
            self.on_evidence(sender, message)
        else:
            raise MalformedMessageError("only a server sends that kind")

    def _advance(self, scene: Scene, now_s: float) -> None:
        steps = scene.advance(now_s)
        if not steps:
            return
        scored_s = time.time()
        for observer in self.observers:
            observer.observe(scene, steps)
        for step in steps:
            if step.frame_scores:
                self._latency.observe(max(scored_s - step.frame.time_s, 0.0))
            self._report(scene, step.events)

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
        self.send(CameraId(scene, camera), request)

    def _report_backlog(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        if steps:
            self.on_backlog(scene, steps)
        for step in steps:
            for event in step.events:
                self._status_logger.event(scene.name, event)

    def _tick(self, now_s: float) -> None:
        for scene in self.scenes.values():
            self._report(scene, scene.tick(now_s))
            has_room = len(self._backlogs) < _BACKLOG_SCENES
            if has_room and scene not in self._backlogs and scene.start_backlog(now_s):
                self._backlogs.append(scene)
            self._status_logger.cameras(scene, now_s)
        for observer in self.observers:
            observer.tick(now_s)

    def _report(self, scene: Scene, events: Sequence[Event]) -> None:
        for event in events:
            self.on_event(scene, event)
            self._status_logger.event(scene.name, event)

    def _snapshot(self) -> ServerStatus:
        now_s = time.time()
        return ServerStatus(
            name=self.name,
            time_s=now_s,
            process_id=os.getpid(),
            console_url=self.config_snapshot.config.servers[self.name].console_link,
            scenes=tuple(scene.status(now_s) for scene in self.scenes.values()),
            refused_edges=self._link.refused,
            config_error=self.config_snapshot.error,
            faults={part: fault() for part, fault in self.faults.items()},
        )
