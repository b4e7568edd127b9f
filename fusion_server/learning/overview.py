"""A learner's models and training state, as operators see them."""

from collections.abc import Mapping

from common.settings import DetectorName
from common.text import duration
from fusion_server.domain.reports import ModelVersion, TrainingState, VersionState
from fusion_server.domain.status import LearningStatus
from fusion_server.learning.learner import SceneLearner
from fusion_server.learning.schedule import ScheduleState
from fusion_server.models.store import ModelEntry

_FAILURES_OVERDUE = 3
_WITHHELD = "The newest model would miss events that the live one finds, so it is not live."
_REMEDY = "On the Models page, say whether they are normal, or make it live anyway."
_TOO_STILL = "A model is due, but the record holds too little movement to learn from."


def status(learner: SceneLearner, now_s: float) -> LearningStatus:
    states = {d: learner.schedule_state(d, now_s) for d in learner.config.detectors}
    progress, waiting_for = 1.0, _why_overdue(learner, states)
    overdue = bool(waiting_for)
    for detector, state in states.items():
        if state.unknown_views:
            # The nearest to ready, for that is the one that the next model waits for.
            view = max(state.unknown_views, key=state.progress)
            progress = state.progress(view)
            waiting_for = _why_unscored(learner, detector, state, view)
            if len(states) > 1:
                waiting_for = f"{detector.capitalize()} detector: {waiting_for}"
            break
    training = learner.running is not None
    return LearningStatus(progress, waiting_for, training, overdue, learner.is_overspent(now_s))


def versions(learner: SceneLearner) -> list[ModelVersion]:
    entries = sorted(learner.model_store.entries.values(), key=lambda entry: -entry.version)
    return [_version(learner, entry) for entry in entries]


def training_state(learner: SceneLearner, now_s: float) -> TrainingState:
    recorded = sum(s.stands_for_s for s in learner.record.segments), learner.record.size_bytes
    if learner.running:
        request = learner.running.request
        message = f"A {request.detector} model is being trained."
        return TrainingState("running", message, request.by, request.since_s, *recorded)
    if wanted := learner.wanted(now_s):
        message = f"A {wanted.detector} model waits for its turn to be trained."
        return TrainingState("waiting", message, wanted.by, wanted.since_s, *recorded)
    for failure in learner.failures.values():
        if failure.request.by or not failure.too_little:
            by, since_s = failure.request.by, failure.time_s
            return TrainingState("failed", failure.message, by, since_s, *recorded)
    return TrainingState("idle", _next_step(learner, now_s), "", None, *recorded)


def _why_overdue(learner: SceneLearner, states: Mapping[DetectorName, ScheduleState]) -> str:
    """Empty if nothing is."""
    # On a record that no longer grows, the schedule would go on training on old footage.
    if learner.record.fault:
        return learner.record.fault
    for detector, state in states.items():
        failure = learner.failures.get(detector)
        failing = failure and failure.count >= _FAILURES_OVERDUE and not failure.too_little
        if not failing and not state.is_overdue():
            continue
        if failure:
            return f"{failure.message} It will be tried again."
        if state.last.withheld_at_s is not None:
            return f"{_WITHHELD} {_REMEDY}"
        return "A model waits for its turn to be trained." if state.due() else _TOO_STILL
    return ""


def _why_unscored(
    learner: SceneLearner, detector: DetectorName, state: ScheduleState, view: str
) -> str:
    job = learner.running.job if learner.running else None
    if job and job.detector == detector and view in job.recipes:
        return "A model is being trained."
    if reason := learner.record.fault or state.lack(view):
        return reason
    if failure := learner.failures.get(detector):
        return f"{failure.message} It will be tried again."
    if state.known_views and state.last.withheld_at_s is not None:
        return f"The model that knows {view} would miss events that the live one finds. {_REMEDY}"
    return "There is enough footage; the scene waits for its turn to train."


def _next_step(learner: SceneLearner, now_s: float) -> str:
    if reason := status(learner, now_s).waiting_for:
        return reason
    states = [learner.schedule_state(detector, now_s) for detector in learner.config.detectors]
    if any(s.last.withheld_at_s is not None and not s.held for s in states):
        return _WITHHELD
    waits_s = [state.until_next_s() for state in states if not state.held]
    if not waits_s:
        return "An operator chose the live model, so it stays until someone retrains."
    if min(waits_s) <= 0:
        return _TOO_STILL
    return f"The next scheduled model comes after {duration(min(waits_s), 0)} more of footage."


def _version(learner: SceneLearner, entry: ModelEntry) -> ModelVersion:
    state: VersionState = "damaged" if entry.damaged else "retired" if entry.turn else "candidate"
    if entry is learner.model_store.live_entry(entry.detector):
        state = "live"
    return ModelVersion(
        version=entry.version,
        detector=entry.detector,
        state=state,
        origin=entry.origin,
        created_s=entry.created_s,
        created_by=entry.created_by,
        live_s=entry.live_s,
        live_by=entry.live_by,
        held=entry.held and state == "live",
        views=tuple(entry.recipes),
        summary=entry.summary,
        footage_span_s=entry.footage_span_s,
        notes=entry.notes,
        missed_s=entry.missed_s,
        silenced_s=entry.silenced_s,
        obstacle="" if state == "live" else learner.obstacle(entry),
    )
