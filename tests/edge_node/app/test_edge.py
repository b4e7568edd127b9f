"""Whole edges over the real link, with a server that only listens."""

import logging
import os
import time
from contextlib import ExitStack

import cv2
import numpy as np
import psutil
import pytest

from common.config.file import camera_entry, editing
from common.config.folder import CameraId
from common.errors import InputError
from common.features.motion import HOFO
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, Ping
from common.link.sockets import make_key
from edge_node.app.main import Edge
from edge_node.sources.live import ServerClock
from tests.support.edges import Listener, camera_site, edge_thread
from tests.support.http_camera import http_camera
from tests.support.needs import appearance_weights
from tests.support.processes import COMMAND, eventually, running, viewfuse
from tests.support.proxy import Login, Proxy
from tests.support.rtsp import AWKWARD_PASSWORD, USER, rtsp_server
from tests.support.videos import FPS, crowd, there_and_back, write_video
from viewfuse.site.editing import remove_camera

pytestmark = pytest.mark.live

NORTH = "plaza/north"


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "loop.mp4", there_and_back(crowd(8)))


@pytest.fixture(scope="module")
def rtsp(video):
    with rtsp_server(video.parent, login=None) as server, server.publishing("a", video):
        yield server


def plaza(tmp_path, secrets=None, **cameras):
    return camera_site(tmp_path / "site", {"plaza": {"cameras": cameras}}, secrets)


def change(site, **settings):
    with editing(site.config_path) as document:
        camera_entry(document, CameraId.parse(NORTH)).update(settings)


@pytest.mark.parametrize(
    ("camera", "name", "words"),
    [
        ({"source": "nowhere.mp4"}, NORTH, "nowhere.mp4 does not exist"),
        ({"source": "viewfuse.yml"}, NORTH, "cannot be read as a video"),
        ({"source": "rtsp://admin@127.0.0.1/1"}, NORTH, "viewfuse camera password"),
        (
            {"source": "rtsp://admin@127.0.0.1/1", "secret": "lost"},
            NORTH,
            "Cannot read the password",
        ),
        ({"source": "rtsps://127.0.0.1/1", "certificate": "viewfuse.yml"}, NORTH, "no certificate"),
        ({"source": "nowhere.mp4"}, "plaza/nroth", "Its cameras are: north"),
    ],
)
def test_a_bad_source_is_refused_at_the_start(tmp_path, camera, name, words):
    with pytest.raises(InputError, match=words):
        Edge(plaza(tmp_path, north=camera), CameraId.parse(name))


def test_a_bad_source_gives_one_message_and_status_2(tmp_path):
    done = viewfuse("edge", plaza(tmp_path, north="nowhere.mp4").folder, NORTH)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert done.stderr.startswith("error: ")


def test_a_spare_edge_ends_quietly(tmp_path):
    done = viewfuse("edge", "--optional", plaza(tmp_path, north="a.mp4").folder, "plaza/spare")
    assert done.returncode == 0


def test_an_edge_process_is_small_keeps_its_secret_and_ends_with_its_camera(tmp_path, rtsp):
    alive, log = tmp_path / "alive", tmp_path / "edge.log"
    with Proxy(rtsp.port, login=Login("Basic", USER, AWKWARD_PASSWORD)) as camera:
        north = {"source": rtsp.address("a", camera.port), "secret": "s"}
        site = plaza(tmp_path, {"s": AWKWARD_PASSWORD}, north=north)
        command = [*COMMAND, "edge", site.folder, NORTH, "--alive-file", alive]
        with Listener(site) as server, running(command, log) as process:
            server.wait_for_descriptors(NORTH, 20)
            os.utime(alive, (0, 0))
            eventually(lambda: alive.stat().st_mtime, "the edge shows that it lives")
            edge = psutil.Process(process.pid)
            assert edge.memory_info().rss < 250e6
            shown = f"{edge.cmdline()} {edge.environ()}"
            remove_camera(site, CameraId.parse(NORTH))
            assert process.wait(30) == 0
    assert "receiving h264" in log.read_text()
    assert not any(part in shown + log.read_text() for part in ("w/rd", "w%2Frd"))


