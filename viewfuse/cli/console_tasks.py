"""The process in which a console probes, adds, renames and removes cameras.

It reads one JSON request and writes one JSON answer, so that no password is in a command line and
the console never loads a video decoder.
"""

import base64
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from common.config.folder import CameraId, Site
from common.config.site import CameraConfig
from common.config.sources import is_address, needs_password, split_password, without_tokens
from common.errors import InputError, ViewfuseError
from viewfuse.deployment.write import last_deployment
from viewfuse.site import editing, onvif_streams, renaming

_PROBE_S = 3.0


def probe(site: Site, source: str, password: str) -> dict[str, Any]:
    import cv2
    from av.video.reformatter import VideoReformatter

    from edge_node.app.probe import probe_stream
    from edge_node.evidence.responder import fitted_size
    from edge_node.images.blanking import blank
    from edge_node.sources.connection import CameraAccess
    from edge_node.sources.libav import upright
    from viewfuse.cli.camera import probe_rows

    address, secret = _login(source, password)
    config, shown = site.read_config(), without_tokens(address)
    for id, camera in config.cameras().items():
        # That camera's own rules on pictures must hold.
        if camera.source[0] == address and "/{password}" not in shown:
            raise InputError(f"The site has this stream already, as {id}.")
    findings = probe_stream(CameraAccess(shown, secret, "tcp", None, address), _PROBE_S)
    rules, jpeg = CameraConfig.model_validate({**config.defaults.camera, "source": "new"}), b""
    if rules.pictures:
        picture = upright(findings.picture, fitted_size(findings.picture), VideoReformatter())
        jpeg = cv2.imencode(".jpg", blank(picture, rules.privacy_masks))[1].tobytes()
    encoded = base64.b64encode(jpeg).decode()
    return {"source": shown, "findings": probe_rows(findings), "picture": encoded}


def streams(_site: Site, source: str, password: str) -> dict[str, Any]:
    device, typed = onvif_streams.split_device(source)
    found = onvif_streams.ask_streams(device, typed or password)
    best = onvif_streams.best_streams(found)
    return {"source": device, "streams": [asdict(s) | {"chosen": s in best} for s in found]}


def add(
    site: Site, server: str, scene: str, camera: str, source: str, password: str, display_name: str
) -> dict[str, Any]:
    config, id = site.read_config(), CameraId.parse(f"{scene}/{camera}")
    if scene in config.scenes and config.scenes[scene].server != server:
        raise InputError(f'Scene "{scene}" is on another server. Use that server\'s console.')
    if id in config.cameras():
        raise InputError(f"{id} exists. Choose another name.")
    new = editing.NewCamera(id, *_login(source, password), display_name)
    editing.add_cameras(site, [new], lambda _login: password, server=server)
    return _next_step(site)


def rename(site: Site, scene: str, camera: str | None, name: str) -> dict[str, Any]:
    renaming.rename(site, scene, camera, name)
    return _next_step(site)


def remove(site: Site, scene: str, camera: str | None) -> dict[str, Any]:
    if camera:
        editing.remove_camera(site, CameraId(scene, camera))
    else:
        editing.remove_scene(site, scene)
    return _next_step(site)


def _login(source: str, password: str) -> tuple[str, str | None]:
    """Only network cameras: the console must not open the server's own files or devices."""
    if not is_address(source.strip()):
        raise InputError("A camera's address starts with rtsp://, rtsps://, http:// or https://.")
    address, typed = split_password(source)
    if "{secret:" in address:
        raise InputError("Type the token itself into the address.")
    if needs_password(address) and not (typed or password):
        raise InputError("This address has a login. Give its password too.")
    if password and not needs_password(address):
        raise InputError("A password needs a user name. Write it as rtsp://USER@HOST/PATH.")
    if "\n" in password or "\r" in password:
        raise InputError("A password is one line.")
    return address, typed or password or None


def _next_step(site: Site) -> dict[str, Any]:
    step = "The containers do not have this change until you run `viewfuse deploy` for the site."
    return {"next_step": step if last_deployment(site) else ""}


_TASKS: dict[str, Any] = {task.__name__: task for task in (probe, streams, add, rename, remove)}


def main() -> None:
    request = json.load(sys.stdin)
    try:
        answer = _TASKS[sys.argv[2]](Site(Path(sys.argv[1])), **request)
    except ViewfuseError as error:
        answer = {"refusal": str(error)}
    except OSError as error:
        answer = {
            "refusal": f"The server cannot change the site's folder: {error.strerror}. Make this "
            "change by command, in the site's own copy, and deploy that."
        }
    json.dump(answer, sys.stdout)


if __name__ == "__main__":
    main()
