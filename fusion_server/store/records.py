"""The records that the store returns. Times are seconds since 1970, on the server's clock."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from common.config.notifications import TargetKind
from common.errors import InputError, ViewfuseError
from common.settings import DetectorName, ScoreName
from fusion_server.domain.events import Verdict
from fusion_server.domain.frames import Cause
from fusion_server.domain.status import LossCause
from fusion_server.store.daily_hours import DailyHours

QuietReason = Literal["snoozed", "muted", "disarmed", "moment"]
"""Why an event notified nobody. A `moment` stayed under the threshold, and was never raised."""
OverrideKind = Literal["armed", "disarmed", "muted"]
EvidenceKind = Literal["picture", "clip"]
EvidenceState = Literal["pending", "ready", "missing", "private", "expired"]

NO_SUCH_EVENT = "There is no such event. It may have been deleted."


class NotFoundError(InputError):
    """An error for an unknown event, scene, camera, file or target."""


class NoPictureError(ViewfuseError):
    """An error for a camera that gives no live picture. Its text says why."""


@dataclass(frozen=True, slots=True)
class Stamp:
    """Who did something, and when."""

    who: str
    time_s: float


@dataclass(frozen=True, slots=True)
class Mark:
    """An operator's verdict on an event."""

    verdict: Verdict
    who: str
    time_s: float


@dataclass(frozen=True, slots=True)
class Note:
    """An operator's text on an event."""

    text: str
    who: str
    time_s: float


@dataclass(frozen=True, slots=True)
class Evidence:
    """One view's picture (JPEG) or clip (MP4) of an event."""

    view: str
    kind: EvidenceKind
    state: EvidenceState = "pending"
    start_s: float = 0.0
    """The capture time of its first frame, by which clips are played in step."""
    until_s: float = 0.0
    """The instant that was asked for: a picture's own, or a clip's last."""
    size: int = 0
    """In bytes. It changes when an open event's file is replaced by a later one."""
    note: str = ""
    """Why there is no file, as a sentence."""


@dataclass(frozen=True, slots=True)
class StoredEvent:
    """An event as it is stored, with its evidence and what operators added."""

    id: str
    scene: str
    start_s: float
    raised_s: float
    end_s: float
    peak: float
    peak_s: float
    causes: tuple[Cause, ...]
    """What drove the peak, strongest first."""
    detectors: tuple[ScoreName, ...]
    model_versions: Mapping[DetectorName, int]
    closed: bool = False
    interrupted: bool = False
    """The server stopped during the event, so `end_s` is only the last that it saw."""
    found_late: bool = False
    """It was found in descriptors that an edge kept through an outage."""
    quiet: QuietReason | None = None
    """Why nobody was notified."""
    evidence: tuple[Evidence, ...] = ()
    """A picture and a clip for each of the scene's cameras."""
    settled: bool = False
    """Its trace and evidence will change no more."""
    mark: Mark | None = None
    acknowledged: Stamp | None = None
    kept: Stamp | None = None
    notes: tuple[Note, ...] = ()
    gain: float = 1.0
    """The factor by which the scene's sensitivity multiplied its scores."""

    @property
    def views(self) -> tuple[str, ...]:
        """The views that drove it, strongest first."""
        return tuple(dict.fromkeys(cause.view for cause in self.causes))

    @property
    def verdict(self) -> Verdict | None:
        return self.mark.verdict if self.mark else None

    def require_deletable(self) -> None:
        if not self.settled:
            raise InputError("This event is still being recorded. Delete it once it is over.")
        if self.kept:
            raise InputError(f"{self.kept.who} chose to keep this event. Release it first.")

    @property
    def cover(self) -> Evidence | None:
        """The picture that stands for the event in a list: of the strongest view that has one."""
        ready = {e.view: e for e in self.evidence if e.kind == "picture" and e.state == "ready"}
        return next((ready[view] for view in (*self.views, *ready) if view in ready), None)


@dataclass(frozen=True, slots=True)
class Trace:
    """Scores over time, thinned so that peaks stay. None is a gap, in which nothing was scored."""

    times_s: tuple[float, ...]
    scores: tuple[float | None, ...]
    view_scores: Mapping[str, tuple[float | None, ...]]


