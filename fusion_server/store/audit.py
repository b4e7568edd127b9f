"""The audit trail: who did what, and when."""

import time
from contextlib import closing
from pathlib import Path

from fusion_server.store.database import Database
from fusion_server.store.writer import PendingWrite

_MAX_NAME = 200
_MAX_DETAIL = 2000


def entry(
    who: str, action: str, *, scene: str = "", event: str = "", detail: str = ""
) -> PendingWrite:
    names = [storable(text[:_MAX_NAME]) for text in (who, action, scene, event)]
    values = time.time(), *names, storable(detail[:_MAX_DETAIL])
    statement = "INSERT INTO audit (time_s, who, action, scene, event, detail) VALUES (?,?,?,?,?,?)"
    return PendingWrite("audit", object(), lambda connection: connection.execute(statement, values))


def record(server_state: Path, who: str, action: str, *, scene: str = "", detail: str = "") -> None:
    """Add an entry from a command, whether or not the server runs. Raises StorageError."""
    server_state.mkdir(parents=True, exist_ok=True)
    with closing(Database(server_state)) as database, database.writing() as connection:
        entry(who, action, scene=scene, detail=detail).write(connection)


def storable(text: str) -> str:
    """JSON and file names can carry halves of surrogate pairs, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()
