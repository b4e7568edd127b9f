"""A segment: about half a minute of a scene's fused frames, and its file.

A file is `MAGIC`, a version byte, the CRC-32 of the rest, and a stream of msgpack values: a JSON
header, then a row for each fused frame. It is written whole and never changed.
"""

import hashlib
import io
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
from pydantic import BaseModel

from common.features.descriptor import Descriptor, pack_descriptor, unpack_descriptor
from common.features.recipe import Recipe
from common.runtime.files import replacing
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning.event_spans import EventSpan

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


def read_frames(path: Path, views: Collection[str]) -> Iterator[FusedFrame]:
    """The frames that hold any of these views, without the others."""
    version, values = _read(path)
    unpack = _unpack_version_1 if version == 1 else unpack_descriptor
    next(values)
    previous: dict[str, Descriptor] = {}
    for time_s, packed in values:
        previous = {
            view: previous[view] if fields is None else unpack(*fields)
            for view, fields in packed.items()
            if view in views
        }
        if previous:
            yield FusedFrame(time_s, previous)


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
