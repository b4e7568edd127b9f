"""Buffering fused frames as segments. This runs on the scoring thread, so it does no disk I/O."""

import logging
import math
import queue
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import msgpack

from common.config.site import SceneConfig
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.registry import DETECTORS
from common.settings import DetectorName
from fusion_server.domain.events import THRESHOLD, Event, EventTracker
from fusion_server.domain.status import LearningStatus
from fusion_server.learning.event_spans import CONTEXT_S, EventSpan, lead_s
from fusion_server.learning.segment import (
    PendingSegment,
    Segment,
    SegmentHeader,
    moving_share,
    pack_row,
    setup_of,
)
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene

SEGMENT_S = 30.0
MOVING_SHARE = 0.0005
"""Something moves if this share of a picture does: about 6 by 6 pixels of 320 by 240."""

_MAX_BYTES = 4 << 20
_LONGEST_STEP_S = 1.1
_SAMPLE_S = 0.45


class _Draft:
    """A segment in progress. Frames are packed at once, to spare the garbage collector."""

    def __init__(self, recipes: Mapping[str, Recipe], start_s: float, cut_s: float) -> None:
        self.recipes = recipes
        self.setup = setup_of(recipes)
        self.start_s = self.end_s = start_s
        self.cut_s = cut_s
        self.rows = bytearray()
        self._previous: Mapping[str, Descriptor] = {}
        self._seconds = self._peak = self._activity = 0.0
        self._sampled_s = -math.inf
        self._samples = self._moving = 0
        self._present: Counter[str] = Counter()

    def add(self, scored: ScoredFrame, step_s: float, packer: msgpack.Packer) -> None:
        frame = scored.frame
        self.rows += packer.pack(pack_row(frame, self._previous))
        self._previous, self.end_s = frame.views, frame.time_s
        self._seconds += step_s
        for frame_score in scored.frame_scores:
            self._peak = max(self._peak, frame_score.score)
        if frame.time_s - self._sampled_s >= _SAMPLE_S:
            share = moving_share(frame)
            self._sampled_s = frame.time_s
            self._samples += 1
            self._activity += share
            self._moving += share >= MOVING_SHARE
            self._present.update(frame.views.keys())

    def segment(self, *, eventful: bool = False) -> Segment:
        return Segment(
            number=0,
            start_s=self.start_s,
            end_s=self.end_s,
            seconds=self._seconds,
            stands_for_s=self._seconds,
            moving_s=self._seconds * self._moving / self._samples,
            activity=self._activity / self._samples,
            peak=self._peak,
            setup=self.setup,
            missing=tuple(v for v in self.recipes if 2 * self._present[v] < self._samples),
            eventful=eventful,
            size_bytes=len(self.rows),
        )


class _HiddenEvents:
    """A tracker of what only a low sensitivity keeps from being raised.

    It is recorded like an unmarked event, or the next model would learn it as normal.
    """

    def __init__(self) -> None:
        self._tracker = EventTracker()
        self._is_raised = False

    def add(self, scored: ScoredFrame) -> list[Event]:
        """The hidden events that are open or have just closed."""
        gain, tracker = scored.gain, self._tracker
        if scored.events:
            self._is_raised = not scored.events[-1].closed
        if gain >= 1 or self._is_raised:
            changed = tracker.finish()
        elif own := [each for each in scored.frame_scores if each.detector in DETECTORS]:
            unscaled = [replace(each, score=each.score / gain) for each in own]
            changed = tracker.add(scored.frame, unscaled, gain)
        else:
            changed = tracker.advance(scored.frame.time_s)
        return [
            replace(event, peak=min(event.peak * event.gain, math.nextafter(THRESHOLD, 0)))
            for event in (*changed, tracker.active)
            if event
        ]


