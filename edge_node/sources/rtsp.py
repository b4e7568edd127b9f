"""An RTSP session, carried between FFmpeg and a camera.

FFmpeg unpacks the video, but reads it from a port on loopback. The relay behind that port does the
TLS and the login, and sees each answer. So every version of FFmpeg can log in to the same cameras,
none is given a password, and a failure has its true cause.
"""

import contextlib
import math
import re
import secrets
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

from common.runtime.worker import Worker
from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.network import Redirection, RequestTarget, ask, port_of

_FIRST_LINE = re.compile(rb"RTSP/\d\.\d +\d{3}|[A-Z_]+ [^\r\n]+ RTSP/\d")
_HEAD_END = re.compile(rb"\r?\n\r?\n")
_MOST_BYTES = 262_144
_SHUTDOWN_S = 1.0


class RtspRelay:
    """A loopback proxy from one client, which must know `address`, to one camera."""

    def __init__(
        self, target: RequestTarget, udp: bool, timeout_s: float, accepted: Callable[[], None]
    ) -> None:
        self.failure: BaseException = StreamError(StreamFault.HUNG_UP)
        """Why the session gave no video, should it give none."""
        self._target, self._timeout_s, self._accepted = target, timeout_s, accepted
        self._login = target.authenticator()
        self._request, self._sequence = "", 0
        self._playing = False
        self._until_s = math.inf
        parts = urlsplit(target.address)
        host = target.host if parts.port else f"{target.host.rstrip(':')}:{port_of(target.address)}"
        self._remote = f"{parts.scheme}://{host}{target.path}"
        # FFmpeg opens its UDP ports in the family of the address that it was given.
        six = udp and _is_ipv6(parts.hostname or "")
        self._listener = socket.create_server(
            ("::1" if six else "127.0.0.1", 0), family=socket.AF_INET6 if six else socket.AF_INET
        )
        local = f"{'[::1]' if six else '127.0.0.1'}:{self._listener.getsockname()[1]}"
        self.address = f"rtsp://{local}/{secrets.token_hex(16)}"
        self._thread = Worker("the RTSP session", self._run, on_failure=self._fail)
        self._thread.start()

    def delivering(self) -> None:
        """The first frame has come, so the wait for it no longer ends the session."""
        self._until_s = math.inf

    def close(self) -> None:
        # Closing alone would leave the thread waiting in accept.
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        # A camera keeps the viewer's place until it has been passed FFmpeg's TEARDOWN.
        self._thread.join(_SHUTDOWN_S)

    def _run(self) -> None:
        # The port is held until FFmpeg has come, so that no other program can take its place.
        first = None
        with contextlib.suppress(OSError):
            while first is None:
                with self._listener.accept()[0] as client:
                    if (first := self._first_request(client)) is None:
                        continue
                    self._listener.close()
                    try:
                        self._relay(client, first)
                    except (StreamError, Redirection) as failure:
                        # Before FFmpeg sees the connection close.
                        self._fail(failure)

    def _first_request(self, client: socket.socket) -> str | None:
        """A client's first request, if it knows the address."""
        requests, first = bytearray(), None
        with contextlib.suppress(OSError, StreamError):
            client.settimeout(self._timeout_s)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while first is None and (data := client.recv(65536)):
                requests += data
                first = next(_take_units(requests), None)
        return first if isinstance(first, str) and f" {self.address} " in first else None

    def _fail(self, failure: BaseException) -> None:
        self.failure = failure

    def _relay(self, client: socket.socket, first: str) -> None:
        requests = bytearray()
        channel = ask(self._target, self._outgoing(first), self._timeout_s)
        with contextlib.closing(channel):
            camera, answers = channel.connection, bytearray(channel.reader.read1())
            if not b"RTSP/".startswith(answers.lstrip()[:5]):
                raise StreamError(StreamFault.OTHER_PROTOCOL)
            self._until_s = time.monotonic() + self._timeout_s
            while True:
                for unit in _take_units(answers):
                    client.sendall(self._incoming(unit, camera) if isinstance(unit, str) else unit)
                if time.monotonic() > self._until_s:
                    raise StreamError(
                        StreamFault.NO_FIRST_FRAME if self._playing else StreamFault.NO_ANSWER
                    )
                waiting = isinstance(camera, ssl.SSLSocket) and camera.pending()
                ready = [camera] if waiting else select.select([client, camera], [], [], 0.25)[0]
                if client in ready:
                    if not (data := client.recv(65536)):
                        return
                    requests += data
                    for unit in _take_units(requests):
                        camera.sendall(self._outgoing(unit) if isinstance(unit, str) else unit)
                if camera in ready and not _read_into(answers, camera):
                    return

    def _outgoing(self, message: str) -> bytes:
        """FFmpeg's request, with the camera's address, the login and a number of its own."""
        if message.startswith("RTSP/"):
            return message.encode("latin-1")
        self._request, self._sequence = message, self._sequence + 1
        line, _, rest = message.partition("\r\n")
        # An address that the camera gave may hold spaces.
        method, _, line = line.partition(" ")
        uri, _, version = line.rpartition(" ")
        if uri.startswith(self.address):
            track = uri.removeprefix(self.address)
            uri = (self._remote.removesuffix("/") if track else self._remote) + track
        rest = _with_sequence(rest, str(self._sequence))
        head, _, body = rest.partition("\r\n\r\n")
        login = self._login.header(method, uri)
        return f"{method} {uri} {version}\r\n{head}\r\n{login}\r\n{body}".encode("latin-1")

    def _incoming(self, message: str, camera: socket.socket) -> bytes:
        """What FFmpeg gets of one of the camera's messages."""
        if not message.startswith("RTSP/"):
            return message.encode("latin-1")
        status, method = int(message.split(maxsplit=1)[1][:3]), self._request.partition(" ")[0]
        if not self._playing:
            self._until_s = time.monotonic() + self._timeout_s
        if status == 401:
            # Some cameras refuse a keep-alive's login, and play on.
            with contextlib.suppress(*[StreamError] if self._playing else []):
                self._login.challenged(_values(message, "WWW-Authenticate"))
                camera.sendall(self._outgoing(self._request))
                return b""
        elif 300 <= status < 400:
            raise Redirection("".join(_values(message, "Location")[:1]))
        elif status >= 400:
            if not self._playing:
                raise StreamError(StreamFault.of_status(status))
            # A keep-alive that the camera does not know has still passed its login.
            self._login.accepted()
        elif 200 <= status < 300:
            message = self._on_success(method, message, camera)
        sequence = "".join(_values(self._request, "CSeq"))
        return _with_sequence(message, sequence).encode("latin-1")

    def _on_success(self, method: str, message: str, camera: socket.socket) -> str:
        self._login.accepted(_values(message, "Authentication-Info"))
        if method == "DESCRIBE" and not re.search(r"(?m)^\s*m=video", message):
            raise StreamError(StreamFault.NO_VIDEO)
        if method == "SETUP" and "server_port=" in message and "source=" not in message:
            # Else FFmpeg would send its UDP reports to the relay's address.
            source = f"source={camera.getpeername()[0]};server_port="
            return message.replace("server_port=", source, 1)
        if method == "PLAY" and not self._playing:
            self._playing, self.failure = True, StreamError(StreamFault.NO_FIRST_FRAME)
            self._accepted()
        return message


