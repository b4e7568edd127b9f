"""An event's life on the server: from being raised until its last clip is stored."""

import math
import sqlite3
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import get_args

from fusion_server.domain.events import QUIET_S, Event
from fusion_server.domain.frames import Cause
from fusion_server.events.evidence import MARGIN_S, PRIVATE, EvidenceFetcher
from fusion_server.events.late import LateEvent
from fusion_server.scoring.camera import MAX_LEAD_S
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import event_table
from fusion_server.store.records import Evidence, EvidenceKind, QuietReason, StoredEvent
from fusion_server.store.traces import GrowingTrace, History, Points
from fusion_server.store.writer import DatabaseWriter, PendingWrite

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


def event_change(event: StoredEvent, points: Points) -> PendingWrite:
    def write(connection: sqlite3.Connection) -> None:
        event_table.save(connection, event)
        points.write(connection, event.id)

    return PendingWrite("event", event.id, write, (event, points))


@dataclass(slots=True)
class _Incident:
    event: StoredEvent
    trace: GrowingTrace
    fetcher: EvidenceFetcher
    saved_s: float = 0.0
    traced: bool = False
    """The trace has grown since it was saved."""
    settle_by_s: float = math.inf
    armed_s: float = math.inf
    """Since when a quiet event's scene has no longer been quiet."""

    def change(self) -> PendingWrite:
        self.saved_s, self.traced = time.monotonic(), False
        return event_change(self.event, self.trace.points())

    def close(self, *, interrupted: bool) -> None:
        self.event = replace(self.event, closed=True, interrupted=interrupted)
        self.settle_by_s = time.monotonic() + _SETTLE_S


