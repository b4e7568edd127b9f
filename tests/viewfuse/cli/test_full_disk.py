"""A command that meets a full disk says which one."""

import errno
import os
import tempfile
from pathlib import Path

import pytest

from tests.support.plaza import plaza, run_here


@pytest.fixture
def footage_on_a_full_disk(tmp_path_factory, tmp_path, monkeypatch):
    def no_space(_handle):
        raise OSError(errno.ENOSPC, "No space left on device")

    folder = plaza(tmp_path_factory)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "fsync", no_space)
    return folder


def test_a_full_temporary_folder_is_named(footage_on_a_full_disk, tmp_path, capsys, monkeypatch):
    def open_on_a_full_disk(path, *args, real_open=Path.open, **options):
        is_scratch = path.suffix == ".partial" and tmp_path in path.parents
        return real_open(Path("/dev/full") if is_scratch else path, *args, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    folder = footage_on_a_full_disk
    result = run_here(capsys, "scan", "--model", folder / "plaza.model", folder / "test/calm")
    assert f"{tmp_path}: No space left on device. Free some space, or set TMPDIR" in result.stderr


def test_a_file_that_finds_no_room_is_named(footage_on_a_full_disk, tmp_path, capsys):
    source = f"a/b={footage_on_a_full_disk}/test/calm/View_001"
    result = run_here(capsys, "init", tmp_path / "site", source)
    assert result.stderr.startswith(f"error: {tmp_path}/")
    assert "No space left on device. Free some space on that disk." in result.stderr
