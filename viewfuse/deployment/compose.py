"""A site on one machine, under Docker Compose."""

import ipaddress
import subprocess
from pathlib import Path
from typing import Any

from common.config.folder import CameraId, Site
from common.config.site import endpoint
from common.config.sources import is_local_camera
from common.errors import InputError
from viewfuse.deployment.stack import (
    EDGES,
    MONITORING,
    SITE_IN_CONTAINER,
    Service,
    ServiceStack,
    bind,
    files_in,
    fingerprint,
    listeners,
    literal,
    relative,
)


def compose_document(stack: ServiceStack) -> dict[str, Any]:
    status = stack.site.folder.stat()
    as_owner = {"user": f"{status.st_uid}:{status.st_gid}"}
    ports = _published_ports(stack)
    ours = {
        service: stack.fusion(name)
        | {"ports": ports[name], "volumes": [bind(".", SITE_IN_CONTAINER, read_only=False)]}
        for name, service in stack.servers.items()
    }
    ours |= {service: _edge(stack, camera) for camera, service in stack.edges.items()}
    services = {name: each | as_owner | {"pull_policy": "never"} for name, each in ours.items()}
    # One service builds the image that all run.
    services[next(iter(services))]["build"] = stack.build
    services["prometheus"] = stack.monitor("prometheus") | {
        "depends_on": list(stack.servers.values()),
        "volumes": [bind("./deploy/prometheus", "/etc/prometheus"), "prometheus:/prometheus"],
    }
    # Its config is the owner's alone, since receivers have passwords.
    services["alertmanager"] = stack.monitor("alertmanager") | as_owner
    services["alertmanager"]["volumes"] = [
        bind("./alertmanager", "/etc/alertmanager"),
        bind("./state/alertmanager", "/alertmanager", read_only=False),
    ]
    return {
        "services": {name: each | {"restart": "unless-stopped"} for name, each in services.items()},
        "networks": {EDGES: {}, MONITORING: {}},
        "volumes": {"prometheus": {}},
    }


def label_monitors(site: Site, document: dict[str, Any]) -> None:
    """Give Prometheus and Alertmanager a digest of their files, which must have been written.

    They read these only at their start, and Compose replaces only services that changed.
    """
    for name, folder in (("prometheus", "deploy/prometheus"), ("alertmanager", "alertmanager")):
        content = b"\0".join(path.read_bytes() for path in files_in(site.folder / folder))
        document["services"][name]["labels"] = {"viewfuse.config": fingerprint(site, content)}


def engine_warnings() -> list[str]:
    """What is unsafe about the Docker Engine of this machine, if one answers."""
    command = ["docker", "version", "--format", "{{.Server.Version}}"]
    try:
        version = subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return []
    major = version.partition(".")[0]
    if not major.isdecimal() or int(major) >= 28:
        return []
    return [
        f"warning: Docker Engine {version} lets machines on the same switch reach ports that are "
        "published on loopback. They could read the metrics and silence alerts, which need no "
        "login. Upgrade to Docker Engine 28 or later."
    ]


def server_address(stack: ServiceStack, camera: CameraId) -> str:
    name = stack.server_of(camera)
    if not stack.needs_host_network(camera):
        return stack.servers[name]
    host = _host_address(stack.config.servers[name].link_bind)
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def writable_folders(stack: ServiceStack) -> list[Path]:
    """The folders to make first: Docker would make them as root, or could not make them."""
    site = stack.site
    folders = [site.state / "alertmanager"]
    for camera in stack.edges:
        for state in _edge_state(site, camera):
            folders += [site.folder / state, site.folder / "deploy/edges" / str(camera) / state]
    return folders


def _edge_state(site: Site, camera: CameraId) -> list[str]:
    """An edge's state folder, and the shared record of refused logins that prevents lockouts."""
    return [relative(site, site.edge_state(camera)), "state/edges/.logins"]


def _edge(stack: ServiceStack, camera: CameraId) -> Service:
    service = stack.edge(camera)
    service["depends_on"] = [stack.servers[stack.server_of(camera)]]
    service["volumes"][:0] = [
        bind(f"./deploy/edges/{camera}", SITE_IN_CONTAINER),
        *(
            bind(f"./{state}", f"{SITE_IN_CONTAINER}/{state}", read_only=False)
            for state in _edge_state(stack.site, camera)
        ),
    ]
    source = stack.config.camera(*camera).source[0]
    if is_local_camera(source):
        if not Path(source).exists():
            raise InputError(
                f"There is no {source} for {camera}. Plug it in, or leave its edge to another "
                f"machine with --without {camera}."
            )
        if ":" in source:
            raise InputError(f"Docker cannot pass on a device with a colon. Rename {source}.")
        service["devices"] = [literal(f"{source}:{source}")]
        service["group_add"] = [str(Path(source).stat().st_gid)]
    elif stack.needs_host_network(camera):
        del service["networks"]
        service["network_mode"] = "host"
    return service


def _published_ports(stack: ServiceStack) -> dict[str, list[str]]:
    """Each server's ports, on the interfaces that the config names."""
    owners: dict[tuple[str, int], str] = {}
    ports: dict[str, list[str]] = {}
    for name, server in stack.config.servers.items():
        for purpose, (host, port) in listeners(server).items():
            place = _host_address(host), port
            if (owner := owners.setdefault(place, name)) != name:
                raise InputError(
                    f'Servers "{owner}" and "{name}" both have port {port}, and Compose runs them '
                    f"on one machine. Give one another {purpose}_port in viewfuse.yml."
                )
            ports.setdefault(name, []).append(f"{endpoint(*place)}:{port}")
    return ports


def _host_address(host: str) -> str:
    try:
        return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
    except ValueError:
        raise InputError(
            f'Docker publishes ports on IP addresses. Put one for "{host}" in viewfuse.yml.'
        ) from None
