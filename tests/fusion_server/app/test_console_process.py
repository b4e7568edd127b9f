"""The console's process beside a real server: it is killed, stopped, and left alone."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.console import PASSWORD, add_users, stranger, with_token
from tests.support.processes import eventually
from tests.support.scripted import ScriptedEdge, make_site, serving

pytestmark = pytest.mark.live

CONSOLE = "fusion_server.console"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    site = make_site(tmp_path_factory.mktemp("process") / "site", {"plaza": ["north"]})
    add_users(site, ada="admin")
    with serving(site) as server:
        yield server


@pytest.fixture
def api(server):
    api = with_token(server.site, "admin")
    eventually(lambda: api.get("/status").is_success, "the console answers")
    return api


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_the_console_runs_at_lower_priority_without_the_detectors_libraries(server, api):
    console = server.child(CONSOLE)
    assert console.nice() == min(psutil.Process(server.process.pid).nice() + 5, 19)
    libraries = " ".join(each.path for each in console.memory_maps())
    assert "pydantic_core" in libraries
    assert not [name for name in ("llvmlite", "sklearn", "scipy") if f"/{name}/" in libraries]


def test_a_hung_console_is_a_fault_scoring_goes_on_and_a_dead_one_is_replaced(server, api):
    console = server.child(CONSOLE)
    console.suspend()
    eventually(lambda: server.metric("viewfuse_server_fault", part="console"), "the fault")
    assert "no page shows alarms" in server.status().faults["console"]
    with ScriptedEdge(server.site, "plaza/north") as edge:
        eventually(lambda: server.scene("plaza").scores, "it scores")
        edge.bolt(60)
        eventually(lambda: server.metric("viewfuse_events_total"), "an event")

    with suppress(psutil.NoSuchProcess):
        console.kill()
    eventually(lambda: has_ended(console), "it is dead")
    # The port stays open, so this request waits for the next process.
    assert with_token(server.site, "operator").get("/events").json()["events"]
    assert server.child(CONSOLE).pid != console.pid
    eventually(lambda: not server.status().faults["console"], "the fault is over")
    assert "is being started again" in server.log.read_text()


def test_with_a_stopped_server_users_log_in_and_are_shown_the_outage(server, api):
    server.process.send_signal(signal.SIGSTOP)
    try:
        time.sleep(1)  # The longest that a status is reused.
        answer = api.get("/status")
        assert answer.status_code == 503
        assert "does not answer" in answer.json()["detail"]
        login = stranger(server.site).post("/login", data={"name": "ada", "password": PASSWORD})
        assert login.status_code == 303
    finally:
        server.process.send_signal(signal.SIGCONT)
    eventually(lambda: api.get("/status").is_success, "it answers again")


def test_even_a_hung_console_dies_with_its_server(server, api):
    console = server.child(CONSOLE)
    console.suspend()
    server.process.kill()
    eventually(lambda: has_ended(console), "the console ends")
