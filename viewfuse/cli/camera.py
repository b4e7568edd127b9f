"""`viewfuse camera`: changing a site's cameras while it runs."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from common.config.folder import CameraId, Site, read_password
from common.config.site import SiteConfig
from common.errors import InputError
from viewfuse.cli.site_options import (
    NewCameras,
    OneCamera,
    PasswordFile,
    ServerName,
    SiteFolder,
    password_asker,
    report_change,
)

camera_app = typer.Typer(
    no_args_is_help=True,
    help="""Add, remove or change a camera. A running site follows within seconds.

    Examples:
      viewfuse camera add site plaza/west=rtsp://admin@192.0.2.13/stream2
      viewfuse camera remove site plaza/west
    """,
)


@camera_app.command()
def add(
    folder: SiteFolder,
    cameras: NewCameras,
    password_file: PasswordFile = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Give an existing camera this new source.")
    ] = False,
    server: ServerName = None,
) -> None:
    """Add cameras to a new or existing scene. Its other cameras keep watching while these learn.

    Examples:
      viewfuse camera add site plaza/west=rtsp://admin@192.0.2.13/stream2
      viewfuse camera add site --replace plaza/west=rtsp://admin@192.0.2.14/stream2
    """
    from viewfuse.site.editing import NewCamera, add_cameras

    new = [NewCamera.parse(text) for text in cameras]
    if password_file:
        # It counts also where the site already has another password for that login.
        given = read_password(password_file)
        new = [NewCamera(c.id, c.source, c.password or given) if c.login else c for c in new]
    site = Site(folder)
    earlier = site.read_config().cameras()
    add_cameras(site, new, password_asker(password_file), replace=replace, server=server)
    config, ids = site.read_config(), [camera.id for camera in new]
    _audit(site, config, "added a camera", (each for each in ids if each not in earlier))
    _audit(site, config, "replaced a camera", (each for each in ids if each in earlier))
    report_change(site, f"Added {', '.join(str(camera.id) for camera in new)}.")


@camera_app.command()
def remove(folder: SiteFolder, camera: OneCamera) -> None:
    """Remove a camera and revoke its key. Its scene's events and models are kept.

    Examples:
      viewfuse camera remove site plaza/west
    """
    from viewfuse.site.editing import remove_camera

    site, which = Site(folder), CameraId.parse(camera)
    config = site.read_config()
    remove_camera(site, which)
    _audit(site, config, "removed a camera", [which])
    report_change(site, f"Removed {camera}.")


@camera_app.command()
def rekey(folder: SiteFolder, camera: OneCamera) -> None:
    """Give a camera's edge a new key, and revoke the old one.

    Examples:
      viewfuse camera rekey site plaza/west
    """
    from viewfuse.site.editing import rekey_camera

    site, which = Site(folder), CameraId.parse(camera)
    rekey_camera(site, which)
    _audit(site, site.read_config(), "changed a camera's key", [which])
    report_change(
        site, f"{camera} has a new key. If its edge is elsewhere, `viewfuse export` it again."
    )


@camera_app.command()
def password(
    folder: SiteFolder,
    camera: OneCamera,
    password_file: PasswordFile = None,
    no_check: Annotated[
        bool, typer.Option("--no-check", help="Store it without trying it on the camera.")
    ] = False,
) -> None:
    """Try a camera's password and store it. An edge whose login was refused uses it at once.

    Examples:
      viewfuse camera password site plaza/west
      viewfuse camera password site plaza/west --password-file pw
    """
    from viewfuse.site.editing import set_password, try_password

    site, which = Site(folder), CameraId.parse(camera)
    site.read_config().camera(*which)
    given = password_asker(password_file)(camera)
    if not no_check and (untried := try_password(site, which, given)):
        print(f"warning: the password could not be tried. {untried}", file=sys.stderr)
        if sys.stdin.isatty() and not typer.confirm("Store it anyway?"):
            raise InputError("The password was not stored.")
    sharing = set_password(site, which, given)
    _audit(site, site.read_config(), "changed a camera's password", sharing)
    report_change(site, f"Stored the password of {', '.join(map(str, sharing))}.")


@camera_app.command()
def reaim(folder: SiteFolder, camera: OneCamera) -> None:
    """Confirm that a camera now points elsewhere, so that its view is learned again.

    Examples:
      viewfuse camera reaim site plaza/west
    """
    from viewfuse.site.editing import reaim_camera

    site, which = Site(folder), CameraId.parse(camera)
    reaim_camera(site, which)
    _audit(site, site.read_config(), "re-aimed a camera", [which])
    report_change(site, f"{camera} will relearn its view.")


def _audit(site: Site, config: SiteConfig, action: str, cameras: Iterable[CameraId]) -> None:
    from viewfuse.site.access import record_command

    for camera in cameras:
        server = config.scenes[camera.scene].server
        record_command(site, server, action, str(camera), camera.scene)
