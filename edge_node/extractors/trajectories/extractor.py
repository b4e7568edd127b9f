"""Pictures and their flow to the behaviour detector's tables."""

from collections.abc import Mapping

import cv2
import numpy as np

from common.errors import InputError
from common.features import trajectories as layout
from common.features.descriptor import Numbers, slot_of
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from edge_node.extractors.trajectories import tables
from edge_node.extractors.trajectories.bodies import merge
from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.points import Flow, PointTracker
from edge_node.extractors.trajectories.static_objects import StaticObjectDetector
from edge_node.extractors.trajectories.tubes import TubeBuffer
from edge_node.images.frames import Frame, Picture
from edge_node.images.resize import visible_pixels

BODY_WIDTHS = 0.1
"""The length assumed for a body, in picture widths. Training learns what is usual at each place."""
_DESCRIBED_ONE_IN = 8


class TrajectoryExtractor:
    """The extractor of point trajectories, their interactions, and static objects."""

    def __init__(self, recipe: Recipe) -> None:
        if recipe.behaviour and recipe.behaviour.from_tracks:
            raise InputError(
                "This model was trained on tracks, so it cannot score video. Give it a file of "
                "tracks, or train a model on video."
            )
        self._recipe = recipe
        self._shot: _Shot | None = None
        self._static: StaticObjectDetector | None = None
        self._shape = (0, 0)

    def reset(self) -> None:
        """No movement continues into the next frame."""
        self._shot = None
        if self._static:
            self._static.cut()

    def extract(self, frame: Frame, grey: Picture, flow: Flow) -> Mapping[str, Numbers] | None:
        """Take a frame and the flow that led to it. Not every frame has a report."""
        if self._shot is None:
            shape = grey.shape[0], grey.shape[1]
            if self._static is None or shape != self._shape:
                self._static, self._shape = _static_detector(self._recipe, shape), shape
            self._shot = _Shot(self._recipe, shape, self._static)
        return self._shot.add(frame.time_s, grey, flow)


create = TrajectoryExtractor


def _static_detector(recipe: Recipe, shape: tuple[int, int]) -> StaticObjectDetector:
    shown = visible_pixels(recipe.masks, shape)
    memory_s = (recipe.behaviour or BehaviourRecipe()).memory_s
    return StaticObjectDetector(shown > 0, BODY_WIDTHS * shape[1], memory_s)


class _Shot:
    """The frames between two cuts."""

    def __init__(
        self, recipe: Recipe, shape: tuple[int, int], static: StaticObjectDetector
    ) -> None:
        behaviour = recipe.behaviour or BehaviourRecipe()
        self._frames = behaviour.trajectory_frames
        self._size_px = np.array(shape[::-1], float)
        self._body_px = BODY_WIDTHS * shape[1]
        still_px_s = tables.STILL * self._body_px
        history = tables.history_length(self._frames, recipe.max_rate_hz)
        self._points = PointTracker(shape, self._frames, history, still_px_s)
        self._tubes = TubeBuffer(shape, self._frames, still_px_s) if behaviour.words else None
        self._static = static
        self._individuals = np.empty((0, behaviour.table_limits[layout.TRAJECTORIES][1]))
        self._undescribed = 0
        self._reported: int | None = None
        self._time_s: float | None = None

    def add(self, time_s: float, grey: Picture, flow: Flow) -> Mapping[str, Numbers] | None:
        moves = cv2.norm(flow.reshape(2, -1), cv2.NORM_INF) > 0
        completed, scales = self._points.add(time_s, grey, flow, moves)
        previous_s, self._time_s = self._time_s, time_s
        if previous_s is not None:
            self._static.add_flow(flow if moves else None, time_s - previous_s)
            if self._tubes:
                self._tubes.add(grey, flow, time_s - previous_s)
                self._describe_some(self._tubes, completed, scales)
        if (slot := slot_of(time_s, layout.REPORTS_HZ)) == self._reported:
            return None
        self._reported = slot

        found = {layout.TRAJECTORIES: self._individuals}
        if len(self._individuals):
            chosen = tables.spread(len(self._individuals), layout.MAX_INDIVIDUALS)
            found[layout.TRAJECTORIES] = self._individuals[chosen]
            self._individuals = self._individuals[:0]
        if len(stays := self._static.look(time_s, grey)):
            # Only a tracker can tell a box that keeps still, or that someone put down.
            found[layout.STAYS] = np.zeros((len(stays), layout.BOX.stop + len(layout.STAY_CUES)))
            found[layout.STAYS][:, : stays.shape[1]] = stays / (*self._size_px, *self._size_px, 1)
        if len(paths := self._points.paths):
            movers = merge(paths, self._points.sure_steps, self._points.times_s, self._body_px)
            found |= tables.mover_tables(movers, self._frames, self._size_px, bool(self._tubes))
        return tables.as_numbers(found, layout.TRAJECTORIES)

    def _describe_some(self, tubes: TubeBuffer, paths: Floats, scales: Floats) -> None:
        """Neighbouring trajectories are near copies, so a sample fills the bag of words."""
        if not len(paths):
            return
        times_s = self._points.times_s[-self._frames - 1 :]
        sound = np.flatnonzero(tables.is_trajectory(paths, times_s, self._body_px))
        wanted, self._undescribed = divmod(self._undescribed + len(sound), _DESCRIBED_ONE_IN)
        if wanted:
            chosen = sound[tables.spread(len(sound), min(wanted, layout.MAX_INDIVIDUALS // 2))]
            rows = tables.individual_rows(paths[chosen], times_s, self._size_px)
            rows = np.hstack([rows, tubes.describe(paths[chosen], scales[chosen])])
            self._individuals = np.vstack([self._individuals, rows])
