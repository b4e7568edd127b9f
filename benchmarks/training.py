"""Training the crowd detector on up to a day of three cameras, and scoring with the result."""

import multiprocessing
import resource
import time
from collections.abc import Iterator

from benchmarks.report import print_table
from common.features.descriptor import Descriptor
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.domain.frames import FusedFrame
from tests.support.grid_scene import fused, motion_of, trained, walkers

VIEWS = "abc"
RATE_HZ = 15
HOURS = (0.1, 1, 24)
PEOPLE = 30


def stream(hours: float) -> Iterator[FusedFrame]:
    """A generated crowd. Each view loops at its own length, so no fused frame comes twice."""
    loops = [motion_of(walkers(1500 + n, seed=n, people=PEOPLE)) for n in range(len(VIEWS))]
    for n in range(round(hours * 3600 * RATE_HZ)):
        time_s = n / RATE_HZ
        views = zip(VIEWS, loops, strict=True)
        yield FusedFrame(time_s, {v: Descriptor(time_s, loop[n % len(loop)]) for v, loop in views})


def measure(hours: float) -> list[str]:
    calm = fused(**{view: walkers(200, 10 + n, PEOPLE) for n, view in enumerate(VIEWS)})
    trained(calm[:200])  # loads the compiled loops
    started = time.process_time()
    model = trained(TrainingTake("crowd", lambda: stream(hours)), views=VIEWS)
    training_s = time.process_time() - started
    scorer, started = model.scorer(), time.process_time()
    for frame in calm:
        scorer.score([frame])
    scoring_us = (time.process_time() - started) / len(calm) * 1e6
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    figures = (model.summary.frames, training_s, peak_mb, len(model.machine.alpha), scoring_us)
    return [f"{hours:g}", *(f"{figure:,.0f}" for figure in figures)]


def main() -> None:
    # A process for each length, so that each has its own peak of memory.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print_table(
            ["hours", "fused frames", "CPU s to train", "peak MB", "support vectors", "µs a frame"],
            pool.imap(measure, HOURS),
        )


if __name__ == "__main__":
    main()
