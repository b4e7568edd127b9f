from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import viewfuse
from common.config.training import TrainingSettings
from common.errors import InputError
from common.features import trajectories as layout
from fusion_server.detectors.behaviour import sample
from fusion_server.detectors.behaviour.model import restore
from fusion_server.detectors.behaviour.training import train
from fusion_server.detectors.interfaces import TooLittleFootageError, TrainingTake
from fusion_server.domain.frames import FusedFrame
from fusion_server.models.model_file import load_model, members, save_model, with_recipes
from fusion_server.scoring.align import fuse
from fusion_server.scoring.pipeline import ScoringPipeline
from tests.support.boxes import RECIPE, described, fighters, runner, stander, track, walkers

BENCH, ELSEWHERE = (100, 100), (480, 360)


def frames(rows, seconds=0):
    return list(fuse({"a": described(rows, seconds)}, 15))


def take(rows, seconds=0, name="take", **options):
    fused = frames(rows, seconds)
    return TrainingTake(name, lambda: fused, **options)


def trained(*takes, views="a", **settings):
    return train(takes, dict.fromkeys(views, RECIPE), TrainingSettings(**settings))


@cache
def normal():
    return take(walkers(120))


@cache
def model():
    return trained(normal())


def events(model, fused):
    watch = ScoringPipeline([model])
    return [e for step in watch.add(fused) for e in step.events if e.closed] + watch.finish()


def scores(model, fused):
    return [frame_score and frame_score.score for frame_score in model.scorer().score(fused)]


def test_other_walkers_raise_nothing():
    assert not events(model(), frames(walkers(120, seed=1)))


@pytest.mark.parametrize(
    ("incident", "reasons", "latest_s", "place"),
    [
        (runner(10), {"speed"}, 11.5, None),
        (fighters(10), {"interaction", "acceleration"}, 12.5, (300, 240)),
        (stander(10, 15, ELSEWHERE), {"dwell"}, 20, ELSEWHERE),
    ],
    ids=["runner", "fight", "loiterer"],
)
def test_an_incident_raises_one_event_with_its_cause(incident, reasons, latest_s, place):
    (event,) = events(model(), frames(walkers(40, seed=1) + incident))

    assert 10 < event.raised_s < latest_s
    (cause,) = event.causes
    assert cause.reason in reasons
    assert bool(cause.paths) == (cause.reason != "dwell")
    if place:
        x, y = place / model().views["a"].vocabulary.baseline.extent
        assert cause.region[0] < x < cause.region[2]
        assert cause.region[1] < y < cause.region[3]


def test_beside_the_crowd_detector_it_finds_fights_and_loiterers_and_leaves_speed():
    settings = TrainingSettings().shared_among(["crowd", "behaviour"])
    beside = train([normal()], {"a": RECIPE}, settings)
    rows = walkers(70, seed=1) + runner(5) + fighters(20) + stander(45, 20, ELSEWHERE)
    fight, loiterer = events(beside, frames(rows))
    assert 20 < fight.raised_s < 24
    assert loiterer.causes[0].reason == "dwell"


def test_a_fight_is_not_taken_for_a_trackers_errors_however_wild():
    random, rows = np.random.default_rng(0), []
    for identity, x in [(920, 280), (921, 320)]:
        rows += track(identity, 10, 6, lambda _, x=x: random.normal((x, 240), 14))
    (event,) = events(model(), frames(walkers(30, seed=1) + rows))
    assert 10 < event.raised_s < 14


@pytest.mark.parametrize("stride", [2, 3])
def test_a_tracker_that_skips_frames_still_shows_a_runner_and_a_loiterer(stride):
    rows = walkers(50, seed=1) + runner(5) + stander(25, 15, ELSEWHERE)
    found = events(model(), frames([row for row in rows if (row[0] + 1) % stride == 0]))
    assert [event.causes[0].reason for event in found] == ["speed", "dwell"]


