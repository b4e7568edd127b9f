"""A fusion server under load from a second process, over real encrypted sockets.

Every scene has the model of `epfl-campus` and replays its recorded descriptors. The server runs
as it does by default: it records for learning, stores events, and is scraped every 15 s.
"""

import argparse
import tempfile
import threading
import time
import urllib.request
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil

import viewfuse
from benchmarks.edge import cpu_s
from benchmarks.load import LoadSender, allow_many_sockets, dropped, scores_since
from benchmarks.report import print_table
from common.features.recipe import Recipe
from common.link.messages import PING_INTERVAL_S, DescriptorMessage, Ping, encode
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording
from fusion_server.models.store import ModelStore
from tests.support.needs import footage_folder
from tests.support.scripted import make_site, serving

VIEWS = ("cam0", "cam1", "cam2")
SETTLE_S, MEASURE_S, SCRAPE_S = 5, 45, 15
LOADS = ((5, 10), (50, 10), (500, 10))
# ZeroMQ's CURVE box and TCP/IP's headers, for each message.
OVERHEAD_BYTES = 9 + 33 + 52


def recorded(view):
    describer = Describer(Recipe())
    recording = open_recording(footage_folder() / f"epfl-campus/test/walk/{view}.mp4")
    return [replace(d, after_cut=False) for d in map(describer.add, recording.frames()) if d]


def measure(folder, cameras, fps, model, descriptors, seconds):
    layout = {f"s{n}": VIEWS[: cameras - n] for n in range(0, cameras, len(VIEWS))}
    site = make_site(folder / "site", layout, trained=False)
    for scene in layout:
        ModelStore(site.scene_state(scene)).supply(model)
    with (
        serving(site, "--scores", folder / "scores.csv") as server,
        closing(LoadSender(site, descriptors, fps)) as sender,
    ):
        sender.send(SETTLE_S)
        process = psutil.Process(server.process.pid)
        dropped_before, cpu_before_s, began_s = dropped(server), cpu_s(process), time.time()
        scrapes = [threading.Timer(at_s, scrape, [server]) for at_s in range(5, seconds, SCRAPE_S)]
        for timer in scrapes:
            timer.start()
        unsent = sender.send(seconds)
        share = (cpu_s(process) - cpu_before_s) / (time.time() - began_s)
        megabytes = process.memory_info().rss / 2**20
        drops = dropped(server) - dropped_before + unsent
    rows = scores_since(folder / "scores.csv", began_s + 0.5)
    delays_ms = np.percentile([1000 * float(row["latency_s"]) for row in rows], [50, 99, 100])
    _, scored = np.unique([row["scene"] for row in rows], return_counts=True)
    return [
        f"{cameras} at {fps} fps",
        f"{share:.1%}",
        f"{megabytes:.0f}",
        drops,
        *(f"{delay:.1f}" for delay in delays_ms),
        f"{scored.min()}–{scored.max()}",
    ]


def scrape(server):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.config.metrics_port}/metrics") as answer:
        answer.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="CAMERAS@FPS")
    parser.add_argument("--seconds", type=int, default=MEASURE_S)
    options = parser.parse_args()
    loads = [tuple(map(int, load.split("@"))) for load in options.loads] or LOADS
    allow_many_sockets()
    model = viewfuse.train([footage_folder() / "epfl-campus/train/walk"], detector="crowd")
    descriptors = {view: recorded(view) for view in VIEWS}
    print(f"{options.seconds} s of each load. Delay is from sending a frame to its score.\n")
    rows = []
    for cameras, fps in loads:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), cameras, fps, model, descriptors, options.seconds))
    header = ["cameras", "CPU, of one core", "MB", "dropped", "median ms", "99th percentile ms"]
    print_table([*header, "longest ms", "frames scored a scene"], rows)

    fingerprint = Recipe().fingerprint
    described = encode(DescriptorMessage(fingerprint, descriptors[VIEWS[0]][-1]))
    ping = encode(Ping(sent_s=time.time(), recipe=fingerprint, condition="ok"))
    sent = Recipe().max_rate_hz * (len(described) + OVERHEAD_BYTES)
    sent += (len(ping) + OVERHEAD_BYTES) / PING_INTERVAL_S
    print(f"A descriptor is {len(described)} bytes. With pings, encryption and TCP/IP headers, an")
    print(f"edge at {Recipe().max_rate_hz} fps sends {sent / 1000:.1f} kB a second.\n")


if __name__ == "__main__":
    main()
