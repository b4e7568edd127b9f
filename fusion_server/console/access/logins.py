"""One server's users, sessions, one-time links and API tokens. `logins.sqlite` holds hashes."""

import contextlib
import hashlib
import json
import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal

from common.config.folder import Site, load_config
from common.errors import InputError, StorageError, ViewfuseError
from common.runtime.sqlite import Migration, SqliteFile, transaction
from fusion_server.console.access.users import (
    FIRST_PASSWORD_FILE,
    FIRST_USER,
    TOKEN_PREFIX,
    Caller,
    Role,
    SceneLimit,
    Token,
    User,
    checked_name,
    hash_password,
    matches,
    name_key,
    random_password,
)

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
    # A JSON list of names, or null for all scenes.
    ("ALTER TABLE users ADD COLUMN scenes TEXT", "ALTER TABLE tokens ADD COLUMN scenes TEXT"),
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


log = logging.getLogger(__name__)

SHIFT_S = 14 * 3600
"""A twelve-hour shift, with time for both handovers."""
MAX_USERS = 1000
MAX_TOKENS = 1000
MAX_PASSES = 50
"""A user's sessions, and also their unused links. One more ends the oldest."""
_MAX_UNSTORED_SESSIONS = 5000

_PassKind = Literal["session", "link"]
_Account = tuple[str, str | None, float]
"""A user's key, password hash and time of creation. A session ends when any of them changes."""


class NoSuchLoginError(InputError):
    """The error for a user or token that does not exist."""


def new_token() -> str:
    # The prefix lets a scanner for leaked secrets know one.
    return f"vft_{secrets.token_urlsafe(32)}"


