"""Opening, checking and naming the takes that a command or the Python API is given."""

import bisect
import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import TypeVar

from common.config.sources import Cut, is_address, parse_cut
from common.errors import InputError
from common.text import counted, listed, printable
from edge_node.sources.folder import LITTER, PICTURE_SUFFIXES, frame_files, natural_order
from edge_node.sources.frame_index import SAME_INSTANT_S, cut_frames, empty_cut
from edge_node.sources.recordings import (
    Recording,
    check_fps,
    entry_name,
    open_recording,
    take_views,
    view_entries,
)
from edge_node.sources.video import UnreadableError, VideoFile
from viewfuse.offline.arrays import FrameArray, Frames, is_frames
from viewfuse.offline.descriptors import DescribedFrames, Descriptors
from viewfuse.offline.pieces import RecordingPiece
from viewfuse.offline.progress import Progress
from viewfuse.offline.recorders import (
    Cameras,
    has_year_last,
    local_time,
    named_start,
    normalised,
    parse_start,
    recorded_cameras,
    without_dates,
)
from viewfuse.offline.segments import JoinedRecording, RecordingPart, skipped_note
from viewfuse.offline.tracks.files import holds_tracks
from viewfuse.offline.tracks.view import TrackFile

MAX_VIEWS = 32
LONE_VIEW = "camera"
"""The name of a single view that has none of its own."""

View = Recording | RecordingPiece | FrameArray | TrackFile
_V = TypeVar("_V")

_SPLITS = ("train", "test", "training", "testing")
_CLIP_NAME = re.compile(r"(clip|take|train|test|seq|sequence|day)[\W_]*\d+", re.IGNORECASE)
# What lies beside footage, and comes along with `train/*`.
_STRAY_SUFFIXES = frozenset(
    {".db", ".ini", ".txt", ".md", ".pdf", ".csv", ".json", ".xml", ".log", ".srt", ".thm"}
    | {".xlsx", ".ods", ".m", *PICTURE_SUFFIXES}
)


@dataclass(frozen=True, slots=True)
class Take:
    """One recording of a scene, by one view or several."""

    name: str
    views: Mapping[str, View]
    """In the order of their names. The first gives the take its frame numbers."""
    start_s: float | None = None
    """The instant of its time 0, in seconds since 1970, if it is known."""
    files: tuple[Path, ...] = ()
    """The paths from which it was joined, if they were given one by one."""

    def clock_at(self, time_s: float) -> datetime | None:
        """The scene's local date and time at this time of the take, if its start is known."""
        if self.start_s is None:
            return None
        if isinstance(lead := self._lead, JoinedRecording):
            time_s -= lead.clock_shift_s(time_s)
        return local_time(self.start_s + time_s)

    @property
    def notes(self) -> list[str]:
        """What its views have assumed or skipped so far."""
        views = (v for v in self.views.values() if not isinstance(v, FrameArray | TrackFile))
        return [printable(note) for view in views for note in view.notes]

    @property
    def duration_s(self) -> float:
        return max(view.duration_s for view in self.views.values())

    @property
    def frames(self) -> range:
        """The first view's frame numbers, counting on at its rate while other views last."""
        lead = self._lead
        beyond = math.floor((self.duration_s - lead.duration_s + SAME_INSTANT_S) * lead.fps)
        return range(lead.first, lead.first + lead.frame_count + beyond)

    def time_of(self, frame: int) -> float:
        lead = self._lead
        last = lead.first + lead.frame_count - 1
        return lead.time_of(min(frame, last)) + max(0, frame - last) / lead.fps

    def frame_at(self, time_s: float) -> int:
        """The frame that is showing at this time."""
        if isinstance(lead := self._lead, JoinedRecording) and time_s < lead.duration_s:
            return lead.frame_at(time_s)
        frames = self.frames
        shown = bisect.bisect_right(frames, time_s + SAME_INSTANT_S, key=self.time_of)
        return frames[max(0, shown - 1)]

    @property
    def paths(self) -> list[Path]:
        own = (view.path for view in self.views.values() if not isinstance(view, FrameArray))
        return list(self.files or own)

    @property
    def _lead(self) -> View:
        return next(iter(self.views.values()))


