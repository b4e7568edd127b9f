"""Keeping a wrong password from locking a recorder.

Recorders lock an address out after about five failed logins. So the edges of one machine share a
record of refusals for each login, which outlasts their restarts.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from common.runtime.files import replace_text

log = logging.getLogger(__name__)

RETRY_S = 30 * 60.0
# One refusal may be about one channel's rights. Two are about the password.
_REFUSALS_FOR_ALL = 2
# The waits after each suspected refusal in a row: five attempts take over twelve minutes.
_SUSPECTED_WAITS_S = (0.0, 5.0, 30.0, 120.0, 600.0, RETRY_S)
# As long as a slow handshake may take.
_TURN_S = 35.0
# Even a proven login may have been changed on the recorder, which then drops all its cameras.
_PROVEN_TURN_S = 0.5


class _Record(BaseModel):
    version: Literal[1] = 1
    secret: str
    """Differs each time the secret is saved. It reveals nothing of the password."""
    proven: bool = False
    """The latest attempt was accepted."""
    refused_s: dict[str, float] = {}
    """When each camera was last refused."""
    in_a_row: int = 0
    doubted_s: dict[str, float] = {}
    """When each camera first failed in a way that may have been a refusal, since one was let in."""
    doubts: int = 0
    last_doubt_s: float = 0.0


class LoginGuard:
    """A rate limiter for one camera's login, based on the shared record of its refusals."""

    def __init__(
        self,
        folder: Path,
        address: str,
        secret_name: str,
        secret_version: str,
        wall: Callable[[], float] = time.time,
    ) -> None:
        parts = urlsplit(address)
        self._path = folder / f"{_digest(f'{parts.netloc} {secret_name}')}.json"
        self._camera = _digest(address)
        self._own = _Record(secret=secret_version)
        self._wall = wall
        self._unsaved = False

    @property
    def proven(self) -> bool:
        return self._read().proven

    @property
    def is_refused(self) -> bool:
        """Whether a clear refusal, and not only a suspected one, holds this camera back."""
        return self._refusal_wait_s(self._read()) > 0

    def wait_s(self) -> float:
        """How long this camera must wait before its next attempt."""
        record = self._read()
        # A channel that is off fails again and again, and must not hold back those that work.
        if self._camera in record.doubted_s:
            at_s, count = record.last_doubt_s, record.doubts
        else:
            at_s = max(record.doubted_s.values(), default=0.0)
            count = min(record.doubts, 2 * len(record.doubted_s))
        suspected_wait_s = self._left_s(
            at_s, _SUSPECTED_WAITS_S[min(count, len(_SUSPECTED_WAITS_S) - 1)]
        )
        return max(self._refusal_wait_s(record), suspected_wait_s)

    @contextlib.contextmanager
    def turn(self, closed: threading.Event) -> Iterator[None]:
        """Cameras try a login one after another, so that each knows of the refusals before."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                lock = os.open(self._path.with_suffix(".lock"), os.O_RDONLY | os.O_CREAT, 0o600)
                stack.callback(os.close, lock)
                self._wait_for_lock(lock, closed)
            yield

    def accepted(self) -> None:
        record = self._read()
        others_s = {key: at_s for key, at_s in record.refused_s.items() if key != self._camera}
        proven = _Record(secret=record.secret, proven=True, refused_s=others_s)
        if proven != record:
            self._write(proven)

    def refused(self) -> None:
        record, now_s = self._read(), self._wall()
        recent_s = {key: at_s for key, at_s in record.refused_s.items() if now_s - at_s < RETRY_S}
        self._write(
            _Record(
                secret=record.secret,
                refused_s={**recent_s, self._camera: now_s},
                in_a_row=min(record.in_a_row, len(recent_s)) + 1,
            )
        )

    def possibly_refused(self) -> None:
        """Note a failure that is an outage or a changed password. Attempts then slow down."""
        record, now_s = self._read(), self._wall()
        doubted_s = {self._camera: now_s} | record.doubted_s
        change = {"doubted_s": doubted_s, "doubts": record.doubts + 1, "last_doubt_s": now_s}
        self._write(record.model_copy(update=change))

    def _refusal_wait_s(self, record: _Record) -> float:
        refusals_s = [record.refused_s.get(self._camera, -RETRY_S)]
        if record.in_a_row >= _REFUSALS_FOR_ALL:
            refusals_s += record.refused_s.values()
        return max(self._left_s(at_s, RETRY_S) for at_s in refusals_s)

    def _left_s(self, at_s: float, hold_s: float) -> float:
        since_s = self._wall() - at_s
        # A failure that lies far ahead is from before the clock was set back.
        return hold_s - since_s if abs(since_s) < hold_s else 0.0

    def _wait_for_lock(self, lock: int, closed: threading.Event) -> None:
        seen, since_s = self._read(), time.monotonic()
        while time.monotonic() - since_s < (_PROVEN_TURN_S if seen.proven else _TURN_S):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            if closed.wait(0.05):
                return
            if (record := self._read()) != seen:
                seen, since_s = record, time.monotonic()

    def _read(self) -> _Record:
        if not self._unsaved:
            with contextlib.suppress(OSError, ValidationError):
                record = _Record.model_validate_json(self._path.read_bytes())
                if record.secret == self._own.secret:
                    # Kept for when a camera with a newer secret has replaced the file.
                    self._own = record
        return self._own

    def _write(self, record: _Record) -> None:
        self._own = record
        try:
            replace_text(self._path, record.model_dump_json())
        except OSError as error:
            if not self._unsaved:
                log.warning(
                    "cannot write in %s (%s), so a refused login would be tried again at each "
                    "restart",
                    self._path.parent,
                    error.strerror,
                )
            self._unsaved = True
        else:
            self._unsaved = False


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
