"""The private channel over which a child process makes requests to its server.

The child inherits one end of a socket pair. For each request it passes a new socket over that
pair, so a slow answer delays no other. Requests and answers are JSON, checked against the
annotations of a `Protocol` in `requests.py`.
"""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, TypeVar, cast, get_type_hints

from pydantic import ConfigDict, TypeAdapter, validate_call

from common.errors import InputError, ViewfuseError
from common.runtime.worker import Worker
from fusion_server.store.records import NoPictureError, NotFoundError

Requests = TypeVar("Requests")

MAX_REQUEST_BYTES = 4_000_000
MAX_ANSWER_BYTES = 64_000_000
ACCEPT_TIMEOUT_S = 5.0
ANSWER_TIMEOUT_S = 300.0
"""Long enough for a model's preview."""

_MAX_CONCURRENT = 64
_CPU_SHARE = 0.25
"""The most of a core that requests get, after a burst. The rest of the time belongs to scoring."""
_BURST_S = 1.0
_MAX_CHARGE_S = 0.02
"""One slow request, such as loading a model, must not hold up the status for long afterwards."""

_ERRORS = {
    kind.__name__: kind for kind in (NotFoundError, NoPictureError, InputError, ViewfuseError)
}
_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class NoAnswerError(ViewfuseError):
    """The error for a server that is stopped, stuck or gone."""


class ControlServer:
    """The server's end of a channel. `handlers` maps each protocol to the object that answers it.

    Only the methods that a protocol declares can be called. Each runs on a thread of its own.
    """

    def __init__(self, channel: socket.socket, handlers: Mapping[type, object]) -> None:
        self._channel = channel
        self._methods = {
            f"{protocol.__name__}.{name}": (declared, getattr(handler, name))
            for protocol, handler in handlers.items()
            for name, declared in vars(protocol).items()
            if not name.startswith("_")
        }
        self._slots = threading.BoundedSemaphore(_MAX_CONCURRENT)
        self._budget_lock = threading.Lock()
        self._resume_s = 0.0
        self._worker = Worker("the console's requests", self._accept)
        self._worker.start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_RDWR)
        self._worker.finish(1.0)
        self._channel.close()

    def _accept(self) -> None:
        while True:
            time.sleep(max(self._resume_s - time.monotonic(), 0))
            data, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
            if not data:
                return
            for descriptor in descriptors:
                self._slots.acquire()
                connection = socket.socket(fileno=descriptor)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.settimeout(ACCEPT_TIMEOUT_S)
                # The client sends nothing before this, so a request that timed out never runs.
                connection.sendall(b".")
                if request := _read(connection, MAX_REQUEST_BYTES):
                    connection.sendall(self._answer(request))
        finally:
            self._slots.release()
            charge_s = min(time.thread_time(), _MAX_CHARGE_S) / _CPU_SHARE
            with self._budget_lock:
                self._resume_s = max(self._resume_s, time.monotonic() - _BURST_S) + charge_s

    def _answer(self, request: bytes) -> bytes:
        """The name of an error or nothing, a line break, and the error's text or the result."""
        try:
            name, arguments, options = json.loads(request)
            declared, method = self._methods[name]
            _checker(declared)(None, *arguments, **options)
            return b"\n" + _result_codec(declared).dump_json((method(*arguments, **options),))
        except ViewfuseError as error:
            kind = next(name for name, kind in _ERRORS.items() if isinstance(error, kind))
            return f"{kind}\n{error}".encode(errors="replace")
        except Exception as error:  # noqa: BLE001 - logged, and shown as a fault
            self._worker.report(error)
            return b"ViewfuseError\nThe server failed at this request. Its log has the details."


class ControlClient:
    """The child's end of a channel. Any thread may use it."""

    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._channel.settimeout(ACCEPT_TIMEOUT_S)

    def proxy(self, protocol: type[Requests] | Callable[[], Requests]) -> Requests:
        """An object whose methods send the protocol's requests, and raise the server's errors."""
        methods = {
            name: staticmethod(partial(self._call, declared))
            for name, declared in vars(protocol).items()
            if not name.startswith("_")
        }
        return cast(Requests, type("Proxy", (), methods)())

    def wait_until_closed(self) -> None:
        """Return once the server has closed its end, or has died."""
        with contextlib.suppress(ConnectionError):
            while True:
                with contextlib.suppress(TimeoutError):
                    self._channel.recv(1)
                    return

    def _call(self, declared: Callable[..., object], *arguments: object, **options: object) -> Any:
        text = json.dumps([declared.__qualname__, arguments, options], ensure_ascii=False)
        # Users' text can hold halves of surrogate pairs, which UTF-8 cannot.
        request = text.encode(errors="replace")
        if len(request) > MAX_REQUEST_BYTES:
            raise InputError("The request is too large.")
        try:
            answer = self._exchange(request)
        except OSError:
            answer = b""
        if not answer:
            raise NoAnswerError(
                "The fusion server does not answer its console, so it may not be scoring. "
                "Restart it if this lasts."
            )
        kind, _, body = answer.partition(b"\n")
        if kind:
            raise _ERRORS[kind.decode()](body.decode())
        return _result_codec(declared).validate_json(body)[0]

    def _exchange(self, request: bytes) -> bytes:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._channel, [b"."], [theirs.fileno()])
            ours.settimeout(ACCEPT_TIMEOUT_S)
            ours.recv(1)
            ours.sendall(request)
            ours.shutdown(socket.SHUT_WR)
            ours.settimeout(ANSWER_TIMEOUT_S)
            return _read(ours, MAX_ANSWER_BYTES)


def _read(connection: socket.socket, limit: int) -> bytes:
    """All that the other end sends, or nothing if that exceeds the limit."""
    data = bytearray()
    while len(data) <= limit and (piece := connection.recv(1 << 16)):
        data += piece
    return bytes(data) if len(data) <= limit else b""


@cache
def _checker(declared: Callable[..., object]) -> Callable[..., object]:
    """A protocol's method has no body, so calling this only checks the arguments."""
    return validate_call(config=ConfigDict(strict=True))(declared)


@cache
def _result_codec(declared: Callable[..., object]) -> TypeAdapter[Any]:
    # The tuple lets the config apply to a dataclass.
    result = get_type_hints(declared)["return"]
    return TypeAdapter(tuple[result], config=_JSON)  # type: ignore[valid-type]
