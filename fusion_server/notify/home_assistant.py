"""Home Assistant: each scene as a device by MQTT discovery, and the commands of its controls."""

import contextlib
import hashlib
import json
import math
import re
import time
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from typing import Any, NamedTuple, get_args

from common.config.notifications import MqttConfig
from common.config.renames import lasting_id
from common.config.site import SceneConfig, SiteConfig
from common.errors import ViewfuseError
from common.settings import check_name
from fusion_server.domain.status import SceneState
from fusion_server.notify.context import NoticeContext, SceneCommands

SNOOZE_MIN = 60
STALE_S = 10.0
"""A command that may have waited this long silences nothing."""

_PICTURE_CHECK_S = 10.0
_AFTER_EVENT_S = 5.0
_NOTICE = (
    "{{ {'event_type': value_json.type.split('.')[1], 'title': value_json.title, "
    "'message': value_json.message, 'url': value_json.url, 'id': value_json.event.id, "
    "'reasons': value_json.event.causes | map(attribute='reason') | list} | tojson }}"
)
_COVERAGE = "{{ (value_json.values() | map(attribute='coverage') | min * 100) | round | int }}"


class Command(NamedTuple):
    """A message on a command topic, and the earliest time at which it may have been sent."""

    scene: str
    control: str
    payload: str
    retained: bool
    since_s: float

    @property
    def doubt(self) -> str:
        """Why it may not be what someone wants now, or nothing."""
        if self.retained:
            return "It was retained."
        restores = (self.control, self.payload) in (("armed", "ON"), ("snooze", "OFF"))
        # The wall clock also counts the time for which the machine was suspended.
        is_late = abs(time.time() - self.since_s) > STALE_S
        return "It came too late." if is_late and not restores else ""


class HomeAssistantBridge:
    """The retained messages and the commands that `home_assistant` adds to one broker."""

    def __init__(self, name: str, config: MqttConfig, server: str, context: NoticeContext) -> None:
        self._name = name
        self._config = config
        self._server = server
        self._context = context
        self._node = f"viewfuse-{_digest(f'{config.topic}/{server}')}"
        self._described: SiteConfig | None = None
        self._discovery: dict[str, bytes] = {}
        self._pictures: dict[str, tuple[float, bytes]] = {}
        self._event_seen_s: dict[str, float] = {}
        self._commands: dict[tuple[str, str, bool], Command] = {}

    @property
    def subscriptions(self) -> list[str]:
        """The commands, and this server's own discovery messages, to find outdated ones."""
        prefix = self._config.discovery_prefix
        return [f"{self._config.topic}/scenes/+/+/set", f"{prefix}/+/{self._node}/+/config"]

    @property
    def is_withdrawn(self) -> bool:
        """The config no longer asks for these devices."""
        now = self._context.config().notifications.mqtt.get(self._name)
        place = self._config.topic, self._config.discovery_prefix
        return now is None or not now.home_assistant or (now.topic, now.discovery_prefix) != place

    def retained(self, states: Mapping[str, Mapping[str, str]]) -> dict[str, bytes]:
        """The discovery messages and the pictures, by topic."""
        site = self._context.config()
        scenes = self._scenes(site)
        if site is not self._described:
            messages = (message for name in scenes for message in self._describe(site, name))
            self._described, self._discovery, self._pictures = site, dict(messages), {}
        return self._discovery | {
            f"{self._config.topic}/scenes/{scene}/picture": self._picture(scene, states)
            for scene in scenes
        }

    def abandoned_scene(self, discovery: bytes) -> str | None:
        """The scene of an earlier run's discovery message, if no server publishes it here now."""
        site, topic = self._context.config(), self._config.topic
        with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
            base, _, name = str(json.loads(discovery)["device"]["configuration_url"]).rpartition(
                "/"
            )
            is_published = name in site.scenes and any(
                broker.topic == topic and broker.follows(name)
                for broker in site.notifications.mqtt.values()
            )
            if base.endswith("/scenes") and not is_published:
                return check_name(name)
        return None

    def receive(self, topic: str, payload: bytes, *, retained: bool, since_s: float) -> None:
        """Keep a command for `obey`. Only the latest for each control is kept."""
        scene, _, control = topic.removeprefix(f"{self._config.topic}/scenes/").partition("/")
        control = control.removesuffix("/set")
        known = control in ("armed", "snooze", "acknowledge")
        # An empty message is how a retained one is deleted.
        if known and payload and scene in self._scenes(self._context.config()):
            text = payload[:40].decode(errors="replace").strip().upper()
            command = Command(scene, control, text, retained, since_s)
            self._commands[scene, control, retained] = command

    def obey(self) -> None:
        who, server = f"mqtt:{self._name}", self._context.commands
        while server and self._commands:
            command = self._commands.pop(next(iter(self._commands)))
            try:
                refusal = command.doubt or self._run(command, server, who)
            except ViewfuseError as error:
                refusal = str(error)
            if refusal:
                detail = f"{command.control} {command.payload!r}: {refusal}"
                server.audit(who, "ignored a command", scene=command.scene, detail=detail)

    def _run(self, command: Command, server: SceneCommands, who: str) -> str:
        """Returns why it was refused, or nothing."""
        scene = command.scene
        match command.control, command.payload:
            case "armed", "ON" | "OFF":
                server.set_armed(scene, command.payload == "ON", who)
            case "snooze", "OFF":
                server.end_snooze(scene, who)
            case "snooze", "ON":
                server.snooze(scene, 60 * SNOOZE_MIN, who)
            case "snooze", minutes if minutes.isdecimal():
                server.snooze(scene, 60 * int(minutes), who)
            case "acknowledge", "PRESS":
                server.acknowledge_all(who, time.time(), scene)
                if self._context.is_blind_unanswered(scene):
                    server.acknowledge_blind(scene, who)
            case _:
                return "That control has no such command."
        return ""

    def _scenes(self, site: SiteConfig) -> dict[str, SceneConfig]:
        return {n: s for n, s in site.scenes_on(self._server).items() if self._config.follows(n)}

    def _picture(self, scene: str, states: Mapping[str, Mapping[str, str]]) -> bytes:
        """It is read anew each second around an event, while the picture follows the peak."""
        now_s = time.monotonic()
        if states.get(scene, {}).get("event") == "ON":
            self._event_seen_s[scene] = now_s
        recent = now_s - self._event_seen_s.get(scene, -math.inf) < _AFTER_EVENT_S
        read_s, picture = self._pictures.get(scene, (-math.inf, b""))
        if self._config.pictures and now_s - read_s >= (1.0 if recent else _PICTURE_CHECK_S):
            picture = self._context.latest_picture(scene)
            self._pictures[scene] = now_s, picture
        return picture

    def _describe(self, site: SiteConfig, name: str) -> Iterator[tuple[str, bytes]]:
        """Ids and discovery topics outlast a rename, so that the user's automations do too."""
        scene, url = site.scenes[name], site.servers[self._server].console_link
        base, own = f"{self._config.topic}/scenes/{name}", lasting_id(site.renames, name)
        device = f"{self._config.topic}/scenes/{own}"
        cameras = {camera: lasting_id(site.renames, name, camera) for camera in scene.cameras}
        shared = {
            "device": {
                "identifiers": [device],
                "name": scene.display_name or name,
                "manufacturer": "viewfuse",
                "model": "Scene",
                "configuration_url": f"{url}/scenes/{name}",
            },
            "origin": {"name": "viewfuse", "sw_version": version("viewfuse")},
            "availability_topic": f"{self._config.topic}/servers/{self._server}/availability",
        }
        for component, key, entity in _entities(base, scene, cameras, self._config.pictures):
            id = f"{device}/{key}"
            # Only some characters are allowed here, so the digest keeps names apart.
            slug = re.sub(r"[^A-Za-z0-9_-]", "_", f"{own}_{key}")
            place = f"{self._config.discovery_prefix}/{component}/{self._node}"
            message = json.dumps({"unique_id": id, **entity, **shared}).encode()
            yield f"{place}/{slug}-{_digest(id)}/config", message


