"""RTSP cameras that show a bolt at known times of the wall clock."""

import contextlib
import math
import subprocess
import threading
import time
from fractions import Fraction
from pathlib import Path

import av
import psutil

from tests.support.needs import program
from tests.support.processes import running
from tests.support.videos import FPS, crowd, there_and_back, write_video

VIEWS = ("north", "east")
PERIOD_S = 30
BOLT_S = (9, 21)
"""Where in each period everybody runs. It is longer than a blip, of which nobody is told."""


def write_footage(folder: Path) -> None:
    """Writes each view as `calm/VIEW.mp4`, to train on, and `loop/VIEW.mp4`, of one period."""
    for take in ("calm", "loop"):
        (folder / take).mkdir()
    for view, name in enumerate(VIEWS):
        # The loop plays half a period forwards and then backwards, so it has no cut.
        half = crowd(PERIOD_S / 2 + 1 / FPS, view, bolts=(BOLT_S[0] - 0.5, BOLT_S[0] + 2.75))
        write_video(folder / "loop" / f"{name}.mp4", there_and_back(half))
        write_video(folder / "calm" / f"{name}.mp4", there_and_back(crowd(12, view)))


class LoopCamera:
    """A camera that publishes a loop through ffmpeg, with its first frame at `origin_s`.

    Each frame is handed to ffmpeg when it is due, so the loop keeps its phase through any fault.
    ffmpeg is started again whenever it ends, unless `off` is set.
    """

    def __init__(self, video: Path, address: str, origin_s: float, log: Path) -> None:
        self.off = False
        self.process: psutil.Process | None = None
        self._video, self._address, self._origin_s, self._log = video, address, origin_s, log
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        with contextlib.suppress(psutil.Error):
            if self.process:
                self.process.kill()
        self._thread.join()

    def _run(self) -> None:
        command = [program("ffmpeg"), "-v", "error", "-probesize", 32, "-analyzeduration", 0]
        command += ["-f", "nut", "-i", "-", "-c", "copy"]
        command += ["-f", "rtsp", "-rtsp_transport", "tcp", self._address]
        while not self._closing.wait(0.2):
            if self.off:
                continue
            with (
                running(command, self._log, stdin=subprocess.PIPE, bufsize=0) as ffmpeg,
                ffmpeg.stdin,
                contextlib.suppress(OSError, av.FFmpegError),
            ):
                self.process = psutil.Process(ffmpeg.pid)
                self._feed(ffmpeg.stdin)

    def _feed(self, pipe) -> None:
        with (
            av.open(str(self._video)) as source,
            av.open(pipe, "w", format="nut", container_options={"flush_packets": "1"}) as sink,
        ):
            frames = [(bytes(p), p.is_keyframe) for p in source.demux(video=0) if p.size]
            stream = sink.add_stream_from_template(source.streams.video[0])
            first = number = self._next_keyframe()
            while not self._closing.wait(self._origin_s + number / FPS - time.time()):
                data, is_keyframe = frames[number % len(frames)]
                packet = av.Packet(data)
                packet.stream, packet.is_keyframe = stream, is_keyframe
                packet.time_base = Fraction(1, FPS)
                packet.pts = packet.dts = number - first
                sink.mux(packet)
                number += 1
                if self._next_keyframe() - number > 3 * FPS:
                    number = self._next_keyframe()

    def _next_keyframe(self) -> int:
        return FPS * math.ceil(time.time() - self._origin_s)
