"""Decoding and keeping up, with the camera's frames handed over by the test."""

import itertools
from unittest import mock

import pytest

from common.features.recipe import Recipe
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources import stream as stream_module
from edge_node.sources.connection import CameraAccess
from edge_node.sources.libav import luma_of
from edge_node.sources.live import ServerClock
from edge_node.sources.packets import CodecParameters, Decoder, Packet, PacketQueue
from edge_node.sources.stream import StreamSource
from tests.support.videos import crowd, packets_of, write_video


def stream_of(now_s, **options):
    """A stream on the clock `now_s`, and the function that hands it a packet."""
    with mock.patch.object(stream_module, "StreamReceiver") as receiver:
        clock = ServerClock(now_s, lambda: now_s() + 1000)
        stream = StreamSource(CameraAccess("rtsp://camera/1"), None, clock, **options)
    deliver = receiver.call_args.args[2]
    return stream, deliver


def test_an_edge_that_is_behind_skips_to_the_newest_frame(tmp_path):
    packets = packets_of(write_video(tmp_path / "a.mp4", crowd(6)))[:56]
    stream, deliver = stream_of(lambda: 5.5)
    for packet in packets:
        deliver(packet)
    frames = list(itertools.islice(filter(None, stream.frames(lambda _: True, 320)), 3))
    assert [frame.time_s for frame in frames] == pytest.approx([1005.3, 1005.4, 1005.5])
    assert [frame.after_cut for frame in frames] == [True, False, False]
    assert stream.skipped == 53


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
def test_only_frames_that_are_analysed_are_converted(tmp_path, codec):
    packets = packets_of(write_video(tmp_path / "a.mkv", crowd(6), 30, codec, keyframe_s=2))
    now_s, describer, converted = 0.0, Describer(Recipe()), []
    stream, deliver = stream_of(lambda: now_s, delay_s=0.2)
    frames = stream.frames(describer.wants, 320)
    for packet in packets:
        now_s = packet.received_s
        deliver(packet)
        if frame := next(frames):
            describer.add(frame)
            converted.append(frame.time_s)
    assert converted == pytest.approx([999.8 + slot / 15 for slot in range(30)], abs=0.002)


def test_frames_out_of_order_come_out_in_order_at_even_times(tmp_path):
    video = write_video(tmp_path / "a.mp4", crowd(6), preset="veryfast", tune="psnr", bf="2")
    packets = packets_of(video)
    assert [packet.stamp_s for packet in packets] != sorted(packet.stamp_s for packet in packets)
    now_s, times_s = 0.0, []
    stream, deliver = stream_of(lambda: now_s)
    frames = stream.frames(lambda _: True, 320)
    for packet in packets:
        now_s = packet.received_s
        deliver(packet)
        times_s += [frame.time_s] if (frame := next(frames)) else []
    assert len(times_s) >= len(packets) - 2
    assert [b - a for a, b in itertools.pairwise(times_s)] == pytest.approx(
        [0.1] * (len(times_s) - 1)
    )


def test_a_local_cameras_uncompressed_frames_decode():
    parameters = CodecParameters("rawvideo", True, None, (64, 48, "yuyv422"))
    packet = Packet(bytes([200, 128]) * 64 * 48, parameters, True, 0.0, 0.0, 0.0)
    [(_, picture)] = Decoder(parameters).decode(packet)
    assert (luma_of(picture) == 200).all()


def test_the_backlog_is_bounded_when_no_keyframe_comes():
    backlog, parameters = PacketQueue(), CodecParameters("h264", False)
    for number in range(5000):
        backlog.put(Packet(bytes(100_000), parameters, number == 0, None, number, number))
        assert len(backlog) <= 161
    assert backlog.take(0) is None


@pytest.mark.parametrize("stall_s", [1, 4.9])
def test_a_burst_of_late_frames_is_analysed_in_full(tmp_path, stall_s):
    packets = packets_of(write_video(tmp_path / "a.mp4", crowd(10)))
    for packet in packets:
        if 1 <= packet.received_s < 1 + stall_s:
            packet.arrival_s = packet.received_s = 1 + stall_s
    now_s, waiting, analysed = 0.0, list(packets), []
    stream, deliver = stream_of(lambda: now_s)
    frames = stream.frames(lambda _: True, 320)
    for packet in packets:
        now_s = max(now_s, packet.received_s)
        while waiting and waiting[0].received_s <= now_s:
            deliver(waiting.pop(0))
        analysed.append(next(frames))
        assert stream.skipped == 0
        now_s += 0.035
    assert [frame.time_s for frame in analysed] == pytest.approx(
        [1000 + number / 10 for number in range(len(packets))]
    )
    assert not any(frame.after_cut for frame in analysed[1:])


def test_a_still_camera_wakes_for_batches_and_loses_no_frame(tmp_path):
    packets = packets_of(write_video(tmp_path / "a.mp4", crowd(6), 30))
    now_s, waiting, wakes = 0.0, list(packets), 0
    stream, deliver = stream_of(lambda: now_s)

    def sleep(seconds):
        nonlocal now_s, wakes
        now_s, wakes = now_s + seconds + 0.15, wakes + 1  # A busy host wakes it late.
        while waiting and waiting[0].received_s <= now_s:
            deliver(waiting.pop(0))

    stream.is_still = True
    with mock.patch.object(stream._closed, "wait", sleep):
        analysed = list(itertools.islice(stream.frames(lambda _: True, 320), len(packets)))
    assert [frame.index for frame in analysed] == list(range(len(packets)))
    assert stream.skipped == 0
    assert wakes < len(packets) / 4
