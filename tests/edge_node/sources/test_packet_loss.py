"""A stream that loses network packets, with its frames handed over by the test."""

import random
from dataclasses import replace
from unittest import mock

import pytest

from edge_node.sources import stream as stream_module
from edge_node.sources.connection import CameraAccess
from edge_node.sources.live import ServerClock
from tests.support.videos import FPS, crowd, packets_of, write_video


def played(packets):
    """The frames by their number, the condition after each packet, and the stream."""
    now_s, frames, conditions = 0.0, {}, []
    with mock.patch.object(stream_module, "StreamReceiver") as receiver:
        receiver.return_value.fault = None
        clock = ServerClock(lambda: now_s, lambda: now_s)
        stream = stream_module.StreamSource(CameraAccess("rtsp://camera/1"), None, clock)
    deliver, source = receiver.call_args.args[2], stream.frames(lambda _: True, 320)
    for packet in packets:
        now_s = packet.received_s
        deliver(replace(packet))
        if frame := next(source):
            frames[round(frame.time_s * FPS)] = replace(frame, luma=frame.luma.copy())
        conditions.append(stream.condition)
    return frames, conditions, stream


def with_a_hole(packet):
    middle = len(packet.data) // 2
    return replace(packet, data=packet.data[:middle] + packet.data[middle + 900 :], incomplete=True)


@pytest.fixture(scope="module")
def h265(tmp_path_factory):
    video = tmp_path_factory.mktemp("loss") / "a.ts"
    return packets_of(write_video(video, crowd(6) * 2, codec="libx265"))


@pytest.mark.parametrize("seed", range(3))
def test_h265_gives_only_the_pictures_that_the_camera_sent(h265, seed):
    sent, dice = played(h265)[0], random.Random(seed)
    lossy = [
        with_a_hole(each) if n and dice.random() < 0.08 else each for n, each in enumerate(h265)
    ]
    frames, conditions, stream = played(lossy)
    assert len(sent) / 3 < len(frames) < len(sent)
    assert stream.damaged == len(sent) - len(frames)
    for number, frame in frames.items():
        assert (frame.luma == sent[number].luma).all()
        assert frame.after_cut == (number - 1 not in frames)
    assert set(conditions) == {"ok"}


def test_h265_is_stalled_only_after_eight_seconds_without_a_whole_keyframe(h265):
    lossy = [with_a_hole(each) if each.key and 0 < n < 110 else each for n, each in enumerate(h265)]
    conditions = played(lossy)[1]
    assert set(conditions[:88]) == set(conditions[110:]) == {"ok"}
    assert set(conditions[90:110]) == {"stalled"}


def test_h264_goes_on_after_a_lost_frame_with_no_flow_across_it_or_its_repair(tmp_path):
    packets = packets_of(write_video(tmp_path / "a.ts", crowd(6)))[:30]
    frames = played([*packets[:13], replace(packets[13], incomplete=True), *packets[15:]])[0]
    assert sorted(frames) == [*range(13), *range(15, 30)]
    assert [number for number, frame in frames.items() if frame.after_cut] == [0, 15, 20]
