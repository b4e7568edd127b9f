"""Writing a site's containers or systemd unit into its folder, and exporting an edge from it."""

import hashlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from common.config.folder import CameraId, Site
from common.config.notifications import AppriseConfig, MqttConfig, Target
from common.config.site import SiteConfig
from common.errors import InputError
from viewfuse.deployment import compose, swarm
from viewfuse.deployment.stack import (
    ALERTMANAGER,
    DASHBOARD,
    RULES,
    ServiceStack,
    edge_files,
    files_to_merge,
    fingerprint,
    is_loopback,
    prometheus_files,
)
from viewfuse.deployment.tree import (
    Tree,
    as_yaml,
    build_context,
    image_tag,
    make_folder,
    project_file,
    prune,
    under,
    write_tree,
)

Orchestrator = Literal["compose", "swarm"]

_RECORD = "deploy/deployment.json"
_DOCKERFILE = "deploy/image/deploy/Dockerfile"
_FILE_NAMES = {"compose": "docker-compose.yml", "swarm": "stack.yml"}
_STOP = {"compose": "docker compose down", "swarm": "docker stack rm viewfuse"}
_EXPORTS = "deploy/exports.json"
_IN_VOLUMES = (
    "Each server has a volume on its node, without what the site's own state folder holds. Give "
    "its label to one node only: it can move to another only with --shared-state."
)
_HEADING = "Written by `viewfuse deploy`, which overwrites it. Put changes in a second file."


class Deployment(BaseModel):
    """The options of the last `viewfuse deploy`, kept to rewrite its files after a change."""

    version: Literal[1] = 1
    orchestrator: Orchestrator = "compose"
    without: list[CameraId] = []
    shared_state: Path | None = None
    """Under Swarm, the folder on shared storage that has a folder for each server."""


class _Export(BaseModel):
    address: str | None
    fingerprint: str


class _Exports(BaseModel):
    """What each exported edge was given, by SCENE/CAMERA, to detect an outdated copy."""

    version: Literal[1] = 1
    edges: dict[str, _Export] = {}


_Record = TypeVar("_Record", bound=BaseModel)


def last_deployment(site: Site) -> Deployment | None:
    return _read(Deployment, site.folder / _RECORD)


def _read(record: type[_Record], path: Path) -> _Record | None:
    try:
        return record.model_validate_json(path.read_bytes()) if path.exists() else None
    except ValidationError:
        raise InputError(f"{path} is damaged. Delete it, and run `viewfuse deploy`.") from None


def refresh(site: Site) -> list[str]:
    """Bring a deployed site's files up to date. Returns what the user must still do."""
    try:
        lines = []
        if deployment := last_deployment(site):
            changed, steps, _ = _write_containers(site, deployment)
            if changed:
                lines = ["The containers do not have this change until you run:", *steps]
            lines += [f"warning: {line}" for line in unreachable_targets(site).values()]
        return lines + _outdated_exports(site)
    except InputError as error:
        raise InputError(
            f"The change is stored, but the containers do not have it yet. {error}\n"
            f"Then run: viewfuse deploy {shlex.quote(str(site.folder))}"
        ) from None


def write_containers(site: Site, deployment: Deployment) -> list[str]:
    """Write the Compose or Swarm files. Returns the lines to print."""
    before = last_deployment(site)
    _, steps, notes = _write_containers(site, deployment)
    path = site.folder / _FILE_NAMES[deployment.orchestrator]
    lines = [f"Wrote {path}. To start it, or to apply a change:", *steps]
    if before and before.orchestrator != deployment.orchestrator:
        lines.append(f"Before that, stop the earlier containers: {_STOP[before.orchestrator]}")
    if (
        before
        and before.orchestrator == "swarm"
        and _state_place(before) != _state_place(deployment)
    ):
        lines.append(
            f"warning: what the servers stored stays in {_state_place(before)}. Unless this folder "
            "was just restored, take that along: make a backup while the earlier stack runs, "
            "restore it, and deploy that folder."
        )
    lines += notes
    lines.append(f"Set where alerts go in {site.folder / 'alertmanager' / 'alertmanager.yml'}.")
    lines += _outdated_exports(site)
    return lines + [f"warning: {line}" for line in unreachable_targets(site).values()]


def unreachable_targets(site: Site) -> dict[str, str]:
    """The targets that this machine reaches but the site's containers do not, each with why."""
    targets = site.read_config().notifications.targets if last_deployment(site) else {}
    return {
        name: f'"{name}" is on loopback, which in a container is not this machine. '
        "Give it an address on the network."
        for name, target in targets.items()
        if is_loopback(_host_of(site, target))
    }


def is_in_swarm(site: Site) -> bool:
    """Whether the servers' state is not in the site's folder, but where Swarm runs them."""
    deployment = last_deployment(site)
    return deployment is not None and deployment.orchestrator == "swarm"


def _state_place(deployment: Deployment) -> str:
    if deployment.orchestrator == "compose":
        return "the site's folder"
    return str(deployment.shared_state or "their volumes")


