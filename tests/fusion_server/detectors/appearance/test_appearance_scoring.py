"""The appearance detector on scripted tables, whose answers are known."""

import numpy as np
import pytest

from common.config.training import TrainingSettings
from common.features import appearance as layout
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from fusion_server.detectors.appearance.model import restore
from fusion_server.detectors.appearance.novelty import BANK_SIZE, PatchBank, distances
from fusion_server.detectors.interfaces import TooLittleFootageError, TrainingTake
from fusion_server.detectors.training import train_model
from fusion_server.domain.frames import FusedFrame
from fusion_server.scoring.pipeline import ScoringPipeline
from tests.support.grid_scene import events, scores

HZ = layout.LOOKS_HZ
LOOKS = np.linalg.qr(np.random.default_rng(0).normal(size=(layout.FEATURE_SIZE,) * 2))[0]
# Width and height, in standing heights.
STANDING, LYING = (0.3, 1), (1, 0.25)
NOT_DOWN = {"sitting": (0.45, 0.7), "bending": (0.6, 0.6), "squatting": (0.45, 0.5)}


def figure(shape, x=0.5, size=0.3, moving=0.0, feet=0.8, lying=0.4, person=0.9):
    """Unless `lying` is given, its look says nothing of its posture."""
    width, height = np.multiply(shape, size)
    box = [x - width / 2, feet - height, x + width / 2, feet]
    return {layout.FIGURES: [[*box, person, 0.6, moving, lying]]}


def lasting(seconds, tables):
    return [tables] * round(seconds * HZ)


def changing(seconds, start, end, **options):
    return [figure(s, moving=0.6, **options) for s in np.linspace(start, end, round(seconds * HZ))]


def going_down(seconds=1, shape=LYING, stay_s=5, **options):
    return [
        *lasting(2, figure(STANDING, moving=0.5, **options)),
        *changing(seconds, STANDING, shape, **options),
        *lasting(stay_s, figure(shape, **options)),
    ]


def patches(look, person, seed):
    """Twelve adjacent patches that have one of the `LOOKS`, with some noise."""
    features = LOOKS[look] + np.random.default_rng(seed).normal(0, 0.03, (12, len(LOOKS)))
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    corners = (np.argwhere(np.ones((3, 4))) + np.array([15, 21])) / 32
    rows = np.column_stack([corners, corners + 1 / 32, np.full(12, person), features])
    return {layout.PATCHES: rows}


def bag(bottom=0.8):
    return {layout.THINGS: [[0.55, bottom - 0.08, 0.65, bottom, 0.1, 0.8, 1]]}


def walking_off(thing):
    return [thing | figure(STANDING, x, moving=0.5) for x in (0.45, 0.3, 0.15)]


def leaving(seconds, thing):
    return lasting(2, figure(STANDING, moving=0.5)) + walking_off(thing) + lasting(seconds, thing)


def take(script):
    frames = []
    for number, tables in enumerate(script):
        tables = {n: np.array(t, np.float16) for n, t in {layout.PICTURE: [[1]], **tables}.items()}
        descriptor = Descriptor(number / HZ, np.zeros(1, np.float16), number, False, tables)
        frames.append(FusedFrame(number / HZ, {"a": descriptor}))
    return frames


def trained(*scripts, confirmed=()):
    takes = [
        TrainingTake("take", lambda script=script: take(script), confirmed_normal=is_confirmed)
        for is_confirmed, group in ((False, scripts), (True, confirmed))
        for script in group
    ]
    return train_model("appearance", takes, {"a": Recipe()}, TrainingSettings())


WALKERS = [figure(STANDING, moving=0.5) | patches(n % 3, 0.9, n) for n in range(80 * HZ)]


@pytest.fixture(scope="module")
def model():
    return trained(WALKERS)


@pytest.mark.parametrize("size", [0.04, 0.6], ids=["far", "near"])
@pytest.mark.parametrize("seconds", [0.7, 8], ids=["fall", "slow collapse"])
def test_going_down_raises_soon_and_lasts_until_the_person_is_up(model, seconds, size):
    script = going_down(seconds, stay_s=20, size=size)
    up_s = len(script) / HZ
    script += changing(1, LYING, STANDING, size=size) + lasting(8, figure(STANDING, size=size))
    (event,) = events(model, take(script))
    assert event.causes[0].reason == "person_down"
    assert event.causes[0].region == pytest.approx(figure(LYING, size=size)["figures"][0][:4], 0.01)
    assert event.raised_s < 2 + seconds + (3 if size > layout.FAR_LENGTH else 6)
    assert up_s < event.end_s < up_s + 3


