"""Telling people once something is stored, or without that if the disk is too slow."""

import queue
import threading
import time
from collections.abc import Callable, Iterable

from common.runtime.worker import Worker
from fusion_server.store.writer import DatabaseWriter, PendingWrite

DISK_PATIENCE_S = 0.4
_TIMEOUT_S = 20.0

_Calls = Iterable[Callable[[], object]]
_Errand = tuple[threading.Event, float, _Calls]


class PostCommitQueue:
    """Announcements keep their order, and none waits longer than `DISK_PATIENCE_S`."""

    def __init__(self, writer: DatabaseWriter) -> None:
        self._writer = writer
        self._errands: queue.SimpleQueue[_Errand | None] = queue.SimpleQueue()
        self._worker = Worker("announcing events", self._run, timeout_s=_TIMEOUT_S)
        self._worker.start()

    def store_then(self, changes: Iterable[PendingWrite], announcements: _Calls) -> None:
        tried = self._writer.submit(changes)
        self._errands.put((tried, time.monotonic() + DISK_PATIENCE_S, announcements))

    def report(self, error: Exception) -> None:
        """Log that an announcement could not be prepared, and show it as a fault."""
        self._worker.report(error)

    def close(self) -> None:
        self._errands.put(None)
        self._worker.finish(3.0)

    def _run(self) -> None:
        while errand := self._errands.get():
            tried, deadline_s, announcements = errand
            tried.wait(max(deadline_s - time.monotonic(), 0.0))
            for announce in announcements:
                with self._worker.task():
                    announce()
