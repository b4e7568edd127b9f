"""Evidence has the shape and colours that the camera meant."""

import io

import av
import cv2
import numpy as np
import pytest

from edge_node.evidence.responder import ClipEncoder, jpeg
from edge_node.sources.packets import Decoder
from edge_node.sources.recordings import open_recording
from tests.support.rtsp import ffmpeg
from tests.support.videos import packets_of


def evidence(frame):
    """Its picture and its clip's first frame, in blue, green and red."""
    with av.open(io.BytesIO(ClipEncoder(0.0, frame).finish())) as clip:
        first = next(clip.decode(video=0)).to_ndarray(format="bgr24")
    return cv2.imdecode(np.frombuffer(jpeg(frame, ()), np.uint8), cv2.IMREAD_COLOR), first


def test_ycgco_keeps_its_colours():
    # Red 200, green 100 and blue 40 are Y 110, Cg -10 and Co 80.
    planes = np.ones((3, 48, 64), np.uint8) * np.array([110, 118, 208], np.uint8)[:, None, None]
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    frame.colorspace, frame.color_range = 8, 2
    for picture in evidence(frame):
        assert picture[24, 32].tolist() == pytest.approx([40, 100, 200], abs=5)


@pytest.mark.parametrize("matrix", range(18))
def test_every_colour_matrix_gives_evidence(matrix):
    frame = av.VideoFrame.from_ndarray(np.full((72, 64), 128, np.uint8), "yuv420p")
    frame.colorspace = matrix
    assert [picture.shape for picture in evidence(frame)] == [(48, 64, 3)] * 2


@pytest.mark.parametrize(("aspect", "shape"), [("2", (240, 320, 3)), ("1/2", (480, 160, 3))])
def test_pixels_that_are_not_square_are_made_so(tmp_path, aspect, shape):
    video = tmp_path / "a.mp4"
    source = f"testsrc=size=160x240:duration=0.2,setsar={aspect}"
    ffmpeg("-f", "lavfi", "-i", source, "-pix_fmt", "yuv420p", "-tune", "zerolatency", video)
    first = packets_of(video)[0]
    [(_, frame)] = Decoder(first.parameters).decode(first)
    assert [picture.shape for picture in evidence(frame)] == [shape] * 2
    _, replayed = next(open_recording(video).colour_frames(0.0))
    assert [picture.shape for picture in evidence(replayed)] == [shape] * 2


def test_ycgco_of_ten_bits_can_be_analysed(tmp_path):
    source = "testsrc=size=64x48:duration=0.2,format=yuv420p10le,setparams=colorspace=ycgco"
    ffmpeg("-f", "lavfi", "-i", source, "-colorspace", "ycgco", tmp_path / "a.mp4")
    recording = open_recording(tmp_path / "a.mp4")
    assert next(recording.colour_frames(0.0))[1].colorspace == 8
    assert [frame.luma.shape for frame in recording.frames()] == [(48, 64)] * 5
