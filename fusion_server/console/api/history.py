"""What happened in a period: the timeline, the most unusual moments, and the weekly report."""

import time
from datetime import date
from typing import Annotated, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field, TypeAdapter, model_validator

from common.registry import REASONS
from fusion_server.console.api.events import RankedEvents, Search
from fusion_server.console.context import Anyone, Console
from fusion_server.console.limits import limits_itself
from fusion_server.console.schemas import Event, Schema
from fusion_server.store.queries import MAX_PAGE
from fusion_server.store.timeline import Timeline
from fusion_server.store.weekly_report import Week, WeeklyReport, site_zone

router = APIRouter(tags=["History"])

_LONGEST_S = 5 * 366 * 86_400
_as_json = TypeAdapter(Timeline).dump_json


class Period(Schema):
    """The period of a timeline."""

    since_s: float = Field(ge=0, le=1e10)
    until_s: float = Field(ge=0, le=1e10)
    scene: str | None = None
    """All scenes, if unset."""
    buckets: int = Field(366, ge=1, le=1000)
    """About the most buckets to cut the period into."""

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if not 0 < self.until_s - self.since_s <= _LONGEST_S:
            raise ValueError("a period ends after it begins, and lasts five years at most")
        return self


class RankedSearch(Search):
    """A filter on events and moments, and how many to return."""

    limit: int = Field(24, ge=1, le=MAX_PAGE)


@router.get("/timeline", response_model=Timeline)
@limits_itself
def get_timeline(period: Annotated[Period, Query()], console: Console, caller: Anyone) -> Response:
    """Score, activity, events, near misses, snoozes and coverage, of a scene or of all."""
    scenes, served = console.scenes(caller, period.scene)
    span_s = period.since_s, period.until_s
    found = console.store.timeline(scenes, span_s, period.buckets, time.time(), len(served))
    # Checking a hundred scenes' numbers again would take longer than finding them.
    return Response(_as_json(found), media_type="application/json")


@router.get("/moments")
@limits_itself
def list_moments(
    search: Annotated[RankedSearch, Query()], console: Console, caller: Anyone, request: Request
) -> RankedEvents:
    """The most unusual events and moments that match, the highest score first.

    A moment stayed under the threshold, and its `quiet` is `moment`. Its id works wherever an
    event's does, so it can be marked, noted, kept and downloaded.
    """
    found = console.store.most_unusual(search.filter_for(caller), search.limit)
    return RankedEvents(events=[Event.of(each, request.state.root) for each in found])


@router.get("/reasons")
@limits_itself
def list_reasons() -> dict[str, str]:
    """Each reason that an event can have, with its headline."""
    return {reason: text.headline for reason, text in REASONS.items()}


@router.get("/report")
@limits_itself
def get_report(
    console: Console,
    caller: Anyone,
    week: Annotated[date | None, Query(ge=date(2000, 1, 1), le=date(2999, 1, 1))] = None,
    scene: str | None = None,
) -> WeeklyReport:
    """The report of the week that holds the day `week`, by default the present one."""
    (scenes, served), now_s = console.scenes(caller, scene), time.time()
    zone = site_zone(served.values())
    chosen = Week.around(week, zone) if week else Week.at(now_s, zone)
    return console.store.weekly_report(served, chosen, now_s, only=scenes)
