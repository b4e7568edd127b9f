"""Running a site's fusion servers and edges as processes on this host."""

import contextlib
import logging
import math
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from common.config.folder import Site, load_config
from common.config.site import SiteConfig
from common.errors import ViewfuseError
from common.runtime.files import FileWatcher
from common.runtime.process import BUSY_S, HUNG_S, LIFELINE_VARIABLE, SystemdNotifier
from common.runtime.worker import Backoff
from viewfuse.site.forking import ForkedProcess
from viewfuse.site.status import fetch_status

log = logging.getLogger(__name__)

# -P keeps the working folder off the path, where a user's own common.py would shadow ours.
COMMAND = (sys.executable, "-P", "-m", "viewfuse")
PARENT_COMMAND = (sys.executable, "-P", "-m", "viewfuse.cli.edge_parent")
_PARENT = "edge-parent"
_LONGEST_PAUSE_S = 8.0
_STABLE_S = 15.0
"""A process that ran this long is restarted after the shortest pause."""
_STOP_S = 10.0
_NORMAL_SILENCE_S = 2.0
_LONGEST_STEP_S = 6.0
"""The most silence that one check counts, so that a pause of the whole machine is not a hang."""

Role = tuple[str, ...]
"""The command and the arguments that distinguish one of a site's processes from the others."""


class StartFailedError(ViewfuseError):
    """The error for a process that could not start. The process has printed the cause."""

    def __init__(self, name: str, status: int) -> None:
        super().__init__(f"{name} could not start.")
        self.exit_status = status


class _Child:
    """One running server or edge, and how long it has given no sign of life."""

    def __init__(
        self, process: "subprocess.Popen[bytes] | ForkedProcess", lifeline: socket.socket
    ) -> None:
        self.process = process
        # The child watches its end, and so stops with this process even if that is killed.
        self.lifeline = lifeline
        self.has_spoken = False
        self.started_s = self._checked_s = time.monotonic()
        self.restart_s: float | None = None
        self.killed = False
        self._silent_s = 0.0

    def has_hung(self) -> bool:
        now_s = time.monotonic()
        step_s, self._checked_s = min(now_s - self._checked_s, _LONGEST_STEP_S), now_s
        with contextlib.suppress(OSError):
            if self.lifeline.recv(65_536, socket.MSG_DONTWAIT):
                self._silent_s, self.has_spoken = 0.0, True
                return False
        busy = self._silent_s > _NORMAL_SILENCE_S and _is_busy(self.process.pid)
        self._silent_s += step_s * (HUNG_S / BUSY_S if busy else 1.0)
        return self._silent_s >= HUNG_S

    def close(self) -> None:
        self.lifeline.close()


def _start(command: Sequence[str], output: IO[bytes] | None) -> _Child:
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | {LIFELINE_VARIABLE: str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            # Ctrl-C reaches only this process, which then stops the others in order.
            process_group=0,
        )
    return _Child(process, ours)


def _fork(parent: _Child, arguments: Sequence[str]) -> _Child | None:
    ours, _ = lifeline = socket.socketpair()
    try:
        return _Child(ForkedProcess(parent.lifeline, arguments, lifeline), ours)
    except OSError as error:
        log.error("%s does not fork (%s), so it is killed and started again", _PARENT, error)
        # An edge that is forked after all finds its lifeline closed, and stops.
        ours.close()
        parent.killed = True
        parent.process.kill()
        return None


