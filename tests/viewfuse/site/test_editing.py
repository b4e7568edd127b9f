from urllib.parse import quote

import pytest

from common.config.folder import CameraId, Site
from common.config.site import ServerConfig
from common.errors import InputError
from edge_node.app.main import EdgeConfigReader
from tests.support.plaza import run_here
from tests.support.processes import viewfuse
from viewfuse.deployment.write import export_edge
from viewfuse.site.editing import NewCamera, add_cameras, init_site, remove_camera, set_password

PASSWORD = "p@ss:w/rd#?%$ x"


def cameras(*texts):
    return [NewCamera.parse(text) for text in texts]


def never(login):
    raise AssertionError(f"asked for {login}")


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    recorder = cameras("hall/a=rtsp://admin@nvr.invalid/102", "hall/b=rtsp://admin@nvr.invalid/202")
    init_site(site, recorder, lambda login: PASSWORD, ServerConfig())
    return site


def test_a_new_site_runs_every_detector_and_an_older_one_keeps_its_own(site):
    assert "detectors: [crowd, behaviour, appearance]" in site.config_path.read_text()
    assert site.read_config().scene("hall").detector_training.false_events_per_day == 1 / 3
    site.config_path.write_text("scenes: {hall: {cameras: {a: rtsp://cam.invalid/1}}}")
    add_cameras(site, cameras("hall/b=rtsp://cam.invalid/2", "yard/a=rtsp://cam.invalid/3"), never)
    assert [scene.detectors for scene in site.read_config().scenes.values()] == [("crowd",)] * 2


@pytest.mark.parametrize(
    ("host", "given", "expected"),
    [
        ("Asia/Tokyo", None, "Asia/Tokyo"),
        ("Etc/UTC", None, None),
        ("Etc/UTC", "europe/berlin", "Europe/Berlin"),
    ],
)
def test_new_scenes_get_a_time_zone_and_closed_hours_need_one(
    tmp_path, monkeypatch, host, given, expected
):
    monkeypatch.setattr("tzlocal.get_localzone_name", lambda: host)
    site = Site(tmp_path)
    init_site(site, cameras("hall/a=rtsp://cam.invalid/1"), never, ServerConfig(), (), given)
    add_cameras(site, cameras("yard/a=rtsp://cam.invalid/2"), never)
    assert [scene.time_zone for scene in site.read_config().scenes.values()] == [expected] * 2
    site.config_path.write_text("scenes: {hall: {cameras: {a: a.mp4}, closed: 19:00-06:00}}")
    with pytest.raises(InputError, match="no `time_zone`"):
        site.read_config()


def test_init_keeps_passwords_in_files_that_only_the_owner_reads(tmp_path):
    (tmp_path / "pw").write_text(PASSWORD + "\n")
    result = viewfuse(
        *("init", "site", "--password-file", "pw", "gate/a=rtsp://admin@one.invalid/1"),
        f"gate/b=http://two.invalid/flv?user=admin&password={quote(PASSWORD, safe='')}",
        cwd=tmp_path,
    )
    assert result.returncode == 0, result.stderr
    site = Site(tmp_path / "site")
    assert [site.read_secret(c.secret) for c in site.read_config().cameras().values()] == [
        PASSWORD
    ] * 2
    shown = result.stdout + result.stderr + site.config_path.read_text()
    assert PASSWORD not in shown
    assert "p%40ss" not in shown
    private = [
        path for path in site.folder.rglob("*") if path.is_file() and path != site.config_path
    ]
    assert {path.stat().st_mode & 0o077 for path in private if path.name != ".gitignore"} == {0}
    assert len({path.read_text() for path in site.folder.rglob("*.key")}) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a/b=rtsp://admin@cam.invalid/1"], "needs a password"),
        (["rtsp://admin:hunter2@cam.invalid/1"], "SCENE/CAMERA"),
        (["a/b=admin:hunter2@cam.invalid/1"], "no file or folder"),
        (["a/b=missing.mp4"], "missing.mp4 is no file or folder"),
        (["a/b=rtsp://x.invalid/1", "a/b=rtsp://x.invalid/2"], "named twice"),
    ],
)
def test_a_mistake_in_init_is_one_message_and_writes_nothing(tmp_path, arguments, message):
    result = viewfuse("init", "site", *arguments, cwd=tmp_path, input="")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert "hunter2" not in result.stderr
    assert not (tmp_path / "site").exists()


def test_init_never_overwrites_a_site(site):
    before = site.server_key.read_text(), site.config_path.read_text()
    with pytest.raises(InputError, match="camera add"):
        init_site(site, cameras("x/y=rtsp://cam.invalid/1"), never, ServerConfig())
    assert (site.server_key.read_text(), site.config_path.read_text()) == before


def test_cameras_on_one_recorder_share_a_secret(site):
    add_cameras(site, cameras("yard/c=rtsp://admin@nvr.invalid/302"), never)
    sharing = set_password(site, CameraId("hall", "b"), "new")
    assert list(map(str, sharing)) == ["hall/a", "hall/b", "yard/c"]
    assert site.read_secret(site.read_config().camera("yard", "c").secret) == "new"


