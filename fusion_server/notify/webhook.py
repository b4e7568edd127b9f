"""Webhooks, signed as the Standard Webhooks specification says."""

import asyncio
import base64
import hmac
import secrets
import time

import httpx

from common.config.folder import Site
from common.config.notifications import WebhookConfig, check_web_address
from common.errors import InputError
from fusion_server.notify.notices import Notice
from fusion_server.notify.transport import TIMEOUT_S, DeliveryError, tls_context, unreachable

_KEY_PREFIX = "whsec_"
_NOT_NOW = (408, 429, 502, 503, 504)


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
    """Secret files are read for each attempt, so that mending one needs no restart."""

    def __init__(self, site: Site, config: WebhookConfig) -> None:
        self._site = site
        self._config = config
        self._client: httpx.AsyncClient | None = None
        self._runner = asyncio.Runner()

    def send(self, notice: Notice) -> None:
        address, headers = self._address(), self._headers(notice)
        client = self._open()
        try:
            status, retry_after = self._runner.run(_post(client, address, headers, notice.body))
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            if self._config.certificate:
                self.close()  # Its file may be mended before the next attempt.
            raise unreachable(error) from None
        if not 200 <= status < 300:
            redirect = " Redirects are not followed: give the final address." * (status // 100 == 3)
            raise DeliveryError(
                f"It answered with status {status}.{redirect}",
                refused=status not in _NOT_NOW,
                retry_after_s=float(retry_after) if retry_after.isdecimal() else 0.0,
            )

    def tend(self) -> bool:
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
        if self._client is None:
            context = tls_context(self._site, self._config.certificate)
            try:
                self._client = httpx.AsyncClient(verify=context, timeout=None)
            except (ValueError, ImportError, httpx.InvalidURL):
                raise InputError(
                    "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an HTTP proxy."
                ) from None
        return self._client

    def _address(self) -> str:
        if self._config.url_secret is None:
            return str(self._config.url)
        try:
            return check_web_address(self._site.read_secret(self._config.url_secret).strip())
        except ValueError as error:
            raise InputError(f"secrets/{self._config.url_secret}: {error}.") from None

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


async def _post(
    client: httpx.AsyncClient, address: str, headers: dict[str, str], body: bytes
) -> tuple[int, str]:
    """The answer's status and Retry-After. The body is left unread, since it has no bound.

    This is a coroutine so that the limit covers the whole attempt. httpx's own starts anew with
    each byte that arrives.
    """
    async with (
        asyncio.timeout(TIMEOUT_S),
        client.stream("POST", address, content=body, headers=headers) as answer,
    ):
        return answer.status_code, answer.headers.get("retry-after", "")
