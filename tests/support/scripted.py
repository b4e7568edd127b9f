"""A real fusion server, and edges that send it prepared descriptors over the real link."""

import itertools
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache

import cv2
import psutil

from common.config.folder import CameraId, Site
from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from common.link.messages import PING_INTERVAL_S, DescriptorMessage, Ping, Pong, decode
from common.link.sockets import EdgeLink, public_key_path, read_key
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import Describer
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.detectors.training import train_model
from fusion_server.models.store import ModelStore
from fusion_server.scoring.align import fuse
from tests.support.processes import COMMAND, eventually, free_port, metric, running
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS
from viewfuse.site.editing import create_site
from viewfuse.site.status import fetch_status

FPS = 10


def describe_crowd(seconds, seed, bolts=()):
    renderer, describer = Renderer(CAMERAS[0], (320, 240)), Describer(Recipe())
    frames = (
        Frame(moment.time_s, cv2.cvtColor(renderer.draw(moment), cv2.COLOR_BGR2GRAY), number)
        for number, moment in enumerate(mill(seconds, seed=seed, fps=FPS, bolts=bolts))
    )
    return [replace(d, after_cut=False) for d in map(describer.add, frames) if d]


@cache
def calm():
    """The descriptors of the generated crowd while it mills about."""
    return describe_crowd(40, seed=1)


@cache
def bolting():
    """The descriptors of the generated crowd at a full run."""
    return [d for d in describe_crowd(3.5, seed=2, bolts=[0]) if d.time_s >= 1]


@cache
def model_of(*views):
    """A crowd model for these views, to which `calm()` is normal."""
    takes = [TrainingTake("calm", lambda: fuse(dict.fromkeys(views, calm()), 15))]
    return train_model("crowd", takes, dict.fromkeys(views, Recipe()), TrainingSettings())


def make_site(folder, scenes, *, trained=True, **settings):
    """A site on free ports. `scenes` gives each scene's cameras; `settings` go to every scene."""
    site = Site(folder)
    ports = {f"{purpose}_port": free_port() for purpose in ("link", "metrics", "console")}
    sections = {
        scene: {"cameras": {view: {"source": "scripted"} for view in views}, **settings}
        for scene, views in scenes.items()
    }
    create_site(site, {"servers": {"main": ports}, "scenes": sections})
    for scene, views in scenes.items() if trained else ():
        ModelStore(site.scene_state(scene)).supply(model_of(*views))
    return site


@dataclass
class Server:
    site: Site
    process: object
    log: object

    def __post_init__(self):
        self.config = self.site.read_config().servers["main"]

    def metric(self, name, **labels):
        return metric(self.config.metrics_port, name, **labels)

    def status(self):
        return fetch_status(self.config)

    def scene(self, name):
        return next((scene for scene in self.status().scenes if scene.name == name), None)

    def child(self, module):
        """The child process that runs this module, or one inside this package. Or None."""
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.Error):
                if any(word.startswith(module) for word in child.cmdline()):
                    return child
        return None

    def wait_for(self, name, state):
        eventually(lambda: getattr(self.scene(name), "state", "") == state, f"{name} is {state}")


@contextmanager
def serving(site, *options):
    """`viewfuse fusion`, once it answers."""
    log = site.folder.with_suffix(".log")
    with running([*COMMAND, "fusion", site.folder, *options], log) as process:
        server = Server(site, process, log)
        eventually(lambda: process.poll() is not None or server.status(), "the server answers")
        assert process.poll() is None, log.read_text()
        yield server


def open_link(site, camera, *, key=None, port=None):
    key = key or read_key(site.camera_key(CameraId.parse(camera)))
    port = port or site.read_config().servers["main"].link_port
    return EdgeLink("127.0.0.1", port, read_key(public_key_path(site.server_key)), key)


class ScriptedEdge:
    """Sends `calm()` at 10 a second until told to `bolt` or `play` something else.

    `answer(request)` gives the messages with which to answer a request for evidence.
    """

    def __init__(self, site, camera, *, answer=lambda request: ()):
        self.condition = "ok"
        self.recipe = None
        self._answer = answer
        self._calm = itertools.cycle(calm() + calm()[::-1])
        self._script = iter(())
        self._link = open_link(site, camera)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        bolting()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._stop.set()
        self._thread.join()

    def bolt(self, seconds=1.5):
        self.play(itertools.islice(itertools.cycle(bolting()), round(seconds * FPS)))

    def play(self, descriptors):
        self._script = iter(descriptors)

    def _run(self):
        sent = pinged_s = 0
        scripted = None
        while not self._stop.is_set():
            now_s = time.time()
            fingerprint = self.recipe.fingerprint if self.recipe else b""
            if now_s - pinged_s >= PING_INTERVAL_S:
                pinged_s = now_s
                self._link.send(Ping(sent_s=now_s, recipe=fingerprint, condition=self.condition))
            tick = int(now_s * FPS)
            if tick > sent and self.recipe and self.condition == "ok":
                before, scripted = scripted, next(self._script, None)
                # Unless it is marked as a cut, a jump from a full run to a walk looks like a blow.
                descriptor = scripted or replace(next(self._calm), after_cut=before is not None)
                self._link.send(
                    DescriptorMessage(fingerprint, replace(descriptor, time_s=tick / FPS))
                )
            sent = tick
            if data := self._link.receive(max((tick + 1) / FPS - time.time(), 0) + 0.001):
                self._handle_message(decode(data))
        self._link.close()

    def _handle_message(self, message):
        if isinstance(message, Pong):
            self.recipe = message.recipe or self.recipe
        else:
            for reply in self._answer(message):
                self._link.send(reply)
