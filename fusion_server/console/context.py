"""What the routes work with, and how each states the role that it needs."""

import logging
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Security
from fastapi.security import HTTPBearer

from common.config.folder import Site
from fusion_server.console.access.cookies import SessionCookies
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.throttle import LoginThrottle
from fusion_server.console.access.users import Caller, Role
from fusion_server.console.status_cache import StatusCache
from fusion_server.control.channel import ControlClient, NoAnswerError
from fusion_server.control.requests import EventRequests, ModelRequests, ServerRequests
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.queries import ReadOnlyDatabase, StoreReader

log = logging.getLogger(__name__)


class ConsoleContext:
    """The objects that routes use. `events`, `models` and `server` send requests to the server."""

    def __init__(self, site: Site, server: str, client: ControlClient, logins: LoginStore) -> None:
        self.site = site
        self.url = ""
        """The console's address as users open it, which follows the config."""
        self.events: EventRequests = client.proxy(EventRequests)
        self.models: ModelRequests = client.proxy(ModelRequests)
        self.server: ServerRequests = client.proxy(ServerRequests)
        folder = site.server_state(server)
        database = ReadOnlyDatabase(folder, self.events.report_damage)
        self.store = StoreReader(database, EvidenceFiles(folder))
        self.status = StatusCache(self.events)
        self.logins = logins
        self.cookies = SessionCookies(logins.secret, lambda: self.url)
        self.throttle = LoginThrottle(logins, self.cookies)

    def audit(self, who: str, action: str, **details: str) -> None:
        """Record an action. If the server is stuck it is logged, so that users can still log in."""
        try:
            self.events.audit(who, action, **details)
        except NoAnswerError:
            log.warning("not in the audit trail: %r %s %r", who, action, details)


TOKEN_SCHEME = HTTPBearer(
    scheme_name="token",
    description="An API token, from `viewfuse token add` or the console's settings.",
    auto_error=False,
)
"""This only describes the API. `AuthMiddleware` checks the token or the cookie."""


# These are coroutines because FastAPI would run each plain function on another thread.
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
