"""Importing cameras. No address in these files is ever opened."""

import pytest

from common.config.folder import Site
from tests.support.http_camera import http_camera
from tests.support.onvif_device import onvif_device
from tests.support.plaza import run_here
from tests.support.processes import free_port

FRIGATE = """\
environment_vars:
  FRIGATE_PIN:\N{NO-BREAK SPACE}0123
detect: {width: 1280, height: 720}
go2rtc:
  rtsp: {listen: ":8555", username: viewer, password: "{FRIGATE_PIN}"}
  streams:
    porch:
      - ffmpeg:porch#audio=opus
      - rtsp://admin:go%402rtc@porch.invalid/main
    porch_sub: ffmpeg:rtsp://admin:go%402rtc@porch.invalid/small#video=copy
    bell: tapo://hunter2@bell.invalid
cameras:
  yard:
    friendly_name: Back\N{NO-BREAK SPACE}Yard
    ffmpeg:
      inputs:
        - {path: "rtsp://admin:{FRIGATE_PASSWORD}@yard.invalid/one", roles: [record]}
        - {path: "rtsp://admin:{FRIGATE_PASSWORD}@yard.invalid/two", roles: [detect]}
    detect: {width: 640, height: 480}
    motion:
      mask: 0,0,320,0,320,120
  porch:
    ffmpeg:
      inputs:
        - path: rtsp://127.0.0.1:8555/porch?video=copy
          roles: [detect, record]
    motion:
      mask:
        - 0.1,0.2,1.003,0.2,0.5,1
        - 0,0,640,0,640,720
  shed:
    ffmpeg:
      inputs:
        - path: http://shed.invalid/flv?app=bcs&stream=channel0_ext.bcs&user=a&password={FRIGATE_PIN}
    motion:
      mask:
        clock: {coordinates: "0,0,0.25,0,0,0.25"}
        tree: {enabled: false, coordinates: "0,0,1,0,0,1"}
  bell:
    ffmpeg: {inputs: [{path: "rtsp://localhost:8555/bell"}]}
  old:
    enabled: False
    ffmpeg: {inputs: [{path: "rtsp://old.invalid/"}]}
"""
PASSWORD = "p@ss/w#rd%41?"


@pytest.fixture
def run(tmp_path, capsys):
    def run(origin, *options):
        if not origin.startswith("onvif:"):
            (tmp_path / "config.yml").write_text(origin)
            origin = tmp_path / "config.yml"
        result = run_here(capsys, "camera", "import", tmp_path / "site", origin, *options)
        config = tmp_path / "site/viewfuse.yml"
        said = result.stdout + result.stderr + (config.read_text() if config.exists() else "")
        assert not [s for s in ("w#rd", "w%23rd", "2rtc@", "go@2", "=0123", "hunter2") if s in said]
        return result

    return run


def cameras(tmp_path):
    site = Site(tmp_path / "site")
    return {
        str(id): (each.source[0], each.secret and site.read_secret(each.secret), each.masks)
        for id, each in site.read_config().cameras().items()
    }


def test_frigate_gives_sub_streams_passwords_and_masks_of_every_form(tmp_path, run):
    assert "FRIGATE_PASSWORD, which is not set" in run(FRIGATE).stderr
    (tmp_path / "env").write_text(f"# Cameras\r\nexport FRIGATE_PASSWORD='{PASSWORD}'\r\n")
    assert (
        "3 of 5 would be added" in run(FRIGATE, "--env-file", tmp_path / "env", "--dry-run").stdout
    )
    assert not (tmp_path / "site").exists()
    said = run(FRIGATE, "--env-file", tmp_path / "env").stdout
    assert "skipped bell: Only go2rtc" in said
    assert "skipped old: It is disabled" in said
    expected = {
        "yard/yard": (
            "rtsp://admin@yard.invalid/two",
            PASSWORD,
            (((0, 0), (0.5, 0), (0.5, 0.25)),),
        ),
        "porch/porch": (
            "rtsp://admin@porch.invalid/small",
            "go@2rtc",
            (((0.1, 0.2), (1, 0.2), (0.5, 1)), ((0, 0), (0.5, 0), (0.5, 1))),
        ),
        "shed/shed": (
            "http://shed.invalid/flv?app=bcs&stream=channel0_ext.bcs&user=a&password={password}",
            "0123",
            (((0, 0), (0.25, 0), (0, 0.25)),),
        ),
    }
    assert cameras(tmp_path) == expected
    assert Site(tmp_path / "site").read_config().display_names() == {"yard/yard": "Back Yard"}

    run(FRIGATE, "--only=bell", "--only=porch", "--restream=nvr.invalid")
    expected["bell/bell"] = "rtsp://viewer@nvr.invalid:8555/bell", "0123", ()
    assert cameras(tmp_path) == expected


