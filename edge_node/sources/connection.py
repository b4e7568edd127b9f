"""One connection to a camera, from its address to compressed frames."""

import contextlib
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import quote, urlsplit

import av
from av.container import InputContainer
from av.video import VideoStream

from common.errors import InputError
from common.sources import is_local_camera, with_password
from edge_node.sources.faults import Fault, StreamError
from edge_node.sources.libav import open_input
from edge_node.sources.network import reach, tls_relay, uses_tls
from edge_node.sources.parcels import Coding, Parcel

PATIENCE_S = 4.0
"""How long an edge waits for an answer or a frame before it connects anew."""

# FFmpeg cuts an RTSP login off here, which would then be refused as if it were mistyped.
_LONGEST_RTSP_LOGIN = 127
_ANSWERS: dict[type[av.FFmpegError], Fault] = {
    av.HTTPUnauthorizedError: Fault.LOGIN,
    av.HTTPForbiddenError: Fault.FORBIDDEN,
    av.HTTPNotFoundError: Fault.WRONG_PATH,
    av.HTTPBadRequestError: Fault.WRONG_PATH,
    av.HTTPOtherClientError: Fault.REJECTED,
    av.HTTPServerError: Fault.REJECTED,
}


@dataclass(frozen=True, slots=True)
class Access:
    """How to get at a camera."""

    address: str
    """Without its password, and so safe to show."""
    password: str | None = field(default=None, repr=False)
    transport: str = "tcp"
    certificate: str | None = field(default=None, repr=False)
    """The text of a PEM file."""

    def __post_init__(self) -> None:
        user = urlsplit(self.address).username
        login = f"{user}:{quote(self.password or '', safe='')}"
        if self.is_rtsp and user and len(login) > _LONGEST_RTSP_LOGIN:
            raise InputError(
                f"An RTSP user name and password can have {_LONGEST_RTSP_LOGIN - 1} characters "
                "together, and each special one counts as three. Give the camera a shorter one."
            )

    @property
    def is_rtsp(self) -> bool:
        return self.address.startswith("rtsp")


def receive(access: Access, patience_s: float = PATIENCE_S) -> Generator[Parcel, None, None]:
    """A camera's frames as they come. It ends only with a StreamError."""
    fault = Fault.NO_FIRST_FRAME
    with contextlib.ExitStack() as stack:
        container = _open(access, patience_s, stack)
        if isinstance(container, Fault):
            raise StreamError(container)
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise StreamError(Fault.NO_VIDEO)
        try:
            for parcel in _parcels(container, access, patience_s):
                fault, last_s = Fault.STALLED, parcel.received_s
                yield parcel
        except av.FFmpegError:
            # Its text holds the address with the password, so it must not travel any further.
            pass
        if fault is Fault.STALLED and time.monotonic() - last_s < patience_s / 2:
            fault = Fault.ENDED
    raise StreamError(fault)


def _open(access: Access, patience_s: float, stack: contextlib.ExitStack) -> InputContainer | Fault:
    if is_local_camera(access.address):
        return _open_device(access.address, patience_s, stack)
    address, options = access.address, _options(access)
    if uses_tls(address):
        port = stack.enter_context(tls_relay(address, access.certificate, patience_s))
        parts = urlsplit(address)
        user, at, host = parts.netloc.rpartition("@")
        path = address.partition(parts.netloc)[2]
        address = f"{parts.scheme.removesuffix('s')}://{user}{at}127.0.0.1:{port}{path}"
        # A redirection would lead past the relay, and so out of TLS.
        options |= {"rtsp_transport": "tcp", "headers": f"Host: {host}\r\n", "max_redirects": "0"}
    if access.password is not None:
        address = with_password(address, access.password)
    started_s = time.monotonic()
    try:
        return stack.enter_context(_connect(address, options, patience_s))
    except av.FFmpegError as error:
        if fault := _ANSWERS.get(type(error)):
            # Asked to play a stream of sound without its sound, a server just says no.
            unexplained = fault is Fault.REJECTED and access.is_rtsp
            return Fault.NO_VIDEO if unexplained and _is_sound(address, options) else fault
        if isinstance(error, ConnectionRefusedError):
            return Fault.REFUSED
        unreadable = isinstance(error, av.InvalidDataError | av.error.ArgumentError)
    # FFmpeg's other errors do not say how far it got.
    timed_out = time.monotonic() - started_s >= patience_s
    reach(access.address, patience_s / 4).close()
    if timed_out:
        return Fault.NO_ANSWER
    return Fault.NO_VIDEO if unreadable and not access.is_rtsp else Fault.HUNG_UP


