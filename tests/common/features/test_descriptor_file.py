from contextlib import closing

import numpy as np
import pytest

from common.errors import InputError
from common.features.descriptor import Descriptor
from common.features.descriptor_file import DescriptorFile, DescriptorWriter
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, encode
from tests.support.faults import full_disk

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


def write(path, indices):
    with closing(DescriptorWriter(path, RECIPE)) as writer:
        for index in indices:
            writer.add(made(index))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "north.descriptors"


def test_descriptors_come_back_exactly_at_each_reading(path):
    write(path, range(2000))
    stored = DescriptorFile(path)
    assert stored.recipe == RECIPE
    for _ in range(2):
        assert list(map(plain, stored)) == [plain(made(index)) for index in range(2000)]


def test_a_file_holds_a_descriptor_as_the_link_sends_it(path):
    write(path, [3])
    sent = encode(DescriptorMessage(b"a recipe", made(3))).partition(b"a recipe")[2]
    assert len(sent) > 2 * RECIPE.motion_size
    assert path.read_bytes().endswith(sent)


@pytest.mark.parametrize("count", [1, 2000])
def test_a_full_disk_is_an_error_that_names_the_file(path, count):
    with full_disk(), pytest.raises(OSError, match=path.name):
        write(path, range(count))


@pytest.mark.parametrize("content", [b"", b"\xc1", b"viewfuse descriptors\n\x01", b"\x92\x01\x02"])
def test_other_files_are_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match="holds no descriptors"):
        DescriptorFile(path)
