import json
import shutil
import sqlite3
import stat
import threading
import time
import zipfile
from contextlib import closing
from types import SimpleNamespace

import pytest

from common.config.file import camera_entry, editing
from common.config.folder import CameraId, Site
from common.errors import InputError
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.users import Role
from fusion_server.models.store import ModelStore
from fusion_server.store.records import Evidence
from tests.support.processes import viewfuse
from tests.support.scripted import make_site
from tests.support.stored import made_up_event, running_store, store_events
from viewfuse.site.backup import back_up, restore

SOUND = {"viewfuse-backup.json": '{"version": 1}', "site/viewfuse.yml": "scenes:\n"}


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "old site", {"plaza": ["north"]}, trained=False)


def contents(folder):
    files = (p for p in folder.rglob("*") if p.is_file() and ".sqlite" not in p.name)
    # A running server may write its first checkpoints after the backup was made.
    lasting = (path for path in files if path.parent.name != "checkpoints")
    return {path.relative_to(folder): path.read_bytes() for path in lasting}


def zip_of(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def test_a_running_site_moves_whole(tmp_path):
    site, moved = make_site(tmp_path / "old #1?", {"plaza": ["north"]}), Site(tmp_path / "new")
    site.write_secret("camera", "p@ss")
    logins = LoginStore(site, "main")
    logins.add_user("ann", Role.ADMIN, None)
    session = logins.start_session("ann")
    clip = Evidence("north", "clip", "ready", size=1000)
    events = [made_up_event("plaza", time.time() - n, evidence=(clip,)) for n in (10, 20)]
    store_events(site.server_state("main"), events)
    with running_store(site) as (_, store):
        store.mark(events[0].id, "false", "ann")
        store.snooze("plaza", 600, "ann")
        saved = viewfuse("backup", site.folder, tmp_path / "site.zip")
        before = list(store.export()), store.audit_trail(), store.quiet_state("plaza")
    restored = viewfuse("restore", tmp_path / "site.zip", moved.folder)
    assert (saved.returncode, saved.stderr, restored.returncode, restored.stderr) == (0, "", 0, "")

    assert contents(moved.folder) == contents(site.folder)
    assert [live.version for live in ModelStore(moved.scene_state("plaza")).live()] == [1]
    assert LoginStore(moved, "main").users() == logins.users()
    assert LoginStore(moved, "main").caller_of_session(session).name == "ann"
    private = [tmp_path / "site.zip", moved.server_key, moved.secret_path("camera"), moved.state]
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o600, 0o600, 0o600, 0o700]
    with running_store(moved) as (_, store):
        assert (list(store.export()), store.audit_trail(), store.quiet_state("plaza")) == before
        assert store.evidence_path(
            store.event(events[1].id), "north", "clip"
        ).read_bytes() == bytes(1000)


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_any_database_is_copied_as_of_one_instant_while_it_is_written(site, tmp_path, journal):
    path = site.server_state("main") / "other.db"
    path.parent.mkdir(parents=True)
    stop, busy = threading.Event(), threading.Event()

    def write():
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            connection.execute(f"PRAGMA journal_mode = {journal}")
            connection.execute("CREATE TABLE rows (turn, padding)")
            connection.executemany("INSERT INTO rows VALUES (0, ?)", [(bytes(2000),)] * 300)
            while not stop.wait(0.02):
                connection.execute("UPDATE rows SET turn = turn + 1")
                connection.commit()
                busy.set()

    writer = threading.Thread(target=write)
    writer.start()
    try:
        assert busy.wait(60)
        assert viewfuse("backup", site.folder, tmp_path / "site.zip").returncode == 0
    finally:
        stop.set()
        writer.join()
    restore(tmp_path / "site.zip", Site(tmp_path / "new"))
    [copy] = Site(tmp_path / "new").server_state("main").iterdir()
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute(
            "SELECT turn > 0, count(*) FROM rows GROUP BY turn"
        ).fetchall() == [(1, 300)]


