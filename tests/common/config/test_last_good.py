"""Servers, edges and `status` while `viewfuse.yml` is broken."""

import pytest

from common.config.file import editing, entry
from common.config.folder import CameraId
from common.errors import InputError
from common.runtime.files import FileWatcher
from edge_node.app.main import EdgeConfigReader
from fusion_server.ingest.service import ServerConfigReader
from tests.support.faults import full_disk
from tests.support.plaza import run_here
from tests.support.scripted import make_site

NORTH = CameraId("plaza", "north")
DAMAGE = {
    "typo": lambda path: path.write_text(path.read_text().replace("cameras", "camers")),
    "cut short": lambda path: path.write_text(path.read_text().partition("scenes:")[0]),
    "empty": lambda path: path.write_text(""),
    "zeros": lambda path: path.write_bytes(bytes(300)),
    "deleted": lambda path: path.unlink(),
}


@pytest.fixture
def site(tmp_path):
    return make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)


def follow(reader):
    """A change is read once it has held for two polls."""
    return [reader.refresh(), reader.refresh(), reader.refresh()]


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_server_starts_on_the_latest_good_config_and_shows_the_fault(site, damage):
    running = ServerConfigReader(site, None)
    with editing(site.config_path) as document:
        entry(document, "scenes", "plaza")["wait_s"] = 1
    assert follow(running) == [False, True, False]
    good = site.config_path.read_text()
    DAMAGE[damage](site.config_path)
    follow(running)

    restarted = ServerConfigReader(site, None)
    for config_snapshot in (running.config_snapshot, restarted.config_snapshot):
        assert config_snapshot.config.scene("plaza").wait_s == 1
        assert list(config_snapshot.cameras.values()) == [NORTH]
        assert "viewfuse.yml" in config_snapshot.error
        assert "last good settings" in config_snapshot.error
    site.config_path.write_text(good)
    follow(restarted)
    assert not restarted.config_snapshot.error


def test_a_server_whose_section_is_lost_starts_as_it_last_ran(site):
    ServerConfigReader(site, "main")
    site.config_path.write_text("servers: {east: }")
    config_snapshot = ServerConfigReader(site, "main").config_snapshot
    assert "plaza" in config_snapshot.config.scenes
    assert 'no server "main"' in config_snapshot.error


@pytest.mark.parametrize("kept_by", ["server", "edge"])
def test_an_edge_starts_on_the_last_good_config(site, kept_by, caplog):
    if kept_by == "server":
        ServerConfigReader(site, None)
    before = EdgeConfigReader(site, NORTH).read()
    assert len(list(site.state.rglob("last-good.yml"))) == 1
    DAMAGE["typo"](site.config_path)
    assert EdgeConfigReader(site, NORTH).read() == before
    assert 'unknown key "camers"' in caplog.text


def test_a_config_that_never_ran_is_refused(site):
    DAMAGE["typo"](site.config_path)
    with pytest.raises(InputError, match='unknown key "camers"'):
        ServerConfigReader(site, None)


def test_a_full_disk_stops_no_start(site):
    with full_disk():
        assert not ServerConfigReader(site, None).config_snapshot.error
    assert not list(site.state.rglob("last-good.yml"))


def test_status_names_the_scenes_and_the_typo(site, capsys):
    ServerConfigReader(site, None)
    DAMAGE["typo"](site.config_path)
    result = run_here(capsys, "status", site.folder)
    assert "plaza: NOT WATCHED" in result.stdout
    assert 'unknown key "camers"' in result.stderr
    assert "/login/" in run_here(capsys, "login-link", site.folder).stdout


def test_the_last_camera_can_be_removed_on_purpose(site, capsys):
    reader = ServerConfigReader(site, None)
    assert run_here(capsys, "camera", "remove", site.folder, NORTH).returncode == 0
    follow(reader)
    assert (reader.config_snapshot.config.scenes, reader.config_snapshot.error) == ({}, "")


def test_a_file_that_is_still_being_written_has_not_changed_yet(tmp_path):
    path = tmp_path / "file"
    watcher = FileWatcher([path])
    for text in ("a", "ab", "abc"):
        path.write_text(text)
        assert not watcher.changed()
    assert [watcher.changed(), watcher.changed()] == [True, False]
