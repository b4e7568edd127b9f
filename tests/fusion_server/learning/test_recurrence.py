import pytest

from fusion_server.domain.frames import Cause
from fusion_server.learning.event_spans import (
    DAY_S,
    EventChunk,
    EventSpan,
    Spans,
    allowance,
    ordinary,
    places_of,
    spans_of,
    spent,
)

GATE = places_of([Cause("north", "speed", (0.0, 0.5, 0.2, 0.7))])
STAIRS = places_of([Cause("north", "speed", (0.8, 0.5, 1.0, 0.7))])
LAWN = places_of([Cause("east", "speed", (0.0, 0.5, 0.2, 0.7))])


def chunks(*starts_s, peak=3.0, places=GATE):
    return [EventChunk((start_s, start_s + 4), peak, places) for start_s in starts_s]


def lasting(seconds):
    return [EventChunk(span, 3.0, GATE) for span in spans_of(EventSpan(0.0, seconds))]


@pytest.mark.parametrize(
    "isolated",
    [
        pytest.param(chunks(0), id="once"),
        pytest.param(chunks(0, DAY_S), id="twice"),
        pytest.param(chunks(*range(0, 500, 20)), id="one incident with lulls"),
        pytest.param(lasting(540), id="nine minutes"),
        pytest.param(chunks(0, 7 * DAY_S, 14 * DAY_S), id="weekly"),
        pytest.param(chunks(0, 3 * DAY_S, 6 * DAY_S), id="twice a week"),
        pytest.param(
            chunks(0) + chunks(3000, places=STAIRS) + chunks(6000, places=LAWN),
            id="three different things",
        ),
    ],
)
def test_isolated_events_are_not_ordinary(isolated):
    assert ordinary(isolated, 600) == []


@pytest.mark.parametrize(
    "usual",
    [
        pytest.param(chunks(*range(0, 800, 180)), id="a train"),
        pytest.param(chunks(0, DAY_S + 900, 2 * DAY_S - 300), id="a daily van"),
        pytest.param(lasting(610), id="ten minutes"),
        pytest.param(
            [
                *chunks(0, peak=1.1),
                *chunks(3000, peak=1.05, places=STAIRS),
                *chunks(6000, peak=1.2, places=LAWN),
            ],
            id="the tail of normal movement",
        ),
    ],
)
def test_what_recurs_or_lasts_is_ordinary(usual):
    assert ordinary(usual, 600) == usual


def test_a_stampede_amid_recurring_events_stays_isolated():
    usual = chunks(*range(0, 3000, 100), peak=2.0)
    assert ordinary(usual + chunks(1450, peak=6.0), 600) == usual


def test_events_that_only_an_earlier_model_raised_vouch_for_no_new_one():
    outgrown = chunks(0, 3000, 6000, peak=0.4)
    assert ordinary(outgrown + chunks(9000, peak=1.2), 600) == outgrown


def test_the_budget_counts_a_day_of_events_that_are_not_marked_real():
    events = [
        EventSpan(0, 5),
        EventSpan(DAY_S, DAY_S + 5, "false"),
        EventSpan(DAY_S + 9, DAY_S + 12),
    ]
    assert spent([*events, EventSpan(DAY_S + 20, DAY_S + 25, "real")], DAY_S + 60) == 2


def test_a_permanent_alarm_overspends():
    assert spent([EventSpan(0, 3600)], 3600) > allowance(1.0) == 4


def test_gaps_are_what_a_set_of_spans_leaves():
    spans = Spans([(8, 9), (2, 4), (3, 5), (20, 30)])
    assert list(spans.gaps(0, 10)) == [(0, 2), (5, 8), (9, 10)]
    assert list(spans.gaps(3, 8.5)) == [(5, 8)]
    assert list(spans.gaps(21, 22)) == []
    assert list(spans.cut(3, 10)) == [(3, 5), (5, 8), (8, 9), (9, 10)]