@dataclass(frozen=True, slots=True)
class EventFilter:
    """A filter for events. An unset field matches all, and the times bound `raised_s`."""

    scene: str | None = None
    since_s: float | None = None
    until_s: float | None = None
    verdict: Verdict | Literal["marked", "unmarked"] | None = None
    detector: ScoreName | None = None
    min_peak: float | None = None
    acknowledged: bool | None = None
    kept: bool | None = None
    quiet: bool | None = None
    scenes: tuple[str, ...] | None = None
    """Only these scenes, whatever `scene` says."""
    raised: bool | None = None
    """False is for the moments under the threshold."""
    camera: str | None = None
    """One of the views that drove it."""
    reason: str | None = None
    note: str | None = None
    """Words that are all in its notes, in any order and case."""
    hours: DailyHours | None = None


@dataclass(frozen=True, slots=True)
class EventPage:
    """One page of a list of events."""

    events: tuple[StoredEvent, ...]
    """The newest first."""
    next: str | None
    """The cursor of the page of older events, if there are any."""


@dataclass(frozen=True, slots=True)
class Alarms:
    """The events that are neither quiet nor acknowledged."""

    count: int
    newest: tuple[StoredEvent, ...]


@dataclass(frozen=True, slots=True)
class Blindness:
    """A scene's latest blind interval, which nobody has acknowledged."""

    scene: str
    since_s: float
    until_s: float | None
    """None while it is still blind."""
    cause: LossCause | None
    earlier_since_s: float | None
    """When the first began, if earlier intervals are unacknowledged too."""


@dataclass(frozen=True, slots=True)
class Gap:
    """A time in which some of a scene's cameras were not scored."""

    scene: str
    cameras: tuple[str, ...]
    start_s: float
    end_s: float | None
    """None while it lasts."""
    cause: LossCause
    partial: bool = False
    """Some of its pictures were scored, but too few."""
    scored_late_s: float = 0.0
    """How much of it was scored afterwards, from what the edges kept."""


@dataclass(frozen=True, slots=True)
class Snooze:
    """A scene's snooze: its end, who set it, and when."""

    until_s: float
    who: str
    time_s: float


@dataclass(frozen=True, slots=True)
class Override:
    """An arming or disarming by hand, or a planned mute."""

    id: str
    scene: str
    """Empty for a mute of all scenes."""
    kind: OverrideKind
    start_s: float
    end_s: float | None
    """None for a disarming that lasts until someone arms the scene."""
    reason: str
    who: str
    cancelled_s: float | None = None

    @property
    def over_s(self) -> float:
        return min(self.end_s or math.inf, self.cancelled_s or math.inf)

    def lasts_past(self, time_s: float) -> bool:
        return self.cancelled_s is None and time_s < self.over_s


@dataclass(frozen=True, slots=True)
class QuietState:
    """All that decides whether a scene's events notify."""

    snooze: Snooze | None
    armed: bool
    """As `by_hand` says, or else the schedule. A scene with neither is armed."""
    schedule_changes_s: float | None
    """When the schedule next arms or disarms."""
    by_hand: Override | None = None
    mute: Override | None = None
    """Of the mutes in force, the one that ends last."""

    @property
    def reason(self) -> QuietReason | None:
        """Why an event raised now would notify nobody."""
        if self.snooze or self.mute:
            return "snoozed" if self.snooze else "muted"
        return None if self.armed else "disarmed"


@dataclass(frozen=True, slots=True)
class SceneBrief:
    """The settings of a scene that its reports and its events' downloads need."""

    time_zone: str | None
    false_events_per_day: float
    recorder_urls: Mapping[str, str]
    """By camera: the address template of the site's own recorder, where there is one."""


@dataclass(frozen=True, slots=True)
class LivePicture:
    """A camera's current picture, with its capture time."""

    jpeg: bytes
    time_s: float


@dataclass(frozen=True, slots=True)
class AuditEntry:
    """One action in the audit trail."""

    number: int
    time_s: float
    who: str
    action: str
    """A short verb phrase in lower case, such as `marked false` or `snoozed`."""
    scene: str
    event: str
    detail: str


@dataclass(frozen=True, slots=True)
class StorageState:
    """The health and size of a server's store."""

    fault: str
    """What is wrong with the disk, as a sentence; empty if nothing is."""
    unwritten: int
    """Changes that wait in memory for the disk."""
    used_bytes: int
    limit_bytes: int


@dataclass(frozen=True, slots=True)
class TargetState:
    """The delivery state of a notification target."""

    name: str
    kind: TargetKind
    where: str
    """Its host, or the secret file with its address. Safe to show."""
    scenes: tuple[str, ...] | None
    """None for all."""
    waiting: int
    oldest_waiting_s: float | None
    """When the oldest waiting notice was made."""
    last_delivery_s: float | None
    error: str
    """Why the latest attempt failed, as a sentence; empty if it did not."""
    delivered: int
    dropped: int
    """These two count from the server's start."""
