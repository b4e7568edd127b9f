"""Blanking what privacy masks cover, in pictures that leave the edge and in those it analyses."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from common.settings import Masks
from edge_node.images.frames import Frame, Picture

# Scaling and the colours' lower resolution spread a pixel over its neighbours.
_MARGIN_PX = 2
_SAMPLE_STEP_PX = 4


def blank(picture: Picture, masks: Masks, level: int = 0) -> Picture:
    """Paint over the masks and a margin around them, in place. The picture is grey or in colour."""
    for polygon in masks:
        corners = np.round(np.array(polygon) * picture.shape[1::-1] - 0.5).astype(np.int32)
        cv2.fillPoly(picture, [corners], (level,) * 3)
        cv2.polylines(picture, [corners], True, (level,) * 3, 2 * _MARGIN_PX + 1)
    return picture


def blanked(frame: Frame, masks: Masks) -> Frame:
    """A copy in which the masks have the mean grey of the rest.

    A fixed grey would draw an outline in a dark picture, which would then not count as dark.
    """
    if not masks:
        return frame
    sample = np.ascontiguousarray(frame.luma[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX])
    level = round(cv2.mean(sample, _sampled_rest(masks, frame.luma.shape))[0])
    colour = frame.colour
    return replace(
        frame,
        luma=blank(frame.luma.copy(), masks, level),
        colour=(lambda size: blank(colour(size).copy(), masks, level)) if colour else None,
    )


@lru_cache(maxsize=16)
def _sampled_rest(masks: Masks, shape: tuple[int, ...]) -> Picture:
    return blank(np.ones(shape, np.uint8), masks)[::_SAMPLE_STEP_PX, ::_SAMPLE_STEP_PX].copy()
