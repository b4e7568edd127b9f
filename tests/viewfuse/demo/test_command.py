import os
import pty
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.containers import PROJECT, install_wheel
from tests.support.processes import COMMAND, eventually, free_port, metric, running, viewfuse


def on_free_ports(metrics_port):
    return [
        "--link-port",
        free_port(),
        "--console-port",
        free_port(),
        "--metrics-port",
        metrics_port,
    ]


def assert_the_rules_and_the_manual_match_the_metrics(port):
    text = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
    served = set(re.findall(r"# TYPE viewfuse_(\w+?)(?:_created)? ", text))
    manual = (PROJECT / "docs/reference/metrics.md").read_text()
    assert not {name for name in served if f"`{name}`" not in manual}
    rules = (PROJECT / "deploy/prometheus/viewfuse.rules.yml").read_text()
    assert set(re.findall(r"viewfuse_(\w+?)(?:_bucket|_count)?\b", rules)) <= served


@pytest.mark.live
def test_a_wheel_shows_an_event_from_any_folder_and_stops_cleanly(tmp_path):
    environment = install_wheel(tmp_path / "installed") | {"XDG_CACHE_HOME": str(tmp_path)}
    (tmp_path / "common.py").write_text("raise SystemExit('a file of the user was imported')")
    log = tmp_path / "output"
    command = [tmp_path / "installed/bin/viewfuse", "demo", *on_free_ports(free_port())]
    with running(command, log, cwd=tmp_path, env=environment) as demo:
        eventually(lambda: "event 1 ended" in log.read_text() or demo.poll(), "an event", 450)
        children = psutil.Process(demo.pid).children()
        demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0, log.read_text()
    said = log.read_text()
    assert "This footage is generated" in said
    assert re.search(r"camera-3 is up, playing Time_12-30.*EVENT 1 raised", said, re.DOTALL)
    assert "\x1b" not in said
    assert len(children) == 5
    assert not any(child.is_running() for child in children)
    assert list((tmp_path / "installed").rglob("*.nbi")), "the clone ran, not the wheel"


@pytest.mark.live
def test_a_partial_copy_of_pets_is_scored_live_on_a_terminal(tmp_path, footage):
    port, (screen, terminal), shown = free_port(), pty.openpty(), bytearray()

    def read_screen():
        with os.fdopen(screen, "rb", buffering=0) as file, suppress(OSError):
            while text := file.read(65536):
                shown.extend(text)

    options = ["--footage", footage / "Crowd_PETS09", "--folder", tmp_path, *on_free_ports(port)]
    demo = subprocess.Popen(
        [*COMMAND, "demo", *map(str, options)],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30"},
    )
    os.close(terminal)
    threading.Thread(target=read_screen, daemon=True).start()
    try:
        eventually(lambda: re.search(rb"watching[^\n]*score \d", shown), "the live view", 300)
        assert metric(port, "viewfuse_camera_up", camera="camera-1") == 1
        assert metric(port, "viewfuse_camera_up", camera="camera-2") is None
        eventually(lambda: b"Time_13-57/View_001" in shown, "the second sequence plays")
        assert_the_rules_and_the_manual_match_the_metrics(port)
    finally:
        demo.terminate()
    assert demo.wait(30) == 0


def test_a_port_in_use_is_found_before_any_work(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = viewfuse("demo", "--folder", tmp_path, *on_free_ports(taken.getsockname()[1]))
    assert done.returncode == 2
    assert "--metrics-port" in done.stderr
    assert not (tmp_path / "Crowd_generated").exists()
