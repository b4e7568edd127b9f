"""Keeping the store within its ages and its size. Kept events are never touched."""

import contextlib
import math
import shutil
import sqlite3
import time
from dataclasses import replace

from common.config.site import StorageConfig
from common.errors import StorageError
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.records import StoredEvent

KEPT_SHARE = 0.8
"""Of the store's size, what kept events may take. The rest is always free for new ones."""
RESERVE_BYTES = 500_000_000
"""With less than this free on the disk, a new file takes the place of old ones."""
MAX_AUDIT_ENTRIES = 200_000

MAX_GAP_S = 3 * 86_400.0
"""A stop of up to a long weekend counts too. A longer one looks the same as a clock set forward."""
_SAVE_S = 3600.0
_DAY_S = 86_400
_BATCH = 50
_OLDEST = f"settled AND kept_s IS NULL ORDER BY raised_s LIMIT {_BATCH}"
_FALSE, _UNMARKED, _REAL = "verdict = 'false'", "verdict IS NULL", "verdict = 'real'"
_NOT_REAL = "verdict IS NOT 'real'"


def kept_bytes(connection: sqlite3.Connection) -> int:
    query = "SELECT total(evidence_bytes) FROM events WHERE kept_s IS NOT NULL"
    return int(connection.execute(query).fetchone()[0])


class Retention:
    """The retention policy, for one thread. Its transactions are small, so others can write."""

    def __init__(self, database: Database, files: EvidenceFiles) -> None:
        self.used_bytes = 0
        self._surplus_bytes = 0
        """Freed beyond need on a nearly full disk, since an event's files are deleted together."""
        self._database = database
        self._files = files

    def sweep(self, config: StorageConfig, now_s: float) -> bool:
        """Delete some of what is due. True if there may be more."""
        runs = _runs(self._database, now_s)
        events_from_s = _instant_aged(runs, config.event_days * _DAY_S)
        files_from_s = _instant_aged(runs, config.evidence_days * _DAY_S)
        self._measure()
        excess = self.used_bytes - config.max_bytes
        if (
            self._delete_events(events_from_s)
            or self._delete_audit(events_from_s)
            or self._delete_files(_NOT_REAL, files_from_s, "It was deleted for its age.")
            or (excess > 0 and self._free(config, excess))
            or (excess > 0 and self._shrink_database(config, now_s))
        ):
            return True
        self._delete_strays(min(files_from_s, now_s - _DAY_S))
        return False

    def make_room(self, config: StorageConfig, size: int) -> None:
        """Before a file of this size is written."""
        free = shutil.disk_usage(self._database.path.parent).free
        self.used_bytes += size
        self._surplus_bytes = self._surplus_bytes - size if free < RESERVE_BYTES else 0
        needed = max(self.used_bytes - config.max_bytes, -self._surplus_bytes, size - free)
        try:
            while needed > 0 and (freed := self._free(config, needed)):
                needed -= freed
                self._surplus_bytes += freed
        finally:
            # What could not be freed is not owed, or later clips would pay for it.
            self._surplus_bytes = max(self._surplus_bytes, 0)

    def give_back(self, size: int) -> None:
        """The file that room was made for could not be written."""
        self.used_bytes -= size
        self._surplus_bytes += size

    def _measure(self) -> None:
        with self._database.reading() as connection:
            query = "SELECT total(evidence_bytes) FROM events WHERE evidence_bytes > 0"
            files = int(connection.execute(query).fetchone()[0])
            self.used_bytes = files + _database_bytes(connection)

    def _shrink_database(self, config: StorageConfig, now_s: float) -> bool:
        """Events are deleted only if the database itself is too large, and real ones last."""
        with self._database.reading() as connection:
            room = config.max_bytes - _protected_bytes(connection)
            if _database_bytes(connection) <= max(room, config.max_bytes * (1 - KEPT_SHARE)):
                return False
        return self._delete_events(now_s, _NOT_REAL) or self._delete_events(now_s)

    def _free(self, config: StorageConfig, size: int) -> int:
        """The files of false events go first, then those of unmarked ones.

        Those of real events go only while they and the kept ones leave too little for new events.
        """
        note = "It was deleted to make room."
        for which in (_FALSE, _UNMARKED):
            if freed := self._delete_files(which, math.inf, note, enough=size):
                return freed
        with self._database.reading() as connection:
            excess = _protected_bytes(connection) - KEPT_SHARE * config.max_bytes
        return self._delete_files(_REAL, math.inf, note, enough=min(size, excess))

    def _delete_files(
        self, which: str, before_s: float, note: str, enough: float = math.inf
    ) -> int:
        freed = 0
        # Inside the transaction, so that nobody can keep an event while its files are going.
        with self._database.writing() as connection:
            clause = f"WHERE evidence_bytes > 0 AND raised_s < ? AND {which} AND {_OLDEST}"
            for event in event_table.select(connection, clause, before_s):
                if freed < enough:
                    freed += self._expire(connection, event, note)
        self.used_bytes -= freed
        return freed

    def _expire(self, connection: sqlite3.Connection, event: StoredEvent, note: str) -> int:
        self._files.remove(event.id)
        evidence = tuple(
            replace(file, state="expired", size=0, note=note) if file.state == "ready" else file
            for file in event.evidence
        )
        event_table.set_evidence(connection, event.id, evidence)
        return sum(file.size for file in event.evidence)

    def _delete_events(self, before_s: float, which: str = "1") -> bool:
        with self._database.writing() as connection:
            query = f"SELECT id FROM events WHERE raised_s < ? AND {which} AND {_OLDEST}"
            events = [id for (id,) in connection.execute(query, (before_s,))]
            for event in events:
                self._files.remove(event)
                connection.execute("DELETE FROM events WHERE id = ?", (event,))
        if events:
            with self._database.reading() as connection:
                # As a script, because `execute` would stop after the first page.
                connection.executescript("PRAGMA incremental_vacuum(2000)")
        return bool(events)

    def _delete_audit(self, before_s: float) -> bool:
        surplus = f"number <= (SELECT max(number) FROM audit) - {MAX_AUDIT_ENTRIES}"
        with self._database.writing() as connection:
            deleted = connection.execute(
                "DELETE FROM audit WHERE number IN "
                f"(SELECT number FROM audit WHERE time_s < ? OR {surplus} LIMIT 1000)",
                (before_s,),
            )
            return deleted.rowcount > 0

    def _delete_strays(self, before_s: float) -> None:
        """Files whose event was never written, as after a crash on a full disk.

        Those older than every event stay: they belong to a database that was lost, and may be kept.
        """
        with self._database.reading() as connection:
            (oldest,) = connection.execute("SELECT min(id) FROM events").fetchone()
            for event in self._files.events_before(
                time.strftime("%Y%m%d", time.gmtime(max(before_s, 0)))
            ):
                query = "SELECT 1 FROM events WHERE id = ? AND (evidence_bytes > 0 OR NOT settled)"
                ours = oldest is not None and event >= oldest
                if ours and not connection.execute(query, (event,)).fetchone():
                    self._files.remove(event)


