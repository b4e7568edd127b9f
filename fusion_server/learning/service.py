"""What operators ask of learning: versions, retraining, previews and going live."""

import time

from common.errors import InputError, ViewfuseError
from fusion_server.domain.reports import ModelVersion, Preview, PreviewRow, TrainingState
from fusion_server.ingest.service import FusionService
from fusion_server.learning import overview
from fusion_server.learning.event_spans import CONTEXT_S
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.preview import PreviewRunner
from fusion_server.learning.recorder import SceneHandle
from fusion_server.learning.scheduler import TrainingScheduler
from fusion_server.models.model_file import load_model
from fusion_server.models.store import LiveModel, ModelEntry
from fusion_server.scoring.pipeline import warm_up
from fusion_server.store.records import NotFoundError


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
            (path, reader.between(*event.span(CONTEXT_S)), event.span())
            for path, reader in sources
            for event in marked
        ]
        verdicts = self._previews.verdicts(replays)
        before = verdicts[: len(marked)] if live else [None] * len(marked)
        after = verdicts[len(verdicts) - len(marked) :]
        rows = (
            PreviewRow(event.event_id, *event.span(), event.mark, old, new)
            for event, old, new in zip(marked, before, after, strict=True)
            if event.mark
        )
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


def _entry(learner: SceneLearner, version: int) -> ModelEntry:
    if version not in learner.model_store.entries:
        raise NotFoundError(f'Scene "{learner.name}" has no model version {version}.')
    return learner.model_store.entries[version]
