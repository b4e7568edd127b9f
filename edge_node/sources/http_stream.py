"""Requesting a stream over HTTP, and splitting MJPEG into pictures."""

import contextlib
import http.client
import io
import itertools
import re
import socket
import time
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import cast

from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.network import CameraChannel, Redirection, RequestTarget, ask

_JPEG_START = b"\xff\xd8\xff"
# Inside a picture's coded data, 0xFF is followed only by 0 or by a restart marker.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_START, _END = 0xD8, 0xD9
_MOST_PICTURE_BYTES = 32_000_000
_SNIFF_BYTES = 8
_HEADER = re.compile(rb"[!-9;-~]+:|[ \t]")
_COOKIE = re.compile(r"([^=;\s]+)=([^;\r\n]*)")
_MOST_HEAD_LINES = 100


class HttpBody:
    """The body of a camera's answer, as a file that ends when the camera stops sending."""

    def __init__(self, target: RequestTarget, timeout_s: float) -> None:
        self._channel, self._response = _get(target, timeout_s)
        self.until_s = time.monotonic() + timeout_s
        """When to stop waiting. The reader moves it on with each frame."""
        self.timed_out = False
        self._kind = self._response.headers.get_content_type()
        if self._kind.startswith("multipart/"):
            # An endless stream has no length, whatever a camera claims.
            self._response.length = None
        self._head = b""

    def is_mjpeg(self) -> bool:
        """By its first bytes too, since cameras name its type in many ways."""
        while len(self._head) < _SNIFF_BYTES and (data := self._receive(65536)):
            self._head += data
        starts = (b"--", _JPEG_START, b"Content-", b"content-")
        return self._kind.startswith("multipart/") or self._head.lstrip().startswith(starts)

    def read(self, size: int = 65536) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        return data or self._receive(size)

    def close(self) -> None:
        self._response.close()
        self._channel.close()

    def _receive(self, size: int) -> bytes:
        left_s = self.until_s - time.monotonic()
        self.timed_out |= left_s <= 0
        if not self.timed_out:
            try:
                self._channel.connection.settimeout(left_s)
                return self._response.read1(size)
            except (OSError, ValueError, http.client.HTTPException) as error:
                self.timed_out = isinstance(error, TimeoutError)
        return b""


def jpeg_pictures(read: Callable[[], bytes]) -> Iterator[bytes]:
    """The JPEG pictures in a stream of bytes, found by their own markers.

    Cameras get boundaries, part headers and lengths wrong in many ways, so none of those is read.
    """
    buffer, at, marks_ends = bytearray(), 0, False
    while data := read():
        buffer += data
        while True:
            if not at:
                start = buffer.find(_JPEG_START)
                del buffer[: start if start >= 0 else -2]
                if start < 0:
                    break
                at = 2
            marker = _MARKER.search(buffer, at)
            if not marker:
                at = max(at, len(buffer) - 1)
                break
            at, code = marker.start(), marker[0][1]
            if code in (_START, _END):
                end = at + 2 * (code == _END)
                # Some cameras mark no ends. From one that does, this picture was cut short.
                marks_ends |= code == _END
                if code == _END or not marks_ends:
                    yield bytes(buffer[:end])
                del buffer[:end]
                at = 0
            elif at + 4 <= len(buffer):
                # A segment is skipped whole, since it may hold a thumbnail with its own markers.
                at += 2 + int.from_bytes(buffer[at + 2 : at + 4])
            else:
                break
        if len(buffer) > _MOST_PICTURE_BYTES:
            raise StreamError(StreamFault.NO_VIDEO)


def _get(target: RequestTarget, timeout_s: float) -> tuple[CameraChannel, http.client.HTTPResponse]:
    login = target.authenticator()
    while True:
        cookies = "; ".join(f"{name}={value}" for name, value in target.cookies.items())
        headers = login.header("GET", target.path) + (cookies and f"Cookie: {cookies}\r\n")
        request = (
            f"GET {target.path} HTTP/1.1\r\nHost: {target.host}\r\nUser-Agent: viewfuse\r\n"
            f"Accept: */*\r\nConnection: close\r\n{headers}\r\n"
        ).encode("latin-1")
        channel = ask(target, request, timeout_s)
        with contextlib.ExitStack() as unused:
            unused.callback(channel.close)
            response = unused.enter_context(_response(channel))
            if response.status < 300:
                unused.pop_all()
                return channel, response
        for header in response.headers.get_all("Set-Cookie", []):
            if cookie := _COOKIE.match(header):
                target.cookies[cookie[1]] = cookie[2]
        if response.status < 400:
            raise Redirection(response.getheader("Location", ""))
        if response.status != 401:
            raise StreamError(StreamFault.of_status(response.status))
        login.challenged(response.headers.get_all("WWW-Authenticate", []))


def _response(channel: CameraChannel) -> http.client.HTTPResponse:
    if not b"HTTP/".startswith(channel.reader.peek()[:5]):
        raise StreamError(StreamFault.OTHER_PROTOCOL)
    head = SimpleNamespace(makefile=lambda _: io.BytesIO(_head(channel.reader)))
    try:
        response = http.client.HTTPResponse(cast(socket.socket, head))
        response.begin()
    except (OSError, http.client.HTTPException) as error:
        fault = StreamFault.NO_ANSWER if isinstance(error, TimeoutError) else StreamFault.HUNG_UP
        raise StreamError(fault) from None
    response.fp = channel.reader
    return response


def _head(reader: io.BufferedReader) -> bytes:
    """Without malformed lines, after the first of which `http.client` would see no header."""
    lines = itertools.islice(iter(lambda: reader.readline(65536), b""), _MOST_HEAD_LINES)
    status = next(lines, b"")
    headers = itertools.takewhile(bytes.strip, lines)
    return status + b"".join(line for line in headers if _HEADER.match(line))
