"""Answering the server's requests for evidence, in threads that descriptors never wait for.

Pictures are JPEG, with the flow drawn on live ones if asked. Clips are H.264 in MP4.
"""

import io
import itertools
import logging
import os
import queue
import sys
import time
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, Protocol

import av
import cv2
import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from common.errors import InputError
from common.features.descriptor import slot_of
from common.link.messages import EvidencePiece, EvidenceRequest
from common.runtime.compiled import release_freed_memory
from common.runtime.worker import timed
from common.settings import Masks
from edge_node.images.blanking import blank
from edge_node.images.frames import Picture
from edge_node.sources.libav import quarter_turns, upright
from edge_node.sources.live import ClipSource

WIDTH_PX = 640
_QUALITY = 82
_ARROWS_ACROSS = 32
# An arrow shows how far its part of the picture moves in this time.
_ARROW_S = 0.4
_SLOWEST = 0.012  # picture widths a second
_ARROW_COLOUR = (60, 230, 255)


def fitted_size(frame: VideoFrame) -> tuple[int, int]:
    """The upright width and height, both even, with the longer at most `WIDTH_PX`.

    The result has square pixels, by the ratio that `note_aspect` left on the frame.
    """
    aspect = float(frame.opaque) if isinstance(frame.opaque, Fraction) and frame.opaque else 1.0
    sides = (
        (frame.width * aspect, frame.height) if aspect > 1 else (frame.width, frame.height / aspect)
    )
    scale = min(1.0, WIDTH_PX / max(sides))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in sides)
    return (height, width) if quarter_turns(frame) % 2 else (width, height)


def jpeg(frame: VideoFrame, masks: Masks, velocity: NDArray[Any] | None = None) -> bytes:
    """`masks` are blanked. `velocity` is in widths and heights a second: (2, rows, columns)."""
    picture = blank(upright(frame, fitted_size(frame), VideoReformatter()), masks)
    if velocity is not None:
        _draw(picture, velocity)
    return cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _QUALITY])[1].tobytes()


def _draw(picture: Picture, velocity: NDArray[Any]) -> None:
    height, width = picture.shape[:2]
    grid = (_ARROWS_ACROSS, max(1, round(_ARROWS_ACROSS * height / width)))
    across, down = (cv2.resize(part, grid, interpolation=cv2.INTER_AREA) for part in velocity)
    reach = (across * width + 1j * down * height) * _ARROW_S
    for row, column in np.argwhere(np.abs(reach) > _SLOWEST * width * _ARROW_S):
        start = complex((column + 0.5) * width / grid[0], (row + 0.5) * height / grid[1])
        arrow = complex(reach[row, column])
        end = start + arrow * min(1.0, width / 8 / abs(arrow))
        ends = (round(start.real), round(start.imag)), (round(end.real), round(end.imag))
        tip = min(0.5, 5 / abs(end - start))
        for colour, thickness in (((0, 0, 0), 2), (_ARROW_COLOUR, 1)):
            cv2.arrowedLine(picture, *ends, colour, thickness, cv2.LINE_AA, tipLength=tip)


LONGEST_S = 60.0
_MOST_FPS = 15
_TICK = Fraction(1, 1000)
# The index goes first, so that playing can start before the whole clip has come.
_INDEX_BYTES = 24_000


class ClipEncoder:
    """An MP4 encoder for frames in time order. The clip has the first frame's size."""

    def __init__(self, start_s: float, first: VideoFrame, masks: Masks = ()) -> None:
        self.start_s = start_s
        self._masks = masks
        self._file = io.BytesIO()
        self._container = av.open(self._file, "w", "mp4", options={"moov_size": str(_INDEX_BYTES)})
        # Without look-ahead the encoder holds few frames, and so takes little memory.
        options = {"preset": "superfast", "tune": "zerolatency", "crf": "26", "profile": "main"}
        options |= {"maxrate": "2000000", "bufsize": "2000000"}
        self._stream = self._container.add_stream("libx264", _MOST_FPS, options)
        encoder = self._stream.codec_context
        encoder.width, encoder.height = self._size = fitted_size(first)
        encoder.pix_fmt = "yuv420p"
        self._stream.time_base = encoder.time_base = _TICK
        encoder.thread_count = 1
        encoder.gop_size = 2 * _MOST_FPS
        self._to_colours, self._to_video = VideoReformatter(), VideoReformatter()
        self._slot = -1
        self.add(start_s, first)

    def add(self, time_s: float, frame: VideoFrame) -> None:
        slot = slot_of(time_s - self.start_s, _MOST_FPS)
        if slot <= self._slot:
            return
        self._slot = slot
        picture = blank(upright(frame, self._size, self._to_colours), self._masks)
        colours = VideoFrame.from_ndarray(picture, "bgr24")
        video = self._to_video.reformat(colours, format="yuv420p", threads=1)
        video.pts, video.time_base = round((time_s - self.start_s) / _TICK), _TICK
        self._container.mux(self._stream.encode(video))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._file.getvalue()


log = logging.getLogger(__name__)

# A descriptor waits behind one piece at most, which takes an eighth of a second at 1 Mbit/s.
PIECE_BYTES = 16 * 1024
_WAITING_REQUESTS = 4
_NEAR_S = (0.25, 3.0)
_KEEP_ALIVE_S = 4.0
_CLIP_NICENESS = 10
_YIELD_S = 0.1
_PRIVATE = "This camera is set to keep its pictures to itself."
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
            return EvidencePiece(request=request.request, index=next(index), blanked=True, **fields)

        try:
            for start_s, data in self._make(request):
                for at in range(0, len(data) or 1, PIECE_BYTES):
                    # The setting may have changed while a clip was being made or sent.
                    if self._camera().footage is None:
                        raise _RefusalError(_PRIVATE)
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
        camera, masks = self._camera(), request.privacy_masks
        if (footage := camera.footage) is None:
            raise _RefusalError(_PRIVATE)
        if request.kind == "clip":
            yield from self._clip(footage, request.start_s, request.end_s, masks)
        elif request.kind == "picture":
            yield self._picture(footage, request.start_s, masks)
        elif (shot := footage.newest()) and abs(self._now_s() - shot[0]) <= 2 * _NEAR_S[-1]:
            yield shot[0], jpeg(shot[1], masks, camera.velocity() if request.flow else None)
        else:
            raise _RefusalError("No pictures are coming from the camera.")

    def _picture(self, footage: ClipSource, time_s: float, masks: Masks) -> tuple[float, bytes]:
        for near_s in _NEAR_S:
            shots = footage.between(time_s - near_s, time_s + near_s)
            if shot := min(shots, key=lambda shot: abs(shot[0] - time_s), default=None):
                return shot[0], jpeg(shot[1], masks)
        raise _RefusalError(_GONE)

    def _clip(
        self, footage: ClipSource, start_s: float, end_s: float, masks: Masks
    ) -> Iterator[tuple[float, bytes]]:
        shots = footage.between(start_s, min(end_s, start_s + LONGEST_S))
        if (first := next(shots, None)) is None:
            raise _RefusalError(_GONE)
        clip, sent_s = ClipEncoder(*first, masks), time.monotonic()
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
