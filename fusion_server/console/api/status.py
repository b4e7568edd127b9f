"""The state of the whole server, and its alarms."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from fusion_server.console.context import Anyone, Console, Status
from fusion_server.console.limits import limits_itself, require_scene
from fusion_server.console.schemas import Schema
from fusion_server.store.queries import MAX_PAGE
from fusion_server.store.records import Gap, StorageState

router = APIRouter(tags=["Status and alarms"])


class EventsSeen(Schema):
    """The events to acknowledge."""

    until_s: float
    """Events raised after this stay unacknowledged, so that none is acknowledged unseen."""
    scene: str | None = None
    """Only this scene's."""


class Acknowledged(Schema):
    """The number of alarms that were acknowledged."""

    count: int


class BlindScenes(Schema):
    """The scenes whose blind alarms to acknowledge."""

    scenes: list[str] = Field(min_length=1, max_length=10_000)


class GapSearch(Schema):
    """A filter on gaps."""

    scene: str | None = None
    since_s: float | None = None
    """Still going on at this instant, or later."""
    until_s: float | None = None
    """Started before this instant. For the next page, give the last gap's `start_s`."""
    limit: int = Field(MAX_PAGE, ge=1, le=MAX_PAGE)


class GapList(Schema):
    """The gaps that match."""

    gaps: list[Gap]


@router.get("/status", response_model=Status)
@limits_itself
async def get_status(console: Console, caller: Anyone, request: Request) -> Response:
    """Every scene, worst first, and the alarms that wait. It may be polled once a second."""
    cached = await console.status.get(request.state.root, caller.scenes)
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(cached.gzipped, 200, {"content-encoding": "gzip"}, "application/json")
    return Response(cached.json, media_type="application/json")


@router.post("/alarms/acknowledgement")
@limits_itself
def acknowledge_events(seen: EventsSeen, console: Console, caller: Anyone) -> Acknowledged:
    """Acknowledge all events that wait, up to an instant."""
    if seen.scene is not None:
        require_scene(caller, seen.scene)
        console.events.settings(seen.scene)
    whole = seen.scene is not None or caller.scenes is None
    scenes = [seen.scene] if whole else caller.scenes or ()
    count = sum(console.events.acknowledge_all(caller.name, seen.until_s, each) for each in scenes)
    console.status.invalidate()
    return Acknowledged(count=count)


@router.post("/alarms/blind/acknowledgement")
@limits_itself
def acknowledge_blind_scenes(blind: BlindScenes, console: Console, caller: Anyone) -> Acknowledged:
    """Silence the alarm of scenes that are or were blind. Their state does not change."""
    waiting = {alarm.scene for alarm in console.events.blind_alarms()}
    waiting &= {scene for scene in blind.scenes if caller.sees(scene)}
    for scene in sorted(waiting):
        console.events.acknowledge_blind(scene, caller.name)
    console.status.invalidate()
    return Acknowledged(count=len(waiting))


@router.get("/gaps")
@limits_itself
def list_gaps(search: Annotated[GapSearch, Query()], console: Console, caller: Anyone) -> GapList:
    """When cameras were not watched, and why. The latest start comes first."""
    unwritten = console.events.unwritten_gaps()
    found = console.store.gaps(**search.model_dump(), unwritten=unwritten, among=caller.scenes)
    return GapList(gaps=found)


@router.get("/storage")
@limits_itself
def get_storage(console: Console) -> StorageState:
    """How much of its limit the store of events, pictures and clips takes."""
    return console.events.storage()
