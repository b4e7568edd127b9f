"""The Prometheus metrics, made from a status snapshot at each scrape so that none goes stale."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, get_args
from urllib.parse import quote

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily as Counter
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.registry import Collector

from fusion_server.control.requests import EventMetrics
from fusion_server.domain.status import CameraStatus, SceneState, SceneStatus, ServerStatus
from fusion_server.store.records import TargetState

Kind = type[Counter] | type[Gauge]

_OF_SCENES: list[tuple[Kind, str, str, Callable[[SceneStatus], float]]] = [
    (Gauge, "event_active", "1 while an event lasts.", lambda s: s.event_active),
    (Counter, "events", "Events raised.", lambda s: s.events),
    (
        Gauge,
        "last_event_timestamp_seconds",
        "When the latest event was raised; 0 before the first.",
        lambda s: s.recent_events[0].raised_s if s.recent_events else 0,
    ),
    (
        Gauge,
        "last_event_quiet",
        "1 if the latest event alerts nobody, its scene being snoozed or not armed.",
        lambda s: bool(s.recent_events) and s.recent_events[0].quiet,
    ),
    (
        Gauge,
        "scene_fault",
        "1 while a model is lost, or a detector or event handling fails.",
        lambda s: bool(s.fault),
    ),
    (Counter, "fused_frames", "Fused frames made.", lambda s: s.fused_frames),
    (
        Gauge,
        "learning_progress_ratio",
        "How much of the footage for a needed model is recorded.",
        lambda s: s.learning.progress,
    ),
    (Gauge, "learning_overdue", "1 while a model is overdue.", lambda s: s.learning.overdue),
    (
        Gauge,
        "budget_overspent",
        "1 while the scene raises far more events than its false-alarm budget.",
        lambda s: s.learning.budget_overspent,
    ),
]

_OF_CAMERAS: list[tuple[Kind, str, str, Callable[[CameraStatus], float | None]]] = [
    (Gauge, "camera_up", "1 only while usable pictures arrive.", lambda c: c.up),
    (
        Gauge,
        "coverage_ratio",
        "The share of the last minute, or of its pictures if that is less, that was scored.",
        lambda c: c.coverage,
    ),
    (Gauge, "view_score", "This view's own score; absent if it has none.", lambda c: c.score),
    (Gauge, "camera_fps", "Descriptors a second.", lambda c: c.rate_hz),
    (
        Gauge,
        "camera_skew_seconds",
        "How much older than the latest fused frame this view's descriptor was.",
        lambda c: c.skew_s if c.up else None,
    ),
    (
        Gauge,
        "camera_clock_offset_seconds",
        "The server's clock less the edge's, as measured and removed.",
        lambda c: c.clock_offset_s,
    ),
    (Counter, "descriptors", "Usable descriptors received.", lambda c: c.descriptors),
    (Counter, "edge_damaged_frames", "Frames that did not decode.", lambda c: c.damaged_frames),
    (
        Counter,
        "edge_skipped_frames",
        "Frames passed over because the edge was behind.",
        lambda c: c.skipped_frames,
    ),
    (Counter, "edge_unsent", "Descriptors for which the link had no room.", lambda c: c.unsent),
]


class StatusCollector(Collector):
    """The collector of the scenes', the cameras' and the server's metrics."""

    def __init__(self, status: Callable[[], ServerStatus]) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        cameras = [(scene.name, camera) for scene in status.scenes for camera in scene.cameras]
        resumed_s = time.thread_time()
        for each in itertools.chain(_scene_metrics(status), _camera_metrics(cameras)):
            yield each
            # Writing out a large site takes a tenth of a second, and holds the interpreter's lock.
            # Resting as long as each family took lets scoring keep up meanwhile.
            time.sleep(time.thread_time() - resumed_s)
            resumed_s = time.thread_time()
        yield Counter(
            "viewfuse_link_refused", "Connections with an unknown key.", status.refused_edges
        )
        yield Gauge(
            "viewfuse_config_error",
            "1 while the config or a key has a fault; the log names it.",
            bool(status.config_error),
        )
        yield metric_family(
            Gauge,
            "server_fault",
            "1 while this part of the server has a fault; `viewfuse status` names it.",
            "part",
            ((part, bool(fault)) for part, fault in status.faults.items()),
        )


