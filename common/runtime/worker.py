"""Supervised threads, whose failures and hangs are reported, and delays between retries."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

log = logging.getLogger(__name__)
Item = TypeVar("Item")

TIMEOUT_S = 120.0
FAULT_SHOWN_S = 600.0
"""How long an error stays a fault: long enough for an alert to fire and reach someone."""
_LOG_REPEAT_S = 60.0


class Worker(threading.Thread):
    """A daemon thread that runs `work` until it returns. Call `start`.

    An uncaught error is logged and becomes the worker's `fault`, and `work` starts again after a
    delay. With `on_failure`, that is called instead and the thread ends.

    A worker is hung if a `task`, or the time since its last `beat`, exceeds `timeout_s`. The
    watchdog then ends the process. `name` completes "The worker for ...".
    """

    def __init__(
        self,
        name: str,
        work: Callable[[], object],
        *,
        timeout_s: float = TIMEOUT_S,
        on_failure: Callable[[BaseException], object] | None = None,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._work = work
        self._timeout_s = timeout_s
        self._on_failure = on_failure
        self._deadline_s = math.inf
        self._error = ""
        self._failed_s = self._logged_s = -math.inf
        self._finishing = threading.Event()

    @property
    def hung(self) -> bool:
        return time.monotonic() > self._deadline_s

    @property
    def fault(self) -> str:
        """A sentence for operators, or nothing. It omits the error's text, which may be secret."""
        if self.hung:
            return f"The worker for {self.name} has hung for over {self._timeout_s:.0f} s."
        if time.monotonic() - self._failed_s < FAULT_SHOWN_S:
            return (
                f"The worker for {self.name} hit an unexpected {self._error} and carried on. "
                "Some of its work may be lost. The log has the details."
            )
        return ""

    def beat(self) -> None:
        """Note progress. The next beat is due within the timeout."""
        self._deadline_s = time.monotonic() + self._timeout_s

    def rest(self) -> None:
        """Note that the worker waits for work, which may take any time."""
        self._deadline_s = math.inf

    @contextmanager
    def task(self) -> Iterator[None]:
        """One timed piece of work. An error in it is reported, and the code after it goes on."""
        self.beat()
        try:
            yield
        except Exception as error:  # noqa: BLE001 - logged, and shown as a fault
            self.report(error)
        finally:
            self.rest()

    def report(self, error: BaseException) -> None:
        """Log an unexpected error, and show it as this worker's fault."""
        kind, now_s = type(error).__name__, time.monotonic()
        if kind != self._error or now_s - self._logged_s > _LOG_REPEAT_S:
            self._logged_s = now_s
            log.error("the worker for %s failed", self.name, exc_info=error)
        self._error, self._failed_s = kind, now_s

    def finish(self, timeout_s: float | None) -> None:
        """Wait for `work`, which was asked to return. It is no longer restarted."""
        self._finishing.set()
        self.join(timeout_s)

    def run(self) -> None:
        backoff = Backoff(0.25, 10.0)
        while True:
            started_s = time.monotonic()
            try:
                self._work()
            except BaseException as error:  # noqa: BLE001 - libraries also call sys.exit
                if self._on_failure:
                    self._on_failure(error)
                    return
                self.report(error)
            else:
                return
            self.rest()
            if time.monotonic() - started_s > _LOG_REPEAT_S:
                backoff.reset()
            if self._finishing.wait(backoff.fail()):
                return


def timed(items: Iterable[Item]) -> Iterator[Item]:
    """On a worker's thread, each item must be made within the worker's timeout."""
    worker = threading.current_thread()
    if not isinstance(worker, Worker):
        yield from items
        return
    worker.beat()
    for item in items:
        worker.rest()
        yield item
        worker.beat()
    worker.rest()


def workers() -> list[Worker]:
    """The workers that run in this process."""
    return [thread for thread in threading.enumerate() if isinstance(thread, Worker)]


def worker_faults(*, hung_only: bool = False) -> str:
    return " ".join(w.fault for w in workers() if w.fault and (w.hung or not hung_only))


@contextmanager
def repeating(name: str, period_s: float, step: Callable[[], object]) -> Iterator[None]:
    """Call `step` on a worker once a period, for as long as the block lasts."""
    done = threading.Event()

    def work() -> None:
        while not done.wait(period_s):
            with worker.task():
                step()

    worker = Worker(name, work)
    worker.start()
    try:
        yield
    finally:
        done.set()
        worker.finish(1.0)


class Backoff:
    """A retry delay that starts at `first_s` and grows with each failure, up to `longest_s`."""

    def __init__(self, first_s: float, longest_s: float, factor: float = 2.0) -> None:
        self._first_s = first_s
        self._longest_s = longest_s
        self._factor = factor
        self._failures = 0

    def delay_s(self, failures: int) -> float:
        """The delay after this many failures in a row."""
        # The cap keeps the power finite through an outage of any length.
        return min(self._first_s * self._factor ** min(failures - 1, 64), self._longest_s)

    def fail(self) -> float:
        """Count a failure, and return the delay before the next attempt."""
        self._failures += 1
        return self.delay_s(self._failures)

    def reset(self) -> None:
        self._failures = 0
