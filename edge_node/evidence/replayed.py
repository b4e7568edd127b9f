"""Evidence of a replay, read again from its recordings."""

from collections.abc import Callable, Iterator, Sequence

from edge_node.evidence.footage import Shot
from edge_node.sources.programme import ReplaySchedule
from edge_node.sources.recordings import Recording

# Up to here, decoding on is cheaper than starting again from a keyframe.
_READ_ON_S = 3.0


class ReplayClipSource:
    """See `Footage`."""

    def __init__(
        self, takes: Sequence[Recording], programme: ReplaySchedule, now_s: Callable[[], float]
    ) -> None:
        self._takes = takes
        self._programme = programme
        self._now_s = now_s
        self._shots: Iterator[Shot] = iter(())
        self._shot: Shot | None = None

    def newest(self) -> Shot | None:
        now_s = self._now_s()
        due_s = now_s - 1 / self._takes[0].fps
        if self._shot is None or not 0 <= now_s - self._shot[0] <= _READ_ON_S:
            self._shots, self._shot = self._play(due_s, now_s + 3600), None
        if self._shot is None or self._shot[0] < due_s:
            self._shot = next((shot for shot in self._shots if shot[0] >= due_s), None)
        return self._shot

    def between(self, start_s: float, end_s: float) -> Iterator[Shot]:
        return self._play(start_s, min(end_s, self._now_s()))

    def _play(self, start_s: float, end_s: float) -> Iterator[Shot]:
        while start_s <= end_s:
            take, first_s, next_s = self._programme.at(start_s)
            if take < len(self._takes):
                for time_s, picture in self._takes[take].colour_frames(start_s - first_s):
                    if first_s + time_s > end_s or first_s + time_s >= next_s:
                        break
                    yield first_s + time_s, picture
            start_s = next_s
