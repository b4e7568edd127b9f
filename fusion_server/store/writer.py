"""Writing the database on its own thread, and making calls after a commit."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from common.errors import ViewfuseError
from common.runtime.sqlite import is_storage_failure
from common.runtime.worker import Worker
from fusion_server.store.database import Database

log = logging.getLogger(__name__)

MAX_UNWRITTEN = 20_000
DISK_TIMEOUT_S = 600.0
"""Long, because a restart loses the changes that wait. A slow disk is a fault much sooner."""
COMMIT_WAIT_S = 0.4
_RETRY_S = 1.0
_SLOW_S = 3.0
_CLOSING_S = 8.0

_Calls = Iterable[Callable[[], object]]


@dataclass(frozen=True, slots=True)
class PendingWrite:
    """A change that waits to be written to the database."""

    kind: str
    key: Hashable
    """A change takes the place of a waiting one of the same kind and key."""
    write: Callable[[sqlite3.Connection], object]
    value: object = None
    """What readers are shown while the change waits."""


class DatabaseWriter:
    """The writing thread. It writes all waiting changes in one transaction, and retries."""

    def __init__(self, database: Database) -> None:
        self.lost = 0
        self.revision = 0
        """Rises when changes are submitted."""
        self._database = database
        self._waiting: dict[tuple[str, Hashable], PendingWrite] = {}
        self._waiting_since_s = 0.0
        self._next_attempt = threading.Event()
        self._failure = ""
        self._closing = False
        self._changed = threading.Condition()
        self._worker = Worker("the events database", self._run, timeout_s=DISK_TIMEOUT_S)
        self._worker.start()

    def submit(self, changes: Iterable[PendingWrite]) -> threading.Event:
        """They are written together. The result is set once that has been tried."""
        with self._changed:
            if not self._waiting:
                self._waiting_since_s = time.monotonic()
            for change in changes:
                name = change.kind, change.key
                if name in self._waiting or len(self._waiting) < MAX_UNWRITTEN:
                    self._waiting[name] = change
                else:
                    self.lost += 1
            self.revision += 1
            self._changed.notify()
            return self._next_attempt

    def waiting(self, kind: str) -> dict[Any, Any]:
        """The values of the unwritten changes of one kind. Ask before reading the database."""
        with self._changed:
            return {c.key: c.value for c in self._waiting.values() if c.kind == kind}

    @property
    def unwritten(self) -> int:
        return len(self._waiting)

    @property
    def fault(self) -> str:
        if not self._failure and self._waiting and self._waited_s() > _SLOW_S:
            return f"Writing to {self._database.path} is held up. Check the disk."
        return self._failure

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._worker.finish(_CLOSING_S)
        if self._waiting:
            log.error("%d changes were never written. %s", len(self._waiting), self.fault)

    def _waited_s(self) -> float:
        return time.monotonic() - self._waiting_since_s

    def _run(self) -> None:
        closing = False
        while not closing:
            with self._changed:
                if self._failure and not self._closing:
                    self._changed.wait(_RETRY_S)
                self._changed.wait_for(lambda: self._waiting or self._closing)
                closing, batch, taken_s = self._closing, dict(self._waiting), time.monotonic()
                attempt, self._next_attempt = self._next_attempt, threading.Event()
            with self._worker.task():
                if batch and self._write(batch.values()):
                    with self._changed:
                        for name, change in batch.items():
                            if self._waiting[name] is change:
                                del self._waiting[name]
                        self._waiting_since_s = taken_s
            attempt.set()

    def _write(self, changes: Iterable[PendingWrite]) -> bool:
        try:
            with self._database.writing() as connection:
                for change in changes:
                    self._apply(change, connection)
        except ViewfuseError as error:
            if str(error) != self._failure:
                log.error("%s Meanwhile events wait in memory, and notices are still sent.", error)
            self._failure = str(error)
            return False
        except Exception:
            self._failure = f"Writing to {self._database.path} failed. The log has the details."
            raise
        if self._failure:
            log.info("the disk works again, and what waited is written")
        self._failure = ""
        return True

    def _apply(self, change: PendingWrite, connection: sqlite3.Connection) -> None:
        """A change that can never succeed is dropped, so that it does not hold up the others."""
        connection.execute("SAVEPOINT change")
        try:
            change.write(connection)
        except Exception as error:
            if is_storage_failure(error):
                raise
            connection.execute("ROLLBACK TO change")
            self.lost += 1
            self._worker.report(error)
        connection.execute("RELEASE change")


class PostCommitQueue:
    """A queue of calls that run in order after their commit, or after `COMMIT_WAIT_S` at most."""

    def __init__(self, writer: DatabaseWriter) -> None:
        self._writer = writer
        self._tasks: queue.SimpleQueue[tuple[threading.Event, float, _Calls] | None]
        self._tasks = queue.SimpleQueue()
        self._worker = Worker("announcing events", self._run, timeout_s=20.0)
        self._worker.start()

    def store_then(self, changes: Iterable[PendingWrite], calls: _Calls) -> None:
        self._tasks.put((self._writer.submit(changes), time.monotonic() + COMMIT_WAIT_S, calls))

    def close(self) -> None:
        self._tasks.put(None)
        self._worker.finish(3.0)

    def _run(self) -> None:
        for attempted, deadline_s, calls in iter(self._tasks.get, None):
            attempted.wait(max(deadline_s - time.monotonic(), 0.0))
            for call in calls:
                with self._worker.task():
                    call()
