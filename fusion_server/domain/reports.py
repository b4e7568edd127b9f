"""Reports on a scene's models and their training, as the console shows them."""

from dataclasses import dataclass
from typing import Literal

from common.settings import DetectorName
from fusion_server.domain import events

Origin = Literal[
    "first", "relearned", "scheduled", "caught_up", "feedback", "retrained", "supplied", "recovered"
]

ORIGINS: dict[Origin, str] = {
    "first": "The scene's first model",
    "relearned": "Learned a new or changed view",
    "scheduled": "Trained on schedule",
    "caught_up": "Learned movement that kept raising events",
    "feedback": "Trained after marks or settings changed",
    "retrained": "Retrained on request",
    "supplied": "Supplied with --model",
    "recovered": "Found on the disk",
}

VersionState = Literal["live", "candidate", "retired", "damaged"]
"""A candidate has never been live; a retired version has."""


@dataclass(frozen=True, slots=True)
class Stretch:
    take: str
    start_s: float
    end_s: float


@dataclass(frozen=True, slots=True)
class TrainingSummary:
    """What a model learned from, and what its threshold rests on."""

    takes: int
    frames: int
    seconds: float
    moving_seconds: float
    vouched_events_per_day: float
    """The lowest rate of false events that this much footage can vouch for."""
    dropped: tuple[Stretch, ...] = ()
    """Isolated outlying stretches that were left out."""
    notes: tuple[str, ...] = ()
    """Sentences for people: the weights chosen, the size of the model, how it was calibrated."""


@dataclass(frozen=True, slots=True)
class ModelVersion:
    version: int
    detector: DetectorName
    state: VersionState
    origin: Origin
    created_s: float
    created_by: str
    """Who asked for it; empty if nobody did."""
    live_s: float | None
    """When it last went live."""
    live_by: str
    """Who made it live; empty if it went live by itself."""
    held: bool
    """It is live by a person's choice, so the schedule does not replace it."""
    views: tuple[str, ...]
    summary: TrainingSummary
    footage_span_s: tuple[float, float] | None
    """The first and last instant of the record that it learned from."""
    notes: tuple[str, ...]
    """Sentences on the events that it learned and left out, and on why it did not go live."""
    obstacle: str
    """Why it cannot be made live, as a sentence; empty if it can."""


@dataclass(frozen=True, slots=True)
class TrainingState:
    state: Literal["idle", "waiting", "running", "failed"]
    message: str
    """One sentence: what is going on, why the last training failed, or what comes next."""
    by: str = ""
    """Who asked for the training that waits, runs or failed."""
    since_s: float | None = None
    recorded_s: float = 0.0
    """How much footage the record stands for."""
    record_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a model does when an event's footage is replayed."""

    raises: bool
    peak: float


@dataclass(frozen=True, slots=True)
class PreviewRow:
    event_id: str
    start_s: float
    end_s: float
    mark: events.Verdict
    live: Verdict | None
    """None if there is no live model, or the footage is gone or from an outdated view."""
    candidate: Verdict | None

    @property
    def lost(self) -> bool:
        """A real event that the live model finds and the candidate does not."""
        found = bool(self.live and self.live.raises)
        return self.mark == "real" and found and not (self.candidate and self.candidate.raises)


@dataclass(frozen=True, slots=True)
class Preview:
    version: int
    live_version: int | None
    rows: tuple[PreviewRow, ...]
    """The marked events, the newest first."""
