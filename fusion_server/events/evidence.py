"""Which pictures and clips an event needs at each moment, and fetching them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from common.config.folder import CameraId
from fusion_server.events.transfers import RING_S, Transfers
from fusion_server.scoring.scene import Scene
from fusion_server.store.evidence_files import Done, Failed, Received
from fusion_server.store.records import Evidence, EvidenceKind, StoredEvent

MARGIN_S = 5.0
"""Clips and traces begin this long before an event, and end this long after it."""
MAX_CLIP_S = 40.0

PRIVATE = "This camera is set to send no pictures."
NO_EDGE = "Its edge is not connected."

_ARRIVAL_S = 0.5
"""The last frame of a clip is in the edge's ring by this long after its capture."""
_PAUSE_S = 2.0
_MAX_BAD_ANSWERS = 3

Span = tuple[float, float]
Save = Callable[[str, Evidence, Received, Done], None]
"""Writes an event's file, and later reports how that went."""


def wanted_span(event: StoredEvent, kind: EvidenceKind, now_s: float) -> Span | None:
    """The span of video that should be on the disk by now.

    The picture follows the peak, whose region is drawn on it. An event that goes on gets an early
    clip, so that operators need not wait for its end to see it.
    """
    if kind == "picture":
        return event.peak_s, event.peak_s
    first_s, held_s = event.start_s - MARGIN_S, now_s - _ARRIVAL_S
    last_s = first_s + MAX_CLIP_S
    if event.closed:
        last_s = min(last_s, event.end_s + MARGIN_S)
    elif held_s < last_s:
        last_s = min(last_s, event.raised_s + MARGIN_S)
    return (first_s, last_s) if last_s <= held_s else None


@dataclass(slots=True)
class _EvidenceTask:
    evidence: Evidence
    busy: bool = False
    ended_s: float = 0.0
    bad_answers: dict[Span, int] = field(default_factory=dict)


class EvidenceFetcher:
    """The fetcher of one event's pictures and clips. For the scoring thread."""

    def __init__(self, event: StoredEvent, transfers: Transfers, save: Save) -> None:
        self._tasks = [_EvidenceTask(evidence) for evidence in event.evidence]
        self._transfers = transfers
        self._save = save
        self._now_s = self._lag_s = 0.0
        self._found_late = event.found_late

    @property
    def evidence(self) -> tuple[Evidence, ...]:
        return tuple(task.evidence for task in self._tasks)

    def advance(
        self, event: StoredEvent, scene: Scene | None, now_s: float, lag_s: float = 0.0
    ) -> bool:
        """Ask for what is due. True when nothing is left to ask or to wait for.

        `lag_s` is how late the scene's frames come, and so also reach the edges' rings.
        """
        self._now_s, self._lag_s = now_s, lag_s
        waiting = [e for e in self._tasks if not self._advance(e, event, scene, now_s)]
        return event.closed and not waiting

    def conclude(self) -> tuple[Evidence, ...]:
        late = "The server was not running while the edge still held it."
        if self._found_late:
            late = f"The event was found late, and an edge holds only {RING_S:.0f} s of video."
        return tuple(
            replace(e, state="missing", note=e.note or late) if e.state == "pending" else e
            for e in self.evidence
        )

    def _advance(
        self, task: _EvidenceTask, event: StoredEvent, scene: Scene | None, now_s: float
    ) -> bool:
        evidence = task.evidence
        if task.busy or evidence.state == "private":
            return not task.busy
        if scene is None or evidence.view not in scene.cameras:
            self._set_note(task, "The camera was removed.")
            return True
        if not scene.config.cameras[evidence.view].pictures:
            if evidence.state != "ready":
                task.evidence = replace(evidence, state="private", note=PRIVATE)
            return True
        span_s = wanted_span(event, evidence.kind, now_s - self._lag_s)
        if span_s is None:
            return False
        if (
            (evidence.state == "ready" and evidence.until_s == span_s[1])
            or task.bad_answers.get(span_s, 0) >= _MAX_BAD_ANSWERS
            or now_s > span_s[1] + RING_S
        ):
            return True
        if scene.cameras[evidence.view].state(now_s) == "no_edge":
            self._set_note(task, NO_EDGE)
        elif abs(now_s - task.ended_s) >= _PAUSE_S:
            done = partial(self._on_answer, task, event.id, span_s)
            camera = CameraId(event.scene, evidence.view)
            task.busy = self._transfers.ask(camera, evidence.kind, span_s, now_s, done)
        return False

    def _on_answer(
        self, task: _EvidenceTask, event: str, span_s: Span, outcome: Received | Failed
    ) -> None:
        held = task.evidence
        if isinstance(outcome, Failed):
            self._finish(task, span_s, outcome)
        elif held.state == "ready" and held.kind == "clip" and outcome.start_s > held.start_s + 2:
            # The early clip shows how the event began, and this later one does not.
            task.evidence, task.busy = replace(held, until_s=span_s[1]), False
        else:
            self._save(event, held, outcome, partial(self._finish, task, span_s))

    def _finish(self, task: _EvidenceTask, span_s: Span, outcome: Received | Failed) -> None:
        task.busy, task.ended_s = False, self._now_s
        if isinstance(outcome, Failed):
            task.bad_answers = {span_s: task.bad_answers.get(span_s, 0) + outcome.answered}
            self._set_note(task, outcome.reason)
        else:
            view, kind = task.evidence.view, task.evidence.kind
            task.evidence = Evidence(view, kind, "ready", outcome.start_s, span_s[1], outcome.size)

    @staticmethod
    def _set_note(task: _EvidenceTask, note: str) -> None:
        if task.evidence.state != "ready":
            task.evidence = replace(task.evidence, note=note)
