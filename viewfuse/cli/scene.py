"""`viewfuse scene`, and the renaming that it shares with `viewfuse camera`."""

import time
from typing import Annotated

import typer

from common.config.folder import CameraId, Site
from common.errors import InputError, ViewfuseError
from viewfuse.cli.site_options import OneCamera, SiteFolder, audit_cameras, report_change

_WAIT_S = 120.0

OneScene = Annotated[str, typer.Argument(metavar="SCENE", help="The scene.")]
NewName = Annotated[
    str | None, typer.Argument(metavar="NAME", help="The new name, for addresses and commands.")
]
DisplayName = Annotated[
    str | None,
    typer.Option(metavar="TEXT", help="What people see it called. An empty text removes that."),
]

scene_app = typer.Typer(
    no_args_is_help=True,
    help="""Rename or remove a scene. `viewfuse camera add` makes one with its first camera.

    Examples:
      viewfuse scene rename site hall --display-name "Main Hall"
      viewfuse scene remove site hall
    """,
)


@scene_app.command("rename")
def rename_scene(
    folder: SiteFolder, scene: OneScene, name: NewName = None, display_name: DisplayName = None
) -> None:
    """Rename a scene. It keeps its keys, models, events and history.

    For a new NAME, a running server restarts, which takes seconds. A display name acts at once.

    Examples:
      viewfuse scene rename site plaza square
      viewfuse scene rename site hall --display-name "Main Hall"
    """
    _rename(Site(folder), scene, None, name, display_name)


def rename_camera(
    folder: SiteFolder, camera: OneCamera, name: NewName = None, display_name: DisplayName = None
) -> None:
    """Rename a camera within its scene. It keeps its key, models and events.

    For a new NAME, a running server restarts, which takes seconds. A display name acts at once.

    Examples:
      viewfuse camera rename site plaza/north gate
      viewfuse camera rename site plaza/north --display-name "North Gate"
    """
    which = CameraId.parse(camera)
    if name and "/" in name:
        scene, name = CameraId.parse(name)
        if scene != which.scene:
            raise InputError(
                "A scene's models belong to its cameras together, so none can move to another "
                "scene. Remove the camera and add it there, or use `viewfuse scene rename`."
            )
    _rename(Site(folder), *which, name, display_name)


@scene_app.command()
def remove(folder: SiteFolder, scene: OneScene) -> None:
    """Remove a scene with all its cameras, and revoke their keys. Its events and models are kept.

    Examples:
      viewfuse scene remove site hall
    """
    from viewfuse.site.editing import remove_scene

    site = Site(folder)
    config = site.read_config()
    remove_scene(site, scene)
    audit_cameras(
        site, config, "removed a camera", (c for c in config.cameras() if c.scene == scene)
    )
    report_change(site, f"Removed {scene}.")


def _rename(
    site: Site, scene: str, camera: str | None, name: str | None, display_name: str | None
) -> None:
    from fusion_server.console.config_edits import set_display_name
    from viewfuse.site.access import record_command
    from viewfuse.site.renaming import finish_renames, is_finished, rename

    config, label = site.read_config(), f"{scene}/{camera}" if camera else scene
    server, kind = config.scene(scene).server, "camera" if camera else "scene"
    if camera:
        config.camera(scene, camera)
    if name is None and display_name is None:
        raise InputError("Give a new NAME, or --display-name.")
    if display_name is not None:
        set_display_name(site, scene, camera, display_name)
        record_command(site, server, "changed a display name", f"{label}: {display_name}", scene)
        print(f'{label} is shown as "{display_name.strip() or camera or scene}".')
    if name is None:
        return
    change = rename(site, scene, camera, name)
    record_command(site, server, f"renamed a {kind}", f"{label} to {name}", scene)
    deadline_s = time.monotonic() + _WAIT_S
    try:
        finish_renames(site, server)
    except (ViewfuseError, OSError) as error:
        raise ViewfuseError(
            f"The rename is not finished: {str(error).rstrip('.')}. Nothing is lost. Correct "
            "that, and the server finishes it when it starts."
        ) from None
    while not is_finished(site, change):
        if time.monotonic() > deadline_s:
            raise ViewfuseError(
                f"The config has the new name, but server {server} has not yet followed. Nothing "
                "is lost. Read its log, and restart it if it is stuck."
            )
        time.sleep(0.2)
    report_change(site, f"Renamed {label} to {name}.")