class LoginStore:
    """The login store. Any thread and any process may use it, also while the server runs.

    While the disk takes no writes, new sessions and ended ones are held in memory. Unless
    `strict`, an unreadable store is a `fault` and not an error, and it admits nobody.
    """

    def __init__(
        self,
        site: Site,
        server: str,
        clock: Callable[[], float] = time.time,
        *,
        strict: bool = True,
    ) -> None:
        self.server = server
        self.path = site.server_state(server) / FILE_NAME
        self.fault = ""
        """Why nobody can log in, as of the latest `check`."""
        self.secret = secrets.token_bytes(32)
        self._first_password = site.secret_path(FIRST_PASSWORD_FILE)
        self._clock = clock
        self._unstored: dict[bytes, tuple[_Account, float]] = {}
        """Sessions that could not be written, each with its account and its end."""
        self._ended: set[bytes] = set()
        """Sessions and links that could not be deleted."""
        self._lock = threading.RLock()
        file = logins_file(self.path)
        try:
            with file.explaining():
                site.state.mkdir(mode=0o700, exist_ok=True)
                file.create()
            self.secret = self._verify()
        except ViewfuseError as error:
            if strict:
                raise
            self._note_fault(error)

    def check(self) -> None:
        """Bring `fault` up to date, and delete the sessions and links that ended meanwhile."""
        try:
            self._verify()
        except ViewfuseError as error:
            self._note_fault(error)
            return
        self.fault = ""
        for digest in list(self._ended):
            self._end(digest)

    def users(self) -> list[User]:
        with reading(self.path) as db:
            return _users(db, "ORDER BY key")

    def user(self, name: str) -> User | None:
        with reading(self.path) as db:
            return next(iter(_users(db, "WHERE key = ?", name_key(name))), None)

    def add_user(
        self, name: str, role: Role, password_hash: str | None, scenes: SceneLimit = None
    ) -> User:
        name = checked_name(name)
        with writing(self.path) as db:
            if _users(db, "WHERE key = ?", name_key(name)):
                raise InputError(f'There is a user "{name}" already. Choose another name.')
            if db.execute("SELECT count(*) FROM users").fetchone()[0] >= MAX_USERS:
                raise InputError(f"A server has at most {MAX_USERS} users. Remove one first.")
            row = name_key(name), name, role, password_hash, self._clock(), _stored(role, scenes)
            db.execute("INSERT INTO users VALUES (?, ?, ?, ?, ?, NULL, ?)", row)
            return _existing(db, name)

    def check_another_admin(self, name: str) -> None:
        """Raises if this user is the only administrator."""
        with reading(self.path) as db:
            _keep_an_admin(db, _existing(db, name))

    def remove_user(self, name: str) -> None:
        with writing(self.path) as db:
            _keep_an_admin(db, _existing(db, name))
            db.execute("DELETE FROM users WHERE key = ?", [name_key(name)])
        self._delete_first_password(name)

    def set_role(self, name: str, role: Role) -> User:
        """An operator who becomes an administrator is no longer limited to scenes."""
        with writing(self.path) as db:
            if role is Role.ADMIN:
                db.execute("UPDATE users SET scenes = NULL WHERE key = ?", [name_key(name)])
            else:
                _keep_an_admin(db, _existing(db, name))
            db.execute("UPDATE users SET role = ? WHERE key = ?", [role, name_key(name)])
            return _existing(db, name)

    def limit_user(self, name: str, scenes: SceneLimit) -> User:
        with writing(self.path) as db:
            limit = _stored(_existing(db, name).role, scenes)
            db.execute("UPDATE users SET scenes = ? WHERE key = ?", [limit, name_key(name)])
            return _existing(db, name)

    def limit_token(self, name: str, scenes: SceneLimit) -> Token:
        with writing(self.path) as db:
            limit = _stored(_existing_token(db, name).role, scenes)
            db.execute("UPDATE tokens SET scenes = ? WHERE key = ?", [limit, name_key(name)])
            return _existing_token(db, name)

    def rename_scene(self, old: str, new: str) -> None:
        """Limits follow the scene. It may be repeated, as after a crash."""
        self._replace_scene(old, {new})

    def forget_scene(self, name: str) -> None:
        """So that nobody gains a later scene of the same name. A limit may be left empty."""
        self._replace_scene(name, set())

    def _replace_scene(self, old: str, new: set[str]) -> None:
        with writing(self.path) as db:
            for table in ("users", "tokens"):
                query = f"SELECT key, scenes FROM {table} WHERE scenes NOT NULL"
                for key, stored in db.execute(query).fetchall():
                    if old in (had := set(json.loads(stored))):
                        values = json.dumps(sorted((had - {old}) | new)), key
                        db.execute(f"UPDATE {table} SET scenes = ? WHERE key = ?", values)

    def set_password(self, name: str, password_hash: str, *, keep_session: str = "") -> None:
        """Ends the user's links and other sessions: the old password may have been stolen."""
        with writing(self.path) as db:
            key = name_key(_existing(db, name).name)
            db.execute("UPDATE users SET password = ? WHERE key = ?", [password_hash, key])
            db.execute(
                "DELETE FROM passes WHERE user = ? AND digest != ?", [key, _digest(keep_session)]
            )
        self._delete_first_password(name)

    def password_matches(self, name: str, password: str) -> bool:
        with reading(self.path) as db:
            query = "SELECT password FROM users WHERE key = ?"
            row = db.execute(query, [name_key(name)]).fetchone()
        return matches(password, row[0] if row else None)

    def start_session(self, name: str) -> str:
        """For a user who gave the right password."""
        session = self._start_session(name)
        self._delete_first_password(name)
        return session

    def end_session(self, session: str) -> None:
        with self._lock:
            if not self._unstored.pop(_digest(session), None) and self.caller_of_session(session):
                self._end(_digest(session))

    def caller_of_session(self, session: str) -> Caller | None:
        with reading(self.path) as db:
            if unstored := self._unstored.get(_digest(session)):
                account, expires_s = unstored
                users = _users(db, "WHERE key = ? AND password IS ? AND created_s = ?", *account)
                if users and expires_s > self._clock():
                    return Caller(users[0].name, users[0].role, expires_s, users[0].scenes)
            return self._holder(db, session, "session")

    def extend_session(self, session: str) -> None:
        """Let a session that has not ended last a whole shift from now."""
        with writing(self.path) as db:
            db.execute(
                "UPDATE passes SET expires_s = ?1 + ?2 "
                "WHERE digest = ?3 AND kind = 'session' AND expires_s > ?1",
                [self._clock(), SHIFT_S, _digest(session)],
            )

    def make_link(self, name: str, valid_s: float) -> str:
        """A code that logs this user in, once."""
        with writing(self.path) as db:
            return self._issue(db, name, "link", valid_s)

    def redeem_link(self, code: str) -> str | None:
        """The session that a code starts, if it is still good."""
        with self._lock:
            with reading(self.path) as db:
                holder = self._holder(db, code, "link")
            if holder is None or not self._end(_digest(code)):
                return None
        return self._start_session(holder.name)

    def tokens(self) -> list[Token]:
        with reading(self.path) as db:
            return _tokens(db, "ORDER BY key")

    def add_token(
        self,
        secret: str,
        name: str,
        role: Role,
        by: str,
        days: int | None,
        scenes: SceneLimit = None,
    ) -> Token:
        now_s = self._clock()
        expires_s = now_s + days * 86400 if days else None
        token = Token(checked_name(name), role, now_s, by, expires_s, scenes)
        with writing(self.path) as db:
            if db.execute("SELECT 1 FROM tokens WHERE key = ?", [name_key(name)]).fetchone():
                raise InputError(f'There is a token "{token.name}" already. Choose another name.')
            if db.execute("SELECT count(*) FROM tokens").fetchone()[0] >= MAX_TOKENS:
                raise InputError(f"A server has at most {MAX_TOKENS} tokens. Revoke one first.")
            row = name_key(name), token.name, role, _digest(secret), now_s, by, expires_s
            db.execute(
                "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*row, _stored(role, scenes))
            )
        return token

    def revoke_token(self, name: str) -> None:
        with writing(self.path) as db:
            _existing_token(db, name)
            db.execute("DELETE FROM tokens WHERE key = ?", [name_key(name)])

    def caller_of_token(self, secret: str) -> Caller | None:
        with reading(self.path) as db:
            row = db.execute(
                "SELECT name, role, expires_s, scenes FROM tokens "
                "WHERE digest = ? AND (expires_s IS NULL OR expires_s > ?)",
                [_digest(secret), self._clock()],
            ).fetchone()
        return Caller(TOKEN_PREFIX + row[0], Role(row[1]), row[2], _limit(row[3])) if row else None

    def _verify(self) -> bytes:
        """Read the whole file. Returns the server's secret."""
        file = logins_file(self.path)
        with reading(self.path) as db:
            file.verify(db)
            row = db.execute("SELECT secret FROM server").fetchone()
            roles = {role for (role,) in db.execute("SELECT role FROM users")}
        if not (row and isinstance(row[0], bytes) and roles <= set(Role)):
            raise file.damaged()
        return row[0]

    def _note_fault(self, error: ViewfuseError) -> None:
        fault = f"Logins to the console do not work; scoring and notices go on. {error}"
        if fault != self.fault:
            log.error("%s", fault)
        self.fault = fault

    def _delete_first_password(self, name: str) -> None:
        """The file from `init` is needed only until its password is used or replaced."""
        if name_key(name) == FIRST_USER:
            with contextlib.suppress(OSError):
                self._first_password.unlink()

    def _start_session(self, name: str) -> str:
        key = name_key(name)
        with contextlib.suppress(StorageError), writing(self.path) as db:
            db.execute("UPDATE users SET last_login_s = ? WHERE key = ?", [self._clock(), key])
            return self._issue(db, name, "session", SHIFT_S)
        with reading(self.path) as db:
            _existing(db, name)
            query = "SELECT key, password, created_s FROM users WHERE key = ?"
            account: _Account = db.execute(query, [key]).fetchone()
        session = secrets.token_hex(20)
        with self._lock:
            self._unstored[_digest(session)] = account, self._clock() + SHIFT_S
            if len(self._unstored) > _MAX_UNSTORED_SESSIONS:
                del self._unstored[next(iter(self._unstored))]
        return session

    def _end(self, digest: bytes) -> bool:
        """End a stored session or link. False if another process ended it first."""
        try:
            with writing(self.path) as db:
                found = db.execute("DELETE FROM passes WHERE digest = ?", [digest]).rowcount
        except StorageError:
            self._ended.add(digest)
            return True
        self._ended.discard(digest)
        return bool(found)

    def _issue(self, db: sqlite3.Connection, name: str, kind: _PassKind, valid_s: float) -> str:
        key, now_s = name_key(_existing(db, name).name), self._clock()
        db.execute(
            "DELETE FROM passes WHERE expires_s <= ? OR rowid IN (SELECT rowid FROM passes "
            "WHERE user = ? AND kind = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            [now_s, key, kind, MAX_PASSES - 1],
        )
        secret = secrets.token_hex(20)
        row = _digest(secret), kind, now_s + valid_s, key
        db.execute("INSERT INTO passes VALUES (?, ?, ?, ?)", row)
        return secret

    def _holder(self, db: sqlite3.Connection, secret: str, kind: _PassKind) -> Caller | None:
        row = db.execute(
            "SELECT name, role, expires_s, scenes FROM passes JOIN users ON user = key "
            "WHERE digest = ? AND kind = ? AND expires_s > ?",
            [_digest(secret), kind, self._clock()],
        ).fetchone()
        if row is None or _digest(secret) in self._ended:
            return None
        return Caller(row[0], Role(row[1]), row[2], _limit(row[3]))


