"""`viewfuse init`."""

import shlex
from typing import Annotated

import typer

from common.errors import InputError
from viewfuse.cli.site_options import NewCameras, PasswordFile, SiteFolder, password_asker


def init(
    folder: SiteFolder,
    cameras: NewCameras,
    password_file: PasswordFile = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST",
            help="The address at which edges on other machines reach this one. It opens the "
            "link on every interface.",
        ),
    ] = None,
    link_port: Annotated[int, typer.Option(min=1, max=65535, help="For the edges.")] = 5570,
    metrics_port: Annotated[int, typer.Option(min=1, max=65535, help="For Prometheus.")] = 9470,
    console_port: Annotated[int, typer.Option(min=1, max=65535, help="For browsers.")] = 8470,
) -> None:
    """Make a site: its viewfuse.yml, a key for each camera, and its secrets.

    Examples:
      viewfuse init site plaza/north=rtsp://admin@192.0.2.10/stream2
      viewfuse init site --password-file pw hall/a=rtsp://admin@nvr/102 hall/b=rtsp://admin@nvr/202
      viewfuse init site plaza/north=north.mp4 plaza/south=south.mp4
    """
    from pydantic import ValidationError

    from common.config.folder import Site
    from common.config.site import ServerConfig
    from fusion_server.console.access.first_login import make_first_login
    from fusion_server.console.access.users import FIRST_USER
    from viewfuse.site.editing import NewCamera, init_site

    site = Site(folder)
    remote = {"address": address, "link_bind": "0.0.0.0"} if address else {}
    ports = {"link_port": link_port, "metrics_port": metrics_port, "console_port": console_port}
    try:
        server = ServerConfig.model_validate({**remote, **ports})
    except ValidationError:
        raise InputError("--address takes a host name or an IP address, with no port.") from None
    new = [NewCamera.parse(text) for text in cameras]
    init_site(site, new, password_asker(password_file), server)
    print(f"Wrote {site.config_path}, with {', '.join(str(camera.id) for camera in new)}.")
    print(f"Start watching with: viewfuse up {shlex.quote(str(folder))}")
    if path := make_first_login(site):
        print(f"Then log in at {server.console_link} as {FIRST_USER}; the password is in {path}")
        print("That file is deleted at the first login, so keep the password or change it.")
    if address:
        print(
            f"The console answers on this machine only. To open it at {address} too, set "
            f"`console_bind: 0.0.0.0` in {site.config_path}."
        )