def test_an_edge_follows_its_server_recipe_key_and_settings(tmp_path, video, caplog):
    caplog.set_level(logging.INFO)
    site = plaza(tmp_path, north=str(video))
    with edge_thread(site, NORTH):
        eventually(lambda: "it does not answer" in caplog.text, "the edge misses the server")
        with Listener(site) as server:
            server.wait_for_descriptors(NORTH)
            eventually(lambda: server.ping(NORTH).playing == "loop", "a ping names the take")
            server.recipe = Recipe(max_rate_hz=2)
            eventually(lambda: server.ping(NORTH).recipe == server.recipe.fingerprint, "new recipe")
            server.wait_for_descriptors(NORTH, 2)
            assert server.of_kind(NORTH, DescriptorMessage)[-1].recipe == server.recipe.fingerprint

        with Listener(site) as server:
            server.admit()
            eventually(lambda: "refused this camera's key" in caplog.text, "the key is refused")
            make_key(site.camera_key(CameraId.parse(NORTH)))
            server.admit(NORTH)
            server.ahead_s = 3600.0
            eventually(lambda: server.ping(NORTH).clock_offset_s > 3599, "the offset is known")
            late = server.wait_for_descriptors(NORTH, 10)[-1]
            assert late.time_s == pytest.approx(time.time() + 3600, abs=3)

            change(site, source="nowhere.mp4")
            eventually(lambda: "going on with the earlier" in caplog.text, "the change is refused")
            change(site, source=f"{video}@100-120")
            eventually(lambda: "settings changed" in caplog.text, "the change is followed")
            assert all(100 < d.frame <= 120 for d in server.wait_for_descriptors(NORTH, 8)[4:])


def test_a_mistyped_password_costs_a_recorder_two_logins_until_it_is_mended(tmp_path, rtsp):
    login = Login("Digest", USER, AWKWARD_PASSWORD)
    with Proxy(rtsp.port, login=login) as recorder:
        cameras = {
            f"c{n}": {"source": rtsp.address(f"a?channel={n}", recorder.port), "secret": "s"}
            for n in range(5)
        }
        site = plaza(tmp_path, {"s": "a typo"}, **cameras)
        names = [f"plaza/{camera}" for camera in cameras]
        for is_restart in (False, True):
            with Listener(site) as server, ExitStack() as stack:
                for edge in [stack.enter_context(edge_thread(site, name)) for name in names]:
                    stack.callback(edge.stop)
                for name in names:
                    server.wait_for(name, "login_refused")
                eventually(lambda s=server: len(s.of_kind(names[0], Ping)) > 6, "time for retries")
                assert login.failures == 2
                if is_restart:
                    site.write_secret("s", AWKWARD_PASSWORD)
                    for name in names:
                        server.wait_for_descriptors(name)
    assert login.failures == 2


def test_a_password_changed_on_the_recorder_costs_two_logins(tmp_path, rtsp):
    login = Login("Digest", USER, AWKWARD_PASSWORD)
    with Proxy(rtsp.port, login=login) as recorder, ExitStack() as stack:
        cameras = {
            f"c{n}": {"source": rtsp.address(f"a?channel={n}", recorder.port), "secret": "s"}
            for n in range(6)
        }
        site = plaza(tmp_path, {"s": AWKWARD_PASSWORD}, **cameras)
        server = stack.enter_context(Listener(site))
        for edge in [stack.enter_context(edge_thread(site, f"plaza/{name}")) for name in cameras]:
            stack.callback(edge.stop)
        for name in cameras:
            server.wait_for(f"plaza/{name}", "ok")
        login.password = "a new one"
        recorder.hang_up()
        for name in cameras:
            server.wait_for(f"plaza/{name}", "login_refused")
    assert login.failures == 2


def test_a_camera_that_hangs_up_on_a_wrong_password_is_not_tried_again(tmp_path, video):
    with http_camera({"/flv": (video, "flv")}, query_password=AWKWARD_PASSWORD) as camera:
        source = f"http://127.0.0.1:{camera.server_port}/flv?user=a&password={{password}}"
        site = plaza(tmp_path, {"s": "a typo"}, north={"source": source, "secret": "s"})
        with Listener(site) as server, edge_thread(site, NORTH):
            server.wait_for(NORTH, "login_refused")
            eventually(lambda: len(server.of_kind(NORTH, Ping)) > 6, "time for retries")
            assert len(camera.seen) == 1
            site.write_secret("s", AWKWARD_PASSWORD)
            server.wait_for_descriptors(NORTH)


