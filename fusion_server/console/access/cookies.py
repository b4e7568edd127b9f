"""The console's two cookies: the session, and the mark of a browser that has logged in before."""

import hmac
import secrets
from collections.abc import Callable
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import Response

from fusion_server.console.access.logins import SHIFT_S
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
