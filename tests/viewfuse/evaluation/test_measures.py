import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fusion_server.domain.events import Event
from viewfuse.evaluation.dataset import Span
from viewfuse.evaluation.measures import delay_s, finds, held_scores, is_false, roc

SPAN = Span(100, 200, start_s=10.0, end_s=20.0)


def event(start_s, raised_s, end_s):
    return Event(start_s, raised_s, end_s, peak=2.0, peak_s=raised_s, causes=(), detectors=())


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_is_the_chance_that_an_abnormal_frame_scores_higher(normal, abnormal):
    wins = np.sign(np.subtract.outer(abnormal, normal)).mean() / 2 + 0.5
    labels = [False] * len(normal) + [True] * len(abnormal)
    assert roc(normal + abnormal, labels).auc == pytest.approx(wins)


def test_equal_error_rate_of_known_overlaps():
    labels = [False] * 100 + [True] * 100
    for shift, rate in ((0, 0.5), (60, 0.2), (100, 0.0)):
        scores = np.append(np.arange(100), np.arange(100) + shift)
        assert roc(scores, labels).equal_error_rate == pytest.approx(rate)


def test_an_unscored_frame_keeps_the_score_before_it():
    held = held_scores(range(10, 16), np.array([11, 14]), np.array([0.5, 2.0]))
    assert list(held) == [0, 0.5, 0.5, 0.5, 2, 2]


@pytest.mark.parametrize(
    ("times_s", "found"),
    [
        ((9.0, 9.2, 10.0), True),
        ((8.9, 9.2, 15.0), False),
        ((9.0, 9.2, 9.9), False),
        ((20.0, 21.0, 25.0), True),
        ((20.0, 21.1, 25.0), False),
        ((20.1, 20.3, 25.0), False),
    ],
)
def test_when_an_event_finds_a_span(times_s, found):
    assert finds(event(*times_s), SPAN) == found
    assert is_false(event(*times_s), [SPAN]) != found


def test_delay_is_that_of_the_first_event_that_finds_the_span():
    events = [event(2, 3, 4), event(11, 11.5, 12), event(16, 17, 18)]
    assert (delay_s(events, SPAN), delay_s(events[:1], SPAN)) == (1.5, None)
