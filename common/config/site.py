"""The settings of a site: its fusion servers, its scenes and their cameras."""

import re
import unicodedata
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from common.config.hours import ClosedHours, Sensitivity
from common.config.notifications import NotificationsConfig
from common.config.recorder_links import RecorderTemplate
from common.config.renames import MAX_RENAMES, Rename
from common.config.schedule import ScheduleConfig, TimeZone, is_always
from common.config.sources import is_address, is_local_camera, split_password, token_secrets
from common.config.training import LearningConfig, TrainingSettings
from common.errors import InputError
from common.features.recipe import MotionRecipe
from common.registry import FIRST_DETECTOR
from common.settings import MAX_MASKS, DetectorName, Masks, Name, PrivacyMasks, Settings, check_name

# Not a recording with a time of day in its name and a cut after it, like 12:30.mp4@0-99.
_LOGIN = re.compile(r"[^/]*:[^/]*@(?!\d*-\d*$)")


def _one_line(text: str) -> str:
    text = " ".join(text.split())
    if any(unicodedata.category(each) in ("Cc", "Cs") for each in text):
        raise ValueError("a display name is plain text")
    return text


DisplayName = Annotated[str, Field(max_length=60), AfterValidator(_one_line)]


class CameraConfig(Settings):
    """The settings of one camera."""

    source: tuple[Annotated[str, Field(min_length=1)], ...] = Field(min_length=1, max_length=1000)
    """An RTSP or HTTP address with no password in it, a local camera, or a video file or frame
    folder to replay. Recordings may be a list, each cut as `PATH@FIRST-LAST`. Paths are relative
    to the site folder. In an address, `{secret:NAME}` stands for the token in `secrets/NAME`."""

    display_name: DisplayName = ""
    """What the console, notices and Home Assistant call the camera, such as `North Door`."""

    secret: Name | None = None
    """The file under `secrets/` that holds the password. Cameras on one recorder can share it."""

    transport: Literal["tcp", "udp"] = "tcp"
    """What carries an RTSP stream. RTSPS always goes over TCP, inside its TLS connection."""

    certificate: str | None = None
    """A PEM file with the camera's own TLS certificate, relative to the site folder. The camera
    must then show exactly this one, whatever its name and dates."""

    delay_s: float = Field(0.0, ge=0, le=5)
    """How long the camera's encoder holds a picture. It is taken off the capture time."""

    masks: Masks = ()
    """Polygons to ignore, each a list of `[x, y]` in fractions of the picture."""

    privacy_masks: PrivacyMasks = ()
    """Up to 16 polygons that are ignored, and that the edge blanks in every picture and clip."""

    aim: int = Field(0, ge=0)
    """Goes up by one when the camera is re-aimed or replaced, which makes its view relearn."""

    pictures: bool = True
    """With `false`, no picture, clip or appearance feature ever leaves this camera's edge."""

    recorder_url: RecorderTemplate | None = None
    """This camera's address in your own recorder, in place of the site's `recorder_url`."""

    @field_validator("source", mode="before")
    @classmethod
    def _one_or_many(cls, source: object) -> object:
        return [source] if isinstance(source, str | int) else source

    @field_validator("source")
    @classmethod
    def _holds_no_password(cls, sources: tuple[str, ...]) -> tuple[str, ...]:
        if any(not is_address(source) and _LOGIN.match(source) for source in sources):
            raise ValueError(
                "this looks like an address with a password. Start it with rtsp:// or http://, "
                "take the password out, and store it with `viewfuse camera password`"
            )
        for address in filter(is_address, sources):
            try:
                _, password = split_password(address, tokens=False)
            except InputError as error:
                raise ValueError(str(error)) from None
            if password is not None:
                raise ValueError(
                    "this address holds a password. Take it out, and store it with "
                    "`viewfuse camera password`"
                )
        return sources

    @model_validator(mode="after")
    def _only_recordings_are_listed(self) -> Self:
        if len(self.source) > 1 and self.is_live:
            raise ValueError("only recordings can be listed; give each live source its own camera")
        return self

    @model_validator(mode="after")
    def _masks_are_few_enough(self) -> Self:
        if len(self.all_masks) > MAX_MASKS:
            raise ValueError(f"a camera has at most {MAX_MASKS} masks, with its privacy masks")
        return self

    @property
    def all_masks(self) -> Masks:
        """All that is not watched."""
        return self.masks + self.privacy_masks

    @property
    def secret_names(self) -> list[str]:
        """The files under `secrets/` that this camera uses."""
        return [name for name in (self.secret, *token_secrets(self.source[0])) if name]

    @property
    def is_live(self) -> bool:
        return any(is_address(source) or is_local_camera(source) for source in self.source)


