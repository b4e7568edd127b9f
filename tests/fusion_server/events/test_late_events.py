"""Late events, the server's own downtime, MQTT and the heartbeat, on a running store."""

import json
import os
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from common.link.messages import BacklogRequest, DescriptorMessage, Ping, Pong, decode, encode
from edge_node.app.uplink import DescriptorBuffer
from fusion_server.domain.events import EventTracker
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.events import gap_monitor
from fusion_server.events.handler import EventHandler
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.store import gaps
from fusion_server.store.flags import Flag
from tests.support.processes import eventually
from tests.support.receivers import Mosquitto, Receiver, add_broker, add_webhook
from tests.support.scripted import FPS, ScriptedEdge, bolting, calm, make_site, open_link
from tests.support.stored import made_up_event, raise_event, running_store, store_events
from viewfuse.site.notifications import remove_heartbeat, set_heartbeat

pytestmark = pytest.mark.live

LATE_ALERT = "viewfuse_late_event_timestamp_seconds"


def send_backlog(service, scene, start_s, seconds=4):
    """Ten calm seconds, an incident from `start_s`, and ten calm seconds, in two batches."""
    tracker, steps = EventTracker(), []
    causes = (Cause("north", "speed", (0.25, 0.25, 0.75, 0.75)),)
    for tenth in range(-100, 10 * seconds + 100):
        time_s, score = start_s + tenth / 10, 2.0 if 0 <= tenth <= 10 * seconds else 0.3
        frame = FusedFrame(time_s, {})
        frame_score = FrameScore(
            detector="crowd",
            time_s=time_s,
            score=score,
            view_scores={"north": score},
            causes=causes,
        )
        events = tuple(
            replace(event, found_late=True) for event in tracker.add(frame, [frame_score])
        )
        steps.append(ScoredFrame(frame, (frame_score,), events))
    for batch in (steps[:120], steps[120:]):
        service.call(partial(service.observers[0].on_backlog, service.scenes[scene], batch))


def test_a_late_event_is_stored_and_notified_beside_an_open_live_one(site):
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url, notices=["event.raised", "event.closed"])
        with running_store(site) as (service, store):
            raise_event(service, "plaza", closed=False)
            start_s = time.time() - 200
            send_backlog(service, "plaza", start_s)
            [closed] = eventually(lambda: receiver.taken("event.closed"), "the late event")
            id = closed["event"]["id"]
            eventually(lambda: [e.settled for e in store.export()] == [False, True], "it is stored")
            live, late = store.events().events
            assert (live.found_late, live.closed, late.found_late) == (False, False, True)
            assert (late.start_s, late.end_s, late.interrupted) == (start_s, start_s + 4, False)
            assert {file.state for file in late.evidence} == {"missing"}
            assert "found late" in late.evidence[0].note
            times_s = store.trace(id).times_s
            assert (times_s[0], times_s[-1]) == pytest.approx((start_s - 5, start_s + 9), abs=0.2)
            raised = receiver.taken("event.raised")[1]
            assert raised["event"]["found_late"]
            assert "found late" in raised["text"]
            assert (
                service.registry.get_sample_value(LATE_ALERT, {"scene": "plaza"}) == late.raised_s
            )


def test_an_incident_that_is_stored_already_is_lengthened_and_not_notified_again(site, state):
    now_s = time.time()
    before, after = made_up_event("plaza", now_s - 300), made_up_event("plaza", now_s - 200)
    store_events(state, [before, after])
    with running_store(site) as (service, store):
        send_backlog(service, "plaza", before.end_s - 1)
        send_backlog(service, "plaza", after.start_s - 5)
        eventually(lambda: store.event(after.id).start_s == after.start_s - 5, "the second")
        assert store.event(before.id).end_s == pytest.approx(before.end_s + 3, abs=0.01)
        assert store.count() == 2
        assert service.registry.get_sample_value(LATE_ALERT, {"scene": "plaza"}) is None


def test_a_late_event_is_quiet_if_its_scene_was_snoozed_at_that_time(site):
    now_s = time.time()
    with running_store(site) as (service, store):
        service.observers[0].flags.put("snooze", "plaza", Flag("ann", now_s - 150, now_s + 999))
        store.end_snooze("plaza", "ann")
        store.snooze("plaza", 3600, "bo")
        for ago_s in (200, 100):
            send_backlog(service, "plaza", now_s - ago_s)
        eventually(lambda: store.count() == 2, "both")
        assert [event.quiet for event in store.events().events] == ["snoozed", None]


def serve_backlog(site, kept, fingerprint, until):
    """Acts as an edge that has only a backlog, until a pong arrives after `until()` holds."""
    with closing(open_link(site, "plaza/north")) as link:

        def exchange():
            done, sent_s = until(), time.time()
            link.send(Ping(sent_s=sent_s, recipe=fingerprint, condition="ok", kept_s=kept.span_s))
            answered = False
            while data := link.receive(0.3):
                message = decode(data)
                if isinstance(message, BacklogRequest):
                    link.send(kept.batch(message))
                elif isinstance(message, Pong):
                    kept.settle(message.settled_s or 0.0)
                    answered = message.ping_sent_s == sent_s
            return done and answered

        eventually(exchange, "the backlog is handled")


