import cv2
import numpy as np
import pytest

from common.features.motion import CELLS, PEAKS
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer


def falling_speed(size, **recipe):
    """Of a textured patch that goes down the picture by 0.15 of its height a second."""
    noise = np.random.default_rng(0).integers(0, 255, (2, 60, 90), np.uint8)
    ground, patch = (cv2.resize(each, (900, 600), interpolation=cv2.INTER_CUBIC) for each in noise)
    describer = Describer(Recipe(**recipe))
    for step in range(8):
        picture = ground.copy()
        picture[100 + 6 * step : 300 + 6 * step, 350:550] = patch[:200, :200]
        small = cv2.resize(picture, size, interpolation=cv2.INTER_AREA)
        descriptor = describer.add(Frame(step / 15, small, step))
    downward = descriptor.motion[PEAKS][CELLS:].astype(float)
    return np.median(downward[downward > downward.max() / 2])


@pytest.mark.parametrize(
    "size", [(640, 360), (640, 480), (352, 288), (480, 540), (352, 576), (432, 648), (704, 240)]
)
def test_a_view_squeezed_to_another_shape_keeps_its_speeds(size):
    assert falling_speed(size) == pytest.approx(0.15 * 2 / 3, rel=0.12)


def test_a_recipe_that_keeps_the_shape_takes_no_picture_for_halved():
    assert falling_speed((432, 648), keeps_shape=True) == pytest.approx(0.15 * 3 / 2, rel=0.12)
    assert Recipe(keeps_shape=True).fingerprint == Recipe().fingerprint
