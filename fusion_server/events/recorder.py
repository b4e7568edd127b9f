"""Recording each event, raised live or found late, until its last clip is stored."""

import math
import sqlite3
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import get_args

from common.registry import URGENT_RANK
from fusion_server.domain.events import QUIET_S, Event, rank_of
from fusion_server.domain.frames import Cause
from fusion_server.events.evidence import MARGIN_S, PRIVATE, EvidenceFetcher
from fusion_server.scoring.camera import MAX_LEAD_S
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import event_table
from fusion_server.store.records import Evidence, EvidenceKind, QuietReason, StoredEvent
from fusion_server.store.traces import GrowingTrace, History, Points, Sample
from fusion_server.store.writer import DatabaseWriter, PendingWrite

_LIVE_SCORED_S = 10.0
"""Live scoring has raised whatever it will by this long after an instant."""
_SILENCE_S = 10.0
"""A backlog that brings nothing for this long has ended, or was cut off."""
_LEAD_IN_FRAMES = 300


@dataclass(slots=True, eq=False)
class LateEvent:
    """An event that was found late, with the scores around it."""

    event: Event
    trace: GrowingTrace
    complete: bool = False


@dataclass(slots=True)
class _Backlog:
    recent: deque[Sample] = field(default_factory=lambda: deque(maxlen=_LEAD_IN_FRAMES))
    events: list[LateEvent] = field(default_factory=list)
    received_s: float = 0.0


class LateEventCollector:
    """A buffer that holds each late event until its end is known. For the scoring thread.

    Only then can it be compared with the events that live scoring raised before and after the
    outage, which may be the same incident.
    """

    def __init__(self) -> None:
        self._backlogs: defaultdict[str, _Backlog] = defaultdict(_Backlog)

    def add(
        self, scene: str, views: Sequence[str], results: Sequence[ScoredFrame], now_s: float
    ) -> None:
        backlog = self._backlogs[scene]
        backlog.received_s = now_s
        for scored in results:
            for event in scored.events:
                self._add_event(backlog, event, views)
            if scored.frame_scores:
                time_s = scored.frame.time_s
                backlog.recent.append((time_s, scored.frame_scores))
                for late in backlog.events:
                    if not late.event.closed or time_s <= late.event.end_s + MARGIN_S:
                        late.trace.add(time_s, scored.frame_scores)

    def earliest_s(self, scene: str) -> float:
        """Where the trace of the scene's earliest held event begins; infinite if it has none."""
        events = self._backlogs[scene].events if scene in self._backlogs else ()
        return min((late.event.start_s - MARGIN_S for late in events), default=math.inf)

    def complete(self, now_s: float) -> Iterator[tuple[str, LateEvent]]:
        """Yields each event that will change no more, with its scene. It is held until `remove`."""
        for scene, backlog in list(self._backlogs.items()):
            ended = abs(now_s - backlog.received_s) > _SILENCE_S
            for late in backlog.events:
                due = ended or (late.event.closed and now_s > late.event.end_s + _LIVE_SCORED_S)
                if due and not late.complete:
                    late.complete = True
                    yield scene, late
            if ended and not backlog.events:
                del self._backlogs[scene]

    def remove(self, scene: str, late: LateEvent) -> None:
        self._backlogs[scene].events.remove(late)

    @staticmethod
    def _add_event(backlog: _Backlog, event: Event, views: Sequence[str]) -> None:
        for late in backlog.events:
            if late.event.raised_s == event.raised_s and not late.complete:
                late.event = event
                return
        trace = GrowingTrace(views)
        for time_s, frame_scores in backlog.recent:
            if event.start_s - MARGIN_S <= time_s <= event.end_s:
                trace.add(time_s, frame_scores)
        backlog.events.append(LateEvent(event, trace))


