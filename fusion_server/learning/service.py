"""Learning mode's place in the server, and what other threads may ask of it."""

import contextlib
import threading
import time
from functools import cache, partial
from pathlib import Path

from common.errors import InputError, ViewfuseError
from fusion_server.events.queries import Store
from fusion_server.ingest.service import FusionService
from fusion_server.learning import overview
from fusion_server.learning.event_spans import CONTEXT_S, EventSpan
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.reports import ModelVersion, Preview, PreviewRow, TrainingState, Verdict
from fusion_server.learning.rescore import verdict
from fusion_server.learning.scheduler import TrainingScheduler
from fusion_server.learning.segment_queue import SceneHandle
from fusion_server.learning.segment_reader import SegmentReader
from fusion_server.models.model_file import load_model
from fusion_server.models.store import LiveModel, ModelEntry
from fusion_server.scoring.pipeline import warm_up
from fusion_server.store.records import NotFoundError

__all__ = ["Learning", "NotFoundError", "attach"]

_REMEMBERED_VERDICTS = 20_000


def attach(service: FusionService, store: Store) -> "Learning":
    tutor = TrainingScheduler(service, store)
    service.companions.append(tutor)
    store.on_mark.append(lambda event: tutor.marks_changed(event.scene))
    return Learning(service, tutor)


class Learning:
    """For any thread but the scoring thread. Errors carry a text for people."""

    def __init__(self, service: FusionService, tutor: TrainingScheduler) -> None:
        self._service = service
        self._tutor = tutor
        self._previewing = threading.Lock()
        self._verdicts: dict[object, Verdict | None] = {}

    def versions(self, scene: str) -> list[ModelVersion]:
        """The newest first."""
        with self._tutor.lock:
            return overview.versions(self._tutor.learner(self._tap(scene)))

    def training(self, scene: str) -> TrainingState:
        with self._tutor.lock:
            return overview.training_state(self._tutor.learner(self._tap(scene)), time.time())

    def retrain(self, scene: str, by: str) -> None:
        """Have a candidate trained for each detector. It does not go live by itself."""
        with self._tutor.lock:
            self._tutor.catch_up(self._tap(scene)).request(by, time.time())
        self._tutor.wake()

    def preview(self, scene: str, version: int) -> Preview:
        """Replay the marked events to a version, and to the live model of its detector."""
        with self._tutor.lock:
            learner = self._tutor.catch_up(self._tap(scene), for_marks_only=True)
            entry = _entry(learner, version)
            live = learner.shelf.live_entry(entry.detector)
            marked = [episode for episode in learner.record.episodes if episode.mark]
            sources = [
                (learner.shelf.path(each.version), learner.tape_for(each)) if each else None
                for each in (live, entry)
            ]
        marked.sort(key=lambda episode: -episode.start_s)
        with self._previewing:
            before, after = (
                self._replay(*source, marked) if source else [None] * len(marked)
                for source in sources
            )
        rows = (
            PreviewRow(episode.event_id, *episode.span(), episode.mark, old, new)
            for episode, old, new in zip(marked, before, after, strict=True)
            if episode.mark
        )
        return Preview(version, live.version if live else None, tuple(rows))

    def make_live(self, scene: str, version: int, by: str) -> None:
        """Put a candidate into service, or roll back. It is scoring when this returns."""
        tap = self._tap(scene)
        with self._tutor.lock:
            learner = self._tutor.learner(tap)
            entry = _entry(learner, version)
            if obstacle := learner.obstacle(entry):
                raise InputError(obstacle)
            live = LiveModel(version, load_model(learner.shelf.path(version)))
            warm_up(live.model)
            try:
                learner.make_live(entry, by, time.time())
            except OSError as error:
                raise ViewfuseError(
                    f"The choice cannot be stored: {error.strerror}. The live model stays."
                ) from None
            self._tutor.swap_in(tap, live)
        self._service.call(lambda: None)

    def _tap(self, scene: str) -> SceneHandle:
        if tap := self._tutor.intake.taps.get(scene):
            return tap
        raise NotFoundError(f'This server has no scene "{scene}".')

    def _replay(
        self, path: Path, tape: SegmentReader, episodes: list[EventSpan]
    ) -> list[Verdict | None]:
        model = cache(partial(load_model, path))
        if len(self._verdicts) > _REMEMBERED_VERDICTS:
            self._verdicts.clear()
        verdicts = []
        for episode in episodes:
            footage = tape.between(*episode.span(CONTEXT_S))
            key = path, episode.span(), tuple(segment.number for segment in footage.segments)
            if key not in self._verdicts:
                with contextlib.suppress(InputError):
                    self._verdicts[key] = verdict(model(), footage, episode.span())
            verdicts.append(self._verdicts.get(key))
        return verdicts


def _entry(learner: SceneLearner, version: int) -> ModelEntry:
    if version not in learner.shelf.entries:
        raise NotFoundError(f'Scene "{learner.name}" has no model version {version}.')
    return learner.shelf.entries[version]
