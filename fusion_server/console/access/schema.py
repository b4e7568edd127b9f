"""The file `logins.sqlite`: its tables, and connections to it."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from common.errors import StorageError
from common.runtime.sqlite import Migration, SqliteFile, transaction

FILE_NAME = "logins.sqlite"

# A migration is never edited once it is released: a change is a new one at the end.
_MIGRATIONS: tuple[Migration, ...] = (
    (
        "CREATE TABLE server (secret BLOB NOT NULL)",
        """CREATE TABLE users (
            key TEXT PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL, password TEXT,
            created_s REAL NOT NULL, last_login_s REAL)""",
        """CREATE TABLE passes (
            digest BLOB PRIMARY KEY, kind TEXT NOT NULL, expires_s REAL NOT NULL,
            user TEXT NOT NULL REFERENCES users ON DELETE CASCADE)""",
        """CREATE TABLE tokens (
            key TEXT PRIMARY KEY, name TEXT NOT NULL, role TEXT NOT NULL,
            digest BLOB NOT NULL UNIQUE, created_s REAL NOT NULL, created_by TEXT NOT NULL,
            expires_s REAL)""",
        lambda db: db.execute("INSERT INTO server VALUES (?)", [secrets.token_bytes(32)]),
    ),
)
_REMEDY = "Restore it from a backup, or delete it and add the users again."


def logins_file(path: Path) -> SqliteFile:
    # No write-ahead log, so that the file is whole by itself and can be read on a full disk.
    return SqliteFile(path, _MIGRATIONS, write_ahead=False, remedy=_REMEDY)


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection for each use, so that a command's change, or a restored file, holds at once."""
    file = logins_file(path)
    with file.explaining():
        if not path.exists():
            raise StorageError(f"{path} is missing. Restore it, or add the users again.")
        with closing(file.connect()) as database:
            yield database


@contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    with reading(path) as database, transaction(database):
        yield database
