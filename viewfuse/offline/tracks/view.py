"""A file of tracks, as one view of a take."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from common.config.sources import Bound
from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from edge_node.sources.frame_index import cut_frames

# Only these are worth loading the behaviour detector's readers for.
_SUFFIXES = (".txt", ".csv", ".tsv", ".xml", ".xgtf", ".gz")


def holds_tracks(path: Path) -> bool:
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    from viewfuse.offline.tracks.files import is_track_file

    return is_track_file(path)


class TrackFile:
    """A view read from a file of tracks. It has times like a `Recording`, but no pictures."""

    damaged = 0
    has_timestamps = False

    def __init__(self, path: Path, fps: float | None, first: Bound, last: Bound | None) -> None:
        from viewfuse.offline.tracks.take import track_extent

        start, count, self.fps = track_extent(path, fps)
        first = max(first, start) if isinstance(first, int) else first
        cut = cut_frames(path, start + count, first, last, lambda frame: (frame - start) / self.fps)
        self.path = path
        self.first = cut.start
        self.frame_count = len(cut)
        self.duration_s = len(cut) / self.fps
        self.skipped_s = (cut.start - start) / self.fps

    def time_of(self, index: int) -> float:
        return (index - self.first) / self.fps

    def descriptors(self, recipe: Recipe) -> Iterator[Descriptor]:
        from viewfuse.offline.tracks.take import describe_tracks

        if recipe.behaviour is None:
            raise InputError(
                f"{self.path} holds tracks, but the crowd detector needs pictures.\n"
                "Give a video, or train with --detector behaviour."
            )
        if recipe.masks:
            raise InputError(
                f"{self.path} holds tracks, and masks hide parts of pictures.\n"
                "Leave the masks out, and take the unwanted tracks out of the file."
            )
        for descriptor in describe_tracks(self.path, recipe, self.fps):
            if descriptor.frame >= self.first + self.frame_count:
                return
            if descriptor.frame >= self.first:
                yield replace(descriptor, time_s=descriptor.time_s - self.skipped_s)
