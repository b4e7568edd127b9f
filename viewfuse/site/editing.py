"""Making a site folder, and adding, changing and removing its cameras."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import tzlocal
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from common.config.file import camera_entry, editing, entry, on_one_line, validate, write_config
from common.config.folder import CameraId, Site
from common.config.schedule import zone_named
from common.config.site import DEFAULT_SERVER, ServerConfig, SiteConfig
from common.config.sources import (
    is_address,
    is_local_camera,
    is_own_token,
    needs_password,
    parse_cut,
    split_password,
    store_tokens,
    with_tokens,
    without_tokens,
)
from common.errors import InputError
from common.link.sockets import make_key, public_key_path
from common.registry import DETECTORS
from common.runtime.files import replace_text, typed_path
from common.settings import Masks

if TYPE_CHECKING:
    from fusion_server.console.access.logins import LoginStore

_HEADING = """\
A viewfuse site. Running servers and edges follow changes to this file, but for ports and binds.
Passwords are not kept here: each camera's `secret` names a file under secrets/.
"""

AskPassword = Callable[[str], str]
"""Gives the password of a login, which is named as USER@HOST."""


@dataclass(frozen=True, slots=True)
class NewCamera:
    """A camera as given on the command line, with its password taken out of the address."""

    id: CameraId
    source: str
    password: str | None = field(default=None, repr=False)
    display_name: str = ""
    masks: Masks = ()

    @classmethod
    def parse(cls, text: str) -> "NewCamera":
        """Read `SCENE/CAMERA=SOURCE`."""
        name, _, source = text.partition("=")
        camera = CameraId.parse(name)
        if not source:
            raise InputError(f"{camera} has no source. Write it as {camera}=SOURCE.")
        if is_address(source):
            try:
                return cls(camera, *split_password(source))
            except InputError as error:
                raise InputError(f"{camera}: {error}") from None
        return cls(camera, source if is_local_camera(source) else _recording(camera, source))

    @property
    def login(self) -> str | None:
        """USER@HOST, if the source needs a password."""
        if is_address(self.source) and (self.password or needs_password(self.source)):
            return str(self.id) if is_own_token(self.source) else urlsplit(self.source).netloc
        return None


class PendingSecrets:
    """New secret files, held in memory until the config that names them has been validated."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.values: dict[str, str] = {}

    def add(self, stem: str, value: str) -> str:
        """Returns the file's name: `stem`, numbered if that is taken."""
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        name = next(name for name in names if not self._exists(name))
        self.values[name] = value
        return name

    def holds(self, name: str, value: str | None) -> bool:
        """Whether the secret exists and has this value. None matches any."""
        return self._exists(name) and (
            value is None or value == (self.values.get(name) or self._site.read_secret(name))
        )

    def write(self) -> None:
        for name, value in self.values.items():
            self._site.write_secret(name, value)

    def _exists(self, name: str) -> bool:
        return name in self.values or self._site.secret_path(name).exists()


def create_site(site: Site, document: dict[str, Any]) -> None:
    """Write a config, and make whichever of its keys do not exist yet."""
    config = validate(document, site.config_path)
    site.folder.mkdir(parents=True, exist_ok=True)
    site.keep_out_of_git()
    make_missing_keys(site, config)
    # Last, so that a folder with a config is a whole site.
    commented = CommentedMap(document)
    commented.yaml_set_start_comment(_HEADING)
    write_config(commented, site.config_path)


def init_site(
    site: Site,
    cameras: Sequence[NewCamera],
    ask: AskPassword,
    server: ServerConfig,
    detectors: Sequence[str] = (),
    time_zone: str | None = None,
) -> None:
    """Without `detectors`, its scenes run them all. Without `time_zone`, they have this host's."""
    if time_zone and not (time_zone := zone_named(time_zone)):
        raise InputError("That is no time zone. Name one like Europe/Berlin or UTC.")
    if site.config_path.exists():
        raise InputError(
            f"{site.folder} is a site already. Add to it with `viewfuse camera add`, or name "
            "another folder."
        )
    document: dict[str, Any] = {
        "version": 1,
        "servers": {DEFAULT_SERVER: server.model_dump(exclude_none=True)},
    }
    _add(
        site,
        document,
        cameras,
        ask,
        replace=False,
        server=None,
        detectors=detectors,
        zone=time_zone,
    )
    create_site(site, document)


