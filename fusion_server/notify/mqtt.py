"""MQTT: notices at QoS 1, each scene's state, the server's availability, and commands."""

import contextlib
import hashlib
import json
import math
import secrets
import selectors
import ssl
import time
from collections.abc import Callable, Mapping

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from common.config.folder import Site
from common.config.notifications import MqttConfig
from common.link.sockets import public_key_path, read_key
from fusion_server.domain.status import SceneStatus
from fusion_server.notify.context import NoticeContext
from fusion_server.notify.failures import TIMEOUT_S, DeliveryError, unreachable
from fusion_server.notify.home_assistant import HomeAssistantBridge
from fusion_server.notify.notices import Notice, tls_context
from fusion_server.store.records import QuietState

KEEPALIVE_S = 15

States = Callable[[], Mapping[str, Mapping[str, str]]]
"""Gives each scene's retained payloads, by the last part of their topic."""

_PROTOCOLS = {5: MQTTProtocolVersion.MQTTv5, 3: MQTTProtocolVersion.MQTTv311}
_LEAVES = {"event": "events", "scene": "health", "report": "reports", "test": "test"}
_RETAINED = ("state", "coverage", "reason", "event", "armed", "snooze", "picture")
_SWITCH = {True: "ON", False: "OFF"}
_MAX_INCOMING_BYTES = 16_384
_REFUSED_RETRY_S = 15.0
_MAX_READS = 1000
_MAX_TOPICS = 100_000
_CONNECTED = 0
"""Stands for the connection among the broker's answers; message ids start at 1."""


def retained_payloads(
    status: SceneStatus | None, quiet: QuietState, *, scoring: bool
) -> dict[str, str]:
    """A scene that is starting has no `status`. `None` is Home Assistant's word for unknown.

    Coverage is rounded to steps of 0.05, so that it is not published at every poll.
    """
    switches = {"armed": _SWITCH[quiet.armed], "snooze": _SWITCH[quiet.snooze is not None]}
    if status is None:
        return {"event": "None", **switches}
    cameras = {
        camera.name: {"coverage": round(camera.coverage * 20) / 20, "cause": camera.cause}
        if scoring
        else {"coverage": 0.0, "cause": "server_down"}
        for camera in status.cameras
    }
    state = status.state if scoring else "blind"
    latest = next((event for event in status.recent_events if not event.quiet), None)
    active = latest is not None and not latest.closed
    return {
        "state": state,
        "coverage": json.dumps(cameras),
        # Before `event`, so that whatever that triggers finds the reason in place.
        "reason": (latest and latest.reason) or "None",
        "event": _SWITCH[active] if state in ("watching", "degraded") else "None",
        **switches,
    }


