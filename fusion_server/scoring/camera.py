"""One camera on the server: its state, which of its messages are usable, and its coverage."""

import math
import statistics
from collections import Counter, deque
from typing import get_args

from common.features.descriptor import Descriptor
from common.features.masking import masked, masks_beyond, without_masks
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, MissCause, Ping, checked
from common.registry import DETECTORS
from common.settings import DetectorName
from fusion_server.domain.frames import BREAK_S, SILENCE_S
from fusion_server.domain.status import (
    FULL_COVERAGE,
    CameraState,
    CameraStatus,
    DropReason,
    LossCause,
)
from fusion_server.scoring.backlog import UnscoredSpans

WINDOW_S = 60.0

# A frame stands for this long, or for 2.5 of the view's median intervals if that is longer.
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
                median_s = statistics.median_low(self._intervals_s)
                if interval_s > min(2.5 * median_s, BREAK_S):
                    lost_s = interval_s - (median_s if median_s <= BREAK_S else 0.0)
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


MAX_AGE_S = 6.5
"""Older descriptors are left to the backlog. It admits a camera 5 s behind, on a slow link."""
MAX_LEAD_S = 1.0
"""Descriptors from further in the future are dropped."""
# Lost packets can cost every picture up to a whole keyframe. The camera is up, but not scored.
_DAMAGED_SILENCE_S = 10.0
_EARLIER_MASKS = 8
MESSAGES_PER_S = 250.0
"""Four times what an edge sends at the highest analysis rate. Twice this may come in a burst."""