class Supervisor:
    """A process supervisor: it restarts what ends or hangs, and follows the config's cameras.

    On Linux, several edges are forked from one parent, with which they share libraries and weights.
    They are this process's children all the same, and start on their own if that parent has ended.

    Use it as a context manager, and call `poll` a few times a second.
    """

    def __init__(
        self,
        site: Site,
        models: Sequence[tuple[str, Path]] = (),
        output: IO[bytes] | None = None,
    ) -> None:
        self._site = site
        self._models = models
        self._output = output
        self._systemd = SystemdNotifier()
        self._children: dict[Role, _Child] = {}
        self._backoffs: dict[Role, Backoff] = {}
        self._config_file = FileWatcher([site.config_path])
        # The server reports what is wrong with a config.
        self._loaded = load_config(site)

    def __enter__(self) -> "Supervisor":
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop(list(self._children))

    def start(self, stop: threading.Event) -> None:
        """Start the servers, and wait until they answer and `poll` can start the edges."""
        for role in _parent_roles(self._loaded.config):
            self._spawn(role)
        supplied = [f"--model={scene}={path}" for scene, path in self._models]
        for name, server in self._loaded.config.servers.items():
            role = ("fusion", f"--server={name}")
            # Only at first: after a restart the model store knows which model is live.
            child = self._spawn(role, supplied)
            while not stop.wait(0.1):
                self._systemd.alive()
                if (status := child.process.poll()) is None:
                    self._kill_if_hung(role)
                elif child.killed:
                    child = self._spawn(role, supplied)
                else:
                    raise StartFailedError("The fusion server", status if status > 0 else 1)
                answer = fetch_status(server, local=True)
                if answer and answer.process_id == child.process.pid:
                    break
        while self._parent_is_loading() and not stop.wait(0.1):
            self._tend(_base_roles(self._loaded.config))

    def poll(self) -> None:
        if self._config_file.changed():
            self._loaded = load_config(self._site, self._loaded)
        wanted = _roles(self._loaded.config)
        self._stop([role for role in self._children if role not in wanted])
        self._tend(wanted)

    def _tend(self, roles: Iterable[Role]) -> None:
        self._systemd.alive()
        for role in roles:
            child = self._children.get(role)
            if child is None:
                self._spawn_when_ready(role)
            elif (status := child.process.poll()) is None:
                self._kill_if_hung(role)
            elif role[0] == _PARENT and status > 0 and not (child.has_spoken or child.restart_s):
                # It would fail again, each time after seconds of loading that the edges need.
                child.restart_s = math.inf
                log.warning("%s cannot start, so each edge takes more memory", _PARENT)
            elif child.restart_s is None:
                backoff = self._backoffs.setdefault(role, Backoff(1.0, _LONGEST_PAUSE_S))
                if time.monotonic() - child.started_s > _STABLE_S:
                    backoff.reset()
                pause_s = backoff.fail()
                child.restart_s = time.monotonic() + pause_s
                log.warning("%s ended (%d); restarting in %.0f s", " ".join(role), status, pause_s)
            elif time.monotonic() >= child.restart_s:
                self._spawn_when_ready(role)

    def _parent(self) -> _Child | None:
        """The edges' parent, if it runs."""
        for role in _parent_roles(self._loaded.config):
            child = self._children.get(role)
            if child and not child.killed and child.process.poll() is None:
                return child
        return None

    def _parent_is_loading(self) -> bool:
        """Whether edges should wait for their parent. They do not if an earlier one has failed."""
        parent = self._parent()
        has_failed = any(role in self._backoffs for role in _parent_roles(self._loaded.config))
        return bool(parent and not parent.has_spoken and not has_failed)

    def _spawn_when_ready(self, role: Role) -> None:
        if role[0] != "edge" or not self._parent_is_loading():
            self._spawn(role)

    def _kill_if_hung(self, role: Role) -> None:
        child = self._children[role]
        if not child.killed and child.has_hung():
            log.error("%s has hung, so it is killed and started again", " ".join(role))
            child.killed = True
            child.process.kill()

    def _spawn(self, role: Role, options: Sequence[str] = ()) -> _Child:
        self._systemd.alive()  # Starting hundreds of edges takes a while.
        if earlier := self._children.pop(role, None):
            earlier.close()
        folder = str(self._site.folder.absolute())
        arguments = [role[0], folder, *role[1:], *options]
        command = [*COMMAND, *arguments]
        if role[0] == _PARENT:
            # The blanks are room for a forked edge's own command line.
            command = [*PARENT_COMMAND, *role[1:], " " * (len(os.fsencode(folder)) + 128)]
        parent = self._parent() if role[0] == "edge" else None
        forked = _fork(parent, arguments) if parent and parent.has_spoken else None
        self._children[role] = forked or _start(command, self._output)
        return self._children[role]

    def _stop(self, roles: Sequence[Role]) -> None:
        children = [self._children.pop(role) for role in roles]
        for child in children:
            child.process.terminate()
        deadline_s = time.monotonic() + _STOP_S
        for child in children:
            try:
                child.process.wait(max(deadline_s - time.monotonic(), 0))
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()
            child.close()


def _is_busy(process_id: int) -> bool:
    """Whether a thread of this process computes, or waits for a core or the disk."""
    with contextlib.suppress(OSError):
        return any(
            stat.read_bytes().rpartition(b") ")[2][:1] in (b"R", b"D")
            for stat in Path(f"/proc/{process_id}/task").glob("*/stat")
        )
    return False


def _roles(config: SiteConfig) -> dict[Role, None]:
    return dict.fromkeys([*_base_roles(config), *(("edge", str(c)) for c in config.cameras())])


def _base_roles(config: SiteConfig) -> list[Role]:
    """What starts before the edges."""
    return [*(("fusion", f"--server={name}") for name in config.servers), *_parent_roles(config)]


def _parent_roles(config: SiteConfig) -> list[Role]:
    """The edges' parent with the detectors that it loads, if the site gains by one."""
    scenes = config.scenes.values()
    if sys.platform != "linux" or sum(len(scene.cameras) for scene in scenes) < 2:
        return []
    return [(_PARENT, *sorted({detector for scene in scenes for detector in scene.detectors}))]
