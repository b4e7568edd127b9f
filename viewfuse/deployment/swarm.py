"""A site across machines, under Docker Swarm."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from common.config.folder import CameraId, Site
from common.config.sources import is_local_camera
from common.errors import InputError
from common.link.sockets import public_key_path
from common.runtime.files import PARTIAL_SUFFIX
from common.runtime.lease import LEASE_FOLDER
from fusion_server.app.takeover import runs_here
from viewfuse.deployment.stack import (
    EDGES,
    MONITORING,
    SITE_IN_CONTAINER,
    Service,
    ServiceStack,
    bind,
    files_in,
    fingerprint,
    is_loopback,
    listeners,
    literal,
)

STACK = "viewfuse"

_STATE = f"{SITE_IN_CONTAINER}/state"
_VIEWFUSE_USER, _NOBODY = "10001", "65534"
_COMPOSE_ONLY = ("security_opt", "ports", "tmpfs")
# Swarm gives edges a server's address only once it is healthy, and ends a task that is not. So
# the check is frequent, and leaves the server as long to start as its own watchdog does.
_SERVER_CHECK = {"interval": "3s", "retries": 10, "start_period": "10m"}


def stack_document(stack: ServiceStack, shared_state: Path | None) -> dict[str, Any]:
    """The files and folders that it names must have been written."""
    writer = _StackWriter(stack)
    for name in stack.servers:
        writer.add_server(name, shared_state and shared_state / name)
    for camera in stack.edges:
        writer.add_edge(camera)
    writer.add_monitor("prometheus", stack.site.folder / "deploy/prometheus")
    writer.add_monitor("alertmanager", stack.site.folder / "alertmanager")
    return writer.document


def node_labels(stack: ServiceStack) -> list[str]:
    scenes = dict.fromkeys(camera.scene for camera in stack.edges)
    return [*map(_server_label, stack.servers), *map(_scene_label, scenes), _MONITORING_LABEL]


def check_site(stack: ServiceStack) -> None:
    """Refuse what Swarm cannot run as the config says."""
    for name, server in stack.config.servers.items():
        for purpose, (host, _) in listeners(server).items():
            if not is_loopback(host) and host not in ("0.0.0.0", "::"):
                raise InputError(
                    f'Server "{name}" has {purpose}_bind {host}, but Swarm can only publish a port '
                    "on every interface. In viewfuse.yml, set it to 0.0.0.0 to allow that, or to "
                    "127.0.0.1 to publish nothing."
                )
    for camera in stack.edges:
        source = stack.config.camera(*camera).source[0]
        if stack.needs_host_network(camera) or is_local_camera(source):
            raise InputError(
                f"{camera} is a device, on loopback or over UDP, so no Swarm service can read it. "
                f"Change that, or add --without {camera} and `viewfuse export` it."
            )


def fill_shared_state(stack: ServiceStack, shared: Path) -> list[str]:
    """Give each server that has no folder there one with what the site's own `state` has of it.

    Returns the lines to print.
    """
    if not shared.is_dir() or shared.stat().st_dev == Path("/").stat().st_dev:
        found = "is on this machine's own disk" if shared.is_dir() else "is no folder"
        raise InputError(
            f"{shared} {found}. Mount the shared storage here and on the servers' nodes at one "
            "path, and name a folder in it with --shared-state."
        )
    site, lines = stack.site, []
    for name in stack.servers:
        if (folder := shared / name).exists():
            lines.append(f'Server "{name}" goes on with what it has in {folder}.')
            continue
        if runs_here(site, name):
            raise InputError(f'Server "{name}" is running here. Stop it, so that it can be moved.')
        others = {scene for scene, each in stack.config.scenes.items() if each.server != name}
        scenes = (path for path in site.state.glob("scenes/*") if path.name not in others)
        own = [path for path in (site.server_state(name), *scenes) if path.is_dir()]
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", shared) as scratch:
            (draft := Path(scratch, name)).mkdir(mode=0o700)
            for path in own:
                skipped = shutil.ignore_patterns(LEASE_FOLDER)
                shutil.copytree(path, draft / path.relative_to(site.state), ignore=skipped)
            if os.geteuid() == 0:
                owner = site.folder.stat()
                for path in [draft, *draft.rglob("*")]:
                    os.chown(path, owner.st_uid, owner.st_gid)
            draft.rename(folder)
        start = f"a copy of what {site.state} has of it" if own else "no models, events or logins"
        lines.append(f'Server "{name}" starts in {folder}, with {start}.')
    return lines


_MONITORING_LABEL = "viewfuse.monitoring"


def _server_label(name: str) -> str:
    return f"viewfuse.server.{name}"


def _scene_label(name: str) -> str:
    return f"viewfuse.scene.{name}"


def _named_files(site: Site, settings: Mapping[str, Any]) -> Iterator[Path]:
    """The secrets and certificates that these settings name, at any depth."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _named_files(site, value)
        elif value and key.endswith("secret"):
            yield site.secret_path(value)
        elif value and key == "certificate":
            yield site.folder / value


