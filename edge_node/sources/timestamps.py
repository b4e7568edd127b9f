"""Steady capture times, from arrivals that jitter and timestamps that cannot be relied on."""

import itertools
import math
import statistics
from collections import deque

_WINDOW_S = 30.0
# Corrections are spread out, so that speeds are never wrong by more than this share.
_SLEW = 0.01
_STEP_S = 0.25
# A server opens with a burst of old frames, so at first even a small error is put right at once.
_SETTLING_S = 3.0
_SETTLING_STEP_S = 0.05
LATEST_S = 5.0
"""A lag that changes by up to this much is put down to delivery, and not to the timestamps."""
_LONGEST_DRIFT_S = 20.0
_BIN_S = 0.5
_TRENDS = ((1, 0.1), (2, 0.1), (4, 0.04))
"""Spans in bins, each with the least change of the lag, in seconds a second, that is a drift."""
_DISTRUST_S = 60.0
_ERRORS = 4
_SHORTEST_STEP_S = 0.004
_ARRIVALS_S = 6.0
_JITTER_S = 0.08


class SlewedOffset:
    """A clock offset that slews towards its target, and steps only when that is far off."""

    def __init__(self) -> None:
        self.value_s = math.inf
        self._at_s = 0.0

    def follow(self, target_s: float, now_s: float, step_s: float) -> bool:
        """True if it stepped."""
        most_s, self._at_s = _SLEW * abs(now_s - self._at_s), now_s
        error_s = target_s - self.value_s
        if abs(error_s) > step_s:
            self.value_s = target_s
            return True
        self.value_s += min(max(error_s, -most_s), most_s)
        return False


class TimestampSmoother:
    """An estimator of one connection's capture times, on the clock of its arrivals."""

    def __init__(self) -> None:
        self._stamps = _ByStamps()
        self._arrivals = _ByArrivals()
        self._stamped = False
        self._time_s = -math.inf

    def place(self, stamp_s: float | None, arrival_s: float) -> tuple[float, bool]:
        """A frame's capture time, and whether the step from the frame before is unknown."""
        if by_stamps := self._stamps.place(stamp_s, arrival_s):
            self._arrivals.note(arrival_s)
        time_s, cut = by_stamps or self._arrivals.place(arrival_s)
        switched, self._stamped = self._stamped != bool(by_stamps), bool(by_stamps)
        # A link that has been too slow for long looks like timestamps that run slow. Its catching
        # up must not look like speed.
        too_fast = not by_stamps and time_s - self._time_s < 0.9 * self._stamps.least_step_s
        self._time_s = time_s
        return time_s, cut or switched or too_fast


class _LagDrift:
    """A check of the timestamps' rate against the least lag of each half second.

    Timestamps that count frames run slow when a camera lowers its rate, and their lag grows
    without end. A stall raises the lag once, and a burst takes it back. A link that is too slow
    looks like slow timestamps until it catches up, so a drift is at first only a doubt.
    """

    def __init__(self) -> None:
        self.in_doubt = False
        self.wrong_rate = 0
        """1 while the timestamps are taken to run slow, and -1 while fast."""
        self._bins: dict[int, float] = {}
        self._trend = self._slow_frames = 0
        self._lag_s = self._lowest_s = math.inf
        self._sound = (math.inf, math.inf)
        """The arrival and lag of the last frame that was not in doubt."""

    def add(self, arrival_s: float, lag_s: float, step_s: float) -> None:
        now = math.floor(arrival_s / _BIN_S)
        if now not in self._bins:
            self._bins = {n: least_s for n, least_s in self._bins.items() if n >= now - 30}
            self._trend = self._trend_before(now)
        self._bins[now] = min(self._bins.get(now, math.inf), lag_s)
        # A halved rate doubles every speed, so it is doubted within three frames.
        self._slow_frames = self._slow_frames + 1 if lag_s - self._lag_s > 0.5 * step_s else 0
        recovering = lag_s < max(
            self._least(now - 8, now) + _JITTER_S, self._least(now - 4, now) - _JITTER_S
        )
        rising = self._slow_frames >= 3 or (self._trend > 0 and not recovering)
        # Catching up only gives back lag that was gained before.
        falling = self._trend < 0 and self._least(now - 1, now + 1) <= self._lowest_s
        self._lag_s, self._lowest_s = lag_s, min(self._lowest_s, lag_s)
        self.in_doubt = rising or falling
        since_s, sound_lag_s = self._sound
        if not self.in_doubt:
            self._sound = (arrival_s, lag_s)
            change_s = self._least(now - 4, now + 1) - self._least(now - 30, now - 10)
            if math.isfinite(change_s) and self.wrong_rate * change_s < 0.1:
                self.wrong_rate = 0
        elif abs(lag_s - sound_lag_s) > LATEST_S or arrival_s - since_s > _LONGEST_DRIFT_S:
            # A camera drifts evenly, and a starved link or machine in fits.
            rates = [self._trend * rate for rate in self._rates(now, 4)]
            if all(0 < rate < 1.15 * min(rates) + 0.03 for rate in rates):
                self.wrong_rate = self._trend

    def _least(self, first: int, end: int) -> float:
        return min(self._bins.get(number, math.inf) for number in range(first, end))

    def _rates(self, now: int, span: int) -> list[float]:
        """How fast the least lag changed between the last four spans. Not finite over a stall."""
        lags_s = [self._least(end - span, end) for end in range(now - 3 * span, now + 1, span)]
        return [(b - a) / (span * _BIN_S) for a, b in itertools.pairwise(lags_s)]

    def _trend_before(self, now: int) -> int:
        """1 if the least lag rose from each of four spans to the next, -1 if it fell, else 0."""
        for span, rate in _TRENDS:
            rates = self._rates(now, span)
            for sign in (1, -1):
                if all(rate < sign * each < math.inf for each in rates):
                    return sign
        return 0


