import numpy as np
import pytest

from fusion_server.store.score_series import (
    FILE_POINTS,
    KEPT_FILES,
    POINT,
    ScoreSeries,
    Second,
    bucket_s,
)

DAY_S = 86_400
EDGE_S = 3600 * FILE_POINTS * 11
"""A file of every resolution begins here."""


@pytest.mark.parametrize("length_s", [1, 7, 10, 120, 600, 7200])
def test_every_resolution_agrees_with_the_seconds_however_they_were_added(tmp_path, length_s):
    random = np.random.default_rng(0)
    start_s, count = EDGE_S - 7200, 14_400
    peaks, activities = random.gamma(2, 0.3, count), random.uniform(0, 0.2, count)
    seen = random.random(count) < 0.8
    seen[5000:9000] = False
    seconds = [
        (start_s + n, Second(peaks[n], activities[n], seen=True, scored=True))
        for n in np.flatnonzero(seen).tolist()
    ]
    # Out of order and overlapping, as when an edge's backlog is scored.
    for part in (seconds[6000:], seconds[:2000], seconds[1500:6100]):
        ScoreSeries(tmp_path).add(dict(part))
    buckets = ScoreSeries(tmp_path).buckets(start_s, length_s, count // length_s)

    def grouped(values):
        return (values * seen)[: count // length_s * length_s].reshape(-1, length_s)

    assert buckets["scored_s"].tolist() == grouped(1).sum(axis=1).tolist()
    assert buckets["peak"] == pytest.approx(grouped(peaks).max(axis=1), rel=0.001)
    means = grouped(activities).sum(axis=1) / np.maximum(grouped(1).sum(axis=1), 1)
    assert buckets["activity"] == pytest.approx(means, rel=0.003, abs=1e-6)


def test_the_files_stay_bounded_and_a_clock_that_was_wrong_does_not_cost_the_present(tmp_path):
    series = ScoreSeries(tmp_path)
    for day in (*range(0, 4000, 20), 40_000, 4000):
        series.add({EDGE_S + day * DAY_S: Second(0.5, seen=True, scored=True)})
    files = list(series.folder.glob("*.bin"))
    assert len(files) <= sum(KEPT_FILES.values())
    assert max(path.stat().st_size for path in files) <= FILE_POINTS * POINT.itemsize
    assert series.buckets(EDGE_S + 3980 * DAY_S, DAY_S, 21)["peak"][[0, 1, 20]].tolist() == [
        0.5,
        0,
        0.5,
    ]


def test_a_file_that_was_cut_short_loses_only_its_end(tmp_path):
    series = ScoreSeries(tmp_path)
    series.add({EDGE_S + n: Second(0.5, seen=True, scored=True) for n in range(4)})
    with next(series.folder.glob("1s-*.bin")).open("r+b") as file:
        file.truncate(2 * POINT.itemsize + 3)
    assert series.buckets(EDGE_S, 1, 4)["scored_s"].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("age_s", "span_s", "expected_s"),
    [(60, 60, 1), (DAY_S, DAY_S, 300), (3 * DAY_S, 60, 10), (200 * DAY_S, 3600, 600)],
)
def test_buckets_are_as_fine_as_what_is_still_kept(age_s, span_s, expected_s):
    assert bucket_s(EDGE_S - age_s, EDGE_S - age_s + span_s, 360, EDGE_S) == expected_s