def test_a_loiterer_whose_box_flickers_raises_one_event():
    rows = [row for row in stander(10, 20, ELSEWHERE) if row[0] % 4 != 2]
    (event,) = events(model(), frames(walkers(40, seed=1) + rows))
    assert event.raised_s < 20


def test_a_bag_that_is_put_down_is_called_abandoned():
    owner = track(800, 0, 9, lambda t: (20 + 60 * t, 240))
    bag = track(801, 4, 15, lambda t: (260, 270), size=(20, 15))
    (event,) = events(model(), frames(owner + bag))
    assert event.causes[0].reason == "abandonment"


def test_staying_is_normal_only_where_training_saw_it():
    sitters = [row for at in range(4) for row in stander(5 + 40 * at, 25, BENCH, 910 + at)]
    benches = trained(take(walkers(160) + sitters))

    assert not events(benches, frames(walkers(40, seed=1) + stander(5, 25, BENCH)))
    assert events(benches, frames(walkers(40, seed=1) + stander(5, 25, ELSEWHERE)))


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_nobody_at_all_scores_zero(preset):
    assert set(scores(trained(normal(), preset=preset), frames([], 10))) == {0}


def test_the_paper_preset_has_178_words_and_they_tell_a_new_kind_of_path():
    paper = trained(normal(), preset="paper")
    assert np.count_nonzero(paper.views["a"].vocabulary.weights) == 178
    down = [r for at in range(5) for r in track(at, 0, 7, lambda t, x=at: (99 * x, 30 + 60 * t))]
    assert events(paper, frames(down))[0].causes[0].reason in ("trajectory", "interaction")


def test_scores_depend_neither_on_batching_nor_on_the_future():
    fused = frames(walkers(20, seed=1) + fighters(8))
    scorer = model().scorer()
    singly = [scorer.score([frame])[0].score for frame in fused]
    assert singly == pytest.approx(scores(model(), fused), rel=1e-6, abs=1e-9)


def test_a_slow_cameras_descriptor_counts_once():
    fused = frames(walkers(20, seed=1) + runner(8))
    doubled = [FusedFrame(f.time_s + late_s, f.views) for f in fused for late_s in (0, 0.05)]
    assert scores(model(), doubled)[::2] == pytest.approx(scores(model(), fused))


def test_nothing_carries_over_a_cut():
    after = [
        FusedFrame(f.time_s + 3, {"a": replace(d, time_s=d.time_s + 3)})
        for f in frames([], 2)
        for d in f.views.values()
    ]
    found = scores(model(), frames(runner(0)) + after)
    assert found[-len(after) - 1] > 1
    assert set(found[-len(after) :]) == {0}


def test_descriptors_without_tables_are_not_judged():
    bare = [replace(descriptor, tables=None) for descriptor in described(walkers(8))]
    assert set(scores(model(), list(fuse({"a": bare}, 15)))) == {None}


def test_one_abnormal_view_is_enough_and_missing_views_do_no_harm():
    streams = {"a": described(walkers(60)), "b": described(walkers(40, seed=2))}
    both = trained(TrainingTake("take", lambda: fuse(streams, 15)), views="abc")
    assert any("View c is not scored" in note for note in both.summary.notes)

    seen = {
        "a": described(walkers(10, seed=1)),
        "b": described(runner(5), 20),
        "x": described([], 9),
    }
    (event,) = events(both, list(fuse(seen, 15)))
    assert event.views == ("b",)


@pytest.mark.parametrize(
    "footage", [take(walkers(8)), take([], 60), take(track(1, 0, 60, lambda t: BENCH))]
)
def test_too_little_footage_is_refused(footage):
    with pytest.raises(TooLittleFootageError, match="Give more footage"):
        trained(footage)