def _take_units(buffer: bytearray) -> Iterator[str | bytes]:
    """Remove the complete units: each message as text, and runs of anything else as bytes."""
    while buffer:
        end = 0
        while buffer[end : end + 1] == b"$" and end + 4 <= len(buffer):
            if (after := end + 4 + int.from_bytes(buffer[end + 2 : end + 4])) > len(buffer):
                break
            end = after
        is_message = not end and _FIRST_LINE.match(buffer) is not None
        if is_message:
            end = _message_length(buffer)
        elif not end and buffer[0] != ord("$"):
            # Some cameras put stray bytes between packets, which FFmpeg skips.
            stray = re.search(rb"\n|(?=\$)", buffer)
            end = stray.end() if stray else 0
        if not 0 < end <= len(buffer):
            if len(buffer) > _MOST_BYTES:
                raise StreamError(StreamFault.OTHER_PROTOCOL)
            return
        unit = bytes(buffer[:end])
        del buffer[:end]
        yield unit.decode("latin-1") if is_message else unit


def _message_length(buffer: bytearray) -> int:
    """0 while its head is not whole."""
    if not (blank := _HEAD_END.search(buffer)):
        return 0
    length = re.search(rb"(?im)^Content-Length: *(\d{1,9})", buffer[: blank.end()])
    return blank.end() + (int(length[1]) if length else 0)


def _values(message: str, header: str) -> list[str]:
    return [value.strip() for value in re.findall(rf"(?im)^{header}:(.*)$", message)]


def _with_sequence(message: str, number: str) -> str:
    return re.sub(r"(?im)^CSeq: *\d+", f"CSeq: {number}", message, count=1)


def _read_into(buffer: bytearray, connection: socket.socket) -> bool:
    """False at the connection's end."""
    # Not all that arrives under TLS is data, so a read must not wait for some.
    timeout_s = connection.gettimeout()
    connection.setblocking(False)
    try:
        buffer += (data := connection.recv(65536))
    except (ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError):
        return True
    finally:
        connection.settimeout(timeout_s)
    return bool(data)


def _is_ipv6(host: str) -> bool:
    try:
        return socket.getaddrinfo(host, None)[0][0] == socket.AF_INET6
    except (OSError, UnicodeError):
        return False
