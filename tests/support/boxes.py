"""Generated tracks, in a picture of 640 × 480 in which a person is 30 × 80."""

import math

import numpy as np

from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from viewfuse.offline.tracks.files import Tracks
from viewfuse.offline.tracks.view import describe_boxes

FPS = 10
RECIPE = Recipe(behaviour=BehaviourRecipe())


def track(identity, start_s, seconds, place, size=(30, 80)):
    """Rows of frame (from 0), id, left, top, width and height. `place(t)` gives the centre."""
    rows = []
    for step in range(round(seconds * FPS)):
        x, y = place(step / FPS)
        rows.append(
            (round(start_s * FPS) + step, identity, x - size[0] / 2, y - size[1] / 2, *size)
        )
    return rows


def walkers(seconds, seed=0):
    """Someone sets out across the picture every four seconds, at about 60 pixels a second."""
    random, rows = np.random.default_rng(seed), []
    for identity, start_s in enumerate(range(0, seconds, 4)):
        y, speed, way = random.uniform(60, 420), random.uniform(50, 70), random.choice([-1, 1])

        def place(t, y=y, speed=speed, way=way):
            return 320 + way * (speed * t - 300), y + 2 * math.sin(11 * t) + 8 * math.sin(t / 2)

        rows += track(identity, start_s, min(600 / speed, seconds - start_s), place)
    return rows


def runner(start_s, identity=900):
    return track(identity, start_s, 3, lambda t: (20 + 200 * t, 240))


def stander(start_s, seconds, at, identity=910):
    return track(identity, start_s, seconds, lambda t: (at[0] + 12 * math.sin(t), at[1]))


def fighters(start_s, seconds=5):
    def place(side):
        return lambda t: (
            300 + side * (25 + 12 * math.sin(5 * t)),
            240 + 10 * math.sin(4 * t + side),
        )

    return track(920, start_s, seconds, place(-1)) + track(921, start_s, seconds, place(1))


def described(rows, seconds=0, recipe=RECIPE):
    table = np.array(sorted(rows), float).reshape(-1, 6)
    frames, ids = table[:, :2].astype(np.int64).T
    count = max(round(seconds * FPS), frames.max(initial=0) + 1)
    return list(describe_boxes(Tracks(frames, ids, table[:, 2:], 0, count, FPS), recipe, FPS))


def mot_text(rows):
    return "".join(
        f"{frame + 1},{identity},{left:.2f},{top:.2f},{width},{height},1,-1,-1,-1\n"
        for frame, identity, left, top, width, height in sorted(rows)
    )
