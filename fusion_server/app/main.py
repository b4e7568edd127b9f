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
from common.link.keys import read_key
from common.link.sockets import ServerLink
from common.runtime.files import remove_partial_files
from common.runtime.worker import repeating
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.app import attach as attach_console
from fusion_server.control.web import listen, serving
from fusion_server.events.attach import attach as attach_store
from fusion_server.events.handler import EventHandler
from fusion_server.ingest.config import ServerConfigReader
from fusion_server.ingest.logs import ScoreLog
from fusion_server.ingest.loop import IngestLoop
from fusion_server.ingest.service import FusionService
from fusion_server.learning.service import attach as attach_learning
from fusion_server.metrics.collectors import StatusCollector
from fusion_server.metrics.routes import metrics_app
from fusion_server.models.recipes import fit_file_to_scene
from fusion_server.models.store import LiveModel, ModelStore
from fusion_server.scoring.pipeline import warm_up

log = logging.getLogger(__name__)

_LOGINS_CHECK_S = 3.0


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
    _allow_a_file_per_camera()
    with ExitStack() as stack:
        key = read_key(site.server_key)
        link = stack.enter_context(closing(ServerLink(bind or own.link_bind, own.link_port, key)))
        metrics = stack.enter_context(listen("metrics", bind or own.metrics_bind, own.metrics_port))
        console = stack.enter_context(listen("console", bind or own.console_bind, own.console_port))
        stack.enter_context(_alone(site, reader.server))
        for scene in config.scenes_on(reader.server):
            with suppress(OSError):
                remove_partial_files(site.scene_state(scene))
        unstored = _supply(site, config, reader.server, models)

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
        store = attach_store(service, event_handler)
        learning = attach_learning(service, store)
        logins = LoginStore(site, reader.server, strict=False)
        service.faults |= {"store": lambda: store.storage().fault, "logins": lambda: logins.fault}
        stack.enter_context(repeating("checking logins", _LOGINS_CHECK_S, logins.check))
        stack.enter_context(serving(attach_console(service, store, learning, logins), console))
        stack.enter_context(serving(metrics_app(service.registry, service.status), metrics))
        stack.enter_context(repeating("the config", 1.0, partial(_follow, reader, service, loop)))
        log.info(
            "edges connect to %s; metrics are at http://%s/metrics; the console is at %s",
            endpoint(bind or own.link_bind, own.link_port),
            endpoint(bind or own.metrics_bind, own.metrics_port),
            own.console_link,
        )
        # Or each full collection would walk every imported module, and stall scoring meanwhile.
        gc.freeze()
        loop.run(stop)


def _allow_a_file_per_camera() -> None:
    """The usual soft limit of 1024 open files is too few for a large site's connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_000 if hard == resource.RLIM_INFINITY else min(10_000, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@contextmanager
def _alone(site: Site, server: str) -> Iterator[None]:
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
            log.error("cannot write to %s: %s; starting all the same", folder, error.strerror)
        yield


def _supply(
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


def _follow(reader: ServerConfigReader, service: FusionService, loop: IngestLoop) -> None:
    if reader.refresh():
        service.call_soon(partial(loop.configure, reader.config_snapshot))
