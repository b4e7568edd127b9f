"""Starting on the last good config when `viewfuse.yml` is broken.

Each server keeps a copy of the config that it runs, in its own state folder. So does an edge that
sees no server's copy, as on another machine.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from common.config.file import parse_config, read_source
from common.config.folder import Site
from common.config.site import CameraId, SiteConfig
from common.errors import InputError
from common.runtime.files import replacing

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
