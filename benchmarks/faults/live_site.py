"""A site under `viewfuse up`, with a handle on each part that a fault can break."""

import contextlib
import json
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
from ruamel.yaml import YAML

from benchmarks.faults.cameras import BOLT_S, PERIOD_S, VIEWS, LoopCamera, write_footage
from benchmarks.faults.verdict import Bolt
from tests.support.processes import COMMAND, free_port, running, viewfuse
from tests.support.proxy import Proxy
from tests.support.receivers import Receiver
from tests.support.rtsp import rtsp_server

Scenes = Mapping[str, tuple[str, ...]]

SERVER = "fusion"
DISK_MB = 200
# Edges dial this loopback address, where a proxy listens on the port that the server has on .1.
_LINK_HOST = "127.0.0.2"
_SCENE_OFFSET_S = 7


def scenes_of(count: int) -> Scenes:
    """Every third scene has two cameras."""
    return {f"scene{number + 1}": VIEWS[: 1 if number % 3 else 2] for number in range(count)}


def cameras_of(scenes: Scenes) -> list[str]:
    return [f"{scene}/{view}" for scene, views in scenes.items() for view in views]


class LiveSite:
    """A running site with its cameras and its webhook. `stack` ends all that it starts.

    With `small_disk` its state is on a tmpfs, which takes the right to mount.
    """

    def __init__(self, stack: ExitStack, folder: Path, scenes: Scenes, *, small_disk: bool) -> None:
        self.scenes, self.folder = scenes, folder / "site"
        self._link_port, self._metrics_port = free_port(), free_port()
        notices = stack.enter_context((folder / "notices.jsonl").open("w", buffering=1))

        def take(notice: object) -> int:
            notices.write(json.dumps(notice) + "\n")
            return 204

        self.webhook = stack.enter_context(Receiver(take))
        rtsp = stack.enter_context(rtsp_server(folder))
        names = cameras_of(scenes)
        self.streams = {name: stack.enter_context(Proxy(rtsp.port)) for name in names}
        """Between each camera and its edge."""
        self.links = {name: stack.enter_context(Proxy(self._link_port)) for name in names}
        """Between each edge and the server."""
        sources = [f"{name}={rtsp.address(name, self.streams[name].port)}" for name in names]
        self._create(sources, rtsp.password_file)
        models = self._train(folder)
        if small_disk:
            stack.enter_context(_tmpfs(self.folder / "state"))

        self.origin_s = time.time()
        self._origins_s = {s: self.origin_s - n * _SCENE_OFFSET_S for n, s in enumerate(scenes)}
        self.cameras: dict[str, LoopCamera] = {}
        for name in names:
            scene, view = name.split("/")
            video, address = folder / f"loop/{view}.mp4", f"rtsp://{rtsp.host}:{rtsp.port}/{name}"
            camera = LoopCamera(video, address, self._origins_s[scene], folder / "ffmpeg.log")
            self.cameras[name] = stack.enter_context(closing(camera))
        listener = stack.enter_context(socket.create_server((_LINK_HOST, self._link_port)))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        up = stack.enter_context(running([*COMMAND, "up", self.folder, *models], folder / "up.log"))
        self._up = psutil.Process(up.pid)
        self._children: list[psutil.Process] = []
        threading.Thread(target=self._accept_edges, args=[listener], daemon=True).start()

    def process(self, role: str) -> psutil.Process | None:
        """The process that `up` now runs for `SERVER` or for a camera."""
        # Listing children reads all of /proc, which is too slow to do for every signal.
        for find in (lambda: self._children, self._up.children):
            self._children = children = find()
            for child in children:
                with contextlib.suppress(psutil.Error):
                    if role in child.cmdline() and child.is_running():
                        return child
        return None

    def is_scored(self) -> bool:
        """Whether every camera is. On a busy machine its coverage may still be low."""
        address = f"http://127.0.0.1:{self._metrics_port}/status"
        with urllib.request.urlopen(address, timeout=10) as answer:
            scenes = json.load(answer)["scenes"]
        return all(camera["scored"] for scene in scenes for camera in scene["cameras"])

    def bolts(self, from_s: float, until_s: float) -> list[Bolt]:
        """Those that start in this time."""
        bolts = (
            Bolt(scene, self.scenes[scene], *(origin_s + turn * PERIOD_S + s for s in BOLT_S))
            for scene, origin_s in self._origins_s.items()
            for turn in range(int((until_s - origin_s) / PERIOD_S) + 1)
        )
        return sorted((b for b in bolts if from_s <= b.start_s < until_s), key=lambda b: b.start_s)

    def _create(self, sources: list[str], password_file: Path) -> None:
        ports = {"link": self._link_port, "metrics": self._metrics_port, "console": free_port()}
        options = [f"--{purpose}-port={port}" for purpose, port in ports.items()]
        options.append("--detector=crowd")
        _run("init", self.folder, "--password-file", password_file, *options, *sources)
        _run("notify", "add", self.folder, "campaign", self.webhook.url)
        yaml, path = YAML(), self.folder / "viewfuse.yml"
        config = yaml.load(path)
        config["servers"]["main"].update(address=_LINK_HOST, link_bind="127.0.0.1")
        for number, scene in enumerate(config["scenes"].values()):
            # Making clips of two events a minute is costly, so only one scene does.
            for camera in scene["cameras"].values():
                camera["pictures"] = number == 1
            scene["recipe"] = {"width_px": 160}
            # Otherwise a bolt that comes twice a minute is soon learned as normal.
            scene["learning"] = {"learn_recurring_events": False, "first_model_after_s": 86_400}
        yaml.dump(config, path)

    def _train(self, folder: Path) -> list[str]:
        """Returns the options for `up`. Scenes with the same views share a model."""
        write_footage(folder)
        options = []
        for scene, views in self.scenes.items():
            model = folder / f"{'-'.join(views)}.model"
            if not model.exists():
                settings = ["--site", self.folder, "--scene", scene, "--views", ",".join(views)]
                _run("train", "--out", model, *settings, folder / "calm")
            options.append(f"--model={scene}={model}")
        return options

    def _accept_edges(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._route, args=listener.accept(), daemon=True).start()

    def _route(self, client: socket.socket, address: tuple[str, int]) -> None:
        """All edges dial one address, so the process that owns the other end names the proxy."""
        with client:
            for name, link in self.links.items():
                with contextlib.suppress(psutil.Error):
                    edge = self.process(name)
                    if edge and any(c.laddr == address for c in edge.net_connections("tcp4")):
                        link.serve(client)
                        return


def _run(*arguments: object) -> None:
    done = viewfuse(*arguments)
    if done.returncode:
        raise RuntimeError(f"viewfuse {arguments[0]} failed: {done.stderr}")


@contextlib.contextmanager
def _tmpfs(folder: Path) -> Iterator[None]:
    folder.mkdir(exist_ok=True)
    options = f"size={DISK_MB}m,mode=700"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