Source = str | os.PathLike[str] | Frames | Descriptors
GivenTake = Take | Source | Mapping[str, Source]
GivenTakes = GivenTake | Iterable[GivenTake]
Opened = tuple[Take, Cut | None]
Start = str | datetime


def open_takes(
    given: GivenTakes,
    *,
    fps: float | None = None,
    views: Sequence[str] | None = None,
    start: Start | Sequence[Start] | None = None,
    join: bool | None = None,
    join_takes: bool = False,
    progress: Progress | None = None,
) -> list[Take]:
    """Open one take or several, so that whatever is wrong with any shows before work begins.

    `start` is when each take's recording began. `join` says whether the files in a folder follow
    each other, where names, times and pictures do not. An unreadable take among others is skipped.
    With `join_takes`, consecutive recordings become one take, as a shell's `*` needs.
    """
    check_fps(fps)
    progress = progress or Progress()
    several = _without_strays(list(_several(given)), progress)
    takes: dict[object, Opened] = {}
    unreadable = []
    for number, (one, start_s) in enumerate(zip(several, _starts(start, several), strict=True), 1):
        cut = _cut(one) if isinstance(one, str | os.PathLike) else None
        key = replace(cut, path=cut.path.resolve()) if cut else number
        if cut and key in takes:
            progress.note(f"{cut.path} is given more than once, and is used once.")
            continue
        if cut:
            try:
                take = _open_path(cut, fps, views, join, progress)
            except UnreadableError as error:
                unreadable.append(error)
                continue
        elif isinstance(one, Take):
            take = one
        else:
            sources = one if isinstance(one, Mapping) else {LONE_VIEW: one}
            take = _open_sources(f"take {number}", sources, fps, views, join, progress)
        takes[key] = take if start_s is None else _dated(take, start_s), cut
    _skip(unreadable, bool(takes), progress)
    if not takes:
        raise InputError("there are no takes. Give at least one video file or folder.")
    opened = list(takes.values())
    if join_takes and join is not False and not start:
        opened = [_joined(run, fps, progress) for run in _runs(opened, bool(join))]
    for take, _ in opened:
        for note in take.notes:
            progress.note(note)
    if join is not False:
        _note_consecutive([take for take, _ in opened], progress)
    _note_year_last([take for take, _ in opened], progress)
    return _with_unique_names(opened)


def _segments(view: View) -> Sequence[RecordingPart]:
    if isinstance(view, JoinedRecording):
        return view.segments
    if isinstance(view, FrameArray | TrackFile):
        return []
    named = named_start(normalised(view.path))
    return [
        RecordingPart(view.path, named.start_s, named.precision_s)
        if named
        else RecordingPart(view.path)
    ]


def _camera_of(view: View, join: bool) -> object:
    """What the paths of one camera's files share, or None if this view is not to be joined."""
    if not (segments := _segments(view)):
        return None
    path = normalised(segments[0].path)
    if named := named_start(path):
        return tuple(without_dates(named.folders)), named.camera, named.label, named.channel
    return path.parent if join and isinstance(view, VideoFile) else None


def _runs(takes: list[Opened], join: bool) -> list[list[Opened]]:
    """The takes, grouped where the same cameras continue without a gap, or with `join` at all."""
    runs: list[list[Opened]] = []
    latest: dict[object, list[Opened]] = {}
    for take, cut in takes:
        cameras = tuple(_camera_of(view, join) for view in take.views.values())
        if not (cut and cut.is_whole and all(cameras)):
            runs.append([(take, cut)])
            continue
        run = latest.get(cameras)
        if not (run and ((join and cut.path.is_file()) or _follows(run[-1][0], take))):
            runs.append(run := [])
            latest[cameras] = run
        run.append((take, cut))
    return runs


