"""Running the console as a child process, and restarting it when it dies or hangs."""

import contextlib
import logging
import socket
import subprocess
import threading
from collections.abc import Callable, Mapping

from common.runtime.process import start_child
from common.runtime.worker import Backoff, Worker
from fusion_server.control.channel import ControlServer
from fusion_server.control.requests import ServerRequests
from fusion_server.ingest.service import FusionService

log = logging.getLogger(__name__)

# These count the supervisor's checks, so a pause of the whole machine is not taken for a hang.
CHECK_S = 1.0
_SILENT_CHECKS = 10
_HUNG_CHECKS = 45
_STARTING_CHECKS = 120
"""How many more checks a start gets."""
_STABLE_CHECKS = 60

_NICENESS = 5
"""Less than training's, so that alarms still reach the screens of an overloaded machine."""
_MEANWHILE = "Scoring and notices go on, but no page shows alarms."


class ConsoleProcess:
    """The supervisor of the console's process. It also answers `ServerRequests`.

    The server keeps the console's port open, so connections wait through a restart.
    """

    def __init__(
        self,
        service: FusionService,
        listener: socket.socket,
        handlers: Mapping[type, object],
        reload_config: Callable[[], None],
    ) -> None:
        self.fault = ""
        """Why the console does not work, as a sentence."""
        self.logins_fault = ""
        self.reload_config = reload_config
        self._service = service
        self._listener = listener
        self._handlers = {**handlers, ServerRequests: self}
        self._silent_checks = 0
        self._backoff = Backoff(0.25, 30.0)
        self._closing = threading.Event()
        self._worker = Worker("the console", self._supervise)
        self._worker.start()

    def heartbeat(self, logins_fault: str, worker_fault: str) -> str:
        self._silent_checks = 0
        self.logins_fault = logins_fault
        self.fault = worker_fault and f"In the console: {worker_fault}"
        return self._service.config_snapshot.config.servers[self._service.name].console_link

    def close(self) -> None:
        self._closing.set()
        self._worker.finish(5.0)

    def _supervise(self) -> None:
        while True:
            try:
                cause = self._run_once()
            except OSError as error:
                cause = f"cannot be started: {error.strerror}"
            if self._closing.is_set():
                return
            self.fault = f"The console {cause}, and is being started again. {_MEANWHILE}"
            log.error("%s", self.fault)
            if self._closing.wait(self._backoff.fail()):
                return

    def _run_once(self) -> str:
        """Run one process until it ends. Returns how it ended."""
        ours, theirs = socket.socketpair()
        self._silent_checks = -_STARTING_CHECKS
        with contextlib.closing(ControlServer(ours, self._handlers)):
            with theirs:
                process = self._start(theirs)
            try:
                return self._watch(process)
            finally:
                # The console's only writes are transactions and atomic renames.
                process.kill()
                process.wait()

    def _start(self, channel: socket.socket) -> subprocess.Popen[bytes]:
        descriptors = channel.fileno(), self._listener.fileno()
        arguments = *map(str, descriptors), str(self._service.site.folder), self._service.name
        return start_child(
            "fusion_server.console",
            *arguments,
            niceness=_NICENESS,
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
        )

    def _watch(self, process: subprocess.Popen[bytes]) -> str:
        checks = 0
        while not self._closing.wait(CHECK_S):
            if (status := process.poll()) is not None:
                return f"was ended by signal {-status}" if status < 0 else "crashed"
            checks += 1
            self._silent_checks += 1
            if self._silent_checks >= _HUNG_CHECKS:
                return "has hung"
            if self._silent_checks >= _SILENT_CHECKS:
                self.fault = f"The console does not answer. {_MEANWHILE}"
            elif checks >= _STABLE_CHECKS:
                self._backoff.reset()
        return "was stopped"
