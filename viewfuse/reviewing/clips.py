"""A moment's picture and clip. Clips are encoded anew, so they play whatever the source's codec."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter

from common.settings import Masks
from edge_node.evidence.responder import ClipEncoder, fitted_size
from edge_node.images.blanking import blank
from edge_node.sources.libav import upright
from viewfuse.offline.arrays import FrameArray
from viewfuse.offline.pieces import Divisible
from viewfuse.offline.takes import View
from viewfuse.reviewing.moments import Moment

_BEFORE_S, _AFTER_S, _LONGEST_S = 2.0, 1.5, 10.0
_PICTURE_WIDTH_PX = 640
_JPEG_QUALITY = 85
_BOX_COLOUR = (40, 200, 255)


@dataclass(frozen=True, slots=True)
class MomentClip:
    """A JPEG of a moment's peak with its region marked, and an H.264 MP4 around it."""

    picture: bytes
    video: bytes
    start_s: float
    """The take's time at which the video starts."""
    size: tuple[int, int]
    """The picture's width and height."""


def cut_clip(view: View, moment: Moment, privacy_masks: Masks = ()) -> MomentClip | None:
    """Only the clip's own seconds are decoded. None if the view has no pictures, as tracks."""
    start_s = max(moment.start_s - _BEFORE_S, moment.peak_s - 0.6 * _LONGEST_S, 0.0)
    end_s = min(moment.end_s + _AFTER_S, start_s + _LONGEST_S)
    encoder = peak = None
    for time_s, frame in _colour_frames(view, start_s):
        if time_s > end_s:
            break
        if encoder is None:
            encoder = ClipEncoder(time_s, frame, privacy_masks)
        encoder.add(time_s, frame)
        if peak is None or abs(time_s - moment.peak_s) < abs(peak[0] - moment.peak_s):
            peak = time_s, frame
    if encoder is None or peak is None:
        return None
    picture, size = _marked(peak[1], moment.causes[0].region, privacy_masks)
    return MomentClip(picture, encoder.finish(), encoder.start_s, size)


def _colour_frames(view: View, from_s: float) -> Iterator[tuple[float, VideoFrame]]:
    if isinstance(view, Divisible):
        yield from view.separate_reader().colour_frames(from_s)
    elif isinstance(view, FrameArray):
        for frame in view.frames(from_s):
            yield frame.time_s, VideoFrame.from_ndarray(frame.rgb(), format="rgb24")


def _marked(
    frame: VideoFrame, region: tuple[float, ...], privacy_masks: Masks
) -> tuple[bytes, tuple[int, int]]:
    """Small pictures are enlarged first, so that the box is as thin on all."""
    picture = blank(upright(frame, fitted_size(frame), VideoReformatter()), privacy_masks)
    scale = _PICTURE_WIDTH_PX / max(picture.shape[:2])
    enlarged = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
    height, width = enlarged.shape[:2]
    corners = np.multiply(region, [width, height] * 2).clip(2, [width - 3, height - 3] * 2)
    left, top, right, bottom = corners.round().astype(int).tolist()
    for colour, thickness in (((0, 0, 0), 4), (_BOX_COLOUR, 2)):
        cv2.rectangle(enlarged, (left, top), (right, bottom), colour, thickness, cv2.LINE_AA)
    encoded = cv2.imencode(".jpg", enlarged, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    return encoded.tobytes(), (width, height)
