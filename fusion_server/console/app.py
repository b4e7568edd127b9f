"""The console's web application, its error responses, and its heartbeats to the server."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Coroutine
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.staticfiles import StaticFiles

from common.config.folder import Site
from common.errors import InputError, ViewfuseError
from common.runtime.worker import repeating, worker_faults
from fusion_server.console import pages
from fusion_server.console.access.logins import LoginStore, NoSuchLoginError
from fusion_server.console.access.middleware import AuthMiddleware
from fusion_server.console.api import (
    admin,
    arming,
    cameras,
    events,
    history,
    hours,
    privacy,
    questions,
    scenes,
    status,
)
from fusion_server.console.context import TOKEN_SCHEME, ConsoleContext
from fusion_server.console.limits import enforce_limits
from fusion_server.console.schemas import API, Schema
from fusion_server.control.channel import ControlClient, NoAnswerError
from fusion_server.control.web import serving
from fusion_server.store.records import NoPictureError, NotFoundError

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
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        # A trace would carry one-time links and passwords to wherever the environment says.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    routers = (
        status.router,
        scenes.router,
        cameras.router,
        events.router,
        history.router,
        hours.router,
        scenes.models_router,
        questions.router,
        privacy.router,
    )
    for router in (*routers, arming.router, admin.audit_router, admin.router):
        app.include_router(
            router,
            prefix=API,
            dependencies=[Depends(TOKEN_SCHEME), Depends(enforce_limits)],
            responses=DESCRIBED,
        )
    app.mount("/static", StaticFiles(directory=pages.STATIC))
    app.include_router(pages.login_router)
    app.include_router(pages.router)
    return app


_STATUSES: dict[type[Exception], int] = {
    NotFoundError: 404,
    NoSuchLoginError: 404,
    InputError: 400,
    NoPictureError: 409,
}


class Failure(Schema):
    """The body of every error response."""

    detail: str
    """The cause and the remedy, as a sentence."""


DESCRIBED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Failure, "description": "The request is refused."},
    "503": {"model": Failure, "description": "The disk or the scoring thread has a fault."},
}


async def _refusal(_request: Request, error: Exception) -> Response:
    status = next((s for kind, s in _STATUSES.items() if isinstance(error, kind)), 503)
    return _failure(status, str(error))


async def _invalid(_request: Request, invalid: RequestValidationError) -> Response:
    # FastAPI's own answer repeats the input, which may be a password.
    error = invalid.errors()[0]
    place = ".".join(map(str, error["loc"][1:])) or error["loc"][0]
    if error["type"] in ("json_invalid", "model_attributes_type"):
        return _failure(400, "Send a JSON object, with `Content-Type: application/json`.")
    return _failure(400, f"{place}: {error['msg'].removeprefix('Value error, ').rstrip('.')}.")


def _failure(status: int, detail: str) -> Response:
    # JSON can carry halves of surrogate pairs, which UTF-8 cannot.
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status)


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Coroutine[Any, Any, Response]]] = {
    ViewfuseError: _refusal,
    RequestValidationError: _invalid,
}
