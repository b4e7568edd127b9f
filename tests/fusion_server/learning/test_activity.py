"""Learning the week on a live scene: what teaches it, and what never does."""

from dataclasses import replace
from datetime import timedelta

import pytest

from common.config.site import SceneConfig
from fusion_server.detectors.activity.scorer import HoursScorer
from fusion_server.learning.activity import FILE, ActivityLearner
from fusion_server.learning.event_spans import EventSpan
from fusion_server.scoring.pipeline import ScoringPipeline
from tests.support.hours import at, events_of, footage, seconds_of


class Nights:
    """A scene that is empty at 03:00 from Monday to Wednesday. It restarts after every visit."""

    def __init__(self, folder, visitors=(0, 0, 0)):
        self.folder, self.marks = folder, []
        self.configure()
        for day, people in enumerate(visitors):
            assert not self.visit(day, people, seconds=200)

    def configure(self, time_zone="UTC", **camera):
        cameras = {"north": {"source": "a", **camera}}
        self.config = SceneConfig(cameras=cameras, time_zone=time_zone)

    def update(self, now, rows=None):
        return ActivityLearner(self.folder).update(
            rows or {}, self.marks, self.config, seconds_of(now)
        )

    def visit(self, day, people=1, seconds=30, verdict=None, clock="03:00"):
        start = at(day, clock)
        pipeline = ScoringPipeline(hours=HoursScorer(records=True))
        pipeline.hours.use(self.update(start))
        before = footage(start, 20)
        during = footage(start + timedelta(seconds=20), seconds, people)
        after = footage(start + timedelta(seconds=20 + seconds), 20)
        events = events_of(pipeline, before, during, after)
        self.marks += [EventSpan(event.start_s, event.end_s, verdict) for event in events]
        self.update(start, pipeline.hours.drain(final=True))
        return bool(events)


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


@pytest.mark.parametrize("verdict", [None, "real", "drill"])
def test_an_intruder_raises_on_the_fourth_night_and_on_every_one_after(nights, verdict):
    assert all(nights.visit(day, verdict=verdict) for day in range(3, 12))


def test_one_mark_of_false_teaches_the_hour_until_it_is_undone(nights):
    assert nights.visit(3, verdict="false")
    assert "north" in nights.update(at(4, "00:00"))
    marks, nights.marks = nights.marks, [replace(each, mark=None) for each in nights.marks]
    assert nights.visit(4)
    nights.marks = marks
    assert not nights.visit(7)
    assert nights.visit(8, people=12)


@pytest.mark.parametrize(("verdict", "expected"), [(None, False), ("real", True)])
def test_a_long_daily_visit_is_learned_on_its_third_day_unless_it_is_real(
    nights, verdict, expected
):
    assert all(nights.visit(day, seconds=620, verdict=verdict) for day in (7, 8, 9))
    nights.marks = []  # The events are deleted, and their marks stay.
    assert nights.visit(10) == expected


@pytest.mark.parametrize(("visitors", "expected"), [((0, 1, 0), True), ((1, 0, 1), False)])
def test_one_visit_in_the_first_nights_is_no_habit(tmp_path, visitors, expected):
    assert Nights(tmp_path, visitors).visit(3) == expected


def test_visits_of_the_first_nights_that_are_marked_real_teach_nothing(tmp_path):
    nights = Nights(tmp_path, (1, 0, 1, 0, 0))
    starts_s = [seconds_of(at(day, "03:01")) for day in (0, 2)]
    nights.marks = [EventSpan(start_s, start_s + 5, "real") for start_s in starts_s]
    assert nights.visit(7)


def test_the_week_follows_a_corrected_time_zone_and_a_new_aim_forgets_it(nights):
    nights.configure(time_zone="Asia/Tokyo")
    assert nights.update(at(3, "00:00"))["north"].judged_hours == [12]
    nights.configure(time_zone="Asia/Tokyo", aim=1)
    assert not nights.update(at(3, "00:00"))["north"].judged_hours


def test_what_keeps_the_old_time_raises_nothing_in_the_week_after_the_clocks_change(nights):
    nights.configure(time_zone="Europe/London")
    for day in (21, 22, 23):
        nights.visit(day, people=0, seconds=200, clock="06:00")
        nights.visit(day, clock="05:00")
    assert nights.visit(24, clock="06:00")
    assert not nights.visit(28, clock="06:00")


def test_a_long_holiday_keeps_the_busy_days_and_the_table_stays_small(nights):
    for day in range(3, 90):
        nights.visit(day, people=4 * (day < 8), seconds=60 * (day < 8), clock="14:00")
    assert 14 in nights.update(at(91, "00:00"))["north"].judged_hours
    assert not nights.visit(91, people=4, clock="14:00")
    assert (nights.folder / FILE).stat().st_size < 5000


def test_a_damaged_table_is_set_aside(nights):
    (nights.folder / FILE).write_bytes(b"PK damaged")
    assert not nights.update(at(3, "00:00"))["north"].judged_hours
    assert (nights.folder / "activity.unreadable").exists()
