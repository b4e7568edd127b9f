"""The generated crowd as a camera would send it."""

from fractions import Fraction
from functools import cache

import av
import cv2
import numpy as np

from edge_node.sources.connection import parameters_of
from edge_node.sources.packets import Packet
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS

FPS = 10
SIZE = (320, 180)
H264 = {"preset": "ultrafast", "tune": "zerolatency", "crf": "22"}
_OPTIONS = {
    "libx264": H264,
    "libx265": {**H264, "x265-params": "log-level=none:pools=none:open-gop=0:repeat-headers=1"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}


@cache
def crowd(seconds, view=0, seed=1, bolts=(), fps=FPS):
    """Pictures in blue, green and red."""
    renderer = Renderer(CAMERAS[view], SIZE)
    return [renderer.draw(moment) for moment in mill(seconds, seed=seed, fps=fps, bolts=bolts)]


def there_and_back(pictures):
    """The pictures forwards and then backwards, which loops without a jump."""
    return pictures + pictures[-2:0:-1]


def grey(pictures):
    return [cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY) for picture in pictures]


def write_video(path, pictures, fps=FPS, codec="libx264", keyframe_s=1, **options):
    with av.open(str(path), "w") as container:
        stream = None
        for number, picture in enumerate(pictures):
            if stream is None:
                stream = container.add_stream(codec, fps, {**_OPTIONS[codec], **options})
                stream.height, stream.width = picture.shape[:2]
                stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
                stream.codec_context.gop_size = round(keyframe_s * fps)
                stream.codec_context.thread_count = 1
            layout = "bgr24" if picture.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), layout)
            frame.pts, frame.time_base = number, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def turned(pictures, share, seconds, fps=FPS):
    """The camera pans by `share` of its width in `seconds`, and stays there."""
    for number, picture in enumerate(pictures):
        done = min(1.0, (number + 1) / (seconds * fps))
        height, width = picture.shape[:2]
        # Beyond the edge lies something else: the scene upside down.
        wide = np.concatenate([picture, picture[::-1, ::-1]], axis=1)
        move = np.array([[1, 0, -done * share * width], [0, 1, 0]], np.float32)
        yield cv2.warpAffine(wide, move, (width, height))


def covered(pictures, seconds, level=25, fps=FPS):
    """Something out of focus slides over the lens in `seconds`, and stays there."""
    noise = np.random.default_rng(0)
    for number, picture in enumerate(pictures):
        across = np.linspace(0, 1, picture.shape[1], dtype=np.float32)
        across = across.reshape(1, -1, *[1] * (picture.ndim - 2))
        hidden = np.clip((1.1 * (number + 1) / (seconds * fps) - across) / 0.1, 0, 1)
        cover = level + 20 * across + 2 * noise.standard_normal(picture.shape, np.float32)
        yield np.clip(picture * (1 - hidden) + cover * hidden, 0, 255).astype(np.uint8)


def packets_of(video):
    """A file's compressed frames, as if each had arrived on time from second 0."""
    with av.open(str(video)) as container:
        stream = container.streams.video[0]
        parameters, rate = parameters_of(stream), float(stream.guessed_rate)
        packets = (packet for packet in container.demux(stream) if packet.size)
        return [
            Packet(
                bytes(p), parameters, p.is_keyframe, float(p.pts * p.time_base), n / rate, n / rate
            )
            for n, p in enumerate(packets)
        ]