class SegmentRecorder:
    """A cutter of one scene's frames into segments.

    A finished segment waits `lead_s`, which shows whether it leads up to an event.
    """

    def __init__(self, scene: str) -> None:
        # Scenes cut at different instants, so that they do not all reach the disk at once.
        self._phase_s = zlib.crc32(scene.encode()) / 2**32 * SEGMENT_S
        self._packer = msgpack.Packer()
        self._recipes: Mapping[str, Recipe] = {}
        self._drafts: list[_Draft] = []
        self._open: _Draft | None = None
        self._latest_s = -math.inf
        self._events: dict[float, Event] = {}
        self._hidden = _HiddenEvents()
        self._lead_s = CONTEXT_S

    def add(
        self, results: Sequence[ScoredFrame], recipes: Mapping[str, Recipe], active: Event | None
    ) -> list[PendingSegment]:
        """Take frames that were made by these recipes, and the event that is open after them."""
        if recipes != self._recipes:
            self._open, self._lead_s = None, lead_s(recipes)
        self._recipes = recipes
        finished = []
        for scored in results:
            time_s = scored.frame.time_s
            if time_s < self._latest_s:
                finished += self.flush()
            draft = self._open
            if not draft or time_s >= draft.cut_s or len(draft.rows) > _MAX_BYTES:
                cut_s = time_s + SEGMENT_S - (time_s - self._phase_s) % SEGMENT_S
                draft = self._open = _Draft(recipes, time_s, cut_s)
                self._drafts.append(draft)
            step_s = time_s - self._latest_s
            draft.add(scored, step_s if 0 < step_s <= _LONGEST_STEP_S else 0.0, self._packer)
            self._latest_s = time_s
            for event in (*self._hidden.add(scored), *scored.events):
                self._events[event.start_s] = event
        if active:
            self._events[active.start_s] = active
        return finished + self.advance(self._latest_s)

    def advance(self, now_s: float) -> list[PendingSegment]:
        """Let time pass, also when no frame comes."""
        finished = []
        while self._drafts and now_s > self._drafts[0].end_s + self._lead_s:
            finished += self._finish()
        return finished

    def flush(self) -> list[PendingSegment]:
        return [footage for _ in range(len(self._drafts)) for footage in self._finish()]

    def pending(self) -> list[Segment]:
        """What `flush` would hand over."""
        return [draft.segment() for draft in self._drafts if draft.recipes == self._recipes]

    def _finish(self) -> list[PendingSegment]:
        draft = self._drafts.pop(0)
        if draft is self._open:
            self._open = None
        self._events = {
            start_s: event
            for start_s, event in self._events.items()
            if event.end_s >= draft.start_s - CONTEXT_S and start_s <= self._latest_s
        }
        until_s = draft.end_s + self._lead_s
        events = [EventSpan.of(e) for e in self._events.values() if e.start_s <= until_s]
        segment = draft.segment(eventful=bool(events))
        if not segment.seconds:
            return []
        header = SegmentHeader(segment=segment, recipes=dict(draft.recipes), episodes=events)
        return [PendingSegment(header, bytes(draft.rows))]


log = logging.getLogger(__name__)

_QUEUE_SEGMENTS = 256


@dataclass(eq=False, slots=True)
class SceneHandle:
    """The state of one scene that two threads share. Fields are replaced, never changed."""

    name: str
    scene: Scene
    """For the scoring thread alone."""
    recorder: SegmentRecorder
    first_live: Mapping[DetectorName, int]
    setup: tuple[SceneConfig, Mapping[str, Recipe]]
    status: LearningStatus


class SegmentQueue:
    """A bounded queue of segments from the scoring thread to the learning thread."""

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
                self._enqueue(handle, handle.recorder.advance(now_s))
        self.handles = handles

    def record(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        """On the scoring thread."""
        handle = self.handles.get(scene.name)
        if handle and handle.scene is scene:
            recipes = _setup(scene)[1]
            with self._recording:
                self._enqueue(
                    handle, handle.recorder.add(results, recipes, scene.pipeline.tracker.active)
                )

    def pending(self, handle: SceneHandle) -> list[Segment]:
        with self._recording:
            return handle.recorder.pending()

    def flush(self, handle: SceneHandle) -> None:
        with self._recording:
            self._enqueue(handle, handle.recorder.flush())

    def drain(self) -> Iterator[tuple[SceneHandle, PendingSegment]]:
        """For one reader at a time."""
        for _ in range(self._queue.qsize()):
            yield self._queue.get_nowait()

    def _enqueue(self, handle: SceneHandle, finished: Iterable[PendingSegment]) -> None:
        for footage in finished:
            try:
                self._queue.put_nowait((handle, footage))
            except queue.Full:
                self._dropped += 1
                if self._dropped.bit_count() == 1:
                    log.warning("the disk is too slow: %d segments not recorded", self._dropped)


def _setup(scene: Scene) -> tuple[SceneConfig, dict[str, Recipe]]:
    return scene.config, {name: camera.recipe for name, camera in scene.cameras.items()}