@pytest.mark.parametrize(
    ("path", "source", "password"),
    [
        ("http://a.invalid/v?u=me&p={FRIGATE_PW}", "http://a.invalid/v?u=me&p={password}", None),
        ("http://a.invalid/v?pwd={FRIGATE_PW}&c=1", "http://a.invalid/v?pwd={password}&c=1", None),
        ("rtsp://a.invalid:554/me/{FRIGATE_PW}/2", "rtsp://a.invalid:554/me/{password}/2", None),
        ("rtsp://me:{FRIGATE_PW}@a.invalid/{FRIGATE_PW}", "rtsp://me@a.invalid/{password}", None),
        (
            "rtsp://me:go@2rtc@a.invalid/user=me&password=go@2rtc",
            "rtsp://me@a.invalid/user=me&password={password}",
            "go@2rtc",
        ),
        (
            "rtsp://me:go@2rtc@a.invalid/v?token={FRIGATE_PW}",
            "rtsp://me@a.invalid/v?token={secret:a-a-token}",
            "go@2rtc",
        ),
        ("rtsp://me:go@2rtc@a.invalid/{FRIGATE_PW}", None, None),
        ('rtsp://me:hunter2@a.invalid/" oops', None, None),
    ],
)
def test_a_secret_stays_one_wherever_it_stands(tmp_path, run, monkeypatch, path, source, password):
    monkeypatch.setenv("FRIGATE_PW", secret := "a&w#rd@hunter2")
    result = run(f'cameras:\n  a:\n    ffmpeg:\n      inputs:\n        - path: "{path}"\n')
    assert bool(result.returncode) == (source is None)
    if source:
        assert cameras(tmp_path) == {"a/a": (source, password or secret, ())}


def test_a_mask_in_pixels_of_an_unknown_size_is_not_guessed(tmp_path, run):
    config = "cameras: {a: {ffmpeg: {inputs: [path: 'rtsp://a.invalid/']}}}\n"
    config += "motion: {mask: '0,0,100,0,0,50'}"
    assert "--detect-size" in run(config, "--dry-run").stdout
    run(config, "--detect-size=200x100")
    assert cameras(tmp_path)["a/a"][2] == (((0, 0), (0.5, 0), (0, 0.5)),)


def test_go2rtc_gives_one_camera_for_each_pair_of_streams(tmp_path, run, monkeypatch):
    monkeypatch.setenv("DOOR", "hunter2")
    config = """streams:
      Café door_main: rtsp://${WHO:admin}:${DOOR}@door.invalid/1
      Café door_sub: [ "rtsp://${WHO:admin}:${DOOR}@door.invalid/2#backchannel=0" ]
      01: rtspx://protect.invalid:7441/aB3dE5gH7jK9mN1p
      02: rtspx://protect.invalid:7441/zB3dE5gH7jK9mN1p
      loop: ffmpeg:loop#video=h264
      empty:
    """
    assert "aB3dE5" not in run(config, "--scene=hall").stdout
    assert cameras(tmp_path) == {
        "hall/Cafe-door": ("rtsp://admin@door.invalid/2", "hunter2", ()),
        "hall/01": ("rtsps://protect.invalid:7441/{password}", "aB3dE5gH7jK9mN1p", ()),
        "hall/02": ("rtsps://protect.invalid:7441/{password}", "zB3dE5gH7jK9mN1p", ()),
    }


@pytest.mark.parametrize(
    "config", ["", "mqtt: {}", "cameras: [a]", "cameras: {a: 1}", "streams: {a: 'rtsp://a:hunter2@"]
)
def test_a_file_without_cameras_is_refused(tmp_path, run, config):
    assert run(config).stderr.startswith("error: ")
    assert not (tmp_path / "site").exists()


def test_a_recorder_is_asked_for_each_channels_sub_stream(tmp_path, run):
    profiles = [
        ("a", "H264", 2560, 1440, "rtsp://device.invalid:554/101"),
        ("a", "JPEG", 640, 360, "rtsp://device.invalid:554/103"),
        ("a", "H264", 704, 480, "rtsp://device.invalid:554/102?a=1&b=2"),
        ("a", "H264", 320, 180, "rtsp://device.invalid:554/104"),
        ("b", "H264", 1920, 1080, None),
        ("c", "H264", 1920, 1080, "rtsp://admin:hunter2@device.invalid/301"),
    ]
    (tmp_path / "pw").write_text(PASSWORD)
    with onvif_device(PASSWORD, profiles) as port:
        assert "refused the login" in run(f"onvif://admin:hunter2@127.0.0.1:{port}").stderr
        run(f"onvif://admin@127.0.0.1:{port}", "--password-file", tmp_path / "pw", "--scene=a")
    assert cameras(tmp_path) == {
        "a/127.0.0.1-1": ("rtsp://admin@127.0.0.1:554/102?a=1&b=2", PASSWORD, ()),
        "a/127.0.0.1-3": ("rtsp://admin@127.0.0.1/301", PASSWORD, ()),
    }


def test_a_host_without_onvif_is_told_from_one_that_is_off(run):
    assert "Nothing answers" in run(f"onvif://127.0.0.1:{free_port()}").stderr
    with http_camera({}) as server:
        assert "as an ONVIF device" in run(f"onvif://127.0.0.1:{server.server_port}").stderr
