"""From `viewfuse demo` to its first event: a first start with nothing compiled, then a second."""

import os
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.report import print_table
from tests.support.processes import COMMAND, eventually, free_port, running

STAGES = {"footage": "This footage is", "console": "Console (", "first event": "EVENT 1 raised"}


def start(folder, log):
    ports = [f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
    began_s, cells = time.monotonic(), []
    with running([*COMMAND, "demo", "--folder", folder, *ports], log, env=environment) as demo:
        for said in STAGES.values():
            eventually(lambda said=said: said in log.read_text() or demo.poll(), said, 600)
            assert demo.poll() is None, log.read_text()
            cells.append(f"{time.monotonic() - began_s:.1f}")
        process = psutil.Process(demo.pid)
        cpu_s = sum(sum(each.cpu_times()[:4]) for each in (process, *process.children(True)))
    return [*cells, f"{cpu_s:.1f}"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [[run, *start(Path(folder), Path(folder, run))] for run in ("first", "second")]
    print_table(["start", *(f"{stage}, s" for stage in STAGES), "CPU seconds"], rows)


if __name__ == "__main__":
    main()
