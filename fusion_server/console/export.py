"""Events as CSV and JSON files, written at a pace that leaves the interpreter to scoring."""

import csv
import io
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from fusion_server.console.schemas import Event
from fusion_server.domain import explanations
from fusion_server.events.commands import EventService
from fusion_server.store.records import EventFilter, StoredEvent

_BATCH = 25
_REST_PER_WORK = 9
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


class Exporter:
    """Exports take turns, so ten at once cost scoring no more than one."""

    def __init__(self, store: EventService) -> None:
        self._store = store
        self._turn = threading.Lock()

    def csv(self, filter: EventFilter, console_url: str) -> Iterator[str]:
        def rows(events: Sequence[StoredEvent]) -> str:
            return _csv(
                [
                    *(cell(event) for cell in _COLUMNS.values()),
                    f"{console_url}/events/{event.id}",
                    "yes" if event.found_late else "",
                ]
                for event in events
            )

        # Without the byte order mark, spreadsheets garble names and notes that are not ASCII.
        yield "\ufeff" + _csv([[*_COLUMNS, "url", "found_late"]])
        yield from self._paced(filter, rows)

    def json(self, filter: EventFilter, root: str) -> Iterator[str]:
        def objects(events: Sequence[StoredEvent]) -> str:
            return ",\n".join(Event.of(event, root).model_dump_json() for event in events)

        yield "["
        for number, batch in enumerate(self._paced(filter, objects)):
            yield f"{',' if number else ''}\n{batch}"
        yield "\n]\n"

    def _paced(
        self, filter: EventFilter, write: Callable[[Sequence[StoredEvent]], str]
    ) -> Iterator[str]:
        cursor = None
        while True:
            with self._turn:
                began_s = time.thread_time()
                page = self._store.events(filter, cursor, _BATCH)
                text = write(page.events)
                time.sleep(_REST_PER_WORK * (time.thread_time() - began_s))
            if text:
                yield text
            if (cursor := page.next) is None:
                return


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
