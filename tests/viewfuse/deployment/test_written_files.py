import json
import os
import re
from pathlib import Path

import pytest

from common.config.file import camera_entry, editing, entry
from common.config.folder import CameraId, Site
from common.config.site import ServerConfig
from common.errors import InputError
from edge_node.app.main import EdgeConfigReader
from tests.support.containers import compose_command, succeed
from tests.support.needs import program
from tests.support.plaza import run_here
from tests.support.processes import viewfuse
from tests.support.receivers import Receiver
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence
from viewfuse.deployment import write
from viewfuse.deployment.compose import engine_warnings
from viewfuse.deployment.write import (
    Deployment,
    export_edge,
    refresh,
    write_containers,
    write_unit,
)
from viewfuse.site.editing import NewCamera, add_cameras, init_site, rekey_camera, remove_camera

NORTH, SOUTH = CameraId("plaza", "north"), CameraId("plaza", "south")
PASSWORDS = {"admin@north.invalid": "p@ss:w/rd#?%$ x", "admin@south.invalid": "the other one"}


def cameras(*texts):
    return [NewCamera.parse(text) for text in texts]


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "my $ite")
    both = cameras(*(f"plaza/{name}=rtsp://admin@{name}.invalid/1" for name in ("north", "south")))
    init_site(site, both, PASSWORDS.get, ServerConfig())
    return site


def services(site):
    """As Compose itself reads them."""
    config = succeed(
        *compose_command(), "-p", "test", "config", "--format", "json", cwd=site.folder
    )
    return json.loads(config.replace("$$", "$"))["services"]


def files_in(folder):
    return {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}


def assert_holds_only_north(folder, site):
    files = files_in(folder)
    files.pop(".gitignore", None)
    assert files.keys() == {
        "viewfuse.yml",
        "keys/server.pub",
        "keys/cameras/plaza/north.key",
        "secrets/plaza-north",
    }
    assert all(path.stat().st_mode & 0o077 == 0 for path in files.values())
    assert "south" not in files["viewfuse.yml"].read_text()
    assert Site(folder).camera_key(NORTH).read_bytes() == site.camera_key(NORTH).read_bytes()
    assert (
        EdgeConfigReader(Site(folder), NORTH).read().feed
        == EdgeConfigReader(site, NORTH).read().feed
    )


def test_an_edge_container_mounts_only_its_own_key_and_password(site):
    write_containers(site, Deployment())
    edge = services(site)["edge-plaza-north"]
    own, state, logins = edge["volumes"]
    assert own["read_only"]
    assert_holds_only_north(Path(own["source"]), site)
    assert Path(state["source"]) == site.edge_state(NORTH)
    assert logins == services(site)["edge-plaza-south"]["volumes"][2]
    assert edge["networks"].keys().isdisjoint(services(site)["alertmanager"]["networks"])


def test_the_image_must_hold_the_weights_only_if_a_scene_needs_them(site):
    def weights():
        write_containers(site, Deployment())
        (build,) = (each["build"] for each in services(site).values() if "build" in each)
        return build["args"]["WEIGHTS"]

    assert weights() == "required"
    with editing(site.config_path) as document:
        document["scenes"]["plaza"]["detectors"] = ["crowd"]
    assert weights() == "optional"


def test_ports_are_published_on_loopback_until_the_config_says_otherwise(site):
    with editing(site.config_path) as document:
        entry(document, "servers", "main")["link_bind"] = "0.0.0.0"
    write_containers(site, Deployment())
    ports = [port for each in services(site).values() for port in each.get("ports", ())]
    assert {port["target"]: port["host_ip"] for port in ports} == {5570: "0.0.0.0"} | dict.fromkeys(
        (8470, 9470, 9090, 9093), "127.0.0.1"
    )


def test_a_changed_camera_is_written_again_and_the_others_are_left_alone(site):
    assert refresh(site) == []
    write_containers(site, Deployment())
    (site.folder / "alertmanager/alertmanager.yml").write_text("mine")
    write_containers(site, Deployment())
    before = services(site)
    rekey_camera(site, NORTH)
    assert refresh(site) == []
    remove_camera(site, SOUTH)
    add_cameras(site, cameras("hall/a=rtsp://hall.invalid/1"), PASSWORDS.get)
    assert refresh(site)[-1] == "  docker compose up -d --remove-orphans"
    after = services(site)
    assert after.keys() ^ before.keys() == {"edge-plaza-south", "edge-hall-a"}
    assert all(after[name] == before[name] for name in after.keys() & before.keys())
    assert_holds_only_north(site.folder / "deploy/edges/plaza/north", site)
    assert not files_in(site.folder / "deploy/edges/plaza/south")
    assert (site.folder / "alertmanager/alertmanager.yml").read_text() == "mine"


def test_a_change_that_cannot_reach_the_containers_says_so(site):
    write_containers(site, Deployment())
    site.secret_path("plaza-south").unlink()
    with pytest.raises(InputError, match=r"(?s)change is stored.*plaza-south.*viewfuse deploy"):
        refresh(site)


