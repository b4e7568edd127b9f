"""All of a server's targets, kept in line with the config."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

from common.config.folder import Site
from common.config.notifications import MqttConfig, WebhookConfig
from common.config.site import SiteConfig, endpoint
from common.errors import InputError
from fusion_server.notify.delivery import DeliveryWorker, Outbox
from fusion_server.notify.mqtt import MqttTransport, States
from fusion_server.notify.notices import DeliveryError, Notice, Sender, Transport, of_test
from fusion_server.notify.webhook import WebhookTransport
from fusion_server.store.records import NotFoundError, TargetState
from fusion_server.store.writer import DatabaseWriter, PendingWrite

_CLOSING_S = 2.0

Target = WebhookConfig | MqttConfig


class Notifier:
    """The set of delivery workers. For the scoring thread, except `states` and `test`."""

    def __init__(self, site: Site, server: str, writer: DatabaseWriter, states: States) -> None:
        self.sender = Sender(server, "")
        self._site = site
        self._writer = writer
        self._states = states
        self._config: SiteConfig | None = None
        # Replaced whole, because other threads read it.
        self._targets: Mapping[str, tuple[Target, DeliveryWorker]] = {}

    def configure(self, config: SiteConfig) -> None:
        """A target whose settings change keeps its outbox. One that is removed loses it."""
        if config is self._config:
            return
        self._config, server = config, self.sender.server
        self.sender = Sender(server, config.servers[server].console_link)
        earlier = dict(self._targets)
        targets = {}
        for name, target in config.notifications.targets.items():
            before, worker = earlier.pop(name, (None, None))
            if worker is None or before != target:
                if worker:
                    worker.stop(at_once=True)
                outbox = worker.outbox if worker else Outbox(name, self._writer)
                transport = transport_for(self._site, name, target, server, self._states)
                worker = DeliveryWorker(name, outbox, transport, after=worker)
            targets[name] = target, worker
        self._targets = targets
        for _, worker in earlier.values():
            worker.stop(at_once=True)
            worker.outbox.clear()

    def resume(self, stored: Mapping[str, Sequence[Notice]]) -> None:
        for name, notices in stored.items():
            if name in self._targets:
                self._targets[name][1].post(notices)
            else:
                outbox = Outbox(name, self._writer)
                outbox.add(notices)
                outbox.clear()

    def address(self, notice: Notice) -> tuple[list[PendingWrite], list[Callable[[], None]]]:
        """The notice's rows in the outboxes, and the calls that then start its delivery."""
        deliveries = [
            worker
            for target, worker in self._targets.values()
            if target.follows(notice.scene) and notice.type in target.notices
        ]
        rows = [worker.outbox.storing(notice) for worker in deliveries]
        return rows, [partial(worker.post, [notice]) for worker in deliveries]

    def undelivered_scenes(self) -> set[str]:
        return {scene for _, worker in self._targets.values() for scene in worker.outbox.scenes()}

    def states(self) -> list[TargetState]:
        return [_state(name, *pair) for name, pair in self._targets.items()]

    def test(self, name: str) -> str:
        if (found := self._targets.get(name)) is None:
            raise NotFoundError("There is no such webhook or broker.")
        target, worker = found
        failure = send_test(self._site, name, target, self.sender)
        if not failure:
            worker.post()
        return failure

    def close(self) -> None:
        """What is not delivered in a moment is delivered after the next start."""
        deadline_s = time.monotonic() + _CLOSING_S
        for _, worker in self._targets.values():
            worker.stop(at_once=False)
        for _, worker in self._targets.values():
            worker.join(max(deadline_s - time.monotonic(), 0.0))


def _state(name: str, target: Target, worker: DeliveryWorker) -> TargetState:
    outbox, oldest = worker.outbox, worker.outbox.oldest()
    return TargetState(
        name=name,
        kind="webhook" if isinstance(target, WebhookConfig) else "mqtt",
        where=whereabouts(target),
        scenes=target.scenes,
        waiting=len(outbox),
        oldest_waiting_s=oldest.made_s if oldest else None,
        last_delivery_s=worker.last_delivery_s,
        error=worker.error,
        delivered=outbox.delivered,
        dropped=outbox.dropped,
    )


def transport_for(
    site: Site, name: str, target: Target, server: str, states: States | None = None
) -> Transport:
    if isinstance(target, WebhookConfig):
        return WebhookTransport(site, target)
    return MqttTransport(site, name, target, server, states)


def whereabouts(target: Target) -> str:
    """Safe to show: even a host's name can be a secret."""
    if isinstance(target, MqttConfig):
        return endpoint(target.host, target.broker_port)
    return urlsplit(target.url).netloc if target.url else f"secrets/{target.url_secret}"


def send_test(site: Site, name: str, target: Target, sender: Sender) -> str:
    """Uses its own connection, and no outbox. Returns why it failed, or nothing."""
    try:
        with closing(transport_for(site, name, target, sender.server)) as transport:
            transport.send(of_test(sender))
    except (DeliveryError, InputError) as error:
        return str(error)
    return ""
