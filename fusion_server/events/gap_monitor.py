"""Following each scene's coverage, to record its gaps and to notify of those that matter."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from common.config.notifications import GapNoticeType
from fusion_server.domain.status import ADVICE, FULL_COVERAGE, CameraStatus, LossCause, SceneStatus
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import gaps
from fusion_server.store.flags import Flag, FlagKind, Flags
from fusion_server.store.gaps import (
    DELIVERED,
    LASTING_S,
    SERVER,
    SHORTEST_GAP_S,
    STARTING_S,
    WINDOW_S,
    CheckpointFiles,
    GapTracker,
    cause_of,
)
from fusion_server.store.records import Gap
from fusion_server.store.writer import DatabaseWriter, PendingWrite

STEADY_S = 3.0
"""A view is scored for this long before its all-clear."""
FLAPPING_STEADY_S = 60.0
"""The same for a view that keeps failing, so that it sends one notice and not one each time."""
_RELAPSE_S = 300.0
_STUCK_S = 5.0
_TURNS = 4
_SCENES_A_TURN = 50

Notify = Callable[[GapNoticeType, SceneStatus, Gap, Sequence[PendingWrite]], None]
"""Stores the changes together with a notice, and sends that."""


class _Outage:
    """The outage state of one view, or of a whole scene, derived from its gaps.

    An outage is a gap of `LASTING_S`, or shorter ones that take coverage under `FULL_COVERAGE`.
    It ends once scoring has been steady. Learning and a first start are no outage.
    """

    def __init__(self, tracker: GapTracker, flags: Flags, flag: tuple[FlagKind, str]) -> None:
        self.tracker = tracker
        self.start_s: float | None = None
        self.not_before_s = 0.0
        self.inherited_s = math.inf
        """Where its first loss begins, if an earlier run may not have notified of all of it."""
        self._first_gap_s = tracker.scored_until_s
        self._has_been_scored = False
        self.flapping = False
        self._flags, self._flag = flags, flag
        self._losses: list[Gap] = []
        self._end_s = self._cleared_s = self._all_clear_s = -math.inf

    @property
    def notified(self) -> Flag | None:
        """Set while its all-clear is still due, also over a restart. `who` holds the cause."""
        return self._flags.get(*self._flag)

    @property
    def ongoing(self) -> Gap | None:
        return self._losses[-1] if self._losses and self._losses[-1].end_s is None else None

    @property
    def unnotified_since_s(self) -> float:
        """The start of the earliest loss that would go unnotified if the server died now."""
        if self.start_s is not None:
            return self.start_s
        return self.ongoing.start_s if self.ongoing else math.inf

    def update(self, now_s: float) -> None:
        tracker = self.tracker
        if not self._has_been_scored and tracker.scored_until_s > self._first_gap_s:
            # Its edge needs no more time to connect.
            self._has_been_scored, self.not_before_s = True, 0.0
        self._losses = [
            replace(gap, start_s=min(gap.start_s, self.inherited_s))
            if gap.start_s == self._first_gap_s
            else gap
            for gap in tracker.gaps_after(self._cleared_s)
            if gap.cause not in ("learning", "starting")
        ]
        self._end_s = max([self._end_s, *(gap.end_s for gap in self._losses if gap.end_s)])
        if notified := self.notified:
            # After a restart, the first loss may reach further back than the notice said.
            known_s = self.start_s or min((gap.start_s for gap in self._losses), default=now_s)
            self.start_s = min(notified.time_s, known_s, now_s)
        elif not self._losses:
            self.start_s = None
        if self.start_s is None:
            self.start_s = self._onset_s(now_s)
            self.flapping = now_s - self._all_clear_s < _RELAPSE_S
        if self.start_s is None:
            self._cleared_s = max(self._cleared_s, now_s - WINDOW_S)
        else:
            own = [gap for gap in self._losses if gap.start_s >= self.start_s]
            self.flapping |= any(a.end_s != b.start_s for a, b in itertools.pairwise(own))

    def is_due(self, now_s: float) -> bool:
        """Whether a notice should say that it is going on."""
        if self.start_s is None or self.notified or now_s < self.not_before_s:
            return False
        return bool(self.ongoing) or (self.flapping and self._losses[-1].cause != "server_down")

    def is_over(self, now_s: float) -> bool:
        steady_s = FLAPPING_STEADY_S if self.flapping and self.notified else STEADY_S
        return (
            self.start_s is not None
            and not self.ongoing
            and not (self.tracker.open and self.tracker.open.cause == "starting")
            and now_s - self._end_s >= steady_s
        )

    def causes(self, now_s: float) -> Counter[LossCause]:
        """Each cause, with the milliseconds that it cost."""
        lost: Counter[LossCause] = Counter()
        for gap in self._losses:
            if (gap.end_s or now_s) > (self.start_s or -math.inf):
                lost[gap.cause] += round(1000 * self.tracker.length_s(gap, now_s))
        return lost

    def summary(self, now_s: float, *, ended: bool) -> Gap:
        start_s = self.start_s or now_s
        own = [gap for gap in self._losses if (gap.end_s or now_s) > start_s]
        causes = self.causes(now_s)
        if (notified := self.notified) and notified.who and own and own[0].cause == "server_down":
            causes[cast(LossCause, notified.who)] += round(
                1000 * (own[0].start_s - notified.time_s)
            )
        return Gap(
            scene="",
            cameras=(),
            start_s=start_s,
            end_s=(self._end_s if self._end_s > start_s else now_s) if ended else None,
            cause=causes.most_common(1)[0][0] if causes else "server_down",
            partial=(self.flapping and len(own) > 1) or any(gap.partial for gap in own),
        )

    def mark_notified(self, cause: LossCause) -> PendingWrite:
        return self._flags.put(*self._flag, Flag(cause, self.start_s or 0.0))

    def clear(self, now_s: float) -> PendingWrite:
        """Note that a notice has covered its gaps so far."""
        if self.notified:
            self._all_clear_s = now_s
        self.start_s, self._losses = None, []
        self._cleared_s = max(self._cleared_s, self._end_s)
        return self._flags.put(*self._flag, None)

    def _onset_s(self, now_s: float) -> float | None:
        """When the outage began, if the losses amount to one."""

        def lost_s(losses: Iterable[Gap]) -> float:
            return sum(self.tracker.length_s(gap, now_s) for gap in losses)

        losses = [gap for gap in self._losses if lost_s([gap]) >= SHORTEST_GAP_S]
        short = [gap for gap in losses if lost_s([gap]) < LASTING_S]
        if self.tracker.coverage < FULL_COVERAGE and lost_s(short) >= LASTING_S:
            return losses[0].start_s
        # Gaps with only a brief recovery between them count as one.
        run: list[Gap] = []
        for gap in losses:
            joined = run and gap.start_s - (run[-1].end_s or now_s) < STEADY_S
            run = [*run, gap] if joined else [gap]
            if lost_s(run) >= LASTING_S:
                return run[0].start_s
        return None


class SceneGapMonitor:
    """The monitor of one scene: it records gaps, and notifies of scene and view outages.

    `checkpoint_s` is up to when an earlier run accounted for the scene, and `stopped_s` when that
    run ended. Both are None for a new scene.
    """

    def __init__(
        self,
        name: str,
        flags: Flags,
        notify: Notify,
        now_s: float,
        checkpoint_s: float | None = None,
        stopped_s: float | None = None,
    ) -> None:
        self.status: SceneStatus | None = None
        """None while the scene is starting, when its state says nothing yet."""
        self._name, self._flags, self._notify = name, flags, notify
        self._started_s = self._postponed_s = now_s
        self._earlier_checkpoint_s, self._stopped_s = checkpoint_s, stopped_s
        self._views: dict[str, _Outage] = {}
        self._whole = self._new_outage("", ("blind_told", name), checkpoint_s, now_s)

    @property
    def degraded_views(self) -> list[str]:
        """The cameras whose outage has been notified."""
        return [camera for camera, outage in self._views.items() if outage.notified]

    def checkpoint_s(self, *, flags_stored: bool) -> float:
        """Up to this instant the scene was watched, or the next run will know that it was not."""
        views = (o for o in self._views.values() if not (o.notified and flags_stored))
        whole = self._whole
        return min(whole.tracker.scored_until_s, *(o.unnotified_since_s for o in (whole, *views)))

    def add_late_scores(self, results: Iterable[ScoredFrame]) -> None:
        for scored in results:
            for view in {view for each in scored.frame_scores for view in each.view_scores}:
                if view in self._views:
                    self._views[view].tracker.add_late_score(scored.frame.time_s)

    def follow(
        self, status: SceneStatus, now_s: float, *, stalled: bool = False
    ) -> list[PendingWrite]:
        """Returns what is to be stored. `stalled`: the server stalled since the last call."""
        changes = self._remove_views(self._views.keys() - {c.name for c in status.cameras}, now_s)
        for camera in _views_of(status):
            if camera.name not in self._views:
                flag: tuple[FlagKind, str] = "degraded_told", f"{self._name}/{camera.name}"
                outage = self._new_outage(camera.name, flag, self._stopped_s, now_s)
                outage.inherited_s = self._earlier_checkpoint_s or math.inf
                self._views[camera.name] = outage
            found = self._views[camera.name].tracker.follow(camera, now_s, stalled=stalled)
            changes += map(gaps.saving, found)
        self._earlier_checkpoint_s = self._stopped_s = None
        whole = self._as_one_view(status, now_s)
        self._whole.tracker.follow(whole, now_s, stalled=stalled)
        for outage in (self._whole, *self._views.values()):
            outage.update(now_s)
        # Edges need a moment after a stall. Repeated stalls do not postpone the notice again.
        if stalled and now_s - self._postponed_s > 2 * LASTING_S:
            self._postponed_s = now_s
            self._postpone([self._whole, *self._views.values()], now_s)
        self._notify_of_scene(status, now_s)
        if self._whole.start_s is None and not self._whole.ongoing:
            self._notify_of_views(status, now_s)
        gap = self._whole.tracker.open
        waited = now_s - self._started_s >= STARTING_S and not (gap and gap.cause == "starting")
        if self.status or waited or status.state in ("watching", "learning"):
            self.status = status
        return changes + self._update_alarm(now_s)

    def finish(self, now_s: float) -> list[PendingWrite]:
        """The scene was removed."""
        return [*self._remove_views(set(self._views), now_s), self._whole.clear(now_s)]

    def _as_one_view(self, status: SceneStatus, now_s: float) -> CameraStatus:
        """The scene as a view that is scored while any of its own is, or while it learns."""
        cameras = status.cameras
        latest = max(cameras, key=lambda camera: camera.scored_until_s)
        if status.state == "learning":
            since_s = now_s if self._whole.tracker.open else 0.0
            return replace(
                latest, scored=True, coverage=1.0, scored_since_s=since_s, scored_until_s=now_s
            )
        scored = [camera for camera in cameras if camera.scored]
        causes = (cause_of(camera) for camera in (latest, *cameras))
        return replace(
            latest,
            scored=bool(scored),
            scored_since_s=min(camera.scored_since_s for camera in scored or [latest]),
            coverage=max(camera.coverage for camera in cameras),
            cause=next((cause for cause in causes if cause != "learning"), None),
        )

    def _new_outage(
        self, camera: str, flag: tuple[FlagKind, str], since_s: float | None, now_s: float
    ) -> _Outage:
        cause: LossCause = "starting" if since_s is None else "server_down"
        tracker = GapTracker(self._name, camera, min(since_s or now_s, now_s), cause)
        outage = _Outage(tracker, self._flags, flag)
        outage.not_before_s = now_s + STARTING_S
        return outage

    def _remove_views(self, cameras: Iterable[str], now_s: float) -> list[PendingWrite]:
        changes = []
        for outage in map(self._views.pop, cameras):
            changes += [*map(gaps.saving, outage.tracker.finish(now_s)), outage.clear(now_s)]
        return changes

    def _notify_of_scene(self, status: SceneStatus, now_s: float) -> None:
        whole = self._whole
        if whole.is_due(now_s):
            gap = self._with_cameras(whole.summary(now_s, ended=False), self._views)
            gap = replace(gap, cause=_present_cause(self._as_one_view(status, now_s), gap))
            latest = replace(gap, start_s=(whole.ongoing or gap).start_s)
            changes = [whole.mark_notified(gap.cause), *self._alarm(gap), *self._alarm(latest)]
            self._notify("scene.blind", status, gap, changes)
        elif whole.is_over(now_s):
            # The views that come back with the scene need no notice of their own.
            unnotified = [outage for outage in self._views.values() if not outage.notified]
            back = [outage for outage in unnotified if not outage.ongoing]
            if len(back) < len(unnotified) and not whole.is_over(now_s - LASTING_S):
                return
            parts = [o.summary(now_s, ended=True) for o in (whole, *back) if o.start_s is not None]
            gap = self._with_cameras(_spanning(parts), self._views)
            notified = whole.notified
            changes = [outage.clear(now_s) for outage in (whole, *back)]
            if notified:
                self._notify("scene.recovered", status, gap, changes)
            else:
                self._notify("scene.gap", status, gap, [*changes, *self._alarm(gap)])

    def _notify_of_views(self, status: SceneStatus, now_s: float) -> None:
        if due := {name: o for name, o in self._views.items() if o.is_due(now_s)}:
            gap = self._with_cameras(
                _spanning([o.summary(now_s, ended=False) for o in due.values()]), due
            )
            first = next(camera for camera in status.cameras if camera.name in due)
            gap = replace(gap, cause=_present_cause(first, gap))
            self._notify(
                "scene.degraded", status, gap, [o.mark_notified(gap.cause) for o in due.values()]
            )
        if over := {name: o for name, o in self._views.items() if o.is_over(now_s)}:
            parts = [outage.summary(now_s, ended=True) for outage in over.values()]
            gap = self._with_cameras(_spanning(parts), over)
            self._notify(
                "scene.gap", status, gap, [outage.clear(now_s) for outage in over.values()]
            )

    def _with_cameras(self, gap: Gap, cameras: Iterable[str]) -> Gap:
        trackers = [self._views[camera].tracker for camera in cameras]
        late_s = min(sum(g.scored_late_s for g in t.gaps_after(gap.start_s)) for t in trackers)
        return replace(gap, scene=self._name, cameras=tuple(cameras), scored_late_s=late_s)

    @staticmethod
    def _postpone(outages: Iterable[_Outage], now_s: float) -> None:
        for outage in outages:
            outage.not_before_s = max(outage.not_before_s, now_s + LASTING_S)

    def _alarm(self, gap: Gap) -> list[PendingWrite]:
        """Raises the console's alarm. One that still waits is remembered as the earlier one."""
        flags, name = self._flags, self._name
        if gap.end_s is None and flags.get("blind_acknowledged", name):
            return []
        waiting = flags.get("blind_alarm", name)
        changes = [flags.put("blind_alarm", name, Flag(gap.cause, gap.start_s, gap.end_s or 0.0))]
        if waiting and waiting.time_s < gap.start_s and not flags.get("blind_earlier", name):
            changes.append(flags.put("blind_earlier", name, waiting))
        return changes

    def _update_alarm(self, now_s: float) -> list[PendingWrite]:
        """Points the alarm at the latest gap. An acknowledgement holds until scoring resumes."""
        flags, name, whole = self._flags, self._name, self._whole
        alarm, gap = flags.get("blind_alarm", name), whole.ongoing
        if gap is None:
            changes = []
            if alarm and not alarm.until_s:
                end_s = whole.summary(now_s, ended=True).end_s if whole.start_s else None
                changes.append(
                    flags.put("blind_alarm", name, replace(alarm, until_s=end_s or now_s))
                )
            if flags.get("blind_acknowledged", name):
                changes.append(flags.put("blind_acknowledged", name, None))
            return changes
        enough_s = SHORTEST_GAP_S if alarm else LASTING_S
        is_shown = alarm is not None and not alarm.until_s
        if whole.notified and not is_shown and whole.tracker.length_s(gap, now_s) >= enough_s:
            return self._alarm(gap)
        return []


