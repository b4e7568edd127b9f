"""Rendering the square and its crowd from one camera, to pictures or to PETS 2009's layout."""

import math
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np

from viewfuse.demo.painter import (
    Capsule,
    Colour,
    Picture,
    bag_capsules,
    capsule,
    paint,
    person_capsules,
    project,
)
from viewfuse.demo.world import CAMERAS, Bag, Floats, Moment, Person, PinholeCamera

_HALF_SIDE_M = 20
_WALL_M = 10
_TEXELS_A_METRE = 32
_PLASTERS = ((150, 186, 216), (112, 132, 186), (190, 204, 212), (168, 176, 160), (128, 178, 212))
_AWNINGS = ((62, 62, 168), (84, 112, 48), (128, 84, 44), (60, 140, 200))


def empty_square(camera: PinholeCamera, size: tuple[int, int]) -> Picture:
    # Drawn at twice the size, so that far paving does not shimmer into patterns.
    picture = _surfaces(camera, (2 * size[0], 2 * size[1]))
    furniture = np.array(_furniture())
    # People are painted over this picture, so nothing in it may stand before them.
    paint(picture, furniture[furniture[:, :2] @ camera.position[:2] < 40], camera)
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def _surfaces(camera: PinholeCamera, size: tuple[int, int]) -> Picture:
    """Follow each pixel's ray to the ground or to the first of the four walls."""
    focal = camera.focal_px(size[0])
    across, down = ((np.arange(side, dtype=np.float32) - (side - 1) / 2) / focal for side in size)
    origin = camera.position.tolist()
    rays = [r * across[None] + d * down[:, None] + f for r, d, f in camera.axes.T.tolist()]
    with np.errstate(divide="ignore"):
        to_wall = [(np.copysign(_HALF_SIDE_M, rays[i]) - origin[i]) / rays[i] for i in (0, 1)]
        to_ground = np.where(rays[2] < 0, -origin[2] / rays[2], np.inf)
    reach = np.minimum(np.minimum(*to_wall), to_ground)
    x, y, z = (start + reach * ray for start, ray in zip(origin, rays, strict=True))

    def look_up(texture: Picture, column_m: Picture, row_m: Picture) -> Picture:
        columns, rows = (np.asarray(m, np.float32) * _TEXELS_A_METRE for m in (column_m, row_m))
        return np.asarray(
            cv2.remap(texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP),
            np.uint8,
        )

    on_x_wall = to_wall[0] < to_wall[1]
    round_the_square = np.where(
        on_x_wall, y + _HALF_SIDE_M * (2 + np.sign(x)), x + _HALF_SIDE_M * (6 + np.sign(y))
    )
    walls = look_up(_house_fronts(), round_the_square, _WALL_M - z)
    ground = look_up(_ground(), x + _HALF_SIDE_M, y + _HALF_SIDE_M)
    return np.where((reach == to_ground)[..., None], ground, walls)


@cache
def _ground() -> Picture:
    random = np.random.default_rng(1)
    axis = np.arange(2 * _HALF_SIDE_M * _TEXELS_A_METRE, dtype=np.float32) / _TEXELS_A_METRE
    x, y = np.meshgrid(axis - _HALF_SIDE_M, axis - _HALF_SIDE_M)
    radius = np.hypot(x, y)
    round_place = radius < 9
    # Slabs lie in rings in the middle, and in a grid elsewhere.
    course = np.where(round_place, radius / 0.75, y)
    slab = np.where(round_place, np.arctan2(y, x) / math.pi * (3 * np.floor(course) + 2), x)
    tones = random.normal(1, 0.035, (97, 97)).astype(np.float32)
    tone = tones[np.floor(course).astype(int) % 97, np.floor(slab).astype(int) % 97]
    tone[(course % 1 < 0.06) | (slab % 1 < 0.05)] = 0.84

    colours = np.array(
        [(168, 172, 176), (172, 188, 200), (132, 146, 180), (200, 204, 206), (66, 132, 92)]
    )
    kind = round_place.astype(np.uint8)
    kind[(radius < 0.75) | (abs(radius - 4.125) < 0.375) | (abs(radius - 8.625) < 0.375)] = 2
    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    inside_lawn_m = np.minimum(np.minimum(radius - 10.2, near - 2), 16.5 - far)
    kind[inside_lawn_m > 0] = 3
    lawn = inside_lawn_m > 0.2
    kind[lawn] = 4
    tone[inside_lawn_m > 0] = 1
    tone += _mottle(random, x.shape, 40) * 0.025
    tone += _mottle(random, x.shape, 3) * np.where(lawn, 0.09, 0.02)
    return np.asarray((colours.astype(np.float32)[kind] * tone[..., None]).clip(0, 255), np.uint8)


