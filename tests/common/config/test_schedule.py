import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.config.file import read_config
from common.config.schedule import Period, ScheduleConfig
from common.errors import InputError

DOCS = Path(__file__).parents[3] / "docs"


def berlin(*armed):
    return ScheduleConfig(time_zone="Europe/Berlin", armed=armed)


def at(text):
    return datetime.fromisoformat(text).timestamp()


def config_with(tmp_path, text):
    scene = "scenes:\n  yard:\n    cameras: {north: a.mp4}\n"
    (tmp_path / "viewfuse.yml").write_text(scene + text)
    return read_config(tmp_path / "viewfuse.yml")


@pytest.mark.parametrize(
    ("time", "armed"),
    [
        ("2026-01-05T03:00+01:00", False),
        ("2026-01-05T17:59:59+01:00", False),
        ("2026-01-05T18:00+01:00", True),
        ("2026-01-06T00:00+01:00", True),
        ("2026-01-10T06:59:59+01:00", True),
        ("2026-01-10T07:00+01:00", False),
        ("2026-01-10T18:00+01:00", False),
        ("2026-07-06T18:00+02:00", True),
        ("2026-07-06T17:59+02:00", False),
    ],
)
def test_a_night_belongs_to_the_day_on_which_it_starts(time, armed):
    assert berlin("mon-fri 18:00-07:00").is_armed(at(time)) is armed


def test_sunday_night_runs_into_monday():
    assert berlin("sun 22:00-06:00").is_armed(at("2026-01-05T05:59+01:00"))


@pytest.mark.parametrize(
    ("period", "now", "change"),
    [
        ("sat 22:00-06:00", "2026-03-28T22:00+01:00", "2026-03-29T06:00+02:00"),
        ("sat 22:00-06:00", "2026-10-24T22:00+02:00", "2026-10-25T06:00+01:00"),
        ("sun 02:30-05:00", "2026-03-28T12:00+01:00", "2026-03-29T03:00+02:00"),
        ("sun 02:10-02:50", "2026-03-28T12:00+01:00", "2026-04-05T02:10+02:00"),
        ("sat 22:00-02:30", "2026-10-25T02:40+02:00", "2026-10-25T02:00+01:00"),
    ],
)
def test_periods_follow_the_wall_clock_when_it_is_changed(period, now, change):
    assert berlin(period).next_change_s(at(now)) == at(change)


@given(
    st.sampled_from([("Europe/Berlin", "2026-10-24"), ("Australia/Lord_Howe", "2026-10-03")]),
    st.integers(0, 86_400),
    st.integers(0, 1439),
    st.integers(1, 1439),
)
def test_the_next_change_is_the_first_minute_that_differs(place, later_s, start, length):
    zone, day = place
    period = Period(tuple(range(7)), start, (start + length) % 1440)
    schedule = ScheduleConfig(time_zone=zone, armed=[str(period)])

    def armed(time_s):
        clock = datetime.fromtimestamp(time_s, ZoneInfo(zone))
        return (clock.hour * 60 + clock.minute - start) % 1440 < length

    now_s = int(at(f"{day}T00:00Z")) + later_s
    minutes_s = range(now_s // 60 * 60, now_s + 3 * 86_400, 60)
    assert schedule.next_change_s(now_s) == next(s for s in minutes_s if armed(s) != armed(now_s))


def test_a_schedule_that_is_always_armed_never_changes():
    assert berlin("weekdays", "weekend").next_change_s(0) is None


@pytest.mark.parametrize(
    ("text", "period"),
    [
        ("Mon – Fri  18:00 – 7:00", Period((0, 1, 2, 3, 4), 1080, 420)),
        ("Monday to Friday 18.00 to 07.00", Period((0, 1, 2, 3, 4), 1080, 420)),
        ("Sat, Sun", Period((5, 6))),
        ("fri-mon 20:00-00:00", Period((0, 4, 5, 6), 1200, 1440)),
        ("22:00-06:00", Period(tuple(range(7)), 1320, 360)),
    ],
)
def test_periods_are_read_as_people_type_them(text, period):
    assert Period.parse(text) == period == Period.parse(str(period))


@pytest.mark.parametrize(
    ("zone", "armed", "complaint"),
    [
        ("Berlin", "daily", "no time zone"),
        ("../../x", "daily", "no time zone"),
        ("utc", "mon 6pm-7am", 'cannot read "6pm-7am"'),
        ("utc", "mon 08:00-08:00", "no time or a whole day"),
        ("utc", "mon 08:00-25:00", "no time of day"),
        ("utc", "[sat,sun 22:00-06:00]", 'whether "sat" is a whole day'),
        ("utc", "[mon-wed,fri 22:00-06:00]", 'whether "mon-wed" is a whole day'),
        ("utc", "[]", "at least 1"),
    ],
)
def test_a_doubtful_schedule_is_refused_with_its_line(tmp_path, zone, armed, complaint):
    with pytest.raises(InputError, match=rf"line [56].*{complaint}"):
        config_with(tmp_path, f"    schedule:\n      time_zone: {zone}\n      armed: {armed}\n")


def test_the_documented_schedule_arms_every_night_and_the_weekend(tmp_path):
    example = re.search(r"yard:\n(.*?)```", (DOCS / "how-to/events.md").read_text(), re.DOTALL)[1]
    schedule = config_with(tmp_path, example).scene("yard").schedule
    assert schedule.next_change_s(at("2026-01-09T18:00+01:00")) == at("2026-01-12T07:00+01:00")
