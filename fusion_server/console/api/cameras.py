"""Probing, adding, renaming and removing cameras and scenes."""

import json
import subprocess
import threading
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from common.config.site import DisplayName
from common.errors import InputError, ViewfuseError
from common.runtime.process import start_child
from common.settings import Name
from fusion_server.console import config_edits
from fusion_server.console.api.scenes import apply_edit
from fusion_server.console.context import Admin, Console, ConsoleContext
from fusion_server.console.schemas import Schema
from fusion_server.store.records import NotFoundError

router = APIRouter(tags=["Cameras"])

_TASK_S = 90.0
_running = threading.BoundedSemaphore(2)


class CameraLogin(Schema):
    """Where a camera is, and its password. The password is never given back."""

    source: str = Field(min_length=1, max_length=2000)
    password: str = Field("", max_length=1000)


class NewCamera(CameraLogin):
    """A camera to add. A scene of a new name is made with it."""

    scene: Name
    camera: Name
    display_name: DisplayName = ""
    scene_display_name: DisplayName = ""


class NewNames(Schema):
    """The names to change. One that is left out stays."""

    name: Name | None = None
    """For addresses and commands. To change it, the server restarts, which takes seconds."""
    display_name: DisplayName | None = None
    """What people see. An empty one is removed."""


class Probe(Schema):
    """What a camera sends."""

    source: str
    findings: list[tuple[str, str]]
    picture: str
    """A JPEG in base64. It is empty if the site's defaults forbid pictures."""


class Stream(Schema):
    """One of a device's streams. `chosen` marks the one that suits each channel best."""

    channel: int
    profile: str
    codec: str
    width: int
    height: int
    source: str
    chosen: bool


class Streams(Schema):
    """The streams that a device offers."""

    source: str
    streams: list[Stream]


class Changed(Schema):
    """The outcome of a change."""

    next_step: str = ""
    """What is still to be done by hand, if anything."""


@router.post("/cameras/probe")
def probe_camera(login: CameraLogin, console: Console, admin: Admin) -> Probe:
    """Watch an RTSP or HTTP address for a few seconds from the server, before adding it."""
    found = Probe(**_run(console, "probe", **login.model_dump()))
    console.audit(admin.name, "probed a camera", detail=found.source)
    return found


@router.post("/cameras/streams")
def ask_streams(login: CameraLogin, console: Console, admin: Admin) -> Streams:
    """Ask the camera or recorder at `USER@HOST:PORT` for its streams, by ONVIF."""
    found = Streams(**_run(console, "streams", **login.model_dump()))
    console.audit(admin.name, "asked a device for its streams", detail=found.source)
    return found


@router.post("/cameras", status_code=201)
def add_camera(new: NewCamera, console: Console, admin: Admin) -> Changed:
    """Add a camera. Under `viewfuse up`, its edge starts within seconds."""
    given = new.model_dump(exclude={"scene_display_name"})
    changed = Changed(**_run(console, "add", server=console.logins.server, **given))
    if new.scene_display_name:
        config_edits.set_display_name(console.site, new.scene, None, new.scene_display_name)
    apply_edit(console, admin.name, "added a camera", new.scene, f"{new.scene}/{new.camera}")
    return changed


@router.put("/scenes/{scene}/name")
def rename_scene(scene: str, new: NewNames, console: Console, admin: Admin) -> Changed:
    """The scene keeps its keys, models, events and history."""
    return _rename(console, admin.name, scene, None, new)


@router.put("/scenes/{scene}/cameras/{camera}/name")
def rename_camera(
    scene: str, camera: str, new: NewNames, console: Console, admin: Admin
) -> Changed:
    """The camera keeps its key, models and events."""
    return _rename(console, admin.name, scene, camera, new)


@router.delete("/scenes/{scene}")
def remove_scene(scene: str, console: Console, admin: Admin) -> Changed:
    """Remove a scene with its cameras, and revoke their keys. Its events and models are kept."""
    changed = Changed(**_run(console, "remove", **_known(console, scene, None)))
    apply_edit(console, admin.name, "removed a scene", scene, scene)
    return changed


@router.delete("/scenes/{scene}/cameras/{camera}")
def remove_camera(scene: str, camera: str, console: Console, admin: Admin) -> Changed:
    """Remove a camera and revoke its key. A scene goes with its last camera."""
    changed = Changed(**_run(console, "remove", **_known(console, scene, camera)))
    apply_edit(console, admin.name, "removed a camera", scene, f"{scene}/{camera}")
    return changed


def _rename(
    console: ConsoleContext, who: str, scene: str, camera: str | None, new: NewNames
) -> Changed:
    subject, label = _known(console, scene, camera), f"{scene}/{camera}" if camera else scene
    if new.display_name is not None:
        config_edits.set_display_name(console.site, scene, camera, new.display_name)
        apply_edit(console, who, "changed a display name", scene, f"{label}: {new.display_name}")
    if new.name in (None, camera or scene):
        return Changed()
    changed = Changed(**_run(console, "rename", name=new.name, **subject))
    # The server restarts once it has polled the config twice, which leaves time to answer.
    action = f"renamed a {'camera' if camera else 'scene'}"
    console.audit(who, action, scene=scene, detail=f"{label} to {new.name}")
    return changed


def _known(console: ConsoleContext, scene: str, camera: str | None) -> dict[str, str | None]:
    if camera not in (None, *console.events.settings(scene).masks):
        raise NotFoundError("The scene has no such camera.")
    return {"scene": scene, "camera": camera}


def _run(console: ConsoleContext, task: str, **request: object) -> dict[str, Any]:
    """In a process of its own, so that a camera's stream cannot hang or crash the console."""
    if not _running.acquire(blocking=False):
        raise ViewfuseError("Two other cameras are being tried or changed. Try again in a moment.")
    try:
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        arguments = "viewfuse.cli.console_tasks", str(console.site.folder), task
        with start_child(*arguments, niceness=1, **pipes) as process:
            try:
                output, _ = process.communicate(json.dumps(request).encode(), _TASK_S)
            except subprocess.TimeoutExpired:
                process.kill()
                raise ViewfuseError(f"That took over {_TASK_S:.0f} s, and was stopped.") from None
    finally:
        _running.release()
    if process.returncode:
        raise ViewfuseError("That failed. The server's log has the error.")
    answer: dict[str, Any] = json.loads(output)
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    return answer
