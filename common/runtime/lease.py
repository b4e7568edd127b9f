"""The lease that keeps two machines from writing one server's state on shared storage.

File locks cannot do that: a dead machine's locks last for minutes, and one that is cut off loses
them without being told. So each server makes a file of its own in the lease's folder, deletes all
others, and waits out `LEASE_S`. The newest server wins, because an orchestrator starts one only
when it has given up on the last. No two machines' clocks are compared.
"""

import contextlib
import ctypes
import errno
import logging
import os
import secrets
import signal
import socket
import threading
import time
from pathlib import Path

log = logging.getLogger(__name__)

LEASE_FOLDER = ".lease"
LEASE_S = 10.0
"""How long a server lives after it last saw its own file."""
_MARGIN = 1.1
_RENEWALS = 10
_RELEASED = "released"
_VARIABLE = "VIEWFUSE_LEASE"
"""Names the holder's file, to its child processes too."""


def confirm_lease() -> None:
    """Raise OSError if this process works under a lease that another server has taken.

    A paused virtual machine's clocks may stand still, so its timer alone would end it too late.
    """
    if path := os.environ.get(_VARIABLE):
        try:
            # A write, since a network file system answers reads from its cache.
            os.utime(path)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise OSError(errno.ENOLCK, "another server has taken over") from None
            raise


def is_claimed(folder: Path) -> bool:
    """Whether a server has taken a lease on `folder` and not released it. It may be dead."""
    return any(path.name != _RELEASED for path in (folder / LEASE_FOLDER).glob("*"))


class Lease:
    """A claim on `folder`. From its making, this process is killed if it cannot renew it."""

    def __init__(self, folder: Path, length_s: float = LEASE_S) -> None:
        self._length_s, self._released = length_s, False
        self._path = folder / LEASE_FOLDER / f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._timer = _KillTimer()
        self._timer.set(_now_s() + length_s)
        self._path.touch(exist_ok=False)
        os.environ[_VARIABLE] = str(self._path)
        others = [path for path in self._path.parent.iterdir() if path != self._path]
        self.was_released = [path.name for path in others] == [_RELEASED]
        """Whether the last holder stopped in order, so that nothing of it can still write."""
        for path in others:
            try:
                path.unlink()
            except FileNotFoundError:
                self.was_released = False
        self._free_s = _now_s() + (0.0 if self.was_released else _MARGIN * length_s)
        threading.Thread(target=self._renew, name="lease", daemon=True).start()

    def wait(self, stop: threading.Event) -> bool:
        """Wait until no earlier holder can be alive. False if `stop` was set first."""
        if (left_s := self._free_s - _now_s()) > 0:
            log.info("waiting %.0f s for any earlier server of this state to end", left_s)
        if stop.wait(max(left_s, 0.0)):
            return False
        confirm_lease()
        return True

    def release(self) -> None:
        """Let the next server start at once. Call it after `wait`, when all is written."""
        self._released = True
        with contextlib.suppress(OSError):
            self._path.rename(self._path.with_name(_RELEASED))

    def _renew(self) -> None:
        while True:
            asked_s = _now_s()
            try:
                confirm_lease()
                self._timer.set(asked_s + self._length_s)
            except OSError as error:
                if self._released:
                    return
                log.error("cannot renew the lease in %s: %s", self._path.parent, error.strerror)
                if error.errno == errno.ENOLCK:
                    os._exit(1)
            time.sleep(self._length_s / _RENEWALS)


def _now_s() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class _KillTimer:
    """A POSIX timer that sends this process SIGKILL.

    The kernel fires it, so it also ends a process that is stopped, suspended or waiting for
    storage, before that runs again.
    """

    _SIGEV_SIGNAL, _TIMER_ABSTIME = 0, 1

    def __init__(self) -> None:
        self._library = ctypes.CDLL("librt.so.1", use_errno=True)
        self._id = ctypes.c_void_p()
        # struct sigevent has 64 bytes: a pointer, the signal, and how to notify.
        event = (ctypes.c_int * 16)(0, 0, signal.SIGKILL, self._SIGEV_SIGNAL)
        self._check(self._library.timer_create(time.CLOCK_BOOTTIME, event, ctypes.byref(self._id)))

    def set(self, at_s: float) -> None:
        # struct itimerspec: no interval, and then the seconds and nanoseconds.
        when = (ctypes.c_long * 4)(0, 0, int(at_s), int(at_s % 1 * 1e9))
        self._check(self._library.timer_settime(self._id, self._TIMER_ABSTIME, when, None))

    def _check(self, result: int) -> None:
        if result:
            raise OSError(ctypes.get_errno(), "the lease's timer cannot be set")
