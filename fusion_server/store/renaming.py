"""Giving a scene or a camera another name in a stopped server's events, evidence and gaps.

Each function may be run again after a crash.
"""

import contextlib
import json
from pathlib import Path

from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.gaps import DELIVERED

_TABLES_WITH = """SELECT t.name FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
    WHERE t.type = 'table' AND c.name = ?"""


def rename_scene(server_state: Path, old: str, new: str) -> None:
    for prefix in ("", DELIVERED):
        _move(*(server_state / "checkpoints" / (prefix + name) for name in (old, new)))
    with contextlib.closing(Database(server_state)) as database, database.writing() as connection:
        connection.execute(
            "UPDATE outbox SET subject = ?2 WHERE scene = ?1 AND subject = ?1", (old, new)
        )
        for (table,) in connection.execute(_TABLES_WITH, ("scene",)).fetchall():
            connection.execute(f"UPDATE {table} SET scene = ?2 WHERE scene = ?1", (old, new))


def rename_camera(server_state: Path, scene: str, old: str, new: str) -> None:
    files, quoted = EvidenceFiles(server_state), (json.dumps(old), json.dumps(new))
    # These columns are JSON without spaces, in which a quote inside a text is escaped.
    views = scene, *(f'"view":{name}' for name in quoted)
    with contextlib.closing(Database(server_state)) as database, database.writing() as connection:
        for (id,) in connection.execute(
            "SELECT id FROM events WHERE scene = ?1 AND instr(evidence, ?2) "
            "UNION SELECT id FROM moments WHERE scene = ?1 AND camera = ?3",
            (scene, views[1], old),
        ).fetchall():
            for suffix in (".jpg", ".mp4"):
                _move(*(files.folder_of(id) / (name + suffix) for name in (old, new)))
        for table, column in ("events", "causes"), ("events", "evidence"), ("moments", "causes"):
            connection.execute(
                f"UPDATE {table} SET {column} = replace({column}, ?2, ?3) "
                f"WHERE scene = ?1 AND instr({column}, ?2)",
                views,
            )
        connection.execute(
            "UPDATE traces SET views = replace(views, ?2, ?3) "
            "WHERE event IN (SELECT id FROM events WHERE scene = ?1) AND instr(views, ?2)",
            (scene, *quoted),
        )
        for (table,) in connection.execute(_TABLES_WITH, ("camera",)).fetchall():
            connection.execute(
                f"UPDATE {table} SET camera = ?3 WHERE scene = ?1 AND camera = ?2",
                (scene, old, new),
            )


def _move(source: Path, target: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        source.replace(target)
