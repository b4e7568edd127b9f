import shutil
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from common.config.site import SceneStorageConfig, StorageConfig
from fusion_server.store import audit, event_table, moments
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.maintenance import Retention
from fusion_server.store.records import Evidence, Mark, Stamp
from tests.support.history import made_up_moment, store_moments
from tests.support.stored import made_up_event, store_events

NOW_S = 4_000_000_000.0
KEPT = Stamp("ann", NOW_S)
REAL, FALSE = Mark("real", "ann", NOW_S), Mark("false", "ann", NOW_S)
CLIP = Evidence("north", "clip", "ready", size=400_000)


def aged(days, scene="plaza", **changes):
    return made_up_event(scene, NOW_S - days * 86_400, **{"evidence": (CLIP,), **changes})


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path)) as database:
        yield database


@pytest.fixture
def retention(tmp_path, database):
    return Retention(database, EvidenceFiles(tmp_path))


def sweep(retention, day=0, **settings):
    while retention.sweep(StorageConfig(**settings), NOW_S + day * 86_400):
        pass


def fates(database, events):
    """Each event's clip's state, checked against the disk, or None if the event is gone."""
    with database.reading() as connection:
        stored = [event_table.one(connection, event.id) for event in events]
    states = [event and event.evidence[0].state for event in stored]
    files = EvidenceFiles(database.path.parent)
    assert [files.path(e.id, CLIP).exists() for e in events] == [s == "ready" for s in states]
    return states


def test_clips_and_then_events_go_with_age_unless_kept(tmp_path, database, retention):
    events = [aged(29), aged(31), aged(401), aged(900, kept=KEPT)]
    store_events(tmp_path, events)
    audit.record(tmp_path, "ann", "logged in")
    sweep(retention)
    assert fates(database, events) == ["ready", "expired", None, "ready"]
    with database.reading() as connection:
        assert connection.execute("SELECT count(*) FROM traces").fetchone()[0] == 3
        assert connection.execute("SELECT count(*) FROM audit").fetchone()[0] == 0
    assert len(list((tmp_path / "evidence").iterdir())) == 2


@pytest.mark.parametrize("leap_days", [4, 31, 3650])
def test_a_clock_set_forward_ages_nothing_and_ageing_goes_on_under_it(
    tmp_path, database, retention, leap_days
):
    events = [aged(1), aged(28.5), aged(399, evidence=(replace(CLIP, state="expired"),))]
    store_events(tmp_path, events)
    sweep(retention)
    restarted = Retention(database, EvidenceFiles(tmp_path))
    sweep(restarted, leap_days)
    assert fates(database, events) == ["ready", "ready", "expired"]
    sweep(restarted, leap_days + 2)
    assert fates(database, events) == ["ready", "expired", None]


@pytest.mark.parametrize("wrong_day", [3650, -40_000])
def test_a_wrong_clock_that_is_put_right_leaves_no_trace(tmp_path, database, retention, wrong_day):
    events = [aged(27), aged(29)]
    store_events(tmp_path, events)
    for day in (*range(-30, 1, 2), wrong_day, wrong_day + 0.5, 0.5):
        sweep(retention, day)
    assert fates(database, events) == ["ready", "ready"]
    sweep(retention, 2)
    assert fates(database, events) == ["ready", "expired"]


def test_a_server_that_is_off_at_weekends_deletes_on_time(tmp_path, database, retention):
    events = [aged(0), aged(-2)]
    store_events(tmp_path, events)
    for day in (day for day in range(32) if day % 7 < 5):
        sweep(retention, day)
    assert fates(database, events) == ["expired", "ready"]


def test_the_oldest_clips_make_room_and_no_more_than_needed(tmp_path, database, retention):
    events = [aged(1), aged(2), aged(3), aged(4, settled=False), aged(5, kept=KEPT)]
    store_events(tmp_path, events)
    sweep(retention, max_gb=0.0018)
    assert fates(database, events) == ["ready", "ready", "expired", "ready", "ready"]
    retention.make_room(StorageConfig(max_gb=0.0018), 400_000)
    assert fates(database, events) == ["ready", "expired", "expired", "ready", "ready"]
    assert retention.used_bytes <= 1_800_000