class ReplayConfig(Settings):
    """The settings of a scene whose cameras replay recordings."""

    fps: float | None = Field(None, gt=0, le=240)
    """The rate of frame folders (7 if unset) and of raw video streams, which have no timestamps."""

    take_seconds: tuple[Annotated[int, Field(ge=1)], ...] | None = None
    """How long each take of the list plays. If unset, its longest view, rounded up."""

    origin_s: int = 0
    """An instant, in seconds since 1970, at which the list of takes starts."""


DEFAULT_SERVER = "main"

Port = Annotated[int, Field(ge=1, le=65535)]
Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,253}$")]


class CameraId(NamedTuple):
    """A camera's full name, `SCENE/CAMERA`."""

    scene: str
    camera: str

    def __str__(self) -> str:
        return f"{self.scene}/{self.camera}"

    @classmethod
    def parse(cls, text: str) -> "CameraId":
        scene, _, camera = text.partition("/")
        try:
            return cls(check_name(scene), check_name(camera))
        except ValueError as error:
            # The text is not repeated: it may be an address with a password, in the wrong place.
            raise InputError(f"Name a camera as SCENE/CAMERA, like plaza/north: {error}.") from None


class ServerConfig(Settings):
    """The settings of one fusion server."""

    address: Host = "127.0.0.1"
    """The host name or IP address at which edges reach this server."""

    link_bind: Host = "127.0.0.1"
    """The interface that edges connect to; `0.0.0.0` for all."""

    link_port: Port = 5570
    """The port of the encrypted link."""

    metrics_bind: Host = "127.0.0.1"
    """The interface that serves `/metrics`, `/healthz` and `/status`, which need no login."""

    metrics_port: Port = 9470
    """The port that Prometheus scrapes."""

    console_bind: Host = "127.0.0.1"
    """The interface that serves the console."""

    console_port: Port = 8470
    """The port of the console and its API."""

    console_url: str | None = Field(None, pattern=r"^https?://[^\s@?#]+$")
    """The console's address as operators open it, for links in alerts and behind a proxy."""

    wall_users: tuple[str, ...] = Field((), max_length=100)
    """Operators whose login does not end while a console page is open, for screens on a wall."""

    @field_validator("wall_users", mode="before")
    @classmethod
    def _one_or_many(cls, users: object) -> object:
        return [users] if isinstance(users, str | int) else users

    def reached_at(self, bind: str, port: int) -> str:
        """The HOST:PORT at which others reach one of this server's listeners."""
        return endpoint(self.address if bind in ("0.0.0.0", "::") else bind, port)

    @property
    def console_link(self) -> str:
        own = f"http://{self.reached_at(self.console_bind, self.console_port)}"
        return (self.console_url or own).rstrip("/")


def _in_full(camera: object) -> object:
    return {"source": camera} if isinstance(camera, str | list) else camera


class SceneStorageConfig(Settings):
    """The retention of one scene."""

    event_days: float | None = Field(None, gt=0, le=36_500)
    """The age at which the scene's events and moments are deleted. If unset, the site's."""

    evidence_days: float | None = Field(None, gt=0, le=36_500)
    """The age at which the scene's pictures and clips are deleted. If unset, the site's."""


