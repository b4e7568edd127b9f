"""`benchmarks/week.py` in small: each hour lasts a minute, and the settings shrink to match."""

from collections import Counter

from tests.support.simulated import MONDAY_S, SimulatedScene, scene_config
from tests.support.week import Square, mix_at

HOUR_S = 60
DAY_S = 24 * HOUR_S


def test_a_week_that_starts_at_night_is_within_budget_by_the_third_day(tmp_path):
    config = scene_config(
        ["north"],
        learning={"first_model_after_s": 60, "retrain_every_s": DAY_S, "normal_after_s": 60},
        training={"false_events_per_day": 86_400 / DAY_S},
    )
    scene, square = SimulatedScene(tmp_path, config, max_segments=100), Square(MONDAY_S)
    square.thins_stillness = True
    false, bolts = Counter(), []
    for hour in range(168):
        if hour % 24 == 14:
            bolts.append(scene.play(square.bolt()) + scene.play(square.footage(5, day=1)))
        false[hour // 24] += len(scene.play(square.footage(HOUR_S, **mix_at(hour + 0.5))))
        if hour == 5:
            assert scene.version, "the first model is one of the night"
    first_day = [event for event in scene.events if event.start_s < MONDAY_S + DAY_S]
    assert sum(event.end_s - event.start_s for event in first_day) > 5, "the morning was new"
    assert sum(false[day] for day in range(2, 7)) <= 5, false
    assert all(bolts)
    assert len(scene.learner.record.segments) == 100
