"""One connection to a camera, by RTSP, HTTP or a device, from its address to compressed frames.

`probe`, `camera password` and an edge all open a camera through `receive`, with the same timeouts.
"""

import contextlib
import http.client
import io
import itertools
import re
import socket
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import cast
from urllib.parse import unquote, urlsplit

import av
from av.container import InputContainer
from av.video import VideoStream

from common.config.sources import PASSWORD_MARK, is_local_camera, is_own_token, with_password
from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.libav import open_input, packets_and_losses
from edge_node.sources.network import CameraChannel, Redirection, RequestTarget, ask, without_login
from edge_node.sources.packets import CodecParameters, Packet
from edge_node.sources.rtsp import RtspRelay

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


HANDSHAKE_TIMEOUT_S = 40.0
"""The longest wait for each answer of a handshake, and then for the first frame."""

_STALL_S = 4.8
_MOST_REDIRECTIONS = 5
_RTSP_OPTIONS = {
    "protocol_whitelist": "tcp,udp,rtp",
    "allowed_media_types": "video",
    "probesize": "32",
    "fpsprobesize": "0",
    # Over UDP: room for a large keyframe, and a short wait for a packet that is missing.
    "buffer_size": "4194304",
    "max_delay": "100000",
}
_HTTP_OPTIONS = {
    # Not playlists, which would send FFmpeg on to other addresses.
    "format_whitelist": "mjpeg,flv,live_flv,mpegts,mp4,matroska,h264,hevc",
    "analyzeduration": "500000",
    "fpsprobesize": "0",
}


@dataclass(frozen=True, slots=True)
class CameraAccess:
    """A camera's address and credentials."""

    address: str
    """Without its secrets, and so safe to show."""
    password: str | None = field(default=None, repr=False)
    transport: str = "tcp"
    certificate: str | None = field(default=None, repr=False)
    """The text of a PEM file."""
    with_tokens: str | None = field(default=None, repr=False)
    """The address as it was written, with any tokens that `address` leaves out."""

    @property
    def holds_password(self) -> bool:
        """Whether a secret is part of the address, so that every request counts as a login."""
        return PASSWORD_MARK in self.address

    def may_be_refusal(self, fault: StreamFault) -> bool:
        """A camera that takes its password in the address has no standard way to refuse it."""
        unexplained = fault in (StreamFault.HUNG_UP, StreamFault.NO_VIDEO, StreamFault.FORBIDDEN)
        return unexplained and self.holds_password and not is_own_token(self.address)

    def target(self) -> RequestTarget:
        written, password = self.with_tokens or self.address, self.password or ""
        user = unquote(urlsplit(written).username or "") or None
        address = with_password(without_login(written), password)
        return RequestTarget(address, user, password, self.certificate, self.holds_password)


def receive(
    access: CameraAccess,
    timeout_s: float = HANDSHAKE_TIMEOUT_S,
    accepted: Callable[[], None] = lambda: None,
) -> Generator[Packet, None, None]:
    """A camera's frames as they come. It ends only with a StreamError.

    `accepted` is called, on another thread, when an RTSP camera has agreed to play.
    """
    if is_local_camera(access.address):
        yield from _from_device(access.address)
    target = access.target()
    for _ in range(_MOST_REDIRECTIONS + 1):
        try:
            if target.address.startswith("rtsp"):
                udp = access.transport == "udp" and not target.address.startswith("rtsps")
                yield from _from_rtsp(target, udp, timeout_s, accepted)
            else:
                yield from _from_http(target, timeout_s)
        except Redirection as redirection:
            location = redirection.location
        target = target.redirected(location)
    raise StreamError(StreamFault.BAD_REDIRECTION)


def _from_rtsp(
    target: RequestTarget, udp: bool, timeout_s: float, accepted: Callable[[], None]
) -> Iterator[Packet]:
    options = _RTSP_OPTIONS | {"rtsp_transport": "udp" if udp else "tcp"}
    if not udp:
        # A camera or relay that cannot keep up drops packets over TCP too. FFmpeg notices that
        # only if it has a queue, and this is the shortest.
        options["reorder_queue_size"] = "2"
    # The relay ends a handshake that takes too long. After a read times out, FFmpeg waits as long
    # again.
    timeout = (10 * timeout_s, _STALL_S / 2)
    last_s = None
    with (
        contextlib.closing(RtspRelay(target, udp, timeout_s, accepted)) as relay,
        contextlib.suppress(av.FFmpegError),
        open_input(relay.address, container_options=options, timeout=timeout) as container,
    ):
        for packet in _packets(container, timeout_s):
            relay.delivering()
            last_s = packet.received_s
            yield packet
    if last_s is None or isinstance(relay.failure, Redirection):
        raise relay.failure
    raise StreamError(
        StreamFault.ENDED if time.monotonic() - last_s < _STALL_S / 2 else StreamFault.STALLED
    )


