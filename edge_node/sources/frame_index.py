"""The times of a recording's frames, and cuts of them.

Containers' headers misstate counts and rates, and cameras' timestamps go missing, repeat, run
backwards and come in bursts.
"""

import bisect
import copy
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from common.config.sources import Bound
from common.errors import InputError

# A decoder holds back at most this many frames to put them in order.
REORDER_FRAMES = 16
# A longer step forward is a clock that was set, not a pause in the recording.
_MAX_PAUSE_S = 3600.0
# A network holds frames back for no longer than this.
_MAX_DELAY_S = 8.0


@dataclass(frozen=True, slots=True)
class FrameIndex:
    """The order and times of a recording's frames."""

    times_s: NDArray[np.float64]
    """Each frame's time, strictly rising from 0."""
    positions: NDArray[np.intp]
    """For each packet, in the file's order, the position of its frame."""
    cuts: frozenset[int]
    """The positions at which the timestamps start afresh."""
    fps: float
    has_timestamps: bool


def evenly_spaced(count: int, fps: float) -> FrameIndex:
    return FrameIndex(np.arange(count) / fps, np.arange(count), frozenset(), fps, False)


def index_frames(stamps_s: NDArray[np.float64], fallback_fps: float) -> FrameIndex:
    """Order the packets by their timestamps, which are NaN where missing."""
    count = len(stamps_s)
    known = np.flatnonzero(np.isfinite(stamps_s))
    steps_s = np.diff(np.unique(stamps_s[known]))
    if len(steps_s) < max(1, count // 8):
        return evenly_spaced(count, fallback_fps)

    median_s = float(np.median(steps_s))
    if len(known) < count:
        stamps_s = _filled(stamps_s, known).round(6)
        median_s = float(np.median(np.diff(np.unique(stamps_s))))
    jumps_s = np.diff(stamps_s)
    backwards = jumps_s < -max(1.0, REORDER_FRAMES * median_s)
    # One outlier timestamp is a leap forward and straight back.
    outlier = np.append(backwards[1:] & (jumps_s[:-1] > -jumps_s[1:] / 2), False)
    fresh = np.append(False, backwards | outlier | (jumps_s > _MAX_PAUSE_S))
    order = np.lexsort((stamps_s, np.cumsum(fresh)))
    steps_s = np.diff(stamps_s[order])
    steps_s[fresh[1:]] = median_s
    times_s = _without_bursts(np.append(0.0, np.cumsum(steps_s)))
    steps_s = np.diff(times_s)
    if not np.all(steps_s > 0):
        times_s = _filled(times_s, np.flatnonzero(np.append(True, steps_s > 0)))
        steps_s = np.diff(times_s)

    positions = np.empty(count, np.intp)
    positions[order] = np.arange(count)
    # Times kept to the millisecond make 30 a second look like 30.3, unless steps are averaged.
    regular_s = steps_s[steps_s < 1.5 * np.median(steps_s)]
    fps = round(1 / float(regular_s.mean()), 3) or 1 / median_s
    return FrameIndex(
        times_s.round(9), positions, frozenset(np.flatnonzero(fresh).tolist()), fps, True
    )


def _without_bursts(times_s: NDArray[np.float64]) -> NDArray[np.float64]:
    """Capture times, where a recorder stamped each frame as it arrived.

    After a stall the frames that were held back arrive faster than the camera took them. They are
    spread over the stall. A gap that no burst follows is real, and so is a change of rate.
    """
    count, steps_s = len(times_s), np.diff(times_s)
    window = min(count // 2, 128)
    spans_s = (times_s[window:] - times_s[:-window]) / window
    middle_s = np.quantile(spans_s, 0.5, method="lower")
    period_s = float(spans_s[abs(spans_s - middle_s) <= 0.3 * middle_s].mean())
    shortest_s = steps_s.min()
    if count < 16 or shortest_s >= 0.9 * period_s:
        return times_s
    # A camera that leaves frames out keeps the others on its grid, and their times are true.
    if shortest_s > 1 / 51 and np.mean(abs(steps_s - period_s) < 0.1 * period_s) < 0.5:
        ticks = steps_s / steps_s[steps_s < 1.1 * shortest_s].mean()
        if np.mean(abs(ticks - ticks.round()) < 0.1) > 0.95:
            return times_s

    # A frame was late if some later frame follows it sooner than the camera's rate allows.
    every = np.arange(count)
    lags_s = times_s - 0.9 * period_s * every
    delays_s = lags_s - np.minimum.accumulate(lags_s[::-1])[::-1]
    prompt = np.flatnonzero(delays_s < 1e-6)
    # Each run of late frames ends with a prompt one.
    run = np.searchsorted(prompt, every)
    paces_s = np.append(period_s, np.diff(times_s[prompt]) / np.diff(prompt))
    longest_s = np.maximum.reduceat(delays_s, np.append(0, prompt[:-1] + 1))
    is_burst = (paces_s > 0.93 * period_s) & (longest_s > 1e-6) & (longest_s < _MAX_DELAY_S)
    # No stall shows before an opening burst, so it needs other evidence.
    is_burst[0] &= is_burst[1:].any() or times_s[prompt[0]] < 0.3 * period_s * prompt[0]
    paces_s[paces_s > 1.25 * period_s] = period_s
    spread_s = times_s[prompt[run]] - (prompt[run] - every) * paces_s[run]
    steady_s: NDArray[np.float64] = np.where(is_burst[run], spread_s, times_s)
    return steady_s - float(steady_s[0])


def _filled(times_s: NDArray[np.float64], known: NDArray[np.intp]) -> NDArray[np.float64]:
    """Space the frames evenly between those whose time is known, and beyond them."""
    every = np.arange(len(times_s))
    step_s = abs(float(np.median(np.diff(times_s[known]) / np.diff(known)))) or 0.04
    beyond = every - np.clip(every, known[0], known[-1])
    filled: NDArray[np.float64] = np.interp(every, known, times_s[known]) + beyond * step_s
    return filled


SAME_INSTANT_S = 0.0015
"""Containers keep times to the millisecond."""


class IndexedRecording:
    """The part of a `Recording` that follows from its frames' times and its cut."""

    def __init__(self, path: Path, index: FrameIndex, first: Bound, last: Bound | None) -> None:
        self.path, self.fps, self.has_timestamps = path, index.fps, index.has_timestamps
        self.notes: list[str] = []
        self._times_s = index.times_s
        self._cut = cut_frames(path, len(index.times_s), first, last, index.times_s.item)
        self._damaged: set[int] = set()
        self.first, self.frame_count = self._cut.start, len(self._cut)
        self.skipped_s = float(self._times_s[self.first])
        self.duration_s = self.frame_count / self.fps
        if self.has_timestamps:
            self.duration_s = self.time_of(self._cut[-1]) + 1 / self.fps

    @property
    def damaged(self) -> int:
        return len(self._damaged)

    def separate_reader(self) -> Self:
        """A copy for another thread, with its own count of damaged frames."""
        reader = copy.copy(self)
        reader._damaged = set()
        return reader

    def time_of(self, index: int) -> float:
        if self.has_timestamps:
            return float(self._times_s[index]) - self.skipped_s
        return (index - self.first) / self.fps

    def _position_at(self, time_s: float) -> int:
        return int(np.searchsorted(self._times_s, self.skipped_s + max(0.0, time_s) - 1e-6))


def cut_frames(
    path: Path, count: int, first: Bound, last: Bound | None, time_of: Callable[[int], float]
) -> range:
    """The positions `first` to `last` among `count` frames. A last frame is included."""

    def position(time: timedelta) -> int:
        return bisect.bisect_left(range(count), time.total_seconds() - SAME_INSTANT_S, key=time_of)

    start = position(first) if isinstance(first, timedelta) else first
    stop = position(last) if isinstance(last, timedelta) else count if last is None else last + 1
    if 0 <= start < stop <= count:
        return range(start, stop)
    if isinstance(first, timedelta) or isinstance(last, timedelta):
        raise empty_cut(path, time_of(count - 1))
    raise InputError(
        f"{path} has frames 0 to {count - 1}, so it cannot be cut to "
        f"{first}-{'' if last is None else last}.\n"
        "Frames are counted from 0, and both ends are included."
    )


def empty_cut(path: Path, duration_s: float) -> InputError:
    return InputError(
        f"{path} lasts {timedelta(seconds=round(duration_s))}, and has no frames in that cut.\n"
        "Times count from the recording's start, as M:SS or H:MM:SS. They are not times of day."
    )
