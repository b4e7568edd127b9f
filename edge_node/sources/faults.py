"""The ways in which a stream fails, each with what to do about it."""

import enum

from common.errors import InputError
from common.link.messages import Condition


class StreamFault(enum.Enum):
    """A reason why a stream gives no pictures, in the words that users see."""

    NO_SUCH_HOST = "no such host. Check the spelling of its name, or use its IP address"
    REFUSED = (
        "the connection was refused. Check the port, and that this kind of stream is switched on "
        "in the camera"
    )
    UNREACHABLE = (
        "the host does not answer. Check its address, power and cable, and any firewall on the way"
    )
    NO_ANSWER = (
        "the port is open, but no stream answers there. Check the port and the start of the "
        "address, and that the camera has not reached its limit of viewers"
    )
    HUNG_UP = (
        "the camera hung up before any video came. Check the port, the start of the address and "
        "the path; some cameras also do this when the password is wrong"
    )
    UNTRUSTED = (
        "its TLS certificate is not trusted for this host name. To trust the camera's own, save "
        "it with `viewfuse probe --save-certificate FILE ADDRESS` and name that file as the "
        "camera's `certificate`"
    )
    OTHER_CERTIFICATE = (
        "it shows another TLS certificate than the pinned one. If the camera's was renewed, save "
        "it again with `viewfuse probe --save-certificate FILE ADDRESS`"
    )
    NO_TLS = "the TLS handshake failed. Check that this port speaks TLS 1.2 or later"
    LOGIN = (
        "wrong password or user name: the login was refused. Check both before you try again, "
        "since recorders lock an address out after a few failures"
    )
    MAYBE_LOGIN = (
        "the camera no longer gives video for the password in its address. It is restarting, or "
        "the password was changed: then store the new one with `viewfuse camera password`"
    )
    NO_USER = "the camera asks for a login. Put a user name in the address, as in USER@HOST"
    LOGIN_METHOD = (
        "the camera asks for a kind of login other than Basic or Digest. Choose Digest in its "
        "settings"
    )
    LOGIN_ELSEWHERE = (
        "the camera redirects to another host that asks for a login, and a password is sent only "
        "to the host that it was given for. Use that host's own address"
    )
    FORBIDDEN = (
        "the camera answered 403 Forbidden: it has reached its limit of viewers, this user may not "
        "view this stream, or it has locked this address out. Close other viewers, and check the "
        "user's rights"
    )
    BUSY = (
        "the camera is busy: it has reached its limit of viewers or of bandwidth, or is starting "
        "up. Close other viewers, or use the sub-stream"
    )
    OTHER_PROTOCOL = (
        "this port speaks another protocol. Check the port, and whether the address should start "
        "with rtsp://, rtsps://, http:// or https://"
    )
    OTHER_TRANSPORT = "the camera does not offer this `transport`. Try the other one, TCP or UDP"
    LEAVES_TLS = (
        "the camera redirects to an address without TLS, which is not followed. Use an address "
        "that it serves inside TLS, or give the unencrypted one yourself"
    )
    BAD_REDIRECTION = (
        "the camera redirects in a circle, or to an address of another kind. Use the address of "
        "the stream itself"
    )
    UNKNOWN_CODEC = "the video's codec cannot be decoded. Set the camera to H.264, H.265 or MJPEG"
    WRONG_PATH = (
        "wrong path: the camera has no stream at this address, or that stream is off. Check the "
        "path and the channel number"
    )
    REJECTED = (
        "the camera turned the request down. Check the path, and that it has not reached its limit "
        "of viewers"
    )
    NO_VIDEO = (
        "no video: this address gives only sound, a web page, a playlist or a single picture. Use "
        "the address of the video stream itself"
    )
    NO_FIRST_FRAME = (
        "no first frame: the stream opened, but no picture came. Over UDP a firewall may drop it, "
        "so try TCP; and set the camera's keyframe interval to 2 s or less"
    )
    UNDECODABLE = (
        "pictures come, but none can be decoded. Switch off the stream's encryption and any smart "
        "codec in the camera's settings"
    )
    STALLED = "pictures stopped coming"
    ENDED = "the camera closed the stream"
    NO_DEVICE = (
        "the device cannot be opened. Check that it is plugged in, that no other program uses it, "
        "and that this user is in the group `video`"
    )

    @property
    def condition(self) -> Condition:
        return _CONDITIONS.get(self, "unreachable")

    @classmethod
    def of_status(cls, status: int) -> "StreamFault":
        """What a failure's code means, in RTSP or HTTP."""
        return _STATUSES.get(status, cls.REJECTED)


_CONDITIONS: dict[StreamFault, Condition] = {
    StreamFault.LOGIN: "login_refused",
    StreamFault.NO_USER: "login_refused",
    StreamFault.LOGIN_METHOD: "login_refused",
    StreamFault.LOGIN_ELSEWHERE: "login_refused",
    StreamFault.NO_FIRST_FRAME: "stalled",
    StreamFault.UNDECODABLE: "stalled",
    StreamFault.STALLED: "stalled",
}
_STATUSES = {
    401: StreamFault.LOGIN,
    403: StreamFault.FORBIDDEN,
    461: StreamFault.OTHER_TRANSPORT,
    **dict.fromkeys((400, 404, 410), StreamFault.WRONG_PATH),
    **dict.fromkeys((429, 453, 503), StreamFault.BUSY),
}


class StreamError(InputError):
    """The failure of a stream. Its text is fixed, so that it cannot hold a password."""

    def __init__(self, fault: StreamFault) -> None:
        super().__init__(f"{fault.value}.")
        self.fault = fault