def test_the_event_outlasts_a_helper_and_the_body_joining_the_background(model):
    script = going_down() + lasting(5, figure((1, 1), moving=0.3)) + lasting(2, figure(LYING))
    script += lasting(400, {})
    (event,) = events(model, take(script + changing(1, (0.5, 0.8), STANDING) + lasting(9, {})))
    assert event.end_s == pytest.approx(len(script) / HZ, abs=2)


def after_a_swap(script, old, new):
    """The event that is open at the end, if the models are swapped 5 s before it."""
    pipeline, frames = ScoringPipeline([old]), take(script)
    pipeline.add(frames[: -5 * HZ])
    pipeline.use([new])
    pipeline.add(frames[-5 * HZ :])
    return pipeline.tracker.active


@pytest.mark.parametrize("script", [going_down(stay_s=40), leaving(40, bag())], ids=["down", "bag"])
def test_a_new_model_forgets_nobody_who_is_down_and_no_bag(model, script):
    assert after_a_swap(script, model, trained(lasting(12, {}))).raised_s < 15


def test_a_new_model_that_knows_the_place_ends_the_event(model):
    assert not after_a_swap(going_down(stay_s=40), model, trained(lasting(12, figure(LYING))))


@pytest.mark.parametrize("posture", NOT_DOWN)
def test_other_postures_raise_nothing_even_if_they_look_like_lying(model, posture):
    held = lasting(9, figure(NOT_DOWN[posture], lying=0.9))
    assert not events(model, take(going_down(shape=NOT_DOWN[posture], stay_s=0) + held))


def test_a_fall_towards_the_camera_raises_but_no_walk_towards_it(model):
    def approach(lying):
        steps = [figure((0.4, 1), feet=feet, moving=0.6, lying=lying) for feet in (0.6, 0.75)]
        start = lasting(2, figure(STANDING, feet=0.5, moving=0.5, lying=0))
        return start + steps + lasting(9, figure((0.8, 1), feet=0.75, lying=lying))

    assert not events(model, take(approach(lying=0.1)))
    script = approach(lying=0.8)
    script[2 * HZ : 2 * HZ + 2] = [figure((0.8, 1), feet=0.65, moving=0.6, lying=0.8)]
    up_s = len(script) / HZ
    (event,) = events(model, take(script + lasting(9, figure(STANDING, feet=0.75, lying=0))))
    assert event.causes[0].reason == "person_down"
    assert event.raised_s < 2 + 6
    assert up_s < event.end_s < up_s + 3


def test_a_fall_from_a_chair_raises(model):
    seated = lasting(30, figure((0.52, 0.7), lying=0.1))
    assert events(model, take(seated + lasting(5, figure(LYING, lying=0.9))))


def test_people_who_sit_side_by_side_are_no_lying_body(model):
    row = lasting(9, figure((1, 0.55), lying=0.1))
    assert not events(model, take(going_down(stay_s=0)[: 2 * HZ] + row))


def test_scraps_of_shadow_beside_a_figure_do_not_hide_its_fall(model):
    scraps = [
        [*box, 0.1, 0.6, 0.5, 0] for box in ([0.5, 0.86, 0.58, 0.88], [0.45, 0.85, 0.47, 0.9])
    ]
    script = [{layout.FIGURES: each[layout.FIGURES] + scraps} for each in going_down(feet=0.84)]
    assert events(model, take(script))


def test_passing_a_sleeper_raises_nothing(model):
    sleeper = figure(LYING)[layout.FIGURES]
    walker = [figure(STANDING, x, moving=0.6)[layout.FIGURES] for x in np.arange(0.1, 1, 0.05)]
    script = [{layout.FIGURES: sleeper + each} for each in walker]
    assert not events(model, take(script + lasting(8, figure(LYING))))


def test_a_stumble_raises_nothing(model):
    script = going_down(stay_s=0.3) + changing(1, LYING, STANDING) + lasting(5, figure(STANDING))
    assert not events(model, take(script))


def test_lying_is_normal_only_where_training_saw_it():
    model = trained(WALKERS, lasting(5, figure(LYING, x=0.2)))
    assert not events(model, take(going_down(x=0.22)))
    assert events(model, take(going_down(x=0.7)))
    assert not events(trained(WALKERS, confirmed=[going_down()]), take(going_down()))


