"""Putting a fusion server together, running it until it is stopped, and supervising its console."""

import contextlib
import fcntl
import gc
import logging
import os
import resource
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from prometheus_client import ProcessCollector

from common.config.folder import Site
from common.config.site import SiteConfig, endpoint
from common.errors import InputError
from common.link.sockets import ServerLink, read_key
from common.runtime.files import remove_partial_files
from common.runtime.process import start_child
from common.runtime.worker import Backoff, Worker, repeating
from fusion_server.control.channel import ControlServer
from fusion_server.control.requests import (
    EventRequests,
    HoursRequests,
    ModelRequests,
    ServerRequests,
)
from fusion_server.control.web import listen, serving
from fusion_server.detectors.activity.model import ActivityModel
from fusion_server.domain.status import ServerStatus
from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.events.weekly_notice import REPORT_CHECK_S, WeeklyReporter
from fusion_server.ingest.loop import IngestLoop, ScoreLog
from fusion_server.ingest.service import FusionService, ServerConfigReader
from fusion_server.learning.activity import ActivityLearner, ActivityService
from fusion_server.learning.scheduler import LearningService, TrainingScheduler
from fusion_server.metrics.endpoints import StatusCollector, StoreCollector, metrics_app
from fusion_server.models.model_file import load_model, members
from fusion_server.models.recipes import fit_file_to_scene
from fusion_server.models.store import LiveModel, ModelStore
from fusion_server.scoring.pipeline import warm_up

log = logging.getLogger(__name__)


def serve(
    site: Site,
    stop: threading.Event,
    *,
    server: str | None = None,
    bind: str | None = None,
    models: Sequence[tuple[str, Path]] = (),
    scores: Path | None = None,
) -> bool:
    """Run one of a site's servers. `bind` overrides the interfaces in the config.

    Returns True if it stopped for a rename, and is to be started again.
    """
    reader = ServerConfigReader(site, server)
    config = reader.config_snapshot.config
    own = config.servers[reader.server]
    restarting = threading.Event()
    _raise_open_file_limit()
    with ExitStack() as stack:
        key = read_key(site.server_key)
        link = stack.enter_context(closing(ServerLink(bind or own.link_bind, own.link_port, key)))
        metrics = stack.enter_context(listen("metrics", bind or own.metrics_bind, own.metrics_port))
        pages = stack.enter_context(listen("console", bind or own.console_bind, own.console_port))
        stack.enter_context(_locked(site, reader.server))
        for scene in config.scenes_on(reader.server):
            with suppress(OSError):
                remove_partial_files(site.scene_state(scene))
        unstored = _store_given_models(site, config, reader.server, models)

        service = FusionService(site, reader.server, reader.config_snapshot, link)
        for scene, live in unstored:
            warm_up(live.model)
            service.scenes[scene].use(live)
        event_handler = EventHandler(service)
        loop = stack.enter_context(closing(IngestLoop(service, link, event_handler)))
        service.registry.register(StatusCollector(service.status))
        ProcessCollector(registry=service.registry)
        if scores:
            service.observers.append(score_log := ScoreLog(scores))
            service.faults["scores"] = lambda: score_log.fault
        events = EventService(event_handler)
        service.registry.register(StoreCollector(events.scrape))
        scheduler = TrainingScheduler(service, events, event_handler.send_report)
        service.observers.append(scheduler)
        events.on_mark.append(lambda event: scheduler.marks_changed(event.scene))
        activity = ActivityService(service, events)
        service.observers.append(activity)
        events.on_mark.append(lambda event: activity.marks_changed(event.scene))

        reading = threading.Lock()

        def poll_config() -> None:
            with reading:
                if reader.refresh():
                    service.call_soon(partial(loop.configure, reader.config_snapshot))
                elif reader.must_restart and not stop.is_set():
                    log.info("restarting for a rename")
                    restarting.set()
                    stop.set()

        def reload_config() -> None:
            # A change counts when two polls have seen it. The call waits until scoring has it.
            poll_config()
            poll_config()
            service.call(lambda: None)

        learning = LearningService(service, scheduler)
        reporter = WeeklyReporter(event_handler, events, learning)

        def status() -> ServerStatus:
            quiet = {name: q.reason for name, q in events.quiet_states().items() if q.reason}
            return replace(service.status(), quiet=quiet)

        handlers: dict[type, object] = {
            EventRequests: events,
            HoursRequests: activity,
            ModelRequests: learning,
        }
        console = ConsoleProcess(service, pages, handlers, reload_config)
        stack.callback(console.close)
        service.faults |= {
            "store": lambda: events.storage().fault,
            "week": lambda: activity.fault,
            "console": lambda: console.fault,
            "logins": lambda: console.logins_fault,
        }
        stack.enter_context(serving(metrics_app(service.registry, status), metrics))
        stack.enter_context(repeating("the config", 1.0, poll_config))
        stack.enter_context(repeating("the weekly report", REPORT_CHECK_S, reporter.check))
        log.info(
            "edges connect to %s; metrics are at http://%s/metrics; the console is at %s",
            endpoint(bind or own.link_bind, own.link_port),
            endpoint(bind or own.metrics_bind, own.metrics_port),
            own.console_link,
        )
        # Otherwise each full collection would walk every imported module and stall scoring.
        gc.freeze()
        # Frames come and go by the thousand, without cycles. Young collections stay short, and a
        # full one, which stalls a large site for a tenth of a second, becomes rare.
        gc.set_threshold(5000, 5, 100)
        loop.run(stop)
    return restarting.is_set()


