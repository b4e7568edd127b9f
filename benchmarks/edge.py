"""A live edge against decoding alone, and against decoding with MOG2 motion detection.

All read the same RTSP stream at the same time, each as a process of its own. `python -m
benchmarks.edge busy still` measures only the streams of those names.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.report import print_table, ratios, spread
from common.config.sources import with_password
from common.registry import DETECTORS
from tests.support.edges import camera_site
from tests.support.needs import footage_folder
from tests.support.processes import COMMAND, eventually, running
from tests.support.rtsp import ffmpeg, rtsp_server
from tests.support.scripted import serving

# The bit rates are those that cameras commonly come with.
STREAMS = {
    "busy": ("640x360", "512k", ""),
    "still": ("640x360", "512k", "trim=end_frame=1,loop=-1:1,setpts=N/25/TB,"),
    "576p": ("768x576", "1500k", ""),
    "1080p": ("1920x1080", "4096k", ""),
}
EDGES = {"crowd": ["crowd"], "all": list(DETECTORS)}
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


def film(folder: Path, name: str) -> Path:
    size, rate, stillness = STREAMS[name]
    video = folder / "camera.mp4"
    # Enlarged footage is smoother than a sensor's picture, so it gets a little noise.
    ffmpeg(
        *["-i", footage_folder() / "epfl-terrace/test/walk/cam0.mp4", "-t", 12],
        *["-vf", f"{stillness}scale={size},noise=alls=4:allf=t", "-c:v", "libx264"],
        *["-preset", "veryfast", "-profile:v", "main", "-bf", 0, "-g", 50, "-b:v", rate, video],
    )
    return video


def measure(folder: Path, name: str) -> list[list[str]]:
    size, rate, _ = STREAMS[name]
    video = film(folder, name)
    with rtsp_server(folder) as cameras, cameras.publishing("c", video), ExitStack() as stack:
        camera = {"source": cameras.address("c"), "secret": "camera"}
        scenes = {s: {"cameras": {"c": camera}, "detectors": names} for s, names in EDGES.items()}
        site = camera_site(folder / "site", scenes, {"camera": cameras.password})
        server = stack.enter_context(serving(site))
        address = {"ADDRESS": with_password(cameras.address("c"), cameras.password)}
        commands = {s: [*COMMAND, "edge", site.folder, f"{s}/c"] for s in EDGES}
        commands |= {peer: [sys.executable, "-c", PEER, peer] for peer in ("decode", "mog2")}
        processes = {
            key: psutil.Process(stack.enter_context(running(line, folder / "log", env=address)).pid)
            for key, line in commands.items()
        }
        for scene in EDGES:
            eventually(lambda s=scene: server.scene(s).state == "learning", scene, 300)
        time.sleep(5)
        shares: dict[str, list[float]] = {key: [] for key in processes}
        spoiled = set()
        for _ in range(ROUNDS):
            before = {key: cpu_s(process) for key, process in processes.items()}
            time.sleep(ROUND_S)
            for key, process in processes.items():
                shares[key].append(100 * (cpu_s(process) - before[key]) / ROUND_S)
            statuses = map(server.scene, EDGES)
            spoiled |= {each.name for each in statuses if each.fault or not each.cameras[0].up}
        return [
            [
                f"{name}: {size}, {rate}b/s",
                f"{scene} (INVALID: it did not keep up)" if scene in spoiled else scene,
                *(spread(shares[key], 1) for key in (scene, "decode", "mog2")),
                ratios(shares[scene], shares["decode"]),
                ratios(shares[scene], shares["mog2"]),
                f"{server.scene(scene).cameras[0].rate_hz:.1f}",
                f"{processes[scene].memory_info().rss / 2**20:.0f}",
            ]
            for scene in EDGES
        ]


def cpu_s(process: psutil.Process) -> float:
    """From the scheduler's own count, which is finer than the 10 ms of `cpu_times`."""
    counts = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(count.read_text().split()[0]) for count in counts) / 1e9


def main(names: list[str]) -> None:
    print("H.264 at 25 fps over RTSP; percent of one core. MOG2 sees 15 fps at 320 px, as we do.\n")
    rows = []
    for name in names or STREAMS:
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(Path(folder), name)
    header = ["stream", "detectors", "edge", "decoding", "decoding + MOG2", "edge / decoding"]
    print_table([*header, "edge / MOG2", "frames analysed a second", "edge's MB"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
