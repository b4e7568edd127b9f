"""Users, tokens and their two roles."""

import re
import unicodedata
from dataclasses import dataclass
from enum import StrEnum

from common.errors import InputError

TOKEN_PREFIX = "token:"
MAX_TOKEN_DAYS = 3650
FIRST_USER = "admin"
# Names of cameras' secrets hold no plus sign, so this one cannot collide with them.
FIRST_PASSWORD_FILE = "console+admin"


class Role(StrEnum):
    """A role. An operator views, acknowledges, marks and snoozes. An admin may do everything."""

    OPERATOR = "operator"
    ADMIN = "admin"


@dataclass(frozen=True, slots=True)
class User:
    """An account that logs in to the console."""

    name: str
    role: Role
    created_s: float
    last_login_s: float | None
    has_password: bool
    """A user without one logs in by a one-time link."""


@dataclass(frozen=True, slots=True)
class Token:
    """An API token, without its secret."""

    name: str
    role: Role
    created_s: float
    created_by: str
    expires_s: float | None


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever made a request."""

    name: str
    """As the audit trail records it: a user's name, or `token:NAME`."""
    role: Role
    expires_s: float | None
    """When the session or the token ends."""

    @property
    def is_token(self) -> bool:
        return self.name.startswith(TOKEN_PREFIX)


def checked_name(name: str) -> str:
    """It has no colon, so no user can pass for a token in the audit trail."""
    name = unicodedata.normalize("NFKC", name).strip()
    if not re.fullmatch(r"[^\W_][\w .@'+-]{0,63}", name):
        raise InputError(
            "A name has 1 to 64 letters, digits, spaces or . _ - + @ ' and starts with a letter "
            "or a digit."
        )
    return name


def name_key(name: str) -> str:
    """The same for all ways to type one name: phones add a capital and a space by themselves."""
    key = unicodedata.normalize("NFKC", name).strip().casefold()
    return key.encode(errors="replace").decode()
