"""Opening and reading FFmpeg's inputs and frames, on every supported version of PyAV."""

import logging
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, cast

import av
import av.logging
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame
from av.video.reformatter import ColorRange, VideoReformatter
from numpy.typing import NDArray

from edge_node.images.frames import Frame, Picture

# As ITU-T H.273 numbers them.
_SCALABLE_MATRICES = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
_YCGCO = 8
# Formats whose first plane is 8-bit luma and nothing else.
_LUMA_FIRST = frozenset(
    {"gray", "nv12", "nv16", "nv21", "nv24", "nv42"}
    | {f"yuv{kind}{ratio}p" for kind in ("", "j", "a") for ratio in (410, 411, 420, 422, 440, 444)}
)
# Before 19, PyAV raises on a tag that is not UTF-8 unless told otherwise. 19 has no such option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"}
if int(av.__version__.partition(".")[0]) >= 19:
    _ANY_TAGS = {}


def open_input(source: str | Any, **arguments: Any) -> InputContainer:
    """`av.open` of an address or a file object, whatever the encoding of the input's tags."""
    container: InputContainer = av.open(source, "r", **arguments, **_ANY_TAGS)
    return container


def packets_and_losses(container: InputContainer) -> Iterator[tuple["av.Packet[Any]", bool]]:
    """Each packet, and whether any of the stream was lost while it was being read."""
    # FFmpeg reports a gap in RTP's sequence numbers only in its log. That log may hold addresses,
    # so it goes nowhere else.
    log = logging.getLogger("libav")
    log.propagate, log.handlers = False, [logging.NullHandler()]
    av.logging.set_skip_repeated(False)
    av.logging.set_level(av.logging.WARNING)
    packets = container.demux()
    while True:
        with av.logging.Capture() as lines:
            packet = next(packets, None)
        if packet is None:
            return
        yield packet, packet.is_corrupt or any("RTP: missed" in text for _, _, text in lines)


def scaler_matrix(frame: VideoFrame) -> dict[str, Any]:
    """Arguments for `reformat` that make it take a frame whose colour matrix it would refuse."""
    if frame.colorspace in _SCALABLE_MATRICES:
        return {}
    return {"src_colorspace": "ITU709", "dst_colorspace": "ITU709"}


def note_aspect(frames: list[VideoFrame], aspect: Fraction | None) -> list[VideoFrame]:
    """PyAV's frames do not carry their sample aspect ratio, so it is kept in their `opaque`."""
    if aspect and aspect != 1:
        for frame in frames:
            frame.opaque = Fraction(aspect.numerator, aspect.denominator)
    return frames


def quarter_turns(frame: VideoFrame) -> int:
    return round(frame.rotation / 90) % 4


def upright(frame: VideoFrame, size: tuple[int, int], scaler: VideoReformatter) -> Picture:
    """Blue, green and red, shape (height, width, 3)."""
    turns = quarter_turns(frame)
    width, height = size[::-1] if turns % 2 else size
    is_ycgco = frame.colorspace == _YCGCO
    layout = "yuv444p" if is_ycgco else "bgr24"
    picture = scaler.reformat(
        frame, width, height, layout, interpolation="AREA", threads=1, **scaler_matrix(frame)
    ).to_ndarray()
    if is_ycgco:
        picture = _from_ycgco(picture, full_range=frame.color_range == ColorRange.JPEG)
    # A copy, since a frame that needed no scaling is still the camera's.
    return np.rot90(picture, turns).astype(np.uint8, order="C")


def _from_ycgco(planes: NDArray[Any], *, full_range: bool) -> NDArray[Any]:
    luma, green, orange = planes.astype(np.float32)
    green, orange = green - 128, orange - 128
    colours = np.dstack([luma - green - orange, luma + green, luma - green + orange])
    return np.asarray(colours if full_range else (colours - 16) * (255 / 219)).clip(0, 255).round()


def frame_of(decoded: VideoFrame, time_s: float, index: int, after_cut: bool, key: bool) -> Frame:
    """A decoded frame for analysis. Its colours are converted only if an extractor asks."""

    def colour(size: tuple[int, int]) -> Picture:
        return upright(decoded, size, VideoReformatter())[..., ::-1]

    return Frame(time_s, luma_of(decoded), index, after_cut, key, colour)


def luma_of(frame: VideoFrame) -> Picture:
    """A decoded frame's grey levels, upright. For the usual formats nothing is copied."""
    turns = quarter_turns(frame)
    if frame.format.name not in _LUMA_FIRST:
        frame = frame.reformat(format="yuv420p", **scaler_matrix(frame))
    plane = frame.planes[0]
    rows = np.frombuffer(cast(bytes, plane), np.uint8, plane.height * abs(plane.line_size))
    luma = rows.reshape(plane.height, -1)[:, : plane.width]
    return np.ascontiguousarray(np.rot90(luma, turns)) if turns else luma
