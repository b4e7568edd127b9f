"""One camera's consecutive files, read as one recording.

A day may be ten thousand files. Each is opened when its turn comes, and only its place is kept.
"""

import bisect
import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from av.video import VideoFrame

from common.runtime.compiled import Plane
from edge_node.images.frames import Frame, Picture
from edge_node.sources.frame_index import SAME_INSTANT_S
from edge_node.sources.recordings import Recording, open_recording
from edge_node.sources.video import UnreadableError

# Names give whole seconds, so files that follow each other seem up to this far apart.
_NAME_TOLERANCE_S = 1.5
# A cut opens this many files before it, to number its frames. Beyond that they are estimated.
_COUNTED_FILES = 60


@dataclass(frozen=True, slots=True)
class RecordingPart:
    """A video or a frame folder, with what its path says of its time, in seconds since 1970."""

    path: Path
    start_s: float | None = None
    precision_s: int = 1
    ended_s: float | None = None


@dataclass(frozen=True, slots=True)
class _Placement:
    """Where a segment lies in the joined recording."""

    path: Path
    offset_s: float
    """The time of the segment's first frame."""
    begin_s: float
    """Later than `offset_s` if it opens by repeating the end of the segment before."""
    end_s: float
    offset: int
    """The number of the segment's first frame."""
    frames: range
    clock_shift_s: float
    """How far the recorder's clock has been set back so far."""


def thumbnail(luma: Picture) -> Plane:
    return cv2.resize(luma, (48, 32), interpolation=cv2.INTER_AREA).astype(np.float32)


def continues(before: Plane, last: Plane, following: Plane) -> bool:
    """Whether a thumbnail follows the last as closely as that followed the one before."""
    step, seam = (math.sqrt(np.square(last - other).mean()) for other in (before, following))
    return seam <= 2 * step + 0.75


def recorded_start_s(segment: RecordingPart, recording: Recording) -> float | None:
    """When a segment began: by its name, else by the recorder's stamps."""
    by_end_s = segment.ended_s and segment.ended_s - recording.duration_s
    return segment.start_s or recording.stamped_s or by_end_s


