"""How a source is written: addresses, the passwords in them, and cuts of recordings."""

import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from common.errors import InputError
from common.runtime.files import typed_path

SCHEMES = ("rtsp", "rtsps", "http", "https")
PASSWORD_MARK = "{password}"
"""Stands for the password in an address that wants it in its path or query."""

_SECRET_MARK = re.compile(r"\{secret:([A-Za-z0-9][A-Za-z0-9_.-]*)\}")
_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
# Reolink puts the password in the query. Xiongmai boards put it in the path, some of them with
# "_channel=" and no "&" after it.
_PASSWORD_FIELD = re.compile(
    r"(?<=[?&;/_])((?:loginpas|password|passwd|pass|pwd|token)=)((?:(?!_channel=)[^&])+)",
    re.IGNORECASE,
)
_BOUND = r"(\d{1,12}|\d{1,5}(?::[0-5]\d){1,2}(?:\.\d{1,6})?)?"
# A config that was accepted with one of these must still open, so it is not refused for them.
# Blue Iris has `pw`. UniFi Protect's path is a token, on ports of its own.
_SHORT_PASSWORD_FIELD = re.compile(r"(?<=[?&])((?:pw|psw|passw)=)([^&]+)", re.IGNORECASE)
_TOKEN_FIELD = re.compile(
    r"(?<=[?&])((?:auth|key|api_?key|secret|session|sig|signature)=)([^&]{8,})", re.IGNORECASE
)
_PATH_TOKEN = re.compile(
    r"rtsps?://[^/]*(?::744[17]/(\w{8,})|/((?=\w*[a-z])(?=\w*[A-Z])[a-zA-Z0-9]{16})"
    r"|/(\w{8,})(?=\?enableSrtp))/?(?=\?|$)"
)
_REOLINK_FLV = re.compile(r"https?://[^/]*/flv\?(.*&)?app=bcs(&|$)")
_CUT = re.compile(rf"(.+)@{_BOUND}-{_BOUND}", re.DOTALL)

Bound = int | timedelta
"""One end of a cut: a frame's position from 0, or a time since the recording's first frame."""


@dataclass(frozen=True, slots=True)
class Cut:
    """A recording, or its part from `first` to `last`. A last frame is included; a time is not."""

    path: Path
    first: Bound = 0
    last: Bound | None = None

    @property
    def is_whole(self) -> bool:
        return not self.first and self.last is None

    def __str__(self) -> str:
        """The text that `parse_cut` reads."""
        if self.is_whole:
            return str(self.path)
        return f"{self.path}@{_bound_text(self.first)}-{_bound_text(self.last)}"


def parse_cut(text: str | Path, base: Path = Path()) -> Cut:
    """Read `PATH`, `PATH@FIRST-LAST` or `PATH@1:00-2:00`, relative to `base`. Ends are optional."""
    whole = base / typed_path(text)
    match = _CUT.fullmatch(str(whole))
    if not match or whole.exists():
        return Cut(whole)
    first, last = _bound(match[2] or "0"), _bound(match[3]) if match[3] else None
    if first and last is not None:
        if isinstance(first, int) and isinstance(last, int):
            backwards = last < first
        elif isinstance(first, timedelta) and isinstance(last, timedelta):
            backwards = last <= first
        else:
            raise InputError(f"{text} mixes a frame and a time. Write @30-120 or @0:30-2:00.")
        if backwards:
            raise InputError(f"{text} ends before it starts. Write the cut as PATH@FIRST-LAST.")
    return Cut(Path(match[1]), first, last)


def _bound(text: str) -> Bound:
    if ":" not in text:
        return int(text)
    parts = reversed(text.split(":"))
    return timedelta(seconds=sum(float(part) * 60**power for power, part in enumerate(parts)))


def _bound_text(bound: Bound | None) -> str:
    if isinstance(bound, timedelta):
        minutes, seconds = divmod(bound.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}".rstrip("0").rstrip(".")
    return "" if bound is None else str(bound)


def is_address(source: str) -> bool:
    return _ADDRESS.match(source) is not None


def is_local_camera(source: str) -> bool:
    """A device such as `/dev/video0`."""
    return source.startswith(("/dev/video", "/dev/v4l/"))


