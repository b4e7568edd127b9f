"""Changing the users and tokens of a site's servers from the command line."""

import os
import pwd
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from common.config.folder import Site, load_config
from common.errors import InputError, StorageError
from fusion_server.console.access.logins import LoginStore, login_link, new_token
from fusion_server.console.access.users import (
    FIRST_USER,
    Role,
    SceneLimit,
    checked_limit,
    checked_name,
    described_limit,
    described_rights,
    hash_password,
    name_key,
)
from fusion_server.store import audit


class SiteAccess:
    """The users and tokens of a site's servers, which each keep their own.

    A change goes to every server that it applies to. The methods return the text to print.
    """

    def __init__(self, folder: Path, server: str | None) -> None:
        self._site = Site(folder)
        self._server = server
        self._config = load_config(self._site).config
        names = list(self._config.servers) if server is None else [self._config.server_name(server)]
        self._servers = [LoginStore(self._site, name) for name in names]

    def login_link(self, user: str | None, valid_s: float) -> str:
        server = self._config.server_name(self._server)
        had_users = bool(self._servers[0].users())
        link = login_link(self._site, server, user, valid_s)
        if not had_users:
            self._record(self._servers[0], "added a user", f"{FIRST_USER}, {Role.ADMIN}")
            print(f'The server had no users, so "{FIRST_USER}" was added.', file=sys.stderr)
        self._record(self._servers[0], "made a login link", user or "")
        return link

    def add_user(
        self, name: str, role: Role, ask_password: Callable[[], str], scenes: Sequence[str] = ()
    ) -> str:
        name, limit = checked_name(name), self._limit(scenes)
        lacking = [logins for logins in self._servers if logins.user(name) is None]
        if not lacking:
            raise InputError(
                f'There is a user "{name}" already. `viewfuse user password` gives a new password.'
            )
        password_hash = hash_password(ask_password())
        for logins in lacking:
            logins.add_user(name, role, password_hash, limit)
            self._record(logins, "added a user", described_rights(name, role, limit))
        of = f" of {described_limit(limit)}" if limit else ""
        return f"Added {name} as {role}{of}{self._where(lacking)}."

    def limit_user(self, name: str, scenes: Sequence[str]) -> str:
        having, limit = self._servers_with_user(name), self._limit(scenes)
        for logins in having:
            logins.limit_user(name, limit)
            self._record(logins, "changed a user's scenes", f"{name}: {described_limit(limit)}")
        return f"{name} now has {described_limit(limit)}{self._where(having)}."

    def limit_token(self, name: str, scenes: Sequence[str]) -> str:
        holding, limit = self._servers_with_token(name), self._limit(scenes)
        if not holding:
            raise InputError("There is no token of that name. See `viewfuse token list`.")
        for logins in holding:
            logins.limit_token(name, limit)
            self._record(logins, "changed a token's scenes", f"{name}: {described_limit(limit)}")
        return f"{name} now has {described_limit(limit)}{self._where(holding)}."

    def set_password(self, name: str, ask_password: Callable[[], str]) -> str:
        having = self._servers_with_user(name)
        password_hash = hash_password(ask_password())
        for logins in having:
            logins.set_password(name, password_hash)
            self._record(logins, "changed a password", name)
        return f"{name} has a new password{self._where(having)}, and is logged out."

    def set_role(self, name: str, role: Role) -> str:
        having = self._servers_with_user(name, stays_admin=role is Role.ADMIN)
        for logins in having:
            logins.set_role(name, role)
            self._record(logins, "changed a role", f"{name}, {role}")
        return f"{name} is now an {role}{self._where(having)}."

    def remove_user(self, name: str) -> str:
        having = self._servers_with_user(name, stays_admin=False)
        for logins in having:
            logins.remove_user(name)
            self._record(logins, "removed a user", name)
        return f"Removed {name}{self._where(having)}."

    def user_table(self) -> str:
        rows = [
            (
                logins.server,
                user.name,
                user.role,
                _when(user.last_login_s),
                described_limit(user.scenes),
            )
            for logins in self._servers
            for user in logins.users()
        ]
        return self._table(("name", "role", "last login", "scenes"), rows) or "There are no users."

    def add_token(self, name: str, role: Role, days: int | None, scenes: Sequence[str] = ()) -> str:
        if self._servers_with_token(checked_name(name)):
            raise InputError(f'There is a token "{name}" already. Revoke it, or choose a new name.')
        secret, limit = new_token(), self._limit(scenes)
        for logins in self._servers:
            logins.add_token(secret, name, role, shell_user(), days, limit)
            self._record(logins, "made a token", described_rights(name, role, limit))
        return secret

    def revoke_token(self, name: str) -> str:
        if not (holding := self._servers_with_token(name)):
            raise InputError("There is no token of that name. See `viewfuse token list`.")
        for logins in holding:
            logins.revoke_token(name)
            self._record(logins, "revoked a token", name)
        return f"Revoked {name}{self._where(holding)}."

    def token_table(self) -> str:
        rows = [
            (
                logins.server,
                token.name,
                token.role,
                token.created_by,
                _when(token.expires_s),
                described_limit(token.scenes),
            )
            for logins in self._servers
            for token in logins.tokens()
        ]
        header = "name", "role", "made by", "expires", "scenes"
        return self._table(header, rows) or "There are no tokens."

    def _limit(self, scenes: Sequence[str]) -> SceneLimit:
        """Names may also be joined by commas. None at all stand for all scenes."""
        names = " ".join(scenes).replace(",", " ").split()
        return checked_limit(names if scenes else None, self._config.scenes)

    def _servers_with_user(self, name: str, *, stays_admin: bool = True) -> list[LoginStore]:
        """Raises if any of them would refuse the change, so that none is changed."""
        having = [logins for logins in self._servers if logins.user(name)]
        if not having:
            raise InputError("There is no user of that name. See `viewfuse user list`.")
        for logins in () if stays_admin else having:
            logins.check_another_admin(name)
        return having

    def _servers_with_token(self, token: str) -> list[LoginStore]:
        return [
            logins
            for logins in self._servers
            if name_key(token) in (name_key(each.name) for each in logins.tokens())
        ]

    def _record(self, logins: LoginStore, action: str, detail: str) -> None:
        record_command(self._site, logins.server, action, detail)

    def _where(self, servers: Sequence[LoginStore]) -> str:
        names = ", ".join(logins.server for logins in servers)
        return f" on {names}" if len(self._config.servers) > 1 else ""

    def _table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        first = 0 if len(self._config.servers) > 1 else 1
        lines = [row[first:] for row in (("server", *header), *rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        text = "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return text if rows else ""


def record_command(site: Site, server: str, action: str, detail: str, scene: str = "") -> None:
    """Add what a command did to a server's audit trail, under the name of the shell's user."""
    try:
        audit.record(site.server_state(server), shell_user(), action, scene=scene, detail=detail)
    except StorageError as error:
        print(f"warning: this is not in the audit trail. {error}", file=sys.stderr)


def shell_user() -> str:
    try:
        return f"shell:{pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:  # A container's user often has no name.
        return f"shell:{os.getuid()}"


def _when(time_s: float | None) -> str:
    if time_s is None:
        return "never"
    return datetime.fromtimestamp(time_s, UTC).astimezone().strftime("%Y-%m-%d %H:%M %Z")
