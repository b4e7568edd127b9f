import re
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest

import viewfuse
from edge_node.sources.recordings import open_recording
from tests.support import plaza as generated


@pytest.fixture
def plaza(tmp_path_factory):
    return generated.plaza(tmp_path_factory)


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, viewfuse; print(*{'numpy', 'av', 'pydantic'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-P", "-c", code]).strip() == b""


def test_the_documented_example_runs(plaza, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path))
    (tmp_path / "footage").symlink_to(plaza)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    printed = capsys.readouterr().out
    assert "bolt: event at 4." in printed
    assert "found 1 of 1" in printed


def test_arrays_score_as_their_files_do(plaza):
    take = plaza / "test/calm"
    grey = {v.name: [f.luma for f in open_recording(v).frames()] for v in take.iterdir()}
    grey["View_002"] = np.stack(grey["View_002"])[..., None].repeat(3, axis=3)
    model = viewfuse.load(plaza / "plaza.model")
    files, arrays = viewfuse.scan(model, [take, grey], fps=7)
    assert list(arrays.frames) == list(range(1, 28))
    assert np.array_equal(arrays.scores, files.scores)


def test_views_of_unequal_rate_and_length_give_each_frame_one_row(plaza, tmp_path):
    fast = tmp_path / "fast.mp4"
    with av.open(fast, "w") as container:
        stream = container.add_stream("mpeg4", 14, width=256, height=144)
        for frame in open_recording(plaza / "test/bolt/View_002").frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.luma, format="gray")))
        container.mux(stream.encode())
    take = {"View_001": f"{plaza}/test/calm/View_001@0-13", "View_002": fast}
    (scan,) = viewfuse.scan(plaza / "plaza.model", take)
    assert list(scan.frames) == list(range(31))
    assert scan.times_s[1:] == pytest.approx(scan.frames[1:] / 7, abs=1e-4)
    assert np.isnan(scan.view_scores["View_001"][20:]).all()
    assert np.isfinite(scan.view_scores["View_002"]).all()


def test_a_mistyped_option_is_named():
    with pytest.raises(viewfuse.InputError, match=r'no setting "sigm"\. The nearest is "sigma"'):
        viewfuse.train("anything", sigm=1)


def test_train_and_scan_take_what_describe_returned(plaza):
    options = {"detector": "crowd", "masks": [[(0, 0), (0.2, 0), (0, 0.2)]]}
    model = viewfuse.train(viewfuse.describe(plaza / "train/monday", **options))
    bolt = viewfuse.describe(f"{plaza}/test/bolt@7-", start="2026-03-02T14:00:00", **options)
    (ours,) = viewfuse.scan(model, bolt)
    expected = viewfuse.train(plaza / "train/monday", **options)
    (theirs,) = viewfuse.scan(expected, f"{plaza}/test/bolt@7-", start="2026-03-02T14:00:00")
    for name in ("take", "frames", "scores", "clock_times", "events", "duration_s"):
        assert np.array_equal(getattr(ours, name), getattr(theirs, name)), name
    assert len(ours.events) == 1
    with pytest.raises(viewfuse.InputError, match="described with other masks"):
        viewfuse.scan(plaza / "plaza.model", bolt)
    with pytest.raises(viewfuse.InputError, match="described only for crowd"):
        viewfuse.train([bolt, bolt], detector="behaviour")

    assert max(len(repr(each)) for each in (model, ours, bolt["View_001"])) < 80
    html = ours._repr_html_()
    assert (html.count("<tr>"), "<svg" in html) == (2, True)
