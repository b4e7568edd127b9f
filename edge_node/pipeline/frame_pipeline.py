"""From one frame to one descriptor, with the health check, the same live and offline."""

from dataclasses import dataclass, replace
from pathlib import Path

from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.link.messages import Condition
from edge_node.health.image_health import ImageHealth
from edge_node.images.frames import Frame
from edge_node.pipeline.describer import Describer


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
            descriptor, self._was_key = self.describer.add(frame), frame.key
            picture = self.describer.picture
            health.add(frame, frame.luma if picture is None else picture)
        if descriptor is None:
            return FrameResult(None, health.condition, health.is_usable)
        after_gap, self._held_back = self._held_back, not health.is_usable
        if self._held_back:
            return FrameResult(None, health.condition, is_usable=False, held_back=True)
        if after_gap:
            descriptor = replace(descriptor, after_cut=True)
        return FrameResult(descriptor, health.condition, is_usable=True)