class JoinedRecording:
    """A `Recording` made of segments, with the gaps between them kept.

    `frame_count` opens every segment. Reading frames, and `duration_s` of dated ones, do not.
    """

    def __init__(self, path: Path, segments: Sequence[RecordingPart], fps: float | None) -> None:
        self.path = path
        self.segments = segments
        self.notes: list[str] = []
        self.skipped_s = 0.0
        self.numbers_gaps = False
        """Frame numbers count on through gaps, as they must where other views fill them."""
        self._given_fps = fps
        self._until_s = math.inf
        self._placed: list[_Placement] = []
        self._damaged: dict[Path, int] = {}
        self._opened: Recording | None = None
        self._unreadable: dict[Path, UnreadableError] = {}
        opening = next(((s, r) for s in segments if (r := self._open(s.path))), None)
        if opening is None:
            raise next(iter(self._unreadable.values()))
        self.fps, self.has_timestamps = opening[1].fps, opening[1].has_timestamps
        self.stamped_s = recorded_start_s(*opening)
        """The instant of time 0. It may be moved earlier until frames are asked for."""
        self._waiting = iter(segments)
        self._is_placed = False
        self._last_end_s: float | None = None

    def cut(self, from_s: float, until_s: float, *, exact_numbers: bool) -> bool:
        """Keep only this time, and say whether any frames lie in it. Call it once."""
        self.skipped_s, self._until_s = from_s, until_s
        if not exact_numbers and self.stamped_s and self.segments[0].start_s:
            start_s = self.stamped_s + from_s
            earlier = bisect.bisect(self.segments, start_s, key=lambda s: s.start_s or 0) - 2
            if earlier > _COUNTED_FILES:
                self._waiting = iter(self.segments[earlier:])
        number = self._placement_at(from_s)
        placed = self._placed[number]
        return placed.begin_s < until_s and from_s < placed.end_s

    def separate_reader(self) -> Self:
        """A copy for another thread. `parts_between` must have reached the recording's end."""
        reader = copy.copy(self)
        reader._damaged, reader._opened = {}, None
        return reader

    def parts_between(self, from_s: float, until_s: float) -> dict[Path, float]:
        """The segments that lie in this time, each with the time of its first frame."""
        first, last = (self._placement_at(self.skipped_s + s) for s in (from_s, until_s))
        return {p.path: p.offset_s - self.skipped_s for p in self._placed[first : last + 1]}

    def has_frame(self, index: int) -> bool:
        while not (self._placed and index < self._placed[-1].frames.stop):
            if not self._place_next():
                return False
        return True

    @property
    def first(self) -> int:
        return self._frame_from(self.skipped_s)

    @property
    def frame_count(self) -> int:
        return self._frame_from(self._until_s) - self.first

    @property
    def duration_s(self) -> float:
        return min(self._end_s(), self._until_s) - self.skipped_s

    @property
    def damaged(self) -> int:
        return sum(self._damaged.values())

    def time_of(self, index: int) -> float:
        self.has_frame(index)
        after = bisect.bisect(self._placed, index, key=lambda placed: placed.frames.stop)
        placed = self._placed[min(after, len(self._placed) - 1)]
        recording = self._open(placed.path) if index in placed.frames else None
        own = index - placed.offset
        time_s = recording.time_of(own) if recording else own / self.fps
        return placed.offset_s + time_s - self.skipped_s

    def frame_at(self, time_s: float) -> int:
        """The frame that is showing at this time."""
        return max(self.first, self._frame_from(self.skipped_s + time_s + 2 * SAME_INSTANT_S) - 1)

    def clock_shift_s(self, time_s: float) -> float:
        """How far the recorder's clock was set back before this time, as when summer time ends."""
        number = self._placement_at(self.skipped_s + time_s)
        return self._placed[number].clock_shift_s

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        recent: list[Picture] = []
        end_s = 0.0
        for placed, recording, own_from_s in self._from(from_s):
            recent, end_s = recent if placed.begin_s <= end_s else [], placed.end_s
            shift_s = placed.offset_s - self.skipped_s

            def is_wanted(time_s: float, shift_s: float = shift_s) -> bool:
                return wants is None or wants(time_s + shift_s)

            try:
                for number, frame in enumerate(recording.frames(own_from_s, is_wanted, width_px)):
                    if placed.offset_s + frame.time_s >= self._until_s - SAME_INSTANT_S:
                        return
                    after_cut = frame.after_cut
                    # A recorder may lose a second between two files, which the names do not show.
                    if number == 0 and len(recent) == 2:
                        after_cut = not continues(*map(thumbnail, [*recent, frame.luma]))
                    recent = [*recent[-1:], frame.luma]
                    time_s, index = frame.time_s + shift_s, frame.index + placed.offset
                    yield replace(frame, time_s=time_s, index=index, after_cut=after_cut)
            except UnreadableError as error:
                self._skip(placed.path, error)
            finally:
                if recording.damaged:
                    self._damaged[placed.path] = recording.damaged

    def colour_frames(self, from_s: float) -> Iterator[tuple[float, VideoFrame]]:
        for placed, recording, own_from_s in self._from(from_s):
            for time_s, picture in recording.colour_frames(own_from_s):
                if placed.offset_s + time_s >= self._until_s - SAME_INSTANT_S:
                    return
                yield placed.offset_s + time_s - self.skipped_s, picture

    def _from(self, time_s: float) -> Iterator[tuple[_Placement, Recording, float]]:
        """The segments from this time on, each with its own time at which to begin."""
        time_s = self.skipped_s + max(0.0, time_s)
        for number in itertools.count(self._placement_at(time_s)):
            if number == len(self._placed) and not self._place_next():
                return
            placed = self._placed[number]
            if placed.begin_s >= self._until_s:
                return
            if recording := self._open(placed.path):
                yield placed, recording, max(time_s, placed.begin_s) - placed.offset_s

    def _placement_at(self, time_s: float) -> int:
        """The first segment that ends after this time, or else the last."""
        while not (self._placed and time_s < self._placed[-1].end_s) and self._place_next():
            pass
        after = bisect.bisect(self._placed, time_s, key=lambda placed: placed.end_s)
        return min(after, len(self._placed) - 1)

    def _frame_from(self, time_s: float) -> int:
        """The number of the first frame at or after this time."""
        number = self._placement_at(time_s)
        placed = self._placed[number]
        own_s = time_s - placed.offset_s - SAME_INSTANT_S
        if time_s >= placed.end_s:
            return placed.frames.stop
        if time_s <= placed.begin_s or not (recording := self._open(placed.path)):
            in_gap = math.floor((placed.begin_s - time_s) * self.fps + 1e-6)
            return max(0, placed.frames.start - in_gap * self.numbers_gaps)
        frames = range(recording.frame_count)
        return placed.offset + bisect.bisect_left(frames, own_s, key=recording.time_of)

    def _end_s(self) -> float:
        if self.segments[-1].start_s is None:
            self._placement_at(math.inf)
        if self._is_placed:
            return self._placed[-1].end_s
        if self._last_end_s is None:
            last, recording = next(
                (s, r) for s in reversed(self.segments) if (r := self._open(s.path))
            )
            self._last_end_s = (last.start_s or 0) - (self.stamped_s or 0) + recording.duration_s
        return self._last_end_s

    def _place_next(self) -> bool:
        """Open the next readable segment, and put it after the others. False if none is left."""
        found = next(((s, r) for s in self._waiting if (r := self._open(s.path))), None)
        if found is None:
            self._is_placed = True
            return False
        segment, recording = found
        previous = self._placed[-1] if self._placed else None
        end_s, shift_s = (previous.end_s, previous.clock_shift_s) if previous else (0.0, 0.0)
        offset_s, start_s = end_s, recorded_start_s(segment, recording)
        if start_s and self.stamped_s:
            gap_s = start_s - self.stamped_s + shift_s - end_s
            overlaps = segment.start_s and -gap_s > max(_NAME_TOLERANCE_S, segment.precision_s)
            if overlaps and -gap_s > recording.duration_s / 2:
                shift_s -= gap_s
                self._note_once(
                    "is dated before the end",
                    f"{segment.path} is dated before the end of the file before it, as if the "
                    "recorder's clock was set back. It is read after that file.",
                )
            elif overlaps or gap_s > (_NAME_TOLERANCE_S if previous else 0):
                offset_s += gap_s
        elif previous:
            self._note_once(
                "have no times",
                f"the files in {self.path} have no times, so they are joined without gaps.",
            )
        # Recorders repeat a few seconds at the start of a file, which must not count twice.
        own = range(recording.frame_count)
        repeated = bisect.bisect_left(own, end_s - offset_s - 1e-6, key=recording.time_of)
        first = previous.frames.stop if previous else 0
        if self.numbers_gaps or not previous:
            first += round(max(0.0, offset_s - end_s) * self.fps)
        self._placed.append(
            _Placement(
                segment.path,
                offset_s,
                max(offset_s, end_s),
                offset_s + recording.duration_s,
                first - repeated,
                range(first, first + len(own) - repeated),
                shift_s,
            )
        )
        for note in recording.notes:
            self._note_once(note.removeprefix(str(segment.path))[:20], note)
        return True

    def _open(self, path: Path) -> Recording | None:
        opened = self._opened
        if opened is None or opened.path != path:
            if path in self._unreadable:
                return None
            try:
                if not path.exists():
                    raise UnreadableError(f"{path} was deleted while its folder was being read.")
                opened = self._opened = open_recording(path, self._given_fps)
            except UnreadableError as error:
                self._skip(path, error)
                return None
        return opened

    def _skip(self, path: Path, error: UnreadableError) -> None:
        self._unreadable[path] = error.with_traceback(None)
        self.notes.append(skipped_note(error))

    def _note_once(self, kind: str, note: str) -> None:
        if not any(kind in earlier for earlier in self.notes):
            self.notes.append(note)


def skipped_note(error: UnreadableError) -> str:
    return f"{str(error).splitlines()[0]} It is SKIPPED."
