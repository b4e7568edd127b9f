"""A textured square crosses a textured ground at a known speed."""

import functools

import cv2
import numpy as np
import pytest

from common.features.motion import CELLS, HOFO, PEAKS, SLOWEST_SPEED, SPEEDS
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.images.stillness import StillnessGate
from edge_node.pipeline.frame_pipeline import Describer
from tests.support.horn_schunck import grey, texture

SPEED = 0.15  # widths a second


@functools.cache
def layers():
    mover, cover = np.zeros((2, 480, 640), np.float32)
    mover[200:300, 60:140], cover[200:300, 60:140] = texture(100, 80, seed=1) * 0.6, 1
    return texture(480, 640), mover, cover


def picture(time_s, size=(320, 240), speed=SPEED, camera=(0, 0)):
    ground, mover, cover = layers()
    move = np.float32([[1, 0, speed * 640 * time_s], [0, 1, 0]])
    mover, cover = (cv2.warpAffine(layer, move, (640, 480)) for layer in (mover, cover))
    scene = ground * (1 - cover) + mover
    jolt = np.float32([[1, 0, camera[0]], [0, 1, camera[1]]])
    scene = cv2.warpAffine(scene, jolt, (640, 480), borderMode=cv2.BORDER_REFLECT)
    return grey(cv2.resize(scene, size, interpolation=cv2.INTER_AREA))


def describe(times_s, draw=picture, recipe=None, cuts=()):
    describer = Describer(recipe or Recipe())
    frames = (Frame(float(t), draw(t), n, n in cuts) for n, t in enumerate(times_s))
    return [descriptor for frame in frames if (descriptor := describer.add(frame))]


def speeds(descriptor):
    peaks = descriptor.motion[PEAKS].astype(float)
    return np.hypot(peaks[:CELLS], peaks[CELLS:]).reshape(8, 12)


def top_speeds(descriptors):
    return np.array([speeds(descriptor).max() for descriptor in descriptors])


def typical_speed(descriptors):
    """The flow goes astray now and then where the square covers the ground."""
    return np.median(top_speeds(descriptors))


@pytest.mark.parametrize(
    ("size", "fps"), [((320, 240), 15), ((768, 576), 7), ((1921, 1441), 10), ((240, 180), 30)]
)
def test_speed_is_in_widths_a_second_at_any_size_and_rate(size, fps):
    descriptors = describe(np.arange(8) / fps, lambda t: picture(t, size))
    assert typical_speed(descriptors) == pytest.approx(SPEED, rel=0.07)


def test_the_numbers_say_where_which_way_and_how_fast():
    last = describe(np.arange(8) / 15)[-1]
    rows, columns = np.nonzero(speeds(last) > SPEED / 2)
    assert set(rows) <= {2, 3, 4, 5}
    assert set(columns) <= {1, 2, 3}
    by_direction = last.motion[HOFO].reshape(4, 9).sum(axis=0)
    assert by_direction[[0, 8]].sum() > 0.8 * by_direction.sum()
    assert last.motion[SPEEDS].argmax() == 5  # 0.113 to 0.16
    assert last.motion.dtype == np.float16
    assert last.motion.shape == (Recipe().motion_size,)


def test_the_first_frame_of_each_slot_is_described():
    assert [d.frame for d in describe(np.arange(11) / 25)] == [2, 4, 5, 7, 9, 10]


def test_wants_has_no_side_effect_and_names_the_frames_that_are_used():
    describer = Describer(Recipe())
    describer.add(Frame(0.0, picture(0), 0))
    assert [describer.wants(t) for t in (0.04, 0.08, 0.08)] == [False, True, True]


def test_dropped_frames_do_not_change_the_speed():
    descriptors = describe(np.array([0, 1, 2, 5, 6, 8, 11, 12]) / 15)
    assert typical_speed(descriptors) == pytest.approx(SPEED, rel=0.07)