def split_password(address: str, *, tokens: bool = True) -> tuple[str, str | None]:
    """The address without its password, which is safe to show and store, and the password.

    With `tokens`, a token that replaces a login counts as the password. A token beside a login or
    beside another token stays in the address: see `without_tokens` and `store_tokens`.

    No error repeats any part of the address, since a malformed one may hold a password anywhere.
    """
    match = _ADDRESS.fullmatch(address.strip())
    if not match or match[1].lower() not in SCHEMES:
        raise InputError("A camera's address starts with rtsp://, rtsps://, http:// or https://.")
    passwords = set()
    has_login = re.search(r"^[^/?]*@|[?&;/_](loginpas|p(ass(word|wd)?|wd?))=", match[2], re.I)

    def take(field: re.Match[str]) -> str:
        if _is_mark(field[2]) or (tokens and has_login and field[1].lower() == "token="):
            return field[0]
        passwords.add(unquote(field[2]))
        return field[1] + PASSWORD_MARK

    rest = _PASSWORD_FIELD.sub(take, match[2])
    if tokens:
        rest = _SHORT_PASSWORD_FIELD.sub(take, rest)
    login, at, rest = rest.rpartition("@")
    if re.search(r"[/?#]", login):
        raise InputError(
            "It is not clear where the login in this address ends. Leave the password out and "
            "give it with --password-file, or percent-encode it; write any other @ as %40."
        )
    user, _, password = login.partition(":")
    if password and password != PASSWORD_MARK:
        passwords.add(unquote(password))
    if len(passwords) > 1:
        raise InputError("This address holds two different passwords. Keep the one that is right.")
    public = f"{match[1].lower()}://{user.replace('@', '%40')}{at}{rest}"
    try:
        parts = urlsplit(public)
        usable = bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            "This address has no valid host and port. Write it as rtsp://USER@HOST:PORT/PATH."
        )
    found = {unquote(public[start:end]) for start, end in _token_spans(public)}
    if tokens and len(found | passwords) == 1 and (passwords or not needs_password(public)):
        public, passwords = without_tokens(public), found | passwords
    return public, next(iter(passwords), None)


def without_tokens(address: str) -> str:
    """An address from `split_password`, with `PASSWORD_MARK` in place of each token left in it."""
    return _SECRET_MARK.sub(PASSWORD_MARK, store_tokens(address, lambda _: "hidden"))


def store_tokens(address: str, store: Callable[[str], str]) -> str:
    """The address with `{secret:NAME}` for each token. `store` saves one and returns its NAME."""
    for start, end in reversed(_token_spans(address)):
        address = f"{address[:start]}{{secret:{store(address[start:end])}}}{address[end:]}"
    return address


def token_secrets(address: str) -> list[str]:
    """The NAME of each `{secret:NAME}` in an address."""
    return _SECRET_MARK.findall(address)


def with_tokens(address: str, read_secret: Callable[[str], str]) -> str:
    """The reverse of `store_tokens`. Never show the result."""
    return _SECRET_MARK.sub(lambda mark: read_secret(mark[1]), address)


def is_own_token(address: str) -> bool:
    """Whether the secret is the whole path, and so opens this one stream and is no user's login."""
    return urlsplit(address).path.strip("/") == PASSWORD_MARK


def _token_spans(address: str) -> list[tuple[int, int]]:
    """In order, and none inside another."""
    patterns = _PASSWORD_FIELD, _SHORT_PASSWORD_FIELD, _TOKEN_FIELD
    found = [f.span(2) for each in patterns for f in each.finditer(address) if not _is_mark(f[2])]
    if path := _PATH_TOKEN.match(address):
        found.append(path.span(path.lastindex or 0))
    return sorted(span for span in found if not any(a < span[0] < b for a, b in found))


def _is_mark(value: str) -> bool:
    return value == PASSWORD_MARK or _SECRET_MARK.fullmatch(value) is not None


def needs_password(address: str) -> bool:
    return PASSWORD_MARK in address or bool(urlsplit(address).username)


def with_password(address: str, password: str) -> str:
    """The address to open. Never show it, nor an exception that may hold it."""
    # Many cameras do not decode a query, so only what would change its meaning is encoded. Reolink
    # decodes nothing, says its own library: it gets all that a request's first line can carry.
    safe = "!$'()*,:@="
    if PASSWORD_MARK not in address.partition("?")[0]:
        safe += "/?"
    if _REOLINK_FLV.match(address):
        safe = string.punctuation.replace("#", "").replace("&", "")
    login = f":{quote(password, safe='')}@"
    if urlsplit(address).username:
        address = address.replace("@", login, 1)
    return address.replace(PASSWORD_MARK, quote(password, safe=safe))