def _write_containers(site: Site, deployment: Deployment) -> tuple[bool, list[str], list[str]]:
    """Returns whether any service changed, the commands that apply that, and where state lies."""
    config, folder = site.read_config(), site.folder
    if not site.server_key.exists():
        raise InputError(f"{folder} has no server key. For an exported edge, add --for systemd.")
    path = folder / _FILE_NAMES[deployment.orchestrator]
    earlier = path.read_bytes() if path.exists() else None
    if earlier is not None and _HEADING.encode() not in earlier:
        raise InputError(f"{path} was not written by viewfuse. Move it away first.")
    site.keep_out_of_git()
    context = build_context()
    image = image_tag(context)
    stack = ServiceStack(site, config, image, deployment.without)
    if deployment.orchestrator == "compose":
        # What Compose cannot run is refused before anything that running edges read is written.
        document = compose.compose_document(stack)
        _write_mounted(stack, context, [compose.server_address(stack, c) for c in stack.edges])
        compose.label_monitors(site, document)
        for writable in compose.writable_folders(stack):
            make_folder(writable, private=True)
        steps, notes = ["docker compose up -d --remove-orphans"], []
    else:
        swarm.check_site(stack)
        shared = deployment.shared_state
        notes = swarm.fill_shared_state(stack, shared) if shared else [_IN_VOLUMES]
        _write_mounted(stack, context, [stack.servers[stack.server_of(c)] for c in stack.edges])
        document = swarm.stack_document(stack, shared)
        steps = [
            f"docker build -t {image} --build-arg WEIGHTS={stack.weights} -f {_DOCKERFILE} "
            "deploy/image  # on each node",
            *(f"docker node update --label-add {x}=true NODE" for x in swarm.node_labels(stack)),
            f"docker stack deploy --prune --resolve-image never -c {path.name} {swarm.STACK}",
            "docker swarm update --dispatcher-heartbeat 2s  # to notice a lost node sooner",
        ]
    files = {path.name: as_yaml(document, _HEADING), _RECORD: deployment.model_dump_json().encode()}
    write_tree(folder, files, private=False)
    steps = _indented([f"cd {shlex.quote(str(folder))}", *steps])
    return files[path.name] != earlier, steps, notes


def write_for_own_prometheus(site: Site) -> list[str]:
    config, folder = site.read_config(), site.folder / "deploy" / "own-prometheus"
    write_tree(folder, files_to_merge(config), private=False)
    lines = [
        f"Wrote to {folder}:",
        "  scrape-job.yml      add it to prometheus.yml",
        f"  {RULES}  name it under `rule_files` there",
        "  route.yml           add it to alertmanager.yml",
        f"  {DASHBOARD}        import it into Grafana",
    ]
    if any(is_loopback(server.metrics_bind) for server in config.servers.values()):
        lines.append(
            "For a Prometheus elsewhere, set `metrics_bind` and `address` in viewfuse.yml."
        )
    return lines


def write_unit(site: Site) -> list[str]:
    config = site.read_config()
    name = unit_name(site, config)
    path = site.folder / "deploy" / f"{name}.service"
    write_tree(path.parent, {path.name: unit_text(site, config, name).encode()}, private=False)
    for earlier in set(path.parent.glob("viewfuse*.service")) - {path}:
        earlier.unlink()
    steps = [
        f"sudo cp {shlex.quote(str(path))} {INSTALLED_UNITS}/",
        "sudo systemctl daemon-reload",
        f"sudo systemctl enable {name}",
        # Starting does nothing to a unit that runs already.
        f"sudo systemctl restart {name}",
    ]
    return [
        f"Wrote {path}. To start it or apply a change, and to start it at boot:",
        *_indented(steps),
    ]


def export_edge(site: Site, camera: CameraId, out: Path, address: str | None) -> None:
    config = site.read_config()
    config.camera(*camera)
    files = edge_files(site, config, camera, address or _remote_address(config, camera))
    earlier = Site(out)
    is_export = earlier.camera_key(camera).exists() and not earlier.server_key.exists()
    if out.exists() and not is_export and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists, and is no export of {camera}. Name another with --out.")
    write_tree(out, files, private=True)
    prune(out / "secrets", {Path(name).name: b"" for name in files if name.startswith("secrets/")})
    _date_secret(site, config, camera, out)
    earlier.keep_out_of_git()
    exports = _read(_Exports, site.folder / _EXPORTS) or _Exports()
    exports.edges[str(camera)] = _export(site, config, camera, address)
    write_tree(site.folder, {_EXPORTS: exports.model_dump_json().encode()}, private=False)


def _export(site: Site, config: SiteConfig, camera: CameraId, address: str | None) -> _Export:
    host = address or config.servers[config.scenes[camera.scene].server].address
    files = edge_files(site, config, camera, host)
    return _Export(address=address, fingerprint=fingerprint(site, repr(files).encode()))


