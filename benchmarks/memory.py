"""The memory that a further camera takes under `viewfuse up`, with every detector.

A site of eight RTSP cameras loses four, one of them busy. The peer is an edge that starts on its
own, as under Compose or systemd, while other edges keep the libraries in memory.
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.report import print_table
from benchmarks.rtsp_site import STREAMS, proportional_mb, rtsp_site
from tests.support.processes import COMMAND, eventually, running

CAMERAS, REMOVED = 8, 4


def main(seconds):
    with tempfile.TemporaryDirectory() as folder, rtsp_site(Path(folder), CAMERAS) as site:
        # An edge keeps its latest video for clips, and that store has to fill.
        time.sleep(seconds)
        edges, fusion = site.processes()
        whole_mb, server_mb = proportional_mb(edges), proportional_mb(fusion)
        own = {p.cmdline()[6]: own_mb(p) for p in edges if "edge" in p.cmdline()}
        for number in range(CAMERAS - REMOVED, CAMERAS):
            site.remove(number)
        eventually(lambda: len(site.processes()[0]) == len(edges) - REMOVED, "edges have stopped")
        further_mb = (whole_mb - proportional_mb(site.processes()[0])) / REMOVED
        command = [*COMMAND, "edge", site.server.site.folder, "s1/c"]
        with running(command, Path(folder) / "peer.log") as peer:
            time.sleep(seconds)
            peer_mb = own_mb(psutil.Process(peer.pid))
    print(f"{STREAMS}, after {seconds} s. MB of proportional set size.\n")
    figures = {
        "a further camera": further_mb,
        "a busy edge's own": own["s0/c"],
        "a still edge's own": own["s1/c"],
        "the same edge's, started on its own": peer_mb,
        f"{CAMERAS} edges, their parent and `up`": whole_mb,
        "the server and console": server_mb,
    }
    print_table(list(figures), [[f"{figure:.0f}" for figure in figures.values()]])


def own_mb(process):
    return process.memory_full_info().uss / 2**20


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=40)
    main(parser.parse_args().seconds)
