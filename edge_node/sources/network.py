"""Connecting to a camera: its port, its TLS certificate, its login and its redirections.

Logins are Basic (RFC 7617) or Digest (RFC 7616). TLS ends here and not in FFmpeg, which cannot pin
a certificate whose name or dates are wrong, as a camera's own usually are.
"""

import base64
import contextlib
import hashlib
import io
import re
import secrets
import socket
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from common.config.sources import SCHEMES
from common.errors import InputError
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


_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)


@dataclass(frozen=True, slots=True)
class RequestTarget:
    """The address and secrets of one request. It is never shown."""

    address: str = field(repr=False)
    """With any password that belongs in its path or query, but with no login before the host."""
    user: str | None
    password: str = field(repr=False)
    certificate: str | None = field(repr=False)
    holds_password: bool
    """Whether every request to `address` counts as a login."""
    without_user: StreamFault = StreamFault.NO_USER
    cookies: dict[str, str] = field(default_factory=dict, repr=False)
    """What this host has set during this attempt."""

    @property
    def path(self) -> str:
        """With the query, as a request's first line has it."""
        rest = self.address.partition("://")[2].removeprefix(urlsplit(self.address).netloc)
        rest = quote(rest.partition("#")[0], safe=bytes(range(33, 127)))
        return rest if rest.startswith("/") else f"/{rest}"

    @property
    def host(self) -> str:
        """With the port, if one is written."""
        return urlsplit(self.address).netloc.encode("ascii", "ignore").decode()

    def authenticator(self) -> Authenticator:
        fault = StreamFault.LOGIN if self.holds_password else self.without_user
        return Authenticator(self.user, self.password, fault)

    def redirected(self, location: str) -> "RequestTarget":
        """The target of a redirection, which may not leave TLS. No other host gets the login."""
        scheme = urlsplit(self.address).scheme
        try:
            if "://" not in location.partition("?")[0]:
                joined = urljoin(f"http://{self.host}{self.path}", location)
                location = scheme + joined.removeprefix("http")
            new = urlsplit(location)
            usable = new.scheme in SCHEMES and new.scheme[:4] == scheme[:4] and new.port != 0
        except ValueError:
            usable = False
        if not usable or not new.hostname:
            raise StreamError(StreamFault.BAD_REDIRECTION)
        if uses_tls(self.address) and not uses_tls(location):
            raise StreamError(StreamFault.LEAVES_TLS)
        same_host = new.hostname == urlsplit(self.address).hostname
        cookies = self.cookies if same_host else {}
        target = replace(self, address=without_login(location), cookies=cookies)
        if new.username:
            return replace(target, user=unquote(new.username), password=unquote(new.password or ""))
        if same_host:
            return target
        return replace(target, user=None, password="", without_user=StreamFault.LOGIN_ELSEWHERE)


class Redirection(Exception):
    """A camera's answer that the stream is at another address."""

    def __init__(self, location: str) -> None:
        super().__init__()
        self.location = location


@dataclass(frozen=True, slots=True)
class CameraChannel:
    """An open connection, with the start of the camera's answer waiting in `reader`."""

    connection: socket.socket
    reader: io.BufferedReader

    def close(self) -> None:
        self.reader.close()
        self.connection.close()


def ask(target: RequestTarget, request: bytes, timeout_s: float) -> CameraChannel:
    """Connect, send a request, and wait for the answer to begin."""
    if uses_tls(target.address):
        connection: socket.socket = connect_securely(target.address, target.certificate, timeout_s)
    else:
        connection = reach(target.address, timeout_s)
    channel, fault = CameraChannel(connection, connection.makefile("rb")), StreamFault.HUNG_UP
    with contextlib.suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            connection.sendall(request)
            if channel.reader.peek():
                return channel
        except TimeoutError:
            fault = StreamFault.NO_ANSWER
    channel.close()
    raise StreamError(fault)


def without_login(address: str) -> str:
    netloc = urlsplit(address).netloc
    return address.replace(netloc, netloc.rpartition("@")[2], 1)


def port_of(address: str) -> int:
    parts = urlsplit(address)
    return parts.port or _PORTS[parts.scheme]


def uses_tls(address: str) -> bool:
    return urlsplit(address).scheme in ("rtsps", "https")


def reach(address: str, timeout_s: float) -> socket.socket:
    try:
        place = (urlsplit(address).hostname or "", port_of(address))
        return socket.create_connection(place, timeout_s)
    except (socket.gaierror, UnicodeError):
        raise StreamError(StreamFault.NO_SUCH_HOST) from None
    except ConnectionRefusedError:
        raise StreamError(StreamFault.REFUSED) from None
    except OSError:
        raise StreamError(StreamFault.UNREACHABLE) from None


def certificates_in(pem: str) -> list[bytes]:
    try:
        return [ssl.PEM_cert_to_DER_cert(block) for block in _PEM.findall(pem)]
    except ValueError:
        return []


def read_certificate(path: Path) -> str:
    try:
        with path.open(encoding="ascii", errors="ignore") as file:
            text = file.read(1_000_000)
    except OSError as error:
        raise InputError(f"Cannot read the certificate {path}: {error.strerror}.") from None
    if not certificates_in(text):
        raise InputError(
            f"{path} holds no certificate in PEM form. Save the camera's own with "
            "`viewfuse probe --save-certificate FILE ADDRESS`."
        )
    return text


def shown_certificate(address: str, timeout_s: float) -> bytes:
    """The certificate that a camera shows, unchecked. Nothing is sent to it."""
    with _handshake(address, timeout_s, verify=False) as connection:
        return connection.getpeercert(binary_form=True) or b""


def connect_securely(address: str, pinned: str | None, timeout_s: float) -> ssl.SSLSocket:
    """The camera shows a certificate in `pinned`, or with none pinned, one the system trusts."""
    connection = _handshake(address, timeout_s, verify=pinned is None)
    if pinned is not None and connection.getpeercert(True) not in certificates_in(pinned):
        connection.close()
        raise StreamError(StreamFault.OTHER_CERTIFICATE)
    return connection


def _handshake(address: str, timeout_s: float, *, verify: bool) -> ssl.SSLSocket:
    context = ssl.create_default_context() if verify else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # From Python 3.13 on, the default would refuse most home-made authorities.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        # Many cameras offer only RSA key exchange, which Python's own list leaves out.
        context.set_ciphers("HIGH:!aNULL:!PSK:!SRP")
    with reach(address, timeout_s) as plain:
        try:
            return context.wrap_socket(plain, server_hostname=urlsplit(address).hostname)
        except ssl.SSLCertVerificationError:
            raise StreamError(StreamFault.UNTRUSTED) from None
        except TimeoutError:
            raise StreamError(StreamFault.NO_ANSWER) from None
        except (OSError, ValueError):
            raise StreamError(StreamFault.NO_TLS) from None