def test_an_edge_keeps_a_late_events_descriptors_until_the_event_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr("fusion_server.scoring.scene._RECONNECT_S", 0)
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    kept, start_s = DescriptorBuffer(), int(time.time()) - 200
    with monkeypatch.context() as crash:
        # This run ends as a crash would, before it has stored what it found.
        crash.setattr(EventHandler, "_store_late_events", lambda *_: None)
        with running_store(site) as (service, store):
            camera = service.scenes["plaza"].cameras["north"]
            for number, descriptor in enumerate(calm()[:100] + bolting() + calm()[100:]):
                descriptor = replace(descriptor, time_s=start_s + number / FPS)
                message = DescriptorMessage(camera.fingerprint, descriptor)
                kept.add(descriptor.time_s, encode(message))
            serve_backlog(
                site, kept, camera.fingerprint, lambda: camera.unscored.settled_s > start_s + 35
            )
            assert store.count() == 0
    assert kept.span_s[0] < start_s + 10

    with running_store(site) as (_, store):
        serve_backlog(site, kept, camera.fingerprint, lambda: kept.span_s[0] > start_s + 35)
        [event] = eventually(lambda: store.events().events, "the event")
    assert (event.found_late, event.start_s) == (True, pytest.approx(start_s + 10, abs=1.5))


def test_downtime_is_notified_and_listed_though_the_database_cannot_be_written(site, state):
    with running_store(site):
        eventually((state / "checkpoints/yard").exists, "a checkpoint")
    stopped_s = int(time.time()) - 500
    for path in (state / "checkpoints").iterdir():
        os.utime(path, (stopped_s, stopped_s))
    for path in state.glob("events.sqlite*"):
        path.unlink()
    (state / "events.sqlite").mkdir()
    with Receiver() as receiver, ScriptedEdge(site, "yard/north"):
        add_webhook(site, "pager", receiver.url, scenes=["yard"])
        with running_store(site) as (service, store):
            ended = eventually(lambda: [n for n in receiver.taken() if n["gap"]["end_s"]], "it")
            gap = ended[0]["gap"]
            assert (gap["start_s"], gap["cause"]) == (stopped_s, "server_down")
            assert (gap["cameras"], gap["end_s"] > stopped_s + 500) == (["north"], True)
            send_backlog(service, "yard", stopped_s + 100)
            (state / "events.sqlite").rmdir()
            eventually(lambda: not store.storage().unwritten, "the disk works")
            eventually(lambda: store.gaps("yard")[-1].scored_late_s > 23, "the late scores")
            assert store.gaps("yard")[-1].start_s == stopped_s


@pytest.mark.parametrize("lost", [True, False])
def test_notices_that_were_lost_with_the_database_are_made_up_for_by_a_gap(site, state, lost):
    stored, delivered = state / "checkpoints/yard", state / "checkpoints/_delivered.yard"
    receiver = Receiver()
    add_webhook(site, "pager", receiver.url, scenes=["yard"])
    with ScriptedEdge(site, "yard/north"):
        with running_store(site) as (service, _):
            eventually(delivered.exists, "a checkpoint")
            raise_event(service, "yard")
            eventually(lambda: stored.stat().st_mtime > delivered.stat().st_mtime + 2, "one waits")
        waiting_s = int(time.time()) - 500
        os.utime(delivered, (waiting_s, waiting_s))
        if lost:
            (state / "events.sqlite").write_bytes(b"damage" * 1000)
        with receiver, running_store(site):
            eventually(lambda: delivered.stat().st_mtime > waiting_s + 500, "all is delivered")
    told_from_s = [notice["gap"]["start_s"] for notice in receiver.taken() if "gap" in notice]
    assert (waiting_s in told_from_s, bool(receiver.taken("event.raised"))) == (lost, not lost)


def test_mqtt_says_nothing_of_a_scene_until_it_has_started(site, tmp_path, monkeypatch):
    for module in (gaps, gap_monitor):
        monkeypatch.setattr(module, "STARTING_S", 600)
    broker = Mosquitto(tmp_path / "broker")
    add_broker(site, "home", broker.port)
    with broker.running(), broker.subscription() as messages, running_store(site) as (_, store):
        eventually(lambda: len(messages) >= 7 and store.gaps("yard"), "it is online, and blind")
        starting = {topic.rpartition("/")[2]: text for topic, text in messages}
        assert starting == {
            "availability": "online",
            "event": "None",
            "armed": "ON",
            "snooze": "OFF",
        }
        with ScriptedEdge(site, "yard/north"):
            eventually(lambda: len(messages) >= 9, "the scene's topics")
    (_, state), (topic, coverage) = messages[7:9]
    assert (state, topic) == ("learning", "viewfuse/scenes/yard/coverage")
    assert json.loads(coverage) == {"north": {"coverage": 0, "cause": "learning"}}


@contextmanager
def monitor(calls, statuses):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            calls.append(self.path)
            self.send_response(statuses[-1])
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_heartbeat_stops_with_scoring_shows_its_failure_and_stays_secret(
    site, monkeypatch, caplog
):
    monkeypatch.setattr(gap_monitor, "_STUCK_S", 1.0)
    calls, statuses, resume = [], [200], threading.Event()
    with monitor(calls, statuses) as address:
        secret = set_heartbeat(site, None, f"{address}/push/T0KEN?status=up", 1).url_secret
        with running_store(site) as (service, store):
            eventually(lambda: calls, "a call")
            assert calls[0] == "/push/T0KEN?status=up"
            service.call_soon(resume.wait)
            try:
                eventually(lambda: not service.observers[0].gap_monitor.is_scoring(), "it is stuck")
                time.sleep(0.5)
                count = len(calls)
                time.sleep(3)
                assert len(calls) <= count + 1  # One may have been on its way.
            finally:
                resume.set()
            statuses.append(404)
            assert "status 404" in eventually(
                lambda: store.overview().heartbeat_error, "the failure"
            )
            assert service.registry.get_sample_value("viewfuse_heartbeat_up") == 0
    assert "T0KEN" not in site.config_path.read_text() + caplog.text
    remove_heartbeat(site, None)
    assert not site.secret_path(secret).exists()
