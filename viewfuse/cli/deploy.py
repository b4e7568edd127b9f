"""The commands that keep a site running: `deploy`, `export`, `backup` and `restore`."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from common.config.folder import CameraId, Site, load_config
from common.errors import InputError
from viewfuse.cli.site_options import (
    OneCamera,
    SiteFolder,
    server_config,
)

if TYPE_CHECKING:
    from viewfuse.site.backup import BackupSummary


def deploy(
    folder: SiteFolder,
    target: Annotated[
        Literal["compose", "swarm", "systemd", "prometheus"] | None,
        typer.Option(
            "--for",
            case_sensitive=False,
            help="What will run the site. prometheus only writes files for your own Prometheus.",
            show_default="compose",
        ),
    ] = None,
    without: Annotated[
        list[str] | None,
        typer.Option(metavar="SCENE/CAMERA", help="Leave out an edge that runs elsewhere."),
    ] = None,
    shared_state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Under Swarm: keep the servers' state in this folder of a network file system, "
            "so that they can move between nodes.",
        ),
    ] = None,
) -> None:
    """Write a Compose file, a Swarm stack or a systemd unit that runs the site as a service.

    A stack has an edge for each camera, the fusion servers, Prometheus and Alertmanager. Run this
    again after editing viewfuse.yml; with no option, it writes the same stack as last time.

    Examples:
      viewfuse deploy site && cd site && docker compose up -d --remove-orphans
      viewfuse deploy site --without gate/north
      viewfuse deploy site --for swarm --shared-state /mnt/shared/viewfuse
      viewfuse deploy site --for systemd && viewfuse deploy site --for prometheus
    """
    from viewfuse.deployment import compose, write

    site = Site(folder)
    config = site.read_config()
    if shared_state and not (target == "swarm" or (not target and write.is_in_swarm(site))):
        raise InputError("--shared-state is for a Swarm stack. Add --for swarm, or drop it.")
    if target == "systemd" or target == "prometheus":
        if without:
            raise InputError("--without leaves an edge out of a stack. Drop it, or drop --for.")
        writer = write.write_unit if target == "systemd" else write.write_for_own_prometheus
        print(*writer(site), sep="\n")
        return
    deployment = write.last_deployment(site) or write.Deployment()
    if target or without:
        deployment.without = [CameraId.parse(text) for text in without or ()]
        for camera in deployment.without:
            config.camera(*camera)
    if target:
        deployment.orchestrator = target
    # It outlasts `--for swarm`, since a stack without it would start from empty volumes.
    if shared_state or target == "compose":
        deployment.shared_state = shared_state and shared_state.absolute()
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
            metavar="HOST", help="The server's address from there, if not the configured one."
        ),
    ] = None,
) -> None:
    """Write a folder for running one camera's edge on another machine.

    It holds only the server's address and public key, the edge's own key, and its camera's
    address and password.

    Examples:
      viewfuse export site gate/north && scp -rp gate-north gatehouse:
    """

    from viewfuse.deployment.write import export_edge

    which = CameraId.parse(camera)
    server_config(address=address)
    out = out or Path(f"{which.scene}-{which.camera}")
    export_edge(Site(folder), which, out, address)
    print(f"Wrote {out}, which holds secrets. Move it to the edge's machine, and run there:")
    print(f"  viewfuse edge {shlex.quote(out.resolve().name)} {which}")


def backup(
    folder: SiteFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The zip file to write.")],
    replace: Annotated[bool, typer.Option("--replace", help="Replace an earlier backup.")] = False,
    folder_only: Annotated[
        bool,
        typer.Option("--folder-only", help="Under Swarm: leave out what the servers store."),
    ] = False,
) -> None:
    """Save a whole site to one file, also while it runs.

    The file holds the site's keys and passwords, so only its owner can read it.

    Examples:
      viewfuse backup site site.zip
      viewfuse backup site /mnt/backups/site.zip --replace
    """
    from viewfuse.deployment.remote import ServerContainer
    from viewfuse.deployment.write import is_in_swarm
    from viewfuse.site.backup import back_up

    site = Site(folder)
    names = load_config(site).config.servers if is_in_swarm(site) and not folder_only else ()
    servers = {name: ServerContainer(site, name).back_up for name in names}
    with _progress("Backing up") as progress:
        summary = back_up(site, file, replace=replace, progress=progress, servers=servers)
    _report(summary, f"Saved {folder} to {file}", "It holds keys and passwords: keep it private.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `viewfuse backup`.")],
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="A new or empty folder.")],
) -> None:
    """Unpack a backup into a new site folder. Nothing that exists is overwritten.

    Examples:
      viewfuse restore site.zip site
    """
    from viewfuse.deployment.write import is_in_swarm
    from viewfuse.site.backup import restore as unpack

    with _progress("Restoring") as progress:
        summary = unpack(file, Site(folder), progress=progress)
    Site(folder).keep_out_of_git()
    start = "deploy" if is_in_swarm(Site(folder)) else "up"
    _report(summary, f"Restored {folder}", f"Start it with: viewfuse {start} {folder}")


@contextmanager
def _progress(title: str) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import FileSizeColumn, Progress, SpinnerColumn

    console = Console(stderr=True)
    columns = SpinnerColumn(), title, FileSizeColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(title, total=None)
        yield lambda size: bar.advance(task, size)


def _report(summary: "BackupSummary", done: str, advice: str) -> None:
    for warning in summary.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{done}: {summary.files:,} files, {summary.size / 1e6:,.1f} MB. {advice}")
