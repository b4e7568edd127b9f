"""Gaps and their notices, from scripted statuses on a simulated clock."""

import random
from collections import deque
from contextlib import closing
from dataclasses import replace

import pytest

from common.config.site import SceneConfig
from fusion_server.domain.status import ADVICE
from fusion_server.events.gap_monitor import SceneGapMonitor
from fusion_server.scoring.scene import Scene
from fusion_server.store import gaps
from fusion_server.store.database import Database
from fusion_server.store.flags import Flags
from fusion_server.store.records import Gap

T0 = 1_800_000_000.0
STEP_S = 0.5
BLANK = Scene("plaza", SceneConfig(cameras={"a": "a.mp4"})).status(0.0)


class Simulation:
    """A server with one scene. A camera is given a cause of loss, or the share that is scored."""

    def __init__(self, cameras="a"):
        self.now_s, self.cameras = T0, cameras
        self.flags, self.notices, self.stored = Flags(), [], {}
        self._start()

    def _start(self, *earlier):
        self.monitor = SceneGapMonitor("plaza", self.flags, self._tell, self.now_s, *earlier)
        self._shares = {name: deque(maxlen=120) for name in self.cameras}
        self._runs = dict.fromkeys(self.cameras, (0.0, 0.0))

    def _tell(self, type, status, gap, changes):
        self.notices.append((type.removeprefix("scene."), gap))

    def kill(self, down_s, *, disk_works=True):
        earlier = self.monitor.checkpoint_s(flags_stored=disk_works), self.now_s
        self.flags = self.flags if disk_works else Flags()
        self.now_s += down_s
        self._start(*earlier)
        return self.play(2, **dict.fromkeys(self.cameras, "no_edge"))

    def stop(self, seconds):
        self.now_s += seconds
        for shares in self._shares.values():
            shares.extend([0] * int(seconds / STEP_S) if shares else [])
        return self.play(STEP_S, stalled=True, **dict.fromkeys(self.cameras, "no_edge"))

    def play(self, seconds, *, stalled=False, fault="", **given):
        for _ in range(round(seconds / STEP_S)):
            self.now_s += STEP_S
            views = tuple(self._view(name, given.get(name, 1.0)) for name in self.cameras)
            state = "degraded" if fault or any(view.cause for view in views) else "watching"
            if not any(view.scored for view in views):
                state = "learning" if all(v.cause == "learning" for v in views) else "blind"
            status = replace(BLANK, state=state, cameras=views, fault=fault)
            for change in self.monitor.follow(status, self.now_s, stalled=stalled):
                if change.kind == "gap":
                    self.stored[change.key] = change.value
        return self

    def _view(self, name, given):
        scored, shares = not isinstance(given, str), self._shares[name]
        since_s, until_s = self._runs[name]
        if scored:
            since_s, until_s = since_s if self.now_s - until_s < 1 else self.now_s, self.now_s
            self._runs[name] = since_s, until_s
        if scored or shares:
            shares.append(given if scored else 0)
        coverage = sum(shares) / max(len(shares), 1)
        low = "overloaded" if any(0 < share < 1 for share in shares) else "unreachable"
        return replace(
            BLANK.cameras[0],
            name=name,
            state="ok" if scored or given in ("learning", "model_lost") else given,
            coverage=coverage,
            cause=given if not scored else low if coverage < 0.8 else None,
            scored=scored,
            scored_since_s=since_s,
            scored_until_s=until_s,
        )

    @property
    def told(self):
        return [(type, *brief(gap)) for type, gap in self.notices]

    @property
    def record(self):
        return [brief(gap) for gap in self.stored.values()]


def brief(gap):
    end_s = gap.end_s and int(gap.end_s - T0)
    return "".join(gap.cameras), int(gap.start_s - T0), end_s, gap.cause


def test_a_slow_start_learning_and_a_blip_are_on_record_and_notify_nobody():
    run = Simulation().play(25, a="no_edge").play(100, a="learning").play(75)
    run.play(1, a="stalled").play(9).play(8, a="unreachable").play(90)
    assert run.told == []
    assert run.record == [
        ("a", 0, 25, "starting"),
        ("a", 25, 125, "learning"),
        ("a", 210, 218, "unreachable"),
    ]


@pytest.mark.parametrize("then", ["learning", 1.0])
def test_edges_that_compile_for_a_minute_at_their_first_start_notify_nobody(then):
    run = Simulation("ab").play(5, a="no_edge", b="no_edge").play(60, a="starting", b="starting")
    assert run.monitor.status is None
    assert run.play(10, a=then, b="starting").play(60, a=then, b=then).told == []


def test_an_edge_that_never_finishes_starting_is_notified_after_two_minutes():
    assert [type for type, _ in Simulation().play(121, a="starting").notices] == ["blind"]


def test_a_scene_has_no_state_for_mqtt_until_it_has_started():
    run = Simulation().play(25, a="no_edge")
    assert run.monitor.status is None
    assert run.play(10, a="no_edge").monitor.status.state == "blind"
    assert run.told == [("blind", "a", 0, None, "no_edge")]


def test_a_lasting_loss_is_notified_once_and_so_is_its_end():
    run = Simulation("ab").play(100).play(40, a="dark", b="dark").play(5, b="dark").play(200)
    assert run.told == [("blind", "ab", 100, None, "dark"), ("recovered", "ab", 100, 145, "dark")]