def _follows(one: Take, following: Take) -> bool:
    if not (one.start_s and following.start_s):
        return False
    # A recorder may repeat a few seconds at the start of a file.
    return -min(10, one.duration_s / 2) < following.start_s - one.start_s - one.duration_s < 2


def _joined(run: list[Opened], fps: float | None, progress: Progress) -> Opened:
    if len(run) == 1:
        return run[0]
    run = sorted(run, key=lambda opened: (opened[0].start_s or 0, natural_order(opened[0].name)))
    takes = [take for take, _ in run]
    views = {}
    for name, *parts in zip(takes[0].views, *(take.views.values() for take in takes), strict=True):
        segments = [segment for part in parts for segment in _segments(part)]
        views[name] = JoinedRecording(segments[0].path.parent, segments, fps)
    _share_start(list(views.values()), len(views))
    progress.note(
        f'{listed(take.name for take in takes)} are read as one take, "{takes[0].name}". '
        "To keep them apart, add --no-join."
    )
    files = tuple(path for take in takes for path in take.paths)
    return _dated(Take(takes[0].name, views, files=files)), run[0][1]


def _note_year_last(takes: Sequence[Take], progress: Progress) -> None:
    undated = (view for take in takes if take.start_s is None for view in take.views.values())
    paths = (segment.path for view in undated for segment in _segments(view)[:1])
    if path := next(filter(has_year_last, paths), None):
        progress.note(
            f"{printable(str(path))} has no clock time, since a date that ends in its year may "
            "begin with the day or the month. Give --start, or put the year first in the names."
        )


def _starts(start: Start | Sequence[Start] | None, takes: Sequence[object]) -> list[float | None]:
    starts = [start] if isinstance(start, Start) else list(start or ())
    if starts and len(starts) != len(takes):
        raise InputError(
            f"there are {counted(len(takes), 'take')}, but {counted(len(starts), 'start time')}.\n"
            "Give --start once for each take, in their order, or put the times in their names."
        )
    return [*map(parse_start, starts)] if starts else [None] * len(takes)


def _dated(take: Take, start_s: float | None = None) -> Take:
    """The take with its start, given when its recording began, or else as that recording says."""
    lead = next(iter(take.views.values()))
    if start_s is None and isinstance(lead, DescribedFrames) and lead.described.start:
        start_s = parse_start(lead.described.start)
    if isinstance(lead, FrameArray):
        return replace(take, start_s=start_s)
    if start_s is None and not isinstance(lead, JoinedRecording):
        named = named_start(normalised(lead.path))
        start_s = named.start_s if named else None
    if start_s is None and not isinstance(lead, TrackFile):
        start_s = lead.stamped_s
    return replace(take, start_s=None if start_s is None else start_s + lead.skipped_s)


def _readable(names: Iterable[str], opener: Callable[[str], _V], log: Progress) -> dict[str, _V]:
    """The views that open. It is an error only if none does."""
    views, unreadable = {}, []
    for name in names:
        try:
            views[name] = opener(name)
        except UnreadableError as error:
            unreadable.append(error)
    _skip(unreadable, bool(views), log)
    return views


def _skip(unreadable: Sequence[UnreadableError], others_remain: bool, progress: Progress) -> None:
    if unreadable and not others_remain:
        raise unreadable[0]
    for error in unreadable:
        progress.note(printable(skipped_note(error)))


def _note_consecutive(takes: Sequence[Take], progress: Progress) -> None:
    for one, following in itertools.pairwise(takes):
        if not (_follows(one, following) and one.paths and following.paths):
            continue
        folder = one.paths[0].parent
        if one.paths != following.paths and folder == following.paths[0].parent:
            progress.note(
                f"files in {folder} follow each other, but are given as separate takes. "
                "Give the folder, so that an event across two files is one event."
            )


