"""The state that a server's parts share: its config, its scenes, and calls to scoring."""

import contextlib
import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

from prometheus_client import CollectorRegistry

from common.config.folder import CameraId, Site, keep_for_server, load_config
from common.config.renames import RenameProgress
from common.config.site import SceneConfig, SceneStorageConfig, SiteConfig
from common.errors import InputError, ViewfuseError
from common.link.messages import Message
from common.link.sockets import ServerLink, public_key_path, read_key
from common.runtime.files import FileWatcher
from common.runtime.worker import Worker, worker_faults
from fusion_server.domain.status import ServerStatus
from fusion_server.models.store import ModelStore
from fusion_server.scoring.pipeline import ScoredFrame, warm_up
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ServerConfigSnapshot:
    """The config and camera keys that one server runs with."""

    config: SiteConfig
    cameras: Mapping[str, CameraId]
    """One server's cameras, by public key."""
    error: str = ""
    """What is wrong in the folder. Everything else stays in force."""


class ServerConfigReader:
    """A reader of one server's config. It falls back on the last good config."""

    def __init__(self, site: Site, server: str | None) -> None:
        self._site = site
        self._wanted = server
        self._config_file = FileWatcher([site.config_path])
        self._loaded = load_config(site, check=self._check_server)
        self.server = self._wanted = self._loaded.config.server_name(server)
        self._renames = self._loaded.config.renames
        self.must_restart = False
        """A scene or camera was renamed, which only a stopped server can follow."""
        try:
            progress = RenameProgress(site.server_state(self.server))
            unfinished = progress.pending(self._renames, self.server)
        except InputError:
            unfinished = [each for each in self._renames if each.server == self.server]
        # Watching these would start new models and events beside those under the old name.
        self._withheld = {each.scene if each.camera else each.to for each in unfinished}
        self._read_snapshot()

    def refresh(self) -> bool:
        """Read again what has changed on the disk, and say whether anything has."""
        if self._config_file.changed():
            self._loaded = load_config(self._site, self._loaded, check=self._check_server)
            renames = set(self._loaded.config.renames).difference(self._renames)
            self.must_restart |= any(each.server == self.server for each in renames)
        elif not self._key_files.changed():
            return False
        if not self.must_restart:
            self._read_snapshot()
        return not self.must_restart

    def _check_server(self, config: SiteConfig) -> None:
        if self._wanted is not None and self._wanted not in config.servers:
            raise InputError(
                f'{self._site.config_path} has no server "{self._wanted}". Add it, or choose one '
                f"with --server: {', '.join(config.servers)}."
            )

    def _read_snapshot(self) -> None:
        config = self._loaded.config
        keep_for_server(self._site, self.server, self._loaded)
        rename_error = ""
        if withheld := self._withheld & config.scenes.keys():
            config = _without_scenes(config, withheld)
            rename_error = (
                f"NOT WATCHED: {', '.join(sorted(withheld))}. A rename could not be finished; the "
                "server's log says why. Nothing is lost. Correct that, and restart the server."
            )
        key_paths = {
            camera: public_key_path(self._site.camera_key(camera))
            for camera in config.cameras()
            if config.scenes[camera.scene].server == self.server
        }
        self._key_files = FileWatcher(key_paths.values())
        cameras, key_error = _read_keys(key_paths)
        self.config_snapshot = ServerConfigSnapshot(
            config, cameras, rename_error or self._loaded.fault or key_error
        )
        if self.config_snapshot.error:
            log.error("%s", self.config_snapshot.error)


def _without_scenes(config: SiteConfig, names: set[str]) -> SiteConfig:
    """What these scenes stored then follows the site's ages, which rise to their longest."""
    fields = SceneStorageConfig.model_fields
    ages = {
        name: config.storage.for_scene(scene.storage).model_dump(include=set(fields))
        for name, scene in config.scenes.items()
    }
    longest = {field: max(ages[name][field] for name in names) for field in fields}
    longest = {field: max(days, getattr(config.storage, field)) for field, days in longest.items()}
    scenes = {
        name: scene.model_copy(update={"storage": SceneStorageConfig(**ages[name])})
        for name, scene in config.scenes.items()
        if name not in names
    }
    storage = config.storage.model_copy(update=longest)
    return config.model_copy(update={"scenes": scenes, "storage": storage})


def _read_keys(paths: Mapping[CameraId, Path]) -> tuple[dict[str, CameraId], str]:
    cameras: dict[str, CameraId] = {}
    error = ""
    for camera, path in paths.items():
        remedy = f"Give it one with `viewfuse camera rekey SITE {camera}`."
        try:
            owner = cameras.setdefault(read_key(path).decode(), camera)
        except InputError:
            error = f"Camera {camera} has no usable key. {remedy}"
            continue
        if owner != camera:
            error = f"Camera {camera} has the key of {owner}, and needs its own. {remedy}"
    return cameras, error


Result = TypeVar("Result")

_STATUS_REUSE_S = 0.1
_ANSWER_S = 5.0


class SceneObserver(Protocol):
    """A consumer of scored frames. It is called on the scoring thread, so it must not block."""

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None: ...

    def tick(self, now_s: float) -> None:
        """Called twice a second. Scenes may have come, gone or changed."""
        ...

    def close(self) -> None: ...


class NotAnsweringError(ViewfuseError):
    """An error for a call that the scoring thread did not answer."""


class FusionService:
    """The scenes, config and edges of one server, which `IngestLoop` drives.

    Other threads reach the scenes only through `call_soon`, `call` and `status`.
    """

    def __init__(
        self, site: Site, name: str, config_snapshot: ServerConfigSnapshot, link: ServerLink
    ) -> None:
        self.site = site
        self.name = name
        self.config_snapshot = config_snapshot
        self.scenes: dict[str, Scene] = {}
        self.observers: list[SceneObserver] = []
        # Never started: it only logs the scoring thread's errors, and words them as a fault.
        errors = Worker("scoring", lambda: None)
        self.isolating = errors.task
        """A block of work for no one scene. An error in it is a fault, and scoring goes on."""
        self.faults: dict[str, Callable[[], str]] = {
            "workers": lambda: f"{worker_faults()} {errors.fault}".strip()
        }
        """Gives each part's fault for the status. Called on the scoring thread, so no I/O."""
        self.registry = CollectorRegistry()
        self._link = link
        self.routes: dict[CameraId, bytes] = {}
        self._calls: queue.Queue[Callable[[], object]] = queue.Queue(maxsize=10_000)
        self._status: ServerStatus | None = None
        self._status_lock = threading.Lock()
        self.stopped = False
        self.apply_config(config_snapshot)

    def apply_config(self, config_snapshot: ServerConfigSnapshot) -> list[Scene]:
        """Returns the scenes that were removed, whose events the caller has to close."""
        admitted = set(config_snapshot.cameras.items())
        for _, camera in self.config_snapshot.cameras.items() - admitted:
            self.routes.pop(camera, None)
        self.config_snapshot = config_snapshot
        self._link.admitted = config_snapshot.cameras
        configs = config_snapshot.config.scenes_on(self.name)
        for name, config in configs.items():
            if name in self.scenes:
                self.scenes[name].configure(config)
            else:
                self.scenes[name] = self._open_scene(name, config)
        return [self.scenes.pop(name) for name in self.scenes.keys() - configs.keys()]

    def send(self, camera: CameraId, message: Message) -> None:
        if route := self.routes.get(camera):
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
            if self.stopped:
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

    def answer_calls(self) -> None:
        for _ in range(self._calls.qsize()):
            with self.isolating():
                self._calls.get_nowait()()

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