def test_views_align_within_a_frame_with_clocks_five_minutes_apart_and_jitter(tmp_path, rtsp):
    with ExitStack() as stack:
        wrong_s = {"ahead": 150.0, "behind": -150.0}
        lines = {name: stack.enter_context(Proxy(rtsp.port, jitter_s=0.1)) for name in wrong_s}
        site = plaza(
            tmp_path, **{n: f"rtsp://127.0.0.1:{line.port}/a" for n, line in lines.items()}
        )
        server = stack.enter_context(Listener(site))
        link_port = site.read_config().servers["main"].link_port
        for name, off_s in wrong_s.items():
            link = stack.enter_context(Proxy(link_port, jitter_s=0.1))
            clock = ServerClock(wall=lambda off_s=off_s: time.time() + off_s)
            address = f"127.0.0.1:{link.port}"
            stack.enter_context(
                edge_thread(site, f"plaza/{name}", server_address=address, clock=clock)
            )
        for name, off_s in wrong_s.items():
            server.wait_for_descriptors(f"plaza/{name}", 5 * FPS)
            assert server.ping(f"plaza/{name}").clock_offset_s == pytest.approx(-off_s, abs=0.05)

    # Both see the same stream, so a frame gives the same HOFO, whatever time it is given.
    ahead, behind = (server.descriptors(f"plaza/{name}")[-4 * FPS :] for name in wrong_s)
    seen_s = {d.motion[HOFO].tobytes(): d.time_s for d in behind if d.motion[HOFO].any()}
    skews_s = [d.time_s - seen_s[key] for d in ahead if (key := d.motion[HOFO].tobytes()) in seen_s]
    assert len(skews_s) >= FPS
    print(f"largest skew: {1000 * np.abs(skews_s).max():.0f} ms")
    assert np.abs(skews_s).max() < 1 / 15


def test_evidence_comes_from_streams_and_replays_unless_pictures_are_off(tmp_path, rtsp, video):
    stream = f"rtsp://127.0.0.1:{rtsp.port}/a"
    site = plaza(tmp_path, north=stream, replay=str(video))
    with Listener(site) as server, edge_thread(site, NORTH), edge_thread(site, "plaza/replay"):
        for camera in (NORTH, "plaza/replay"):
            seen = server.wait_for_descriptors(camera, 30)
            start_s, end_s = seen[0].time_s, seen[-1].time_s
            for kind in ("live", "picture"):
                pieces = server.fetch(camera, kind, start_s)
                jpeg = np.frombuffer(b"".join(piece.data for piece in pieces), np.uint8)
                assert cv2.imdecode(jpeg, cv2.IMREAD_COLOR).shape == (180, 320, 3)
            assert pieces[0].start_s == pytest.approx(start_s, abs=0.001)
            pieces = server.fetch(camera, "clip", start_s - 0.01, end_s)
            assert pieces[0].start_s == pytest.approx(start_s, abs=0.001)
            assert len(pieces) > 1

        # Until the server confirms a piece, descriptors pass but no further piece does.
        server.answers = False
        pieces = server.ask(camera, "clip", start_s, end_s)
        eventually(pieces, "the first piece comes")
        server.wait_for_descriptors(camera)
        assert len(pieces()) == 1
        server.answers = True

        change(site, pictures=False)
        eventually(lambda: "keep its pictures" in server.fetch(NORTH, "live")[0].refusal, "no more")
        for kind in ("picture", "clip"):
            [piece] = server.fetch(NORTH, kind, start_s, time.time())
            assert (piece.data, "keep its pictures" in piece.refusal) == (b"", True)


def test_appearance_features_stay_on_an_edge_that_sends_no_pictures(tmp_path, video):
    def tables(count=30):
        found = server.wait_for_descriptors(NORTH, count)
        return {name for each in found for name in each.tables or ()}

    appearance_weights()
    site = plaza(tmp_path, north=str(video))
    with Listener(site) as server, edge_thread(site, NORTH):
        server.recipe = Recipe().for_detectors(["appearance"])
        eventually(lambda: {"patches", "figures"} <= tables(5), "features come")
        # Only the server's config says so, as for an edge that was deployed earlier.
        server.pictures = False
        eventually(lambda: tables() & {"patches", "figures"} == {"figures"}, "only boxes come")
