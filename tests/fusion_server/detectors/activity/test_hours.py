"""The learned week, closed hours and the sensitivity, through the scoring pipeline."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import pytest

from common.config.site import SceneConfig
from common.features.recipe import Recipe
from fusion_server.detectors.activity.model import train_week
from fusion_server.domain.frames import Cause, FrameScore
from fusion_server.domain.reports import TrainingSummary
from fusion_server.scoring.pipeline import ScoringPipeline
from tests.support.hours import at, events_of, footage, reasons_of

RECIPES = {"north": Recipe()}


def week_of(*takes):
    return train_week(takes, RECIPES)


@cache
def office():
    """Monday to Wednesday: empty at 03:00, a cleaner at 05:30, and four people at 14:00."""
    hours = {"03:00": 0, "05:30": 1, "14:00": 4}
    return week_of(*(footage(at(d, h), 200, n) for d in range(3) for h, n in hours.items()))


def configured(models=(), **settings):
    scene = SceneConfig.model_validate({"cameras": {"north": "a", "south": "b"}, **settings})
    pipeline = ScoringPipeline(models)
    pipeline.hours.configure(scene.closed, scene.sensitivity)
    return pipeline


@pytest.mark.parametrize(
    ("day", "clock", "people", "expected"),
    [
        (3, "14:00", 4, []),
        (3, "03:00", 1, ["activity"]),
        (3, "03:55", 4, ["activity"]),
        (5, "03:00", 1, ["activity"]),
        (3, "03:00", 0, []),
        (3, "14:00", 0, []),
        (3, "05:05", 1, []),
        (3, "05:30", 12, ["activity"]),
        (3, "09:00", 12, []),
    ],
)
def test_the_same_people_raise_only_where_the_hour_is_known_to_be_quieter(
    day, clock, people, expected
):
    assert reasons_of(ScoringPipeline([office()]), footage(at(day, clock), 20, people)) == expected


def test_an_intruder_is_raised_within_seconds_and_placed():
    (event,) = events_of(ScoringPipeline([office()]), frames := list(footage(at(3, "03:00"), 5, 1)))
    assert event.raised_s - frames[0].time_s <= 2
    _, top, _, bottom = event.causes[0].region
    assert 5 / 8 <= top < bottom <= 7 / 8


@pytest.mark.parametrize(("days", "seconds"), [(2, 600), (3, 150)])
def test_an_hour_needs_ten_minutes_from_three_days(days, seconds):
    assert week_of(*(footage(at(day, "03:00"), seconds) for day in range(days))) is None


def test_a_busy_road_does_not_hide_an_empty_yard():
    week = week_of(*(footage(at(day, "03:00"), 600, 2, top=0) for day in range(3)))
    assert not reasons_of(ScoringPipeline([week]), footage(at(3, "03:00"), 20, 2, top=0))
    assert reasons_of(ScoringPipeline([week]), footage(at(3, "03:00"), 20, 2, top=6))


def test_weekends_are_told_from_weekdays_and_a_holiday_lowers_nothing():
    people = {0: 4, 1: 4, 2: 0, 5: 0, 6: 0, 12: 0}
    week = week_of(*(footage(at(day, "14:00"), 200, n) for day, n in people.items()))
    for day, expected in ((16, []), (19, ["activity"])):
        assert reasons_of(ScoringPipeline([week]), footage(at(day, "14:00"), 20, 4)) == expected


def test_a_new_cleaner_who_comes_and_goes_is_raised_three_times_and_a_crowd_again():
    def visit(minute, people):
        start = at(3, "03:00") + timedelta(minutes=minute)
        return [*footage(start, 20, people), *footage(start + timedelta(seconds=20), 40)]

    pipeline = ScoringPipeline([office()])
    assert len(events_of(pipeline, *(visit(minute, 1) for minute in range(30)))) == 3
    assert len(events_of(pipeline, visit(30, 12))) == 1


YARD = [[0, 0.6], [1, 0.6], [1, 1], [0, 1]]


@pytest.mark.parametrize(
    ("closed", "clock", "top", "view", "expected"),
    [
        ("mon-fri 19:00-06:00", "03:00", 0, "north", ["closed"]),
        (["mon-fri 19:00-06:00", "sat,sun"], "06:00", 0, "north", []),
        ({"periods": "daily", "zones": {"north": YARD}}, "03:00", 5, "north", ["closed"]),
        ({"periods": "daily", "zones": {"north": [YARD]}}, "03:00", 2, "north", []),
        ({"periods": "daily", "zones": {"north": [YARD]}}, "03:00", 5, "south", []),
    ],
)
def test_closed_hours_raise_with_no_model(closed, clock, top, view, expected):
    pipeline = configured(closed=closed, sensitivity=-5)
    assert reasons_of(pipeline, footage(at(1, clock), 20, 1, top, view)) == expected


def test_a_view_that_only_closed_hours_judge_does_not_count_as_scored():
    scored = configured(closed="daily").add(list(footage(at(1, "03:00"), 5, 1)))[-1]
    assert scored.score > 1
    assert not scored.frame_scores[0].view_scores


class Steady:
    """A model that gives every frame one score."""

    detector, summary = "crowd", TrainingSummary(1, 1, 100.0, 100.0, 864.0)

    def __init__(self, value):
        self._score = FrameScore(
            0, "crowd", value, {"north": value}, (Cause("north", "speed", (0, 0, 1, 1)),)
        )

    def scorer(self):
        return self

    def score(self, frames):
        return [replace(self._score, time_s=frame.time_s) for frame in frames]


def test_the_sensitivity_of_the_period_moves_the_threshold():
    sensitivity = {"level": -2, "during": {"periods": "22:00-06:00", "level": 3}}
    for score, clock, raised in (
        (1.2, "14:00", 0),
        (1.4, "14:00", 1),
        (0.7, "23:00", 1),
        (0.6, "23:00", 0),
    ):
        pipeline = configured([Steady(score)], sensitivity=sensitivity)
        assert len(events_of(pipeline, footage(at(0, clock), 3))) == raised


def test_running_at_night_has_both_causes():
    (event,) = events_of(ScoringPipeline([Steady(4), office()]), footage(at(3, "03:00"), 9, 1))
    assert [cause.reason for cause in event.causes] == ["speed", "activity"]
