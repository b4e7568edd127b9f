"""The supervisor's side of forking an edge from `viewfuse/cli/edge_parent.py`."""

import ctypes
import json
import os
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Sequence

PROCESS_ID = struct.Struct("i")
"""The first bytes that a forked edge sends on its lifeline."""
LONGEST_REQUEST = 65_536
_FORK_S = 5.0
_PR_SET_CHILD_SUBREAPER = 36


class ForkedProcess:
    """An edge that the edges' parent forks and this process adopts. It is used like a `Popen`.

    `lifeline` is a new socket pair, of which the edge gets the second. The constructor raises
    OSError if the parent does not answer.
    """

    def __init__(
        self,
        parent: socket.socket,
        arguments: Sequence[str],
        lifeline: tuple[socket.socket, socket.socket],
    ) -> None:
        ours, theirs = lifeline
        # Only for this moment, or the children of a server that dies would be adopted too.
        _adopt_orphans(True)
        try:
            with theirs:
                socket.send_fds(parent, [json.dumps(arguments).encode()], [theirs.fileno()])
            ours.settimeout(_FORK_S)
            answer = ours.recv(PROCESS_ID.size)
            ours.settimeout(None)
        finally:
            _adopt_orphans(False)
        if not answer:
            raise ConnectionError("it has ended")
        self.pid: int = PROCESS_ID.unpack(answer)[0]
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG)
            self._status = os.waitstatus_to_exitcode(status) if ended else None
        return self._status

    def wait(self, timeout: float = float("inf")) -> int:
        deadline_s = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() >= deadline_s:
                raise subprocess.TimeoutExpired("edge", timeout)
            time.sleep(0.01)
        return status

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def _signal(self, number: int) -> None:
        # A child's id is not given to another process until it has been waited for.
        if self.poll() is None:
            os.kill(self.pid, number)


def _adopt_orphans(adopts: bool) -> None:
    if ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(adopts)):
        raise OSError("this system does not let a process adopt others")
