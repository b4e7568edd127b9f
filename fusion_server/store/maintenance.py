"""Retention, and the thread that writes pictures and clips and maintains the store in between."""

import contextlib
import json
import logging
import math
import os
import queue
import shutil
import sqlite3
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from common.config.site import SceneStorageConfig, SiteConfig, StorageConfig
from common.errors import StorageError, ViewfuseError
from common.runtime.files import replacing
from common.runtime.worker import Backoff, Worker
from fusion_server.store import event_table, moments
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import Done, EvidenceFiles, Failed, Received
from fusion_server.store.records import Evidence, StoredEvent
from fusion_server.store.writer import DISK_TIMEOUT_S

KEPT_SHARE = 0.8
"""Of the store's size, what kept events may take. The rest is always free for new ones."""
RESERVE_BYTES = 500_000_000
"""With less than this free on the disk, a new file takes the place of old ones."""
MAX_AUDIT_ENTRIES = 200_000

MAX_GAP_S = 3 * 86_400.0
"""A stop of up to a long weekend counts too. A longer one looks the same as a clock set forward."""
_SAVE_S = 3600.0
_THIN_S = 600.0
_DAY_S = 86_400
_BATCH = 50
_OLDEST = f"settled AND kept_s IS NULL ORDER BY raised_s LIMIT {_BATCH}"
_HARMLESS = "verdict IN ('false', 'drill')"
_UNMARKED, _REAL = "verdict IS NULL", "verdict = 'real'"
_NOT_REAL = "verdict IS NOT 'real'"
_AMONG = "scene IN (SELECT value FROM json_each(?))"

SceneAges = Mapping[str, SceneStorageConfig]


def kept_bytes(connection: sqlite3.Connection) -> int:
    query = "SELECT total(evidence_bytes) FROM events WHERE kept_s IS NOT NULL"
    return int(connection.execute(query).fetchone()[0])


