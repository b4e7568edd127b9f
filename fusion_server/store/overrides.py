"""Arming by hand and planned mutes, which override a schedule, and a scene's quiet state."""

import contextlib
import math
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from datetime import UTC, datetime

from common.config.site import SceneConfig
from common.errors import InputError, StorageError
from fusion_server.store import audit
from fusion_server.store.database import Database
from fusion_server.store.flags import MAX_SNOOZE_S, Flags
from fusion_server.store.records import (
    NotFoundError,
    Override,
    OverrideKind,
    QuietReason,
    QuietState,
    Snooze,
)
from fusion_server.store.writer import DatabaseWriter, PendingWrite

MAX_MUTES = 200
MAX_MUTE_DAYS = 92
MAX_AHEAD_DAYS = 732
MAX_REASON_CHARACTERS = 200

_KIND = "override"
_REMEMBERED_S = 3600.0
"""One that has ended is kept this long, for events that are found late."""
_MAX_ENDED = 500


class Overrides:
    """A server's overrides in memory, for any thread. Each change is audited.

    A command changes them in the database, where the server's `refresh` finds that. `store` takes
    the writes of a change, and must not wait for another change.
    """

    def __init__(self, store: Callable[[Sequence[PendingWrite]], object]) -> None:
        self._store = store
        # Replaced whole, so that readers need no lock.
        self._all: dict[str, Override] = {}
        self._lock = threading.Lock()

    def load(self, connection: sqlite3.Connection) -> None:
        self._all = _read(connection)

    def refresh(self, database: Database, writer: DatabaseWriter) -> None:
        """Take what commands have stored. What waits to be written wins."""
        with self._lock:
            before, unwritten = self._all, writer.waiting(_KIND)
        with contextlib.suppress(StorageError), database.reading() as connection:
            stored = _read(connection) | unwritten
            with self._lock:
                if self._all is before:
                    self._all = {id: each for id, each in stored.items() if each}

    def by_hand(self, scene: str, now_s: float) -> Override | None:
        """Its start is not compared, so that a clock set back undoes nothing."""
        lasting = (o for o in self._all.values() if o.scene == scene and o.lasts_past(now_s))
        return next((each for each in lasting if each.kind != "muted"), None)

    def mutes(self, now_s: float, scene: str | None = None) -> list[Override]:
        """Those in force or planned, the earliest first. A scene's include those of all scenes."""
        mutes = (o for o in self._all.values() if o.kind == "muted" and o.lasts_past(now_s))
        chosen = (mute for mute in mutes if scene is None or mute.scene in ("", scene))
        return sorted(chosen, key=lambda mute: mute.start_s)

    def kinds_at(self, scene: str, time_s: float) -> set[OverrideKind]:
        """What was in force at a recent instant."""
        return {
            each.kind
            for each in self._all.values()
            if each.scene in ("", scene) and each.start_s <= time_s < each.over_s
        }

    def set_armed(self, scene: str, config: SceneConfig, armed: bool, who: str) -> None:
        """It holds until the scene's schedule next changes, or for good if there is none."""
        now_s, schedule = time.time(), config.schedule
        end_s = schedule.next_change_s(now_s) if schedule else None
        kind: OverrideKind = "armed" if armed else "disarmed"
        with self._lock:
            earlier = self.by_hand(scene, now_s)
            changed = [replace(earlier, cancelled_s=now_s)] if earlier else []
            detail = ""
            if armed != (schedule is None or schedule.is_armed(now_s)):
                changed.append(
                    Override(_new_id(), scene, kind, now_s, end_s, "", audit.storable(who))
                )
                detail = f"until {_utc(end_s)}" if end_s else "until it is armed"
            self._change(changed, audit.entry(who, kind, scene=scene, detail=detail))

    def plan_mute(
        self, scene: str, start_s: float | None, end_s: float, reason: str, who: str, id: str = ""
    ) -> Override:
        """An empty `scene` stands for all. A start that is unset or past is now."""
        now_s, reason = time.time(), " ".join(audit.storable(reason).split())
        start_s = max(start_s or now_s, now_s)
        if not 0 < len(reason) <= MAX_REASON_CHARACTERS or not reason.isprintable():
            raise InputError(f"Give the mute a reason of 1 to {MAX_REASON_CHARACTERS} characters.")
        if not start_s < end_s:
            raise InputError("A mute must end after it starts, and in the future. Check its times.")
        if end_s - start_s > MAX_MUTE_DAYS * 86_400:
            raise InputError(f"A mute lasts up to {MAX_MUTE_DAYS} days. For longer, disarm.")
        if start_s - now_s > MAX_AHEAD_DAYS * 86_400:
            raise InputError("A mute starts within two years. Check its start.")
        mute = Override(
            id or _new_id(), scene, "muted", start_s, end_s, reason, audit.storable(who)
        )
        with self._lock:
            if len(self.mutes(now_s)) >= MAX_MUTES:
                raise InputError(f"{MAX_MUTES} mutes are planned already. Remove one first.")
            self._change([mute], _entry(who, "planned a mute", mute))
        return mute

    def remove_mute(self, id: str, who: str) -> None:
        now_s = time.time()
        with self._lock:
            mute = next((each for each in self.mutes(now_s) if each.id == id), None)
            if mute is None:
                raise NotFoundError("There is no such mute. It may be over.")
            self._change([replace(mute, cancelled_s=now_s)], _entry(who, "removed a mute", mute))

    def _change(self, changed: Sequence[Override], entry: PendingWrite) -> None:
        now_s, updated = time.time(), self._all | {each.id: each for each in changed}
        ended = [each for each in updated.values() if not each.lasts_past(now_s)]
        ended.sort(key=lambda each: -each.over_s)
        forgotten = [
            each.id
            for place, each in enumerate(ended)
            if place >= _MAX_ENDED or each.over_s < now_s - _REMEMBERED_S
        ]
        self._all = {id: each for id, each in updated.items() if id not in forgotten}
        ids = [*(each.id for each in changed), *forgotten]
        self._store([*(_write(id, self._all.get(id)) for id in ids), entry])


