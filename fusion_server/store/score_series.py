"""A scene's scores, activity and coverage over years, in files of a fixed layout.

Each resolution is a series of points, cut into files of equal length. A point's place in its file
follows from its time, and a point of zeros says that nothing was seen. Each resolution keeps a
fixed number of files, so the folder is bounded whatever the clock does.
"""

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.errors import StorageError
from common.runtime.files import replace_text

FORMAT_VERSION = 1
KEPT_FILES = {1: 5, 10: 7, 60: 4, 600: 3, 3600: 2}
"""By a point's length in seconds. That is at least 2, 30, 90, 600 and 1800 days."""
FILE_POINTS = 43_200

POINT = np.dtype(
    [
        ("peak", "<f2"),
        ("activity", "<f2"),
        ("seen_s", "<u2"),
        ("scored_s", "<u2"),
        ("complete_s", "<u2"),
        ("snoozed_s", "<u2"),
        ("disarmed_s", "<u2"),
        ("near_misses", "<u2"),
    ]
)
_COUNTS = ("seen_s", "scored_s", "complete_s", "snoozed_s", "disarmed_s", "near_misses")
_BUCKETS_S = (
    1,
    2,
    5,
    10,
    20,
    30,
    60,
    120,
    300,
    600,
    1200,
    1800,
    *(3600 * n for n in (1, 2, 6, 12)),
)
_HIGHEST = 60_000.0
_ARRIVAL_S = 8.0


class Second(NamedTuple):
    """What is known of one second of a scene. The fields are those of `POINT`."""

    peak: float = 0.0
    activity: float = 0.0
    """The share of the picture that moves, averaged over the views."""
    seen: bool = False
    scored: bool = False
    complete: bool = False
    """Every camera was scored."""
    snoozed: bool = False
    disarmed: bool = False
    near_miss: bool = False


Columns = dict[str, NDArray[np.float64]]
"""Successive points, by the names in `POINT`."""


def write_interval_s(scenes: int) -> float:
    """How often a server writes its series. A large site writes less often, to spare scoring."""
    return max(2.0, scenes / 10)


def written_until_s(scenes: int, now_s: float) -> float:
    """What was scored before this instant is on the disk by now."""
    return now_s - write_interval_s(scenes) - _ARRIVAL_S


def bucket_s(since_s: float, until_s: float, most: int, now_s: float) -> int:
    """The length of about `most` buckets that cover a period, and for which points are kept."""
    wanted_s = max((until_s - since_s) / most, 1)
    kept = [s for s, n in KEPT_FILES.items() if now_s - since_s <= (n - 1) * FILE_POINTS * s]
    kept = kept or [max(KEPT_FILES)]
    whole_days_s = 86_400 * math.ceil(wanted_s / 86_400)
    return next((s for s in _BUCKETS_S if s >= max(wanted_s, kept[0])), whole_days_s)


