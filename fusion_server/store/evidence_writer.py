"""The thread that writes pictures and clips, and checks and sweeps the store in between."""

import contextlib
import logging
import os
import queue
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from common.config.site import StorageConfig
from common.errors import StorageError, ViewfuseError
from common.runtime.files import replacing
from common.runtime.worker import Backoff, Worker
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import Done, EvidenceFiles, Failed, Received
from fusion_server.store.records import Evidence
from fusion_server.store.retention import Retention
from fusion_server.store.writer import DISK_TIMEOUT_S

log = logging.getLogger(__name__)

MAX_UNSAVED_BYTES = 128 << 20
_SWEEP_S = 60.0
_BATCH_PAUSE_S = 0.05
_CHECK_S = 2.0
_VERIFY_S = 24 * 3600.0
_FULL_BYTES = 1_000_000


class EvidenceWriter:
    """The writer of evidence files. `save` is for the scoring thread; `report` calls into it."""

    def __init__(
        self,
        database: Database,
        files: EvidenceFiles,
        retention: Retention,
        config: Callable[[], StorageConfig],
        report: Callable[[Callable[[], None]], None],
    ) -> None:
        self._database = database
        self._files = files
        self._retention = retention
        self._config = config
        self._report = report
        self._unsaved_bytes = 0
        self._save_fault = self._sweep_fault = self._disk_fault = ""
        self._sweep_s = self._verify_s = time.monotonic()
        self._backoff = Backoff(_CHECK_S, _SWEEP_S / 4)
        self._save_failed_s = 0.0
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._worker = Worker("pictures and clips", self._run, timeout_s=DISK_TIMEOUT_S)
        self._worker.start()

    @property
    def fault(self) -> str:
        recent = time.monotonic() - self._save_failed_s < 5 * _SWEEP_S
        return self._disk_fault or (self._save_fault if recent else "") or self._sweep_fault

    def save(self, event: str, evidence: Evidence, received: Received, done: Done) -> None:
        if self._unsaved_bytes + received.size > MAX_UNSAVED_BYTES:
            done(Failed("The disk did not keep up.", answered=False))
            return

        def finish(outcome: Received | Failed) -> None:
            self._unsaved_bytes -= received.size
            done(outcome)

        def job() -> None:
            outcome: Received | Failed = Failed("The server failed to save it.", answered=False)
            try:
                outcome = self._write(event, evidence, received)
            finally:
                self._report(partial(finish, outcome))

        self._unsaved_bytes += received.size
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._worker.finish(3)

    def _run(self) -> None:
        check_s = time.monotonic()
        while True:
            with contextlib.suppress(queue.Empty):
                job = self._jobs.get(timeout=max(check_s - time.monotonic(), 0.0))
                if job is None:
                    return
                with self._worker.task():
                    job()
            if time.monotonic() >= check_s:
                pause_s = _SWEEP_S
                with self._worker.task():
                    pause_s = self._maintain()
                check_s = time.monotonic() + pause_s

    def _maintain(self) -> float:
        """Check the disk and the database, and sweep if that is due. Returns the next pause."""
        fault = _disk_fault(self._database.path.parent)
        if fault and fault != self._disk_fault:
            log.error("%s", fault)
        self._disk_fault, now_s, more = fault, time.monotonic(), False
        try:
            self._database.repair()
            if now_s >= self._verify_s:
                self._database.verify()
                self._verify_s = now_s + _VERIFY_S
            if now_s >= self._sweep_s:
                more = self._retention.sweep(self._config(), time.time())
                self._sweep_s = now_s if more else now_s + _SWEEP_S
        except ViewfuseError as error:
            self._sweep_fault = str(error)
            return self._backoff.fail()
        self._sweep_fault = ""
        self._backoff.reset()
        return _BATCH_PAUSE_S if more else _CHECK_S

    def _write(self, event: str, evidence: Evidence, received: Received) -> Received | Failed:
        growth = received.size - evidence.size
        try:
            # A database that cannot be written is no reason to lose the clip as well.
            with contextlib.suppress(StorageError):
                self._retention.make_room(self._config(), growth)
            with replacing(self._files.path(event, evidence), private=True) as file:
                file.writelines(received.pieces)
        except OSError as error:
            self._retention.give_back(growth)
            fault = (
                f"Cannot write pictures and clips to {self._files.folder}: {error.strerror}. "
                "Free some space, or check the disk."
            )
            if fault != self.fault:
                log.error("%s", fault)
            self._save_fault, self._save_failed_s = fault, time.monotonic()
            return Failed(f"The server could not write it: {error.strerror}.", answered=False)
        self._save_fault = ""
        return received


def _disk_fault(folder: Path) -> str:
    """Found without waiting for a write to fail, so that it can be fixed before the next event."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not os.access(existing, os.W_OK):
        problem, remedy = "is read-only", "Check the disk and the folder's owner"
    elif shutil.disk_usage(existing).free < _FULL_BYTES:
        problem, remedy = "is on a full disk", "Free some space"
    else:
        return ""
    return (
        f"{folder} {problem}. Scoring and notices go on, but nothing is stored. {remedy}, and "
        "leave the server running if you can: new events wait in its memory."
    )
