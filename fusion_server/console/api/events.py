"""Stored events: finding and exporting them, their evidence, and operators' actions on them."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, time
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import Field

from common.config.recorder_links import recorder_link
from common.settings import ScoreName
from fusion_server.console.access.users import Caller
from fusion_server.console.context import Anyone, Console
from fusion_server.console.download import CHECKSUMS, Handover, zipped
from fusion_server.console.limits import limits_itself
from fusion_server.console.schemas import Event, Schema
from fusion_server.domain.events import Verdict, headline
from fusion_server.store.daily_hours import DailyHours
from fusion_server.store.queries import MAX_PAGE
from fusion_server.store.records import EventFilter, EvidenceKind, SceneBrief, StoredEvent, Trace

router = APIRouter(prefix="/events", tags=["Events"])

_EVIDENCE_TYPES = {"picture": "image/jpeg", "clip": "video/mp4"}
_RECORDER_MARGIN_S = 5.0


class Search(Schema):
    """A filter on events. What is left unset matches all."""

    scene: str | None = None
    since_s: float | None = None
    """Raised at this instant or later."""
    until_s: float | None = None
    """Raised before this instant."""
    verdict: Literal["real", "false", "drill", "marked", "unmarked"] | None = None
    detector: ScoreName | None = None
    min_peak: float | None = None
    acknowledged: bool | None = None
    kept: bool | None = None
    quiet: bool | None = None
    """It alerted nobody: its scene was snoozed or not armed, or it was never raised."""
    raised: bool | None = None
    """False is for moments under the threshold, which are listed once someone has handled them."""
    camera: str | None = Field(None, min_length=1, max_length=100)
    """One of the views that drove it."""
    reason: str | None = Field(None, min_length=1, max_length=100)
    """One of those that `/reasons` lists."""
    note: str | None = Field(None, max_length=200)
    """Words that are all in its notes, in any order, case and accents aside."""
    daily_from: time | None = None
    """On each day, raised at this time or later, like `22:00`."""
    daily_until: time | None = None
    """On each day, raised before this time. It may be earlier than `daily_from`."""
    time_zone: str | None = Field(None, max_length=100)
    """The zone of those two times, like `Europe/Berlin`."""

    def filter_for(self, caller: Caller) -> EventFilter:
        daily = {"daily_from", "daily_until", "time_zone"}
        plain = self.model_dump(include=set(Search.model_fields) - daily)
        plain["scenes"] = caller.scenes
        if self.daily_from is None and self.daily_until is None:
            return EventFilter(**plain)
        hours = DailyHours.between(self.daily_from, self.daily_until, self.time_zone)
        return EventFilter(**plain, hours=hours)


class PagedSearch(Search):
    """A filter on events, and the page to return."""

    cursor: str | None = None
    """The `next` of the page before."""
    limit: int = Field(50, ge=1, le=MAX_PAGE)


class EventPage(Schema):
    """One page of events."""

    events: list[Event]
    next: str | None
    """The cursor of the page of older events, if there are any."""


class RankedEvents(Schema):
    """Events and moments, the best match first."""

    events: list[Event]


class EventCount(Schema):
    """The number of events that match."""

    count: int


class NewMark(Schema):
    """A verdict on an event."""

    verdict: Verdict


class NewNote(Schema):
    """A note on an event."""

    text: str


def _file_of(*media_types: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {} for media_type in media_types}}}


def _attachment(pieces: Iterator[str] | Iterator[bytes], name: str, kind: str) -> StreamingResponse:
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces, 200, headers, kind)


@router.get("")
@limits_itself
def list_events(
    search: Annotated[PagedSearch, Query()], console: Console, caller: Anyone, request: Request
) -> EventPage:
    """A page of the events that match, the newest first."""
    page = console.store.events(search.filter_for(caller), search.cursor, search.limit)
    events = [Event.of(event, request.state.root) for event in page.events]
    return EventPage(events=events, next=page.next)


@router.get("/count")
@limits_itself
def count_events(
    search: Annotated[Search, Query()], console: Console, caller: Anyone
) -> EventCount:
    return EventCount(count=console.store.count(search.filter_for(caller)))


@router.get("/export.csv", response_class=StreamingResponse, responses=_file_of("text/csv"))
@limits_itself
def export_csv(
    search: Annotated[Search, Query()], console: Console, caller: Anyone
) -> StreamingResponse:
    """All events that match, one a row, with times in UTC."""
    console.audit(caller.name, "exported events", scene=search.scene or "", detail="CSV")
    rows = as_csv(console.store.export(search.filter_for(caller)), console.url)
    return _attachment(rows, "viewfuse-events.csv", "text/csv")


@router.get("/export.json", response_model=list[Event])
@limits_itself
def export_json(
    search: Annotated[Search, Query()], console: Console, caller: Anyone, request: Request
) -> StreamingResponse:
    """All events that match, as one list."""
    console.audit(caller.name, "exported events", scene=search.scene or "", detail="JSON")
    objects = as_json(console.store.export(search.filter_for(caller)), request.state.root)
    return _attachment(objects, "viewfuse-events.json", "application/json")


@router.get("/{event}")
def get_event(event: str, console: Console, request: Request) -> Event:
    return Event.of(console.events.event(event), request.state.root)


@router.get("/{event}/trace")
def get_trace(event: str, console: Console) -> Trace:
    """The scores from 5 s before the event to 5 s after it."""
    return console.events.trace(event)


@router.get("/{event}/similar")
def list_similar(event: str, console: Console, request: Request) -> RankedEvents:
    """Events and moments of the same scene, reason and view. Place, score and hour order them."""
    found = console.store.similar(console.events.event(event))
    return RankedEvents(events=[Event.of(each, request.state.root) for each in found])


@router.get("/{event}/recorder")
def get_recorder_links(event: str, console: Console) -> dict[str, str]:
    """By camera: where the site's own recorder shows the event, if `recorder_url` is set."""
    found = console.events.event(event)
    return _recorder_links(found, console.events.scenes().get(found.scene))


