"""Staying connected to a camera for ever."""

import contextlib
import itertools
import logging
import math
import random
import threading
import time
from collections.abc import Callable

from common.runtime.backoff import Backoff
from edge_node.sources.connection import Access, receive
from edge_node.sources.faults import Fault, StreamError
from edge_node.sources.logins import LoginGuard
from edge_node.sources.parcels import Parcel

log = logging.getLogger(__name__)

# From the start of one attempt to the next. With the wait for a keyframe, scoring is back within
# ten seconds of a fault's end.
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 3.0
_LASTING_S = 10.0
_REPEAT_S = 60.0
# A 403 usually means that the camera is full, but a few cameras refuse a password with it. So the
# pauses grow, and faster while the password has never worked.
_FORBIDDEN_PAUSES = {True: Backoff(2.0, 30.0), False: Backoff(5.0, 300.0, factor=3.0)}


class Receiver:
    """A reader that reconnects. `run` hands each compressed frame to `deliver`, until `close`."""

    def __init__(
        self, access: Access, guard: LoginGuard, deliver: Callable[[Parcel], None]
    ) -> None:
        self.fault: Fault | None = None
        """Why the latest connection ended, until the next one delivers."""
        self._access = access
        self._guard = guard
        self._deliver = deliver
        self._closed = threading.Event()
        self._redial = threading.Event()
        self._told_s: dict[Fault, float] = {}
        self._reported: Fault | None = None
        self._forbidden = 0
        self._owes_good_news = True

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
            if self.fault is Fault.FORBIDDEN:
                self._forbidden += 1
                is_sure = self._guard.proven or not self._access.password
                rest_s = _FORBIDDEN_PAUSES[is_sure].delay_s(self._forbidden)
            # The cameras of one recorder fail together, and should not all return together.
            self._closed.wait(rest_s + random.uniform(0.05, 0.5))

    def redial(self) -> None:
        """Give up a connection whose frames are of no use."""
        self._redial.set()

    def close(self) -> None:
        self._closed.set()

    def _attempt(self) -> None:
        self._redial.clear()
        turn = contextlib.ExitStack()

        def progress(fault: Fault) -> None:
            if fault is not Fault.NO_FIRST_FRAME:
                self._report(fault)
                return
            self._guard.accepted()
            turn.close()
            self.fault = self.fault and fault

        with contextlib.closing(receive(self._access, progress=progress)) as parcels:
            with turn:
                if self._access.password or self._access.holds_password:
                    turn.enter_context(self._guard.turn(self._closed))
                if self._closed.is_set():
                    return
                if self._guard.wait_s():
                    if self._guard.is_refused or self.fault is None:
                        self._report(Fault.LOGIN if self._guard.is_refused else Fault.MAYBE_LOGIN)
                    return
                try:
                    first = next(parcels)
                except StreamError as error:
                    raise StreamError(self._recorded(error.fault)) from None
                self._guard.accepted()
            self.fault, self._reported, self._forbidden = None, None, 0
            if self._owes_good_news:
                self._owes_good_news = False
                log.info("receiving %s from %s", first.coding.codec, self._access.address)
            for parcel in itertools.chain([first], parcels):
                if self._closed.is_set():
                    return
                if self._redial.is_set():
                    raise StreamError(Fault.UNDECODABLE)
                self._deliver(parcel)

    def _recorded(self, fault: Fault) -> Fault:
        """Tell the guard what a failed attempt says of the login. Returns the fault to show."""
        if self._access.may_be_refusal(fault):
            if self._guard.proven or fault is Fault.FORBIDDEN:
                self._guard.doubted()
                return fault if fault is Fault.FORBIDDEN else Fault.MAYBE_LOGIN
            fault = Fault.LOGIN
        if fault is Fault.LOGIN:
            self._guard.refused()
        return fault

    def _report(self, fault: Fault) -> None:
        """A fault is logged when it begins, and one that comes and goes once a minute."""
        earlier, now_s = self._reported, time.monotonic()
        self.fault = self._reported = fault
        if fault is earlier or now_s - self._told_s.get(fault, -math.inf) < _REPEAT_S:
            return
        self._told_s[fault], self._owes_good_news = now_s, True
        outlook = "Trying on."
        if fault is Fault.LOGIN:
            outlook = (
                f"The next try is in {math.ceil(self._guard.wait_s() / 60)} minutes, or as soon as "
                "the password is stored anew with `viewfuse camera password`."
            )
        elif fault in (Fault.MAYBE_LOGIN, Fault.FORBIDDEN):
            outlook = (
                "Trying on with growing pauses, so that the camera does not lock this address out."
            )
        log.warning("%s: %s. %s", self._access.address, fault.value, outlook)
