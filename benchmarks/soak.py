"""Two long runs of RTSP cameras, which show whether anything worsens over time.

By default, a scene of three cameras has a fault each minute: memory, file handles and delay.
With --cameras, that many run under `viewfuse up` with every detector, a quarter of them busy:
coverage, CPU and memory.
"""

import argparse
import csv
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import viewfuse
from benchmarks.report import print_table
from benchmarks.rtsp_site import STREAMS, proportional_mb, rtsp_site
from tests.support.edges import camera_site
from tests.support.processes import COMMAND, eventually, running
from tests.support.proxy import Proxy
from tests.support.rtsp import rtsp_server
from tests.support.scripted import Server, serving
from tests.support.videos import crowd, there_and_back, write_video

VIEWS = ("north", "east", "south")
FPS = 25
HEALTHY_S, FAULT_S, RECOVERY_S = 35, 12, 13
ROWS = 10


def _give_no_frames(camera: Proxy, _link: Proxy) -> None:
    camera.media = lambda _: None
    camera.hang_up()


def _lose_packets(camera: Proxy, _link: Proxy) -> None:
    dice = random.Random(1)
    camera.media = lambda packet: None if dice.random() < 0.02 else packet


def _stop_the_clock(camera: Proxy, _link: Proxy) -> None:
    camera.media = lambda packet: packet[:4] + bytes(4) + packet[8:]


FAULTS: dict[str, Callable[[Proxy, Proxy], None]] = {
    "the stream stalls": lambda camera, _link: camera.stall(),
    "the link is cut": lambda _camera, link: link.stall(),
    "the camera is off": lambda camera, _link: camera.switch_off(),
    "no first frame": _give_no_frames,
    "packets are lost": _lose_packets,
    "the link is refused": lambda _camera, link: link.switch_off(),
    "timestamps stop": _stop_the_clock,
}


@dataclass(frozen=True)
class Minute:
    healthy_s: tuple[float, float]
    megabytes: list[float]
    """The server's, then each edge's."""
    handles: list[int]
    back_s: float


def soak(folder: Path, minutes: int) -> tuple[list[Minute], float]:
    """The minutes, and how many events were raised. The crowd is calm throughout."""
    take = folder / "calm"
    take.mkdir()
    for view, name in enumerate(VIEWS):
        write_video(
            take / f"{name}.mp4", there_and_back(crowd(8, view, fps=FPS)), FPS, keyframe_s=2
        )
    viewfuse.save(viewfuse.train(take, detector="crowd"), folder / "calm.model")
    with ExitStack() as stack:
        rtsp = stack.enter_context(rtsp_server(folder))
        cameras = {name: stack.enter_context(Proxy(rtsp.port)) for name in VIEWS}
        sources = {
            name: {"source": rtsp.address(name, proxy.port), "secret": "s"}
            for name, proxy in cameras.items()
        }
        site = camera_site(folder / "site", {"plaza": {"cameras": sources}}, {"s": rtsp.password})
        options = ["--model", f"plaza={folder / 'calm.model'}", "--scores", folder / "scores.csv"]
        server = stack.enter_context(serving(site, *options))
        links = {name: stack.enter_context(Proxy(server.config.link_port)) for name in VIEWS}
        processes = [psutil.Process(server.process.pid)]
        for name in VIEWS:
            stack.enter_context(rtsp.publishing(name, take / f"{name}.mp4", wait=False))
            command = [*COMMAND, "edge", site.folder, f"plaza/{name}"]
            command += ["--server-address", f"127.0.0.1:{links[name].port}"]
            processes.append(
                psutil.Process(stack.enter_context(running(command, folder / "log")).pid)
            )
        server.wait_for("plaza", "watching")
        time.sleep(5)
        turns = zip(range(minutes), itertools.cycle(FAULTS), itertools.cycle(VIEWS))
        done = []
        for number, fault, name in turns:
            print(f"minute {number + 1} of {minutes}: {name}, {fault}", file=sys.stderr)
            done.append(one_minute(server, processes, FAULTS[fault], cameras[name], links[name]))
        return done, server.metric("viewfuse_events_total", scene="plaza")


