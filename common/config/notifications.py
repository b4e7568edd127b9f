"""The webhooks, MQTT brokers and Apprise services that a site notifies."""

from collections.abc import Iterable
from typing import ClassVar, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from common.registry import REASONS
from common.settings import Name, Settings

GapNoticeType = Literal["scene.blind", "scene.recovered", "scene.degraded", "scene.gap"]
ReportNoticeType = Literal["report.weekly", "report.model"]
NoticeType = Literal[
    "event.raised", "event.updated", "event.closed", GapNoticeType, ReportNoticeType
]
TargetKind = Literal["webhook", "mqtt", "apprise"]

SECTIONS: dict[TargetKind, str] = {"webhook": "webhooks", "mqtt": "mqtt", "apprise": "apprise"}
"""The key under `notifications` that holds each kind of target."""

_ESCALATING = ("event.raised", "event.updated", "scene.blind")


def check_web_address(address: str) -> str:
    """Raises a ValueError that does not repeat the address."""
    try:
        parts = urlsplit(address)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not address.isprintable() or " " in address:
        raise ValueError("a webhook's address starts with https:// or http:// and has no spaces")
    return address


class TargetConfig(Settings):
    """The settings that all notification targets share."""

    scenes: tuple[Name, ...] | None = Field(None, min_length=1)
    """The scenes whose notices it gets. All, if unset."""

    notices: tuple[NoticeType, ...] = Field(get_args(NoticeType), min_length=1)
    """The types of notice that it gets."""

    reasons: tuple[str, ...] | None = Field(None, min_length=1)
    """It hears only of events with one of these reasons, such as `person_down`. All, if unset."""

    escalate_after_s: float | None = Field(None, ge=1, le=86_400)
    """If set, it hears only of events and blind scenes that nobody acknowledges for this long."""

    certificate: str | None = None
    """A PEM file to trust for TLS in place of the public authorities, relative to the site."""

    @field_validator("scenes", "notices", "reasons", mode="before")
    @classmethod
    def _one_or_many(cls, given: object) -> object:
        return str(given).replace(",", " ").split() if isinstance(given, str | int) else given

    @field_validator("reasons")
    @classmethod
    def _known_reasons(cls, reasons: tuple[str, ...]) -> tuple[str, ...]:
        reasons = tuple(reason.lower().replace("-", "_").replace(" ", "_") for reason in reasons)
        if set(reasons) - REASONS.keys():
            raise ValueError(f"a reason is one of {', '.join(sorted(REASONS))}")
        return reasons

    @model_validator(mode="after")
    def _gets_something(self) -> Self:
        if not any(map(self.takes, self.notices)):
            raise ValueError(f"only {', '.join(_ESCALATING)} escalate, and `notices` has none")
        return self

    def follows(self, scene: str) -> bool:
        return self.scenes is None or scene in self.scenes

    def takes(self, type: str) -> bool:
        return type in self.notices and (self.escalate_after_s is None or type in _ESCALATING)

    def has_reason(self, reasons: Iterable[str]) -> bool:
        return self.reasons is None or not set(self.reasons).isdisjoint(reasons)


class WebhookConfig(TargetConfig):
    """The settings of one webhook."""

    kind: ClassVar[TargetKind] = "webhook"

    url: str | None = None
    """The address to post to, if there is no token or password in it."""

    url_secret: Name | None = None
    """In place of `url`: the file under `secrets/` that holds the address."""

    signing_secret: Name
    """The file under `secrets/` that holds the key with which requests are signed."""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str) -> str:
        parts = urlsplit(check_web_address(url.strip()))
        if "@" in parts.netloc or parts.query:
            raise ValueError(
                "an address with a login or a query may hold a secret. Put it in a file under "
                "secrets/ and name that as `url_secret`, or use `viewfuse notify add`"
            )
        return url.strip()

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_secret is None):
            raise ValueError("a webhook needs either `url` or `url_secret`")
        return self