def test_a_password_given_for_a_known_recorder_is_not_ignored(site):
    add_cameras(site, cameras("yard/c=rtsp://admin:other@nvr.invalid/302"), never)
    secrets = [site.read_secret(c.secret) for c in site.read_config().cameras().values()]
    assert secrets == [PASSWORD, PASSWORD, "other"]


def test_a_secret_goes_with_the_last_camera_that_uses_it(site):
    remove_camera(site, CameraId("hall", "a"))
    assert site.read_secret(site.read_config().camera("hall", "b").secret) == PASSWORD
    assert not site.camera_key(CameraId("hall", "a")).exists()
    remove_camera(site, CameraId("hall", "b"))
    assert (site.read_config().scenes, site.secret_path("hall-a").exists()) == ({}, False)
    add_cameras(site, cameras("hall/a=rtsp://cam.invalid/1"), never)
    assert list(site.read_config().cameras()) == [CameraId("hall", "a")]


def test_a_replaced_camera_relearns(site):
    with pytest.raises(InputError, match="--replace"):
        add_cameras(site, cameras("hall/a=rtsp://cam.invalid/1"), never)
    add_cameras(site, cameras("hall/a=rtsp://cam.invalid/1"), never, replace=True)
    camera = site.read_config().camera("hall", "a")
    assert (camera.source, camera.secret, camera.aim) == (("rtsp://cam.invalid/1",), None, 1)
    add_cameras(site, cameras("hall/b=rtsp://cam.invalid/2"), never, replace=True)
    assert not site.secret_path("hall-a").exists()


def test_a_camera_with_a_removed_ones_name_is_another_view(site):
    aims = []
    for _ in range(2):
        remove_camera(site, CameraId("hall", "a"))
        add_cameras(site, cameras("hall/a=rtsp://cam.invalid/1"), never)
        aims.append(site.read_config().camera("hall", "a").aim)
    assert aims == [1, 2]


def test_a_password_file_for_a_known_recorder_is_not_ignored(site, tmp_path, capsys):
    (tmp_path / "pw").write_text("right\n")
    options = ("--replace", "--password-file", tmp_path / "pw")
    run_here(capsys, "camera", "add", site.folder, *options, "hall/a=rtsp://admin@nvr.invalid/102")
    secrets = [site.read_secret(c.secret) for c in site.read_config().cameras().values()]
    assert secrets == ["right", PASSWORD]


@pytest.mark.parametrize(
    ("login", "rest"),
    [
        ("me@", "/1?key=T0KEN%2Babc"),
        ("me:hunter2@", "/1?key=T0KEN123&channel=2"),
        ("me:hunter2@", "/1?token=T0KEN"),
        ("me@", "/1?token=T0KEN"),
        ("me@", ":7441/T0KEN123?enableSrtp"),
        ("", "/1?apikey=T0KEN123&sig=T0KEN456"),
        ("", "/1?user=me&password=hunter2&token=T0KEN"),
    ],
)
def test_a_token_beside_a_login_is_stored_as_a_secret_and_still_sent(site, tmp_path, login, rest):
    camera, before = CameraId("gate", "a"), set(site.secret_path("").iterdir())
    add_cameras(site, cameras(f"gate/a=rtsp://{login}cam.invalid{rest}"), lambda _: "hunter2")
    exported = Site(tmp_path / "exported")
    export_edge(site, camera, exported.folder, "fusion.invalid")
    for folder in (site, exported):
        access = EdgeConfigReader(folder, camera).read().feed.access
        shown = folder.config_path.read_text() + repr(access)
        assert "T0KEN" not in shown
        assert "hunter2" not in shown
        assert access.target().address == f"rtsp://cam.invalid{rest}"
        assert access.password == ("hunter2" if "me" in login + rest else None)
    remove_camera(site, camera)
    assert set(site.secret_path("").iterdir()) == before


def test_storing_a_password_moves_a_token_out_of_the_config(site):
    site.config_path.write_text(site.config_path.read_text().replace("/102", "/102?key=T0KEN123"))
    set_password(site, CameraId("hall", "a"), "new")
    assert "T0KEN" not in site.config_path.read_text()
    target = EdgeConfigReader(site, CameraId("hall", "a")).read().feed.access.target()
    assert (target.address, target.password) == ("rtsp://nvr.invalid/102?key=T0KEN123", "new")


def test_a_folder_of_views_is_no_cameras_source(tmp_path):
    (tmp_path / "View_001").mkdir()
    with pytest.raises(InputError, match=r"a camera of its own, as in plaza/a=.*View_001"):
        cameras(f"plaza/a={tmp_path}")


def test_init_with_an_address_links_to_where_the_console_listens(tmp_path, capsys):
    camera = "a/b=rtsp://x.invalid/1"
    said = run_here(capsys, "init", tmp_path, camera, "--address", "fusion.invalid").stdout
    assert "log in at http://127.0.0.1:8470 " in said
    assert "console_bind: 0.0.0.0" in said
    links = {"0.0.0.0": "fusion.invalid", "10.0.0.5": "10.0.0.5", "::1": "[::1]"}
    for bind, host in links.items():
        server = ServerConfig(address="fusion.invalid", console_bind=bind)
        assert server.console_link == f"http://{host}:8470"
