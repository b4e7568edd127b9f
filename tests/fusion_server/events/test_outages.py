"""The real server process, killed, cut off from its receivers, or on a full disk."""

import json
import resource
import sqlite3
import time
from contextlib import closing

import av
import cv2
import pytest

from common.config.file import camera_entry, editing
from common.config.folder import CameraId
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.traces import Points
from tests.support.processes import COMMAND, eventually, running
from tests.support.receivers import Mosquitto, Receiver, add_broker, add_webhook
from tests.support.scripted import ScriptedEdge, make_site, serving
from tests.support.stored import made_up_evidence, raise_event, running_store
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence

pytestmark = pytest.mark.live

AVAILABILITY = "viewfuse/servers/main/availability"


def stored(site):
    with closing(Database(site.server_state("main"))) as database, database.reading() as db:
        return event_table.select(db, "ORDER BY raised_s")


def event_notices(messages):
    return [json.loads(text) for topic, text in messages if topic == "viewfuse/scenes/plaza/events"]


def test_no_event_is_lost_to_kill_9_and_a_minute_without_receivers(tmp_path):
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    receiver, broker = Receiver(), Mosquitto(tmp_path / "broker")
    add_webhook(site, "pager", receiver.url + "/T0KEN", notices=["event.raised", "event.closed"])
    add_broker(site, "home", broker.port)
    with broker.running(), broker.subscription():
        pass
    down_s = time.monotonic()

    with ScriptedEdge(site, "plaza/north", answer=made_up_evidence) as edge:
        with serving(site) as server:
            server.wait_for("plaza", "watching")
            time.sleep(6)
            edge.bolt(1.5)
            eventually(lambda: stored(site) and stored(site)[0].closed, "the first event ends")
            edge.bolt(60)
            eventually(
                lambda: [e for e in stored(site)[1:] if e.end_s > e.raised_s + 2], "progress"
            )
            server.process.kill()
            killed_s = time.time()
            edge.play([])
        assert not stored(site)[1].closed

        with serving(site) as server:
            eventually(lambda: all(event.settled for event in stored(site)), "evidence is fetched")
            first, cut_short = stored(site)
            assert (first.interrupted, cut_short.interrupted, cut_short.closed) == (
                False,
                True,
                True,
            )
            assert killed_s - 3 < cut_short.end_s < killed_s
            assert {e.state for event in stored(site) for e in event.evidence} == {"ready"}
            assert first.model_versions == {"crowd": 1}
            assert server.metric("viewfuse_last_event_timestamp_seconds") == cut_short.raised_s
            assert server.metric("viewfuse_recovered_event_timestamp_seconds") > killed_s
            server.wait_for("plaza", "watching")
            edge.bolt(1.5)
            eventually(lambda: server.metric("viewfuse_outbox_waiting", target="pager") == 6, "six")
            time.sleep(max(down_s + 60 - time.monotonic(), 0))
            assert server.metric("viewfuse_outbox_oldest_age_seconds", target="home") > 10
            assert server.metric("viewfuse_target_up", target="home") == 0

            ids = [f"{e.id}-{stage}" for e in stored(site) for stage in ("raised", "closed")]
            with receiver, broker.running(), broker.subscription() as messages:
                eventually(
                    lambda: len(receiver.taken()) == len(event_notices(messages)) == 6, "all"
                )
                assert [notice["id"] for notice in receiver.taken()] == ids
                assert event_notices(messages) == receiver.taken()
                eventually(lambda: dict(messages).get(AVAILABILITY) == "online", "online")
                server.process.kill()
                eventually(lambda: dict(messages)[AVAILABILITY] == "offline", "the last will")
    assert "T0KEN" not in server.log.read_text()

    with closing(Database(site.server_state("main"))) as database, database.reading() as db:
        trace = Points.read(db, first.id).trace()
    assert trace.times_s[0] == pytest.approx(first.start_s - 5, abs=0.5)
    # The trace runs on past the event's end, into the second bolt.
    own = [s for t, s in zip(trace.times_s, trace.scores, strict=True) if s and t <= first.end_s]
    assert max(own) == pytest.approx(first.peak, abs=0.001)
    assert max(filter(None, trace.view_scores["north"])) > 1


def test_with_a_disk_that_takes_nothing_operators_are_notified_and_the_event_is_written_later(
    tmp_path,
):
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    with Receiver() as receiver, ScriptedEdge(site, "plaza/north", answer=made_up_evidence) as edge:
        add_webhook(site, "pager", receiver.url)
        with serving(site) as server:
            server.wait_for("plaza", "watching")
            usual = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, usual[1]))
            edge.bolt(1.5)
            [closed] = eventually(lambda: receiver.taken("event.closed"), "both notices")
            assert server.metric("viewfuse_events_total") == 1
            assert server.metric("viewfuse_store_fault") == 1
            assert stored(site) == []

            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, usual)
            [event] = eventually(lambda: [e for e in stored(site) if e.settled], "it is written")
            assert event.id == closed["event"]["id"]
            assert [evidence.state for evidence in event.evidence] == ["ready", "ready"]
            eventually(lambda: server.metric("viewfuse_store_fault") == 0, "the fault is over")
    with closing(sqlite3.connect(site.server_state("main") / "events.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_real_edge_gives_a_picture_and_a_clip_that_play(site, state, tmp_path):
    write_pets_sequence(tmp_path / "take", mill(4, seed=1), views=1, size=(320, 180))
    with editing(site.config_path) as document:
        camera_entry(document, CameraId("yard", "north"))["source"] = str(
            tmp_path / "take/View_001"
        )
    with (
        running_store(site) as (service, store),
        running([*COMMAND, "edge", site.folder, "yard/north"], tmp_path / "edge.log"),
    ):
        eventually(lambda: service.status().scenes[1].cameras[0].up, "the edge is up", 180)
        time.sleep(6)
        raise_event(service, "yard", ago_s=1)
        assert store.live_picture("yard", "north").time_s == pytest.approx(time.time(), abs=3)
        [event] = eventually(lambda: [e for e in store.export() if e.settled], "it is settled")
    picture, clip = event.evidence
    assert cv2.imread(str(EvidenceFiles(state).path(event.id, picture))).shape[:2] == (180, 320)
    assert picture.start_s == pytest.approx(event.peak_s, abs=0.5)
    assert clip.start_s == pytest.approx(event.start_s - 5, abs=0.5)
    with av.open(EvidenceFiles(state).path(event.id, clip)) as video:
        assert [frame.time for frame in video.decode(video=0)][-1] == pytest.approx(11, abs=1)
