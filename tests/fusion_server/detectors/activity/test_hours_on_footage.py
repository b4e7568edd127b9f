"""The learned week and closed hours on real footage."""

import cv2
import numpy as np
import pytest

import viewfuse
from common.errors import InputError
from tests.support.needs import footage_folder
from viewfuse.offline.takes import open_takes

FPS = 5
NIGHT = "2026-03-05T03:00:00"


def frames_of(path, seconds):
    video, frames = cv2.VideoCapture(str(path)), []
    step = round(video.get(cv2.CAP_PROP_FPS) / FPS)
    for number in range(seconds * FPS * step):
        _, frame = video.read()
        if number % step == 0:
            frames.append(cv2.resize(frame[..., 1], (320, 208), interpolation=cv2.INTER_AREA))
    return np.array(frames)


@pytest.fixture(scope="module")
def campus():
    """The first two seconds are empty."""
    return frames_of(footage_folder() / "epfl-campus/train/walk/cam0.mp4", 40)


@pytest.fixture(scope="module")
def model(campus, tmp_path_factory):
    empty = np.tile(campus[:1], (201, 1, 1))
    nights = [{"camera": empty}] * 3
    starts = [f"2026-03-0{day}T03:00:00" for day in (2, 3, 4)]

    takes = [
        *open_takes(nights, fps=1, start=starts),
        *open_takes(campus, fps=FPS, start="2026-03-02T14:00:00"),
    ]
    path = tmp_path_factory.mktemp("hours") / "campus.model"
    viewfuse.save(viewfuse.train(takes, detector="crowd"), path)
    return path


def reasons(model, frames, start=NIGHT, **options):
    (scan,) = viewfuse.scan(model, frames, fps=FPS, start=start, **options)
    return [event.causes[0].reason for event in scan.events]


def test_walkers_of_the_afternoon_raise_activity_at_night(model, campus):
    assert reasons(model, campus[:60]) == ["activity"]
    assert reasons(model, campus[:60], "2026-03-05T14:00:00") == []
    assert reasons(model, campus[:60], "2026-03-05T14:00:00", closed="thu") == ["closed"]


def test_closed_hours_need_a_clock_time(model, campus):
    with pytest.raises(InputError, match="Give --start"):
        reasons(model, campus[:9], None, closed="thu")


def test_a_tree_in_the_wind_is_no_mover_and_a_car_is(model, tmp_path):
    road = frames_of(footage_folder() / "cdnet-tree/test/rest.mp4", 20)
    for (top, bottom), expected in (((0, 0.45), False), ((0.7, 1), True)):
        zone = [[0, top], [1, top], [1, bottom], [0, bottom]]
        closed = f"{{periods: daily, zones: {{gate: [{zone}]}}}}"
        site = tmp_path / "viewfuse.yml"
        site.write_text(f"scenes:\n  road:\n    cameras: {{gate: a.mp4}}\n    closed: {closed}\n")
        (scan,) = viewfuse.scan(model, road, fps=FPS, start=NIGHT, site=site)
        # The model is of another place, so it raises on this one too, and may name the event.
        causes = [cause for event in scan.events for cause in event.causes]
        assert any(cause.reason == "closed" for cause in causes) == expected


def test_light_noise_and_rain_are_no_movers(model, campus):
    random, frames = np.random.default_rng(0), []
    for number in range(20 * FPS):
        frame = campus[0].astype(np.float32) + random.normal(0, 8, campus[0].shape)
        frame[:, :160] *= 1 - 0.5 * (number // 10 % 2)
        for x, y in random.integers(0, 320, (200 * (number >= 50), 2)).tolist():
            cv2.line(frame, (x, y), (x + 2, y + 12), 200)
        frames.append(frame.clip(0, 255).astype(np.uint8))
    (scan,) = viewfuse.scan(model, np.array(frames), fps=FPS, start=NIGHT, closed="daily")
    assert len(scan.scores) > 90
    assert not {"closed", "activity"} & {name for e in scan.events for name in e.detectors}


def test_the_budget_and_the_sensitivity_act_on_forty_seconds_of_training(campus):
    def peak(model, **options):
        return viewfuse.scan(model, campus[:80:2], fps=FPS, **options)[0].scores.max()

    strict, usual, lax = (
        viewfuse.train(campus, fps=FPS, detector="crowd", false_events_per_day=budget)
        for budget in (0.1, 1, 100)
    )
    assert 1.1 * peak(strict) < peak(usual) < peak(lax) / 1.2
    assert peak(usual, sensitivity=5) == pytest.approx(2 * peak(usual))