class MqttConfig(TargetConfig):
    """The settings of one MQTT broker."""

    kind: ClassVar[TargetKind] = "mqtt"

    host: str = Field(max_length=253)
    """The broker's host name or IP address."""

    port: int | None = Field(None, ge=1, le=65535)
    """If unset, 1883, or 8883 with TLS."""

    tls: bool = False
    """Encrypt the connection, and verify the broker's certificate."""

    user: str | None = Field(None, min_length=1, max_length=200)
    """The name to log in with."""

    secret: Name | None = None
    """The file under `secrets/` that holds the user's password."""

    topic: str = Field("viewfuse", max_length=200)
    """What every topic starts with."""

    protocol: Literal[5, 3] = 5
    """`3` is MQTT 3.1.1, for old brokers. Those cannot say that a topic is forbidden."""

    home_assistant: bool = False
    """Publish each scene as a Home Assistant device, and obey its arm and snooze commands."""

    discovery_prefix: str = Field("homeassistant", max_length=200)
    """What Home Assistant's discovery topics start with."""

    pictures: bool = True
    """With `home_assistant`, publish the picture of each scene's last event."""

    @field_validator("protocol", mode="before")
    @classmethod
    def _from_version_text(cls, protocol: object) -> object:
        return {"3": 3, "3.1.1": 3, "5": 5, "5.0": 5}.get(str(protocol), protocol)

    @field_validator("host")
    @classmethod
    def _host_alone(cls, host: str) -> str:
        if not host or host.count(":") == 1 or not all(c.isalnum() or c in "_.:-" for c in host):
            raise ValueError("give the host alone, and the rest as `port`, `tls` and `user`")
        return host

    @field_validator("topic", "discovery_prefix")
    @classmethod
    def _plain_topic(cls, topic: str) -> str:
        topic = topic.strip().rstrip("/")
        if not topic or not topic.isprintable() or topic[0] == "$" or {"+", "#"} & set(topic):
            raise ValueError("a topic is not empty, has no + or #, and does not start with $")
        return topic

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.secret and not self.user:
            raise ValueError("a `secret` needs a `user`")
        if self.certificate and not self.tls:
            raise ValueError("a `certificate` needs `tls: true`")
        if self.home_assistant and self.protocol == 3:
            raise ValueError(
                "`home_assistant` needs `protocol: 5`, since MQTT 3.1.1 hides that a command is "
                "retained"
            )
        return self

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.tls else 1883)


class AppriseConfig(TargetConfig):
    """The settings of one chat, push or mail service."""

    kind: ClassVar[TargetKind] = "apprise"

    url_secret: Name
    """The file under `secrets/` that holds the service's Apprise address."""

    notices: tuple[NoticeType, ...] = Field(
        tuple(type for type in get_args(NoticeType) if type != "event.closed"), min_length=1
    )
    """The types of notice that it gets."""

    pictures: bool = True
    """Attach the event's picture, if the service takes pictures."""


Target = WebhookConfig | MqttConfig | AppriseConfig


class HeartbeatConfig(Settings):
    """The settings of one server's heartbeat."""

    url_secret: Name
    """The file under `secrets/` that holds the address to call."""

    interval_s: float = Field(60, ge=1, le=86_400)
    """The time between two calls."""

    certificate: str | None = None
    """A PEM file to trust for TLS in place of the public authorities, relative to the site."""


class NotificationsConfig(Settings):
    """A site's notification targets and heartbeats."""

    webhooks: dict[Name, WebhookConfig] = Field(default_factory=dict, max_length=20)
    """The addresses that get a signed POST for each notice, by name."""

    mqtt: dict[Name, MqttConfig] = Field(default_factory=dict, max_length=5)
    """The brokers that get each notice and each scene's state, by name."""

    apprise: dict[Name, AppriseConfig] = Field(default_factory=dict, max_length=20)
    """The chat, push and mail services that get a message for each notice, by name."""

    heartbeats: dict[Name, HeartbeatConfig] = Field(default_factory=dict)
    """The address that each server calls regularly while it scores, by the server's name."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [*self.webhooks, *self.mqtt, *self.apprise]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'"{twice[0]}" names two notification targets. Rename one')
        return self

    @property
    def targets(self) -> dict[str, Target]:
        return {**self.webhooks, **self.mqtt, **self.apprise}
