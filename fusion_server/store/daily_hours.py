"""Hours of the day in a time zone, as a condition in SQL."""

import bisect
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from common.errors import InputError

_DAY_S = 86_400
_FIRST_S = 1_577_836_800
"""The start of 2020. Earlier instants get the offset that held then."""


@dataclass(frozen=True, slots=True)
class DailyHours:
    """The same hours of every day, by a zone's wall clock. They may run over midnight."""

    from_s: int
    until_s: int
    """Both count from midnight. If they are equal, they stand for the whole day."""
    time_zone: str

    @classmethod
    def between(cls, first: time | None, until: time | None, time_zone: str | None) -> "DailyHours":
        """A time that is not given is midnight."""
        try:
            zone = ZoneInfo(time_zone or "")
        except (KeyError, ValueError, OSError):
            raise InputError(
                "Times of day need a `time_zone`, like Europe/Berlin or UTC."
            ) from None
        from_s, until_s = (
            t.hour * 3600 + t.minute * 60 + t.second if t else 0 for t in (first, until)
        )
        return cls(from_s, until_s, zone.key)

    def condition(self, column: str) -> str:
        first_s, changes = _offsets(
            self.time_zone, int(datetime.now(UTC).timestamp() // _DAY_S) + 2
        )
        cases = "".join(f"WHEN {column} >= {at_s} THEN {s} " for at_s, s in reversed(changes))
        offset = f"CASE {cases}ELSE {first_s} END" if changes else str(first_s)
        length_s = (self.until_s - self.from_s) % _DAY_S or _DAY_S
        return f"(CAST({column} AS INTEGER) + {offset} - {self.from_s:d}) % {_DAY_S} < {length_s:d}"


@lru_cache(maxsize=16)
def _offsets(time_zone: str, last_day: int) -> tuple[int, list[tuple[int, int]]]:
    """The zone's first offset from UTC, and each instant at which it changed, with the new one."""
    zone = ZoneInfo(time_zone)

    def offset_s(time_s: int) -> int:
        return int(
            (datetime.fromtimestamp(time_s, zone).utcoffset() or timedelta()).total_seconds()
        )

    def change_s(day_s: int) -> int:
        day = range(day_s, day_s + _DAY_S + 1)
        return day[bisect.bisect_left(day, True, key=lambda s: offset_s(s) != offset_s(day_s))]

    changes = []
    first_s = before_s = offset_s(_FIRST_S)
    for day_s in range(_FIRST_S, last_day * _DAY_S, _DAY_S):
        if (after_s := offset_s(day_s + _DAY_S)) != before_s:
            changes.append((change_s(day_s), after_s))
            before_s = after_s
    return first_s, changes
