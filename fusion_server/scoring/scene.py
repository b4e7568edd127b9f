"""One scene on the server: its cameras, their alignment, its models and its state."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from common.config.site import SceneConfig
from common.errors import UnavailableError
from common.features.masking import without_masks
from common.link.messages import (
    BacklogBatch,
    BacklogRequest,
    DescriptorMessage,
    MalformedMessageError,
    Ping,
    decode,
)
from common.settings import DetectorName
from fusion_server.detectors.activity.scorer import HoursScorer
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import Event
from fusion_server.domain.frames import SILENCE_S, FrameScore, highest
from fusion_server.domain.status import (
    ADVICE,
    FULL_COVERAGE,
    NO_LOOKS,
    CameraStatus,
    DropReason,
    EventStatus,
    LearningStatus,
    SceneState,
    SceneStatus,
)
from fusion_server.models.recipes import known_views, recipes_for
from fusion_server.models.store import LiveModel
from fusion_server.scoring.align import Aligner
from fusion_server.scoring.backlog import BacklogScorer
from fusion_server.scoring.camera import CameraMonitor
from fusion_server.scoring.pipeline import ScoredFrame, ScoringPipeline

log = logging.getLogger(__name__)

_RECENT_EVENTS = 10
# Frames of an instant may still be on their way for this long, beyond the views' recent lag.
_IN_FLIGHT_S = 3.0
# After an outage, the other edges get this long to reconnect, so that their backlogs are fused.
_RECONNECT_S = 4.0
_FAULT_SHOWN_S = 60.0


class Scene:
    """One scene's scoring. It has no clock of its own, and belongs to the scoring thread.

    `lost_model` says that the scene had a model which cannot be read any more.
    """

    def __init__(
        self,
        name: str,
        config: SceneConfig,
        models: Iterable[LiveModel] = (),
        *,
        lost_model: bool = False,
    ) -> None:
        self.name = name
        self.config = config
        self.cameras: dict[str, CameraMonitor] = {}
        self.models = {live.model.detector: live for live in models}
        self.known_views: dict[DetectorName, frozenset[str]] = {}
        """For each detector that runs, the views that its live model can score."""
        self.learning = LearningStatus()
        self.pipeline = ScoringPipeline((), self._note_failure, HoursScorer(records=True))
        self._lost_model = lost_model
        self._failing: set[DetectorName] = set()
        """The detectors that have given no score since they last failed."""
        self._failure = ""
        self._logged: set[str] = set()
        self._now_s = self._failed_s = self._logged_s = -math.inf
        self._handling_failed_s = -math.inf
        self._backlog: BacklogScorer | None = None
        self._aligner = Aligner(config.recipe.max_rate_hz)
        self._frame_scores: dict[DetectorName, tuple[float, FrameScore]] = {}
        self._fused_frames = self._events = 0
        self._recent_events: deque[EventStatus] = deque(maxlen=_RECENT_EVENTS)
        self._arrange()

    def configure(self, config: SceneConfig) -> None:
        if config != self.config:
            self.config = config
            self._arrange()

    def use(self, live: LiveModel) -> None:
        """Swap a model in between two frames."""
        self.models[live.model.detector] = live
        self._arrange()

    def on_ping(self, camera: str, ping: Ping, now_s: float) -> None:
        self.cameras[camera].on_ping(ping, now_s)
        if ping.condition not in ("ok", "starting"):
            self._aligner.forget(camera)

    def receive(self, camera: str, message: DescriptorMessage, now_s: float) -> DropReason | None:
        """Take a descriptor, or say why it has no fused frame of its own."""
        if drop_reason := self.cameras[camera].drop_reason(message, now_s):
            return drop_reason
        descriptor = self.cameras[camera].descriptor_of(message)
        self.cameras[camera].count(now_s)
        return None if self._aligner.add(camera, descriptor, now_s) else "late"

    def advance(self, now_s: float) -> list[ScoredFrame]:
        if not (frames := self._aligner.advance(now_s)):
            return []
        frames = [frame.in_zone(self.config.time_zone) for frame in frames]
        self._now_s = now_s
        results = self.pipeline.add(frames)
        self._fused_frames += len(frames)
        for view, descriptor in frames[-1].views.items():
            self.cameras[view].skew_s = frames[-1].time_s - descriptor.time_s
        for scored in results:
            for frame_score in scored.frame_scores:
                self._frame_scores[frame_score.detector] = now_s, frame_score
                for view in frame_score.view_scores:
                    self.cameras[view].add_scored(scored.frame.views[view].time_s, now_s)
                if frame_score.detector in self._failing:
                    self._failing.remove(frame_score.detector)
                    self._find_obstacles()
        return results

    def tick(self, now_s: float) -> list[Event]:
        """Note each view's state. End an event whose scene went blind, which no frame would end."""
        self._now_s = now_s
        for camera in self.cameras.values():
            camera.note_state(now_s)
        return self.pipeline.tracker.advance(now_s - _IN_FLIGHT_S - max(self._aligner.lag_s, 0.0))

    def start_backlog(self, now_s: float) -> bool:
        """Whether there are kept descriptors to score. If so, call `score_backlog` until done."""
        views = {
            name: camera.unscored
            for name, camera in self.cameras.items()
            if camera.unscored.earliest and camera.has_edge(now_s)
        }
        if not self._backlog and any(
            now_s - unscored.spans[0].found_s >= _RECONNECT_S for unscored in views.values()
        ):
            pipeline = ScoringPipeline((), self._note_failure, self.pipeline.hours.without_state())
            pipeline.budget_per_day = self.pipeline.budget_per_day
            pipeline.use(self._running_models(), self.known_views)
            self._backlog = BacklogScorer(
                views, pipeline, self._aligner.rate_hz, self.config.time_zone
            )
        return self.scoring_backlog

    @property
    def scoring_backlog(self) -> bool:
        return self._backlog is not None

    def receive_backlog(self, name: str, batch: BacklogBatch) -> None:
        """A malformed part is reported only after the rest of the batch has been taken."""
        if not self._backlog:
            return
        camera, descriptors, problem = self.cameras[name], [], ""
        for data in batch.messages:
            try:
                message = decode(data)
                if not isinstance(message, DescriptorMessage):
                    problem = "a batch holds only descriptors"
                elif camera.accepts(message):
                    descriptors.append(camera.descriptor_of(message))
            except MalformedMessageError as error:
                problem = str(error)
        self._backlog.add(name, batch.after_s, batch.until_s, descriptors)
        if problem:
            raise MalformedMessageError(problem)

    def score_backlog(
        self, now_s: float, ask: Callable[[str, BacklogRequest], None]
    ) -> list[ScoredFrame]:
        if not self._backlog:
            return []
        self._now_s = now_s
        results = self._backlog.advance(now_s, ask)
        if self._backlog.done:
            self._backlog = None
        return results

    def stop_backlog(self) -> list[ScoredFrame]:
        backlog, self._backlog = self._backlog, None
        return backlog.finish() if backlog else []

    def restart_time(self) -> list[Event]:
        """The clock was set back: what was timed before cannot be compared with what comes."""
        for camera in self.cameras.values():
            camera.forget_times()
        self._frame_scores.clear()
        self._aligner = Aligner(self._aligner.rate_hz)
        self.pipeline.forget_frames()
        self._arrange()
        return self.pipeline.finish()

    def publish_event(self, event: Event, *, quiet: bool = False) -> None:
        """Show a raised or closed event in the status, and so in the metrics."""
        if event.closed and self._recent_events:
            quiet = self._recent_events.popleft().quiet
        else:
            self._events += 1
        self._recent_events.appendleft(_event_status(event, quiet=quiet))

    def end_quiet(self) -> None:
        """The latest event has outlasted its snooze, or the scene was armed during it."""
        if self._recent_events:
            self._recent_events[0] = replace(self._recent_events[0], quiet=False)

    def recall(self, event: Event, *, quiet: bool) -> None:
        """Show an event from before a restart, which a scrape may not have seen, uncounted."""
        self._recent_events.appendleft(_event_status(event, quiet=quiet))

    def forget_event(self, raised_s: float) -> None:
        """Stop showing a deleted event, and the earlier ones.

        One of those would take its place in the metrics, and Prometheus alerts on that change.
        """
        if any(event.closed and event.raised_s == raised_s for event in self._recent_events):
            while self._recent_events.pop().raised_s != raised_s:
                pass

    def status(self, now_s: float) -> SceneStatus:
        fresh = [each for at_s, each in self._frame_scores.values() if now_s - at_s <= SILENCE_S]
        view_scores = highest(fresh).view_scores if fresh else {}
        cameras, edge_fault, whole = [], "", not self._failing and not self._lost_model
        for name, camera in self.cameras.items():
            status, missing = camera.status(now_s, view_scores.get(name)), {}
            for detector in self.config.detectors:
                has_model = name in self.known_views.get(detector, ())
                if why := camera.extractor_fault(detector, now_s):
                    edge_fault = f"The {detector} detector cannot run on {name}. {why}"
                    missing[detector] = why
                elif not has_model and not status.learning:
                    missing[detector] = "It has no model of this view yet."
            # A detector that awaits its first model is learning. One that runs leaves a hole.
            if not status.learning and missing.keys() & self.known_views.keys():
                whole = False
            own = self.config.cameras[name]
            limit = "" if own.pictures or "appearance" not in self.config.detectors else NO_LOOKS
            if (shown := own.display_name) or missing or limit:
                status = replace(status, missing_detectors=missing, display_name=shown, limit=limit)
            cameras.append(status)
        fault = self._fault(now_s) or edge_fault
        state = _state(cameras, whole=whole)
        if state == "watching" and now_s - self._handling_failed_s < _FAULT_SHOWN_S:
            state = "degraded"
        events = list(self._recent_events)
        active = self.pipeline.tracker.active
        if active and events and events[0].raised_s == active.raised_s:
            events[0] = _event_status(active, quiet=events[0].quiet)
        return SceneStatus(
            name=self.name,
            display_name=self.config.display_name,
            state=state,
            scores={
                each.detector: each.score for each in fresh if state in ("watching", "degraded")
            },
            cameras=tuple(cameras),
            model_versions={d: self.models[d].version for d in self.known_views},
            learning=self.learning,
            fused_frames=self._fused_frames,
            events=self._events,
            recent_events=tuple(events),
            fault=fault,
        )

    def _fault(self, now_s: float) -> str:
        if self._failing or now_s - self._failed_s < _FAULT_SHOWN_S:
            return self._failure
        return ADVICE["model_lost"] if self._lost_model else ""

    @contextmanager
    def isolating(self) -> Iterator[None]:
        """A block that handles this scene's results. An error in it fails only this scene."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - logged, and shown as the scene's fault
            self.note_handling_failure(error)

    def note_handling_failure(self, error: Exception) -> None:
        self._show_failure("Handling its scores and events", error)
        self._handling_failed_s = self._now_s

    def _show_failure(self, part: str, error: Exception) -> None:
        why = error if isinstance(error, UnavailableError) else "The server's log has the error."
        failure = f"{part} failed. {why}"
        if self._now_s - self._logged_s >= _FAULT_SHOWN_S or failure not in self._logged:
            self._logged_s = self._now_s
            self._logged.add(failure)
            log.error("%s: %s failed", self.name, part.lower(), exc_info=error)
        self._failure, self._failed_s = failure, self._now_s

    def _note_failure(self, detector: DetectorName, error: Exception) -> None:
        self._show_failure(f"The {detector} detector", error)
        self._failing.add(detector)
        self._find_obstacles()

    def _find_obstacles(self) -> None:
        for name, camera in self.cameras.items():
            detectors = {d for d, views in self.known_views.items() if name in views}
            if detectors:
                camera.obstacle = "scorer_failed" if detectors <= self._failing else None
            else:
                camera.obstacle = "model_lost" if self._lost_model else "learning"

    def _running_models(self) -> list[Model]:
        return [live.model for d, live in self.models.items() if d in self.config.detectors]

    def _arrange(self) -> None:
        """Bring cameras, aligner and scorers in line with the config and the models."""
        models = self._running_models()
        recipes = recipes_for(self.config, models)
        for name, camera in list(self.cameras.items()):
            if name not in recipes or (
                without_masks(recipes[name]).fingerprint != without_masks(camera.recipe).fingerprint
            ):
                self._aligner.forget(name)
                self.pipeline.forget_frames()
        self.cameras = {
            name: self.cameras.get(name) or CameraMonitor(name, recipe)
            for name, recipe in recipes.items()
        }
        for name, camera in self.cameras.items():
            camera.assign(recipes[name])
            camera.delay_s = self.config.cameras[name].delay_s
        rate_hz = next(iter(recipes.values())).max_rate_hz
        if rate_hz != self._aligner.rate_hz:
            self._aligner = Aligner(rate_hz)
        self._aligner.wait_s = self.config.wait_s
        self.known_views = {model.detector: known_views(model, recipes) for model in models}
        self._lost_model &= len(models) < len(self.config.detectors)
        self._failing.clear()
        self._find_obstacles()
        self.pipeline.hours.configure(self.config.closed, self.config.sensitivity)
        self.pipeline.budget_per_day = self.config.training.false_events_per_day
        self.pipeline.use(models, self.known_views)


def _state(cameras: list[CameraStatus], *, whole: bool) -> SceneState:
    """`whole` says that no detector has failed, lost its model or left out a scored view."""
    if whole and all(camera.learning for camera in cameras):
        return "learning" if any(camera.up for camera in cameras) else "blind"
    if not any(camera.scored for camera in cameras):
        return "blind"
    covered = all(camera.scored and camera.coverage >= FULL_COVERAGE for camera in cameras)
    return "watching" if covered and whole else "degraded"


def _event_status(event: Event, *, quiet: bool) -> EventStatus:
    reason = event.causes[0].reason if event.causes else ""
    times_s = event.start_s, event.raised_s, event.end_s
    return EventStatus(*times_s, event.peak, event.views, reason, event.closed, quiet)
