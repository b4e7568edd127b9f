"""The thread that stores segments and starts trainings, and operators' requests to it."""

import logging
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Protocol

from common.errors import InputError, StorageError, ViewfuseError
from common.runtime.worker import Worker
from fusion_server.domain.reports import ModelVersion, Preview, Replay, TrainingState, Verdict
from fusion_server.domain.status import LearningStatus
from fusion_server.ingest.service import FusionService
from fusion_server.learning import overview
from fusion_server.learning.announcement import MOST_NAMED, SendReport, announce, lost_starts_s
from fusion_server.learning.event_spans import DAY_S, LONGEST_LEAD_S, EventSpan, Spans
from fusion_server.learning.job import TrainingProcess, TrainingResult
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.preview import PreviewRunner
from fusion_server.learning.recorder import SceneHandle, SegmentQueue
from fusion_server.learning.segment_store import MAX_MARKS
from fusion_server.models.model_file import load_model
from fusion_server.models.store import LiveModel, ModelEntry
from fusion_server.scoring.pipeline import ScoredFrame, warm_up
from fusion_server.scoring.scene import Scene
from fusion_server.store.records import NotFoundError, StoredEvent

log = logging.getLogger(__name__)

_ROUND_S = 0.5
_ROUND_S_A_SCENE = 0.005
_FAULT_PAUSE_S = 30.0
_STUCK_S = 600.0
_STOP_S = 8.0


class EventStore(Protocol):
    """The part of the store that learning reads."""

    def marked_events(self, scene: str) -> Sequence[StoredEvent]: ...

    def events_between(self, scene: str, start_s: float, end_s: float) -> Sequence[StoredEvent]: ...


