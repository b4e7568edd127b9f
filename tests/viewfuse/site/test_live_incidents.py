"""The generated incidents, through real edges and a real server that runs both detectors."""

import csv
import math
import time
from contextlib import ExitStack

import pytest

import viewfuse
from common.config.file import editing, entry
from tests.support.edges import camera_site
from tests.support.incidents import ARRIVAL_S, INCIDENTS, scene
from tests.support.processes import COMMAND, eventually, running
from tests.support.scripted import serving
from tests.support.videos import write_video
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS

pytestmark = pytest.mark.live

FPS = 7
TAKE_S = 40


def film(path, seconds, seed, incident=None, size=(320, 180)):
    renderer = Renderer(CAMERAS[0], size)
    moments = scene(seconds, seed=seed, fps=FPS, incident=incident)
    return write_video(path, map(renderer.draw, moments), FPS)


def test_each_incident_raises_an_event_and_walkers_raise_none(tmp_path):
    model = tmp_path / "square.model"
    viewfuse.save(viewfuse.train(film(tmp_path / "train.mp4", 90, 1), detector="behaviour"), model)
    incidents = {"walkers": None} | {name.replace(" ", "-"): name for name in INCIDENTS}
    # This plays just before each take. At another size, it leaves the edge no background, in which
    # the end of the take would otherwise have left its loiterer.
    lead_in = str(film(tmp_path / "lead-in.mp4", 10, 1, size=(320, 192)))
    takes = {
        name: str(film(tmp_path / f"{name}.mp4", TAKE_S, seed, incident))
        for seed, (name, incident) in enumerate(incidents.items(), start=2)
    }
    scenes = {
        name: {
            "cameras": {"north": {"source": [take, lead_in]}},
            "detectors": ["crowd", "behaviour"],
            "wait_s": 2,
        }
        for name, take in takes.items()
    }
    site, log = camera_site(tmp_path / "site", scenes), tmp_path / "scores.csv"
    models = [f"--model={name}={model}" for name in scenes]

    with serving(site, "--scores", log, *models) as server, ExitStack() as stack:
        for camera in site.read_config().cameras():
            stack.enter_context(running([*COMMAND, "edge", site.folder, camera], tmp_path / "log"))
        for name in scenes:
            eventually(lambda name=name: server.metric("viewfuse_camera_up", scene=name), name, 200)
        origin_s = math.ceil(time.time()) + 7
        with editing(site.config_path) as document:
            for name in scenes:
                entry(document, "scenes", name, "replay")["origin_s"] = origin_s
        eventually(lambda: time.time() > origin_s + TAKE_S + 3, "the takes have played", 200)

    with log.open(newline="") as file:
        rows = [
            row for row in csv.DictReader(file) if 0 <= float(row["time_s"]) - origin_s < TAKE_S
        ]
    for name, incident in incidents.items():
        own = [row for row in rows if row["scene"] == name]
        raised_s = [float(row["time_s"]) - origin_s for row in own if "raised" in row["event"]]
        print(f"{name}: raised at {raised_s}, peak {max(float(row['score']) for row in own)}")
        assert len(own) > 0.8 * FPS * TAKE_S
        assert len(raised_s) == (1 if incident else 0), name
        assert all(time_s > ARRIVAL_S for time_s in raised_s)
