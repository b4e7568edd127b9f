"""Pictures and clips from a ring of compressed video."""

import io
import itertools
from dataclasses import replace
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from common.link.messages import EvidenceRequest
from edge_node.evidence.responder import EvidenceResponder
from edge_node.sources.packets import SPAN_S, Decoder, PacketRingBuffer
from tests.support.videos import crowd, packets_of, write_video

START_S = 1.8e9


def counting(count, size=(1280, 720)):
    """Red pictures with a white bar whose length is the frame's number."""
    for number in range(count):
        picture = np.full((size[1], size[0], 3), (40, 40, 200), np.uint8)
        picture[: size[1] // 4, : number * size[0] // 160] = 255
        yield picture


def number_of(picture):
    return round(160 * float((picture[8, :, 0] > 150).mean()))


def ring_of(packets, ring=None):
    ring = ring or PacketRingBuffer()
    for packet in packets:
        ring.add(replace(packet, time_s=START_S + packet.stamp_s))
    return ring


def ask(footage, kind, start_s=0.0, end_s=0.0, velocity=None, flow=True, masks=()):
    camera = SimpleNamespace(footage=footage, is_behind=False, velocity=lambda: velocity)
    responder = EvidenceResponder(lambda: camera, None, lambda: START_S)
    request = EvidenceRequest(
        request=7,
        kind=kind,
        start_s=START_S + start_s,
        end_s=START_S + end_s,
        flow=flow,
        privacy_masks=masks,
    )
    pieces = list(responder.answer(request))
    assert [(p.request, p.index, p.last) for p in pieces] == [
        (7, index, index == len(pieces) - 1) for index in range(len(pieces))
    ]
    data = b"".join(piece.data for piece in pieces)
    return SimpleNamespace(
        data=data, start_s=pieces[0].start_s - START_S, refusal=pieces[-1].refusal
    )


def frames_of(clip):
    with av.open(io.BytesIO(clip)) as container:
        stream = container.streams.video[0]
        frames = [(f.time, f.to_ndarray(format="bgr24")) for f in container.decode(stream)]
        assert (stream.name, stream.format.name) == ("h264", "yuv420p")
        assert stream.profile in ("Main", "Constrained Baseline")
    return frames


def decoded(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"tune": "psnr", "bf": "2"}), ("libx265", {}), ("mjpeg", {})],
)
def test_any_codec_gives_the_right_picture_and_a_clip_for_browsers(tmp_path, codec, options):
    video = write_video(tmp_path / "a.mkv", counting(40, (960, 540)), 10, codec, **options)
    ring = ring_of(packets_of(video))
    picture = ask(ring, "picture", 2.32)
    assert picture.start_s == pytest.approx(2.3)
    assert number_of(decoded(picture.data)) == 23

    clip = ask(ring, "clip", 1.25, 3.55)
    assert clip.start_s == pytest.approx(1.3)
    assert clip.data.index(b"moov") < clip.data.index(b"mdat")
    frames = frames_of(clip.data)
    assert [number_of(picture) for _, picture in frames] == list(range(13, 36))
    assert [time_s for time_s, _ in frames] == pytest.approx(np.arange(23) / 10, abs=0.002)
    for shown in (frames[-1][1], decoded(picture.data)):
        assert shown.shape == (360, 640, 3)
        assert shown[200, 300] == pytest.approx([40, 40, 200], abs=6)


def test_a_clip_keeps_true_time_across_a_reconnection_and_a_change_of_size(tmp_path):
    first = packets_of(write_video(tmp_path / "a.mp4", counting(10, (320, 180))))
    second = packets_of(write_video(tmp_path / "b.mp4", counting(10, (480, 270)), 5))
    later = [replace(p, stamp_s=p.stamp_s + 4, received_s=p.received_s + 4) for p in second]
    frames = frames_of(ask(ring_of(first + later), "clip", -5, 10).data)
    expected_s = [*np.arange(10) / 10, *(4 + np.arange(10) / 5)]
    assert [time_s for time_s, _ in frames] == pytest.approx(expected_s, abs=0.002)
    assert {picture.shape for _, picture in frames} == {(180, 320, 3)}


def test_the_live_picture_has_arrows_where_things_move(tmp_path):
    packet = packets_of(write_video(tmp_path / "a.mp4", counting(2)))[0]
    ring = PacketRingBuffer()
    ring.shown = (START_S, Decoder(packet.parameters).decode(packet)[0][1])
    velocity = np.zeros((2, 88, 160), np.float32)
    velocity[0, 44:, :40] = 0.1
    drawn = (
        np.abs(decoded(ask(ring, "live", velocity=velocity).data) - np.int16([40, 40, 200])) > 60
    )
    assert drawn[180:, :200].mean() > 0.02
    assert not drawn[:170].any()
    assert not drawn[:, 210:].any()
    assert ask(ring, "live", velocity=velocity, flow=False).data == ask(ring, "live").data


def test_what_cannot_be_had_is_refused_with_the_reason(tmp_path):
    ring = ring_of(packets_of(write_video(tmp_path / "a.mp4", counting(10, (320, 180)))))
    for kind in ("picture", "clip"):
        assert "no pictures of that time" in ask(ring, kind, -100, -90).refusal
    assert "No pictures are coming" in ask(ring, "live").refusal
    for kind in ("live", "picture", "clip"):
        answer = ask(None, kind)
        assert (answer.data, "keep its pictures" in answer.refusal) == (b"", True)


@pytest.mark.parametrize("codec", ["libx264", "mjpeg"])
@pytest.mark.parametrize("most_bytes", [24_000_000, 800_000])
def test_the_ring_holds_fifty_seconds_within_its_bytes(tmp_path, codec, most_bytes):
    packets = packets_of(write_video(tmp_path / "a.mkv", crowd(6), codec=codec))[:60]
    ring = PacketRingBuffer(most_bytes)
    for number, packet in zip(range(1200), itertools.cycle(packets)):
        ring_of([replace(packet, stamp_s=number / 10, received_s=number / 10)], ring)
        assert ring.size_bytes <= most_bytes
    times_s = [time_s - START_S for time_s, _ in ring.between(0, 2 * START_S)]
    assert 120 - SPAN_S - 2 <= times_s[0] <= 120 - 40
    assert times_s[-1] > 117
    assert max(np.diff(times_s)) < (0.11 if most_bytes > 1e6 else 15)


@pytest.mark.parametrize("kind", ["live", "picture", "clip"])
def test_a_privacy_mask_blanks_what_was_filmed_before_it_was_drawn(tmp_path, kind):
    """A green window on red. Not one pixel may keep any of the green."""
    picture = np.full((720, 1280, 3), (40, 40, 200), np.uint8)
    picture[181:361, 321:641] = 0, 255, 0
    ring = ring_of(packets_of(write_video(tmp_path / "window.mp4", [picture] * 5)))
    ring.shown = next(ring.between(0, 2 * START_S))
    window = (((0.2508, 0.2514), (0.5008, 0.2514), (0.5008, 0.5014), (0.2508, 0.5014)),)

    def shown(masks):
        data = ask(ring, kind, 0.0, 0.4, masks=masks).data
        with av.open(io.BytesIO(data)) as container:
            return [frame.to_ndarray(format="bgr24") for frame in container.decode(video=0)]

    assert all(each[..., 1].max() > 200 for each in shown(()))
    for each in shown(window):
        assert each[..., 1].max() < 90
        assert each[95:175, 165:315].max() < 25
        assert each[200:, :, 2].min() > 170
