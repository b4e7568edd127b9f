"""Opening SQLite files: migrations, transactions, and errors that name a remedy."""

import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from common.errors import DamagedDatabaseError, InputError, StorageError
from common.runtime.files import PARTIAL_SUFFIX

WAIT_S = 5.0
SIDE_FILES = ("-wal", "-shm", "-journal")
_STATEMENT_ERRORS = sqlite3.IntegrityError, sqlite3.ProgrammingError, sqlite3.DataError

Migration = Sequence[str | Callable[[sqlite3.Connection], object]]


@dataclass(frozen=True, slots=True)
class SqliteFile:
    """One database file, readable by its owner alone. It holds no connection itself.

    The file's version is the number of `migrations` that it has taken.
    """

    path: Path
    migrations: Sequence[Migration]
    write_ahead: bool
    remedy: str
    """What to do about damage, as a sentence."""

    def create(self) -> None:
        """Make the file unless it exists. It appears whole, so an empty file is always damage."""
        if self.path.exists():
            return
        with self.draft() as draft:
            try:
                os.link(draft, self.path)
            except OSError:
                # Another process was first, or the file system has no hard links.
                if not self.path.exists():
                    draft.replace(self.path)

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A new database beside the file. It is deleted unless the block moves it."""
        draft = self.path.with_name(f".{self.path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(mode=0o600, exist_ok=False)
        try:
            with closing(_open(draft, "mode=rw")) as connection:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                self._migrate(connection)
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    def connect(self) -> sqlite3.Connection:
        """Open the file and bring it up to date. Call it inside `explaining`."""
        connection = _open(self.path, "mode=rw")
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA foreign_keys = ON")
            # Some builds of SQLite would leave deleted rows readable in the file.
            connection.execute("PRAGMA secure_delete = ON")
            if (version := self._version(connection)) == 0:
                raise self.damaged()
            if version < len(self.migrations):
                self._migrate(connection)
            if self.write_ahead:
                connection.execute("PRAGMA journal_size_limit = 8000000")
                connection.execute("PRAGMA journal_mode = WAL")
        except BaseException:
            connection.close()
            raise
        return connection

    def verify(self, connection: sqlite3.Connection) -> None:
        """Read every page. Call it inside `explaining`."""
        if connection.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise self.damaged()

    def damaged(self) -> DamagedDatabaseError:
        return DamagedDatabaseError(f"{self.path} is damaged. {self.remedy}")

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Raise whatever is wrong with the disk or the file as StorageError."""
        try:
            yield
        except UnicodeDecodeError:  # SQLite's message quoted a damaged schema.
            raise self.damaged() from None
        except (sqlite3.DatabaseError, OSError) as error:
            if isinstance(error, _STATEMENT_ERRORS):
                raise
            if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self.damaged() from None
            if _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
                raise StorageError(
                    f"Another program holds a lock on {self.path}. Close it."
                ) from None
            cause = error.strerror if isinstance(error, OSError) else error
            raise StorageError(
                f"Cannot use {self.path}: {cause}. Free some space, or check the disk and the "
                "file's owner."
            ) from None

    def _version(self, connection: sqlite3.Connection) -> int:
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > len(self.migrations):
            raise InputError(f"{self.path} was written by a newer viewfuse. Upgrade viewfuse.")
        return version

    def _migrate(self, connection: sqlite3.Connection) -> None:
        with transaction(connection):
            for migration in self.migrations[self._version(connection) :]:
                for step in migration:
                    if isinstance(step, str):
                        connection.execute(step)
                    else:
                        step(connection)
            connection.execute(f"PRAGMA user_version = {len(self.migrations)}")


def open_read_only(path: Path) -> sqlite3.Connection:
    """For a full or read-only disk, which cannot take the index of a write-ahead log."""
    logged = False
    with suppress(FileNotFoundError):
        logged = Path(f"{path}-wal").stat().st_size > 0
    return _open(path, "mode=ro" if logged else "immutable=1")


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def is_storage_failure(error: BaseException) -> bool:
    """Whether the disk or the file is at fault, and not the statement or its values."""
    if isinstance(error, _STATEMENT_ERRORS) or _code(error) == sqlite3.SQLITE_ERROR:
        return False
    return isinstance(error, sqlite3.DatabaseError | OSError | StorageError)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _open(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.absolute().as_uri()}?{options}",
        timeout=WAIT_S,
        uri=True,
        isolation_level=None,
        check_same_thread=False,
    )
