"""Sites run from the Compose file that `viewfuse deploy` writes, on stand-in base images."""

import os
from contextlib import ExitStack

import pytest

from common.config.file import editing, entry
from common.config.folder import Site
from tests.support.containers import compose_project, container_test, install_wheel
from tests.support.processes import eventually, free_port, metric, viewfuse
from tests.support.rtsp import rtsp_server
from tests.support.videos import crowd, there_and_back, write_video
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence
from viewfuse.site.editing import create_site

pytestmark = container_test

OWNER = 4321


def hand_over(folder):
    """To a user other than root, as whom the containers must then manage."""
    for path in (folder, *folder.rglob("*")):
        os.chown(path, OWNER, OWNER)


def free_ports():
    return {f"{purpose}_port": free_port() for purpose in ("link", "metrics", "console")}


def test_three_rtsp_streams_go_through_learning_to_an_alert(tmp_path):
    names, site, ports = ("north", "east", "west"), Site(tmp_path / "site"), free_ports()
    for view, name in enumerate(names):
        write_video(tmp_path / f"calm-{name}.mp4", there_and_back(crowd(25, view)))
        write_video(tmp_path / f"bolting-{name}.mp4", crowd(16, view, seed=2, bolts=(10,)))

    def publish(take, exits):
        for name in names:
            exits.enter_context(
                server.publishing(name, tmp_path / f"{take}-{name}.mp4", wait=False)
            )

    wheel = {"env": install_wheel(tmp_path / "installed"), "cwd": tmp_path, "check": True}

    with rtsp_server(tmp_path) as server:
        options = [f"--{name.replace('_', '-')}={port}" for name, port in ports.items()]
        options.append("--detector=crowd")
        sources = [f"plaza/{name}={server.address(name)}" for name in names]
        viewfuse(
            "init", "site", "--password-file", server.password_file, *options, *sources, **wheel
        )
        with editing(site.config_path) as document:
            entry(document, "scenes", "plaza", "learning")["first_model_after_s"] = 25
        hand_over(site.folder)
        viewfuse("deploy", "site", **wheel)

        def is_in(state):
            return metric(ports["metrics_port"], "viewfuse_scene_state", state=state)

        with compose_project(site.folder) as stack, ExitStack() as streams:
            stack("up", "--detach")
            publish("calm", streams)
            eventually(lambda: is_in("learning"), "the scene learns", 90)
            eventually(lambda: is_in("watching"), "the scene has its model", 240)
            assert not stack.alerts("ViewfuseAbnormalEvent")
            streams.close()
            publish("bolting", streams)
            (alert, *_) = eventually(lambda: stack.alerts("ViewfuseAbnormalEvent"), "an alert", 90)
            assert alert["labels"]["scene"] == "plaza"
            eventually(stack.all_healthy, "every container is healthy")
            assert stack("exec", "-T", "edge-plaza-north", "id", "-u") == f"{OWNER}\n"
            shown = stack("logs") + str(stack.containers())
            assert server.password not in shown
            assert "p%40ss" not in shown


@pytest.fixture
def two_servers(tmp_path):
    view = write_pets_sequence(tmp_path / "take", mill(5, seed=1), views=1, size=(320, 180))
    site, places = Site(tmp_path / "site"), {"east": "plaza", "west": "hall"}
    camera = {"cameras": {"a": str(view / "View_001")}}
    scenes = {scene: camera | {"server": name} for name, scene in places.items()}
    create_site(site, {"servers": {name: free_ports() for name in places}, "scenes": scenes})
    hand_over(site.folder)
    viewfuse("deploy", site.folder, check=True)
    return site


def test_one_prometheus_watches_two_servers_that_fail_apart(two_servers):
    with compose_project(two_servers.folder) as stack:

        def seeing():
            return {
                (each["server"], each["scene"]) for each in stack.query("viewfuse_camera_up == 1")
            }

        stack("up", "--detach")
        eventually(lambda: seeing() == {("east", "plaza"), ("west", "hall")}, "both see", 120)
        stack("stop", "fusion-west")
        eventually(lambda: seeing() == {("east", "plaza")}, "the other goes on")
        down = eventually(
            lambda: stack.query('ALERTS{alertname="ViewfuseServerDown"}'), "the rule notices"
        )
        assert [each["server"] for each in down] == ["west"]

        # New ports change nothing of Prometheus but its files.
        with editing(two_servers.config_path) as document:
            entry(document, "servers", "west").update(free_ports())
        viewfuse("deploy", two_servers.folder, check=True)
        stack("up", "--detach", "--remove-orphans")
        eventually(lambda: len(seeing()) == 2, "what runs is what was written", 120)
