"""Replaying marked events to a model for its preview, in a child process that scoring outranks.

The child reads the replays from its standard input, and writes a line of JSON for each. So it ends
at its next line if the server is gone.
"""

import contextlib
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from common.errors import InputError, ViewfuseError
from common.runtime.process import start_child
from fusion_server.domain.reports import Verdict
from fusion_server.learning.event_spans import Span
from fusion_server.learning.replay import verdict
from fusion_server.learning.segment import SegmentReader
from fusion_server.models.model_file import load_model

ReplayInput = tuple[Path, SegmentReader, Span]
"""A model's file, the footage around an event, and the event's span."""

_REPLAYS = TypeAdapter(list[ReplayInput])
_VERDICT: TypeAdapter[Verdict | None] = TypeAdapter(Verdict | None)
_MAX_CACHED = 20_000
_TIME_LIMIT_S = 240.0


class PreviewRunner:
    """The runner of one child process at a time. It caches their verdicts."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cache: dict[object, Verdict | None] = {}

    def verdicts(self, replays: Sequence[ReplayInput]) -> list[Verdict | None]:
        """None where the model or the footage cannot be read."""
        # Without a limit, repeated requests would take all of the threads that answer the console.
        if not self._lock.acquire(timeout=10):
            raise ViewfuseError("A preview is still being made. Try again in a moment.")
        try:
            if len(self._cache) > _MAX_CACHED:
                self._cache.clear()
            if missing := [each for each in replays if _key(each) not in self._cache]:
                self._run(missing)
            return [self._cache[_key(each)] for each in replays]
        finally:
            self._lock.release()

    def _run(self, replays: list[ReplayInput]) -> None:
        with start_child(__name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                output, _ = process.communicate(_REPLAYS.dump_json(replays), _TIME_LIMIT_S)
            except subprocess.TimeoutExpired:
                process.kill()
                output, _ = process.communicate()
        lines = output.splitlines()
        for replay, line in zip(replays, lines, strict=False):
            self._cache[_key(replay)] = _VERDICT.validate_json(line)
        if len(lines) < len(replays):
            raise ViewfuseError("The preview crashed or took too long. Try again to continue it.")


def _key(replay: ReplayInput) -> object:
    path, footage, span = replay
    numbers = tuple(segment.number for segment in footage.segments)
    return path, span, numbers, repr(footage.added_masks)


def _main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    load = cache(load_model)
    for path, footage, span in _REPLAYS.validate_json(sys.stdin.buffer.read()):
        found = None
        with contextlib.suppress(InputError):
            found = verdict(load(path), footage, span)
        print(_VERDICT.dump_json(found).decode(), flush=True)


if __name__ == "__main__":
    _main()
