"""The commands that keep a site running: `deploy`, `export`, `backup` and `restore`."""

import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from common.config.folder import CameraId, Site
from common.errors import InputError, ViewfuseError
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
) -> None:
    """Write a Compose file, a Swarm stack or a systemd unit that runs the site as a service.

    A stack has an edge for each camera, the fusion servers, Prometheus and Alertmanager. Run this
    again after editing viewfuse.yml; with no option, it writes the same stack as last time.

    Examples:
      viewfuse deploy site && cd site && docker compose up -d --remove-orphans
      viewfuse deploy site --without gate/north
      viewfuse deploy site --for systemd && viewfuse deploy site --for prometheus
    """
    from viewfuse.deployment import compose, write

    site = Site(folder)
    config = site.read_config()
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
        typer.Option("--folder-only", help="Under Swarm: succeed without the servers' volumes."),
    ] = False,
) -> None:
    """Save a whole site to one file, also while it runs.

    The file holds the site's keys and passwords, so only its owner can read it.

    Examples:
      viewfuse backup site site.zip
      viewfuse backup site /mnt/backups/site.zip --replace
    """
    from viewfuse.deployment.write import state_in_swarm
    from viewfuse.site.backup import back_up

    with _progress("Backing up") as progress:
        summary = back_up(Site(folder), file, replace=replace, progress=progress)
    command = "backup /site /site/state/backup.zip --replace"
    if not folder_only and (elsewhere := state_in_swarm(Site(folder), command)):
        raise ViewfuseError(
            f"{file} has the site's config, keys and passwords, but not what its servers store.\n"
            f"{elsewhere}\nTo save only this folder without this error, add --folder-only."
        )
    _report(summary, f"Saved {folder} to {file}", "It holds keys and passwords: keep it private.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file from `viewfuse backup`.")],
    folder: Annotated[Path, typer.Argument(metavar="SITE", help="A new or empty folder.")],
) -> None:
    """Unpack a backup into a new site folder. Nothing that exists is overwritten.

    Examples:
      viewfuse restore site.zip site
    """
    from viewfuse.site.backup import restore as unpack

    with _progress("Restoring") as progress:
        summary = unpack(file, Site(folder), progress=progress)
    Site(folder).keep_out_of_git()
    _report(summary, f"Restored {folder}", f"Start it with: viewfuse up {folder}")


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
