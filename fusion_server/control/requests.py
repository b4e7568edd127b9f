"""The requests that a running server answers. Arguments are plain JSON values.

Each one is quick in the server. What takes long, such as a search or an export, the console reads
from the disk itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from common.config.hours import ClosedHours, Sensitivity
from common.config.site import SceneStorageConfig
from common.settings import Masks
from fusion_server.domain.events import Verdict
from fusion_server.domain.reports import ModelVersion, Preview, TrainingState
from fusion_server.domain.status import ServerStatus
from fusion_server.store.records import (
    Alarms,
    Blindness,
    Gap,
    LivePicture,
    Override,
    QuietState,
    SceneBrief,
    StorageState,
    StoredEvent,
    TargetState,
    Trace,
)

NEWEST_ALARMS = 5
"""How many of the waiting events a status holds."""


@dataclass(frozen=True, slots=True)
class ServerOverview:
    """All that the console's status is made from."""

    status: ServerStatus
    revision: int
    """Rises whenever something stored may have changed."""
    quiet: Mapping[str, QuietState]
    pictures: Mapping[str, Mapping[str, bool]]
    """By scene and camera: whether pictures may leave the edge."""
    alarms: Alarms
    blind_alarms: Sequence[Blindness]
    degraded_views: Mapping[str, Sequence[str]]
    """By scene: the cameras whose outage operators were notified of."""
    failing_targets: Sequence[str]
    heartbeat_error: str


@dataclass(frozen=True, slots=True)
class EditableSettings:
    """The settings of one scene that the console edits, as the server runs on them."""

    masks: Mapping[str, Masks]
    """Has each of the scene's cameras."""
    schedule: tuple[str, tuple[str, ...]] | None
    """The time zone and the armed periods."""
    privacy_masks: Mapping[str, Masks]
    storage: SceneStorageConfig
    site_storage: SceneStorageConfig


@dataclass(frozen=True, slots=True)
class EventMetrics:
    """The figures of the store and the outbox, for the metrics."""

    storage: StorageState
    lost_writes: int
    missed_evidence: int
    quiet: Mapping[str, QuietState]
    recovered_s: Sequence[tuple[str, float]]
    late_s: Sequence[tuple[str, float]]
    heartbeat_error: str | None
    """None if no heartbeat address has been called."""
    targets: Sequence[TargetState]


@dataclass(frozen=True, slots=True)
class LearnedWeek:
    """What one view has learned of each half hour, from Monday 00:00."""

    usual: Sequence[float | None]
    """The share of the picture with movers at its busiest. Null while the hour is not judged."""
    days: Sequence[int]
    """On how many days that rests."""


@dataclass(frozen=True, slots=True)
class SceneHours:
    """All of a scene that follows its wall clock. A null `time_zone` is the server's own."""

    time_zone: str | None
    local_time: str
    closed: Sequence[ClosedHours]
    sensitivity: Sensitivity
    false_events_per_day: float
    weeks: Mapping[str, LearnedWeek]


class HoursRequests(Protocol):
    """The request for a scene's learned week, closed hours and sensitivity."""

    def hours(self, scene: str) -> SceneHours: ...


class EventRequests(Protocol):
    """Requests about events, scenes and notifications. `who` is recorded in the audit trail."""

    def overview(self) -> ServerOverview: ...
    def alarms(self, limit: int, scenes: list[str] | None) -> Alarms: ...
    def event(self, id: str) -> StoredEvent: ...
    def trace(self, id: str) -> Trace: ...
    def unwritten_gaps(self) -> list[Gap]: ...
    def storage(self) -> StorageState: ...
    def report_damage(self) -> None: ...
    def mark(self, id: str, verdict: Verdict | None, who: str) -> StoredEvent: ...
    def mark_group(self, scene: str, ids: list[str], verdict: Verdict | None, who: str) -> None: ...
    def add_note(self, id: str, text: str, who: str) -> StoredEvent: ...
    def keep(self, id: str, kept: bool, who: str) -> StoredEvent: ...
    def delete(self, id: str, who: str) -> None: ...
    def acknowledge(self, id: str, who: str) -> StoredEvent: ...
    def acknowledge_all(self, who: str, until_s: float, scene: str | None) -> int: ...
    def scenes(self) -> dict[str, SceneBrief]: ...
    def settings(self, scene: str) -> EditableSettings: ...
    def snooze(self, scene: str, seconds: float, who: str) -> QuietState: ...
    def end_snooze(self, scene: str, who: str) -> QuietState: ...
    def set_armed(self, scene: str, armed: bool, who: str) -> QuietState: ...
    def set_all_armed(self, armed: bool, who: str) -> dict[str, QuietState]: ...
    def mutes(self) -> list[Override]: ...
    def plan_mute(
        self, scene: str, start_s: float | None, end_s: float, reason: str, who: str
    ) -> Override: ...
    def remove_mute(self, id: str, who: str) -> None: ...
    def blind_alarms(self) -> list[Blindness]: ...
    def acknowledge_blind(self, scene: str, who: str) -> None: ...
    def score_history(self, scene: str, since_s: float, max_points: int) -> Trace: ...
    def live_picture(self, scene: str, camera: str, flow: bool) -> LivePicture: ...
    def targets(self) -> list[TargetState]: ...
    def test_target(self, name: str, who: str) -> str: ...
    def audit(
        self, who: str, action: str, *, scene: str = "", event: str = "", detail: str = ""
    ) -> None: ...


class ModelRequests(Protocol):
    """Requests about a scene's models."""

    def versions(self, scene: str) -> list[ModelVersion]: ...
    def training(self, scene: str) -> TrainingState: ...
    def erase(self, scene: str, start_s: float, end_s: float) -> None: ...
    def retrain(self, scene: str, by: str) -> None: ...
    def preview(self, scene: str, version: int) -> Preview: ...
    def make_live(self, scene: str, version: int, by: str) -> None: ...


class ServerRequests(Protocol):
    """Requests about the two processes."""

    def heartbeat(self, logins_fault: str, worker_fault: str) -> str:
        """Sent each second while the console can serve pages. Returns its public address."""
        ...

    def reload_config(self) -> None:
        """Returns once scoring follows the config file as it is now."""
        ...
