"""Gaps, the times in which a view was not scored: finding them, storing them and listing them.

Checkpoints survive a crash, and show the next run which gap the crash left.
"""

import contextlib
import heapq
import itertools
import math
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from common.runtime.worker import Worker
from fusion_server.domain.status import FULL_COVERAGE, CameraStatus, LossCause
from fusion_server.store.records import Gap
from fusion_server.store.writer import DISK_TIMEOUT_S, PendingWrite

SHORTEST_GAP_S = 2.0
LASTING_S = 10.0
"""A loss of this length counts as an outage."""
STARTING_S = 30.0
"""After a start, edges get this long to connect."""
WINDOW_S = 60.0
"""The time over which coverage is measured."""
MAX_STORED_GAPS = 100_000

_RECENT_GAPS = 300
"""Enough for the 10 minutes in which an edge may still send a gap's descriptors."""
_MAX_LAG_S = 5.0
_COMPILING_S = 90.0
"""How much longer an edge gets while it says that it is starting. Its first start compiles."""
_DIAGNOSIS_S = 6.0
"""The cause that a camera gives may change this long after a loss began, as time-outs expire."""
_SAME_GAP_S = 3.0
"""Cameras whose gaps start and end this close together are listed as one gap."""


def cause_of(view: CameraStatus) -> LossCause:
    """Why a view is losing frames. A camera that is down outranks one that is still learning."""
    cause = view.state if view.cause in (None, "learning") and not view.up else view.cause
    if cause == "starting":
        return "stalled" if view.up else "unreachable"
    return cause or "behind"


