"""Models people and bags as capsules, and paints those in perspective, with shadows.

Edges are smoothed and stripes stay with their limb, so that motion of less than a pixel shows in
the flow as it does in real footage.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numba
import numpy as np
from numpy.typing import NDArray

from viewfuse.demo.world import Bag, Floats, Person, PinholeCamera

Picture = NDArray[np.uint8]

# Where the shadow of a point one metre up falls.
_SHADOW_M = np.array([0.55, 0.35])


def project(capsules: Floats, camera: PinholeCamera, size: tuple[int, int]) -> Floats:
    """The same capsules with each end as column, row, depth and radius in pixels."""
    seen = capsules.copy()
    ends = seen.reshape(-1, 3, 4)[:, :2]
    ends[..., :3] = (ends[..., :3] - camera.position) @ camera.axes.T
    pixels_a_metre = camera.focal_px(size[0]) / np.maximum(ends[..., 2:3], 0.1)
    ends[..., :2] = ends[..., :2] * pixels_a_metre + (np.array(size) - 1) / 2
    ends[..., 3:] *= pixels_a_metre
    return seen


def paint(picture: Picture, capsules: Floats, camera: PinholeCamera) -> None:
    size = picture.shape[1], picture.shape[0]
    shadows = capsules.copy()
    ends = shadows.reshape(-1, 3, 4)[:, :2]
    ends[..., :2] += ends[..., 2:3] * _SHADOW_M
    ends[..., 2] = 0
    shade = np.zeros(picture.shape[:2], np.uint8)
    # The ground is seen at a slant, which flattens what lies on it.
    flattening = math.hypot(camera.distance_m, camera.height_m) / camera.height_m
    _fill(picture, project(shadows, camera, size), shade, flattening, True)
    seen = project(capsules, camera, size)
    far_first = np.argsort(-(seen[:, 2] + seen[:, 6]), kind="stable")
    _fill(picture, seen[far_first], shade, 1.0, False)


@numba.njit(cache=True, nogil=True)
def _fill(
    picture: Picture, capsules: Floats, shade: Picture, flattening: float, as_shadow: bool
) -> None:
    height, width = shade.shape
    for index in range(len(capsules)):
        capsule = capsules[index]
        x0, y0, radius0 = capsule[0], capsule[1], capsule[3]
        x1, y1, radius1 = capsule[4], capsule[5], capsule[7]
        reach = max(radius0, radius1) + 2
        dx, dy = x1 - x0, (y1 - y0) * flattening
        length2 = dx * dx + dy * dy + 1e-9
        for y in range(max(0, int(min(y0, y1) - reach)), min(height, int(max(y0, y1) + reach))):
            for x in range(max(0, int(min(x0, x1) - reach)), min(width, int(max(x0, x1) + reach))):
                px, py = x - x0, (y - y0) * flattening
                along = min(1.0, max(0.0, (px * dx + py * dy) / length2))
                px, py = px - along * dx, py - along * dy
                radius = radius0 + along * (radius1 - radius0)
                distance = math.sqrt(px * px + py * py)
                cover = min(1.0, (radius - distance) / flattening + 0.5)
                if cover <= 0:
                    continue
                if as_shadow:
                    # Shadows that overlap are no darker than one.
                    before = shade[y, x]
                    shade[y, x] = max(before, int(cover * 80))
                    light = (255 - shade[y, x]) / (255 - before)
                    for channel in range(3):
                        picture[y, x, channel] = picture[y, x, channel] * light
                    continue
                bulge = math.sqrt(max(0.0, 1 - (distance / radius) ** 2))
                light = 0.66 + 0.3 * bulge - (0.14 * px + 0.16 * py) / max(radius, distance)
                light *= 1 + capsule[11] * math.sin(along * 16)
                for channel in range(3):
                    colour = min(255.0, capsule[8 + channel] * light)
                    picture[y, x, channel] = cover * colour + (1 - cover) * picture[y, x, channel]


Point = tuple[float, float, float]
Colour = tuple[int, int, int]
# One end and its radius, the other end and its radius, blue, green, red, and the stripes' contrast.
Capsule = tuple[float, ...]

_TOPS = (
    (52, 48, 190), (160, 88, 36), (70, 130, 52), (44, 170, 226), (228, 228, 232), (52, 46, 44),
    (120, 62, 112), (40, 104, 220), (158, 150, 48), (92, 54, 36), (150, 132, 214), (62, 86, 120),
)  # fmt: skip
_TROUSERS = ((88, 56, 40), (44, 40, 40), (122, 84, 58), (84, 112, 132), (72, 72, 76), (50, 72, 62))
_SKINS = ((160, 186, 232), (128, 162, 214), (92, 128, 180), (58, 82, 124))
_HAIRS = ((26, 26, 30), (32, 48, 76), (84, 146, 186), (168, 168, 172), (30, 36, 48))
_SHOE = (34, 32, 32)


def capsule(
    start: Point, end: Point, radii: tuple[float, float], colour: Colour, stripes: float = 0.0
) -> Capsule:
    return (*start, radii[0], *end, radii[1], *colour, stripes)


@dataclass(frozen=True, slots=True)
class _Appearance:
    scale: float
    top: Colour
    trousers: Colour
    skin: Colour
    hair: Colour
    stripes: float
    rucksack: Colour | None


@lru_cache(maxsize=256)
def _look(id_: int) -> _Appearance:
    random = np.random.default_rng(id_)

    def one_of(colours: tuple[Colour, ...]) -> Colour:
        return colours[random.integers(len(colours))]

    return _Appearance(
        scale=random.uniform(0.92, 1.07),
        top=one_of(_TOPS),
        trousers=one_of(_TROUSERS),
        skin=one_of(_SKINS),
        hair=one_of(_HAIRS),
        stripes=random.choice([0.06, 0.1, 0.26]),
        rucksack=one_of(_TOPS) if random.random() < 0.3 else None,
    )


def person_capsules(person: Person) -> Floats:
    """Shape (capsules, 12), in the world's coordinates."""
    look = _look(person.id)
    # The body is built facing along x, with y to its left.
    parts = [
        capsule((0, 0, 0.98), (0, 0, 1.34), (0.15, 0.175), look.top, look.stripes),
        capsule((0, -0.14, 1.42), (0, 0.14, 1.42), (0.08, 0.08), look.top),
        capsule((0.02, 0, 1.61), (0.02, 0, 1.66), (0.085, 0.095), look.skin),
        capsule((-0.025, 0, 1.67), (0, 0, 1.71), (0.09, 0.08), look.hair),
    ]
    if look.rucksack:
        parts.append(capsule((-0.2, 0, 1.12), (-0.2, 0, 1.32), (0.13, 0.12), look.rucksack, 0.15))
    for index, side in enumerate((1, -1)):
        phase = person.stride + index * math.pi
        thigh = person.swing * math.sin(phase)
        shin = thigh - 1.6 * person.swing * max(0.0, math.cos(phase + 0.5))
        hip = (0.0, side * 0.09, 0.92)
        knee = _along(hip, thigh, 0.44)
        ankle = _along(knee, shin, 0.42)
        arm = person.arms[index] if person.arms else -0.9 * thigh
        shoulder = (0.0, side * 0.21, 1.41)
        elbow = _along(shoulder, arm, 0.29)
        forearm = arm + 0.15 + (0 if person.arms else 1.6 * person.swing**2)
        wrist = _along(elbow, forearm, 0.24)
        parts += [
            capsule(hip, knee, (0.095, 0.07), look.trousers, 0.08),
            capsule(knee, ankle, (0.07, 0.05), look.trousers, 0.08),
            capsule(ankle, _along(ankle, shin + 1.5, 0.15), (0.055, 0.045), _SHOE),
            capsule(shoulder, elbow, (0.06, 0.05), look.top, look.stripes),
            capsule(elbow, wrist, (0.05, 0.04), look.top, look.stripes),
            capsule(wrist, _along(wrist, forearm, 0.07), (0.038, 0.038), look.skin),
        ]
    capsules = np.array(parts)
    capsules[:, :8] *= look.scale
    return _placed(capsules, (person.x, person.y, 0.0), person.heading, person.lean)


