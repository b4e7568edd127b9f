"""Segments, each about half a minute of a scene's fused frames: their files, and reading them.

A file is `MAGIC`, a version byte, the CRC-32 of the rest, and a stream of msgpack values: a JSON
header, then a row for each fused frame. It is written whole.
"""

import contextlib
import hashlib
import io
import itertools
import math
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgpack
from pydantic import BaseModel

from common.features.descriptor import Descriptor, pack_descriptor, unpack_descriptor
from common.features.masking import masked
from common.features.motion import SPEEDS
from common.features.recipe import Recipe
from common.runtime.files import replacing
from common.settings import Masks
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning.event_spans import EventSpan, Span, Spans
from fusion_server.models.store import renamed

MAGIC = b"viewfuse segment\n"
VERSION = 2
SUFFIX = ".segment"


class UnreadableSegmentError(Exception):
    """A segment file that is missing, damaged or of a later version."""


@dataclass(frozen=True, slots=True)
class Segment:
    """The catalogue's entry for one segment file."""

    number: int
    """Rises in the order of recording, whatever the clock does."""
    start_s: float
    end_s: float
    seconds: float
    """Its length, less the gaps."""
    stands_for_s: float
    """Its own seconds and those of the segments that were thinned out in its favour."""
    moving_s: float
    activity: float
    """The mean share of the picture that moves."""
    peak: float
    """The highest live score; 0 without a model."""
    setup: str
    """Names the recipes of its views."""
    missing: tuple[str, ...]
    """The views that are absent from most of it."""
    eventful: bool
    size_bytes: int


class SegmentHeader(BaseModel):
    """A segment file's header, from which a lost catalogue entry is rebuilt."""

    segment: Segment
    recipes: dict[str, Recipe]
    episodes: list[EventSpan]


@dataclass(frozen=True, slots=True)
class PendingSegment:
    """A segment that is not on the disk yet."""

    header: SegmentHeader
    rows: bytes


def moving_share(frame: FusedFrame) -> float:
    """The share of the picture that moves, in the view where that is largest."""
    return float(max(sum(d.motion[SPEEDS].tolist()) for d in frame.views.values()))


def setup_of(recipes: Mapping[str, Recipe]) -> str:
    named = b"".join(view.encode() + b"/" + recipes[view].fingerprint for view in sorted(recipes))
    return hashlib.sha256(named).hexdigest()[:12]


def segment_path(folder: Path, number: int) -> Path:
    return folder / f"{number:09}{SUFFIX}"


def pack_row(frame: FusedFrame, previous: Mapping[str, Descriptor]) -> list[Any]:
    """A slow view repeats its descriptor of the `previous` frame, which is not stored again."""
    views = {
        view: None if previous.get(view) is descriptor else pack_descriptor(descriptor)
        for view, descriptor in frame.views.items()
    }
    return [float(frame.time_s), views]


def write_segment(path: Path, footage: PendingSegment) -> None:
    header = msgpack.packb(footage.header.model_dump_json())
    checksum = zlib.crc32(footage.rows, zlib.crc32(header))
    with replacing(path) as file:
        file.write(MAGIC + bytes([VERSION]) + checksum.to_bytes(4, "little") + header)
        file.write(footage.rows)


def read_header(path: Path) -> SegmentHeader:
    try:
        return SegmentHeader.model_validate_json(next(_read(path)[1]))
    except ValueError:
        raise UnreadableSegmentError(path) from None


def read_frames(
    path: Path, views: Collection[str], masks: Mapping[str, Masks]
) -> Iterator[FusedFrame]:
    """The frames that hold any of these views, without the others."""
    version, values = _read(path)
    unpack = _unpack_version_1 if version == 1 else unpack_descriptor
    next(values)
    previous: dict[str, Descriptor] = {}
    for time_s, packed in values:
        previous = {
            view: previous[view] if fields is None else masked(unpack(*fields), masks.get(view, ()))
            for view, fields in packed.items()
            if view in views
        }
        if previous:
            yield FusedFrame(time_s, previous)


def rename_in_segment(path: Path, view: str, name: str) -> None:
    header = read_header(path)
    if view not in header.recipes:
        return
    rows, packer = bytearray(), msgpack.Packer()
    version, values = _read(path)
    for time_s, views in itertools.islice(values, 1, None):
        if version == 1:
            views = {v: f and pack_descriptor(_unpack_version_1(*f)) for v, f in views.items()}
        rows += packer.pack([time_s, renamed(views, view, name)])
    header.recipes = renamed(header.recipes, view, name)
    header.segment = renamed_segment(header.segment, header.recipes, view, name)
    write_segment(path, PendingSegment(header, bytes(rows)))


def renamed_segment(
    segment: Segment, new_recipes: Mapping[str, Recipe], view: str, name: str
) -> Segment:
    missing = tuple(name if each == view else each for each in segment.missing)
    return replace(segment, setup=setup_of(new_recipes), missing=missing)


