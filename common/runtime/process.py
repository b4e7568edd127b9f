"""The life of a process: ending it when it hangs, stopping it in order, and starting children.

A process can notice that one of its threads is blocked. It cannot notice that it is stopped as a
whole, so it also sends a heartbeat to `viewfuse up` or systemd each second.
"""

import contextlib
import faulthandler
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from common.runtime.files import FileWatcher
from common.runtime.worker import worker_faults

log = logging.getLogger(__name__)

HUNG_S = 15.0
"""How long a loop may be blocked, or a process silent."""
BUSY_S = 120.0
"""How much CPU time one loop iteration may take. A small machine compiles its kernels in this."""
START_S = 600.0
"""How long a process may take to reach its first loop."""
_CHECK_S = 1.0
_OVERDUE_S = 5.0
"""How long a worker may be past its timeout, as it can be just after a pause of the process."""
_WORKING_SHARE = 0.002
"""A thread that used this share of a core since the last check is working, and not blocked."""


@dataclass(slots=True)
class _Iteration:
    """The current iteration of one thread's loop."""

    clock: int
    """The id of the thread's CPU clock."""
    cpu_s: float | None = None
    """What that clock read at the last check."""
    busy_s: float = 0.0
    blocked_s: float = 0.0


_iterations: WeakKeyDictionary[threading.Thread, _Iteration] = WeakKeyDictionary()


def beat() -> None:
    """Note an iteration of the calling thread's loop, which is watched from now until it ends."""
    if sys.platform == "linux":
        clock = time.pthread_getcpuclockid(threading.get_ident())
    else:
        clock = time.CLOCK_PROCESS_CPUTIME_ID
    _iterations[threading.current_thread()] = _Iteration(clock)


class SystemdNotifier:
    """A client of systemd's notification socket. It does nothing outside a unit."""

    def __init__(self) -> None:
        # Removed from the environment, so that child processes cannot notify in its name.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address

    def alive(self) -> None:
        if self._address:
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel,
            ):
                channel.sendto(b"READY=1\nWATCHDOG=1", socket.MSG_DONTWAIT, self._address)


class Watchdog:
    """A thread that ends this process when a worker, or a thread that calls `beat`, hangs.

    It counts its own checks and the threads' CPU time, never the clock. So neither a pause of the
    whole machine nor a lack of CPU is taken for a hang. `lifeline` leads to `viewfuse up`.
    """

    def __init__(self, lifeline: socket.socket | None = None) -> None:
        self._lifeline = lifeline
        self._systemd = SystemdNotifier()
        self._starting_s = self._overdue_s = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="watchdog", daemon=True).start()

    def check(self) -> str:
        """Call this once a second. Returns a sentence that says what has hung, or nothing."""
        if not _iterations:
            self._starting_s += _CHECK_S
            if self._starting_s > START_S:
                return f"This process has not started within {START_S:.0f} s."
        overdue = worker_faults(hung_only=True)
        self._overdue_s = self._overdue_s + _CHECK_S if overdue else 0.0
        if self._overdue_s >= _OVERDUE_S:
            return overdue
        for thread in threading.enumerate():
            if (iteration := _iterations.get(thread)) is None:
                continue
            cpu_s = _cpu_s(iteration.clock)
            used_s = 0.0 if iteration.cpu_s is None else cpu_s - iteration.cpu_s
            iteration.cpu_s = cpu_s
            iteration.busy_s += used_s
            working = used_s > _WORKING_SHARE * _CHECK_S
            iteration.blocked_s = 0.0 if working else iteration.blocked_s + _CHECK_S
            if iteration.blocked_s >= HUNG_S or iteration.busy_s >= BUSY_S:
                return f'The thread "{thread.name}" has hung.'
        return ""

    def _run(self) -> None:
        while not (hang := self.check()):
            # Native code that spins with the GIL held stops this thread. SIGPROF then ends it.
            signal.setitimer(signal.ITIMER_PROF, BUSY_S)
            if self._lifeline:
                with contextlib.suppress(OSError):
                    self._lifeline.send(b".", socket.MSG_DONTWAIT)
            if _iterations:
                self._systemd.alive()
            time.sleep(_CHECK_S)
        signal.alarm(3)  # In case the log is what blocks.
        try:
            log.error("%s The process ends in order to be started again.", hang)
            faulthandler.dump_traceback()
        finally:
            os._exit(1)


def _cpu_s(clock: int) -> float:
    try:
        return time.clock_gettime(clock)
    except OSError:  # The thread has just ended.
        return 0.0


LIFELINE_VARIABLE = "VIEWFUSE_LIFELINE"
"""Names a socket to `viewfuse up`. It carries heartbeats, and closes when `up` is gone."""


_signals: set[int] = set()


def stop_on_signals() -> threading.Event:
    """An event that Ctrl-C, `docker stop` and systemd set."""
    stop = threading.Event()

    def handle(number: int, _frame: object) -> None:
        _signals.add(number)
        # Setting the event right here could deadlock with the interrupted thread's own wait.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


def was_signalled() -> bool:
    """Whether this process was told to stop, and did not just choose to."""
    return bool(_signals)


def run_supervised() -> threading.Event:
    """As `stop_on_signals`, for a server or an edge. It also ends with `up`, or when it hangs."""
    stop, lifeline = stop_on_signals(), None
    if number := os.environ.pop(LIFELINE_VARIABLE, None):
        lifeline = socket.socket(fileno=int(number))
        threading.Thread(target=_stop_with_parent, args=(lifeline, stop), daemon=True).start()
    Watchdog(lifeline).start()
    return stop


def _stop_with_parent(lifeline: socket.socket, stop: threading.Event) -> None:
    # A parent that dies with heartbeats unread resets the connection.
    with contextlib.suppress(OSError):
        lifeline.recv(1)
    stop.set()


def stop_on_change(paths: Sequence[Path], stop: threading.Event) -> threading.Event:
    """Set `stop` when one of these files is written. The event returned says that this was why."""
    changed, files = threading.Event(), FileWatcher(paths)

    def follow() -> None:
        while not stop.wait(1.0):
            if files.changed():
                changed.set()
                stop.set()

    threading.Thread(target=follow, daemon=True).start()
    return changed


ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def start_child(
    module: str, *arguments: str, niceness: int = 10, **options: Any
) -> subprocess.Popen[bytes]:
    """Run a module at lower priority. If memory runs out, it is killed before its parent.

    Ctrl-C does not reach it. `options` are those of `subprocess.Popen`.
    """
    # -P keeps the working folder off the path, where a user's own common.py would shadow ours.
    command = [sys.executable, "-P", "-m", module, *arguments]
    process = subprocess.Popen(command, env=os.environ | ONE_THREAD, process_group=0, **options)
    # Set from outside, so that the child's imports run at low priority too.
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
    with contextlib.suppress(OSError):
        Path(f"/proc/{process.pid}/oom_score_adj").write_text(str(min(100 * niceness, 1000)))
    return process
