"""What the scoring thread logs: changes of status, and on request every score as CSV."""

import csv
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

from common.config.folder import CameraId
from fusion_server.domain.events import Event
from fusion_server.domain.status import ADVICE, CameraState, DropReason
from fusion_server.scoring.camera import CameraMonitor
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


class StatusLogger:
    """The logger of events, camera state changes and drops. It does not flood the log."""

    def __init__(self) -> None:
        self._states: WeakKeyDictionary[CameraMonitor, CameraState] = WeakKeyDictionary()

    def event(self, scene: str, event: Event) -> None:
        causes = ", ".join(f"{cause.view} by {cause.reason}" for cause in event.causes)
        if event.closed:
            seconds = event.end_s - event.start_s
            log.info("%s: event ended after %.1f s, peak %.2f", scene, seconds, event.peak)
        else:
            how = "found late" if event.found_late else "raised"
            log.warning("%s: event %s, score %.2f (%s)", scene, how, event.peak, causes)

    def cameras(self, scene: Scene, now_s: float) -> None:
        for camera in scene.cameras.values():
            state = camera.state(now_s)
            if state != self._states.get(camera, "no_edge"):
                self._states[camera] = state
                level = logging.INFO if state in ("ok", "starting") else logging.WARNING
                log.log(level, "%s/%s: %s. %s", scene.name, camera.name, state, ADVICE[state])

    def dropped(self, camera: CameraId, reason: DropReason, count: int, detail: str) -> None:
        # A few late descriptors, or some of the old recipe after a change, are ordinary.
        least = 100 if reason in ("late", "recipe") else 1
        if count >= least and str(count).rstrip("0") == "1":
            why = f": {detail}" if detail else ""
            log.warning("%s: dropped as %s, %d so far%s", camera, reason, count, why)
