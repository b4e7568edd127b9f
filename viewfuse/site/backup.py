"""Backing up a site, which may be running, and restoring it.

A backup is a zip file: first the manifest, then each of the site's files under `site/`.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import stat
import tempfile
import time
import zipfile
import zlib
from calendar import timegm
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import IO

from common.config.folder import Site, load_config
from common.config.sources import parse_cut
from common.errors import InputError, ViewfuseError
from common.runtime.files import PARTIAL_SUFFIX, replacing
from common.runtime.lease import LEASE_FOLDER
from common.runtime.sqlite import SIDE_FILES, open_read_only
from fusion_server.console.access.users import FIRST_PASSWORD_FILE

FORMAT_VERSION = 1
MANIFEST = "viewfuse-backup.json"
SITE = "site"
PRIVATE = ("keys", "secrets", "state")
MEDIA = (".jpg", ".mp4")

OnFileDone = Callable[[int], object]
"""Called with the size of each finished file."""
FetchBackup = Callable[[IO[bytes]], list[str]]
"""Writes a server's own backup to the file, and returns its warnings."""


@dataclass(slots=True)
class BackupSummary:
    """The totals and warnings of one backup or restore."""

    files: int = 0
    size: int = 0
    warnings: list[str] = field(default_factory=list)


def _zip_comment(files: int) -> bytes:
    """The zip's comment. A zip's list of members has no checksum, so damage could shorten it."""
    return f"A viewfuse site of {files} files".encode()


def is_backup(path: Path) -> bool:
    """Decided by the name of the first member, which a zip file has at byte 30."""
    with path.open("rb") as file:
        start = file.read(30 + len(MANIFEST))
    return start.startswith(b"PK\3\4") and start[30:] == MANIFEST.encode()


def outside_files(site: Site) -> list[str]:
    try:
        config = site.read_config()
    except InputError as error:
        return [f"the config has a fault: {error}"]
    replayed = (s for each in config.cameras().values() if not each.is_live for s in each.source)
    named = config.certificates() | {str(parse_cut(source).path) for source in replayed}
    inside = Path(os.path.abspath(site.folder))  # noqa: PTH100 - links are not to be resolved
    outside = sorted(n for n in named if inside not in Path(os.path.normpath(inside / n)).parents)
    if not outside:
        return []
    more = f" and {len(outside) - 3} more" if len(outside) > 3 else ""
    return [f"the config names {', '.join(outside[:3])}{more}, outside the site and its backup."]


def is_plain(name: str) -> bool:
    """Whether a member's name is a path that stays under the site."""
    root, *parts = name.split("/")
    inside = root == SITE and bool(parts) and not {"", ".", ".."} & set(parts)
    return inside and name.isprintable() and "\\" not in name and len(parts) <= 100


_NOT_DATA = ("lost+found", LEASE_FOLDER)
_SQLITE = b"SQLite format 3\0"
_ZIP_YEARS = (1980, 1, 1, 0, 0, 0), (2107, 1, 1, 0, 0, 0)


def back_up(
    site: Site,
    path: Path,
    *,
    replace: bool = False,
    progress: OnFileDone = bool,
    servers: Mapping[str, FetchBackup] | None = None,
) -> BackupSummary:
    """With `servers`, the state is taken from each of those, and not from the site's folder."""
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
        summary = _Packer(site, archive, Path(scratch), progress).pack(servers or {})
        archive.comment = _zip_comment(summary.files)
    summary.warnings = list(dict.fromkeys(summary.warnings + outside_files(site)))
    return summary