def _protected_bytes(connection: sqlite3.Connection) -> int:
    protected = f"evidence_bytes > 0 AND (kept_s IS NOT NULL OR {_REAL})"
    query = f"SELECT total(evidence_bytes) FROM events WHERE {protected}"
    return int(connection.execute(query).fetchone()[0])


def _database_bytes(connection: sqlite3.Connection) -> int:
    pages, free, size = (
        int(connection.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _instant_aged(runs: list[tuple[float, float]], age_s: float) -> float:
    """Ages count only the time in which the server ran, so a wrong clock cannot inflate them."""
    for from_s, until_s in runs[:-1]:
        if age_s <= until_s - from_s:
            return until_s - age_s
        age_s -= until_s - from_s
    return runs[-1][1] - age_s


def _runs(database: Database, now_s: float) -> list[tuple[float, float]]:
    """The spans in which the server ran, the latest first. Also notes that it runs now."""
    with database.reading() as connection:
        query = "SELECT from_s, until_s FROM runs ORDER BY from_s DESC"
        spans = [(from_s, until_s) for from_s, until_s in connection.execute(query)]
    # Later ones are from a clock that was ahead.
    past = [span for span in spans if span[0] <= now_s]
    continues = bool(past) and now_s - past[0][1] <= MAX_GAP_S
    current = past[0][0] if continues else now_s, now_s
    if not continues or now_s - past[0][1] > _SAVE_S:
        # A full disk must not stop the deleting that would make room on it.
        with contextlib.suppress(StorageError), database.writing() as connection:
            connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?)", current)
    return [current, *(span for span in past if span[1] < current[0])]
