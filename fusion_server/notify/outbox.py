"""One target's undelivered notices: in memory, so that a full disk stops none, and on the disk."""

import logging
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple

from fusion_server.notify.notices import Notice
from fusion_server.store.writer import DatabaseWriter, PendingWrite

log = logging.getLogger(__name__)

MAX_NOTICES = 5000
MAX_AGE_S = 7 * 86_400.0


def stored(connection: sqlite3.Connection) -> dict[str, list[Notice]]:
    notices: dict[str, list[Notice]] = {}
    for target, *values in connection.execute("SELECT * FROM outbox ORDER BY rowid"):
        notices.setdefault(target, []).append(Notice(*values))
    return notices


class Outbox:
    """One target's queue of notices, for any thread. When it is full, it drops the oldest."""

    def __init__(self, target: str, writer: DatabaseWriter) -> None:
        self.delivered = self.dropped = 0
        self._target = target
        self._writer = writer
        self._notices: dict[str, Notice] = {}
        self._added_s: dict[str, float] = {}
        self._scenes: dict[str, str] = {}
        self._refusals: Counter[str] = Counter()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._notices)

    def storing(self, notice: Notice) -> PendingWrite:
        """The notice's row, to be written with its event or gap, before `add`."""
        with self._lock:
            self._scenes[notice.id] = notice.scene
        statement = "INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, ?, ?, ?, ?)"
        values = self._target, *astuple(notice)
        # The value lets others see which scenes have notices that are not yet on the disk.
        return PendingWrite(
            "notice", values[:2], lambda db: db.execute(statement, values), notice.scene
        )

    def add(self, notices: Iterable[Notice]) -> None:
        with self._lock:
            for notice in notices:
                self._notices[notice.id], self._scenes[notice.id] = notice, notice.scene
                self._added_s.setdefault(notice.id, time.monotonic())
            while len(self._notices) > MAX_NOTICES:
                self._drop(next(iter(self._notices.values())), "its outbox is full")

    def scenes(self) -> set[str]:
        """Those with a notice that waits here, or that is being stored."""
        with self._lock:
            return set(self._scenes.values())

    def oldest(self) -> Notice | None:
        with self._lock:
            return next(iter(self._notices.values()), None)

    def next(self, now_s: float) -> Notice | None:
        """The oldest of those refused least, so that one that is never accepted blocks no other.

        `now_s` is monotonic, so that a clock set forward drops nothing.
        """
        with self._lock:
            while oldest := next(iter(self._notices.values()), None):
                if now_s - self._added_s[oldest.id] <= MAX_AGE_S:
                    break
                self._drop(oldest, "it was not taken for a week")
            if not self._refusals:
                return oldest
            return min(
                self._notices.values(), key=lambda n: self._refusals[n.subject], default=None
            )

    def refuse(self, notice: Notice) -> None:
        with self._lock:
            if notice.id in self._notices:
                self._refusals[notice.subject] += 1

    def confirm(self, notice: Notice) -> None:
        with self._lock:
            self.delivered += 1
            self._remove(notice)

    def clear(self) -> None:
        with self._lock:
            for notice in list(self._notices.values()):
                self._drop(notice, "it is no longer in the config")

    def _drop(self, notice: Notice, why: str) -> None:
        self.dropped += 1
        self._remove(notice)
        if str(self.dropped).rstrip("0") == "1":
            log.error("dropped a notice for %s, %d so far: %s", self._target, self.dropped, why)

    def _remove(self, notice: Notice) -> None:
        self._notices.pop(notice.id, None)
        self._scenes.pop(notice.id, None)
        self._added_s.pop(notice.id, None)
        self._refusals.pop(notice.subject, None)
        statement, key = "DELETE FROM outbox WHERE target = ? AND id = ?", (self._target, notice.id)
        self._writer.submit([PendingWrite("notice", key, lambda db: db.execute(statement, key))])
