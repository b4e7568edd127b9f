"""A snapshot of a fusion server, from which metrics, `viewfuse status` and the console are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from common.link.messages import Condition, MissCause
from common.settings import DetectorName, ScoreName

SceneState = Literal["blind", "learning", "degraded", "watching"]

CameraState = Condition | Literal["no_edge", "behind"]
"""The edge's condition, or `no_edge` (it is silent) or `behind` (its descriptors are too old)."""

LossCause = (
    CameraState | MissCause | Literal["learning", "scorer_failed", "model_lost", "server_down"]
)
"""Why a view is not scored, or not scored in full. It is never `ok`."""

FULL_COVERAGE = 0.8
"""A view whose coverage is below this makes its scene `degraded`."""

DropReason = Literal["malformed", "oversized", "flood", "future", "stale", "late", "recipe"]

ADVICE: Mapping[LossCause, str] = {
    "ok": "Usable pictures are arriving.",
    "starting": "The edge is opening its source.",
    "no_edge": "Its edge is not running, or cannot reach this server.",
    "behind": "Its descriptors arrive too late to use. The edge, link or server is overloaded.",
    "unreachable": "The edge cannot open the camera. Check its power, network and address.",
    "login_refused": "The camera refused the login. Store the right password.",
    "stalled": "The camera is connected but sends no pictures.",
    "frozen": "The camera repeats one picture. Restart it.",
    "dark": "The picture is dark, or the lens is covered.",
    "turned_away": "The camera no longer shows its scene. Turn it back, or confirm its new aim.",
    "unknown": "Its edge reports a fault that this server does not know. Read the edge's log.",
    "broken_stream": "The camera's stream loses or damages pictures. Check its network.",
    "unsteady": "The picture is often covered, dark or shifted. Check the camera.",
    "learning": "No model knows this view yet.",
    "overloaded": "Its edge skips pictures to keep up. Give it more CPU, or a smaller stream.",
    "scorer_failed": "Scoring or event handling failed. The server's log has the error.",
    "model_lost": "The scene's model cannot be read. Restore a backup, or wait for a new model.",
    "server_down": "The fusion server was not running.",
}

NO_LOOKS = "Pictures are off, and so are appearance features: unfamiliar things are not found."


@dataclass(frozen=True, slots=True)
class CameraStatus:
    """The state, rates and counters of one camera."""

    name: str
    state: CameraState
    learning: bool
    """No model knows this view as it is now, so it takes no part in the score."""
    score: float | None
    rate_hz: float
    skew_s: float
    """How much older than the latest fused frame this view's descriptor in it was."""
    clock_offset_s: float
    playing: str
    descriptors: int
    dropped: Mapping[DropReason, int]
    damaged_frames: int
    skipped_frames: int
    unsent: int
    coverage: float = 0.0
    """The share of the last minute, or of its pictures if that is less, that a detector scored."""
    cause: LossCause | None = None
    """Why the view is not scored now, or else why its coverage is low. None if all is well."""
    scored: bool = False
    """A detector is scoring this view now."""
    scored_since_s: float = 0.0
    scored_until_s: float = 0.0
    """The capture times that bound the latest unbroken run of scored frames; 0 before the first."""
    missing_detectors: Mapping[DetectorName, str] = field(default_factory=dict)
    """Why each of the scene's detectors that does not score this view does not, as a sentence.

    It is empty while `learning` says all that there is to say.
    """
    display_name: str = ""
    limit: str = ""
    """What its settings keep a detector from finding, in sentences."""

    @property
    def up(self) -> bool:
        return self.state == "ok"


@dataclass(frozen=True, slots=True)
class LearningStatus:
    """The progress and faults of a scene's learning."""

    progress: float = 0.0
    """How much of the footage for the next needed model is recorded, from 0 to 1."""
    waiting_for: str = ""
    """Why a scene or view that needs a model has none yet, as a sentence."""
    training: bool = False
    overdue: bool = False
    budget_overspent: bool = False


@dataclass(frozen=True, slots=True)
class EventStatus:
    """A recent event, as the status shows it."""

    start_s: float
    raised_s: float
    end_s: float
    peak: float
    views: tuple[str, ...]
    reason: str
    closed: bool
    quiet: bool
    """It was raised while the scene was snoozed, muted or not armed."""


@dataclass(frozen=True, slots=True)
class SceneStatus:
    """The state, scores, cameras and recent events of one scene."""

    name: str
    state: SceneState
    scores: Mapping[ScoreName, float]
    """Empty when nothing is being scored."""
    cameras: tuple[CameraStatus, ...]
    model_versions: Mapping[DetectorName, int]
    learning: LearningStatus
    fused_frames: int
    events: int
    """Raised since the server started."""
    recent_events: tuple[EventStatus, ...]
    """The newest first."""
    fault: str = ""
    """A lost model or a failing detector, as a sentence."""
    display_name: str = ""

    @property
    def score(self) -> float | None:
        return max(self.scores.values(), default=None)

    @property
    def event_active(self) -> bool:
        return bool(self.recent_events) and not self.recent_events[0].closed


@dataclass(frozen=True, slots=True)
class ServerStatus:
    """The state of one fusion server and its scenes."""

    name: str
    time_s: float
    process_id: int
    console_url: str
    scenes: tuple[SceneStatus, ...]
    refused_edges: int
    config_error: str
    """Why the latest change to the site folder was not taken; empty if it was."""
    faults: Mapping[str, str] = field(default_factory=dict)
    """For each part of the server, such as `store`, its fault as a sentence; empty if none."""
    quiet: Mapping[str, str] = field(default_factory=dict)
    """For each scene whose events now alert nobody: `snoozed`, `muted` or `disarmed`."""
