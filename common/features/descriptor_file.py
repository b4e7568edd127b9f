"""One view's descriptors in a scratch file or a cache entry.

A file is a stream of msgpack values: `[FORMAT, recipe as JSON]`, then each descriptor as it crosses
the link. It has no checksum: the cache keeps a digest of each entry, and reads none that another
version of the code wrote.
"""

import bisect
from collections.abc import Iterator
from pathlib import Path

import msgpack

from common.errors import InputError
from common.features.descriptor import Descriptor, pack_descriptor, unpack_descriptor
from common.features.recipe import Recipe
from common.runtime.files import naming

FORMAT = "viewfuse descriptors 2"
SUFFIX = ".descriptors"
_INDEXED_EVERY = 128


class DescriptorWriter:
    """A writer of one new descriptor file, which is whole once it is closed."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self._path, self._file = path, path.open("wb")
        self._file.write(msgpack.packb([FORMAT, recipe.model_dump_json()]))

    def add(self, descriptor: Descriptor) -> None:
        with naming(self._path):
            self._file.write(msgpack.packb(pack_descriptor(descriptor)))

    def close(self) -> None:
        with naming(self._path):
            self._file.close()


class DescriptorFile:
    """A whole descriptor file, which can be iterated any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            try:
                format_name, recipe = next(msgpack.Unpacker(file))
            except (ValueError, TypeError, StopIteration):
                format_name = None
        if format_name != FORMAT:
            raise InputError(f"{path} holds no descriptors of this viewfuse. Remove it.")
        self.recipe = Recipe.model_validate_json(recipe)
        self._index: list[tuple[float, int]] | None = None
        """The times and byte offsets of some descriptors."""

    def __iter__(self) -> Iterator[Descriptor]:
        with self.path.open("rb") as file:
            values = msgpack.Unpacker(file)
            values.skip()
            for fields in values:
                yield unpack_descriptor(*fields)

    def between(self, start_s: float, end_s: float) -> Iterator[Descriptor]:
        """The descriptors from `start_s` until before `end_s`. The first call indexes the file."""
        index = self._index = self._read_index() if self._index is None else self._index
        if not index:
            return
        _, offset = index[max(0, bisect.bisect(index, (start_s, 0)) - 1)]
        with self.path.open("rb") as file:
            file.seek(offset)
            for fields in msgpack.Unpacker(file):
                if fields[0] >= end_s:
                    return
                if fields[0] >= start_s:
                    yield unpack_descriptor(*fields)

    def _read_index(self) -> list[tuple[float, int]]:
        index = []
        with self.path.open("rb") as file:
            values = msgpack.Unpacker(file)
            values.skip()
            offset = values.tell()
            for number, fields in enumerate(values):
                if number % _INDEXED_EVERY == 0:
                    index.append((fields[0], offset))
                offset = values.tell()
        return index
