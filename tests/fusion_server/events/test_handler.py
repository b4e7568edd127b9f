"""Who is told of an event, and when, with the store running inside the test."""

import itertools
import sqlite3
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial

import pytest

from common.config.file import editing, entry
from common.config.schedule import DAYS
from common.errors import StorageError
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.events import gap_monitor
from fusion_server.events.handler import EventHandler
from fusion_server.store import gaps
from fusion_server.store.database import Database
from fusion_server.store.writer import DatabaseWriter, PendingWrite
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import ScriptedEdge, make_site
from tests.support.stored import made_up_event, raise_event, running_store, store_events

pytestmark = pytest.mark.live


def rows(state, query):
    with closing(sqlite3.connect(state / "events.sqlite")) as connection:
        return connection.execute(query).fetchall()


@contextmanager
def stalled_disk(state):
    with closing(sqlite3.connect(state / "events.sqlite", timeout=30)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def told(service, scene):
    return next(s for s in service.status().scenes if s.name == scene).recent_events


def test_an_event_and_its_notice_are_on_the_disk_before_anyone_is_notified(
    site, state, monkeypatch
):
    monkeypatch.setattr("fusion_server.store.writer.COMMIT_WAIT_S", 60)
    found = []
    both = "SELECT events.id, outbox.type FROM events JOIN outbox ON subject = events.id"
    with Receiver(lambda notice: found.append(rows(state, both)) or 204) as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, _):
            with stalled_disk(state):
                raise_event(service, "plaza", closed=False)
                time.sleep(0.7)
                assert not told(service, "plaza")
                assert not found
            [notice] = eventually(receiver.taken, "the notice")
            assert found == [[(notice["event"]["id"], "event.raised")]]
            eventually(lambda: told(service, "plaza"), "the metrics")
            eventually(lambda: not rows(state, both), "the outbox is empty")


def test_a_fall_that_was_raised_for_its_speed_is_notified_again_as_person_down(site, state):
    times_s = (time.time() - 2 + n / 10 for n in range(100))

    def see(reason):
        scene, causes = service.scenes["plaza"], (Cause("north", reason, (0, 0, 0.5, 0.5)),)
        for time_s in itertools.islice(times_s, 5):
            scores = [FrameScore(time_s, "crowd", 2.0, {}, causes)]
            for event in scene.pipeline.tracker.add(FusedFrame(time_s, {}), scores):
                handler.on_event(scene, event)
        handler.tick(time.time())
        handler.tick(time.time())

    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, store):
            handler, marked = service.observers[0], None
            for reason in ("acceleration", "speed", "person_down", "speed"):
                service.call(partial(see, reason))
                if reason == "speed" and not marked:
                    (first,) = eventually(lambda: rows(state, "SELECT id FROM events"), "stored")
                    marked = store.mark(first[0], "false", "ada")
            eventually(lambda: receiver.taken("event.closed"), "the event ends")
            (event,) = store.alarms().newest
    assert marked.acknowledged
    assert not event.mark
    sent = [
        (notice["type"], notice["event"]["id"], notice["event"]["causes"][0]["reason"])
        for notice in receiver.taken()
        if "event" in notice
    ]
    assert sent == [
        ("event.raised", event.id, "acceleration"),
        ("event.updated", event.id, "person_down"),
        ("event.closed", event.id, "person_down"),
    ]


def test_a_stalled_disk_holds_up_no_alert_and_loses_nothing(site, state):
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, store):
            metric = service.registry.get_sample_value
            with stalled_disk(state):
                raise_event(service, "plaza")
                eventually(lambda: len(receiver.taken()) == 2 and told(service, "plaza"), "alerts")
                [event] = store.alarms().newest
                assert store.event(event.id).closed
                assert store.events_between("plaza", 0, time.time())[0].id == event.id
                assert store.acknowledge(event.id, "ann").acknowledged.who == "ann"
                assert store.alarms().count == 0
                assert store.snooze("plaza", 60, "ann").reason == "snoozed"
                eventually(lambda: metric("viewfuse_store_fault") == 1, "the fault is shown")
                assert store.count() == 0
            eventually(lambda: metric("viewfuse_store_fault") == 0, "the fault is over")
    assert rows(state, "SELECT id, closed, acknowledged_by FROM events") == [(event.id, 1, "ann")]
    assert rows(state, "SELECT action FROM audit") == [("acknowledged",), ("snoozed",)]
    assert rows(state, "SELECT * FROM outbox") == []


