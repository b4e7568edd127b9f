import pytest

from fusion_server.domain.frames import FrameScore
from fusion_server.store.traces import HISTORY_S, MAX_TRACE_POINTS, GrowingTrace, History

START_S = 1_800_000_000.0


def play(into, first_s, last_s, spikes=()):
    for tenth in range(first_s * 10, last_s * 10):
        score = 5.0 if tenth in spikes else 0.25
        time_s = START_S + tenth / 10
        into.add(time_s, (FrameScore(time_s, "crowd", score, {"north": score / 2}),))


def test_a_long_trace_stays_bounded_even_and_keeps_its_peaks_and_gaps():
    growing = GrowingTrace(["north", "east"])
    play(growing, 0, 500, spikes=[13])
    play(growing, 600, 1500, spikes=[9001])
    trace = growing.points().trace()
    assert len(trace.times_s) <= MAX_TRACE_POINTS
    assert list(trace.times_s) == sorted(trace.times_s)
    times_s = [round(time_s - START_S, 1) for time_s in trace.times_s]
    odd = {s: score for s, score in zip(times_s, trace.scores, strict=True) if score != 0.25}
    assert odd == {1.3: 5.0, 500.4: None, 900.1: 5.0}
    # The first third has 100 of the 300 spans, and thinning again leaves at least every other one.
    assert sum(time_s < 500 for time_s in times_s) >= 50
    assert set(trace.view_scores["east"]) == {None}


def test_a_trace_has_the_highest_score_of_all_detectors():
    growing = GrowingTrace(["north", "east"])
    crowd = FrameScore(1.0, "crowd", 0.5, {"north": 0.5, "east": 0.4})
    growing.add(1.0, [crowd, FrameScore(1.0, "behaviour", 2.0, {"north": 0.1, "east": 2.0})])
    trace = growing.points().trace()
    assert (trace.scores, trace.view_scores) == ((2.0,), {"north": (0.5,), "east": (2.0,)})


def test_history_holds_the_last_half_hour_with_each_peak():
    history = History(["north"], rate_hz=15)
    play(history, 0, 2000, spikes=[5, 15_003])
    trace = history.points(0).thinned(100).trace()
    assert len(trace.times_s) == 100
    assert trace.times_s[0] == pytest.approx(START_S + 2000 - HISTORY_S, abs=1)
    assert [s for s in trace.view_scores["north"] if s > 1] == [2.5]
    assert len(history.points(START_S + 1990).rows) == 20


def test_history_shows_a_blind_interval_as_a_gap_and_restarts_with_the_clock():
    history = History(["north"], rate_hz=15)
    assert history.points(0).trace().times_s == ()
    play(history, 100, 101)
    play(history, 110, 111)
    assert history.points(0).trace().scores == (0.25, 0.25, None, 0.25, 0.25)
    play(history, 50, 51)
    assert history.points(0).trace().times_s == (START_S + 50, START_S + 50.5)
