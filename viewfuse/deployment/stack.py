"""What Compose and Swarm deployments share: the services, and the files that each one reads."""

import hashlib
import hmac
import ipaddress
import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from common.config.folder import CameraId, Site
from common.config.site import SceneConfig, ServerConfig, SiteConfig, endpoint
from common.config.sources import Cut, is_address, parse_cut
from common.link.sockets import public_key_path, read_key
from edge_node.sources.network import read_certificate
from edge_node.sources.replay import open_takes, take_seconds
from viewfuse.deployment.tree import as_yaml, project_file, project_yaml

Service = dict[str, Any]
Key = TypeVar("Key")

SITE_IN_CONTAINER = "/site"
# Edges parse what cameras send, so they are kept away from Alertmanager, which needs no login.
EDGES, MONITORING = "edges", "monitoring"

_LONGEST_NAME = 40  # Swarm puts the stack's name before it, and allows 63 in all.
_DEMO_ONLY = ("depends_on", "environment", "restart", "volumes", "pull_policy")


class ServiceStack:
    """A site's services. They are copies of the demo's, for its health checks and confinement."""

    def __init__(
        self, site: Site, config: SiteConfig, image: str, without: Collection[CameraId]
    ) -> None:
        self.site, self.config = site, config
        self.servers = _service_names({name: f"fusion-{name}" for name in config.servers})
        self.edges = _service_names(
            {each: f"edge-{each}" for each in config.cameras() if each not in without}
        )
        self._image = f"${{VIEWFUSE_IMAGE:-{image}}}"
        self._demo = project_yaml("docker-compose.yml")["services"]

    @property
    def build(self) -> Service:
        demo = self._demo["prepare"]["build"]
        args = demo["args"] | {"WEIGHTS": f"${{WEIGHTS:-{self.weights}}}"}
        return dict(demo, context="./deploy/image", args=args)

    @property
    def weights(self) -> str:
        """Whether the image's build may go on without the appearance detector's weights."""
        needed = any("appearance" in scene.detectors for scene in self.config.scenes.values())
        return "required" if needed else "optional"

    @property
    def scrape_targets(self) -> dict[str, str]:
        return {
            name: endpoint(service, self.config.servers[name].metrics_port)
            for name, service in self.servers.items()
        }

    def fusion(self, name: str) -> Service:
        service = self._demo_service("fusion")
        check, port = service["healthcheck"], self.config.servers[name].metrics_port
        test = [
            word.replace(f":{ServerConfig().metrics_port}/", f":{port}/") for word in check["test"]
        ]
        return service | {
            "image": self._image,
            "command": [
                "viewfuse",
                "fusion",
                SITE_IN_CONTAINER,
                f"--server={name}",
                "--bind=0.0.0.0",
            ],
            "healthcheck": check | {"test": test},
            "networks": [EDGES, MONITORING],
        }

    def edge(self, camera: CameraId) -> Service:
        paths = dict.fromkeys(cut.path for cut in recordings(self.site, self.config, camera))
        return self._demo_service("edge-1") | {
            "image": self._image,
            "command": ["viewfuse", "edge", SITE_IN_CONTAINER, str(camera)],
            "networks": [EDGES],
            "volumes": [bind(path, path) for path in paths],
        }

    def monitor(self, name: str) -> Service:
        return self._demo_service(name) | {"networks": [MONITORING]}

    def server_of(self, camera: CameraId) -> str:
        return self.config.scenes[camera.scene].server

    def needs_host_network(self, camera: CameraId) -> bool:
        """A container's own network has no way to the host's loopback, nor back in for UDP."""
        settings = self.config.camera(*camera)
        return is_address(settings.source[0]) and (
            settings.transport == "udp" or is_loopback(urlsplit(settings.source[0]).hostname or "")
        )

    def _demo_service(self, name: str) -> Service:
        return {key: value for key, value in self._demo[name].items() if key not in _DEMO_ONLY}


def listeners(server: ServerConfig) -> dict[str, tuple[str, int]]:
    return {
        "link": (server.link_bind, server.link_port),
        "metrics": (server.metrics_bind, server.metrics_port),
        "console": (server.console_bind, server.console_port),
    }


def bind(source: str | Path, target: str | Path, *, read_only: bool = True) -> Service:
    return {
        "type": "bind",
        "source": literal(str(source)),
        "target": literal(str(target)),
        "read_only": read_only,
    }


def fingerprint(site: Site, content: bytes) -> str:
    """A keyed digest: a plain one would let anyone who sees it guess a password."""
    return hmac.new(read_key(site.server_key), content, "sha256").hexdigest()[:16]


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def literal(text: str) -> str:
    """Compose would expand a `$`."""
    return text.replace("$", "$$")


def _service_names(wanted: Mapping[Key, str]) -> dict[Key, str]:
    """Host names, with a digest added where two would come out the same."""
    plain = {
        key: re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") for key, name in wanted.items()
    }
    uses = Counter(plain.values())
    for key, name in plain.items():
        if uses[name] > 1 or len(name) > _LONGEST_NAME:
            digest = hashlib.sha256(wanted[key].encode()).hexdigest()[:8]
            plain[key] = f"{name[: _LONGEST_NAME - 9]}-{digest}"
    return plain


