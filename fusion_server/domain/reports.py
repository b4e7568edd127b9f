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
    "caught_up": "Learned ordinary life that kept raising events",
    "feedback": "Trained after marks or settings changed",
    "retrained": "Retrained on request",
    "supplied": "Supplied with --model",
    "recovered": "Found on the disk",
}

VersionState = Literal["live", "candidate", "retired", "damaged"]
"""A candidate has never been live; a retired version has."""


@dataclass(frozen=True, slots=True)
class Stretch:
    """A span of time in one take."""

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
    """The lowest rate of false events that this much footage can support."""
    dropped: tuple[Stretch, ...] = ()
    """Isolated outlying stretches that were left out."""
    notes: tuple[str, ...] = ()
    """Sentences for operators: the weights chosen, the size of the model, how it was calibrated."""
    budget_per_day: float | None = None
    """The budget with which it was trained offline. A live scene's own models follow its config."""


@dataclass(frozen=True, slots=True)
class ModelVersion:
    """One version of a detector's model for a scene."""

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
    """It is live by an operator's choice, so the schedule does not replace it."""
    views: tuple[str, ...]
    summary: TrainingSummary
    footage_span_s: tuple[float, float] | None
    """The first and last instant of the record that it learned from."""
    notes: tuple[str, ...]
    """Sentences on the events that it learned and left out."""
    missed_s: tuple[float, ...]
    """The starts of the incidents that it misses and the model before it found.

    With any, it goes live only by a person's choice.
    """
    silenced_s: tuple[float, ...]
    """The starts of the events that it no longer raises because it takes them for ordinary life."""
    obstacle: str
    """Why it cannot be made live, as a sentence; empty if it can."""


@dataclass(frozen=True, slots=True)
class TrainingState:
    """The state of a scene's training and record."""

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
class Replay:
    """One marked event, replayed to the live model and to a candidate.

    A verdict is null if there is no such model, or the event's footage cannot be replayed to it.
    `lost` says that it is a real event which the live model raises, and the candidate does not.
    """

    event_id: str
    start_s: float
    mark: events.Verdict
    live: Verdict | None
    candidate: Verdict | None
    lost: bool


@dataclass(frozen=True, slots=True)
class Preview:
    """A comparison of a model version with the live one on the marked events, the newest first."""

    version: int
    live_version: int | None
    rows: tuple[Replay, ...]