class GapTracker:
    """A tracker that turns one view's successive statuses into gaps. It has no clock of its own.

    It starts inside a gap, because nothing is scored when a server starts or a camera is added.
    Only that first gap can have the cause `starting`, and only for a limited time.
    Without a camera's name it follows a whole scene, which has no partial gaps.
    """

    def __init__(self, scene: str, camera: str, since_s: float, cause: LossCause) -> None:
        self.open: Gap | None = Gap(scene, (camera,), since_s, None, cause)
        self.coverage = 0.0
        self.scored_until_s = since_s
        self._scene, self._camera = scene, camera
        self._closed: deque[Gap] = deque(maxlen=_RECENT_GAPS)
        self._changed: list[Gap] = []
        self._reported: Gap | None = None
        self._scored_late: deque[tuple[float, float]] = deque(maxlen=_RECENT_GAPS)
        self._late_pending = False
        self._lag_s = 0.0
        self._stalled_s = -math.inf
        self._other_cause_s = math.inf
        self._window_start_s = math.inf
        self._full_s = since_s
        self._low_since_s = math.inf

    def follow(self, view: CameraStatus, now_s: float, *, stalled: bool = False) -> list[Gap]:
        """Returns the gaps that are new or changed. `stalled`: the server itself stalled."""
        cause, self.coverage = cause_of(view), view.coverage
        if stalled:
            self._stalled_s = now_s
        waiting = self.open and not self.open.partial and view.scored_until_s <= self.scored_until_s
        if view.scored and not waiting:
            self._follow_scored(view, cause, now_s)
        else:
            self._follow_unscored(view, cause, now_s)
        self._credit_late_scores()
        gap = self.open
        if gap and gap != self._reported and self.length_s(gap, now_s) >= SHORTEST_GAP_S:
            self._reported = gap
            self._changed.append(gap)
        changed, self._changed = self._changed, []
        return changed

    def finish(self, now_s: float) -> list[Gap]:
        """The camera was removed."""
        self._close(now_s)
        return self._changed

    def add_late_score(self, time_s: float) -> None:
        """A frame that the edge kept through an outage was scored. They come in time order."""
        spans = self._scored_late
        if not spans or time_s - spans[-1][1] >= SHORTEST_GAP_S:
            spans.append((time_s, time_s))
        else:
            spans[-1] = spans[-1][0], max(spans[-1][1], time_s)
        self._late_pending = True

    def gaps_after(self, time_s: float) -> list[Gap]:
        """The recent gaps that reach beyond an instant, the oldest first."""
        later = itertools.takewhile(lambda g: (g.end_s or 0.0) > time_s, reversed(self._closed))
        return [*reversed(list(later)), *([self.open] if self.open else [])]

    def length_s(self, gap: Gap, now_s: float) -> float:
        """The time that a slow camera's frames usually spend on their way is not yet lost."""
        return (gap.end_s or now_s - self._lag_s) - gap.start_s

    def _follow_scored(self, view: CameraStatus, cause: LossCause, now_s: float) -> None:
        if view.scored_since_s - self.scored_until_s >= SHORTEST_GAP_S:
            self._interrupt(cause if cause != "overloaded" else "behind")
        if self.open and not self.open.partial:
            self._close(max(view.scored_since_s, self.open.start_s))
        if view.scored_until_s > self.scored_until_s:
            self._lag_s = min(max(now_s - view.scored_until_s, 0.0), _MAX_LAG_S)
            self.scored_until_s = view.scored_until_s
        self._window_start_s = min(self._window_start_s, view.scored_since_s)
        if self._camera:
            self._follow_coverage(view.coverage, cause, now_s)

    def _follow_unscored(self, view: CameraStatus, cause: LossCause, now_s: float) -> None:
        if view.scored_until_s > self.scored_until_s:
            # It was scored for a moment between two calls.
            if self.open and not self.open.partial:
                self._close(max(view.scored_since_s, self.open.start_s))
            self.scored_until_s = view.scored_until_s
        if cause == "learning":
            self._window_start_s = math.inf
        gap = self._interrupt(cause)
        compiling = gap.cause == view.state == "starting" and now_s - gap.start_s < _COMPILING_S
        if cause == gap.cause or view.scored or compiling:
            self._other_cause_s = math.inf
            return
        since_s = self._other_cause_s = min(self._other_cause_s, now_s)
        settled = gap.cause in ("server_down", "starting", "learning")
        if not settled and now_s - gap.start_s < _DIAGNOSIS_S + self._lag_s:
            self.open = replace(gap, cause=cause)
        elif cause in ("learning", "model_lost"):
            self._split(cause, now_s)
        elif now_s - since_s >= (STARTING_S if gap.cause == "starting" else LASTING_S):
            self._split(cause, since_s)

    def _split(self, cause: LossCause, time_s: float) -> None:
        self._close(time_s)
        self.open = Gap(self._scene, (self._camera,), time_s, None, cause)

    def _follow_coverage(self, coverage: float, cause: LossCause, now_s: float) -> None:
        """A partial gap lasts while coverage is low, and lower than whole gaps account for."""
        window_s = min(max(now_s - self._window_start_s, 1.0), WINDOW_S)
        from_s = now_s - window_s
        whole = [gap for gap in self.gaps_after(from_s) if not gap.partial]
        expected = 1 - sum(_overlap_s(gap, from_s, now_s) for gap in whole) / window_s
        if coverage >= expected - 0.02:
            self._full_s = now_s
        if coverage >= min(FULL_COVERAGE, expected - max(0.1, 3.0 / window_s)):
            self._low_since_s = math.inf
            self._close(now_s)
        elif now_s - self._low_since_s >= LASTING_S and not self.open:
            # Coverage is an average, so the loss began when it started to fall.
            earlier_end_s = (self._closed[-1].end_s or 0.0) if self._closed else 0.0
            start_s = max(self._full_s, self._low_since_s - WINDOW_S, earlier_end_s)
            self.open = Gap(self._scene, (self._camera,), start_s, None, cause, partial=True)
        else:
            self._low_since_s = min(self._low_since_s, now_s)

    def _interrupt(self, cause: LossCause) -> Gap:
        """The whole gap that the view is in, which begins at its last scored frame."""
        if self.open and self.open.partial:
            self._close(max(self.scored_until_s, self.open.start_s))
        if self.open is None:
            if self.scored_until_s < self._stalled_s:
                cause = "server_down"
            self.open = Gap(self._scene, (self._camera,), self.scored_until_s, None, cause)
        return self.open

    def _close(self, end_s: float) -> None:
        gap, self.open, self._other_cause_s = self.open, None, math.inf
        if gap is None:
            return
        reported = self._reported is not None and self._reported.start_s == gap.start_s
        if reported or end_s - gap.start_s >= SHORTEST_GAP_S:
            self._closed.append(replace(gap, end_s=end_s))
            self._changed.append(self._closed[-1])
            self._late_pending = bool(self._scored_late)

    def _credit_late_scores(self) -> None:
        if not self._late_pending:
            return
        self._late_pending = False
        for index, gap in enumerate(list(self._closed)):
            late_s = round(sum(_overlap_s(gap, *span) for span in self._scored_late), 2)
            if late_s > gap.scored_late_s:
                self._closed[index] = replace(gap, scored_late_s=late_s)
                self._changed.append(self._closed[index])


def saving(gap: Gap) -> PendingWrite:
    """For a gap of one camera. The oldest closed gaps are deleted to make room."""
    key = gap.scene, gap.cameras[0], gap.start_s

    def write(connection: sqlite3.Connection) -> None:
        connection.execute(
            "INSERT OR REPLACE INTO gaps VALUES (?, ?, ?, ?, ?, ?, ?)",
            (*key, gap.end_s, gap.cause, gap.partial, gap.scored_late_s),
        )
        connection.execute(
            "DELETE FROM gaps WHERE rowid <= (SELECT max(rowid) FROM gaps) - ? "
            "AND end_s IS NOT NULL",
            (MAX_STORED_GAPS,),
        )

    return PendingWrite("gap", key, write, gap)