def _entities(
    base: str, scene: SceneConfig, camera_ids: Mapping[str, str], pictures: bool
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each entity's component, key and settings."""

    def shown(leaf: str, **more: Any) -> dict[str, Any]:
        return {"name": leaf.capitalize(), "state_topic": f"{base}/{leaf}", **more}

    def command(leaf: str) -> dict[str, Any]:
        return {"command_topic": f"{base}/{leaf}/set", "retain": False, "qos": 0}

    types = ["raised", "updated", "closed"]
    yield "binary_sensor", "event", shown("event", device_class="safety")
    yield (
        "event",
        "notice",
        shown("events", name="Notice", event_types=types, value_template=_NOTICE),
    )
    yield "sensor", "reason", shown("reason", icon="mdi:comment-question-outline")
    yield "sensor", "state", shown("state", device_class="enum", options=get_args(SceneState))
    percent = {"unit_of_measurement": "%", "state_class": "measurement", "icon": "mdi:eye-check"}
    yield "sensor", "coverage", shown("coverage", value_template=_COVERAGE, **percent)
    yield "switch", "armed", shown("armed", icon="mdi:shield-home", **command("armed"))
    yield "switch", "snooze", shown("snooze", icon="mdi:bell-sleep", **command("snooze"))
    yield "button", "acknowledge", {"name": "Acknowledge", **command("acknowledge")}
    if pictures and any(camera.pictures for camera in scene.cameras.values()):
        yield "image", "picture", {"name": "Last event", "image_topic": f"{base}/picture"}
    for camera, settings in scene.cameras.items():
        own = f"value_json.get('{camera}', {{'cause': 'starting'}})"
        health = shown(
            "coverage",
            name=f"Camera {settings.display_name or camera}",
            device_class="problem",
            entity_category="diagnostic",
            value_template=f"{{{{ 'OFF' if {own}.cause in (none, 'learning') else 'ON' }}}}",
            json_attributes_topic=f"{base}/coverage",
            json_attributes_template=f"{{{{ {own} | tojson }}}}",
        )
        yield "binary_sensor", f"cameras/{camera_ids[camera]}", health


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