class TrainingScheduler:
    """The scene observer that runs learning. `lock` guards the learners.

    The scoring thread never takes that lock.
    """

    def __init__(self, service: FusionService, store: EventStore, send: SendReport) -> None:
        self.lock = threading.RLock()
        self.segment_queue = SegmentQueue()
        self._service = service
        self._store = store
        self._send = send
        self._learners: dict[SceneHandle, SceneLearner] = {}
        self._paused_until_s: dict[SceneHandle, float] = {}
        self._newly_marked: set[str] = set()
        self._training: tuple[SceneHandle, TrainingProcess] | None = None
        self._wake, self._stop = threading.Event(), threading.Event()
        self.segment_queue.follow(service.scenes, time.time())
        self._worker = Worker("learning", self._run, timeout_s=_STUCK_S)
        self._worker.start()

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        self.segment_queue.record(scene, results)

    def tick(self, now_s: float) -> None:
        self.segment_queue.follow(self._service.scenes, now_s)
        for handle in self.segment_queue.handles.values():
            handle.scene.learning = handle.status

    def close(self) -> None:
        self._stop.set()
        self._wake.set()
        self._worker.finish(_STOP_S)

    def wake(self) -> None:
        self._wake.set()

    def marks_changed(self, scene: str) -> None:
        self._newly_marked.add(scene)
        self._wake.set()

    def learner(self, handle: SceneHandle) -> SceneLearner:
        """A scene's learner, up to date with its config. This and what follows need the lock."""
        learner = self._learners.get(handle)
        if learner is None:
            self._drop_removed_scenes()
            folder = self._service.site.scene_state(handle.name)
            learner = self._learners[handle] = SceneLearner(
                handle.name, folder, *handle.setup, handle.first_live
            )
            self._newly_marked.add(handle.name)
            # A crash loses the events of the last segment, which count against the budget.
            with suppress(StorageError):
                events = self._store.events_between(handle.name, time.time() - DAY_S, time.time())
                learner.record.note(replace(e, mark=None) for e in to_event_spans(events))
        learner.configure(*handle.setup, time.time())
        return learner

    def catch_up(self, handle: SceneHandle, *, for_marks_only: bool = False) -> SceneLearner:
        """A scene's learner, with its latest marks, and its latest frames if they are needed."""
        learner = self.learner(handle)
        self._read_marks(learner)
        marked = Spans(event.span() for event in learner.record.events if event.mark)
        pending = self.segment_queue.pending(handle)
        self._store_segments()
        if not for_marks_only or any(marked.touches(s.start_s, s.end_s) for s in pending):
            self.segment_queue.flush(handle)
            self._store_segments()
            learner.pending = ()
        return learner

    def swap_in(self, handle: SceneHandle, live: LiveModel) -> None:
        self._service.call_soon(partial(handle.scene.use, live))

    def _run(self) -> None:
        while not self._stop.is_set():
            self._wake.clear()
            with self._worker.task():
                self._round()
            self._wake.wait(max(_ROUND_S, _ROUND_S_A_SCENE * len(self.segment_queue.handles)))
        with self.lock:
            if self._training:
                self._training[1].stop()
            self._store_segments()
            for handle in list(self._learners):
                with self._guarding(handle):
                    self.segment_queue.flush(handle)
                    self._store_segments()
                    self._learners[handle].record.save()

    def _round(self) -> None:
        with self.lock:
            self._store_segments()
            self._drop_removed_scenes()
            self._collect_training()
        places: dict[SceneHandle, tuple[int, float]] = {}
        for handle in self.segment_queue.handles.values():
            if self._is_active(handle) and not self._stop.is_set():
                with self.lock, self._guarding(handle):
                    learner = self._update_status(handle)
                    if not self._training and (place := learner.place_in_queue(time.time())):
                        places[handle] = place
        if places:
            handle = min(places, key=places.__getitem__)
            with self.lock, self._guarding(handle):
                self._start_training(handle)

    def _update_status(self, handle: SceneHandle) -> SceneLearner:
        learner = self.learner(handle)
        if handle.name in self._newly_marked:
            self._read_marks(learner)
        while learner.untold:
            self._announce(handle.name, learner.untold.pop(0))
        learner.pending = self.segment_queue.pending(handle) if handle.status.waiting_for else ()
        handle.status = overview.status(learner, time.time())
        return learner

    def _announce(self, scene: str, entry: ModelEntry) -> None:
        events: list[StoredEvent] = []
        with suppress(StorageError):
            for start_s in lost_starts_s(entry)[:MOST_NAMED]:
                events += self._store.events_between(scene, start_s, start_s)
        announce(self._send, scene, entry, events)

    def _read_marks(self, learner: SceneLearner) -> None:
        self._newly_marked.discard(learner.name)
        # While the store cannot be read nobody can mark, so the record's own marks hold.
        with suppress(StorageError):
            changed = changed_marks(self._store, learner.name, learner.record.events)
            learner.update_marks(changed, time.time())

    def _store_segments(self) -> None:
        for handle, footage in self.segment_queue.drain():
            if self._is_active(handle):
                with self._guarding(handle):
                    self.learner(handle).keep(footage)

    def _start_training(self, handle: SceneHandle) -> None:
        learner = self.catch_up(handle)
        if request := learner.wanted(time.time()):
            job = learner.begin(request, time.time())
            try:
                self._training = handle, TrainingProcess(job, self.wake)
            except OSError as error:
                result = TrainingResult(error=f"Training cannot start: {error.strerror}.")
                learner.finish(result, time.time())
            handle.status = overview.status(learner, time.time())

    def _collect_training(self) -> None:
        if self._training and (result := self._training[1].result):
            handle, self._training = self._training[0], None
            with self._guarding(handle):
                learner = self.learner(handle)
                if live := learner.finish(result, time.time()):
                    self.swap_in(handle, live)

    def _drop_removed_scenes(self) -> None:
        current = set(self.segment_queue.handles.values())
        if self._training and self._training[0] not in current:
            self._training[1].stop()
            self._training = None
        for handle in self._learners.keys() - current:
            self._learners.pop(handle).record.save()
        for handle in self._paused_until_s.keys() - current:
            del self._paused_until_s[handle]

    def _is_active(self, handle: SceneHandle) -> bool:
        paused = time.monotonic() < self._paused_until_s.get(handle, 0.0)
        return self.segment_queue.handles.get(handle.name) is handle and not paused

    @contextmanager
    def _guarding(self, handle: SceneHandle) -> Iterator[None]:
        """One scene's fault pauses that scene's learning, raises its alert, and harms no other."""
        try:
            yield
        except Exception as error:
            known = isinstance(error, ViewfuseError | OSError)
            reason = f"Learning is paused. {error if known else 'The log says why.'}"
            if reason != handle.status.waiting_for:
                log.error("%s: learning is paused: %s", handle.name, error, exc_info=not known)
            handle.status = LearningStatus(waiting_for=reason, overdue=True)
            self._paused_until_s[handle] = time.monotonic() + _FAULT_PAUSE_S


