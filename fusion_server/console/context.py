"""What the routes work with, and how each states the role that it needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer

from common.config.site import SceneConfig
from fusion_server.console.access.cookies import SessionCookies
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.throttle import LoginThrottle
from fusion_server.console.access.users import Caller, Role
from fusion_server.console.export import Exporter
from fusion_server.console.status_cache import StatusCache
from fusion_server.events.commands import EventService
from fusion_server.ingest.service import FusionService
from fusion_server.learning.service import LearningService
from fusion_server.store.records import NotFoundError


@dataclass(frozen=True, slots=True)
class ConsoleContext:
    service: FusionService
    store: EventService
    learning: LearningService
    board: StatusCache
    exporter: Exporter
    logins: LoginStore
    cookies: SessionCookies
    throttle: LoginThrottle
    url: Callable[[], str]
    """The console's address as people open it, which follows the config."""

    def scene_config(self, name: str) -> SceneConfig:
        config = self.service.config_snapshot.config.scenes.get(name)
        if config is None or config.server != self.service.name:
            raise NotFoundError("This server has no such scene.")
        return config


TOKEN_SCHEME = HTTPBearer(
    scheme_name="token",
    description="An API token, from `viewfuse token add` or the console's settings.",
    auto_error=False,
)
"""It only describes. The gate has checked the token or the cookie before a route runs."""


# These are coroutines because FastAPI would give each plain function a turn on another thread.
async def _context(request: Request) -> ConsoleContext:
    context: ConsoleContext = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


Console = Annotated[ConsoleContext, Depends(_context)]
Anyone = Annotated[Caller, Depends(_caller)]


async def _admin(caller: Anyone, _: Annotated[object, Depends(TOKEN_SCHEME)]) -> Caller:
    if caller.role is not Role.ADMIN:
        raise HTTPException(403, "Only an administrator may do this.")
    return caller


Admin = Annotated[Caller, Security(_admin, scopes=[Role.ADMIN.value])]
