"""Evidence files: JPEG pictures with the flow drawn on them, and H.264 clips in MP4."""

import io
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from common.features.descriptor import slot_of
from edge_node.images.frames import Picture
from edge_node.sources.libav import quarter_turns, upright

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


def jpeg(frame: VideoFrame, velocity: NDArray[Any] | None = None) -> bytes:
    """`velocity` is in picture widths and heights a second, shape (2, rows, columns)."""
    picture = upright(frame, fitted_size(frame), VideoReformatter())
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

    def __init__(self, start_s: float, first: VideoFrame) -> None:
        self.start_s = start_s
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
        colours = VideoFrame.from_ndarray(upright(frame, self._size, self._to_colours), "bgr24")
        video = self._to_video.reformat(colours, format="yuv420p", threads=1)
        video.pts, video.time_base = round((time_s - self.start_s) / _TICK), _TICK
        self._container.mux(self._stream.encode(video))

    def finish(self) -> bytes:
        self._container.mux(self._stream.encode(None))
        self._container.close()
        return self._file.getvalue()
