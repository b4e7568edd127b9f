"""Which unmarked events are ordinary life, and which count against the budget."""

from dataclasses import replace

import pytest

from fusion_server.domain.frames import Cause
from fusion_server.domain.likeness import places_of
from fusion_server.learning.event_spans import DAY_S, EventSpan, Spans, allowance, spans_of, spent
from fusion_server.learning.ordinary import first_crowd, sustained
from fusion_server.learning.regression import by_priority
from fusion_server.learning.replay import ScoredSpan

GATE = places_of([Cause("north", "speed", (0.0, 0.5, 0.2, 0.7))])
BUSY = 0.1


def chunk(span, peak=2.0, crowd=False, moves=True, median=None):
    return ScoredSpan(span, True, peak, median or peak / 2, GATE, BUSY if crowd else 0.01, moves)


def chunks(*starts_s, seconds=4, **options):
    return [chunk((start_s, start_s + seconds), **options) for start_s in starts_s]


def lasting(seconds, start_s=0.0, **options):
    return [chunk(span, **options) for span in spans_of(EventSpan(start_s, start_s + seconds))]


@pytest.mark.parametrize(
    "incidents",
    [
        pytest.param(chunks(*range(0, 36_000, 300)), id="every five minutes"),
        pytest.param(chunks(*range(0, 3600, 15)), id="four times a minute"),
        pytest.param(chunks(*range(0, 2000, 7), peak=4.0), id="a stampede in a loop"),
        pytest.param(chunks(*range(0, 28 * 86_400, 86_400), crowd=True), id="a daily crowd"),
        pytest.param(lasting(540), id="nine minutes"),
        pytest.param(lasting(1500, peak=4.0), id="a riot"),
        pytest.param(lasting(7200, moves=False), id="a bag, a fall or a scuffle"),
        pytest.param(lasting(3600, peak=5.0, median=1.1), id="stampedes in one long mild event"),
    ],
)
def test_incidents_are_not_ordinary_however_often_they_come(incidents):
    assert sustained(incidents, 600, BUSY) == []


@pytest.mark.parametrize(
    "life",
    [
        pytest.param(lasting(610), id="ten mild minutes"),
        pytest.param(chunks(*range(0, 700, 35), seconds=10, peak=4.0, crowd=True), id="a morning"),
        pytest.param(lasting(1810, peak=4.0), id="a road that has opened"),
    ],
)
def test_what_fills_the_time_is_ordinary(life):
    assert sustained(life, 600, BUSY) == life


def test_a_stampede_amid_the_first_crowd_stays_an_incident():
    morning = lasting(300, peak=3.0, crowd=True) + lasting(310, 310, peak=3.0, crowd=True)
    both = morning + chunks(302, peak=9.0, crowd=True)
    assert sustained(both, 600, BUSY) == first_crowd(both, BUSY) == morning


@pytest.mark.parametrize(("median", "is_learned"), [(1.1, True), (2.4, False)])
def test_a_crowd_of_twice_the_size_is_learned_early_only_if_it_is_mild(median, is_learned):
    crowd = [replace(each, activity=BUSY * 2 / 3) for each in lasting(90, peak=2.9, median=median)]
    assert first_crowd(crowd, BUSY) == (crowd if is_learned else [])


def test_daily_drills_crowd_no_other_kind_out_of_the_regression_set():
    drills = [EventSpan(day * DAY_S, day * DAY_S + 5, "drill", "", 4, "speed") for day in range(9)]
    fall, real = EventSpan(50, 55, None, "", 1.5, "person_down"), EventSpan(70, 75, "real")
    others = [EventSpan(80, 85, "false"), EventSpan(90, 95), EventSpan(99, 100, "real", "", 0.7)]
    order = by_priority([*drills, fall, real, *others], learned=Spans([(90, 95)]))
    assert (order[0], len(order)) == (real, 11)
    assert fall in order[:3]


def test_the_budget_counts_a_day_of_events_that_are_not_marked_real():
    events = [
        EventSpan(0, 5),
        EventSpan(DAY_S, DAY_S + 5, "false"),
        EventSpan(DAY_S + 9, DAY_S + 12),
    ]
    free = [{"mark": "real"}, {"mark": "drill"}, {"reason": "closed"}, {"peak": 0.8}]
    events += [EventSpan(DAY_S + 20, DAY_S + 25, **each) for each in free]
    assert spent(events, DAY_S + 60) == 2


def test_a_permanent_alarm_overspends():
    assert spent([EventSpan(0, 3600)], 3600) > allowance(1.0) == 4


def test_gaps_are_what_a_set_of_spans_leaves():
    spans = Spans([(8, 9), (2, 4), (3, 5), (20, 30)])
    assert list(spans.gaps(0, 10)) == [(0, 2), (5, 8), (9, 10)]
    assert list(spans.gaps(3, 8.5)) == [(5, 8)]
    assert list(spans.gaps(21, 22)) == []
    assert list(spans.cut(3, 10)) == [(3, 5), (5, 8), (8, 9), (9, 10)]
