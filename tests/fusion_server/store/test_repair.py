"""A damaged or vanished events database, and errors in the store's own code."""

import sqlite3
import threading
import time
from contextlib import closing
from functools import partial

import httpx
import pytest
from prometheus_client import CollectorRegistry

from common.runtime.worker import Worker, worker_faults
from fusion_server.control.web import listen, serving
from fusion_server.events.evidence import Transfers
from fusion_server.metrics.endpoints import metrics_app
from fusion_server.notify import notices
from fusion_server.store.database import Database
from fusion_server.store.records import Evidence
from fusion_server.store.writer import DatabaseWriter, PendingWrite, PostCommitQueue
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.stored import made_up_event, raise_event, running_store, store_events

CLIP = Evidence("north", "clip", "ready", size=10)


def earlier(count, **changes):
    return [made_up_event("plaza", time.time() - 9000 + n, **changes) for n in range(count)]


def on_disk(state, query="SELECT count(*) FROM events"):
    with closing(sqlite3.connect(state / "events.sqlite")) as connection:
        return connection.execute(query).fetchone()[0]


def delete_all(path):
    for each in path.parent.glob("events.sqlite*"):
        each.unlink()


def replace(path):
    path.rename(path.with_name("moved"))
    path.write_text("someone else's file")


@pytest.mark.parametrize("mishap", [lambda path: path.unlink(), delete_all, replace])
def test_a_database_that_vanishes_while_running_is_rebuilt_whole(site, state, mishap):
    store_events(state, earlier(3))
    with running_store(site) as (service, store):
        raise_event(service, "plaza")
        eventually(lambda: store.count() == 4, "it is stored")
        mishap(state / "events.sqlite")
        raise_event(service, "yard")
        eventually(lambda: "rebuilt with the 4 events" in store.storage().fault, "the fault")
        eventually(lambda: store.count() == 5, "what waited is stored")
    assert on_disk(state) == 5
    assert on_disk(state, "PRAGMA integrity_check") == "ok"
    aside = [path.read_text() for path in state.glob("events.sqlite.replaced-*[0-9]")]
    assert aside == ["someone else's file"] * (mishap is replace)


@pytest.mark.parametrize("mishap", [lambda path: path.write_bytes(b""), delete_all])
def test_an_empty_or_missing_database_beside_evidence_is_a_fault(site, state, mishap):
    store_events(state, earlier(3, evidence=(CLIP,)))
    mishap(state / "events.sqlite")
    with running_store(site) as (service, store):
        assert "estore a backup" in store.storage().fault
        raise_event(service, "plaza")
        eventually(lambda: store.count() == 1, "new events are stored")
    assert len(list(state.glob("evidence/*/*/north.mp4"))) == 3


def test_a_torn_page_is_found_at_the_start_and_costs_only_the_events_near_it(site, state):
    events = earlier(300)
    store_events(state, events)
    path = state / "events.sqlite"
    data = bytearray(path.read_bytes())
    page = data.index(f"{events[150].id}plaza".encode()) // 4096 * 4096
    data[page : page + 4096] = b"\xa5" * 4096
    path.write_bytes(data)
    with running_store(site) as (_, store):
        eventually(lambda: "rebuilt" in store.storage().fault, "the repair")
        left = list(store.export())
        assert store.trace(events[-1].id).scores
    assert 260 <= len(left) < 300
    assert all(event in events for event in left)
    assert [aside.read_bytes() for aside in state.glob("*.damaged-*[0-9]")] == [data]


@pytest.mark.parametrize("change", ["events SET causes = '[{'", "traces SET points = x'00'"])
def test_a_row_that_does_not_decode_does_not_stop_the_start(site, state, change):
    store_events(state, earlier(3, closed=False, settled=False))
    with closing(sqlite3.connect(state / "events.sqlite")) as connection, connection:
        connection.execute(f"UPDATE {change} WHERE rowid = 2")
    with running_store(site) as (_, store):
        assert "rebuilt with the 2 events" in store.storage().fault


def test_an_event_whose_notice_cannot_be_made_stops_neither_a_start_nor_later_notices(
    site, state, monkeypatch
):
    of_event = notices.of_event

    def fragile(sender, event):
        return 1 / 0 if event.scene == "plaza" else of_event(sender, event)

    monkeypatch.setattr(notices, "of_event", fragile)
    store_events(state, earlier(1, closed=False, settled=False))
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, _):
            with pytest.raises(ZeroDivisionError):
                raise_event(service, "plaza")
            raise_event(service, "yard")
            eventually(lambda: receiver.taken("event.closed"), "the later notice")
            eventually(lambda: service.status().scenes[0].events == 1, "the metrics")
            assert "ZeroDivisionError" in service.status().faults["workers"]


def test_an_error_in_periodic_work_stops_neither_scoring_nor_notices(site, monkeypatch):
    monkeypatch.setattr(Transfers, "expire", lambda *_: 1 / 0)
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with running_store(site) as (service, _):
            eventually(lambda: "ZeroDivision" in service.status().faults["workers"], "the fault")
            raise_event(service, "yard")
            eventually(lambda: receiver.taken("event.closed"), "the notice")


def test_a_failing_announcement_or_change_stops_no_other(tmp_path):
    def half_done(connection):
        connection.execute("INSERT INTO runs VALUES (1, 1)")
        connection.execute("SELECT nothing FROM runs")

    changes = [
        PendingWrite("a", 1, half_done),
        PendingWrite("a", 2, lambda _: {}["missing"]),
        PendingWrite(
            "a", 3, lambda connection: connection.execute("INSERT INTO runs VALUES (2, 2)")
        ),
    ]
    told = []
    with (
        closing(Database(tmp_path)) as database,
        closing(DatabaseWriter(database)) as writer,
        closing(PostCommitQueue(writer)) as post_commit,
    ):
        post_commit.store_then(changes, [lambda: 1 / 0, lambda: told.append("first")])
        post_commit.store_then([], [lambda: told.append("second")])
        eventually(lambda: len(told) == 2 and not writer.unwritten, "the others")
        assert (told, writer.lost) == (["first", "second"], 2)
        assert "announcing events" in worker_faults()
        assert "the events database" in worker_faults()
    assert on_disk(tmp_path, "SELECT group_concat(from_s) FROM runs") == "2.0"


def test_the_health_check_fails_while_a_worker_hangs():
    release = threading.Event()
    worker = Worker("a slow job", lambda: (worker.beat(), release.wait()), timeout_s=0)
    app = metrics_app(CollectorRegistry(), lambda: None)
    with listen("metrics", "127.0.0.1", 0) as listener, serving(app, listener):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/healthz"
        health = partial(httpx.get, url, timeout=60, verify=False, trust_env=False)
        worker.start()
        try:
            eventually(lambda: health().status_code == 503, "it is unhealthy")
            assert "a slow job" in health().text
        finally:
            release.set()
            worker.finish(30)
        assert health().status_code == 200
