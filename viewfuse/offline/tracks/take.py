"""A file of tracks as a take."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from common.errors import InputError
from common.features.descriptor import Descriptor, slot_of
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from viewfuse.offline.tracks.features import TrackFeatures
from viewfuse.offline.tracks.files import Tracks, read_tracks

_LONGEST_GAP_S = 60.0
"""Of a longer stretch with no boxes, only this much is described."""
_FEWEST_STEPS = 10
"""It takes this many to estimate the rate at which a tracker ran."""


def track_extent(path: Path, fps: float | None) -> tuple[int, int, float]:
    """A file's first frame, how many frames it has from there, and their rate."""
    tracks = read_tracks(path)
    return tracks.first_frame, tracks.frame_count - tracks.first_frame, _rate(path, tracks, fps)


def describe_tracks(path: Path, recipe: Recipe, fps: float | None) -> Iterator[Descriptor]:
    tracks = read_tracks(path)
    return describe_boxes(tracks, recipe, _rate(path, tracks, fps))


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


def _rate(path: Path, tracks: Tracks, fps: float | None) -> float:
    if (fps := fps or tracks.fps) is None:
        raise InputError(f"{path} does not say how many frames a second it has. Give --fps.")
    return fps
