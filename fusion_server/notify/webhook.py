"""Calls over HTTP: webhooks, signed as Standard Webhooks specifies, and the heartbeat."""

import asyncio
import base64
import hmac
import logging
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import httpx

from common.config.folder import Site
from common.config.notifications import HeartbeatConfig, WebhookConfig, check_web_address
from common.errors import InputError
from common.runtime.worker import Worker
from fusion_server.notify.failures import TIMEOUT_S, DeliveryError, answered, unreachable
from fusion_server.notify.notices import Notice, tls_context

_KEY_PREFIX = "whsec_"


def new_signing_secret() -> str:
    return _KEY_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def signature(secret: str, id: str, timestamp: int, body: bytes) -> str:
    """A secret is `whsec_` and a key in base 64. Any other text is a key as it stands."""
    key = secret.encode()
    if secret.startswith(_KEY_PREFIX):
        key = base64.b64decode(secret.removeprefix(_KEY_PREFIX) + "==")
    digest = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    return "v1," + base64.b64encode(digest).decode()


class WebhookTransport:
    """The transport to a webhook. It reads secrets at each attempt, so a fix needs no restart."""

    def __init__(self, site: Site, config: WebhookConfig) -> None:
        self._site = site
        self._config = config
        self._client: httpx.AsyncClient | None = None
        self._runner = asyncio.Runner()

    def send(self, notice: Notice) -> None:
        config = self._config
        address = secret_address(self._site, config.url_secret) if config.url_secret else config.url
        content = {"headers": self._headers(notice), "content": notice.body}
        try:
            status, retry_after = self._runner.run(
                request(self._open(), "POST", str(address), **content)
            )
        except DeliveryError:
            if config.certificate:
                self.close()  # Its file may be fixed before the next attempt.
            raise
        if not 200 <= status < 300:
            raise answered(status, float(retry_after) if retry_after.isdecimal() else 0.0)

    def keep_alive(self) -> bool:
        # Loading the authorities' certificates is slow, and the first alert should not wait for it.
        self._open()
        return False

    def close(self) -> None:
        if self._client:
            self._runner.run(self._client.aclose())
        self._runner.close()
        self._runner = asyncio.Runner()
        self._client = None

    def _open(self) -> httpx.AsyncClient:
        self._client = self._client or new_client(self._site, self._config.certificate)
        return self._client

    def _headers(self, notice: Notice) -> dict[str, str]:
        name, timestamp = self._config.signing_secret, int(time.time())
        try:
            signed = signature(self._site.read_secret(name), notice.id, timestamp, notice.body)
        except ValueError:
            raise InputError(f"secrets/{name}: what follows whsec_ should be base 64.") from None
        return {
            "content-type": "application/json",
            "user-agent": "viewfuse",
            "webhook-id": notice.id,
            "webhook-timestamp": str(timestamp),
            "webhook-signature": signed,
        }


def new_client(site: Site, certificate: str | None) -> httpx.AsyncClient:
    try:
        return httpx.AsyncClient(verify=tls_context(site, certificate), timeout=None)
    except (ValueError, ImportError, httpx.InvalidURL):
        raise InputError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an HTTP proxy."
        ) from None


def secret_address(site: Site, secret: str) -> str:
    try:
        return check_web_address(site.read_secret(secret).strip())
    except ValueError as error:
        raise InputError(f"secrets/{secret}: {error}.") from None


async def request(
    client: httpx.AsyncClient, method: str, address: str, **content: Any
) -> tuple[int, str]:
    """The answer's status and Retry-After. The body is left unread, since it has no bound.

    This is a coroutine so that the limit covers the whole attempt. httpx's own starts anew with
    each byte that arrives.
    """
    try:
        async with asyncio.timeout(TIMEOUT_S), client.stream(method, address, **content) as answer:
            return answer.status_code, answer.headers.get("retry-after", "")
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise unreachable(error) from None


log = logging.getLogger(__name__)

_POLL_S = 0.5
_RETRY_S = 10.0


def send_heartbeat(site: Site, config: HeartbeatConfig) -> str:
    """Returns why it failed, or nothing. The reason never holds the address."""
    try:
        asyncio.run(_get(site, config))
    except (DeliveryError, InputError) as error:
        return str(error)
    return ""


async def _get(site: Site, config: HeartbeatConfig) -> None:
    address = secret_address(site, config.url_secret)
    async with new_client(site, config.certificate) as client:
        status, _ = await request(client, "GET", address)
    if not 200 <= status < 300:
        raise DeliveryError(f"It answered with status {status}. Check the address.")


class HeartbeatSender:
    """The thread that calls an outside service while scoring runs. That alarms if calls stop."""

    def __init__(
        self,
        site: Site,
        config: Callable[[], HeartbeatConfig | None],
        is_scoring: Callable[[], bool],
    ) -> None:
        self._site = site
        self._config = config
        self._is_scoring = is_scoring
        self._used: HeartbeatConfig | None = None
        self._error = ""
        self._due_s = 0.0
        self._closed = threading.Event()
        self._worker = Worker("the heartbeat", self._run)
        self._worker.start()

    @property
    def error(self) -> str | None:
        """Why the latest call failed: empty if it did not, None if there is no heartbeat."""
        return self._error if self._config() else None

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(_POLL_S):
            self._worker.beat()
            config = self._config()
            due = config != self._used or time.monotonic() >= self._due_s
            if config and due and self._is_scoring():
                self._call(config)

    def _call(self, config: HeartbeatConfig) -> None:
        began_s = time.monotonic()
        error = send_heartbeat(self._site, config)
        if error != self._error:
            level = logging.WARNING if error else logging.INFO
            log.log(level, "heartbeat: %s", error or "it works again")
        self._used, self._error = config, error
        self._due_s = began_s + (min(config.interval_s, _RETRY_S) if error else config.interval_s)
