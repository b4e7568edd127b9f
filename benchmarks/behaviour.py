"""A live edge on CAVIAR video, with the behaviour detector off and on, side by side."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.edge import cpu_s
from benchmarks.report import print_table, ratios, spread
from tests.support.edges import camera_site
from tests.support.needs import footage_folder
from tests.support.processes import COMMAND, eventually, running
from tests.support.scripted import serving

# The longest excerpts of walks and the fights: someone moves in nearly every frame.
EXCERPTS = ("Walk1-0236", "Walk3-0212", "Fight_OneManDown-0234", "Fight_RunAway2-0300")
ROUNDS, ROUND_S = 5, 8


def main() -> None:
    print("CAVIAR, H.264 at 384x288 and 25 fps, replayed in real time; percent of one core.\n")
    videos = [str(footage_folder() / f"caviar/excerpts/{name}.mp4") for name in EXCERPTS]
    compare_edges(videos, "behaviour")


def compare_edges(videos: list[str], detector: str) -> None:
    """Prints the cost of an edge with the crowd detector alone, and with this one added."""
    kinds = {"off": ["crowd"], "on": ["crowd", detector]}
    scenes = {
        name: {"cameras": {"lobby": videos}, "detectors": detectors}
        for name, detectors in kinds.items()
    }
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        site = camera_site(Path(folder) / "site", scenes)
        server = stack.enter_context(serving(site))
        edges = {}
        for name in kinds:
            command = [*COMMAND, "edge", site.folder, f"{name}/lobby"]
            edge = stack.enter_context(running(command, Path(folder) / "log"))
            edges[name] = psutil.Process(edge.pid)
        for name in kinds:
            eventually(lambda name=name: server.metric("viewfuse_camera_up", scene=name), name, 200)
        time.sleep(5)

        shares: dict[str, list[float]] = {name: [] for name in kinds}
        rates: dict[str, list[float]] = {name: [] for name in kinds}
        megabytes = dict.fromkeys(kinds, 0.0)
        for _ in range(ROUNDS):
            before = {name: cpu_s(edge) for name, edge in edges.items()}
            time.sleep(ROUND_S)
            for name, edge in edges.items():
                shares[name].append(100 * (cpu_s(edge) - before[name]) / ROUND_S)
                megabytes[name] = max(megabytes[name], edge.memory_info().rss / 2**20)
            for name in kinds:
                rates[name].append(server.scene(name).cameras[0].rate_hz)
    print_table(
        ["detectors", "percent of a core", "over crowd alone", "frames analysed a second", "MB"],
        [
            [
                " and ".join(detectors),
                spread(shares[name], 1),
                ratios(shares[name], shares["off"]),
                spread(rates[name], 1),
                f"{megabytes[name]:.0f}",
            ]
            for name, detectors in kinds.items()
        ],
    )


if __name__ == "__main__":
    main()
