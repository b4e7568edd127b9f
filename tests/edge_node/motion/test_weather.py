import cv2
import numpy as np
import pytest

from common.features.motion import CELLS, GRID_COLUMNS, PEAKS
from common.features.recipe import Recipe
from edge_node.images.frames import Frame
from edge_node.motion import analyser
from edge_node.pipeline.frame_pipeline import Describer

RANDOM = np.random.default_rng(0)
GROUND = cv2.resize(RANDOM.integers(60, 110, (60, 80), np.uint8), (320, 240))
BODY = cv2.resize(RANDOM.integers(0, 200, (8, 4), np.uint8), (40, 80))
FLAKES = cv2.dilate((RANDOM.random((240, 320)) < 0.003).astype(np.uint8), np.ones((3, 3))) * 255
WALK = 2 * 15 / 320


def dry(picture, _step):
    return picture


def snow(picture, step):
    return np.maximum(picture, np.roll(FLAKES, 6 * step, axis=0))


def headlights(picture, step):
    y, x = np.indices(picture.shape)
    glow = 120 * np.exp(-(((x - 120 - 12 * step) / 50) ** 2) - ((y - 150) / 40) ** 2)
    return np.minimum(picture + glow, 255).astype(np.uint8)


def speeds(weather):
    """The speeds of every frame and row, by column, while someone walks at the left."""
    describer, found = Describer(Recipe()), []
    for step in range(10):
        picture = GROUND.copy()
        picture[40:120, 20 + 2 * step : 60 + 2 * step] = BODY
        if descriptor := describer.add(Frame(step / 15, weather(picture, step), step)):
            found.append(np.hypot(*descriptor.motion[PEAKS].astype(float).reshape(2, CELLS)))
    return np.reshape(found, (-1, GRID_COLUMNS))


def unfiltered_speeds(weather, monkeypatch):
    monkeypatch.setattr(analyser, "clear_glare", lambda *_: None)
    monkeypatch.setattr(analyser.PrecipitationFilter, "add", lambda *_: None)
    return speeds(weather)


@pytest.mark.parametrize("weather", [snow, headlights])
def test_weather_does_not_move_but_a_walker_in_it_does(weather, monkeypatch):
    found, unfiltered = speeds(weather), unfiltered_speeds(weather, monkeypatch)
    assert found[:, 5:].sum() < 0.15 * unfiltered[:, 5:].sum()
    assert np.median(found[:, :4].reshape(9, -1).max(axis=1)) == pytest.approx(WALK, rel=0.25)


def test_a_walker_in_dry_weather_keeps_their_speed(monkeypatch):
    found, unfiltered = speeds(dry), unfiltered_speeds(dry, monkeypatch)
    assert found.max() == unfiltered.max()
    assert found.sum() > 0.9 * unfiltered.sum()