def _raise_open_file_limit() -> None:
    """The usual soft limit of 1024 open files is too few for a large site's connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else min(10_000, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _locked(site: Site, server: str) -> Iterator[None]:
    folder = site.server_state(server)
    with ExitStack() as stack:
        try:
            site.state.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(parents=True, exist_ok=True)
            # NFS locks only a file that is open for writing, which a read-only disk refuses.
            try:
                lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o666)
            except OSError:
                lock = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o666)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            remove_partial_files(folder)
        except BlockingIOError:
            raise InputError(
                f'Server "{server}" of {site.folder} is running already. Stop it first.'
            ) from None
        except OSError as error:
            # The ports still keep a second server out, and the store shows the disk's fault.
            log.error("cannot write to %s: %s; starting anyway", folder, error.strerror)
        yield


def _store_given_models(
    site: Site, config: SiteConfig, server: str, models: Sequence[tuple[str, Path]]
) -> list[tuple[str, LiveModel]]:
    """Store these models as live. Returns those that the disk did not take."""
    fitted = [
        (scene, model)
        for scene, path in models
        if config.scene(scene).server == server
        for model in fit_file_to_scene(path, scene, config.scene(scene))
    ]
    for scene, path in models:
        week = members(load_model(path))[-1]
        if isinstance(week, ActivityModel) and config.scene(scene).server == server:
            ActivityLearner(site.scene_state(scene)).supply(week, config.scene(scene), time.time())
    unstored = []
    for scene, model in fitted:
        model_store = ModelStore(site.scene_state(scene))
        try:
            model_store.supply(model)
        except OSError as error:
            log.error("%s: its model runs, but cannot be stored: %s", scene, error.strerror)
            unstored.append((scene, LiveModel(model_store.next_version(), model)))
    return unstored


# These count the supervisor's checks, so a pause of the whole machine is not taken for a hang.
CHECK_S = 1.0
_SILENT_CHECKS = 10
_HUNG_CHECKS = 45
_STARTING_CHECKS = 120
"""How many more checks a start gets."""
_STABLE_CHECKS = 60

_NICENESS = 5
"""Less than training's, so that alarms still reach the screens of an overloaded machine."""
_MEANWHILE = "Scoring and notices go on, but no page shows alarms."


class ConsoleProcess:
    """The supervisor of the console's process. It also answers `ServerRequests`.

    The server keeps the console's port open, so connections wait through a restart.
    """

    def __init__(
        self,
        service: FusionService,
        listener: socket.socket,
        handlers: Mapping[type, object],
        reload_config: Callable[[], None],
    ) -> None:
        self.fault = ""
        """Why the console does not work, as a sentence."""
        self.logins_fault = ""
        self.reload_config = reload_config
        self._service = service
        self._listener = listener
        self._handlers = {**handlers, ServerRequests: self}
        self._silent_checks = 0
        self._backoff = Backoff(0.25, 30.0)
        self._closing = threading.Event()
        self._worker = Worker("the console", self._supervise)
        self._worker.start()

    def heartbeat(self, logins_fault: str, worker_fault: str) -> str:
        self._silent_checks = 0
        self.logins_fault = logins_fault
        self.fault = worker_fault and f"In the console: {worker_fault}"
        return self._service.config_snapshot.config.servers[self._service.name].console_link

    def close(self) -> None:
        self._closing.set()
        self._worker.finish(5.0)

    def _supervise(self) -> None:
        while True:
            try:
                cause = self._run_once()
            except OSError as error:
                cause = f"cannot be started: {error.strerror}"
            if self._closing.is_set():
                return
            self.fault = f"The console {cause}, and is being started again. {_MEANWHILE}"
            log.error("%s", self.fault)
            if self._closing.wait(self._backoff.fail()):
                return

    def _run_once(self) -> str:
        """Run one process until it ends. Returns how it ended."""
        ours, theirs = socket.socketpair()
        self._silent_checks = -_STARTING_CHECKS
        with contextlib.closing(ControlServer(ours, self._handlers)):
            with theirs:
                process = self._start(theirs)
            try:
                return self._watch(process)
            finally:
                # The console's only writes are transactions and atomic renames.
                process.kill()
                process.wait()

    def _start(self, channel: socket.socket) -> subprocess.Popen[bytes]:
        descriptors = channel.fileno(), self._listener.fileno()
        arguments = *map(str, descriptors), str(self._service.site.folder), self._service.name
        return start_child(
            "fusion_server.console",
            *arguments,
            niceness=_NICENESS,
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
        )

    def _watch(self, process: subprocess.Popen[bytes]) -> str:
        checks = 0
        while not self._closing.wait(CHECK_S):
            if (status := process.poll()) is not None:
                return f"was ended by signal {-status}" if status < 0 else "crashed"
            checks += 1
            self._silent_checks += 1
            if self._silent_checks >= _HUNG_CHECKS:
                return "has hung"
            if self._silent_checks >= _SILENT_CHECKS:
                self.fault = f"The console does not answer. {_MEANWHILE}"
            elif checks >= _STABLE_CHECKS:
                self._backoff.reset()
        return "was stopped"
