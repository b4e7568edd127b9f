"""`init`, `up`, `status` and `camera`, as a user runs them."""

import json
import sys
import time

import psutil
import pytest

from common.config.folder import Site
from fusion_server.models.model_file import save_model
from tests.support.edges import camera_site
from tests.support.processes import COMMAND, eventually, free_port, running, viewfuse
from tests.support.scripted import Server, model_of
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence

pytestmark = pytest.mark.live


def test_a_site_runs_through_crashes_and_changes_of_cameras(tmp_path):
    def command(*arguments):
        result = viewfuse(*arguments, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def child(word):
        children = psutil.Process(up.pid).children()
        return next((c for c in children if c.status() != "zombie" and word in c.cmdline()), None)

    # A user's own modules, in the folder from which they run viewfuse.
    (tmp_path / "common.py").write_text("raise SystemExit('the wrong common')")
    write_pets_sequence(tmp_path, mill(6, seed=1), views=1, size=(320, 240))
    save_model(model_of("a"), tmp_path / "plaza.model")
    ports = [f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")]
    command("init", "site", "--detector=crowd", *ports, "plaza/north=View_001")
    stopped = viewfuse("status", "site", cwd=tmp_path)
    assert (stopped.returncode, "plaza: NOT WATCHED" in stopped.stdout) == (1, True)

    log = tmp_path / "up.log"
    with running([*COMMAND, "up", "site", "--model=plaza=plaza.model"], log, cwd=tmp_path) as up:
        server = Server(Site(tmp_path / "site"), up, log)
        eventually(server.status, "the server answers")
        server.wait_for("plaza", "watching")
        first_edge = child("plaza/north")

        command("camera", "add", "site", "yard/gate=View_001")
        server.wait_for("yard", "learning")
        assert "plaza: watching" in command("status", "site")
        command("camera", "rekey", "site", "yard/gate")
        eventually(
            lambda: server.metric("viewfuse_link_refused_total") or "no link" in log.read_text(),
            "the old key fails",
        )
        server.wait_for("yard", "learning")
        command("camera", "remove", "site", "yard/gate")
        eventually(lambda: not child("yard/gate") and not server.scene("yard"), "yard is gone")

        # From here on the config has a typo, and all that is restarted runs on the last good one.
        server.site.config_path.write_text("scenes:\n  plaza:\n    camers:\n")
        killed = child("fusion")
        killed.kill()
        eventually(
            lambda: getattr(server.status(), "process_id", killed.pid) != killed.pid, "a new server"
        )
        server.wait_for("plaza", "watching")
        assert child("plaza/north") == first_edge
        first_edge.kill()
        # A new edge may be there before the server has missed the old one.
        eventually(lambda: child("plaza/north") not in (None, first_edge), "a new edge")
        restarted_s = time.time()
        eventually(
            lambda: server.scene("plaza").cameras[0].scored_until_s > restarted_s, "its scores"
        )
        server.wait_for("plaza", "watching")
        status = json.loads(command("status", "site", "--json"))["main"]
        assert 'line 3: unknown key "camers"' in status["config_error"]
        scenes = status["scenes"]
        assert [(scene["name"], scene["model_versions"]) for scene in scenes] == [
            ("plaza", {"crowd": 1})
        ]

        children = psutil.Process(up.pid).children()
        up.kill()
        eventually(lambda: not any(map(is_alive, children)), "no process outlives `up`")
    assert "Traceback" not in log.read_text()


def test_the_compose_demos_server_ends_when_its_model_is_trained_again(tmp_path):
    write_pets_sequence(tmp_path, mill(1, seed=1), views=1, size=(320, 240))
    save_model(model_of("a"), tmp_path / "plaza.model")
    ports = [f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")]
    viewfuse("init", "site", "--detector=crowd", *ports, "plaza/north=View_001", cwd=tmp_path)
    log = tmp_path / "fusion.log"
    command = [*COMMAND, "fusion", "site", "--model=plaza=plaza.model", "--end-on-new-model"]
    with running(command, log, cwd=tmp_path) as fusion:
        eventually(Server(Site(tmp_path / "site"), fusion, log).status, "the server answers")
        save_model(model_of("a"), tmp_path / "plaza.model")
        assert fusion.wait(60) == 1
    assert "The model's file was replaced" in log.read_text()


@pytest.mark.parametrize(
    ("command", "module", "step", "thread"),
    [
        (["fusion"], "fusion_server.ingest.loop", "IngestLoop._tick", "MainThread"),
        (["edge", "plaza/north"], "edge_node.app.uplink", "Uplink._ping", "the link"),
    ],
    ids=["server", "edge"],
)
def test_a_deadlocked_process_ends_and_says_where(tmp_path, command, module, step, thread):
    write_pets_sequence(tmp_path, mill(1, seed=1), views=1, size=(320, 240))
    site = camera_site(tmp_path / "site", {"plaza": {"cameras": {"north": "../View_001"}}})
    script = (
        f"import threading, {module} as product, common.runtime.process as watchdog\n"
        "watchdog.HUNG_S = 5\n"
        f"product.{step} = lambda *_: threading.Event().wait()\n"
        "from viewfuse.cli.main import main; main()"
    )
    arguments = [sys.executable, "-c", script, command[0], site.folder, *command[1:]]
    with running(arguments, tmp_path / "log") as process:
        assert process.wait(120) == 1
    assert f'The thread "{thread}" has hung' in (tmp_path / "log").read_text()


def is_alive(process):
    try:
        return process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False
