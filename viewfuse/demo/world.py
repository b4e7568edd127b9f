"""What a generated scene holds at one instant, and the cameras that see it.

Lengths are in metres and angles in radians. The ground is z = 0, with the square's centre at the
origin; a heading of 0 faces along x, and π/2 along y.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# Every camera sees the whole of a circle this wide about the origin.
WALKING_RADIUS_M = 7.5


@dataclass(frozen=True, slots=True)
class Person:
    """One generated person's position and pose."""

    id: int
    """Decides height, clothes and hair."""
    x: float
    y: float
    heading: float = 0.0
    stride: float = 0.0
    """The phase of the gait: 2π for two steps."""
    swing: float = 0.0
    """How far the legs swing: 0 standing, about 0.4 walking, 0.9 running."""
    lean: float = 0.0
    """The body's tilt about its feet: π/2 lies face down, -π/2 on its back."""
    arms: tuple[float, float] | None = None
    """How far each arm is raised forwards (π/2 is level). If None, they swing with the gait."""


@dataclass(frozen=True, slots=True)
class Bag:
    """One generated bag's position."""

    id: int
    x: float
    y: float
    heading: float = 0.0
    z: float = 0.0
    """The height of its underside: 0 on the ground, about 0.35 when carried."""


@dataclass(frozen=True, slots=True)
class Moment:
    """The people and bags of a generated scene at one instant."""

    time_s: float
    people: tuple[Person, ...]
    bags: tuple[Bag, ...] = ()


@dataclass(frozen=True, slots=True)
class PinholeCamera:
    """A pinhole on a pole, aimed at the middle of the square."""

    bearing: float
    distance_m: float
    height_m: float
    field_of_view: float = math.radians(56)

    @property
    def position(self) -> Floats:
        x, y = math.cos(self.bearing), math.sin(self.bearing)
        return np.array([x * self.distance_m, y * self.distance_m, self.height_m])

    @property
    def axes(self) -> Floats:
        """Rows: the picture's right, the picture's down, and forwards."""
        forwards = np.array([0, 0, 1.0]) - self.position
        forwards /= np.linalg.norm(forwards)
        right = np.cross(forwards, [0, 0, 1])
        right /= np.linalg.norm(right)
        return np.array([right, np.cross(forwards, right), forwards])

    def focal_px(self, width_px: int) -> float:
        return width_px / 2 / math.tan(self.field_of_view / 2)


CAMERAS = (
    PinholeCamera(math.radians(-104), 17.5, 6.5),
    PinholeCamera(math.radians(24), 17.0, 5.5),
    PinholeCamera(math.radians(142), 18.0, 7.5),
)
