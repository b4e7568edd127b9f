"""The edge process: its part of the site's config, its threads, and following config changes."""

import contextlib
import hashlib
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from urllib.parse import urlsplit

import cv2

from common.config.folder import CameraId, LoadedConfig, Site, keep_for_edge, load_config
from common.config.site import CameraConfig, SiteConfig
from common.config.sources import (
    is_address,
    needs_password,
    split_password,
    with_tokens,
    without_tokens,
)
from common.errors import InputError
from common.link.messages import MissCause, Ping
from common.runtime.files import FileWatcher
from common.runtime.process import beat
from common.runtime.worker import Worker
from edge_node.app.capture import CaptureLoop
from edge_node.app.uplink import Uplink
from edge_node.evidence.responder import EvidenceResponder
from edge_node.sources.connection import CameraAccess
from edge_node.sources.live import ServerClock
from edge_node.sources.logins import LoginGuard
from edge_node.sources.network import read_certificate
from edge_node.sources.packets import PacketRingBuffer
from edge_node.sources.replay import ReplayFeed, ReplaySource
from edge_node.sources.stream import StreamSource

log = logging.getLogger(__name__)


class NotConfiguredError(InputError):
    """A camera that is not in the site's config."""


@dataclass(frozen=True, slots=True)
class StreamFeed:
    """The settings of a live camera."""

    access: CameraAccess
    secret: str
    secret_version: str
    """Differs each time the secret is saved."""
    delay_s: float
    pictures: bool


Feed = StreamFeed | ReplayFeed
"""All that decides which pictures arrive. When it changes, the source is opened anew."""


@dataclass(frozen=True, slots=True)
class EdgeConfig:
    """One edge's source and its server's address."""

    feed: Feed
    server: tuple[str, int]


class EdgeConfigReader:
    """A reader of one camera's config, which also watches the files that it read."""

    def __init__(self, site: Site, camera: CameraId, server_address: str | None = None) -> None:
        self._site = site
        self._camera = camera
        self._host, self._port = _parse_server(server_address) if server_address else ("", 0)
        self.files = FileWatcher()
        self._loaded: LoadedConfig | None = None

    def read(self) -> EdgeConfig:
        """While the config is broken, this returns the last good one."""
        self.files = FileWatcher([self._site.config_path])
        self._loaded = load_config(self._site, self._loaded, camera=self._camera)
        if self._loaded.fault:
            log.error("%s", self._loaded.fault)
        config = self._loaded.config
        try:
            camera = config.camera(*self._camera)
        except InputError as error:
            # The broken file may well have this camera, so the edge must not stop.
            fault = self._loaded.fault
            raise (InputError(fault) if fault else NotConfiguredError(str(error))) from None
        server = config.servers[config.scenes[self._camera.scene].server]
        feed = self._live(camera) if camera.is_live else self._replayed(camera, config)
        keep_for_edge(self._site, self._camera, self._loaded)
        return EdgeConfig(feed, (self._host or server.address, self._port or server.link_port))

    def _live(self, camera: CameraConfig) -> StreamFeed:
        password = certificate = None
        version = ""
        address = shown = camera.source[0]
        if is_address(address):
            address, _ = split_password(address, tokens=False)
            shown = without_tokens(address)
            for name in camera.secret_names:
                self.files.watch(self._site.secret_path(name))
            address = with_tokens(address, self._site.read_secret)
        if shown != address:
            # One byte differs for nearly any corrected token, and reveals nothing of it.
            version = hashlib.sha256(address.encode()).hexdigest()[:2]
        if is_address(address) and needs_password(address):
            if camera.secret is None:
                raise InputError(
                    f"The address of {self._camera} has a login, but the camera has no `secret`. "
                    f"Store its password: viewfuse camera password {self._site.folder} "
                    f"{self._camera}"
                )
            path = self.files.watch(self._site.secret_path(camera.secret))
            password = self._site.read_secret(camera.secret)
            version = str(path.stat().st_mtime_ns)
        if camera.certificate:
            certificate = read_certificate(self.files.watch(self._site.folder / camera.certificate))
        access = CameraAccess(shown, password, camera.transport, certificate, address)
        return StreamFeed(access, camera.secret or "", version, camera.delay_s, camera.pictures)

    def _replayed(self, camera: CameraConfig, config: SiteConfig) -> ReplayFeed:
        scene = config.scenes[self._camera.scene]
        others = tuple(
            other.source
            for name, other in scene.cameras.items()
            if name != self._camera.camera and not other.is_live and not scene.replay.take_seconds
        )
        return ReplayFeed(camera.source, scene.replay, others, scene.wait_s, camera.pictures)


def _parse_server(text: str) -> tuple[str, int]:
    """The port is 0 if none is given."""
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0 and parts.netloc == text and "@" not in text:
            return parts.hostname, parts.port or 0
    except ValueError:
        pass
    raise InputError("Write --server-address as HOST, HOST:PORT or [IPV6]:PORT.")


