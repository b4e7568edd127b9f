"""Learning in a real server, with its training process."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import psutil
import pytest

from common.errors import InputError
from fusion_server.app import main
from fusion_server.control.requests import EventRequests, ModelRequests
from fusion_server.models.store import ModelStore
from fusion_server.store.records import EventFilter, NotFoundError
from tests.support.faults import full_disk
from tests.support.processes import eventually
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import ScriptedEdge, make_site, serving

pytestmark = pytest.mark.live

QUICK = {"first_model_after_s": 12}


def trainer_of(server):
    return eventually(lambda: server.child("fusion_server.learning"), "training starts")


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_first_model_comes_through_a_full_disk_a_killed_trainer_and_a_killed_server(
    tmp_path, monkeypatch
):
    (tmp_path / "common.py").write_text("raise SystemExit('a module of the user was imported')")
    monkeypatch.chdir(tmp_path)
    site = make_site(tmp_path / "site", {"plaza": ["a"]}, trained=False, learning=QUICK)
    with ScriptedEdge(site, "plaza/a") as edge:
        with serving(site) as server:
            server.wait_for("plaza", "learning")
            with full_disk(server.process.pid):
                eventually(lambda: server.metric("viewfuse_learning_overdue"), "the alert")
                assert "cannot be written" in server.scene("plaza").learning.waiting_for
            trainer = trainer_of(server)
            eventually(lambda: trainer.nice() > psutil.Process().nice(), "it has a low priority")
            trainer.kill()
            eventually(lambda: "killed" in server.scene("plaza").learning.waiting_for, "a reason")
            trainer = trainer_of(server)
            server.process.send_signal(signal.SIGKILL)
            eventually(lambda: has_ended(trainer), "the trainer ends with its server")
        assert not ModelStore(site.scene_state("plaza")).entries
        with serving(site) as server:
            eventually(lambda: server.scene("plaza").learning.progress, "the record is read")
            assert server.scene("plaza").learning.progress == 1
            eventually(lambda: server.scene("plaza").state == "watching", "a model", 180)
            edge.bolt()
            eventually(lambda: server.metric("viewfuse_events_total"), "an event")
            assert not server.metric("viewfuse_learning_overdue")


@contextmanager
def server_parts(site):
    """A server in this process: its service, its store and its learning."""
    parts, stop = [], threading.Event()

    def instead_of_a_console(service, _listener, handlers, _reload):
        parts.extend((service, handlers[EventRequests], handlers[ModelRequests]))
        return mock.Mock(fault="", logins_fault="")

    with mock.patch.object(main, "ConsoleProcess", instead_of_a_console):
        thread = threading.Thread(target=main.serve, args=(site, stop))
        thread.start()
        try:
            yield eventually(lambda: parts, "the server starts")
        finally:
            stop.set()
            thread.join()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


def test_a_person_marks_retrains_previews_goes_live_and_rolls_back_with_no_gap(tmp_path, receiver):
    site = make_site(tmp_path / "site", {"plaza": ["a"]})
    add_webhook(site, "pager", receiver.url, notices=["report.model"])
    with server_parts(site) as (service, store, learning), ScriptedEdge(site, "plaza/a") as edge:

        def status():
            return service.status().scenes[0]

        with pytest.raises(NotFoundError):
            learning.versions("moon")
        with pytest.raises(InputError, match="no model version 7"):
            learning.make_live("plaza", 7, "ada")
        eventually(lambda: status().fused_frames > 170, "some calm footage")
        edge.bolt()
        [event] = eventually(lambda: [e for e in store.events().events if e.closed], "an event")
        store.mark(event.id, "false", "ada")
        eventually(lambda: time.time() > event.end_s + 7, "the event's margin is over")
        edge.bolt()
        unmarked = EventFilter(verdict="unmarked")
        [repeat] = eventually(
            lambda: [e for e in store.events(unmarked).events if e.closed], "a repeat"
        )

        learning.retrain("plaza", "ada")
        eventually(lambda: learning.training("plaza").state in ("idle", "failed"), "a model", 180)
        assert [(v.version, v.state, v.created_by) for v in learning.versions("plaza")] == [
            (2, "candidate", "ada"),
            (1, "live", ""),
        ]
        [row] = learning.preview("plaza", 2).rows
        assert (row.event_id, row.live.raises, row.candidate.raises) == (event.id, True, False)
        assert row.live.peak == pytest.approx(event.peak, rel=0.02)

        unscored = []
        watcher = mock.Mock(
            observe=lambda _, steps: unscored.extend(not s.frame_scores for s in steps)
        )
        service.call(lambda: service.observers.append(watcher))
        for version in (2, 1):
            learning.make_live("plaza", version, "ada")
            assert service.call(lambda: service.scenes["plaza"].models["crowd"].version) == version
            unscored_before = len(unscored)
            eventually(lambda n=unscored_before: len(unscored) > n + 5, "more frames")
        assert not any(unscored)
        assert learning.versions("plaza")[1].held
        [told] = eventually(lambda: receiver.taken("report.model"), "people are told")
        assert (told["events"], told["model"]["live"]) == ([repeat.id], True)
        assert "no longer raises on 1 earlier event (unusually fast movement)" in told["text"]

        store.mark(event.id, None, "ada")
        assert learning.preview("plaza", 2).rows == ()


def test_the_server_itself_never_imports_scikit_learn():
    script = "import sys, fusion_server.learning.scheduler; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
