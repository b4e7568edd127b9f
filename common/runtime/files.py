"""Atomic writes, which survive a crash or a full disk, and watching files for changes."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from common.runtime.lease import confirm_lease

PARTIAL_SUFFIX = ".partial"


def typed_path(text: str | os.PathLike[str]) -> Path:
    """A path as users type it. A leading `~` is a home folder, or else part of a file's name."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on ~clip.mp4


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Name `path` in an OSError that names no file, as those of a write to a full disk do not."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` once it is written and on the disk.

    A private file is readable by its owner alone from its first byte.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    handle = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666)
    try:
        with naming(path), os.fdopen(handle, "w+b") as file:
            yield file
            file.flush()
            os.fsync(handle)
            confirm_lease()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def replace_text(path: Path, text: str, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(text.encode())


def remove_partial_files(folder: Path) -> None:
    """Clear what a killed writer left under `folder`. Call it before anything writes there."""
    for partial in list(folder.rglob(f".*{PARTIAL_SUFFIX}")):
        if partial.is_dir():
            shutil.rmtree(partial)
        else:
            partial.unlink(missing_ok=True)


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
