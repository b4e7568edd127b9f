"""A stack on shared storage, and the commands that reach its servers.

`python -m benchmarks swarm` runs these on real engines. Here a script answers for Docker.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from common.config.file import editing, entry
from common.config.folder import Site
from common.config.site import ServerConfig
from common.runtime.files import remove_partial_files, replace_text
from fusion_server.console.access.logins import LoginStore
from tests.support.plaza import run_here
from viewfuse.deployment import remote
from viewfuse.deployment.stack import fingerprint
from viewfuse.deployment.write import Deployment, write_containers
from viewfuse.site.editing import NewCamera, init_site

DOCKER = """#!/bin/sh
here=$(dirname "$0")
echo "$@" >>"$here/calls"
case "$1" in
    info) echo desk ;;
    service) echo task ;;
    inspect) cat "$here/task.json" ;;
    node) echo cellar ;;
    --context=cellar)
        test -e "$here/context" || { echo "context not found" >&2; exit 1; }
        test "$2" = version || { shift 4; exec "$@"; } ;;
    *) exit 1 ;;
esac
"""


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path / "site")
    cameras = [NewCamera.parse(f"{name}/a=rtsp://{name}.invalid/1") for name in ("plaza", "hall")]
    init_site(site, cameras, {}.get, ServerConfig())
    return site


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)


def test_each_server_moves_to_shared_storage_with_its_own_scenes(site, shared, capsys):
    with editing(site.config_path) as document:
        entry(document, "servers")["west"] = {
            "link_port": 5571,
            "metrics_port": 9471,
            "console_port": 8471,
        }
        entry(document, "scenes", "plaza")["server"] = "main"
        entry(document, "scenes", "hall")["server"] = "west"
    for scene in ("plaza", "hall"):
        replace_text(site.scene_state(scene) / "model", scene)
    done = run_here(capsys, "deploy", site.folder, "--for=swarm", "--shared-state", shared)
    assert done.returncode == 0, done.stderr
    stored = {path.relative_to(shared).as_posix() for path in shared.rglob("model")}
    assert stored == {"main/scenes/plaza/model", "west/scenes/hall/model"}

    (shared / "west/scenes/hall/model").write_text("learned since")
    assert run_here(capsys, "deploy", site.folder, "--for=swarm").returncode == 0
    assert (shared / "west/scenes/hall/model").read_text() == "learned since"
    stack = YAML(typ="safe").load(site.folder / "stack.yml")
    west = stack["services"]["fusion-west"]
    assert "--take-over" in west["command"]
    assert west["volumes"][0]["source"] == str(shared / "west")
    assert {secret["uid"] for secret in west["secrets"]} == {str(os.getuid())}
    assert "fusion-west" not in stack["volumes"]

    said = run_here(capsys, "deploy", site.folder, "--for=compose").stdout
    assert f"what the servers stored stays in {shared}" in said


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--for=swarm", "--shared-state=/etc"], "own disk"),
        (["--for=swarm", "--shared-state=/dev/shm/not/mounted"], "is no folder"),
        (["--shared-state=/dev/shm/not/mounted"], "--for swarm"),
    ],
)
def test_storage_that_no_other_node_could_reach_is_refused(site, capsys, options, complaint):
    assert complaint in run_here(capsys, "deploy", site.folder, *options).stderr
    assert not (site.folder / "stack.yml").exists()


class Swarm:
    """It runs the site's server on the node `cellar`, with `there` as the container's /site."""

    def __init__(self, site, folder):
        self.folder, self.there = folder, Site(folder / "there")
        shutil.copytree(site.folder, self.there.folder)
        (folder / "docker").write_text(DOCKER)
        (folder / "docker").chmod(0o755)
        (folder / "context").touch()
        self._key = fingerprint(site, site.server_key.read_bytes())
        self.set_task()

    def set_task(self, state="running", key=None):
        task = {
            "NodeID": "other",
            "Status": {"State": state, "ContainerStatus": {"ContainerID": "container"}},
            "Spec": {
                "ContainerSpec": {"Secrets": [{"SecretName": f"viewfuse_{key or self._key}"}]}
            },
        }
        (self.folder / "task.json").write_text(json.dumps([task]))


@pytest.fixture
def swarm(site, tmp_path, monkeypatch):
    swarm = Swarm(site, tmp_path / "swarm")
    write_containers(site, Deployment(orchestrator="swarm"))
    monkeypatch.setattr(remote, "SITE_THERE", swarm.there)
    monkeypatch.setenv("PATH", f"{swarm.folder}:{Path(sys.executable).parent}:{os.defpath}")
    return swarm


def test_commands_and_a_backup_reach_the_server_on_another_node(site, swarm, tmp_path, capsys):
    (password := tmp_path / "password").write_text("a long enough password")
    added = run_here(capsys, "user", "add", site.folder, "desk", "--password-file", password)
    assert added.stdout.startswith("Added desk"), added.stderr
    assert "long enough" not in (swarm.folder / "calls").read_text()
    refused = run_here(capsys, "user", "remove", site.folder, "nobody")
    assert refused.returncode
    assert 'On server "main": There is no user' in refused.stderr
    assert run_here(capsys, "disarm", site.folder, "hall").stdout.startswith("hall: NOT ARMED")
    assert not site.server_state("main").exists()

    replace_text(site.scene_state("plaza") / "outdated", "from before Swarm")
    replace_text(swarm.there.scene_state("plaza") / "model", "learned")
    replace_text(swarm.there.server_state("main") / ".lease/holder", "")
    backup, restored = tmp_path / "site.zip", Site(tmp_path / "restored")
    assert run_here(capsys, "backup", site.folder, backup).stderr == ""
    assert "viewfuse deploy" in run_here(capsys, "restore", backup, restored.folder).stdout
    assert [path.name for path in restored.scene_state("plaza").iterdir()] == ["model"]
    assert LoginStore(restored, "main").user("desk")
    assert restored.server_key.exists()
    assert not [*restored.state.rglob(".lease"), *swarm.there.state.rglob("*.partial")]


def test_the_next_server_deletes_what_a_killed_backup_left(site, swarm, tmp_path, capsys):
    (swarm.folder / "viewfuse").write_text(
        '#!/bin/sh\nscratch=$(dirname "$3")/.scratch.partial\n'
        'mkdir -p "$scratch"; touch "$3" "$scratch/snapshot"; kill -9 $PPID'
    )
    (swarm.folder / "viewfuse").chmod(0o755)
    assert "it stopped" in run_here(capsys, "backup", site.folder, tmp_path / "site.zip").stderr
    assert len(list(swarm.there.state.rglob("*.partial"))) == 2
    remove_partial_files(swarm.there.server_state("main"))
    assert not list(swarm.there.state.rglob("*.partial"))


def test_no_command_claims_to_have_reached_a_server_that_it_has_not(site, swarm, tmp_path, capsys):
    backup = tmp_path / "site.zip"

    def assert_refused(complaint):
        for command in (["token", "add", site.folder, "a"], ["backup", site.folder, backup]):
            done = run_here(capsys, *command)
            assert (bool(done.returncode), done.stdout) == (True, "")
            assert complaint in done.stderr
        assert not backup.exists()

    (swarm.folder / "context").unlink()
    assert_refused("docker context create cellar")
    swarm.set_task(key="of-another-site")
    assert_refused("runs another site")
    swarm.set_task(state="starting")
    assert_refused("is not running")
    assert run_here(capsys, "backup", site.folder, backup, "--folder-only").returncode == 0
    for change in (["add", site.folder, "p", "https://p.invalid/x"], ["remove", site.folder, "p"]):
        assert "docker stack deploy" in run_here(capsys, "notify", *change).stdout