def _read(path: Path) -> tuple[int, Iterator[Any]]:
    """A whole file's version and its msgpack values."""
    try:
        with path.open("rb") as file:
            magic, version, checksum, body = map(file.read, (len(MAGIC), 1, 4, -1))
    except OSError:
        raise UnreadableSegmentError(path) from None
    is_whole = body and checksum == zlib.crc32(body).to_bytes(4, "little")
    if not (is_whole and magic == MAGIC and 1 <= version[0] <= VERSION):
        raise UnreadableSegmentError(path)
    return version[0], msgpack.Unpacker(io.BytesIO(body))


def _unpack_version_1(time_s: float, after_cut: bool, motion: bytes, tables: Any) -> Descriptor:
    """Version 1 stored no frame number, and each table's row count before its columns."""
    tables = tables and {name: table[1:] for name, table in tables.items()}
    return unpack_descriptor(time_s, 0, after_cut, motion, tables)


_BLOCK_S = 120.0
_SEAM_S = 1.1
_SHORTEST_TAKE_S = 1.0
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, slots=True)
class SegmentReader:
    """A read-only selection of a record's segments and views."""

    folder: Path
    segments: tuple[Segment, ...]
    views: Mapping[str, frozenset[str]]
    """For each setup, the views to read."""
    added_masks: Mapping[str, Mapping[str, Masks]] = field(default_factory=dict)
    """For each setup and view, the masks that were drawn since. They are applied on reading."""
    time_zone: str | None = None

    def only(self, views: Iterable[str]) -> "SegmentReader":
        wanted = frozenset(views)
        narrowed = {setup: usable & wanted for setup, usable in self.views.items()}
        segments = tuple(s for s in self.segments if narrowed[s.setup])
        return replace(self, segments=segments, views=narrowed)

    def between(self, start_s: float, end_s: float) -> "SegmentReader":
        inside = tuple(s for s in self.segments if s.start_s <= end_s and s.end_s >= start_s)
        return replace(self, segments=inside)

    def frames(self, start_s: float = -math.inf, end_s: float = math.inf) -> Iterator[FusedFrame]:
        """In time order. A file that is damaged or gone is a gap."""
        latest_s = -math.inf
        for segment in self.between(start_s, end_s).segments:
            path = segment_path(self.folder, segment.number)
            with contextlib.suppress(UnreadableSegmentError):
                masks = self.added_masks.get(segment.setup, {})
                for frame in read_frames(path, self.views[segment.setup], masks):
                    if frame.time_s > end_s:
                        break
                    # After the clock was set back, two segments may claim the same instants.
                    if frame.time_s >= start_s and frame.time_s > latest_s:
                        latest_s = frame.time_s
                        yield frame.in_zone(self.time_zone)

    def seconds_outside(self, spans: Spans, view: str) -> float:
        return sum(
            end_s - start_s
            for s in self.segments
            if view in self.views[s.setup] and view not in s.missing
            for start_s, end_s in spans.gaps(s.start_s, s.end_s)
        )

    def takes(self, left_out: Spans, apart: Spans) -> list[TrainingTake]:
        """The footage that is not `left_out`. Spans that are `apart` become takes of their own.

        Blocks of two minutes are dealt out of order. Training holds out runs of takes in turn; in
        the order of time, the first busy morning would be held out whole, and scored by the night.
        """
        blocks = [list(b) for _, b in itertools.groupby(self.segments, _block_of)]
        order = sorted(range(len(blocks)), key=lambda index: index * _GOLDEN % 1)
        return [
            self._take(run, span, weight=_weight(run[0]))
            for index in order
            for run in _unbroken(blocks[index], alike=True)
            for gap in left_out.gaps(run[0].start_s, run[-1].end_s)
            for span in apart.cut(*gap)
            if span[1] - span[0] >= _SHORTEST_TAKE_S
        ]

    def confirmed_takes(self, spans: Iterable[Span]) -> list[TrainingTake]:
        """These spans, as footage that an operator has marked as normal."""
        return [
            replace(self._take(run, span), confirmed_normal=True)
            for span in spans
            for run in _unbroken(self.between(*span).segments)
            if min(span[1], run[-1].end_s) - max(span[0], run[0].start_s) >= _SHORTEST_TAKE_S
        ]

    def _take(self, run: Sequence[Segment], span: Span, weight: float = 1.0) -> TrainingTake:
        frames = partial(replace(self, segments=tuple(run)).frames, *span)
        return TrainingTake(f"record {run[0].number}", frames, weight)


def _block_of(segment: Segment) -> float:
    return segment.start_s // _BLOCK_S


def _weight(segment: Segment) -> float:
    return segment.stands_for_s / segment.seconds


def _unbroken(segments: Sequence[Segment], *, alike: bool = False) -> list[list[Segment]]:
    """The runs of segments that follow on each other; if `alike`, with one weight too."""
    runs: list[list[Segment]] = []
    for segment in segments:
        last = runs[-1][-1] if runs else None
        if (
            last
            and 0 < segment.start_s - last.end_s <= _SEAM_S
            and (not alike or math.isclose(_weight(last), _weight(segment)))
        ):
            runs[-1].append(segment)
        else:
            runs.append([segment])
    return runs
