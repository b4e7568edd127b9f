import subprocess
import sys

import cv2
import numpy as np
import pytest

from common.errors import InputError
from common.features import trajectories as layout
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from common.link.messages import DescriptorMessage, checked, decode, encode
from edge_node.extractors.trajectories.extractor import TrajectoryExtractor
from edge_node.extractors.trajectories.tubes import TubeBuffer
from edge_node.images.frames import Frame

RECIPE = Recipe(behaviour=BehaviourRecipe())
SHAPE = (176, 320)
RATE = 10


def texture(shape, seed, low, high):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).random(shape), None, 1.5)
    return cv2.normalize(noise, None, low, high, cv2.NORM_MINMAX, cv2.CV_8U)


GROUND, THING = texture(SHAPE, 0, 140, 200), texture((24, 16), 1, 0, 110)


def reports(seconds, *things, recipe=RECIPE, ground=lambda time_s: GROUND, lost=()):
    """Each thing gives its top left corner at a time, or None. The flow is the true one."""
    describer, found = TrajectoryExtractor(recipe), []
    for frame in range(round(seconds * RATE)):
        if frame in lost:
            describer.reset()
            continue
        grey, flow = ground(frame / RATE).copy(), np.zeros((2, *SHAPE), np.float32)
        for thing in things:
            now, before = thing(frame / RATE), thing((frame - 1) / RATE)
            if now:
                x, y = map(round, now)
                grey[y : y + 24, x : x + 16] = THING
            if now and before:
                x, y = map(round, before)
                flow[:, y : y + 24, x : x + 16] = (np.round(now) - (x, y))[:, None, None]
        if tables := describer.extract(
            Frame(frame / RATE, grey, frame), grey, flow[:, ::2, ::2].copy()
        ):
            found.append(tables)
    return found


def rows(found, name):
    return np.vstack([tables[name] for tables in found if name in tables]).astype(float)


def test_one_thing_moving_right_has_the_expected_shape_flow_and_speed():
    found = reports(4, lambda t: (20 + 40 * t, 60))

    individuals = rows(found, layout.TRAJECTORIES)[:, layout.AFTER_PATH]
    assert individuals.shape[1] == 234
    assert np.median(individuals[:, :30], axis=0) == pytest.approx([1 / 15, 0] * 15, abs=1e-3)
    hof = individuals[:, 126:].reshape(-1, 12, 9).sum(axis=1)
    assert (hof[:, 0] > 0).all()
    assert not hof[:, 1:8].any()
    (mover,) = found[-1][layout.MOVERS]
    # A body is taken to be 32 pixels long.
    assert mover[-3:] == pytest.approx([40 / 32, 0, 0], abs=0.01)
    assert not any(layout.PAIRS in tables or layout.STAYS in tables for tables in found)


def test_two_things_give_one_pair_with_their_distance_and_relative_speed():
    tables = reports(3, lambda t: (20 + 40 * t, 20), lambda t: (252 - 40 * t, 116))[-1]

    (pair,) = tables[layout.PAIRS][:, layout.AFTER_BOX]
    assert pair[18:] == pytest.approx([96 / 32, 80 / 32], rel=0.1)
    assert tables[layout.GROUPS][:, layout.AFTER_BOX].shape == (2, 8)


@pytest.mark.parametrize(("slope", "direction"), [((1, 0), 0), ((0, 1), 2), ((-1, 0), 4)])
def test_haar_responses_vote_for_the_direction_in_which_a_ramp_brightens(slope, direction):
    y, x = np.indices((96, 96))
    tubes = TubeBuffer((96, 96), 15, still_px_s=1)
    for _ in range(15):
        ramp = 128 + slope[0] * x + slope[1] * y
        tubes.add(ramp.astype(np.uint8), np.zeros((2, 48, 48), np.float32), 0.1)

    (described,) = tubes.describe(np.full((1, 16, 2), 48.0), np.ones(1))

    assert described[:96].reshape(12, 8) == pytest.approx(np.eye(8)[[direction] * 12] / 12**0.5)
    assert described[96:].reshape(12, 9) == pytest.approx(np.eye(9)[[8] * 12] / 12**0.5)


def test_an_empty_picture_reports_that_nothing_happens():
    found = reports(2)
    assert len(found) == 2 * layout.REPORTS_HZ
    assert all(sum(map(len, tables.values())) == 0 for tables in found)


def left_at_two_seconds(time_s):
    return (100, 80) if time_s >= 2 else None


