"""Restoring a backup. It overwrites nothing, and writes only inside the folder that is named."""

import contextlib
import json
import os
import shutil
import stat
import tempfile
import time
import zipfile
import zlib
from calendar import timegm
from pathlib import Path, PurePosixPath
from typing import IO

from common.config.folder import Site
from common.errors import InputError
from common.runtime.files import PARTIAL_SUFFIX
from viewfuse.site.backup.archive import (
    FORMAT_VERSION,
    MANIFEST,
    MEDIA,
    PRIVATE,
    SITE,
    Progress,
    Summary,
    is_plain,
    outside_files,
    tally,
)

_METHODS = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED


def restore(path: Path, site: Site, *, progress: Progress = bool) -> Summary:
    """Into a new or empty folder, which stays as it was unless the whole backup is sound."""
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
        raise _unsound(path) from None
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
        raise _unsound(path)
    try:
        with archive.open(MANIFEST) as file:
            written_in = json.loads(file.read(4096))["version"]
    except (KeyError, TypeError, ValueError, RecursionError):
        raise _unsound(path) from None
    if written_in != FORMAT_VERSION:
        raise InputError(f"{path} was made by a newer viewfuse. Upgrade viewfuse.")
    names = {member.filename for member in members}
    folders = {str(parent) for name in names for parent in PurePosixPath(name).parents}
    if (
        len(names) < len(members)
        or archive.comment not in (b"", tally(len(members)))
        or names & folders
        or f"{SITE}/viewfuse.yml" not in names
        or not all(map(is_plain, names))
        or any(stat.S_IFMT(m.external_attr >> 16) not in (0, stat.S_IFREG) for m in members)
    ):
        raise _unsound(path)
    return members


def _unpack(
    archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], site: Site, progress: Progress
) -> Summary:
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
    return Summary(len(members), size, outside_files(site))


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


def _unsound(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a backup that `viewfuse backup` wrote. Nothing was "
        "restored. Try another copy."
    )
