"""A site of one scene, deployed to a Swarm as the deployment guide says."""

import contextlib
import json
import os
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from benchmarks.faults.cameras import VIEWS, write_footage
from benchmarks.swarm.machines import Machine
from common.config.file import editing, entry
from common.config.folder import Site
from fusion_server.models.recipes import fit_file_to_scene
from fusion_server.models.store import ModelStore
from tests.support.containers import succeed
from tests.support.processes import COMMAND

SCENE = "plaza"
SERVER_LABEL, SCENE_LABEL = "viewfuse.server.main", f"viewfuse.scene.{SCENE}"
_OWNER = "1000:1000"


def create_site(folder: Path) -> Site:
    """It has a model, and its two cameras replay a bolt twice a minute."""
    site = Site(folder / "site")
    write_footage(folder)
    cameras = [f"{SCENE}/{view}={folder}/loop/{view}.mp4" for view in VIEWS]
    succeed(*COMMAND, "init", site.folder, "--detector=crowd", *cameras)
    with editing(site.config_path) as document:
        entry(document, "servers", "main").update(metrics_bind="0.0.0.0", console_bind="0.0.0.0")
        entry(document, "scenes", SCENE).update(
            recipe={"width_px": 160},
            # Otherwise a bolt that comes twice a minute is soon learned as normal.
            learning={"learn_recurring_events": False, "first_model_after_s": 86_400},
        )
    model = folder / "plaza.model"
    settings = ["--site", site.folder, "--scene", SCENE, "--views", ",".join(VIEWS)]
    succeed(*COMMAND, "train", "--out", model, *settings, folder / "calm")
    for fitted in fit_file_to_scene(model, SCENE, site.read_config().scene(SCENE)):
        ModelStore(site.scene_state(SCENE)).supply(fitted)
    return site


class SwarmSite:
    """What an operator at `desk`, a manager, can do and see."""

    def __init__(self, site: Site, desk: Machine, machines: Sequence[Machine]) -> None:
        self.site, self.desk, self.machines = site, desk, machines
        self.token = ""

    def viewfuse(self, *arguments: object) -> str:
        return succeed(*COMMAND, *arguments, env=os.environ | {"DOCKER_HOST": self.desk.socket})

    def deploy(self, shared: Path) -> None:
        succeed("chown", "-R", _OWNER, self.site.folder)
        shared.mkdir()
        self.viewfuse("deploy", self.site.folder, "--for=swarm", f"--shared-state={shared}")
        options = ["--prune", "--resolve-image=never", "-c", "stack.yml"]
        self.desk.docker("stack", "deploy", *options, "viewfuse", cwd=self.site.folder)

    def label(self, machine: Machine, label: str) -> None:
        self.desk.docker("node", "update", f"--label-add={label}=true", machine.name)

    def watching(self, since_s: float, among: Sequence[Machine]) -> Machine | None:
        """The one whose server scores every camera, in a run that began after `since_s`."""
        for machine in among:
            with contextlib.suppress(OSError):
                (scene,) = _fetch(machine, 9470, "/status", timeout_s=1)["scenes"]
                if all(
                    camera["scored"] and camera["scored_since_s"] > since_s
                    for camera in scene["cameras"]
                ):
                    return machine
        return None

    def model_versions(self, machine: Machine) -> dict[str, int]:
        return _fetch(machine, 9470, "/status")["scenes"][0]["model_versions"]

    def listed(self, machine: Machine, what: str) -> list[dict]:
        """The console's `events` or `gaps`."""
        return _fetch(machine, 8470, f"/api/v1/{what}?limit=100", self.token)[what]


def _fetch(machine: Machine, port: int, path: str, token: str = "", timeout_s: float = 60) -> dict:
    address = f"http://{machine.address}:{port}{path}"
    request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=timeout_s) as answer:
        return json.load(answer)
