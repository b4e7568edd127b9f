import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from common.config.file import editing
from common.errors import InputError
from fusion_server.domain.frames import Cause
from fusion_server.store import audit, event_table
from fusion_server.store.database import Database
from fusion_server.store.records import EventFilter, Evidence, Mark, NotFoundError, Stamp
from tests.support.stored import made_up_event, running_store, store_events

NOW_S = time.time()
CLIP = Evidence("north", "clip", "ready", NOW_S - 105, NOW_S - 92, 300_000)
EVENTS = {
    "old": made_up_event("plaza", NOW_S - 400, mark=Mark("real", "ann", NOW_S), peak=3.0),
    "quiet": made_up_event("yard", NOW_S - 300, quiet="snoozed", kept=Stamp("ann", NOW_S)),
    "seen": made_up_event("plaza", NOW_S - 200, acknowledged=Stamp("bo", NOW_S)),
    "new": made_up_event(
        "plaza",
        NOW_S - 100,
        detectors=("crowd", "behaviour"),
        causes=(Cause("north", "chase", (0, 0, 1, 1), (((0.1, 0.2), (0.3, 0.4)),)),),
        evidence=(CLIP, Evidence("east", "clip", "missing", note="Its edge is not connected.")),
    ),
}
NEW = EVENTS["new"].id


@pytest.fixture
def store(site, state):
    store_events(state, EVENTS.values())
    with running_store(site) as (_, store):
        yield store


def names(events):
    return " ".join(name for event in events for name in EVENTS if EVENTS[name].id == event.id)


def test_events_come_back_as_they_were_stored(store):
    assert list(store.export()) == list(EVENTS.values())[::-1]


def test_filters_choose_events(store):
    for wanted, expected in [
        (EventFilter(scene="plaza"), "new seen old"),
        (EventFilter(scene="plaza' OR 1 --"), ""),
        (EventFilter(since_s=NOW_S - 300, until_s=NOW_S - 100), "seen quiet"),
        (EventFilter(verdict="real"), "old"),
        (EventFilter(verdict="false"), ""),
        (EventFilter(verdict="marked"), "old"),
        (EventFilter(verdict="unmarked", scene="plaza"), "new seen"),
        (EventFilter(detector="behaviour"), "new"),
        (EventFilter(min_peak=2), "old"),
        (EventFilter(acknowledged=False, quiet=False), "new old"),
        (EventFilter(kept=True), "quiet"),
    ]:
        assert names(store.events(wanted).events) == expected
        assert store.count(wanted) == len(expected.split())
    assert names(store.events_between("plaza", NOW_S - 398, NOW_S - 200.1)) == "old seen"