class CameraMonitor:
    """The server's record of one camera: its state, its message rate and its coverage."""

    def __init__(self, name: str, recipe: Recipe) -> None:
        self.name = name
        self._usable: list[Recipe] = []
        self.assign(recipe)
        self.delay_s = 0.0
        self.obstacle: LossCause | None = "learning"
        """Why no detector scores this view, whatever the camera does."""
        self.skew_s = 0.0
        self.dropped: dict[DropReason, int] = dict.fromkeys(get_args(DropReason), 0)
        self._descriptors = 0
        self.forget_times()

    def assign(self, recipe: Recipe) -> None:
        """Descriptors made under earlier masks stay usable, so a new mask leaves no gap."""
        plain = without_masks(recipe)
        earlier = [r for r in self._usable if r != recipe and without_masks(r) == plain]
        self._usable = [*earlier[-_EARLIER_MASKS:], recipe]
        self._missing_masks = {r.fingerprint: masks_beyond(recipe, r) for r in self._usable}
        self.recipe = recipe
        self.fingerprint = recipe.fingerprint

    def accepts(self, message: DescriptorMessage) -> bool:
        return message.recipe in self._missing_masks

    def descriptor_of(self, message: DescriptorMessage) -> Descriptor:
        """An accepted message's descriptor, checked, and with the present masks applied."""
        return masked(checked(message.descriptor, self.recipe), self._missing_masks[message.recipe])

    def forget_times(self) -> None:
        self._ping = Ping(sent_s=0.0)
        self._heard_s = self._stale_s = self._damaged_s = self._allowance_s = -math.inf
        self._arrivals_s: deque[float] = deque(maxlen=30)
        self._allowance = 0.0
        self._faulty = False
        self.coverage = CoverageMeter()
        self.unscored = UnscoredSpans()

    def allows(self, now_s: float) -> bool:
        """Whether one more message is within this camera's rate."""
        earned = (now_s - self._allowance_s) * MESSAGES_PER_S
        self._allowance = min(self._allowance + max(earned, 0.0), 2 * MESSAGES_PER_S)
        self._allowance_s = now_s
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True

    def on_ping(self, ping: Ping, now_s: float) -> None:
        # What an edge missed while it was out of reach counts as time, with its true cause.
        if self.has_edge(now_s):
            before = _missed(self._ping)
            for cause, count in _missed(ping).items():
                self.coverage.add_missed(cause, count - before[cause], now_s)
            if ping.damaged_frames > self._ping.damaged_frames:
                self._damaged_s = now_s
        self._ping, self._heard_s = ping, now_s
        self._faulty = ping.condition not in ("ok", "starting")
        self.unscored.add_ping(ping.kept_s, now_s - self._overdue_s, now_s)
        # No model will score what this view has kept. A scorer that failed may yet do so.
        if self.obstacle in ("learning", "model_lost") and ping.kept_s:
            self.unscored.settle(min(ping.kept_s[1], now_s))

    def drop(self, reason: DropReason, now_s: float) -> None:
        self.dropped[reason] += 1
        if reason in ("stale", "late", "future", "flood"):
            self.coverage.add_missed("behind", 1, now_s)
        elif reason != "recipe":
            self.coverage.add_missed("broken_stream", 1, now_s)

    def add_scored(self, captured_s: float, now_s: float) -> None:
        self.coverage.add_scored(captured_s, now_s)
        self.unscored.add_scored(captured_s, now_s)

    def note_state(self, now_s: float) -> None:
        """Remember why the view is not being scored, for when that loss has ended."""
        loss = self._loss(now_s)
        if loss and (loss != "starting" or not self.coverage.cause):
            self.coverage.cause = loss

    def extractor_fault(self, detector: DetectorName, now_s: float) -> str:
        """Why the edge does not compute a detector's tables. It is empty if the edge does."""
        ping, needed = self._ping, DETECTORS[detector].extractors
        if not self.has_edge(now_s) or ping.recipe != self.fingerprint:
            return ""
        if ping.unavailable is None:
            is_too_old = not self.recipe.extractors.keys().isdisjoint(needed)
            return "Its edge is too old for this detector. Upgrade it." if is_too_old else ""
        fault = next((ping.unavailable[name] for name in needed if name in ping.unavailable), "")
        return "".join(filter(str.isprintable, fault))

    def has_edge(self, now_s: float) -> bool:
        return now_s - self._heard_s <= SILENCE_S

    def drop_reason(self, message: DescriptorMessage, now_s: float) -> DropReason | None:
        """Why a descriptor cannot be used, if it cannot."""
        if not self.accepts(message):
            return "recipe"
        age_s = now_s - message.descriptor.time_s
        if age_s < -MAX_LEAD_S:
            return "future"
        if age_s > MAX_AGE_S + self.delay_s:
            self._stale_s = now_s
            return "stale"
        return None

    def count(self, now_s: float) -> None:
        self._descriptors += 1
        self._arrivals_s.append(now_s)
        self._faulty = False

    def state(self, now_s: float) -> CameraState:
        limit_s = _DAMAGED_SILENCE_S if now_s - self._damaged_s <= SILENCE_S else SILENCE_S
        if self._arrivals_s and now_s - self._arrivals_s[-1] <= limit_s and not self._faulty:
            return "ok"
        if now_s - self._stale_s <= SILENCE_S and not self._faulty:
            return "behind"
        if not self.has_edge(now_s):
            return "no_edge"
        if self._ping.condition == "ok":
            return "stalled" if self._arrivals_s else "starting"
        return self._ping.condition

    def status(self, now_s: float, score: float | None) -> CameraStatus:
        loss = self._loss(now_s)
        coverage, main_cause = self.coverage.measure(now_s, scoring=loss is None)
        state, arrivals_s = self.state(now_s), self._arrivals_s
        span_s = arrivals_s[-1] - arrivals_s[0] if state == "ok" else 0.0
        return CameraStatus(
            name=self.name,
            state=state,
            learning=self.obstacle in ("learning", "model_lost"),
            score=score if state == "ok" else None,
            rate_hz=(len(arrivals_s) - 1) / span_s if span_s > 0.2 else 0.0,
            skew_s=self.skew_s,
            clock_offset_s=self._ping.clock_offset_s,
            playing=self._ping.playing if state != "no_edge" else "",
            descriptors=self._descriptors,
            dropped=dict(self.dropped),
            damaged_frames=self._ping.damaged_frames,
            skipped_frames=self._ping.skipped_frames,
            unsent=self._ping.unsent,
            coverage=coverage,
            cause=loss or (main_cause if coverage < FULL_COVERAGE else None),
            scored=loss is None,
            scored_since_s=self.coverage.since_s,
            scored_until_s=self.coverage.until_s,
        )

    @property
    def _overdue_s(self) -> float:
        """A frame is scored live within this long of its capture, or never."""
        return MAX_AGE_S + self.delay_s + SILENCE_S

    def _loss(self, now_s: float) -> LossCause | None:
        """Why the view is not being scored now."""
        if (state := self.state(now_s)) != "ok":
            return state
        if self.obstacle:
            return self.obstacle
        if now_s - self._arrivals_s[-1] > SILENCE_S:
            return "broken_stream"
        if not self.coverage.until_s:
            return "starting"
        if now_s - self.coverage.until_s > self._overdue_s:
            return self.coverage.cause or "behind"
        return None


def _missed(ping: Ping) -> dict[LossCause, int]:
    """The edge's running counts. An edge that names no causes counts only skipped frames."""
    counts = ping.missed or {"overloaded": ping.skipped_frames}
    missed: dict[LossCause, int] = {cause: counts.get(cause, 0) for cause in get_args(MissCause)}
    missed["behind"] = ping.unsent
    return missed
