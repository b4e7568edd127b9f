"""The scores `activity` and `closed`, and the sensitivity that is in force."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import lru_cache

import numpy as np

from common.config.hours import ClosedHours, Sensitivity
from common.config.schedule import covers
from common.features.motion import CELLS
from common.registry import ACTIVITY, CLOSED
from common.runtime.compiled import Plane
from common.settings import Masks
from fusion_server.detectors.activity.movers import (
    LEAST_LEVEL,
    REGION_CELLS,
    SAMPLE_HZ,
    MoverCounter,
    cells_of,
)
from fusion_server.detectors.activity.tally import ActivityTally
from fusion_server.detectors.activity.week import (
    DAY_SLOTS,
    RAISED,
    UNJUDGED,
    UNUSUAL,
    Rows,
    UsualWeek,
    slot_at,
)
from fusion_server.domain.events import RELEASE, THRESHOLD
from fusion_server.domain.frames import BREAK_S, Cause, FrameScore, FusedFrame

_SHOWN_FROM = 0.3
"""A lower score is not given at all, so that a calm frame costs next to nothing."""
_LULL_S = 10.0
"""An event stays open through a lull of this length, as when someone stops to look around."""
_IN_LULL = RELEASE + 0.05

_PAUSES_S = (0.0, 0.0, 300.0, 3600.0, 14_400.0)
"""How long `activity` waits before it is raised again, by how often it has been in this spell."""
_SPELL_GAP_S = 1800.0
_LONGEST_EVENT_S = 900.0
"""An event that stayed open all day would hide the others, which share it."""
_IN_PAUSE = RELEASE - 0.05
_MUCH_MORE = 1.26
"""A score this many times the spell's highest, which is twice the movers, waits for no pause."""


class HoursScorer:
    """The scorer of all that depends on the time of day, for one stream of fused frames.

    It looks at five frames a second, and repeats its score in between. Undated frames get none.
    With `records`, it keeps a tally of what it sees, which learning drains.
    """

    def __init__(self, *, records: bool = False) -> None:
        self._counters: dict[str, MoverCounter] = {}
        self._tally = ActivityTally(self._counters) if records else None
        self._weeks: Mapping[str, UsualWeek] = {}
        self._closed: Sequence[ClosedHours] = ()
        self._sensitivity = Sensitivity()
        self._minute: int | None = None
        self._slot, self._gain = 0, 1.0
        self._limits: dict[str, Plane] = {}
        self._zones: dict[str, Plane] = {}
        self._all_closed = False
        self._sample: int | None = None
        self._sampled_s = -math.inf
        self._score: FrameScore | None = None
        self._high: FrameScore | None = None
        """The latest score that reached the threshold."""
        self._spell = _Spell()

    def configure(self, closed: Sequence[ClosedHours], sensitivity: Sensitivity) -> None:
        self._closed, self._sensitivity, self._minute = closed, sensitivity, None

    def use(self, weeks: Mapping[str, UsualWeek]) -> None:
        self._weeks, self._minute = weeks, None

    def without_state(self) -> "HoursScorer":
        """A scorer with the same settings and weeks, for another stream. It keeps no tally."""
        other = HoursScorer()
        other.configure(self._closed, self._sensitivity)
        other.use(self._weeks)
        return other

    def drain(self, *, final: bool = False) -> dict[str, Rows]:
        """Each view's rows since the last call. Only a `final` one has the last seconds."""
        return self._tally.drain(final=final) if self._tally else {}

    def note_event(self) -> None:
        """An event is open, so what moves now must not be learned unasked."""
        if self._tally:
            self._tally.flag(RAISED)
        if (score := self._score) and score is self._high and score.detector == ACTIVITY:
            self._spell.note_event(score.time_s, score.score)

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        return [self.add(frame)[0] for frame in frames]

    def add(self, frame: FusedFrame) -> tuple[FrameScore | None, float]:
        """The frame's score, and the factor by which the sensitivity multiplies all others."""
        if (local := frame.local_time) is None:
            return None, self._sensitivity.gain_at(None)
        sample = math.floor(frame.time_s * SAMPLE_HZ + 0.01)
        if sample != self._sample or self._minute is None:
            self._sample = sample
            if local.minute != self._minute or abs(frame.time_s - self._sampled_s) > BREAK_S:
                self._look_up(local)
            if self._tally or self._limits or self._zones or self._all_closed or self._high:
                self._score = self._judge(frame)
            else:
                self._score = None
            self._sampled_s = frame.time_s
        if (score := self._score) is None:
            return None, self._gain
        return replace(score, time_s=frame.time_s), self._gain

    def _look_up(self, local: datetime) -> None:
        self._minute, self._slot = local.minute, slot_at(local)
        self._gain = self._sensitivity.gain_at(local)
        place = self._slot % (7 * DAY_SLOTS)
        self._limits = {view: week.limits[place] for view, week in self._weeks.items()}
        in_force = [each for each in self._closed if covers(each.periods, local)]
        self._all_closed = any(not each.zones for each in in_force)
        self._zones = {}
        for view, polygons in (pair for each in in_force for pair in each.zones.items()):
            self._zones[view] = np.maximum(self._zones.get(view, 0), _zone_cells(polygons))

    def _judge(self, frame: FusedFrame) -> FrameScore | None:
        now_s, step_s = frame.time_s, frame.time_s - self._sampled_s
        seconds = self._tally.advance(now_s, self._slot) if self._tally else {}
        busy: dict[str, tuple[float, Plane]] = {}
        entered: dict[str, tuple[float, Plane]] = {}
        for view, descriptor in frame.views.items():
            counter = self._counters.get(view) or self._counters.setdefault(view, MoverCounter())
            ratio, region = counter.add(descriptor, self._limits.get(view, UNJUDGED))
            seconds[view] = seconds.get(view, 0.0) + (step_s if 0 < step_s <= BREAK_S else 0.0)
            if not ratio:
                continue
            if ratio >= 1 and self._tally:
                self._tally.flag(UNUSUAL)
            if (score := self._gain * _score_of(ratio)) >= _SHOWN_FROM:
                busy[view] = score, REGION_CELLS[region]
            zone = _EVERYWHERE if self._all_closed else self._zones.get(view)
            if zone is not None:
                score = _score_of(float(counter.cells @ zone) / LEAST_LEVEL)
                if score >= _SHOWN_FROM:
                    entered[view] = score, zone
        if not (busy or entered or self._high):
            return None
        closed = self._frame_score(now_s, CLOSED, entered)
        activity = self._frame_score(now_s, ACTIVITY, busy)
        if closed and closed.score >= THRESHOLD:
            self._high = closed
            return closed
        if activity and activity.score >= THRESHOLD:
            if self._spell.admits(now_s, activity.score):
                self._high = activity
                return activity
            activity = _at(activity, _IN_PAUSE)
        if self._high and 0 <= now_s - self._high.time_s <= _LULL_S:
            return _at(self._high, _IN_LULL)
        self._high = None
        return max(filter(None, (closed, activity)), key=lambda each: each.score, default=None)

    def _frame_score(
        self, time_s: float, reason: str, found: Mapping[str, tuple[float, Plane]]
    ) -> FrameScore | None:
        if not found:
            return None
        scores = {view: score for view, (score, _) in found.items()}
        top = max(scores.values())
        causes = tuple(
            Cause(view, reason, self._counters[view].box(found[view][1]))
            for view in sorted(scores, key=scores.__getitem__, reverse=True)
            if scores[view] >= min(top, THRESHOLD)
        )
        return FrameScore(time_s, reason, top, scores, causes)


