"""The server's log: events, cameras that change state, and drops, without flooding it."""

import logging
from weakref import WeakKeyDictionary

from common.config.folder import CameraId
from fusion_server.domain.events import Event
from fusion_server.domain.status import ADVICE, CameraState, DropReason
from fusion_server.scoring.camera import CameraMonitor
from fusion_server.scoring.scene import Scene

log = logging.getLogger(__name__)


class StatusLogger:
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
