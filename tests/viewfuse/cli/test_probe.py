"""`viewfuse probe` against real servers. It opens streams as an edge does."""

import re
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace
from urllib.parse import quote

import av
import cv2
import pytest

from edge_node.app.probe import probe_stream
from edge_node.sources.connection import CameraAccess, receive
from edge_node.sources.faults import StreamError, StreamFault
from tests.support.http_camera import http_camera
from tests.support.plaza import run_here
from tests.support.processes import free_port
from tests.support.proxy import Login, Proxy
from tests.support.rtsp import AWKWARD_PASSWORD, USER, ffmpeg, make_certificate, rtsp_server
from tests.support.videos import crowd, write_video

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probe")
    h264 = write_video(folder / "h264.mp4", crowd(6))
    mjpeg = write_video(folder / "mjpeg.mkv", crowd(6), codec="mjpeg")
    sound = ["-f", "lavfi", "-t", 6, "-i", "sine=sample_rate=8000"]
    ffmpeg(*sound, "-i", h264, "-c:v", "copy", "-c:a", "pcm_mulaw", folder / "sound.flv")
    ffmpeg(*sound, "-i", h264, "-c:v", "copy", "-c:a", "g726", folder / "sound.mkv")
    ffmpeg(*sound, "-c:a", "pcm_mulaw", folder / "radio.nut")
    published = {
        "h264": h264,
        "h265": write_video(folder / "h265.mp4", crowd(3), codec="libx265"),
        "sound": folder / "sound.mkv",
        "radio": folder / "radio.nut",
    }
    streams = {"/mjpeg": (mjpeg, "mpjpeg"), "/flv": (folder / "sound.flv", "flv")}
    with ExitStack() as stack:
        servers = {
            login: stack.enter_context(rtsp_server(folder, login=login))
            for login in (None, "basic", "digest")
        }
        for login, server in servers.items():
            for path in ["h264"] if login else published:
                stack.enter_context(server.publishing(path, published[path]))
        server = servers[None]
        yield SimpleNamespace(
            folder=folder,
            servers=servers,
            rtsp=server,
            pem=server.certificate.read_text(),
            streams=streams,
            http=stack.enter_context(http_camera(streams)),
            https=stack.enter_context(http_camera(streams, certificate=server.certificate)),
            reolink=stack.enter_context(http_camera(streams, query_password=AWKWARD_PASSWORD)),
        )


def fault_of(access, timeout_s=1.0):
    with pytest.raises(StreamError) as failure, closing(receive(access, timeout_s)) as packets:
        next(packets)
    shown = "".join(traceback.format_exception(failure.value))
    assert "w/rd" not in shown
    assert quote("w/rd", safe="") not in shown
    return failure.value.fault


def test_every_kind_of_stream_and_login_gives_its_codec_size_and_rate(lab):
    def behind(scheme, port):
        login = Login(scheme, USER, AWKWARD_PASSWORD)
        return stack.enter_context(Proxy(port, login=login)).port

    with ExitStack() as stack, ThreadPoolExecutor(16) as pool:
        rtsp, web = lab.rtsp, lab.http.server_port
        secure = f"https://127.0.0.1:{lab.https.server_port}"
        kinds = {
            "h264 over tcp": CameraAccess(rtsp.address("h264"), ""),
            "h264 over udp": CameraAccess(rtsp.address("h264"), "", "udp"),
            "hevc": CameraAccess(rtsp.address("h265"), ""),
            "h264 beside G.726 sound": CameraAccess(rtsp.address("sound"), ""),
            "h264 over rtsps": CameraAccess(
                rtsp.address("h264", tls=True), "", certificate=lab.pem
            ),
            "mjpeg over https": CameraAccess(f"{secure}/mjpeg", certificate=lab.pem),
            "h264 in flv beside sound, with the password in the query": CameraAccess(
                f"http://127.0.0.1:{lab.reolink.server_port}/flv?user=a&password={{password}}",
                AWKWARD_PASSWORD,
            ),
        }
        for scheme in ("Basic", "Digest"):
            real = lab.servers[scheme.lower()]
            kinds |= {
                f"h264 with {scheme}": CameraAccess(real.address("h264"), real.password),
                f"h264 over rtsps with {scheme}": CameraAccess(
                    real.address("h264", tls=True),
                    real.password,
                    certificate=real.certificate.read_text(),
                ),
                f"h264 with {scheme} and an awkward password": CameraAccess(
                    rtsp.address("h264", behind(scheme, rtsp.port)), AWKWARD_PASSWORD
                ),
                f"mjpeg with {scheme} and an awkward password": CameraAccess(
                    f"http://{USER}@127.0.0.1:{behind(scheme, web)}/mjpeg", AWKWARD_PASSWORD
                ),
            }
        probe_stream(kinds["h264 over tcp"], 0.3)
        running = {name: pool.submit(probe_stream, access, 4) for name, access in kinds.items()}
        for name, future in running.items():
            assert future.exception() is None, name
            found = future.result()
            size = (found.picture.width, found.picture.height)
            assert (found.codec, size, found.damaged) == (name.split()[0], (320, 180), 0), name
            assert found.fps == pytest.approx(10, rel=0.2), name


