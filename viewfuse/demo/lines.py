"""The running demo in a pipe or a log: a line for each change, and the score now and then."""

import time

from common.text import printable
from fusion_server.domain.status import SceneStatus
from viewfuse.demo.screen import describe_event, time_of_day

_SCORE_EVERY_S = 5.0


class Lines:
    def __init__(self) -> None:
        self._said: dict[object, str] = {}
        self._score_due_s = 0.0

    def show(self, scene: SceneStatus | None) -> None:
        now_s = time.time()
        if scene is None:
            self._say("scene", now_s, "the fusion server does not answer")
            return
        for camera in scene.cameras:
            state = "up" if camera.up else f"down: {camera.state.replace('_', ' ')}"
            playing = f", playing {printable(camera.playing)}" if camera.playing else ""
            self._say(camera.name, now_s, f"{camera.name} is {state}{playing}")
        self._say("scene", now_s, f"the scene is {scene.state}")
        # Only the latest two can have changed, so only they need remembering.
        for age, event in reversed(list(enumerate(scene.recent_events[: min(scene.events, 2)]))):
            number = scene.events - age
            raised = f"EVENT {number} raised"
            self._say(("raised", number % 2), event.raised_s, raised, f": {event.reason}")
            if event.closed:
                ended = f"event {number} ended after {describe_event(event)}"
                self._say(("ended", number % 2), now_s, ended)
        if scene.score is not None and now_s >= self._score_due_s:
            self._score_due_s = now_s + _SCORE_EVERY_S
            print(f"{time_of_day(now_s)} score {scene.score:.2f}", flush=True)

    def _say(self, topic: object, time_s: float, news: str, detail: str = "") -> None:
        if self._said.get(topic) != news:
            self._said[topic] = news
            print(f"{time_of_day(time_s)} {news}{detail}", flush=True)