def quiet_state(
    flags: Flags, overrides: Overrides, scene: str, config: SceneConfig, now_s: float
) -> QuietState:
    flag = flags.get("snooze", scene)
    # The lower bound keeps a clock that was set back from stretching a snooze.
    snooze = None
    if flag and flag.until_s - MAX_SNOOZE_S - 60 <= now_s < flag.until_s:
        snooze = Snooze(flag.until_s, flag.who, flag.time_s)
    schedule, by_hand = config.schedule, overrides.by_hand(scene, now_s)
    scheduled = schedule is None or schedule.is_armed(now_s)
    begun = (mute for mute in overrides.mutes(now_s, scene) if mute.start_s <= now_s)
    return QuietState(
        snooze,
        armed=by_hand.kind == "armed" if by_hand else scheduled,
        schedule_changes_s=schedule.next_change_s(now_s) if schedule else None,
        by_hand=by_hand,
        mute=max(begun, key=lambda mute: mute.end_s or math.inf, default=None),
    )


def past_quiet_reason(
    flags: Flags, overrides: Overrides, scene: str, config: SceneConfig, time_s: float
) -> QuietReason | None:
    """Why an event at an earlier instant would have notified nobody."""
    snoozes = flags.get("snooze", scene), flags.get("earlier_snooze", scene)
    if any(flag and flag.time_s <= time_s < flag.until_s for flag in snoozes):
        return "snoozed"
    kinds = overrides.kinds_at(scene, time_s)
    if "muted" in kinds:
        return "muted"
    scheduled = config.schedule is None or config.schedule.is_armed(time_s)
    return None if "armed" in kinds or (scheduled and "disarmed" not in kinds) else "disarmed"


def _read(connection: sqlite3.Connection) -> dict[str, Override]:
    """The newest first."""
    rows = connection.execute("SELECT * FROM overrides ORDER BY start_s DESC")
    return {row[0]: Override(*row) for row in rows}


def _write(id: str, override: Override | None) -> PendingWrite:
    def write(connection: sqlite3.Connection) -> None:
        connection.execute("DELETE FROM overrides WHERE id = ?", (id,))
        if override:
            connection.execute("INSERT INTO overrides VALUES (?,?,?,?,?,?,?,?)", astuple(override))

    return PendingWrite(_KIND, id, write, override)


def _entry(who: str, action: str, mute: Override) -> PendingWrite:
    span = f"{_utc(mute.start_s)} to {_utc(mute.end_s or mute.start_s)}"
    detail = f"{'' if mute.scene else 'all scenes, '}{span}: {mute.reason}"
    return audit.entry(who, action, scene=mute.scene, detail=detail)


def _new_id() -> str:
    return secrets.token_hex(4)


def _utc(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M} UTC"
