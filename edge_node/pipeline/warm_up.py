"""Loading the compiled kernels, or compiling them at the very first start."""

import cv2
import numpy as np

from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.pipeline.describer import Describer


def warm_up(recipe: Recipe) -> None:
    """Describe a picture that shifts as a whole, which takes every path that a frame can."""
    describer = Describer(recipe)
    noise = np.random.default_rng(0).integers(0, 255, (90, 160), np.uint8)
    texture = cv2.resize(noise, (640, 360), interpolation=cv2.INTER_CUBIC)
    for step in range(6):
        describer.add(Frame(step / 10, np.roll(texture, 2 * step, axis=1), step))
