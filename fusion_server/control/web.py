"""Serving a web application from a supervised thread."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from common.link.sockets import cannot_listen
from common.runtime.worker import Worker

_TIMEOUT_S = 60.0


def listen(purpose: str, host: str, port: int) -> socket.socket:
    """Take a port before anything starts, so that one in use is a plain error."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise cannot_listen(purpose, host, port, error.errno) from None
    # asyncio does not set this on such a socket's connections, and each answer would wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serving(
    app: ASGIApp, listener: socket.socket, on_tick: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """`on_tick` is called once a second from the event loop, for as long as that runs."""

    async def beat() -> None:
        worker.beat()
        on_tick()

    # No access log: an address may hold a one-time login.
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        lifespan="off",
        limit_concurrency=1024,
        timeout_graceful_shutdown=2,
        callback_notify=beat,
        timeout_notify=0,
    )
    server = uvicorn.Server(config)
    # uvicorn closes the socket that it is given, and a restart needs the port again.
    name = f"port {listener.getsockname()[1]}"
    worker = Worker(name, lambda: server.run([listener.dup()]), timeout_s=_TIMEOUT_S)
    worker.start()
    try:
        yield
    finally:
        server.should_exit = True
        worker.finish(3)
