"""Dated frames of people who cross the motion grid, with no pictures behind them."""

from datetime import datetime, timedelta

import numpy as np

from common.features.descriptor import Descriptor
from common.features.motion import GRID_COLUMNS, GRID_ROWS, MOTION_SIZE, PEAKS
from fusion_server.domain.frames import FusedFrame

MONDAY = datetime.fromisoformat("2026-03-02")
FPS = 2
_SPEED = 0.08
_STILL = np.zeros(MOTION_SIZE, np.float16)


def at(day, clock):
    """`at(0, "03:00")` is on a Monday."""
    hours, minutes = map(int, clock.split(":"))
    return MONDAY + timedelta(days=day, hours=hours, minutes=minutes)


def seconds_of(local):
    """The instant of a time on a clock that shows UTC."""
    return datetime.fromisoformat(f"{local}+00:00").timestamp()


def footage(start, seconds, people=0, top=5, view="north"):
    """People two cells high walk to the right, in the two rows from `top` and then above them."""
    start_s = seconds_of(start)
    for number in range(round(seconds * FPS)):
        motion, since_s = _STILL.copy() if people else _STILL, number / FPS
        across = motion[PEAKS][: GRID_ROWS * GRID_COLUMNS].reshape(GRID_ROWS, GRID_COLUMNS)
        for person in range(people):
            column = int((_SPEED * since_s + person / 4) * GRID_COLUMNS)
            row = top - person // 4 * 2
            across[row : row + 2, [column % GRID_COLUMNS, (column + 1) % GRID_COLUMNS]] = _SPEED
        time_s = start_s + since_s
        views = {view: Descriptor(time_s, motion)}
        yield FusedFrame(time_s, views, start + timedelta(seconds=since_s))


def events_of(pipeline, *parts):
    scored = pipeline.add([frame for part in parts for frame in part])
    return [e for each in scored for e in each.events if e.closed] + pipeline.finish()


def reasons_of(pipeline, *parts):
    return [event.causes[0].reason for event in events_of(pipeline, *parts)]
