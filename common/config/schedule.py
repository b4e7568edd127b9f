"""Periods of the week, and a scene's arming schedule. They follow the wall clock of a time zone."""

import bisect
import itertools
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from common.settings import Settings

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_GROUPS = {"daily": range(7), "weekdays": range(5), "weekend": (5, 6), "weekends": (5, 6)}
_DAY_MIN = 24 * 60
_WEEK_MIN = 7 * _DAY_MIN
_HOURS = re.compile(r"(\d\d?)[:.](\d\d)-(\d\d?)[:.](\d\d)")
_FORM = "Write a period as days and 24-hour times, like `mon-fri 18:00-07:00` or `sat,sun`"


@dataclass(frozen=True, slots=True)
class Period:
    """One period of a weekly schedule."""

    days: tuple[int, ...]
    """The days on which it starts; Monday is 0."""
    start_min: int = 0
    end_min: int = _DAY_MIN
    """Minutes after midnight. An end before the start lies on the next day."""

    @classmethod
    def parse(cls, text: str) -> "Period":
        """Raises ValueError."""
        joined = re.sub(r" ?[-–—] ?| to ", "-", " ".join(text.lower().split()))
        words = joined.replace(",", " ").replace(";", " ").split()
        if not words or len(text) > 200:
            raise ValueError(_FORM)
        hours = _HOURS.fullmatch(words[-1])
        named = words[:-1] if hours else words
        days = tuple(sorted({day for word in named or ["daily"] for day in _days(word)}))
        if not hours:
            return cls(days)
        start_min, end_min = _minutes(*hours.group(1, 2)), _minutes(*hours.group(3, 4))
        if start_min == _DAY_MIN:
            raise ValueError("a period cannot start at 24:00. Start it at 00:00 of the next day")
        if start_min == end_min:
            raise ValueError(
                f"{words[-1]} could mean no time or a whole day. For whole days, name only the days"
            )
        return cls(days, start_min, end_min or _DAY_MIN)

    def __str__(self) -> str:
        start, end = (f"{m // 60:02}:{m % 60:02}" for m in (self.start_min, self.end_min))
        return f"{','.join(DAYS[day][:3] for day in self.days)} {start}-{end}"


def _known_zone(name: str) -> str:
    zone = zone_named(name)
    if zone is None:
        raise ValueError("this is no time zone. Name one like Europe/Berlin or UTC")
    return zone


def _readable(periods: tuple[str, ...]) -> tuple[str, ...]:
    # Without quotes, YAML reads `[sat,sun 22:00-06:00]` as all of Saturday, and Sunday night.
    for text, following in itertools.pairwise(periods):
        if re.fullmatch(r"[a-zA-Z-]+", text) and re.search(r"[a-zA-Z].*\d", following):
            raise ValueError(
                f'it is unclear whether "{text}" is a whole day or belongs to the next period. '
                f'Write "{text} 00:00-24:00", or join the days with spaces'
            )
    for text in periods:
        Period.parse(text)
    return periods


TimeZone = Annotated[str, AfterValidator(_known_zone)]
Periods = Annotated[
    tuple[str, ...],
    Field(min_length=1, max_length=100),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(_readable),
]


def covers(periods: tuple[str, ...], local: datetime) -> bool:
    """Whether a time of the wall clock lies in one of these periods."""
    return bool(_week(periods)[_minute_of_week(local)])


def is_always(periods: tuple[str, ...]) -> bool:
    return 0 not in _week(periods)


def zone_named(name: str) -> str | None:
    """A time zone's proper name, however it is typed. None if there is no such zone."""
    return _zones().get(name.strip().lower().replace(" ", "_"))


class ScheduleConfig(Settings):
    """A scene's weekly arming schedule."""

    time_zone: TimeZone
    """The zone whose wall clock the periods follow, such as `Europe/Berlin`. It may be left out
    if the scene has one."""

    armed: Periods
    """When events notify: periods such as `mon-fri 18:00-07:00` (into the next morning) and
    `sat,sun` (whole days). At other times events are only stored."""

    @property
    def periods(self) -> tuple[Period, ...]:
        return tuple(map(Period.parse, self.armed))

    def is_armed(self, time_s: float) -> bool:
        return covers(self.armed, self._local(time_s))

    def next_change_s(self, time_s: float) -> float | None:
        """When the scene is next armed or disarmed; None if it is always armed."""
        week, armed = _week(self.armed), self.is_armed(time_s)
        if 0 not in week:
            return None
        at_s = int(time_s // 60) * 60
        while self.is_armed(at_s) == armed:
            minute = _minute_of_week(self._local(at_s))
            at_s = self._until_clocks_change(at_s, week.index(not armed, minute) - minute)
        return float(at_s)

    def _until_clocks_change(self, from_s: int, minutes: int) -> int:
        """So many minutes on, or the instant before that at which the clocks are changed."""
        offset = self._local(from_s).utcoffset()
        instants_s = range(from_s, from_s + 60 * minutes, 60)
        if self._local(instants_s[-1]).utcoffset() == offset:
            return instants_s.stop
        return instants_s[
            bisect.bisect_left(instants_s, True, key=lambda s: self._local(s).utcoffset() != offset)
        ]

    def _local(self, time_s: float) -> datetime:
        return datetime.fromtimestamp(time_s, ZoneInfo(self.time_zone))


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}


@lru_cache(maxsize=1024)
def _week(armed: tuple[str, ...]) -> bytes:
    """1 for each armed minute from Monday 00:00. It holds two weeks, so a search need not wrap."""
    week = bytearray(_WEEK_MIN)
    for period in map(Period.parse, armed):
        length = (period.end_min - period.start_min) % _DAY_MIN or _DAY_MIN
        for day in period.days:
            start = day * _DAY_MIN + period.start_min
            inside = min(length, _WEEK_MIN - start)
            week[start : start + inside] = b"\1" * inside
            week[: length - inside] = b"\1" * (length - inside)
    return bytes(week * 2)


def _minute_of_week(local: datetime) -> int:
    return local.weekday() * _DAY_MIN + local.hour * 60 + local.minute


def _days(word: str) -> list[int]:
    if word in _GROUPS:
        return list(_GROUPS[word])
    ends = [
        next((n for n, day in enumerate(DAYS) if len(name) > 1 and day.startswith(name)), -1)
        for name in word.split("-")
    ]
    if -1 in ends or len(ends) > 2:
        raise ValueError(f'cannot read "{word}". {_FORM}')
    return [(ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1)]


def _minutes(hour: str, minute: str) -> int:
    minutes = int(hour) * 60 + int(minute)
    if int(minute) > 59 or minutes > _DAY_MIN:
        raise ValueError(f"{hour}:{minute} is no time of day. Times run from 00:00 to 24:00")
    return minutes
