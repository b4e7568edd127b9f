"""What is usual in one view at each half hour of the week, from a table of what was seen.

The usual level of a region is the highest that was seen within half an hour either way, on days of
the same kind. So a quiet holiday lowers nothing, and a cleaner may come a little early.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane
from fusion_server.detectors.activity.movers import LEAST_LEVEL, REGIONS

SLOT_S = 1800
DAY_SLOTS = 48

ROW = np.dtype(
    [
        ("slot", "<i4"),
        ("seconds", "<f4"),
        ("levels", "<f2", (REGIONS,)),
        ("start_s", "<f8"),
        ("end_s", "<f8"),
        ("kind", "u1"),
    ]
)
"""A stretch of one view within one half hour, with the highest level of each region in it."""
Rows = NDArray[Any]
ORDINARY, UNUSUAL, RAISED = 0, 1, 2
"""A row's kind: nothing stood out; more moved than is usual; an event was open."""

DAYS_NEEDED = 3
SECONDS_NEEDED = 600.0
_LOST_SHARE = 0.05  # of a recording, to its first frames and its seams
_LEAST_DAY_S = 20.0
_MANY_DAYS = 8
"""With this many days, the busiest one counts only for its own day of the week."""

_MARGIN = 2.0
_OTHER_KIND_MARGIN = 3.0
"""For a kind of day that is still judged by the other kind."""
_STRAY = 0.5
"""After half an hour of footage, this share of a picture's movers may turn up anywhere in it."""
_LEAST_STRAY = 0.05

UNJUDGED = np.full(REGIONS, 1e9, np.float32)


def slot_at(local: datetime) -> int:
    """Half hours of the wall clock, counted from a Monday."""
    return (local.toordinal() - 1) * DAY_SLOTS + local.hour * 2 + local.minute // 30


@dataclass(frozen=True, slots=True)
class UsualWeek:
    """One view's week, in half hours from Monday 00:00."""

    limits: Plane
    """The level of each region at which `activity` is raised, shape (336, REGIONS)."""
    usual: Plane
    """The usual level of the whole picture. NaN where the hour is not judged yet."""
    days: NDArray[np.int16]
    """How many days each half hour is judged from, or has been seen on."""

    @property
    def judged_hours(self) -> list[int]:
        """The hours of the day that are judged on some day of the week."""
        judged = ~np.isnan(self.usual).reshape(7, DAY_SLOTS // 2, 2).all(axis=(0, 2))
        return [int(hour) for hour in np.flatnonzero(judged)]


def learn_week(
    rows: Rows, *, confirmed: Rows | None = None, recurring: Rows | None = None, reach: int = 1
) -> UsualWeek:
    """Every one of `rows` is normal. `reach` is how many half hours either way count.

    What is `confirmed` counts however rare it is, and what is `recurring` if it is on three days.
    """
    confirmed, recurring = (rows[:0] if each is None else each for each in (confirmed, recurring))
    days = np.unique(np.concatenate([rows, confirmed, recurring])["slot"] // DAY_SLOTS)
    seen, sure, again = (_by_day(each, days, reach) for each in (rows, confirmed, recurring))
    seconds = np.zeros((len(days), DAY_SLOTS // 2))
    for each in (rows, recurring):
        day, slot = np.divmod(each["slot"], DAY_SLOTS)
        np.add.at(seconds, (np.searchsorted(days, day), slot // 2), each["seconds"])
    seconds = seconds.repeat(2, axis=1)

    limits = np.tile(UNJUDGED, (7, DAY_SLOTS, 1))
    usual = np.full((7, DAY_SLOTS), np.nan, np.float32)
    counts = np.tile((seconds >= _LEAST_DAY_S).sum(axis=0, dtype=np.int16), (7, 1))
    for weekday in range(7):
        same = days % 7 == weekday
        own = np.maximum(_highest(seen[same]), _highest(again[same], DAYS_NEEDED))
        kind = (days % 7 >= 5) == (weekday >= 5)
        # Later groups are closer, and overrule. Saturdays and Sundays often differ.
        groups = [(np.ones(len(days), np.bool_), _OTHER_KIND_MARGIN), (kind, _MARGIN)]
        for group, margin in groups + [(same, _MARGIN)] * (weekday >= 5):
            count, total_s = (
                (seconds[group] >= _LEAST_DAY_S).sum(axis=0),
                seconds[group].sum(axis=0),
            )
            judged = (count >= DAYS_NEEDED) & (total_s >= (1 - _LOST_SHARE) * SECONDS_NEEDED)
            levels = np.where(
                (count >= _MANY_DAYS)[:, None], _highest(seen[group], 2), _highest(seen[group])
            )
            others = own, _highest(sure[group]), _highest(again[group], DAYS_NEEDED)
            levels = np.maximum.reduce([levels, *others])[judged]
            stray = np.clip(_STRAY * np.sqrt(SLOT_S / total_s[judged]), _LEAST_STRAY, _STRAY)
            anywhere = stray[:, None] * levels[:, -1:]
            limits[weekday, judged] = margin * levels + anywhere + LEAST_LEVEL
            usual[weekday, judged], counts[weekday, judged] = levels[:, -1], count[judged]
    return UsualWeek(limits.reshape(-1, REGIONS), usual.ravel(), counts.ravel())


def merged(tables: Iterable[Rows]) -> Rows:
    """Ordinary rows, as one for each half hour."""
    rows = np.concatenate([np.zeros(0, ROW), *tables])
    rows = rows[np.argsort(rows["slot"], kind="stable")]
    firsts = np.unique(rows["slot"], return_index=True)[1]
    found = rows[firsts]
    if len(found):
        found["seconds"] = np.add.reduceat(rows["seconds"], firsts)
        found["levels"] = np.maximum.reduceat(rows["levels"].astype(np.float32), firsts)
        found["end_s"] = np.maximum.reduceat(rows["end_s"], firsts)
    return found


def _by_day(rows: Rows, days: NDArray[Any], reach: int) -> Plane:
    """The highest levels near each half hour of each day, shape (days, DAY_SLOTS, REGIONS)."""
    if not len(rows):
        return np.zeros((len(days), DAY_SLOTS, REGIONS), np.float32)
    rows = merged([rows])
    wanted = days[:, None] * DAY_SLOTS + np.arange(-reach, DAY_SLOTS + reach)
    places = np.minimum(np.searchsorted(rows["slot"], wanted), len(rows) - 1)
    levels = rows["levels"].astype(np.float32)[places] * (rows["slot"][places] == wanted)[..., None]
    return np.asarray(np.max([levels[:, n : n + DAY_SLOTS] for n in range(2 * reach + 1)], axis=0))


def _highest(levels: Plane, rank: int = 1) -> Plane:
    """Over the days: the highest level, or the second or third highest."""
    if len(levels) < rank or not levels.any():
        return np.zeros(levels.shape[1:], np.float32)
    return np.asarray(levels.max(axis=0) if rank == 1 else np.sort(levels, axis=0)[-rank])
