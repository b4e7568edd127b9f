import fcntl
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import pytest

from common.errors import InputError, StorageError
from common.runtime.files import replace_text
from fusion_server.app import takeover
from fusion_server.app.takeover import detach_databases
from fusion_server.store.database import Database
from tests.support.scripted import make_site

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the timer is Linux's")

SERVER = """
import sys, threading, pathlib
from common.runtime.lease import Lease
lease = Lease(pathlib.Path(sys.argv[1]), float(sys.argv[2]))
print("released" if lease.was_released else "claimed", flush=True)
lease.wait(threading.Event())
print("holding", flush=True)
sys.stdin.read()
lease.release()
"""


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:

        def start(*expected, length_s=2):
            command = [sys.executable, "-c", SERVER, tmp_path, str(length_s)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            server = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(server.kill)
            assert [server.stdout.readline().strip() for _ in expected] == list(expected)
            return server

        yield start


def test_a_server_holds_only_once_the_last_one_has_ended_even_if_that_is_frozen(start):
    first = start("claimed", "holding")
    second = start("claimed", "holding")
    assert first.poll() is not None
    second.send_signal(signal.SIGSTOP)
    start("claimed", "holding")
    second.send_signal(signal.SIGCONT)
    assert second.wait() == -signal.SIGKILL  # Had it run again, it would have ended by itself.


def test_only_an_orderly_stop_spares_the_next_server_its_wait(start):
    start("claimed", "holding").communicate()
    start("released", "holding", length_s=600).kill()
    start("claimed", length_s=600)


@pytest.mark.parametrize("earlier", ["", "released", "lost-machine"])
def test_only_a_server_that_has_a_lease_is_taken_over(tmp_path, monkeypatch, earlier):
    def claim(_folder):  # A real lease would kill the tests' process.
        raise InputError("claimed")

    monkeypatch.setattr(takeover, "Lease", claim)
    site = make_site(tmp_path / "site", {})
    folder = site.server_state("main")
    replace_text(folder / "lock", "")
    if earlier:
        replace_text(folder / ".lease" / earlier, "")
    with (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        outcome = "claimed" if earlier == "lost-machine" else "Stop it first"
        taking_over = takeover.taking_over(site, None, threading.Event())
        with pytest.raises(InputError, match=outcome), taking_over:
            pass


def add_run(connection, number):
    connection.execute("INSERT INTO runs VALUES (?, 0)", (number,))


def test_a_lost_servers_locks_and_late_writes_do_not_reach_the_next_one(tmp_path):
    with closing(Database(tmp_path)) as old, closing(Database(tmp_path)) as new:
        with old.writing() as connection:
            add_run(connection, 1)
        with old.writing() as late:
            add_run(late, 2)
            detach_databases(tmp_path)
            with new.writing() as connection:
                add_run(connection, 3)
        with closing(sqlite3.connect(new.path)) as fresh:
            assert fresh.execute("SELECT from_s FROM runs").fetchall() == [(1,), (3,)]
            assert fresh.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_server_whose_clock_stood_still_writes_nothing_after_a_takeover(tmp_path, monkeypatch):
    (own := tmp_path / "own").touch()
    monkeypatch.setenv("VIEWFUSE_LEASE", str(own))
    replace_text(tmp_path / "index.json", "before")
    with closing(Database(tmp_path)) as old:
        with old.writing() as connection:
            add_run(connection, 1)
        own.unlink()
        with pytest.raises(StorageError, match="taken over"), old.writing():
            pass
        with pytest.raises(OSError, match="taken over"):
            replace_text(tmp_path / "index.json", "after")
        with monkeypatch.context() as successor:
            successor.delenv("VIEWFUSE_LEASE")
            detach_databases(tmp_path)
        inode = old.path.stat().st_ino
        with pytest.raises(StorageError, match="taken over"):
            old.repair()
        assert old.path.stat().st_ino == inode
    assert (tmp_path / "index.json").read_text() == "before"
