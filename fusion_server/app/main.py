"""Putting a fusion server together from its parts, and running it until it is stopped."""

import fcntl
import gc
import logging
import os
import resource
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from prometheus_client import ProcessCollector

from common.config.folder import Site
from common.config.site import SiteConfig, endpoint
from common.errors import InputError
from common.link.sockets import ServerLink, read_key
from common.runtime.files import remove_partial_files
from common.runtime.worker import repeating
from fusion_server.app.console_process import ConsoleProcess
from fusion_server.control.requests import EventRequests, ModelRequests
from fusion_server.control.web import listen, serving
from fusion_server.events.commands import EventService
from fusion_server.events.handler import EventHandler
from fusion_server.ingest.config import ServerConfigReader
from fusion_server.ingest.logs import ScoreLog
from fusion_server.ingest.loop import IngestLoop
from fusion_server.ingest.service import FusionService
from fusion_server.learning.scheduler import TrainingScheduler
from fusion_server.learning.service import LearningService
from fusion_server.metrics.collectors import StatusCollector, StoreCollector
from fusion_server.metrics.routes import metrics_app
from fusion_server.models.recipes import fit_file_to_scene
from fusion_server.models.store import LiveModel, ModelStore
from fusion_server.scoring.pipeline import warm_up

log = logging.getLogger(__name__)


class ConfigFollower:
    """The reader that hands each change of the site folder to the scoring thread."""

    def __init__(
        self, reader: ServerConfigReader, service: FusionService, loop: IngestLoop
    ) -> None:
        self._reader = reader
        self._service = service
        self._loop = loop
        self._lock = threading.Lock()

    def poll(self) -> None:
        with self._lock:
            if self._reader.refresh():
                self._service.call_soon(partial(self._loop.configure, self._reader.config_snapshot))

    def reload(self) -> None:
        """Returns once scoring follows a file that is known to be whole."""
        # A change counts when two polls have seen it.
        self.poll()
        self.poll()
        self._service.call(lambda: None)


def serve(
    site: Site,
    stop: threading.Event,
    *,
    server: str | None = None,
    bind: str | None = None,
    models: Sequence[tuple[str, Path]] = (),
    scores: Path | None = None,
) -> None:
    """Run one of a site's servers. `bind` overrides the interfaces in the config."""
    reader = ServerConfigReader(site, server)
    config = reader.config_snapshot.config
    own = config.servers[reader.server]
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
        scheduler = TrainingScheduler(service, events)
        service.observers.append(scheduler)
        events.on_mark.append(lambda event: scheduler.marks_changed(event.scene))

        config_follower = ConfigFollower(reader, service, loop)
        handlers: dict[type, object] = {
            EventRequests: events,
            ModelRequests: LearningService(service, scheduler),
        }
        console = ConsoleProcess(service, pages, handlers, config_follower.reload)
        stack.callback(console.close)
        service.faults |= {
            "store": lambda: events.storage().fault,
            "console": lambda: console.fault,
            "logins": lambda: console.logins_fault,
        }
        stack.enter_context(serving(metrics_app(service.registry, service.status), metrics))
        stack.enter_context(repeating("the config", 1.0, config_follower.poll))
        log.info(
            "edges connect to %s; metrics are at http://%s/metrics; the console is at %s",
            endpoint(bind or own.link_bind, own.link_port),
            endpoint(bind or own.metrics_bind, own.metrics_port),
            own.console_link,
        )
        # Otherwise each full collection would walk every imported module and stall scoring.
        gc.freeze()
        loop.run(stop)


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
            # Opened for reading, so that an existing file locks on a read-only disk too.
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
    unstored = []
    for scene, model in fitted:
        model_store = ModelStore(site.scene_state(scene))
        try:
            model_store.supply(model)
        except OSError as error:
            log.error("%s: its model runs, but cannot be stored: %s", scene, error.strerror)
            unstored.append((scene, LiveModel(model_store.next_version(), model)))
    return unstored
