"""Delivering to each target on its own thread, so that a dead receiver delays no other."""

import logging
import math
import threading
import time
from collections.abc import Iterable
from contextlib import closing

from common.errors import InputError
from common.runtime.worker import Backoff, Worker
from fusion_server.notify.notices import Notice
from fusion_server.notify.outbox import Outbox
from fusion_server.notify.transport import DeliveryError, Transport

log = logging.getLogger(__name__)

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 15.0
MAX_RETRY_AFTER_S = 300.0
_KEEP_ALIVE_S = 0.5


class DeliveryWorker:
    """One target's sending thread. It backs off after a failure, until a new notice comes."""

    def __init__(
        self, name: str, outbox: Outbox, transport: Transport, after: "DeliveryWorker | None" = None
    ) -> None:
        self.outbox = outbox
        self.last_delivery_s: float | None = after.last_delivery_s if after else None
        self._name = name
        self._after = after
        self._transport = transport
        self._sending = _RetryTimer()
        self._keeping_alive = _RetryTimer()
        self._wake = threading.Event()
        self._stopping = self._cancelled = False
        self._worker = Worker(f"notifying {name}", self._run)
        self._worker.start()

    @property
    def error(self) -> str:
        return self._sending.error or self._keeping_alive.error

    def post(self, notices: Iterable[Notice] = ()) -> None:
        self.outbox.add(notices)
        self._sending.skip_pause()
        self._wake.set()

    def stop(self, *, at_once: bool) -> None:
        """Unless `at_once`, it goes on until the outbox is empty or an attempt fails."""
        self._stopping, self._cancelled = True, at_once
        self._wake.set()

    def join(self, timeout_s: float | None = None) -> None:
        self._worker.finish(timeout_s)

    def _run(self) -> None:
        if self._after:
            self._worker.beat()
            self._after.join()
            self._after = None
        with closing(self._transport):
            while not self._cancelled:
                self._worker.beat()
                self._wake.clear()
                before = self.error
                sent = self._send()
                if self._stopping and not sent:
                    return
                self._keep_alive()
                if self.error != before:
                    level = logging.WARNING if self.error else logging.INFO
                    log.log(level, "notifying %s: %s", self._name, self.error or "it works again")
                if not sent:
                    self._wake.wait(_KEEP_ALIVE_S)

    def _send(self) -> bool:
        if not self._sending.due() or (notice := self.outbox.next(time.monotonic())) is None:
            return False
        try:
            self._transport.send(notice)
        except Exception as error:  # noqa: BLE001 - one notice must not stop the later ones
            failure = self._as_failure(error)
            if failure.refused:
                self.outbox.refuse(notice)
            self._sending.fail(failure)
            return False
        self.outbox.confirm(notice)
        self.last_delivery_s = time.time()
        self._sending = _RetryTimer()
        self._keeping_alive.skip_pause()
        return True

    def _keep_alive(self) -> None:
        if not self._keeping_alive.due():
            return
        try:
            reached = self._transport.keep_alive()
        except Exception as error:  # noqa: BLE001 - sending may work all the same
            self._keeping_alive.fail(self._as_failure(error))
            return
        if reached and self._keeping_alive.error:
            self._sending.skip_pause()
        self._keeping_alive = _RetryTimer()

    def _as_failure(self, error: Exception) -> DeliveryError:
        if isinstance(error, DeliveryError):
            return error
        if isinstance(error, InputError):
            return DeliveryError(str(error))
        self._worker.report(error)
        return DeliveryError("An unexpected error occurred. The server's log has it.", refused=True)


class _RetryTimer:
    """When to try again after failures."""

    def __init__(self) -> None:
        self.error = ""
        self._backoff = Backoff(FIRST_PAUSE_S, LONGEST_PAUSE_S)
        self._due_s = self._earliest_s = -math.inf

    def due(self) -> bool:
        return time.monotonic() >= self._due_s

    def fail(self, error: DeliveryError) -> None:
        self.error = str(error)
        self._earliest_s = time.monotonic() + min(error.retry_after_s, MAX_RETRY_AFTER_S)
        self._due_s = max(time.monotonic() + self._backoff.fail(), self._earliest_s)

    def skip_pause(self) -> None:
        self._due_s = self._earliest_s
