"""The figures of docs/reference/measurements.md may not fall back."""

import pytest

import viewfuse
from tests.support.grid_scene import events, trained
from tests.support.trials import hurried, model_of, pets_surge, take_of, under_nuisance


@pytest.mark.parametrize(
    ("name", "auc", "found", "delay_s"),
    [
        ("umn-1", 0.99, 2, 1.0),
        ("umn-2", 0.982, 6, 1.0),
        ("ucsd-ped2", 0.934, 10, 1.5),
        ("pets-12-34", 0.985, 1, 1.0),
        ("epfl-terrace", 0.99, 1, 1.0),
        ("epfl-campus", 0.97, 1, 1.0),
        ("up-fall", 0.853, 13, 1.5),
        ("ut-interaction-1", 0.69, 19, 2.5),
    ],
)
def test_the_default_finds_the_events_and_raises_no_false_one(footage, name, auc, found, delay_s):
    evaluation = viewfuse.evaluate(footage / name, detector="crowd")
    result = evaluation.fusion
    assert result.false_events == 0
    assert result.found >= found
    assert result.median_delay_s <= delay_s
    assert result.auc >= auc
    assert all(result.auc >= alone.auc - 0.01 for alone in evaluation.alone.values())


def test_far_fights_at_walking_pace_are_scuffles_and_browsing_is_none(footage):
    def takes(*names):
        folder = footage / "caviar/excerpts"
        return [take_of(path) for name in names for path in sorted(folder.glob(f"{name}*"))]

    model = trained(*takes("Meet", "Split", "Walk"))
    raised = [event for frames in takes("Fight") for event in events(model, frames)]
    assert len(raised) >= 2
    assert {event.causes[0].reason for event in raised} == {"scuffle"}
    assert not any(events(model, frames) for frames in takes("Browse1", "Browse4"))


def test_a_gust_in_a_tree_raises_nothing(footage):
    (gusty,) = (footage / "cdnet-tree/test").iterdir()
    assert events(model_of(footage / "cdnet-tree"), take_of(gusty)) == []


def test_a_crowd_that_walks_one_way_raises_by_direction(footage):
    result = pets_surge(footage)
    assert result.auc >= 0.97
    assert (result.false_events, result.reasons) == (0, {"direction"})


def test_a_view_of_pure_noise_does_not_drag_a_scene_down(footage):
    plain, noisy = (hurried(footage, "epfl-campus", noise_view=added) for added in (False, True))
    assert noisy.auc >= plain.auc - 0.01
    assert (noisy.found, noisy.false_events) == (True, 0)


@pytest.mark.parametrize("arrangement", [{"swapped": True}, {"speed": 2}], ids=str)
def test_the_default_holds_on_another_arrangement(footage, arrangement):
    result = hurried(footage, "pets-12-34", **arrangement)
    assert (result.found, result.false_events) == (True, 0)


@pytest.mark.parametrize(
    "nuisance",
    [
        "lights step 60%",
        "exposure hunts",
        "dusk to 20%",
        "infrared switch",
        "infrared switch, tones inverted",
        "shake 0.3%",
        "shake 2.5%",
        "pole sways",
        "sensor noise 35",
        "keyframe pulse, starved",
        "frames repeated, with noise",
        "30% dropped and filled",
        "stalls of 0.7 s",
        "240 pixels wide",
        "squeezed to 352×288",
        "5 frames a second",
        "large clock",
        "heavy rain",
        "a moth at the lens",
        "headlights sweep",
    ],
)
def test_a_nuisance_raises_nothing_and_hides_no_running(footage, tmp_path, nuisance):
    assert under_nuisance(footage, "umn-1", nuisance, tmp_path) == (0, True)