def _scene_metrics(status: ServerStatus) -> Iterator[Metric]:
    scenes = status.scenes
    for kind, name, text, value in _OF_SCENES:
        yield metric_family(kind, name, text, "scene", ((s.name, value(s)) for s in scenes))
    yield metric_family(
        Gauge,
        "score",
        "1.0 is the threshold. Absent while nothing is scored.",
        "scene detector",
        ((s.name, *pair) for s in scenes for pair in s.scores.items()),
    )
    yield metric_family(
        Gauge,
        "scene_state",
        "1 for the state that the scene is in, 0 for the others.",
        "scene state",
        ((s.name, state, state == s.state) for s in scenes for state in get_args(SceneState)),
    )
    yield metric_family(
        Gauge,
        "model_version",
        "The version of the live model.",
        "scene detector",
        ((s.name, *pair) for s in scenes for pair in s.model_versions.items()),
    )
    yield metric_family(
        Gauge,
        "scene_info",
        "Always 1. The label is the scene's page in the console.",
        "scene url",
        ((s.name, f"{status.console_url}/scenes/{quote(s.name)}", 1) for s in scenes),
    )


def _camera_metrics(cameras: list[tuple[str, CameraStatus]]) -> Iterator[Metric]:
    for kind, name, text, value in _OF_CAMERAS:
        yield metric_family(
            kind, name, text, "scene camera", ((s, c.name, value(c)) for s, c in cameras)
        )
    yield metric_family(
        Gauge,
        "camera_fault",
        "1, with the reason, while a camera is down. Absent while it is up.",
        "scene camera reason",
        ((scene, c.name, c.state, 1) for scene, c in cameras if not c.up),
    )
    yield metric_family(
        Gauge,
        "coverage_loss",
        "1, with the cause, while a view is not scored or its coverage is low. Absent otherwise.",
        "scene camera cause",
        ((scene, c.name, c.cause, 1) for scene, c in cameras if c.cause),
    )
    yield metric_family(
        Counter,
        "dropped",
        "Messages that the server dropped. A reason other than stale appears with its first.",
        "scene camera reason",
        (
            (scene, c.name, reason, count)
            for scene, c in cameras
            for reason, count in c.dropped.items()
            if count or reason == "stale"
        ),
    )


def metric_family(
    kind: Kind, name: str, text: str, labels: str, rows: Iterable[tuple[Any, ...]]
) -> Metric:
    """Each row is the labels' values and then the sample, or None for no sample."""
    family = kind(f"viewfuse_{name}", text, labels=labels.split())
    for *values, sample in rows:
        if sample is not None:
            family.add_metric(values, float(sample))
    return family


class StoreCollector(Collector):
    """The collector of the store's and the outbox's metrics."""

    def __init__(self, scrape: Callable[[], EventMetrics]) -> None:
        self._scrape = scrape

    def collect(self) -> Iterator[Metric]:
        figures = self._scrape()
        storage = figures.storage
        plain: list[tuple[type[Counter] | type[Gauge], str, str, float]] = [
            (
                Gauge,
                "store_fault",
                "1 while the disk is full, slow or damaged.",
                bool(storage.fault),
            ),
            (Gauge, "store_unwritten", "Changes that wait for the disk.", storage.unwritten),
            (Counter, "store_lost", "Changes that could not wait.", figures.lost_writes),
            (Gauge, "store_bytes", "What events, pictures and clips take.", storage.used_bytes),
            (Gauge, "store_limit_bytes", "The most that they may take.", storage.limit_bytes),
            (
                Counter,
                "evidence_missed",
                "Pictures and clips that could not be fetched.",
                figures.missed_evidence,
            ),
        ]
        for kind, name, text, value in plain:
            yield metric_family(kind, name, text, "", [(value,)])
        yield metric_family(
            Gauge,
            "scene_quiet",
            "1 while the scene is snoozed or not armed.",
            "scene",
            ((name, bool(state.reason)) for name, state in figures.quiet.items()),
        )
        yield metric_family(
            Gauge,
            "recovered_event_timestamp_seconds",
            "When a restart found an event unscraped, or one outlasted a snooze. Absent otherwise.",
            "scene",
            figures.recovered_s,
        )
        yield metric_family(
            Gauge,
            "late_event_timestamp_seconds",
            "When an event happened that was just found late. Absent after a minute.",
            "scene",
            figures.late_s,
        )
        if (error := figures.heartbeat_error) is not None:
            text = "0 while the latest call to the heartbeat address has failed."
            yield metric_family(Gauge, "heartbeat_up", text, "", [(not error,)])
        yield from _target_metrics(figures.targets)


def _target_metrics(targets: Sequence[TargetState]) -> Iterator[Metric]:
    now_s = time.time()
    yield metric_family(
        Gauge,
        "target_up",
        "0 while the latest attempt to reach a webhook or broker has failed.",
        "target",
        ((t.name, not t.error) for t in targets),
    )
    yield metric_family(
        Gauge,
        "outbox_waiting",
        "Notices not yet delivered.",
        "target",
        ((t.name, t.waiting) for t in targets),
    )
    yield metric_family(
        Gauge,
        "outbox_oldest_age_seconds",
        "How long the oldest notice has waited; 0 if none does.",
        "target",
        ((t.name, max(now_s - (t.oldest_waiting_s or now_s), 0)) for t in targets),
    )
    yield metric_family(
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