def test_pages_miss_and_repeat_nothing_among_events_of_one_instant(site, state):
    events = [made_up_event("plaza", NOW_S - number // 7 / 3) for number in range(450)]
    store_events(state, events)
    with running_store(site) as (_, store):
        assert sorted(e.id for e in store.export()) == sorted(e.id for e in events)
        assert store.events(limit=450).next is None
        with pytest.raises(InputError, match="no cursor"):
            store.events(cursor="nan_x")


def test_the_work_for_a_page_does_not_grow_with_the_events_stored(state):
    store_events(state, [made_up_event(f"s{n % 20}", NOW_S - 60 * n) for n in range(3000)])
    deep = f"{NOW_S - 60 * 2500}_x"
    with closing(Database(state)) as database, database.reading() as connection:
        steps = []
        connection.set_progress_handler(lambda: steps.append(1), 1)
        for wanted in [EventFilter(), EventFilter("s3"), EventFilter(verdict="false", kept=True)]:
            for cursor in (None, deep):
                steps.clear()
                event_table.page(connection, wanted, cursor, 10)
                assert 0 < len(steps) < 1000


def test_a_mark_acknowledges_can_be_undone_and_is_audited(store):
    heard, revision = [], store.revision
    store.on_mark.append(lambda event: heard.append(event.verdict))
    marked = store.mark(NEW, "false", "ann")
    assert (marked.mark.who, marked.acknowledged.who) == ("ann", "ann")
    assert store.revision > revision
    assert names(store.marked_events("plaza")) == "old new"
    assert store.mark(NEW, None, "bo").mark is None
    assert heard == ["false", None]
    trail = [(entry.who, entry.action, entry.scene) for entry in store.audit_trail(event=NEW)]
    assert trail == [("bo", "unmarked", "plaza"), ("ann", "marked false", "plaza")]


def test_a_drill_is_a_mark_of_its_own(store):
    store.mark(NEW, "drill", "ann")
    assert names(store.events(EventFilter(verdict="drill")).events) == "new"
    assert names(store.events(EventFilter(verdict="real")).events) == "old"


def test_notes_stay_text_are_bounded_and_none_is_lost_between_threads(store):
    texts = [f"<b>'); DROP TABLE events; -- 門 {number}" for number in range(49)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: store.add_note(NEW, text, "ann"), texts))
    notes = store.add_note(NEW, "half \ud83d", "ann").notes
    assert sorted(note.text for note in notes) == sorted([*texts, "half ?"])
    for text in ("one too many", " ", "x" * 2001):
        with pytest.raises(InputError, match="note"):
            store.add_note(NEW, text, "ann")
    assert len(store.audit_trail()) == 50


def test_alarms_stand_until_they_are_acknowledged(store):
    assert (store.alarms(1).count, names(store.alarms(1).newest)) == (2, "new")
    assert store.acknowledge_all("bo", until_s=NOW_S - 150) == 1
    assert names(store.alarms().newest) == "new"
    store.acknowledge(NEW, "ann")
    assert store.acknowledge(NEW, "bo").acknowledged.who == "ann"
    assert store.alarms().count == 0


def test_keeping_is_refused_when_it_would_crowd_out_new_events(site, state):
    with editing(site.config_path) as document:
        document["storage"] = {"max_gb": 0.0011}
    events = [made_up_event("plaza", NOW_S - n, evidence=(CLIP,)) for n in (10, 20, 30)]
    store_events(state, events)
    with running_store(site) as (_, store):
        assert all(store.keep(event.id, True, "ann").kept for event in events[:2])
        with pytest.raises(InputError, match="max_gb"):
            store.keep(events[2].id, True, "ann")
        assert store.keep(events[0].id, False, "ann").kept is None


def test_what_does_not_exist_is_not_found(store):
    assert store.evidence_path(store.event(NEW), "north", "clip").stat().st_size == CLIP.size
    with pytest.raises(NotFoundError, match="edge is not connected"):
        store.evidence_path(store.event(NEW), "east", "clip")
    for ask in [
        lambda: store.evidence_path(store.event(NEW), "../../../lock", "clip"),
        lambda: store.event("\ud800"),
        lambda: store.trace("nothing"),
        lambda: store.mark("nothing", "real", "ann"),
        lambda: store.snooze("nowhere", 60, "ann"),
        lambda: store.live_picture("plaza", "west"),
        lambda: store.test_target("nobody", "ann"),
    ]:
        with pytest.raises(NotFoundError):
            ask()


def test_a_snooze_is_bounded_survives_a_restart_and_runs_out(site):
    with running_store(site) as (_, store):
        for seconds in (0, 86_401, float("nan")):
            with pytest.raises(InputError, match="24 hours"):
                store.snooze("plaza", seconds, "ann")
        until_s = store.snooze("plaza", 600, "ann").snooze.until_s
        store.snooze("yard", 0.001, "ann")
    with running_store(site) as (_, store):
        assert store.quiet_state("plaza").snooze.until_s == until_s
        assert {n: s.reason for n, s in store.quiet_states().items()} == {
            "plaza": "snoozed",
            "yard": None,
        }
        store.end_snooze("plaza", "bo")
    with running_store(site) as (_, store):
        assert store.quiet_state("plaza").reason is None


def test_a_command_adds_to_the_trail_of_a_running_server(store, state):
    store.audit("ann", "logged in")
    audit.record(state, "command line", "added user", detail="bo")
    newest, earlier = store.audit_trail()
    assert (newest.detail, earlier.action) == ("bo", "logged in")
    assert store.audit_trail(before=newest.number) == [earlier]


def test_a_database_from_a_newer_release_is_refused_untouched(site, state):
    store_events(state, [])
    with closing(sqlite3.connect(state / "events.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (state / "events.sqlite").read_bytes()
    with pytest.raises(InputError, match="newer viewfuse"), running_store(site):
        pass
    assert (state / "events.sqlite").read_bytes() == before


def test_a_damaged_database_is_set_aside_and_the_server_goes_on(site, state):
    state.mkdir(parents=True)
    (state / "events.sqlite").write_bytes(b"rubbish" * 1000)
    with running_store(site) as (_, store):
        assert "damaged" in store.storage().fault
        assert store.count() == 0
    assert [path.read_bytes() for path in state.glob("*.damaged-*")] == [b"rubbish" * 1000]
    assert (state / "events.sqlite").stat().st_mode & 0o777 == 0o600
