import numpy as np
import pytest

from common.errors import InputError
from fusion_server.detectors.crowd import sample as sampling
from fusion_server.detectors.crowd.model import restore
from fusion_server.detectors.crowd.sample import sample_footage
from fusion_server.detectors.interfaces import TooLittleFootageError, TrainingTake
from tests.support.grid_scene import (
    WALK,
    events,
    fused,
    noise,
    scores,
    take,
    trained,
    walkers,
    with_block,
)


def bolt(cells, start_s, seconds=4, heading=0.0, **options):
    return with_block(cells, start_s, seconds, 3 * WALK * np.exp(1j * heading), **options)


def with_trains(cells, every_s, seconds=5):
    for n, start_s in enumerate(range(40, len(cells) // 10 - seconds, every_s)):
        cells = with_block(cells, start_s, seconds, 5 * WALK, (1, 4), (0, 12), seed=n + len(cells))
    return cells


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_under_ten_seconds_is_too_little_and_ten_is_enough(preset):
    with pytest.raises(TooLittleFootageError, match=r"10 s of footage.*8\.0 s"):
        trained(fused(a=walkers(4, 0)), fused(a=walkers(4, 1)), preset=preset)
    with pytest.raises(TooLittleFootageError):
        trained([], views="a", preset=preset)
    assert trained(fused(a=walkers(9.9, 0)), preset=preset).summary.frames == 99


def test_an_empty_scene_is_too_little():
    with pytest.raises(TooLittleFootageError, match="nothing moves"):
        trained(fused(a=walkers(60, 0, people=0)))


@pytest.mark.parametrize("mu", [(1,), (1, -1), (0, 0)])
def test_weights_that_do_not_fit_the_views_are_refused(mu):
    with pytest.raises(InputError, match=r"one weight for each view \(a, b\)"):
        trained(fused(a=walkers(20, 0), b=walkers(20, 1)), mu=mu)


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("settings", [{"nu": 1}, {"nu": 1e-6}, {"sigma": 0.01}, {"mu": (1, 0)}])
def test_extreme_settings_give_finite_scores(preset, settings):
    frames = fused(a=walkers(15, 0), b=walkers(15, 1))
    assert np.isfinite(scores(trained(frames, preset=preset, **settings), frames)).all()


def test_the_summary_says_what_the_footage_vouches_for():
    frames = fused(a=walkers(120, 0))
    summary = trained(frames).summary
    assert (summary.frames, summary.seconds) == (1200, pytest.approx(120))
    assert summary.vouched_events_per_day == pytest.approx(720)
    assert trained(frames, false_events_per_day=1000).summary.vouched_events_per_day == 1000


def test_very_uniform_footage_gives_no_hair_trigger():
    steady = np.zeros((600, 96), np.complex64) + WALK * (np.arange(96) // 12 == 4)
    assert events(trained(fused(a=steady)), fused(a=steady * 1.15)) == []


def test_a_mostly_empty_scene_learns_from_its_few_walkers():
    cells = np.vstack(
        [walkers(30, 0, people=2), walkers(1200, 0, people=0), walkers(30, 1, people=2)]
    )
    model = trained(fused(a=cells))
    assert events(model, fused(a=walkers(60, 2, people=2))) == []
    assert len(events(model, fused(a=bolt(walkers(20, 3, people=2), 10)))) == 1


def test_the_budget_sets_the_rate_of_false_events():
    def hurried(seed):
        """Two hours in which somebody hurries every twenty seconds, some much more than others."""
        cells, random = walkers(7200, seed, people=3), np.random.default_rng(seed)
        for start in range(50, len(cells) - 50, 200):
            cell, pace = random.integers(24, 72), 1.3 * np.exp(random.exponential(0.2))
            cells[start : start + 10, [cell, cell + 12]] = (
                pace * WALK * np.exp(7j * random.random())
            )
        return fused(a=cells)

    known, new = hurried(0), hurried(1)
    counts = [len(events(trained(known, false_events_per_day=n), new)) for n in (240, 1)]
    assert 8 <= counts[0] <= 30  # 20 are allowed
    assert counts[1] <= 2


@pytest.mark.parametrize("useless", [noise, lambda seconds, seed: walkers(seconds, seed, people=0)])
def test_a_useless_view_gets_little_weight_and_changes_nothing(useless):
    known = {"a": walkers(120, 0), "b": walkers(120, 1)}
    new = {"a": bolt(walkers(60, 2), 30), "b": walkers(60, 3)}
    model = trained(fused(**known, c=useless(120, 4)))
    assert model.machine.mu[2] < 0.05
    (event,) = events(model, fused(**new, c=useless(60, 5)))
    (without,) = events(trained(fused(**known)), fused(**new))
    assert event.raised_s == without.raised_s
    assert event.views == ("a",)


@pytest.mark.parametrize("seconds_of_b", [0, 40])
def test_a_view_may_be_missing_from_most_or_all_of_the_footage(seconds_of_b):
    model = trained(fused(a=walkers(600, 0), b=walkers(seconds_of_b, 1)), views="ab")
    assert model.summary.dropped == ()
    assert events(model, fused(a=walkers(60, 2), b=walkers(60, 3))) == []
    running = with_block(walkers(20, 3), 10, 3, 4 * WALK)
    assert [e.views for e in events(model, fused(a=walkers(20, 2), b=running))] == [("b",)]


def test_incidents_in_the_footage_are_dropped_and_listed_and_blind_nothing():
    cells = bolt(bolt(walkers(1200, 0), 300, 6), 900, 6, heading=3)
    model = trained(take(fused(1.7e9, a=cells), "monday"))
    dropped = [(s.take, s.start_s - 1.7e9, s.end_s - 1.7e9) for s in model.summary.dropped]
    assert dropped == [
        ("monday", pytest.approx(start, abs=1.5), pytest.approx(start + 6, abs=1.5))
        for start in (300, 900)
    ]
    assert len(events(model, fused(a=bolt(walkers(20, 1), 10)))) == 1


def test_the_same_incident_twice_is_still_dropped():
    model = trained(fused(a=bolt(bolt(walkers(1200, 0), 300, 6), 900, 6)))
    assert len(model.summary.dropped) == 2


@pytest.mark.parametrize(("every_s", "people"), [(60, 8), (240, 8), (400, 40)])
def test_a_train_becomes_normal_and_running_beside_it_still_raises(every_s, people):
    model = trained(fused(a=with_trains(walkers(1800, 0, people), every_s)))
    assert model.summary.dropped == ()
    passing = with_trains(walkers(60, 1, people), 100)
    assert events(model, fused(a=passing)) == []
    (event,) = events(model, fused(a=bolt(passing, 41, 3, rows=(5, 7), columns=(4, 6))))
    assert event.causes[0].region[1] >= 0.5


def test_three_alike_short_takes_are_learned_however_long_the_rest():
    alike = [take(fused(a=bolt(walkers(8, n), 2, seed=n))) for n in range(3)]
    model = trained(take(fused(a=walkers(1200, 9)), weight=20), *alike)
    assert model.summary.dropped == ()
    assert events(model, fused(a=bolt(walkers(20, 5), 10, seed=5))) == []


@pytest.mark.parametrize("seconds", [12, 30, 600])
def test_an_event_marked_false_raises_no_more_while_others_still_do(seconds):
    known, marked = fused(a=walkers(seconds, 0)), fused(a=bolt(walkers(14, 1), 4))
    assert len(events(trained(known), marked)) == 1
    model = trained(known, take(marked, confirmed_normal=True))
    assert events(model, marked) == []
    assert events(model, fused(a=bolt(walkers(14, 2), 4, seed=2))) == []
    for other in (
        bolt(walkers(14, 2), 4, rows=(5, 7), columns=(7, 10)),
        bolt(walkers(14, 2), 4, heading=np.pi),
        with_block(walkers(14, 2), 4, 4, 9 * WALK),
    ):
        assert len(events(model, fused(a=other))) == 1


def test_a_marked_event_that_fills_the_picture_hides_no_smaller_one_and_survives_saving():
    marked = fused(a=bolt(walkers(14, 1), 4, rows=(0, 8), columns=(0, 12)))
    model = trained(fused(a=walkers(30, 0)), take(marked, confirmed_normal=True))
    model = restore(model.recipes, model.summary, *model.parts())
    assert events(model, marked) == []
    assert len(events(model, fused(a=bolt(walkers(14, 2), 4)))) == 1


def test_a_takes_weight_counts_as_more_of_it():
    slow, brisk = fused(a=walkers(200, 0)), fused(a=walkers(30, 1, pace=1.7 * WALK))
    light, heavy = (trained(take(slow, weight=weight), brisk) for weight in (1, 100))
    assert np.median(heavy.baseline.log_speeds - light.baseline.log_speeds) < -0.1


def test_long_footage_is_read_once_into_a_bounded_unbiased_sample(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_DESCRIPTORS", 15_000)
    cells = bolt(np.vstack([walkers(2000, 0), walkers(4000, 0, people=0)]), 5000)
    once = iter(fused(a=cells))
    kept, totals = sample_footage([TrainingTake("day", lambda: once)], ["a"])
    assert (totals.frames, len(kept)) == (60_000, 15_000)
    assert totals.moving_seconds == pytest.approx(2004, abs=1)
    busy = kept.take_times_s < 2000
    assert kept.steps_s[busy] @ kept.weights[busy] == pytest.approx(2000, rel=0.15)
    assert kept.steps_s @ kept.weights == pytest.approx(6000, rel=0.35)
    assert list(kept.weights[np.abs(kept.take_times_s - 5002) < 0.01]) == [1]


def test_the_models_size_does_not_grow_with_the_footage():
    short, long = (trained(fused(a=walkers(seconds, 0))) for seconds in (60, 2400))
    assert len(long.machine.alpha) < 2 * len(short.machine.alpha) < 400
