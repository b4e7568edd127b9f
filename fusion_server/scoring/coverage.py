"""How much of one view a detector has scored in time, and why not the rest."""

import math
import statistics
from collections import Counter, deque

from fusion_server.domain.status import LossCause

WINDOW_S = 60.0
BREAK_S = 1.25
"""Scored frames further apart than this are not one run. It admits one frame a second."""

# A frame stands for this long, or for 2.5 of the view's usual intervals if that is longer.
_SHORTEST_SPAN_S = 0.35
# Losses are weighed against at least this long, so that a rough first second is not an outage.
_SHORTEST_WINDOW_S = 10.0


class CoverageMeter:
    """The share of the last minute, and of its pictures, that was scored for one view.

    The window starts at the first scored frame. It belongs to the scoring thread.
    """

    def __init__(self) -> None:
        self.since_s = self.until_s = 0.0
        """The capture times that bound the latest unbroken run of scored frames."""
        self.scored_at_s = -math.inf
        """When the latest frame was scored."""
        self.cause: LossCause | None = None
        """What went wrong since the latest scored frame."""
        self._first_s = math.inf
        self._intervals_s: deque[float] = deque(maxlen=9)
        self._lost: deque[tuple[float, float, LossCause]] = deque()
        """The end, length and cause of each unscored stretch."""
        self._scored_s: deque[float] = deque()
        self._missed: deque[tuple[int, Counter[LossCause]]] = deque()
        """For each second in which pictures were missed, how many by cause."""

    def add_scored(self, captured_s: float, now_s: float) -> None:
        interval_s = captured_s - self.until_s
        if interval_s <= 0:
            return
        if self.until_s:
            self._intervals_s.append(interval_s)
            if interval_s > _SHORTEST_SPAN_S:
                usual_s = statistics.median_low(self._intervals_s)
                if interval_s > min(2.5 * usual_s, BREAK_S):
                    lost_s = interval_s - (usual_s if usual_s <= BREAK_S else 0.0)
                    self._lost.append((now_s, lost_s, self.cause or "stalled"))
        else:
            self._first_s = now_s
        if interval_s > BREAK_S:
            self.since_s = captured_s
        self.until_s, self.scored_at_s, self.cause = captured_s, now_s, None
        self._scored_s.append(now_s)
        self._forget(now_s)

    def add_missed(self, cause: LossCause, pictures: int, now_s: float) -> None:
        """Count pictures that the camera gave and no detector scored."""
        if pictures <= 0 or not self.until_s:
            return
        self.cause = self.cause or cause
        if not self._missed or self._missed[-1][0] != int(now_s):
            self._missed.append((int(now_s), Counter()))
            self._forget(now_s)
        self._missed[-1][1][cause] += pictures

    def measure(self, now_s: float, *, scoring: bool) -> tuple[float, LossCause | None]:
        """The coverage, and the cause of most of what was lost."""
        if not self.until_s:
            return 0.0, None
        self._forget(now_s)
        if scoring and not self._lost and not self._missed:
            return 1.0, None
        elapsed_s = min(now_s - self._first_s, WINDOW_S)
        window_s = max(elapsed_s, _SHORTEST_WINDOW_S)
        of_time: dict[LossCause, float] = {}
        ongoing = [] if scoring else [(now_s, now_s - self.scored_at_s, self.cause or "stalled")]
        for end_s, lost_s, cause in (*self._lost, *ongoing):
            inside_s = min(lost_s, end_s - (now_s - WINDOW_S))
            of_time[cause] = of_time.get(cause, 0.0) + inside_s / window_s
        missed: Counter[LossCause] = Counter()
        for _, counts in self._missed:
            missed.update(counts)
        weight = elapsed_s / window_s / max(missed.total() + len(self._scored_s), 1)
        of_pictures = {cause: count * weight for cause, count in missed.items()}
        shares = max(of_time, of_pictures, key=lambda shares: sum(shares.values()))
        return max(1 - sum(shares.values()), 0.0), max(shares, key=shares.__getitem__, default=None)

    def _forget(self, now_s: float) -> None:
        start_s = now_s - WINDOW_S
        while self._scored_s and self._scored_s[0] <= start_s:
            self._scored_s.popleft()
        while self._lost and self._lost[0][0] <= start_s:
            self._lost.popleft()
        while self._missed and self._missed[0][0] <= start_s:
            self._missed.popleft()
