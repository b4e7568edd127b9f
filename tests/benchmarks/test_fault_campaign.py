"""The fault campaign's checker, its plan, and a short run of it."""

import itertools

import pytest

from benchmarks.faults.campaign import run
from benchmarks.faults.injection import KINDS, Fault, plan
from benchmarks.faults.live_site import scenes_of
from benchmarks.faults.verdict import Bolt, false_events, outcome

BOLT = Bolt("plaza", ("north", "east"), 100, 112)
_IDS = itertools.count()


def event(raised_s, scene="plaza", *, late=False, type="event.raised"):
    described = {"raised_s": raised_s, "found_late": late}
    return {"id": next(_IDS), "type": type, "scene": scene, "event": described}


def gap(start_s, end_s, cameras=BOLT.cameras, scene="plaza"):
    described = {"start_s": start_s, "end_s": end_s, "cameras": cameras}
    type = "scene.blind" if end_s is None else "scene.gap"
    return {"id": next(_IDS), "type": type, "scene": scene, "gap": described}


@pytest.mark.parametrize(
    ("notices", "expected"),
    [
        ([event(101)], "live"),
        ([event(101, late=True), gap(90, 120)], "late"),
        ([gap(90, 120)], "gap"),
        ([gap(90, None)], "gap"),
        ([gap(102, 120)], "gap"),
        ([gap(90, 105), gap(106, 120)], "gap"),
        ([gap(90, 120, ["north"]), gap(95, 115, ["east"])], "gap"),
        ([], "breach"),
        ([event(71), event(131)], "breach"),
        ([event(101, "gate"), gap(90, 120, scene="gate")], "breach"),
        ([event(101, type="event.closed")], "breach"),
        ([gap(90, 120, ["north"])], "breach"),
        ([gap(90, 106)], "breach"),
        ([gap(102, 110)], "breach"),
        ([gap(50, None), gap(50, 80)], "breach"),
        ([gap(113, None)], "breach"),
    ],
)
def test_a_bolt_needs_its_own_event_or_a_gap_of_all_its_cameras(notices, expected):
    assert outcome(BOLT, notices) == expected


def test_a_notice_delivered_twice_counts_once():
    blind, false = gap(50, None), event(80)
    assert outcome(BOLT, [blind, gap(50, 80), blind]) == "breach"
    assert false_events([BOLT], [false, false, event(101)]) == [false]


def test_a_seed_fixes_the_plan_which_has_every_kind_of_fault():
    faults = plan(1, 200, scenes_of(6), 6)
    assert faults == plan(1, 200, scenes_of(6), 6) != plan(2, 200, scenes_of(6), 6)
    assert len(faults) == 200
    assert {fault.kind for fault in faults} == KINDS.keys()


@pytest.mark.live
def test_no_bolt_goes_untold_in_a_short_campaign(tmp_path):
    # The cut and the dead camera each last long enough to hide a whole bolt.
    faults = [
        Fault("link-cut", "scene2/north", 0, 46, 1),
        Fault("camera-killed", "scene3/north", 0, 46, 1),
        Fault("edge-killed", "scene1/east", 2, 1, 1),
        Fault("stream-delayed", "scene1/north", 4, 12, 0.3),
        Fault("edge-overloaded", "scene1/east", 10, 12, 0.3),
        Fault("events-damaged", "", 20, 4, 1),
        Fault("server-stopped", "", 34, 4, 1),
    ]
    result = run(tmp_path, scenes_of(3), faults)
    log = (tmp_path / "up.log").read_text()
    assert not result.bolts("breach"), log
    assert not result.unrecovered, log
    assert "scene3" in {bolt.scene for bolt in result.bolts("gap")}, log
