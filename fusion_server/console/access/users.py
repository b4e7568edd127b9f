"""Users, tokens, their two roles, and passwords as salted scrypt hashes that name their cost."""

import hashlib
import hmac
import re
import secrets
import unicodedata
from collections.abc import Collection, Iterable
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


SceneLimit = tuple[str, ...] | None
"""The only scenes that an operator may see and act on. None stands for all, later ones too."""


@dataclass(frozen=True, slots=True)
class User:
    """An account that logs in to the console."""

    name: str
    role: Role
    created_s: float
    last_login_s: float | None
    has_password: bool
    """A user without one logs in by a one-time link."""
    scenes: SceneLimit


@dataclass(frozen=True, slots=True)
class Token:
    """An API token, without its secret."""

    name: str
    role: Role
    created_s: float
    created_by: str
    expires_s: float | None
    scenes: SceneLimit


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever made a request."""

    name: str
    """As the audit trail records it: a user's name, or `token:NAME`."""
    role: Role
    expires_s: float | None
    """When the session or the token ends."""
    scenes: SceneLimit = None

    def sees(self, scene: str) -> bool:
        return self.scenes is None or scene in self.scenes

    @property
    def is_token(self) -> bool:
        return self.name.startswith(TOKEN_PREFIX)


def checked_limit(scenes: Iterable[str] | None, known: Collection[str]) -> SceneLimit:
    if scenes is None:
        return None
    limit = tuple(sorted(set(scenes)))
    if not limit or not set(limit) <= set(known):
        raise InputError(f"Choose one or more of the site's scenes: {', '.join(known) or 'none'}.")
    return limit


def described_limit(scenes: SceneLimit) -> str:
    return "all scenes" if scenes is None else ", ".join(scenes) or "no scene"


def described_rights(name: str, role: Role, scenes: SceneLimit) -> str:
    """For the audit trail."""
    return f"{name}, {role}" + ("" if scenes is None else f" of {described_limit(scenes)}")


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


MIN_LENGTH = 10
MAX_LENGTH = 256

# 32 MB and three passes: more memory would show in the footprint of a small server.
_COST = (2**15, 8, 3)
# No 0, o, 1, i or l: users read these from one screen and type them on another.
_LETTERS = "23456789abcdefghjkmnpqrstuvwxyz"


def random_password() -> str:
    """Twenty characters in groups of five, which is 99 bits."""
    return "-".join("".join(secrets.choice(_LETTERS) for _ in range(5)) for _ in range(4))


def hash_password(password: str) -> str:
    if not MIN_LENGTH <= len(password) <= MAX_LENGTH:
        raise InputError(
            f"A password has {MIN_LENGTH} to {MAX_LENGTH} characters. A few words make a good one."
        )
    salt = secrets.token_bytes(16)
    return "$".join(["scrypt", *map(str, _COST), salt.hex(), _derive(password, salt, *_COST)])


def matches(password: str, stored: str | None) -> bool:
    """Takes as long where there is no hash, so the time does not show which names exist."""
    if stored is None:
        _derive(password, b"", *_COST)
        return False
    _, n, r, p, salt, expected = stored.split("$")
    derived = _derive(password, bytes.fromhex(salt), int(n), int(r), int(p))
    return hmac.compare_digest(derived, expected)


def _derive(password: str, salt: bytes, n: int, r: int, p: int) -> str:
    # Keyboards differ in how they compose an accented letter.
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(typed, salt=salt, n=n, r=r, p=p, maxmem=2**27, dklen=32).hex()
