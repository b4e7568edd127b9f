"""`/metrics`, `/healthz` and `/status`. Each scrape takes a new snapshot, so none goes stale."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, get_args
from urllib.parse import quote

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from pydantic import TypeAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from common.errors import ViewfuseError
from common.runtime.worker import worker_faults
from fusion_server.control.requests import EventMetrics
from fusion_server.domain.status import CameraStatus, SceneState, SceneStatus, ServerStatus
from fusion_server.store.records import TargetState

# A name that ends in `_total` is a counter, and any other a gauge.
_HELP = {
    "config_error": "1 while the config or a key has a fault; the log names it.",
    "link_refused_total": "Connections with an unknown key.",
    "event_active": "1 while an event lasts.",
    "events_total": "Events raised.",
    "last_event_timestamp_seconds": "When the latest event was raised; 0 before the first.",
    "last_event_quiet": (
        "1 if the latest event alerts nobody, its scene being snoozed, muted or not armed."
    ),
    "scene_fault": "1 while a model is lost, or a detector or event handling fails.",
    "fused_frames_total": "Fused frames made.",
    "learning_progress_ratio": "How much of the footage for a needed model is recorded.",
    "learning_overdue": "1 while a model is overdue.",
    "budget_overspent": "1 while the scene raises far more events than its false-alarm budget.",
    "camera_up": "1 only while usable pictures arrive.",
    "coverage_ratio": (
        "The share of the last minute, or of its pictures if that is less, that was scored."
    ),
    "view_score": "This view's own score; absent if it has none.",
    "camera_fps": "Descriptors a second.",
    "camera_skew_seconds": "How much older than the latest fused frame this view's descriptor was.",
    "camera_clock_offset_seconds": "The server's clock less the edge's, as measured and removed.",
    "descriptors_total": "Usable descriptors received.",
    "edge_damaged_frames_total": "Frames that did not decode.",
    "edge_skipped_frames_total": "Frames passed over because the edge was behind.",
    "edge_unsent_total": "Descriptors for which the link had no room.",
    "server_fault": "1 while this part of the server has a fault; `viewfuse status` names it.",
    "score": "1.0 is the threshold. Absent while nothing is scored.",
    "scene_state": "1 for the state that the scene is in, 0 for the others.",
    "model_version": "The version of the live model.",
    "scene_info": "Always 1. The label is the scene's page in the console.",
    "camera_fault": "1, with the reason, while a camera is down. Absent while it is up.",
    "coverage_loss": (
        "1, with the cause, while a view is not scored or its coverage is low. Absent otherwise."
    ),
    "dropped_total": (
        "Messages that the server dropped. A reason other than stale appears with its first."
    ),
    "store_fault": "1 while the disk is full, slow or damaged.",
    "store_unwritten": "Changes that wait for the disk.",
    "store_lost_total": "Changes that could not wait.",
    "store_bytes": "What events, pictures and clips take.",
    "store_limit_bytes": "The most that they may take.",
    "evidence_missed_total": "Pictures and clips that could not be fetched.",
    "scene_quiet": "1 while the scene is snoozed, muted or not armed.",
    "recovered_event_timestamp_seconds": (
        "When a restart found an event unscraped, or one outlasted a snooze. Absent otherwise."
    ),
    "late_event_timestamp_seconds": (
        "When an event happened that was just found late. Absent after a minute."
    ),
    "target_up": "0 while the latest attempt to reach a notification target has failed.",
    "outbox_waiting": "Notices not yet delivered.",
    "outbox_oldest_age_seconds": "How long the oldest notice has waited; 0 if none does.",
    "notices_total": "Notices that were delivered, or dropped from a full or outdated outbox.",
    "heartbeat_up": "0 while the latest call to the heartbeat address has failed.",
}

_OF_SCENES: dict[str, Callable[[SceneStatus], float]] = {
    "event_active": lambda s: s.event_active,
    "events_total": lambda s: s.events,
    "last_event_timestamp_seconds": lambda s: s.recent_events[0].raised_s if s.recent_events else 0,
    "last_event_quiet": lambda s: bool(s.recent_events) and s.recent_events[0].quiet,
    "scene_fault": lambda s: bool(s.fault),
    "fused_frames_total": lambda s: s.fused_frames,
    "learning_progress_ratio": lambda s: s.learning.progress,
    "learning_overdue": lambda s: s.learning.overdue,
    "budget_overspent": lambda s: s.learning.budget_overspent,
}

_OF_CAMERAS: dict[str, Callable[[CameraStatus], float | None]] = {
    "camera_up": lambda c: c.up,
    "coverage_ratio": lambda c: c.coverage,
    "view_score": lambda c: c.score,
    "camera_fps": lambda c: c.rate_hz,
    "camera_skew_seconds": lambda c: c.skew_s if c.up else None,
    "camera_clock_offset_seconds": lambda c: c.clock_offset_s,
    "descriptors_total": lambda c: c.descriptors,
    "edge_damaged_frames_total": lambda c: c.damaged_frames,
    "edge_skipped_frames_total": lambda c: c.skipped_frames,
    "edge_unsent_total": lambda c: c.unsent,
}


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
        yield _single("link_refused_total", status.refused_edges)
        yield _single("config_error", bool(status.config_error))
        yield _family("server_fault", "part", ((p, bool(f)) for p, f in status.faults.items()))


def _scene_metrics(status: ServerStatus) -> Iterator[Metric]:
    scenes = status.scenes
    for name, value in _OF_SCENES.items():
        yield _family(name, "scene", ((s.name, value(s)) for s in scenes))
    scores = ((s.name, *pair) for s in scenes for pair in s.scores.items())
    yield _family("score", "scene detector", scores)
    states = ((s.name, state, state == s.state) for s in scenes for state in get_args(SceneState))
    yield _family("scene_state", "scene state", states)
    versions = ((s.name, *pair) for s in scenes for pair in s.model_versions.items())
    yield _family("model_version", "scene detector", versions)
    pages = ((s.name, f"{status.console_url}/scenes/{quote(s.name)}", 1) for s in scenes)
    yield _family("scene_info", "scene url", pages)


def _camera_metrics(cameras: list[tuple[str, CameraStatus]]) -> Iterator[Metric]:
    for name, value in _OF_CAMERAS.items():
        yield _family(name, "scene camera", ((scene, c.name, value(c)) for scene, c in cameras))
    faults = ((scene, c.name, c.state, 1) for scene, c in cameras if not c.up)
    yield _family("camera_fault", "scene camera reason", faults)
    losses = ((scene, c.name, c.cause, 1) for scene, c in cameras if c.cause)
    yield _family("coverage_loss", "scene camera cause", losses)
    drops = (
        (scene, c.name, reason, count)
        for scene, c in cameras
        for reason, count in c.dropped.items()
        if count or reason == "stale"
    )
    yield _family("dropped_total", "scene camera reason", drops)


class StoreCollector(Collector):
    """The collector of the store's and the outbox's metrics."""

    def __init__(self, scrape: Callable[[], EventMetrics]) -> None:
        self._scrape = scrape

    def collect(self) -> Iterator[Metric]:
        figures = self._scrape()
        yield _single("store_fault", bool(figures.storage.fault))
        yield _single("store_unwritten", figures.storage.unwritten)
        yield _single("store_lost_total", figures.lost_writes)
        yield _single("store_bytes", figures.storage.used_bytes)
        yield _single("store_limit_bytes", figures.storage.limit_bytes)
        yield _single("evidence_missed_total", figures.missed_evidence)
        quiet = ((name, bool(state.reason)) for name, state in figures.quiet.items())
        yield _family("scene_quiet", "scene", quiet)
        yield _family("recovered_event_timestamp_seconds", "scene", figures.recovered_s)
        yield _family("late_event_timestamp_seconds", "scene", figures.late_s)
        error = figures.heartbeat_error
        yield _family("heartbeat_up", "", [(None if error is None else not error,)])
        yield from _target_metrics(figures.targets)


def _target_metrics(targets: Sequence[TargetState]) -> Iterator[Metric]:
    now_s = time.time()
    yield _family("target_up", "target", ((t.name, not t.error) for t in targets))
    yield _family("outbox_waiting", "target", ((t.name, t.waiting) for t in targets))
    ages_s = ((t.name, max(now_s - (t.oldest_waiting_s or now_s), 0)) for t in targets)
    yield _family("outbox_oldest_age_seconds", "target", ages_s)
    counts = (
        (t.name, kind, getattr(t, kind)) for t in targets for kind in ("delivered", "dropped")
    )
    yield _family("notices_total", "target result", counts)


def _single(name: str, sample: float) -> Metric:
    return _family(name, "", [(sample,)])


def _family(name: str, labels: str, rows: Iterable[tuple[Any, ...]]) -> Metric:
    """Each row is the labels' values and then the sample, or None for no sample."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"viewfuse_{name}", _HELP[name], labels=labels.split())
    for *values, sample in rows:
        if sample is not None:
            family.add_metric(values, float(sample))
    return family


def metrics_app(registry: CollectorRegistry, status: Callable[[], ServerStatus]) -> Starlette:
    as_json = TypeAdapter(ServerStatus).dump_json

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def health(_request: Request) -> Response:
        status()
        if hung := worker_faults(hung_only=True):
            raise ViewfuseError(hung)
        return PlainTextResponse("ok\n")

    def snapshot(_request: Request) -> Response:
        return Response(as_json(status()), media_type="application/json")

    def stuck(_request: Request, error: Exception) -> Response:
        return PlainTextResponse(f"{error}\n", 503)

    routes = [Route("/metrics", metrics), Route("/healthz", health), Route("/status", snapshot)]
    return Starlette(routes=routes, exception_handlers={ViewfuseError: stuck})