def to_event_spans(events: Iterable[StoredEvent]) -> list[EventSpan]:
    return [replace(EventSpan.of(e), mark=e.verdict, event_id=e.id) for e in events]


def changed_marks(store: EventStore, scene: str, known: Collection[EventSpan]) -> list[EventSpan]:
    """The marked events, and those whose mark was undone.

    An event that the store has deleted is in neither, so its mark outlives it.
    """
    marked = sorted(to_event_spans(store.marked_events(scene)), key=lambda event: event.start_s)
    still_marked = {event.key for event in marked}
    keys = {event.key for event in known}
    changed = [e for e in marked[:-MAX_MARKS] if e.key in keys] + marked[-MAX_MARKS:]
    for event in known:
        if event.mark and event.key not in still_marked:
            changed += to_event_spans(store.events_between(scene, *event.span()))
    return changed


class LearningService:
    """The server's answers to `ModelRequests`. Never call them on the scoring thread."""

    def __init__(self, service: FusionService, scheduler: TrainingScheduler) -> None:
        self._service = service
        self._scheduler = scheduler
        self._previews = PreviewRunner()

    def versions(self, scene: str) -> list[ModelVersion]:
        """The newest first."""
        with self._scheduler.lock:
            return overview.versions(self._scheduler.learner(self._handle(scene)))

    def training(self, scene: str) -> TrainingState:
        with self._scheduler.lock:
            return overview.training_state(
                self._scheduler.learner(self._handle(scene)), time.time()
            )

    def erase(self, scene: str, start_s: float, end_s: float) -> None:
        """Take a deleted event out of the record, and so out of the regression set."""
        with self._scheduler.lock:
            self._scheduler.catch_up(self._handle(scene)).erase(start_s, end_s)

    def retrain(self, scene: str, by: str) -> None:
        """Have a candidate trained for each detector. It does not go live by itself."""
        with self._scheduler.lock:
            self._scheduler.catch_up(self._handle(scene)).request(by, time.time())
        self._scheduler.wake()

    def preview(self, scene: str, version: int) -> Preview:
        """Replay the marked events to a version, and to the live model of its detector."""
        with self._scheduler.lock:
            learner = self._scheduler.catch_up(self._handle(scene), for_marks_only=True)
            entry = _entry(learner, version)
            live = learner.model_store.live_entry(entry.detector)
            marked = [event for event in learner.record.events if event.mark]
            sources = [
                (learner.model_store.path(each.version), learner.reader_for(each))
                for each in (live, entry)
                if each
            ]
        marked.sort(key=lambda event: -event.start_s)
        replays = [
            (path, reader.between(*event.span(LONGEST_LEAD_S)), event.span())
            for path, reader in sources
            for event in marked
        ]
        verdicts = self._previews.verdicts(replays)
        before = verdicts[: len(marked)] if live else [None] * len(marked)
        after = verdicts[len(verdicts) - len(marked) :]
        rows = map(_replay, marked, before, after)
        return Preview(version, live.version if live else None, tuple(rows))

    def make_live(self, scene: str, version: int, by: str) -> None:
        """Put a candidate into service, or roll back. It is scoring when this returns."""
        handle = self._handle(scene)
        with self._scheduler.lock:
            learner = self._scheduler.learner(handle)
            entry = _entry(learner, version)
            if obstacle := learner.obstacle(entry):
                raise InputError(obstacle)
            live = LiveModel(version, load_model(learner.model_store.path(version)))
            warm_up(live.model)
            try:
                learner.make_live(entry, by, time.time())
            except OSError as error:
                raise ViewfuseError(
                    f"The choice cannot be stored: {error.strerror}. The live model stays."
                ) from None
            self._scheduler.swap_in(handle, live)
        self._service.call(lambda: None)

    def _handle(self, scene: str) -> SceneHandle:
        if handle := self._scheduler.segment_queue.handles.get(scene):
            return handle
        raise NotFoundError(f'This server has no scene "{scene}".')


def _replay(event: EventSpan, live: Verdict | None, candidate: Verdict | None) -> Replay:
    assert event.mark
    lost = event.mark != "false" and live and live.raises and not (candidate and candidate.raises)
    return Replay(event.event_id, event.start_s, event.mark, live, candidate, bool(lost))


def _entry(learner: SceneLearner, version: int) -> ModelEntry:
    if version not in learner.model_store.entries:
        raise NotFoundError(f'Scene "{learner.name}" has no model version {version}.')
    return learner.model_store.entries[version]
