"""Which targets hear of an event: limits by reason, and escalation."""

import itertools
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest

from fusion_server.domain.frames import Cause, FrameScore, FusedFrame
from fusion_server.events import gap_monitor
from fusion_server.notify import delivery, notices
from fusion_server.store import gaps
from fusion_server.store.database import Database
from fusion_server.store.writer import DatabaseWriter
from tests.support.pictured import open_event
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.stored import made_up_event, running_store

EVENTS = "event.raised event.updated event.closed"


def heard(receiver, path):
    taken = (r.notice for r in receiver.requests if r.path.endswith(path))
    return [(n["type"].removeprefix("event."), n["event"]["causes"][0]["reason"]) for n in taken]


def test_a_target_hears_of_an_event_once_it_has_one_of_its_reasons_and_then_of_its_end(site):
    times_s = (time.time() - 2 + n / 10 for n in range(100))

    def see(reason, score):
        scene, causes = service.scenes["plaza"], (Cause("north", reason, (0, 0, 0.5, 0.5)),)
        for time_s in itertools.islice(times_s, 5):
            scores = [FrameScore(time_s, "crowd", score, {}, causes)]
            for event in scene.pipeline.tracker.add(FusedFrame(time_s, {}), scores):
                service.observers[0].on_event(scene, event)
        for _ in range(2):
            service.observers[0].tick(time.time())

    with Receiver() as receiver:
        for reason in ("speed", "abandonment", "person_down", "dwell"):
            add_webhook(site, reason, f"{receiver.url}/{reason}", reasons=reason, notices=EVENTS)
        with running_store(site) as (service, _):
            for step in (("speed", 2.0), ("abandonment", 3.0), ("person_down", 2.0)):
                service.call(partial(see, *step))
            eventually(lambda: len(receiver.taken("event.closed")) == 3, "the event ends")
    later = [("updated", "person_down"), ("closed", "person_down")]
    assert heard(receiver, "speed") == [("raised", "speed"), *later]
    assert heard(receiver, "abandonment") == [("raised", "abandonment"), *later]
    assert heard(receiver, "person_down") == [("raised", "person_down"), later[1]]
    assert heard(receiver, "dwell") == []


def test_only_the_event_that_nobody_acknowledges_escalates_also_over_a_restart(site, state):
    with Receiver() as receiver:
        add_webhook(site, "manager", receiver.url, escalate_after_s=600)
        with running_store(site) as (service, store):
            for scene in ("yard", "plaza"):
                open_event(service, scene)()
            assert store.acknowledge_all("ann", time.time(), "yard") == 1
            assert store.targets()[0].waiting == 0
        assert not receiver.requests
        with closing(Database(state)) as database, database.writing() as connection:
            assert connection.execute("UPDATE outbox SET made_s = made_s - 600").rowcount == 2
        with running_store(site):
            eventually(receiver.taken, "the escalation")
    (notice,) = receiver.taken()
    assert (notice["type"], notice["escalated_after_s"]) == ("event.raised", 600)
    assert notice["title"] == "Not acknowledged for 10 min: plaza: Unusually fast movement"
    with closing(Database(state)) as database, database.reading() as connection:
        assert delivery.stored_notices(connection) == {}


def test_a_blind_scene_escalates_unless_it_is_acknowledged(site, monkeypatch):
    for module in (gaps, gap_monitor):
        monkeypatch.setattr(module, "STARTING_S", 0)
    monkeypatch.setattr(gap_monitor, "LASTING_S", 2)
    with Receiver() as receiver:
        add_webhook(site, "manager", receiver.url, escalate_after_s=3)
        with running_store(site) as (service, store):
            eventually(lambda: len(store.blind_alarms()) == 2, "both are blind")
            store.acknowledge_blind("yard", "ann")
            eventually(receiver.taken, "the escalation")
            eventually(lambda: not service.observers[0].notifier.undelivered_scenes(), "the rest")
    assert [(n["type"], n["scene"]) for n in receiver.taken()] == [("scene.blind", "plaza")]


@pytest.mark.parametrize(("age_s", "due_s"), [(0, 300), (200, 100), (-86_400, 300)])
def test_an_escalation_is_due_after_its_time_even_if_the_clock_was_set_back(tmp_path, age_s, due_s):
    notice = notices.of_event(notices.Sender("main", ""), made_up_event("plaza", time.time()))
    notice = replace(notices.escalated(notice, 300), made_s=time.time() - age_s)
    with closing(Database(tmp_path)) as database, closing(DatabaseWriter(database)) as writer:
        box = delivery.Outbox("manager", writer)
        box.add([notice])
        assert (box.next(time.monotonic() + due_s - 20), box.oldest()) == (None, None)
        assert box.next(time.monotonic() + due_s + 1) == notice
