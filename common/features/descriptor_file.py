"""One camera's descriptors on disk: written in chunks, read back as a stream.

A file is `MAGIC`, a version byte and a row of blocks. A block is its length and CRC-32 (two
little-endian 32-bit numbers), then a msgpack map. The first block holds the recipe and the
writer's notes. Each later block holds a chunk of descriptors, column by column, as little-endian
arrays. Files only grow, so a writer that dies leaves at worst a torn last block, which readers
pass over and the next writer removes.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO, Self

import msgpack
import numpy as np

from common.errors import InputError
from common.features.descriptor import Descriptor, Numbers
from common.features.recipe import Recipe
from common.runtime.files import naming, replacing

MAGIC = b"viewfuse descriptors\n"
VERSION = 1
SUFFIX = ".descriptors"

_BLOCK = struct.Struct("<II")
_MAX_BLOCK_BYTES = 64 << 20
_CHUNK_BYTES = 256 << 10


class DamagedDescriptorsError(InputError):
    """The file is no descriptor file, or not a whole one."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged, or holds no descriptors. Remove it, or restore it.")


class DescriptorWriter:
    """Appends descriptors to a file, which it creates if need be. One writer a file at a time.

    Descriptors wait in memory until a chunk is full, or until `flush` or `close`. `notes` are
    plain values that are stored with a new file.
    """

    def __init__(self, path: Path, recipe: Recipe, notes: Mapping[str, Any] | None = None) -> None:
        if not path.exists():
            header = {"recipe": recipe.model_dump_json(), "notes": dict(notes or {})}
            with replacing(path) as file:
                file.write(MAGIC + bytes([VERSION]) + _block(header))
        stored = DescriptorFile(path)
        if stored.recipe.fingerprint != recipe.fingerprint:
            raise InputError(f"{path} holds descriptors of another recipe. Use another file.")
        self._path = path
        self._end = stored.whole_bytes()
        self._file = path.open("r+b", buffering=0)
        self._file.truncate(self._end)
        self._waiting: list[Descriptor] = []
        self._waiting_bytes = 0

    @property
    def size_bytes(self) -> int:
        """The size of the file, without what is still waiting."""
        return self._end

    def add(self, descriptor: Descriptor) -> None:
        self._waiting.append(descriptor)
        tables = descriptor.tables.values() if descriptor.tables else ()
        self._waiting_bytes += 17 + descriptor.motion.nbytes + sum(t.nbytes for t in tables)
        if self._waiting_bytes >= _CHUNK_BYTES:
            self.flush()

    def flush(self, *, sync: bool = False) -> None:
        """Write what is waiting. If the disk is full that chunk is lost, but the file is whole."""
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting:
            block = memoryview(_block(_columns(waiting)))
            written = 0
            self._file.seek(self._end)
            try:
                with naming(self._path):
                    while written < len(block):
                        written += self._file.write(block[written:])
            except OSError:
                self._file.truncate(self._end)
                raise
            self._end += written
        if sync:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