class GapMonitor:
    """The gap monitor for all of a server's scenes. For the scoring thread.

    On a large site each tick looks at a part of the scenes, and at least at a quarter.
    `recovered` names the scenes whose undelivered notices were read back whole at this start.
    """

    def __init__(
        self,
        flags: Flags,
        writer: DatabaseWriter,
        checkpoints: CheckpointFiles,
        notify: Notify,
        undelivered: Callable[[], Collection[str]],
        recovered: Collection[str],
    ) -> None:
        # Both are replaced whole, because other threads read them.
        self.statuses: Mapping[str, SceneStatus] = {}
        """Of the scenes that are no longer starting."""
        self.degraded_views: Mapping[str, Sequence[str]] = {}
        self._ticked_s = -math.inf
        self._flags, self._writer, self._notify = flags, writer, notify
        self._checkpoints = checkpoints
        self._undelivered, self._recovered = undelivered, recovered
        self._earlier = dict(checkpoints.earlier)
        self._monitors: dict[str, SceneGapMonitor] = {}
        self._stalled: set[str] = set()
        self._now_s = time.time()
        self._turn = 0
        self._stopped_s = self._earlier.get(SERVER, max(self._earlier.values(), default=None))
        writer.submit([gaps.closing_open_gaps(min(self._stopped_s or math.inf, self._now_s))])

    def is_scoring(self) -> bool:
        """For any thread. False if the scoring thread has not started, or has stalled."""
        return time.monotonic() - self._ticked_s < _STUCK_S

    def add_late_scores(self, scene: str, results: Iterable[ScoredFrame]) -> None:
        if scene in self._monitors:
            self._monitors[scene].add_late_scores(results)

    def tick(self, scenes: Mapping[str, Scene], now_s: float) -> None:
        monitors, changes = self._monitors, []
        if now_s < self._now_s - 0.5:
            # The clock was set back, so the times so far cannot be compared with those to come.
            changes.append(gaps.closing_open_gaps(self._now_s))
            monitors.clear()
        elif now_s - self._now_s >= SHORTEST_GAP_S:
            self._stalled |= monitors.keys()
        for name in monitors.keys() - scenes.keys():
            changes += monitors.pop(name).finish(now_s)
        self._turn += 1
        turns = min(len(scenes) // _SCENES_A_TURN + 1, _TURNS)
        for number, (name, scene) in enumerate(scenes.items()):
            if name not in monitors:
                monitors[name] = self._new_monitor(name, now_s)
            elif (number + self._turn) % turns:
                continue
            with scene.isolating():
                status = scene.status(now_s)
                changes += monitors[name].follow(status, now_s, stalled=name in self._stalled)
            self._stalled.discard(name)
        if changes:
            self._writer.submit(changes)
        self._earlier.clear()
        self._now_s, self._ticked_s = now_s, time.monotonic()
        self.statuses = {name: each.status for name, each in monitors.items() if each.status}
        self.degraded_views = {n: v for n, each in monitors.items() if (v := each.degraded_views)}
        self._set_checkpoints(now_s)

    def _new_monitor(self, name: str, now_s: float) -> SceneGapMonitor:
        checkpoint_s = self._earlier.get(name)
        if checkpoint_s and name not in self._recovered:
            # If notices were waiting, they are lost. Their time is notified as a gap.
            checkpoint_s = min(checkpoint_s, self._earlier.get(DELIVERED + name, math.inf))
        stopped_s = checkpoint_s and self._stopped_s
        # A file that something else wrote to has a later time.
        checkpoint_s = checkpoint_s and min(checkpoint_s, stopped_s or math.inf)
        return SceneGapMonitor(name, self._flags, self._notify, now_s, checkpoint_s, stopped_s)

    def _set_checkpoints(self, now_s: float) -> None:
        """Of a scene's two, one waits for its notices to be stored, and one for their delivery."""
        held = set(self._writer.waiting("notice").values())
        held |= {DELIVERED + name for name in self._undelivered()}
        flags_stored = not self._writer.waiting("flag")
        before, latest = self._checkpoints.latest, {SERVER: now_s}
        for name, monitor in self._monitors.items():
            time_s = monitor.checkpoint_s(flags_stored=flags_stored)
            for each in (name, DELIVERED + name):
                latest[each] = before.get(each, time_s) if each in held else time_s
        self._checkpoints.latest = latest


def _views_of(status: SceneStatus) -> Sequence[CameraStatus]:
    """While one of a scene's detectors is out, the others' scores are only a part of the whole."""
    if status.state != "degraded" or not status.fault or any(c.cause for c in status.cameras):
        return status.cameras
    cause: LossCause = "model_lost" if status.fault == ADVICE["model_lost"] else "scorer_failed"
    return [replace(camera, coverage=0.0, cause=cause) for camera in status.cameras]


def _present_cause(view: CameraStatus, gap: Gap) -> LossCause:
    """What operators have to fix now, which need not be what began the gap."""
    return gap.cause if view.scored or cause_of(view) == "learning" else cause_of(view)


def _spanning(parts: Sequence[Gap]) -> Gap:
    ends_s = [gap.end_s for gap in parts if gap.end_s]
    start_s = min(gap.start_s for gap in parts)
    return replace(parts[0], start_s=start_s, end_s=max(ends_s, default=None))
