"""Recordings played as if they were a camera."""

import bisect
import itertools
import logging
import math
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from common.config.site import ReplayConfig
from common.config.sources import parse_cut
from common.errors import InputError
from common.link.messages import Condition
from edge_node.images.frames import Frame
from edge_node.sources.live import ServerClock, TimedPicture
from edge_node.sources.recordings import Recording, entry_name, open_recording

log = logging.getLogger(__name__)

# An edge that is later than this, beyond what the server waits, skips until it has caught up.
_LATE_S = 0.5
_CAUGHT_UP_S = 0.15
# The server drops what is two seconds old.
_LATEST_S = 1.7
# Further out of step than this, it is quicker to seek than to decode or wait.
_SEEK_S = 3.0
_SILENT_S = 3.0


@dataclass(frozen=True, slots=True)
class ReplayFeed:
    """The settings of a camera that replays recordings."""

    source: tuple[str, ...]
    replay: ReplayConfig
    other_views: tuple[tuple[str, ...], ...]
    """What the scene's other cameras replay, which sets the period that all share."""
    wait_s: float
    pictures: bool


class ReplaySchedule:
    """A repeating schedule of takes. It depends on the clock alone, so all views agree on it."""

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


class ReplaySource:
    """A `LiveSource` that plays recordings in step with the server's clock."""

    is_still = False

    def __init__(self, feed: ReplayFeed, base: Path, clock: ServerClock) -> None:
        config, other_views = feed.replay, feed.other_views
        self.takes = open_takes(feed.source, base, config.fps)
        seconds = config.take_seconds or take_seconds(
            [self.takes, *_readable(other_views, base, config.fps)]
        )
        if len(seconds) < len(self.takes):
            raise InputError(
                f"This camera replays {len(self.takes)} takes, but replay.take_seconds lists "
                f"{len(seconds)}. Give one length for each take, or remove the setting."
            )
        for note in dict.fromkeys(note for take in self.takes for note in take.notes):
            log.info("%s", note.replace("--fps", "replay.fps"))
        self.schedule = ReplaySchedule(seconds, config.origin_s)
        self.footage = (
            ReplayClipSource(self.takes, self.schedule, clock.now_s) if feed.pictures else None
        )
        self.playing = ""
        self.skipped = 0
        self._names = _take_names([take.path for take in self.takes], bool(other_views))
        self._clock = clock
        self._lead_s = clock.lead_s
        self._late_s = min(_LATE_S + feed.wait_s, _LATEST_S)
        self._closed = threading.Event()
        self._shown_s: float | None = None
        self._stalled_after_s = _SILENT_S + 1 / min(take.fps for take in self.takes)
        self._error = ""

    @property
    def condition(self) -> Condition:
        if self._error:
            return "unreachable"
        if self._shown_s is None:
            return "starting"
        return (
            "ok" if self._clock.monotonic() - self._shown_s < self._stalled_after_s else "stalled"
        )

    @property
    def damaged(self) -> int:
        return sum(take.damaged for take in self.takes)

    def frames(self, wants: Callable[[float], bool], width_px: int) -> Iterator[Frame | None]:
        now_s = self._clock.now_s()
        while not self._closed.is_set():
            take, start_s, end_s = self.schedule.at(now_s)
            in_step, self._lead_s = True, self._clock.lead_s
            if take < len(self.takes):
                self._log_take(self._names[take])
                try:
                    for frame in self._play(take, start_s, now_s, end_s, wants, width_px):
                        in_step = yield from self._wait_for(frame.time_s)
                        if not in_step:
                            break
                        self._shown_s, self._error = self._clock.monotonic(), ""
                        yield frame
                except InputError as error:
                    self._report(str(error))
            in_step = in_step and (yield from self._wait_for(end_s))
            now_s = end_s if in_step else self._clock.now_s()

    def close(self) -> None:
        self._closed.set()

    def _play(
        self,
        take: int,
        start_s: int,
        from_s: float,
        end_s: int,
        wants: Callable[[float], bool],
        width_px: int,
    ) -> Iterator[Frame]:
        late_s = self._late_s

        def is_wanted(time_s: float) -> bool:
            nonlocal late_s
            if not wants(start_s + time_s):
                return False
            behind_s = self._clock.now_s() - (start_s + time_s)
            # One that is very late is let through, to set off a seek.
            skip = late_s < behind_s < self._late_s + _SEEK_S
            late_s = _CAUGHT_UP_S if skip else self._late_s
            self.skipped += skip
            return not skip

        for frame in self.takes[take].frames(from_s - start_s, is_wanted, width_px):
            if start_s + frame.time_s >= end_s:
                return
            # A recording adds its keyframes unasked, also while frames are being skipped.
            if late_s == self._late_s:
                yield replace(frame, time_s=start_s + frame.time_s)

    def _wait_for(self, time_s: float) -> Generator[None, None, bool]:
        """False if the clock was set meanwhile, that time is long past, or the source is closed."""
        while (ahead_s := time_s - self._clock.now_s()) > 0:
            if abs(self._clock.lead_s - self._lead_s) > _SEEK_S:
                return False
            if self._closed.wait(min(ahead_s, 1.0)):
                return False
            if ahead_s > 1.0:
                yield None
        if -ahead_s >= self._late_s + _SEEK_S:
            self.skipped += round(min(-ahead_s, 60.0) * self.takes[0].fps)
            return False
        return not self._closed.is_set()

    def _log_take(self, name: str) -> None:
        if name != self.playing:
            self.playing = name
            log.info("playing %s", name)

    def _report(self, error: str) -> None:
        if error != self._error:
            self._error = error
            log.warning("%s", error.replace("\n", " "))