class _ByStamps:
    """A frame's timestamp, plus the least that any recent frame took to arrive.

    Late delivery is never held against the timestamps. Only their own faults and their rate are.
    """

    def __init__(self) -> None:
        self.least_step_s = 0.0
        """While the timestamps run slow, their latest step. The true one is no shorter."""
        self._lags: deque[tuple[float, float]] = deque()
        self._lag = SlewedOffset()
        self._drift = _LagDrift()
        self._stamp_s = self._arrival_s = math.inf
        self._delivering_s = 0.0
        """A clock that stands still in a stall, so that the lags from before it are kept."""
        self._settled_s = self._distrusted_until_s = -math.inf
        self._short_steps = 0
        self._catching_up = False
        self._steps_s: deque[float] = deque(maxlen=64)
        self._errors_s = deque([-math.inf] * _ERRORS, maxlen=_ERRORS)

    def place(self, stamp_s: float | None, arrival_s: float) -> tuple[float, bool] | None:
        """None while the timestamps are missing, off in rate, or wrong again and again."""
        self.least_step_s = 0.0
        if stamp_s is None:
            self._note_error(arrival_s)
            return None
        step_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        self._delivering_s += min(abs(arrival_s - self._arrival_s), 1.0)
        self._arrival_s, lag_s = arrival_s, arrival_s - stamp_s
        if too_short := self._is_too_short(step_s):
            self._note_error(arrival_s)
        if self._short_steps >= 4:
            self._distrusted_until_s = arrival_s + _DISTRUST_S
        if step_s > 0:
            self._drift.add(arrival_s, lag_s, step_s)
        else:
            if math.isfinite(step_s):
                self._note_error(arrival_s)
            self._drift = _LagDrift()
        if step_s <= 0 or self._drift.wrong_rate:
            self._lags.clear()
            self._lag, self._settled_s = SlewedOffset(), arrival_s + _SETTLING_S
        if self._drift.wrong_rate > 0:
            self.least_step_s = step_s
        if self._drift.wrong_rate:
            return None
        # The slew goes by the timestamps, or the first step after a stall would take all of it.
        most_s = _STEP_S if arrival_s > self._settled_s else _SETTLING_STEP_S
        stepped = self._lag.follow(self._least_lag(lag_s), stamp_s, most_s)
        if arrival_s < self._distrusted_until_s:
            return None
        return stamp_s + self._lag.value_s, stepped or too_short or self._drift.in_doubt

    def _is_too_short(self, step_s: float) -> bool:
        """A relay that stamps frames as they reach it gives a burst far too short steps."""
        if not 0 < step_s < math.inf:
            return False
        self._steps_s.append(step_s)
        median_s = statistics.median(self._steps_s)
        too_short = step_s < max(_SHORTEST_STEP_S, (0.8 if self._catching_up else 0.4) * median_s)
        self._catching_up = too_short or step_s > 2.5 * median_s
        self._short_steps = self._short_steps + 1 if too_short else 0
        return too_short

    def _least_lag(self, lag_s: float) -> float:
        while self._lags and self._lags[-1][1] >= lag_s:
            self._lags.pop()
        self._lags.append((self._delivering_s, lag_s))
        while self._lags[0][0] < self._delivering_s - _WINDOW_S:
            self._lags.popleft()
        return self._lags[0][1]

    def _note_error(self, now_s: float) -> None:
        # The frames of one burst count as one error.
        if now_s - self._errors_s[-1] > 0.2:
            self._errors_s.append(now_s)
            if now_s - self._errors_s[0] < _DISTRUST_S:
                self._distrusted_until_s = now_s + _DISTRUST_S


