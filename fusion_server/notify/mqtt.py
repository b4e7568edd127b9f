"""MQTT: notices at QoS 1, each scene's state, and the server's availability."""

import contextlib
import hashlib
import json
import secrets
import selectors
import ssl
import time
from collections.abc import Callable, Mapping

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from common.config.folder import Site
from common.config.notifications import MqttConfig
from common.link.sockets import public_key_path, read_key
from fusion_server.domain.status import SceneStatus
from fusion_server.notify.notices import TIMEOUT_S, DeliveryError, Notice, tls_context, unreachable

KEEPALIVE_S = 15

States = Callable[[], Mapping[str, Mapping[str, str]]]
"""Gives each scene's retained payloads, by the last part of their topic."""

_PROTOCOLS = {5: MQTTProtocolVersion.MQTTv5, 3: MQTTProtocolVersion.MQTTv311}
_LEAVES = {"event": "events", "scene": "health", "report": "reports", "test": "test"}
_CONNECTED = 0
"""Stands for the connection among the broker's answers; message ids start at 1."""


def retained_payloads(status: SceneStatus, *, scoring: bool) -> dict[str, str]:
    """Coverage is rounded to steps of 0.05, so that it is not published at every poll."""
    cameras = {
        camera.name: {"coverage": round(camera.coverage * 20) / 20, "cause": camera.cause}
        if scoring
        else {"coverage": 0.0, "cause": "server_down"}
        for camera in status.cameras
    }
    return {"state": status.state if scoring else "blind", "coverage": json.dumps(cameras)}


class MqttTransport:
    """The transport to a broker. The outbox retries, so a failed connection is discarded.

    Without `states` it is a one-off connection, as for a test, and publishes no availability.
    """

    def __init__(
        self, site: Site, name: str, config: MqttConfig, server: str, states: States | None
    ) -> None:
        self._site = site
        self._name = name
        self._config = config
        self._server = server
        self._states = states
        self._own_topic = f"{config.topic}/servers/{server}"
        self._client: Client | None = None
        self._answers: dict[int, ReasonCode] = {}
        self._published: dict[str, str] = {}

    def send(self, notice: Notice) -> None:
        leaf = _LEAVES[notice.type.partition(".")[0]]
        topic = self._topic(notice.scene, leaf) if notice.scene else f"{self._own_topic}/{leaf}"
        self._publish(topic, notice.body)

    def keep_alive(self) -> bool:
        self._poll(self._client or self._connect(), 0.0)
        states = self._states() if self._states else {}
        wanted = {f"{self._own_topic}/availability": "online"} | {
            self._topic(scene, leaf): text
            for scene, payloads in states.items()
            if self._config.follows(scene)
            for leaf, text in payloads.items()
        }
        # An empty retained message deletes the state of a scene that is gone.
        gone = dict.fromkeys(self._published.keys() - wanted.keys(), "")
        for topic, text in (wanted | gone).items():
            if self._published.get(topic) != text:
                self._publish(topic, text.encode(), retain=True)
                self._published[topic] = text
        self._published = wanted
        return True

    def close(self) -> None:
        if self._client and self._states:
            with contextlib.suppress(DeliveryError):
                self._publish(f"{self._own_topic}/availability", b"offline", retain=True)
        if self._client:
            self._client.disconnect()
        self._drop_connection()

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
        if config.user:
            client.username_pw_set(
                config.user, config.secret and self._site.read_secret(config.secret)
            )
        if config.tls:
            client.tls_set_context(tls_context(self._site, config.certificate))
        if self._states:
            client.will_set(f"{self._own_topic}/availability", "offline", qos=1, retain=True)
        try:
            client.connect(config.host, config.broker_port, KEEPALIVE_S)
        except (OSError, ValueError) as error:
            raise unreachable(error) from None
        self._client, self._published = client, {}
        answer = self._await(client, _CONNECTED)
        if answer.is_failure:
            self._drop_connection()
            old = "protocol" in str(answer).lower()
            remedy = "Set `protocol: 3`" if old else "Check `user` and its password"
            raise DeliveryError(f"The broker refused the connection: {answer}. {remedy}.")
        return client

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

    def _poll(self, client: Client, timeout_s: float) -> None:
        try:
            working = _exchange(client, timeout_s)
        except Exception:  # noqa: BLE001 - paho raises all sorts for bytes that are not MQTT
            working = False
        if not working:
            self._drop_connection()
            raise DeliveryError("The broker hung up. Check that it runs, its port and `tls`.")

    def _drop_connection(self) -> None:
        if self._client and (connection := self._client.socket()):
            connection.close()
        self._client = None


def _exchange(client: Client, timeout_s: float) -> bool:
    """In place of paho's own loop, whose `select` fails in a process with over 1024 open files."""
    connection = client.socket()
    if connection is None:
        return False
    readable = isinstance(connection, ssl.SSLSocket) and connection.pending() > 0
    with selectors.DefaultSelector() as selector:
        selector.register(
            connection, selectors.EVENT_READ | selectors.EVENT_WRITE * client.want_write()
        )
        ready = selector.select(0 if readable else timeout_s)
    readable = readable or any(events & selectors.EVENT_READ for _, events in ready)
    return not ((readable and client.loop_read()) or client.loop_write() or client.loop_misc())