_CERTIFICATE = "camera.pem"
_HEADING = "One edge of a viewfuse site. Change the site's own viewfuse.yml, not this copy."


def edge_files(site: Site, config: SiteConfig, camera: CameraId, address: str) -> dict[str, bytes]:
    """`address` is the host at which this edge reaches its fusion server."""
    settings, scene = config.camera(*camera), config.scenes[camera.scene]
    keys = (public_key_path(site.server_key), site.camera_key(camera))
    files = {relative(site, key): read_key(key) + b"\n" for key in keys}
    # Masks reach an edge over the link.
    own = settings.model_dump(
        mode="json", exclude_defaults=True, exclude={"display_name", "masks", "privacy_masks"}
    )
    for name in settings.secret_names:
        files[relative(site, site.secret_path(name))] = f"{site.read_secret(name)}\n".encode()
    if settings.certificate:
        files[_CERTIFICATE] = read_certificate(site.folder / settings.certificate).encode()
        own["certificate"] = _CERTIFICATE
    cut_down: dict[str, Any] = {"server": scene.server, "cameras": {camera.camera: own}}
    if not settings.is_live:
        own["source"] = [str(cut) for cut in recordings(site, config, camera)]
        cut_down |= {"wait_s": scene.wait_s, "replay": _replay(site, scene)}
    server = {"address": address, "link_port": config.servers[scene.server].link_port}
    document = {"version": 1, "servers": {scene.server: server}, "scenes": {camera.scene: cut_down}}
    return files | {relative(site, site.config_path): as_yaml(document, _HEADING)}


def recordings(site: Site, config: SiteConfig, camera: CameraId) -> list[Cut]:
    """What a camera replays, by absolute path."""
    settings = config.camera(*camera)
    sources = () if settings.is_live else settings.source
    cuts = (parse_cut(source, site.folder) for source in sources)
    return [Cut(cut.path.resolve(), cut.first, cut.last) for cut in cuts]


def relative(site: Site, path: Path) -> str:
    return path.relative_to(site.folder).as_posix()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _replay(site: Site, scene: SceneConfig) -> dict[str, Any]:
    """With the takes' lengths, which this edge cannot read off the other views."""
    replayed = [camera.source for camera in scene.cameras.values() if not camera.is_live]
    seconds = scene.replay.take_seconds or take_seconds(
        [open_takes(sources, site.folder, scene.replay.fps) for sources in replayed]
    )
    return scene.replay.model_dump(exclude_defaults=True) | {"take_seconds": list(seconds)}


DASHBOARD = "grafana.json"
RULES = "viewfuse.rules.yml"
ALERTMANAGER = "deploy/alertmanager/alertmanager.yml"


def prometheus_files(config: SiteConfig, targets: Mapping[str, str]) -> dict[str, bytes]:
    """For a Prometheus of the site's own. `targets` holds each server's HOST:PORT."""
    return {"prometheus.yml": as_yaml(_prometheus_config(config, targets)), RULES: _rules()}


def files_to_merge(config: SiteConfig) -> dict[str, bytes]:
    """For those who run Prometheus and Alertmanager already."""
    targets = {
        name: server.reached_at(server.metrics_bind, server.metrics_port)
        for name, server in config.servers.items()
    }
    jobs = {"scrape_configs": _prometheus_config(config, targets)["scrape_configs"]}
    routes = project_yaml(ALERTMANAGER)["route"]["routes"]
    for route in routes:
        del route["receiver"]
    return {
        "scrape-job.yml": as_yaml(jobs, "Add this job to your prometheus.yml. Keep its name."),
        RULES: _rules(),
        DASHBOARD: project_file("deploy/grafana/viewfuse.json").read_bytes(),
        "route.yml": as_yaml(
            {"routes": routes},
            "Put this first among the `routes` of your alertmanager.yml's top `route`.\n"
            "It sends to that route's receiver, unless you give it a `receiver` of its own.",
        ),
    }


def _prometheus_config(config: SiteConfig, targets: Mapping[str, str]) -> dict[str, Any]:
    document = project_yaml("deploy/prometheus/prometheus.yml")
    document["scrape_configs"][0]["static_configs"] = [
        {"targets": [target], "labels": {"server": name}} for name, target in targets.items()
    ]
    document["scrape_configs"][0]["scrape_interval"] = _scrape_interval(config)
    return document


def _scrape_interval(config: SiteConfig) -> str:
    """A scrape takes time from scoring for each camera, so large servers are scraped less often."""
    cameras = Counter(config.scenes[camera.scene].server for camera in config.cameras())
    most = max(cameras.values(), default=0)
    return "5s" if most <= 200 else "15s"


def _rules() -> bytes:
    return project_file(f"deploy/prometheus/{RULES}").read_bytes()
