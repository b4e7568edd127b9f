"""Limits on password guessing, such that nobody's failures lock anybody else out."""

import asyncio
import math
import time
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.middleware import SessionCookies
from fusion_server.console.access.users import name_key

MAX_WAITING = 16
PAUSE_AFTER_FAILURE_S = 0.5
AUDIT_EVERY_S = 3600.0


class _LoginQueue:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.waiting = 0


class LoginThrottle:
    """The rate-limited password check.

    Browsers that have logged in before have their own queue, so guesses cannot delay them.
    """

    def __init__(self, logins: LoginStore, cookies: SessionCookies) -> None:
        self._logins = logins
        self._cookies = cookies
        self._attempts = AttemptLimiter()
        self._known, self._unknown = _LoginQueue(), _LoginQueue()
        self._audited_s: dict[str, float] = {}

    async def admits(self, request: HTTPConnection, name: str, password: str) -> bool:
        """Raises a 429 if the password may not be tried now."""
        attempt = Attempt(
            name=name_key(name)[:100],
            exists=self._logins.user(name) is not None,
            address=request.client.host[:50] if request.client else "",
            browser=self._cookies.known_browser(request, name),
        )
        queue = self._known if attempt.browser else self._unknown
        if queue.waiting >= MAX_WAITING:
            raise _not_now("Many logins are being tried. Try again in a few seconds.", 5)
        if wait_s := self._attempts.begin(attempt, time.monotonic()):
            minutes = math.ceil(wait_s / 60)
            raise _not_now(f"Too many attempts with this name. Try again in {minutes} min.", wait_s)
        queue.waiting += 1
        try:
            async with queue.lock:
                if await run_in_threadpool(self._logins.password_matches, name, password):
                    self._attempts.succeeded(attempt)
                    return True
                await asyncio.sleep(PAUSE_AFTER_FAILURE_S)
                return False
        finally:
            queue.waiting -= 1

    def should_audit(self, user: str) -> bool:
        """Whether to audit this user's failure. Unknown clients must not fill the bounded trail."""
        now_s = time.monotonic()
        if now_s - self._audited_s.get(user, -math.inf) < AUDIT_EVERY_S:
            return False
        self._audited_s[user] = now_s
        return True


def _not_now(detail: str, wait_s: float) -> HTTPException:
    return HTTPException(429, detail, {"retry-after": str(math.ceil(wait_s))})


WINDOW_S = 300.0
PER_SOURCE = 5
"""Failures in a window, for one name from one address or one known browser."""
PER_NAME = 20
"""Failures in a window, for one name from all browsers that have never logged in with it."""
MAX_KEYS = 4096


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at logging in."""

    name: str
    exists: bool
    address: str
    browser: str | None = None
    """Set if this browser has logged in under this name before, which earns it its own limit."""


class _FailureLog:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._times_s: OrderedDict[Hashable, deque[float]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._times_s)

    def wait_s(self, key: Hashable, now_s: float) -> float:
        times_s = self._times_s.get(key)
        return times_s[0] + WINDOW_S - now_s if times_s and len(times_s) == self._limit else 0.0

    def add(self, key: Hashable, now_s: float) -> None:
        self._times_s.setdefault(key, deque(maxlen=self._limit)).append(now_s)
        self._times_s.move_to_end(key)
        if len(self._times_s) > MAX_KEYS:
            self._times_s.popitem(last=False)

    def remove_latest(self, key: Hashable) -> None:
        if times_s := self._times_s.get(key):
            times_s.pop()


class AttemptLimiter:
    """The counter of failed logins. It never limits an address alone, which many may share."""

    def __init__(self) -> None:
        self._sources = _FailureLog(PER_SOURCE)
        self._names = _FailureLog(PER_NAME)
        # Apart, so that a flood of invented names cannot push a real one's failures out.
        self._invented = _FailureLog(PER_NAME)

    def __len__(self) -> int:
        return len(self._sources) + len(self._names) + len(self._invented)

    def begin(self, attempt: Attempt, now_s: float) -> float:
        """The seconds to wait, or 0 if the attempt may go on.

        It counts as failed until `succeeded`, so that attempts made all at once gain nothing.
        """
        logs = self._logs(attempt)
        wait_s = max(0.0, *(log.wait_s(key, now_s) for log, key in logs))
        if not wait_s:
            for log, key in logs:
                log.add(key, now_s)
        return wait_s

    def succeeded(self, attempt: Attempt) -> None:
        for log, key in self._logs(attempt):
            log.remove_latest(key)

    def _logs(self, attempt: Attempt) -> list[tuple[_FailureLog, Hashable]]:
        if attempt.browser:
            return [(self._sources, (attempt.name, "browser", attempt.browser))]
        names = self._names if attempt.exists else self._invented
        return [(self._sources, (attempt.name, attempt.address)), (names, attempt.name)]