def add_cameras(
    site: Site,
    cameras: Sequence[NewCamera],
    ask: AskPassword,
    *,
    replace: bool = False,
    server: str | None = None,
) -> None:
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        after = _add(site, document, cameras, ask, replace=replace, server=server)
        if before.renames:
            # A rename that was cut off leaves a copy of its key under the old name.
            for camera in after.cameras().keys() - before.cameras().keys():
                make_key(site.camera_key(camera))
        make_missing_keys(site, after)
    delete_unused_secrets(site, before)


def remove_camera(site: Site, camera: CameraId) -> None:
    """Its key is revoked and its password deleted. A scene goes with its last camera."""
    _remove(site, camera.scene, camera.camera)


def remove_scene(site: Site, scene: str) -> None:
    _remove(site, scene, None)


def _remove(site: Site, scene: str, only: str | None) -> None:
    with editing(site.config_path) as document:
        before = validate(document, site.config_path)
        views = before.scene(scene).cameras
        aims = {
            CameraId(scene, v): before.camera(scene, v).aim for v in ([only] if only else views)
        }
        if only and len(views) > 1:
            edit_zones(document, before, CameraId(scene, only), None)
            delete_entry(entry(document, "scenes", scene, "cameras"), only)
        else:
            edit_target_scenes(document, before, scene, None)
            delete_entry(entry(document, "scenes"), scene)
        site.state.mkdir(mode=0o700, exist_ok=True)
        for camera, aim in aims.items():
            replace_text(site.last_aim_path(camera), str(aim))
    for camera in aims:
        site.camera_key(camera).unlink(missing_ok=True)
        public_key_path(site.camera_key(camera)).unlink(missing_ok=True)
    delete_unused_secrets(site, before)
    for logins in login_stores(site, before) if len(aims) == len(views) else ():
        logins.forget_scene(scene)


def edit_zones(
    document: dict[str, Any], before: SiteConfig, camera: CameraId, name: str | None
) -> None:
    """Give a camera's closed zones a new name, or with None drop them."""
    closed = before.scene(camera.scene).closed
    if not any(camera.camera in each.zones for each in closed):
        return
    entries = []
    for each in closed:
        zones = {
            new: [*map(on_one_line, polygons)]
            for view, polygons in each.zones.items()
            if (new := name if view == camera.camera else view)
        }
        # An entry that has lost its last zone would close all that every camera sees.
        if zones or not each.zones:
            entries.append({"periods": list(each.periods), **({"zones": zones} if zones else {})})
    entry(document, "scenes", camera.scene)["closed"] = entries


def edit_target_scenes(
    document: dict[str, Any], before: SiteConfig, scene: str, name: str | None
) -> None:
    """Give a scene a new name in the notification targets that list it, or with None drop it."""
    for kind in ("webhooks", "mqtt", "apprise"):
        for target, settings in getattr(before.notifications, kind).items():
            if scene not in (settings.scenes or ()):
                continue
            scenes = [new for each in settings.scenes if (new := name if each == scene else each)]
            if not scenes:
                raise InputError(
                    f'Notification target "{target}" hears only of scene "{scene}". Remove it '
                    "first, with `viewfuse notify remove`, or correct its `scenes`."
                )
            entry(document, "notifications", kind, target)["scenes"] = scenes


def login_stores(site: Site, config: SiteConfig) -> list["LoginStore"]:
    """The logins of those of the site's servers that have any on this machine."""
    from fusion_server.console.access.logins import LoginStore

    paths = {server: site.server_state(server) / "logins.sqlite" for server in config.servers}
    return [LoginStore(site, server) for server, path in paths.items() if path.exists()]


def rekey_camera(site: Site, camera: CameraId) -> None:
    site.read_config().camera(*camera)
    make_key(site.camera_key(camera))


def reaim_camera(site: Site, camera: CameraId) -> None:
    with editing(site.config_path) as document:
        aim = validate(document, site.config_path).camera(*camera).aim
        camera_entry(document, camera)["aim"] = aim + 1


