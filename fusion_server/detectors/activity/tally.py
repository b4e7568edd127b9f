"""Noting how much moves in each half hour, and keeping apart what happened around an event."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from common.runtime.compiled import Plane
from fusion_server.detectors.activity.movers import MoverCounter
from fusion_server.detectors.activity.week import ORDINARY, ROW, Rows

_BLOCK_S = 5.0
_MOST_WAITING = 2000


@dataclass(slots=True)
class _Stretch:
    slot: int
    start_s: float
    end_s: float
    kind: int
    seconds: dict[str, float]
    levels: dict[str, Plane]


class ActivityTally:
    """The rows of one stream of frames, until they are drained.

    Time is cut into short blocks. A block is ordinary only if its neighbours are too, so that the
    way into an event and out of it teaches nothing either.
    """

    def __init__(self, counters: Mapping[str, MoverCounter]) -> None:
        self._counters = counters
        self._block = _Stretch(-1, -math.inf, -math.inf, ORDINARY, {}, {})
        self._previous: _Stretch | None = None
        self._kind_before = ORDINARY
        self._stretches: deque[_Stretch] = deque(maxlen=_MOST_WAITING)

    def advance(self, time_s: float, slot: int) -> dict[str, float]:
        """Call before each sample. The caller adds each view's seconds to what is returned."""
        block = self._block
        if slot != block.slot or not 0 <= time_s - block.start_s < _BLOCK_S:
            self._close_block()
            block = self._block = _Stretch(slot, time_s, time_s, ORDINARY, {}, {})
        block.end_s = time_s
        return block.seconds

    def flag(self, kind: int) -> None:
        """The present is `UNUSUAL` or `RAISED`."""
        self._block.kind = max(self._block.kind, kind)

    def drain(self, *, final: bool = False) -> dict[str, Rows]:
        """Each view's rows. Only a `final` call includes the last seconds."""
        for _ in range(2 * final):
            self.advance(-math.inf, -1)
        found: dict[str, list[tuple[object, ...]]] = {}
        for each in self._stretches:
            for view, levels in each.levels.items():
                row = each.slot, each.seconds[view], levels, each.start_s, each.end_s, each.kind
                found.setdefault(view, []).append(row)
        self._stretches.clear()
        return {view: np.array(rows, ROW) for view, rows in found.items()}

    def _close_block(self) -> None:
        block, previous = self._block, self._previous
        for view in block.seconds:
            peaks = self._counters[view].peaks
            block.levels[view], peaks[:] = peaks.copy(), 0
        self._previous = block
        if previous is None:
            return
        own_kind = previous.kind
        previous.kind = max(self._kind_before, own_kind, block.kind)
        self._kind_before = own_kind
        last = self._stretches[-1] if self._stretches else None
        if last is None or (last.slot, last.kind) != (previous.slot, previous.kind):
            self._stretches.append(previous)
            return
        last.end_s = previous.end_s
        for view, levels in previous.levels.items():
            last.seconds[view] = last.seconds.get(view, 0.0) + previous.seconds[view]
            last.levels[view] = np.maximum(last.levels.get(view, levels), levels)
