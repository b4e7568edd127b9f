"""`viewfuse arm`, `viewfuse disarm` and `viewfuse mute`: when events alert people."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from common.config.folder import Site, load_config
from common.errors import InputError
from viewfuse.cli.access import OneServer
from viewfuse.cli.site_options import SiteFolder

if TYPE_CHECKING:
    from viewfuse.site.arming import SiteArming

Scenes = Annotated[
    list[str] | None, typer.Argument(metavar="SCENE...", help="The scenes. Default: all.")
]

_UNITS_S = {
    "second": 1,
    "secs": 1,
    "minute": 60,
    "mins": 60,
    "hour": 3600,
    "hrs": 3600,
    "day": 86_400,
}
_PART = r"(\d{1,9}(?:\.\d+)?) ?([a-z]+) ?"

mute_app = typer.Typer(
    no_args_is_help=True,
    help="""Plan times in which events alert nobody. A running server follows within a second.

    Examples:
      viewfuse mute add site hall --from '2027-03-14 18:00' --until 23:30 --reason Concert
      viewfuse mute list site
    """,
)


def arm(folder: SiteFolder, scenes: Scenes = None, server: OneServer = None) -> None:
    """Let events alert people, until the scene's schedule next changes.

    Examples:
      viewfuse arm site
      viewfuse arm site yard gate
    """
    print(_arming(folder, scenes, server).set_armed(True))


def disarm(folder: SiteFolder, scenes: Scenes = None, server: OneServer = None) -> None:
    """Only store events, until the scene is armed or its schedule next changes.

    A scene that goes blind still alerts.

    Examples:
      viewfuse disarm site yard
    """
    print(_arming(folder, scenes, server).set_armed(False))


@mute_app.command("add")
def add_mute(
    folder: SiteFolder,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for others to read.")],
    scenes: Scenes = None,
    start: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="TIME", help="As 18:30 or '2027-03-14 18:30'. Default: now."
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Its end.")] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="LENGTH", help="In place of --until, as 90m.")
    ] = None,
    server: OneServer = None,
) -> None:
    """Plan a mute of some scenes, or of the site. Times are the scenes' local time.

    Examples:
      viewfuse mute add site --for 2h --reason 'Fire drill'
      viewfuse mute add site hall --from '2027-03-14 18:00' --until 23:30 --reason Concert
    """
    if (until is None) == (length is None):
        raise InputError("Give the mute's end with either --until or --for.")
    length_s = 0.0 if length is None else parse_length(length)
    print(_arming(folder, scenes, server).plan_mute(start, until, length_s, reason))


@mute_app.command("list")
def list_mutes(folder: SiteFolder, server: OneServer = None) -> None:
    """Say whether each scene is armed, and list the mutes that are in force or planned.

    Examples:
      viewfuse mute list site
    """
    print(_arming(folder, (), server).summary())


@mute_app.command("remove")
def remove_mute(
    folder: SiteFolder,
    id: Annotated[str, typer.Argument(metavar="ID", help="As `viewfuse mute list` shows it.")],
    server: OneServer = None,
) -> None:
    """End a mute now, or call off a planned one.

    Examples:
      viewfuse mute remove site 9f2c41d7
    """
    print(_arming(folder, (), server).remove_mute(id))


def parse_length(text: str) -> float:
    """The seconds in `90s`, `5 min` or `1h30m`. A bare number is refused: it names no unit."""
    typed = " ".join(text.lower().split())
    parts = re.findall(_PART, typed) if re.fullmatch(f"(?:{_PART}){{1,4}}", typed) else []
    units_s = [
        next((s for name, s in _UNITS_S.items() if unit == f"{name}s" or name.startswith(unit)), 0)
        for _, unit in parts
    ]
    if not parts or not all(units_s):
        raise InputError("Write a length of time with its unit, as 90s, 5m, 1h30m or 2d.")
    return sum(float(number) * unit_s for (number, _), unit_s in zip(parts, units_s, strict=True))


def _arming(folder: Path, scenes: Sequence[str] | None, server: str | None) -> "SiteArming":
    from viewfuse.deployment.remote import SITE_THERE, on_servers
    from viewfuse.deployment.write import is_in_swarm
    from viewfuse.site.arming import SiteArming

    site, named = Site(folder), scenes or ()
    if not is_in_swarm(site):
        return SiteArming(site, named, server)
    config = load_config(site).config
    if server:
        shares = {config.server_name(server): list(named)}
    else:
        shares = {s: [n for n in named if config.scene(n).server == s] for s in config.servers}
    makers = {s: partial(SiteArming, SITE_THERE, own, s) for s, own in shares.items()}
    return on_servers(site, {s: make for s, make in makers.items() if shares[s] or not named})