class ScoreSeries:
    """The series of one scene. One thread writes, and any process may read."""

    def __init__(self, scene_state: Path) -> None:
        self.folder = scene_state / "history"
        self._index = self.folder / "index.json"

    def began_s(self) -> float | None:
        """When the record began. Before that, no point says anything about coverage."""
        try:
            return float(json.loads(self._index.read_bytes())["began_s"])
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def begin(self, now_s: float) -> None:
        """Note that the scene should be watched from now on, unless that was noted earlier."""
        began_s = self.began_s()
        if began_s is None or now_s < began_s:
            replace_text(self._index, json.dumps({"version": FORMAT_VERSION, "began_s": now_s}))

    def add(self, seconds: Mapping[int, Second]) -> None:
        """Merge seconds into the series. Adding one again changes nothing. Raises OSError."""
        times_s = np.array(sorted(seconds))
        # In runs, so that a clock that jumps by years does not fill the time between.
        for run_s in np.split(times_s, np.flatnonzero(np.diff(times_s) > 600) + 1):
            first, count = int(run_s[0]), int(run_s[-1] - run_s[0]) + 1
            rows = np.array([seconds[time_s] for time_s in run_s.tolist()], float)
            rows = np.nan_to_num(rows).clip(0, _HIGHEST)
            points = self._read(1, first, count)
            for name, column in zip(POINT.names or (), rows.T, strict=True):
                points[name][run_s - first] = np.fmax(points[name][run_s - first], column)
            self.write(1, first, points)

    def write(self, step_s: int, first: int, points: NDArray[np.void]) -> None:
        """Put points in place from point number `first`, and work out the coarser ones anew."""
        for number, place, part in _parts(first, len(points)):
            path = self._path(step_s, number)
            if not path.exists():
                self._make_room(step_s, number)
            handle = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.pwrite(handle, points[part].tobytes(), place * POINT.itemsize)
            finally:
                os.close(handle)
        if coarser_s := next((each for each in KEPT_FILES if each > step_s), None):
            ratio = coarser_s // step_s
            start, stop = first // ratio, -(-(first + len(points)) // ratio)
            columns = _merged(self._read(step_s, start * ratio, (stop - start) * ratio), ratio)
            coarser = np.zeros(stop - start, POINT)
            for name, column in columns.items():
                coarser[name] = column
            self.write(coarser_s, start, coarser)

    def buckets(self, start_s: int, length_s: int, count: int) -> Columns:
        """Successive buckets, from the coarsest points that fit them exactly."""
        step_s = max(each for each in KEPT_FILES if not (length_s % each or start_s % each))
        ratio = length_s // step_s
        try:
            return _merged(self._read(step_s, start_s // step_s, count * ratio), ratio)
        except OSError as error:
            raise StorageError(
                f"Cannot read {self.folder}: {error.strerror}. Check the disk and its owner."
            ) from None

    def _read(self, step_s: int, first: int, count: int) -> NDArray[np.void]:
        points = np.zeros(count, POINT)
        for number, place, part in _parts(first, count):
            path = self._path(step_s, number)
            with contextlib.suppress(FileNotFoundError), path.open("rb", buffering=0) as file:
                file.seek(place * POINT.itemsize)
                file.readinto(points[part].view(np.uint8).data)
        return points

    def _make_room(self, step_s: int, number: int) -> None:
        """The files furthest from the new one go, whether they are earlier or later."""
        self.folder.mkdir(parents=True, exist_ok=True)
        suffixes = (path.stem.partition("-")[2] for path in self.folder.glob(f"{step_s}s-*.bin"))
        numbers = sorted((int(s) for s in suffixes if s.isdecimal()), key=lambda n: abs(n - number))
        for surplus in numbers[KEPT_FILES[step_s] - 1 :]:
            self._path(step_s, surplus).unlink(missing_ok=True)

    def _path(self, step_s: int, number: int) -> Path:
        return self.folder / f"{step_s}s-{number}.bin"


def _parts(first: int, count: int) -> Iterator[tuple[int, int, slice]]:
    """Each file that holds some of the points: its number, the place in it, and which points."""
    for number in range(first // FILE_POINTS, (first + count - 1) // FILE_POINTS + 1):
        offset = number * FILE_POINTS - first
        yield number, max(-offset, 0), slice(max(offset, 0), min(offset + FILE_POINTS, count))


def _merged(points: NDArray[np.void], ratio: int) -> Columns:
    """Each `ratio` successive points as one: the highest peak, the mean activity, and the sums."""
    points = points.reshape(-1, ratio)
    columns = {name: points[name].sum(axis=1, dtype=np.uint32).astype(float) for name in _COUNTS}
    # Halves that are not negative have the order of their bits, and integers compare faster.
    peaks = points["peak"].view("<u2").max(axis=1).astype("<u2").view("<f2")
    moving = (points["activity"].astype(np.float32) * points["seen_s"]).sum(axis=1)
    activity = moving / np.maximum(columns["seen_s"], 1)
    return {"peak": peaks.astype(float), "activity": activity, **columns}
