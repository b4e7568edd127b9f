"""The health check inside the pipeline, and what the offline commands say of it."""

import subprocess
import sys

import numpy as np
import pytest

import viewfuse
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import FramePipeline
from tests.support.videos import FPS, covered, crowd, grey, there_and_back, write_video
from viewfuse.offline.describing import TakeExtractor
from viewfuse.offline.progress import Progress
from viewfuse.offline.takes import open_takes
from viewfuse.offline.unscored import UnscoredStretch, unscored_lines


def calm():
    return grey(there_and_back(crowd(8)))


def covered_from_3_to_10_s():
    return [*calm()[:30], *covered(calm()[30:100], 3), *calm()[100:]]


def test_descriptors_stop_under_a_cover_and_resume_after_a_cut():
    pipeline = FramePipeline(Recipe())
    results = [pipeline.add(Frame(n / FPS, p, n)) for n, p in enumerate(covered_from_3_to_10_s())]
    sent = [result.descriptor for result in results if result.descriptor]
    assert not any(3.2 < each.time_s < 10 for each in sent)
    assert [each.time_s for each in sent if each.after_cut] == pytest.approx([0.1, 11.5], abs=0.6)
    assert {result.condition for result in results[80:100]} == {"dark"}
    assert all(result.held_back for result in results[35:55])
    assert not any(result.held_back for result in [*results[:30], *results[125:]])


@pytest.mark.parametrize(("cuts_change_view", "last"), [(True, "ok"), (False, "turned_away")])
def test_another_view_after_a_cut_is_a_fault_except_in_a_list_of_takes(cuts_change_view, last):
    pipeline = FramePipeline(Recipe(), cuts_change_view=cuts_change_view)
    for n, picture in enumerate([*calm()[:30], *grey(crowd(8, 1))]):
        result = pipeline.add(Frame(n / FPS, picture, n, after_cut=n == 30))
    assert result.condition == last


def test_a_scan_raises_no_event_for_a_cover_and_says_what_it_left_out(caplog):
    model = viewfuse.train(np.array(calm()), fps=FPS, detector="crowd")
    assert "left out" not in caplog.text
    (scan,) = viewfuse.scan(model, np.array(covered_from_3_to_10_s()), fps=FPS)
    ((stretch,),) = scan.unscored.values()
    assert (stretch.reason, scan.events) == ("dark", ())
    assert (stretch.start_s, stretch.end_s) == pytest.approx((3.1, 11.5), abs=0.6)
    assert not ((scan.times_s > 3.3) & (scan.times_s < 10)).any()
    assert "was left out: the picture shows nothing" in caplog.text


def test_a_freeze_is_found_by_keyframes_between_slots_and_is_remembered_by_the_cache(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path))
    # At 25 frames a second, no keyframe of these after the first is the first frame of its slot.
    video = write_video(
        tmp_path / "a.mp4", calm()[:1] * 250, 25, keyframe_s=2.04, qp="30", crf="-1"
    )
    for _ in range(2):
        with TakeExtractor(Progress(), cache=True) as spool:
            (take,) = spool.describe(open_takes(video), {"a": Recipe(max_rate_hz=5)})
        ((stretch,),) = take.unscored.values()
        assert stretch.reason == "frozen"
        assert (stretch.start_s, stretch.end_s) == pytest.approx((5, 10), abs=0.3)


def test_many_short_stretches_are_summed_and_never_hide_a_long_one():
    stretches = [UnscoredStretch(n, n + 0.5, "unsteady") for n in range(59)]
    lines = unscored_lines("door", [*stretches, UnscoredStretch(60, 90, "frozen")], "was left out")
    assert len(lines) == 21
    assert lines[-2].endswith("was left out: the picture is frozen.")
    assert lines[-1].startswith("door: 20")


def test_warming_up_leaves_no_kernel_to_compile_when_someone_first_moves():
    script = """
import sys
from common.features.recipe import Recipe
from edge_node.pipeline.frame_pipeline import warm_up
warm_up(Recipe().for_detectors(["behaviour"]))
for name, module in list(sys.modules.items()):
    if name.startswith("edge_node"):
        kernels = {key: each for key, each in vars(module).items() if hasattr(each, "py_func")}
        # A kernel that another calls is a part of that one's code.
        called = {key for each in kernels.values() for key in each.py_func.__code__.co_names}
        for key in kernels.keys() - called:
            print(key, len(kernels[key].signatures))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    compiled = dict(line.split() for line in printed.splitlines())
    assert len(compiled) > 20
    assert {name for name, count in compiled.items() if count == "0"} == set()
