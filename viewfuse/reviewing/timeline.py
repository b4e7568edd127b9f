"""The movement and the scores of all the takes under review, in steps of half a second."""

import heapq
import itertools
import math
from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.features.descriptor import Descriptor
from common.features.motion import CELLS, PEAKS
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import HOLD_S, THRESHOLD, rank_of
from fusion_server.domain.frames import BREAK_S, SILENCE_S, Cause
from fusion_server.models.model_file import members
from fusion_server.scoring.pipeline import ScoringPipeline
from viewfuse.offline.progress import Advance
from viewfuse.offline.unscored import UnscoredStretch
from viewfuse.reviewing.footage import TakeFootage

Flags = NDArray[np.bool_]

STEP_S = 0.5
_BETWEEN_TAKES_S = 1000.0
_BATCH_FRAMES = 512
_MOVING_SPEED = 0.01
"""In picture widths a second. Anything slower is noise."""
_LEAD_IN_S = 30.0
"""A scorer is shown this much before its rows, since left things and falls take time to show."""


class TakeSpan(NamedTuple):
    """A span of one take's time."""

    footage: TakeFootage
    start_s: float
    end_s: float


class Naming(NamedTuple):
    """One detector's causes. The highest in `order` names a moment, as it does an event."""

    detector: str
    score: float
    causes: tuple[Cause, ...]

    def order(self) -> tuple[int, float]:
        return rank_of(self.causes) if self.score >= THRESHOLD else -1, self.score


class Timeline:
    """A row for each step in which some view has a descriptor. A gap, however long, has none."""

    def __init__(self, footage: Sequence[TakeFootage], advance: Advance) -> None:
        self.footage = footage
        surveys = [_survey(each, advance) for each in footage]
        steps = [survey.steps for survey in surveys]
        self.unscored = [survey.unscored for survey in surveys]
        self.takes = np.repeat(np.arange(len(footage)), [len(each) for each in steps])
        self.times_s: Values = np.concatenate(steps).astype(np.float64) * STEP_S
        """When each step starts, in its own take."""
        offsets_s = np.cumsum([0, *(each.take.duration_s + _BETWEEN_TAKES_S for each in footage)])
        self.places_s: Values = self.times_s + offsets_s[self.takes]
        """The same on one rising clock, on which takes lie far apart."""
        self.movement: Values = np.concatenate([survey.movement for survey in surveys])
        """How much moves and how fast, over the median of the steps in which anything does."""
        if (moving := self.movement > 0).any():
            self.movement /= np.median(self.movement[moving])
        self.moving_cells: Values = np.concatenate([survey.moving_cells for survey in surveys])
        self.scores: Values = np.full(len(self), math.nan)
        """The highest score that lasted long enough to raise an event. NaN where there is none."""
        self.namings: dict[int, list[Naming]] = {}
        """By row, one for each detector that gave a reason."""

    def __len__(self) -> int:
        return len(self.times_s)

    def runs(self, chosen: Flags, bridged_s: float = BREAK_S) -> list[slice]:
        """The chosen rows, in runs that hold no gap longer than `bridged_s`."""
        rows = np.flatnonzero(chosen)
        breaks = np.flatnonzero(np.diff(self.places_s[rows]) > bridged_s) + 1
        return [slice(int(r[0]), int(r[-1]) + 1) for r in np.split(rows, breaks) if len(r)]

    def rows_by_take(self) -> list[slice]:
        edges = self.takes.searchsorted(np.arange(len(self.footage) + 1)).tolist()
        return [slice(start, stop) for start, stop in itertools.pairwise(edges) if start < stop]

    def widened(self, rows: slice, margin_s: float) -> slice:
        start = self.places_s.searchsorted(self.places_s[rows.start] - margin_s)
        stop = self.places_s.searchsorted(self.places_s[rows.stop - 1] + margin_s, side="right")
        return slice(int(start), int(stop))

    def span(self, rows: slice) -> TakeSpan:
        """The rows must be of one take."""
        footage = self.footage[self.takes[rows.start]]
        end_s = min(float(self.times_s[rows.stop - 1]) + STEP_S, footage.take.duration_s)
        return TakeSpan(footage, float(self.times_s[rows.start]), end_s)

    def score(self, model: Model, rows: slice, advance: Advance) -> None:
        """Give these rows, which are of one take, the model's scores."""
        footage, start_s, end_s = self.span(rows)
        steps = (self.times_s[rows] / STEP_S).round().astype(int)
        self.scores[rows] = math.nan
        scored = _lasting_scores(model, TakeSpan(footage, start_s - _LEAD_IN_S, end_s))
        for step, within in itertools.groupby(scored, lambda found: int(found[0] / STEP_S)):
            if step < steps[0]:
                continue
            _, scores, namings = zip(*within, strict=True)
            row = rows.start + int(steps.searchsorted(step))
            self.scores[row] = max(scores)
            self.namings.pop(row, None)
            rising = sorted(itertools.chain(*namings), key=Naming.order)
            for best in {naming.detector: naming for naming in rising}.values():
                named = (replace(c, view=footage.own_name(c.view), paths=()) for c in best.causes)
                naming = Naming(best.detector, min(best.score, max(scores)), tuple(named))
                self.namings.setdefault(row, []).append(naming)
            advance(1)


