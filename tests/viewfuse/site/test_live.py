"""The whole path through real processes: replayed footage, and RTSP cameras from nothing."""

import csv
import math
import time
from contextlib import ExitStack

import numpy as np
import pytest

import viewfuse
from common.config.file import editing, entry
from common.config.folder import Site
from tests.support import processes
from tests.support.edges import camera_site
from tests.support.processes import COMMAND, eventually, free_port, running
from tests.support.rtsp import rtsp_server
from tests.support.scripted import Server, serving
from tests.support.videos import crowd, there_and_back, write_video

pytestmark = pytest.mark.live

TAKES = {"walk": "@0-499", "walk-3x": ""}
# Long enough for an event to end, as it does at the end of a scanned take, but not for a view to
# count as missing.
PAUSE_S = 2


def test_real_footage_replayed_live_gives_the_scores_and_events_of_a_scan(footage, tmp_path):
    scenes, scans, models = {}, {}, []
    for name in ("epfl-terrace", "epfl-campus"):
        folder, model = footage / name, tmp_path / f"{name}.model"
        viewfuse.save(viewfuse.train(folder / "train/walk", detector="crowd"), model)
        models.append(f"--model={name}={model}")
        scans[name] = viewfuse.scan(model, [f"{folder}/test/{t}{cut}" for t, cut in TAKES.items()])
        scenes[name] = {
            "cameras": {
                view: [f"{folder}/test/{take}/{view}.mp4{cut}" for take, cut in TAKES.items()]
                for view in scans[name][0].view_scores
            },
            "replay": {"take_seconds": [math.ceil(s.duration_s) + PAUSE_S for s in scans[name]]},
            "wait_s": 2,
        }
    site, log = camera_site(tmp_path / "site", scenes), tmp_path / "scores.csv"

    with serving(site, "--scores", log, *models) as server, ExitStack() as stack:
        for camera in site.read_config().cameras():
            stack.enter_context(running([*COMMAND, "edge", site.folder, camera], tmp_path / "log"))
        for name in scenes:
            server.wait_for(name, "watching")
        origin_s = math.ceil(time.time()) + 10
        with editing(site.config_path) as document:
            for name in scenes:
                entry(document, "scenes", name, "replay")["origin_s"] = origin_s
        end_s = origin_s + max(sum(scene["replay"]["take_seconds"]) for scene in scenes.values())
        eventually(lambda: time.time() > end_s, "the takes have played", timeout_s=200)

    with log.open(newline="") as file:
        rows = list(csv.DictReader(file))
    for name, scene in scenes.items():
        start_s, errors = origin_s, []
        for scan, seconds in zip(scans[name], scene["replay"]["take_seconds"], strict=True):
            live = {
                round(float(row["time_s"]) - start_s, 3): row
                for row in rows
                if row["scene"] == name and 0 <= float(row["time_s"]) - start_s < seconds
            }
            start_s += seconds
            assert list(live) == scan.times_s.round(3).tolist(), server.log.read_text()
            scores = np.array([float(row["score"]) for row in live.values()])
            errors += list(np.abs(scores - scan.scores) / np.maximum(np.abs(scan.scores), 1e-3))
            raised_s = [time_s for time_s, row in live.items() if "raised" in row["event"]]
            assert raised_s == [round(event.raised_s, 3) for event in scan.events]
        assert scans[name][-1].events
        print(f"{name}: {len(errors)} scores, 99th percentile {np.percentile(errors, 99):.1e}")
        assert np.percentile(errors, 99) < 0.01


def test_a_new_site_learns_and_runs_every_detector(tmp_path):
    site, log = Site(tmp_path / "site"), tmp_path / "up.log"
    calm = write_video(tmp_path / "north.mp4", there_and_back(crowd(8)))
    ports = (f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console"))
    processes.viewfuse("init", site.folder, *ports, f"plaza/north={calm}", check=True)
    with editing(site.config_path) as document:
        entry(document, "scenes", "plaza", "learning")["first_model_after_s"] = 14

    with running([*COMMAND, "up", site.folder], log) as up:
        server = Server(site, up, log)
        eventually(server.status, "the server answers", 120)

        def scene_with_all_scores():
            scene = server.scene("plaza")
            return scene.scores.keys() >= {"crowd", "behaviour", "appearance"} and scene

        scene = eventually(scene_with_all_scores, "every detector scores", 300)
    assert (scene.fault, scene.events, scene.cameras[0].missing_detectors) == ("", 0, {})
    assert "Traceback" not in log.read_text()


def test_three_rtsp_cameras_go_from_init_through_learning_to_an_event(tmp_path):
    views = ("north", "east", "south")
    site, log = Site(tmp_path / "site"), tmp_path / "up.log"
    calm = [
        write_video(tmp_path / f"{name}.mp4", there_and_back(crowd(8, view)))
        for view, name in enumerate(views)
    ]
    bolt = [
        write_video(tmp_path / f"{name}-bolt.mp4", crowd(7, view, seed=2, bolts=(3,)))
        for view, name in enumerate(views)
    ]
    with rtsp_server(tmp_path) as cameras, ExitStack() as streams:
        for name, video in zip(views, calm, strict=True):
            streams.enter_context(cameras.publishing(name, video, wait=False))
        made = processes.viewfuse(
            *["init", site.folder, "--detector=crowd", "--password-file", cameras.password_file],
            *(f"--{purpose}-port={free_port()}" for purpose in ("link", "metrics", "console")),
            *(f"plaza/{name}={cameras.address(name)}" for name in views),
        )
        assert made.returncode == 0, made.stderr
        with editing(site.config_path) as document:
            entry(document, "scenes", "plaza", "learning")["first_model_after_s"] = 18

        with running([*COMMAND, "up", site.folder], log) as up:
            server = Server(site, up, log)
            eventually(server.status, "the server answers")
            server.wait_for("plaza", "learning")
            eventually(lambda: server.scene("plaza").state == "watching", "it has learned", 200)
            scored = server.metric("viewfuse_fused_frames_total") + 30
            eventually(lambda: server.metric("viewfuse_fused_frames_total") > scored, "it watches")
            assert server.metric("viewfuse_events_total", scene="plaza") == 0

            streams.close()
            for name, video in zip(views, bolt, strict=True):
                streams.enter_context(cameras.publishing(name, video, wait=False))
            eventually(lambda: server.metric("viewfuse_events_total", scene="plaza"), "an event")
    assert "w/rd" not in log.read_text() + site.config_path.read_text()
