"""The appearance tables of one picture, in units in which a box's width and height compare."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from common.features import appearance as layout
from common.features.descriptor import Descriptor

Floats = NDArray[np.float32]

_SAME_BODY = 0.15
"""Figures closer than this share of the larger one's length are parts of one body."""


class Box(NamedTuple):
    """A rectangle, in picture widths from the top left corner."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def length(self) -> float:
        return max(self.width, self.height)

    @property
    def area(self) -> float:
        return self.width * self.height

    def shared_area(self, other: "Box", margin: float = 0.0) -> float:
        """The area of the intersection, after this box has grown by `margin` on every side."""
        left, top, right, bottom = other
        # Most pairs are apart, and a busy view compares hundreds.
        if self.right + margin <= left or right <= self.left - margin:
            return 0.0
        width = min(self.right + margin, right) - max(self.left - margin, left)
        height = min(self.bottom + margin, bottom) - max(self.top - margin, top)
        return max(width, 0.0) * max(height, 0.0)

    def overlap(self, other: "Box") -> float:
        """Intersection over union."""
        shared = self.shared_area(other)
        return shared and shared / (self.area + other.area - shared)


def box_around(boxes: Iterable[Iterable[float]]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return Box(min(lefts), min(tops), max(rights), max(bottoms))


class Figure(NamedTuple):
    """A body, or several that touch. The other fields are those of the `FIGURES` table."""

    box: Box
    person: float
    area: float
    moving: float
    lying: float


class Thing(NamedTuple):
    """Something at rest, and the probability that it is a person."""

    box: Box
    person: float
    area: float


@dataclass(frozen=True, slots=True)
class AppearanceReport:
    """What the extractor saw in one picture."""

    time_s: float
    aspect: float
    """The picture's height over its width."""
    patches: Floats
    """Rows of the `PATCHES` table."""
    figures: list[Figure]
    """Largest first."""
    things: list[Thing]

    def region(self, box: Box) -> tuple[float, float, float, float]:
        """The box in fractions of the picture."""
        fractions = np.divide(box, [1, self.aspect] * 2).clip(0, 1)
        left, top, right, bottom = fractions.tolist()
        return left, top, right, bottom


def report_of(descriptor: Descriptor) -> AppearanceReport | None:
    """None for the descriptors between two reports."""
    tables = descriptor.tables or {}
    if not len(tables.get(layout.PICTURE, ())):
        return None
    aspect = max(float(tables[layout.PICTURE][0, 0]), 0.01)

    def rows(name: str, columns: int) -> Floats:
        table = np.array(tables.get(name, ()), np.float32).reshape(-1, columns)
        table[:, 1:4:2] *= aspect
        return table[(table[:, 2:4] > table[:, :2]).all(axis=1)]

    figures = [
        Figure(box := Box(*corners), person, fill * box.area, moving, lying)
        for *corners, person, fill, moving, lying in rows(layout.FIGURES, layout.LYING + 1).tolist()
        if fill > 0
    ]
    things = [
        Thing(box := Box(*row[layout.BOX]), row[layout.PERSON], row[layout.FILL] * box.area)
        for row in rows(layout.THINGS, layout.STILL_S + 1).tolist()
    ]
    patches = rows(layout.PATCHES, layout.FEATURE.stop)
    return AppearanceReport(descriptor.time_s, aspect, patches, _bodies(figures), things)


def _bodies(parts: list[Figure]) -> list[Figure]:
    """A body falls into parts where its clothes have the background's grey. This joins them."""
    bodies = []
    while parts:
        first, *others = parts
        box = first.box
        # An upright body loses its legs most often, where they are as dark as the furniture.
        reach = box._replace(bottom=box.bottom + _SAME_BODY * box.height)
        sure = (part for part in others if part.person > layout.SURELY_PERSON)
        near = [first, *(p for p in sure if reach.shared_area(p.box, _SAME_BODY * box.length))]
        area = sum(part.area for part in near)
        bodies.append(
            Figure(
                box_around(part.box for part in near),
                sum(part.person * part.area for part in near) / area,
                area,
                sum(part.moving * part.area for part in near) / area,
                sum(part.lying * part.area for part in near) / area,
            )
        )
        parts = [part for part in others if part not in near]
    return bodies
