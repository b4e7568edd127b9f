import pytest

from common.errors import InputError
from fusion_server.models.model_file import save_model
from fusion_server.models.store import ModelStore, entry_for
from tests.support.faults import full_disk
from tests.support.scripted import model_of


def add(model_store, now_s=0.0, live=True):
    entry = entry_for(model_of("a"), model_store.next_version(), "scheduled", now_s)
    save_model(model_of("a"), model_store.folder / "new")
    model_store.add(entry, model_store.folder / "new", live=live)


def live_versions(folder):
    return [live.version for live in ModelStore(folder).live()]


def test_a_damaged_live_model_falls_back_to_the_one_that_was_live_before(tmp_path):
    model_store = ModelStore(tmp_path)
    for live in (True, True, False, True):
        add(model_store, live=live)
    model_store.path(4).write_bytes(model_store.path(4).read_bytes()[:-40])
    assert live_versions(tmp_path) == [2]
    model_store.path(2).unlink()
    assert live_versions(tmp_path) == [1]
    model_store.path(1).write_bytes(b"")
    assert live_versions(tmp_path) == []


def test_a_model_that_could_not_be_read_for_a_while_is_not_lost(tmp_path):
    add(ModelStore(tmp_path))
    model_store = ModelStore(tmp_path)
    model_store.path(1).rename(tmp_path / "away")
    assert not model_store.live()
    add(model_store, live=False)
    (tmp_path / "away").rename(model_store.path(1))
    assert live_versions(tmp_path) == [1]


def test_a_damaged_index_loses_no_model(tmp_path, caplog):
    model_store = ModelStore(tmp_path)
    add(model_store)
    add(model_store)
    for index in model_store.folder.glob("index*.json"):
        index.write_text("{")
    assert live_versions(tmp_path) == [2]
    caplog.clear()
    assert live_versions(tmp_path) == [2]
    assert not caplog.records
    add(ModelStore(tmp_path))
    assert list(ModelStore(tmp_path).entries) == [1, 2, 3]


def test_a_supplied_model_stays_held_when_the_index_is_damaged(tmp_path, caplog):
    ModelStore(tmp_path).supply(model_of("a"))
    add(ModelStore(tmp_path), live=False)
    entries = ModelStore(tmp_path).entries
    assert entries[1].held
    (tmp_path / "models" / "index.json").write_text("{")
    with full_disk():
        assert live_versions(tmp_path) == [1]
    ModelStore(tmp_path).live()
    caplog.clear()
    assert ModelStore(tmp_path).entries == entries
    assert not caplog.records


def test_an_index_of_a_later_release_is_refused(tmp_path):
    add(ModelStore(tmp_path))
    (tmp_path / "models" / "index.json").write_text('{"version": 2}')
    with pytest.raises(InputError, match="newer viewfuse"):
        ModelStore(tmp_path)


def test_the_same_supplied_model_is_stored_once_and_needs_no_room_again(tmp_path):
    ModelStore(tmp_path).supply(model_of("a"))
    with full_disk():
        ModelStore(tmp_path).supply(model_of("a"))
    add(ModelStore(tmp_path))
    ModelStore(tmp_path).supply(model_of("a"))
    assert live_versions(tmp_path) == [1]
    assert list(ModelStore(tmp_path).entries) == [1, 2]


def test_a_roll_back_that_cannot_be_stored_changes_nothing(tmp_path):
    model_store = ModelStore(tmp_path)
    add(model_store)
    add(model_store)
    with full_disk(), pytest.raises(OSError, match="too large"):
        model_store.make_live(1, 0.0, "ada")
    assert [model_store.live_entry("crowd").version] == live_versions(tmp_path) == [2]


def test_pruning_keeps_the_newest_a_week_of_days_and_the_supplied_one(tmp_path):
    model_store = ModelStore(tmp_path)
    model_store.supply(model_of("a"))
    today_s = model_store.entries[1].created_s // 86_400 * 86_400
    for day in range(1, 11):
        for hour in range(4):
            add(model_store, today_s + day * 86_400 + hour * 3600)
    assert list(model_store.entries) == [1, 17, 21, 25, 29, 33, *range(34, 42)]
    assert sorted(model_store.folder.glob("*.model")) == [
        model_store.path(v) for v in model_store.entries
    ]


def test_candidates_never_push_out_the_live_model(tmp_path):
    model_store = ModelStore(tmp_path)
    for number in range(15):
        add(model_store, live=number < 2)
    assert live_versions(tmp_path) == [2]
    assert 1 in model_store.entries
