"""Arguments, options and output that the commands for sites share."""

import getpass
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from common.config.folder import Site, read_password
from common.config.site import ServerConfig
from common.errors import InputError
from common.runtime.files import typed_path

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
