"""`viewfuse camera`: trying a password, keeping tokens out of sight, and the audit trail."""

import sqlite3
from contextlib import closing

import pytest

from common.config.folder import CameraId, Site
from edge_node.app.main import EdgeConfigReader
from edge_node.sources.connection import receive
from tests.support.plaza import run_here
from tests.support.processes import free_port
from tests.support.scripted_camera import has_digest, mjpeg, scripted_camera, status


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site")


@pytest.fixture
def run(capsys, site, tmp_path):
    def run(command, *arguments, password=None):
        if password:
            (tmp_path / "pw").write_text(password)
            arguments += ("--password-file", tmp_path / "pw")
        return run_here(capsys, *command.split(), site.folder, *arguments)

    return run


def recorder(request):
    if not has_digest(request, "me", "right", "n", "MD5"):
        return status(request, 401, 'WWW-Authenticate: Digest realm="cam", nonce="n"')
    return status(request, 404) if request.startswith("GET /off") else mjpeg()


def test_a_password_is_stored_only_if_the_recorder_takes_it(run, site):
    with scripted_camera(recorder) as server:
        cameras = [f"hall/{name}=http://me@{server.host}/{name}" for name in ("off", "on")]
        run("init", *cameras, password="old")
        refused = run("camera password", "hall/on", password="typo")
        assert (refused.returncode, site.read_secret("hall-off")) == (2, "old")
        assert "--no-check" in refused.stderr
        assert sum("Authorization" in request for request in server.requests) == 1
        stored = run("camera password", "hall/off", password="right")
        assert (stored.returncode, stored.stderr, site.read_secret("hall-off")) == (0, "", "right")
        run("camera password", "hall/on", "--no-check", password="next")
        assert site.read_secret("hall-off") == "next"


def test_a_password_that_cannot_be_tried_is_stored_with_a_warning(run, site):
    run("init", f"hall/a=rtsp://me@127.0.0.1:{free_port()}/1", password="old")
    done = run("camera password", "hall/a", password="new")
    assert "could not be tried. hall/a: the connection was refused" in done.stderr
    assert site.read_secret("hall-a") == "new"


def test_each_unifi_camera_keeps_its_own_token_out_of_the_config(run, site):
    tokens = {"a": "aB3dE6gH9jK2mN5p", "b": "zY3dE6gH9jK2mN5q"}
    run("init", *(f"hall/{name}=rtsps://127.0.0.1:7441/{token}" for name, token in tokens.items()))
    assert {name: site.read_secret(f"hall-{name}") for name in tokens} == tokens
    assert "E6gH9" not in site.config_path.read_text()


def test_a_token_written_in_the_config_works_unseen_until_it_is_moved_out(run, site):
    def answer(request):
        return mjpeg() if "&pw=hunter2 " in request else status(request, 401)

    with scripted_camera(answer) as server:
        run("init", f"hall/a=http://{server.host}/a?user=me")
        config = site.config_path
        config.write_text(config.read_text().replace("user=me", "user=me&pw=hunter2"))
        for is_written in (True, False):
            feed = EdgeConfigReader(site, CameraId("hall", "a")).read().feed
            assert "hunter2" not in repr(feed)
            with closing(receive(feed.access)) as parcels:
                assert next(parcels).key
            assert ("hunter2" in config.read_text()) == is_written
            assert run("camera password", "hall/a", password="hunter2").returncode == 0


def test_every_change_to_a_camera_is_in_the_audit_trail(run, site):
    source = f"rtsp://me@127.0.0.1:{free_port()}/1"
    run("init", f"hall/a={source}", password="hunter2")
    run("camera add", f"yard/b={source}")
    run("camera add", "--replace", f"yard/b={source}")
    run("camera rekey", "yard/b")
    run("camera reaim", "yard/b")
    run("camera password", "yard/b", "--no-check", password="hunter3")
    run("camera remove", "yard/b")
    assert run("camera remove", "yard/b").returncode == 2
    with closing(sqlite3.connect(site.server_state("main") / "events.sqlite")) as database:
        rows = database.execute("SELECT action, scene, detail FROM audit").fetchall()
    assert rows == [
        ("added a camera", "yard", "yard/b"),
        ("replaced a camera", "yard", "yard/b"),
        ("changed a camera's key", "yard", "yard/b"),
        ("re-aimed a camera", "yard", "yard/b"),
        ("changed a camera's password", "hall", "hall/a"),
        ("changed a camera's password", "yard", "yard/b"),
        ("removed a camera", "yard", "yard/b"),
    ]