def _digest(secret: str) -> bytes:
    # These secrets are random and long, so a fast hash is as good as a slow one.
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _users(db: sqlite3.Connection, clause: str, *values: object) -> list[User]:
    columns = "name, role, created_s, last_login_s, password NOT NULL, scenes"
    rows = db.execute(f"SELECT {columns} FROM users {clause}", values)
    return [
        User(name, Role(role), created_s, login_s, bool(password), _limit(scenes))
        for name, role, created_s, login_s, password, scenes in rows
    ]


def _tokens(db: sqlite3.Connection, clause: str, *values: object) -> list[Token]:
    query = f"SELECT name, role, created_s, created_by, expires_s, scenes FROM tokens {clause}"
    return [
        Token(name, Role(role), created_s, by, expires_s, _limit(scenes))
        for name, role, created_s, by, expires_s, scenes in db.execute(query, values)
    ]


def _existing_token(db: sqlite3.Connection, name: str) -> Token:
    if found := _tokens(db, "WHERE key = ?", name_key(name)):
        return found[0]
    raise NoSuchLoginError("There is no token of that name. Look in the list.")


def _limit(stored: str | None) -> SceneLimit:
    return None if stored is None else tuple(json.loads(stored))


def _stored(role: Role, scenes: SceneLimit) -> str | None:
    if scenes is not None and role is Role.ADMIN:
        raise InputError(
            "An administrator could lift any limit, and so has all scenes. Only an operator can be "
            "limited to some."
        )
    return None if scenes is None else json.dumps(scenes)