def test_what_waits_for_the_disk_is_bounded_and_a_bad_change_blocks_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("fusion_server.store.writer.MAX_UNWRITTEN", 3)
    written = []

    def unwritable(connection):
        connection.execute("INSERT INTO flags (kind) VALUES (NULL)")

    (tmp_path / "later").touch()
    with (
        closing(Database(tmp_path / "later")) as database,
        closing(DatabaseWriter(database)) as writer,
    ):
        changes = [PendingWrite("a", n % 4, lambda _, n=n: written.append(n)) for n in range(5)]
        writer.submit([PendingWrite("bad", 0, unwritable), *changes]).wait()
        assert (writer.unwritten, writer.lost) == (3, 2)
        assert "Cannot use" in writer.fault
        (tmp_path / "later").unlink()
        eventually(lambda: not writer.unwritten, "all is written")
        assert (written, writer.lost, writer.fault) == ([4, 1], 3, "")


def test_a_database_that_cannot_be_opened_at_the_start_is_taken_up_later(site, state):
    cut_short = made_up_event("yard", time.time() - 100, closed=False, settled=False)
    store_events(state.with_name("away"), [cut_short])
    state.mkdir()
    (state / "events.sqlite").mkdir()
    with running_store(site) as (service, store):
        raise_event(service, "plaza", closed=False)
        eventually(lambda: told(service, "plaza") and store.storage().fault, "alert and fault")
        with pytest.raises(StorageError):
            store.events()
        (state / "events.sqlite").rmdir()
        (state.with_name("away") / "events.sqlite").rename(state / "events.sqlite")
        eventually(lambda: store.count() == 2 and store.event(cut_short.id).interrupted, "both")
        assert not store.events().events[0].closed


def test_an_event_that_a_stop_cuts_short_is_not_said_to_have_ended(site):
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url, notices=["event.closed"])
        with running_store(site) as (service, _):
            raise_event(service, "plaza", ago_s=4)
            raise_event(service, "plaza", ago_s=-5)
            eventually(lambda: len(receiver.taken()) == 2, "both endings")
    assert [notice["event"]["interrupted"] for notice in receiver.taken()] == [False, True]
    assert "the server stopped" in receiver.taken()[1]["text"]


def test_a_quiet_event_is_stored_and_notifies_nobody(site):
    another_day = DAYS[(datetime.now(UTC).weekday() + 3) % 7]
    with editing(site.config_path) as document:
        entry(document, "scenes", "yard")["schedule"] = {"time_zone": "UTC", "armed": another_day}
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, store):
            store.snooze("plaza", 60, "ann")
            for scene in ("yard", "plaza"):
                raise_event(service, scene)
                assert eventually(partial(told, service, scene), "the metrics")[0].quiet
            store.end_snooze("plaza", "ann")
            raise_event(service, "plaza")
            eventually(
                lambda: receiver.taken("event.closed") and store.count() == 3, "the loud one"
            )
            loud, *quiet = store.events().events
            assert [event.quiet for event in quiet] == ["snoozed", "disarmed"]
            assert {notice["event"]["id"] for notice in receiver.taken()} == {loud.id}
            assert [event.id for event in store.alarms().newest] == [loud.id]


def test_an_event_that_outlasts_its_snooze_alerts_then_and_once(tmp_path):
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    with Receiver() as receiver, ScriptedEdge(site, "plaza/north") as edge:
        add_webhook(site, "pager", receiver.url, notices=["event.raised", "event.closed"])
        with running_store(site) as (service, store):
            store.snooze("plaza", 3600, "ann")
            edge.bolt(3600)
            [event] = eventually(lambda: store.events().events, "the event")
            eventually(lambda: store.event(event.id).end_s > event.raised_s + 2, "it goes on")
            assert (receiver.taken(), store.alarms().count) == ([], 0)
            assert told(service, "plaza")[0].quiet

            ended_s = time.time()
            store.end_snooze("plaza", "ann")
            eventually(lambda: not told(service, "plaza")[0].quiet, "the metrics")
            due = "viewfuse_recovered_event_timestamp_seconds"
            assert service.registry.get_sample_value(due, {"scene": "plaza"}) >= ended_s
            assert [alarm.id for alarm in store.alarms().newest] == [event.id]
            edge.play([])
            eventually(lambda: receiver.taken("event.closed"), "it ends")
            assert [n["id"] for n in receiver.taken()] == [
                f"{event.id}-{stage}" for stage in ("raised", "closed")
            ]
            assert len(told(service, "plaza")) == 1
            assert [e.action for e in store.audit_trail(event=event.id)] == ["alerted late"]


