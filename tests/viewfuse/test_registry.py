"""A detector that only the registry names works everywhere, alone or beside others."""

import csv
import json
import os
import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import httpx
import numpy as np
import pytest
from PIL import Image

import viewfuse as api
from common.config.folder import Site
from common.config.site import SceneConfig
from common.config.training import TrainingSettings
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.link.messages import DescriptorMessage, Ping, Pong, decode, encode
from edge_node.extractors import ExtractorSet
from edge_node.sources.folder import FrameFolder
from edge_node.sources.video import VideoFile
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.detectors.training import train_model
from fusion_server.models.model_file import combine, members
from fusion_server.models.recipes import fit_file_to_scene, known_views, recipes_for
from fusion_server.models.store import LiveModel
from fusion_server.scoring.align import fuse
from fusion_server.scoring.scene import Scene
from tests.support.boxes import described, walkers
from tests.support.console import with_token
from tests.support.processes import COMMAND, eventually, free_port, running, viewfuse
from tests.support.scripted import calm, model_of
from tests.support.videos import FPS, crowd, write_video
from viewfuse.offline.arrays import FrameArray
from viewfuse.site.editing import create_site

TOY = Path(__file__).parents[1] / "support" / "toy"
BOTH = ("crowd", "behaviour")


def with_toy(**variables):
    path = os.pathsep.join(filter(None, [str(TOY), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def scene_config(**settings):
    return SceneConfig(cameras={"a": "scripted"}, **settings)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """13 s of a milling crowd, with a red square in the last two."""
    pictures = [picture.copy() for picture in crowd(13)]
    for picture in pictures[11 * FPS :]:
        picture[:90, :90] = (0, 0, 255)
    path = tmp_path_factory.mktemp("toy") / "2026-03-02T14-00-00.mp4"
    write_video(path, pictures)
    return path


def test_a_toy_detector_trains_and_scans_beside_another_which_goes_on_without_it(video, tmp_path):
    model, scores, events = (tmp_path / name for name in ("m.model", "s.csv", "e.jsonl"))
    detectors = ("--detector", "toy", "--detector", "crowd")
    trained = viewfuse("train", "--out", model, *detectors, video, env=with_toy())
    assert trained.returncode == 0, trained.stderr
    count = re.search(r"toy: It saw (\d+) tables, from 2026-03-02 14:00:00", trained.stdout)[1]
    assert int(count) == pytest.approx(5 * 13, abs=2)

    scan = ("scan", "--model", model, "--scores", scores, "--events", events, video)
    assert viewfuse(*scan, env=with_toy()).returncode == 0
    found = [json.loads(line) for line in events.read_text().splitlines()]
    (red,) = (event for event in found if "toy" in event["detectors"])
    assert red["start_s"] == pytest.approx(11, abs=0.3)
    rows = list(csv.DictReader(scores.read_text().splitlines()))
    assert max(float(row["score"]) for row in rows) == pytest.approx(red["peak"], abs=1e-4)

    without = viewfuse(*scan, env=with_toy(TOY_WEIGHTS="missing"))
    assert without.returncode == 0
    assert "toy detector is LEFT OUT. The toy's weights are missing." in without.stderr
    assert "toy" not in events.read_text()
    assert len(scores.read_text().splitlines()) == len(rows) + 1

    with pytest.raises(api.InputError, match="this viewfuse"):
        api.load(model)


def test_a_toy_detector_learns_live_and_shows_in_the_console(video, tmp_path):
    site = Site(tmp_path / "site")
    ports = {f"{purpose}_port": free_port() for purpose in ("link", "metrics", "console")}
    scene = {
        "cameras": {"a": str(video)},
        "detectors": "toy",
        "learning": {"first_model_after_s": 10, "learn_recurring_events": False},
    }
    create_site(
        site, {"servers": {"main": ports}, "scenes": {"plaza": {**scene, "detectors": "crowd"}}}
    )
    console = with_token(site, "operator")
    config = json.dumps({"servers": {"main": ports}, "scenes": {"plaza": scene}})
    site.config_path.write_text(config)

    def get(path):
        try:
            answer = console.get(path)
        except httpx.TransportError:
            return None
        return answer.json() if answer.is_success else None

    with console, running([*COMMAND, "up", site.folder], tmp_path / "log", env=with_toy()):
        event = eventually(lambda: (get("/events") or {}).get("events"), "an event", 240)[0]
        assert (event["headline"], event["detectors"]) == ("Something red", ["toy"])
        assert list(eventually(lambda: get("/scenes/plaza"), "the scene")["model_versions"]) == [
            "toy"
        ]
        version = eventually(lambda: get("/scenes/plaza/models"), "the models")["versions"][-1]
        assert re.search(r"tables, from 2\d{3}-", json.dumps(version))


def test_a_file_of_two_detectors_scores_as_the_higher_of_them(video, tmp_path):
    # Trained beside the crowd detector, the behaviour detector would never be the higher here.
    api.save(combine([api.train(video, detector=name) for name in BOTH]), tmp_path / "both.model")
    both = api.load(tmp_path / "both.model")
    (together,) = api.scan(both, video)
    alone = [api.scan(model, video)[0] for model in members(both)]
    by_frame = [dict(zip(scan.frames, scan.scores, strict=True)) for scan in alone]
    highest = [max(scores.get(frame, 0) for scores in by_frame) for frame in together.frames]
    np.testing.assert_allclose(together.scores, highest)
    assert all(list(scores.values()) != highest for scores in by_frame)

    for detectors in (BOTH, BOTH[:1]):
        fitted = fit_file_to_scene(tmp_path / "both.model", "s", scene_config(detectors=detectors))
        assert tuple(model.detector for model in fitted) == detectors


def test_released_recipes_keep_their_fingerprints_and_their_fields():
    plain, trajectories = Recipe(), Recipe().for_detectors(["behaviour"])
    assert plain.fingerprint.hex() == "bf88128d8623fe1a"
    assert trajectories.fingerprint.hex() == "d23cc541ecf78305"
    assert b"extractors" not in encode(Pong(ping_sent_s=0, server_s=0, recipe=trajectories))


def test_another_extractor_outdates_no_model():
    model = model_of("a")
    recipes = recipes_for(scene_config(detectors=BOTH), [model])
    assert recipes["a"].fingerprint != model.recipes["a"].fingerprint
    assert known_views(model, recipes) == {"a"}


def test_an_edge_runs_the_extractors_that_it_knows_and_names_the_others():
    sent = Pong(ping_sent_s=0, server_s=0, recipe=Recipe(extractors={"later": {"size": 3}}))
    assert "Upgrade" in ExtractorSet(decode(encode(sent)).recipe).unavailable["later"]


def test_the_status_names_a_detector_that_does_not_score_a_view():
    scene = Scene("plaza", scene_config(detectors=BOTH), [LiveModel(1, model_of("a"))])
    (camera,) = scene.status(0).cameras
    assert camera.missing_detectors == {"behaviour": "It has no model of this view yet."}

    unavailable = {"trajectories": "No weights."}
    fingerprint = scene.cameras["a"].fingerprint
    scene.on_ping("a", Ping(sent_s=0, recipe=fingerprint, unavailable=unavailable), 0)
    status = scene.status(0)
    assert status.cameras[0].missing_detectors == {"behaviour": "No weights."}
    assert status.fault == "The behaviour detector cannot run on a. No weights."


def test_a_view_that_a_running_detector_leaves_out_degrades_its_scene():
    def state(models):
        scene = Scene("plaza", SceneConfig(cameras={"a": "x", "b": "x"}, detectors=BOTH), models)
        for descriptor in calm()[:40]:
            for view, camera in scene.cameras.items():
                message = DescriptorMessage(camera.fingerprint, descriptor)
                scene.receive(view, message, descriptor.time_s)
            scene.advance(descriptor.time_s)
        return scene.status(descriptor.time_s).state

    crowd_model = LiveModel(1, model_of("a", "b"))
    takes = [TrainingTake("walk", lambda: fuse({"a": described(walkers(15))}, 15))]
    of_one_view = train_model("behaviour", takes, {"a": Recipe()}, TrainingSettings())
    assert state([crowd_model]) == "watching"
    assert state([crowd_model, LiveModel(2, of_one_view)]) == "degraded"


def test_live_frames_have_the_scenes_local_time():
    schedule = {"time_zone": "Asia/Tokyo", "armed": "mon"}
    scene = Scene("plaza", scene_config(schedule=schedule))
    noon_s = datetime(2026, 3, 2, 12, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp()
    descriptor = Descriptor(noon_s, np.zeros(Recipe().motion_size, np.float16))
    scene.receive("a", DescriptorMessage(Recipe().fingerprint, descriptor), noon_s)
    (step,) = scene.advance(noon_s + 1)
    assert step.frame.local_time.isoformat() == "2026-03-02T12:00:00"


def test_every_kind_of_recording_gives_its_colours(tmp_path):
    orange = np.full((3, 64, 96, 3), (250, 120, 10), np.uint8)
    write_video(tmp_path / "v.mp4", list(orange[..., ::-1].copy()))
    for number, picture in enumerate(orange):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    for source in (VideoFile(tmp_path / "v.mp4"), FrameFolder(tmp_path), FrameArray(orange, 10)):
        frame = next(source.frames())
        np.testing.assert_allclose(frame.rgb(), orange[0], atol=6)
        assert frame.rgb((12, 8)).shape == (8, 12, 3)
