"""Weeks on a generated square and in a filmed cafeteria, as descriptors.

A few minutes of each kind of footage go through the real describer. The weeks are drawn from them
in stretches of seconds, each a little faster or slower, so that no model has seen what comes next.
"""

import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache

import cv2
import numpy as np

from common.features.descriptor import Descriptor
from common.features.motion import PEAKS, SPEEDS
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.recordings import open_recording
from fusion_server.domain.frames import FusedFrame
from tests.support.needs import footage_folder
from viewfuse.demo.crowd import gait, mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS, Person

FPS = 5
VIEWS = ("north", "east", "west")
WALKING_SPEED, JOGGING_SPEED = 1.2, 3.2
SPEED_SPREAD = 0.05
"""The standard deviation of the logarithm of a stretch's speed."""
_EPOCH = datetime.fromtimestamp(0, UTC).replace(tzinfo=None)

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
    if kind == "intruder":
        return (
            replace(moment, people=(crossing_at(moment.time_s, WALKING_SPEED),))
            for moment in mill(seconds, seed=2, fps=FPS, people=0)
        )
    if kind == "jogger":
        return (
            replace(moment, people=(*moment.people, crossing_at(moment.time_s, JOGGING_SPEED)))
            for moment in mill(seconds, seed=2, fps=FPS, people=8)
        )
    people, pace = KINDS[kind]
    return mill(seconds * pace, seed=people, fps=FPS / pace, people=people)


def crossing_at(time_s, speed):
    swing, cadence = gait(speed)
    return Person(7, speed * time_s - 6, -3.0, 0.0, cadence * time_s, swing)


@cache
def described(kind, views, seconds):
    """The motion numbers of one of `KINDS`, or a method of `Square`: (frames, views, numbers)."""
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
    if 2 <= hour < 5:
        return {"empty": 1.0}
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
    thins_stillness: bool = False
    """An empty place gives one frame a second, which is cheaper to play."""
    fps = FPS
    mix_at = staticmethod(mix_at)

    def __post_init__(self):
        self._random = np.random.default_rng(self.seed)

    def footage(self, seconds, **mix):
        """`footage(60, day=1)` is a minute of an ordinary day."""
        left = round(seconds * self.fps)
        while left:
            kind = self._random.choice(list(mix), p=list(mix.values()))
            rows = self._library(str(kind))
            count = min(int(self._random.integers(4 * self.fps, 16 * self.fps)), left, len(rows))
            first = self._random.integers(len(rows) - count + 1)
            speed = math.exp(self._random.normal(0, SPEED_SPREAD))
            frames = self.frames(rows[first : first + count], speed)
            if kind == "empty" and self.thins_stillness:
                frames = (frame for frame in frames if frame.time_s % 1 == 0)
            yield from frames
            left -= count

    def _library(self, kind):
        return described(kind, self.views, 6.0 if kind == "empty" else self.library_s)

    def intruder(self):
        """One person walks across the front of the empty square."""
        return self.frames(described("intruder", self.views, 10.0))

    def bolt(self):
        """Everybody runs, for three and a half seconds."""
        return self.frames(described("bolt", self.views, 4.0))

    def jogger(self):
        """One person jogs across the front of the square."""
        return self.frames(described("jogger", self.views, 3.0))

    def frames(self, rows, speed=1.0, cut=True):
        rows = rows.copy()
        rows[..., PEAKS] *= speed
        # People jump from one clip to the next, which would pass for a scuffle if it were no cut.
        for number, row in enumerate(rows):
            self.now_s = time_s = round(self.now_s * self.fps + 1) / self.fps
            views = zip(VIEWS, row, strict=False)
            descriptors = {
                view: Descriptor(time_s, motion, after_cut=cut and not number)
                for view, motion in views
            }
            yield FusedFrame(time_s, descriptors, _EPOCH + timedelta(seconds=time_s))


@cache
def recorded(name):
    """The motion numbers of a video in the folder of public footage."""
    describer = Describer(Recipe())
    found = map(describer.add, open_recording(footage_folder() / name).frames())
    return np.array([[descriptor.motion] for descriptor in found if descriptor])


class Cafeteria(Square):
    """Real footage: Wallflower's cafeteria, by day. From `renewed_s` on, five unseen minutes join.

    Nobody bolts in it, so a bolt is a busy stretch with every speed tripled.
    """

    fps = 4
    renewed_s = math.inf

    @staticmethod
    def mix_at(hour_of_week):
        day, hour = divmod(hour_of_week % 168, 24)
        if not 7 <= hour < 19:
            return {"empty": 1.0}
        return {"day": 0.9, "empty": 0.1} if day < 5 else {"day": 0.4, "empty": 0.6}

    def _library(self, kind):
        rows = recorded("wallflower-bootstrap/train/first.mp4")
        if kind == "empty":
            return np.zeros_like(rows[: 16 * self.fps])
        if self.now_s >= self.renewed_s and self._random.random() < 0.4:
            return recorded("wallflower-bootstrap/test/rest.mp4")
        return rows

    def intruder(self):
        return self.frames(self._stretch(10, 0.4, 0.6))

    def bolt(self):
        return self.frames(self._stretch(4, 0.8, 1.0), speed=3.0)

    def _stretch(self, seconds, low, high):
        """A stretch whose share of movement lies between these quantiles."""
        rows, count = self._library("day"), seconds * self.fps
        shares = np.convolve(rows[:, 0, SPEEDS].sum(axis=1, dtype=float), np.ones(count), "valid")
        ranked = np.argsort(shares)[int(low * len(shares)) : int(high * len(shares))]
        first = self._random.choice(ranked)
        return rows[first : first + count]