class _StackWriter:
    def __init__(self, stack: ServiceStack) -> None:
        self._stack, self._site = stack, stack.site
        self.document: dict[str, Any] = {
            "version": "3.8",
            "services": {},
            "networks": {EDGES: {}, MONITORING: {}},
            "volumes": {},
            "secrets": {},
        }

    def add_server(self, name: str, shared: Path | None) -> None:
        """`shared` is its folder on shared storage, which takes the place of its volume."""
        site, config = self._site, self._stack.config
        paths = [site.config_path, site.server_key]
        paths += [
            public_key_path(site.camera_key(camera))
            for camera in config.cameras()
            if self._stack.server_of(camera) == name
        ]
        paths += _named_files(site, config.model_dump(exclude={"scenes"}))
        service = self._add(
            self._stack.servers[name], self._stack.fusion(name), _server_label(name)
        )
        service["healthcheck"] = service["healthcheck"] | _SERVER_CHECK
        user = _VIEWFUSE_USER
        if shared:
            del self.document["volumes"][self._stack.servers[name]]
            # Swarm rejects the task on a node that lacks the folder, as one without the mount does.
            service["volumes"][0] = bind(shared, _STATE, read_only=False)
            service["command"].append("--take-over")
            user = str(shared.stat().st_uid)
            service["user"] = f"{user}:{shared.stat().st_gid}"
        service["secrets"] = self._secrets(site.folder, paths, user=user)
        # Swarm can only publish on every interface, so what is bound to loopback stays inside.
        service["ports"] = [
            {"target": port, "published": port, "mode": "host"}
            for host, port in listeners(config.servers[name]).values()
            if not is_loopback(host)
        ]

    def add_edge(self, camera: CameraId) -> None:
        name, folder = self._stack.edges[camera], self._site.folder / "deploy/edges" / str(camera)
        service = self._add(name, self._stack.edge(camera), _scene_label(camera.scene))
        service["secrets"] = self._secrets(folder, files_in(folder))

    def add_monitor(self, name: str, folder: Path) -> None:
        service = self._add(name, self._stack.monitor(name), _MONITORING_LABEL, f"/{name}")
        service["secrets"] = self._secrets(folder, files_in(folder), f"/etc/{name}", _NOBODY)

    def _add(self, name: str, service: Service, label: str, state: str = _STATE) -> Service:
        placed = {key: value for key, value in service.items() if key not in _COMPOSE_ONLY}
        self.document["volumes"][name] = {}
        placed["volumes"] = [
            f"{name}:{state}",
            {"type": "tmpfs", "target": "/tmp"},
            *service.get("volumes", ()),
        ]
        placed["deploy"] = {
            # One task needs no load balancer, and a long-lived link does better without.
            "endpoint_mode": "dnsrr",
            "placement": {"constraints": [f"node.labels.{label} == true"]},
            "restart_policy": {"condition": "any", "delay": "2s"},
        }
        self.document["services"][name] = placed
        return placed

    def _secrets(
        self,
        folder: Path,
        paths: Iterable[Path],
        target: str = SITE_IN_CONTAINER,
        user: str = _VIEWFUSE_USER,
    ) -> list[Service]:
        """Swarm's secrets cannot change, so each is named after its content."""
        mounts = []
        for path in dict.fromkeys(paths):
            secret = fingerprint(self._site, path.read_bytes())
            self.document["secrets"][secret] = {
                "file": literal(os.path.relpath(path, self._site.folder))
            }
            place = literal(os.path.normpath(Path(target, os.path.relpath(path, folder))))
            mounts.append({"source": secret, "target": place, "uid": user, "mode": 0o400})
        return mounts
