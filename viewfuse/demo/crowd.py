"""A seeded crowd that walks about a square, and runs at given times."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from viewfuse.demo.world import WALKING_RADIUS_M, Floats, Moment, Person

BOLT_S = 3.5
"""How long people run. They take about a second more to slow down."""

_STEP_S = 0.05
_SETTLING_S = 5.0
_RELAXATION_S = 0.35
_ARRIVED_M = 0.7


def mill(
    seconds: float, *, seed: int, fps: float = 7, people: int = 22, bolts: Sequence[float] = ()
) -> Iterator[Moment]:
    """One moment a frame. Everybody runs for `BOLT_S` from each of the times in `bolts`."""
    crowd = _Crowd(people, np.random.default_rng(seed))
    for _ in range(round(_SETTLING_S / _STEP_S)):
        crowd.step(_STEP_S, frightened=False)
    steps = math.ceil(1 / fps / _STEP_S)
    for frame in range(round(seconds * fps)):
        time_s = frame / fps
        yield Moment(time_s, crowd.people())
        frightened = any(start <= time_s < start + BOLT_S for start in bolts)
        for _ in range(steps):
            crowd.step(1 / fps / steps, frightened=frightened)


def gait(speed: float) -> tuple[float, float]:
    """`Person.swing` at a speed in metres a second, and how fast `Person.stride` then grows."""
    return min(0.95, 0.36 * speed**0.7), 2 * math.pi * (0.65 + 0.2 * speed)


class _Crowd:
    """Social forces: each walker is drawn to a goal and pushed off by those nearby."""

    def __init__(self, count: int, random: np.random.Generator) -> None:
        self._random = random
        self._ids = random.choice(1_000_000, count, replace=False)
        self._position = self._places(count)
        self._goal = self._places(count)
        self._velocity = np.zeros((count, 2))
        self._walking_speed = random.uniform(0.8, 1.35, count)
        self._running_speed = random.uniform(3.4, 4.6, count)
        self._rest_s = np.zeros(count)
        self._heading = random.uniform(-math.pi, math.pi, count)
        self._stride = random.uniform(0, 2 * math.pi, count)
        self._frightened = False

    def step(self, step_s: float, *, frightened: bool) -> None:
        self._choose_goals(frightened)
        self._rest_s -= step_s
        speed = self._running_speed if frightened else self._walking_speed * (self._rest_s <= 0)
        wanted = _unit(self._goal - self._position) * speed[:, None]
        self._velocity += ((wanted - self._velocity) / _RELAXATION_S + self._jostle()) * step_s
        self._position += self._velocity * step_s

        speed = np.linalg.norm(self._velocity, axis=1)
        course = np.arctan2(self._velocity[:, 1], self._velocity[:, 0])
        turn = (course - self._heading + math.pi) % (2 * math.pi) - math.pi
        self._heading += turn * np.minimum(1, 6 * speed * step_s)
        self._stride += np.array([gait(each)[1] for each in speed]) * step_s

    def people(self) -> tuple[Person, ...]:
        speeds = np.linalg.norm(self._velocity, axis=1).tolist()
        return tuple(
            Person(id_, x, y, heading, stride, swing=gait(speed)[0], lean=0.012 * speed**2)
            for id_, (x, y), heading, stride, speed in zip(
                self._ids.tolist(),
                self._position.tolist(),
                self._heading.tolist(),
                self._stride.tolist(),
                speeds,
                strict=True,
            )
        )

    def _choose_goals(self, frightened: bool) -> None:
        done = np.linalg.norm(self._goal - self._position, axis=1) < _ARRIVED_M
        if frightened != self._frightened:
            self._frightened = frightened
            self._rest_s[:] = 0
            done[:] = True
        elif not frightened:
            resting = done & (self._random.random(len(done)) < 0.35)
            self._rest_s[resting] = self._random.uniform(1, 5, resting.sum())
        self._goal[done] = self._escapes()[done] if frightened else self._places(done.sum())

    def _escapes(self) -> Floats:
        """Away from the middle and on round the edge, where the cameras still see them."""
        angle = np.arctan2(self._position[:, 1], self._position[:, 0])
        angle += np.where(self._ids % 2, 0.9, -0.9)
        radius = WALKING_RADIUS_M * self._random.uniform(0.7, 1, len(angle))
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])

    def _jostle(self) -> Floats:
        apart = self._position[:, None] - self._position[None]
        push = 3.0 * np.exp((0.5 - np.linalg.norm(apart, axis=2, keepdims=True)) / 0.3)
        away: Floats = (push * _unit(apart)).sum(axis=1)
        # With a turn to one side, two who meet head on pass instead of stopping.
        return away + 0.5 * away[:, ::-1] * (-1, 1)

    def _places(self, count: int) -> Floats:
        radius = WALKING_RADIUS_M * self._random.random(count) ** 0.35
        angle = self._random.uniform(0, 2 * math.pi, count)
        return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def _unit(vectors: Floats) -> Floats:
    units: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)
    return units