def _existing(db: sqlite3.Connection, name: str) -> User:
    if found := _users(db, "WHERE key = ?", name_key(name)):
        return found[0]
    raise NoSuchLoginError("There is no user of that name. Look in the list.")


def _keep_an_admin(db: sqlite3.Connection, leaving: User) -> None:
    if _users(db, "WHERE role = ?", Role.ADMIN) == [leaving]:
        raise InputError(f'"{leaving.name}" is the only administrator. Make another one first.')


LINK_VALID_S = 15 * 60


def make_first_login(site: Site) -> Path | None:
    """Give each server that has no user an administrator with a random password.

    Returns the owner-only file that holds the password, or None if every server had users. The
    file is deleted when the password is first used or changed.
    """
    servers = [LoginStore(site, server) for server in site.read_config().servers]
    empty = [logins for logins in servers if not logins.users()]
    if not empty:
        return None
    password = random_password()
    site.write_secret(FIRST_PASSWORD_FILE, password)
    password_hash = hash_password(password)
    for logins in empty:
        logins.add_user(FIRST_USER, Role.ADMIN, password_hash)
    return site.secret_path(FIRST_PASSWORD_FILE)


def login_link(
    site: Site, server: str | None = None, user: str | None = None, valid_s: float = LINK_VALID_S
) -> str:
    """An address that logs in once: as `user`, or as the oldest administrator.

    A server without users gets an administrator who has no password.
    """
    config = load_config(site).config
    logins = LoginStore(site, config.server_name(server))
    if user is None:
        users = logins.users() or [logins.add_user(FIRST_USER, Role.ADMIN, None)]
        user = min(users, key=lambda each: (each.role is not Role.ADMIN, each.created_s)).name
    elif logins.user(user) is None:
        raise InputError(
            f'Server "{logins.server}" has no user of that name. See `viewfuse user list`.'
        )
    code = logins.make_link(user, valid_s)
    return f"{config.servers[logins.server].console_link}/login/{code}"