class _ByArrivals:
    """Even steps, along the line under the recent arrivals.

    A link can hold a frame up, but cannot bring it early. So the frames that came soonest give the
    camera's rate, and a burst after a stall does not make movement look faster.
    """

    def __init__(self) -> None:
        self._arrivals_s: deque[float] = deque(maxlen=200)
        self._time_s = self._period_s = 0.0
        self._recovered_delay_s = 0.0
        """The longest hold-up that the link has lately made up for."""
        self._slow = self._behind = 0
        # A server may open with a burst of old frames, so the first rate is taken over longer.
        self._least_span_s = 1.0

    def note(self, arrival_s: float) -> None:
        """Keep the arrival of a frame that was timed by its stamp."""
        self._arrivals_s.append(arrival_s)
        self._period_s = 0.0

    def place(self, arrival_s: float) -> tuple[float, bool]:
        recent_s, period_s, lost = self._arrivals_s, self._period_s, False
        if period_s:
            gap_s = arrival_s - recent_s[-1]
            late = arrival_s - self._time_s - period_s > _JITTER_S + self._recovered_delay_s
            # After a stall, frames catch up. After a loss or at a lower rate, they do not.
            self._behind = self._behind + 1 if late and gap_s > 0.8 * period_s else 0
            self._slow = self._slow + 1 if gap_s > 1.45 * period_s else 0
            lost = self._behind > 0 or self._slow > 1
            if max(self._behind, self._slow) >= 3:
                recent_s.clear()
                self._period_s, self._least_span_s, self._slow, self._behind = 0.0, 0.2, 0, 0
        recent_s.append(arrival_s)
        while len(recent_s) > 8 and recent_s[0] < arrival_s - _ARRIVALS_S:
            recent_s.popleft()
        if len(recent_s) < 4 or arrival_s - recent_s[0] < self._least_span_s:
            self._time_s, self._period_s = arrival_s, 0.0
            return arrival_s, True
        known = bool(self._period_s)
        due_s = self._fit(list(recent_s))
        error_s = due_s - self._time_s - self._period_s
        if not known or abs(error_s) > _STEP_S + self._period_s:
            self._time_s = due_s
            return due_s, True
        most_s = self._period_s / 10
        self._time_s += self._period_s + min(max(0.15 * error_s, -most_s), most_s)
        return self._time_s, lost

    def _fit(self, arrivals_s: list[float]) -> float:
        """Take the rate from the lower convex hull. Returns when the newest frame was due."""
        hull: list[tuple[int, float]] = []
        for number, at_s in enumerate(arrivals_s):
            while len(hull) > 1:
                (first, first_s), (second, second_s) = hull[-2:]
                if (second_s - first_s) * (number - first) < (at_s - first_s) * (second - first):
                    break
                hull.pop()
            hull.append((number, at_s))
        # The hull's ends may lie in a stall or burst that the window cuts through.
        middle_s = (arrivals_s[0] + arrivals_s[-1]) / 2
        (first, first_s), (last, last_s) = next(
            edge for edge in itertools.pairwise(hull) if edge[1][1] >= middle_s
        )
        self._period_s = period_s = (last_s - first_s) / (last - first)
        self._recovered_delay_s = max(
            at_s - first_s - step * period_s for step, at_s in enumerate(arrivals_s[first:last])
        )
        return last_s + (len(arrivals_s) - 1 - last) * period_s