class DescriptorFile:
    """Reads a file any number of times, also while it is being written."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_chunks = 0
        """How many chunks the latest reading passed over."""
        with path.open("rb") as file:
            start = file.read(len(MAGIC) + 1)
            if start[:-1] != MAGIC:
                raise DamagedDescriptorsError(path)
            if start[-1] > VERSION:
                raise InputError(f"{path} was written by a later viewfuse. Upgrade to read it.")
            try:
                header = msgpack.unpackb(next(_blocks(file), None) or b"")
                self.recipe = Recipe.model_validate_json(header["recipe"])
                self.notes: dict[str, Any] = dict(header["notes"])
            except (ValueError, KeyError, TypeError):
                raise DamagedDescriptorsError(path) from None
            self._start = file.tell()

    def __iter__(self) -> Iterator[Descriptor]:
        return self.read()

    def read(self, start_s: float = -math.inf, end_s: float = math.inf) -> Iterator[Descriptor]:
        """The descriptors from `start_s` to `end_s`, both included, in the order of writing.

        A damaged chunk is passed over and counted. Arrays are read-only views of their chunk.
        """
        self.damaged_chunks = 0
        with self.path.open("rb") as file:
            file.seek(self._start)
            after_loss = False
            for block in _blocks(file):
                try:
                    chunk = msgpack.unpackb(block or b"")
                    descriptors = _descriptors(chunk, start_s, end_s, after_loss)
                except (ValueError, KeyError, TypeError, IndexError):
                    self.damaged_chunks += 1
                    after_loss = True
                    continue
                after_loss = False
                yield from descriptors

    def whole_bytes(self) -> int:
        """The size of the file up to the end of its last whole block."""
        with self.path.open("rb") as file:
            end = file.seek(self._start)
            for block in _blocks(file):
                if block is not None:
                    end = file.tell()
        return end


def _block(content: Mapping[str, Any]) -> bytes:
    packed: bytes = msgpack.packb(content)
    return _BLOCK.pack(len(packed), zlib.crc32(packed)) + packed


def _blocks(file: BinaryIO) -> Iterator[bytes | None]:
    """Each block's content, or None where its checksum is wrong."""
    while len(head := file.read(_BLOCK.size)) == _BLOCK.size:
        size, checksum = _BLOCK.unpack(head)
        if not 0 < size <= _MAX_BLOCK_BYTES:
            yield None
            return
        if len(content := file.read(size)) < size:
            return
        yield content if zlib.crc32(content) == checksum else None


def _columns(descriptors: Sequence[Descriptor]) -> dict[str, Any]:
    tables = {}
    for name in dict.fromkeys(name for d in descriptors for name in d.tables or ()):
        found = [(d.tables or {}).get(name) for d in descriptors]
        present = [table.ravel() for table in found if table is not None]
        shapes = [(-1, -1) if table is None else table.shape for table in found]
        tables[name] = {
            "shapes": np.array(shapes, "<i4").tobytes(),
            "values": np.concatenate(present).astype("<f2").tobytes(),
        }
    return {
        "time_s": np.array([d.time_s for d in descriptors], "<f8").tobytes(),
        "frame": np.array([d.frame for d in descriptors], "<i8").tobytes(),
        "after_cut": bytes(bool(d.after_cut) for d in descriptors),
        "motion": np.array([d.motion for d in descriptors], "<f2").tobytes(),
        "has_behaviour": bytes(d.tables is not None for d in descriptors),
        "behaviour": tables,
    }


def _descriptors(
    chunk: Mapping[str, Any], start_s: float, end_s: float, after_loss: bool
) -> list[Descriptor]:
    times_s = np.frombuffer(chunk["time_s"], "<f8")
    inside = (times_s >= start_s) & (times_s <= end_s)
    if not inside.any():
        return []
    motion = np.frombuffer(chunk["motion"], "<f2")
    after_cut = np.frombuffer(chunk["after_cut"], np.bool_).tolist()
    after_cut[0] |= after_loss
    per_frame: list[dict[str, Numbers] | None] = [
        {} if present else None for present in chunk["has_behaviour"]
    ]
    for name, table in chunk["behaviour"].items():
        values, used = np.frombuffer(table["values"], "<f2"), 0
        shapes = np.frombuffer(table["shapes"], "<i4").reshape(-1, 2).tolist()
        for tables, (rows, columns) in zip(per_frame, shapes, strict=True):
            if tables is not None and rows >= 0:
                tables[name] = values[used : used + rows * columns].reshape(rows, columns)
                used += rows * columns
    rows_of_chunk = zip(
        times_s.tolist(),
        motion.reshape(len(times_s), len(motion) // len(times_s)),
        np.frombuffer(chunk["frame"], "<i8").tolist(),
        after_cut,
        per_frame,
        strict=True,
    )
    return [Descriptor(*row) for row in rows_of_chunk if start_s <= row[0] <= end_s]
