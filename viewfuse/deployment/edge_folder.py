"""A site folder for one edge: what it needs, and nothing of any other camera."""

import ipaddress
from pathlib import Path
from typing import Any

from common.config.folder import CameraId, Site
from common.config.site import SceneConfig, SiteConfig
from common.config.sources import Cut, parse_cut
from common.link.keys import public_key_path, read_key
from edge_node.sources.network import read_certificate
from edge_node.sources.replay import open_takes, take_seconds
from viewfuse.deployment.tree import as_yaml

_CERTIFICATE = "camera.pem"
_HEADING = "One edge of a viewfuse site. Change the site's own viewfuse.yml, not this copy."


def edge_files(site: Site, config: SiteConfig, camera: CameraId, address: str) -> dict[str, bytes]:
    """`address` is the host at which this edge reaches its fusion server."""
    settings, scene = config.camera(*camera), config.scenes[camera.scene]
    keys = (public_key_path(site.server_key), site.camera_key(camera))
    files = {relative(site, key): read_key(key) + b"\n" for key in keys}
    # Masks reach an edge over the link.
    own = settings.model_dump(mode="json", exclude_defaults=True, exclude={"masks"})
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
