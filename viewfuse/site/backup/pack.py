"""Backing up a site, which may be running."""

import contextlib
import json
import os
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path, PurePosixPath

from common.config.folder import Site
from common.errors import InputError, ViewfuseError
from common.runtime.files import PARTIAL_SUFFIX, replacing
from common.runtime.sqlite import SIDE_FILES, open_read_only
from fusion_server.console.access.users import FIRST_PASSWORD_FILE
from viewfuse.site.backup.archive import (
    FORMAT_VERSION,
    MANIFEST,
    MEDIA,
    PRIVATE,
    SITE,
    Progress,
    Summary,
    is_backup,
    is_plain,
    outside_files,
    tally,
)

_SQLITE = b"SQLite format 3\0"
_ZIP_YEARS = (1980, 1, 1, 0, 0, 0), (2107, 1, 1, 0, 0, 0)


def back_up(site: Site, path: Path, *, replace: bool = False, progress: Progress = bool) -> Summary:
    if not site.config_path.is_file():
        raise InputError(f"There is no {site.config_path}. Name a site's folder.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the file to write, like {path / 'site.zip'}.")
    if path.exists() and not is_backup(path):
        raise InputError(f"{path} exists, and is no backup. Name another file.")
    if path.exists() and not replace:
        raise InputError(f"{path} exists. Name another file, or add --replace.")
    with (
        replacing(path, private=True) as file,
        zipfile.ZipFile(file, "w") as archive,
        tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", path.parent) as scratch,
    ):
        manifest = {"version": FORMAT_VERSION, "made_s": time.time(), "by": version("viewfuse")}
        archive.writestr(MANIFEST, json.dumps(manifest))
        summary = _Packer(site, archive, Path(scratch), progress).pack()
        archive.comment = tally(summary.files)
    summary.warnings += outside_files(site)
    return summary


class _Packer:
    def __init__(
        self, site: Site, archive: zipfile.ZipFile, scratch: Path, progress: Progress
    ) -> None:
        self._site = site
        self._archive = archive
        self._scratch = scratch
        self._progress = progress
        self._summary = Summary()
        # The first password is in clear, and would outlive its file in every backup.
        self._done = {site.secret_path(FIRST_PASSWORD_FILE)}

    def pack(self) -> Summary:
        """Databases and indexes name files that were written before them. So they go first, and
        the folder is then listed anew."""
        for path in self._walk(self._site.folder):
            if self._site.state in path.parents and path.suffix not in MEDIA:
                with contextlib.suppress(FileNotFoundError):
                    self._pack_if_index(path)
        for path in self._walk(self._site.folder):
            with contextlib.suppress(FileNotFoundError):
                if self._site.state in path.parents and path.suffix not in MEDIA:
                    self._pack_if_index(path)
                if path not in self._done and not is_backup(path):
                    self._pack(path, path)
        return self._summary

    def _walk(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        above |= {folder.resolve()}
        try:
            paths = sorted(folder.iterdir())
        except FileNotFoundError:
            return
        for path in paths:
            passing = path.name.endswith(PARTIAL_SUFFIX) or path.name == "lost+found"
            if passing or path in self._done:
                continue
            if path.is_dir() and path.is_symlink() and not self._is_ours(path):
                self._leave_out(path, "it is a link to a folder")
            elif path.is_dir() and path.resolve() not in above:
                yield from self._walk(path, above)
            elif path.is_file() and not (self._is_ours(path) and path.name == "lock"):
                yield path

    def _is_ours(self, path: Path) -> bool:
        return path.relative_to(self._site.folder).parts[0] in PRIVATE

    def _leave_out(self, path: Path, why: str) -> None:
        self._done.add(path)
        self._summary.warnings.append(f"{path} is not in the backup: {why}.")

    def _pack_if_index(self, path: Path) -> None:
        if path in self._done:
            return
        with path.open("rb") as file:
            is_database = file.read(len(_SQLITE)) == _SQLITE
        if is_database and (snapshot := self._snapshot(path)):
            self._done.update(Path(f"{path}{suffix}") for suffix in SIDE_FILES)
            self._pack(path, snapshot)
            snapshot.unlink()
        elif is_database or path.suffix == ".json":
            self._pack(path, path)

    def _snapshot(self, path: Path) -> Path | None:
        """As of one instant, with what is still in its write-ahead log."""
        snapshot = self._scratch / "snapshot"
        try:
            with (
                contextlib.closing(_open_live(path)) as live,
                contextlib.closing(sqlite3.connect(snapshot)) as copy,
            ):
                live.execute("BEGIN")
                live.execute("SELECT count(*) FROM sqlite_schema").fetchone()
                live.backup(copy)
        except sqlite3.OperationalError as error:
            raise ViewfuseError(f"Cannot copy {path}: {error}. Check both disks.") from None
        except sqlite3.DatabaseError:
            snapshot.unlink(missing_ok=True)
            self._summary.warnings.append(f"{path} is damaged. It was copied as it is.")
            return None
        return snapshot

    def _pack(self, path: Path, source: Path) -> None:
        name = PurePosixPath(SITE, path.relative_to(self._site.folder))
        if not is_plain(str(name)):
            self._leave_out(path, "its name has characters that a zip file cannot carry")
            return
        status = path.stat()
        changed = min(max(time.gmtime(status.st_mtime)[:6], _ZIP_YEARS[0]), _ZIP_YEARS[1])
        member = zipfile.ZipInfo(str(name), changed)
        member.external_attr = status.st_mode << 16
        member.compress_type = zipfile.ZIP_STORED if path.suffix in MEDIA else zipfile.ZIP_DEFLATED
        with source.open("rb") as file:
            member.file_size = os.fstat(file.fileno()).st_size
            with self._archive.open(member, "w") as packed:
                shutil.copyfileobj(file, packed)
        self._done.add(path)
        self._summary.files += 1
        self._summary.size += member.file_size
        self._progress(member.file_size)


def _open_live(path: Path) -> sqlite3.Connection:
    """Also on a full or read-only disk, where a backup is most wanted."""
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=30, uri=True)
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        connection.close()
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise
        return open_read_only(path)
    return connection
