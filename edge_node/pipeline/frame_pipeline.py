"""From one frame to one descriptor, with the health check, the same live and offline."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from common.features.descriptor import Descriptor, slot_of
from common.features.recipe import Recipe
from common.link.messages import Condition
from common.runtime.compiled import Plane
from edge_node.extractors import ExtractorSet
from edge_node.health.image_health import ImageHealth
from edge_node.images.blanking import blanked
from edge_node.images.frames import MAX_GAP_S, Frame, Picture
from edge_node.images.resize import Resizer
from edge_node.motion.analyser import MotionAnalyser

MAX_SKIP_S = 0.25
"""Repeats of a picture are skipped for this long. After that they are stillness."""

# Compression keeps a repeat from being exact, but it changes far less than the frame before it.
_REPEAT_SHARE = 0.15
_REPEAT_LIMIT = 6.0  # grey levels


class Describer:
    """The stage that turns one camera's frames, in time order, into descriptors.

    A descriptor depends only on the last few seconds of frames, so a stream joined midway soon
    gives the same numbers as one followed from its start.
    """

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.picture: Picture | None = None
        """The last frame that was looked at, shrunk and unmasked. The next overwrites it."""
        self.flow: Plane | None = None
        """The flow behind the last descriptor, in pixels of `picture`, at half its size."""
        self.flow_step_s = 0.0
        """The time that `flow` spans."""
        self.is_still = False
        """The last frame that was given shows the same as the one before, but for noise."""
        self._stages: tuple[Resizer, MotionAnalyser] | None = None
        self._slot: int | None = None
        self._seen_s = self._reference_s = -math.inf
        self._repeat_below = 0.0
        self._after_cut = True
        self.extractors = ExtractorSet(recipe)

    def wants(self, time_s: float) -> bool:
        """Whether a frame of this time would be looked at. One after a cut always is."""
        return slot_of(time_s, self.recipe.max_rate_hz) != self._slot

    def add(self, frame: Frame) -> Descriptor | None:
        """The frame's descriptor. None if its slot is taken, or it is a first frame or a repeat."""
        self.is_still = False
        if not (frame.after_cut or self.wants(frame.time_s)):
            return None
        unrelated = frame.after_cut or not 0 < frame.time_s - self._seen_s <= MAX_GAP_S
        if self._stages is None or self._stages[0].source_shape != frame.luma.shape:
            resizer = Resizer(frame.luma.shape, self.recipe.width_px, self.recipe.keeps_shape)
            analyser = MotionAnalyser(
                resizer, self.recipe.masks, measures_noise=self.recipe.keeps_shape
            )
            self._stages, unrelated = (resizer, analyser), True
        resizer, analyser = self._stages
        grey = self.picture = resizer.shrink(frame.luma)
        change = analyser.show(grey)
        self._seen_s = frame.time_s
        # A clock time is exact to only 0.2 µs. That is enough to change which of a cell's patches
        # is the fastest, so a camera would give other numbers than its recording.
        step_s = round(frame.time_s - self._reference_s, 5)
        repeat = not unrelated and change < self._repeat_below
        self.is_still = repeat
        if repeat and step_s <= MAX_SKIP_S:
            return None
        self._slot = slot_of(frame.time_s, self.recipe.max_rate_hz)

        if unrelated:
            analyser.restart()
            self.extractors.reset()
            self._reference_s, self._repeat_below, self._after_cut = frame.time_s, 0.0, True
            return None
        if step_s > MAX_GAP_S:
            # The repeats have gone on too long for a slow camera: this is stillness.
            motion, flow = analyser.skip(), analyser.flow
            self._reference_s, self._repeat_below = frame.time_s, 0.0
        elif repeat:
            motion, flow = (
                np.zeros(self.recipe.motion_size, np.float16),
                np.zeros_like(analyser.flow),
            )
        else:
            motion, flow = analyser.measure(step_s), analyser.flow
            self._reference_s, self.is_still = frame.time_s, analyser.is_still
            self._repeat_below = min(_REPEAT_SHARE * change, _REPEAT_LIMIT)
        self.flow, self.flow_step_s = flow, step_s
        tables = self.extractors.extract(frame, grey, flow)
        after_cut, self._after_cut = self._after_cut, False
        return Descriptor(frame.time_s, motion, frame.index, after_cut, tables)


def warm_up(recipe: Recipe) -> None:
    """Analyse a picture that shifts as a whole and then in part, which compiles every kernel."""
    pipeline = FramePipeline(recipe)
    noise = np.random.default_rng(0).integers(0, 255, (90, 160), np.uint8)
    texture = np.asarray(cv2.resize(noise, (640, 360), interpolation=cv2.INTER_CUBIC), np.uint8)
    step_s = max(0.1, 1 / recipe.max_rate_hz)
    for step in range(14):
        picture = np.roll(texture, 2 * min(step, 3), axis=1)
        picture[120:240, 100 + 4 * step : 220 + 4 * step] = texture[:120, :120]
        pipeline.add(Frame(step * step_s, picture, step))


@dataclass(frozen=True, slots=True)
class FrameResult:
    """The outcome of one frame: its descriptor, if any, and the image's health."""

    descriptor: Descriptor | None
    condition: Condition
    """`ok`, `dark`, `frozen` or `turned_away`."""
    is_usable: bool
    """Whether the picture may be scored. It fails seconds before `condition` names a fault."""
    held_back: bool = False
    """The frame had a descriptor, which the health check kept from the detectors."""


class FramePipeline:
    """The analysis of one view's frames, in time order. It has no clock, socket or thread.

    `reference` is the file that remembers the view over a restart. With `cuts_change_view`, as in
    a list of takes, what follows a cut may have been shot anywhere.
    """

    def __init__(
        self, recipe: Recipe, reference: Path | None = None, *, cuts_change_view: bool = False
    ) -> None:
        self.describer = Describer(recipe)
        self.health = ImageHealth(recipe.masks, recipe.aim, reference)
        self._cuts_change_view = cuts_change_view
        self._held_back = self._was_key = False

    def wants(self, time_s: float) -> bool:
        """Whether a frame of this time would be described. Give the pipeline keyframes too."""
        return self.describer.wants(time_s)

    def add(self, frame: Frame) -> FrameResult:
        if frame.after_cut and self._cuts_change_view:
            self.health = ImageHealth(self.describer.recipe.masks)
        health, descriptor = self.health, None
        # A frozen picture shows in its keyframes, whichever slots they fall in.
        if frame.after_cut or self.wants(frame.time_s) or (frame.key and not self._was_key):
            frame = blanked(frame, self.describer.recipe.privacy_masks)
            descriptor, self._was_key = self.describer.add(frame), frame.key
            picture = self.describer.picture
            health.add(
                frame, frame.luma if picture is None else picture, is_still=self.describer.is_still
            )
        if descriptor is None:
            return FrameResult(None, health.condition, health.is_usable)
        after_gap, self._held_back = self._held_back, not health.is_usable
        if self._held_back:
            return FrameResult(None, health.condition, is_usable=False, held_back=True)
        if after_gap:
            descriptor = replace(descriptor, after_cut=True)
        return FrameResult(descriptor, health.condition, is_usable=True)