def test_something_left_behind_is_timed_although_people_pass_in_front_of_it():
    found = reports(10, left_at_two_seconds, lambda t: (30 * t, 82) if t > 0.5 else None)
    (stay,) = found[-1][layout.STAYS]
    assert stay[:4] * np.tile(SHAPE[::-1], 2) == pytest.approx([100, 80, 116, 104], abs=2)
    assert stay[4] == pytest.approx(8, abs=1)


def test_a_stay_outlasts_a_hiccup_but_not_a_cut_to_another_place():
    same = reports(10, left_at_two_seconds, lost=range(50, 70))
    assert same[-1][layout.STAYS][0, 4] == pytest.approx(7, abs=0.5)

    other = np.hstack([255 - GROUND[:, :80], GROUND[:, 80:]])
    found = reports(10, ground=lambda t: other if t > 6 else GROUND, lost=range(50, 70))
    assert not any(layout.STAYS in tables for tables in found)


def test_what_stays_becomes_background_in_the_end():
    recipe = Recipe(behaviour=BehaviourRecipe(memory_s=10))
    found = reports(14, left_at_two_seconds, recipe=recipe)
    assert rows(found, layout.STAYS)[:, 4].max() == pytest.approx(10, abs=0.3)
    assert layout.STAYS not in found[-1]


def test_nothing_stays_under_a_mask():
    recipe = Recipe(behaviour=BehaviourRecipe(), masks=[[(0, 0), (0.5, 0), (0.5, 1), (0, 1)]])
    assert not any(
        layout.STAYS in found for found in reports(5, left_at_two_seconds, recipe=recipe)
    )


def test_the_gap_that_someone_leaves_is_no_stay():
    found = reports(6, lambda t: (100 + 40 * max(t - 1, 0), 80))
    assert not any(layout.STAYS in tables for tables in found)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, :150], np.s_[40:100, 60:160]])
def test_a_change_of_light_is_no_stay(part):
    dimmed = GROUND.copy()
    dimmed[part] = GROUND[part] * 0.6
    found = reports(6, ground=lambda t: dimmed if t > 1 else GROUND)
    assert not any(layout.STAYS in tables for tables in found[-10:])


@pytest.mark.parametrize(("rate", "shape"), [(1, (32, 64)), (15, SHAPE), (60, (16, 64))])
def test_a_picture_that_moves_everywhere_keeps_to_the_limits(rate, shape):
    recipe = Recipe(behaviour=BehaviourRecipe(), max_rate_hz=max(rate, 15))
    describer, random, sent = TrajectoryExtractor(recipe), np.random.default_rng(0), []
    ground = texture(shape, 0, 0, 255)
    for frame in range(90):
        flow = (random.normal(0, 0.3, (2, shape[0] // 2, shape[1] // 2)) + 0.3).astype(np.float32)
        flow[0] += 1
        tables = describer.extract(
            Frame(frame / rate, ground, frame), np.roll(ground, frame, axis=1), flow
        )
        descriptor = Descriptor(frame / rate, np.zeros(recipe.motion_size, "f2"), tables=tables)
        sent.append(encode(DescriptorMessage(b"", descriptor)))
        received = decode(sent[-1]).descriptor
        assert checked(received, recipe) is received
    assert 300 < max(map(len, sent)) < 5000


def test_a_recipe_from_tracks_is_refused():
    with pytest.raises(InputError, match="trained on tracks"):
        TrajectoryExtractor(Recipe(behaviour=BehaviourRecipe(from_tracks=True)))


def test_with_the_detector_off_none_of_it_is_imported():
    script = """
import sys
import edge_node.app.main, fusion_server.ingest.service, viewfuse.cli.main
from common.features.recipe import Recipe
from edge_node.pipeline.frame_pipeline import Describer
Describer(Recipe())
print([name for name in sys.modules if ".behaviour" in name or "extractors.traj" in name])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr


def test_beside_the_crowd_detector_only_the_movers_and_stays_are_sent():
    lean = Recipe().for_detectors(["crowd", "behaviour"])
    things = lambda t: (20 + 40 * t, 20), lambda t: (252 - 40 * t, 116)
    found, full = reports(3, *things, recipe=lean), reports(3, *things)

    assert np.array_equal(rows(found, layout.MOVERS), rows(full, layout.MOVERS))
    assert {name for tables in found for name in tables if len(tables[name])} == {layout.MOVERS}
    assert RECIPE.serves(lean, "trajectories")
    assert not lean.serves(RECIPE, "trajectories")
    assert Recipe().for_detectors(["behaviour"]) == RECIPE
    assert Recipe().for_detectors(["crowd", "behaviour"], "paper") == RECIPE
    assert "words" not in RECIPE.model_dump_json()
