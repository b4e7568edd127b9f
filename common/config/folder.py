"""A site folder: where its config, keys, secrets and state lie, and loading its config.

A process starts on the last good config when `viewfuse.yml` is broken. Each server keeps a copy of
the config that it runs, in its own state folder. So does an edge that sees no server's copy, as on
another machine.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from common.config.file import parse_config, read_config, read_source
from common.config.site import CameraId, SiteConfig
from common.errors import InputError
from common.runtime.files import replace_text, replacing

__all__ = ["CameraId"]  # Re-exported, since nearly every user of `Site` names cameras too.

MAX_SECRET_BYTES = 4096
_PRIVATE = ("keys", "secrets", "state", "deploy/edges", "alertmanager", ".env")
_OURS = {*_PRIVATE, "deploy", "viewfuse.yml", "docker-compose.yml", "stack.yml", "camera.pem"}


@dataclass(frozen=True, slots=True)
class Site:
    """The paths in a site folder."""

    folder: Path

    @property
    def config_path(self) -> Path:
        return self.folder / "viewfuse.yml"

    def read_config(self) -> SiteConfig:
        return read_config(self.config_path)

    def keep_out_of_git(self) -> None:
        """Have git ignore the folder, or only its private parts if it holds other things too."""
        path = self.folder / ".gitignore"
        if {each.name for each in self.folder.iterdir()} <= _OURS:
            replace_text(path, "# This folder holds keys and passwords.\n*\n")
            return
        present = path.read_bytes().splitlines() if path.exists() else []
        lacking = [f"/{name}" for name in _PRIVATE if f"/{name}".encode() not in present]
        if lacking and b"*" not in present:
            with path.open("a") as file:
                print("\n# viewfuse's keys, passwords and state.", *lacking, sep="\n", file=file)

    @property
    def server_key(self) -> Path:
        """The secret key. The public one lies beside it, as `public_key_path` says."""
        return self.folder / "keys" / "server.key"

    def camera_key(self, camera: CameraId) -> Path:
        return self.folder / "keys" / "cameras" / camera.scene / f"{camera.camera}.key"

    def secret_path(self, name: str) -> Path:
        return self.folder / "secrets" / name

    def read_secret(self, name: str) -> str:
        return read_password(self.secret_path(name))

    def write_secret(self, name: str, secret: str) -> None:
        self.secret_path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_text(self.secret_path(name), secret + "\n", private=True)

    @property
    def state(self) -> Path:
        """All that running processes write."""
        return self.folder / "state"

    def scene_state(self, scene: str) -> Path:
        """A scene's models and its record of descriptors."""
        return self.state / "scenes" / scene

    def last_aim_path(self, camera: CameraId) -> Path:
        """Holds the `aim` that a camera had when it was removed."""
        return self.scene_state(camera.scene) / "removed" / f"{camera.camera}.aim"

    def server_state(self, server: str) -> Path:
        """A fusion server's events, evidence and logins."""
        return self.state / "servers" / server

    def edge_state(self, camera: CameraId) -> Path:
        return self.state / "edges" / camera.scene / camera.camera


def read_password(path: Path) -> str:
    """The one line of a file. Spaces count; the line's ending does not."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            password = file.read(MAX_SECRET_BYTES + 1).strip("\n")
    except OSError as error:
        raise InputError(f"Cannot read the password in {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if not password or "\n" in password or len(password) > MAX_SECRET_BYTES:
        raise InputError(f"{path} should hold the password on one line, and nothing else.")
    return password


_COPY = "last-good.yml"

Check = Callable[[SiteConfig], object]
"""Raises InputError if a valid config lacks something that this process needs."""


@dataclass(frozen=True, slots=True)
class LoadedConfig:
    """The config that a process runs on."""

    config: SiteConfig
    source: bytes
    fault: str = ""
    """What is wrong with `viewfuse.yml`, if this is an earlier config."""


def load_config(
    site: Site,
    in_force: LoadedConfig | None = None,
    *,
    camera: CameraId | None = None,
    check: Check = id,
) -> LoadedConfig:
    """The site's config. If that is broken, `in_force` or else the newest copy, with the fault.

    Raises InputError if there is neither. An edge names its `camera`, to find its own copy.
    """

    def last_good() -> LoadedConfig | None:
        for copy in () if in_force else _copies(site, camera):
            with contextlib.suppress(InputError):
                return _load(copy, check)
        return in_force

    try:
        loaded = _load(site.config_path, check)
        # A file that was cut short is valid, and would silently stop every scene.
        lacks_scenes = "scenes" not in loaded.config.model_fields_set
        if lacks_scenes and (earlier := last_good()) and earlier.config.scenes:
            raise InputError(
                f"{site.config_path} has lost its scenes. Put them back, or write `scenes: {{}}` "
                "to watch none."
            )
    except InputError as error:
        if not (earlier := last_good()):
            raise
        fault = f"{str(error).rstrip('.')}. Until then the last good settings stay in force."
        return replace(earlier, fault=fault)
    return loaded


def keep_for_server(site: Site, server: str, loaded: LoadedConfig) -> None:
    _keep(site, site.server_state(server) / _COPY, loaded)


def keep_for_edge(site: Site, camera: CameraId, loaded: LoadedConfig) -> None:
    own = site.edge_state(camera) / _COPY
    copies = _copies(site, camera)
    if not copies or own in copies:
        _keep(site, own, loaded)


def _load(path: Path, check: Check) -> LoadedConfig:
    source = read_source(path)
    config = parse_config(source, path)
    check(config)
    return LoadedConfig(config, source)


def _copies(site: Site, camera: CameraId | None) -> list[Path]:
    """Newest first."""
    found: list[Path] = []
    with contextlib.suppress(OSError):
        found += site.state.glob(f"servers/*/{_COPY}")
    if camera:
        found.append(site.edge_state(camera) / _COPY)
    written_s = {}
    for path in found:
        with contextlib.suppress(OSError):
            written_s[path] = path.stat().st_mtime
    return sorted(written_s, key=written_s.__getitem__, reverse=True)


def _keep(site: Site, copy: Path, loaded: LoadedConfig) -> None:
    # On a full or read-only disk the earlier copy stays. The store reports such a disk.
    with contextlib.suppress(OSError):
        if not loaded.fault and not (copy.exists() and copy.read_bytes() == loaded.source):
            site.state.mkdir(mode=0o700, exist_ok=True)
            with replacing(copy, private=True) as file:
                file.write(loaded.source)
