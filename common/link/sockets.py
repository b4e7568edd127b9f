"""The two ends of the encrypted link: one DEALER for each edge, one ROUTER for the server.

Each end has a Curve25519 key, stored as one line of Z85 text.
"""

import contextlib
import errno
import re
import socket
import struct
import sys
import time
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

import zmq
from zmq.utils import z85
from zmq.utils.monitor import recv_monitor_message

from common.config.site import endpoint
from common.errors import InputError
from common.link.messages import MAX_MESSAGE_BYTES, Message, encode
from common.runtime.files import replace_text

# Past this, ZeroMQ hangs up before reading the message. Below it the server can count it.
_HANG_UP_BYTES = 4 * MAX_MESSAGE_BYTES
_QUEUE_MESSAGES = 64
_SIZE_CHECK_S = 0.05
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received in Linux's struct tcp_info


class EdgeLink:
    """One connection to the server, for one thread.

    ZeroMQ never retries after a refusal and cannot tell a dead link from a quiet one. So when
    pings go unanswered, open another.
    """

    def __init__(self, host: str, port: int, server_public_key: bytes, secret_key: bytes) -> None:
        context: zmq.SyncContext = zmq.Context.instance()
        self.socket = context.socket(zmq.DEALER)
        _set_limits(self.socket, host)
        self.socket.curve_serverkey = server_public_key
        self.socket.curve_secretkey = secret_key
        self.socket.curve_publickey = zmq.curve_public(secret_key)
        # Nothing is queued for a server that is not there: late data is of no use.
        self.socket.immediate = 1
        self._monitor = self.socket.get_monitor_socket(
            zmq.EVENT_HANDSHAKE_FAILED_AUTH
            | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
            | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            | zmq.EVENT_CONNECTED
            | zmq.EVENT_CONNECT_RETRIED
            | zmq.EVENT_DISCONNECTED
        )
        self._refusal: str | None = None
        self._down = False
        self.socket.connect(f"tcp://{endpoint(host, port)}")

    def send(self, message: Message | bytes) -> bool:
        """False if the message was dropped because the server is away or behind."""
        try:
            self.socket.send(
                message if isinstance(message, bytes) else encode(message), zmq.NOBLOCK
            )
        except zmq.Again:
            return False
        return True

    def receive(self, timeout_s: float = 0.0) -> bytes | None:
        return self.socket.recv() if self.socket.poll(round(timeout_s * 1000)) else None

    def refusal(self) -> str | None:
        """Why a handshake failed, if one did."""
        self._read_monitor()
        return self._refusal

    def is_down(self) -> bool:
        """Whether the connection was refused or closed. One that is merely silent is not down."""
        self._read_monitor()
        return self._down

    def _read_monitor(self) -> None:
        while self._monitor.poll(0):
            event = recv_monitor_message(self._monitor)["event"]
            self._down = event != zmq.EVENT_CONNECTED
            if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
                self._refusal = "the server refused this camera's key, which is unknown or revoked"
            elif event in (
                zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL,
                zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL,
            ):
                self._refusal = self._refusal or (
                    "the handshake failed: the server stopped just then, or keys/server.pub is "
                    "not this server's key, or something else answers on that port"
                )

    def close(self) -> None:
        self.socket.disable_monitor()
        self._monitor.close(linger=0)
        self.socket.close()


@dataclass(frozen=True, slots=True)
class Delivery:
    """One message as the server received it."""

    key: str
    """The sender's public key, as proved in the handshake."""
    route: bytes
    data: bytes