_SAVE_S = 0.9
_LAST_FRAMES_S = 1.0
"""The frames of an instant are scored by this long after it, beyond the scene's lag."""
_MAX_LAG_S = 12.0
_SETTLE_S = 360.0
"""After this long, a closed event is left as it is, whatever the clock has done."""
RECALL_S = 900.0
"""Events are remembered for longer than an edge keeps descriptors, to be recognised in those."""
_SAME_INCIDENT_S = QUIET_S + 1.0
"""Events this close are one incident. A crash loses up to a second of an event's progress."""
_MAX_CAUSES, _MAX_PATHS, _MAX_PATH_POINTS = 32, 16, 64


@dataclass(slots=True)
class _TrackedEvent:
    event: StoredEvent
    trace: GrowingTrace
    fetcher: EvidenceFetcher
    saved_s: float = 0.0
    traced: bool = False
    """The trace has grown since it was saved."""
    settle_by_s: float = math.inf
    armed_s: float = math.inf
    """Since when a quiet event's scene has no longer been quiet."""
    notified_rank: int = 0
    """The rank of the reason that its latest notice gave."""

    def change(self) -> PendingWrite:
        self.saved_s, self.traced = time.monotonic(), False
        event, points = self.event, self.trace.points()

        def write(connection: sqlite3.Connection) -> None:
            event_table.save(connection, event)
            points.write(connection, event.id)

        return PendingWrite("event", event.id, write, (event, points))

    def close(self, *, interrupted: bool) -> None:
        self.event = replace(self.event, closed=True, interrupted=interrupted)
        self.settle_by_s = time.monotonic() + _SETTLE_S


