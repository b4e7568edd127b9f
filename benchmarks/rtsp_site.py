"""A site under `viewfuse up` with many RTSP cameras, a quarter of them busy, and every detector.

Each camera is a scene of its own. The videos and the model are kept in `build/rtsp-site`.
"""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

import viewfuse
from common.registry import DETECTORS
from fusion_server.models.model_file import members
from fusion_server.models.store import ModelStore
from tests.support.edges import camera_site
from tests.support.processes import COMMAND, eventually, running
from tests.support.rtsp import ffmpeg, rtsp_server
from tests.support.scripted import Server
from tests.support.videos import write_video
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS

KEPT = Path(__file__).parents[1] / "build/rtsp-site"
FPS, BUSY_S, STILL_S = 25, 24, 4
STREAMS = f"H.264 streams of 640×360 at {FPS} fps and 512 kbit/s, with sensor noise"


def prepare():
    """The model. The walkers go forwards and then backwards, so that their video loops smoothly."""
    model = KEPT / "busy.model"
    if not (KEPT / "still.mp4").exists():
        print("making the videos, once", file=sys.stderr)
        KEPT.mkdir(parents=True, exist_ok=True)
        renderer = Renderer(CAMERAS[0])
        for name, seconds, people in (("busy", BUSY_S, 14), ("still", STILL_S, 0)):
            moments = list(mill(seconds, seed=1, fps=FPS, people=people))
            write_video(KEPT / "drawn.mp4", map(renderer.draw, moments + moments[::-1]), FPS)
            ffmpeg(
                *["-i", KEPT / "drawn.mp4", "-vf", "noise=alls=4:allf=t", "-c:v", "libx264"],
                *["-preset", "veryfast", "-profile:v", "main", "-bf", 0, "-g", 2 * FPS],
                *["-b:v", "512k", KEPT / f"{name}.mp4"],
            )
    with suppress(viewfuse.InputError):  # It is missing, or this version cannot run it.
        return viewfuse.load(model)
    viewfuse.save(viewfuse.train({"c": KEPT / "busy.mp4"}, detector=list(DETECTORS)), model)
    return viewfuse.load(model)


@dataclass
class RtspSite:
    server: Server
    up: psutil.Process

    def cameras(self):
        return [camera for scene in self.server.status().scenes for camera in scene.cameras]

    def processes(self):
        """The edges' side, which includes `up` and their parent, and the server's."""
        edges, fusion = [self.up], []
        for child in self.up.children():
            with suppress(psutil.NoSuchProcess):
                if "fusion" in child.cmdline():
                    fusion += [child, *child.children(recursive=True)]
                else:
                    edges.append(child)
        return edges, fusion

    def wait_until_scored(self, count):
        def scored():
            return self.server.status() and sum(each.scored for each in self.cameras()) == count

        eventually(scored, f"{count} cameras are scored; see {self.server.log}", 600)

    def remove(self, number):
        command = [*COMMAND, "camera", "remove", self.server.site.folder, f"s{number}/c"]
        subprocess.run(command, check=True, capture_output=True)


@contextmanager
def rtsp_site(folder, count):
    """Camera n is `sn/c`, and every fourth is busy. All are being scored when this yields."""
    model = prepare()
    with ExitStack() as stack:
        rtsp = stack.enter_context(rtsp_server(folder))
        for name in ("busy", "still"):
            stack.enter_context(rtsp.publishing(name, KEPT / f"{name}.mp4"))
        scenes = {
            f"s{n}": {
                "cameras": {
                    "c": {"source": rtsp.address("still" if n % 4 else "busy"), "secret": "s"}
                },
                "detectors": list(DETECTORS),
            }
            for n in range(count)
        }
        site = camera_site(folder / "site", scenes, {"s": rtsp.password})
        for scene in scenes:
            for member in members(model):
                ModelStore(site.scene_state(scene)).supply(member)
        up = stack.enter_context(running([*COMMAND, "up", site.folder], folder / "up.log"))
        live = RtspSite(Server(site, up, folder / "up.log"), psutil.Process(up.pid))
        live.wait_until_scored(count)
        yield live


def proportional_mb(processes):
    """A page that n processes share counts for an nth in each."""
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 2**20
