"""The events database: its tables, connections for any thread or process, and its repair."""

import contextlib
import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from common.errors import DamagedDatabaseError, StorageError
from common.runtime.lease import confirm_lease
from common.runtime.sqlite import SIDE_FILES, WAIT_S, SqliteFile, open_read_only, transaction
from fusion_server.store import event_table
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.traces import Points

# The database's version is the number of these steps that it has taken. A step is never edited
# once it is released: a change is a new step at the end.
STEPS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE events (
            id TEXT NOT NULL UNIQUE,
            scene TEXT NOT NULL,
            start_s REAL NOT NULL,
            raised_s REAL NOT NULL,
            end_s REAL NOT NULL,
            peak REAL NOT NULL,
            peak_s REAL NOT NULL,
            closed INTEGER NOT NULL,
            interrupted INTEGER NOT NULL,
            settled INTEGER NOT NULL,
            quiet TEXT,
            verdict TEXT,
            marked_by TEXT,
            marked_s REAL,
            acknowledged_by TEXT,
            acknowledged_s REAL,
            kept_by TEXT,
            kept_s REAL,
            evidence_bytes INTEGER NOT NULL,
            detectors TEXT NOT NULL,
            model_versions TEXT NOT NULL,
            evidence TEXT NOT NULL,
            causes TEXT NOT NULL,
            notes TEXT NOT NULL DEFAULT '[]'
        )""",
        "CREATE INDEX events_by_time ON events (raised_s, id)",
        "CREATE INDEX events_by_scene ON events (scene, raised_s, id)",
        "CREATE INDEX events_by_end ON events (scene, end_s, start_s)",
        "CREATE INDEX events_marked ON events (raised_s, id) WHERE verdict IS NOT NULL",
        "CREATE INDEX events_kept ON events (raised_s, id) WHERE kept_s IS NOT NULL",
        "CREATE INDEX events_unsettled ON events (raised_s) WHERE NOT settled",
        """CREATE INDEX events_alarming ON events (raised_s, id, acknowledged_s, quiet)
            WHERE acknowledged_s IS NULL AND quiet IS NULL""",
        """CREATE INDEX events_with_files ON events (raised_s, evidence_bytes)
            WHERE evidence_bytes > 0""",
        # `points` is rows of little-endian float32: seconds after `origin_s`, the score, and the
        # score of each of `views`. NaN stands for no score.
        """CREATE TABLE traces (
            event TEXT PRIMARY KEY REFERENCES events (id) ON DELETE CASCADE,
            origin_s REAL NOT NULL,
            views TEXT NOT NULL,
            points BLOB NOT NULL
        )""",
        """CREATE TABLE outbox (
            target TEXT NOT NULL,
            id TEXT NOT NULL,
            type TEXT NOT NULL,
            scene TEXT NOT NULL,
            subject TEXT NOT NULL,
            made_s REAL NOT NULL,
            body BLOB NOT NULL,
            PRIMARY KEY (target, id)
        )""",
        """CREATE TABLE flags (
            kind TEXT NOT NULL,
            scene TEXT NOT NULL,
            who TEXT NOT NULL,
            time_s REAL NOT NULL,
            until_s REAL NOT NULL,
            PRIMARY KEY (kind, scene)
        )""",
        """CREATE TABLE audit (
            number INTEGER PRIMARY KEY AUTOINCREMENT,
            time_s REAL NOT NULL,
            who TEXT NOT NULL,
            action TEXT NOT NULL,
            scene TEXT NOT NULL,
            event TEXT NOT NULL,
            detail TEXT NOT NULL
        )""",
        "CREATE INDEX audit_by_time ON audit (time_s)",
        "CREATE INDEX audit_by_scene ON audit (scene) WHERE scene != ''",
        "CREATE INDEX audit_by_event ON audit (event) WHERE event != ''",
        "CREATE TABLE runs (from_s REAL PRIMARY KEY, until_s REAL NOT NULL)",
    ),
    (
        "ALTER TABLE events ADD COLUMN found_late INTEGER NOT NULL DEFAULT 0",
        """CREATE TABLE gaps (
            scene TEXT NOT NULL,
            camera TEXT NOT NULL,
            start_s REAL NOT NULL,
            end_s REAL,
            cause TEXT NOT NULL,
            partial INTEGER NOT NULL,
            scored_late_s REAL NOT NULL,
            PRIMARY KEY (scene, start_s, camera)
        )""",
        "CREATE INDEX gaps_by_time ON gaps (start_s)",
    ),
    (
        # `picture` is the state of the moment's evidence, and `gain` the scene's sensitivity then.
        """CREATE TABLE moments (
            id TEXT NOT NULL UNIQUE,
            scene TEXT NOT NULL,
            camera TEXT NOT NULL,
            raised_s REAL NOT NULL,
            peak REAL NOT NULL,
            gain REAL NOT NULL,
            detectors TEXT NOT NULL,
            model_versions TEXT NOT NULL,
            causes TEXT NOT NULL,
            picture TEXT NOT NULL,
            picture_note TEXT NOT NULL,
            picture_bytes INTEGER NOT NULL
        )""",
        "CREATE INDEX moments_by_scene ON moments (scene, raised_s, peak)",
        "CREATE INDEX moments_with_files ON moments (peak, picture_bytes) WHERE picture_bytes > 0",
        "CREATE INDEX events_of_moments ON events (scene, raised_s) WHERE quiet = 'moment'",
    ),
    (
        """CREATE TABLE overrides (
            id TEXT NOT NULL UNIQUE,
            scene TEXT NOT NULL,
            kind TEXT NOT NULL,
            start_s REAL NOT NULL,
            end_s REAL,
            reason TEXT NOT NULL,
            who TEXT NOT NULL,
            cancelled_s REAL
        )""",
    ),
    (
        """CREATE TABLE model_changes (
            scene TEXT NOT NULL,
            time_s REAL NOT NULL,
            detector TEXT NOT NULL,
            version INTEGER NOT NULL,
            description TEXT NOT NULL,
            notes TEXT NOT NULL,
            PRIMARY KEY (scene, time_s, version)
        )""",
    ),
    ("ALTER TABLE events ADD COLUMN gain REAL NOT NULL DEFAULT 1",),
)


log = logging.getLogger(__name__)

FILE_NAME = "events.sqlite"

_IDLE_CONNECTIONS = 4
_LOSS_SHOWN_S = 24 * 3600.0
_LONGEST_SKIP = 1 << 24


class Database:
    """The events database. It opens the file at first use, and tries again at each use.

    Whatever is wrong with the disk is raised as StorageError. Once the file is damaged, deleted
    or replaced, nothing is written until `repair` has run.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.revision = 0
        """Rises with each transaction that changes something."""
        remedy = "A running server rebuilds it by itself, if the disk has room for a copy."
        self._file = SqliteFile(self.path, STEPS, write_ahead=True, remedy=remedy)
        self._idle: list[sqlite3.Connection] = []
        self._anchor: sqlite3.Connection | None = None
        """Held open, because through it a deleted file can still be read."""
        self._inode: int | None = None
        self._damaged = False
        self._loss, self._loss_s = "", -math.inf
        self._opening = threading.Lock()
        self._write_lock = threading.Lock()

    @property
    def fault(self) -> str:
        """What happened to the file within the last day, as a sentence."""
        return self._loss if time.monotonic() - self._loss_s < _LOSS_SHOWN_S else ""

    def reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        """Readers and the writer do not wait for each other."""
        return self._using(to_write=False)

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction, which is on the disk when the block ends."""
        with self._locked(), self._using(to_write=True) as connection:
            before = connection.total_changes
            with transaction(connection):
                yield connection
            self.revision += connection.total_changes != before

    def verify(self) -> None:
        """Read the whole file, so that damage is found before the damaged rows are needed."""
        with self.reading() as connection:
            self._file.verify(connection)

    def check_against(self, files: EvidenceFiles) -> None:
        """At a server's start: evidence beside a database that no server has used is a loss."""
        with self.reading() as connection:
            used = "SELECT EXISTS (SELECT 1 FROM runs) OR EXISTS (SELECT 1 FROM events)"
            if connection.execute(used).fetchone()[0]:
                return
        if not self.fault and (count := len(files.events_before("99999999"))):
            self._note_loss(
                f"{self.path} was missing, though {files.folder} holds pictures and clips of "
                f"{count} earlier events. A new one was started. Restore a backup to get them back."
            )

    def repair(self) -> None:
        """Rebuild a damaged, deleted or replaced file from the rows that can still be read."""
        with self._file.explaining():
            if not (problem := self._problem()):
                return
            with self._locked(), self._opening, self._file.draft() as draft:
                if self._anchor:
                    count = _salvage(self._anchor, draft)
                else:
                    with contextlib.closing(open_read_only(self.path)) as source:
                        count = _salvage(source, draft)
                confirm_lease()
                # Renamed first, so that closing the connections leaves the old file as it is.
                aside = self._move_aside(problem)
                self.close()
                draft.replace(self.path)
                self._inode, self._damaged = self.path.stat().st_ino, False
        self.revision += 1
        text = f"{self.path} was {problem}. It was rebuilt with the {count} events still readable."
        if aside.exists():
            text += f" The file that was found is now {aside.name}."
        if problem == "damaged":
            text += " Others may be lost: restore a backup to get them back."
        else:
            text += " Stop the server before changing that file."
        self._note_loss(text)

    def close(self) -> None:
        connections = [*self._idle, self._anchor]
        self._idle, self._anchor = [], None
        for connection in filter(None, connections):
            connection.close()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._write_lock.acquire(timeout=WAIT_S):
            raise StorageError(f"The disk under {self.path} does not keep up. Try again.")
        try:
            yield
        finally:
            self._write_lock.release()

    @contextlib.contextmanager
    def _using(self, *, to_write: bool) -> Iterator[sqlite3.Connection]:
        pool, connection, reusable = self._idle, None, True
        try:
            with self._file.explaining():
                if to_write:
                    confirm_lease()
                    self._require_intact()
                with contextlib.suppress(IndexError):
                    connection = pool.pop()
                try:
                    connection = connection or self._connect()
                except (sqlite3.OperationalError, OSError):
                    if to_write:
                        raise
                    connection, reusable = open_read_only(self.path), False
                connection.row_factory = sqlite3.Row
                yield connection
        except DamagedDatabaseError:
            # A connection from before a repair says nothing about the new file.
            self._damaged |= pool is self._idle
            raise self._file.damaged() from None
        finally:
            # Kept after a failure too: on a full disk an open one still reads, a new one may not.
            wanted = reusable and pool is self._idle and len(pool) < _IDLE_CONNECTIONS
            if connection and wanted and not connection.in_transaction:
                pool.append(connection)
            elif connection:
                connection.close()

    def _connect(self) -> sqlite3.Connection:
        with self._opening:
            self._require_intact()
            if self._inode is None:
                self._file.create()
                self._inode = self.path.stat().st_ino
            # SQLite would open it for reading, and stay so after the disk was fixed.
            if not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
                raise OSError(0, "it is read-only")
            self._anchor = self._anchor or self._file.connect()
            return self._file.connect()

    def _require_intact(self) -> None:
        if problem := self._problem():
            raise StorageError(f"{self.path} was {problem}. {self._file.remedy}")

    def _problem(self) -> str:
        if self._inode is None:
            return ""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            status = None
        if status and status.st_ino == self._inode:
            return "damaged" if self._damaged or (self._anchor and not status.st_size) else ""
        if self._anchor:
            return "replaced" if status else "deleted"
        # The earlier file was never open, so there is nothing to rescue from it.
        self._inode, self._damaged = None, False
        return ""

    def _move_aside(self, problem: str) -> Path:
        aside = self.path.with_name(f"{FILE_NAME}.{problem}-{time.time_ns() // 1000}")
        for suffix in (*SIDE_FILES, ""):
            with contextlib.suppress(FileNotFoundError):
                if problem == "deleted":
                    Path(f"{self.path}{suffix}").unlink()
                else:
                    Path(f"{self.path}{suffix}").rename(f"{aside}{suffix}")
        return aside

    def _note_loss(self, text: str) -> None:
        self._loss, self._loss_s = text, time.monotonic()
        log.error("%s", text)


