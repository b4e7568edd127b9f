"""What in a picture differs from the empty scene, and how long it has kept still."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features.appearance import MAX_THINGS, SURELY_PERSON
from edge_node.images.frames import Picture

Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]

MEMORY_S = 300.0
"""Whatever keeps still for this long joins the background."""

_FEWEST_LEVELS, _MOST_LEVELS, _CONTRAST_SHARE = 8, 20, 0.4
"""A pixel has changed if it differs by this share of the picture's spread, within these bounds."""
_FOLLOW_S = 10.0
"""The background follows slow changes of light with this time constant."""
_RELIT_SHARE = 0.5
"""With more of the picture changed, the light or the aim has, and the background starts anew."""
_SETTLED_S, _SPECK_S = 1.0, 4.0
_SAME_TEXTURE = 0.8
_SMALLEST_PX = 40
_SQUARE = np.ones((3, 3), np.uint8)
_SAMPLE = np.s_[::12, ::12]


@dataclass(frozen=True, slots=True)
class ConnectedPart:
    """A connected set of pixels."""

    corners: tuple[int, int, int, int]
    fill: float
    """The share of the box between `corners` that it fills."""
    window: tuple[slice, slice]
    """That box, with a margin."""
    pixels: Flags
    """Which pixels of the window belong to it."""

    def mean_of(self, plane: NDArray[Any]) -> float:
        return float(plane[self.window][self.pixels].mean())


def largest_parts(pixels: Flags, most: int) -> Iterator[ConnectedPart]:
    # Following outlines takes a tenth of the time that labelling every pixel does.
    outlines, _ = cv2.findContours(
        pixels.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE
    )
    for outline in sorted(outlines, key=cv2.contourArea, reverse=True)[:most]:
        left, top, width, height = cv2.boundingRect(outline)
        right, bottom = left + width, top + height
        x, y = max(left - 3, 0), max(top - 3, 0)
        window = np.s_[y : bottom + 3, x : right + 3]
        inside = np.zeros(pixels[window].shape, np.uint8)
        cv2.drawContours(inside, [outline], 0, (1,), cv2.FILLED, offset=(-x, -y))
        own = inside.view(bool) & pixels[window]
        if (area := np.count_nonzero(own)) >= _SMALLEST_PX:
            yield ConnectedPart((left, top, right, bottom), area / (width * height), window, own)


def _same_texture(now: Floats, then: Floats) -> Flags:
    """Whether the shades along the last axis correlate."""
    new, old = (shades - shades.mean(axis=-1, keepdims=True) for shades in (now, then))
    sizes = np.sqrt((new**2).sum(axis=-1) * (old**2).sum(axis=-1))
    return np.asarray((new * old).sum(axis=-1) > _SAME_TEXTURE * sizes)


class BackgroundModel:
    """The empty scene. It follows the light, but keeps out a thing that has come to rest."""

    def __init__(self, grey: Picture) -> None:
        self._picture = cv2.blur(grey, (3, 3))
        self._background = self._picture.astype(np.float32)
        self._stirred_at_s = np.zeros(grey.shape)
        self._age_s = 0.0
        self.changed: Flags = np.zeros(grey.shape, bool)
        """Where the latest picture differs from the background."""
        self.stirred: Flags = self.changed
        """Where it differs from the picture before."""

    def add(self, grey: Picture, step_s: float) -> None:
        picture, before = cv2.blur(grey, (3, 3)), self._picture
        self._picture = picture
        self._age_s += step_s
        sample = picture[_SAMPLE] + np.float32(1)
        levels = int(min(max(_CONTRAST_SHARE * sample.std(), _FEWEST_LEVELS), _MOST_LEVELS))

        def differs(other: NDArray[Any]) -> Flags:
            # A change of exposure scales the whole picture.
            gain = float(np.median(sample / (other[_SAMPLE] + np.float32(1))))
            over = cv2.absdiff(picture, cv2.convertScaleAbs(other, alpha=gain)) > levels
            return cv2.morphologyEx(over.view(np.uint8), cv2.MORPH_OPEN, _SQUARE).view(bool)

        changed_before, self.changed = self.changed, differs(self._background)
        if np.count_nonzero(self.changed) > _RELIT_SHARE * picture.size:
            self._background[:] = picture
            self.changed = np.zeros_like(self.changed)
        clear = None
        if self.changed.any():
            self.stirred = differs(before)
            self._stirred_at_s[self.changed & (self.stirred | ~changed_before)] = self._age_s
            clear = 1 - cv2.dilate(self.changed.view(np.uint8), _SQUARE)
        cv2.accumulateWeighted(picture, self._background, min(1.0, step_s / _FOLLOW_S), clear)

    def is_only_relit(self, chosen: Flags) -> Flags:
        """Whether each chosen cell of a grid shows the background's texture, or none at all."""
        rows, columns = chosen.shape
        side = len(self._picture) // rows
        now, then = (
            plane.reshape(rows, side, columns, side).swapaxes(1, 2)[chosen].reshape(-1, side**2)
            for plane in (self._picture.astype(np.float32), self._background)
        )
        return np.asarray(_same_texture(now, then) | (now.std(axis=1) < _FEWEST_LEVELS / 2))

    def settle(self, person: Floats) -> list[tuple[float, ...]]:
        """Absorbs what keeps still and is no thing. Returns the others, as rows of `THINGS`.

        `person` has, for each pixel, the probability that it shows a person. Boxes are in pixels.
        """
        settled = self.changed & (self._stirred_at_s <= self._age_s - _SETTLED_S)
        if not settled.any():
            return []
        absorbed = settled & (self._stirred_at_s <= self._age_s - _SPECK_S) & (person < 0.5)
        absorbed |= settled & (self._stirred_at_s < self._age_s - MEMORY_S)
        things: list[tuple[float, ...]] = []
        for part in largest_parts(settled, MAX_THINGS):
            still_s = self._age_s - float(np.median(self._stirred_at_s[part.window][part.pixels]))
            likeness = part.mean_of(person)
            is_ground = still_s > MEMORY_S or self._is_ground(part, likeness)
            absorbed[part.window][part.pixels] = is_ground
            if not is_ground:
                things.append((*part.corners, likeness, part.fill, still_s))
        # The blurred rim of what is absorbed goes with it.
        rim = cv2.dilate(absorbed.view(np.uint8), _SQUARE, iterations=2).view(bool) & ~self.changed
        np.copyto(self._background, self._picture, where=absorbed | rim)
        self.changed = self.changed & ~absorbed
        return things

    def _is_ground(self, part: ConnectedPart, person: float) -> bool:
        """Whether a part is the ground in another light, or the gap that something left."""
        if person > SURELY_PERSON:
            return False
        now, then = self._picture[part.window].astype(np.float32), self._background[part.window]
        pixels = part.pixels.view(np.uint8)
        inner = cv2.erode(pixels, _SQUARE, iterations=2) > 0
        if person < 0.5 and inner.sum() > _SMALLEST_PX and _same_texture(now[inner], then[inner]):
            return True
        outline = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, _SQUARE) > 0
        # Where the part touches something else that changed, the outline is not its own.
        own = outline & (cv2.dilate((~self.changed[part.window]).view(np.uint8), _SQUARE) > 0)
        edges_now, edges_then = (
            float(cv2.morphologyEx(shades, cv2.MORPH_GRADIENT, _SQUARE)[own].sum())
            for shades in (now, then)
        )
        # A thing brings its outline with it. The more it is like a person, and the more of its
        # outline is hidden, the less is asked.
        return bool(edges_now < edges_then * (1 - 0.7 * person) * own.sum() / max(outline.sum(), 1))
