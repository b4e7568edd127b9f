"""Cameras as they really answer: slowly, with other logins, busy, or from somewhere else."""

import itertools
import socket
import threading
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

from common.runtime.worker import Backoff
from edge_node.app.probe import probe_stream
from edge_node.sources import receiver
from edge_node.sources.connection import CameraAccess, jpeg_pictures, receive
from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.logins import LoginGuard
from edge_node.sources.network import Authenticator
from edge_node.sources.rtsp import RtspRelay
from tests.edge_node.sources.test_video import field_coded
from tests.support.processes import eventually
from tests.support.rtsp import AWKWARD_PASSWORD, ffmpeg, rtsp_server
from tests.support.scripted_camera import (
    MULTIPART,
    PICTURE,
    has_digest,
    mjpeg,
    scripted_camera,
    status,
)
from tests.support.videos import crowd, write_video

pytestmark = pytest.mark.live
both = pytest.mark.parametrize("scheme", ["rtsp", "http"])


@pytest.fixture(scope="module")
def rtsp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connection")
    video = write_video(folder / "a.mp4", crowd(2), keyframe_s=0.2)
    with rtsp_server(folder, login=None) as server, server.publishing("a", video):
        yield server


@pytest.fixture
def camera(rtsp):
    """A camera that streams at /a, unless `gate` answers first."""

    def camera(gate, **options):
        def answer(request):
            reply = gate(request)
            return mjpeg() if reply is None and request.startswith("GET /") else reply

        return scripted_camera(answer, behind=rtsp.port, **options)

    return camera


def outcome(address, password=None, **options):
    """None if a frame comes."""
    try:
        with closing(receive(CameraAccess(address, password, **options))) as packets:
            next(packets)
    except StreamError as error:
        return error.fault
    return None


@contextmanager
def receiving(folder, address, password):
    guard, packets = LoginGuard(folder, address, "secret", "1"), []
    reader = receiver.StreamReceiver(CameraAccess(address, password), guard, packets.append)
    reader.packets, reader.guard = packets, guard
    threading.Thread(target=reader.run, daemon=True).start()
    with closing(reader):
        yield reader


@both
@pytest.mark.parametrize(
    ("algorithm", "qop"),
    [("SHA-256", ""), ("SHA-256", "auth,auth-int"), ("SHA-512-256", "auth"), ("MD5-sess", "auth")],
)
def test_each_kind_of_digest_logs_in_and_a_typo_costs_one_login(camera, scheme, algorithm, qop):
    def gate(request):
        if has_digest(request, "me", AWKWARD_PASSWORD + "é", "n1", algorithm):
            return None
        challenge = f'Digest realm="cam", nonce="n1", algorithm="{algorithm}", stale="FALSE"'
        return status(request, 401, f"WWW-Authenticate: {challenge}" + (qop and f', qop="{qop}"'))

    with camera(gate) as server:
        assert outcome(f"{scheme}://{server.host}/a") is StreamFault.NO_USER
        assert outcome(f"{scheme}://me@{server.host}/a", "typo") is StreamFault.LOGIN
        assert sum("Authorization" in request for request in server.requests) == 1
        assert outcome(f"{scheme}://me@{server.host}/a", AWKWARD_PASSWORD + "é") is None


def test_digest_gives_the_answer_of_rfc_7616(monkeypatch):
    cnonce = "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ"
    monkeypatch.setattr("secrets.token_hex", lambda _: cnonce)
    login = Authenticator("Mufasa", "Circle of Life", StreamFault.NO_USER)
    nonce = "7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"
    realm = "http-auth@example.org"
    digest = f'Digest realm="{realm}", qop="auth, auth-int", algorithm=SHA-256, nonce="{nonce}"'
    login.challenged([f'Basic realm="x", {digest}'])
    answer = "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"
    assert f'response="{answer}"' in login.header("GET", "/dir/index.html")


@both
def test_empty_fields_of_a_challenge_and_malformed_headers_are_passed_over(camera, scheme):
    def gate(request):
        if has_digest(request, "me", "pw", "n", "MD5") and "qop" not in request:
            return None
        challenge = 'WWW-Authenticate: Digest realm="cam", nonce="n", qop="", algorithm=""'
        return status(request, 401, "Cache Control: none", "no colon", challenge)

    with camera(gate) as server:
        assert outcome(f"{scheme}://me@{server.host}/a", "pw") is None