class EventRecorder:
    """The recorder of events in progress. It runs on the scoring thread, and never waits.

    The caller stores the change that raises or closes an event; all progress is saved from here.
    """

    def __init__(
        self, writer: DatabaseWriter, new_fetcher: Callable[[StoredEvent], EvidenceFetcher]
    ) -> None:
        self.histories: dict[str, History] = {}
        self.missed_evidence = 0
        self._writer = writer
        self._new_fetcher = new_fetcher
        self._tracked: dict[str, list[_TrackedEvent]] = {}
        self._lags_s: dict[str, float] = {}
        """How far behind the clock each scene is scored."""
        self._settled: dict[str, StoredEvent] = {}

    def observe(self, scene: Scene, results: Sequence[ScoredFrame]) -> None:
        history = self._history(scene)
        events = self._tracked.get(scene.name, ())
        for scored in results:
            if scored.frame_scores:
                time_s = scored.frame.time_s
                history.add(time_s, scored.frame_scores)
                self._lags_s[scene.name] = min(max(time.time() - time_s, 0.0), _MAX_LAG_S)
                for tracked in events:
                    if not tracked.event.closed or time_s <= tracked.event.end_s + MARGIN_S:
                        tracked.trace.add(time_s, scored.frame_scores)
                        tracked.traced = True

    def open(
        self, scene: Scene, event: Event, quiet: QuietReason | None
    ) -> tuple[StoredEvent, PendingWrite]:
        stored = _stored(scene, event, quiet)
        trace = GrowingTrace(scene.cameras)
        for time_s, frame_scores in self._history(scene).recent:
            if time_s >= event.start_s - MARGIN_S:
                trace.add(time_s, frame_scores)
        return stored, self._follow(stored, trace).change()

    def close(self, scene: Scene, event: Event, now_s: float) -> tuple[StoredEvent, PendingWrite]:
        tracked = next(i for i in self._tracked[scene.name] if not i.event.closed)
        tracked.event = _progressed(tracked.event, event)
        # Only a stop closes an event before its scene has been calm for a while.
        calm_s = now_s - self._lags_s.get(scene.name, 0.0) - event.end_s
        tracked.close(interrupted=calm_s < QUIET_S - MAX_LEAD_S)
        return tracked.event, tracked.change()

    def add_late(
        self, scene: Scene, late: LateEvent, quiet: QuietReason | None
    ) -> tuple[StoredEvent, PendingWrite] | None:
        """None if the incident is stored already. That event is then lengthened to cover it."""
        event = late.event
        following = {i.event.id: i for i in self._tracked.get(scene.name, ())}
        for known in (*(i.event for i in following.values()), *self._settled.values()):
            apart_s = max(known.start_s - event.end_s, event.start_s - known.end_s)
            # A quiet event must not hide one that should notify.
            if (
                known.scene == scene.name
                and apart_s <= _SAME_INCIDENT_S
                and (quiet or not known.quiet)
            ):
                self._lengthen(known, event, following.get(known.id))
                return None
        tracked = self._follow(_stored(scene, event, quiet), late.trace)
        tracked.close(interrupted=not event.closed)
        return tracked.event, tracked.change()

    def request_evidence(self, scene: Scene, now_s: float) -> None:
        """Ask the edges for what the scene's events need by now. `tick` asks for the rest."""
        for tracked in self._tracked.get(scene.name, ()):
            tracked.fetcher.advance(tracked.event, scene, now_s, self._lags_s.get(scene.name, 0))

    def recall(self, events: Iterable[StoredEvent]) -> None:
        """Remember an earlier run's recent events."""
        self._settled |= {event.id: event for event in events if event.settled}

    def end_quiet(
        self, is_quiet: Callable[[str], bool], now_s: float
    ) -> list[tuple[StoredEvent, PendingWrite]]:
        """The quiet events whose scene is quiet no more, and has been abnormal since."""
        ended = []
        for scene, events in self._tracked.items():
            for tracked in (i for i in events if i.event.quiet and not i.event.closed):
                tracked.armed_s = math.inf if is_quiet(scene) else min(tracked.armed_s, now_s)
                if tracked.event.end_s >= tracked.armed_s:
                    tracked.event = replace(tracked.event, quiet=None)
                    tracked.notified_rank = rank_of(tracked.event.causes)
                    ended.append((tracked.event, tracked.change()))
        return ended

    def alerting(self) -> list[StoredEvent]:
        """The open events that are not quiet."""
        events = (each.event for events in self._tracked.values() for each in events)
        return [event for event in events if not (event.closed or event.quiet)]

    def newly_urgent(self) -> list[tuple[StoredEvent, PendingWrite]]:
        """The open events that have gained an urgent reason since their latest notice."""
        found = []
        for tracked in (each for events in self._tracked.values() for each in events):
            event, rank = tracked.event, rank_of(tracked.event.causes)
            if not (event.closed or event.quiet) and URGENT_RANK <= rank > tracked.notified_rank:
                tracked.notified_rank = rank
                found.append((event, tracked.change()))
        return found

    def follows(self, event: StoredEvent) -> bool:
        return any(i.event.id == event.id for i in self._tracked.get(event.scene, ()))

    def resume(self, event: StoredEvent, points: Points | None) -> tuple[StoredEvent, PendingWrite]:
        """Resume an event that an earlier run left unsettled. An open one is closed."""
        trace = GrowingTrace(points.views, points.rows.tolist()) if points else GrowingTrace(())
        tracked = self._follow(event, trace)
        tracked.close(interrupted=event.interrupted or not event.closed)
        return tracked.event, tracked.change()

    def tick(self, scenes: Mapping[str, Scene], now_s: float) -> None:
        for name, history in list(self.histories.items()):
            if name not in scenes or history.views != tuple(scenes[name].cameras):
                del self.histories[name]
                self._lags_s.pop(name, None)
        changes = []
        for name, events in list(self._tracked.items()):
            scene = scenes.get(name)
            for tracked in events:
                with scene.isolating() if scene else nullcontext():
                    if self._advance(tracked, scene, now_s):
                        changes.append(tracked.change())
            self.recall(tracked.event for tracked in events)
            events[:] = [tracked for tracked in events if not tracked.event.settled]
            if not events:
                del self._tracked[name]
        self._settled = {id: e for id, e in self._settled.items() if now_s - e.end_s < RECALL_S}
        if changes:
            self._writer.submit(changes)

    def _lengthen(self, known: StoredEvent, late: Event, tracked: _TrackedEvent | None) -> None:
        start_s, end_s = (
            float(min(known.start_s, late.start_s)),
            float(max(known.end_s, late.end_s)),
        )
        longer = replace(known, start_s=start_s, end_s=end_s)
        if tracked:
            tracked.event = longer
            change = tracked.change()
        else:
            self._settled[known.id] = longer
            write = partial(event_table.update, event=known.id, start_s=start_s, end_s=end_s)
            change = PendingWrite("event span", known.id, write)
        self._writer.submit([change])

    def _history(self, scene: Scene) -> History:
        if scene.name not in self.histories:
            rate_hz = max(camera.recipe.max_rate_hz for camera in scene.cameras.values())
            self.histories[scene.name] = History(scene.cameras, rate_hz)
        return self.histories[scene.name]

    def _follow(self, event: StoredEvent, trace: GrowingTrace) -> _TrackedEvent:
        tracked = _TrackedEvent(event, trace, self._new_fetcher(event))
        tracked.notified_rank = rank_of(event.causes)
        self._tracked.setdefault(event.scene, []).append(tracked)
        return tracked

    def _advance(self, tracked: _TrackedEvent, scene: Scene | None, now_s: float) -> bool:
        """True if it should be saved."""
        event = before = tracked.event
        if not event.closed and scene and (active := scene.pipeline.tracker.active):
            event = _progressed(event, active)
        lag_s = self._lags_s.get(event.scene, 0.0)
        fetched = tracked.fetcher.advance(event, scene, now_s, lag_s)
        over = fetched and now_s - lag_s > event.end_s + MARGIN_S + _LAST_FRAMES_S
        if over or time.monotonic() > tracked.settle_by_s:
            tracked.event = replace(event, evidence=tracked.fetcher.conclude(), settled=True)
            self.missed_evidence += sum(e.state == "missing" for e in tracked.event.evidence)
            return True
        tracked.event = replace(event, evidence=tracked.fetcher.evidence)
        due = tracked.traced and time.monotonic() - tracked.saved_s >= _SAVE_S
        return due or tracked.event.evidence != before.evidence


