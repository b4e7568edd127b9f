"""Four simulated weeks of learning that start at night: `python -m benchmarks.week`.

The scene runs the crowd detector with the default settings, and nobody marks anything. A crowd
bolts every day at 14:00, and from the fourth night on one person walks through at 03:30.

The first day is played in full. Of each later hour, `--minutes` are played, and more for as long
as events keep coming, so a storm of them is counted whole.
"""

import argparse
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import print_table
from fusion_server.domain.events import Event, reason_of
from fusion_server.domain.frames import FusedFrame
from tests.support.simulated import MONDAY_S, SimulatedScene, scene_config
from tests.support.week import VIEWS, Cafeteria, Square

START_HOUR = 1
BOLT_HOUR, INTRUDER_HOUR = 14.0, 3.5
FIRST_INTRUDER_DAY = 3
_HALF_HOUR_S, _DAY_S = 1800.0, 86_400.0
_STEP_S = 150.0


@dataclass
class Tally:
    """What happened on each day. The planted incidents have their peak, or 0 if missed."""

    false: Counter[int] = field(default_factory=Counter)
    bolts: dict[int, float] = field(default_factory=dict)
    intruders: dict[int, float] = field(default_factory=dict)
    withheld: Counter[int] = field(default_factory=Counter)


def simulate(folder: Path, place: Square, days: int, minutes: float, verbose: bool) -> Tally:
    # The schedule counts footage, so its day and its memory shrink with what is played.
    learning = {"retrain_every_s": _DAY_S * minutes / 60, "memory_days": max(14 * minutes / 60, 1)}
    config = scene_config(VIEWS[: place.views], time_zone="UTC")
    scene, tally = SimulatedScene(folder, config, place.now_s), Tally()

    def planted(frames: Iterable[FusedFrame]) -> float:
        """The peak of what they raise. The place is then empty until that event has ended."""
        found = scene.play(frames) + scene.play(place.footage(10, empty=1))
        while scene.scene.pipeline.tracker.active:
            found += scene.play(place.footage(5, empty=1))
        return max((event.peak for event in found), default=0.0)

    for half_hour in range(2 * START_HOUR, 48 * days):
        day, hour = half_hour // 48, half_hour % 48 / 2
        if half_hour == 48:
            scene.configure(scene_config(config.cameras.keys(), time_zone="UTC", learning=learning))
        start_s = place.now_s = max(MONDAY_S + half_hour * _HALF_HOUR_S, place.now_s)
        end_s = MONDAY_S + (half_hour + 1) * _HALF_HOUR_S
        until_s = start_s + 30 * minutes if day else end_s
        mix, trained = place.mix_at(half_hour / 2), len(scene.trainings)
        events: list[Event] = scene.play(place.footage(20, **mix))
        if hour == BOLT_HOUR:
            tally.bolts[day] = planted(place.bolt())
        if hour == INTRUDER_HOUR and day >= FIRST_INTRUDER_DAY:
            tally.intruders[day] = planted(place.intruder())
        while (left_s := min(until_s, end_s) - place.now_s) >= 1:
            found = scene.play(place.footage(min(left_s, _STEP_S), **mix), batch=50)
            events += found
            if found or scene.scene.pipeline.tracker.active:
                until_s = max(until_s, place.now_s + _STEP_S)
        if half_hour % 8 == 0:
            scene.learn_week()
        tally.false[day] += len(events)
        results = [(origin, r) for _, origin, r in scene.trainings[trained:] if r.trained]
        tally.withheld[day] += sum(bool(result.losses.missed_s) for _, result in results)
        if verbose and (events or results):
            peaks = [f"{reason_of(event.causes)} {event.peak:.1f}" for event in events[:8]]
            told = [
                f"{origin}: {len(r.learned)} chunks learned, {len(r.losses.missed_s)} events "
                f"missed, {len(r.losses.silenced_s)} silenced"
                for origin, r in results
            ]
            print(f"day {day + 1}, {hour} h: {len(events)} events {peaks} {told}", flush=True)
    return tally


def main(arguments: tuple[str, ...] | None = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--place", choices=("square", "cafeteria"), default="square")
    parser.add_argument("--views", type=int, choices=(1, 2, 3), default=1, help="of the square")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--days", type=int, default=28)
    parser.add_argument("--minutes", type=float, default=5.0, help="of each hour; 60 is all")
    parser.add_argument("--verbose", action="store_true", help="tell each event and training")
    options = parser.parse_args(arguments)
    start_s = MONDAY_S + START_HOUR * 3600
    place = Square(start_s, options.views, library_s=180.0, seed=options.seed)
    if options.place == "cafeteria":
        place = Cafeteria(start_s, seed=options.seed)
        place.renewed_s = MONDAY_S + 14 * _DAY_S
    place.thins_stillness = True
    with tempfile.TemporaryDirectory() as folder:
        tally = simulate(Path(folder), place, options.days, options.minutes, options.verbose)

    def peak(peaks: dict[int, float], day: int) -> str:
        return "" if day not in peaks else f"{peaks[day]:.1f}" if peaks[day] else "MISSED"

    print_table(
        ("day", "false events", "bolt", "intruder", "models withheld"),
        (
            (
                d + 1,
                tally.false[d],
                peak(tally.bolts, d),
                peak(tally.intruders, d),
                tally.withheld[d],
            )
            for d in range(options.days)
        ),
    )
    print(f"{time.process_time():.0f} CPU seconds in all.")


if __name__ == "__main__":
    main(None)