def one_minute(
    server: Server,
    processes: list[psutil.Process],
    fault: Callable[[Proxy, Proxy], None],
    camera: Proxy,
    link: Proxy,
) -> Minute:
    start_s = time.time()
    time.sleep(HEALTHY_S)
    megabytes = [process.memory_info().rss / 1e6 for process in processes]
    handles = [process.num_fds() for process in processes]
    fault(camera, link)
    time.sleep(FAULT_S)
    camera.mend()
    link.mend()
    mended_s = time.time()
    eventually(lambda: server.scene("plaza").state == "watching", "all views are back")
    back_s = time.time() - mended_s
    time.sleep(max(0.0, RECOVERY_S - back_s))
    # Less the last second, whose frames are scored after the fault has begun.
    return Minute((start_s, start_s + HEALTHY_S - 1), megabytes, handles, back_s)


def report(minutes: list[Minute], events: float, scores: Path) -> None:
    with scores.open(newline="") as file:
        rows = [(float(row["time_s"]), float(row["latency_s"])) for row in csv.DictReader(file)]
    times_s, delays_s = np.array(rows).T

    def row(name: str, chosen: list[Minute]) -> list[object]:
        spans = [(times_s >= m.healthy_s[0]) & (times_s < m.healthy_s[1]) for m in chosen]
        healthy_ms = 1000 * delays_s[np.any(spans, axis=0)]
        return [
            name,
            f"{max(minute.megabytes[0] for minute in chosen):.1f}",
            f"{max(max(minute.megabytes[1:]) for minute in chosen):.1f}",
            max(minute.handles[0] for minute in chosen),
            max(max(minute.handles[1:]) for minute in chosen),
            *(f"{delay_ms:.0f}" for delay_ms in np.percentile(healthy_ms, [50, 99])),
            f"{max(minute.back_s for minute in chosen):.1f}",
        ]

    step = -(-len(minutes) // ROWS)
    parts = [
        row(f"{first}–{min(first + step, len(minutes))}", minutes[first : first + step])
        for first in range(0, len(minutes), step)
    ]
    print(
        f"Three H.264 streams of 320×180 at {FPS} fps, with one fault of {FAULT_S} s each minute. "
        "Delay is from a frame's arrival to its score, with all views healthy; other figures are "
        "the largest seen.\n"
    )
    header = ["minutes", "server MB", "edge MB", "server handles", "edge handles"]
    header += ["median delay, ms", "99th percentile, ms", "back after a fault, s"]
    print_table(header, [*parts, row("all", minutes)])
    print(f"False events: {events:.0f}")


def soak_many(folder: Path, count: int, minutes: int) -> None:
    """Each row is printed when its minutes have passed."""
    print(
        f"{count} {STREAMS}. Coverage is the server's, of each minute and camera. Memory is the "
        "proportional set size; the server's includes its console and training.\n"
    )
    header = ["minutes", "mean coverage", "least coverage", "cameras short of a detector"]
    header += ["edges, % of a core", "server, % of a core", "edges' MB", "server's MB"]
    step = -(-minutes // 12)
    with rtsp_site(folder, count) as site:
        started = {process.pid for process in site.processes()[0]}

        def rows() -> Iterator[list[object]]:
            for first in range(0, minutes, step):
                last, cameras, short = min(first + step, minutes), [], 0
                before_s, began_s = list(map(_cpu_s, site.processes())), time.monotonic()
                for _ in range(first, last):
                    time.sleep(60)
                    cameras += (now := site.cameras())
                    short = max(short, sum(bool(camera.missing_detectors) for camera in now))
                sides, elapsed_s = site.processes(), time.monotonic() - began_s
                used_s = [_cpu_s(side) - was_s for side, was_s in zip(sides, before_s, strict=True)]
                coverages = [camera.coverage for camera in cameras]
                yield [
                    f"{first}–{last}",
                    f"{statistics.mean(coverages):.2%}",
                    f"{min(coverages):.2%}",
                    short,
                    *(f"{100 * each_s / elapsed_s:.0f}" for each_s in used_s),
                    *(f"{proportional_mb(side):.0f}" for side in sides),
                ]

        print_table(header, rows())
        restarted = started - {process.pid for process in site.processes()[0]}
        events = sum(scene.events for scene in site.server.status().scenes)
    print(f"Edges restarted: {len(restarted)}. False events: {events}.")


def _cpu_s(processes: list[psutil.Process]) -> float:
    """With that of their children that have ended, such as a training."""
    total_s = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total_s += sum(process.cpu_times()[:4])
    return total_s


def main(minutes: int, cameras: int | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        if cameras:
            soak_many(Path(folder), cameras, minutes)
        else:
            report(*soak(Path(folder), minutes), Path(folder) / "scores.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--cameras", type=int)
    options = parser.parse_args()
    main(max(1, options.minutes), options.cameras)
