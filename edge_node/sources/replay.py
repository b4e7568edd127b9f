"""Recordings played as if they were a camera."""

import logging
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from common.errors import InputError
from common.link.messages import Condition
from edge_node.app.config import ReplayFeed
from edge_node.images.frames import Frame
from edge_node.sources.clip_source import ReplayClipSource
from edge_node.sources.clock import ServerClock
from edge_node.sources.recordings import Recording, entry_name
from edge_node.sources.replay_schedule import ReplaySchedule, open_takes, take_seconds

log = logging.getLogger(__name__)

# An edge that is later than this, beyond what the server waits, skips until it has caught up.
_LATE_S = 0.5
_CAUGHT_UP_S = 0.15
# The server drops what is two seconds old.
_LATEST_S = 1.7
# Further out of step than this, it is quicker to seek than to decode or wait.
_SEEK_S = 3.0
_SILENT_S = 3.0


class ReplaySource:
    """See `LiveSource`."""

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
        self._patience_s = _SILENT_S + 1 / min(take.fps for take in self.takes)
        self._complaint = ""

    @property
    def condition(self) -> Condition:
        if self._complaint:
            return "unreachable"
        if self._shown_s is None:
            return "starting"
        return "ok" if self._clock.monotonic() - self._shown_s < self._patience_s else "stalled"

    @property
    def damaged(self) -> int:
        return sum(take.damaged for take in self.takes)

    def frames(self, wants: Callable[[float], bool], width_px: int) -> Iterator[Frame | None]:
        now_s = self._clock.now_s()
        while not self._closed.is_set():
            take, start_s, end_s = self.schedule.at(now_s)
            in_step, self._lead_s = True, self._clock.lead_s
            if take < len(self.takes):
                self._announce(self._names[take])
                try:
                    for frame in self._play(take, start_s, now_s, end_s, wants, width_px):
                        in_step = yield from self._wait_for(frame.time_s)
                        if not in_step:
                            break
                        self._shown_s, self._complaint = self._clock.monotonic(), ""
                        yield frame
                except InputError as error:
                    self._complain(str(error))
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

    def _announce(self, name: str) -> None:
        if name != self.playing:
            self.playing = name
            log.info("playing %s", name)

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning("%s", complaint.replace("\n", " "))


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
    """Where a take is a folder of views, the folder tells more than the view's own name."""
    names = [entry_name(path) for path in paths]
    folders = [path.resolve().parent.name for path in paths]
    if has_other_views or len(set(names)) < len(set(paths)) or names[0].startswith("View_"):
        names = [f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]
    return [name.encode(errors="replace").decode()[-200:] for name in names]