def _connect(address: str, options: dict[str, str], patience_s: float) -> InputContainer:
    # After a read times out, FFmpeg waits as long again.
    timeout = (patience_s, 0.6 * patience_s)
    return open_input(address, container_options=options, timeout=timeout)


def _is_sound(address: str, options: dict[str, str]) -> bool:
    try:
        with _connect(address, options | {"allowed_media_types": "video+audio"}, 2.0) as container:
            return not container.streams.video
    except av.FFmpegError:
        return False


def _options(access: Access) -> dict[str, str]:
    if access.is_rtsp:
        return {
            "protocol_whitelist": "tcp,udp,rtp",
            "rtsp_transport": access.transport,
            "allowed_media_types": "video",
            "probesize": "32",
            "fpsprobesize": "0",
            # Over UDP: room for a large keyframe, and a short wait for a packet that is missing.
            "buffer_size": "4194304",
            "max_delay": "100000",
        }
    return {
        "protocol_whitelist": "http,tcp",
        # Not playlists, which would send FFmpeg on to other addresses.
        "format_whitelist": "mpjpeg,mjpeg,flv,live_flv,mpegts,mp4,matroska,h264,hevc",
        # A proxy named in the environment would be handed the password.
        "http_proxy": "",
        "seekable": "0",
        "analyzeduration": "500000",
        "fpsprobesize": "0",
    }


def _open_device(
    path: str, patience_s: float, stack: contextlib.ExitStack
) -> InputContainer | Fault:
    # Compressed frames reach the full rate over USB, and take less room in the ring of evidence.
    for options in ({"input_format": "mjpeg"}, {}):
        with contextlib.suppress(av.FFmpegError, ValueError):
            device = av.open(path, format="v4l2", container_options=options, timeout=patience_s)
            return stack.enter_context(device)
    return Fault.NO_DEVICE


def _parcels(container: InputContainer, access: Access, patience_s: float) -> Iterator[Parcel]:
    stream = container.streams.video[0]
    coding = coding_of(stream)
    # Bare pictures have no timestamps. FFmpeg makes some up, at 25 a second.
    stamped = container.format.name not in ("mpjpeg", "mjpeg", "h264", "hevc")
    tick_s = float(stream.time_base or 0) if stamped else 0.0
    # From RTSP, FFmpeg hands such a frame on only when the next one begins to arrive.
    held_back = access.is_rtsp and coding.codec in ("h264", "hevc")
    last_s = time.monotonic()
    for packet in container.demux():
        now_s = time.monotonic()
        if packet.stream_index != stream.index or not packet.size:
            if now_s - last_s > patience_s:
                return
            continue
        if packet.has_sidedata("new_extradata"):
            extradata = bytes(packet.get_sidedata("new_extradata"))
            if extradata != coding.extradata:
                coding = replace(coding, extradata=extradata)
        stamp_s = packet.pts * tick_s if tick_s and packet.pts is not None else None
        key = packet.is_keyframe or coding.independent
        yield Parcel(bytes(packet), coding, key, stamp_s, last_s if held_back else now_s, now_s)
        last_s = now_s


def coding_of(stream: VideoStream) -> Coding:
    context = stream.codec_context
    raw = None
    if context.name == "rawvideo" and context.pix_fmt:
        raw = (context.width, context.height, context.pix_fmt)
    return Coding(context.name, context.codec.intra_only or bool(raw), context.extradata, raw)
