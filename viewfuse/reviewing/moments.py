"""From a scored timeline to its most unusual moments, in which near duplicates are one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np

from common.features.motion import GRID_COLUMNS, GRID_ROWS
from common.registry import DETECTORS
from common.text import clock, listed
from fusion_server.detectors.calibration import Values
from fusion_server.domain.events import RELEASE, THRESHOLD, explanation, headline
from fusion_server.domain.frames import Cause
from viewfuse.offline.scanning import cause_fields, clock_text, place_phrase
from viewfuse.reviewing.timeline import STEP_S, Flags, Naming, Timeline, cell_speeds

FORMAT_VERSION = 1
MOVEMENT = "movement"
"""The reason of a moment that no detector explains."""

_MOST_MOVEMENT_SCORE, _HALF_AT_MOVEMENT = 0.2, 3.0
"""Movement alone scores up to this, which ranks what no detector could tell apart."""
_TAIL_SHARE = 0.4
"""A peak stands apart where the score falls to this share of it, even above the threshold."""
_APART_S = 10.0
"""With no calm between two peaks, they are two moments only if they are this far apart."""
_SAME_MOMENT_S = 3.0
_MILD_REACH_S = 4.0
"""A moment under the threshold reaches this far to either side of its peak."""
_SAME_THING_S = 10.0
_SMALL_REGION, _SAME_REGION = 0.2, 0.5


@dataclass(frozen=True, slots=True, repr=False)
class Moment:
    """One of a review's most unusual moments. Times are seconds from its take's first frame."""

    take: str
    start_s: float
    end_s: float
    peak_s: float
    """When the reason that names it scored highest."""
    score: float
    """1.0 is the threshold."""
    causes: tuple[Cause, ...]
    """What was seen at `peak_s`, strongest first."""
    headline: str
    explanation: str
    start_time: datetime | None
    """The scene's local time, if the take's start is known."""
    end_time: datetime | None
    repeats_s: tuple[float, ...]
    """When the same thing showed again in the same place, under the threshold."""

    def __repr__(self) -> str:
        return f"<Moment {self.take} {self.span_text}, score {self.score:.2f}: {self.headline}>"

    @property
    def span_text(self) -> str:
        return f"{clock(self.start_s)} to {clock(self.end_s)}"

    def fields(self) -> dict[str, Any]:
        """As JSON values."""
        clocks = {"start_time": self.start_time, "end_time": self.end_time}
        return {
            "take": self.take,
            "start_s": round(self.start_s, 3),
            "end_s": round(self.end_s, 3),
            "score": round(self.score, 6),
            "peak_s": round(self.peak_s, 3),
            **{name: clock_text(at) for name, at in clocks.items() if at},
            "headline": self.headline,
            "explanation": self.explanation,
            "causes": [cause_fields(cause) for cause in self.causes],
            "repeats_s": list(self.repeats_s),
            "version": FORMAT_VERSION,
        }


@dataclass(slots=True)
class _Candidate:
    peak: int
    rows: slice
    causes: tuple[Cause, ...]
    repeats: list[int] = field(default_factory=list)


def ranking_scores(timeline: Timeline) -> Values:
    movement = timeline.movement / (timeline.movement + _HALF_AT_MOVEMENT)
    return np.asarray(np.fmax(timeline.scores, _MOST_MOVEMENT_SCORE * movement))


def top_moments(timeline: Timeline, count: int) -> list[Moment]:
    """Most unusual first. There are fewer only if the footage has no more in which anything moves.

    Peaks are taken from the highest down. Each is a new moment, unless it belongs to a higher one.
    """
    scores = ranking_scores(timeline)
    free = np.ones(len(timeline), np.bool_)
    kept: list[_Candidate] = []
    for peak in np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]:
        if not free[peak]:
            continue
        is_mild = scores[peak] < THRESHOLD
        if is_mild and len(kept) == count:
            break
        rows = _around(timeline, scores, free, int(peak))
        free[rows] = False
        naming = max(timeline.namings.get(int(peak), ()), key=Naming.order, default=None)
        found = _Candidate(int(peak), rows, naming.causes if naming else ())
        if same := next((k for k in kept if _adjoins(timeline, scores, k, found, kept)), None):
            if not is_mild:
                same.rows = slice(min(same.rows.start, rows.start), max(same.rows.stop, rows.stop))
                free[same.rows] = False
        elif is_mild and (same := next((k for k in kept if _is_alike(timeline, k, found)), None)):
            same.repeats.append(found.peak)
        elif len(kept) < count:
            kept.append(found)
    return [_moment(timeline, each, float(scores[each.peak])) for each in kept]


def _around(timeline: Timeline, scores: Values, free: Flags, peak: int) -> slice:
    """The rows that a peak's moment covers. Short dips do not end it."""
    floor = max(RELEASE * min(scores[peak], THRESHOLD), _TAIL_SHARE * scores[peak])
    reach_s = _MILD_REACH_S if scores[peak] < THRESHOLD else np.inf
    places_s = timeline.places_s

    def last(way: int) -> int:
        reached, row = peak, peak + way
        while (
            0 <= row < len(scores)
            and free[row]
            and abs(places_s[row] - places_s[reached]) <= _SAME_MOMENT_S / 2
            and abs(places_s[row] - places_s[peak]) <= reach_s
        ):
            reached, row = row if scores[row] >= floor else reached, row + way
        return reached

    return slice(last(-1), last(1) + 1)