@pytest.mark.parametrize("confirmed", [False, True])
def test_one_person_on_one_straight_line_is_enough_to_learn_from(confirmed):
    alone = take(track(1, 0, 10, lambda t: (60 * t, 240)), confirmed_normal=confirmed)
    lone = trained(alone)
    assert not events(lone, alone.frames())
    assert events(lone, frames(runner(0)))


def test_an_incident_in_long_training_footage_is_left_out_and_named():
    spoiled = trained(take(walkers(600) + runner(300), name="monday"))
    (stretch,) = spoiled.summary.dropped
    assert (stretch.take, stretch.start_s) == ("monday", pytest.approx(299, abs=2))
    assert events(spoiled, frames(runner(0)))


def test_what_people_confirm_raises_no_more_and_other_incidents_still_do():
    jogger = take(walkers(12, seed=3) + runner(5), confirmed_normal=True)
    taught = trained(normal(), jogger)
    assert not events(taught, jogger.frames())
    assert events(taught, frames(fighters(0)))
    assert events(taught, frames(stander(0, 15, ELSEWHERE)))


def test_a_takes_weight_decides_how_much_it_shapes_the_baseline():
    runs = [row for at in range(8) for row in runner(4 * at, 900 + at)]

    def usual_speed(weight):
        learned = trained(take(runs, weight=weight), normal(), take(runs, weight=weight))
        return np.median(learned.views["a"].vocabulary.baseline.amounts[:, 0])

    assert usual_speed(1) > 2 * usual_speed(0.001)


def test_the_record_is_bounded_and_keeps_the_rare_moment(monkeypatch):
    monkeypatch.setattr(sample, "MAX_REPORTS", 1000)
    takes = [normal()] * 30 + [take(runner(0), name="rare")] + [normal()] * 30

    kept = sample.sample_view(takes, "a")

    assert len(kept.reports) <= 1000 + 6 * 5 * 100
    assert "rare" in {take.name for take in kept.takes}
    assert kept.weights.sum() / layout.REPORTS_HZ == pytest.approx(60 * 120, rel=0.5)


def as_video(fused):
    tables = {layout.TRAJECTORIES: np.empty((0, 250), np.float16)}
    return [FusedFrame(f.time_s, {"a": replace(f.views["a"], tables=tables)}) for f in fused]


def test_tracks_and_video_do_not_mix():
    video = as_video(frames([], 2))
    with pytest.raises(InputError, match="trained on tracks, so it cannot score video"):
        model().scorer().score(video)
    with pytest.raises(InputError, match='"take" is a file of tracks and "film" is video'):
        trained(normal(), TrainingTake("film", lambda: video))


def test_a_saved_and_renamed_model_gives_the_same_scores(tmp_path):
    save_model(model(), tmp_path / "m")
    loaded = load_model(tmp_path / "m")
    renamed = with_recipes(loaded, {"b": loaded.recipes["a"]})
    fused = frames(walkers(12, seed=1) + runner(5))
    as_b = [FusedFrame(frame.time_s, {"b": frame.views["a"]}) for frame in fused]
    assert scores(renamed, as_b) == scores(model(), fused)


@pytest.mark.parametrize(
    "damage",
    [lambda a: a * np.nan, lambda a: a[None], lambda a: a.astype(str), lambda a: a + 1e300],
    ids=["not a number", "shape", "type", "huge"],
)
def test_each_damaged_array_is_refused(damage):
    meta, arrays = model().parts()
    for name, array in arrays.items():
        with pytest.raises(ValueError, match="wrong type, shape or range"):
            restore(model().recipes, model().summary, meta, arrays | {name: damage(array)})


def test_beside_the_crowd_detector_cars_before_a_shaking_camera_stay_far_from_an_event(footage):
    road = footage / "cdnet-traffic"
    model = viewfuse.train(road / "train/first.mp4", detector=["crowd", "behaviour"])
    (behaviour,) = (part for part in members(model) if part.detector == "behaviour")
    (scan,) = viewfuse.scan(behaviour, road / "test/rest.mp4")
    assert scan.scores.max() < 0.5
