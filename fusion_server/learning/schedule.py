"""When a detector needs a new model, and why it has none yet.

Intervals are counted in recorded footage, so a blind scene and a wrong clock start no training.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from common.config.training import LearningConfig
from common.text import duration
from fusion_server.detectors.interfaces import MIN_TRAINING_S
from fusion_server.domain.reports import Origin
from fusion_server.learning.event_spans import DAY_S
from fusion_server.learning.segment import Segment

SHORTEST_INTERVAL_S = 600.0
_AFTER_CATCHING_UP_S = 7200.0
"""A model that has seen little of a new crowd is lenient. It is not replaced sooner than this,
because such a crowd usually goes on growing."""
_MOST_MOVEMENT_NEEDED_S = 60.0


@dataclass(frozen=True, slots=True)
class ViewCoverage:
    """The amount of one view's footage in the record."""

    recorded_s: float = 0.0
    """What it stands for, before thinning."""
    moving_s: float = 0.0
    """What it holds in which something moves, in this view or another."""


@dataclass(frozen=True, slots=True)
class LastTraining:
    """A detector's latest training. `_at_s` is a reading of `SegmentStore.recorded_s`."""

    trained_at_s: float = 0.0
    checked_at_s: float = 0.0
    """When events were last tested for being ordinary life."""
    seen_until_s: float = 0.0
    """The last instant of the footage that was tested then."""
    footage_s: float = 0.0
    """How much footage there was since a view last changed."""
    guidance: str = ""
    """A digest of the marks and settings that it used."""
    withheld_at_s: float | None = None
    """Since when new models have been kept from going live."""
    caught_up_at_s: float | None = None
    """When a model last learned a new kind of ordinary life, of which it had seen little."""

    @property
    def is_young(self) -> bool:
        """Whether the scene had yet to record a whole day."""
        return self.footage_s < DAY_S


@dataclass(frozen=True, slots=True)
class ScheduleState:
    """The inputs of one detector's training schedule."""

    config: LearningConfig
    recorded_s: float
    coverage: Mapping[str, ViewCoverage]
    """For every view of the scene."""
    has_model: bool
    known_views: frozenset[str]
    held: bool
    last: LastTraining
    feedback_changed: bool
    check_every_s: float
    """How often unmarked events are tested for being ordinary life; infinite if none can be."""

    @property
    def unknown_views(self) -> list[str]:
        return [view for view in self.coverage if view not in self.known_views]

    @property
    def movement_needed_s(self) -> float:
        return min(self.config.first_model_after_s / 10, _MOST_MOVEMENT_NEEDED_S)

    def progress(self, view: str) -> float:
        footage = self.coverage[view]
        recorded = footage.recorded_s / self.config.first_model_after_s
        return min(recorded, footage.moving_s / self.movement_needed_s, 1.0)

    def views_to_learn(self, *, asked: bool) -> list[str]:
        """A view that is nearly ready goes along, or cameras that start apart would train apart."""
        return [
            view
            for view, footage in self.coverage.items()
            if self.progress(view) >= 0.5
            or (footage.recorded_s >= MIN_TRAINING_S and (asked or view in self.known_views))
        ]

    def due(self) -> Origin | None:
        ready = {view for view in self.coverage if self.progress(view) >= 1}
        if ready - self.known_views:
            withheld = self.known_views and self.last.withheld_at_s is not None
            if withheld and not self.feedback_changed and self.until_next_s() > 0:
                return None
            return "relearned" if self.has_model else "first"
        if self.held or not ready:
            return None
        if self.until_next_s() <= 0:
            return "scheduled"
        if self.feedback_changed:
            return "feedback"
        since_check_s = self.recorded_s - self.last.checked_at_s
        return "caught_up" if since_check_s >= self.check_every_s else None

    def until_next_s(self) -> float:
        """Each model waits for as much footage again as the last one had, up to the setting."""
        longest_s = self.config.retrain_every_s
        footage_s = self.last.footage_s
        if self.last.caught_up_at_s is not None:
            since_s = self.last.trained_at_s - self.last.caught_up_at_s
            footage_s = min(footage_s, max(since_s, _AFTER_CATCHING_UP_S))
        interval_s = min(max(footage_s, SHORTEST_INTERVAL_S), longest_s)
        return self.last.trained_at_s + interval_s - self.recorded_s

    def is_overdue(self) -> bool:
        late_s = [
            self.coverage[view].recorded_s - self.config.first_model_after_s
            for view in self.unknown_views
        ]
        if self.known_views and not self.held:
            late_s.append(-self.until_next_s())
            if self.last.withheld_at_s is not None:
                late_s.append(self.recorded_s - self.last.withheld_at_s)
        return max(late_s, default=0.0) > self.config.overdue_after_s

    def lack(self, view: str) -> str:
        """What an unknown view still waits for, as a sentence; empty if for nothing."""
        footage, needed_s = self.coverage[view], self.config.first_model_after_s
        subject = f"Camera {view}" if self.known_views else "The scene"
        if not footage.recorded_s:
            return f"{subject} has sent no usable pictures to learn from yet."
        if footage.recorded_s < needed_s:
            still = "" if footage.moving_s else " Nothing has moved so far."
            return (
                f"{subject} is recording normal movement: {duration(footage.recorded_s, 0)} of "
                f"{duration(needed_s, 0)}.{still}"
            )
        if footage.moving_s < self.movement_needed_s:
            return (
                f"{subject} is too empty to learn from: it has seen "
                f"{duration(footage.moving_s, 0)} of movement, and waits for "
                f"{duration(self.movement_needed_s, 0)}."
            )
        return ""


def add_coverage(
    segments: Iterable[Segment],
    views: Mapping[str, frozenset[str]],
    start: Mapping[str, ViewCoverage],
) -> dict[str, ViewCoverage]:
    """`start` and the footage of these segments. `views` has the usable ones of each setup."""
    sums: dict[tuple[str, tuple[str, ...]], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for segment in segments:
        both = sums[segment.setup, segment.missing]
        both[0] += segment.stands_for_s
        both[1] += segment.moving_s
    coverage = dict(start)
    for (setup, missing), (recorded_s, moving_s) in sums.items():
        for view in views.get(setup, frozenset()).difference(missing):
            before = coverage[view]
            coverage[view] = ViewCoverage(
                before.recorded_s + recorded_s, before.moving_s + moving_s
            )
    return coverage
