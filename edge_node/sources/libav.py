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

from edge_node.images.frames import Picture

# As ITU-T H.273 numbers them.
_SCALABLE_MATRICES = frozenset({0, 1, 2, 4, 5, 6, 7, 9})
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


def luma_of(frame: VideoFrame) -> Picture:
    """A decoded frame's grey levels, upright. For the usual formats nothing is copied."""
    turns = quarter_turns(frame)
    if frame.format.name not in _LUMA_FIRST:
        frame = frame.reformat(format="yuv420p", **scaler_matrix(frame))
    plane = frame.planes[0]
    rows = np.frombuffer(cast(bytes, plane), np.uint8, plane.height * abs(plane.line_size))
    luma = rows.reshape(plane.height, -1)[:, : plane.width]
    return np.ascontiguousarray(np.rot90(luma, turns)) if turns else luma
