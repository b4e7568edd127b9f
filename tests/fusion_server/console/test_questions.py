"""Which events are asked about together."""

from dataclasses import replace
from types import SimpleNamespace

from fusion_server.console.questions import groups_to_ask
from fusion_server.domain.frames import Cause
from fusion_server.store.records import Mark
from tests.support.stored import made_up_event

STAIRS = (Cause("north", "speed", (0.8, 0.8, 1.0, 1.0)),)


def events(count, first_s, **changes):
    return [made_up_event("plaza", first_s + 300 * n, **changes) for n in range(count)]


def version(number, state, missed=(), silenced=()):
    missed_s, silenced_s = ([event.start_s for event in each] for each in (missed, silenced))
    return SimpleNamespace(
        version=number, detector="crowd", state=state, missed_s=missed_s, silenced_s=silenced_s
    )


def asked(found, versions=()):
    return [(group.kind, group.events) for group in groups_to_ask(found, versions)]


def test_a_stronger_event_or_another_place_is_not_in_the_group():
    joggers = events(4, 1000, peak=1.8)
    others = events(1, 5000, peak=4) + events(2, 6000, causes=STAIRS)
    assert asked(joggers + others + events(1, 9000, closed=False)) == [("recurring", joggers)]


def test_what_was_settled_as_a_drill_is_not_asked_again():
    drills = events(3, 1000, mark=Mark("drill", "ada", 0))
    assert asked([*drills, *events(5, 9000)]) == []


def test_one_event_that_never_ends_is_asked_about():
    [event] = events(1, 1000)
    endless = replace(event, end_s=event.start_s + 700, closed=False)
    assert asked([endless]) == [("recurring", [endless])]


def test_what_holds_the_newest_model_back_comes_before_what_a_live_one_silenced():
    morning, [runner, old] = events(4, 1000), events(2, 9000, peak=3)
    versions = [
        version(4, "candidate", missed=[runner]),
        version(3, "candidate", missed=[old]),
        version(2, "live", silenced=morning),
    ]
    assert asked([*morning, runner, old], versions) == [
        ("withheld", [runner]),
        ("silenced", morning),
    ]