def test_a_database_over_the_limit_loses_its_oldest_events_and_shrinks(
    tmp_path, database, retention
):
    events = [aged(number / 100, evidence=()) for number in range(1000)]
    store_events(tmp_path, events)
    sweep(retention, max_gb=0.001)
    with database.reading() as connection:
        left = event_table.select(connection, "ORDER BY raised_s DESC")
    database.close()
    assert len(left) > 200
    assert left == events[: len(left)]
    assert database.path.stat().st_size <= 1_000_000


def test_kept_clips_over_a_lowered_limit_cost_no_event(tmp_path, database, retention):
    events = [aged(1), *(aged(days, kept=KEPT) for days in (2, 3, 4))]
    store_events(tmp_path, events)
    sweep(retention, max_gb=0.001)
    assert fates(database, events) == ["expired", "ready", "ready", "ready"]


def test_on_a_nearly_full_disk_a_new_clip_displaces_one_old_one(
    tmp_path, database, retention, monkeypatch
):
    events = [aged(1), aged(2), aged(3)]
    store_events(tmp_path, events)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    sweep(retention)
    retention.make_room(StorageConfig(), 300_000)
    assert fates(database, events) == ["ready", "ready", "expired"]


def test_files_without_an_event_go_with_age_but_not_those_of_a_lost_database(tmp_path, retention):
    paths = [EvidenceFiles(tmp_path).path(aged(days).id, CLIP) for days in (2, 40, 60)]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.touch()
    sweep(retention)
    assert all(path.exists() for path in paths)
    store_events(tmp_path, [aged(50)])
    sweep(retention)
    assert [path.exists() for path in paths] == [True, False, True]


def test_on_a_nearly_full_disk_small_files_use_up_what_one_deletion_freed(
    tmp_path, database, retention, monkeypatch
):
    events = [aged(days) for days in range(1, 11)]
    store_events(tmp_path, events)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000_000))
    sweep(retention)
    for _ in range(3):
        # A picture, a better picture, an early clip, and the growth to the whole clip.
        for size in (20_000, -1000, 181_000, 200_000):
            retention.make_room(StorageConfig(), size)
    assert fates(database, events) == ["ready"] * 7 + ["expired"] * 3


def test_the_clip_of_a_real_event_lasts_as_long_as_the_event(tmp_path, database, retention):
    events = [aged(31, mark=FALSE), aged(399, mark=REAL), aged(401, mark=REAL)]
    store_events(tmp_path, events)
    sweep(retention)
    assert fates(database, events) == ["expired", "ready", None]


def test_false_clips_make_room_first_and_real_ones_only_when_they_fill_the_store(
    tmp_path, database, retention, monkeypatch
):
    events = [aged(1, mark=FALSE), aged(2), *(aged(days, mark=REAL) for days in (3, 4, 5))]
    store_events(tmp_path, events)
    sweep(retention, max_gb=0.0019)
    assert fates(database, events) == ["expired", "ready", "ready", "ready", "ready"]
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=100_000_000))
    retention.make_room(StorageConfig(), 5_000_000)
    assert fates(database, events) == ["expired", "expired", "ready", "ready", "ready"]
    sweep(retention, max_gb=0.001)
    assert fates(database, events) == ["expired", "expired", "ready", "ready", "expired"]


def test_a_scene_may_keep_its_events_for_less_or_more_than_the_site(tmp_path, database, retention):
    scenes = {
        "ward": SceneStorageConfig(evidence_days=2, event_days=10),
        "vault": SceneStorageConfig(evidence_days=90),
        "plaza": SceneStorageConfig(),
    }
    events = [aged(days, scene=scene) for scene in (*scenes, "removed") for days in (1, 5, 50)]
    store_events(tmp_path, events)
    store_moments(tmp_path, [made_up_moment(scene, NOW_S - 20 * 86_400, 0.9) for scene in scenes])
    # Ages count only the time in which the server ran.
    with database.writing() as connection:
        connection.execute("INSERT INTO runs VALUES (?, ?)", (NOW_S - 100 * 86_400, NOW_S))
    while retention.sweep(StorageConfig(), NOW_S, scenes):
        pass
    assert fates(database, events) == [
        *("ready", "expired", None),
        *("ready", "ready", "ready"),
        *("ready", "ready", "expired") * 2,
    ]
    with database.reading() as connection:
        assert sorted(moments.scenes(connection)) == ["plaza", "vault"]
