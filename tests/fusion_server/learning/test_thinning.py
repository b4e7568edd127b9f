import random
from dataclasses import replace

import pytest

from fusion_server.learning.event_spans import Spans
from fusion_server.learning.segment import Segment
from fusion_server.learning.segment_store import Quota, thin

HOUR_S, DAY_S = 3600.0, 86_400.0
STEP_S = 300.0


def segment(number, **changes):
    start_s = number * STEP_S
    plain = Segment(
        number, start_s, start_s + STEP_S, STEP_S, STEP_S, 20.0, 0.01, 0.3, "s", (), False, 1000
    )
    return replace(plain, **changes)


def thinned(segments, room, marked=(), changed_at=0):
    kept, written = [], 0
    for new in segments:
        kept = thin([*kept, new], room, Spans(marked), changed_at)
        written += kept[-1].number == new.number
    return kept, written


@pytest.fixture(scope="module")
def week():
    """Empty nights with a rare walker, and days whose scores and crowds vary."""
    chance = random.Random(1)
    segments = []
    for number in range(round(7 * DAY_S / STEP_S)):
        if number * STEP_S % DAY_S >= 6 * HOUR_S:
            segments.append(segment(number, peak=chance.random(), activity=chance.random()))
        elif number % 50:
            segments.append(segment(number, moving_s=0.0, activity=0.0, peak=0.0))
        else:
            segments.append(segment(number, activity=0.001, peak=0.01))
    return segments, *thinned(segments, Quota(1e9, 14 * DAY_S, segments=200))


def test_weights_add_up_to_the_still_and_the_moving_footage(week):
    segments, kept, _ = week
    assert len(kept) == 200
    for moving in (True, False):
        recorded_s = sum(s.seconds for s in segments if bool(s.moving_s) == moving)
        assert sum(s.stands_for_s for s in kept if bool(s.moving_s) == moving) == recorded_s


def test_every_quarter_of_every_day_keeps_its_highest_score_and_its_biggest_crowd(week):
    segments, kept, _ = week
    for quarter in range(28):
        own = [s for s in segments if s.start_s // (6 * HOUR_S) == quarter and s.moving_s]
        assert max(own, key=lambda s: s.activity) in kept
        assert max(own, key=lambda s: s.peak) in kept


def test_the_sample_is_even_over_the_week(week):
    _, kept, _ = week
    for day in range(7):
        own_s = sum(s.stands_for_s for s in kept if s.moving_s and s.start_s // DAY_S == day)
        assert own_s == pytest.approx(18 * HOUR_S, rel=0.15)


def test_most_segments_are_never_written(week):
    segments, _, written = week
    assert written < len(segments) / 2


def test_large_segments_are_bounded_by_bytes():
    kept, _ = thinned((segment(n, size_bytes=70_000) for n in range(60)), Quota(1e6, DAY_S))
    assert len(kept) == 14


def test_a_storm_of_events_pushes_out_neither_a_lone_event_nor_the_latest():
    lone = {10, 11, 12, 150}
    segments = [segment(n, eventful=n in lone or n >= 300) for n in range(700)]
    kept, _ = thinned(segments, Quota(1e9, 14 * DAY_S, segments=100))
    assert {s.number for s in kept} >= lone | set(range(696, 700))


def test_old_footage_is_forgotten_but_for_marked_events():
    segments = [segment(n, eventful=n in (3, 6)) for n in range(400)]
    marked = [(3.2 * STEP_S, 3.3 * STEP_S)]
    kept, _ = thinned(segments, Quota(1e9, DAY_S, segments=100), marked)
    assert kept[0].number == 3
    assert kept[1].start_s > 400 * STEP_S - 1.05 * DAY_S


def test_a_leap_of_the_clock_erases_nothing():
    later = segment(5, start_s=900 * DAY_S, end_s=900 * DAY_S + STEP_S)
    segments = [*map(segment, range(5)), later]
    assert thin(segments, Quota(1e9, DAY_S), Spans()) == segments


def test_a_changed_view_gets_room_in_a_full_record():
    segments = [segment(n, peak=0.3 if n < 600 else 0.0) for n in range(615)]
    kept, _ = thinned(segments, Quota(1e9, 14 * DAY_S, segments=100), changed_at=600)
    assert sum(s.number >= 600 for s in kept) == 15