class SceneConfig(Settings):
    """The settings of one scene."""

    cameras: dict[Name, CameraConfig] = Field(min_length=1, max_length=32)
    """The scene's views, by name."""

    display_name: DisplayName = ""
    """What the console, notices and Home Assistant call the scene, such as `Main Hall`."""

    server: Name = DEFAULT_SERVER
    """The fusion server that watches this scene."""

    detectors: tuple[DetectorName, ...] = Field(FIRST_DETECTOR, min_length=1)
    """Any of `crowd`, `behaviour` and `appearance`, which then run side by side. `viewfuse init`
    writes all three."""

    wait_s: float = Field(0.25, ge=0, le=2)
    """How long a fused frame waits for a view, beyond that view's recent lag."""

    time_zone: TimeZone | None = None
    """The zone of the scene's wall clock, such as `Europe/Berlin`. If unset, that of its
    `schedule`, or else the server's own. Periods in `closed` and `sensitivity` need a zone."""

    schedule: ScheduleConfig | None = None
    """When the scene's events notify. Always, if unset."""

    closed: tuple[ClosedHours, ...] = Field((), max_length=20)
    """When and where any person or vehicle raises `closed`, also before there is a model."""

    sensitivity: Sensitivity = Sensitivity()

    training: TrainingSettings = TrainingSettings()
    learning: LearningConfig = LearningConfig()
    recipe: MotionRecipe = MotionRecipe()
    replay: ReplayConfig = ReplayConfig()
    storage: SceneStorageConfig = SceneStorageConfig()

    @property
    def detector_training(self) -> TrainingSettings:
        """The settings with which each of the scene's detectors is trained."""
        return self.training.shared_among(self.detectors)

    @field_validator("cameras", mode="before")
    @classmethod
    def _a_source_alone_is_a_camera(cls, cameras: object) -> object:
        if not isinstance(cameras, dict):
            return cameras
        return {name: _in_full(camera) for name, camera in cameras.items()}

    @field_validator("detectors", mode="before")
    @classmethod
    def _one_or_many(cls, detectors: object) -> object:
        if isinstance(detectors, str):
            detectors = detectors.replace(",", " ").split()
        if not isinstance(detectors, list | tuple):
            return detectors
        return list(dict.fromkeys(str(name).lower() for name in detectors))

    @field_validator("closed", mode="before")
    @classmethod
    def _periods_alone_close_everything(cls, closed: object) -> object:
        if isinstance(closed, list) and closed and all(isinstance(each, str) for each in closed):
            return [{"periods": closed}]
        if isinstance(closed, str):
            return [{"periods": closed}]
        return [closed] if isinstance(closed, dict) else closed

    @model_validator(mode="before")
    @classmethod
    def _the_schedule_takes_the_zone(cls, given: object) -> object:
        if not (isinstance(given, dict) and given.get("time_zone")):
            return given
        if isinstance(schedule := given.get("schedule"), dict) and not schedule.get("time_zone"):
            return {**given, "schedule": {**schedule, "time_zone": given["time_zone"]}}
        return given

    @model_validator(mode="after")
    def _the_scene_takes_the_zone(self) -> Self:
        if self.schedule and not self.time_zone:
            object.__setattr__(self, "time_zone", self.schedule.time_zone)
        return self

    @model_validator(mode="after")
    def _zones_name_known_cameras(self) -> Self:
        if unknown := {camera for each in self.closed for camera in each.zones} - {*self.cameras}:
            raise ValueError(
                f'`closed` has zones for camera "{min(unknown)}", which the scene would not have. '
                "Correct or remove those zones first"
            )
        return self

    @model_validator(mode="after")
    def _weights_fit_the_cameras(self) -> Self:
        mu = self.training.mu
        if mu is not None and (len(mu) != len(self.cameras) or min(mu) < 0 or not any(mu)):
            raise ValueError(
                "`training.mu` needs one weight for each camera, in the order "
                f"{', '.join(sorted(self.cameras))}: none negative, and not all 0"
            )
        return self


