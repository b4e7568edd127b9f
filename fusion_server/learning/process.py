"""Running a job in a process of its own, which can neither stall the server nor outlive it.

The job is one line of JSON on the child's standard input, and the result is its standard output.
"""

import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

from pydantic import TypeAdapter

from common.runtime.process import start_child
from common.runtime.worker import Worker
from fusion_server.learning.job import TrainingJob, TrainingResult, run_job

log = logging.getLogger(__name__)

TIME_LIMIT_S = 3600.0

_JOB, _RESULT = TypeAdapter(TrainingJob), TypeAdapter(TrainingResult)
_CRASHED = "Training crashed. The server's log has the details."


class TrainingProcess:
    """A child process that runs one job. `result` is None until it has ended."""

    def __init__(self, job: TrainingJob, on_end: Callable[[], None] = lambda: None) -> None:
        self._on_end = on_end
        self.result: TrainingResult | None = None
        self._process = start_child(__name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._worker = Worker("training", lambda: self._communicate(job), on_failure=self._fail)
        self._worker.start()

    def stop(self) -> None:
        self._process.kill()
        self._worker.finish(None)

    def _communicate(self, job: TrainingJob) -> None:
        process, answer = self._process, b""
        assert process.stdin is not None
        assert process.stdout is not None
        limit = threading.Timer(TIME_LIMIT_S, process.terminate)
        limit.daemon = True
        limit.start()
        with contextlib.suppress(BrokenPipeError), process:
            process.stdin.write(_JOB.dump_json(job) + b"\n")
            process.stdin.flush()
            answer = process.stdout.read()
            process.wait()
        limit.cancel()
        status = process.wait()
        if status == 0:
            self.result = _RESULT.validate_json(answer.splitlines()[-1])
        elif status == -signal.SIGTERM:
            self.result = TrainingResult(error="Training was stopped, or took more than an hour.")
        elif status == -signal.SIGKILL:
            self.result = TrainingResult(error="Training was killed, perhaps for lack of memory.")
        else:
            self.result = TrainingResult(error=_CRASHED)
        self._on_end()

    def _fail(self, error: BaseException) -> None:
        log.error("could not follow the training process", exc_info=error)
        self._process.kill()
        self._process.wait()
        self.result = TrainingResult(error=_CRASHED)
        self._on_end()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        sys.exit(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    print(_RESULT.dump_json(run_job(_JOB.validate_json(line))).decode())


if __name__ == "__main__":
    _main()