def _outdated_exports(site: Site) -> list[str]:
    config, exports = site.read_config(), _read(_Exports, site.folder / _EXPORTS) or _Exports()
    return [
        f"The exported edge of {camera} has earlier settings. `viewfuse export` it again, and "
        "copy it to its machine."
        for camera in config.cameras()
        if (given := exports.edges.get(str(camera)))
        and given != _export(site, config, camera, given.address)
    ]


def _remote_address(config: SiteConfig, camera: CameraId) -> str:
    name = config.scenes[camera.scene].server
    server = config.servers[name]
    if is_loopback(server.address) or is_loopback(server.link_bind):
        raise InputError(
            f'Server "{name}" can only be reached from its own machine. In viewfuse.yml, set its '
            "`address` to one that the edge can reach and its `link_bind` to 0.0.0.0, and restart "
            "it. If the edge comes through a tunnel, give the tunnel's end with --address."
        )
    return server.address


def _write_mounted(stack: ServiceStack, context: Tree, addresses: Sequence[str]) -> None:
    """What the services read: the image's sources, each edge's folder and the monitors' config."""
    folder = stack.site.folder
    edges: dict[str, bytes] = {}
    for camera, address in zip(stack.edges, addresses, strict=True):
        edges |= under(str(camera), edge_files(stack.site, stack.config, camera, address))
    prometheus = prometheus_files(stack.config, stack.scrape_targets)
    make_folder(folder / "deploy", private=False)
    for name, tree in (("image", context), ("edges", edges), ("prometheus", prometheus)):
        write_tree(folder / "deploy" / name, tree, private=name == "edges")
        prune(folder / "deploy" / name, tree)
    for camera in stack.edges:
        _date_secret(stack.site, stack.config, camera, folder / "deploy" / "edges" / str(camera))
    if not (folder / "alertmanager" / "alertmanager.yml").exists():
        receivers = {"alertmanager.yml": project_file(ALERTMANAGER).read_bytes()}
        write_tree(folder / "alertmanager", receivers, private=True)


def _date_secret(site: Site, config: SiteConfig, camera: CameraId, copy: Path) -> None:
    """An edge retries a refused login when its password is stored anew, even the same one."""
    if secret := config.camera(*camera).secret:
        stored_ns = site.secret_path(secret).stat().st_mtime_ns
        os.utime(Site(copy).secret_path(secret), ns=(stored_ns, stored_ns))


def _host_of(site: Site, target: Target) -> str:
    if isinstance(target, MqttConfig):
        return target.host
    try:
        if isinstance(target, AppriseConfig):
            return urlsplit(site.read_secret(target.url_secret)).hostname or ""
        url = site.read_secret(target.url_secret) if target.url_secret else target.url
        return urlsplit(url or "").hostname or ""
    except (InputError, ValueError):  # The server and `notify test` name a missing or bad address.
        return ""


def _indented(commands: Sequence[str]) -> list[str]:
    return [f"  {command}" for command in commands]


INSTALLED_UNITS = Path("/etc/systemd/system")


def unit_name(site: Site, config: SiteConfig) -> str:
    """The name under which this folder is installed already, else one that replaces no other."""
    folder = str(site.folder.resolve())
    for path in sorted(INSTALLED_UNITS.glob("viewfuse*.service")):
        with suppress(OSError):
            if f"\nReadWritePaths={_quoted(folder)}\n".encode() in path.read_bytes():
                return path.stem
    words = ["viewfuse"]
    if not site.server_key.exists():
        words += [word for camera in config.cameras() for word in camera]
    name = "-".join(words)
    # The cameras a-b/c and a/b-c would have one name.
    if "-" in "".join(words) or (INSTALLED_UNITS / f"{name}.service").exists():
        name += f"-{hashlib.sha256(folder.encode()).hexdigest()[:6]}"
    return name


def unit_text(site: Site, config: SiteConfig, name: str) -> str:
    folder = site.folder.resolve()
    role = ["up", str(folder)]
    if not site.server_key.exists():
        if len(config.cameras()) != 1:
            raise InputError(f"There is no {site.server_key}. Restore it from a backup.")
        role = ["edge", str(folder), *map(str, config.cameras())]
    command = [sys.executable, "-P", "-m", "viewfuse", *role]
    settings = {
        "Description": name,
        # systemd gives this folder to the unit's user, so two units cannot share it.
        "CacheDirectory": name,
        "User": str(folder.stat().st_uid),
        "ExecStart": " ".join(_quoted(word).replace("$", "$$") for word in command),
        "ReadWritePaths": _quoted(str(folder)),
    }
    template = project_file("deploy/viewfuse.service").read_text()
    template = template.replace("%C/viewfuse", f"%C/{name}")
    return re.sub(
        rf"(?m)^({'|'.join(settings)})=.*",
        lambda line: f"{line[1]}={settings[line[1]]}",
        template[template.index("[Unit]") :],
    )


def _quoted(word: str) -> str:
    if not word.isprintable():
        raise InputError("A unit cannot name a path with control characters. Rename the folder.")
    escaped = re.sub(r'(["\\])', r"\\\1", word).replace("%", "%%")
    return word if re.fullmatch(r"[\w/.-]+", word) else f'"{escaped}"'
