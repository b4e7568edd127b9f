"""Replay, on a clock that the test moves."""

import itertools
import shutil

import pytest

from common.config.site import ReplayConfig
from common.errors import InputError
from edge_node.sources.live import ServerClock
from edge_node.sources.replay import ReplayFeed, ReplaySchedule, ReplaySource
from tests.support.videos import crowd, write_video

ORIGIN_S = 1_800_000_000


class Player:
    def __init__(self, folder, sources, others=(), at_s=0.0, **settings):
        self.now_s = at_s
        self.clock = ServerClock(lambda: self.now_s, lambda: self.now_s + ORIGIN_S)
        config = ReplayConfig(origin_s=ORIGIN_S, **settings)
        self.replay = ReplaySource(
            ReplayFeed(sources, config, others, 0.25, True), folder, self.clock
        )
        self.replay._closed.wait = self.sleep
        self.frames = filter(None, self.replay.frames(lambda _: True, 320))

    def sleep(self, seconds):
        self.now_s += max(seconds, 1e-6)

    def next(self, count=1):
        """Each frame's time from the origin, position, and whether a cut precedes it."""
        frames = itertools.islice(self.frames, count)
        return [(round(f.time_s - ORIGIN_S, 3), f.index, f.after_cut) for f in frames]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("replay")
    write_video(folder / "short.mp4", crowd(6)[:15])
    write_video(folder / "long.mp4", crowd(6)[:25])
    return folder


def test_the_programme_repeats_before_and_after_its_origin():
    schedule = ReplaySchedule([3, 5], origin_s=100)
    assert schedule.at(100.0) == (0, 100, 103)
    assert schedule.at(111.5) == (1, 111, 116)
    assert schedule.at(99.99) == (1, 95, 100)


def test_takes_are_paced_start_on_whole_seconds_and_meet_in_cuts(folder):
    player = Player(folder, ("short.mp4", "long.mp4@20-24"))
    played = player.next(22)
    assert played[:2] == [(0.0, 0, True), (0.1, 1, False)]
    assert played[14:17] == [(1.4, 14, False), (2.0, 20, True), (2.1, 21, False)]
    assert played[20:] == [(3.0, 0, True), (3.1, 1, False)]
    assert player.now_s == pytest.approx(3.1, abs=1e-4)
    assert (player.replay.playing, player.replay.condition) == ("short", "ok")


def test_views_of_different_lengths_stay_in_step_whenever_each_starts(folder):
    early = Player(folder, ("short.mp4",), [("long.mp4",)], at_s=0.0)
    late = Player(folder, ("long.mp4",), [("short.mp4",)], at_s=7.15)
    assert late.next()[0] == (7.2, 12, True)
    assert early.next(43)[-1] == (7.2, 12, False)


def test_an_edge_that_falls_behind_skips_to_the_present(folder):
    player = Player(folder, ("long.mp4",))
    player.next(2)
    player.now_s = 2.0
    assert player.next()[0][:2] == (1.9, 19)
    assert player.replay.skipped == 17
    player.now_s = 601.0
    assert player.next()[0] == (601.0, 10, True)


def test_a_clock_that_is_set_back_is_not_waited_for(folder):
    player = Player(folder, ("long.mp4",))
    player.next(2)
    player.clock.lead_s -= 3600
    assert player.next()[0] == (-3599.9, 1, True)


def test_a_recording_that_goes_missing_is_a_fault_until_it_is_back(folder, tmp_path):
    shutil.copy(folder / "short.mp4", tmp_path)
    player = Player(tmp_path, ("short.mp4",))
    (tmp_path / "short.mp4").unlink()
    frames = player.replay.frames(lambda _: True, 320)
    assert (next(frames), player.replay.condition) == (None, "unreachable")
    shutil.copy(folder / "short.mp4", tmp_path)
    assert next(filter(None, frames)).index == 0
    assert player.replay.condition == "ok"


def test_too_few_take_lengths_are_refused(folder):
    with pytest.raises(InputError, match="take_seconds"):
        Player(folder, ("short.mp4", "long.mp4"), take_seconds=[2])
