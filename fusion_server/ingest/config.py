"""Following a site folder while it changes: its config, and which keys are its cameras'."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from common.config.folder import CameraId, Site, keep_for_server, load_config
from common.config.site import SiteConfig
from common.errors import InputError
from common.link.sockets import public_key_path, read_key
from common.runtime.files import FileWatcher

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
        self._read_snapshot()

    def refresh(self) -> bool:
        """Read again what has changed on the disk, and say whether anything has."""
        if self._config_file.changed():
            self._loaded = load_config(self._site, self._loaded, check=self._check_server)
        elif not self._key_files.changed():
            return False
        self._read_snapshot()
        return True

    def _check_server(self, config: SiteConfig) -> None:
        if self._wanted is not None and self._wanted not in config.servers:
            raise InputError(
                f'{self._site.config_path} has no server "{self._wanted}". Add it, or choose one '
                f"with --server: {', '.join(config.servers)}."
            )

    def _read_snapshot(self) -> None:
        config = self._loaded.config
        keep_for_server(self._site, self.server, self._loaded)
        key_paths = {
            camera: public_key_path(self._site.camera_key(camera))
            for camera in config.cameras()
            if config.scenes[camera.scene].server == self.server
        }
        self._key_files = FileWatcher(key_paths.values())
        cameras, key_error = _read_keys(key_paths)
        self.config_snapshot = ServerConfigSnapshot(
            config, cameras, self._loaded.fault or key_error
        )
        if self.config_snapshot.error:
            log.error("%s", self.config_snapshot.error)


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
