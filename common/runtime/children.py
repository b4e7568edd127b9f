"""Starting child processes that give way to their parent."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

_ONE_CORE = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"), "1")


def start_child(
    module: str, *arguments: str, niceness: int = 10, **options: Any
) -> subprocess.Popen[bytes]:
    """Run a module at lower priority. If memory runs out, it is killed before its parent.

    Ctrl-C does not reach it. `options` are those of `subprocess.Popen`.
    """
    # -P keeps the working folder off the path, where a user's own common.py would shadow ours.
    command = [sys.executable, "-P", "-m", module, *arguments]
    process = subprocess.Popen(command, env=os.environ | _ONE_CORE, process_group=0, **options)
    # Set from outside, so that the child's imports run at low priority too.
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, process.pid, os.getpriority(os.PRIO_PROCESS, 0) + niceness)
    with contextlib.suppress(OSError):
        Path(f"/proc/{process.pid}/oom_score_adj").write_text(str(min(100 * niceness, 1000)))
    return process