def test_the_next_nonce_is_used_without_a_refusal():
    login = Authenticator("me", "pw", StreamFault.NO_USER)
    login.challenged(['Digest realm="cam", nonce="one", qop="auth"'])
    login.header("OPTIONS", "/a")
    login.accepted(['qop=auth, nextnonce="two"'])
    request = "PLAY /a RTSP/1.0\r\n" + login.header("PLAY", "/a")
    assert has_digest(request, "me", "pw", "two", "MD5")
    assert "nc=00000001" in request


def test_cookies_go_back_to_the_host_that_set_them_and_to_no_other(camera):
    def gate(request):
        if "Cookie: a=1; b=2\r\n" in request:
            return status(request, 302, f"Location: http://localhost:{other.server_address[1]}/")
        if "Cookie: a=1\r\n" in request:
            return status(request, 302, "Location: /b", "Set-Cookie: b=2")
        return status(request, 401, "WWW-Authenticate: Basic", "Set-Cookie: a=1; Path=/")

    with camera(lambda _: None) as other, camera(gate) as server:
        assert outcome(f"http://me@{server.host}/a", "pw") is None
        assert "Cookie" not in other.requests[0]


def test_a_chunked_stream_is_read():
    head = MULTIPART.replace(b"1.0 200 OK", b"1.1 200 OK\r\nbad\r\nTransfer-Encoding: chunked")
    chunks = [b"%x\r\n%b\r\n" % (len(half), half) for half in (PICTURE[:900], PICTURE[900:])]
    with (
        scripted_camera(lambda _: iter([head, *chunks * 3])) as server,
        closing(receive(CameraAccess(f"http://{server.host}/a"))) as packets,
    ):
        assert next(packets).data == PICTURE


def test_a_track_with_a_space_in_its_address_gets_the_login():
    def answer(request):
        if "Authorization" not in request:
            return status(request, 401, "WWW-Authenticate: Basic")
        if not request.startswith("DESCRIBE"):
            return status(request, 200 if request.startswith("OPTIONS") else 453)
        sdp = b"v=0\r\nm=video 0 RTP/AVP 26\r\na=control:front door\r\n"
        return status(request, 200).replace(b"Length: 0", b"Length: %d" % len(sdp)) + sdp

    with scripted_camera(answer) as server:
        assert outcome(f"rtsp://me@{server.host}/a", "pw") is StreamFault.BUSY
        assert server.requests[-1].startswith(f"SETUP rtsp://{server.host}/a/front door RTSP/1.0")


