"""A segment: about half a minute of a scene's fused frames, and its file.

A file is `MAGIC`, a version byte, the CRC-32 of the rest, and a stream of msgpack values: a JSON
header, then a row for each fused frame. It is written whole and never changed.
"""

import hashlib
import zlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from pydantic import BaseModel

from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.runtime.files import replacing
from fusion_server.domain.frames import FusedFrame
from fusion_server.learning.event_spans import EventSpan

MAGIC = b"viewfuse segment\n"
VERSION = 1
SUFFIX = ".segment"

_START = MAGIC + bytes([VERSION])
_HALF = np.dtype("<f2")


class UnreadableSegmentError(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Segment:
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
    """Enough to put a segment back into a catalogue that has lost it."""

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
        view: None if previous.get(view) is descriptor else _pack(descriptor)
        for view, descriptor in frame.views.items()
    }
    return [float(frame.time_s), views]


def write_segment(path: Path, footage: PendingSegment) -> None:
    header = msgpack.packb(footage.header.model_dump_json())
    checksum = zlib.crc32(footage.rows, zlib.crc32(header))
    with replacing(path) as file:
        file.write(_START + checksum.to_bytes(4, "little") + header)
        file.write(footage.rows)


def read_header(path: Path) -> SegmentHeader:
    try:
        return SegmentHeader.model_validate_json(next(_values(path)))
    except ValueError:
        raise UnreadableSegmentError(path) from None


def read_frames(path: Path, views: Collection[str]) -> Iterator[FusedFrame]:
    """The frames that hold any of these views, without the others."""
    values = _values(path)
    next(values)
    previous: dict[str, Descriptor] = {}
    for time_s, packed in values:
        previous = {
            view: previous[view] if fields is None else _unpack(*fields)
            for view, fields in packed.items()
            if view in views
        }
        if previous:
            yield FusedFrame(time_s, previous)


def _values(path: Path) -> Iterator[Any]:
    try:
        data = memoryview(path.read_bytes())
    except OSError:
        raise UnreadableSegmentError(path) from None
    body = data[len(_START) + 4 :]
    if not body or data[: len(_START) + 4] != _START + zlib.crc32(body).to_bytes(4, "little"):
        raise UnreadableSegmentError(path)
    unpacker = msgpack.Unpacker()
    unpacker.feed(body)
    values: Iterator[Any] = iter(unpacker)
    return values


def _pack(descriptor: Descriptor) -> list[Any]:
    tables = None
    if descriptor.tables is not None:
        tables = {
            name: [*table.shape, table.astype(_HALF, copy=False).tobytes()]
            for name, table in descriptor.tables.items()
        }
    motion = descriptor.motion.astype(_HALF, copy=False).tobytes()
    return [float(descriptor.time_s), bool(descriptor.after_cut), motion, tables]


def _unpack(time_s: float, after_cut: bool, motion: bytes, tables: Any) -> Descriptor:
    tables = tables and {
        name: np.frombuffer(data, _HALF).reshape(rows, columns)
        for name, (rows, columns, data) in tables.items()
    }
    return Descriptor(time_s, np.frombuffer(motion, _HALF), 0, after_cut, tables)