def test_frames_repeated_to_fill_a_rate_are_skipped():
    descriptors = describe(np.arange(40) / 25, lambda t: picture((t + 1e-6) // 0.2 * 0.2))
    moving = [d for d in descriptors if d.time_s > 0.3]
    assert [d.frame for d in moving] == [10, 15, 20, 25, 30, 35]
    assert typical_speed(moving) == pytest.approx(SPEED, rel=0.15)


def test_lasting_stillness_still_yields_descriptors():
    descriptors = describe(np.arange(45) / 15, lambda t: picture(min(t, 0.5)))
    assert np.diff([d.time_s for d in descriptors]).max() < 0.3
    assert descriptors[-1].frame == 44
    assert not any(d.motion.any() for d in descriptors if d.time_s > 0.6)


def test_a_picture_that_freezes_and_then_jumps_is_fast_for_one_frame_at_most():
    descriptors = describe(np.arange(45) / 15, lambda t: picture(0.4 if 0.4 < t < 2.2 else t))
    assert (top_speeds(descriptors) > 1.5 * SPEED).sum() <= 1


@pytest.mark.parametrize("break_by", ["cut", "gap", "size", "clock"])
def test_there_is_no_flow_across_a_break(break_by):
    times_s = np.arange(8) / 15
    times_s[4:] += {"gap": 5, "clock": -5}.get(break_by, 0)
    later = (400, 300) if break_by == "size" else (320, 240)
    pictures = iter(
        [picture(n / 15) for n in range(4)] + [picture(n / 15, later) for n in range(8, 12)]
    )
    descriptors = describe(times_s, lambda _: next(pictures), cuts=[4] if break_by == "cut" else [])
    assert [d.frame for d in descriptors] == [1, 2, 3, 5, 6, 7]
    assert [d.frame for d in descriptors if d.after_cut] == [1, 5]
    assert typical_speed(descriptors) == pytest.approx(SPEED, rel=0.07)


def test_a_stream_joined_midway_soon_gives_the_same_numbers():
    times_s = np.arange(40) / 15
    whole, joined = describe(times_s), describe(times_s[20:])
    np.testing.assert_allclose(joined[-1].motion, whole[-1].motion, atol=2e-4)


def test_a_mask_hides_what_moves_in_it_and_nothing_else():
    over = Recipe(masks=[[(0, 0.35), (0.6, 0.35), (0.6, 0.7), (0, 0.7)]])
    beside = Recipe(masks=[[(0.6, 0), (1, 0), (1, 1), (0.6, 1)]])
    hidden = describe(np.arange(8) / 15, recipe=over)
    assert len(hidden) == 7
    assert not any(d.motion.any() for d in hidden)
    assert typical_speed(describe(np.arange(8) / 15, recipe=beside)) == pytest.approx(
        SPEED, rel=0.07
    )


@pytest.mark.parametrize("jolt_px", [1, 6, 20])
def test_the_cameras_shake_is_taken_out(jolt_px):
    def shaken(t):
        return picture(t, camera=(jolt_px * np.sin(t * 25), jolt_px * np.cos(t * 19)))

    descriptors = describe(np.arange(12) / 15, shaken)
    assert top_speeds(descriptors) == pytest.approx(SPEED, rel=0.25)
    assert max(speeds(d)[:, 6:].max() for d in descriptors) < SPEED / 5


@pytest.mark.parametrize("gain", [0.3, 0.7, 1.3, -1])
def test_a_step_of_light_is_no_movement(gain):
    def lit(t):
        still = picture(0).astype(float)
        return grey(still if t < 0.2 else still * gain + 255 * (gain < 0))

    assert top_speeds(describe(np.arange(8) / 15, lit)).max() < SPEED / 10


def test_a_dim_picture_gives_the_same_speed():
    descriptors = describe(np.arange(8) / 15, lambda t: grey(picture(t) * 0.25))
    assert typical_speed(descriptors) == pytest.approx(SPEED, rel=0.07)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (3000, 2), (17, 31), (1920, 1080)])
@pytest.mark.parametrize("masks", [(), [[(0, 0), (1, 0), (1, 1), (0, 1)]]])
def test_any_picture_gives_finite_numbers(shape, masks):
    random = np.random.default_rng(0)
    base = random.integers(0, 200, shape)
    descriptors = describe(
        np.arange(6) / 3,
        lambda _: grey(base + random.integers(0, 50, shape)),
        Recipe(masks=masks, width_px=96),
    )
    assert len(descriptors) == 5
    assert all(np.isfinite(d.motion).all() for d in descriptors)


def noisy(picture, time_s):
    noise = np.random.default_rng(round(time_s * 100)).normal(0, 2, picture.shape)
    return grey(picture + noise)


def test_noise_gets_no_flow_and_the_first_frame_of_movement_is_measured_in_full():
    def draw(time_s):
        return noisy(picture(max(time_s - 1, 0)), time_s)

    times_s = np.arange(19) / 15
    found, released = (describe(times_s, draw, Recipe(keeps_shape=old)) for old in (False, True))

    assert sum(descriptor.motion.any() for descriptor in found[:15]) <= 2
    assert all(descriptor.motion[HOFO].any() for descriptor in released)
    assert top_speeds(found)[15] > SPEED / 3
    for ours, theirs in zip(found, released, strict=True):
        assert ours.motion[HOFO.stop :] == pytest.approx(theirs.motion[HOFO.stop :], abs=0.003)


def test_movement_too_slow_for_any_speed_is_found_as_if_every_picture_were_looked_at(monkeypatch):
    def first_stay_s(recipe):
        found = describe(
            np.arange(80) / 10,
            lambda t: noisy(picture(max(t - 2, 0), speed=0.003), t),
            recipe.for_detectors(["crowd", "behaviour"]),
        )
        assert top_speeds(found).max() < SLOWEST_SPEED
        return next(each.time_s for each in found if "stays" in (each.tables or ()))

    sparing_s = first_stay_s(Recipe())
    monkeypatch.setattr(StillnessGate, "passes", lambda *_, **__: True)
    assert sparing_s == pytest.approx(first_stay_s(Recipe(keeps_shape=True)), abs=0.5)