def bag_capsules(bag: Bag) -> Floats:
    colour = _look(bag.id).top
    parts = [capsule((-0.16, 0, z), (0.16, 0, z), (0.14, 0.14), colour, 0.2) for z in (0.14, 0.3)]
    parts.append(capsule((-0.08, 0, 0.48), (0.08, 0, 0.48), (0.02, 0.02), _SHOE))
    return _placed(np.array(parts), (bag.x, bag.y, bag.z), bag.heading, 0.0)


def _along(joint: Point, angle: float, length: float) -> Point:
    """The far end of a limb that is swung forwards from hanging straight down."""
    return joint[0] + length * math.sin(angle), joint[1], joint[2] - length * math.cos(angle)


def _placed(capsules: Floats, place: Point, heading: float, lean: float) -> Floats:
    """Tilted, turned, and moved so that the lowest part rests at `place`'s height."""
    east, north = math.cos(heading), math.sin(heading)
    upright, over = math.cos(lean), math.sin(lean)
    body_axes = np.array(
        [
            [east * upright, north * upright, -over],
            [-north, east, 0],
            [east * over, north * over, upright],
        ]
    )
    ends = capsules.reshape(-1, 3, 4)[:, :2]
    ends[..., :3] = ends[..., :3] @ body_axes
    ends[..., :3] += (place[0], place[1], place[2] - (ends[..., 2] - ends[..., 3]).min())
    return capsules
