"""One view's descriptors in a scratch file or a cache entry.

A file is a stream of msgpack values: `[FORMAT, recipe as JSON]`, then each descriptor as it crosses
the link. It has no checksum: the cache keeps a digest of each entry, and reads none that another
version of the code wrote.
"""

from collections.abc import Iterator
from pathlib import Path

import msgpack

from common.errors import InputError
from common.features.descriptor import Descriptor, pack_descriptor, unpack_descriptor
from common.features.recipe import Recipe
from common.runtime.files import naming

FORMAT = "viewfuse descriptors 2"
SUFFIX = ".descriptors"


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

    def __iter__(self) -> Iterator[Descriptor]:
        with self.path.open("rb") as file:
            values = msgpack.Unpacker(file)
            values.skip()
            for fields in values:
                yield unpack_descriptor(*fields)