def test_a_client_without_the_address_neither_reaches_the_camera_nor_ends_the_relay():
    def ask(address):
        with socket.create_connection(("127.0.0.1", urlsplit(address).port), 30) as client:
            client.sendall(f"OPTIONS {address} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
            return client.recv(100)

    with scripted_camera(lambda request: status(request, 200)) as server:
        target = CameraAccess(f"rtsp://me@{server.host}/a", "pw").target()
        with closing(RtspRelay(target, False, 30, lambda: None)) as relay:
            assert (ask(relay.address[:-1]), server.requests) == (b"", [])
            assert ask(relay.address).startswith(b"RTSP/1.0 200")


def test_a_nonce_that_expires_during_the_handshake_is_renewed(camera):
    def gate(request):
        nonce = "early" if request.startswith(("OPTIONS", "DESCRIBE")) else "late"
        if has_digest(request, "me", "pw", nonce, "MD5"):
            return None
        return status(request, 401, f'WWW-Authenticate: Digest realm="cam", nonce="{nonce}"')

    with camera(gate) as server:
        assert outcome(f"rtsp://me@{server.host}/a", "pw") is None
        eventually(lambda: server.requests[-1].startswith("TEARDOWN"), "its place is given up")
        assert server.requests[0].startswith(f"OPTIONS rtsp://{server.host}/a ")


@both
@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ((403,), StreamFault.FORBIDDEN),
        ((453,), StreamFault.BUSY),
        ((503,), StreamFault.BUSY),
        ((461,), StreamFault.OTHER_TRANSPORT),
        ((500,), StreamFault.REJECTED),
        ((401, "WWW-Authenticate: NTLM"), StreamFault.LOGIN_METHOD),
        ((302, "Location: /a"), StreamFault.BAD_REDIRECTION),
        ((302, "Location: file:///a"), StreamFault.BAD_REDIRECTION),
        (b"SSH-2.0-dropbear\r\n", StreamFault.OTHER_PROTOCOL),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_failure_names_its_cause(scheme, answer, fault):
    def reply(request):
        return answer if isinstance(answer, bytes) else status(request, *answer)

    with scripted_camera(reply) as server:
        assert outcome(f"{scheme}://me@{server.host}/a", "pw") is fault


@both
def test_a_redirection_is_followed_and_the_login_stays_on_its_host(camera, scheme):
    def gate(request):
        asks = status(request, 401, 'WWW-Authenticate: Basic realm="cam"')
        return None if "Basic bWU6cHc=" in request else asks

    def redirect(request):
        moved = status(request, 302, f"Location: {scheme}://{there}/a")
        return None if request.startswith("OPTIONS") else moved

    with camera(gate) as stream, camera(redirect) as front:
        there = stream.host.replace("127.0.0.1", "localhost")
        assert outcome(f"{scheme}://me@{front.host}/a", "pw") is StreamFault.LOGIN_ELSEWHERE
        assert not any("Authorization" in request for request in stream.requests)
        there = stream.host
        assert outcome(f"{scheme}://me@{front.host}/a", "pw") is None


def test_a_redirection_of_rtsps_stays_inside_tls(camera, rtsp):
    def redirect(request):
        return status(request, 302, f"Location: {there}")

    pinned = {"certificate": rtsp.certificate.read_text()}
    with camera(redirect, certificate=rtsp.certificate) as front, camera(lambda _: None) as plain:
        there = f"rtsp://{plain.host}/a"
        assert outcome(f"rtsps://me@{front.host}/a", "pw", **pinned) is StreamFault.LEAVES_TLS
        assert plain.requests == []
        there = f"rtsps://127.0.0.1:{rtsp.tls_port}/a"
        assert outcome(f"rtsps://me@{front.host}/a", "pw", **pinned) is None


@both
def test_a_slow_camera_is_waited_for_though_it_is_full_meanwhile(
    camera, scheme, tmp_path, monkeypatch
):
    def gate(request):
        if (number := next(numbers)) == 0:
            eventually(lambda: len(server.requests) > 1, "it is tried again meanwhile")
            time.sleep(0.5)
        return status(request, 503) if number == 1 else None

    monkeypatch.setattr(receiver, "_BRIEF_S", 0.3)
    numbers = itertools.count()
    with (
        camera(gate) as server,
        receiving(tmp_path, f"{scheme}://{server.host}/a", None) as reader,
    ):
        eventually(lambda: reader.packets, "frames come")
        assert sum(request.startswith(("OPTIONS", "GET /")) for request in server.requests) == 2


def test_an_edge_waits_for_a_slow_camera_and_risks_only_one_login(camera, tmp_path):
    with (
        camera(lambda request: time.sleep(5 * request.startswith("DESCRIBE"))) as server,
        receiving(tmp_path, f"rtsp://me@{server.host}/a", "pw") as reader,
    ):
        eventually(lambda: reader.packets, "frames come")
        assert sum(request.startswith("DESCRIBE") for request in server.requests) == 1


@pytest.mark.parametrize("method", ["GET /", "OPTIONS", "SETUP"])
def test_a_dead_connection_does_not_use_up_the_patience(camera, method, tmp_path, monkeypatch):
    def gate(request):
        return b"" if request.startswith(method) and next(numbers) == 0 else None

    monkeypatch.setattr(receiver, "_BRIEF_S", 1.5)
    monkeypatch.setattr(receiver, "HANDSHAKE_TIMEOUT_S", 600.0)
    numbers, scheme = itertools.count(), "http" if method == "GET /" else "rtsp"
    with (
        camera(gate) as server,
        receiving(tmp_path, f"{scheme}://{server.host}/a", None) as reader,
    ):
        eventually(lambda: reader.packets, "frames come")


def test_a_full_camera_is_tried_again_soon_and_holds_back_no_other(camera, tmp_path, monkeypatch):
    def gate(request):
        if "Authorization" not in request:
            return status(request, 401, 'WWW-Authenticate: Basic realm="cam"')
        return status(request, 403) if is_full else None

    monkeypatch.setitem(receiver._FORBIDDEN_PAUSES, False, Backoff(0.1, 0.1))
    is_full = True
    with (
        camera(gate) as server,
        receiving(tmp_path, f"rtsp://me@{server.host}/a?1", "pw") as one,
        receiving(tmp_path, f"rtsp://me@{server.host}/a?2", "pw") as two,
    ):
        eventually(lambda: one.fault is two.fault is StreamFault.FORBIDDEN, "both are turned away")
        assert one.guard.wait_s() == 0
        is_full = False
        eventually(lambda: one.packets and two.packets, "both are back")


def test_a_changed_password_in_the_query_slows_the_attempts_down(tmp_path):
    def answer(_):
        return itertools.islice(mjpeg(), 4) if len(server.requests) == 1 else iter(())

    with (
        scripted_camera(answer) as server,
        receiving(tmp_path, f"http://{server.host}/a?password={{password}}", "old") as reader,
    ):
        eventually(lambda: reader.fault is StreamFault.MAYBE_LOGIN, "the doubt is shown")
        assert reader.packets
        assert reader.guard.wait_s() > 0 or len(server.requests) > 2


def test_field_coded_h264_is_counted_in_frames(rtsp, tmp_path):
    (tmp_path / "a.264").write_bytes(field_coded(0))
    ffmpeg("-i", tmp_path / "a.264", "-c", "copy", tmp_path / "a.mp4")
    with rtsp.publishing("fields", tmp_path / "a.mp4"):
        found = probe_stream(CameraAccess(f"rtsp://127.0.0.1:{rtsp.port}/fields"), 2)
    # Counted in packets, the rate would be 50.
    assert (found.fps < 38, found.damaged, found.picture.height) == (True, 0, 64)


_THUMBNAIL = b"\xff\xe1" + (len(PICTURE) + 2).to_bytes(2) + PICTURE
FRAMINGS = {
    "boundary after": (PICTURE, b"Content-Type: image/jpeg\r\n\r\n%b\r\n--b\r\n"),
    "type parameter": (PICTURE, b"--b\r\nContent-Type: image/jpeg; a=b\r\n\r\n%b\r\n"),
    "wrong length and bare line feeds": (PICTURE, b"--other\nContent-length: 7\n\n%b\n"),
    "no parts": (PICTURE, b"%b"),
    "thumbnail": (PICTURE[:2] + _THUMBNAIL + PICTURE[2:], b"--b\r\n\r\n%b\0\0\0"),
    "no end marker": (PICTURE[:-2], b"%b"),
}


@pytest.mark.parametrize("size", [1, 7, 100_000])
@pytest.mark.parametrize("framing", FRAMINGS)
def test_mjpeg_gives_its_pictures_however_it_is_framed_and_split(framing, size):
    picture, part = FRAMINGS[framing]
    stream = part % picture * 4
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    assert list(jpeg_pictures(lambda: next(pieces, b"")))[:3] == [picture] * 3


def test_a_picture_that_was_cut_short_is_left_out():
    pieces = iter([PICTURE, PICTURE[:-200], PICTURE])
    assert list(jpeg_pictures(lambda: next(pieces, b""))) == [PICTURE] * 2


@pytest.mark.parametrize(
    ("head", "count", "fault"),
    [
        (MULTIPART.replace(b"OK\r\n", b"OK\r\nContent-Length: 0\r\n"), 3, None),
        (b"HTTP/1.0 200 OK\nContent-Type: text/plain\n\n--b\n\n", 3, None),
        (b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\n\r\n", 1, StreamFault.NO_VIDEO),
    ],
    ids=["false length", "false type", "snapshot"],
)
def test_a_stream_is_told_from_a_snapshot_by_what_it_holds(head, count, fault):
    with scripted_camera(lambda _: iter([head, PICTURE * count])) as server:
        assert outcome(f"http://{server.host}/a") is fault
