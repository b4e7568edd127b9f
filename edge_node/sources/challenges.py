"""Answering a camera's request for a login: Basic (RFC 7617) and Digest (RFC 7616)."""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable

from edge_node.sources.faults import StreamError, StreamFault

# In order of preference. MD5 is first because cameras that offer both have been reported to refuse
# a right SHA-256 answer.
_HASHES = {"MD5": "md5", "SHA-256": "sha256", "SHA-512-256": "sha512_256"}
_ITEM = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^,\s]*)))?')


class Authenticator:
    """The login state of one connection attempt. It sends a wrong password only once."""

    def __init__(self, user: str | None, password: str, without_user: StreamFault) -> None:
        self._user, self._password, self._without_user = user, password, without_user
        self._challenge: dict[str, str] | None = None
        self._count = self._renewals = 0
        self._accepted = False

    @property
    def is_asked(self) -> bool:
        return self._challenge is not None

    def accepted(self, info: Iterable[str] = ()) -> None:
        """Take the `Authentication-Info` values of an answer that let the login pass."""
        self._accepted, self._renewals = self.is_asked, 0
        following = _challenges(["Digest", *info])[0].get("nextnonce")
        if self._challenge and following and following != self._challenge.get("nonce"):
            self._challenge["nonce"], self._count = following, 0

    def challenged(self, headers: Iterable[str]) -> None:
        """Take the `WWW-Authenticate` values of a 401. Raises unless another try makes sense."""
        if not self._user:
            raise StreamError(self._without_user)
        offered = _challenges(headers)
        digests = [each for name in _HASHES for each in offered if _hash_name(each) == name]
        usable = digests + [each for each in offered if each["scheme"] == "basic"]
        if self.is_asked:
            stale = any(each.get("stale", "").lower() == "true" for each in digests)
            if self._renewals or not (digests and (stale or self._accepted)):
                raise StreamError(StreamFault.LOGIN)
            self._renewals += 1
        if not usable:
            raise StreamError(StreamFault.LOGIN_METHOD if offered else StreamFault.FORBIDDEN)
        self._challenge, self._count = usable[0], 0

    def header(self, method: str, uri: str) -> str:
        """The `Authorization` line, which is empty until the camera has asked for one."""
        if (asked := self._challenge) is None:
            return ""
        # Heads are read and written as Latin-1, which keeps their bytes. Logins are UTF-8.
        user, password = (t.encode().decode("latin-1") for t in (self._user or "", self._password))
        if asked["scheme"] == "basic":
            login = base64.b64encode(f"{user}:{password}".encode("latin-1")).decode()
            return f"Authorization: Basic {login}\r\n"

        def digest(*parts: str) -> str:
            # A system in FIPS mode has no MD5 otherwise.
            text = ":".join(parts).encode("latin-1")
            return hashlib.new(algorithm, text, usedforsecurity=False).hexdigest()

        algorithm = _HASHES[_hash_name(asked)]
        self._count += 1
        realm, nonce = asked.get("realm", ""), asked.get("nonce", "")
        count, own_nonce = f"{self._count:08x}", secrets.token_hex(8)
        secret = digest(user, realm, password)
        if asked.get("algorithm", "").lower().endswith("-sess"):
            secret = digest(secret, nonce, own_nonce)
        counted = (count, own_nonce, "auth") if asked.get("qop") else ()
        quoted = {"username": user, "realm": realm, "nonce": nonce, "uri": uri}
        quoted["response"] = digest(secret, nonce, *counted, digest(method, uri))
        quoted |= {name: asked[name] for name in ("algorithm", "opaque") if asked.get(name)}
        fields = [f'{name}="{_escaped(value)}"' for name, value in quoted.items()]
        if counted:
            fields += ['qop="auth"', f'cnonce="{own_nonce}"', f"nc={count}"]
        return f"Authorization: Digest {', '.join(fields)}\r\n"


def _challenges(headers: Iterable[str]) -> list[dict[str, str]]:
    found: list[dict[str, str]] = []
    for item in _ITEM.finditer(", ".join(headers)):
        name, quoted, bare = item.groups()
        if quoted is None and bare is None:
            found.append({"scheme": name.lower()})
        elif found and name.lower() != "scheme":
            found[-1][name.lower()] = bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted)
    return found


def _hash_name(challenge: dict[str, str]) -> str:
    """Empty unless it is a Digest challenge of a kind that can be answered."""
    qops = re.split(r"[,\s]+", challenge.get("qop") or "auth")
    if challenge["scheme"] != "digest" or "auth" not in qops:
        return ""
    name = (challenge.get("algorithm") or "MD5").upper().removesuffix("-SESS")
    return name.replace("SHA256", "SHA-256")


def _escaped(text: str) -> str:
    return re.sub(r'(["\\])', r"\\\1", text)
