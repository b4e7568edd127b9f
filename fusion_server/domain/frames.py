"""Fused frames, and the scores that detectors give them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from zoneinfo import ZoneInfo

from common.features.descriptor import Descriptor
from common.settings import ScoreName

SILENCE_S = 3.0
"""A view that has been silent for this long is missing: nothing waits for it."""
BREAK_S = 1.25
"""Scored frames further apart than this are not one run. It admits one frame a second."""


@dataclass(frozen=True, slots=True)
class FusedFrame:
    """One instant across a scene's views.

    A missing camera has no key. A camera slower than the others gives the same descriptor to
    several fused frames in a row; its `time_s` shows that.
    """

    time_s: float
    views: Mapping[str, Descriptor]
    local_time: datetime | None = None
    """The scene's date and time of day, without a zone. None for undated footage."""

    def in_zone(self, time_zone: str | None) -> "FusedFrame":
        """A live frame with its `local_time` in this zone, or else in the host's."""
        local = datetime.fromtimestamp(self.time_s, ZoneInfo(time_zone) if time_zone else None)
        return FusedFrame(self.time_s, self.views, local.replace(tzinfo=None))


@dataclass(frozen=True, slots=True)
class Cause:
    """Why one view looks abnormal."""

    view: str
    reason: str
    """One word, such as `speed` or `direction`."""
    region: tuple[float, float, float, float]
    """Left, top, right and bottom, in fractions of the picture."""
    paths: tuple[tuple[tuple[float, float], ...], ...] = ()
    """The trajectories that fitted worst, as (x, y) in fractions of the picture."""


@dataclass(frozen=True, slots=True)
class FrameScore:
    """One detector's score for one fused frame. Scores are finite; 1.0 is the threshold."""

    time_s: float
    detector: ScoreName
    score: float
    view_scores: Mapping[str, float]
    causes: tuple[Cause, ...] = ()
    """The views that drive the score, strongest first. Never empty from a score of 1.0."""


def highest(scores: Sequence[FrameScore]) -> FrameScore:
    """The highest of several detectors' scores for one frame, with each view's highest too."""
    view_scores: dict[str, float] = {}
    for view, score in (pair for each in scores for pair in each.view_scores.items()):
        view_scores[view] = max(score, view_scores.get(view, score))
    return replace(max(scores, key=lambda each: each.score), view_scores=view_scores)