def _lasting_scores(model: Model, span: TakeSpan) -> Iterator[tuple[float, float, list[Naming]]]:
    """Each frame's time, the least score of the `HOLD_S` up to it, and what the detectors saw."""
    pipeline = ScoringPipeline(members(model))
    frames = span.footage.frames(span.start_s, span.end_s)
    recent: deque[tuple[float, float]] = deque()
    while batch := list(itertools.islice(frames, _BATCH_FRAMES)):
        for frame_scores in filter(None, (step.frame_scores for step in pipeline.add(batch))):
            top = max(frame_scores, key=lambda each: each.score)
            if not recent or top.time_s - recent[-1][0] > BREAK_S:
                recent = deque([(top.time_s, 0.0)])
            recent.append((top.time_s, top.score))
            while top.time_s - recent[1][0] >= HOLD_S - 0.005:
                recent.popleft()
            namings = [Naming(s.detector, s.score, s.causes) for s in frame_scores if s.causes]
            yield top.time_s, min(score for _, score in recent), namings


def cell_speeds(descriptors: Iterable[Descriptor]) -> NDArray[np.float32]:
    """The speed of each cell's fastest mover, shape (descriptors, cells)."""
    peaks = np.array([each.motion[PEAKS] for each in descriptors], np.float32).reshape(-1, 2, CELLS)
    speeds = np.hypot(peaks[:, 0], peaks[:, 1])
    return np.asarray(speeds * (speeds > _MOVING_SPEED))


class _TakeSurvey(NamedTuple):
    steps: NDArray[np.int64]
    """Those that have a descriptor."""
    movement: Values
    """The root of the summed squared speeds of all cells and views."""
    moving_cells: Values
    unscored: dict[str, tuple[UnscoredStretch, ...]]
    """By the take's name for each view that has any."""


def _survey(footage: TakeFootage, advance: Advance) -> _TakeSurvey:
    steps, squares, cells = array("q"), array("d"), array("d")
    held_back, unscored = footage.unscored, {}
    for view in (views := footage.recipes):
        first, name = len(steps), footage.own_name(view)
        descriptors = footage.descriptors(view)
        for step, within in itertools.groupby(descriptors, lambda d: int(d.time_s / STEP_S)):
            steps.append(step)
            speeds = cell_speeds(within)
            each_frame = np.square(speeds).sum(axis=1)
            # The middle frame's, so that a single jolt counts for nothing.
            middle = each_frame.argsort()[len(each_frame) // 2]
            squares.append(each_frame[middle])
            cells.append(int(np.count_nonzero(speeds[middle])))
            advance(STEP_S / len(views))
        if found := _with_gaps(held_back.get(name, []), steps[first:], footage.take.duration_s):
            unscored[name] = found
    rising, rows = np.unique(np.array(steps, np.int64), return_inverse=True)
    all_squares, all_cells = (np.bincount(rows, np.array(each)) for each in (squares, cells))
    return _TakeSurvey(rising, np.sqrt(all_squares), all_cells.astype(float), unscored)


def _with_gaps(
    held_back: Sequence[UnscoredStretch], steps: Sequence[int], duration_s: float
) -> tuple[UnscoredStretch, ...]:
    """A view's held-back stretches, and those in which it has no pictures at all."""
    accounted = heapq.merge(
        ((each.start_s, each.end_s) for each in held_back),
        ((step * STEP_S, (step + 1) * STEP_S) for step in steps),
        [(duration_s, duration_s)],
    )
    stretches, reached_s = list(held_back), 0.0
    for start_s, end_s in accounted:
        if start_s - reached_s > SILENCE_S:
            stretches.append(UnscoredStretch(reached_s, start_s, "missing"))
        reached_s = max(reached_s, end_s)
    return tuple(sorted(stretches, key=lambda each: each.start_s))