def _recorder_links(event: StoredEvent, scene: SceneBrief | None) -> dict[str, str]:
    if scene is None:
        return {}
    span_s = event.start_s - _RECORDER_MARGIN_S, event.end_s + _RECORDER_MARGIN_S
    return {
        camera: recorder_link(template, event.scene, camera, span_s, scene.time_zone)
        for camera, template in scene.recorder_urls.items()
    }


@router.get(
    "/{event}/views/{view}/{kind}",
    response_class=FileResponse,
    responses=_file_of(*_EVIDENCE_TYPES.values()),
)
def get_evidence(
    event: str, view: str, kind: EvidenceKind, console: Console, caller: Anyone
) -> FileResponse:
    """One view's picture or clip. It honours `Range`. Viewing a clip is audited."""
    found = console.events.event(event)
    path = console.store.evidence_path(found, view, kind)
    if kind == "clip":
        console.audit_viewing(caller.name, "viewed a clip", found.scene, view, event)
    return FileResponse(path, media_type=_EVIDENCE_TYPES[kind])


@router.get(
    "/{event}/download", response_class=StreamingResponse, responses=_file_of("application/zip")
)
def download_event(event: str, console: Console, caller: Anyone) -> StreamingResponse:
    """The event with its trace, pictures and clips, a summary for people, and checksums."""
    found, trace = console.events.event(event), console.events.trace(event)
    brief = console.events.scenes().get(found.scene)
    url, time_zone = f"{console.url}/events/{event}", brief.time_zone if brief else None
    handover = Handover(caller.name, url, time_zone, _recorder_links(found, brief))
    audit = partial(console.audit, caller.name, scene=found.scene, event=event)
    audit("downloaded")

    def on_sealed(checksum: str) -> None:
        audit("finished a download", detail=f"SHA-256 of {CHECKSUMS}: {checksum}")

    pieces = zipped(found, trace, console.store.files, handover, on_sealed)
    return _attachment(pieces, f"viewfuse-{event}.zip", "application/zip")