class StorageConfig(Settings):
    """The retention limits of a server's events and evidence."""

    event_days: float = Field(400.0, gt=0, le=36_500)
    """Events and the audit trail are deleted at this age, but for events that are kept."""

    evidence_days: float = Field(30.0, gt=0, le=36_500)
    """Pictures and clips are deleted at this age, unless their event is kept or marked real."""

    max_gb: float = Field(10.0, ge=0.001, le=1_000_000)
    """The most that one server's events, pictures and clips take.
    Those of moments and false events go first."""

    @property
    def max_bytes(self) -> int:
        return round(self.max_gb * 1e9)

    def for_scene(self, own: SceneStorageConfig) -> Self:
        return self.model_copy(update=own.model_dump(exclude_none=True))


_MERGED = ("training", "learning", "recipe", "replay", "storage")
"""The sections that take their defaults key by key. Any other setting is taken whole."""


class DefaultsConfig(Settings):
    """Settings for every scene and camera that does not have its own."""

    scene: dict[str, Any] = Field({})
    """Any settings of a scene but `cameras`, `display_name` and `server`. A scene opts out of one,
    such as `schedule`, by writing its key with no value."""

    camera: dict[str, Any] = Field({})
    """Any settings of a camera but `source`, `display_name` and `aim`."""

    @field_validator("scene")
    @classmethod
    def _fit_a_scene(cls, given: dict[str, Any]) -> dict[str, Any]:
        _refuse_own(given, "cameras", "display_name", "server")
        SceneConfig.model_validate({**given, "cameras": {"any": "any"}})
        return given

    @field_validator("camera")
    @classmethod
    def _fit_a_camera(cls, given: dict[str, Any]) -> dict[str, Any]:
        _refuse_own(given, "source", "display_name", "aim")
        CameraConfig.model_validate({**given, "source": "any"})
        return given


def _refuse_own(given: dict[str, Any], *keys: str) -> None:
    if own := given.keys() & keys:
        raise ValueError(f"`{min(own)}` cannot have a default. Write it where it applies")


def _with_defaults(own: object, defaults: object) -> object:
    if not (isinstance(own, dict) and isinstance(defaults, dict)):
        return own
    merged = {**defaults, **own}
    for key in own.keys() & _MERGED:
        merged[key] = _with_defaults({} if own[key] is None else own[key], defaults.get(key))
    # An empty key must never let pictures out that the defaults keep in.
    for key in defaults.keys() & {"pictures", "privacy_masks"}:
        if own.get(key) is None:
            merged[key] = defaults[key]
    return merged


