"""Recorders' folders: when each file began, which camera made it, and which follow each other.

Instants are seconds since 1970. A name without a zone is read in this machine's zone and shown in
it again, so it keeps its digits. One in UTC, as Frigate's are, is shown in this machine's zone.
"""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

from common.errors import InputError
from common.runtime.compiled import Plane
from common.text import listed
from edge_node.sources.folder import frame_files, natural_order
from edge_node.sources.recordings import Recording, entry_name, open_recording, view_entries
from edge_node.sources.video import UnreadableError
from viewfuse.offline.progress import Progress
from viewfuse.offline.segments import RecordingPart, continues, thumbnail

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DATE = rf"{_YEAR}[-_./]?(?P<month>\d\d)[-_./]?(?P<day>\d\d)"
_TIME = (
    r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)"
    r"(?:[-_.:m]?(?P<second>\d\d)s?(?:(?:[.,]|(?=\d{3}(?!\d))|-(?=\d{6}$))(?P<fraction>\d{1,6}))?)?"
    r"(?!\d)(?P<zone>Z(?![a-z])|[ _]?UTC|\+\d\d:?\d\d(?!\d)|-(?:0\d|1[0-2]):?[03]0$)?"
    r"(?: ?(?P<half>[AP]M)(?![a-z]))?"
)
_STAMP = rf"(?<!\d){_DATE}(?:[-_T. ]{{0,3}}| at ){_TIME}"
_DATE_FOLDER = rf"(?:^|/){_DATE}"
_PREFIX = r"(?P<prefix>[^/]*?)"
# The first that matches the end of a path holds. What no group of letters captures is dropped.
_LAYOUTS = tuple(
    re.compile(pattern + "$", re.IGNORECASE)
    for pattern in (
        # NVR_ch1_main_20260302140000_20260302150000, RecM01_20260302_140000_140100_6D28808_1A468F9
        rf"(?:^|/){_PREFIX}{_STAMP}(?P<suffix>[^/]*)",
        # Frigate: 2026-03-02/14/door/00.10, and before 0.12, 2026-03/02/14/door/00.10
        rf"{_DATE_FOLDER}/(?P<hour>\d\d)/(?P<camera>[^/]+)/(?P<minute>\d\d)\.(?P<second>\d\d)",
        # Dahua: 2026-03-02/001/dav/14/14.00.00-14.05.00[R][0@0][0]
        rf"{_DATE_FOLDER}/(?P<camera>\d+)/dav/(?:\d+/)*{_TIME}[^/]*",
        # ZoneMinder's deep scheme: 26/03/02/14/00/10
        r"(?:^|/)(?P<year>\d\d)/(?P<month>\d\d)/(?P<day>\d\d)/(?P<hour>\d\d)/(?P<minute>\d\d)"
        r"/(?P<second>\d\d)(?:/[^/]*-video[^/]*)?",
        # A Unix time, in seconds or milliseconds
        rf"(?:^|/)(?:\d\dM\d\dS_|{_PREFIX})(?<!\d)(?P<unix>1[3-9]\d{{8}})"
        r"(?:\.?(?P<fraction>\d{3}))?(?!\d)(?P<suffix>[^/]*)",
        # Folders for the hour: 20260302/14/05, 2026030214/05M10S
        rf"{_DATE_FOLDER}/?(?P<hour>\d\d)/(?P<minute>\d\d)(?:[-_.m](?P<second>\d\d)s?)?",
        # Folders for the date: 2026-03-02/14-00-10, 2026/03/02/door/140010
        rf"{_DATE_FOLDER}(?:/?\d\d)?/(?:(?P<camera>[^/]+)/)??(?:\d\d/)?"
        rf"(?:(?P<prefix>[^/]*?)[-_ ])??{_TIME}(?P<suffix>[^/]*)",
        # A folder for the instant: 2026-03-02T14-00-00/door
        rf"(?:^|/)[^/]*?{_STAMP}[^/]*/(?P<camera>[^/]+)",
    )
)
_FRIGATE, _BY_DATE = _LAYOUTS[1], _LAYOUTS[-2]
_DATE_PART = re.compile(rf"{_DATE}(?:\d\d)?|(?:19|20)\d\d(?:-?\d\d)?")
_YEAR_LAST = re.compile(
    r"(?<!\d)(?:[0-3]?\d([-_./])[0-3]?\d\1|(?:[0-3]\d){2})20\d\d(?:\d{6})?(?!\d)"
)
# An end time, a length, a size or a counter, which differs from file to file of one camera.
_SERIAL = re.compile(r"[0-9a-f]*\d[0-9a-f]*|(?:tp|t|e)\d{4,}|\d+s|to|dst|[a-z]", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class NamedStart:
    """The time in a recording's path, and the parts of that path that may name its camera."""

    start_s: float
    precision_s: int
    folders: tuple[str, ...]
    """The folders above those that hold the date or time."""
    camera: str
    """What the layout itself gives as the camera, if anything."""
    label: str
    """The words around the time in the file's name."""
    channel: str
    """A short number after the time, which is a camera's if several files share that time."""


def normalised(path: Path) -> Path:
    """The absolute path, without `..`. Links are not resolved, since their names may hold dates."""
    return Path(os.path.normpath(path.absolute()))


def named_start(path: Path) -> NamedStart | None:
    """The start that a video's or a frame folder's absolute path gives."""
    text = (path if path.is_dir() else path.with_suffix("")).as_posix()
    for layout in _LAYOUTS:
        if not (match := layout.search(text)):
            continue
        fields = {name: value for name, value in match.groupdict().items() if value}
        if layout is _BY_DATE and _is_counter(path, fields):
            continue
        is_frigate = layout is _FRIGATE and re.search(r"\d{4}-\d\d-\d\d/", match[0])
        with suppress(ValueError):
            start_s = _instant_s(fields | ({"zone": "Z"} if is_frigate else {}))
            precision_s = 1 if fields.keys() & {"second", "unix"} else 60
            folders = Path(text[: match.start()]).parts
            channel = re.search(r"(?<![^\W_])[^\W_]?\d{0,2}$", fields.get("suffix", ""))
            camera, label = fields.get("camera", ""), _label(fields)
            return NamedStart(
                start_s, precision_s, folders, camera, label, channel[0] if channel else ""
            )
    return None


def _is_counter(path: Path, fields: dict[str, str]) -> bool:
    """Under a date, `clip_0012` and ZoneMinder's `1234/1234-video` are numbered, and not timed."""
    is_event = path.name.isdecimal() if path.is_dir() else "-video" in fields.get("suffix", "")
    return is_event or ("prefix" in fields and "second" not in fields)


def has_year_last(path: Path) -> bool:
    """Whether the end of a path holds a date such as 02-03-2026, which is not read."""
    return bool(_YEAR_LAST.search("/".join(path.absolute().parts[-3:])))


def without_dates(folders: tuple[str, ...]) -> list[str]:
    """The folders that may name a camera: no date, nor a month, day or hour below one."""
    kept, dated = [], False
    for folder in folders:
        if _DATE_PART.fullmatch(folder):
            dated = True
        elif not (dated and re.fullmatch(r"\d\d", folder)):
            kept.append(folder)
    return kept


def parse_start(start: str | datetime) -> float:
    """The instant that `--start` gives."""
    if isinstance(start, datetime):
        return start.timestamp()
    text = re.sub(r"(?<=[ T])(?=\d:)", "0", str(start).strip())
    with suppress(ValueError):
        if match := re.fullmatch(_STAMP, text, re.IGNORECASE):
            return _instant_s({name: value for name, value in match.groupdict().items() if value})
        if len(text) > len("2026-03-02"):
            return datetime.fromisoformat(text).timestamp()
    raise InputError(f'--start "{start}" is no date and time. Write it as 2026-03-02T14:00:00.')


def local_time(instant_s: float) -> datetime:
    """The scene's local time, without a zone."""
    return datetime.fromtimestamp(round(instant_s, 3))  # noqa: DTZ006


def _instant_s(fields: dict[str, str]) -> float:
    fraction_s = float(f"0.{fields.get('fraction', 0)}")
    if "unix" in fields:
        return int(fields["unix"]) + fraction_s
    year, month, day, hour, minute, second = (
        int(fields.get(name, 0)) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if "half" in fields:
        hour = hour % 12 + 12 * (fields["half"].upper() == "PM")
    time = datetime(year + 2000 * (year < 100), month, day, hour, minute, second)  # noqa: DTZ001
    if zone := fields.get("zone"):
        digits = re.sub(r"\D", "", zone) or "0000"
        offset = timedelta(hours=int(digits[:2]), minutes=int(digits[2:]))
        time = time.replace(tzinfo=UTC) + (offset if zone[0] == "-" else -offset)
    return time.timestamp() + fraction_s


def _label(fields: dict[str, str]) -> str:
    prefix = fields.get("prefix", "").removesuffix("DST").strip("-_. ([")
    words = re.split(r"[\W_]+", re.sub(r"\[.*", "", fields.get("suffix", "")))
    return "_".join(filter(None, [prefix, *(w for w in words if not _SERIAL.fullmatch(w))]))


MAX_FILES = 500_000
_MAX_DEPTH = 9
_CAMERA_NAME = re.compile(r"(?<![a-z])(cam|camera|view|ch|channel|monitor|angle|[cvd])[\W_]*\d+")
_PART = "seg|segment|part|chunk|out|output|rec|recording|hiv"
_SEGMENT_NAME = re.compile(rf"(.*[\W_])?({_PART})[\W_]*\d+")
_COUNTER = re.compile(rf"([\W_]({_PART}))?[\W_]*\d+$")
_TIME_OF_DAY = re.compile(r"\d\d([-_.:])\d\d(\1\d\d.*)?$")
_ZONEMINDER_FILE = re.compile(r"\d+-(video|capture)\b.*|incomplete\b.*")
_SAME_VIEW = 0.7
"""The correlation of two thumbnails above which one camera took both."""

Cameras = dict[str, list[RecordingPart]]


def recorded_cameras(
    folder: Path, fps: float | None, join: bool | None, progress: Progress
) -> Cameras | None:
    """Each camera's consecutive files, or None if the folder is one recording or holds views."""
    if join is False or not folder.is_dir():
        return None
    root = normalised(folder)
    pieces = list(itertools.islice(_pieces(root, _MAX_DEPTH), MAX_FILES + 1))
    if len(pieces) > MAX_FILES:
        raise InputError(f"{folder} holds over {MAX_FILES:,} recordings. Give a folder inside it.")
    if pieces in ([], [root]):
        return None
    named = {piece: start for piece in pieces if (start := named_start(piece))}
    # Some recorders keep folders of snapshots beside their videos.
    if any(piece.is_file() for piece in named) and not _is_flat(root, pieces):
        pieces = [piece for piece in pieces if piece in named or piece.is_file()]
    by_folder = len({start.start_s for start in named.values()}) == 1 and not any(
        start.label for start in named.values()
    )
    if 2 * len(named) > len(pieces) and not (by_folder and _is_flat(root, pieces)):
        if undated := [piece.name for piece in pieces if piece not in named]:
            progress.note(
                f"left out of {folder}, for lack of a time in the name: {listed(undated)}."
            )
        return _dated_cameras(root, named, fps, bool(join))

    groups = _undated_cameras(root, pieces)
    if not join and not all(map(_zoneminder_event, pieces)):
        longest = max(groups.values(), key=len)
        if len(longest) < 2 or not _are_segments(folder, longest, fps, progress):
            return None
    return {
        camera: [RecordingPart(piece, ended_s=_event_end_s(piece)) for piece in group]
        for camera, group in sorted(groups.items())
    }


def _pieces(folder: Path, depth: int) -> Iterator[Path]:
    """The videos and frame folders in a tree, in the order of their names."""
    entries = view_entries(folder)
    if not entries and len(frame_files(folder)) > 1:
        # Where ZoneMinder saved an event both ways, the video has the frames' times.
        videos = folder.glob("[0-9]*-video.mp4") if depth < _MAX_DEPTH else ()
        yield min(videos, default=folder)
    for entry in entries:
        if not entry.is_dir():
            yield entry
        # ZoneMinder links each monitor's name to its number.
        elif depth and not (entry.is_symlink() and entry.resolve().parent == folder.resolve()):
            yield from _pieces(entry, depth - 1)


def _is_flat(root: Path, pieces: list[Path]) -> bool:
    return all(piece.parent == root for piece in pieces)


def _own_name(root: Path, event: Path | None = None) -> str:
    """The name of a camera whose files all lie in `root`."""
    return (without_dates((root.parent if root == event else root).parts) or [root.name])[-1]


def _undated_cameras(root: Path, pieces: list[Path]) -> dict[str, list[Path]]:
    """Files by their folders, or by the name before their counter, as in `north_001`."""
    by_folder, by_name = defaultdict(list), defaultdict(list)
    for piece in pieces:
        event = _zoneminder_event(piece)
        above = (event or piece).parent.parts[len(root.parts) :]
        by_folder["_".join(without_dates(above)) or _own_name(root, event)].append(piece)
        by_name[_COUNTER.sub("", entry_name(piece))].append(piece)
    are_names = len(by_name) > 1 and all(re.search("[a-z]", name.lower()) for name in by_name)
    if _is_flat(root, pieces) and are_names and min(map(len, by_name.values())) > 1:
        return by_name
    return by_folder


def _dated_cameras(
    root: Path, named: dict[Path, NamedStart], fps: float | None, join: bool
) -> Cameras:
    places: dict[str, Cameras] = defaultdict(lambda: defaultdict(list))
    starts = Counter((s.folders, s.camera, s.label, s.start_s) for s in named.values())
    has_channels = max(starts.values()) > 1
    for piece, start in sorted(named.items(), key=lambda pair: pair[1].start_s):
        place = "_".join([*without_dates(start.folders[len(root.parts) :]), start.camera])
        label = f"{start.label}_{start.channel * has_channels}".strip("_")
        places[place.strip("_")][label].append(
            RecordingPart(piece, start.start_s, start.precision_s)
        )
    cameras: Cameras = {}
    for place, labels in places.items():
        # Reolink keeps a small copy, RecS, of each RecM.
        if any(label.startswith("RecM") for label in labels):
            labels = {label: files for label, files in labels.items() if label[:4] != "RecS"}
        if len(labels) > 1 and _one_camera(root, labels, fps, join):
            files = itertools.chain(*labels.values())
            labels = {"": sorted(files, key=lambda file: file.start_s or 0)}
        for label, segments in labels.items():
            name = f"{place}_{label}" if len(labels) > 1 else place or label
            cameras[name.strip("_") or _own_name(root)] = segments
    for segments in cameras.values():
        if not join and len(segments) > 1 and _overlap(segments[0], segments[1], fps):
            raise _ambiguous(root, [segment.path for segment in segments], "overlap in time")
    return dict(sorted(cameras.items()))


def _one_camera(root: Path, labels: Cameras, fps: float | None, join: bool) -> bool:
    """Whether files of several labels are one camera's, as when each has an event's number."""
    if any(len(segments) > 1 for segments in labels.values()):
        return False
    segments = [segment for (segment,) in labels.values()]
    if _overlap(segments[0], segments[1], fps):
        return False
    if join:
        return True
    if any(_CAMERA_NAME.search(label.lower()) for label in labels):
        return False
    if len({re.sub(r"\d+", "", label) for label in labels}) > 1:
        raise _ambiguous(root, [s.path for s in segments], "have different names and times")
    return True


def _overlap(earlier: RecordingPart, later: RecordingPart, fps: float | None) -> bool:
    """Whether the two mostly show the same time."""
    with suppress(UnreadableError):
        step_s = (later.start_s or 0) - (earlier.start_s or 0)
        return step_s < open_recording(earlier.path, fps).duration_s / 2
    return False


def _are_segments(folder: Path, pieces: list[Path], fps: float | None, progress: Progress) -> bool:
    """Whether files without dates follow each other, going by their names, stamps and pictures."""
    stems = [entry_name(piece).lower() for piece in pieces]
    cameras = {found[0] for stem in stems if (found := _CAMERA_NAME.search(stem))}
    if len(cameras) > 1:
        return False
    if all(map(_TIME_OF_DAY.match, stems)):
        return True
    is_named_so = all(map(_SEGMENT_NAME.fullmatch, stems))
    readable = list(itertools.islice(_with_openings(pieces, fps), 2))
    if len(readable) < 2:
        return is_named_so
    (first, opening), (second, next_opening) = readable
    closing = [thumbnail(frame.luma) for frame in first.frames(first.duration_s - 3 / first.fps)]
    if min(picture.std() for picture in (opening, next_opening, *closing)) < 1:
        return is_named_so
    pictures = [picture.ravel() for picture in (next_opening, opening, *closing)]
    if np.asarray(np.corrcoef(pictures))[0, 1:].max() < _SAME_VIEW:
        if is_named_so:
            raise _ambiguous(folder, pieces, "are named as parts, but show different pictures")
        return False
    step_s = second.stamped_s - first.stamped_s if first.stamped_s and second.stamped_s else 0
    if is_named_so or step_s > max(first.duration_s - 2, first.duration_s / 2):
        return True
    if len({re.sub(r"\d+", "#", stem) for stem in stems}) == 1:
        if len(closing) > 1 and continues(closing[-2], closing[-1], next_opening):
            return True
        raise _ambiguous(folder, pieces, "show the same view, and have no times in their names")
    # Copies of one recording do not follow each other.
    if not np.array_equal(opening, next_opening):
        progress.note(
            f"{folder} is read as views of one instant, though {listed(stems[:2])} look like one "
            f"camera's. If they follow each other, add --join, or give them one by one: {folder}/*"
        )
    return False


def _with_openings(pieces: list[Path], fps: float | None) -> Iterator[tuple[Recording, Plane]]:
    for piece in pieces:
        with suppress(UnreadableError, StopIteration):
            recording = open_recording(piece, fps)
            yield recording, thumbnail(next(recording.frames()).luma)


def _ambiguous(folder: Path, pieces: list[Path], why: str) -> InputError:
    names = sorted((piece.name for piece in pieces), key=natural_order)
    return InputError(
        f"{folder} could hold one camera's consecutive files, or several views of one instant: "
        f"{listed(names)} {why}.\nAdd --join for one camera, or --no-join for views. "
        f"If they are separate takes, give them one by one: {folder}/*"
    )


def _zoneminder_event(piece: Path) -> Path | None:
    """The numbered event folder that a video or a frame folder is, or lies in."""
    event, names = (piece, frame_files(piece)) if piece.is_dir() else (piece.parent, [piece.name])
    return event if event.name.isdecimal() and _ZONEMINDER_FILE.fullmatch(names[0]) else None


def _event_end_s(piece: Path) -> float | None:
    """An event's path has only its day. Its files' times say more, unless a copy reset them."""
    if (event := _zoneminder_event(piece)) is None:
        return None
    files = [piece / name for name in frame_files(piece)] if piece.is_dir() else [piece]
    with suppress(OSError, ValueError):
        ended_s = max(file.stat().st_mtime for file in files if _ZONEMINDER_FILE.match(file.name))
        midnight_s = datetime.fromisoformat(event.parent.name).timestamp()
        if 0 <= ended_s - midnight_s < 26 * 3600:
            return ended_s
    return None
