"""The real server, over the real link."""

import os
import signal
import socket
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import zmq

from common.config.folder import CameraId
from common.features.recipe import Recipe
from common.link.messages import MAX_MESSAGE_BYTES, DescriptorMessage, Ping, Pong, decode, encode
from tests.support.processes import eventually, viewfuse
from tests.support.scripted import ScriptedEdge, calm, make_site, open_link, serving
from viewfuse.site.editing import rekey_camera

pytestmark = pytest.mark.live


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Camera `good` sends all the time; each test uses a camera of its own beside it."""
    scenes = {"plaza": ["good", "junk", "flood"], "yard": ["idle", "rekeyed"], "hall": ["a", "b"]}
    site = make_site(tmp_path_factory.mktemp("service") / "site", scenes)
    with serving(site) as server, ScriptedEdge(site, "plaza/good"):
        server.wait_for("plaza", "degraded")
        yield server
        assert server.metric("viewfuse_events_total", scene="plaza") == 0
    assert server.process.returncode == 0
    assert "Traceback" not in server.log.read_text()


def answered(link, timeout_s=0.3):
    link.send(Ping(sent_s=1.0))
    data = link.receive(timeout_s)
    return data and decode(data)


def fresh(lead_s=0.0, **changes):
    descriptor = replace(calm()[0], time_s=time.time() + lead_s, **changes)
    return encode(DescriptorMessage(Recipe().fingerprint, descriptor))


def dropped(server, camera, reason):
    return server.metric("viewfuse_dropped_total", camera=camera, reason=reason)


def assert_still_scoring(server):
    before = server.metric("viewfuse_latency_seconds_count")
    eventually(lambda: server.metric("viewfuse_latency_seconds_count") > before + 5, "scores")
    assert server.metric("viewfuse_camera_up", camera="good") == 1


def test_a_blind_scene_has_cameras_down_and_no_score(server):
    assert server.metric("viewfuse_camera_up", scene="yard", camera="idle") == 0
    assert server.metric("viewfuse_camera_fault", camera="idle", reason="no_edge") == 1
    assert server.metric("viewfuse_scene_state", scene="yard", state="blind") == 1
    assert server.metric("viewfuse_scene_state", scene="yard", state="watching") == 0
    assert server.metric("viewfuse_score", scene="yard") is None


def test_a_bolt_reaches_the_metrics_and_the_log(server):
    with ScriptedEdge(server.site, "hall/a") as a, ScriptedEdge(server.site, "hall/b") as b:
        server.wait_for("hall", "watching")
        own = partial(server.metric, "viewfuse_view_score", scene="hall", camera="b")
        eventually(lambda: own() is not None, "the view's own score")
        assert server.metric("viewfuse_score", scene="hall", detector="crowd") < 1
        began_s = time.time()
        a.bolt(2), b.bolt(2)
        eventually(lambda: server.metric("viewfuse_events_total", scene="hall") == 1, "an event")
        raised_s = server.metric("viewfuse_last_event_timestamp_seconds", scene="hall")
        assert began_s < raised_s < time.time()
        eventually(lambda: not server.metric("viewfuse_event_active", scene="hall"), "its end")
    assert "hall: event raised" in server.log.read_text()


def test_bad_messages_are_counted_and_harm_nobody(server):
    with closing(open_link(server.site, "plaza/junk")) as link:
        assert eventually(lambda: answered(link), "an answer").recipe == Recipe()
        for data in (
            b"\xc1",
            fresh(motion=np.full(Recipe().motion_size, np.nan, np.float16)),
            fresh(motion=np.zeros(3, np.float16)),
            encode(Pong(ping_sent_s=0, server_s=0)),
            bytes(MAX_MESSAGE_BYTES + 1),
            fresh(lead_s=3600),
            fresh(lead_s=-60),
        ):
            link.socket.send(data)
        link.socket.send_multipart([fresh(), fresh()])
        eventually(lambda: dropped(server, "junk", "malformed") == 5, "five malformed")
        link.socket.send(bytes(50 * MAX_MESSAGE_BYTES))
    assert [dropped(server, "junk", why) for why in ("oversized", "future", "stale")] == [1, 1, 1]
    assert server.metric("viewfuse_camera_up", camera="junk") == 0
    assert_still_scoring(server)


def test_a_message_of_endless_frames_is_cut_off_before_it_is_whole(server):
    before = dropped(server, "junk", "malformed") or 0
    with closing(open_link(server.site, "plaza/junk")) as link:
        eventually(lambda: answered(link), "an answer")
        link.socket.reconnect_ivl = -1
        monitored = link.socket.last_endpoint
        link.socket.disconnect(monitored)
        link.socket.connect(monitored.decode())
        eventually(lambda: answered(link), "an answer")
        link.socket.send_multipart([bytes(1_000_000)] * 2000, copy=False)
        eventually(link.is_down, "the server hangs up")
    assert (dropped(server, "junk", "malformed") or 0) == before
    assert_still_scoring(server)


def test_a_flood_is_dropped_and_harms_nobody(server):
    with closing(open_link(server.site, "plaza/flood")) as link:
        eventually(lambda: answered(link), "an answer")
        for _ in range(20_000):
            link.socket.send(b"junk")
        eventually(
            lambda: (dropped(server, "flood", "flood") or 0) > 10_000, "the flood is counted"
        )
    assert not dropped(server, "good", "flood")
    assert_still_scoring(server)


def test_an_unknown_key_is_refused_and_learns_why(server):
    with closing(open_link(server.site, "", key=zmq.curve_keypair()[1])) as link:
        assert "refused this camera's key" in eventually(link.refusal, "a refusal")
        assert not answered(link)
    eventually(lambda: server.metric("viewfuse_link_refused_total"), "it is counted")


def test_a_client_without_encryption_gets_nothing(server):
    with zmq.Context() as context, context.socket(zmq.DEALER) as plain:
        plain.linger = 0
        plain.connect(f"tcp://127.0.0.1:{server.config.link_port}")
        plain.send(encode(Ping(sent_s=1.0)), zmq.NOBLOCK)
        assert not plain.poll(1000)


def test_a_camera_cannot_speak_as_another(server):
    """The sender is its key: no field of a message names a camera, and its route is not trusted."""
    with closing(open_link(server.site, "plaza/flood")) as link:
        address = link.socket.last_endpoint
        link.socket.disconnect(address)
        link.socket.routing_id = b"yard/idle"
        link.socket.connect(address.decode())
        eventually(lambda: answered(link), "an answer")
        link.socket.send(fresh())
        eventually(lambda: server.metric("viewfuse_descriptors_total", camera="flood"), "arrival")
    assert server.metric("viewfuse_descriptors_total", camera="idle") == 0


def test_a_revoked_key_stops_working_on_a_connection_that_is_open(server):
    with closing(open_link(server.site, "yard/rekeyed")) as old:
        eventually(lambda: answered(old), "an answer")
        rekey_camera(server.site, CameraId("yard", "rekeyed"))
        eventually(lambda: not answered(old, timeout_s=2), "silence")
        with closing(open_link(server.site, "yard/rekeyed")) as new:
            eventually(lambda: answered(new), "an answer to the new key")
        assert not answered(old)


def test_a_broken_config_is_reported_and_the_old_one_stays(server):
    text = server.site.config_path.read_text()
    server.site.config_path.write_text(text.replace("scenes:", "senes:"))
    eventually(lambda: server.metric("viewfuse_config_error") == 1, "the fault shows")
    assert 'The nearest is "scenes"' in server.status().config_error
    assert_still_scoring(server)
    server.site.config_path.write_text(text)
    eventually(lambda: server.metric("viewfuse_config_error") == 0, "the fault clears")


def test_a_server_that_stalls_drops_what_is_old_instead_of_lagging(server):
    os.kill(server.process.pid, signal.SIGSTOP)
    time.sleep(9)
    os.kill(server.process.pid, signal.SIGCONT)
    eventually(lambda: dropped(server, "good", "stale") >= 10, "old descriptors are dropped")
    assert_still_scoring(server)


def test_an_edge_queues_nothing_for_a_server_that_does_not_read(server):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        port = deaf.getsockname()[1]
        with closing(open_link(server.site, "yard/idle", port=port)) as link:
            assert sum(link.send(Ping(sent_s=1.0)) for _ in range(1000)) <= 64


@pytest.mark.parametrize("purpose", ["link", "metrics", "console"])
def test_a_port_in_use_is_one_clear_message(tmp_path, purpose):
    site = make_site(tmp_path / "site", {"plaza": ["a"]}, trained=False)
    port = getattr(site.read_config().servers["main"], f"{purpose}_port")
    with socket.create_server(("127.0.0.1", port)):
        result = viewfuse("up" if purpose == "link" else "fusion", site.folder)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f"Port {port} on 127.0.0.1 is in use" in result.stderr
    assert f"{purpose}_port" in result.stderr
