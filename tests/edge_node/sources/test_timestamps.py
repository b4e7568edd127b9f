import numpy as np
import pytest

from edge_node.sources.timestamps import TimestampSmoother

TRUE_S = 1000 + np.arange(1500) / 25


def arriving(true_s, jitter_s):
    """In order, as over TCP."""
    return np.maximum.accumulate(
        true_s + np.random.default_rng(1).uniform(0, jitter_s, len(true_s))
    )


def placed(stamps_s, arrivals_s):
    timeline = TimestampSmoother()
    pairs = [timeline.place(*frame) for frame in zip(stamps_s, arrivals_s, strict=True)]
    return np.array([time_s for time_s, _ in pairs]), np.array([cut for _, cut in pairs])


def speed_errors(times_s, cuts, true_s):
    """How much too fast each step that is not a cut makes movement seem."""
    return (np.diff(true_s) / np.maximum(np.diff(times_s), 1e-9))[~cuts[1:]]


def test_jitter_of_100_ms_leaves_times_steady():
    times_s, cuts = placed(TRUE_S - 777.7, arriving(TRUE_S, 0.1))
    assert np.abs(times_s - TRUE_S)[250:].max() < 0.015
    assert speed_errors(times_s, cuts, TRUE_S) == pytest.approx(1, abs=0.04)
    assert cuts.sum() <= 5


def test_a_burst_of_old_frames_at_the_start_never_looks_like_fast_movement():
    times_s, cuts = placed(TRUE_S, np.maximum(TRUE_S, TRUE_S[75] + np.arange(1500) * 1e-4))
    assert speed_errors(times_s, cuts, TRUE_S) == pytest.approx(1, abs=0.02)
    assert np.abs(times_s - TRUE_S)[80:].max() < 0.05


def test_frames_held_up_for_two_seconds_keep_their_times():
    arrivals_s = TRUE_S.copy()
    arrivals_s[500:550] = TRUE_S[550]
    times_s, cuts = placed(TRUE_S, arrivals_s)
    assert times_s == pytest.approx(TRUE_S, abs=1e-6)
    assert not cuts[1:].any()


@pytest.mark.parametrize("jump_s", [3600, 0.5, -0.5, -3600, -(2**32) / 90_000])
def test_a_jump_or_wrap_of_the_stamps_costs_one_cut(jump_s):
    stamps_s = TRUE_S + np.where(np.arange(1500) >= 700, jump_s, 0)
    times_s, cuts = placed(stamps_s, TRUE_S + 0.002)
    assert np.abs(times_s - TRUE_S).max() < 0.003
    assert np.flatnonzero(cuts).tolist() == [0, 700]


@pytest.mark.parametrize(
    "stamps_s",
    [
        [None] * 1500,
        [0.0] * 1500,
        [None if number % 2 else time_s for number, time_s in enumerate(TRUE_S)],
        TRUE_S / 2,
        TRUE_S * 2,
        np.random.default_rng(2).uniform(0, 1e4, 1500),
    ],
    ids=["missing", "stuck", "patchy", "slow", "fast", "random"],
)
def test_useless_stamps_give_way_to_the_arrivals(stamps_s):
    times_s, cuts = placed(stamps_s, arriving(TRUE_S, 0.03))
    assert np.abs(times_s - TRUE_S)[350:].max() < 0.03
    assert not cuts[350:].any()
    assert speed_errors(times_s[60:], cuts[60:], TRUE_S[60:]) == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("stamped", ["counting", "missing"])
def test_a_rate_that_halves_doubles_no_speed_for_long(stamped):
    true_s = np.append(TRUE_S[:500], TRUE_S[500] + np.arange(1000) / 12.5)
    stamps_s = TRUE_S if stamped == "counting" else [None] * 1500
    times_s, cuts = placed(stamps_s, arriving(true_s, 0.005))
    assert np.count_nonzero(speed_errors(times_s, cuts, true_s) > 1.2) <= 2
    # Counting timestamps look like a slow link until they are 5 s behind.
    known = 650 if stamped == "counting" else 520
    assert not cuts[known:].any()
    assert np.abs(times_s - true_s)[known:].max() < 0.02


@pytest.mark.parametrize("fps", [8, 12.5, 20, 22])
@pytest.mark.parametrize("jitter_s", [0.005, 0.06])
def test_counting_stamps_are_followed_to_a_lower_rate_and_back(fps, jitter_s):
    steps_s = np.repeat([1 / 25, 1 / fps, 1 / 25], [500, round(60 * fps), 1500])
    true_s = 1000 + np.cumsum(steps_s)
    times_s, cuts = placed(np.arange(len(true_s)) / 25, arriving(true_s, jitter_s))
    assert np.count_nonzero(speed_errors(times_s, cuts, true_s) > 1.2) <= 2 * fps
    for span in (slice(-1500 - round(20 * fps), -1500), slice(-500, None)):
        assert cuts[span].mean() < 0.05
        assert np.abs(times_s - true_s)[span].max() < 0.1


def test_a_cameras_drifting_crystal_builds_up_no_delay():
    true_s = np.arange(60_000) / 10
    times_s, cuts = placed(true_s * (1 - 3e-4), true_s)
    assert np.abs(times_s - true_s).max() < 0.01
    assert not cuts[1:].any()


