"""Calls to an outside service, which raises its own alarm when they stop."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable

from common.config.folder import Site
from common.config.notifications import HeartbeatConfig
from common.errors import InputError
from common.runtime.worker import Worker
from fusion_server.notify.transport import DeliveryError
from fusion_server.notify.webhook import new_client, request, secret_address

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
    """The thread that calls the heartbeat address, but only while scoring runs."""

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
