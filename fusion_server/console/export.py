"""Events as CSV and JSON files, written piece by piece while they are sent."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from fusion_server.console.schemas import Event
from fusion_server.domain import explanations
from fusion_server.store.records import StoredEvent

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
    "what": lambda e: explanations.headline(e.causes),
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
