"""`viewfuse backup` and `viewfuse restore`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.errors import ViewfuseError
from viewfuse.cli.site_options import SiteFolder

if TYPE_CHECKING:
    from viewfuse.site.backup.archive import Summary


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
    from common.config.folder import Site
    from viewfuse.deployment.write import state_in_swarm
    from viewfuse.site.backup.pack import back_up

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
    from common.config.folder import Site
    from viewfuse.site.backup import unpack

    with _progress("Restoring") as progress:
        summary = unpack.restore(file, Site(folder), progress=progress)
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


def _report(summary: "Summary", done: str, advice: str) -> None:
    for warning in summary.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{done}: {summary.files:,} files, {summary.size / 1e6:,.1f} MB. {advice}")