def test_an_event_that_was_over_when_its_snooze_ended_stays_quiet(site):
    with running_store(site) as (service, store):
        store.snooze("plaza", 3600, "ann")
        raise_event(service, "plaza", ago_s=1.5, closed=False)
        store.end_snooze("plaza", "ann")
        service.call(lambda: [observer.tick(time.time()) for observer in service.observers])
        [event] = store.events_between("plaza", 0, time.time())
        assert store.event(event.id).quiet == "snoozed"


@pytest.mark.parametrize("method", ["observe", "on_event"])
def test_an_error_in_handling_one_scene_fails_that_scene_only(
    tmp_path, monkeypatch, caplog, method
):
    original = getattr(EventHandler, method)
    monkeypatch.setattr(
        EventHandler,
        method,
        lambda self, scene, what: 1 / 0 if scene.name == "plaza" else original(self, scene, what),
    )
    site = make_site(tmp_path / "site", {"plaza": ["north"], "yard": ["north"]})
    with (
        ScriptedEdge(site, "plaza/north") as plaza,
        ScriptedEdge(site, "yard/north") as yard,
        running_store(site) as (service, store),
    ):
        plaza.bolt(3600)
        eventually(lambda: service.status().scenes[0].fault, "the fault")
        yard.bolt(3600)
        eventually(lambda: store.events_between("yard", 0, time.time()), "the other scene's event")
        failed, other = service.status().scenes
        assert failed.state != "watching"
        assert (failed.fault.startswith("Handling its scores"), other.fault) == (True, "")
    assert "ZeroDivisionError" in caplog.text


def test_a_scrape_writes_nothing_and_the_next_tick_saves_its_time(site):
    with running_store(site) as (service, _):
        handler = service.observers[0]
        raise_event(service, "plaza", ago_s=100)

        def scrape():
            handler.note_scrape()
            return handler.flags.get("scraped")

        assert service.call(scrape) is None
        saved = eventually(lambda: handler.flags.get("scraped"), "the tick")
        assert time.time() - 100 < saved.time_s < time.time()


def test_an_event_that_no_scrape_saw_is_flagged_after_a_restart_until_one_has(site, state):
    now_s = time.time()
    unseen = made_up_event("plaza", now_s - 300)
    store_events(state, [unseen, made_up_event("yard", now_s - 4000)])
    name = "viewfuse_recovered_event_timestamp_seconds"
    with running_store(site) as (service, _):
        assert service.registry.get_sample_value(name, {"scene": "plaza"}) >= now_s
        assert service.registry.get_sample_value(name, {"scene": "yard"}) is None
    with running_store(site) as (service, _):
        assert service.registry.get_sample_value(name, {"scene": "plaza"}) is None
        assert told(service, "plaza")[0].raised_s == unseen.raised_s


def test_a_blind_interval_is_notified_once_despite_a_snooze_and_stays_until_acknowledged(
    site, monkeypatch
):
    for module in (gaps, gap_monitor):
        monkeypatch.setattr(module, "STARTING_S", 0)
    monkeypatch.setattr(gap_monitor, "LASTING_S", 2)
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url, scenes=["yard"])
        with running_store(site) as (_, store):
            store.snooze("yard", 60, "ann")
            eventually(lambda: len(store.blind_alarms()) == 2, "both are blind")
            store.acknowledge_blind("plaza", "ann")
        with running_store(site) as (_, store), ScriptedEdge(site, "yard/north"):
            eventually(lambda: receiver.taken("scene.recovered"), "yard sees")
            [spell] = store.blind_alarms()
            assert spell.scene == "yard"
            assert spell.until_s > spell.since_s
            assert store._flags.get("blind_acknowledged", "plaza").who == "ann"
            store.acknowledge_blind("yard", "bo")
            assert store.blind_alarms() == []
            eventually(
                lambda: not store._flags.get("blind_acknowledged", "yard"),
                "the next spell would sound",
            )
    blind, recovered = receiver.taken()
    assert (blind["type"], blind["cameras"]) == ("scene.blind", {"north": "no_edge"})
    assert recovered["url"].endswith("/scenes/yard")
