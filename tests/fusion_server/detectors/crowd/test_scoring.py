import itertools
from dataclasses import replace

import numpy as np
import pytest

from common.features.recipe import Recipe
from fusion_server.detectors.crowd.default import DefaultModel
from fusion_server.detectors.crowd.model import restore
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.domain.frames import FusedFrame
from tests.support.grid_scene import WALK, events, fused, scores, trained, walkers, with_block

SUBSETS = ["".join(views) for n in (1, 2, 3) for views in itertools.combinations("abc", n)]


def calm(seconds, seed, views="abc", **options):
    return {view: walkers(seconds, seed + ord(view), **options) for view in views}


def with_runner(cells, start_s=10):
    return with_block(cells, start_s, 2, 3 * WALK, rows=(4, 6), columns=(8, 9))


@pytest.fixture(scope="module")
def model():
    return trained(fused(**calm(120, 0)))


@pytest.fixture(scope="module", params=[{}, {"scorer": "ocnm"}, {"preset": "paper"}], ids=str)
def any_model(request):
    return trained(fused(**calm(40, 0)), **request.param)


@pytest.mark.parametrize("views", SUBSETS)
def test_calm_raises_nothing_with_any_views_missing(model, views):
    assert events(model, fused(**calm(120, 100, views))) == []


@pytest.mark.parametrize("views", SUBSETS)
def test_a_runner_whom_one_camera_sees_raises_with_any_others_missing(model, views):
    seen = calm(20, 100, views)
    seen[views[0]] = with_runner(seen[views[0]])
    (event,) = events(model, fused(**seen))
    assert 10 <= event.start_s <= event.raised_s <= 10.7
    (cause,) = event.causes
    assert (cause.view, cause.reason) == (views[0], "speed")
    assert cause.region == pytest.approx((8 / 12, 4 / 8, 9 / 12, 6 / 8))