def try_password(site: Site, camera: CameraId, password: str) -> str | None:
    """Log in with a new password. Returns why it could not be tried, and raises if it is refused.

    If the camera's own channel is off, one that shares its secret is tried.
    """
    from edge_node.sources.connection import CameraAccess, receive
    from edge_node.sources.faults import StreamError, StreamFault
    from edge_node.sources.network import read_certificate

    config = site.read_config()
    secret = config.camera(*camera).secret
    sharing = cameras_sharing(config, secret) if secret else []
    silent_hosts, reasons = set(), []
    for each in dict.fromkeys([camera, *sharing]):
        settings = config.camera(*each)
        if not is_address(settings.source[0]):
            continue
        address = split_password(settings.source[0])[0]
        if not needs_password(address) or urlsplit(address).netloc in silent_hosts:
            continue
        pinned = settings.certificate and read_certificate(site.folder / settings.certificate)
        whole = with_tokens(address, site.read_secret)
        access = CameraAccess(without_tokens(address), password, "tcp", pinned or None, whole)
        try:
            with contextlib.closing(receive(access)) as packets:
                next(packets)
        except StreamError as error:
            fault = error.fault
        else:
            return None
        wrong_token = fault is StreamFault.WRONG_PATH and is_own_token(address)
        if (
            fault in (StreamFault.LOGIN, StreamFault.FORBIDDEN)
            or access.may_be_refusal(fault)
            or wrong_token
        ):
            raise InputError(
                f"{each} did not accept this password, so it was not stored: {fault.value}.\n"
                "To store it anyway, add --no-check."
            )
        reasons.append(f"{each}: {fault.value}.")
        if fault in (
            StreamFault.UNREACHABLE,
            StreamFault.NO_ANSWER,
            StreamFault.NO_SUCH_HOST,
            StreamFault.REFUSED,
        ):
            silent_hosts.add(urlsplit(address).netloc)
    return reasons[0] if reasons else f"The source of {camera} has no login."


def set_password(site: Site, camera: CameraId, password: str) -> list[CameraId]:
    """Returns the cameras that share this password."""
    with editing(site.config_path) as document:
        settings = validate(document, site.config_path).camera(*camera)
        secret = settings.secret
        pending = PendingSecrets(site)
        if is_address(settings.source[0]):
            address = split_password(settings.source[0])[0]
            address = store_tokens(address, partial(pending.add, f"{_stem(camera)}-token"))
            if address != settings.source[0]:
                camera_entry(document, camera)["source"] = address
        if secret is None:
            secret = camera_entry(document, camera)["secret"] = pending.add(_stem(camera), password)
        pending.values[secret] = password
        pending.write()
    return cameras_sharing(site.read_config(), secret)


def cameras_sharing(config: SiteConfig, secret: str) -> list[CameraId]:
    return [camera for camera, settings in config.cameras().items() if settings.secret == secret]


def make_missing_keys(site: Site, config: SiteConfig) -> None:
    site.server_key.parent.mkdir(mode=0o700, exist_ok=True)
    for path in (site.server_key, *map(site.camera_key, config.cameras())):
        if not public_key_path(path).exists():
            make_key(path)