def stalling(true_s, every_s, stall_s, spacing_s):
    """Arrivals over a link that stops again and again, and then catches up."""
    arrivals_s = np.maximum(true_s, true_s // every_s * every_s + stall_s)
    for number in range(1, len(true_s)):
        arrivals_s[number] = max(arrivals_s[number], arrivals_s[number - 1] + spacing_s)
    return arrivals_s


@pytest.mark.parametrize("stamped", [False, True], ids=["unstamped", "stamped-by-a-relay"])
@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize(
    "link",
    [(2, 0.5, 0.0125), (0.5, 0.49, 0.001), (1, 0.99, 0.002), (10, 2, 0.01), (5, 1, 0.02)],
    ids=str,
)
def test_frames_that_arrive_in_bursts_never_look_like_fast_movement(link, fps, stamped):
    true_s = 1003 + np.arange(60 * fps) / fps
    arrivals_s = stalling(true_s, *link)
    times_s, cuts = placed(arrivals_s if stamped else [None] * len(true_s), arrivals_s)
    errors = speed_errors(times_s, cuts, true_s)
    assert np.count_nonzero(errors > 1.25) <= 2
    assert np.mean(np.abs(errors - 1) < 0.12) > 0.9
    assert cuts.mean() < 0.1


def test_unstamped_frames_that_are_lost_leave_a_cut():
    true_s = TRUE_S[np.arange(1500) % 100 < 88]
    times_s, cuts = placed([None] * len(true_s), arriving(true_s, 0.005))
    assert speed_errors(times_s, cuts, true_s) == pytest.approx(1, abs=0.12)
    assert cuts.mean() < 0.15


def held_up(true_s, seed, longest_s):
    """Arrivals with stalls, spells of delay and spells of duty cycling, all at random."""
    dice, arrivals_s, start_s = np.random.default_rng(seed), true_s.copy(), true_s[0] + 5
    while start_s < true_s[-1]:
        kind, late_s = dice.integers(3), dice.uniform(0.1, longest_s)
        length_s = dice.uniform(1, 20) if kind else late_s
        spell = (start_s <= true_s) & (true_s < start_s + length_s)
        cycled_s = start_s + ((true_s - start_s) // late_s + 1) * late_s
        arrivals_s[spell] = (true_s + late_s if kind == 1 else cycled_s)[spell]
        start_s += length_s + late_s + dice.uniform(0.2, 4)
    return np.maximum.accumulate(arrivals_s + dice.uniform(0, 0.02, len(true_s)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("fps", "longest_s"), [(10, 1), (10, 5), (25, 5), (10, 40)])
def test_stalls_and_delays_change_no_speed_and_cut_nothing(seed, fps, longest_s):
    true_s = 1000 + np.arange(300 * fps) / fps
    times_s, cuts = placed(true_s - 777.7, held_up(true_s, seed, longest_s))
    assert speed_errors(times_s, cuts, true_s) == pytest.approx(1, abs=0.011)
    if longest_s <= 5:
        assert not cuts[1:].any()
        assert np.abs(times_s - true_s).max() < 0.05


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("slow_for_s", [4, 40])
def test_a_link_that_falls_behind_and_catches_up_never_looks_like_fast_movement(seed, slow_for_s):
    dice, true_s = np.random.default_rng(seed), 1000 + np.arange(3000) / 10
    arrivals_s = true_s.copy()
    for number in range(1, len(true_s)):
        last_s = arrivals_s[number - 1]
        is_slow = last_s % (4 * slow_for_s) > 3 * slow_for_s
        takes_s = (0.2 if is_slow else 0.05) * dice.uniform(1 - seed / 4, 1 + seed / 4)
        arrivals_s[number] = max(true_s[number], last_s + takes_s)
    times_s, cuts = placed(true_s, arrivals_s)
    errors = speed_errors(times_s, cuts, true_s)
    assert errors.max() < 1.12
    # The link is slow for a quarter of the time, and speeds are unknown until it recovers.
    assert cuts.mean() < 0.3
    if slow_for_s == 4:
        assert errors == pytest.approx(1, abs=0.011)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("median_s", "spread"), [(0.01, 2), (0.02, 1.5), (0.04, 1)])
def test_a_starved_machine_never_makes_movement_look_fast(seed, median_s, spread):
    dice, true_s = np.random.default_rng(seed), 1000 + np.arange(2000) / 10
    takes_s = median_s * np.repeat(dice.lognormal(0, 0.7, 50), 40) * dice.lognormal(0, spread, 2000)
    arrivals_s = true_s.copy()
    for number in range(1, len(true_s)):
        arrivals_s[number] = max(true_s[number], arrivals_s[number - 1]) + takes_s[number]
    times_s, cuts = placed(true_s, arrivals_s)
    errors = speed_errors(times_s, cuts, true_s)
    assert errors.max() < 1.011
    # Falling over 5 s behind at an even pace cannot be told from a camera that lowers its rate.
    assert np.mean(errors < 0.989) < 0.05
    assert cuts.mean() < 0.5
