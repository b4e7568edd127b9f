"""Pausing an edge's extractors while its host cannot keep up."""

import logging
import math
import random
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

log = logging.getLogger(__name__)

PAUSED = (
    "Its edge's host is overloaded, so this detector is paused until there is room. "
    "Give the host more CPU, or fewer cameras."
)

# One stall is no overload: pictures must be skipped in most of the window's seconds.
_WINDOW_S = 8
_LEAST_LOSSY_S = 5
_LEAST_LOSS = 0.1
_LEAST_SAVING = 0.15
"""An extractor that takes less of the edge's CPU time is not worth giving up."""
_FIRST_WAIT_S, _LONGEST_WAIT_S = 30.0, 480.0


@dataclass(frozen=True, slots=True)
class Workload:
    """An edge's running totals at one instant."""

    time_s: float
    analysed: int
    skipped: int
    """Pictures that should have been analysed, and for which there was no time."""
    cpu_s: float
    extractors_cpu_s: Mapping[str, float]


class LoadShedder:
    """The policy that pauses extractors one by one, and resumes them in the reverse order.

    It pauses the first of the optional extractors that would make room, or else the dearest.
    Only resuming shows whether there is room, so the wait doubles each time that there was none.
    """

    def __init__(self) -> None:
        self.paused: tuple[str, ...] = ()
        self._seconds: deque[Workload] = deque(maxlen=_WINDOW_S + 1)
        self._wait_s = _FIRST_WAIT_S
        self._resume_s = math.inf
        self._resumed_s = -math.inf

    def add(self, now: Workload, optional: Sequence[str]) -> None:
        """Take the totals, about once a second. Only `optional` extractors are ever paused."""
        self.paused = tuple(name for name in self.paused if name in optional)
        self._seconds.append(now)
        if self._is_overloaded():
            if name := self._next_to_pause(optional):
                self._pause(name, now.time_s)
            # The edges of one host should not all resume together.
            self._resume_s = now.time_s + self._wait_s * random.uniform(1, 1.5)
        elif self.paused and now.time_s >= self._resume_s:
            log.info("the %s extractor runs again", self.paused[-1])
            self.paused, self._resumed_s = self.paused[:-1], now.time_s
            self._resume_s = now.time_s + _FIRST_WAIT_S
            # Seconds in which it was paused would make it look cheap.
            self._seconds.clear()

    def _is_overloaded(self) -> bool:
        lossy_s = len({second.skipped for second in self._seconds}) - 1
        return lossy_s >= _LEAST_LOSSY_S and self._loss() >= _LEAST_LOSS

    def _loss(self) -> float:
        """The share of the window's pictures that was skipped."""
        first, last = self._seconds[0], self._seconds[-1]
        skipped = last.skipped - first.skipped
        return skipped / (skipped + last.analysed - first.analysed)

    def _next_to_pause(self, optional: Sequence[str]) -> str | None:
        first, last = self._seconds[0], self._seconds[-1]
        costs_s = Counter(last.extractors_cpu_s)
        costs_s.subtract(first.extractors_cpu_s)
        total_s = last.cpu_s - first.cpu_s
        least_s = _LEAST_SAVING * total_s
        worthwhile = [n for n in optional if n not in self.paused and costs_s[n] > least_s]
        # A smaller saving would leave the edge overloaded.
        needed_s = total_s * (self._loss() - _LEAST_LOSS) / (1 - _LEAST_LOSS)
        dearest = max(worthwhile, key=costs_s.__getitem__, default=None)
        return next((name for name in worthwhile if costs_s[name] > needed_s), dearest)

    def _pause(self, name: str, now_s: float) -> None:
        log.warning("the %s extractor is paused, because this host is overloaded", name)
        if now_s - self._resumed_s < _LONGEST_WAIT_S:
            self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)
        else:
            self._wait_s = _FIRST_WAIT_S
        self.paused = (*self.paused, name)
        self._seconds.clear()
