"""What follows a scene's wall clock: its time zone, learned week, closed hours and sensitivity."""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from fastapi import APIRouter, Request
from pydantic import Field

from common.config.hours import MAX_LEVEL, ClosedHours, Sensitivity, gain_of
from common.config.schedule import Period, TimeZone
from common.registry import CLOSED
from common.settings import Settings
from fusion_server.console import config_edits
from fusion_server.console.api.scenes import apply_edit
from fusion_server.console.context import Admin, Console
from fusion_server.console.schemas import Event, Schema
from fusion_server.control.requests import LearnedWeek
from fusion_server.domain.events import THRESHOLD
from fusion_server.store.records import EventFilter, NotFoundError, StoredEvent

router = APIRouter(prefix="/scenes/{scene}", tags=["Hours"])

_WEEK_S = 7 * 86_400
_MOST_EVENTS = 5000
_MOST_SHOWN = 24


class Hours(Schema):
    """A scene's learned week, and its settings that follow the wall clock."""

    time_zone: str | None
    """Null is the server's own."""
    local_time: str
    closed: Sequence[ClosedHours]
    sensitivity: Sensitivity
    periods: dict[str, Period]
    """What each period in `closed` and `sensitivity` means."""
    false_events_per_day: float
    weeks: Mapping[str, LearnedWeek]
    """By camera."""


class NewTimeZone(Settings):
    """A scene's time zone."""

    time_zone: TimeZone


class NewClosedHours(Settings):
    """All of a scene's closed hours, as in the config."""

    closed: tuple[ClosedHours, ...] = Field(max_length=20)


class SensitivityPreview(Schema):
    """What a sensitivity would have made of the last seven days, going by their stored peaks."""

    raised: int
    """How many events there were."""
    would_raise: int
    by_level: dict[int, int]
    """The same for each `level`, with the periods as given."""
    gained: list[Event]
    """The highest of the moments that it would have raised too."""
    gained_count: int
    lost: list[Event]
    """Events that it would not have raised: those marked real or drill first, then the highest."""
    lost_count: int
    lost_real: int
    complete: bool
    """False if there were so many events that only the latest were counted."""


@router.get("/hours")
def get_hours(scene: str, console: Console) -> Hours:
    """The week that each view has learned, the closed hours and the sensitivity."""
    console.events.settings(scene)
    found = console.hours.hours(scene)
    texts = [each.periods for each in found.closed] + [e.periods for e in found.sensitivity.during]
    return Hours(
        **{name: getattr(found, name) for name in found.__slots__},
        periods={text: Period.parse(text) for text in itertools.chain(*texts)},
    )


@router.put("/time-zone", status_code=204)
def set_time_zone(scene: str, new: NewTimeZone, console: Console, admin: Admin) -> None:
    """Set the zone of the scene and of its schedule. The learned week moves with it."""
    console.events.settings(scene)
    config_edits.set_time_zone(console.site, scene, new.time_zone)
    apply_edit(console, admin.name, "changed the time zone", scene, new.time_zone)


@router.put("/closed", status_code=204)
def set_closed_hours(scene: str, new: NewClosedHours, console: Console, admin: Admin) -> None:
    """Replace the periods and zones in which any person or vehicle raises `closed`."""
    cameras = console.events.settings(scene).masks
    if any(camera not in cameras for each in new.closed for camera in each.zones):
        raise NotFoundError("A zone is for a camera that the scene does not have.")
    config_edits.set_closed_hours(console.site, scene, new.closed)
    detail = "; ".join(text for each in new.closed for text in each.periods) or "none"
    apply_edit(console, admin.name, "changed closed hours", scene, detail)


@router.put("/sensitivity", status_code=204)
def set_sensitivity(scene: str, new: Sensitivity, console: Console, admin: Admin) -> None:
    """Replace the sensitivity. It is in force when this returns."""
    console.events.settings(scene)
    config_edits.set_sensitivity(console.site, scene, new)
    own = (f"{each.level:+} in {' and '.join(each.periods)}" for each in new.during)
    detail = "; ".join((f"{new.level:+}", *own))
    apply_edit(console, admin.name, "changed the sensitivity", scene, detail)


@dataclass(frozen=True, slots=True)
class _Peak:
    """An event or a moment, with the score that it has at a sensitivity of 0."""

    stored: StoredEvent
    raised: bool
    score: float
    local: datetime

    def raises(self, gain: float) -> bool:
        if CLOSED in self.stored.detectors:
            return self.raised
        return self.score * gain >= THRESHOLD - 1e-9

    @property
    def is_incident(self) -> bool:
        return self.stored.verdict in ("real", "drill")


@router.post("/sensitivity/preview")
def preview_sensitivity(
    scene: str, new: Sensitivity, console: Console, request: Request
) -> SensitivityPreview:
    """Which of the last week's events and moments a sensitivity would raise. Nothing changes."""
    console.events.settings(scene)
    hours, now_s = console.hours.hours(scene), time.time()
    zone = ZoneInfo(hours.time_zone) if hours.time_zone else None
    found = console.store.export(EventFilter(scene, now_s - _WEEK_S, raised=True))
    events = list(itertools.islice(found, _MOST_EVENTS))
    since_s = events[-1].start_s if len(events) == _MOST_EVENTS else now_s - _WEEK_S
    moments = console.store.moments(scene, since_s, now_s)
    peaks = []
    for stored in (*moments, *events):
        local = datetime.fromtimestamp(stored.peak_s, zone)
        peaks.append(_Peak(stored, stored.quiet != "moment", stored.peak / stored.gain, local))
    peaks.sort(key=lambda peak: (not peak.is_incident, -peak.score))

    levels = [(peak, new.own_level(peak.local)) for peak in peaks]
    by_level = {
        level: sum(peak.raises(gain_of(level if own is None else own)) for peak, own in levels)
        for level in range(-MAX_LEVEL, MAX_LEVEL + 1)
    }
    changed = [peak for peak in peaks if peak.raises(new.gain_at(peak.local)) != peak.raised]
    gained, lost = ([p for p in changed if p.raised == raised] for raised in (False, True))
    return SensitivityPreview(
        raised=len(events),
        would_raise=by_level[new.level],
        by_level=by_level,
        gained=[Event.of(peak.stored, request.state.root) for peak in gained[:_MOST_SHOWN]],
        gained_count=len(gained),
        lost=[Event.of(peak.stored, request.state.root) for peak in lost[:_MOST_SHOWN]],
        lost_count=len(lost),
        lost_real=sum(peak.is_incident for peak in lost),
        complete=len(events) < _MOST_EVENTS,
    )
