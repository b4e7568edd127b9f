"""The loop that turns one source's frames into descriptors on the link."""

import logging
import math
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import slot_of
from common.features.masking import without_looks, without_masks
from common.features.recipe import Recipe
from common.link.messages import MAX_FAULT_LENGTH, Condition, MissCause
from common.runtime.compiled import release_compiler, release_freed_memory
from common.runtime.process import beat
from edge_node.app.shedding import PAUSED, LoadShedder, Workload
from edge_node.app.uplink import Uplink
from edge_node.extractors import ExtractorSet
from edge_node.pipeline.frame_pipeline import Describer, FramePipeline, warm_up
from edge_node.sources.live import ClipSource, LiveSource, ServerClock

log = logging.getLogger(__name__)

_BEHIND_S = 0.15
_HEALTH_WARNINGS: dict[Condition, str] = {
    "frozen": "the picture is frozen. Restart the camera or its recorder",
    "dark": "the picture shows nothing. Check that the lens is clear and the scene has light",
    "turned_away": "the camera shows another view. Turn it back, or keep this view with "
    "`viewfuse camera reaim`",
}


class CaptureLoop:
    """The loop that analyses one source's frames and sends their descriptors.

    `reference` is the file that remembers a real camera's view; a replay has none. Pictures that
    should have given a descriptor, and did not, are counted in `missed`.
    """

    def __init__(
        self,
        source: LiveSource,
        uplink: Uplink,
        clock: ServerClock,
        reference: Path | None,
        missed: dict[MissCause, int],
    ) -> None:
        self.source = source
        self._uplink = uplink
        self._clock = clock
        self._reference = reference
        self._missed = missed
        self._slot = self._skipped = self._damaged = 0
        self._health: Condition = "ok"
        self._describer: Describer | None = None
        self._shedder = LoadShedder()
        self._analysed = self._weighed_s = 0
        self._least_lag_s = math.inf
        self._behind_until_s = -math.inf
        self._closed = threading.Event()

    @property
    def condition(self) -> Condition:
        arriving = self.source.condition
        return self._health if arriving == "ok" else arriving

    @property
    def footage(self) -> ClipSource | None:
        return self.source.footage

    @property
    def is_behind(self) -> bool:
        """Whether frames are being described later than usual."""
        return self._clock.monotonic() < self._behind_until_s

    @property
    def unavailable(self) -> dict[str, str]:
        """Why each extractor that cannot run does not."""
        causes = self._describer.extractors.unavailable if self._describer else {}
        causes = dict.fromkeys(self._shedder.paused, PAUSED) | causes
        return {name: cause[:MAX_FAULT_LENGTH] for name, cause in causes.items()}

    def velocity(self) -> NDArray[Any] | None:
        """The latest flow, in picture widths and heights a second."""
        describer = self._describer
        if describer is None or describer.flow is None or self.condition != "ok":
            return None
        flow, step_s = describer.flow, max(describer.flow_step_s, 1e-3)
        sides_px = 2 * np.array(flow.shape[:0:-1], np.float32)
        return flow / (sides_px[:, None, None] * step_s)

    def run(self) -> None:
        while not self._closed.is_set():
            beat()
            # The first recipe comes with the server's time, without which no frame can be placed.
            if recipe := self._uplink.recipe:
                self._run_recipe(recipe)
            else:
                self._closed.wait(0.1)

    def close(self) -> None:
        self._closed.set()
        self.source.close()

    def _run_recipe(self, recipe: Recipe) -> None:
        """Until the server sends a recipe that differs in more than its masks."""
        warm_up(recipe)
        release_compiler()
        release_freed_memory()
        pipeline = self._new_pipeline(recipe)

        def wants(time_s: float) -> bool:
            return pipeline.wants(time_s)

        for frame in self.source.frames(wants, recipe.width_px):
            beat()
            if (latest := self._uplink.recipe) is not recipe:
                if latest is None or without_masks(latest) != without_masks(recipe):
                    return
                # New masks need no warming up, and the source goes on, so no time is unwatched.
                recipe, pipeline = latest, self._new_pipeline(latest)
            if frame is None:
                continue
            result = pipeline.add(frame)
            self._count_missed(slot_of(frame.time_s, recipe.max_rate_hz), frame.after_cut)
            self._shed_load(pipeline.describer.extractors)
            self._log_health(result.condition)
            self.source.is_still = pipeline.describer.is_still
            if not self.source.is_still:
                self._note_lag(self._clock.now_s() - frame.time_s)
            self._missed["unsteady"] += result.held_back and self.condition == "ok"
            if descriptor := result.descriptor:
                private = self.footage is None or not self._uplink.pictures
                self._uplink.send(without_looks(descriptor) if private else descriptor, recipe)

    def _new_pipeline(self, recipe: Recipe) -> FramePipeline:
        pipeline = FramePipeline(recipe, self._reference, cuts_change_view=self._reference is None)
        self._describer = pipeline.describer
        for name, cause in self._describer.extractors.unavailable.items():
            log.error("the %s extractor cannot run. %s", name, cause)
        return pipeline

    def _count_missed(self, slot: int, after_cut: bool) -> None:
        """A source counts every frame that it lost, but only one a slot would be analysed."""
        skipped, damaged = self.source.skipped, self.source.damaged
        empty_slots = max(slot - self._slot - 1, 0)
        overloaded = min(skipped - self._skipped, empty_slots)
        self._missed["overloaded"] += overloaded
        broken = min(damaged - self._damaged, empty_slots - overloaded)
        self._missed["broken_stream"] += broken + (after_cut and slot != self._slot)
        self._slot, self._skipped, self._damaged = slot, skipped, damaged

    def _shed_load(self, extractors: ExtractorSet) -> None:
        self._analysed += 1
        if (now_s := int(self._clock.monotonic())) != self._weighed_s:
            self._weighed_s, skipped = now_s, self._missed["overloaded"]
            costs_s = time.thread_time(), dict(extractors.cpu_s)
            load = Workload(now_s, self._analysed, skipped, *costs_s)
            self._shedder.add(load, self._uplink.optional)
        extractors.paused = self._shedder.paused

    def _note_lag(self, lag_s: float) -> None:
        # The least lag, which creeps up so that a camera that has become slower sets a new one.
        self._least_lag_s = min(lag_s, self._least_lag_s + 0.001)
        if lag_s > self._least_lag_s + _BEHIND_S:
            self._behind_until_s = self._clock.monotonic() + 0.5

    def _log_health(self, health: Condition) -> None:
        if health == self._health:
            return
        self._health = health
        if health == "ok":
            log.info("the picture is usable again")
        else:
            log.warning("%s.", _HEALTH_WARNINGS[health])
