"""A live edge against decoding alone, and against decoding with MOG2 motion detection.

All read the same RTSP stream at the same time, each as a process of its own.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.report import print_table, ratios, spread
from common.config.folder import Site
from common.config.sources import with_password
from tests.support.needs import footage_folder
from tests.support.processes import COMMAND, free_port, running
from tests.support.rtsp import ffmpeg, rtsp_server
from tests.support.scripted import serving

# The bit rates are those that cameras commonly come with.
STREAMS = {"640x360": "512k", "768x576": "1500k", "1920x1080": "4096k"}
ROUNDS, ROUND_S = 5, 8

PEER = """
import av, cv2, os, sys, numpy
cv2.setNumThreads(1)
background = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
with av.open(os.environ["ADDRESS"], options={"rtsp_transport": "tcp"}) as camera:
    stream = camera.streams.video[0]
    stream.codec_context.thread_count = 1
    for number, frame in enumerate(camera.decode(stream)):
        if sys.argv[1] == "mog2" and number * 15 // 25 != (number - 1) * 15 // 25:
            plane = frame.planes[0]
            grey = numpy.frombuffer(plane, "u1").reshape(-1, plane.line_size)[:, : frame.width]
            small = cv2.resize(grey, (320, 320 * frame.height // frame.width))
            cv2.countNonZero(background.apply(small))
"""


def measure(folder: Path, size: str, rate: str) -> list[str]:
    video = folder / "camera.mp4"
    # Enlarged footage is smoother than a sensor's picture, so it gets a little noise.
    ffmpeg(
        *["-t", 12, "-i", footage_folder() / "epfl-terrace/test/walk/cam0.mp4"],
        *["-vf", f"scale={size},noise=alls=4:allf=t", "-c:v", "libx264", "-preset", "veryfast"],
        *["-profile:v", "main", "-bf", 0, "-g", 50, "-b:v", rate, video],
    )
    site = Site(folder / "site")
    with rtsp_server(folder) as cameras, cameras.publishing("c", video), ExitStack() as stack:
        ports = [f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")]
        source = ["--password-file", cameras.password_file, f"s/c={cameras.address('c')}"]
        subprocess.run(
            [*COMMAND, "init", "--detector=crowd", site.folder, *ports, *source],
            check=True,
            capture_output=True,
        )
        server = stack.enter_context(serving(site))
        address = {"ADDRESS": with_password(cameras.address("c"), cameras.password)}
        processes = [
            psutil.Process(stack.enter_context(running(command, folder / "log", env=env)).pid)
            for command, env in (
                ([*COMMAND, "edge", site.folder, "s/c"], None),
                ([sys.executable, "-c", PEER, "decode"], address),
                ([sys.executable, "-c", PEER, "mog2"], address),
            )
        ]
        server.wait_for("s", "learning")
        time.sleep(5)
        rounds = []
        for _ in range(ROUNDS):
            before = [cpu_s(process) for process in processes]
            time.sleep(ROUND_S)
            after = [cpu_s(process) for process in processes]
            rounds.append([100 * (b - a) / ROUND_S for a, b in zip(before, after, strict=True)])
        camera = server.scene("s").cameras[0]
        assert camera.rate_hz > 14, "the edge did not keep up"
        megabytes = processes[0].memory_info().rss / 2**20
    edge, decode, mog2 = zip(*rounds, strict=True)
    shares = [spread(share, 1) for share in (edge, decode, mog2)]
    return [
        f"{size}, {rate}b/s",
        *shares,
        ratios(edge, decode),
        ratios(edge, mog2),
        f"{megabytes:.0f}",
    ]


def cpu_s(process: psutil.Process) -> float:
    """From the scheduler's own count, which is finer than the 10 ms of `cpu_times`."""
    counts = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(count.read_text().split()[0]) for count in counts) / 1e9


def main() -> None:
    print("H.264 at 25 fps over RTSP; percent of one core. MOG2 sees 15 fps at 320 px, as we do.\n")
    rows = []
    for size, rate in STREAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), size, rate))
    header = ["stream", "edge", "decoding", "decoding + MOG2", "edge / decoding", "edge / MOG2"]
    print_table([*header, "edge's MB"], rows)


if __name__ == "__main__":
    main()
