"""A file of tracks as one view of a take, with the descriptors that an edge would send."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common.config.sources import Bound
from common.errors import InputError
from common.features import trajectories as layout
from common.features.descriptor import Descriptor, Numbers, slot_of
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from edge_node.extractors.trajectories import tables
from edge_node.extractors.trajectories.causality import Floats
from edge_node.sources.frame_index import cut_frames
from viewfuse.offline.tracks.files import Tracks, read_tracks

_PIXELS = np.ones(2)
_LONGEST_BRIDGE_S = 1.0
"""A path is drawn straight across a gap of up to this long."""
_FORGOTTEN_S = 5.0
"""A stay outlasts a gap of up to this long."""
# How far from its course a body can turn up: a box's inexactness in body lengths, and a sprinter's
# acceleration in body lengths a second squared.
_INEXACT, _SPRINT = 0.3, 4.0
# A tracker errs now and then. This many jumps in this long, each within reach, are the body's own.
_JOLTS, _JOLTS_S, _LONGEST_JOLT = 3, 1.0, 1.5
# In body lengths: how far someone who dwells may stray, how far the sides of a still box may, and
# how far from its owner a thing is put down.
_DWELL_RADIUS = 0.5
_STILL_RADIUS = 0.1
_REACH = 1.5
_SMALLER = 1.5
"""A thing is smaller than its owner by this factor at least."""

_TimedBox = tuple[float, float, float, float, float]
"""Time, left, top, right and bottom."""


class DwellHistory:
    """The recent boxes of one track, from which its dwell times are computed."""

    def __init__(self, box: Floats, neighbours: Floats, memory_s: float) -> None:
        """`box` is a track's first, and `neighbours` the boxes that it appeared among."""
        self._first = box
        self._memory_s = memory_s
        lengths = (neighbours[:, 2:] - neighbours[:, :2]).max(axis=1)
        owners = lengths > _SMALLER * (box[2:] - box[:2]).max()
        owners &= _distances(box, neighbours) < _REACH * lengths
        # How far it may settle from where it was put down. 0 for what was not, or has left.
        self._settle_px = _DWELL_RADIUS * float(lengths[owners].max(initial=0))
        self._times_s = np.empty(0)
        self._boxes = np.empty((0, 4))

    def add(self, time_s: float, box: Floats, body_px: float) -> tuple[float, float, float]:
        """How long it has kept its place, kept still, and lain where it was put down."""
        ago_s = time_s - np.append(self._times_s, time_s)
        boxes = np.vstack([self._boxes, box])
        strayed = _distances(box, boxes) > _DWELL_RADIUS * body_px
        arrived = _after_last(strayed | (ago_s > self._memory_s))
        moved = np.abs(boxes - box).max(axis=1) > _STILL_RADIUS * body_px
        stilled = max(arrived, _after_last(moved))
        self._times_s, self._boxes = time_s - ago_s[arrived:], boxes[arrived:]
        if self._settle_px and _distances(box, self._first[None])[0] > self._settle_px:
            self._settle_px = 0
        return ago_s[arrived], ago_s[stilled], ago_s[arrived] if self._settle_px else 0.0


@dataclass(slots=True)
class _Track:
    path: deque[_TimedBox]
    stay: DwellHistory
    stay_row: tuple[float, ...] = ()
    """As last reported."""
    flickers: bool = False
    """The tracker has lost it and found it again."""
    jumps_s: deque[float] = field(default_factory=lambda: deque(maxlen=_JOLTS))

    def has_jumped(self) -> bool:
        """Whether the tracker has just corrected itself, or given the id to someone else."""
        if len(self.path) < 3:
            return False
        earlier, before, now = self.path[-3], self.path[-2], self.path[-1]
        excess = _off_course(earlier, before, now) - _SPRINT / 2 * (now[0] - before[0]) ** 2
        if not _INEXACT < excess < _LONGEST_JOLT:
            return excess > _INEXACT
        self.jumps_s.append(now[0])
        return len(self.jumps_s) < _JOLTS or now[0] - self.jumps_s[0] > _JOLTS_S


