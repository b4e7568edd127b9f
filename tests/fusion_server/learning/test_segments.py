import json
from types import SimpleNamespace

import numpy as np
import pytest

from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.motion import MOTION_SIZE, PEAKS
from common.features.recipe import Recipe
from fusion_server.domain.events import Event
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning.event_spans import Spans
from fusion_server.learning.recorder import SegmentRecorder
from fusion_server.learning.segment_store import Quota, SegmentStore
from fusion_server.scoring.pipeline import ScoredFrame
from tests.support.faults import full_disk

RECIPES = {"a": Recipe(), "b": Recipe()}
QUOTA = Quota(1e9, 86_400)


def frames(start_s, seconds):
    """View b runs at half the rate of view a, which also has behaviour tables."""
    random, slow = np.random.default_rng(0), None
    for number in range(seconds * 2):
        time_s = start_s + number / 2
        first, second = random.random((2, MOTION_SIZE)).astype(np.float16)
        tables = {"words": random.random((number % 3, 4)).astype(np.float16)}
        slow = slow if number % 2 else Descriptor(time_s, second, after_cut=not number)
        yield FusedFrame(time_s, {"a": Descriptor(time_s, first, tables=tables), "b": slow})


def record_into(record, some, recipes=RECIPES, quota=QUOTA, events=()):
    recorder = SegmentRecorder("plaza")
    for frame in some:
        closed = tuple(event for event in events if event.end_s == frame.time_s)
        active = next((e for e in events if e.start_s <= frame.time_s < e.end_s), None)
        for footage in recorder.add([ScoredFrame(frame, (), closed)], recipes, active):
            record.add(footage, quota)
    for footage in recorder.flush():
        record.add(footage, quota)
    return record


def plain(frame):
    return frame.time_s, {
        view: (
            d.time_s,
            d.after_cut,
            d.motion.tolist(),
            d.tables and {name: (t.shape, t.tolist()) for name, t in d.tables.items()},
        )
        for view, d in frame.views.items()
    }


def times_s(record):
    return [frame.time_s for frame in record.reader("crowd", RECIPES).frames()]


def test_a_reopened_record_gives_back_the_very_frames(tmp_path):
    record_into(SegmentStore(tmp_path), frames(1000, 400))
    again = SegmentStore(tmp_path)
    assert list(map(plain, again.reader("crowd", RECIPES).frames())) == list(
        map(plain, frames(1000, 400))
    )
    assert again.recorded_s == 399.5


def test_the_folder_stays_within_its_quota(tmp_path):
    record = record_into(SegmentStore(tmp_path), frames(1000, 1200), quota=Quota(400_000, 86_400))
    assert 300_000 < sum(p.stat().st_size for p in tmp_path.glob("*.segment")) < 410_000
    assert sum(take.weight * len([*take.frames()]) / 2 for take in takes_of(record)) == (
        pytest.approx(1200, rel=0.02)
    )


def takes_of(record, left_out=()):
    return record.reader("crowd", RECIPES).takes(Spans(left_out), Spans())


def test_takes_hold_all_but_what_is_left_out(tmp_path):
    record = record_into(SegmentStore(tmp_path), frames(1000, 300))
    taken_s = [f.time_s for t in takes_of(record, [(1100.1, 1150.1)]) for f in t.frames()]
    assert sorted(taken_s) == [t for t in times_s(record) if not 1100.1 < t < 1150.1]


def test_a_new_mask_is_applied_to_the_footage_of_its_view(tmp_path):
    left_half = {"masks": (((0, 0), (0.5, 0), (0.5, 1), (0, 1)),)}
    masked = RECIPES | {"a": RECIPES["a"].model_copy(update=left_half)}
    record = record_into(SegmentStore(tmp_path), frames(1000, 40))
    for read, made in zip(record.reader("crowd", masked).frames(), frames(1000, 40), strict=True):
        cells, before = (f.views["a"].motion[PEAKS].reshape(2, 8, 12) for f in (read, made))
        assert not cells[..., :6].any()
        assert (cells[..., 6:] == before[..., 6:]).all()
        rows = made.views["a"].tables["words"].astype(float).tolist()
        shown = [row for row in rows if row[0] + row[2] >= 1]
        assert read.views["a"].tables["words"].tolist() == shown
        assert (read.views["b"].motion == made.views["b"].motion).all()


def test_a_new_aim_outdates_its_view_alone(tmp_path):
    turned = RECIPES | {"b": Recipe(aim=1)}
    record = record_into(SegmentStore(tmp_path), frames(1000, 40))
    record_into(record, frames(1040, 20), turned)
    views = [set(frame.views) for frame in record.reader("crowd", turned).frames()]
    assert views == [{"a"}] * 80 + [{"a", "b"}] * 40