class _Packer:
    def __init__(
        self, site: Site, archive: zipfile.ZipFile, scratch: Path, progress: OnFileDone
    ) -> None:
        self._site = site
        self._archive = archive
        self._scratch = scratch
        self._progress = progress
        self._summary = BackupSummary()
        # The first password is in clear, and would outlive its file in every backup.
        self._done = {site.secret_path(FIRST_PASSWORD_FILE)}

    def pack(self, servers: Mapping[str, FetchBackup]) -> BackupSummary:
        """Pack databases and indexes first, then list the folder again for the files they name."""
        if servers:
            self._done.add(self._site.state)
            self._pack_servers(servers)
        for path in self._walk(self._site.folder):
            with contextlib.suppress(FileNotFoundError):
                self._pack_if_index(path)
        for path in self._walk(self._site.folder):
            with contextlib.suppress(FileNotFoundError):
                self._pack_if_index(path)
                if path not in self._done and not is_backup(path):
                    self._pack(path, path)
        return self._summary

    def _pack_servers(self, servers: Mapping[str, FetchBackup]) -> None:
        """A folder that several have, as after a scene was moved, is taken from its own server."""
        site, config = Site(Path(SITE)), load_config(self._site).config
        chosen: dict[tuple[str, ...], tuple[zipfile.ZipFile, list[zipfile.ZipInfo]]] = {}
        with contextlib.ExitStack() as stack:
            for name, fetch in servers.items():
                file = stack.enter_context(tempfile.TemporaryFile(dir=self._scratch))
                self._summary.warnings += fetch(file)
                theirs = stack.enter_context(zipfile.ZipFile(file))
                folders = defaultdict(list)
                for member in theirs.infolist():
                    if (path := Path(member.filename)).is_relative_to(site.state):
                        folders[path.parts[:4]].append(member)
                own = {site.server_state(name), *map(site.scene_state, config.scenes_on(name))}
                for folder, members in folders.items():
                    if folder not in chosen or Path(*folder) in own:
                        chosen[folder] = theirs, members
            for theirs, members in chosen.values():
                for member in members:
                    with theirs.open(member) as source:
                        self._add(member, source)

    def _walk(self, folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
        above |= {folder.resolve()}
        try:
            paths = sorted(folder.iterdir())
        except FileNotFoundError:
            return
        for path in paths:
            temporary = path.name.endswith(PARTIAL_SUFFIX) or path.name in _NOT_DATA
            if temporary or path in self._done:
                continue
            if path.is_dir() and path.is_symlink() and not self._is_private(path):
                self._leave_out(path, "it is a link to a folder")
            elif path.is_dir() and path.resolve() not in above:
                yield from self._walk(path, above)
            elif path.is_file() and not (self._is_private(path) and path.name == "lock"):
                yield path

    def _is_private(self, path: Path) -> bool:
        return path.relative_to(self._site.folder).parts[0] in PRIVATE

    def _leave_out(self, path: Path, why: str) -> None:
        self._done.add(path)
        self._summary.warnings.append(f"{path} is not in the backup: {why}.")

    def _pack_if_index(self, path: Path) -> None:
        if path in self._done or path.suffix in MEDIA or self._site.state not in path.parents:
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
        """Copy a database as of one instant, including its write-ahead log."""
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
            self._add(member, file)
        self._done.add(path)

    def _add(self, member: zipfile.ZipInfo, file: IO[bytes]) -> None:
        with self._archive.open(member, "w") as packed:
            shutil.copyfileobj(file, packed)
        self._summary.files += 1
        self._summary.size += member.file_size
        self._progress(member.file_size)


def _open_live(path: Path) -> sqlite3.Connection:
    """Open a database that is in use, even on a full or read-only disk."""
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", timeout=30, uri=True)
    try:
        connection.execute("PRAGMA user_version")
    except sqlite3.DatabaseError as error:
        connection.close()
        if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            raise
        return open_read_only(path)
    return connection


_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


def restore(path: Path, site: Site, *, progress: OnFileDone = bool) -> BackupSummary:
    """Unpack into a new or empty folder, which stays as it was if the backup is damaged."""
    folder = site.folder
    if folder.exists() and (not folder.is_dir() or _occupied(folder)):
        raise InputError(
            f"{folder} is not an empty folder, and a restore overwrites nothing. Name a new "
            "folder, or move this one away."
        )
    if not path.is_file():
        raise InputError(f"There is no file {path}. Name one that `viewfuse backup` wrote.")
    made = not folder.exists()
    try:
        with zipfile.ZipFile(path) as archive:
            members = _members(archive, path)
            folder.mkdir(parents=True, exist_ok=True)
            return _unpack(archive, members, site, progress)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError):
        raise _damaged(path) from None
    finally:
        if made:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _occupied(folder: Path) -> bool:
    # A fresh file system has one folder in it.
    return any(path.name != "lost+found" for path in folder.iterdir())


def _members(archive: zipfile.ZipFile, path: Path) -> list[zipfile.ZipInfo]:
    members = [m for m in archive.infolist() if m.filename != MANIFEST and not m.is_dir()]
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path} is encrypted. Name the file as `viewfuse backup` wrote it.")
    if any(m.header_offset < 0 or m.compress_type not in _METHODS for m in archive.infolist()):
        raise _damaged(path)
    try:
        with archive.open(MANIFEST) as file:
            written_in = json.loads(file.read(4096))["version"]
    except (KeyError, TypeError, ValueError, RecursionError):
        raise _damaged(path) from None
    if written_in != FORMAT_VERSION:
        raise InputError(f"{path} was made by a newer viewfuse. Upgrade viewfuse.")
    names = {member.filename for member in members}
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    if (
        len(names) < len(members)
        or archive.comment not in (b"", _zip_comment(len(members)))
        or names & folders
        or f"{SITE}/viewfuse.yml" not in names
        or not all(map(is_plain, names))
        or any(stat.S_IFMT(m.external_attr >> 16) not in (0, stat.S_IFREG) for m in members)
    ):
        raise _damaged(path)
    return members


def _unpack(
    archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], site: Site, progress: OnFileDone
) -> BackupSummary:
    # The reader stops at each member's stated size, so this sum is a true bound.
    size, free = sum(m.file_size for m in members), shutil.disk_usage(site.folder).free
    if size > free:
        raise InputError(
            f"The site needs {size / 1e9:.1f} GB, but {site.folder} has {free / 1e9:.1f} GB free. "
            "Make room, or name another folder."
        )
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".restore-", site.folder) as scratch:
        for member in members:
            with archive.open(member) as packed:
                _write(packed, member, Path(scratch))
            progress(member.file_size)
        # The config goes last, so that a folder with a config is a whole site.
        for path in sorted(Path(scratch).iterdir(), key=lambda p: p.name == site.config_path.name):
            if path.name in PRIVATE and path.is_dir():
                path.chmod(0o700)
            path.rename(site.folder / path.name)
    return BackupSummary(len(members), size, outside_files(site))


def _write(packed: IO[bytes], member: zipfile.ZipInfo, folder: Path) -> None:
    parts = member.filename.split("/")[1:]
    path = folder.joinpath(*parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        shutil.copyfileobj(packed, file)
        file.flush()
        if path.suffix not in MEDIA:
            os.fsync(file.fileno())
    path.chmod(0o600 if parts[0] in PRIVATE else member.external_attr >> 16 & 0o755 | 0o600)
    with contextlib.suppress(ValueError):
        os.utime(path, (time.time(), timegm(member.date_time)))


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a backup that `viewfuse backup` wrote. Nothing was "
        "restored. Try another copy."
    )