def _from_http(target: RequestTarget, timeout_s: float) -> Iterator[Packet]:
    delivered = False
    with contextlib.closing(HttpBody(target, timeout_s)) as body:
        with contextlib.suppress(av.FFmpegError):
            for packet in _pictures(body) if body.is_mjpeg() else _demuxed(body, timeout_s):
                delivered = True
                yield packet
                body.until_s = time.monotonic() + _STALL_S
        if body.timed_out:
            raise StreamError(StreamFault.STALLED if delivered else StreamFault.NO_FIRST_FRAME)
    raise StreamError(StreamFault.ENDED if delivered else StreamFault.NO_VIDEO)


def _pictures(body: HttpBody) -> Iterator[Packet]:
    parameters, pictures = CodecParameters("mjpeg", independent=True), jpeg_pictures(body.read)
    # One picture alone is a snapshot, and no stream.
    next(pictures, None)
    for picture in pictures:
        now_s = time.monotonic()
        yield Packet(picture, parameters, True, None, now_s, now_s)


def _demuxed(body: HttpBody, timeout_s: float) -> Iterator[Packet]:
    with open_input(body, container_options=_HTTP_OPTIONS) as container:
        yield from _packets(container, timeout_s)


def _from_device(path: str) -> Iterator[Packet]:
    # Compressed frames reach the full rate over USB, and take less room in the evidence buffer.
    for options in ({"input_format": "mjpeg"}, {}):
        try:
            device = av.open(path, format="v4l2", container_options=options, timeout=_STALL_S)
        except (av.FFmpegError, ValueError):
            continue
        fault = StreamFault.NO_FIRST_FRAME
        with device, contextlib.suppress(av.FFmpegError):
            for packet in _packets(device, _STALL_S):
                fault = StreamFault.STALLED
                yield packet
        raise StreamError(fault)
    raise StreamError(StreamFault.NO_DEVICE)


def _packets(container: InputContainer, timeout_s: float) -> Iterator[Packet]:
    if not container.streams.video:
        raise StreamError(StreamFault.NO_VIDEO)
    if (stream := container.streams.video[0]).codec_context is None:
        raise StreamError(StreamFault.UNKNOWN_CODEC)
    parameters = parameters_of(stream)
    # Bare pictures have no timestamps. FFmpeg makes some up, at 25 a second.
    stamped = container.format.name not in ("mjpeg", "h264", "hevc")
    tick_s = float(stream.time_base or 0) if stamped else 0.0
    # From RTSP, FFmpeg hands such a frame on only when the next one begins to arrive.
    held_back = container.format.name == "rtsp" and parameters.codec in ("h264", "hevc")
    last_s = time.monotonic()
    for demuxed, lost in packets_and_losses(container):
        now_s = time.monotonic()
        if demuxed.stream_index != stream.index or not demuxed.size:
            if now_s - last_s > timeout_s:
                return
            continue
        if demuxed.has_sidedata("new_extradata"):
            extradata = bytes(demuxed.get_sidedata("new_extradata"))
            if extradata != parameters.extradata:
                parameters = replace(parameters, extradata=extradata)
        stamp_s = demuxed.pts * tick_s if tick_s and demuxed.pts is not None else None
        key = demuxed.is_keyframe or parameters.independent
        arrival_s = last_s if held_back else now_s
        incomplete = lost and not parameters.independent
        yield Packet(
            bytes(demuxed), parameters, key, stamp_s, arrival_s, now_s, incomplete=incomplete
        )
        last_s, timeout_s = now_s, _STALL_S


def parameters_of(stream: VideoStream) -> CodecParameters:
    context = stream.codec_context
    raw = None
    if context.name == "rawvideo" and context.pix_fmt:
        raw = (context.width, context.height, context.pix_fmt)
    return CodecParameters(
        context.name, context.codec.intra_only or bool(raw), context.extradata, raw
    )
