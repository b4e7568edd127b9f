from types import SimpleNamespace

import numpy as np
import pytest

from fusion_server.domain.frames import Cause
from viewfuse.reviewing.learning import MOST_SUSPECTS, SelfScorer, _suspicion
from viewfuse.reviewing.moments import top_moments
from viewfuse.reviewing.timeline import STEP_S, Naming, Timeline

WIDE, CORNER = (0, 0, 1, 1), (0, 0, 0.2, 0.2)


def timeline_of(seconds, *stretches):
    """Each stretch is its start, its end, its score, its reason and its region."""
    timeline = Timeline.__new__(Timeline)
    take = SimpleNamespace(name="t", duration_s=seconds, views={"v": 0}, clock_at=lambda _: None)
    timeline.footage = [SimpleNamespace(take=take)]
    timeline.times_s = timeline.places_s = np.arange(0, seconds, STEP_S)
    timeline.takes = np.zeros(len(timeline), int)
    timeline.scores, timeline.movement = np.zeros((2, len(timeline)))
    timeline.moving_cells, timeline.namings = np.ones(len(timeline)), {}
    for start_s, end_s, score, reason, region in stretches:
        for row in range(int(start_s / STEP_S), int(end_s / STEP_S)):
            timeline.scores[row] = score
            timeline.namings[row] = [Naming("crowd", score, (Cause("v", reason, region),))]
    return timeline


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        pytest.param(
            [(10, 14, 9, "speed", WIDE), (16, 18, 2, "direction", WIDE)], [(10, 18)], id="aftermath"
        ),
        pytest.param(
            [(10, 14, 3, "speed", WIDE), (20, 24, 9, "speed", WIDE)],
            [(20, 24), (10, 14)],
            id="two stampedes",
        ),
        pytest.param(
            [(10, 14, 2, "dwell", CORNER), (20, 24, 1.5, "dwell", CORNER)], [(10, 24)], id="flicker"
        ),
        pytest.param(
            [(10, 40, 1.1, "speed", WIDE), (10, 14, 9, "speed", WIDE), (36, 40, 8, "speed", WIDE)],
            [(10, 36), (36, 40)],
            id="two peaks with no calm between",
        ),
        pytest.param(
            [(10, 11, 0.9, "speed", CORNER), (50, 51, 0.8, "speed", CORNER)],
            [(10, 11)],
            id="a tree",
        ),
        pytest.param(
            [(10, 11, 3, "speed", CORNER), (50, 51, 2, "speed", CORNER)],
            [(10, 11), (50, 51)],
            id="two incidents in one place",
        ),
    ],
)
def test_near_duplicates_are_one_moment_and_other_incidents_are_not(stretches, expected):
    moments = top_moments(timeline_of(60, *stretches), 10)
    assert [(moment.start_s, moment.end_s) for moment in moments] == expected


def test_the_most_telling_reason_names_a_moment_and_the_others_are_mentioned():
    timeline = timeline_of(60, (10, 14, 30, "speed", WIDE), (14, 20, 10, "person_down", CORNER))
    (moment,) = top_moments(timeline, 10)
    assert (moment.headline, moment.score, moment.peak_s) == ("Person down", 30, 14.25)
    assert "unusually fast movement at 0:10.0" in moment.explanation


def test_a_long_recording_is_learned_from_a_bounded_sample_that_keeps_what_recurs():
    trains_s = range(300, 86_400, 1800)
    timeline = timeline_of(86_400, *((at, at + 10, 5, "speed", WIDE) for at in trains_s))
    timeline.footage[0].frames = lambda start_s, end_s: (start_s, end_s)
    settings = SimpleNamespace(shared_among=lambda _: None)
    scorer = SelfScorer(timeline, {"v": None}, ["crowd"], settings)
    takes = scorer._sample(~scorer._suspects(timeline.scores, 1, 1), timeline.scores)
    spans = np.array([take.frames() for take in takes])
    learned = [at for at in trains_s if ((spans[:, 0] <= at + 5) & (at + 5 < spans[:, 1])).any()]
    assert 15 <= len(learned) <= len(trains_s) - MOST_SUSPECTS
    seconds = spans[:, 1] - spans[:, 0]
    assert seconds.sum() <= 1800
    assert seconds @ [take.weight for take in takes] == pytest.approx(86_400, rel=0.05)


def test_what_follows_a_hint_of_a_fall_and_what_leads_to_a_left_bag_are_suspect():
    timeline = timeline_of(
        120,
        (10, 11, 0.9, "person_down", CORNER),
        (50, 52, 0.9, "speed", WIDE),
        (80, 86, 0.5, "appearance", CORNER),
        (86, 95, 2, "appearance", CORNER),
    )
    suspects = timeline.runs(_suspicion(timeline, timeline.scores) >= 1)
    assert [timeline.span(rows)[1:] for rows in suspects] == [(10, 31), (80, 95)]
