"""Arguments, options and output that the commands for sites share."""

import getpass
import shlex
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from common.config.folder import CameraId, Site, read_password
from common.config.site import DEFAULT_SERVER, ServerConfig, SiteConfig
from common.errors import InputError
from common.runtime.files import typed_path
from common.text import listed

SiteFolder = Annotated[Path, typer.Argument(metavar="SITE", help="The site's folder.")]
OneCamera = Annotated[
    str, typer.Argument(metavar="SCENE/CAMERA", help="The camera, as plaza/north.")
]
NewCameras = Annotated[
    list[str],
    typer.Argument(
        metavar="SCENE/CAMERA=SOURCE...",
        help="A source is an RTSP or HTTP address, a video, a frame folder or a local camera.",
    ),
]
PasswordFile = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A file with the cameras' password. Without it, you are asked."
    ),
]
Models = Annotated[
    list[str] | None,
    typer.Option(
        "--model", metavar="SCENE=MODEL", help="Watch a scene with a model from `viewfuse train`."
    ),
]
ServerName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The server, if the site has several.")
]
LinkPort = Annotated[int, typer.Option(min=1, max=65535, help="The port that edges connect to.")]
MetricsPort = Annotated[int, typer.Option(min=1, max=65535, help="The port for Prometheus.")]
ConsolePort = Annotated[int, typer.Option(min=1, max=65535, help="The web console's port.")]


def server_config(**settings: object) -> ServerConfig:
    try:
        return ServerConfig.model_validate(settings)
    except ValidationError:
        raise InputError("--address takes a host name or an IP address, with no port.") from None


def report_change(site: Site, text: str) -> None:
    """Print what changed, and update the site's deployment files."""
    from viewfuse.deployment.write import refresh

    print(text)
    for line in refresh(site):
        print(line)


def report_new_site(site: Site) -> None:
    """Make its first login, and say how to go on."""
    from fusion_server.console.access.logins import make_first_login
    from fusion_server.console.access.users import FIRST_USER

    config = site.read_config()
    print(f"Wrote {site.config_path}, with {', '.join(map(str, config.cameras()))}.")
    scene = next(iter(config.scenes.values()))
    detectors = scene.detectors
    print(f"Detectors: {listed(detectors)}.")
    print(f"Time zone: {scene.time_zone or 'unknown. Set `time_zone` for each scene'}.")
    if "appearance" in detectors:
        print("Edges download 88 MB of weights at their first start, or now: viewfuse weights")
    print(f"Start watching with: viewfuse up {shlex.quote(str(site.folder))}")
    if path := make_first_login(site):
        link = config.servers[DEFAULT_SERVER].console_link
        print(f"Then log in at {link} as {FIRST_USER}; the password is in {path}")
        print("That file is deleted at the first login, so keep the password or change it.")


def audit_cameras(site: Site, config: SiteConfig, action: str, cameras: Iterable[CameraId]) -> None:
    from viewfuse.site.access import record_command

    for camera in cameras:
        server = config.scenes[camera.scene].server
        record_command(site, server, action, str(camera), camera.scene)


def password_asker(password_file: Path | None) -> Callable[[str], str]:

    def ask(login: str) -> str:
        if password_file:
            return read_password(password_file)
        if sys.stdin.isatty() and (password := getpass.getpass(f"Password for {login}: ")):
            return password
        raise InputError(f"{login} needs a password. Give it with --password-file.")

    return ask


def parse_models(given: Sequence[str] | None) -> list[tuple[str, Path]]:
    models = []
    for text in given or ():
        scene, _, path = text.partition("=")
        if not path:
            raise InputError(f"--model {text} names no scene. Write it as --model SCENE=MODEL.")
        models.append((scene, typed_path(path)))
    return models
