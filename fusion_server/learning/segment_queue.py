"""Learning's foot on the scoring thread: it packs frames, and never touches the disk."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from common.config.site import SceneConfig
from common.features.recipe import Recipe
from common.settings import DetectorName
from fusion_server.domain.status import LearningStatus
from fusion_server.learning.recorder import SegmentRecorder
from fusion_server.learning.segment import PendingSegment, Segment
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)

_QUEUE_SEGMENTS = 256


@dataclass(eq=False, slots=True)
class SceneHandle:
    """What the two threads share of one scene. Fields are replaced whole, never changed."""

    name: str
    scene: Scene
    """For the scoring thread alone."""
    recorder: SegmentRecorder
    first_live: Mapping[DetectorName, int]
    setup: tuple[SceneConfig, Mapping[str, Recipe]]
    status: LearningStatus


class SegmentQueue:
    def __init__(self) -> None:
        self.handles: Mapping[str, SceneHandle] = {}
        self._queue: queue.Queue[tuple[SceneHandle, PendingSegment]] = queue.Queue(_QUEUE_SEGMENTS)
        self._dropped = 0
        # Held for microseconds, by whoever touches a recorder.
        self._recording = threading.Lock()

    def follow(self, scenes: Mapping[str, Scene], now_s: float) -> None:
        """On the scoring thread: take note of scenes that came, went or changed."""
        handles = {}
        for name, scene in scenes.items():
            handle = self.handles.get(name)
            if handle is None or handle.scene is not scene:
                live = {detector: model.version for detector, model in scene.models.items()}
                handle = SceneHandle(
                    name, scene, SegmentRecorder(name), live, _setup(scene), LearningStatus()
                )
            handle.setup = _setup(scene)
            handles[name] = handle
            with self._recording:
                self._hand_over(handle, handle.recorder.advance(now_s))
        self.handles = handles

    def record(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        """On the scoring thread."""
        handle = self.handles.get(scene.name)
        if handle and handle.scene is scene:
            recipes = _setup(scene)[1]
            with self._recording:
                self._hand_over(
                    handle, handle.recorder.add(steps, recipes, scene.pipeline.tracker.active)
                )

    def pending(self, handle: SceneHandle) -> list[Segment]:
        with self._recording:
            return handle.recorder.pending()

    def flush(self, handle: SceneHandle) -> None:
        with self._recording:
            self._hand_over(handle, handle.recorder.flush())

    def drain(self) -> Iterator[tuple[SceneHandle, PendingSegment]]:
        """For one reader at a time."""
        for _ in range(self._queue.qsize()):
            yield self._queue.get_nowait()

    def _hand_over(self, handle: SceneHandle, finished: Iterable[PendingSegment]) -> None:
        for footage in finished:
            try:
                self._queue.put_nowait((handle, footage))
            except queue.Full:
                self._dropped += 1
                if self._dropped.bit_count() == 1:
                    log.warning("the disk is too slow: %d segments not recorded", self._dropped)


def _setup(scene: Scene) -> tuple[SceneConfig, dict[str, Recipe]]:
    return scene.config, {name: camera.recipe for name, camera in scene.cameras.items()}
