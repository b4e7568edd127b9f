"""The cookies, and the check of a request before any route. A new route is closed by default."""

import hmac
import re
import secrets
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
from fusion_server.console.access.logins import SHIFT_S, LoginStore
from fusion_server.console.access.users import name_key

_BROWSER_S = 365 * 86400


class SessionCookies:
    """The reader and writer of one server's cookies."""

    def __init__(self, secret: bytes, console_url: Callable[[], str]) -> None:
        self._secret = secret
        self._console_url = console_url
        # Browsers share cookies between the ports of a host, where several consoles may run.
        self._server = self._sign("server")[:8]

    def session(self, request: HTTPConnection) -> str:
        return request.cookies.get(self._name(request, "session"), "")

    def known_browser(self, request: HTTPConnection, user: str) -> str | None:
        mark = request.cookies.get(self._browser_cookie(request, user), "")
        browser, _, signature = mark.partition(".")
        expected = self._sign("browser", name_key(user), browser)
        return browser if hmac.compare_digest(signature.encode(), expected.encode()) else None

    def log_in(self, request: HTTPConnection, response: Response, user: str, session: str) -> None:
        self._set(request, response, self._name(request, "session"), session, SHIFT_S)
        browser = self.known_browser(request, user) or secrets.token_hex(8)
        mark = f"{browser}.{self._sign('browser', name_key(user), browser)}"
        self._set(request, response, self._browser_cookie(request, user), mark, _BROWSER_S)

    def log_out(self, request: HTTPConnection, response: Response) -> None:
        self._set(request, response, self._name(request, "session"), "", 0)

    def _browser_cookie(self, request: HTTPConnection, user: str) -> str:
        # Sixteen slots, so that the users of one browser need not share a mark, and the
        # cookies of a browser that hundreds have used still fit into a request.
        return self._name(request, f"browser{self._sign('slot', name_key(user))[0]}")

    def _name(self, request: HTTPConnection, purpose: str) -> str:
        # With this prefix, neither a sibling domain nor a plain-HTTP answer can plant the cookie.
        prefix = "__Host-" if self._encrypted(request) else ""
        return f"{prefix}viewfuse-{self._server}-{purpose}"

    def _encrypted(self, request: HTTPConnection) -> bool:
        """Whether the browser speaks TLS. A false claim harms only the one who makes it."""
        public = urlsplit(self._console_url())
        return (
            request.scope["scheme"] == "https"
            or request.headers.get("x-forwarded-proto", "").startswith("https")
            or (public.scheme == "https" and request.headers.get("host") == public.netloc.lower())
        )

    def _set(
        self, request: HTTPConnection, response: Response, name: str, value: str, age_s: int
    ) -> None:
        # Lax, not Strict: a link in an alert is a navigation from another site.
        secure = self._encrypted(request)
        response.set_cookie(name, value, age_s, secure=secure, httponly=True, samesite="lax")

    def _sign(self, *parts: str) -> str:
        message = "\0".join(parts).encode(errors="replace")
        return hmac.digest(self._secret, message, "sha256").hex()[:32]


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
