"""Distinguishing a recorder's folder from a folder of views, and sorting its files by camera."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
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
from viewfuse.offline.wall_clock import NamedStart, named_start, normalised, without_dates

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
