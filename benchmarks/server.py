"""A fusion server under load from a second process, over real encrypted sockets.

Every scene replays the descriptors of `epfl-campus` to the crowd detector, or with `+all` those of
the busy `epfl-terrace` to every detector. The server runs as it does by default: it records for
learning, stores events, and is scraped every 15 s. `build/server-load` keeps the recordings.
"""

import argparse
import itertools
import tempfile
import threading
import time
import urllib.request
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgpack
import numpy as np
import psutil

import viewfuse
from benchmarks.edge import cpu_s
from benchmarks.load import LoadSender, allow_many_sockets, dropped, scores_since
from benchmarks.report import print_table
from common.features.descriptor import pack_descriptor, unpack_descriptor
from common.features.recipe import Recipe
from common.link.messages import PING_INTERVAL_S, DescriptorMessage, Ping, encode
from common.registry import DETECTORS
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording
from fusion_server.models.model_file import members
from fusion_server.models.store import ModelStore
from tests.support.needs import footage_folder
from tests.support.scripted import make_site, serving

KEPT = Path(__file__).parents[1] / "build/server-load"
REPLAYED = 450
SETTLE_S, MEASURE_S, SCRAPE_S = 5, 45, 15
LOADS = ("50@10", "500@10", "1000@10", "200@15+all")
# ZeroMQ's CURVE box and TCP/IP's headers, for each message.
OVERHEAD_BYTES = 9 + 33 + 52


def recording(every_detector):
    """A model, and each view's descriptors of another take. Both are made once, and kept."""
    name = "epfl-terrace" if every_detector else "epfl-campus"
    detectors = list(DETECTORS) if every_detector else ["crowd"]
    footage, kept = footage_folder() / name, KEPT / name
    if not (kept / "model").exists():
        kept.mkdir(parents=True, exist_ok=True)
        model = viewfuse.train([footage / "train/walk"], detector=detectors)
        for view, recipe in model.recipes.items():
            frames = open_recording(footage / f"test/walk/{view}.mp4").frames()
            found = itertools.islice(filter(None, map(Describer(recipe).add, frames)), REPLAYED)
            packed = [pack_descriptor(replace(each, after_cut=False)) for each in found]
            (kept / view).write_bytes(msgpack.packb(packed))
        viewfuse.save(model, kept / "model")
    model = viewfuse.load(kept / "model")
    return model, {
        view: [unpack_descriptor(*each) for each in msgpack.unpackb((kept / view).read_bytes())]
        for view in model.recipes
    }


def measure(folder, cameras, fps, every_detector, seconds):
    model, descriptors = recording(every_detector)
    views, recipe = list(model.recipes), next(iter(model.recipes.values()))
    parts = [part for part in members(model) if part.detector in DETECTORS]
    layout = {f"s{n}": views[: cameras - n] for n in range(0, cameras, len(views))}
    detectors = [part.detector for part in parts]
    site = make_site(folder / "site", layout, trained=False, detectors=detectors)
    for scene, part in itertools.product(layout, parts):
        ModelStore(site.scene_state(scene)).supply(part)
    with (
        serving(site, "--scores", folder / "scores.csv") as server,
        closing(LoadSender(site, descriptors, fps, recipe=recipe)) as sender,
    ):
        sender.send(SETTLE_S)
        process = psutil.Process(server.process.pid)
        dropped_before, cpu_before_s, began_s = dropped(server), cpu_s(process), time.time()
        scoring_before_s = scoring_s(process)
        scrapes = [threading.Timer(at_s, scrape, [server]) for at_s in range(5, seconds, SCRAPE_S)]
        for timer in scrapes:
            timer.start()
        unsent = sender.send(seconds)
        share = (cpu_s(process) - cpu_before_s) / (time.time() - began_s)
        each_us = 1e6 * (scoring_s(process) - scoring_before_s) / (cameras * fps * seconds)
        megabytes = process.memory_info().rss / 2**20
        drops = dropped(server) - dropped_before + unsent
    rows = scores_since(folder / "scores.csv", began_s + 0.5)
    delays_ms = np.percentile([1000 * float(row["latency_s"]) for row in rows], [50, 99, 100])
    _, scored = np.unique([row["scene"] for row in rows], return_counts=True)
    return [
        f"{cameras} at {fps} fps, {'every detector' if every_detector else 'crowd'}",
        f"{share:.1%}",
        f"{each_us:.0f}",
        f"{megabytes:.0f}",
        drops,
        *(f"{delay:.1f}" for delay in delays_ms),
        f"{scored.min()}–{scored.max()}",
    ]


def scoring_s(process):
    """The CPU time of the main thread, which scores."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


def scrape(server):
    with urllib.request.urlopen(f"http://127.0.0.1:{server.config.metrics_port}/metrics") as answer:
        answer.read()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="*", metavar="CAMERAS@FPS[+all]")
    parser.add_argument("--seconds", type=int, default=MEASURE_S)
    options = parser.parse_args()
    allow_many_sockets()
    print(f"{options.seconds} s of each load. Delay is from sending a frame to its score.\n")
    rows = []
    for load in options.loads or LOADS:
        cameras, fps = map(int, load.removesuffix("+all").split("@"))
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(Path(folder), cameras, fps, load.endswith("+all"), options.seconds))
    header = ["cameras", "CPU, of one core", "scoring thread, µs a descriptor", "MB", "dropped"]
    header += ["median ms", "99th percentile ms", "longest ms", "frames scored a scene"]
    print_table(header, rows)

    fingerprint = Recipe().fingerprint
    described = encode(DescriptorMessage(fingerprint, recording(False)[1]["cam0"][-1]))
    ping = encode(Ping(sent_s=time.time(), recipe=fingerprint, condition="ok"))
    sent = Recipe().max_rate_hz * (len(described) + OVERHEAD_BYTES)
    sent += (len(ping) + OVERHEAD_BYTES) / PING_INTERVAL_S
    print(f"A descriptor is {len(described)} bytes. With pings, encryption and TCP/IP headers, an")
    print(f"edge at {Recipe().max_rate_hz} fps sends {sent / 1000:.1f} kB a second.\n")


if __name__ == "__main__":
    main()
