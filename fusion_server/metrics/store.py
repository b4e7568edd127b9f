"""The metrics of the store and the outbox."""

import time
from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from fusion_server.events.handler import EventHandler
from fusion_server.events.queries import Store
from fusion_server.metrics.collectors import metric_family as family
from fusion_server.store.records import TargetState


class StoreCollector(Collector):
    def __init__(self, store: Store, event_handler: EventHandler) -> None:
        self._store = store
        self._event_handler = event_handler

    def collect(self) -> Iterator[Metric]:
        event_handler, storage = self._event_handler, self._store.storage()
        event_handler.note_scrape()
        plain: list[tuple[type[Counter] | type[Gauge], str, str, float]] = [
            (
                Gauge,
                "store_fault",
                "1 while the disk is full, slow or damaged.",
                bool(storage.fault),
            ),
            (Gauge, "store_unwritten", "Changes that wait for the disk.", storage.unwritten),
            (Counter, "store_lost", "Changes that could not wait.", event_handler.writer.lost),
            (Gauge, "store_bytes", "What events, pictures and clips take.", storage.used_bytes),
            (Gauge, "store_limit_bytes", "The most that they may take.", storage.limit_bytes),
            (
                Counter,
                "evidence_missed",
                "Pictures and clips that could not be fetched.",
                event_handler.recorder.missed_evidence,
            ),
        ]
        for kind, name, text, value in plain:
            yield family(kind, name, text, "", [(value,)])
        yield family(
            Gauge,
            "scene_quiet",
            "1 while the scene is snoozed or not armed.",
            "scene",
            ((name, bool(state.reason)) for name, state in self._store.quiet_states().items()),
        )
        yield family(
            Gauge,
            "recovered_event_timestamp_seconds",
            "When a restart found an event unscraped, or one outlasted a snooze. Absent otherwise.",
            "scene",
            list(event_handler.unscraped.items()),
        )
        yield family(
            Gauge,
            "late_event_timestamp_seconds",
            "When an event happened that was just found late. Absent after a minute.",
            "scene",
            event_handler.late_alerts(),
        )
        if (error := event_handler.heartbeat.error) is not None:
            text = "0 while the latest call to the heartbeat address has failed."
            yield family(Gauge, "heartbeat_up", text, "", [(not error,)])
        yield from _target_metrics(self._store.targets())


def _target_metrics(targets: list[TargetState]) -> Iterator[Metric]:
    now_s = time.time()
    yield family(
        Gauge,
        "target_up",
        "0 while the latest attempt to reach a webhook or broker has failed.",
        "target",
        ((t.name, not t.error) for t in targets),
    )
    yield family(
        Gauge,
        "outbox_waiting",
        "Notices not yet delivered.",
        "target",
        ((t.name, t.waiting) for t in targets),
    )
    yield family(
        Gauge,
        "outbox_oldest_age_seconds",
        "How long the oldest notice has waited; 0 if none does.",
        "target",
        ((t.name, max(now_s - (t.oldest_waiting_s or now_s), 0)) for t in targets),
    )
    yield family(
        Counter,
        "notices",
        "Notices that were delivered, or dropped from a full or outdated outbox.",
        "target result",
        (
            (t.name, *pair)
            for t in targets
            for pair in (("delivered", t.delivered), ("dropped", t.dropped))
        ),
    )
