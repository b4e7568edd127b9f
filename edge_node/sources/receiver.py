"""Keeping a camera connected, with retries that cannot lock its login."""

import contextlib
import itertools
import logging
import math
import queue
import random
import threading
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass

from common.config.sources import is_address
from common.runtime.worker import Backoff, Worker
from edge_node.sources.connection import HANDSHAKE_TIMEOUT_S, CameraAccess, receive
from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.logins import LoginGuard
from edge_node.sources.packets import Packet

log = logging.getLogger(__name__)

# From the start of one attempt to the next. With the wait for a keyframe, scoring is back within
# ten seconds of a fault's end.
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 3.0
_LASTING_S = 10.0
_BRIEF_S = 4.0
_REPEAT_S = 60.0
# A 403 usually means that the camera is full, but a few cameras refuse a password with it. So the
# pauses grow, and faster while the password has never worked.
_FORBIDDEN_PAUSES = {True: Backoff(2.0, 30.0), False: Backoff(5.0, 300.0, factor=3.0)}


@dataclass(frozen=True, slots=True)
class _Opened:
    first: Packet
    rest: Generator[Packet, None, None]
    took_s: float


class _ParallelAttempts:
    """Connections to one camera that are being opened at once. Those not taken are closed."""

    def __init__(self, access: CameraAccess) -> None:
        self.outcomes: queue.SimpleQueue[tuple[float, _Opened | BaseException | None]]
        """Each connection's timeout and outcome. None says that its request was accepted."""
        self.outcomes = queue.SimpleQueue()
        self._access = access
        self._lock = threading.Lock()
        self._is_closed = False

    def start(self, timeout_s: float) -> None:
        def post(outcome: _Opened | BaseException | None = None) -> None:
            with self._lock:
                self.outcomes.put((timeout_s, outcome))
                is_late = self._is_closed
            if is_late:
                self.close()

        def connect() -> None:
            started_s, packets = time.monotonic(), receive(self._access, timeout_s, post)
            post(_Opened(next(packets), packets, time.monotonic() - started_s))

        Worker("opening the camera", connect, on_failure=post).start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            unread = [self.outcomes.get()[1] for _ in range(self.outcomes.qsize())]
        for outcome in unread:
            if isinstance(outcome, _Opened):
                outcome.rest.close()


