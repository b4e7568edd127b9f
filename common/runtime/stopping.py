"""Stopping a process in order, on a signal, a changed file or the end of its parent."""

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Sequence
from pathlib import Path

from common.runtime.files import FileWatcher
from common.runtime.watchdog import Watchdog

LIFELINE_VARIABLE = "VIEWFUSE_LIFELINE"
"""Names a socket to `viewfuse up`. It carries heartbeats, and closes when `up` is gone."""


def stop_on_signals() -> threading.Event:
    """An event that Ctrl-C, `docker stop` and systemd set."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        # Setting the event right here could deadlock with the interrupted thread's own wait.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop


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
