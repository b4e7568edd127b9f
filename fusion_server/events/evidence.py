"""Fetching pictures and clips from edges, within limits: an event's, and live pictures."""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from common.config.folder import CameraId
from common.link.messages import EvidencePiece, EvidenceRequest, Message
from common.settings import Masks
from fusion_server.scoring.scene import Scene
from fusion_server.store.evidence_files import Done, Failed, Received
from fusion_server.store.records import (
    Evidence,
    EvidenceKind,
    LivePicture,
    NoPictureError,
    StoredEvent,
)

LiveKind = Literal["live", "plain"]
"""A live picture with the flow drawn on it, or without."""
Kind = Literal[LiveKind, "picture", "clip"]

RING_S = 50.0
"""How much video an edge holds."""
MAX_HELD_BYTES = 256 << 20
"""Of all unfinished transfers together."""


class _Limits(NamedTuple):
    size: int
    silence_s: float
    total_s: float
    signature: bytes
    signature_at: int


LIMITS: dict[Kind, _Limits] = {
    "live": _Limits(1 << 20, 2.0, 3.0, b"\xff\xd8\xff", 0),
    "plain": _Limits(1 << 20, 2.0, 3.0, b"\xff\xd8\xff", 0),
    "picture": _Limits(4 << 20, 8.0, 15.0, b"\xff\xd8\xff", 0),
    "clip": _Limits(32 << 20, 20.0, 150.0, b"ftyp", 4),
}


@dataclass(slots=True)
class _Transfer:
    request: EvidenceRequest
    done: Done
    asked_s: float
    received_s: float
    start_s: float = 0.0
    size: int = 0
    pieces: list[bytes] = field(default_factory=list)


class Transfers:
    """The open evidence requests, one of each kind for a camera. For the scoring thread.

    `privacy_masks` gives a camera's present ones, or None if no picture may leave it.
    """

    def __init__(
        self,
        send: Callable[[CameraId, Message], None],
        privacy_masks: Callable[[CameraId], Masks | None] = lambda _: (),
    ) -> None:
        self._send = send
        self._privacy_masks = privacy_masks
        self._open: dict[tuple[CameraId, Kind], _Transfer] = {}
        self._held_bytes = 0

    def ask(
        self, camera: CameraId, kind: Kind, span_s: tuple[float, float], now_s: float, done: Done
    ) -> bool:
        """False if the camera is private, or busy with this kind. Else `done` is called once."""
        if (camera, kind) in self._open or (masks := self._privacy_masks(camera)) is None:
            return False
        # Random, so that an answer to the server before a restart matches nothing.
        number = secrets.randbits(52)
        request = EvidenceRequest(
            request=number,
            kind="live" if kind == "plain" else kind,
            start_s=span_s[0],
            end_s=span_s[1],
            flow=kind != "plain",
            privacy_masks=masks,
        )
        self._open[camera, kind] = _Transfer(request, done, now_s, now_s)
        self._send(camera, request)
        return True

    def take(self, camera: CameraId, piece: EvidencePiece, now_s: float) -> None:
        """A piece that was not requested from this camera is ignored."""
        for kind in LIMITS:
            transfer = self._open.get((camera, kind))
            if transfer and transfer.request.request == piece.request:
                transfer.received_s = now_s
                if outcome := self._breach(camera, transfer.request, piece) or self._add(
                    transfer, piece
                ):
                    self._end(camera, kind, outcome)
                return

    def expire(self, now_s: float) -> None:
        for (camera, kind), transfer in list(self._open.items()):
            silent_s, total_s = abs(now_s - transfer.received_s), abs(now_s - transfer.asked_s)
            if silent_s > LIMITS[kind].silence_s or total_s > LIMITS[kind].total_s:
                self._end(camera, kind, Failed("Its edge did not answer in time.", answered=False))

    def _breach(
        self, camera: CameraId, request: EvidenceRequest, piece: EvidencePiece
    ) -> Failed | None:
        """Why a piece may show what it must not. It is then dropped unseen, with those before."""
        masks = self._privacy_masks(camera)
        if masks is None or not set(masks) <= set(request.privacy_masks):
            return Failed("The camera's privacy settings changed meanwhile.", answered=False)
        if masks and not piece.blanked:
            return Failed("Its edge is too old to blank privacy masks. Upgrade it.", answered=True)
        return None

    def _add(self, transfer: _Transfer, piece: EvidencePiece) -> Received | Failed | None:
        request = transfer.request
        limits = LIMITS[request.kind]
        if piece.refusal:
            reason = "".join(filter(str.isprintable, piece.refusal)).strip().rstrip(".")
            return Failed(f"{reason[:1].upper()}{reason[1:]}.", answered=True)
        if piece.index != len(transfer.pieces):
            return Failed("A piece of it was lost on the way.", answered=False)
        if transfer.size + len(piece.data) > limits.size:
            return Failed(f"It is larger than {limits.size >> 20} MB.", answered=True)
        if self._held_bytes + len(piece.data) > MAX_HELD_BYTES:
            return Failed("The server was fetching too many clips at once.", answered=False)
        # Empty pieces before the first bytes say that the edge is still encoding.
        if transfer.size == 0 and (piece.data or piece.last):
            if not piece.data.startswith(limits.signature, limits.signature_at):
                return Failed("What its edge sent is no JPEG picture or MP4 clip.", answered=True)
            plausible = request.start_s - RING_S <= piece.start_s <= request.end_s + RING_S
            transfer.start_s = piece.start_s if plausible else request.start_s
        transfer.pieces.append(piece.data)
        transfer.size += len(piece.data)
        self._held_bytes += len(piece.data)
        return Received(transfer.pieces, transfer.start_s) if piece.last else None

    def _end(self, camera: CameraId, kind: Kind, outcome: Received | Failed) -> None:
        transfer = self._open.pop((camera, kind))
        self._held_bytes -= transfer.size
        transfer.done(outcome)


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


