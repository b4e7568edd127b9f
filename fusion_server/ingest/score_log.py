"""Every live score as CSV, for comparing a live run with a scan."""

import csv
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)


class ScoreLog:
    """A CSV file of scores. A full disk costs rows, and does not stop scoring."""

    def __init__(self, path: Path) -> None:
        self.fault = ""
        self._path = path
        self._file = path.open("a", newline="", encoding="utf-8")
        self._rows = csv.writer(self._file)
        if not self._file.tell():
            self._rows.writerow(
                ["scene", "frame", "time_s", "score", "views", "event", "latency_s"]
            )

    def observe(self, scene: Scene, steps: Sequence[ScoredFrame]) -> None:
        for step in steps:
            if step.score is not None:
                views = step.frame.views
                changes = " ".join("closed" if event.closed else "raised" for event in step.events)
                numbers = views[min(views)].frame, f"{step.frame.time_s:.4f}", f"{step.score:.6g}"
                latency_s = f"{time.time() - step.frame.time_s:.4f}"
                names = " ".join(sorted(views))
                with self._writing():
                    self._rows.writerow([scene.name, *numbers, names, changes, latency_s])

    def tick(self, now_s: float) -> None:
        with self._writing():
            self._file.flush()
            self.fault = ""

    def close(self) -> None:
        with self._writing():
            self._file.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            fault = f"Scores are not written to {self._path}: {error.strerror}."
            if fault != self.fault:
                log.error("%s", fault)
            self.fault = fault
