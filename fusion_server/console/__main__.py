"""The console's process. A fusion server starts it, and passes it two sockets."""

import contextlib
import ctypes
import signal
import socket
import sys
from pathlib import Path

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    # Before the slow imports: an orphan would keep the port from the next server. On Linux this
    # also ends a console that hangs. Elsewhere the console ends when its channel closes.
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    from common.config.folder import Site
    from common.logs import start_logging
    from fusion_server.console.app import run

    start_logging("console")
    channel, listener = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    run(Site(Path(sys.argv[3])), sys.argv[4], channel, listener)
