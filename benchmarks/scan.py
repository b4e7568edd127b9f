"""The CPU of `viewfuse scan` against ffmpeg only decoding, and its memory on a long take."""

import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.report import print_table, ratios, spread
from tests.support.needs import footage_folder
from tests.support.processes import COMMAND
from tests.support.rtsp import ffmpeg

ROUNDS = 7


def cost(*command: object) -> tuple[float, float]:
    """CPU seconds of all threads, and the peak of resident megabytes."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    video = footage_folder() / "pets-12-34/train/walk.mp4"
    with tempfile.TemporaryDirectory() as scratch:
        model, first, long = (Path(scratch) / name for name in ("model", "first.mp4", "long.mp4"))
        cost(*COMMAND, "train", "--detector=crowd", "--out", model, video)
        ffmpeg("-i", video, "-frames:v", 3, "-c", "copy", first)
        ffmpeg("-stream_loop", 9, "-i", video, "-c", "copy", long)

        def scan(take: Path) -> tuple[float, float]:
            return cost(*COMMAND, "scan", "--model", model, "--scores", f"{scratch}/s.csv", take)

        def decode(take: Path) -> tuple[float, float]:
            return cost("ffmpeg", "-nostdin", "-threads", 1, "-i", take, "-f", "null", "-")

        scan(first)
        rows = []
        for name, take, rounds in (("the take", video, ROUNDS), ("ten times as long", long, 3)):
            ours, theirs, megabytes = [], [], []
            for _ in range(rounds):
                cpu_s, resident = scan(take)
                ours.append(cpu_s - scan(first)[0])
                theirs.append(decode(take)[0] - decode(first)[0])
                megabytes.append(resident)
            figures = spread(ours), spread(theirs), ratios(ours, theirs), f"{max(megabytes):.0f}"
            rows.append([name, *figures])
    print("`scan` on the training take of `pets-12-34`; CPU seconds less those of start-up.\n")
    print_table(["footage", "scan", "ffmpeg decoding", "ratio", "scan's peak MB"], rows)


if __name__ == "__main__":
    main()
