"""A range of a recording's frames."""

import bisect
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

from common.config.sources import Bound
from common.errors import InputError

SAME_INSTANT_S = 0.0015
"""Containers keep times to the millisecond."""


def cut_frames(
    path: Path, count: int, first: Bound, last: Bound | None, time_of: Callable[[int], float]
) -> range:
    """The positions `first` to `last` among `count` frames. A last frame is included."""

    def position(time: timedelta) -> int:
        return bisect.bisect_left(range(count), time.total_seconds() - SAME_INSTANT_S, key=time_of)

    start = position(first) if isinstance(first, timedelta) else first
    stop = position(last) if isinstance(last, timedelta) else count if last is None else last + 1
    if 0 <= start < stop <= count:
        return range(start, stop)
    if isinstance(first, timedelta) or isinstance(last, timedelta):
        raise empty_cut(path, time_of(count - 1))
    raise InputError(
        f"{path} has frames 0 to {count - 1}, so it cannot be cut to "
        f"{first}-{'' if last is None else last}.\n"
        "Frames are counted from 0, and both ends are included."
    )


def empty_cut(path: Path, duration_s: float) -> InputError:
    return InputError(
        f"{path} lasts {timedelta(seconds=round(duration_s))}, and has no frames in that cut.\n"
        "Times count from the recording's start, as M:SS or H:MM:SS. They are not times of day."
    )
