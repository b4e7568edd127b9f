"""One edge's part of the site config, and watching its files for changes."""

import hashlib
import logging
from dataclasses import dataclass
from urllib.parse import urlsplit

from common.config.camera import CameraConfig
from common.config.folder import CameraId, Site
from common.config.last_good import LoadedConfig, keep_for_edge, load_config
from common.config.site import SiteConfig
from common.config.sources import (
    is_address,
    needs_password,
    split_password,
    with_tokens,
    without_tokens,
)
from common.errors import InputError
from common.runtime.files import FileWatcher
from edge_node.sources.connection import CameraAccess
from edge_node.sources.network import read_certificate
from edge_node.sources.replay import ReplayFeed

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
        self._files = FileWatcher()
        self._loaded: LoadedConfig | None = None

    def read(self) -> EdgeConfig:
        """While the config is broken, this returns the last good one."""
        self._files = FileWatcher([self._site.config_path])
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

    def changed(self) -> bool:
        return self._files.changed()

    def _live(self, camera: CameraConfig) -> StreamFeed:
        password = certificate = None
        version = ""
        address = shown = camera.source[0]
        if is_address(address):
            address, _ = split_password(address, tokens=False)
            shown = without_tokens(address)
            for name in camera.secret_names:
                self._files.watch(self._site.secret_path(name))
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
            path = self._files.watch(self._site.secret_path(camera.secret))
            password = self._site.read_secret(camera.secret)
            version = str(path.stat().st_mtime_ns)
        if camera.certificate:
            certificate = read_certificate(
                self._files.watch(self._site.folder / camera.certificate)
            )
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
