"""What counts as a hang, and the signs of life that systemd gets."""

import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import pytest

from common.runtime import process
from common.runtime.process import HUNG_S, START_S, SystemdNotifier, Watchdog, beat


@pytest.fixture(autouse=True)
def cpu(monkeypatch):
    """The CPU time of every thread, which the tests advance. Earlier threads are forgotten."""
    used = {"seconds": 0.0}
    monkeypatch.setattr(process, "_iterations", WeakKeyDictionary())
    monkeypatch.setattr(process, "_cpu_s", lambda _clock: used["seconds"])
    return used


@contextmanager
def blocked_loop():
    begun, done = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: (beat(), begun.set(), done.wait()), name="scoring")
    thread.start()
    begun.wait()
    try:
        yield
    finally:
        done.set()
        thread.join()


def checks_until_hung(each_second=lambda: None):
    dog = Watchdog()
    return next((n for n in range(1, 5000) if each_second() or dog.check()), None)


def test_a_blocked_loop_is_hung_while_another_goes_round():
    with blocked_loop():
        assert checks_until_hung(beat) == HUNG_S
    assert checks_until_hung(beat) is None


@pytest.mark.parametrize(("share", "seconds"), [(1, 120), (0.05, 2400)])
def test_a_turn_that_computes_has_two_minutes_of_cpu_however_busy_the_machine(cpu, share, seconds):
    def compute():
        cpu["seconds"] += share

    with blocked_loop():
        assert checks_until_hung(compute) == pytest.approx(seconds, abs=2)


def test_a_pause_of_the_machine_is_no_hang(monkeypatch):
    with blocked_loop():
        dog = Watchdog()
        assert not dog.check()
        later_s, later_monotonic_s = time.time() + 3600, time.monotonic() + 3600
        monkeypatch.setattr(time, "time", lambda: later_s)
        monkeypatch.setattr(time, "monotonic", lambda: later_monotonic_s)
        assert not dog.check()


def test_a_start_may_be_slow_but_not_endless():
    assert checks_until_hung() == START_S + 1


@pytest.mark.parametrize(
    ("hang", "said"),
    [
        ("threading.Event().wait()", 'The thread "MainThread" has hung'),
        ("re.match('(a*)*b', 'a' * 99)", ""),
    ],
    ids=["blocked", "spinning with the GIL held"],
)
def test_a_hung_process_ends(hang, said):
    script = (
        "import re, signal, threading, time; from common.runtime import process as w\n"
        "w.HUNG_S, w.BUSY_S, w._CHECK_S = 0.5, 0.5, 0.1\n"
        "w.beat(); w.Watchdog().start()\n"
        f"while not signal.getitimer(signal.ITIMER_PROF)[0]: time.sleep(0.01)\n{hang}"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert ended.returncode != 0
    assert said in ended.stderr.decode()
    assert b"Error" not in ended.stderr


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_gets_signs_of_life_and_never_holds_them_up(tmp_path, monkeypatch, abstract):
    monkeypatch.chdir(tmp_path)
    name = f"@viewfuse-{uuid.uuid4()}" if abstract else "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        monkeypatch.setenv("NOTIFY_SOCKET", name)
        notifier = SystemdNotifier()
        for _ in range(2000):
            notifier.alive()
        assert systemd.recv(100).split() == [b"READY=1", b"WATCHDOG=1"]
    notifier.alive()
