"""The timetable of a scene that replays recordings."""

import bisect
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

from common.config.sources import parse_cut
from edge_node.sources.recordings import Recording, open_recording


class ReplaySchedule:
    """Which take plays when. It follows from the clock alone, so all views agree on it."""

    def __init__(self, take_seconds: Sequence[int], origin_s: int) -> None:
        self._edges_s = [0, *itertools.accumulate(take_seconds)]
        self._origin_s = origin_s

    def at(self, time_s: float) -> tuple[int, int, int]:
        """The take's position in the list, and the whole seconds at which it starts and ends."""
        second = math.floor(time_s)
        phase_s = (second - self._origin_s) % self._edges_s[-1]
        take = bisect.bisect_right(self._edges_s, phase_s) - 1
        round_s = second - phase_s
        return take, round_s + self._edges_s[take], round_s + self._edges_s[take + 1]


def open_takes(sources: Sequence[str], base: Path, fps: float | None) -> list[Recording]:
    cuts = (parse_cut(source, base) for source in sources)
    return [open_recording(cut.path, fps, cut.first, cut.last) for cut in cuts]


def take_seconds(views: Sequence[Sequence[Recording]]) -> list[int]:
    """How long each take plays: its longest view, rounded up."""
    return [
        max(1, *(math.ceil(view.duration_s - 0.002) for view in take if view))
        for take in itertools.zip_longest(*views)
    ]