class _Spell:
    """A stretch of unusual activity with lulls in it, which is raised less and less often."""

    def __init__(self) -> None:
        self._seen_s = self._high_s = self._raised_s = -math.inf
        self._raises, self._peak = 0, 0.0

    def admits(self, now_s: float, score: float) -> bool:
        """Whether a score over the threshold may raise an event, or go on with one."""
        if not 0 <= now_s - self._seen_s <= _SPELL_GAP_S:
            self._high_s, self._raises, self._peak = -math.inf, 0, 0.0
        self._seen_s = now_s
        since_s = now_s - self._high_s
        if score >= _MUCH_MORE * self._peak:
            return True
        if since_s <= _LULL_S and now_s - self._raised_s > _LONGEST_EVENT_S:
            self._raises = max(self._raises, 3)
            return False
        return since_s <= _LULL_S or since_s >= _PAUSES_S[min(self._raises, len(_PAUSES_S) - 1)]

    def note_event(self, now_s: float, score: float) -> None:
        if now_s - self._high_s > _LULL_S:
            self._raises, self._raised_s = self._raises + 1, now_s
        self._high_s, self._peak = now_s, max(self._peak, score)


_EVERYWHERE = np.ones(CELLS, np.float32)


@lru_cache(maxsize=4096)
def _zone_cells(polygons: Masks) -> Plane:
    return cells_of(polygons)


def _score_of(ratio: float) -> float:
    """An ordinary busy moment stays low, and a walker at night does not outrank a stampede."""
    return ratio * ratio if ratio < 1 else math.cbrt(ratio)


def _at(frame_score: FrameScore, score: float) -> FrameScore:
    view_scores = {view: min(own, score) for view, own in frame_score.view_scores.items()}
    return replace(frame_score, score=score, view_scores=view_scores)
