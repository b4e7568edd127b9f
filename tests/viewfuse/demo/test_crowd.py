import math
from itertools import pairwise

import cv2
import numpy as np
import pytest

from viewfuse.demo.crowd import BOLT_S, mill
from viewfuse.demo.render import SIZE, Renderer, write_pets_sequence
from viewfuse.demo.world import CAMERAS, Moment, Person
from viewfuse.offline.pets import find_sequences


def median_speeds(moments):
    return {
        after.time_s: np.median(
            [
                math.dist((a.x, a.y), (b.x, b.y)) * 7
                for a, b in zip(before.people, after.people, strict=True)
            ]
        )
        for before, after in pairwise(moments)
    }


def test_a_seed_decides_the_crowd():
    assert list(mill(2, seed=1)) == list(mill(2, seed=1))
    assert list(mill(2, seed=1)) != list(mill(2, seed=2))


def test_the_crowd_walks_until_it_bolts_and_then_calms_down():
    speeds = median_speeds(mill(25, seed=3, bolts=[10]))
    assert all(0.5 < s < 1.5 for t, s in speeds.items() if t <= 10 or t > 10 + BOLT_S + 1.5)
    assert all(s > 2.5 for t, s in speeds.items() if 11 < t < 10 + BOLT_S)


@pytest.mark.parametrize("camera", CAMERAS)
def test_a_person_is_drawn_in_perspective_where_the_box_says(camera):
    near, far = (
        Person(5, reach * math.cos(camera.bearing), reach * math.sin(camera.bearing))
        for reach in (5, -5)
    )
    renderer = Renderer(camera)
    empty = renderer.draw(Moment(0, ()))
    changed = cv2.absdiff(renderer.draw(Moment(0, (near,))), empty).max(axis=2) > 12
    left, top, right, bottom = map(round, renderer.box(near))
    assert changed[top:bottom, left:right].mean() > 0.4
    assert not changed[: top - 30].any()
    assert (left + right) / 2 == pytest.approx(SIZE[0] / 2, abs=6)
    _, far_top, _, far_bottom = renderer.box(far)
    assert far_bottom < bottom
    assert 1.4 < (bottom - top) / (far_bottom - far_top) < 1.9


def test_footage_is_written_in_the_pets_layout(tmp_path):
    write_pets_sequence(tmp_path / "S0/Square/Time_12-00", mill(1, seed=1), size=(160, 90))
    (sequence,) = find_sequences(tmp_path)
    assert {n: view.frame_count for n, view in sequence.views.items()} == {1: 7, 2: 7, 3: 7}
    assert cv2.imread(sequence.views[3].folder / "frame_0006.jpg").shape == (90, 160, 3)