def note_unused_fps(takes: Iterable[Take], fps: float | None, progress: Progress) -> None:
    views = [view for take in takes for view in take.views.values()]
    if fps and all(view.has_timestamps for view in views):
        progress.note("--fps is for frames without times. These videos keep their own.")


def _several(given: GivenTakes) -> Iterable[GivenTake]:
    if isinstance(given, Take | str | os.PathLike | Mapping | Descriptors) or is_frames(given):
        return [given]
    if not isinstance(given, Iterable):
        raise InputError(f"a take is a path, frames or a mapping of views, not {given!r}.")
    return given


def _without_strays(given: list[GivenTake], progress: Progress) -> list[GivenTake]:
    """Where nothing else is given, a stray file stays, to be refused with the reason."""
    paths = {i: Path(one) for i, one in enumerate(given) if isinstance(one, str | os.PathLike)}
    strays = {i for i, path in paths.items() if _is_stray(path)}
    # Beside files of tracks, another of their kind is more likely damaged than stray.
    kinds = {path.suffix for i, path in paths.items() if i not in strays} - {""}
    strays = {i for i in strays if paths[i].suffix not in kinds or paths[i].name.startswith(".")}
    if not 0 < len(strays) < len(given):
        return given
    names = (printable(str(paths[i])) for i in sorted(strays))
    progress.note(f"left out as not footage: {listed(names)}.")
    return [one for i, one in enumerate(given) if i not in strays]


def _is_stray(path: Path) -> bool:
    if path.name in LITTER or path.name == ".DS_Store" or path.name.startswith("._"):
        return path.exists()
    if path.suffix.lower() not in _STRAY_SUFFIXES or not path.is_file():
        return False
    return not holds_tracks(path)


def _cut(text: str | os.PathLike[str]) -> Cut:
    if is_address(os.fspath(text)):
        raise InputError(
            "a take is a recording, and this is a camera's address.\n"
            "Record it to a file, or watch it live: see `viewfuse init`."
        )
    if not os.fspath(text):
        raise InputError("a take's path is empty. Give a video file or a folder.")
    return parse_cut(os.fspath(text))


def _open_path(
    cut: Cut, fps: float | None, wanted: Sequence[str] | None, join: bool | None, progress: Progress
) -> Take:
    name = printable(entry_name(cut.path))
    if cut.path.is_dir() and not join:
        _refuse_data_set(cut.path, chosen=bool(wanted))
    if wanted and join is None and cut.path.is_dir():
        # Views that are asked for by their dated stems are views, whatever those dates say.
        entries = {entry_name(path): path.absolute() for path in view_entries(cut.path)}
        if all(v in entries and entries[v].is_file() and named_start(entries[v]) for v in wanted):
            join = False
    if cameras := recorded_cameras(cut.path, fps, join, progress):
        return _open_cameras(name, cut, cameras, fps, wanted, progress)
    found = {printable(view): path for view, path in take_views(cut.path, holds_tracks).items()}
    paths = {view: found[view] for view in _chosen(name, list(found), wanted)}
    if cut.path not in found.values():
        if any(
            path.is_dir() and not frame_files(path) and view_entries(path, holds_tracks)
            for path in paths.values()
        ):
            raise _folder_of_takes(cut.path, paths)
        if name.lower() in _SPLITS and len(paths) > 1 and not wanted:
            progress.note(
                f"{cut.path} is read as one take, seen by {listed(paths)} at the same time. "
                f"If these are separate takes, give {cut.path}/*"
            )
    _refuse_too_many(str(cut.path), len(paths))
    if len(paths) == 1:
        views = {view: _open_view(replace(cut, path=path), fps) for view, path in paths.items()}
        return _dated(Take(name, views))

    views = _readable(paths, lambda view: _open_view(Cut(paths[view]), fps), progress)
    if cut.is_whole:
        return _dated(Take(name, views))

    # The cut counts the first view's frames. The others, at whatever rate, follow it in time.
    lead_name, *others = views
    lead = _open_view(replace(cut, path=paths[lead_name]), fps)
    start_s = views[lead_name].time_of(lead.first)
    end_s = math.inf if cut.last is None else start_s + lead.duration_s
    cut_views = {lead_name: lead}
    for other in others:
        whole = views[other]
        frames = range(whole.first, whole.first + whole.frame_count)
        first, stop = (
            bisect.bisect_left(frames, time_s - SAME_INSTANT_S, key=whole.time_of)
            for time_s in (start_s, end_s)
        )
        if first < stop:
            cut_views[other] = _open_view(Cut(paths[other], frames[first], frames[stop - 1]), fps)
    return _dated(Take(name, cut_views))