class TrackFeatures:
    """An extractor of the trajectory tables that works on a tracker's boxes, not on pictures."""

    def __init__(self, recipe: BehaviourRecipe, rate_hz: int) -> None:
        self._recipe = recipe
        self._length = tables.history_length(recipe.trajectory_frames, rate_hz)
        self._times_s: deque[float] = deque(maxlen=self._length)
        self._tracks: dict[int, _Track] = {}
        self._reported = -1
        self._nobody = np.empty((0, recipe.table_limits[layout.TRACKS][1]))

    def add(
        self, time_s: float, ids: NDArray[np.int64], boxes: Floats
    ) -> dict[str, Numbers] | None:
        """Take one frame's boxes, as left, top, right and bottom. Not every frame has a report."""
        self._times_s.append(time_s)
        present = [
            self._follow(identity, time_s, box, boxes)
            for identity, box in zip(ids.tolist(), boxes.tolist(), strict=True)
        ]
        if (slot := slot_of(time_s, layout.REPORTS_HZ)) == self._reported:
            return None
        self._reported = slot
        self._tracks = {
            identity: track
            for identity, track in self._tracks.items()
            if time_s - track.path[-1][0] <= _FORGOTTEN_S
        }
        found = self._describe(present) if present else {}
        found[layout.STAYS] = self._stays(time_s)
        return tables.as_numbers({layout.TRACKS: self._nobody} | found, layout.TRACKS)

    def _follow(self, identity: int, time_s: float, box: list[float], boxes: Floats) -> _Track:
        track = self._tracks.get(identity)
        if track is None:
            # Nobody has been seen to put down what is there from the start.
            neighbours = boxes if len(self._times_s) > 1 else boxes[:0]
            stay = DwellHistory(np.array(box), neighbours, self._recipe.memory_s)
            track = self._tracks[identity] = _Track(deque(maxlen=self._length), stay)
        elif track.path[-1][0] < self._times_s[-2]:
            track.flickers = True
            if track.path[-1][0] < time_s - _LONGEST_BRIDGE_S:
                track.path.clear()
        left, top, right, bottom = box
        track.path.append((time_s, left, top, right, bottom))
        if track.has_jumped():
            track.path = deque([track.path[-1]], self._length)
        return track

    def _describe(self, present: list[_Track]) -> dict[str, Floats]:
        times_s = np.array(self._times_s)
        paths = np.empty((len(present), len(times_s), 2))
        boxes, body_px = np.empty((len(present), 4)), np.empty(len(present))
        for row, track in enumerate(present):
            seen = np.array(track.path)
            for axis in range(2):
                centres = (seen[:, 1 + axis] + seen[:, 3 + axis]) / 2
                paths[row, :, axis] = np.interp(times_s, seen[:, 0], centres, left=np.nan)
            boxes[row] = seen[-1, 1:]
            # The largest of late, as a box shrinks when its person is hidden or leaves the picture.
            body_px[row] = (seen[:, 3:] - seen[:, 1:3]).max()
            cues = track.stay.add(times_s[-1], boxes[row], body_px[row])
            track.stay_row = (*boxes[row], *cues) if cues[0] >= layout.SHORTEST_STAY_S else ()

        frames = self._recipe.trajectory_frames
        found = tables.mover_tables(
            tables.MoverPaths(times_s, paths, boxes, body_px), frames, _PIXELS
        )
        if len(times_s) > frames:
            paths, times_s = paths[:, -frames - 1 :], times_s[-frames - 1 :]
            paths = paths[tables.is_trajectory(paths, times_s, body_px)]
            paths = paths[tables.spread(len(paths), layout.MAX_INDIVIDUALS)]
            found[layout.TRACKS] = tables.individual_rows(paths, times_s, _PIXELS)
        return found

    def _stays(self, time_s: float) -> Floats:
        """The longest. A box that flickers is held, or its score would never last."""
        stays = [
            track.stay_row
            for track in self._tracks.values()
            if track.stay_row and time_s - track.path[-1][0] <= track.flickers * _LONGEST_BRIDGE_S
        ]
        stays.sort(key=lambda stay: -sum(stay[layout.AFTER_BOX]))
        return np.array(stays[: layout.MAX_STAYS])


def _off_course(earlier: _TimedBox, before: _TimedBox, now: _TimedBox) -> float:
    """How far a box is from where it was heading, in body lengths."""
    ahead = (now[0] - before[0]) / (before[0] - earlier[0])
    left, top, right, bottom = (
        now[side] - before[side] - ahead * (before[side] - earlier[side]) for side in range(1, 5)
    )
    body_px = max(max(box[3] - box[1], box[4] - box[2]) for box in (before, now))
    return math.hypot(left + right, top + bottom) / 2 / body_px


