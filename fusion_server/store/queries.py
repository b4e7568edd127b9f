"""Reading stored events, moments, timelines, gaps, evidence and the audit trail. Any process."""

import math
import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from common.config.folder import Site
from common.errors import DamagedDatabaseError
from common.runtime.sqlite import open_read_only
from fusion_server.store import event_table, gaps, moments, ranking
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.records import (
    AuditEntry,
    EventFilter,
    EventPage,
    EvidenceKind,
    Gap,
    NotFoundError,
    SceneBrief,
    StoredEvent,
)
from fusion_server.store.score_series import ScoreSeries
from fusion_server.store.timeline import Timeline, timeline
from fusion_server.store.weekly_report import Week, WeeklyReport, weekly_report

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

    def __init__(self, database: Database, files: EvidenceFiles, site: Site) -> None:
        self._database = database
        self.files = files
        self._site = site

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

    def moments(self, scene: str, since_s: float, until_s: float) -> list[StoredEvent]:
        """All of a scene's moments in a span, with those that have moved to the events."""
        where, values = (
            "WHERE scene = ? AND raised_s >= ? AND raised_s < ?",
            (scene, since_s, until_s),
        )
        with self._database.reading() as connection:
            handled = event_table.select(connection, f"{where} AND quiet = 'moment'", *values)
            return handled + moments.select(connection, where, *values)

    def evidence_path(self, event: StoredEvent, view: str, kind: EvidenceKind) -> Path:
        for evidence in event.evidence:
            if (evidence.view, evidence.kind) == (view, kind):
                path = self.files.path(event.id, evidence)
                if evidence.state == "ready" and path.is_file():
                    return path
                raise NotFoundError(f"There is no {kind} from {view}. {evidence.note}".strip())
        raise NotFoundError("The event has no such view.")

    def timeline(
        self, scenes: Sequence[str], span_s: tuple[float, float], most: int, now_s: float, of: int
    ) -> Timeline:
        """In about `most` buckets, for some `of` the server's scenes."""
        series = {name: ScoreSeries(self._site.scene_state(name)) for name in scenes}
        with self._database.reading() as connection:
            return timeline(connection, series, span_s, most, now_s, of)

    def weekly_report(
        self,
        served: Mapping[str, SceneBrief],
        week: Week,
        now_s: float,
        only: Collection[str] | None = None,
    ) -> WeeklyReport:
        scenes = {
            name: (brief, ScoreSeries(self._site.scene_state(name)))
            for name, brief in served.items()
            if only is None or name in only
        }
        with self._database.reading() as connection:
            return weekly_report(connection, scenes, week, now_s, len(served))

    def gaps(
        self,
        scene: str | None = None,
        since_s: float | None = None,
        until_s: float | None = None,
        limit: int = MAX_PAGE,
        unwritten: Sequence[Gap] = (),
        among: Collection[str] | None = None,
    ) -> list[Gap]:
        """The gaps that overlap a span, the latest start first."""
        span_s = since_s or 0.0, math.inf if until_s is None else until_s
        with self._database.reading() as connection:
            return gaps.select(connection, unwritten, scene, span_s, _page_size(limit), among)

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