class EventRecorder:
    """Belongs to the scoring thread, and never waits.

    The caller stores the change that raises or closes an event; all progress is saved from here.
    """

    def __init__(
        self, writer: DatabaseWriter, gather: Callable[[StoredEvent], EvidenceFetcher]
    ) -> None:
        self.histories: dict[str, History] = {}
        self.missed_evidence = 0
        self._writer = writer
        self._gather = gather
        self._incidents: dict[str, list[_Incident]] = {}
        self._lags_s: dict[str, float] = {}
        """How far behind the clock each scene is scored."""
        self._settled: dict[str, StoredEvent] = {}

    def observe(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        history = self.histories.get(scene.name) or self._new_history(scene)
        incidents = self._incidents.get(scene.name, ())
        for step in steps:
            if step.frame_scores:
                time_s = step.frame.time_s
                history.add(time_s, step.frame_scores)
                self._lags_s[scene.name] = min(max(time.time() - time_s, 0.0), _MAX_LAG_S)
                for incident in incidents:
                    if not incident.event.closed or time_s <= incident.event.end_s + MARGIN_S:
                        incident.trace.add(time_s, step.frame_scores)
                        incident.traced = True

    def open(
        self, scene: Scene, event: Event, quiet: QuietReason | None
    ) -> tuple[StoredEvent, PendingWrite]:
        stored = _stored(scene, event, quiet)
        trace = GrowingTrace(scene.cameras)
        history = self.histories.get(scene.name) or self._new_history(scene)
        for time_s, frame_scores in history.recent:
            if time_s >= event.start_s - MARGIN_S:
                trace.add(time_s, frame_scores)
        return stored, self._follow(stored, trace).change()

    def close(self, scene: Scene, event: Event, now_s: float) -> tuple[StoredEvent, PendingWrite]:
        incident = next(i for i in self._incidents[scene.name] if not i.event.closed)
        incident.event = _progressed(incident.event, event)
        # Only a stop closes an event before its scene has been calm for a while.
        calm_s = now_s - self._lags_s.get(scene.name, 0.0) - event.end_s
        incident.close(interrupted=calm_s < QUIET_S - MAX_LEAD_S)
        return incident.event, incident.change()

    def add_late(
        self, scene: Scene, late: LateEvent, quiet: QuietReason | None
    ) -> tuple[StoredEvent, PendingWrite] | None:
        """None if the incident is stored already. That event is then lengthened to cover it."""
        event = late.event
        following = {i.event.id: i for i in self._incidents.get(scene.name, ())}
        for known in (*(i.event for i in following.values()), *self._settled.values()):
            apart_s = max(known.start_s - event.end_s, event.start_s - known.end_s)
            # A quiet event must not hide one that people should hear of.
            if (
                known.scene == scene.name
                and apart_s <= _SAME_INCIDENT_S
                and (quiet or not known.quiet)
            ):
                self._lengthen(known, event, following.get(known.id))
                return None
        incident = self._follow(_stored(scene, event, quiet), late.trace)
        incident.close(interrupted=not event.closed)
        return incident.event, incident.change()

    def request_evidence(self, scene: Scene, now_s: float) -> None:
        """Ask the edges for what the scene's events need by now. `tick` asks for the rest."""
        for incident in self._incidents.get(scene.name, ()):
            incident.fetcher.advance(incident.event, scene, now_s, self._lags_s.get(scene.name, 0))

    def recall(self, events: Iterable[StoredEvent]) -> None:
        """Take note of an earlier run's recent events."""
        self._settled |= {event.id: event for event in events if event.settled}

    def end_quiet(
        self, is_quiet: Callable[[str], bool], now_s: float
    ) -> list[tuple[StoredEvent, PendingWrite]]:
        """The quiet events whose scene is quiet no more, and has been abnormal since."""
        ended = []
        for scene, incidents in self._incidents.items():
            for incident in (i for i in incidents if i.event.quiet and not i.event.closed):
                incident.armed_s = math.inf if is_quiet(scene) else min(incident.armed_s, now_s)
                if incident.event.end_s >= incident.armed_s:
                    incident.event = replace(incident.event, quiet=None)
                    ended.append((incident.event, incident.change()))
        return ended

    def follows(self, event: StoredEvent) -> bool:
        return any(i.event.id == event.id for i in self._incidents.get(event.scene, ()))

    def resume(self, event: StoredEvent, points: Points | None) -> tuple[StoredEvent, PendingWrite]:
        """Take up an event that an earlier run left unsettled. An open one is closed."""
        trace = GrowingTrace(points.views, points.rows.tolist()) if points else GrowingTrace(())
        incident = self._follow(event, trace)
        incident.close(interrupted=event.interrupted or not event.closed)
        return incident.event, incident.change()

    def tick(self, scenes: Mapping[str, Scene], now_s: float) -> None:
        for name, history in list(self.histories.items()):
            if name not in scenes or history.views != tuple(scenes[name].cameras):
                del self.histories[name]
                self._lags_s.pop(name, None)
        changes = []
        for name, incidents in list(self._incidents.items()):
            scene = scenes.get(name)
            for incident in incidents:
                with scene.isolating() if scene else nullcontext():
                    if self._advance(incident, scene, now_s):
                        changes.append(incident.change())
            self.recall(incident.event for incident in incidents)
            incidents[:] = [incident for incident in incidents if not incident.event.settled]
            if not incidents:
                del self._incidents[name]
        self._settled = {id: e for id, e in self._settled.items() if now_s - e.end_s < RECALL_S}
        if changes:
            self._writer.submit(changes)

    def _lengthen(self, known: StoredEvent, late: Event, incident: _Incident | None) -> None:
        start_s, end_s = min(known.start_s, late.start_s), max(known.end_s, late.end_s)
        longer = replace(known, start_s=float(start_s), end_s=float(end_s))
        if incident:
            incident.event = longer
            change = incident.change()
        else:
            self._settled[known.id] = longer
            change = PendingWrite(
                "event span", known.id, lambda db: event_table.set_span(db, longer)
            )
        self._writer.submit([change])

    def _new_history(self, scene: Scene) -> History:
        rate_hz = max(camera.recipe.max_rate_hz for camera in scene.cameras.values())
        history = self.histories[scene.name] = History(scene.cameras, rate_hz)
        return history

    def _follow(self, event: StoredEvent, trace: GrowingTrace) -> _Incident:
        incident = _Incident(event, trace, self._gather(event))
        self._incidents.setdefault(event.scene, []).append(incident)
        return incident

    def _advance(self, incident: _Incident, scene: Scene | None, now_s: float) -> bool:
        """True if it should be saved."""
        event = before = incident.event
        if not event.closed and scene and (active := scene.pipeline.tracker.active):
            event = _progressed(event, active)
        lag_s = self._lags_s.get(event.scene, 0.0)
        gathered = incident.fetcher.advance(event, scene, now_s, lag_s)
        over = gathered and now_s - lag_s > event.end_s + MARGIN_S + _LAST_FRAMES_S
        if over or time.monotonic() > incident.settle_by_s:
            incident.event = replace(event, evidence=incident.fetcher.conclude(), settled=True)
            self.missed_evidence += sum(e.state == "missing" for e in incident.event.evidence)
            return True
        incident.event = replace(event, evidence=incident.fetcher.evidence)
        due = incident.traced and time.monotonic() - incident.saved_s >= _SAVE_S
        return due or incident.event.evidence != before.evidence


def _stored(scene: Scene, event: Event, quiet: QuietReason | None) -> StoredEvent:
    return StoredEvent(
        id=event_table.new_id(event.raised_s),
        scene=scene.name,
        start_s=float(event.start_s),
        raised_s=float(event.raised_s),
        end_s=float(event.end_s),
        peak=float(event.peak),
        peak_s=float(event.peak_s),
        causes=_bounded(event.causes),
        detectors=event.detectors,
        model_versions={name: scene.models[name].version for name in scene.known_views},
        quiet=quiet,
        found_late=event.found_late,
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
        causes=stored.causes if event.peak_s == stored.peak_s else _bounded(event.causes),
        detectors=event.detectors,
    )


def _bounded(causes: Sequence[Cause]) -> tuple[Cause, ...]:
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
