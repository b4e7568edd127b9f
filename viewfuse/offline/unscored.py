"""The stretches of a recording that the health check kept from the detectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from common.text import clock, duration
from edge_node.pipeline.frame_pipeline import FrameResult

_MOST_LINES = 20
_EXPLANATIONS = {
    "dark": "the picture shows nothing, as in the dark or under a covered lens",
    "frozen": "the picture is frozen",
    "turned_away": "the camera shows another view than at the start",
    "unsteady": "the camera is being moved or covered, or the picture jumps",
    "missing": "nothing was recorded, or under one picture a second",
}


@dataclass(frozen=True, slots=True)
class UnscoredStretch:
    """A stretch of one view whose pictures could not be used."""

    start_s: float
    end_s: float
    reason: str
    """`dark`, `frozen`, `turned_away`, or `unsteady` if it ended before a fault had a name.

    A review also has `missing`, for a gap in the recording.
    """


class UnscoredLog:
    """The unscored stretches of one view, collected from its frames' results in time order."""

    def __init__(self) -> None:
        self.stretches: list[UnscoredStretch] = []
        self._is_open = False

    def add(self, time_s: float, result: FrameResult) -> None:
        reason = "unsteady" if result.condition == "ok" else result.condition
        if self._is_open:
            last = self.stretches[-1] = replace(self.stretches[-1], end_s=time_s)
            if last.reason == "unsteady":
                self.stretches[-1] = replace(last, reason=reason)
            elif reason not in ("unsteady", last.reason):
                self.stretches.append(UnscoredStretch(time_s, time_s, reason))
        elif not result.is_usable:
            self.stretches.append(UnscoredStretch(time_s, time_s, reason))
        self._is_open = not result.is_usable


def unscored_lines(place: str, stretches: Sequence[UnscoredStretch], verdict: str) -> list[str]:
    """A line for each of the longest stretches, in time order, and one for the rest."""
    by_length = sorted(stretches, key=lambda each: each.start_s - each.end_s)
    lines = [
        f"{place}: {clock(each.start_s)} to {clock(each.end_s)} {verdict}: "
        f"{_EXPLANATIONS[each.reason]}."
        for each in sorted(by_length[:_MOST_LINES], key=lambda each: each.start_s)
    ]
    if rest := by_length[_MOST_LINES:]:
        seconds = sum(each.end_s - each.start_s for each in rest)
        reasons = ", ".join(sorted({each.reason for each in rest}))
        lines.append(
            f"{place}: {duration(seconds)} more, in short stretches, {verdict}: {reasons}."
        )
    return lines