def _mottle(random: np.random.Generator, shape: tuple[int, ...], grain: int) -> cv2.typing.MatLike:
    coarse = random.standard_normal((shape[0] // grain, shape[1] // grain), np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


@cache
def _house_fronts() -> Picture:
    """All four walls in one strip."""
    random = np.random.default_rng(2)
    strip = np.zeros((_WALL_M * _TEXELS_A_METRE, 8 * _HALF_SIDE_M * _TEXELS_A_METRE, 3), np.uint8)

    def block(left: float, bottom: float, width: float, height: float, colour: Colour) -> None:
        edges = (left, left + width, _WALL_M - bottom - height, _WALL_M - bottom)
        x0, x1, y0, y1 = (max(0, round(edge * _TEXELS_A_METRE)) for edge in edges)
        strip[y0:y1, x0:x1] = colour

    def window(left: float, bottom: float, width: float, height: float) -> None:
        glow = int(random.integers(36))
        block(left - 0.08, bottom - 0.08, width + 0.16, height + 0.16, (222, 226, 228))
        block(left, bottom, width, height, (88 + glow, 70 + glow, 54 + glow))
        block(left + width / 2 - 0.03, bottom, 0.06, height, (222, 226, 228))

    for house, left in enumerate(range(0, 8 * _HALF_SIDE_M, 8)):
        block(left, 0, 8, _WALL_M, _PLASTERS[house % len(_PLASTERS)])
        block(left, 0, 8, 0.45, (116, 120, 124))
        block(left, 3.4, 8, 0.18, (214, 220, 224))
        block(left, 0, 0.12, _WALL_M, (84, 88, 92))
        window(left + 0.7, 0.7, 2.1, 1.8)
        window(left + 3.1, 0.7, 2.1, 1.8)
        block(left + 5.9, 0, 1.4, 2.5, (222, 226, 228))
        block(left + 6, 0, 1.2, 2.4, (44, 60, 92))
        awning = _AWNINGS[house % len(_AWNINGS)]
        for stripe in range(17):
            block(left + 0.4 + 0.3 * stripe, 2.5, 0.3, 0.6, (226,) * 3 if stripe % 2 else awning)
        for floor in (4.2, 7.2):
            for bay in range(4):
                window(left + 0.6 + 1.95 * bay, floor, 1.0, 1.7)
    tone = 1 + 0.02 * _mottle(random, strip.shape[:2], 8)
    return np.asarray((strip * tone[..., None]).clip(0, 255), np.uint8)


@cache
def _furniture() -> list[Capsule]:
    random = np.random.default_rng(3)
    iron, wood = (56, 54, 50), (70, 112, 158)
    parts = []

    def at(degrees: float, radius: float, z: float) -> tuple[float, float, float]:
        return radius * math.cos(math.radians(degrees)), radius * math.sin(math.radians(degrees)), z

    for quarter in range(0, 360, 90):
        for bearing, radius in ((quarter + 20, 15), (quarter + 45, 19), (quarter + 70, 15)):
            trunk = at(bearing, radius, 0), at(bearing, radius, 2.8)
            parts.append(capsule(*trunk, (0.16, 0.11), (52, 72, 96), 0.08))
            leaves = random.normal(size=(420, 3))
            leaves *= random.uniform(0.6, 1, (420, 1)) / np.linalg.norm(leaves, axis=1)[:, None]
            for leaf in leaves:
                x, y, z = leaf * (1.6, 1.6, 1.25) + at(bearing, radius, 3.3)
                light = 1 + 0.3 * leaf[2] + random.normal(0, 0.09)
                green = int(56 * light), int(122 * light), int(76 * light)
                parts.append(capsule((x, y, z), (x, y, z - 0.05), (0.2, 0.16), green))
        for bearing in (quarter + 25, quarter + 65):
            for out, z in ((9.4, 0.45), (9.55, 0.45), (9.7, 0.45), (9.8, 0.66), (9.82, 0.84)):
                slat = at(bearing - 5, out, z), at(bearing + 5, out, z)
                parts.append(capsule(*slat, (0.06, 0.06), wood))
            for side in (bearing - 4.5, bearing + 4.5):
                for out, z in ((9.4, 0.4), (9.85, 0.85)):
                    leg = at(side, out, 0), at(side, out, z)
                    parts.append(capsule(*leg, (0.035, 0.035), iron))
        foot, neck, top = (at(quarter + 45, 9.7, z) for z in (0, 3.4, 3.6))
        parts.append(capsule(foot, neck, (0.07, 0.04), iron))
        parts.append(capsule(top, top, (0.22, 0.22), (236, 250, 255)))
    return parts


SIZE = (640, 360)

_NOISE_PATTERNS = 7
_NOISE_LEVELS = 1.2


class Renderer:
    """A renderer of one camera's pictures, with sensor noise."""

    def __init__(self, camera: PinholeCamera, size: tuple[int, int] = SIZE) -> None:
        self._camera = camera
        self._size = size
        empty = empty_square(camera, size)
        random = np.random.default_rng(0)
        # A real sensor never gives the same picture twice running; one that does is frozen.
        self._backgrounds = []
        for _ in range(_NOISE_PATTERNS):
            noise = random.standard_normal(empty.shape[:2], np.float32) * _NOISE_LEVELS
            noisy = cv2.add(empty, cv2.merge([noise] * 3), dtype=cv2.CV_8U)
            self._backgrounds.append(np.asarray(noisy, np.uint8))
        self._drawn = 0

    def draw(self, moment: Moment) -> Picture:
        """The next picture: blue, green and red, of shape (height, width, 3)."""
        picture = self._backgrounds[self._drawn % _NOISE_PATTERNS].copy()
        self._drawn += 1
        if moment.people or moment.bags:
            paint(picture, _all_capsules(moment), self._camera)
        return picture

    def box(self, thing: Person | Bag) -> tuple[float, float, float, float]:
        """Left, top, right and bottom, in pixels."""
        ends = project(_capsules(thing), self._camera, self._size)[:, :8].reshape(-1, 4)
        left, top = (ends[:, :2] - ends[:, 3:]).min(axis=0).tolist()
        right, bottom = (ends[:, :2] + ends[:, 3:]).max(axis=0).tolist()
        return left, top, right, bottom


@lru_cache(maxsize=1)  # Each camera in turn draws the same moment.
def _all_capsules(moment: Moment) -> Floats:
    things: list[Person | Bag] = [*moment.people, *moment.bags]
    return np.concatenate([_capsules(thing) for thing in things])


def _capsules(thing: Person | Bag) -> Floats:
    return person_capsules(thing) if isinstance(thing, Person) else bag_capsules(thing)


def write_pets_sequence(
    folder: Path,
    moments: Iterable[Moment],
    *,
    views: int = len(CAMERAS),
    size: tuple[int, int] = SIZE,
) -> Path:
    """Write `folder/View_001/frame_0000.jpg` and so on, and return `folder`."""
    renderers = {
        folder / f"View_{number:03}": Renderer(camera, size)
        for number, camera in enumerate(CAMERAS[:views], start=1)
    }
    for view in renderers:
        view.mkdir(parents=True, exist_ok=True)
    for number, moment in enumerate(moments):
        for view, renderer in renderers.items():
            _, jpeg = cv2.imencode(".jpg", renderer.draw(moment), [cv2.IMWRITE_JPEG_QUALITY, 80])
            (view / f"frame_{number:04}.jpg").write_bytes(jpeg.tobytes())
    return folder