def test_the_segment_that_leads_up_to_an_event_counts_as_part_of_it(tmp_path):
    cut_s = record_into(SegmentStore(tmp_path / "first"), frames(1000, 120)).segments[2].start_s
    event = Event(cut_s + 2, cut_s + 2.5, cut_s + 4, 2.0, cut_s + 3, (), ("crowd",))
    record_into(SegmentStore(tmp_path), frames(1000, 120), events=[event])
    again = SegmentStore(tmp_path)
    assert [s.number for s in again.segments if s.eventful] == [2, 3]
    assert [event.span() for event in again.events] == [(cut_s + 2, cut_s + 4)]


def test_a_clock_that_is_set_back_loses_no_footage(tmp_path):
    record = record_into(SegmentStore(tmp_path), [*frames(1000, 60), *frames(1030, 60)])
    assert sum(len([*take.frames()]) for take in takes_of(record)) == 240


def test_a_damaged_segment_costs_itself_alone(tmp_path):
    record = record_into(SegmentStore(tmp_path), frames(1000, 120))
    before_s, lost = times_s(record), record.segments[1]
    path = tmp_path / "000000002.segment"
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    left_s = [t for t in before_s if not lost.start_s <= t <= lost.end_s]
    assert times_s(record) == times_s(SegmentStore(tmp_path)) == left_s


@pytest.mark.parametrize("damage", [b"", b"\0" * 99, b"[]", b'{"version": 1, "segments": 3}'])
def test_a_damaged_catalogue_is_rebuilt(tmp_path, damage):
    before_s = times_s(record_into(SegmentStore(tmp_path), frames(1000, 400)))
    (tmp_path / "catalogue.json").write_bytes(damage)
    assert times_s(SegmentStore(tmp_path)) == before_s


def test_a_record_of_a_later_release_is_left_alone(tmp_path):
    (tmp_path / "catalogue.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(InputError, match="newer viewfuse"):
        SegmentStore(tmp_path)


def test_a_full_disk_costs_only_the_footage_that_comes_meanwhile(tmp_path):
    record = record_into(SegmentStore(tmp_path), frames(1000, 60))
    with full_disk():
        record_into(record, frames(1060, 400))
    assert "cannot be written" in record.fault
    record_into(record, frames(1460, 60))
    assert not record.fault
    expected_s = [f.time_s for f in (*frames(1000, 60), *frames(1460, 60))]
    assert times_s(record) == times_s(SegmentStore(tmp_path)) == expected_s
    assert not list(tmp_path.glob(".*"))


def test_a_fault_ends_with_the_next_segment_even_if_that_is_dropped(tmp_path):
    record = SegmentStore(tmp_path)
    with full_disk():
        record.save()
    assert record.fault
    record_into(record, frames(1000, 10), quota=Quota(1, 86_400))
    assert not record.fault
    assert not list(tmp_path.glob("*.segment"))


def test_on_a_nearly_full_disk_the_record_neither_grows_nor_dwindles(tmp_path, monkeypatch):
    quota = Quota(1e6, 86_400)
    record = record_into(SegmentStore(tmp_path), frames(1000, 600), quota=quota)
    before = record.size_bytes
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=1e6, total=1e12))
    for number in range(60):
        record_into(record, frames(2000 + 60 * number, 20 + number % 25), quota=quota)
    assert 0.85 * before < record.size_bytes <= before


def test_files_that_a_training_reads_outlast_thinning(tmp_path):
    record = record_into(SegmentStore(tmp_path), frames(1000, 120))
    reader = record.reader("crowd", RECIPES)
    record.pin(reader.segments)
    record_into(record, frames(1120, 120), quota=Quota(1e9, 60))
    assert len([*reader.frames()]) == 240
    record.pin(())
    assert not [*reader.frames()]


def test_an_erased_event_leaves_no_frame_on_the_disk_and_no_place_in_the_regression_set(tmp_path):
    event = Event(100.0, 100.5, 104.0, 3.0, 102.0, (), ("crowd",), closed=True)
    record = record_into(SegmentStore(tmp_path), frames(0, 200), events=[event])
    assert [each.start_s for each in record.events] == [100.0]
    record.erase(100.0, 104.0)
    again = SegmentStore(tmp_path)
    assert not again.events
    assert len(list(tmp_path.glob("*.segment"))) == len(again.segments) >= 4
    assert not [s for s in again.segments if s.end_s >= 95 and s.start_s <= 109]