def test_an_edge_that_runs_elsewhere_stays_left_out(site):
    viewfuse("deploy", site.folder, "--without", SOUTH, check=True)
    viewfuse("deploy", site.folder, check=True)
    assert [name for name in services(site) if "edge" in name] == ["edge-plaza-north"]


def test_cameras_whose_names_differ_only_in_punctuation_get_an_edge_each(site):
    alike = ["a-b/c", "a/b-c", "A/b.c", f"on/{'x' * 63}"]
    add_cameras(site, cameras(*(f"{name}=rtsp://x.invalid/1" for name in alike)), PASSWORDS.get)
    write_containers(site, Deployment())
    edges = {name: each["command"][-1] for name, each in services(site).items() if "edge" in name}
    assert set(alike) < set(edges.values())
    assert all(re.fullmatch(r"[a-z0-9-]{1,40}", name) for name in edges)


def test_a_compose_file_of_the_users_own_is_not_overwritten(site):
    (site.folder / "docker-compose.yml").write_text("services: {}")
    with pytest.raises(InputError, match="not written by viewfuse"):
        write_containers(site, Deployment())


def test_two_servers_on_one_machine_need_ports_of_their_own(site):
    with editing(site.config_path) as document:
        entry(document, "servers", "east")["address"] = "east.invalid"
    with pytest.raises(InputError, match='"main" and "east" both have port 5570'):
        write_containers(site, Deployment())


def test_a_swarm_stack_places_by_label_and_holds_keys_as_secrets(site):
    with editing(site.config_path) as document:
        entry(document, "notifications", "mqtt")["hub"] = {
            "host": "localhost",
            "user": "u",
            "secret": "hub",
        }
    site.write_secret("hub", "the broker's password")
    said = write_containers(site, Deployment(orchestrator="swarm"))
    assert said[-1].startswith('warning: "hub" is on loopback')
    succeed(program("docker"), "stack", "config", "-c", "stack.yml", cwd=site.folder)
    read = [*compose_command(), "-p", "test", "-f", "stack.yml", "config", "--format", "json"]
    stack = json.loads(succeed(*read, cwd=site.folder))["services"]

    def sees(service):
        return {each["target"].removeprefix("/site/") for each in stack[service]["secrets"]}

    assert sees("edge-plaza-north") == files_in(site.folder / "deploy/edges/plaza/north").keys()
    assert sees("fusion-main") == {"viewfuse.yml", "keys/server.key", "secrets/hub"} | {
        f"keys/cameras/plaza/{name}.pub" for name in ("north", "south")
    }
    assert not any(service.get("ports") for service in stack.values())
    assert stack["edge-plaza-north"]["deploy"]["placement"]["constraints"] == [
        "node.labels.viewfuse.scene.plaza == true"
    ]