class StreamReceiver:
    """A camera reader that reconnects. `run` passes each packet to `deliver`, until `close`."""

    def __init__(
        self, access: CameraAccess, guard: LoginGuard, deliver: Callable[[Packet], None]
    ) -> None:
        self.fault: StreamFault | None = None
        """Why the latest connection ended, until the next one delivers."""
        self._access = access
        self._guard = guard
        self._deliver = deliver
        self._closed = threading.Event()
        self._reconnect = threading.Event()
        self._logged_s: dict[StreamFault, float] = {}
        self._reported: StreamFault | None = None
        self._forbidden = 0
        self._has_secret = bool(access.password) or access.holds_password
        self._is_slow = False
        self._must_log_recovery = True

    def run(self) -> None:
        pauses = Backoff(_FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        while not self._closed.is_set():
            started_s = time.monotonic()
            try:
                self._attempt()
            except StreamError as error:
                self._report(error.fault)
            lasted_s = time.monotonic() - started_s
            if lasted_s > _LASTING_S:
                pauses.reset()
            rest_s = max(pauses.fail() - 0.5 - lasted_s, 0.0)
            if self.fault is StreamFault.FORBIDDEN:
                self._forbidden += 1
                is_sure = self._guard.proven or not self._has_secret
                rest_s = _FORBIDDEN_PAUSES[is_sure].delay_s(self._forbidden)
            # The cameras of one recorder fail together, and should not all return together.
            self._closed.wait(rest_s + random.uniform(0.05, 0.5))

    def reconnect(self) -> None:
        """Drop a connection whose frames are of no use."""
        self._reconnect.set()

    def close(self) -> None:
        self._closed.set()

    def _attempt(self) -> None:
        self._reconnect.clear()
        with contextlib.ExitStack() as turn:
            if self._has_secret:
                turn.enter_context(self._guard.turn(self._closed))
            if self._closed.is_set():
                return
            if self._guard.wait_s():
                if self._guard.is_refused or self.fault is None:
                    self._report(
                        StreamFault.LOGIN if self._guard.is_refused else StreamFault.MAYBE_LOGIN
                    )
                return
            try:
                opened = self._open(turn.close)
            except StreamError as error:
                raise StreamError(self._record_failure(error.fault)) from None
            if opened is None:
                return
            self._guard.accepted()
        self.fault, self._reported, self._forbidden = None, None, 0
        self._is_slow = opened.took_s > _BRIEF_S
        if self._must_log_recovery:
            self._must_log_recovery = False
            log.info("receiving %s from %s", opened.first.parameters.codec, self._access.address)
        with contextlib.closing(opened.rest):
            for packet in itertools.chain([opened.first], opened.rest):
                if self._closed.is_set():
                    return
                if self._reconnect.is_set():
                    raise StreamError(StreamFault.UNDECODABLE)
                self._deliver(packet)

    def _open(self, end_turn: Callable[[], None]) -> _Opened | None:
        """The first connection to give a frame, or None if the receiver is closed meanwhile.

        A slow camera and a dead connection look the same. So one connection gets the full timeout,
        while brief ones beside it find a camera that has come back. There are none for a camera
        that is known to be slow, or while each could cost a failed login.
        """
        attempts = _ParallelAttempts(self._access)
        attempts.start(HANDSHAKE_TIMEOUT_S)
        may_overlap = not self._is_slow and (self._guard.proven or not self._has_secret)
        may_overlap &= is_address(self._access.address)
        brief_at_s = time.monotonic() + _BRIEF_S if may_overlap else math.inf
        with contextlib.closing(attempts):
            while not self._closed.is_set():
                if time.monotonic() > brief_at_s:
                    brief_at_s = math.inf
                    attempts.start(_BRIEF_S)
                try:
                    timeout_s, outcome = attempts.outcomes.get(timeout=0.1)
                except queue.Empty:
                    continue
                if isinstance(outcome, _Opened):
                    return outcome
                if outcome is None:
                    self._guard.accepted()
                    end_turn()
                    self.fault = self.fault and StreamFault.NO_FIRST_FRAME
                elif timeout_s == HANDSHAKE_TIMEOUT_S or not isinstance(outcome, StreamError):
                    raise outcome
                elif outcome.fault in (StreamFault.NO_ANSWER, StreamFault.NO_FIRST_FRAME):
                    brief_at_s = 0.0
                elif outcome.fault in (StreamFault.UNREACHABLE, StreamFault.REFUSED):
                    self._report(outcome.fault)
                    brief_at_s = time.monotonic() + 1.0
                elif outcome.fault is StreamFault.LOGIN:
                    raise outcome
                # After any other answer the first connection goes on alone: it may be what fills
                # the camera.
        return None

    def _record_failure(self, fault: StreamFault) -> StreamFault:
        """Record what a failed attempt shows of the login. Returns the fault to show."""
        if self._access.may_be_refusal(fault):
            if self._guard.proven or fault is StreamFault.FORBIDDEN:
                self._guard.possibly_refused()
                return fault if fault is StreamFault.FORBIDDEN else StreamFault.MAYBE_LOGIN
            fault = StreamFault.LOGIN
        if fault is StreamFault.LOGIN:
            self._guard.refused()
        return fault

    def _report(self, fault: StreamFault) -> None:
        """A fault is logged when it begins, and one that comes and goes once a minute."""
        earlier, now_s = self._reported, time.monotonic()
        self.fault = self._reported = fault
        if fault is earlier or now_s - self._logged_s.get(fault, -math.inf) < _REPEAT_S:
            return
        self._logged_s[fault], self._must_log_recovery = now_s, True
        next_step = "Retrying."
        if fault is StreamFault.LOGIN:
            next_step = (
                f"The next try is in {math.ceil(self._guard.wait_s() / 60)} minutes, or as soon as "
                "the password is stored anew with `viewfuse camera password`."
            )
        elif fault in (StreamFault.MAYBE_LOGIN, StreamFault.FORBIDDEN):
            next_step = (
                "Retrying with growing pauses, so that the camera does not lock this address out."
            )
        log.warning("%s: %s. %s", self._access.address, fault.value, next_step)