def test_one_dead_camera_of_two_is_notified_also_around_an_outage_of_the_server():
    run = Simulation("ab").play(100).play(100, b="login_refused")
    run.kill(60).play(100, b="login_refused").play(100)
    assert run.told == [
        ("degraded", "b", 100, None, "login_refused"),
        ("gap", "ab", 200, 262, "server_down"),
        ("gap", "b", 100, 362, "login_refused"),
    ]


@pytest.mark.parametrize(("down_s", "up_s"), [(8, 5), (3, 7), (25, 15)])
def test_a_flapping_camera_is_notified_without_a_flood(down_s, up_s):
    run = Simulation().play(100)
    for _ in range(30):
        run.play(down_s, a="unreachable").play(up_s)
    end_s = int(run.now_s - up_s - T0)
    run.play(100)
    assert [notice[0] for notice in run.told] in (["blind", "recovered"] * n for n in (1, 2))
    assert (run.told[0][2], run.told[-1][3]) == (100, end_s)
    assert len(run.record) == 30


def test_overload_is_notified_from_when_it_began():
    run = Simulation().play(100).play(100, a=0.4).play(100)
    (first, begun), (second, ended) = run.notices
    assert (first, second, ended.cause, ended.partial) == ("degraded", "gap", "overloaded", True)
    assert 100 <= begun.start_s - T0 <= 103
    assert 200 <= ended.end_s - T0 <= 260


def test_a_lost_model_is_notified_also_if_another_detector_goes_on():
    alone = Simulation().play(100).kill(2).play(60, a="model_lost")
    assert alone.told == [("blind", "a", 100, None, "model_lost")]
    assert alone.record[-1] == ("a", 104, None, "model_lost")
    beside = Simulation().play(60, fault=ADVICE["model_lost"])
    assert beside.told == [("degraded", "a", 0, None, "model_lost")]


@pytest.mark.parametrize("fault", [Simulation.kill, Simulation.stop])
def test_the_servers_own_outage_is_notified_afterwards_unless_it_was_a_blip(fault):
    assert fault(Simulation().play(100), 5).play(100).told == []
    run = fault(Simulation().play(100), 60).play(100)
    [(type, *gap)] = run.told
    assert (type, gap[1], gap[3]) == ("gap", 100, "server_down")
    assert run.record == [tuple(gap)]


def test_the_alarm_shows_the_latest_outage_and_remembers_the_first():
    run = Simulation().play(100).play(20, a="dark").play(400).play(20, a="frozen").play(9)
    alarm, earlier = (run.flags.get(kind, "plaza") for kind in ("blind_alarm", "blind_earlier"))
    assert (alarm.who, alarm.time_s - T0, int(alarm.until_s - T0)) == ("frozen", 520, 540)
    assert earlier.time_s - T0 == 100


@pytest.mark.parametrize("seed", [0, 1, 2, 47, 69, 97])
def test_whatever_goes_unscored_for_twelve_seconds_is_inside_a_gap_that_was_notified(seed):
    chance, run = random.Random(seed), Simulation("ab").play(20)
    unscored = {"a": [], "b": []}
    for _ in range(40):
        start_s, seconds = run.now_s, chance.choice([1, 4, 7, 9, 13, 40, 80])
        fault = chance.choice(["a", "b", "ab", "kill", "stop", "none", "none"])
        if fault == "kill":
            run.kill(seconds, disk_works=chance.random() < 0.5)
        elif fault == "stop":
            run.stop(seconds)
        else:
            run.play(seconds, **({} if fault == "none" else dict.fromkeys(fault, "unreachable")))
        for camera in {"kill": "ab", "stop": "ab", "none": ""}.get(fault, fault):
            spans = unscored[camera]
            joined = spans and spans[-1][1] == start_s
            spans.append((spans.pop()[0] if joined else start_s, run.now_s))
    run.play(150)
    for camera, spans in unscored.items():
        told = [gap for _, gap in run.notices if camera in gap.cameras and gap.end_s]
        for start_s, end_s in (span for span in spans if span[1] - span[0] >= 12):
            for time_s in range(int(start_s) + 2, int(end_s)):
                assert any(gap.start_s <= time_s <= gap.end_s for gap in told), run.told


def test_the_record_groups_cameras_filters_and_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(gaps, "MAX_STORED_GAPS", 3)
    lasting = Gap("yard", ("a",), 5, None, "dark")
    down = [Gap("plaza", (c,), 100, end_s, "server_down") for c, end_s in (("a", 160), ("b", 161))]
    old, waiting = (Gap("plaza", ("a",), start_s, start_s + 5, "stalled") for start_s in (10, 200))
    with closing(Database(tmp_path)) as database, database.writing() as connection:
        for gap in (lasting, old, *down, replace(waiting, end_s=None)):
            gaps.saving(gap).write(connection)

        def listed(scene=None, span_s=(0, 999), limit=9):
            return gaps.select(connection, [waiting], scene, span_s, limit)

        both = Gap("plaza", ("a", "b"), 100, 161, "server_down")
        assert listed() == [waiting, both, lasting]
        assert listed(limit=2) == listed("plaza") == [waiting, both]
        assert listed(span_s=(170, 200)) == [lasting]
        gaps.closing_open_gaps(300).write(connection)
        assert listed("yard")[0].end_s == 300
