"""Each target's outbox and sending thread. A dead receiver delays no other.

An outbox is on the disk, and in memory too, so that a full disk stops no notice.
"""

import logging
import math
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing

from common.errors import InputError
from common.runtime.worker import Backoff, Worker
from fusion_server.notify.failures import DeliveryError
from fusion_server.notify.notices import Notice, Transport
from fusion_server.store.writer import DatabaseWriter, PendingWrite

log = logging.getLogger(__name__)

MAX_NOTICES = 5000
MAX_AGE_S = 7 * 86_400.0


def stored_notices(connection: sqlite3.Connection) -> dict[str, list[Notice]]:
    notices: dict[str, list[Notice]] = {}
    for target, *values in connection.execute("SELECT * FROM outbox ORDER BY rowid"):
        notices.setdefault(target, []).append(Notice(*values))
    return notices


class Outbox:
    """One target's queue of notices, for any thread. When it is full, it drops the oldest.

    An escalated notice is held for its time, and is then sent only while `is_unanswered`.
    """

    def __init__(
        self,
        target: str,
        writer: DatabaseWriter,
        is_unanswered: Callable[[Notice], bool] = lambda _: True,
    ) -> None:
        self.delivered = self.dropped = 0
        self._target = target
        self._writer = writer
        self._is_unanswered = is_unanswered
        self._notices: dict[str, Notice] = {}
        self._held: dict[str, tuple[float, Notice]] = {}
        """Each with when it is due, on the monotonic clock."""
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
        about = notice.type, notice.scene, notice.subject
        values = self._target, notice.id, *about, notice.made_s, notice.body
        # The value lets others see which scenes have notices that are not yet on the disk.
        return PendingWrite(
            "notice", values[:2], lambda db: db.execute(statement, values), notice.scene
        )

    def add(self, notices: Iterable[Notice]) -> None:
        with self._lock:
            for notice in notices:
                self._scenes[notice.id] = notice.scene
                added_s = self._added_s.setdefault(notice.id, time.monotonic())
                if held_s := notice.held_s:
                    age_s = max(time.time() - notice.made_s, 0.0)
                    self._held[notice.id] = added_s + held_s - age_s, notice
                else:
                    self._notices[notice.id] = notice
            while len(self._notices) + len(self._held) > MAX_NOTICES:
                self._drop(next(self._all()), "its outbox is full")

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
        while (notice := self._next(now_s)) and notice.held_s and not self._is_unanswered(notice):
            with self._lock:
                self._remove(notice)
        return notice

    def _next(self, now_s: float) -> Notice | None:
        with self._lock:
            for id in [id for id, (due_s, _) in self._held.items() if due_s <= now_s]:
                self._notices[id] = self._held.pop(id)[1]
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

    def withdraw(self, event: str) -> None:
        """Forget the notices of an event that was deleted."""
        with self._lock:
            for notice in [notice for notice in self._all() if notice.subject == event]:
                self._remove(notice)

    def clear(self) -> None:
        with self._lock:
            for notice in list(self._all()):
                self._drop(notice, "it is no longer in the config")

    def _all(self) -> Iterator[Notice]:
        yield from self._notices.values()
        yield from (notice for _, notice in self._held.values())

    def _drop(self, notice: Notice, why: str) -> None:
        self.dropped += 1
        self._remove(notice)
        if str(self.dropped).rstrip("0") == "1":
            log.error("dropped a notice for %s, %d so far: %s", self._target, self.dropped, why)

    def _remove(self, notice: Notice) -> None:
        self._notices.pop(notice.id, None)
        self._held.pop(notice.id, None)
        self._scenes.pop(notice.id, None)
        self._added_s.pop(notice.id, None)
        self._refusals.pop(notice.subject, None)
        statement, key = "DELETE FROM outbox WHERE target = ? AND id = ?", (self._target, notice.id)
        self._writer.submit([PendingWrite("notice", key, lambda db: db.execute(statement, key))])


FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 15.0
MAX_RETRY_AFTER_S = 300.0
_KEEP_ALIVE_S = 0.5


class DeliveryWorker:
    """One target's sending thread. It backs off after a failure, until a new notice comes."""

    def __init__(
        self, name: str, outbox: Outbox, transport: Transport, after: "DeliveryWorker | None" = None
    ) -> None:
        self.outbox = outbox
        self.last_delivery_s: float | None = after.last_delivery_s if after else None
        self._name = name
        self._after = after
        self._transport = transport
        self._sending = _RetryTimer()
        self._keeping_alive = _RetryTimer()
        self._wake = threading.Event()
        self._stopping = self._cancelled = False
        self._worker = Worker(f"notifying {name}", self._run)
        self._worker.start()

    @property
    def error(self) -> str:
        return self._sending.error or self._keeping_alive.error

    def post(self, notices: Iterable[Notice] = ()) -> None:
        self.outbox.add(notices)
        self._sending.skip_pause()
        self._wake.set()

    def stop(self, *, at_once: bool) -> None:
        """Unless `at_once`, it goes on until the outbox is empty or an attempt fails."""
        self._stopping, self._cancelled = True, at_once
        self._wake.set()

    def join(self, timeout_s: float | None = None) -> None:
        self._worker.finish(timeout_s)

    def _run(self) -> None:
        if self._after:
            self._worker.beat()
            self._after.join()
            self._after = None
        with closing(self._transport):
            while not self._cancelled:
                self._worker.beat()
                self._wake.clear()
                before = self.error
                sent = self._send()
                if self._stopping and not sent:
                    return
                self._keep_alive()
                if self.error != before:
                    level = logging.WARNING if self.error else logging.INFO
                    log.log(level, "notifying %s: %s", self._name, self.error or "it works again")
                if not sent:
                    self._wake.wait(_KEEP_ALIVE_S)

    def _send(self) -> bool:
        if not self._sending.due() or (notice := self.outbox.next(time.monotonic())) is None:
            return False
        try:
            self._transport.send(notice)
        except Exception as error:  # noqa: BLE001 - one notice must not stop the later ones
            failure = self._as_failure(error)
            if failure.refused:
                self.outbox.refuse(notice)
            self._sending.fail(failure)
            return False
        self.outbox.confirm(notice)
        self.last_delivery_s = time.time()
        self._sending = _RetryTimer()
        self._keeping_alive.skip_pause()
        return True

    def _keep_alive(self) -> None:
        if not self._keeping_alive.due():
            return
        try:
            reached = self._transport.keep_alive()
        except Exception as error:  # noqa: BLE001 - sending may work all the same
            self._keeping_alive.fail(failure := self._as_failure(error))
            if failure is error and failure.refused:  # The rest of the connection works.
                self._keeping_alive.skip_pause()
            return
        if reached and self._keeping_alive.error:
            self._sending.skip_pause()
        self._keeping_alive = _RetryTimer()

    def _as_failure(self, error: Exception) -> DeliveryError:
        if isinstance(error, DeliveryError):
            return error
        if isinstance(error, InputError):
            return DeliveryError(str(error))
        self._worker.report(error)
        return DeliveryError("An unexpected error occurred. The server's log has it.", refused=True)


class _RetryTimer:
    """When to try again after failures."""

    def __init__(self) -> None:
        self.error = ""
        self._backoff = Backoff(FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._due_s = self._earliest_s = -math.inf

    def due(self) -> bool:
        return time.monotonic() >= self._due_s

    def fail(self, error: DeliveryError) -> None:
        self.error = str(error)
        self._earliest_s = time.monotonic() + min(error.retry_after_s, MAX_RETRY_AFTER_S)
        self._due_s = max(time.monotonic() + self._backoff.fail(), self._earliest_s)

    def skip_pause(self) -> None:
        self._due_s = self._earliest_s
