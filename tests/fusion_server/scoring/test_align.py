import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.features.descriptor import Descriptor, slot_of
from fusion_server.scoring.align import Aligner, fuse

RATE = 15


def at(time_s):
    return Descriptor(time_s, np.zeros(1, np.float16))


def camera(fps, seconds, start_s=0.0):
    """The first frame of each slot, as an edge chooses them."""
    times = start_s + np.arange(round(seconds * fps)) / fps
    return [at(t) for t in sorted({slot_of(t, RATE): float(t) for t in times[::-1]}.values())]


def times_of(frames):
    return [{view: d.time_s for view, d in frame.views.items()} for frame in frames]


def live(streams, delays_s):
    """Each fused frame with the time at which it was released."""
    arrivals = sorted(
        (d.time_s + delays_s[view], view, d.time_s) for view in streams for d in streams[view]
    )
    aligner, released = Aligner(RATE), []
    for now_s in np.arange(0, arrivals[-1][0] + 1, 0.005):
        while arrivals and arrivals[0][0] <= now_s:
            _, view, time_s = arrivals.pop(0)
            aligner.add(view, at(time_s), now_s)
        released += [(now_s, frame) for frame in aligner.advance(now_s)]
    return released


def test_views_in_step_fuse_frame_by_frame():
    frames = list(fuse({view: camera(7, 3) for view in "abc"}, RATE))
    assert times_of(frames) == [dict.fromkeys("abc", n / 7) for n in range(21)]


def test_a_slow_camera_gives_its_latest_descriptor():
    frames = list(fuse({"fast": camera(15, 4), "slow": camera(1, 4)}, RATE))
    assert [frame.views["slow"].time_s for frame in frames[15:]] == [n // 15 for n in range(15, 60)]


def test_a_view_that_ends_is_missing_soon_after():
    frames = list(fuse({"long": camera(10, 3), "short": camera(10, 1)}, RATE))
    assert len(frames) == 30
    assert all(("short" in frame.views) == (frame.time_s < 1.55) for frame in frames)


@given(
    st.lists(
        st.tuples(st.sampled_from([5, 7, 10, 25, 30]), st.floats(0, 0.15)), min_size=1, max_size=3
    )
)
def test_live_frames_are_those_of_a_scan_when_no_view_is_late(cameras):
    streams = {str(n): camera(fps, 2) for n, (fps, _) in enumerate(cameras)}
    released = live(streams, {str(n): delay_s for n, (_, delay_s) in enumerate(cameras)})
    # Until a view has been heard, nothing can know to wait for it.
    settled = [frame for _, frame in released if frame.time_s > 0.5]
    assert times_of(settled) == times_of(f for f in fuse(streams, RATE) if f.time_s > 0.5)


def test_nothing_waits_for_a_slower_camera_that_is_not_due():
    released = live({"fast": camera(15, 3), "slow": camera(5, 3)}, {"fast": 0, "slow": 0})
    waits_s = [now_s - frame.time_s for now_s, frame in released if frame.time_s > 0.5]
    assert max(waits_s) < 0.01


def test_a_dead_camera_delays_a_frame_by_the_wait_and_then_not_at_all():
    released = live({"alive": camera(10, 6), "dead": camera(10, 1)}, {"alive": 0, "dead": 0})
    waits_s = {round(frame.time_s, 1): now_s - frame.time_s for now_s, frame in released}
    assert len(waits_s) == 60
    assert waits_s[2.0] == pytest.approx(0.25, abs=0.011)
    assert waits_s[5.0] < 0.011


@pytest.mark.parametrize("lag_s", [0.4, 1, 5])
def test_a_camera_that_is_behind_is_fused_in_full(lag_s):
    streams = {"near": camera(10, 20), "far": camera(10, 20)}
    frames = [frame for _, frame in live(streams, {"near": 0, "far": lag_s})]
    # Until the far one has been heard, nothing can know to wait for it.
    settled = [frame for frame in frames if frame.time_s > lag_s + 0.05]
    assert times_of(settled) == times_of(f for f in fuse(streams, RATE) if f.time_s > lag_s + 0.05)


def test_a_camera_that_runs_early_leaves_no_other_late():
    released = live(
        {"true": camera(10, 4), "early": camera(10, 4, 0.9)}, {"true": 0, "early": -0.9}
    )
    assert all(
        frame.views["true"].time_s == pytest.approx(frame.time_s) for _, frame in released[:40]
    )


def test_a_descriptor_after_its_frame_or_out_of_order_is_late():
    aligner = Aligner(RATE)
    assert aligner.add("a", at(1.0), 1.0)
    assert len(aligner.advance(1.0)) == 1
    assert not aligner.add("b", at(1.0), 1.3)
    assert not aligner.add("a", at(0.5), 1.3)
    assert aligner.advance(9.0) == []