def _adjoins(
    timeline: Timeline,
    scores: Values,
    higher: _Candidate,
    lower: _Candidate,
    kept: Sequence[_Candidate],
) -> bool:
    """Whether the lower is the start or the aftermath of the higher, or the same thing again."""
    first, second = sorted((higher, lower), key=lambda each: each.peak)
    places_s = timeline.places_s
    gap_s = places_s[second.rows.start] - places_s[first.rows.stop - 1] - STEP_S
    if gap_s > _SAME_THING_S or any(first.peak < other.peak < second.peak for other in kept):
        return False
    if _is_alike(timeline, higher, lower):
        return True
    stands_apart = (
        scores[lower.peak] >= THRESHOLD / _TAIL_SHARE
        and places_s[second.peak] - places_s[first.peak] >= _APART_S
        and scores[first.peak : second.peak].min() < _TAIL_SHARE * scores[lower.peak]
    )
    return gap_s <= _SAME_MOMENT_S and not stands_apart


def _is_alike(timeline: Timeline, one: _Candidate, other: _Candidate) -> bool:
    """Whether both have one reason, in one small part of one view."""
    if not (one.causes and other.causes and timeline.takes[one.peak] == timeline.takes[other.peak]):
        return False
    first, second = one.causes[0], other.causes[0]
    if (first.view, first.reason) != (second.view, second.reason):
        return False
    left, top = map(max, first.region[:2], second.region[:2])
    right, bottom = map(min, first.region[2:], second.region[2:])
    shared = _area((left, top, right, bottom))
    either = _area(first.region) + _area(second.region) - shared
    return either <= _SMALL_REGION and shared >= _SAME_REGION * either


def _area(region: tuple[float, float, float, float]) -> float:
    left, top, right, bottom = region
    return max(right - left, 0) * max(bottom - top, 0)


def _moment(timeline: Timeline, found: _Candidate, score: float) -> Moment:
    footage, start_s, end_s = timeline.span(found.rows)
    take = footage.take
    rows = range(found.rows.start, found.rows.stop)
    namings = [(row, naming) for row in rows for naming in timeline.namings.get(row, ())]
    namings.sort(key=lambda pair: pair[1].order(), reverse=True)
    if namings:
        peak, causes = _best_shown(namings)
        title, text = headline(causes), explanation(causes)
        if score < THRESHOLD:
            title, text = f"{title} (weak)", f"Only a hint: {text[0].lower()}{text[1:]}"
        # One thing may follow another with no calm between them, as a left bag does a runner.
        telling = [(row, naming) for row, naming in reversed(namings) if naming.order()[0] > 0]
        others = {headline(naming.causes): timeline.times_s[row] for row, naming in telling}
        if also := [f"{h.lower()} at {clock(at_s)}" for h, at_s in others.items() if h != title]:
            text += f" Also seen: {listed(also)}."
    else:
        peak, causes = found.peak, (_movement_cause(timeline, found.peak),)
        title = "Nothing clearly unusual"
        text = (
            "No detector gave a reason. The fastest movement was "
            f"{place_phrase(causes[0])}{f' of {causes[0].view}' * (len(take.views) > 1)}."
        )
    if len(take.views) == 1:
        text = text.replace(f" of the picture from {causes[0].view}.", " of the picture.")
    return Moment(
        take=take.name,
        start_s=start_s,
        end_s=end_s,
        peak_s=min(float(timeline.times_s[peak]) + STEP_S / 2, end_s),
        score=score,
        causes=causes,
        headline=title,
        explanation=text,
        start_time=take.clock_at(start_s),
        end_time=take.clock_at(end_s),
        repeats_s=tuple(timeline.times_s[sorted(found.repeats)].tolist()),
    )


def _best_shown(ranked: Sequence[tuple[int, Naming]]) -> tuple[int, tuple[Cause, ...]]:
    """The row and the causes of the first one's reason, by the first detector that gave it.

    A detector that follows paths scores runners highest when they have just left the picture.
    """
    _, first = ranked[0]
    kind = first.order()[0], first.causes[0].reason
    same = [(row, n) for row, n in ranked if (n.order()[0], n.causes[0].reason) == kind]
    places = {name: place for place, name in enumerate(DETECTORS)}
    row, naming = min(same, key=lambda pair: places.get(pair[1].detector, len(places)))
    return row, naming.causes


def _movement_cause(timeline: Timeline, row: int) -> Cause:
    """The view that moves fastest in this row, and the cells that move at least half as fast."""
    footage, start_s, end_s = timeline.span(slice(row, row + 1))
    speeds = {}
    for view in footage.recipes:
        if len(each_frame := cell_speeds(footage.descriptors(view, start_s, end_s))):
            speeds[footage.own_name(view)] = each_frame.mean(axis=0)
    view = max(speeds, key=lambda name: speeds[name].max())
    rows, columns = np.divmod(np.flatnonzero(speeds[view] >= speeds[view].max() / 2), GRID_COLUMNS)
    corners = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    left, top, right, bottom = (
        corners / [GRID_COLUMNS, GRID_ROWS, GRID_COLUMNS, GRID_ROWS]
    ).tolist()
    return Cause(view, MOVEMENT, (left, top, right, bottom))