INTERVAL_S = 0.5
MAX_REQUESTS_PER_S = 40
"""For all cameras together, so that a wall of pictures cannot slow scoring."""
_WAIT_S = 1.0
_STALE_S = 5.0


@dataclass(slots=True)
class _Feed:
    wanted_s: float = -math.inf
    asked_s: float = -math.inf
    answered_s: float = -math.inf
    asking: bool = False
    picture: LivePicture | None = None
    failure: str = "The camera has sent no picture yet."


class LivePictures:
    """A cache of live pictures, for any thread, so more viewers cause no more requests.

    `ask` calls back when the edge answers.
    """

    def __init__(self, ask: Callable[[CameraId, LiveKind, Done], None]) -> None:
        self._ask = ask
        self._feeds: dict[tuple[CameraId, LiveKind], _Feed] = {}
        self._requests_s: deque[float] = deque([-math.inf], maxlen=MAX_REQUESTS_PER_S)
        self._answered = threading.Condition()

    def get(self, camera: CameraId, kind: LiveKind = "live") -> LivePicture:
        with self._answered:
            now_s = time.monotonic()
            feed = self._feeds.setdefault((camera, kind), _Feed())
            # With many cameras in view each gets its share, or the first would take all.
            interval_s = max(INTERVAL_S, len(self._feeds) / MAX_REQUESTS_PER_S)
            feed.wanted_s = now_s
            due = not feed.asking and now_s - feed.asked_s >= interval_s
            if due and now_s - self._requests_s[0] >= 1:
                self._requests_s.append(now_s)
                feed.asking, feed.asked_s = True, now_s
                self._ask(camera, kind, partial(self._arrived, feed))
            self._answered.wait_for(lambda: not feed.asking, feed.asked_s + _WAIT_S - now_s)
            # An old picture would look like a calm scene.
            if feed.picture is None or now_s - feed.answered_s > _STALE_S + interval_s:
                raise NoPictureError(feed.failure)
            return feed.picture

    def forget_unwatched(self) -> None:
        with self._answered:
            since_s = time.monotonic() - _STALE_S
            self._feeds = {c: feed for c, feed in self._feeds.items() if feed.wanted_s > since_s}

    def _arrived(self, feed: _Feed, outcome: Received | Failed) -> None:
        with self._answered:
            feed.asking = False
            if isinstance(outcome, Failed):
                feed.picture, feed.failure = None, outcome.reason
            else:
                feed.picture = LivePicture(b"".join(outcome.pieces), outcome.start_s)
                feed.answered_s, feed.failure = time.monotonic(), "The camera's picture is late."
            self._answered.notify_all()
