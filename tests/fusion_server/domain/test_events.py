import pytest

from fusion_server.domain.events import EventTracker
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame


def judged(time_s, score, detector="crowd", reason="speed"):
    cause = Cause(f"at {score}", reason, (0, 0, 1, 1))
    return FrameScore(time_s, detector, score, {}, (cause,))


def add(tracker, *frame_scores):
    return tracker.add(FusedFrame(frame_scores[0].time_s, {}), frame_scores)


def changes(scores):
    tracker = EventTracker()
    found = [event for n, s in enumerate(scores) for event in add(tracker, judged(n / 10, s))]
    return found + tracker.finish()


def test_a_spike_raises_nothing():
    assert changes([0, 5, 5, 0, 5, 0.9, 5, 5, 0]) == []


def test_an_event_is_raised_after_the_hold_and_closed_after_a_quiet_spell():
    raised, closed = changes([0, 1, 1.2, 1.1, 3, 0.9, *[0] * 30])
    assert (raised.start_s, raised.raised_s, raised.closed) == (0.1, 0.3, False)
    assert (closed.end_s, closed.peak, closed.peak_s, closed.closed) == (0.5, 3, 0.4, True)
    assert closed.views == ("at 3",)


@pytest.mark.parametrize(("lull", "count"), [([0.85] * 50, 1), ([0] * 15, 1), ([0] * 25, 2)])
def test_only_a_real_lull_parts_two_events(lull, count):
    assert sum(event.closed for event in changes([2] * 5 + lull + [2] * 5)) == count


def test_an_event_closes_when_scores_stop():
    tracker = EventTracker()
    for n in range(5):
        add(tracker, judged(n / 10, 2))
    assert tracker.advance(1.0) == []
    assert [event.closed for event in tracker.advance(3.0)] == [True]
    assert tracker.active is None


def test_two_detectors_make_one_event():
    tracker = EventTracker()
    for n in range(5):
        add(tracker, judged(n / 10, 2), judged(n / 10, n / 3, "behaviour"))
    (event,) = tracker.finish()
    assert event.detectors == ("crowd", "behaviour")


@pytest.mark.parametrize(
    ("reason", "scores", "named"),
    [
        ("person_down", [0, 0, 0, 1.1, 1.1, 1.1, 1.3, 0], ("person_down", "at 1.3", 0.6)),
        ("person_down", [0, 0, 0, 2, 2, 0, 2, 0.9], ("speed", "at 20", 0)),
        ("acceleration", [30] * 8, ("speed", "at 20", 0.2)),
        ("appearance", [0, 0, 0, 25, 25, 25, 0, 0], ("appearance", "at 25", 0.3)),
    ],
)
def test_the_most_telling_reason_that_lasts_names_the_event(reason, scores, named):
    tracker = EventTracker()
    for n, score in enumerate(scores):
        add(tracker, judged(n / 10, 20), judged(n / 10, score, "other", reason))
    (event,) = tracker.finish()
    assert (event.causes[0].reason, event.causes[0].view, event.peak_s) == named
    assert event.peak == max(20, *scores)


@pytest.mark.parametrize(
    ("times_s", "raised"),
    [
        ([0, 1.7], False),
        ([0, 1.0], False),
        ([0, 1.7, 3.4], False),
        ([0, 0.5], True),
        ([0, 1, 2], True),
    ],
)
def test_isolated_frames_raise_nothing_but_a_slow_camera_can_raise(times_s, raised):
    tracker = EventTracker()
    assert any([add(tracker, judged(time_s, 5)) for time_s in times_s]) == raised  # noqa: C419
