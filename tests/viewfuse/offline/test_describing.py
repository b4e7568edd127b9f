import os
import shutil

import av
import numpy as np
import pytest

from common.features.recipe import Recipe
from edge_node.pipeline.frame_pipeline import Describer
from edge_node.sources.folder import FrameFolder
from edge_node.sources.recordings import open_recording
from tests.support import plaza as generated
from viewfuse.offline import describing
from viewfuse.offline.cache import DescriptorCache, describing_code
from viewfuse.offline.describing import TakeExtractor
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import open_takes

SMALL = Recipe(width_px=96)


@pytest.fixture
def view(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path / "cache"))
    calm = generated.plaza(tmp_path_factory) / "test/calm/View_001"
    return shutil.copytree(calm, tmp_path / "view")


def plain(descriptors):
    return [(d.time_s, d.frame, d.after_cut, d.motion.tobytes()) for d in descriptors]


def described(path, recipe=SMALL, cache=True, **options):
    with TakeExtractor(Progress(), cache=cache) as spool:
        (take,) = spool.describe(open_takes(path, **options), {"camera": recipe})
        return plain(take.files["camera"]), take.damaged


@pytest.mark.parametrize("cores", [1, 4])
def test_threads_and_the_spool_change_no_descriptor(view, tmp_path, monkeypatch, cores):
    path = tmp_path / "fast.mp4"
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 25, width=256, height=144)
        for frame in open_recording(view).frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.luma, format="gray")))
        container.mux(stream.encode())
    monkeypatch.setattr(describing, "usable_cores", lambda: cores)
    expected = plain(filter(None, map(Describer(SMALL).add, open_recording(path).frames())))
    assert len(expected) == 16
    assert described(path, cache=False) == (expected, 0)


def test_the_cache_serves_only_the_same_footage_and_recipe(view, tmp_path, monkeypatch):
    decoded, frames = [], FrameFolder.frames

    def counting(folder, **options):
        decoded.append(folder)
        return frames(folder, **options)

    monkeypatch.setattr(FrameFolder, "frames", counting)
    (view / "frame_0005.jpg").write_bytes((view / "frame_0005.jpg").read_bytes()[:700])
    first = described(view)
    assert (described(view), first[1], len(decoded)) == (first, 1, 1)

    (entry,) = (tmp_path / "cache").rglob("*.descriptors")
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (described(view), len(decoded)) == (first, 2)

    others = [described(view, fps=9), described(f"{view}@1-"), described(view, Recipe())]
    shutil.copy(view / "frame_0020.jpg", view / "frame_0009.jpg")
    assert first not in [*others, described(view)]
    assert len(decoded) == 6


def test_the_cache_key_covers_the_flow_but_not_the_detector():
    covered = {"/".join(path.parts[-2:]) for path in describing_code()}
    assert {"motion/flow.py", "sources/video.py", "trajectories/extractor.py"} <= covered
    assert "crowd/training.py" not in covered


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    for age, name in enumerate(("new.descriptors", "old.descriptors", "old.json", "x.partial")):
        (tmp_path / name).write_bytes(np.zeros(600, np.uint8))
        os.utime(tmp_path / name, (0, 1000 - age))
    DescriptorCache(tmp_path, max_bytes=1000).prune()
    assert [path.name for path in tmp_path.iterdir()] == ["new.descriptors"]


def test_work_goes_on_without_a_cache_folder(view, monkeypatch, caplog):
    monkeypatch.setenv("VIEWFUSE_CACHE", str(view / "frame_0000.jpg"))
    assert len(described(view)[0]) == 27
    assert "not cached" in caplog.text
