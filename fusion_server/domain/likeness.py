"""Where in the pictures an event happened, on a grid that is coarse enough to compare events."""

import math
from collections.abc import Iterable

from fusion_server.domain.frames import Cause

Place = tuple[str, str, int, int]
"""A view, a reason, and a cell of the grid."""
_GRID = 4


def cells_between(low: float, high: float, count: int) -> range:
    """The cells of a row of `count` that a span in fractions of the picture touches."""
    first = min(max(int(low * count), 0), count - 1)
    return range(first, max(min(math.ceil(high * count), count), first + 1))


def places_of(causes: Iterable[Cause]) -> frozenset[Place]:
    return frozenset(
        (cause.view, cause.reason, column, row)
        for cause in causes
        for column in cells_between(cause.region[0], cause.region[2], _GRID)
        for row in cells_between(cause.region[1], cause.region[3], _GRID)
    )


def overlap(places: frozenset[Place], others: frozenset[Place]) -> float:
    """From 0 for no place in common to 1 for the same places."""
    return len(places & others) / max(len(places | others), 1)
