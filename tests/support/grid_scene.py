"""Scenes made directly as descriptors, with no pictures: hours of them take seconds."""

import numpy as np

from common.config.training import TrainingSettings
from common.features.descriptor import Descriptor
from common.features.motion import CELLS, GRID_COLUMNS, HOFO, MOTION_SIZE, PEAKS
from common.features.recipe import Recipe
from fusion_server.detectors.crowd.training import train
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.domain.frames import FusedFrame
from fusion_server.scoring.pipeline import ScoringPipeline

FPS = 10
WALK = 0.06  # widths a second


def walkers(seconds, seed, people=8, rows=(2, 7), pace=WALK, heading=None):
    """Velocities as complex numbers, (frames, cells), of people who cross a band of rows."""
    random, count = np.random.default_rng(seed), round(seconds * FPS)
    cells = np.zeros((count, CELLS), np.complex64)
    for _ in range(people):
        legs = count // 60 + 2
        start = random.integers(60)
        angles = random.uniform(0, 2 * np.pi, legs) if heading is None else np.full(legs, heading)
        steps = pace * random.lognormal(0, 0.12, legs) * np.exp(1j * angles)
        velocity = steps.repeat(60)[start : start + count]
        place = np.cumsum(velocity) / FPS + complex(*random.random(2))
        column = (place.real % 1 * GRID_COLUMNS).astype(int)
        row = rows[0] + (place.imag * 8 % (rows[1] - rows[0])).astype(int)
        seen = velocity * random.lognormal(0, 0.08, count)
        cells[np.arange(count), row * GRID_COLUMNS + column] = seen
    return cells


def with_block(cells, start_s, seconds, velocity, rows=(3, 5), columns=(3, 6), seed=0):
    """A copy in which a block of cells moves at about this velocity for a while."""
    cells = cells.copy()
    frames = slice(round(start_s * FPS), round((start_s + seconds) * FPS))
    block = cells.reshape(len(cells), -1, GRID_COLUMNS)[frames, slice(*rows), slice(*columns)]
    block[:] = velocity * np.random.default_rng(seed).lognormal(0, 0.08, block.shape)
    return cells


def noise(seconds, seed):
    """Every cell moves, each frame in another way."""
    parts = np.random.default_rng(seed).normal(0, 0.05, (2, round(seconds * FPS), CELLS))
    return (parts[0] + 1j * parts[1]).astype(np.complex64)


def motion_of(cells):
    motion = np.zeros((len(cells), MOTION_SIZE), np.float16)
    motion[:, PEAKS] = np.hstack([cells.real, cells.imag])
    frame, cell = cells.nonzero()
    row, column = np.divmod(cell, GRID_COLUMNS)
    way = (np.angle(cells[frame, cell]) % (2 * np.pi) * 9 / (2 * np.pi)).astype(int) % 9
    hofo = np.zeros((len(cells), 36))
    np.add.at(hofo, (frame, (row // 4 * 2 + column // 6) * 9 + way), np.abs(cells[frame, cell]))
    motion[:, HOFO] = hofo / (np.linalg.norm(hofo, axis=1, keepdims=True) + 1e-9)
    return motion


def fused(start_s=0.0, **views):
    """Fused frames of the views, each of which is there for as long as its cells last."""
    motions = {view: motion_of(cells) for view, cells in views.items()}
    frames = []
    for n in range(max(map(len, motions.values()))):
        time_s = start_s + n / FPS
        here = {v: Descriptor(time_s, m[n], n, n == 0) for v, m in motions.items() if n < len(m)}
        frames.append(FusedFrame(time_s, here))
    return frames


def take(frames, name="take", **options):
    return TrainingTake(name, lambda: frames, **options)


def trained(*takes, views=None, **settings):
    takes = [each if isinstance(each, TrainingTake) else take(each) for each in takes]
    views = views or sorted({v for each in takes for frame in each.frames() for v in frame.views})
    return train(takes, dict.fromkeys(views, Recipe()), TrainingSettings(**settings))


def events(model, frames):
    watch = ScoringPipeline([model])
    closed = [event for step in watch.add(frames) for event in step.events if event.closed]
    return closed + watch.finish()


def scores(model, frames):
    return np.array([frame_score.score for frame_score in model.scorer().score(frames)])