class MqttTransport:
    """The transport to a broker. The outbox retries, so a failed connection is discarded.

    Without `states` it is a one-off connection, as for a test, and publishes no availability.
    """

    def __init__(
        self,
        site: Site,
        name: str,
        config: MqttConfig,
        server: str,
        states: States | None,
        context: NoticeContext | None = None,
    ) -> None:
        self._site = site
        self._name = name
        self._config = config
        self._server = server
        self._states = states
        self._own_topic = f"{config.topic}/servers/{server}"
        self._client: Client | None = None
        self._answers: dict[int, ReasonCode] = {}
        self._published: dict[str, bytes] = {}
        self._refused: dict[str, tuple[float, str]] = {}
        self._context = context
        self._bridge = None
        if context and config.home_assistant:
            self._bridge = HomeAssistantBridge(name, config, server, context)
        self._subscribed = False
        self._drained_s = 0.0
        """When the connection last held nothing unread."""

    def send(self, notice: Notice) -> None:
        leaf = _LEAVES[notice.type.partition(".")[0]]
        topic = self._topic(notice.scene, leaf) if notice.scene else f"{self._own_topic}/{leaf}"
        self._publish(topic, notice.body)

    def keep_alive(self) -> bool:
        client, bridge = self._client or self._connect(), self._bridge
        for _ in range(_MAX_READS):
            polled_s = time.time()
            if not self._poll(client, 0.0):
                self._drained_s = polled_s
                break
        if bridge:
            bridge.obey()
        states = self._states() if self._states else {}
        wanted = {
            self._topic(scene, leaf): text.encode()
            for scene, payloads in states.items()
            if self._config.follows(scene)
            for leaf, text in payloads.items()
        }
        wanted = {f"{self._own_topic}/availability": b"online"} | wanted
        for topic, payload in wanted.items():
            self._retain(topic, payload)
        if bridge:
            if not self._subscribed:
                self._subscribe(client, bridge.subscriptions)
            wanted |= (added := bridge.retained(states))
            for topic, payload in added.items():
                self._retain(topic, payload)
        # An empty retained message deletes what belongs to a scene or camera that is gone.
        for topic in [topic for topic in self._published if topic not in wanted]:
            self._retain(topic, b"")
            del self._published[topic]
        self._refused = {topic: each for topic, each in self._refused.items() if topic in wanted}
        for _, reason in self._refused.values():
            raise DeliveryError(reason, refused=True)
        return True

    def close(self) -> None:
        if self._client and self._states:
            with contextlib.suppress(DeliveryError):
                self._publish(f"{self._own_topic}/availability", b"offline", retain=True)
                if self._bridge and self._bridge.is_withdrawn:
                    for topic in [
                        t for t in self._published if t.endswith(("/config", "/picture"))
                    ]:
                        self._retain(topic, b"")
        if self._client:
            self._client.disconnect()
        self._drop_connection()

    def _retain(self, topic: str, payload: bytes) -> None:
        """A topic that the broker forbids holds up no other, and is tried again later."""
        retry_s, _ = self._refused.get(topic, (math.inf, None))
        if self._published.get(topic) == payload and time.monotonic() < retry_s:
            return
        self._refused.pop(topic, None)
        try:
            self._publish(topic, payload, retain=True)
        except DeliveryError as error:
            if not error.refused:
                raise
            self._refused[topic] = time.monotonic() + _REFUSED_RETRY_S, str(error)
        self._published[topic] = payload

    def _subscribe(self, client: Client, topics: list[str]) -> None:
        """The session is clean and the QoS 0, so the broker neither queues nor repeats a command.

        The retain flag is kept as published, or a retained command would pass for a live one once.
        """
        options = SubscribeOptions(qos=0, noLocal=True, retainAsPublished=True)
        _, number = client.subscribe([(topic, options) for topic in topics])
        if (answer := self._await(client, number or -1)).is_failure:
            raise DeliveryError(
                f"The broker refused a subscription to {' and '.join(topics)}: {answer}. "
                "Check its access rules."
            )
        self._subscribed = True

    def _receive(self, message: MQTTMessage) -> None:
        bridge, payload = self._bridge, bytes(message.payload)
        if bridge is None:
            return
        if not message.topic.endswith("/config"):
            retained = message.retain or message.dup
            bridge.receive(message.topic, payload, retained=retained, since_s=self._drained_s)
        elif payload and len(self._published) < _MAX_TOPICS:
            # An earlier run left it. It is deleted unless it is still wanted, after its scene's
            # picture and states, to which nothing else leads.
            if scene := bridge.abandoned_scene(payload):
                self._published |= {self._topic(scene, leaf): b"outdated" for leaf in _RETAINED}
            self._published.setdefault(message.topic, payload)

    def _topic(self, scene: str, leaf: str) -> str:
        return f"{self._config.topic}/scenes/{scene}/{leaf}"

    def _connect(self) -> Client:
        config = self._config
        client = Client(
            CallbackAPIVersion.VERSION2,
            self._client_id(),
            protocol=_PROTOCOLS[config.protocol],
            reconnect_on_failure=False,
        )
        client.connect_timeout = TIMEOUT_S
        answers = self._answers = {}
        client.on_connect = lambda _c, _u, _flags, code, _p: answers.update({_CONNECTED: code})
        client.on_publish = lambda _c, _u, number, code, _p: answers.update({number: code})
        client.on_subscribe = lambda _c, _u, number, codes, _p: answers.update({number: max(codes)})
        client.on_message = lambda _c, _u, message: self._receive(message)
        limits = None
        if self._bridge:
            limits = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
            limits.MaximumPacketSize = _MAX_INCOMING_BYTES
        if config.user:
            client.username_pw_set(
                config.user, config.secret and self._site.read_secret(config.secret)
            )
        if config.tls:
            client.tls_set_context(tls_context(self._site, config.certificate))
        if self._states:
            client.will_set(f"{self._own_topic}/availability", "offline", qos=1, retain=True)
        try:
            client.connect(config.host, config.broker_port, KEEPALIVE_S, properties=limits)
        except (OSError, ValueError) as error:
            raise unreachable(error) from None
        self._client, self._published, self._subscribed = client, {}, False
        self._published |= dict.fromkeys(self._renamed_topics(), b"outdated")
        self._drained_s = time.time()
        answer = self._await(client, _CONNECTED)
        if answer.is_failure:
            self._drop_connection()
            old = "protocol" in str(answer).lower()
            remedy = "Set `protocol: 3`" if old else "Check `user` and its password"
            raise DeliveryError(f"The broker refused the connection: {answer}. {remedy}.")
        return client

    def _renamed_topics(self) -> list[str]:
        """What an earlier run may have retained for scenes that have another name now."""
        if not (self._context and self._states):
            return []
        site = self._context.config()
        scenes = {each.scene for each in site.renames if each.server == self._server}
        return [self._topic(s, leaf) for s in scenes - site.scenes.keys() for leaf in _RETAINED]

    def _client_id(self) -> str:
        """The same after a crash, so that the broker ends the old session before the new starts.

        Otherwise the old one's last will would later say `offline` of a server that is back.
        """
        if self._states is None:
            return "viewfuse" + secrets.token_hex(7)
        key = read_key(public_key_path(self._site.server_key))
        digest = hashlib.sha256(key + f"/{self._server}/{self._name}".encode())
        return "viewfuse" + digest.hexdigest()[:14]

    def _publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        client = self._client or self._connect()
        answer = self._await(client, client.publish(topic, payload, qos=1, retain=retain).mid)
        if answer.is_failure:
            reason = f"The broker refused a message to {topic}: {answer}. Check its access rules."
            raise DeliveryError(reason, refused=True)

    def _await(self, client: Client, number: int) -> ReasonCode:
        deadline_s = time.monotonic() + TIMEOUT_S
        while number not in self._answers:
            if time.monotonic() > deadline_s:
                self._drop_connection()
                raise unreachable(TimeoutError())
            try:
                self._poll(client, 0.5)
            except DeliveryError:
                # A broker that refuses a login says so, and hangs up at once.
                if number not in self._answers:
                    raise
        return self._answers.pop(number)

    def _poll(self, client: Client, timeout_s: float) -> bool:
        """True if there was something to read."""
        try:
            working, readable = _exchange(client, timeout_s)
        except Exception:  # noqa: BLE001 - paho raises all sorts for bytes that are not MQTT
            working = False
        if not working:
            self._drop_connection()
            raise DeliveryError("The broker hung up. Check that it runs, its port and `tls`.")
        return readable

    def _drop_connection(self) -> None:
        if self._client and (connection := self._client.socket()):
            connection.close()
        self._client = None


def _exchange(client: Client, timeout_s: float) -> tuple[bool, bool]:
    """In place of paho's own loop, whose `select` fails in a process with over 1024 open files.

    Returns whether the connection works, and whether it had something to read.
    """
    connection = client.socket()
    if connection is None:
        return False, False
    readable = isinstance(connection, ssl.SSLSocket) and connection.pending() > 0
    with selectors.DefaultSelector() as selector:
        selector.register(
            connection, selectors.EVENT_READ | selectors.EVENT_WRITE * client.want_write()
        )
        ready = selector.select(0 if readable else timeout_s)
    readable = readable or any(events & selectors.EVENT_READ for _, events in ready)
    failed = (readable and client.loop_read()) or client.loop_write() or client.loop_misc()
    return not failed, readable
