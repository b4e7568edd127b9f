"""Timestamps that survive a crash, from which the next run learns what was not scored."""

import contextlib
import os
import threading
from collections.abc import Mapping
from pathlib import Path

from common.runtime.worker import Worker
from fusion_server.store.writer import DISK_TIMEOUT_S

SERVER = "_server"
"""Names the checkpoint of when the server last ran. No scene's name starts like this."""
DELIVERED = "_delivered."
"""Before a scene's name, it names the checkpoint that holds even if the outboxes are lost."""
_SAVE_S = 1.0


class CheckpointFiles:
    """A set of timestamps, each stored as the modification time of an empty file.

    Setting that needs no free space and no sync, and there is no content to be damaged. If it
    fails, the timestamp stays old, and the next run reports too long a gap rather than none.
    """

    def __init__(self, folder: Path) -> None:
        self.earlier: dict[str, float] = {}
        """What the previous run left."""
        self._folder = folder
        with contextlib.suppress(OSError):
            self.earlier = {path.name: path.stat().st_mtime for path in folder.iterdir()}
        self.latest: Mapping[str, float] = self.earlier
        """Replace it whole, from any thread. It is saved within a second."""
        self._saved = dict(self.earlier)
        self._closed = threading.Event()
        self._thread = Worker("checkpoints", self._run, timeout_s=DISK_TIMEOUT_S)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.finish(3)

    def _run(self) -> None:
        while not self._closed.wait(_SAVE_S):
            self._thread.beat()
            self._save()
        self._save()

    def _save(self) -> None:
        latest = self.latest
        for name in latest.keys() | self._saved.keys():
            with contextlib.suppress(OSError):
                if name not in latest:
                    (self._folder / name).unlink(missing_ok=True)
                    del self._saved[name]
                elif latest[name] != self._saved.get(name):
                    self._stamp(self._folder / name, latest[name])
                    self._saved[name] = latest[name]

    def _stamp(self, path: Path, time_s: float) -> None:
        if not path.exists():
            self._folder.mkdir(exist_ok=True)
            path.touch(mode=0o600)
        os.utime(path, (time_s, time_s))
