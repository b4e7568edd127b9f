"""The thread that does learning's slow work for all scenes: the disk, marks and the trainer."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from common.errors import StorageError, ViewfuseError
from common.runtime.worker import Worker
from fusion_server.domain.status import LearningStatus
from fusion_server.ingest.service import FusionService
from fusion_server.learning import overview
from fusion_server.learning.event_spans import DAY_S, Spans
from fusion_server.learning.job import TrainingResult
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.marks import Events, episodes_of, news_of_marks
from fusion_server.learning.process import TrainingProcess
from fusion_server.learning.segment_queue import SceneHandle, SegmentQueue
from fusion_server.models.store import LiveModel
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)

_ROUND_S = 0.5
_ROUND_S_A_SCENE = 0.005
_TROUBLE_PAUSE_S = 30.0
_STUCK_S = 600.0
_STOP_S = 8.0


class TrainingScheduler:
    """A companion of the service. `lock` guards the learners; the scoring thread never takes it."""

    def __init__(self, service: FusionService, store: Events) -> None:
        self.lock = threading.RLock()
        self.intake = SegmentQueue()
        self._service = service
        self._store = store
        self._learners: dict[SceneHandle, SceneLearner] = {}
        self._paused_until_s: dict[SceneHandle, float] = {}
        self._newly_marked: set[str] = set()
        self._training: tuple[SceneHandle, TrainingProcess] | None = None
        self._wake, self._stop = threading.Event(), threading.Event()
        self.intake.follow(service.scenes, time.time())
        self._worker = Worker("learning", self._run, timeout_s=_STUCK_S)
        self._worker.start()

    def observe(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        self.intake.record(scene, steps)

    def tick(self, now_s: float) -> None:
        self.intake.follow(self._service.scenes, now_s)
        for handle in self.intake.handles.values():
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
            self._retire_the_gone()
            folder = self._service.site.scene_state(handle.name)
            learner = self._learners[handle] = SceneLearner(
                handle.name, folder, *handle.setup, handle.first_live
            )
            self._newly_marked.add(handle.name)
            # A crash loses the events of the last segment, which count against the budget.
            with suppress(StorageError):
                events = self._store.events_between(handle.name, time.time() - DAY_S, time.time())
                learner.record.note(replace(e, mark=None) for e in episodes_of(events))
        learner.configure(*handle.setup, time.time())
        return learner

    def catch_up(self, handle: SceneHandle, *, for_marks_only: bool = False) -> SceneLearner:
        """A scene's learner, with its latest marks, and its latest frames if they are needed."""
        learner = self.learner(handle)
        self._read_marks(learner)
        marked = Spans(episode.span() for episode in learner.record.episodes if episode.mark)
        pending = self.intake.pending(handle)
        self._keep_footage()
        if not for_marks_only or any(marked.touches(s.start_s, s.end_s) for s in pending):
            self.intake.flush(handle)
            self._keep_footage()
            learner.pending = ()
        return learner

    def swap_in(self, handle: SceneHandle, live: LiveModel) -> None:
        self._service.call_soon(partial(handle.scene.use, live))

    def _run(self) -> None:
        while not self._stop.is_set():
            self._wake.clear()
            with self._worker.task():
                self._round()
            self._wake.wait(max(_ROUND_S, _ROUND_S_A_SCENE * len(self.intake.handles)))
        with self.lock:
            if self._training:
                self._training[1].stop()
            self._keep_footage()
            for handle in list(self._learners):
                with self._guarding(handle):
                    self.intake.flush(handle)
                    self._keep_footage()
                    self._learners[handle].record.save()

    def _round(self) -> None:
        with self.lock:
            self._keep_footage()
            self._retire_the_gone()
            self._collect_training()
        places: dict[SceneHandle, tuple[int, float]] = {}
        for handle in self.intake.handles.values():
            if self._is_active(handle) and not self._stop.is_set():
                with self.lock, self._guarding(handle):
                    learner = self._review(handle)
                    if not self._training and (place := learner.place_in_queue(time.time())):
                        places[handle] = place
        if places:
            handle = min(places, key=places.__getitem__)
            with self.lock, self._guarding(handle):
                self._start_training(handle)

    def _review(self, handle: SceneHandle) -> SceneLearner:
        learner = self.learner(handle)
        if handle.name in self._newly_marked:
            self._read_marks(learner)
        learner.pending = self.intake.pending(handle) if handle.status.waiting_for else ()
        handle.status = overview.status(learner, time.time())
        return learner

    def _read_marks(self, learner: SceneLearner) -> None:
        self._newly_marked.discard(learner.name)
        # While the store cannot be read nobody can mark, so the record's own marks hold.
        with suppress(StorageError):
            news = news_of_marks(self._store, learner.name, learner.record.episodes)
            learner.on_ping_of(news, time.time())

    def _keep_footage(self) -> None:
        for handle, footage in self.intake.drain():
            if self._is_active(handle):
                with self._guarding(handle):
                    self.learner(handle).keep(footage)

    def _start_training(self, handle: SceneHandle) -> None:
        learner = self.catch_up(handle)
        if order := learner.wanted(time.time()):
            job = learner.begin(order, time.time())
            try:
                self._training = handle, TrainingProcess(job, self.wake)
            except OSError as error:
                outcome = TrainingResult(error=f"Training cannot start: {error.strerror}.")
                learner.finish(outcome, time.time())
            handle.status = overview.status(learner, time.time())

    def _collect_training(self) -> None:
        if self._training and (outcome := self._training[1].outcome):
            handle, self._training = self._training[0], None
            with self._guarding(handle):
                learner = self.learner(handle)
                if live := learner.finish(outcome, time.time()):
                    self.swap_in(handle, live)

    def _retire_the_gone(self) -> None:
        current = set(self.intake.handles.values())
        if self._training and self._training[0] not in current:
            self._training[1].stop()
            self._training = None
        for handle in self._learners.keys() - current:
            self._learners.pop(handle).record.save()
        for handle in self._paused_until_s.keys() - current:
            del self._paused_until_s[handle]

    def _is_active(self, handle: SceneHandle) -> bool:
        paused = time.monotonic() < self._paused_until_s.get(handle, 0.0)
        return self.intake.handles.get(handle.name) is handle and not paused

    @contextmanager
    def _guarding(self, handle: SceneHandle) -> Iterator[None]:
        """One scene's fault pauses that scene's learning, raises its alert, and harms no other."""
        try:
            yield
        except Exception as error:
            known = isinstance(error, ViewfuseError | OSError)
            reason = f"Learning is paused. {error if known else 'The log tells why.'}"
            if reason != handle.status.waiting_for:
                log.error("%s: learning is paused: %s", handle.name, error, exc_info=not known)
            handle.status = LearningStatus(waiting_for=reason, overdue=True)
            self._paused_until_s[handle] = time.monotonic() + _TROUBLE_PAUSE_S