def test_an_export_holds_what_one_edge_needs_and_nothing_else(site, tmp_path):
    with pytest.raises(InputError, match="only be reached from its own machine"):
        export_edge(site, NORTH, tmp_path / "out", None)
    with editing(site.config_path) as document:
        entry(document, "servers", "main").update(address="fusion.invalid", link_bind="0.0.0.0")
    done = viewfuse("export", site.folder, NORTH, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "viewfuse edge plaza-north plaza/north" in done.stdout
    assert_holds_only_north(tmp_path / "plaza-north", site)
    assert EdgeConfigReader(Site(tmp_path / "plaza-north"), NORTH).read().server == (
        "fusion.invalid",
        5570,
    )


def test_an_export_overwrites_only_an_earlier_one(site, tmp_path):
    for _ in range(2):
        export_edge(site, NORTH, tmp_path / "out", "fusion.invalid")
    for taken in (site.folder, tmp_path / "out"):
        with pytest.raises(InputError, match="is no export of plaza/south"):
            export_edge(site, SOUTH, taken, "fusion.invalid")


def test_an_exported_replay_keeps_the_period_of_its_longest_view(site, tmp_path):
    write_pets_sequence(site.folder / "take", mill(3, seed=1), views=2, size=(160, 90))
    with editing(site.config_path) as document:
        camera_entry(document, NORTH).update(source="take/View_001@0-6", secret=None)
        camera_entry(document, SOUTH).update(source="take/View_002", secret=None)
    export_edge(site, NORTH, tmp_path / "out", "fusion.invalid")
    feed = EdgeConfigReader(Site(tmp_path / "out"), NORTH).read().feed
    assert feed.source == (f"{site.folder}/take/View_001@0-6",)
    assert feed.replay.take_seconds == (3,)


def test_systemd_accepts_the_unit_of_a_site_and_of_an_exported_edge(site, tmp_path):
    export_edge(site, NORTH, tmp_path / "100%", "fusion.invalid")
    commands = {
        site: f'up "{tmp_path}/my $$ite"',
        Site(tmp_path / "100%"): f'edge "{tmp_path}/100%%" plaza/north',
    }
    for each, command in commands.items():
        write_unit(each)
        (unit,) = (each.folder / "deploy").glob("*.service")
        assert f"-m viewfuse {command}\nReadWritePaths=" in unit.read_text()
        assert f"User={os.getuid()}\n" in unit.read_text()
        verify = f"{program('systemd-analyze')} verify {unit.name} 2>&1"
        assert unit.name not in succeed("sh", "-c", verify, cwd=unit.parent)


def test_units_on_one_machine_never_replace_each_other(site, tmp_path, monkeypatch):
    installed = tmp_path / "system"
    installed.mkdir()
    monkeypatch.setattr(write, "INSTALLED_UNITS", installed)

    def install(folder):
        restart = write_unit(Site(folder))[-1]
        (unit,) = (folder / "deploy").glob("*.service")
        assert restart == f"  sudo systemctl restart {unit.stem}"
        assert f"CacheDirectory={unit.stem}\n" in unit.read_text()
        (installed / unit.name).write_text(unit.read_text())
        return unit.stem

    other = Site(tmp_path / "other")
    init_site(other, cameras("plaza/north=rtsp://x.invalid/1"), PASSWORDS.get, ServerConfig())
    folders = [site.folder, other.folder]
    for number, (each, camera) in enumerate([(site, NORTH), (site, SOUTH), (other, NORTH)]):
        folders.append(tmp_path / f"edge-{number}")
        export_edge(each, camera, folders[-1], "fusion.invalid")
    names = list(map(install, folders))
    assert len(set(names)) == 5
    assert {"viewfuse", "viewfuse-plaza-north", "viewfuse-plaza-south"} < set(names)
    assert list(map(install, folders)) == names

    (installed / "viewfuse-plaza-south.service").replace(installed / "viewfuse.service")
    assert install(folders[3]) == "viewfuse"


def test_a_monitor_whose_files_changed_is_a_changed_service(site):
    def changed_by(change):
        before = services(site)
        change()
        write_containers(site, Deployment())
        return {name for name, each in services(site).items() if each != before.get(name)}

    def renumber():
        with editing(site.config_path) as document:
            entry(document, "servers", "main")["metrics_port"] = 9999

    write_containers(site, Deployment())
    receivers = site.folder / "alertmanager/alertmanager.yml"
    assert changed_by(lambda: None) == set()
    assert changed_by(lambda: receivers.write_text("mine")) == {"alertmanager"}
    assert changed_by(renumber) == {"prometheus", "fusion-main"}


@pytest.mark.parametrize("purpose", ["link", "metrics", "console"])
def test_swarm_does_not_open_a_private_bind_on_every_interface(site, purpose):
    with editing(site.config_path) as document:
        entry(document, "servers", "main")[f"{purpose}_bind"] = "10.0.0.5"
    with pytest.raises(InputError, match=f"{purpose}_bind 10.0.0.5.*every interface"):
        write_containers(site, Deployment(orchestrator="swarm"))
    assert not (site.folder / "stack.yml").exists()


@pytest.mark.parametrize(("version", "warns"), [("27.5.1", True), ("28.0.0", False), ("", False)])
def test_an_engine_that_leaks_loopback_ports_is_named(tmp_path, monkeypatch, version, warns):
    (tmp_path / "docker").write_text(f"#!/bin/sh\necho {version}\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [version in line for line in engine_warnings()] == [True] * warns


def test_a_target_that_containers_cannot_reach_fails_its_test(site, capsys):
    write_containers(site, Deployment())
    with Receiver() as hook:
        assert "on loopback" in run_here(capsys, "notify", "add", site.folder, "p", hook.url).stdout
        done = run_here(capsys, "notify", "test", site.folder)
    assert done.returncode == 1
    assert "on loopback" in done.stdout


def test_a_change_that_an_exported_edge_lacks_is_named_until_it_is_exported(site, tmp_path):
    export_edge(site, NORTH, tmp_path / "out", "fusion.invalid")
    site.write_secret("plaza-south", "new")
    assert refresh(site) == []
    site.write_secret("plaza-north", "new")
    (line,) = refresh(site)
    assert "exported edge of plaza/north" in line
    export_edge(site, NORTH, tmp_path / "out", "fusion.invalid")
    assert refresh(site) == []


def test_git_stages_nothing_of_a_site_or_an_export(site, tmp_path):
    write_containers(site, Deployment())
    export_edge(site, NORTH, tmp_path / "out", "fusion.invalid")
    shared = Site(tmp_path / "shared")
    shared.folder.mkdir()
    (shared.folder / "notes.txt").touch()
    (shared.folder / ".gitignore").write_text("*.bak")
    (shared.folder / "notes.bak").touch()
    init_site(shared, cameras("a/b=rtsp://admin@north.invalid/1"), PASSWORDS.get, ServerConfig())
    succeed(program("git"), "init", cwd=tmp_path)
    staged = succeed("git", "ls-files", "--others", "--exclude-standard", cwd=tmp_path).split()
    assert staged == ["shared/.gitignore", "shared/notes.txt", "shared/viewfuse.yml"]