def closing_open_gaps(stopped_s: float) -> PendingWrite:
    """Ends the gaps that the previous run left open. Submit it before any new gap."""
    statement = "UPDATE gaps SET end_s = max(start_s, ?) WHERE end_s IS NULL"
    return PendingWrite("gap", "left open", lambda db: db.execute(statement, (stopped_s,)))


def select(
    connection: sqlite3.Connection,
    unwritten: Sequence[Gap],
    scene: str | None,
    span_s: tuple[float, float],
    limit: int,
    among: Collection[str] | None = None,
) -> list[Gap]:
    """The gaps that overlap a span, the latest start first."""
    since_s, until_s = span_s
    replaced = {(gap.scene, *gap.cameras, gap.start_s) for gap in unwritten}
    fresh = [
        gap
        for gap in sorted(unwritten, key=_latest_first)
        if scene in (None, gap.scene)
        and gap.start_s < until_s
        and (gap.end_s or math.inf) >= since_s
    ]
    rows = connection.execute(
        "SELECT * FROM gaps WHERE start_s < ?1 AND (end_s IS NULL OR end_s >= ?2) "
        f"AND {'?3 IS NULL' if scene is None else 'scene = ?3'} ORDER BY start_s DESC",
        (until_s, since_s, scene),
    )
    gaps = (
        Gap(name, (camera,), start_s, end_s, cause, bool(partial), late_s)
        for name, camera, start_s, end_s, cause, partial, late_s in rows
        if (name, camera, start_s) not in replaced
    )
    try:
        merged = heapq.merge(fresh, gaps, key=_latest_first)
        return _grouped((gap for gap in merged if among is None or gap.scene in among), limit)
    finally:
        rows.close()


def _latest_first(gap: Gap) -> float:
    return -gap.start_s


def _grouped(gaps: Iterable[Gap], limit: int) -> list[Gap]:
    groups: list[Gap] = []
    places: dict[tuple[str, str, bool], int] = {}
    for gap in gaps:
        kind = gap.scene, gap.cause, gap.partial
        if kind in places and _coincide(group := groups[places[kind]], gap):
            groups[places[kind]] = replace(
                gap,
                cameras=tuple(sorted(group.cameras + gap.cameras)),
                end_s=gap.end_s and group.end_s and max(gap.end_s, group.end_s),
                scored_late_s=min(gap.scored_late_s, group.scored_late_s),
            )
        elif len(groups) < limit:
            places[kind] = len(groups)
            groups.append(gap)
        elif groups[-1].start_s - gap.start_s > _SAME_GAP_S:
            break
    return groups


def _coincide(group: Gap, gap: Gap) -> bool:
    return (
        gap.cameras[0] not in group.cameras
        and group.start_s - gap.start_s <= _SAME_GAP_S
        and abs((group.end_s or 0.0) - (gap.end_s or 0.0)) <= _SAME_GAP_S
    )


def _overlap_s(gap: Gap, start_s: float, end_s: float) -> float:
    return max(min(gap.end_s or end_s, end_s) - max(gap.start_s, start_s), 0.0)


SERVER = "_server"
"""Names the checkpoint of when the server last ran. No scene's name starts like this."""
DELIVERED = "_delivered."
"""Before a scene's name, it names the checkpoint that holds even if the outboxes are lost."""
_CHECKPOINT_S = 1.0


class CheckpointFiles:
    """A set of timestamps, each stored as the modification time of an empty file.

    Setting that needs no free space and no sync, and there is no content to be damaged. If it
    fails, the timestamp stays old, and the next run reports too long a gap rather than none.
    """

    def __init__(self, folder: Path) -> None:
        self.earlier: dict[str, float] = {}
        """What the previous run left."""
        self._folder = folder
        with contextlib.suppress(OSError):
            self.earlier = {path.name: path.stat().st_mtime for path in folder.iterdir()}
        self.latest: Mapping[str, float] = self.earlier
        """Replace it whole, from any thread. It is saved within a second."""
        self._saved = dict(self.earlier)
        self._closed = threading.Event()
        self._thread = Worker("checkpoints", self._run, timeout_s=DISK_TIMEOUT_S)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.finish(3)

    def _run(self) -> None:
        while not self._closed.wait(_CHECKPOINT_S):
            self._thread.beat()
            self._save()
        self._save()

    def _save(self) -> None:
        latest = self.latest
        for name in latest.keys() | self._saved.keys():
            with contextlib.suppress(OSError):
                if name not in latest:
                    (self._folder / name).unlink(missing_ok=True)
                    del self._saved[name]
                elif latest[name] != self._saved.get(name):
                    self._stamp(self._folder / name, latest[name])
                    self._saved[name] = latest[name]

    def _stamp(self, path: Path, time_s: float) -> None:
        if not path.exists():
            self._folder.mkdir(exist_ok=True)
            path.touch(mode=0o600)
        os.utime(path, (time_s, time_s))
