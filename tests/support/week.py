"""A week on a generated square, as descriptors.

A few minutes of each kind of footage go through the real describer. The week is drawn from them in
stretches of seconds, each a little faster or slower, so that no model has seen what comes next.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from common.features.descriptor import Descriptor
from common.features.motion import PEAKS
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer
from fusion_server.domain.frames import FusedFrame
from viewfuse.demo.crowd import gait, mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS, Person

FPS = 5
VIEWS = ("north", "east", "west")
JOGGING_SPEED = 3.2
SPEED_SPREAD = 0.05
"""The standard deviation of the logarithm of a stretch's speed."""

# How many people there are, and their pace.
KINDS = {
    "empty": (0, 1.0),
    "night": (2, 0.55),
    "day": (12, 1.0),
    "rush": (28, 1.25),
    "market": (36, 0.7),
}


def moments_of(kind, seconds):
    if kind == "bolt":
        return mill(seconds, seed=1, fps=FPS, bolts=[0.0])
    if kind == "jogger":
        return (
            replace(moment, people=(*moment.people, jogger_at(moment.time_s)))
            for moment in mill(seconds, seed=2, fps=FPS, people=8)
        )
    people, pace = KINDS[kind]
    return mill(seconds * pace, seed=people, fps=FPS / pace, people=people)


def jogger_at(time_s):
    swing, cadence = gait(JOGGING_SPEED)
    return Person(7, JOGGING_SPEED * time_s - 6, -3.0, 0.0, cadence * time_s, swing)


@cache
def described(kind, views, seconds):
    """The motion numbers of one of `KINDS`, a `bolt` or a `jogger`: (frames, views, numbers)."""
    eyes = [(Renderer(camera, (320, 180)), Describer(Recipe())) for camera in CAMERAS[:views]]
    rows = []
    for number, moment in enumerate(moments_of(kind, seconds)):
        seen = []
        for eye, describer in eyes:
            grey = cv2.cvtColor(eye.draw(moment), cv2.COLOR_BGR2GRAY)
            seen.append(describer.add(Frame(number / FPS, grey, number)))
        if all(seen):
            rows.append([descriptor.motion for descriptor in seen])
    return np.array(rows)


def mix_at(hour_of_week):
    """The chance of each kind of footage. Hour 0 is the midnight that starts Monday."""
    day, hour = divmod(hour_of_week % 168, 24)
    if hour < 6 or hour >= 22:
        return {"empty": 0.85, "night": 0.15}
    if day >= 5:
        return {"market": 0.7, "day": 0.3} if 9 <= hour < 16 else {"day": 0.3, "empty": 0.7}
    if 7.5 <= hour < 9 or 17 <= hour < 18.5:
        return {"rush": 0.8, "day": 0.2}
    return {"day": 0.7, "night": 0.1, "empty": 0.2}


@dataclass
class Square:
    """An endless source of fused frames, from `now_s` on."""

    now_s: float
    views: int = 1
    library_s: float = 40.0
    seed: int = 0

    def __post_init__(self):
        self._random = np.random.default_rng(self.seed)

    def footage(self, seconds, **mix):
        """`footage(60, day=1)` is a minute of an ordinary day."""
        left = round(seconds * FPS)
        while left:
            kind = self._random.choice(list(mix), p=list(mix.values()))
            rows = described(str(kind), self.views, 6.0 if kind == "empty" else self.library_s)
            count = min(int(self._random.integers(4 * FPS, 16 * FPS)), left, len(rows))
            first = self._random.integers(len(rows) - count + 1)
            speed = math.exp(self._random.normal(0, SPEED_SPREAD))
            yield from self.frames(rows[first : first + count], speed)
            left -= count

    def bolt(self):
        """Everybody runs, for three and a half seconds."""
        return self.frames(described("bolt", self.views, 4.0))

    def jogger(self):
        """One person jogs across the front of the square."""
        return self.frames(described("jogger", self.views, 3.0))

    def frames(self, rows, speed=1.0):
        rows = rows.copy()
        rows[..., PEAKS] *= speed
        for row in rows:
            self.now_s = time_s = round(self.now_s * FPS + 1) / FPS
            views = zip(VIEWS, row, strict=False)
            yield FusedFrame(time_s, {view: Descriptor(time_s, motion) for view, motion in views})