def _open_cameras(
    name: str,
    cut: Cut,
    cameras: Cameras,
    fps: float | None,
    wanted: Sequence[str] | None,
    progress: Progress,
) -> Take:
    """A recorder's folder, whose cameras are the views. Time 0 is the earliest one's start."""
    cameras = {printable(camera): segments for camera, segments in cameras.items()}
    chosen = _chosen(name, list(cameras), wanted)
    _refuse_too_many(str(cut.path), len(chosen))
    views = _readable(chosen, lambda name: JoinedRecording(cut.path, cameras[name], fps), progress)
    _share_start(list(views.values()), len(views))
    if files := sum(len(view.segments) for view in views.values() if len(view.segments) > 1):
        progress.note(
            f"{printable(str(cut.path))} is read as one recording of {counted(files, 'file')}"
            + (f", seen by {listed(views)}." if len(views) > 1 else ".")
        )
    if cut.is_whole:
        return _dated(Take(name, views))

    lead = next(iter(views.values()))
    if isinstance(cut.first, timedelta) or isinstance(cut.last, timedelta):
        from_s, until_s = (
            bound.total_seconds() if isinstance(bound, timedelta) else otherwise
            for bound, otherwise in ((cut.first, 0.0), (cut.last, math.inf))
        )
        exact = False
    else:
        if not lead.has_frame(cut.first if cut.last is None else cut.last):
            cut_frames(cut.path, lead.frame_count, cut.first, cut.last, lead.time_of)
        from_s, exact = lead.time_of(cut.first), True
        until_s = math.inf if cut.last is None else lead.time_of(cut.last) + 2 * SAME_INSTANT_S
    kept = {n: view for n, view in views.items() if view.cut(from_s, until_s, exact_numbers=exact)}
    if not kept:
        raise empty_cut(cut.path, lead.duration_s + from_s)
    return _dated(Take(name, kept))


def _share_start(joined: Sequence[JoinedRecording], views: int) -> None:
    start_s = min((view.stamped_s for view in joined if view.stamped_s), default=None)
    for view in joined:
        view.stamped_s, view.numbers_gaps = view.stamped_s and start_s, views > 1


def _open_sources(
    name: str,
    sources: Mapping[str, Source],
    fps: float | None,
    wanted: Sequence[str] | None,
    join: bool | None,
    progress: Progress,
) -> Take:
    if not sources or not all(isinstance(view, str) for view in sources):
        raise InputError(f"{name} must map each view's name to a path or to frames.")
    _refuse_too_many(name, len(sources))
    views: dict[str, View] = {}
    for view in _chosen(name, sorted(sources), wanted):
        source = sources[view]
        if isinstance(source, str | os.PathLike):
            cut = _cut(source)
            cameras = recorded_cameras(cut.path, fps, join, progress) or {}
            if len(cameras) == 1:
                recorded = _open_cameras(name, cut, cameras, fps, None, progress)
                (views[view],) = recorded.views.values()
            else:
                views[view] = _open_view(cut, fps)
        elif isinstance(source, Descriptors):
            name, views[view] = source.take, DescribedFrames(source)
        elif is_frames(source):
            views[view] = FrameArray(source, fps)
        else:
            raise InputError(f"{name} holds a {type(source).__name__}, not a path or frames.")
    joined = [v for v in views.values() if isinstance(v, JoinedRecording) and not v.skipped_s]
    _share_start(joined, len(views))
    take = _dated(Take(name, views))
    folders = {path.absolute().parent.name for path in take.paths}
    return replace(take, name=printable(folders.pop()) or name) if len(folders) == 1 else take


