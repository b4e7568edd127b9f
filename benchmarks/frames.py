"""An edge's analysis of a file in one thread, against only decoding it, and decoding with MOG2.

It leaves out the network and the waits between frames, so a busy machine hardly changes it.
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import av
import cv2

from benchmarks.edge import EDGES, film
from benchmarks.report import print_table, ratios
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, encode
from edge_node.pipeline.frame_pipeline import FramePipeline, warm_up
from edge_node.sources.libav import luma_of
from edge_node.sources.recordings import open_recording

ROUNDS, SECONDS = 3, 12


def decode(video: Path, *, mog2: bool) -> int:
    background = cv2.createBackgroundSubtractorMOG2(detectShadows=False)
    with av.open(video) as file:
        file.streams.video[0].codec_context.thread_count = 1
        for number, frame in enumerate(file.decode(video=0)):
            if mog2 and number * 15 // 25 != (number - 1) * 15 // 25:
                cv2.countNonZero(background.apply(cv2.resize(luma_of(frame), (320, 180))))
    return 0


def analyse(video: Path, recipe: Recipe) -> int:
    """Returns how many bytes an edge would send."""
    pipeline = FramePipeline(recipe)
    assert not pipeline.describer.extractors.unavailable
    results = map(pipeline.add, open_recording(video).frames(0, pipeline.wants))
    found = (result.descriptor for result in results if result.descriptor)
    return sum(len(encode(DescriptorMessage(recipe.fingerprint, each))) for each in found)


def measure(video: Path) -> list[list[str]]:
    works = {"decode": partial(decode, mog2=False), "mog2": partial(decode, mog2=True)}
    for name, detectors in EDGES.items():
        warm_up(recipe := Recipe().for_detectors(detectors))
        works[name] = partial(analyse, recipe=recipe)
    costs_s: dict[str, list[float]] = {name: [] for name in works}
    sent = {}
    for _ in range(ROUNDS):
        for name, work in works.items():
            started_s = time.process_time()
            sent[name] = work(video)
            costs_s[name].append(time.process_time() - started_s)
    return [
        [
            name,
            *(ratios(costs_s[name], costs_s[peer]) for peer in ("decode", "mog2")),
            f"{sent[name] / SECONDS / 1000:.0f}",
        ]
        for name in EDGES
    ]


def main() -> None:
    cv2.setNumThreads(1)
    rows = []
    for scene in ("busy", "still"):
        with tempfile.TemporaryDirectory() as folder:
            rows += [[scene, *row] for row in measure(film(Path(folder), scene))]
    print_table(["360p", "detectors", "over decoding", "over decoding with MOG2", "kB/s"], rows)


if __name__ == "__main__":
    main()
