"""Rendering a generated scene from one camera, to pictures or to files in the PETS 2009 layout."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from viewfuse.demo.painter import Picture, bag_capsules, paint, person_capsules, project
from viewfuse.demo.scenery import empty_square
from viewfuse.demo.world import CAMERAS, Bag, Floats, Moment, Person, PinholeCamera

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
