"""`up` restarts what hangs, and nothing else. Small scripts stand for the servers and edges."""

import os
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from common.runtime.process import BUSY_S, HUNG_S
from tests.support.processes import eventually
from tests.support.scripted import make_site
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence
from viewfuse.site import forking, supervisor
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


@pytest.mark.skipif(sys.platform != "linux", reason="edges are forked on Linux only")
def test_a_parent_that_cannot_load_is_not_tried_again(tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor, "COMMAND", ("sh", "-c", "exec sleep 600"))
    monkeypatch.setattr(supervisor, "PARENT_COMMAND", ("false",))
    monkeypatch.setattr(supervisor, "Backoff", lambda *_: SimpleNamespace(fail=lambda: 0.0))
    site = make_site(tmp_path / "site", {"s": "ab"}, trained=False)
    [role] = supervisor._parent_roles(site.read_config())
    with Supervisor(site) as up:
        up.poll()
        parent = up._children[role]
        parent.process.wait(60)
        for _ in range(3):
            up.poll()
        assert up._children[role] is parent
        assert up._children["edge", "s/b"].process.poll() is None


@pytest.mark.live
@pytest.mark.skipif(sys.platform != "linux", reason="edges are forked on Linux only")
def test_edges_share_their_parents_memory_and_do_not_depend_on_it(tmp_path, monkeypatch):
    def running(role):
        up.poll()
        child = up._children.get(role)
        return child and child.has_spoken and child.process.poll() is None and child

    def restarted(role, earlier):
        return eventually(lambda: running(role) is not earlier and running(role), "a restart", 300)

    write_pets_sequence(tmp_path, mill(1, seed=1), views=1, size=(320, 240))
    cameras = {name: {"source": str(tmp_path / "View_001")} for name in "ab"}
    site = make_site(tmp_path / "a site", {"s": "ab"}, trained=False, cameras=cameras)
    a, b, parent = ("edge", "s/a"), ("edge", "s/b"), *supervisor._parent_roles(site.read_config())
    # This stands for the server, and for an edge that starts on its own.
    monkeypatch.setattr(supervisor, "COMMAND", (sys.executable, "-c", HEALTHY))
    with (tmp_path / "log").open("wb") as log, Supervisor(site, output=log) as up:
        first, other = restarted(a, None), restarted(b, None)
        edge = psutil.Process(first.process.pid)
        assert edge.cmdline()[1:7] == ["-P", "-m", "viewfuse", "edge", str(site.folder), "s/a"]
        assert (edge.ppid(), os.getpgid(edge.pid)) == (os.getpid(), edge.pid)
        assert edge.memory_full_info().uss < 0.5 * edge.memory_info().rss

        edge.kill()
        second = restarted(a, first)
        assert first.process.poll() == -signal.SIGKILL
        assert isinstance(second.process, forking.ForkedProcess)

        monkeypatch.setattr(forking, "_FORK_S", 0.2)
        monkeypatch.setattr(supervisor, "PARENT_COMMAND", (sys.executable, "-c", "exit(1)"))
        stuck = running(parent)
        stuck.process.send_signal(signal.SIGSTOP)
        second.process.kill()
        assert not isinstance(restarted(a, second).process, forking.ForkedProcess)
        assert stuck.process.wait(60) == -signal.SIGKILL
        assert running(b) is other
    assert other.process.poll() == 0
    assert "Traceback" not in (tmp_path / "log").read_text()
