"""Scene flags that survive a restart, such as snoozes."""

import sqlite3
import threading
from dataclasses import astuple, dataclass
from typing import Literal

from fusion_server.store.writer import PendingWrite

MAX_SNOOZE_S = 24 * 3600.0

FlagKind = Literal[
    "snooze",
    "earlier_snooze",
    "blind_alarm",
    "blind_earlier",
    "blind_acknowledged",
    "blind_told",
    "degraded_told",
    "scraped",
    "reported",
]


@dataclass(frozen=True, slots=True)
class Flag:
    """A flag's value: who set it or its cause, and its span of time."""

    who: str
    time_s: float
    until_s: float = 0.0


class Flags:
    """The flags in memory, for any thread. The caller submits the change that `put` returns."""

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
