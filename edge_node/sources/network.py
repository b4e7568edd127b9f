"""Connecting to a camera: its port, its TLS certificate, its first answer and its redirections.

TLS ends here and not in FFmpeg, which cannot pin a certificate whose name or dates are wrong, as a
camera's own usually are.
"""

import contextlib
import io
import re
import socket
import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote, urljoin, urlsplit

from common.config.sources import SCHEMES
from common.errors import InputError
from edge_node.sources.challenges import Authenticator
from edge_node.sources.faults import StreamError, StreamFault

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
