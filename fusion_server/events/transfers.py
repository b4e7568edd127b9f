"""Asking edges for pictures and clips, and assembling their pieces within limits."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from common.config.folder import CameraId
from common.link.messages import EvidencePiece, EvidenceRequest, Message
from fusion_server.store.evidence_files import Done, Failed, Received

Kind = Literal["live", "picture", "clip"]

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
    """The open evidence requests, one of each kind for a camera. For the scoring thread."""

    def __init__(self, send: Callable[[CameraId, Message], None]) -> None:
        self._send = send
        self._open: dict[tuple[CameraId, Kind], _Transfer] = {}
        self._held_bytes = 0

    def ask(
        self, camera: CameraId, kind: Kind, span_s: tuple[float, float], now_s: float, done: Done
    ) -> bool:
        """False if the camera is busy with one of this kind. Otherwise `done` is called once."""
        if (camera, kind) in self._open:
            return False
        # Random, so that an answer to the server before a restart matches nothing.
        number = secrets.randbits(52)
        request = EvidenceRequest(request=number, kind=kind, start_s=span_s[0], end_s=span_s[1])
        self._open[camera, kind] = _Transfer(request, done, now_s, now_s)
        self._send(camera, request)
        return True

    def take(self, camera: CameraId, piece: EvidencePiece, now_s: float) -> None:
        """A piece that was not requested from this camera is ignored."""
        for kind in LIMITS:
            transfer = self._open.get((camera, kind))
            if transfer and transfer.request.request == piece.request:
                transfer.received_s = now_s
                if outcome := self._add(transfer, piece):
                    self._end(camera, kind, outcome)
                return

    def expire(self, now_s: float) -> None:
        for (camera, kind), transfer in list(self._open.items()):
            silent_s, total_s = abs(now_s - transfer.received_s), abs(now_s - transfer.asked_s)
            if silent_s > LIMITS[kind].silence_s or total_s > LIMITS[kind].total_s:
                self._end(camera, kind, Failed("Its edge did not answer in time.", answered=False))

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
