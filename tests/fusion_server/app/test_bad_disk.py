"""The real server, started on a read-only disk, on a full one, or with damaged logins."""

import sqlite3
import subprocess
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from fusion_server.models.model_file import save_model
from tests.support.console import PASSWORD, add_users, stranger, with_token
from tests.support.needs import program
from tests.support.processes import COMMAND, eventually, running
from tests.support.receivers import Receiver, add_webhook
from tests.support.scripted import ScriptedEdge, Server, make_site, model_of, serving
from tests.support.stored import made_up_event, store_events
from viewfuse.site.status import describe_server

pytestmark = pytest.mark.live

# Shell commands that run in a mount namespace of the server's own. $0 is the site folder.
READ_ONLY = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0"'
FULL = (
    'cp -a "$0" "$0.copy" && mount -t tmpfs -o size=16m none "$0" && cp -a "$0.copy/." "$0" '
    '&& ! cp /dev/zero "$0/filler"'
)
DISKS = {"read-only": READ_ONLY, "full disk": FULL}


def command_on(disk, site, verb, *options):
    shell = [program("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*shell, READ_ONLY, site.folder], check=False).returncode:
        pytest.skip("the kernel allows no mounts in a namespace")
    return [*shell, f'{disk} && exec "$@"', site.folder, *COMMAND, verb, site.folder, *options]


@contextmanager
def serving_on(disk, site, *options):
    log = site.folder.with_suffix(".log")
    with running(command_on(disk, site, "fusion", *options), log) as process:
        server = Server(site, process, log)
        eventually(lambda: process.poll() is not None or server.status(), "the server answers")
        assert process.poll() is None, log.read_text()
        yield server
    assert process.returncode == 0, log.read_text()
    assert "Traceback" not in log.read_text()


def a_bolt_is_notified(server, receiver):
    with ScriptedEdge(server.site, "plaza/north") as edge:
        eventually(lambda: server.scene("plaza").scores, "it scores")
        edge.bolt(60)
        return eventually(lambda: receiver.taken("event.raised"), "the notice")


def log_in(site):
    browser = stranger(site)
    return browser, browser.post("/login", data={"name": "ada", "password": PASSWORD})


@pytest.mark.parametrize("fault", DISKS)
def test_on_a_disk_that_takes_nothing_it_starts_notifies_and_lets_people_in(tmp_path, fault):
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    add_users(site, ada="admin")
    store_events(site.server_state("main"), [old := made_up_event("plaza", 4e9)])
    (site.scene_state("plaza") / ".model.0a.partial").touch()
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with serving_on(DISKS[fault], site) as server:
            eventually(lambda: fault in describe_server(server.status()), "status shows it")
            assert server.metric("viewfuse_store_fault") == 1
            [notice] = a_bolt_is_notified(server, receiver)
            browser, answer = log_in(site)
            assert answer.status_code == 303
            assert sum(fault in f for f in browser.get("/api/v1/status").json()["faults"]) == 1
            for id in (old.id, notice["event"]["id"]):
                assert browser.get(f"/api/v1/events/{id}").status_code == 200
            if fault == "full disk":
                Path(f"/proc/{server.process.pid}/root{site.folder}/filler").unlink()
                eventually(lambda: server.metric("viewfuse_store_fault") == 0, "it is over")
                assert notice["event"]["id"] in browser.get("/api/v1/events").text


@pytest.mark.parametrize("fault", DISKS)
def test_a_disk_that_takes_nothing_can_be_backed_up(tmp_path, fault):
    site = make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)
    store_events(site.server_state("main"), [event := made_up_event("plaza", 1e9)])
    subprocess.run(command_on(DISKS[fault], site, "backup", tmp_path / "site.zip"), check=True)
    with zipfile.ZipFile(tmp_path / "site.zip") as archive:
        copy = archive.extract("site/state/servers/main/events.sqlite", tmp_path / "copy")
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("SELECT id FROM events").fetchall() == [(event.id,)]


def test_a_read_only_site_that_never_ran_scores_with_the_model_that_it_is_given(tmp_path):
    site = make_site(tmp_path / "site", {"plaza": ["north"]}, trained=False)
    save_model(model_of("north"), tmp_path / "plaza.model")
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with serving_on(READ_ONLY, site, f"--model=plaza={tmp_path / 'plaza.model'}") as server:
            a_bolt_is_notified(server, receiver)
            assert server.metric("viewfuse_store_fault") == 1


def test_with_damaged_logins_it_notifies_admits_nobody_and_recovers_without_a_restart(tmp_path):
    site = make_site(tmp_path / "site", {"plaza": ["north"]})
    path, program = add_users(site, ada="admin").path, with_token(site, "admin")
    whole = path.read_bytes()
    path.write_bytes(b"no database" * 100)
    with Receiver() as receiver:
        add_webhook(site, "pager", receiver.url)
        with serving(site) as server:
            a_bolt_is_notified(server, receiver)
            eventually(lambda: "logins.sqlite is damaged" in describe_server(server.status()), "it")
            assert server.metric("viewfuse_server_fault", part="logins") == 1
            browser, answer = log_in(site)
            for page in (answer, browser.get("/", follow_redirects=True), browser.get("/login/0")):
                assert page.status_code == 503
                assert "cannot read its logins" in page.text
                assert str(tmp_path) not in page.text
            assert browser.get("/api/v1/status").status_code == 401
            assert program.get("/status").status_code == 503

            path.write_bytes(whole)
            eventually(lambda: server.metric("viewfuse_server_fault", part="logins") == 0, "over")
            assert log_in(site)[1].status_code == 303
            assert program.get("/status").status_code == 200
