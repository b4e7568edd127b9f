"""Run the benchmarks one after another, each in a process of its own with one thread.

python -m benchmarks            those of speed and memory, in about 20 minutes
python -m benchmarks soak week  any by name, also the long ones and `accuracy` and `appearance`
python -m benchmarks faults --seed 2 --count 50   options go to the benchmark named before them
"""

import itertools
import os
import platform
import subprocess
import sys
from pathlib import Path

USUAL = (
    "flow",
    "frames",
    "scan",
    "review",
    "edge",
    "behaviour",
    "memory",
    "server",
    "console",
    "training",
)
GENERATED = {"demo", "faults", "memory", "soak", "swarm"}
"""These need no public footage."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def main(arguments):
    names = list(itertools.takewhile(lambda word: not word.startswith("-"), arguments))
    options = arguments[len(names) :]
    if not names:
        sys.exit(__doc__)
    if set(names) - GENERATED and not Path(os.environ.get("VIEWFUSE_FOOTAGE", "/nowhere")).is_dir():
        sys.exit("Set VIEWFUSE_FOOTAGE to the folder of public footage; see CONTRIBUTING.md.")
    print(f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}\n")
    failed = []
    for number, name in enumerate(names, 1):
        print(f"## {name}\n", flush=True)
        command = [sys.executable, "-m", f"benchmarks.{name}"]
        command += options if number == len(names) else []
        if subprocess.run(command, env=os.environ | ONE_THREAD, check=False).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:] or USUAL)