def test_linked_state_is_followed_and_what_is_left_out_is_named(site, tmp_path):
    (tmp_path / "disk" / "scenes").mkdir(parents=True)
    (tmp_path / "disk" / "scenes" / "record").write_text("descriptors")
    (tmp_path / "disk" / "scenes" / "loop").symlink_to(tmp_path / "disk")
    (tmp_path / "disk" / ".half.1234.partial").touch()
    shutil.rmtree(site.state, ignore_errors=True)
    site.state.symlink_to(tmp_path / "disk")
    (site.folder / "footage").symlink_to(tmp_path / "disk")
    with editing(site.config_path) as document:
        camera_entry(document, CameraId("plaza", "north"))["source"] = "../clip.mp4@1-9"
    back_up(site, site.folder / "monday.zip")
    link, outside = back_up(site, site.folder / "tuesday.zip").warnings
    assert "footage is not in the backup" in link
    assert "../clip.mp4, outside" in outside
    with zipfile.ZipFile(site.folder / "tuesday.zip") as archive:
        names = [
            name
            for name in archive.namelist()
            if not name.startswith(("site/keys", "site/secrets"))
        ]
    assert names == [
        "viewfuse-backup.json",
        "site/.gitignore",
        "site/state/scenes/record",
        "site/viewfuse.yml",
    ]


def test_a_backup_warns_of_a_heartbeats_certificate_outside_the_site(site, tmp_path):
    with editing(site.config_path) as document:
        heartbeat = {"url_secret": "ping", "certificate": "../ca.pem"}
        document["notifications"] = {"heartbeats": {"main": heartbeat}}
    assert any("../ca.pem" in line for line in back_up(site, tmp_path / "site.zip").warnings)


def test_a_backup_replaces_only_a_backup_and_only_when_asked(site, tmp_path):
    back_up(site, tmp_path / "site.zip")
    with pytest.raises(InputError, match="--replace"):
        back_up(site, tmp_path / "site.zip")
    with pytest.raises(InputError, match="is no backup"):
        back_up(site, site.config_path, replace=True)
    with pytest.raises(InputError, match="is a folder"):
        back_up(site, tmp_path)
    with pytest.raises(InputError, match="site's folder"):
        back_up(Site(tmp_path / "site.zip"), site.folder)
    assert back_up(site, tmp_path / "site.zip", replace=True).files == len(contents(site.folder))


def test_a_restore_overwrites_nothing(site, tmp_path):
    before, archive = contents(site.folder), zip_of(tmp_path / "site.zip", SOUND)
    for target in (site.folder, site.config_path):
        with pytest.raises(InputError, match="overwrites nothing"):
            restore(archive, Site(target))
    assert contents(site.folder) == before
    (tmp_path / "volume" / "lost+found").mkdir(parents=True)
    assert restore(archive, Site(tmp_path / "volume")).files == 1


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


@pytest.mark.parametrize(
    "extra",
    [
        lambda folder: {"site/../../beside": "x"},
        lambda folder: {str(folder / "beside"): "x"},
        lambda folder: {f"site/{folder}/beside": "x"},
        lambda folder: {"beside": "x"},
        lambda folder: {link("site/keys"): str(folder)},
        lambda folder: {"site/viewfuse.yml/inside": "x"},
        lambda folder: {"viewfuse-backup.json": "[]"},
    ],
)
def test_a_zip_that_backup_would_not_write_is_refused_whole(tmp_path, extra):
    archive = zip_of(tmp_path / "site.zip", SOUND | extra(tmp_path))
    with pytest.raises(InputError, match="Nothing was restored"):
        restore(archive, Site(tmp_path / "new"))
    assert list(tmp_path.iterdir()) == [archive]


def test_a_damaged_backup_is_refused_whole_or_restores_the_same(site, tmp_path):
    back_up(site, tmp_path / "site.zip")
    whole, moved, refused = (tmp_path / "site.zip").read_bytes(), Site(tmp_path / "new"), 0
    for place in range(0, len(whole), 5):
        flipped = whole[:place] + bytes([whole[place] ^ 0x15]) + whole[place + 1 :]
        (tmp_path / "bad.zip").write_bytes(whole[:place] if place % 60 == 0 else flipped)
        try:
            restore(tmp_path / "bad.zip", moved)
        except InputError:
            refused += 1
            assert not moved.folder.exists()
        else:
            assert contents(moved.folder) == contents(site.folder), place
            shutil.rmtree(moved.folder)
    assert refused > len(whole) / 10


def test_a_backup_from_a_newer_release_or_too_large_for_the_disk_is_refused(tmp_path, monkeypatch):
    newer = zip_of(tmp_path / "a.zip", SOUND | {"viewfuse-backup.json": json.dumps({"version": 2})})
    with pytest.raises(InputError, match="newer viewfuse"):
        restore(newer, Site(tmp_path / "new"))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=5))
    with pytest.raises(InputError, match="Make room"):
        restore(zip_of(tmp_path / "b.zip", SOUND), Site(tmp_path / "new"))
    assert not (tmp_path / "new").exists()