def test_a_view_that_leaves_and_returns_never_lifts_the_score(model):
    frames = fused(**calm(60, 100))
    flapping = [
        FusedFrame(frame.time_s, {v: d for v, d in frame.views.items() if v != "b" or n // 25 % 2})
        for n, frame in enumerate(frames)
    ]
    assert scores(model, flapping).max() <= scores(model, frames).max() + 0.05


@pytest.mark.parametrize("quieter", [{"people": 0}, {"people": 1}, {"pace": WALK / 3}])
def test_an_empty_or_quieter_scene_is_calm(model, quieter):
    assert scores(model, fused(**calm(30, 100, **quieter))).max() < 0.5


def test_the_first_walker_in_an_unvisited_part_is_calm(model):
    assert events(model, fused(**calm(60, 100, rows=(0, 8)))) == []


def test_a_crowd_surging_at_walking_pace_raises_by_direction(model):
    seen = calm(20, 100)
    seen["b"] = with_block(seen["b"], 0, 20, -0.85 * WALK, rows=(3, 6), columns=(0, 12))
    (event,) = events(model, fused(**seen))
    assert (event.causes[0].view, event.causes[0].reason) == ("b", "direction")


def test_a_small_lasting_excess_raises_and_a_brief_large_one_does_not(model):
    quiet = walkers(20, 0, people=0)
    levels = {}
    for pace in np.arange(1.4, 2.6, 0.05):
        frames = fused(a=with_block(quiet, 5, 10, pace * WALK, rows=(4, 5), columns=(4, 7)))
        levels[pace] = scores(model, frames)[53:58].mean(), bool(events(model, frames))
    assert any(raised for at_first, raised in levels.values() if at_first < 0.9)
    assert events(model, fused(a=with_block(quiet, 5, 0.1, 10 * WALK))) == []


def test_the_score_grows_with_speed_and_is_soon_back_down(model):
    runs = [scores(model, fused(a=with_block(walkers(20, 5), 5, 5, k * WALK))) for k in (2, 4, 8)]
    assert runs[0].max() < runs[1].max() < runs[2].max()
    assert runs[2][110:].max() < 0.8


def test_the_support_vectors_decide(model):
    """A runner's features, made a support vector, make that runner normal."""
    running = fused(a=with_block(walkers(10, 0, people=0), 2, 4, 3 * WALK, (4, 6), (8, 9)))
    support = np.zeros((2, *model.machine.support.shape[1:]), np.float32)
    support[1, 0, [4 * 12 + 8, 5 * 12 + 8]] = np.log(3 / 1.25)
    machine = OneClassModel(support, np.full(2, 0.5), model.machine.mu, 0.5, model.machine.groups)
    assert isinstance(model, DefaultModel)
    assert len(events(model, running)) == 1
    assert events(replace(model, machine=machine), running) == []


@pytest.mark.parametrize("later_s", [12.0, 30.0], ids=["cut", "gap"])
def test_the_past_is_forgotten_after_a_cut_or_a_gap(model, later_s):
    before = fused(a=with_runner(walkers(12, 1)))
    after = fused(later_s, a=walkers(5, 2))
    if later_s > 12:
        after[0] = FusedFrame(later_s, {"a": replace(after[0].views["a"], after_cut=False)})
    assert scores(model, before + after)[len(before) :] == pytest.approx(scores(model, after))


def test_a_slow_cameras_repeated_descriptor_is_not_its_own_confirmation(model):
    frames = fused(a=walkers(10, 1), b=with_block(walkers(10, 2), 5, 0.1, 10 * WALK))
    slow = [
        FusedFrame(frame.time_s, {**frame.views, "b": frames[n - n % 5].views["b"]})
        for n, frame in enumerate(frames)
    ]
    assert events(model, slow) == []


def test_batching_never_changes_a_score(any_model):
    seen = calm(15, 100)
    frames = fused(**{**seen, "a": with_runner(seen["a"])})
    scorer = any_model.scorer()
    assert [scorer.score([frame])[0] for frame in frames] == any_model.scorer().score(frames)


def test_a_frame_with_no_known_view_is_not_judged(any_model):
    frames = [FusedFrame(0.0, {}), *fused(1.0, other=walkers(0.1, 0))]
    assert any_model.scorer().score(frames) == [None, None]
    assert any_model.scorer().score([]) == []


def test_a_restored_model_scores_the_same_under_new_names(any_model):
    renamed = restore(dict.fromkeys("xyz", Recipe()), any_model.summary, *any_model.parts())
    seen = calm(5, 100)
    under_new_names = fused(**dict(zip("xyz", seen.values(), strict=True)))
    assert list(scores(renamed, under_new_names)) == list(scores(any_model, fused(**seen)))


@pytest.mark.parametrize(
    "damage",
    [
        lambda array: array[:-1],
        lambda array: array[..., None],
        lambda array: array.astype(np.int8),
        lambda array: np.full(array.shape, np.nan, np.result_type(array, np.float32)),
        lambda array: np.full(array.shape, 1e30, np.result_type(array, np.float32)),
    ],
)
def test_every_damaged_array_is_refused(any_model, damage):
    meta, arrays = any_model.parts()
    for name, array in arrays.items():
        with pytest.raises(ValueError, match="expected"):
            restore(any_model.recipes, any_model.summary, meta, {**arrays, name: damage(array)})


def test_the_neighbour_machine_finds_a_runner_too():
    model = trained(fused(**calm(120, 0)), scorer="ocnm")
    seen = calm(60, 100)
    (event,) = events(model, fused(**{**seen, "c": with_runner(seen["c"])}))
    assert event.views == ("c",)


def test_the_paper_preset_has_a_threshold_for_each_subset():
    model = trained(fused(**calm(120, 0)), preset="paper")
    for views in SUBSETS:
        assert 0.7 < np.quantile(scores(model, fused(**calm(60, 100, views))), 0.99) < 1.05
