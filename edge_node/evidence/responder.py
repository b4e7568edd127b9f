"""Answering the server's requests for evidence, in threads that descriptors never wait for."""

import itertools
import logging
import os
import queue
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import av
from numpy.typing import NDArray

from common.errors import InputError
from common.link.messages import EvidencePiece, EvidenceRequest
from common.runtime.compiled import release_freed_memory
from common.runtime.worker import timed
from edge_node.evidence.media import LONGEST_S, ClipEncoder, jpeg
from edge_node.sources.live import ClipSource

log = logging.getLogger(__name__)

# A descriptor waits behind one piece at most, which takes an eighth of a second at 1 Mbit/s.
PIECE_BYTES = 16 * 1024
_WAITING_REQUESTS = 4
_NEAR_S = (0.25, 3.0)
_KEEP_ALIVE_S = 4.0
_CLIP_NICENESS = 10
_YIELD_S = 0.1
_GONE = "The camera has no pictures of that time."


class EvidenceSource(Protocol):
    """A camera from which evidence is taken."""

    @property
    def footage(self) -> ClipSource | None: ...

    @property
    def is_behind(self) -> bool: ...

    def velocity(self) -> NDArray[Any] | None: ...


class _RefusalError(Exception):
    """The reason, for the server, why there is no evidence."""


class EvidenceResponder:
    """A handler of evidence requests. `serve_pictures` and `serve_clips` need a thread each."""

    def __init__(
        self,
        camera: Callable[[], EvidenceSource],
        send: Callable[[EvidencePiece], bool],
        now_s: Callable[[], float],
    ) -> None:
        self._camera = camera
        self._send = send
        self._now_s = now_s
        self._pictures: queue.SimpleQueue[EvidenceRequest | None] = queue.SimpleQueue()
        self._clips: queue.SimpleQueue[EvidenceRequest | None] = queue.SimpleQueue()
        self._closed = False

    def ask(self, request: EvidenceRequest) -> None:
        """One request too many is ignored. The server asks again."""
        waiting = self._clips if request.kind == "clip" else self._pictures
        if waiting.qsize() < _WAITING_REQUESTS:
            waiting.put(request)

    def serve_pictures(self) -> None:
        self._serve(self._pictures)

    def serve_clips(self) -> None:
        # An event sets all of a scene's edges encoding at once, beside other scenes' cameras.
        # Only on Linux does a thread have a priority of its own.
        if sys.platform == "linux":
            os.nice(_CLIP_NICENESS)
        self._serve(self._clips)

    def close(self) -> None:
        self._closed = True
        self._pictures.put(None)
        self._clips.put(None)

    def answer(self, request: EvidenceRequest) -> Iterator[EvidencePiece]:
        index = itertools.count()

        def piece(**fields: Any) -> EvidencePiece:
            return EvidencePiece(request=request.request, index=next(index), **fields)

        try:
            for start_s, data in self._make(request):
                for at in range(0, len(data) or 1, PIECE_BYTES):
                    last = 0 < len(data) <= at + PIECE_BYTES
                    yield piece(last=last, data=data[at : at + PIECE_BYTES], start_s=start_s)
        except _RefusalError as refusal:
            yield piece(last=True, refusal=str(refusal))
        except (av.FFmpegError, InputError) as error:
            log.warning("a %s could not be made: %s", request.kind, str(error).partition("\n")[0])
            yield piece(last=True, refusal="The camera's video could not be read.")

    def _serve(self, waiting: "queue.SimpleQueue[EvidenceRequest | None]") -> None:
        while (request := waiting.get()) and not self._closed:
            for piece in timed(self.answer(request)):
                if not self._send(piece):
                    break
            if request.kind != "live":
                release_freed_memory()

    def _make(self, request: EvidenceRequest) -> Iterator[tuple[float, bytes]]:
        """The first frame's time and the file. Empty ones before it say that work goes on."""
        camera = self._camera()
        if (footage := camera.footage) is None:
            raise _RefusalError("This camera is set to keep its pictures to itself.")
        if request.kind == "clip":
            yield from self._clip(footage, request.start_s, request.end_s)
        elif request.kind == "picture":
            yield self._picture(footage, request.start_s)
        elif (shot := footage.newest()) and abs(self._now_s() - shot[0]) <= 2 * _NEAR_S[-1]:
            yield shot[0], jpeg(shot[1], camera.velocity())
        else:
            raise _RefusalError("No pictures are coming from the camera.")

    def _picture(self, footage: ClipSource, time_s: float) -> tuple[float, bytes]:
        for near_s in _NEAR_S:
            shots = footage.between(time_s - near_s, time_s + near_s)
            if shot := min(shots, key=lambda shot: abs(shot[0] - time_s), default=None):
                return shot[0], jpeg(shot[1])
        raise _RefusalError(_GONE)

    def _clip(
        self, footage: ClipSource, start_s: float, end_s: float
    ) -> Iterator[tuple[float, bytes]]:
        shots = footage.between(start_s, min(end_s, start_s + LONGEST_S))
        if (first := next(shots, None)) is None:
            raise _RefusalError(_GONE)
        clip, sent_s = ClipEncoder(*first), time.monotonic()
        for shot in shots:
            if self._closed:
                return
            # When the processor is short, descriptors come first.
            if self._camera().is_behind:
                time.sleep(_YIELD_S)
            clip.add(*shot)
            if time.monotonic() - sent_s > _KEEP_ALIVE_S:
                yield clip.start_s, b""
                sent_s = time.monotonic()
        yield clip.start_s, clip.finish()