def _stored(scene: Scene, event: Event, quiet: QuietReason | None) -> StoredEvent:
    return StoredEvent(
        id=event_table.new_id(event.raised_s),
        scene=scene.name,
        start_s=float(event.start_s),
        raised_s=float(event.raised_s),
        end_s=float(event.end_s),
        peak=float(event.peak),
        peak_s=float(event.peak_s),
        causes=bounded_causes(event.causes),
        detectors=event.detectors,
        model_versions={name: scene.models[name].version for name in scene.known_views},
        quiet=quiet,
        found_late=event.found_late,
        gain=event.gain,
        evidence=tuple(
            Evidence(view, kind)
            if camera.pictures
            else Evidence(view, kind, "private", note=PRIVATE)
            for view, camera in scene.config.cameras.items()
            for kind in get_args(EvidenceKind)
        ),
    )


def _progressed(stored: StoredEvent, event: Event) -> StoredEvent:
    return replace(
        stored,
        end_s=float(event.end_s),
        peak=float(event.peak),
        peak_s=float(event.peak_s),
        causes=stored.causes if event.peak_s == stored.peak_s else bounded_causes(event.causes),
        detectors=event.detectors,
    )


def bounded_causes(causes: Sequence[Cause]) -> tuple[Cause, ...]:
    return tuple(map(_bounded_cause, causes[:_MAX_CAUSES]))


def _bounded_cause(cause: Cause) -> Cause:
    left, top, right, bottom = map(_fraction, cause.region)
    paths = tuple(
        tuple((_fraction(x), _fraction(y)) for x, y in path[:: len(path) // _MAX_PATH_POINTS + 1])
        for path in cause.paths[:_MAX_PATHS]
    )
    return replace(cause, region=(left, top, right, bottom), paths=paths)


def _fraction(value: float) -> float:
    return round(float(value), 4) if math.isfinite(value) else 0.0