def _readable(
    views: Sequence[Sequence[str]], base: Path, fps: float | None
) -> Iterator[list[Recording]]:
    for sources in views:
        try:
            yield open_takes(sources, base, fps)
        except InputError as error:
            log.warning(
                "another view's length is unknown, so this one may play out of step with it "
                "unless the scene sets replay.take_seconds: %s",
                str(error).partition("\n")[0],
            )


def _take_names(paths: Sequence[Path], has_other_views: bool) -> list[str]:
    """Where a take is a folder of views, its name is more useful than the view's own."""
    names = [entry_name(path) for path in paths]
    folders = [path.resolve().parent.name for path in paths]
    if has_other_views or len(set(names)) < len(set(paths)) or names[0].startswith("View_"):
        names = [f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]
    return [name.encode(errors="replace").decode()[-200:] for name in names]


# Up to here, decoding on is cheaper than starting again from a keyframe.
_READ_ON_S = 3.0


class ReplayClipSource:
    """A `ClipSource` that decodes the replayed recordings on request."""

    def __init__(
        self, takes: Sequence[Recording], schedule: ReplaySchedule, now_s: Callable[[], float]
    ) -> None:
        self._takes = takes
        self._schedule = schedule
        self._now_s = now_s
        self._pictures: Iterator[TimedPicture] = iter(())
        self._picture: TimedPicture | None = None

    def newest(self) -> TimedPicture | None:
        now_s = self._now_s()
        due_s = now_s - 1 / self._takes[0].fps
        if self._picture is None or not 0 <= now_s - self._picture[0] <= _READ_ON_S:
            self._pictures, self._picture = self._play(due_s, now_s + 3600), None
        if self._picture is None or self._picture[0] < due_s:
            self._picture = next((each for each in self._pictures if each[0] >= due_s), None)
        return self._picture

    def between(self, start_s: float, end_s: float) -> Iterator[TimedPicture]:
        return self._play(start_s, min(end_s, self._now_s()))

    def _play(self, start_s: float, end_s: float) -> Iterator[TimedPicture]:
        while start_s <= end_s:
            take, first_s, next_s = self._schedule.at(start_s)
            if take < len(self._takes):
                for time_s, picture in self._takes[take].colour_frames(start_s - first_s):
                    if first_s + time_s > end_s or first_s + time_s >= next_s:
                        break
                    yield first_s + time_s, picture
            start_s = next_s
