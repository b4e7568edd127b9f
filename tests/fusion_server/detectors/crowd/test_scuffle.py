from dataclasses import replace

import numpy as np
import pytest

from common.features.motion import CELLS
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.frames import FrameBatch
from fusion_server.detectors.crowd.scuffle import AbruptnessFilter
from tests.support.grid_scene import FPS, WALK, events, fused, take, trained, walkers, with_block

BODIES = {"rows": (3, 7), "columns": (4, 8)}


@pytest.fixture(scope="module")
def training():
    return fused(a=walkers(120, 0))


@pytest.fixture(scope="module")
def model(training):
    return trained(training)


def to_and_fro(cells, **place):
    """From 10 s on, something at a walker's pace turns round twice a second."""
    for turn in range(6):
        cells = with_block(cells, 10 + turn / 2, 0.5, WALK * (-1) ** turn, **place)
    return cells


def test_bodies_that_go_to_and_fro_at_walking_pace_are_a_scuffle(model):
    [event] = events(model, fused(a=to_and_fro(walkers(20, 1), **BODIES)))
    assert 10 < event.raised_s < 12
    [cause] = event.causes
    assert cause.reason == "scuffle"
    assert cause.region == pytest.approx((4 / 12, 3 / 8, 8 / 12, 7 / 8), abs=1 / 8)


def test_bodies_that_set_off_and_later_halt_are_none(model):
    assert events(model, fused(a=with_block(walkers(20, 1), 10, 3, WALK, **BODIES))) == []


def test_runners_who_turn_back_and_halt_are_named_by_their_speed(model):
    cells = with_block(walkers(20, 1), 10, 2, 12 * WALK, **BODIES)
    [event] = events(model, fused(a=with_block(cells, 12, 0.1, -WALK, **BODIES)))
    assert event.causes[0].reason == "speed"


def test_something_small_that_flutters_is_none(model):
    assert events(model, fused(a=to_and_fro(walkers(20, 1), rows=(4, 5), columns=(5, 6)))) == []


def test_a_stream_that_stalls_is_none(model):
    cells = with_block(walkers(20, 1), 0, 20, WALK, **BODIES)
    cells[10 * FPS : 10 * FPS + 6] = 0
    assert events(model, fused(a=cells)) == []


def test_a_scuffle_that_was_marked_false_raises_no_more(training):
    frames = fused(a=to_and_fro(walkers(20, 1), **BODIES))
    marked = take(frames[9 * FPS : 15 * FPS], confirmed_normal=True)
    assert events(trained(training, marked), fused(a=to_and_fro(walkers(20, 2), **BODIES))) == []


def test_a_scuffle_in_the_training_footage_is_left_out_and_hides_no_other():
    model = trained(fused(a=to_and_fro(walkers(180, 0), **BODIES)))
    [dropped] = model.summary.dropped
    assert dropped.start_s < 11 < dropped.end_s
    assert len(events(model, fused(a=to_and_fro(walkers(20, 1), **BODIES)))) == 1


def test_the_features_do_not_depend_on_the_batches():
    batch = FrameBatch.of(fused(a=to_and_fro(walkers(15, 1), **BODIES)), ["a"])
    envelope = np.full((1, CELLS, DIRECTIONS), np.log(WALK), np.float32)
    whole, piecewise = AbruptnessFilter(envelope).of(batch), AbruptnessFilter(envelope)
    assert whole.max() > WALK / 10
    singly = [piecewise.of(batch[n : n + 1]) for n in range(len(whole))]
    assert np.array_equal(np.concatenate(singly), whole)


@pytest.mark.parametrize("fps", [12, 20, 24])
def test_the_features_do_not_depend_on_the_clock(fps):
    batch = FrameBatch.of(fused(a=to_and_fro(walkers(15, 1), **BODIES)), ["a"])
    envelope = np.full((1, CELLS, DIRECTIONS), np.log(WALK), np.float32)
    times_s = np.arange(len(batch.times_s))[:, None] / fps
    recorded, live = (
        AbruptnessFilter(envelope).of(replace(batch, captured_s=start_s + times_s))
        for start_s in (0, 1.8e9)
    )
    assert live == pytest.approx(recorded, abs=float(recorded.max()) / 1000)


def test_a_view_that_has_seen_nobody_still_finds_a_scuffle_and_takes_no_walker_for_one():
    model = trained(fused(a=walkers(120, 0), b=0 * walkers(120, 0)), views="ab")
    assert events(model, fused(a=walkers(60, 2), b=walkers(60, 3))) == []
    [event] = events(model, fused(a=walkers(20, 2), b=to_and_fro(walkers(20, 1), **BODIES)))
    assert (event.causes[0].view, event.causes[0].reason) == ("b", "scuffle")