class SiteConfig(Settings):
    """The whole of `viewfuse.yml`."""

    version: Literal[1] = 1
    """The format of this file and of the site folder."""

    servers: dict[Name, ServerConfig] = Field({DEFAULT_SERVER: ServerConfig()}, min_length=1)
    """The fusion servers, by name. One is enough for hundreds of cameras."""

    defaults: DefaultsConfig = DefaultsConfig()

    scenes: dict[Name, SceneConfig] = Field(default_factory=dict)
    """The places that are watched, by name."""

    recorder_url: RecorderTemplate | None = None
    """The address at which your own recorder plays an event, with fields such as `{camera}`,
    `{start_s}` and `{end_s}`. Events then link to it."""

    storage: StorageConfig = StorageConfig()
    notifications: NotificationsConfig = NotificationsConfig()

    renames: tuple[Rename, ...] = Field((), max_length=MAX_RENAMES)
    """Written by `rename` commands, so that servers move what they stored under the old names."""

    @field_validator("scenes", mode="before")
    @classmethod
    def _scenes_take_the_defaults(cls, scenes: object, info: ValidationInfo) -> object:
        defaults = info.data.get("defaults")
        if not (defaults and isinstance(scenes, dict)):
            return scenes
        filled = {name: _with_defaults(scene, defaults.scene) for name, scene in scenes.items()}
        for scene in filled.values():
            if isinstance(scene, dict) and isinstance(cameras := scene.get("cameras"), dict):
                scene["cameras"] = {
                    name: _with_defaults(_in_full(camera), defaults.camera)
                    for name, camera in cameras.items()
                }
        return filled

    @model_validator(mode="after")
    def _scenes_name_known_servers(self) -> Self:
        for name, scene in self.scenes.items():
            if scene.server not in self.servers:
                raise ValueError(
                    f'scene "{name}" is on server "{scene.server}", but the servers are '
                    f"{', '.join(self.servers)}. Give it one of those as its `server`"
                )
        return self

    @model_validator(mode="after")
    def _periods_have_a_zone(self) -> Self:
        """The server's own zone is no guide: in a container it is UTC."""
        for name, scene in self.scenes.items():
            periods = [e.periods for e in scene.closed]
            periods += [e.periods for e in scene.sensitivity.during]
            if not scene.time_zone and not all(map(is_always, periods)):
                raise ValueError(
                    f'scene "{name}" has `closed` or `sensitivity` periods, but no `time_zone`. '
                    "Give it one, such as Europe/Berlin"
                )
        return self

    @model_validator(mode="after")
    def _targets_name_known_scenes(self) -> Self:
        for name, target in self.notifications.targets.items():
            if unknown := set(target.scenes or ()) - self.scenes.keys():
                raise ValueError(
                    f'notification target "{name}" lists scene "{min(unknown)}", which the site '
                    "would not have. Correct its `scenes` first"
                )
        return self

    def scenes_on(self, server: str) -> dict[str, SceneConfig]:
        return {name: scene for name, scene in self.scenes.items() if scene.server == server}

    def cameras(self) -> dict[CameraId, CameraConfig]:
        return {
            CameraId(name, view): camera
            for name, scene in self.scenes.items()
            for view, camera in scene.cameras.items()
        }

    def display_names(self) -> dict[str, str]:
        """By `SCENE` and `SCENE/CAMERA`, for those that have one."""
        named: dict[Any, SceneConfig | CameraConfig] = {**self.scenes}
        named.update(self.cameras())
        return {str(key): each.display_name for key, each in named.items() if each.display_name}

    def present_name(self, camera: CameraId) -> CameraId:
        """What a camera of this name is called after the renames."""
        for change in () if camera in self.cameras() else self.renames:
            if change.scene == camera.scene and change.camera in (None, camera.camera):
                new = (camera.scene, change.to) if change.camera else (change.to, camera.camera)
                camera = CameraId(*new)
        return camera

    def certificates(self) -> set[str]:
        """The PEM files that cameras, notification targets and heartbeats name."""
        targets, beats = self.notifications.targets, self.notifications.heartbeats
        named = (*self.cameras().values(), *targets.values(), *beats.values())
        return {each.certificate for each in named if each.certificate}

    def scene(self, name: str) -> SceneConfig:
        if name not in self.scenes:
            known = ", ".join(self.scenes) or "none"
            raise InputError(f'The site has no scene "{name}". Its scenes are: {known}.')
        return self.scenes[name]

    def camera(self, scene: str, name: str) -> CameraConfig:
        cameras = self.scene(scene).cameras
        if name not in cameras:
            raise InputError(
                f'Scene "{scene}" has no camera "{name}". Its cameras are: {", ".join(cameras)}.'
            )
        return cameras[name]

    def server_name(self, name: str | None) -> str:
        """The server that was asked for, or the only one."""
        if name is None and len(self.servers) == 1:
            return next(iter(self.servers))
        if name not in self.servers:
            raise InputError(f"Choose a server with --server: {', '.join(self.servers)}.")
        return str(name)


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