class Retention:
    """The policy that keeps the store within its ages and size. It never touches kept events.

    It is for one thread. Its transactions are small, so others can write.
    """

    def __init__(self, database: Database, files: EvidenceFiles) -> None:
        self.used_bytes = 0
        self._surplus_bytes = 0
        """Freed beyond need on a nearly full disk, since an event's files are deleted together."""
        self._database = database
        self._files = files
        self._unthinned: list[str] = []
        self._scene_count = 1
        self._thinned_s = -math.inf

    def sweep(self, config: StorageConfig, now_s: float, scenes: SceneAges | None = None) -> bool:
        """Delete some of what is due. True if there may be more. `scenes` may have own ages."""
        own = {name: config.for_scene(ages) for name, ages in (scenes or {}).items()}
        runs = _runs(self._database, now_s)
        events_from_s = _instant_aged(runs, config.event_days * _DAY_S)
        files_from_s = _instant_aged(runs, config.evidence_days * _DAY_S)
        self._measure()
        excess = self.used_bytes - config.max_bytes
        if (
            self._delete_aged(config, own, runs)
            or self._delete_audit(events_from_s)
            or self._thin_moments(config, own, runs, now_s)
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
            self.used_bytes = (
                files + moments.picture_bytes(connection) + _database_bytes(connection)
            )

    def _delete_aged(
        self,
        config: StorageConfig,
        own: Mapping[str, StorageConfig],
        runs: list[tuple[float, float]],
    ) -> bool:
        """The scenes that have the same ages are swept together."""
        apart = {name: ages for name, ages in own.items() if ages != config}
        groups = [(config, f"NOT {_AMONG}", list(apart))] + [
            (ages, _AMONG, [name for name in apart if apart[name] == ages])
            for ages in set(apart.values())
        ]
        for ages, which, names in groups:
            events_from_s = _instant_aged(runs, ages.event_days * _DAY_S)
            files_from_s = _instant_aged(runs, ages.evidence_days * _DAY_S)
            values, note = (json.dumps(names),), "It was deleted for its age."
            if self._delete_events(events_from_s, which, values) or self._delete_files(
                f"{which} AND {_NOT_REAL}", files_from_s, note, values=values
            ):
                return True
        return False

    def _thin_moments(
        self,
        config: StorageConfig,
        own: Mapping[str, StorageConfig],
        runs: list[tuple[float, float]],
        now_s: float,
    ) -> bool:
        """One scene's at a time, each within an equal share of the room for moments."""
        if not self._unthinned and abs(now_s - self._thinned_s) >= _THIN_S:
            with self._database.reading() as connection:
                self._unthinned = moments.scenes(connection)
            self._thinned_s, self._scene_count = now_s, len(self._unthinned)
        if not self._unthinned:
            return False
        ages = own.get(self._unthinned[-1], config)
        ages_s = ages.event_days * _DAY_S, ages.evidence_days * _DAY_S
        budget_bytes = moments.SHARE * config.max_bytes / self._scene_count
        with self._database.writing() as connection:
            scene, aged = self._unthinned.pop(), partial(_instant_aged, runs)
            gone, expired = moments.surplus(connection, scene, aged, ages_s, budget_bytes)
            for id in gone:
                self._files.remove(id)
                moments.delete(connection, id)
            self._expire_moments(
                connection, expired, "It was deleted for its age, or to make room."
            )
        return True

    def _free_moments(self, size: int, note: str) -> int:
        freed = 0
        with self._database.writing() as connection:
            for id, picture_bytes in moments.lowest_with_pictures(connection, _BATCH):
                if freed < size:
                    self._expire_moments(connection, [id], note)
                    freed += picture_bytes
        self.used_bytes -= freed
        return freed

    def _expire_moments(self, connection: sqlite3.Connection, ids: list[str], note: str) -> None:
        for id in ids:
            self._files.remove(id)
            moments.expire_picture(connection, id, note)

    def _shrink_database(self, config: StorageConfig, now_s: float) -> bool:
        """Events are deleted only if the database itself is too large, and real ones last."""
        with self._database.reading() as connection:
            room = config.max_bytes - _protected_bytes(connection)
            if _database_bytes(connection) <= max(room, config.max_bytes * (1 - KEPT_SHARE)):
                return False
        return self._delete_events(now_s, _NOT_REAL) or self._delete_events(now_s)

    def _free(self, config: StorageConfig, size: int) -> int:
        """Moments' pictures go first, then the files of false events and drills, then unmarked.

        Those of real events go only while they and the kept ones leave too little for new events.
        """
        note = "It was deleted to make room."
        if freed := self._free_moments(size, note):
            return freed
        for which in (_HARMLESS, _UNMARKED):
            if freed := self._delete_files(which, math.inf, note, enough=size):
                return freed
        with self._database.reading() as connection:
            excess = _protected_bytes(connection) - KEPT_SHARE * config.max_bytes
        return self._delete_files(_REAL, math.inf, note, enough=min(size, excess))

    def _delete_files(
        self,
        which: str,
        before_s: float,
        note: str,
        enough: float = math.inf,
        values: tuple[str, ...] = (),
    ) -> int:
        freed = 0
        # Inside the transaction, so that nobody can keep an event while its files are going.
        with self._database.writing() as connection:
            clause = f"WHERE evidence_bytes > 0 AND raised_s < ? AND {which} AND {_OLDEST}"
            for event in event_table.select(connection, clause, before_s, *values):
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

    def _delete_events(
        self, before_s: float, which: str = "1", values: tuple[str, ...] = ()
    ) -> bool:
        with self._database.writing() as connection:
            query = f"SELECT id FROM events WHERE raised_s < ? AND {which} AND {_OLDEST}"
            events = [id for (id,) in connection.execute(query, (before_s, *values))]
            for event in events:
                self._files.remove(event)
                event_table.delete(connection, event)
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
            firsts = "SELECT min(id) AS id FROM events UNION SELECT min(id) FROM moments"
            (oldest,) = connection.execute(f"SELECT min(id) FROM ({firsts})").fetchone()
            for event in self._files.events_before(
                time.strftime("%Y%m%d", time.gmtime(max(before_s, 0)))
            ):
                query = (
                    "SELECT 1 FROM events WHERE id = ?1 AND (evidence_bytes > 0 OR NOT settled) "
                    "UNION SELECT 1 FROM moments WHERE id = ?1 AND picture_bytes > 0"
                )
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
        config: Callable[[], SiteConfig],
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
                config = self._config()
                ages = {name: scene.storage for name, scene in config.scenes.items()}
                more = self._retention.sweep(config.storage, time.time(), ages)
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
                self._retention.make_room(self._config().storage, growth)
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
