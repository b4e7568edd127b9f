import os
import subprocess
import sys


def test_the_command_starts_no_threads_for_numpy():
    environment = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    script = "import os, viewfuse.cli.main, numpy; print(len(os.listdir('/proc/self/task')))"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1\n"
