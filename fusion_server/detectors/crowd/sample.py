"""Training takes of any length, read once, to a bounded sample held in arrays."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from common.features.motion import CELLS, PEAKS
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.frames import ABSENT_S, GAP_S, Flags, FrameBatch
from fusion_server.detectors.interfaces import TrainingTake

MAX_DESCRIPTORS = 240_000
"""The size of the sample. Three views at 15 frames a second fill it in an hour and a half."""
MOVING_SPEED = 0.01
"""Something slower than this, in widths a second, does not count as movement."""

_CLIP_FRAMES = 150
_BETWEEN_TAKES_S = 10.0


@dataclass(frozen=True, slots=True)
class TrainingSample:
    """A sample of the takes. Its frames lie on one clock, on which takes follow each other."""

    frames: FrameBatch
    steps_s: Values
    """How long each frame lasts."""
    weights: Values
    """How many seconds each of its seconds stands for."""
    confirmed: Flags
    takes: NDArray[np.intp]
    take_times_s: Values

    def __len__(self) -> int:
        return len(self.steps_s)

    def __getitem__(self, which: slice | NDArray[np.generic]) -> "TrainingSample":
        return TrainingSample(*(getattr(self, name)[which] for name in self.__slots__))


@dataclass(slots=True)
class FootageTotals:
    """The amount of footage in all the takes."""

    frames: int = 0
    seconds: float = 0.0
    moving_seconds: float = 0.0


def sample_footage(
    takes: Sequence[TrainingTake], views: Sequence[str]
) -> tuple[TrainingSample | None, FootageTotals]:
    """Keep all the footage if it fits, and otherwise mostly its unusual clips. None if it is empty.

    This is priority sampling (Duffield, Lund and Thorup, 2007): each clip that is kept is weighted
    by the inverse of its chance, so rates and quantiles stay unbiased.
    """
    totals, priorities = FootageTotals(), _ClipPriority(len(views))
    chance = np.random.default_rng(0)
    kept: list[tuple[float, int, float, TrainingSample]] = []
    size, bar = 0, 0.0
    for order, clip in enumerate(_clips(takes, views)):
        peaks = clip.frames.motion[..., PEAKS].astype(np.float32) ** 2
        squares = peaks[..., :CELLS] + peaks[..., CELLS:]
        totals.frames += len(clip)
        totals.seconds += float(clip.steps_s.sum())
        totals.moving_seconds += float(clip.steps_s @ (squares.max(axis=(1, 2)) > MOVING_SPEED**2))
        worth = 1e6 if clip.confirmed[0] else priorities.of(squares, clip.frames.present)
        heapq.heappush(kept, (worth / (1 - chance.random()), order, worth, clip))
        size += len(clip) * len(views)
        while size > MAX_DESCRIPTORS and len(kept) > 1:
            priority, _, _, dropped = heapq.heappop(kept)
            size, bar = size - len(dropped) * len(views), max(bar, priority)
    clips = [
        replace(clip, weights=clip.weights * max(1.0, bar / worth))
        for priority, _, worth, clip in sorted(kept, key=lambda entry: entry[1])
        if priority >= bar
    ]
    if not clips:
        return None, totals
    frames = FrameBatch(
        *(np.concatenate([getattr(c.frames, n) for c in clips]) for n in FrameBatch.__slots__)
    )
    rest = (
        np.concatenate([getattr(clip, n) for clip in clips]) for n in TrainingSample.__slots__[1:]
    )
    return TrainingSample(frames, *rest), totals


class _ClipPriority:
    """How much a clip is worth keeping: more if it is fast for its place, or shows a rare view."""

    def __init__(self, views: int) -> None:
        self._log_sums, self._counts = np.zeros((2, views, CELLS), np.float32)
        self._clips_with = np.zeros(views)

    def of(self, squared_speeds: NDArray[np.float32], present: Flags) -> float:
        shown = present.any(axis=0)
        logs = np.log(np.maximum(squared_speeds, MOVING_SPEED**2 / 2)) / 2
        fastest = logs.max(axis=0)
        moved = fastest > np.log(MOVING_SPEED)
        self._log_sums += fastest * moved
        self._counts += moved
        self._clips_with += shown
        overall = self._log_sums.sum(axis=1) / np.maximum(self._counts.sum(axis=1), 1)
        baseline = (self._log_sums + 3 * overall[:, None]) / (self._counts + 3)
        excess = (np.maximum(logs - baseline, 0) ** 2).sum(axis=2).max(axis=1)
        lasting = float(np.minimum(excess[1:], excess[:-1]).max(initial=0))
        rarity = self._clips_with.max() / self._clips_with[shown].min(
            initial=self._clips_with.max()
        )
        return float(rarity * (0.01 + 0.1 * moved.any() + min(lasting, 4) ** 2))


def _clips(takes: Sequence[TrainingTake], views: Sequence[str]) -> Iterator[TrainingSample]:
    clock_s = 0.0
    for number, take in enumerate(takes):
        last_s = None
        usable = (frame for frame in take.frames() if not frame.views.keys().isdisjoint(views))
        while batch := list(itertools.islice(usable, _CLIP_FRAMES)):
            frames = FrameBatch.of(batch, views)
            gaps_s = np.diff(frames.times_s, prepend=-np.inf if last_s is None else last_s)
            broken = (gaps_s <= 1e-4) | (gaps_s > GAP_S)
            usual_step_s = np.median(gaps_s[~broken]) if not broken.all() else 0.0
            times_s = clock_s + np.cumsum(np.where(broken, _BETWEEN_TAKES_S, gaps_s))
            ages_s = frames.times_s[:, None] - frames.captured_s
            captured_s = np.where(frames.present, times_s[:, None] - ages_s, ABSENT_S)
            yield TrainingSample(
                FrameBatch(times_s, frames.motion, captured_s, frames.after_cut),
                np.where(broken, usual_step_s, gaps_s),
                np.full(len(batch), take.weight),
                np.full(len(batch), take.confirmed_normal),
                np.full(len(batch), number),
                frames.times_s,
            )
            clock_s, last_s = times_s[-1], frames.times_s[-1]
