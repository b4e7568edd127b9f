"""`viewfuse deploy` and `viewfuse export`."""

import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from common.errors import InputError
from viewfuse.cli.site_options import OneCamera, SiteFolder


class Target(StrEnum):
    compose = "compose"
    swarm = "swarm"
    systemd = "systemd"
    prometheus = "prometheus"


def deploy(
    folder: SiteFolder,
    target: Annotated[
        Target | None,
        typer.Option(
            "--for",
            case_sensitive=False,
            help="What will run it; prometheus writes only what your own Prometheus needs.",
            show_default="compose",
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SCENE/CAMERA", help="Leave out an edge that runs elsewhere."),
    ] = None,
) -> None:
    """Write what runs a site for good: a Compose file, a Swarm stack or a systemd unit.

    A stack has an edge for each camera, the fusion servers, Prometheus and Alertmanager. Run this
    again after editing viewfuse.yml; with no option, it writes the same stack as last time.

    Examples:
      viewfuse deploy site && cd site && docker compose up -d --remove-orphans
      viewfuse deploy site --without gate/north
      viewfuse deploy site --for systemd && viewfuse deploy site --for prometheus
    """
    from common.config.folder import CameraId, Site
    from viewfuse.deployment import compose, write

    site = Site(folder)
    config = site.read_config()
    if target in (Target.systemd, Target.prometheus):
        if without:
            raise InputError("--without leaves an edge out of a stack. Drop it, or drop --for.")
        writer = write.write_unit if target is Target.systemd else write.write_for_own_prometheus
        print(*writer(site), sep="\n")
        return
    deployment = write.last_deployment(site) or write.Deployment()
    if target or without:
        deployment.without = [CameraId.parse(text) for text in without or ()]
        for camera in deployment.without:
            config.camera(*camera)
    if target:
        deployment.orchestrator = "swarm" if target is Target.swarm else "compose"
    print(*write.write_containers(site, deployment), sep="\n")
    if deployment.orchestrator == "compose":
        for warning in compose.engine_warnings():
            print(warning, file=sys.stderr)


def export(
    folder: SiteFolder,
    camera: OneCamera,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to write.", show_default="SCENE-CAMERA"),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST", help="Where the edge reaches the server, if not as configured."
        ),
    ] = None,
) -> None:
    """Write what one edge on another machine needs, and nothing else.

    That is the server's address and public key, the edge's own key, and its camera's address and
    password.

    Examples:
      viewfuse export site gate/north && scp -rp gate-north gatehouse:
    """
    from pydantic import ValidationError

    from common.config.folder import CameraId, Site
    from common.config.site import ServerConfig
    from viewfuse.deployment.write import export_edge

    which = CameraId.parse(camera)
    try:
        ServerConfig.model_validate({"address": address})
    except ValidationError:
        raise InputError("--address takes a host name or an IP address, with no port.") from None
    out = out or Path(f"{which.scene}-{which.camera}")
    export_edge(Site(folder), which, out, address)
    print(f"Wrote {out}, which holds secrets. Move it to the edge's machine, and run there:")
    print(f"  viewfuse edge {shlex.quote(out.resolve().name)} {which}")
