"""Checking typed passwords at a pace that leaves the processor to scoring."""

import asyncio
import math
import time

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from fusion_server.console.access.attempts import Attempt, Attempts
from fusion_server.console.access.cookies import Cookies
from fusion_server.console.access.logins import Logins
from fusion_server.console.access.people import name_key

MAX_WAITING = 16
PAUSE_AFTER_FAILURE_S = 0.5
AUDIT_EVERY_S = 3600.0


class _Queue:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self.waiting = 0


class LoginThrottle:
    """Browsers that have logged in before queue apart, so a flood of guesses cannot delay them."""

    def __init__(self, logins: Logins, cookies: Cookies) -> None:
        self._logins = logins
        self._cookies = cookies
        self._attempts = Attempts()
        self._known, self._strangers = _Queue(), _Queue()
        self._audited_s: dict[str, float] = {}

    async def admits(self, request: HTTPConnection, name: str, password: str) -> bool:
        """Raises a 429 if the password may not be tried now."""
        attempt = Attempt(
            name=name_key(name)[:100],
            exists=self._logins.user(name) is not None,
            address=request.client.host[:50] if request.client else "",
            browser=self._cookies.known_browser(request, name),
        )
        queue = self._known if attempt.browser else self._strangers
        if queue.waiting >= MAX_WAITING:
            raise _not_now("Many logins are being tried. Try again in a few seconds.", 5)
        if wait_s := self._attempts.begin(attempt, time.monotonic()):
            minutes = math.ceil(wait_s / 60)
            raise _not_now(f"Too many attempts with this name. Try again in {minutes} min.", wait_s)
        queue.waiting += 1
        try:
            async with queue.turn:
                if await run_in_threadpool(self._logins.password_matches, name, password):
                    self._attempts.succeeded(attempt)
                    return True
                await asyncio.sleep(PAUSE_AFTER_FAILURE_S)
                return False
        finally:
            queue.waiting -= 1

    def is_news(self, user: str) -> bool:
        """Whether to audit this user's failure. Strangers must not fill the bounded trail."""
        now_s = time.monotonic()
        if now_s - self._audited_s.get(user, -math.inf) < AUDIT_EVERY_S:
            return False
        self._audited_s[user] = now_s
        return True


def _not_now(detail: str, wait_s: float) -> HTTPException:
    return HTTPException(429, detail, {"retry-after": str(math.ceil(wait_s))})