def _distances(box: Floats, boxes: Floats) -> Floats:
    apart = boxes - box
    return np.asarray(np.hypot(apart[:, 0] + apart[:, 2], apart[:, 1] + apart[:, 3]) / 2)


def _after_last(flags: NDArray[np.bool_]) -> int:
    return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0


_LONGEST_GAP_S = 60.0
"""Of a longer stretch with no boxes, only this much is described."""
_FEWEST_STEPS = 10
"""It takes this many to estimate the rate at which a tracker ran."""


def describe_boxes(tracks: Tracks, recipe: Recipe, fps: float) -> Iterator[Descriptor]:
    """The descriptors that an edge would send, but with a `motion` of zeros."""
    motion = np.zeros(recipe.motion_size, np.float16)
    corners = np.hstack([tracks.boxes[:, :2], tracks.boxes[:, :2] + tracks.boxes[:, 2:]])
    most_skipped = _most_skipped(tracks)
    for first, last in _stretches(tracks, round(_LONGEST_GAP_S * fps)):
        describer = TrackFeatures(recipe.behaviour or BehaviourRecipe(), recipe.max_rate_hz)
        described = None
        for frame in range(first, last + 1):
            time_s = (frame - tracks.first_frame) / fps
            if (slot := slot_of(time_s, recipe.max_rate_hz)) == described:
                continue
            lately, start, stop = tracks.frames.searchsorted(
                (frame - most_skipped, frame, frame + 1)
            )
            if lately < start == stop and frame > first:
                continue
            described = slot
            tables = describer.add(time_s, tracks.ids[start:stop], corners[start:stop])
            yield Descriptor(time_s, motion, frame, frame == first, tables)


def _most_skipped(tracks: Tracks) -> int:
    """How many frames in a row the tracker may not have looked at. Those are not empty."""
    steps = np.diff(tracks.frames)
    steps = np.sort(steps[steps > 0])
    stride = int(steps[(len(steps) - 1) // 2]) if len(steps) >= _FEWEST_STEPS else 1
    # Where its rate does not divide the video's, its steps are uneven.
    return 2 * (stride - 1)


def _stretches(tracks: Tracks, longest_gap: int) -> list[tuple[int, int]]:
    """The first and last frame of each stretch between long gaps."""
    marks = np.append(tracks.first_frame, tracks.frames)
    breaks = np.flatnonzero(np.diff(marks) > longest_gap + 1)
    firsts = marks[np.append(0, breaks + 1)]
    lasts = np.minimum(marks[np.append(breaks, -1)] + longest_gap, tracks.frame_count - 1)
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))


class TrackFile:
    """A view read from a file of tracks. It has times like a `Recording`, but no pictures."""

    damaged = 0
    has_timestamps = False

    def __init__(self, path: Path, fps: float | None, first: Bound, last: Bound | None) -> None:
        tracks = read_tracks(path)
        if (rate := fps or tracks.fps) is None:
            raise InputError(f"{path} does not say how many frames a second it has. Give --fps.")
        start, count, self.fps = tracks.first_frame, tracks.frame_count, rate
        first = max(first, start) if isinstance(first, int) else first
        cut = cut_frames(path, count, first, last, lambda frame: (frame - start) / self.fps)
        self.path = path
        self.first = cut.start
        self.frame_count = len(cut)
        self.duration_s = len(cut) / self.fps
        self.skipped_s = (cut.start - start) / self.fps

    def time_of(self, index: int) -> float:
        return (index - self.first) / self.fps

    def descriptors(self, recipe: Recipe) -> Iterator[Descriptor]:
        if recipe.behaviour is None:
            raise InputError(
                f"{self.path} holds tracks, but the crowd detector needs pictures.\n"
                "Give a video, or train with --detector behaviour."
            )
        if recipe.masks:
            raise InputError(
                f"{self.path} holds tracks, and masks hide parts of pictures.\n"
                "Leave the masks out, and take the unwanted tracks out of the file."
            )
        for descriptor in describe_boxes(read_tracks(self.path), recipe, self.fps):
            if descriptor.frame >= self.first + self.frame_count:
                return
            if descriptor.frame >= self.first:
                yield replace(descriptor, time_s=descriptor.time_s - self.skipped_s)
