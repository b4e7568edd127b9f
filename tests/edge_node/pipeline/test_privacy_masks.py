"""Nothing under a privacy mask reaches a descriptor."""

import numpy as np

from common.features.descriptor import pack_descriptor
from common.features.recipe import Recipe
from edge_node.images.blanking import blanked
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import FramePipeline
from tests.support.needs import appearance_weights
from tests.support.videos import FPS, crowd, grey

WINDOW = (((0.25, 0.25), (0.5, 0.25), (0.5, 0.75), (0.25, 0.75)),)


def with_secret(picture, seed):
    height, width = picture.shape
    picture = picture.copy()
    window = picture[height // 4 : 3 * height // 4, width // 4 : width // 2]
    window[:] = np.random.default_rng(seed).integers(0, 255, window.shape)
    return picture


def described(pictures, recipe):
    pipeline = FramePipeline(recipe)
    results = (pipeline.add(Frame(n / FPS, picture, n)) for n, picture in enumerate(pictures))
    return [pack_descriptor(result.descriptor) for result in results if result.descriptor]


def test_descriptors_are_the_same_to_the_byte_whatever_is_under_the_mask():
    appearance_weights()
    pictures = list(grey(crowd(2)))
    other = [with_secret(picture, n) for n, picture in enumerate(pictures)]
    recipe = Recipe(masks=WINDOW, privacy_masks=WINDOW).for_detectors(["behaviour", "appearance"])
    descriptors = described(pictures, recipe)
    assert len(descriptors) > FPS
    assert descriptors == described(other, recipe)


def test_the_colours_are_blanked_too_and_the_source_frame_is_left_alone():
    luma = with_secret(np.full((120, 160), 30, np.uint8), 0)
    frame = Frame(0.0, luma, 0, colour=lambda _: np.dstack([luma] * 3))
    assert np.unique(blanked(frame, WINDOW).rgb()) == np.unique(blanked(frame, WINDOW).luma) == 30
    assert luma.max() > 200