_TICK_S = 1.0
_SHUTDOWN_S = 2.0


class Edge:
    """One camera's edge process. The constructor raises InputError for a bad config or key."""

    def __init__(
        self,
        site: Site,
        camera: CameraId,
        server_address: str | None = None,
        clock: ServerClock | None = None,
    ) -> None:
        cv2.setNumThreads(1)
        self._site = site
        self._camera = camera
        self._clock = clock or ServerClock()
        self._config_reader = EdgeConfigReader(site, camera, server_address)
        edge_config = self._config_reader.read()
        self._feed = edge_config.feed
        self._uplink = Uplink(site, camera, edge_config.server, self._clock)
        self._missed: dict[MissCause, int] = dict.fromkeys(get_args(MissCause), 0)
        self._capture = self._open(self._feed)
        self._earlier_damaged = self._earlier_skipped = 0
        self._failure: BaseException | None = None

    def run(self, stop: threading.Event, alive_file: Path | None = None) -> None:
        """Until `stop` is set or the camera leaves the config."""
        responder = EvidenceResponder(
            lambda: self._capture, self._uplink.send_piece, self._clock.now_s
        )
        permanent = [
            self._start(
                "the link", lambda: self._uplink.run(stop, self._status, responder.ask), stop
            ),
            self._start("pictures", responder.serve_pictures, stop),
            self._start("clips", responder.serve_clips, stop),
        ]
        working = self._start_capture(stop)
        try:
            while not stop.is_set():
                self._heartbeat(alive_file)
                if self._config_reader.files.changed() and (capture := self._reread(stop)):
                    self._replace_capture(capture, working[0])
                    working = self._start_capture(stop)
                stop.wait(_TICK_S)
        finally:
            stop.set()
            self._uplink.wake()
            self._capture.close()
            responder.close()
            until_s = self._clock.monotonic() + _SHUTDOWN_S
            for thread in (*permanent, *working):
                thread.join(max(0.0, until_s - self._clock.monotonic()))
        if self._failure:
            raise self._failure

    def _start(self, name: str, work: Callable[[], None], stop: threading.Event) -> Worker:
        """A worker whose failure ends the process, which its supervisor then starts afresh."""

        def fail(failure: BaseException) -> None:
            self._failure = failure
            stop.set()

        worker = Worker(name, work, on_failure=fail)
        worker.start()
        return worker

    def _start_capture(self, stop: threading.Event) -> list[Worker]:
        workers = [self._start("describing frames", self._capture.run, stop)]
        if isinstance(source := self._capture.source, StreamSource):
            workers.append(self._start("the camera", source.receive, stop))
        return workers

    def _open(self, feed: Feed) -> CaptureLoop:
        site, clock = self._site, self._clock
        if isinstance(feed, ReplayFeed):
            return CaptureLoop(
                ReplaySource(feed, site.folder, clock), self._uplink, clock, None, self._missed
            )
        state = site.edge_state(self._camera)
        # Beside the scenes' folders, under a name that no scene can have.
        logins = state.parent.with_name(".logins")
        guard = LoginGuard(logins, feed.access.address, feed.secret, feed.secret_version)
        stream = StreamSource(
            feed.access, guard, clock, feed.delay_s, PacketRingBuffer() if feed.pictures else None
        )
        return CaptureLoop(stream, self._uplink, clock, state / "aim.npz", self._missed)

    def _reread(self, stop: threading.Event) -> CaptureLoop | None:
        """Apply the changed config. Returns a new capture loop if the source has changed."""
        try:
            edge_config = self._config_reader.read()
            self._uplink.server = edge_config.server
            if edge_config.feed == self._feed:
                return None
            capture = self._open(edge_config.feed)
        except NotConfiguredError:
            log.info("this camera is no longer in the config, so its edge stops")
            stop.set()
            return None
        except InputError as error:
            log.error("going on with the earlier settings: %s", str(error).replace("\n", " "))
            return None
        log.info("the camera's settings changed")
        self._feed = edge_config.feed
        return capture

    def _replace_capture(self, capture: CaptureLoop, thread: Worker) -> None:
        earlier, self._capture = self._capture, capture
        earlier.close()
        self._earlier_damaged += earlier.source.damaged
        self._earlier_skipped += earlier.source.skipped
        # It may be compiling. If it hangs instead, the watchdog ends the process.
        while thread.is_alive():
            beat()
            thread.join(_TICK_S)

    def _heartbeat(self, alive_file: Path | None) -> None:
        beat()
        if alive_file:
            with contextlib.suppress(OSError):
                alive_file.touch()

    def _status(self) -> Ping:
        capture = self._capture
        return Ping(
            condition=capture.condition,
            playing=capture.source.playing,
            clock_offset_s=self._clock.offset_s,
            damaged_frames=self._earlier_damaged + capture.source.damaged,
            skipped_frames=self._earlier_skipped + capture.source.skipped,
            missed=dict(self._missed.items()),
            unavailable=capture.unavailable,
            sent_s=self._clock.monotonic(),
        )
