"""Reading stored events, gaps, evidence and the audit trail, in any process."""

import math
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from common.errors import DamagedDatabaseError
from common.runtime.sqlite import open_read_only
from fusion_server.store import audit, event_table, gaps
from fusion_server.store.database import Database
from fusion_server.store.download import zipped
from fusion_server.store.evidence_files import EvidenceFiles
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
        return zipped(event, trace, self._files)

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
        with self._database.reading() as connection:
            return audit.trail(connection, scene, event, before, _page_size(limit))


def _page_size(limit: int) -> int:
    return max(1, min(limit, MAX_PAGE))