def _add(
    site: Site,
    document: dict[str, Any],
    cameras: Sequence[NewCamera],
    ask: AskPassword,
    *,
    replace: bool,
    server: str | None,
    detectors: Sequence[str] = (),
    zone: str | None = None,
) -> SiteConfig:
    before = validate(document, site.config_path)
    # A new scene runs what the site's other scenes run, since its host was sized for those.
    usual = {*detectors} or {d for scene in before.scenes.values() for d in scene.detectors}
    zones = Counter(scene.time_zone for scene in before.scenes.values() if scene.time_zone)
    zone = zone or (zones.most_common()[0][0] if zones else _host_zone())
    has_default_zone = before.defaults.scene.keys() & {"time_zone", "schedule"}
    existing = before.cameras()
    # Cameras on one recorder share its secret, so that one command fixes a changed password.
    secrets = {
        urlsplit(camera.source[0]).netloc: camera.secret
        for camera in existing.values()
        if camera.secret and is_address(camera.source[0])
    }
    pending = PendingSecrets(site)
    for number, camera in enumerate(cameras):
        if camera.id in (earlier.id for earlier in cameras[:number]):
            raise InputError(f"{camera.id} is named twice. Give each camera its own name.")
        if camera.id in existing and not replace:
            raise InputError(f"{camera.id} exists. Choose another name, or add --replace.")
        scene = entry(document, "scenes", camera.id.scene)
        if camera.id.scene not in before.scenes and before.server_name(server) != DEFAULT_SERVER:
            scene["server"] = before.server_name(server)
        if camera.id.scene not in before.scenes and "detectors" not in before.defaults.scene:
            scene["detectors"] = CommentedSeq(d for d in DETECTORS if d in usual or not usual)
            scene["detectors"].fa.set_flow_style()
        if camera.id.scene not in before.scenes and zone and not has_default_zone:
            scene["time_zone"] = zone
        settings = camera_entry(document, camera.id)
        store = partial(pending.add, f"{_stem(camera.id)}-token")
        source = camera.source
        settings["source"] = store_tokens(source, store) if is_address(source) else source
        settings.pop("secret", None)
        if camera.display_name:
            settings["display_name"] = camera.display_name
        if camera.masks:
            settings["masks"] = [on_one_line(mask) for mask in camera.masks]
        if camera.id in existing:
            settings["aim"] = existing[camera.id].aim + 1
        elif (last_aim := _last_aim(site, camera.id)) is not None:
            settings["aim"] = last_aim + 1
        if login := camera.login:
            name = secrets.get(login)
            if name is None or not pending.holds(name, camera.password):
                name = secrets[login] = pending.add(_stem(camera.id), camera.password or ask(login))
            settings["secret"] = name
    config = validate(document, site.config_path)
    pending.write()
    return config


def _host_zone() -> str | None:
    """None for UTC too, which a container or a server has wherever its cameras are."""
    try:
        zone = zone_named(tzlocal.get_localzone_name() or "")
    except (LookupError, ValueError, OSError):
        return None
    return None if zone and zone.removeprefix("Etc/") in ("UTC", "UCT", "Universal") else zone


def _last_aim(site: Site, camera: CameraId) -> int | None:
    """Models and recorded descriptors outlive a camera, and do not fit a new one of its name."""
    try:
        return int(site.last_aim_path(camera).read_text(encoding="utf-8"))
    except (FileNotFoundError, ValueError):
        return None


def delete_unused_secrets(site: Site, before: SiteConfig) -> None:
    """Delete the secret files that `before` named and the present config does not."""
    for secret in _secrets_in_use(before) - _secrets_in_use(site.read_config()):
        site.secret_path(secret).unlink(missing_ok=True)


def _secrets_in_use(config: SiteConfig) -> set[str]:
    notify = config.notifications
    beats, hooks = notify.heartbeats.values(), notify.webhooks.values()
    names = [broker.secret for broker in notify.mqtt.values()]
    names += [name for camera in config.cameras().values() for name in camera.secret_names]
    names += [name for hook in hooks for name in (hook.url_secret, hook.signing_secret)]
    names += [each.url_secret for each in beats]
    names += [service.url_secret for service in notify.apprise.values()]
    paths = map(Path, config.certificates())
    return set(filter(None, names)) | {p.name for p in paths if p.parent == Path("secrets")}


def _stem(camera: CameraId) -> str:
    return f"{camera.scene}-{camera.camera}"[:52]


def delete_entry(mapping: dict[Any, Any], name: str) -> None:
    """Delete by name, also where YAML has read the key as a number."""
    del mapping[next(key for key in mapping if str(key) == name)]


def _recording(camera: CameraId, source: str) -> str:
    cut = parse_cut(source)
    if not cut.path.exists():
        # It may be an address that lacks its scheme, password and all.
        shown = "its source" if re.search(r":.*@|=", source) else source
        raise InputError(
            f"{camera}: {shown} is no file or folder, and no address. Give a video, a frame "
            "folder, /dev/videoN, or an address that starts with rtsp:// or http://."
        )
    from edge_node.sources.recordings import open_recording, view_entries

    if cut.path.is_dir() and (entries := view_entries(cut.path)):
        raise InputError(
            f"{camera}: {cut.path} holds videos or folders, not frames.\n"
            f"Give each view a camera of its own, as in {camera}={entries[0]}"
        )
    open_recording(cut.path, first=cut.first, last=cut.last)
    return str(typed_path(source).absolute())
