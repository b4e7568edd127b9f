"""All of a server's targets, kept in line with the config."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from common.config.folder import Site
from common.config.notifications import AppriseConfig, MqttConfig, Target, WebhookConfig
from common.config.site import SiteConfig, endpoint
from common.errors import InputError
from fusion_server.notify.apprise_transport import AppriseTransport
from fusion_server.notify.context import NoticeContext
from fusion_server.notify.delivery import DeliveryWorker, Outbox
from fusion_server.notify.failures import DeliveryError
from fusion_server.notify.mqtt import MqttTransport, States
from fusion_server.notify.notices import Notice, Sender, Transport, escalated, of_event, of_test
from fusion_server.notify.webhook import WebhookTransport
from fusion_server.store.records import NotFoundError, StoredEvent, TargetState
from fusion_server.store.writer import DatabaseWriter, PendingWrite

_CLOSING_S = 2.0

Addressed = tuple[list[PendingWrite], list[Callable[[], None]]]
"""Rows for the outboxes, and the calls that then start their delivery."""


class Notifier:
    """The set of delivery workers. For the scoring thread, except `states`, `test` and reports."""

    def __init__(
        self,
        site: Site,
        server: str,
        writer: DatabaseWriter,
        states: States,
        context: NoticeContext | None = None,
    ) -> None:
        self.sender = Sender(server, "")
        self._site = site
        self._writer = writer
        self._states = states
        self._context = context
        self._config: SiteConfig | None = None
        self._told: dict[str, dict[str, str]] = {}
        """For each open event: the targets with `reasons` that know of it, and as what."""
        # Replaced whole, because other threads read it.
        self._targets: Mapping[str, tuple[Target, DeliveryWorker]] = {}

    def configure(self, config: SiteConfig) -> None:
        """A target whose settings change keeps its outbox. One that is removed loses it."""
        if config is self._config:
            return
        self._config, server = config, self.sender.server
        zones = {name: scene.time_zone for name, scene in config.scenes.items()}
        self.sender = Sender(
            server, config.servers[server].console_link, zones, config.display_names()
        )
        earlier = dict(self._targets)
        targets = {}
        for name, target in config.notifications.targets.items():
            before, worker = earlier.pop(name, (None, None))
            if worker is None or before != target:
                if worker:
                    worker.stop(at_once=True)
                outbox = (
                    worker.outbox if worker else Outbox(name, self._writer, self._is_unanswered)
                )
                live = self._states, self._context
                transport = transport_for(self._site, name, target, server, *live)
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

    def address(self, notice: Notice) -> Addressed:
        if notice.type == "event.raised":
            self._told.setdefault(notice.subject, {})
        addressed = self._route(
            lambda name, target: (
                self._by_reason(name, target, notice) if target.follows(notice.scene) else ()
            )
        )
        if notice.type == "event.closed":
            self._told.pop(notice.subject, None)
        return addressed

    def address_new_reasons(self, open_events: Sequence[StoredEvent]) -> Addressed:
        """For the targets with `reasons` that these events have come to match as they went on."""
        self._told = {e.id: self._told[e.id] for e in open_events if e.id in self._told}
        return self._route(
            lambda name, target: [
                notice
                for event in open_events
                if target.reasons and target.follows(event.scene)
                if event.id in self._told and name not in self._told[event.id]
                for notice in self._by_reason(name, target, of_event(self.sender, event))
            ]
        )

    def address_report(self, make: Callable[[tuple[str, ...] | None], Notice | None]) -> Addressed:
        """`make` gives the weekly report of a target's scenes, where None stands for all."""
        return self._route(
            lambda _, target: (
                [*filter(None, [make(target.scenes)])] if target.takes("report.weekly") else ()
            )
        )

    def withdraw(self, event: str) -> None:
        for _, worker in self._targets.values():
            worker.outbox.withdraw(event)

    def undelivered_scenes(self) -> set[str]:
        return {scene for _, worker in self._targets.values() for scene in worker.outbox.scenes()}

    def states(self) -> list[TargetState]:
        return [_state(name, *pair) for name, pair in self._targets.items()]

    def test(self, name: str) -> str:
        if (found := self._targets.get(name)) is None:
            raise NotFoundError("There is no such notification target.")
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

    def _is_unanswered(self, notice: Notice) -> bool:
        return self._context is None or self._context.is_unanswered(notice)

    def _by_reason(self, name: str, target: Target, notice: Notice) -> list[Notice]:
        """What a target gets of a notice. It hears of an event once that has one of its reasons."""
        if (event := notice.event) is None or target.reasons is None:
            return [notice]
        matches = target.has_reason(cause.reason for cause in event.causes)
        told, reason = self._told.get(event.id), event.causes[0].reason if event.causes else ""
        if told is None:  # It was raised before a restart.
            return [notice] * matches
        if name in told:
            is_news = event.closed or (notice.type == "event.updated" and told[name] != reason)
            return [notice] * is_news
        if not matches:
            return []
        told[name] = reason
        return [of_event(self.sender, replace(event, closed=False)), *[notice] * event.closed]

    def _route(self, notices_for: Callable[[str, Target], Iterable[Notice]]) -> Addressed:
        posts = [
            (worker, escalated(notice, after_s) if (after_s := target.escalate_after_s) else notice)
            for name, (target, worker) in self._targets.items()
            for notice in notices_for(name, target)
            if target.takes(notice.type)
        ]
        rows = [worker.outbox.storing(notice) for worker, notice in posts]
        return rows, [partial(worker.post, [notice]) for worker, notice in posts]


def _state(name: str, target: Target, worker: DeliveryWorker) -> TargetState:
    outbox, oldest = worker.outbox, worker.outbox.oldest()
    return TargetState(
        name=name,
        kind=target.kind,
        where=whereabouts(target),
        scenes=target.scenes,
        waiting=len(outbox),
        oldest_waiting_s=oldest.made_s + oldest.held_s if oldest else None,
        last_delivery_s=worker.last_delivery_s,
        error=worker.error,
        delivered=outbox.delivered,
        dropped=outbox.dropped,
    )


def transport_for(
    site: Site,
    name: str,
    target: Target,
    server: str,
    states: States | None = None,
    context: NoticeContext | None = None,
) -> Transport:
    if isinstance(target, WebhookConfig):
        return WebhookTransport(site, target)
    if isinstance(target, AppriseConfig):
        return AppriseTransport(site, target, context)
    return MqttTransport(site, name, target, server, states, context)


def whereabouts(target: Target) -> str:
    """Safe to show: even a host's name can be a secret."""
    if isinstance(target, MqttConfig):
        return endpoint(target.host, target.broker_port)
    if isinstance(target, WebhookConfig) and target.url:
        return urlsplit(target.url).netloc
    return f"secrets/{target.url_secret}"


def send_test(site: Site, name: str, target: Target, sender: Sender) -> str:
    """Uses its own connection, and no outbox. Returns why it failed, or nothing."""
    try:
        with closing(transport_for(site, name, target, sender.server)) as transport:
            transport.send(of_test(sender))
    except (DeliveryError, InputError) as error:
        return str(error)
    return ""
