"""`up` restarts what hangs, and nothing else. Small scripts stand for the servers and edges."""

import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from common.runtime.process import BUSY_S, HUNG_S
from tests.support.processes import eventually
from tests.support.scripted import make_site
from viewfuse.site import supervisor
from viewfuse.site.supervisor import Supervisor

HEALTHY = "from common.runtime.process import run_supervised; run_supervised().wait()"


@pytest.fixture
def supervise(tmp_path, monkeypatch):
    """Starts a supervisor of one process, on a clock that moves only by `advance`."""
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    monkeypatch.setattr(supervisor, "_STOP_S", 0.0)

    def supervise(script):
        monkeypatch.setattr(supervisor, "COMMAND", (sys.executable, "-c", script))
        up.poll()
        return child()

    def advance(seconds):
        clock.now_s += seconds
        up.poll()

    def child():
        [only] = up._children.values()
        return only

    with Supervisor(make_site(tmp_path / "site", {})) as up:
        supervise.advance, supervise.child = advance, child
        yield supervise


def seconds_until_killed(supervise, child):
    return next(n for n in range(1, 1000) if supervise.advance(1) or child.killed)


def test_a_stopped_process_is_killed_and_started_again(supervise):
    child = supervise(HEALTHY)
    child.process.send_signal(signal.SIGSTOP)
    eventually(lambda: not supervisor._is_busy(child.process.pid), "it has stopped")
    assert seconds_until_killed(supervise, child) <= HUNG_S + 1
    assert child.process.wait(60) == -signal.SIGKILL
    supervise.advance(0)
    supervise.advance(1)
    assert supervise.child().process.poll() is None


def test_a_silent_process_that_computes_gets_minutes(supervise):
    child = supervise("while True: pass")
    eventually(lambda: psutil.Process(child.process.pid).cpu_times().user > 0.3, "it has started")
    assert 0.8 * BUSY_S < seconds_until_killed(supervise, child) <= BUSY_S


def test_a_pause_of_the_machine_kills_nothing_and_a_sign_of_life_forgives_it(supervise):
    child = supervise(HEALTHY)
    for _ in range(4):
        supervise.advance(3600)
        eventually(lambda: supervise.advance(0) or child._silent_s == 0, "a sign of life")
    assert not child.killed


def test_a_process_that_keeps_failing_is_tried_every_few_seconds(supervise):
    pauses_s = []
    supervise("raise SystemExit(1)")
    for _ in range(6):
        child = supervise.child()
        child.process.wait(60)
        supervise.advance(0)
        steps = (n for n in range(1, 99) if supervise.advance(1) or supervise.child() is not child)
        pauses_s.append(next(steps))
    assert pauses_s == [1, 2, 4, 8, 8, 8]
