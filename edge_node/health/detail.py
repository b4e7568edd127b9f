"""Small pictures compared cell by cell, by their fine detail, which light hardly changes."""

from dataclasses import dataclass
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_node.images.frames import Picture

Plane = NDArray[Any]
"""float32. OpenCV's annotations do not keep the type."""
Cells = NDArray[np.bool_]

GRID = (20, 12)
"""Cells across and down, whatever the picture's shape."""
SMALL = (160, 96)
THUMBNAIL = (80, 48)
TEXTURE = 1.0
"""The least root-mean-square detail, in grey levels, of a cell that shows something."""


def reduced(picture: Picture) -> tuple[Plane, Plane]:
    """A picture at the sizes `SMALL` and `THUMBNAIL`."""
    small: Plane = picture
    while small.shape[1] >= 2 * SMALL[0] and small.shape[0] >= 2:
        small = cv2.resize(small, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    small = cv2.resize(small, SMALL, interpolation=cv2.INTER_LINEAR).astype(np.float32)
    return small, cv2.resize(small, THUMBNAIL, interpolation=cv2.INTER_AREA)


@dataclass(frozen=True, slots=True)
class Detail:
    """A picture's high-pass filtered plane, and its strength in each cell."""

    plane: Plane
    strength: Plane
    """Each cell's root mean square."""

    @classmethod
    def of(cls, picture: Plane) -> Self:
        return cls.around(cv2.subtract(picture, cv2.blur(picture, (5, 5))))

    @classmethod
    def around(cls, plane: Plane) -> Self:
        return cls(plane, np.sqrt(_cell_means(plane * plane)))

    def likeness(self, other: "Detail") -> Plane:
        """Each cell's correlation, from -1 to 1."""
        alike: Plane = _cell_means(self.plane * other.plane) / (
            self.strength * other.strength + 1e-3
        )
        return alike

    def shifted(self, x_px: float, y_px: float) -> "Detail":
        move = np.array([[1, 0, x_px], [0, 1, y_px]], np.float32)
        return Detail.around(cv2.warpAffine(self.plane, move, self.plane.shape[::-1]))

    def shift_to(self, other: "Detail") -> tuple[float, float]:
        """The shift that best lays this picture on the other."""
        # Clipping keeps bright lettering, which stays put, from outweighing the scene.
        planes = (np.clip(each.plane, -4 * TEXTURE, 4 * TEXTURE) for each in (self, other))
        (x_px, y_px), _ = cv2.phaseCorrelate(next(planes), next(planes))
        return x_px, y_px


def share(chosen: Cells, among: Cells) -> float:
    return int(np.count_nonzero(chosen & among)) / max(int(np.count_nonzero(among)), 1)


def _cell_means(plane: Plane) -> Plane:
    return cv2.resize(plane, GRID, interpolation=cv2.INTER_AREA)
