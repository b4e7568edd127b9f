"""Moments: the peaks of a scene's score that raised no event, and which of them are kept.

A moment is read as a `StoredEvent` whose `quiet` is `moment`, with one picture. Its `peak` is the
highest score that was held for as long as an event needs. Once an operator marks, notes or keeps a
moment, it moves to the table of events under the same id.
"""

import json
import sqlite3
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from common.errors import DamagedDatabaseError
from fusion_server.domain.frames import Cause
from fusion_server.store.records import Evidence, StoredEvent

NOTABLE = 0.5
"""More of the moments from this score on are kept, since a higher sensitivity would raise them."""
SHARE = 0.1
"""Of the store's size, the most that moments and their pictures take."""
MARGIN_S = 2.0
"""A moment stands for the time from this long before its peak to this long after it."""

_DAY_S = 86_400
_ROW_BYTES = 500
_CAUSES = TypeAdapter(tuple[Cause, ...])


class Quota(NamedTuple):
    """How many of the highest moments of each period stay, once they have reached an age."""

    age_s: float
    period_s: int
    ordinary: int
    notable: int

    def admits(self, peak: float, higher: int) -> bool:
        return higher < (self.notable if peak >= NOTABLE else self.ordinary)


QUOTAS = (
    Quota(0, 600, 3, 6),
    Quota(2 * _DAY_S, 3600, 3, 10),
    Quota(8 * _DAY_S, 3600, 1, 1),
    Quota(31 * _DAY_S, 6 * 3600, 1, 1),
)


def save(connection: sqlite3.Connection, moment: StoredEvent) -> None:
    (picture,) = moment.evidence
    connection.execute(
        "INSERT OR REPLACE INTO moments VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(moment.id, moment.scene, picture.view, moment.peak_s, moment.peak, moment.gain),
            json.dumps(moment.detectors),
            json.dumps(dict(moment.model_versions)),
            _CAUSES.dump_json(moment.causes).decode(),
            *(picture.state, picture.note, picture.size),
        ),
    )


def select(connection: sqlite3.Connection, clause: str, *values: object) -> list[StoredEvent]:
    rows = connection.execute(f"SELECT * FROM moments {clause}", values).fetchall()
    return [_moment(row) for row in rows]


def one(connection: sqlite3.Connection, id: str) -> StoredEvent | None:
    found = select(connection, "WHERE id = ?", id) if id.isascii() else []
    return found[0] if found else None


def delete(connection: sqlite3.Connection, id: str) -> None:
    connection.execute("DELETE FROM moments WHERE id = ?", (id,))


def expire_picture(connection: sqlite3.Connection, id: str, note: str) -> None:
    connection.execute(
        "UPDATE moments SET picture = 'expired', picture_note = ?, picture_bytes = 0 WHERE id = ?",
        (note, id),
    )


def scenes(connection: sqlite3.Connection) -> list[str]:
    return [scene for (scene,) in connection.execute("SELECT DISTINCT scene FROM moments")]


def lowest_with_pictures(connection: sqlite3.Connection, limit: int) -> list[tuple[str, int]]:
    """Their ids, and the sizes of their pictures."""
    query = "SELECT id, picture_bytes FROM moments WHERE picture_bytes > 0 ORDER BY peak LIMIT ?"
    return [(id, size) for id, size in connection.execute(query, (limit,))]


def picture_bytes(connection: sqlite3.Connection) -> int:
    query = "SELECT total(picture_bytes) FROM moments WHERE picture_bytes > 0"
    return int(connection.execute(query).fetchone()[0])


def surplus(
    connection: sqlite3.Connection,
    scene: str,
    instant_aged: Callable[[float], float],
    ages_s: tuple[float, float],
    budget_bytes: float,
) -> tuple[list[str], list[str]]:
    """The ids of a scene's moments that should go, and of those whose picture should.

    `ages_s` are the ages at which moments and pictures go. Rows get half of the budget at most,
    and in both the highest scores come first.
    """
    quotas = [(instant_aged(quota.age_s), quota) for quota in QUOTAS[:0:-1]]
    rows_from_s, pictures_from_s = map(instant_aged, ages_s)
    query = "SELECT id, raised_s, peak, picture_bytes FROM moments WHERE scene = ? ORDER BY 3 DESC"
    higher: Counter[tuple[Quota, float]] = Counter()
    gone, pictures, rows_bytes = [], [], 0
    for id, time_s, peak, size in connection.execute(query, (scene,)).fetchall():
        quota = next((quota for from_s, quota in quotas if time_s < from_s), QUOTAS[0])
        period = quota, time_s // quota.period_s
        fits = rows_bytes + _ROW_BYTES <= budget_bytes / 2
        if fits and time_s >= rows_from_s and quota.admits(peak, higher[period]):
            higher[period] += 1
            rows_bytes += _ROW_BYTES
            pictures += [(id, time_s, size)] if size else []
        else:
            gone.append(id)
    expired, room_bytes = [], budget_bytes - rows_bytes
    for id, time_s, size in pictures:
        if time_s >= pictures_from_s and size <= room_bytes:
            room_bytes -= size
        else:
            expired.append(id)
    return gone, expired


def moment_at(time_s: float, picture: Evidence, **fields: Any) -> StoredEvent:
    return StoredEvent(
        start_s=time_s - MARGIN_S,
        raised_s=time_s,
        end_s=time_s + MARGIN_S,
        peak_s=time_s,
        closed=True,
        settled=True,
        quiet="moment",
        evidence=(picture,),
        **fields,
    )


def _moment(row: Any) -> StoredEvent:
    time_s, size, note = row["raised_s"], row["picture_bytes"], row["picture_note"]
    try:
        return moment_at(
            time_s,
            Evidence(row["camera"], "picture", row["picture"], time_s, time_s, size, note),
            id=row["id"],
            scene=row["scene"],
            peak=row["peak"],
            gain=row["gain"],
            causes=_CAUSES.validate_json(row["causes"]),
            detectors=tuple(json.loads(row["detectors"])),
            model_versions=json.loads(row["model_versions"]),
        )
    except (ValueError, TypeError):
        raise DamagedDatabaseError("A stored moment cannot be read.") from None