def test_the_command_reports_on_a_stream_and_saves_a_grid(lab, capsys):
    server, picture = lab.servers["basic"], lab.folder / "grid.png"
    arguments = ["--password-file", server.password_file, "--picture", picture, "--seconds", 2.5]
    done = run_here(capsys, "probe", *arguments, server.address("h264"))
    assert done.returncode == 0, done.stderr
    assert re.search(r"codec +H.264\nsize +320x180\nrate +(9|10)\.\d fps", done.stdout)
    assert re.search(r"keyframes +every (0.9|1.0|1.1) s\ncost +\d+\.\d% of one core", done.stdout)
    grid = cv2.imread(str(picture))
    assert grid.shape == (720, 1280, 3)
    assert (grid[400:420, 384] == 255).all()
    assert (grid[504, 400:420] == 255).all()


def test_the_command_reports_on_recordings(lab, capsys, tmp_path):
    for number, picture in enumerate(crowd(6)[:20]):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), cv2.resize(picture, (1600, 900)))
    video = run_here(capsys, "probe", lab.folder / "h265.mp4").stdout
    assert re.search(r"codec +H.265\nsize +320x180\nrate +10.0 fps", video)
    folder = run_here(capsys, "probe", "--picture", tmp_path / "grid.jpg", tmp_path).stdout
    assert re.search(r"size +1600x900\nrate +7.0 fps.*sub-stream", folder, re.DOTALL)


def test_failures_are_told_apart(lab):
    rtsp, web = lab.rtsp, f"http://127.0.0.1:{lab.http.server_port}"
    with (
        Proxy(rtsp.port) as silent,
        Proxy(rtsp.port) as stalled,
        Proxy(free_port()) as hanging_up,
        ThreadPoolExecutor(16) as pool,
    ):
        silent.media = lambda _: None
        stalled.stall()
        expected = {
            # A name with an empty label fails before any name server is asked.
            "rtsp://viewer@no..such..host/1": StreamFault.NO_SUCH_HOST,
            rtsp.address("h264", free_port()): StreamFault.REFUSED,
            lab.servers["digest"].address("h264"): StreamFault.LOGIN,
            rtsp.address("elsewhere"): StreamFault.WRONG_PATH,
            f"{web}/elsewhere?password={{password}}": StreamFault.WRONG_PATH,
            rtsp.address("radio"): StreamFault.NO_VIDEO,
            f"{web}/": StreamFault.NO_VIDEO,
            rtsp.address("h264", silent.port): StreamFault.NO_FIRST_FRAME,
            rtsp.address("h264", stalled.port): StreamFault.NO_ANSWER,
            rtsp.address("h264", hanging_up.port): StreamFault.HUNG_UP,
            rtsp.address("h264", hanging_up.port, tls=True): StreamFault.NO_TLS,
            "/dev/v4l/by-id/unplugged": StreamFault.NO_DEVICE,
        }
        found = pool.map(
            lambda source: fault_of(CameraAccess(source, AWKWARD_PASSWORD), 3), expected
        )
        assert dict(zip(expected, found, strict=True)) == expected


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://viewer:{encoded}@127.0.0.1:{port}/1",
        "rtsp://viewer:{raw}@127.0.0.1:{port}/1",
        "http://127.0.0.1:{port}/flv?user=viewer&password={encoded}",
        "viewer:{raw}@127.0.0.1:{port}/1",
    ],
)
def test_a_pasted_password_is_not_repeated(source, capsys):
    encoded = quote(AWKWARD_PASSWORD, safe="")
    source = source.format(raw=AWKWARD_PASSWORD, encoded=encoded, port=free_port())
    done = run_here(capsys, "probe", source)
    assert done.returncode == 2
    assert "error: " in done.stderr
    assert not re.search("p@ss|p%40ss|w/rd|w%2Frd", done.stdout + done.stderr)


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
@pytest.mark.parametrize("protocol", ["rtsp", "http"])
def test_one_attempt_costs_one_failed_login(lab, protocol, scheme):
    login = Login(scheme, USER, "the right one")
    with Proxy(lab.rtsp.port if protocol == "rtsp" else lab.http.server_port, login=login) as proxy:
        access = CameraAccess(f"{protocol}://{USER}@127.0.0.1:{proxy.port}/h264", AWKWARD_PASSWORD)
        assert fault_of(access, 5) is StreamFault.LOGIN
    assert login.failures == 1


