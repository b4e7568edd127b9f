"""The console's place in the server: one web application behind one gate."""

import logging
from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from fusion_server.console import errors, login, pages
from fusion_server.console.access.cookies import SessionCookies
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.middleware import AuthMiddleware
from fusion_server.console.access.throttle import LoginThrottle
from fusion_server.console.api import admin, events, models, scenes, status, users
from fusion_server.console.context import TOKEN_SCHEME, ConsoleContext
from fusion_server.console.export import Exporter
from fusion_server.console.schemas import API
from fusion_server.console.status_cache import StatusCache
from fusion_server.events.commands import EventService
from fusion_server.ingest.service import FusionService
from fusion_server.learning.service import LearningService

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1_000_000

_DESCRIPTION = (
    "All that the console does. Send a token as `Authorization: Bearer TOKEN`. Names that end in "
    "`_s` are seconds, and instants count from 1970. A failure has a `detail` for people."
)


def attach(
    service: FusionService, store: EventService, learning: LearningService, logins: LoginStore
) -> ASGIApp:
    def url() -> str:
        return service.config_snapshot.config.servers[service.name].console_link

    if not logins.fault and not logins.users():
        log.info("the console has no users yet; `viewfuse login-link SITE` lets you in")
    cookies = SessionCookies(logins.secret, url)
    app = _application()
    app.state.context = ConsoleContext(
        service=service,
        store=store,
        learning=learning,
        board=StatusCache(service, store),
        exporter=Exporter(store),
        logins=logins,
        cookies=cookies,
        throttle=LoginThrottle(logins, cookies),
        url=url,
    )
    return AuthMiddleware(app, logins, cookies, url)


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
