"""Events as rows: writing them, and finding them again."""

import json
import math
import secrets
import sqlite3
import time
import unicodedata
from collections.abc import Collection, Sequence
from typing import Any

from pydantic import TypeAdapter

from common.errors import DamagedDatabaseError, InputError
from fusion_server.domain.frames import Cause
from fusion_server.store.records import (
    EventFilter,
    EventPage,
    Evidence,
    Mark,
    Note,
    Stamp,
    StoredEvent,
)

_CAUSES = TypeAdapter(tuple[Cause, ...])
_EVIDENCE = TypeAdapter(tuple[Evidence, ...])
_VIEWS = "iif(quiet IS 'moment', causes || evidence, causes)"
"""A moment may have no cause, and then only its picture names its camera."""
_NOTES = TypeAdapter(tuple[Note, ...])

_PLAIN = ("id", "scene", "start_s", "raised_s", "end_s", "peak", "peak_s", "quiet", "gain")
_SWITCHES = ("closed", "interrupted", "found_late", "settled")
_NEWEST_FIRST = "ORDER BY raised_s DESC, id DESC"
_ALARMING = "acknowledged_s IS NULL AND quiet IS NULL"


def new_id(time_s: float) -> str:
    """The time in UTC, for readers, and a random part, so that servers need not agree."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(time_s))}-{secrets.token_hex(4)}"


def save(connection: sqlite3.Connection, event: StoredEvent) -> None:
    """Write what the server knows of an event. What operators added to it stays as it is."""
    values = {name: getattr(event, name) for name in (*_PLAIN, *_SWITCHES)} | {
        "detectors": json.dumps(event.detectors),
        "model_versions": json.dumps(dict(event.model_versions)),
        "causes": _CAUSES.dump_json(event.causes).decode(),
        **_evidence_columns(event.evidence),
    }
    updates = ", ".join(f"{name} = excluded.{name}" for name in values if name != "id")
    connection.execute(
        f"INSERT INTO events ({', '.join(values)}) VALUES ({', '.join('?' * len(values))}) "
        f"ON CONFLICT (id) DO UPDATE SET {updates}",
        tuple(values.values()),
    )


def set_mark(connection: sqlite3.Connection, event: str, mark: Mark | None) -> None:
    verdict, who, time_s = (mark.verdict, mark.who, mark.time_s) if mark else (None, None, None)
    update(connection, event, verdict=verdict, marked_by=who, marked_s=time_s)


def set_kept(connection: sqlite3.Connection, event: str, kept: Stamp | None) -> None:
    update(connection, event, kept_by=kept and kept.who, kept_s=kept and kept.time_s)


def set_notes(connection: sqlite3.Connection, event: str, notes: tuple[Note, ...]) -> None:
    update(connection, event, notes=_NOTES.dump_json(notes).decode())


def set_evidence(connection: sqlite3.Connection, event: str, files: tuple[Evidence, ...]) -> None:
    update(connection, event, **_evidence_columns(files))


def acknowledge(connection: sqlite3.Connection, events: Collection[str], stamp: Stamp) -> None:
    """An earlier acknowledgement is kept."""
    connection.executemany(
        "UPDATE events SET acknowledged_by = ?, acknowledged_s = ? "
        "WHERE id = ? AND acknowledged_s IS NULL",
        ((stamp.who, stamp.time_s, event) for event in events),
    )


def delete(connection: sqlite3.Connection, event: str) -> None:
    """Its trace goes with it. The audit trail keeps who wrote a note, but not the words."""
    connection.execute("DELETE FROM events WHERE id = ?", (event,))
    connection.execute(
        "UPDATE audit SET detail = '' WHERE event = ? AND event != '' AND action = 'noted'",
        (event,),
    )


def select(connection: sqlite3.Connection, clause: str, *values: object) -> list[StoredEvent]:
    rows = connection.execute(f"SELECT * FROM events {clause}", values).fetchall()
    try:
        return [_event(row) for row in rows]
    except (ValueError, TypeError):
        raise DamagedDatabaseError("A stored event cannot be read.") from None


def one(connection: sqlite3.Connection, event: str) -> StoredEvent | None:
    found = select(connection, "WHERE id = ?", event) if event.isascii() else []
    return found[0] if found else None


def page(
    connection: sqlite3.Connection, wanted: EventFilter, cursor: str | None, limit: int
) -> EventPage:
    """A cursor is a place in the order, so a page costs the same at any depth."""
    where, values = where_of(connection, wanted)
    if cursor:
        where += " AND (raised_s, id) < (?, ?)"
        values += _place(cursor)
    events = select(connection, f"WHERE {where} {_NEWEST_FIRST} LIMIT ?", *values, limit + 1)
    if len(events) <= limit:
        return EventPage(tuple(events), None)
    last = events[limit - 1]
    return EventPage(tuple(events[:limit]), f"{last.raised_s!r}_{last.id}")


def count(connection: sqlite3.Connection, wanted: EventFilter) -> int:
    where, values = where_of(connection, wanted)
    row = connection.execute(f"SELECT count(*) FROM events WHERE {where}", values).fetchone()
    return int(row[0])


def alarming(
    connection: sqlite3.Connection,
    but: Collection[str],
    limit: int,
    scenes: Collection[str] | None = None,
) -> tuple[int, list[StoredEvent]]:
    """How many events are neither quiet nor acknowledged, and the newest of them."""
    where = f"WHERE {_ALARMING} AND id NOT IN (SELECT value FROM json_each(?))"
    values = [json.dumps(list(but))]
    if scenes is not None:
        # The plus keeps SQLite on the small index of alarms.
        where += " AND +scene IN (SELECT value FROM json_each(?))"
        values.append(json.dumps(list(scenes)))
    total = connection.execute(f"SELECT count(*) FROM events {where}", values).fetchone()[0]
    return total, select(connection, f"{where} {_NEWEST_FIRST} LIMIT ?", *values, limit)


def alarming_ids(connection: sqlite3.Connection, until_s: float, scene: str | None) -> list[str]:
    where = f"WHERE {_ALARMING} AND raised_s <= ?1 AND (?2 IS NULL OR scene = ?2)"
    return [id for (id,) in connection.execute(f"SELECT id FROM events {where}", (until_s, scene))]


def update(connection: sqlite3.Connection, event: str, **columns: object) -> None:
    settings = ", ".join(f"{name} = ?" for name in columns)
    connection.execute(f"UPDATE events SET {settings} WHERE id = ?", (*columns.values(), event))


def _evidence_columns(files: tuple[Evidence, ...]) -> dict[str, object]:
    return {
        "evidence": _EVIDENCE.dump_json(files).decode(),
        "evidence_bytes": sum(file.size for file in files if file.state == "ready"),
    }


def where_of(
    connection: sqlite3.Connection, wanted: EventFilter, views: str = _VIEWS
) -> tuple[str, list[object]]:
    """The condition that a filter stands for, and its values. Every search goes through here.

    `views` is the SQL for the JSON text that names a row's cameras.
    """
    if wanted.note:
        connection.create_function("has_words", 2, _has_words, deterministic=True)
    comparisons: dict[str, object] = {
        "scene = ?": wanted.scene,
        "scene IN (SELECT value FROM json_each(?))": (
            None if wanted.scenes is None else json.dumps(wanted.scenes)
        ),
        "(quiet IS NOT 'moment') = ?": wanted.raised,
        # Causes are stored without spaces, and parsing them would take ten times as long.
        f"instr({views}, '\"view\":' || ?)": wanted.camera and json.dumps(wanted.camera),
        "instr(causes, '\"reason\":' || ?)": wanted.reason and json.dumps(wanted.reason),
        "notes != '[]' AND has_words(notes, ?)": wanted.note or None,
        "raised_s >= ?": wanted.since_s,
        "raised_s < ?": wanted.until_s,
        "peak >= ?": wanted.min_peak,
        "instr(detectors, ?)": wanted.detector and json.dumps(wanted.detector),
        "verdict = ?": None if wanted.verdict in ("marked", "unmarked") else wanted.verdict,
    }
    presences = {
        "verdict": wanted.verdict and wanted.verdict != "unmarked",
        "acknowledged_s": wanted.acknowledged,
        "kept_s": wanted.kept,
        "quiet": wanted.quiet,
    }
    given = {term: value for term, value in comparisons.items() if value is not None}
    terms = [
        f"{column} IS {'NOT NULL' if present else 'NULL'}"
        for column, present in presences.items()
        if present is not None
    ]
    terms += [wanted.hours.condition("raised_s")] if wanted.hours else []
    return " AND ".join(["1", *given, *terms]), list(given.values())


def _has_words(notes: str, words: str) -> bool:
    text = _folded(" ".join(note["text"] for note in json.loads(notes)))
    return all(word in text for word in _folded(words).split())


def _folded(text: str) -> str:
    """Without case or accents, so that `cafe` finds `Café`."""
    parts = unicodedata.normalize("NFKD", text.casefold())
    return "".join(part for part in parts if not unicodedata.combining(part))


def _place(cursor: str) -> Sequence[object]:
    time_text, _, event = cursor.partition("_")
    try:
        if event and cursor.isascii() and math.isfinite(float(time_text)):
            return float(time_text), event
    except ValueError:
        pass
    raise InputError("That is no cursor of this list. Start again from the first page.")


def _event(row: Any) -> StoredEvent:
    switches: dict[str, Any] = {name: bool(row[name]) for name in _SWITCHES}
    return StoredEvent(
        **{name: row[name] for name in _PLAIN},
        **switches,
        causes=_CAUSES.validate_json(row["causes"]),
        detectors=tuple(json.loads(row["detectors"])),
        model_versions=json.loads(row["model_versions"]),
        evidence=_EVIDENCE.validate_json(row["evidence"]),
        mark=row["verdict"] and Mark(row["verdict"], row["marked_by"], row["marked_s"]),
        acknowledged=_stamp(row["acknowledged_by"], row["acknowledged_s"]),
        kept=_stamp(row["kept_by"], row["kept_s"]),
        notes=_NOTES.validate_json(row["notes"]),
    )


def _stamp(who: str, time_s: float | None) -> Stamp | None:
    return None if time_s is None else Stamp(who, time_s)