def test_a_long_password_is_not_cut_short(lab):
    with Proxy(lab.rtsp.port, login=Login("Digest", USER, "%" * 200)) as proxy:
        access = CameraAccess(lab.rtsp.address("h264", proxy.port), "%" * 200)
        with closing(receive(access)) as packets:
            assert next(packets).parameters.codec == "h264"


def test_no_login_is_sent_to_a_host_whose_certificate_is_not_trusted(lab):
    other = make_certificate(lab.folder / "other.pem").read_text()
    requests = len(lab.https.seen)
    web = f"https://{USER}@127.0.0.1:{lab.https.server_port}/mjpeg"
    for address in (web, lab.rtsp.address("h264", tls=True)):
        assert fault_of(CameraAccess(address, AWKWARD_PASSWORD), 5) is StreamFault.UNTRUSTED
        pinned = CameraAccess(address, AWKWARD_PASSWORD, certificate=other)
        assert fault_of(pinned, 5) is StreamFault.OTHER_CERTIFICATE
    assert len(lab.https.seen) == requests


def test_a_certificate_that_the_system_trusts_must_also_name_the_host(lab, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(lab.rtsp.certificate))
    assert (
        fault_of(CameraAccess(lab.rtsp.address("h264", tls=True), ""), 5) is StreamFault.UNTRUSTED
    )
    named = make_certificate(lab.folder / "named.pem", "IP:127.0.0.1")
    monkeypatch.setenv("SSL_CERT_FILE", str(named))
    with http_camera(lab.streams, certificate=named) as camera:
        host = f"127.0.0.1:{camera.server_port}"
        with closing(receive(CameraAccess(f"https://{host}/mjpeg"), 8)) as packets:
            assert next(packets).parameters.codec == "mjpeg"
        assert camera.seen[0]["Host"] == host


def test_a_redirection_does_not_lead_out_of_tls(lab):
    requests = len(lab.http.seen)
    plain = f"http://127.0.0.1:{lab.http.server_port}/mjpeg"
    with http_camera({}, certificate=lab.rtsp.certificate, redirect=plain) as camera:
        access = CameraAccess(f"https://127.0.0.1:{camera.server_port}/mjpeg", certificate=lab.pem)
        assert fault_of(access, 5) is StreamFault.LEAVES_TLS
    assert len(lab.http.seen) == requests


def test_a_proxy_in_the_environment_is_not_handed_the_login(lab, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.delenv("no_proxy", raising=False)
        access = CameraAccess(f"http://127.0.0.1:{lab.http.server_port}/mjpeg")
        with closing(receive(access, 8)) as packets:
            assert next(packets).parameters.codec == "mjpeg"


def test_a_saved_certificate_pins_the_camera(lab, capsys):
    address, saved = f"rtsps://127.0.0.1:{lab.rtsp.tls_port}/h264", lab.folder / "saved.pem"
    refused = run_here(capsys, "probe", address)
    assert (refused.returncode, "--save-certificate" in refused.stderr) == (2, True)
    assert "fingerprint" in run_here(capsys, "probe", "--save-certificate", saved, address).stdout
    assert (
        "H.264" in run_here(capsys, "probe", "--certificate", saved, "--seconds", 1, address).stdout
    )


def test_this_ffmpeg_can_read_local_cameras():
    assert av.ContainerFormat("v4l2").is_input