class _MessageSizeGuard:
    """A guard that closes a connection which keeps sending without completing a message.

    ZeroMQ limits the size of each frame, but holds any number of one message's frames in memory.
    So this reads from the kernel how much each silent connection has received.
    """

    def __init__(self, router: zmq.SyncSocket) -> None:
        self.active: set[int] = set()
        """The file descriptors that delivered a message since the last check."""
        self._monitor = router.get_monitor_socket(zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._silent_from: dict[int, int | None] = {}
        """For each connection, the bytes that it had received when it fell silent."""
        self._due_s = 0.0

    def check(self) -> None:
        if time.monotonic() < self._due_s:
            return
        self._due_s = time.monotonic() + _SIZE_CHECK_S
        while self._monitor.poll(0):
            change = recv_monitor_message(self._monitor)
            if change["event"] == zmq.EVENT_ACCEPTED:
                self._silent_from[int(change["value"])] = None
            else:
                self._silent_from.pop(int(change["value"]), None)
        for handle, before in self._silent_from.items():
            self._silent_from[handle] = None if handle in self.active else _limit(handle, before)
        self.active.clear()


def _limit(handle: int, before: int | None) -> int | None:
    """Shut the connection down if it has received too much since `before`. Returns the mark."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            connection = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, handle)
            try:
                info = connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                received: int = _BYTES_RECEIVED.unpack(info)[0]
                if before is None:
                    return received
                if received - before > 2 * _HANG_UP_BYTES:
                    connection.shutdown(socket.SHUT_RDWR)
            finally:
                connection.detach()
    return before


class ServerLink:
    """The server's socket, for one thread. It admits the public keys in `admitted`."""

    def __init__(self, host: str, port: int, secret_key: bytes) -> None:
        self.admitted: Container[str] = ()
        self.refused = 0
        # ZeroMQ allows one authenticator a context, so this link has a context of its own.
        self._context: zmq.SyncContext = zmq.Context()
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._socket = self._context.socket(zmq.ROUTER)
        self._socket.curve_server = True
        self._socket.curve_secretkey = secret_key
        # Without these two, CURVE encrypts but admits anyone.
        self._socket.zap_domain = b"viewfuse"
        self._socket.zap_enforce_domain = 1
        self._socket.backlog = 1024
        # Forgets edges that vanished without closing their connection.
        self._socket.tcp_keepalive = 1
        self._socket.tcp_keepalive_idle = 30
        self._socket.tcp_keepalive_intvl = 5
        self._sizes = _MessageSizeGuard(self._socket)
        try:
            address = str(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][4][0])
            _set_limits(self._socket, address)
            self._socket.bind(f"tcp://{endpoint(address, port)}")
        except (zmq.ZMQError, OSError) as error:
            self.close()
            raise cannot_listen("link", host, port, error.errno) from None
        self._poller = zmq.Poller()
        self._poller.register(self._authenticator, zmq.POLLIN)
        self._poller.register(self._socket, zmq.POLLIN)

    def receive(self, timeout_s: float, most: int = 20_000) -> Iterator[Delivery]:
        """What has arrived, taken from the edges in turn so that none can crowd out the others."""
        if self._authenticator in dict(self._poller.poll(round(timeout_s * 1000))):
            self._authenticate()
        for _ in range(most):
            try:
                route = self._socket.recv(zmq.NOBLOCK)
            except zmq.Again:
                self._sizes.check()
                return
            frame = self._socket.recv(copy=False)
            self._sizes.active.add(int(frame.get(zmq.SRCFD)))
            key, data = str(frame.get("User-Id")), frame.bytes
            while frame.more:
                frame, data = self._socket.recv(copy=False), b""
            yield Delivery(key, route, data)

    def send(self, route: bytes, message: Message) -> None:
        """An edge that is away or behind misses the message."""
        # A ROUTER never blocks: it drops what it cannot queue.
        self._socket.send(route, zmq.SNDMORE)
        self._socket.send(encode(message))

    def close(self) -> None:
        self._context.destroy(linger=0)

    def _authenticate(self) -> None:
        """Answer in the ZeroMQ Authentication Protocol, RFC 27."""
        for _ in range(64):
            if not self._authenticator.poll(0):
                return
            version, request, *_fields, raw_key = self._authenticator.recv_multipart()
            key = z85.encode(raw_key)
            known = key.decode() in self.admitted
            self.refused += not known
            self._authenticator.send_multipart(
                [version, request, b"200" if known else b"400", b"", key if known else b"", b""]
            )


def cannot_listen(purpose: str, host: str, port: int, number: int | None) -> InputError:
    if number == errno.EADDRINUSE:
        return InputError(
            f"Port {port} on {host} is in use. Stop what listens there (another viewfuse?), or "
            f"set another {purpose}_port in viewfuse.yml."
        )
    return InputError(
        f"Cannot listen on {endpoint(host, port)}. Set {purpose}_bind in viewfuse.yml to an "
        f"address of this machine, and {purpose}_port to a port above 1023."
    )


def _set_limits(link: zmq.SyncSocket, host: str) -> None:
    link.linger = 0
    link.sndhwm = link.rcvhwm = _QUEUE_MESSAGES
    link.maxmsgsize = _HANG_UP_BYTES
    link.ipv6 = ":" in host


_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def public_key_path(secret_key_path: Path) -> Path:
    return secret_key_path.with_suffix(".pub")


def make_key(secret_key_path: Path) -> None:
    public, secret = zmq.curve_keypair()
    replace_text(secret_key_path, secret.decode() + "\n", private=True)
    replace_text(public_key_path(secret_key_path), public.decode() + "\n", private=True)


def read_key(path: Path) -> bytes:
    remedy = "Restore it from a backup, or make a camera's key anew with `viewfuse camera rekey`."
    try:
        key = path.read_bytes().strip()
    except OSError as error:
        raise InputError(f"Cannot read the key {path}: {error.strerror}. {remedy}") from None
    if not _Z85_KEY.fullmatch(key):
        raise InputError(f"The key {path} is damaged. {remedy}")
    return key
