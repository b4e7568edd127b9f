"""Noticing that files have changed."""

from collections.abc import Iterable
from pathlib import Path


class FileWatcher:
    """A set of files that is polled for changes. Polling also works on network and bind mounts.

    A file that is written, replaced, created, deleted or given other permissions has changed.
    """

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self._reported = {path: _signature(path) for path in paths}
        self._polled: dict[Path, object] = {}

    def watch(self, path: Path) -> Path:
        """Add a file as it is now. Call this before reading it, so that no change is missed."""
        self._reported[path] = _signature(path)
        return path

    def changed(self) -> bool:
        """True once for each change, when it has held for two calls: no half-saved file is read."""
        now = {path: _signature(path) for path in self._reported}
        settled, self._polled = now == self._polled, now
        if not settled or now == self._reported:
            return False
        self._reported = dict(now)
        return True


def _signature(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size