def _open_view(cut: Cut, fps: float | None) -> View:
    if holds_tracks(cut.path):
        return TrackFile(cut.path, fps, cut.first, cut.last)
    return open_recording(cut.path, fps, cut.first, cut.last)


def _chosen(take: str, views: list[str], wanted: Sequence[str] | None) -> list[str]:
    """The wanted views. A number stands for the one view whose name ends in it."""
    chosen = set()
    for name in wanted or views:
        matches = [view for view in views if view == name] or [
            view
            for view in views
            if view.casefold() == name.casefold()
            or (name.isdecimal() and re.search(rf"(?<!\d)0*{int(name)}$", view))
        ]
        if len(matches) != 1:
            raise InputError(
                f'take "{take}" has no view "{name}": it has {listed(views)}.\n'
                "Name views as their files are, without the extension."
            )
        chosen.add(matches[0])
    return [view for view in views if view in chosen]


def _refuse_data_set(folder: Path, chosen: bool) -> None:
    """A data set's clips are neither views of one instant nor one camera's consecutive files."""
    entries = {entry_name(path): path for path in view_entries(folder, holds_tracks)}
    splits = [name for name in entries if name.lower() in _SPLITS and entries[name].is_dir()]
    if splits and not chosen:
        raise InputError(
            f"{folder} is a data set, not a take.\n"
            f"Give its takes, as in {folder / splits[-1]}/*, or run `viewfuse evaluate {folder}`."
        )
    if entries and entry_name(folder).lower() in _SPLITS and not chosen:
        beside = (path.name.lower() for path in folder.resolve().parent.iterdir())
        if any(map(_CLIP_NAME.fullmatch, entries)) or "labels.csv" in beside:
            raise _folder_of_takes(folder, entries)


def _folder_of_takes(folder: Path, names: Iterable[str]) -> InputError:
    return InputError(
        f"{folder} holds takes ({listed(names)}), not the views of one take.\n"
        f"Give them one by one: {folder}/*\nIf each is one camera's consecutive files, add --join."
    )


def _refuse_too_many(take: str, views: int) -> None:
    if views > MAX_VIEWS:
        raise InputError(
            f"{take} would be one take with {views} views, and a scene has {MAX_VIEWS} at most.\n"
            f"If these are separate takes, give them one by one: {take}/*"
        )


def _with_unique_names(takes: list[Opened]) -> list[Take]:
    """Where names collide, add what distinguishes them: parent folders, extension or cut."""
    counts = Counter(take.name for take, _ in takes)
    names = [take.name for take, _ in takes]
    for name in [name for name, count in counts.items() if count > 1]:
        group = {i: cut for i, (take, cut) in enumerate(takes) if take.name == name and cut}
        places = {i: normalised(cut.path) for i, cut in group.items()}
        for i, place in places.items():
            rivals = [other for j, other in places.items() if j != i]
            above = {other.parent.parts for other in rivals} - {place.parent.parts}
            depth = 0 if not above else 1
            while any(parts[-depth:] == place.parent.parts[-depth:] for parts in above):
                depth += 1
            same_stem = any(other.parent == place.parent and other != place for other in rivals)
            parents = place.parent.parts[len(place.parent.parts) - depth :]
            names[i] = printable(Path(*parents, place.name if same_stem else name).as_posix())
            if place in rivals:
                frames = takes[i][0].frames
                names[i] += f"@{frames[0]}-{frames[-1]}"
    counts = Counter(names)
    return [
        replace(take, name=name if counts[name] == 1 else f"{name} ({number})")
        for number, (name, (take, _)) in enumerate(zip(names, takes, strict=True), start=1)
    ]
