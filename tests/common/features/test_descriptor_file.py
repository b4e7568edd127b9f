import numpy as np
import pytest

from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.descriptor_file import (
    MAGIC,
    DamagedDescriptorsError,
    DescriptorFile,
    DescriptorWriter,
)
from common.features.recipe import Recipe

RECIPE = Recipe(masks=(((0, 0), (0.5, 0), (0, 0.5)),))


def made(index):
    rng = np.random.default_rng(index)
    tables = {"movers": rng.random((index % 3, 234)).astype(np.float16)}
    return Descriptor(
        time_s=1.8e9 + index / 15,
        motion=rng.random(RECIPE.motion_size).astype(np.float16),
        frame=2 * index,
        after_cut=index % 7 == 0,
        tables=[None, {}, tables, tables | {"pairs": np.ones((2, 20), np.float16)}][index % 4],
    )


def plain(d):
    tables = d.tables and {name: (t.shape, t.tobytes()) for name, t in d.tables.items()}
    return d.time_s, d.motion.tobytes(), d.frame, d.after_cut, tables


def append(path, indices):
    with DescriptorWriter(path, RECIPE, {"camera": "north"}) as writer:
        for index in indices:
            writer.add(made(index))
    return path.stat().st_size


@pytest.fixture
def path(tmp_path):
    return tmp_path / "north.descriptors"


def test_descriptors_come_back_exactly(path):
    append(path, range(2000))
    stored = DescriptorFile(path)
    assert (stored.recipe, stored.notes) == (RECIPE, {"camera": "north"})
    assert list(map(plain, stored)) == [plain(made(index)) for index in range(2000)]
    part = stored.read(made(1500).time_s, made(1502).time_s)
    assert list(map(plain, part)) == [plain(made(index)) for index in (1500, 1501, 1502)]


@pytest.mark.parametrize("kept_bytes", [3, 8, 100])
def test_a_torn_end_is_passed_over_and_then_replaced(path, kept_bytes):
    whole = append(path, [0, 1])
    append(path, [2, 3])
    path.write_bytes(path.read_bytes()[: whole + kept_bytes])
    assert [d.frame for d in DescriptorFile(path)] == [0, 2]
    append(path, [4])
    assert [d.frame for d in DescriptorFile(path)] == [0, 2, 8]


def test_a_damaged_chunk_costs_only_itself(path):
    first = append(path, [1])
    append(path, [2])
    append(path, [3])
    content = bytearray(path.read_bytes())
    content[first + 60] ^= 1
    path.write_bytes(content)
    stored = DescriptorFile(path)
    assert [(d.frame, d.after_cut) for d in stored] == [(2, False), (6, True)]
    assert stored.damaged_chunks == 1


def test_other_files_are_refused(path):
    append(path, [0])
    with pytest.raises(InputError, match="another recipe"):
        DescriptorWriter(path, Recipe())
    path.write_bytes(MAGIC + b"\x02")
    with pytest.raises(InputError, match="later viewfuse"):
        DescriptorFile(path)
    for content in (b"", b"some other file that is long enough", MAGIC + b"\x01short"):
        path.write_bytes(content)
        with pytest.raises(DamagedDescriptorsError):
            DescriptorFile(path)
