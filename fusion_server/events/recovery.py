"""Reading what the previous run left in the database."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from common.errors import DamagedDatabaseError, StorageError
from fusion_server.notify import outbox
from fusion_server.notify.notices import Notice
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.flags import Flags
from fusion_server.store.records import EventFilter, StoredEvent
from fusion_server.store.traces import Points

UNSCRAPED_S = 3600.0
"""An older event that Prometheus never saw is no longer worth an alert."""


@dataclass(frozen=True, slots=True)
class RecoveredState:
    """The unfinished work of the previous run."""

    unsettled: list[tuple[StoredEvent, Points | None]]
    latest: list[StoredEvent]
    """Of each scene that has an event."""
    recent: list[StoredEvent]
    """Those that an edge's backlog may hold again."""
    unscraped: set[str]
    """The scenes with a recent event that notified, and that no scrape has seen."""
    notices: dict[str, list[Notice]]


def read_at_start(
    database: Database, files: EvidenceFiles, read: Callable[[], RecoveredState]
) -> RecoveredState | None:
    """Repairs a damaged database first. None if it cannot be read now."""
    with contextlib.suppress(StorageError, OSError):
        with contextlib.suppress(DamagedDatabaseError):
            database.check_against(files)
            return read()
        database.repair()
        return read()
    return None


def read_recovered_state(
    database: Database, flags: Flags, scenes: Iterable[str], started_s: float
) -> RecoveredState:
    with database.reading() as connection:
        flags.load(connection)
        scraped = flags.get("scraped")
        seen_s = max(scraped.time_s if scraped else 0.0, started_s - UNSCRAPED_S)
        unseen = "SELECT scene FROM events WHERE raised_s > ? AND quiet IS NULL"
        return RecoveredState(
            unsettled=[
                (event, Points.read(connection, event.id))
                for event in event_table.select(connection, "WHERE NOT settled ORDER BY raised_s")
            ],
            latest=[
                event
                for scene in scenes
                for event in event_table.page(connection, EventFilter(scene), None, 1).events
            ],
            recent=event_table.select(connection, "WHERE raised_s > ?", started_s - UNSCRAPED_S),
            unscraped={scene for (scene,) in connection.execute(unseen, (seen_s,))},
            notices=outbox.stored(connection),
        )
