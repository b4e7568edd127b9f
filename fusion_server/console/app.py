"""The console's web application, and the loop that reports its health to the server."""

import contextlib
import logging
import os
import socket
import threading
from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.staticfiles import StaticFiles

from common.config.folder import Site
from common.runtime.worker import repeating, worker_faults
from fusion_server.console import errors, login, pages
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.middleware import AuthMiddleware
from fusion_server.console.api import admin, events, models, scenes, status, users
from fusion_server.console.context import TOKEN_SCHEME, ConsoleContext
from fusion_server.console.schemas import API
from fusion_server.control.channel import ControlClient, NoAnswerError
from fusion_server.control.web import serving

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1_000_000
_LOGINS_CHECK_S = 3.0

_DESCRIPTION = (
    "All that the console does. Send a token as `Authorization: Bearer TOKEN`. Names that end in "
    "`_s` are seconds, and instants count from 1970. A failure has a `detail` for users."
)


def run(site: Site, server: str, channel: socket.socket, listener: socket.socket) -> None:
    """Serve the console on `listener` until the server at the other end of `channel` is gone."""
    client = ControlClient(channel)
    threading.Thread(target=_exit_with_server, args=[client], daemon=True).start()
    logins = LoginStore(site, server, strict=False)
    if not logins.fault and not logins.users():
        log.info("the console has no users yet; `viewfuse login-link SITE` lets you in")
    console = ConsoleContext(site, server, client, logins)
    app = _application()
    app.state.context = console
    guarded = AuthMiddleware(app, logins, console.cookies, lambda: console.url)

    def heartbeat() -> None:
        with contextlib.suppress(NoAnswerError):
            console.url = console.server.heartbeat(logins.fault, worker_faults())

    while not console.url:
        heartbeat()
    ticked = threading.Event()
    with (
        repeating("checking logins", _LOGINS_CHECK_S, logins.check),
        serving(guarded, listener, ticked.set),
    ):
        # A blocked event loop stops the heartbeats, and the server then replaces this process.
        while ticked.wait():
            ticked.clear()
            heartbeat()


def _exit_with_server(client: ControlClient) -> None:
    client.wait_until_closed()
    os._exit(0)


def _application() -> FastAPI:
    app = FastAPI(
        title="viewfuse",
        version=version("viewfuse"),
        description=_DESCRIPTION,
        # FastAPI's own reference pages load scripts from other sites.
        openapi_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        exception_handlers=errors.HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        # A trace would carry one-time links and passwords to wherever the environment says.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for part in (status, scenes, events, models, admin, users):
        app.include_router(
            part.router,
            prefix=API,
            dependencies=[Depends(TOKEN_SCHEME)],
            responses=errors.DESCRIBED,
        )
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    app.include_router(login.router)
    app.include_router(pages.router)
    return app