def _salvage(source: sqlite3.Connection, draft: Path) -> int:
    """Copy every readable row into an empty database. Returns how many events it then has."""
    with contextlib.closing(sqlite3.connect(draft)) as copy, copy:
        source.row_factory = copy.row_factory = sqlite3.Row
        copy.execute("PRAGMA foreign_keys = ON")
        tables = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for (table,) in copy.execute(tables).fetchall():
            known = [column["name"] for column in copy.execute(f"PRAGMA table_info({table})")]
            for row in _readable_rows(source, table):
                names = [name for name in known if name in row]
                statement = f"INSERT INTO {table} ({','.join(names)}) VALUES (:{',:'.join(names)})"
                with contextlib.suppress(sqlite3.IntegrityError):
                    copy.execute(statement, row)
        for (id,) in copy.execute("SELECT id FROM events").fetchall():
            try:
                event_table.select(copy, "WHERE id = ?", id)
                Points.read(copy, id)
            except DamagedDatabaseError:
                copy.execute("DELETE FROM events WHERE id = ?", (id,))
        return int(copy.execute("SELECT count(*) FROM events").fetchone()[0])


def _readable_rows(source: sqlite3.Connection, table: str) -> Iterator[dict[str, object]]:
    """One row at a time. After an error it skips ahead, twice as far each time."""
    query = f"SELECT rowid AS _place, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
    place, skip = 0, 1
    while skip < _LONGEST_SKIP:
        try:
            row = source.execute(query, (place,)).fetchone()
        except (sqlite3.DatabaseError, UnicodeDecodeError):
            place, skip = place + skip, skip * 2
            continue
        if row is None or row["_place"] <= place:
            return
        place, skip = row["_place"], 1
        yield dict(row)
