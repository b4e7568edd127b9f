"""The interface of recorded footage, and finding the views in a take's folder."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from av.video import VideoFrame

from common.config.sources import Bound
from common.errors import InputError
from edge_node.images.frames import Frame
from edge_node.sources.folder import FrameFolder, frame_files, natural_order, visible_entries
from edge_node.sources.video import VIDEO_SUFFIXES, VideoFile

MIN_FPS, MAX_FPS = 0.1, 1000.0


class Recording(Protocol):
    """A video file or a frame folder, or a range of its frames."""

    path: Path
    fps: float
    """The usual rate. A video's frames keep their own times."""
    has_timestamps: bool
    """If not, the frames are spaced by `fps`."""
    skipped_s: float
    """The time from the source's first frame to the cut's."""
    stamped_s: float | None
    """When the source began by its own stamps, in seconds since 1970."""
    notes: list[str]
    """What was assumed or left out, for the user."""

    @property
    def first(self) -> int:
        """The position in the source of the first frame."""
        ...

    @property
    def frame_count(self) -> int:
        """Damaged frames included."""
        ...

    @property
    def duration_s(self) -> float:
        """From the first frame to where the one after the last would be."""
        ...

    @property
    def damaged(self) -> int:
        """How many of its frames were skipped as damaged so far, each counted once."""
        ...

    def time_of(self, index: int) -> float:
        """The time of the frame at this position in the source."""
        ...

    def frames(
        self,
        from_s: float = 0.0,
        wants: Callable[[float], bool] | None = None,
        width_px: int | None = None,
    ) -> Iterator[Frame]:
        """The frames from `from_s` on. Times start at the recording's first frame.

        A frame whose time `wants` refuses is left out, and not decoded where that is possible.
        Given the width at which they will be analysed, large JPEGs are decoded at a smaller size.
        """
        ...

    def colour_frames(self, from_s: float) -> Iterator[tuple[float, VideoFrame]]:
        """Times and pictures in colour, for evidence. It may run beside `frames`."""
        ...


def open_recording(
    path: Path, fps: float | None = None, first: Bound = 0, last: Bound | None = None
) -> Recording:
    """Open a video file or a frame folder, cut from `first` to `last`.

    `fps` spaces frames that have no timestamps: those of a folder or of a raw video stream.
    """
    check_fps(fps)
    _require(path)
    if path.is_dir():
        return FrameFolder(path, fps, first, last)
    return VideoFile(path, fps, first, last)


def check_fps(fps: float | None) -> None:
    if fps is not None and not (math.isfinite(fps) and MIN_FPS <= fps <= MAX_FPS):
        raise InputError(f"{fps:g} is no frame rate. Give one from {MIN_FPS:g} to {MAX_FPS:g}.")


def take_views(path: Path, is_view: Callable[[Path], bool] | None = None) -> dict[str, Path]:
    """The recording of each view of a take, in the order of their names.

    Videos and folders are views. Where there are none, so is any file that `is_view` accepts.
    """
    _require(path)
    if not path.is_dir():
        return {entry_name(path): path}
    entries = view_entries(path, is_view)
    if not entries:
        return {entry_name(path): path}
    views: dict[str, Path] = {}
    for entry in entries:
        if (other := views.setdefault(entry_name(entry), entry)) != entry:
            raise InputError(
                f"{other} and {entry} would both be the view {entry_name(entry)}.\n"
                "Rename one of them, or move it elsewhere."
            )
    return dict(sorted(views.items()))


def view_entries(folder: Path, is_view: Callable[[Path], bool] | None = None) -> list[Path]:
    """The videos and folders in a folder. A frame folder has none, whatever lies by its frames."""
    found = visible_entries(folder)
    entries = [
        Path(entry.path)
        for entry in found
        if entry.is_dir() or Path(entry.name).suffix.lower() in VIDEO_SUFFIXES
    ]
    if is_view and not entries:
        entries = [Path(entry.path) for entry in found if is_view(Path(entry.path))]
    # A thumbnail or two beside each video does not make a frame folder.
    if entries and len(frame_files(folder)) > 2 * len(entries) + 2:
        return []
    return sorted(entries, key=lambda entry: natural_order(entry.name))


def entry_name(path: Path) -> str:
    """A folder's name, or a file's stem."""
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def _require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a video file or a folder of frames.")
    if not (path.is_dir() or path.is_file()):
        raise InputError(f"{path} is a pipe or a device. Save the footage to a file first.")
