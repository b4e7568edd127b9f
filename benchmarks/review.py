"""`viewfuse review`: what it finds, its CPU against `scan`, and its memory for a day.

python -m benchmarks review --rounds 1 --no-day
"""

import argparse
import csv
import json
import math
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import viewfuse
from benchmarks.report import print_table, ratios, spread
from benchmarks.scan import cost
from common.features.descriptor import Descriptor
from edge_node.sources.recordings import open_recording
from tests.support.needs import footage_folder
from tests.support.processes import COMMAND
from tests.support.rtsp import ffmpeg
from viewfuse.offline.descriptors import DescribedFrames
from viewfuse.offline.takes import Take

DAY_S = 86_400
BUSY_S = (36_000, 45_000)


def hall(video, count):
    """Join UMN's hall clips into one video, and return the spans of its stampedes."""
    folder = footage_folder() / "umn-2"
    with (folder / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))[:count]
    lines, spans, at_s = [], [], 0.0
    for row in rows:
        calm, bolt = (open_recording(folder / p / f"{row['take']}.mp4") for p in ("train", "test"))
        at_s += calm.duration_s
        spans.append([at_s + int(row[name]) / bolt.fps for name in ("first_frame", "last_frame")])
        at_s += bolt.duration_s
        lines += [f"file '{each.path.resolve()}'\n" for each in (calm, bolt)]
    video.with_suffix(".txt").write_text("".join(lines))
    ffmpeg("-f", "concat", "-safe", 0, "-i", video.with_suffix(".txt"), "-c", "copy", video)
    return spans


def found(spans, moments):
    """How many of the spans are among as many first moments."""
    first = moments[: len(spans)]
    hits = sum(
        any(m["start_s"] < end and start < m["end_s"] for m in first) for start, end in spans
    )
    return f"{hits} of {len(spans)}"


def against_scan(scratch, rounds):
    model, out, rows = scratch / "hall.model", scratch / "out", []
    cost(*COMMAND, "train", "--out", model, *(footage_folder() / "umn-2/train").glob("*0[345].mp4"))
    for count in (3, 6):
        spans = hall(video := scratch / f"hall{count}.mp4", count)
        ours, theirs = [], []
        for _ in range(rounds):
            ours.append(cost(*COMMAND, "review", "--no-cache", "--out", out, video))
            theirs.append(cost(*COMMAND, "scan", "--model", model, video)[0])
        cpu_s, megabytes = zip(*ours, strict=True)
        hits = found(spans, json.loads((out / "moments.json").read_text()))
        figures = spread(cpu_s, 1), spread(theirs, 1), ratios(cpu_s, theirs)
        rows.append(
            [f"{open_recording(video).duration_s:.0f} s", hits, *figures, f"{max(megabytes):.0f}"]
        )
    print("Stampedes in UMN's hall, with every detector; CPU seconds with start-up.\n")
    print_table(["footage", "ranked first", "review", "scan", "ratio", "review's peak MB"], rows)


class GeneratedDay(DescribedFrames):
    """A day that is still at 2 frames a second, but for 2.5 hours of the hall's calm stretches.

    Each of the hall's stampedes is put among those once.
    """

    def __init__(self, described, spans):
        super().__init__(replace(described, duration_s=DAY_S))
        self.rows = list(super().descriptors(described.recipe))
        ends_s = [0, *(end_s + 4 for _, end_s in spans)]
        calm = [(end_s, start_s - 1) for end_s, (start_s, _) in zip(ends_s, spans, strict=False)]
        chance = np.random.default_rng(0)
        self.plan, self.spans, at_s, waiting = [], [], BUSY_S[0], list(spans)
        while at_s < BUSY_S[1]:
            start_s, end_s = calm[chance.integers(len(calm))]
            if waiting and at_s > BUSY_S[0] + 1300 * (len(self.spans) + 1):
                start_s, end_s = waiting.pop()
                self.spans.append((at_s, at_s + end_s - start_s))
            self.plan.append((start_s, end_s, at_s - start_s))
            at_s += math.ceil(end_s - start_s)
        self.quiet_s = at_s

    def descriptors(self, recipe):
        still = np.zeros(recipe.motion_size, np.float16)
        yield from (Descriptor(step / 2, still) for step in range(2 * BUSY_S[0]))
        for start_s, end_s, shift_s in self.plan:
            within = (row for row in self.rows if start_s <= row.time_s < end_s)
            for number, row in enumerate(within):
                yield replace(row, time_s=row.time_s + shift_s, after_cut=number == 0)
        yield from (Descriptor(step / 2, still) for step in range(2 * self.quiet_s, 2 * DAY_S))


def a_day(scratch):
    spans = hall(video := scratch / "day.mp4", 6)
    (described,) = viewfuse.describe(video).values()
    day, started_s = GeneratedDay(described, spans), time.process_time()
    review = viewfuse.review(Take("day", {"hall": day}))
    cpu_s = time.process_time() - started_s
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    hits = found(day.spans, [moment.fields() for moment in review.moments])
    print("A day of generated descriptors, with every detector.\n")
    print_table(
        ["ranked first", "CPU seconds", "peak MB"], [[hits, f"{cpu_s:.0f}", f"{megabytes:.0f}"]]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="against scan; 0 leaves that out")
    parser.add_argument("--day", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.rounds:
            against_scan(Path(scratch), options.rounds)
        if options.day:
            a_day(Path(scratch))


if __name__ == "__main__":
    main()
