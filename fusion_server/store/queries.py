"""Reading stored events, gaps, evidence and the audit trail, and zipping an event. Any process."""

import contextlib
import csv
import io
import json
import math
import sqlite3
import time
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

from common.errors import DamagedDatabaseError
from common.runtime.sqlite import open_read_only
from fusion_server.store import event_table, gaps, moments, ranking
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles, file_name
from fusion_server.store.records import (
    AuditEntry,
    EventFilter,
    EventPage,
    EvidenceKind,
    Gap,
    NotFoundError,
    StoredEvent,
    Trace,
)

MAX_PAGE = 500

_ALL = EventFilter()


class ReadOnlyDatabase(Database):
    """The events database of a server in another process. `on_damage` asks that for a repair."""

    def __init__(self, folder: Path, on_damage: Callable[[], None]) -> None:
        super().__init__(folder)
        self._on_damage = on_damage

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use, because a repair replaces the file."""
        try:
            with self._file.explaining(), closing(open_read_only(self.path)) as connection:
                connection.row_factory = sqlite3.Row
                yield connection
        except DamagedDatabaseError:
            self._on_damage()
            raise self._file.damaged() from None


class StoreReader:
    """A reader of what is on the disk. Changes that wait for the disk are not in it yet."""

    def __init__(self, database: Database, files: EvidenceFiles) -> None:
        self._database = database
        self._files = files

    def events(
        self, filter: EventFilter = _ALL, cursor: str | None = None, limit: int = 50
    ) -> EventPage:
        with self._database.reading() as connection:
            return event_table.page(connection, filter, cursor, _page_size(limit))

    def count(self, filter: EventFilter = _ALL) -> int:
        with self._database.reading() as connection:
            return event_table.count(connection, filter)

    def export(self, filter: EventFilter = _ALL) -> Iterator[StoredEvent]:
        """Every match, the newest first. Nothing is held open between pages."""
        page = self.events(filter, None, 200)
        yield from page.events
        while page.next:
            page = self.events(filter, page.next, 200)
            yield from page.events

    def most_unusual(self, filter: EventFilter = _ALL, limit: int = 24) -> list[StoredEvent]:
        """Events and moments together, the highest score first."""
        with self._database.reading() as connection:
            return ranking.most_unusual(connection, filter, _page_size(limit))

    def similar(self, event: StoredEvent, limit: int = 12) -> list[StoredEvent]:
        """The events and moments of its scene that are like an event, the most alike first."""
        with self._database.reading() as connection:
            return ranking.similar(connection, event, _page_size(limit))

    def moments(
        self, scene: str, since_s: float, until_s: float
    ) -> list[tuple[StoredEvent, float]]:
        """All of a scene's moments in a span, each with the gain that scaled its score."""
        with self._database.reading() as connection:
            return moments.with_gains(connection, scene, since_s, until_s)

    def evidence_path(self, event: StoredEvent, view: str, kind: EvidenceKind) -> Path:
        for evidence in event.evidence:
            if (evidence.view, evidence.kind) == (view, kind):
                path = self._files.path(event.id, evidence)
                if evidence.state == "ready" and path.is_file():
                    return path
                raise NotFoundError(f"There is no {kind} from {view}. {evidence.note}".strip())
        raise NotFoundError("The event has no such view.")

    def download(self, event: StoredEvent, trace: Trace) -> Iterator[bytes]:
        """A zip file, piece by piece."""
        buffer = _ChunkBuffer()
        made = max(time.gmtime(event.raised_s)[:6], (1980, 1, 1, 0, 0, 0))
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in _contents(event, trace, self._files):
                member = zipfile.ZipInfo(f"{event.scene}-{event.id}/{name}", made)
                member.external_attr = 0o100644 << 16
                # Clips do not shrink, but some readers cannot stream a member that is only stored.
                archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=0)
                yield buffer.drain()
        yield buffer.drain()

    def gaps(
        self,
        scene: str | None = None,
        since_s: float | None = None,
        until_s: float | None = None,
        limit: int = MAX_PAGE,
        unwritten: Sequence[Gap] = (),
    ) -> list[Gap]:
        """The gaps that overlap a span, the latest start first."""
        span_s = since_s or 0.0, math.inf if until_s is None else until_s
        with self._database.reading() as connection:
            return gaps.select(connection, unwritten, scene, span_s, _page_size(limit))

    def audit_trail(
        self,
        *,
        scene: str | None = None,
        event: str | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[AuditEntry]:
        """The newest first. `before` is an entry's number."""
        terms = ["number < :before"]
        # The second half of each term lets SQLite use the partial index.
        terms += ["scene = :scene AND scene != ''"] if scene else []
        terms += ["event = :event AND event != ''"] if event else []
        most = 2**63 - 1
        before = most if before is None else max(min(before, most), 0)
        query = f"SELECT * FROM audit WHERE {' AND '.join(terms)} ORDER BY number DESC LIMIT :limit"
        values = {"before": before, "scene": scene, "event": event, "limit": _page_size(limit)}
        with self._database.reading() as connection:
            return [AuditEntry(**row) for row in connection.execute(query, values)]


def _page_size(limit: int) -> int:
    return max(1, min(limit, MAX_PAGE))


class _ChunkBuffer(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: bytes, /) -> int:  # type: ignore[override]
        self._written.append(bytes(data))
        return len(data)

    def drain(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)


def _contents(
    event: StoredEvent, trace: Trace, files: EvidenceFiles
) -> Iterator[tuple[str, bytes]]:
    described = {"version": 1, **asdict(event), "views": event.views}
    yield "event.json", json.dumps(described, indent=2).encode()
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(["time_s", "score", *(f"score_{view}" for view in trace.view_scores)])
    rows.writerows(zip(trace.times_s, trace.scores, *trace.view_scores.values(), strict=True))
    yield "trace.csv", table.getvalue().encode()
    for evidence in event.evidence:
        if evidence.state == "ready":
            with contextlib.suppress(FileNotFoundError):
                yield file_name(evidence), files.path(event.id, evidence).read_bytes()
