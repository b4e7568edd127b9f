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
_LATE_S = 0.3
_LATE_FOR_S = 1.0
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

    def place(self, stamp_s: float | None, arrival_s: float) -> tuple[float, bool]:
        """A frame's capture time, and whether the step from the frame before is unknown."""
        if by_stamps := self._stamps.place(stamp_s, arrival_s):
            self._arrivals.note(arrival_s)
        time_s, cut = by_stamps or self._arrivals.place(arrival_s)
        switched, self._stamped = self._stamped != bool(by_stamps), bool(by_stamps)
        return time_s, cut or switched


class _ByStamps:
    """A frame's timestamp, plus the least that any recent frame took to arrive."""

    def __init__(self) -> None:
        self._lags: deque[tuple[float, float]] = deque()
        self._lag = SlewedOffset()
        self._stamp_s = self._last_lag_s = self._late_since_s = math.inf
        self._settled_s = self._distrusted_until_s = -math.inf
        self._falling_behind = self._short_steps = 0
        self._catching_up = False
        self._steps_s: deque[float] = deque(maxlen=64)
        self._errors_s = deque([-math.inf] * _ERRORS, maxlen=_ERRORS)

    def place(self, stamp_s: float | None, arrival_s: float) -> tuple[float, bool] | None:
        """None while the timestamps are missing, or have lately been wrong again and again."""
        if stamp_s is None:
            self._note_error(arrival_s)
            return None
        step_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        lag_s = arrival_s - stamp_s
        # Timestamps that count frames run slow when a camera lowers its rate. Trusting them would
        # make all movement look faster, so this is caught within three frames.
        slow = step_s > 0 and lag_s - self._last_lag_s > 0.5 * step_s
        self._falling_behind = self._falling_behind + 1 if slow else 0
        self._last_lag_s = lag_s
        if too_short := self._is_too_short(step_s):
            self._note_error(arrival_s)
        if self._falling_behind >= 8 or self._short_steps >= 4:
            self._distrusted_until_s = arrival_s + _DISTRUST_S
        late = lag_s - self._lag.value_s > _LATE_S
        self._late_since_s = min(self._late_since_s, arrival_s) if late else math.inf

        if step_s <= 0 or arrival_s - self._late_since_s > _LATE_FOR_S:
            if self._lags:
                self._note_error(arrival_s)
            self._lags.clear()
            self._lag = SlewedOffset()
            self._settled_s, self._late_since_s = arrival_s + _SETTLING_S, math.inf
        settled = arrival_s > self._settled_s
        least_s = self._least_lag(arrival_s, lag_s)
        cut = self._lag.follow(least_s, arrival_s, _STEP_S if settled else _SETTLING_STEP_S)
        if cut and settled:
            self._note_error(arrival_s)
        if arrival_s < self._distrusted_until_s:
            return None
        return stamp_s + self._lag.value_s, cut or too_short or self._falling_behind >= 3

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

    def _least_lag(self, arrival_s: float, lag_s: float) -> float:
        while self._lags and self._lags[-1][1] >= lag_s:
            self._lags.pop()
        self._lags.append((arrival_s, lag_s))
        while self._lags[0][0] < arrival_s - _WINDOW_S:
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
