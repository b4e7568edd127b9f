"""`viewfuse camera import`: cameras from a Frigate or go2rtc config, or from a device by ONVIF."""

import getpass
import os
import re
import sys
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

import typer

from common.config.folder import CameraId, Site
from common.config.site import ServerConfig
from common.config.sources import needs_password, without_tokens
from common.errors import InputError
from common.runtime.files import typed_path
from common.settings import check_name
from viewfuse.cli.site_options import (
    PasswordFile,
    ServerName,
    SiteFolder,
    audit_cameras,
    password_asker,
    report_change,
    report_new_site,
)

if TYPE_CHECKING:
    from viewfuse.site.editing import NewCamera
    from viewfuse.site.frigate import FoundCamera


def import_cameras(
    folder: SiteFolder,
    origin: Annotated[
        str,
        typer.Argument(
            metavar="FILE|onvif://USER@HOST",
            help="Frigate's config.yml, a go2rtc.yaml, or a camera or recorder to ask by ONVIF.",
        ),
    ],
    scene: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Put them all in this scene, not each in its own."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Take only this camera. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only show what would be added.")
    ] = False,
    restream: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Watch through go2rtc there, not directly."),
    ] = None,
    env_file: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A .env file or a secrets folder with the variables."),
    ] = None,
    detect_size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="The size that masks in pixels refer to, if unstated."),
    ] = None,
    password_file: PasswordFile = None,
    server: ServerName = None,
) -> None:
    """Add the cameras of Frigate, go2rtc or an ONVIF device, with their sub-streams and masks.

    It makes the site if there is none, and skips cameras that the site has already.

    Examples:
      viewfuse camera import site frigate/config.yml --env-file frigate/.env --dry-run
      viewfuse camera import site go2rtc.yaml --scene hall --only door --only stage
      viewfuse camera import site onvif://admin@192.0.2.10:8000
    """
    from viewfuse.site.editing import add_cameras, init_site

    try:
        scene = scene and check_name(scene)
    except ValueError as error:
        raise InputError(f"--scene: {error}.") from None
    if origin.lower().startswith("onvif://"):
        found = _from_device(origin, password_file, dry_run)
        found = [each for each in found if each.name in _chosen([c.name for c in found], only)]
    else:
        found = _from_file(origin, only, env_file, restream, detect_size)
    site = Site(folder)
    is_new = not site.config_path.exists()
    existing = {} if is_new else {id: c.source[0] for id, c in site.read_config().cameras().items()}
    new = _plan(found, existing, scene)
    if not any(each.source for each in found):
        raise InputError("None of these cameras can be watched, so nothing was changed.")
    if dry_run or not new:
        print(f"Nothing was changed. {len(new)} of {len(found)} would be added.")
        return
    ask = password_asker(password_file)
    if is_new:
        init_site(site, new, ask, ServerConfig())
        report_new_site(site)
        return
    add_cameras(site, new, ask, server=server)
    audit_cameras(site, site.read_config(), "added a camera", [camera.id for camera in new])
    report_change(site, f"Added {len(new)} of {len(found)}.")


def _plan(
    found: list["FoundCamera"], existing: dict[CameraId, str], scene: str | None
) -> list["NewCamera"]:
    """Print what becomes of each camera, and return those to add."""
    from viewfuse.site.editing import NewCamera

    owners = {source: id for id, source in existing.items()}
    new: dict[CameraId, NewCamera] = {}
    for each in found:
        name = _plain_name(each.name)
        id, shown = CameraId(scene or name, name), without_tokens(each.source)
        if not each.source:
            print(f"skipped {name}: {' '.join(each.notes)}")
        # Where the path is a secret, equal addresses are different streams.
        elif each.source in owners and "/{password}" not in shown:
            print(f"skipped {name}: The site has this stream as {owners[each.source]}.")
        elif id in existing:
            print(f"skipped {name}: The site has a camera {id}.")
        else:
            number = 1
            while id in new or id in existing:
                number += 1
                id = CameraId(scene or f"{name}-{number}", f"{name}-{number}")
            title = each.display_name or ("" if id.camera == each.name else each.name)
            title = "".join(filter(str.isprintable, " ".join(title.split())))[:60]
            camera = NewCamera(id, each.source, each.password, title, each.masks)
            new[id], owners[each.source] = camera, id
            print(f"{id}  {shown}" + (f"  masks: {len(each.masks)}" if each.masks else ""))
            for note in each.notes:
                print(f"  {note}")
    return list(new.values())


def _plain_name(name: str) -> str:
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)
    )
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", letters).strip("_.-")[:58] or "camera"


def _chosen(names: list[str], only: list[str] | None) -> list[str]:
    if unknown := set(only or ()) - set(names):
        raise InputError(f'There is no camera "{min(unknown)}". There are: {", ".join(names)}.')
    return [name for name in names if not only or name in only]


def _from_file(
    origin: str, only: list[str] | None, env: Path | None, restream: str | None, size: str | None
) -> list["FoundCamera"]:
    from viewfuse.site.frigate import ForeignConfig, read_variables

    if not (path := typed_path(origin)).is_file():
        # It is not repeated: it may be an address with a password.
        raise InputError("That is no file. To ask a device, write it as onvif://USER@HOST.")
    if not (pixels := re.fullmatch(r"([1-9]\d{1,4})[xX×]([1-9]\d{1,4})", size or "")) and size:
        raise InputError("Write --detect-size as WIDTHxHEIGHT, like 1280x720.")
    if restream and not re.fullmatch(r"[\w.:\[\]-]+", restream):
        raise InputError("Write --restream as HOST or HOST:PORT.")

    def ask(name: str) -> str:
        if sys.stdin.isatty():
            return getpass.getpass(f"The value of {name}: ")
        raise InputError(f"{path} uses {name}, which is not set. Give it with --env-file.")

    variables = {**os.environ, **(read_variables(env) if env else {})}
    detect_size = (float(pixels[1]), float(pixels[2])) if pixels else None
    config = ForeignConfig(path, variables, ask, restream, detect_size)
    return [config.camera(name) for name in _chosen(config.names, only)]


def _from_device(origin: str, password_file: Path | None, lists_all: bool) -> list["FoundCamera"]:
    from viewfuse.site.frigate import FoundCamera
    from viewfuse.site.onvif_streams import ask_streams, best_streams, split_device

    device, password = split_device(origin)
    if password is None and needs_password(device):
        password = password_asker(password_file)(urlsplit(device).netloc)
    streams = ask_streams(device, password)
    best, host = best_streams(streams), _plain_name(str(urlsplit(device).hostname))[:50]
    found = []
    for stream in best:
        name = f"{host}-{stream.channel}" if len(best) > 1 or stream.channel > 1 else host
        others = [s for s in streams if lists_all and s.channel == stream.channel and s != stream]
        notes = [str(stream), *(f"not chosen: {s}, {without_tokens(s.source)}" for s in others)]
        found.append(FoundCamera(name, stream.source, password, notes=notes))
    return found
