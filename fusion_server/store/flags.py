"""Small facts about scenes that outlast a restart, and are read from memory."""

import sqlite3
import threading
from dataclasses import astuple, dataclass
from typing import Literal

from fusion_server.store.writer import PendingWrite

FlagKind = Literal[
    "snooze",
    "earlier_snooze",
    "blind_alarm",
    "blind_earlier",
    "blind_acknowledged",
    "blind_told",
    "degraded_told",
    "scraped",
]


@dataclass(frozen=True, slots=True)
class Flag:
    who: str
    time_s: float
    until_s: float = 0.0


class Flags:
    """For any thread. A flag holds at once; the caller submits the change that stores it."""

    def __init__(self) -> None:
        self._flags: dict[tuple[FlagKind, str], Flag | None] = {}
        self._lock = threading.Lock()

    def load(self, connection: sqlite3.Connection) -> None:
        """What was set or cleared since the start wins over what was stored."""
        rows = connection.execute("SELECT kind, scene, who, time_s, until_s FROM flags").fetchall()
        with self._lock:
            for kind, scene, *values in rows:
                self._flags.setdefault((kind, scene), Flag(*values))

    def get(self, kind: FlagKind, scene: str = "") -> Flag | None:
        return self._flags.get((kind, scene))

    def put(self, kind: FlagKind, scene: str, flag: Flag | None) -> PendingWrite:
        with self._lock:
            self._flags[kind, scene] = flag

        def write(connection: sqlite3.Connection) -> None:
            # Read anew, so that two threads cannot store their flags in the wrong order.
            connection.execute("DELETE FROM flags WHERE kind = ? AND scene = ?", (kind, scene))
            if latest := self.get(kind, scene):
                values = kind, scene, *astuple(latest)
                connection.execute("INSERT INTO flags VALUES (?, ?, ?, ?, ?)", values)

        return PendingWrite("flag", (kind, scene), write)
