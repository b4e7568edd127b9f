"""Taking out of descriptors what later masks hide, and what must not leave an edge."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from common.features.appearance import PATCHES
from common.features.descriptor import Descriptor, Numbers
from common.features.motion import GRID_COLUMNS, GRID_ROWS, PEAKS
from common.features.recipe import Recipe
from common.settings import Masks

_SAMPLES_A_CELL = 16
_ROWS, _COLUMNS = GRID_ROWS * _SAMPLES_A_CELL, GRID_COLUMNS * _SAMPLES_A_CELL
_BOX_COLUMNS = 4


def without_masks(recipe: Recipe) -> Recipe:
    """Recipes that are equal without their masks share models and footage."""
    return recipe.model_copy(update={"masks": (), "privacy_masks": ()})


def masks_beyond(recipe: Recipe, other: Recipe) -> Masks:
    """The masks of a recipe that another recipe of its view lacks."""
    return tuple(mask for mask in recipe.masks if mask not in other.masks)


def masked(descriptor: Descriptor, masks: Masks) -> Descriptor:
    """A copy without the cells that are mostly hidden, and the rows whose middle is hidden.

    A table of four columns or more is taken to start with a box. The histograms of the whole
    picture cannot be taken apart, so they stay as they are.
    """
    if not masks:
        return descriptor
    hidden, hidden_peaks = _hidden(masks)
    motion = descriptor.motion.copy()
    motion[PEAKS][hidden_peaks] = 0
    tables = descriptor.tables and {
        name: _shown_rows(table, hidden) for name, table in descriptor.tables.items()
    }
    return replace(descriptor, motion=motion, tables=tables)


def without_looks(descriptor: Descriptor) -> Descriptor:
    """A copy without the appearance features, from which a rough picture might be rebuilt."""
    if not descriptor.tables or PATCHES not in descriptor.tables:
        return descriptor
    tables = {name: table for name, table in descriptor.tables.items() if name != PATCHES}
    return replace(descriptor, tables=tables)


def _shown_rows(table: Numbers, hidden: NDArray[np.bool_]) -> Numbers:
    if table.shape[1] < _BOX_COLUMNS or not len(table):
        return table
    corners = table[:, :_BOX_COLUMNS].astype(np.float32).clip(0, 0.999).reshape(-1, 2, 2)
    columns, rows = (corners.mean(axis=1) * (_COLUMNS, _ROWS)).astype(int).T
    return np.asarray(table[~hidden[rows, columns]])


@lru_cache(maxsize=256)
def _hidden(masks: Masks) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which points of a fine grid are hidden, by the even-odd rule, and which of `PEAKS`."""
    x, y = (np.arange(_COLUMNS) + 0.5) / _COLUMNS, (np.arange(_ROWS)[:, None] + 0.5) / _ROWS
    hidden = np.zeros((_ROWS, _COLUMNS), np.bool_)
    for polygon in masks:
        inside = np.zeros_like(hidden)
        for (x0, y0), (x1, y1) in zip(polygon, (*polygon[1:], polygon[0]), strict=True):
            if y0 != y1:
                inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        hidden |= inside
    shares = hidden.reshape(GRID_ROWS, _SAMPLES_A_CELL, GRID_COLUMNS, -1).mean(axis=(1, 3))
    return hidden, np.tile(shares.ravel() >= 0.5, 2)