@router.post("/{event}/acknowledgement", status_code=204)
def acknowledge_event(event: str, console: Console, caller: Anyone) -> None:
    console.events.acknowledge(event, caller.name)
    console.status.invalidate()


@router.put("/{event}/mark", status_code=204)
def mark_event(event: str, new: NewMark, console: Console, caller: Anyone) -> None:
    """The next training learns a false event as normal, and leaves a real one or a drill out.

    Marking also acknowledges.
    """
    console.events.mark(event, new.verdict, caller.name)
    console.status.invalidate()


@router.delete("/{event}/mark", status_code=204)
def undo_mark(event: str, console: Console, caller: Anyone) -> None:
    console.events.mark(event, None, caller.name)


@router.post("/{event}/notes", status_code=204)
def add_note(event: str, new: NewNote, console: Console, caller: Anyone) -> None:
    console.events.add_note(event, new.text, caller.name)


@router.put("/{event}/keep", status_code=204)
def keep_event(event: str, console: Console, caller: Anyone) -> None:
    """A kept event and its clips are not deleted for their age, or to make room."""
    console.events.keep(event, True, caller.name)


@router.delete("/{event}/keep", status_code=204)
def release_event(event: str, console: Console, caller: Anyone) -> None:
    console.events.keep(event, False, caller.name)


_BATCH = 100
# Also after a semicolon, a tab or a line break, where a spreadsheet that expects another
# separator would start a cell.
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[ \"]*[=+\-@＝＋－＠])")

_COLUMNS: dict[str, Callable[[StoredEvent], object]] = {
    "id": lambda e: e.id,
    "scene": lambda e: e.scene,
    "start": lambda e: _instant(e.start_s),
    "raised": lambda e: _instant(e.raised_s),
    "end": lambda e: _instant(e.end_s) if e.closed else "",
    "seconds": lambda e: round(e.end_s - e.start_s, 2),
    "peak": lambda e: round(e.peak, 3),
    "what": lambda e: headline(e.causes),
    "views": lambda e: " ".join(e.views),
    "models": lambda e: " ".join(f"{d}:{version}" for d, version in e.model_versions.items()),
    "quiet": lambda e: e.quiet,
    "mark": lambda e: e.verdict,
    "marked_by": lambda e: e.mark and e.mark.who,
    "acknowledged_by": lambda e: e.acknowledged and e.acknowledged.who,
    "acknowledged": lambda e: e.acknowledged and _instant(e.acknowledged.time_s),
    "kept_by": lambda e: e.kept and e.kept.who,
    "notes": lambda e: "\n".join(f"{note.who}: {note.text}" for note in e.notes),
}


def as_csv(events: Iterator[StoredEvent], console_url: str) -> Iterator[str]:
    # Without the byte order mark, spreadsheets garble names and notes that are not ASCII.
    yield "\ufeff" + _csv([[*_COLUMNS, "url", "found_late"]])
    while batch := list(islice(events, _BATCH)):
        yield _csv(
            [
                *(cell(event) for cell in _COLUMNS.values()),
                f"{console_url}/events/{event.id}",
                "yes" if event.found_late else "",
            ]
            for event in batch
        )


def as_json(events: Iterator[StoredEvent], root: str) -> Iterator[str]:
    yield "["
    separator = "\n"
    while batch := list(islice(events, _BATCH)):
        yield separator + ",\n".join(Event.of(event, root).model_dump_json() for event in batch)
        separator = ",\n"
    yield "\n]\n"


def as_text(cell: str) -> str:
    """Text that no spreadsheet takes for a formula."""
    return _FORMULA.sub(r"\1'", cell)


def _csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _instant(time_s: float) -> str:
    return datetime.fromtimestamp(time_s, UTC).isoformat(timespec="milliseconds")
