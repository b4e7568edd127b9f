"""Probing a source: what it sends, and what analysing it will cost."""

import contextlib
import itertools
import math
import time
from dataclasses import dataclass

import cv2
import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter

from common.config.sources import Cut
from common.errors import InputError
from common.features.recipe import Recipe
from common.settings import Masks
from edge_node.evidence.responder import fitted_size
from edge_node.images.blanking import blank
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import FramePipeline, warm_up
from edge_node.sources.connection import CameraAccess, receive
from edge_node.sources.faults import StreamError, StreamFault
from edge_node.sources.libav import luma_of, open_input, upright
from edge_node.sources.packets import LONGEST_KEYFRAME_S, Decoder, Packet
from edge_node.sources.recordings import open_recording

_MOST_BYTES = 256_000_000
_GRID_WIDTH_PX = 1280


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """The measured properties of a source."""

    codec: str
    picture: VideoFrame
    fps: float
    """As measured, not as the header claims."""
    core_share: float
    analysed_fps: float
    is_blank: bool
    bits_per_s: float | None = None
    keyframe_s: float | None = None
    """The time between keyframes; infinite if only one came. None if all frames are."""
    damaged: int = 0


def probe_stream(access: CameraAccess, seconds: float) -> ProbeResult:
    started_s = time.process_time()
    packets = _collect(access, seconds)
    receiving_s = time.process_time() - started_s
    pipeline = _warm_pipeline()
    started_s = time.process_time() - receiving_s
    decoder, packet_rate = Decoder(packets[0].parameters), _real_rate(packets)
    picture, decoded, keys = None, [], []
    for place, packet in enumerate(packets):
        if pipeline.wants(place / packet_rate) or not packet.parameters.independent:
            for origin, picture in decoder.decode(packet):
                pipeline.add(Frame(place / packet_rate, luma_of(picture), place, key=origin.key))
                decoded.append(place)
                keys += [place] if origin.key else []
    if picture is None:
        raise StreamError(StreamFault.UNDECODABLE)
    fps, span_s = packet_rate, len(packets) / packet_rate
    if picture.interlaced_frame and not packets[0].parameters.independent and len(decoded) > 1:
        # Each field of a frame may come in a packet of its own.
        fps /= round((decoded[-1] - decoded[0]) / (len(decoded) - 1)) or 1
    keyframe_s = (keys[-1] - keys[0]) / (len(keys) - 1) / packet_rate if len(keys) > 1 else math.inf
    return ProbeResult(
        packets[0].parameters.codec,
        picture,
        fps,
        (time.process_time() - started_s) / span_s,
        min(fps, pipeline.describer.recipe.max_rate_hz),
        pipeline.health.is_blank,
        8 * sum(len(packet.data) for packet in packets) / span_s,
        None if len(keys) == len(decoded) > 1 else keyframe_s,
        decoder.failures,
    )


def probe_recording(cut: Cut, seconds: float, fps: float | None) -> ProbeResult:
    recording = open_recording(cut.path, fps, cut.first, cut.last)
    pipeline = _warm_pipeline()
    started_s = time.process_time()
    frames = recording.frames(0.0, pipeline.wants, pipeline.describer.recipe.width_px)
    for frame in itertools.takewhile(lambda frame: frame.time_s < seconds, frames):
        pipeline.add(frame)
    cost_s = time.process_time() - started_s
    if (shot := next(recording.colour_frames(0.0), None)) is None:
        raise InputError(f"None of the frames of {cut.path} can be decoded.")
    if cut.path.is_dir():
        height, width = next(recording.frames()).luma.shape
        codec, picture = "pictures", shot[1].reformat(width, height)
    else:
        with open_input(f"file:{cut.path.absolute()}") as container:
            codec, picture = container.streams.video[0].codec_context.name, shot[1]
    return ProbeResult(
        codec,
        picture,
        recording.fps,
        cost_s / min(seconds, recording.duration_s),
        min(recording.fps, pipeline.describer.recipe.max_rate_hz),
        pipeline.health.is_blank,
        damaged=recording.damaged,
    )


def with_grid(frame: VideoFrame, suffix: str, privacy_masks: Masks = ()) -> bytes:
    """A picture file with a line at each tenth, numbered as masks are written."""
    width, height = fitted_size(frame)
    scale = _GRID_WIDTH_PX / max(width, height)
    # Blanked before it is enlarged, which would spread a small picture's pixels past the margin.
    small = (width, height) if privacy_masks else None
    width, height = round(width * scale), round(height * scale)
    picture = blank(upright(frame, small or (width, height), VideoReformatter()), privacy_masks)
    picture = np.asarray(cv2.resize(picture, (width, height)), np.uint8)
    for colour, thickness in (((0, 0, 0), 2), ((255, 255, 255), 1)):
        for tenth in range(1, 10):
            x, y = round(width * tenth / 10), round(height * tenth / 10)
            cv2.line(picture, (x, 0), (x, height), colour, thickness)
            cv2.line(picture, (0, y), (width, y), colour, thickness)
    for tenth in range(1, 10):
        x, y = round(width * tenth / 10), round(height * tenth / 10)
        for text, (left, top) in ((f"x 0.{tenth}", (x - 28, 0)), (f"y 0.{tenth}", (0, y - 11))):
            cv2.rectangle(picture, (left, top), (left + 56, top + 22), (0, 0, 0), cv2.FILLED)
            place, font = (left + 6, top + 16), cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(picture, text, place, font, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return cv2.imencode(suffix, picture)[1].tobytes()


def _warm_pipeline() -> FramePipeline:
    cv2.setNumThreads(1)
    # Loading the kernels is no part of a camera's running cost.
    warm_up(Recipe())
    return FramePipeline(Recipe())


def _real_rate(packets: list[Packet]) -> float:
    """By the arrivals. Timestamps that agree with them give the finer figure."""
    # Many servers open with a burst of old frames.
    paced = [each for each in packets if each.received_s > packets[0].received_s + 0.5]
    paced = paced if len(paced) > 2 else packets
    fps = (len(paced) - 1) / max(paced[-1].received_s - paced[0].received_s, 1e-3)
    stamps_s = [each.stamp_s for each in packets if each.stamp_s is not None]
    if len(stamps_s) > 2 and (span_s := max(stamps_s) - min(stamps_s)):
        stamped_fps = (len(stamps_s) - 1) / span_s
        if abs(stamped_fps - fps) < 0.1 * fps:
            return stamped_fps
    return fps


def _collect(access: CameraAccess, seconds: float) -> list[Packet]:
    """From the first keyframe on."""
    packets: list[Packet] = []
    size, started_s = 0, math.inf
    with contextlib.closing(receive(access)) as arriving:
        for packet in arriving:
            started_s = min(started_s, packet.received_s)
            if packets or packet.key:
                packets.append(packet)
                size += len(packet.data)
                enough = packet.received_s - packets[0].received_s >= seconds or size > _MOST_BYTES
                if enough and len(packets) > 2:
                    break
            elif packet.received_s - started_s > LONGEST_KEYFRAME_S:
                raise StreamError(StreamFault.NO_FIRST_FRAME)
    return packets
