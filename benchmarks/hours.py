"""What counts as a mover, and what judging the hour costs. VIEWFUSE_FOOTAGE names the footage.

`python -m benchmarks.hours` takes about two minutes.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

from benchmarks.report import print_table
from common.config.hours import ClosedHours, Sensitivity
from edge_node.sources.recordings import open_recording
from fusion_server.detectors.activity.movers import compile_movers
from fusion_server.detectors.activity.scorer import HoursScorer
from fusion_server.domain.frames import FusedFrame
from fusion_server.scoring.align import fuse
from fusion_server.scoring.pipeline import ScoringPipeline
from tests.support.needs import program
from tests.support.nuisances import NUISANCES, degrade
from tests.support.trials import describe

START = datetime.fromisoformat("2026-03-02T03:00:00")
# The campus is empty for its first two seconds, and then someone walks in.
CLIPS = {"empty": "trim=end_frame=45,loop=4:45,setpts=N/25/TB", "walker": "trim=end=9"}


def frames_of(video: Path) -> list[FusedFrame]:
    fused = fuse({"view": describe(open_recording(video).frames())}, 15)
    return [replace(each, local_time=START + timedelta(seconds=each.time_s)) for each in fused]


def raises_closed(frames: Sequence[FusedFrame]) -> bool:
    pipeline = ScoringPipeline()
    pipeline.hours.configure([ClosedHours(periods=("daily",))], Sensitivity())
    return any(scored.events for scored in pipeline.add(frames))


def microseconds_a_descriptor(frames: Sequence[FusedFrame]) -> float:
    scorer, started_s = HoursScorer(records=True), time.process_time()
    for _ in range(200):
        scorer.score(frames)
    return (time.process_time() - started_s) / 200 / len(frames) * 1e6


def main() -> None:
    source = Path(os.environ["VIEWFUSE_FOOTAGE"], "epfl-campus/train/walk/cam0.mp4")
    compile_movers()
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, graph in CLIPS.items():
            clip, copy = Path(folder, f"{name}.mp4"), Path(folder, "degraded.mp4")
            command = [program("ffmpeg"), "-v", "error", "-i", source, "-vf", graph, "-crf", "16"]
            subprocess.run([*command, clip], check=True)
            wrong = [
                nuisance
                for nuisance in NUISANCES
                if raises_closed(frames_of(degrade(clip, copy, nuisance))) != (name == "walker")
            ]
            right = f"{len(NUISANCES) - len(wrong)} of {len(NUISANCES)}"
            cost = f"{microseconds_a_descriptor(frames_of(clip)):.1f}"
            rows.append([name, right, "; ".join(wrong) or "none", cost])
    print_table(["view", "right", "wrong under", "µs a descriptor"], rows)


if __name__ == "__main__":
    main()
