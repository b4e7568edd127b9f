import threading

import pytest

from edge_node.sources.logins import RETRY_S, LoginGuard


@pytest.fixture
def guard(tmp_path):
    def guard(channel=1, version="first", folder=tmp_path, host="recorder"):
        address = f"rtsp://admin@{host}/{channel}"
        return LoginGuard(folder, address, "secret", version, lambda: guard.now_s)

    guard.now_s = 1.8e9
    return guard


def test_a_refusal_holds_for_thirty_minutes_and_through_restarts(guard):
    guard().refused()
    guard.now_s += 1799
    assert guard().wait_s() == 1
    guard.now_s += 1
    assert guard().wait_s() == 0


def test_a_new_secret_is_tried_at_once(guard):
    guard().refused()
    assert guard(version="second").wait_s() == 0


def test_two_refusals_hold_back_every_camera_of_that_recorder_each_half_hour(guard):
    for _ in range(3):
        tried = 0
        for channel in range(16):
            if not guard(channel).wait_s():
                guard(channel).refused()
                tried += 1
        assert tried == 2
        assert guard(host="another").wait_s() == 0
        guard.now_s += RETRY_S


def test_a_channel_without_rights_holds_back_no_other(guard):
    guard(1).refused()
    guard(2).accepted()
    guard(3).refused()
    assert [guard(channel).wait_s() for channel in (1, 2, 3, 4)] == [RETRY_S, 0, RETRY_S, 0]


def test_a_clock_that_was_set_back_does_not_hold_for_years(guard):
    guard().refused()
    guard.now_s -= 1e8
    assert guard().wait_s() == 0


def test_a_folder_that_cannot_be_written_still_holds_until_a_restart(guard, tmp_path, caplog):
    (tmp_path / "file").touch()
    alone = guard(folder=tmp_path / "file" / "logins")
    with alone.turn(threading.Event()):
        alone.refused()
    assert alone.wait_s() == RETRY_S
    assert "cannot write" in caplog.text


@pytest.mark.parametrize("cameras", [1, 16])
def test_a_password_that_may_have_changed_is_tried_five_times_in_half_an_hour(guard, cameras):
    guard().accepted()
    start_s, tried_s = guard.now_s, []
    for second in range(0, 1800, 5):
        guard.now_s = start_s + second
        for channel in range(cameras):
            if not guard(channel).wait_s():
                guard(channel).possibly_refused()
                tried_s.append(second)
    assert (tried_s[:2], len(tried_s)) == ([0, 5], 5)


def test_a_channel_that_keeps_hanging_up_holds_back_no_other(guard):
    for _ in range(5):
        guard(1).possibly_refused()
        guard.now_s += 10
    assert (guard(1).wait_s(), guard(2).wait_s()) == (RETRY_S - 10, 0)


def test_an_old_password_stays_refused_once_another_camera_has_the_new_one(tmp_path):
    def camera(channel, secret_version):
        return LoginGuard(tmp_path, f"rtsp://viewer@recorder/{channel}", "s", secret_version)

    waiting = camera(3, "old")
    camera(1, "old").refused()
    camera(2, "old").refused()
    assert waiting.is_refused
    camera(1, "new").accepted()
    assert waiting.is_refused
    assert not camera(3, "new").is_refused
