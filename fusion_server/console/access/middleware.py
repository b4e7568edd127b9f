"""Authenticating requests before any route sees them. A new route is closed by default."""

import re
from base64 import b64encode
from collections.abc import Callable
from hashlib import sha256
from importlib.resources import files
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from common.errors import ViewfuseError
from fusion_server.console.access.cookies import SessionCookies
from fusion_server.console.access.logins import LoginStore

SCRIPT_HEADER = "x-viewfuse-console"
"""A page of another site cannot send a header of its own choice without asking, and is refused."""
LOGINS_UNREADABLE = (
    "The server cannot read its logins, so nobody can log in. Scoring and notices go on. "
    "On the server, `viewfuse status SITE` names the cause and the remedy."
)
"""For anyone who asks, so it names no path."""

RELOAD_SCRIPT = (files("fusion_server.console") / "templates/reload.js").read_text()
"""The one inline script, which the policy allows by its hash."""

_RELOAD_HASH = b64encode(sha256(RELOAD_SCRIPT.encode()).digest()).decode()
_OPEN = re.compile(r"/login(/[^/]+)?|/static/.+")
_READS = ("GET", "HEAD")
_POLICY = (
    f"default-src 'none'; script-src 'self' 'sha256-{_RELOAD_HASH}'; "
    "style-src 'self'; img-src 'self' blob:; "
    "media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
}


class AuthMiddleware:
    """The check of each request's origin and login. It also adds the security headers."""

    def __init__(
        self,
        app: ASGIApp,
        logins: LoginStore,
        cookies: SessionCookies,
        console_url: Callable[[], str],
    ) -> None:
        self._app = app
        self._logins = logins
        self._cookies = cookies
        self._console_url = console_url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                # Nothing of a site stays in a browser's cache. Assets do, but are checked for age.
                is_asset = scope["path"].startswith("/static/")
                headers["cache-control"] = "no-cache" if is_asset else "no-store"
            await send(message)

        # A proxy may serve the console under a path, and pass that path on or strip it.
        root = urlsplit(self._console_url()).path
        if root and f"{scope['path']}/".startswith(f"{root}/"):
            scope["path"] = scope["path"].removeprefix(root) or "/"
        request = HTTPConnection(scope)
        request.state.root = root
        try:
            refusal = self._refusal(request)
        except ViewfuseError:
            page = request.scope["method"] in _READS and not scope["path"].startswith("/api/")
            refusal = _to_login(request) if page else _refuse(503, LOGINS_UNREADABLE)
        await (refusal or self._app)(scope, receive, send_guarded)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        path, writes = request.scope["path"], request.scope["method"] not in _READS
        if writes and self._is_cross_site(request):
            return _refuse(403, "This request comes from another site, so it was refused.")
        if _OPEN.fullmatch(path):
            return None
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        by_token = scheme.lower() == "bearer"
        if by_token:
            caller = self._logins.caller_of_token(token.strip())
        else:
            session = self._cookies.session(request)
            caller = self._logins.caller_of_session(session) if session else None
        if caller is None:
            if by_token or writes or path.startswith("/api/"):
                return _refuse(401, "Log in, or send a token as `Authorization: Bearer TOKEN`.")
            return _to_login(request)
        if writes and not by_token and SCRIPT_HEADER not in request.headers:
            return _refuse(
                403, f"With a login's cookie, a change needs the header {SCRIPT_HEADER}."
            )
        request.state.caller = caller
        return None

    def _is_cross_site(self, request: HTTPConnection) -> bool:
        if fetched_from := request.headers.get("sec-fetch-site"):
            return fetched_from not in ("same-origin", "none")
        # Over plain HTTP, browsers name only the origin. Programs send neither.
        origin = request.headers.get("origin")
        own = request.headers.get("host"), urlsplit(self._console_url()).netloc
        return origin is not None and origin.partition("://")[2] not in own


def _to_login(request: HTTPConnection) -> Response:
    path, query = quote(request.scope["path"]), request.scope["query_string"].decode("latin-1")
    wanted = f"{path}?{query}" if query else path
    onward = "" if wanted == "/" else f"?next={quote(wanted)}"
    return RedirectResponse(f"{request.state.root}/login{onward}", 303)


def _refuse(status: int, detail: str) -> Response:
    challenge = {"www-authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"detail": detail}, status, challenge)
