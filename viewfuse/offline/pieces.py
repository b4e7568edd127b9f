"""Long recordings in pieces, so that one view keeps every core busy and a stopped run resumes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from common.text import clock
from edge_node.images.frames import Frame
from edge_node.sources.folder import FrameFolder
from edge_node.sources.video import VideoFile
from viewfuse.offline.segments import JoinedRecording

Divisible = VideoFile | FrameFolder | JoinedRecording

_SHORTEST_S, _LONGEST_S = 60.0, 600.0
_LEAD_IN_SHARE, _LONGEST_LEAD_IN_S = 0.1, 30.0
_UNEVEN_FROM = 4
"""With more pieces for each core than this, pieces have a fixed length. A folder that has grown
since the last run then finds its earlier pieces in the cache."""


@dataclass(frozen=True, slots=True)
class PieceSpan:
    """The time that one piece stands for. It is read from `from_s`, so that extractors settle."""

    from_s: float
    start_s: float
    end_s: float

    def __str__(self) -> str:
        return f"{clock(self.start_s)} to {clock(self.end_s)}"


def piece_spans(duration_s: float, all_views_s: float, cores: int) -> Sequence[PieceSpan]:
    """The pieces of one take. `all_views_s` is the length of every view of every take."""
    turns = math.ceil(all_views_s / cores / _LONGEST_S)
    step_s = max(_SHORTEST_S, all_views_s / cores / turns) if turns <= _UNEVEN_FROM else _LONGEST_S
    count = max(1, round(duration_s / step_s))
    if turns <= _UNEVEN_FROM:
        step_s = math.ceil(duration_s / count)
    lead_in_s = min(math.ceil(_LEAD_IN_SHARE * step_s), _LONGEST_LEAD_IN_S)
    edges_s = [*(number * step_s for number in range(count)), duration_s]
    return [
        PieceSpan(max(0.0, start_s - lead_in_s), start_s, end_s)
        for start_s, end_s in itertools.pairwise(edges_s)
    ]


class RecordingPiece:
    """A span of a recording, on the recording's own clock. Pieces can be read side by side."""

    def __init__(self, whole: Divisible, span: PieceSpan) -> None:
        self.whole, self.span = whole, span
        self.path, self.fps, self.has_timestamps = whole.path, whole.fps, whole.has_timestamps
        self.skipped_s, self.stamped_s, self.notes = whole.skipped_s, whole.stamped_s, whole.notes
        self.duration_s = span.end_s - span.from_s
        self.damaged = 0

    @property
    def first(self) -> int:
        return self.whole.first

    @property
    def frame_count(self) -> int:
        return self.whole.frame_count

    def time_of(self, index: int) -> float:
        return self.whole.time_of(index)

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        reader = self.whole.separate_reader()
        for frame in reader.frames(max(from_s, self.span.from_s), wants, width_px):
            if frame.time_s >= self.span.end_s:
                break
            yield frame
        self.damaged = reader.damaged
