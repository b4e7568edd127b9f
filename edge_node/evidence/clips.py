"""Clips that every browser plays: H.264 in MP4, each frame at its own time."""

import io
from fractions import Fraction

import av
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter

from common.features.descriptor import slot_of
from edge_node.evidence.pictures import fitted_size, upright

LONGEST_S = 60.0
_MOST_FPS = 15
_TICK = Fraction(1, 1000)
# The index goes first, so that playing can start before the whole clip has come.
_INDEX_BYTES = 24_000


class Clip:
    """Takes frames in time order. It keeps the first one's size."""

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