def test_a_patch_of_sun_makes_no_lying_place_but_a_far_figure_that_lies_down_does():
    far = {"size": 0.05, "person": 0.2}
    fall = going_down(stay_s=9, **far)
    assert events(trained(WALKERS, lasting(9, figure(LYING, **far))), take(fall))
    assert not events(trained(WALKERS, fall), take(fall))


def test_turning_over_in_a_usual_place_is_no_fall():
    model = trained(WALKERS, lasting(5, figure(LYING)))
    assert not events(model, take(going_down(stay_s=3) + lasting(9, figure(LYING, feet=0.85))))


def test_a_bag_whose_owner_first_waits_beside_it_raises_once_they_have_gone(model):
    script = lasting(5, figure(STANDING)) + lasting(30, bag() | figure(STANDING))
    (event,) = events(model, take(script + walking_off(bag()) + lasting(15, bag())))
    assert event.raised_s == pytest.approx(36 + 10, abs=1)


def test_a_scrap_of_someone_who_fades_into_the_background_is_no_bag(model):
    assert not events(model, take(lasting(2, figure(STANDING, moving=0.5)) + lasting(30, bag())))
    half_seen = {layout.FIGURES: [[0.45, 0.5, 0.55, 0.7, 0.6, 0.6, 0, 0]]}
    assert not events(model, take(leaving(0, bag()) + lasting(30, bag() | half_seen)))


def test_a_left_bag_raises_but_no_attended_one_nor_one_on_a_table_nor_a_patch_of_sun(model):
    (event,) = events(model, take(leaving(15, bag())))
    assert (event.causes[0].reason, event.raised_s) == ("appearance", pytest.approx(12, abs=1))
    assert not events(model, take(leaving(0, bag()) + lasting(15, bag() | figure(STANDING))))
    assert not events(model, take(leaving(15, bag(bottom=0.65))))
    passed = lasting(5, bag()) + walking_off(bag())
    assert not events(model, take(passed + lasting(15, bag())))


def test_things_may_be_left_for_as_long_as_they_were_in_training():
    model = trained(WALKERS, leaving(40, bag()))
    assert not events(model, take(leaving(40, bag())))
    assert events(model, take(leaving(200, bag())))


def test_a_new_look_raises_for_a_thing_and_never_for_a_near_person(model):
    cart = [patches(9, 0.1, n) for n in range(9)]
    assert [event.causes[0].reason for event in events(model, take(cart))] == ["appearance"]
    assert not events(model, take([each | figure(STANDING, moving=0.5) for each in cart]))
    assert not events(model, take([patches(1, 0.1, n) for n in range(9)]))
    assert not events(model, take(cart[:2] + lasting(3, {})))
    assert not events(trained(WALKERS, confirmed=[cart]), take(cart))


def test_a_new_look_all_over_the_picture_is_weather_and_no_thing(model):
    def beside(look):
        shift = np.pad([-0.4, 0, -0.4], (0, layout.FEATURE.stop - 3))
        pairs = ((patches(9, 0.1, n), patches(look, 0.1, n)) for n in range(9))
        return take(
            {layout.PATCHES: np.vstack([a[layout.PATCHES], b[layout.PATCHES] + shift])}
            for a, b in pairs
        )

    assert events(model, beside(look=1))
    assert not events(model, beside(look=9))


def test_after_training_on_an_empty_scene_no_look_raises_but_a_fall_does():
    model = trained(lasting(12, {}))
    assert not events(model, take([patches(9, 0.1, n) for n in range(9)]))
    assert events(model, take(going_down()))
    with pytest.raises(TooLittleFootageError, match="10 s"):
        trained(lasting(5, {}))


def test_a_bank_is_bounded_and_keeps_what_is_rare():
    bank = PatchBank()
    for number in range(600):
        rows = patches(9 if number == 20 else 0, 0, number)[layout.PATCHES]
        bank.add(rows[:, layout.FEATURE].astype(np.float32))
    assert len(bank.features()) == BANK_SIZE
    assert distances(LOOKS[9:10], bank.features()) < 0.05


def test_a_restored_model_scores_alike_and_a_damaged_one_is_refused(model):
    meta, arrays = model.parts()
    frames = take(going_down() + [patches(9, 0.1, n) for n in range(9)])[20:]
    restored = restore(model.recipes, model.summary, meta, arrays)
    assert scores(restored, frames).tolist() == scores(model, frames).tolist()
    for name, array in arrays.items():
        with pytest.raises(ValueError, match="wrong type, shape or range"):
            restore(model.recipes, model.summary, meta, arrays | {name: array[:, :-1]})
