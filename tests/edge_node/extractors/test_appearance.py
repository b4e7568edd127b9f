"""The appearance extractor with its real weights, on generated pictures."""

import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest

import viewfuse as api
from common.config.training import TrainingSettings
from common.errors import UnavailableError
from common.features import appearance as layout
from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from edge_node.extractors import RETRY_S, ExtractorSet, create_extractor
from edge_node.extractors.appearance import weights
from edge_node.extractors.appearance.encoder import PatchEncoder
from edge_node.extractors.appearance.extractor import MAX_ENCODED
from edge_node.images.frames import Frame
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.detectors.training import train_model
from fusion_server.domain.frames import FusedFrame
from tests.support.grid_scene import events
from tests.support.incidents import ARRIVAL_S, scene
from tests.support.needs import appearance_weights
from tests.support.processes import viewfuse
from tests.support.videos import crowd, write_video
from viewfuse.demo.render import Renderer
from viewfuse.demo.world import CAMERAS, Moment, Person

HZ = layout.LOOKS_HZ
RECIPE = Recipe().for_detectors(["appearance"])
# The first numbers of patches 0, 26 and 47 of the picture below, at length 1, from `Dinov2Model` of
# Hugging Face's transformers on PyTorch.
REFERENCE = [
    [-0.07243, -0.02427, -0.01385, -0.10978, -0.01322, -0.03144],
    [-0.0956, -0.02057, -0.00263, -0.09992, -0.00215, -0.05466],
    [-0.07094, 0.03803, -0.0023, -0.09784, 0.00033, -0.05363],
]


@pytest.fixture(autouse=True)
def weights_path():
    return appearance_weights()


def filmed(seconds, **options):
    renderer = Renderer(CAMERAS[0])
    moments = scene(seconds, fps=HZ, **options)
    return [cv2.cvtColor(renderer.draw(moment), cv2.COLOR_BGR2GRAY) for moment in moments]


def described(pictures, recipe=RECIPE):
    extractor, frames = create_extractor("appearance", recipe), []
    for number, picture in enumerate(pictures):
        tables = extractor.extract(Frame(number / HZ, picture, number), None, None)
        for name, table in tables.items():
            rows, columns = recipe.table_limits[name]
            assert (len(table) <= rows, table.shape[1]) == (True, columns)
        descriptor = Descriptor(number / HZ, np.zeros(1, np.float16), number, not number, tables)
        frames.append(FusedFrame(number / HZ, {"a": descriptor}))
    return frames


def trained(pictures):
    frames = described(pictures)
    takes = [TrainingTake("take", lambda: frames)]
    return train_model("appearance", takes, {"a": RECIPE}, TrainingSettings())


@pytest.fixture(scope="module")
def model():
    appearance_weights()
    model = trained(filmed(45, seed=1))
    assert len(model.views["a"].bank)
    return model


def test_the_encoder_agrees_with_the_published_implementation(weights_path):
    y, x = np.mgrid[:84, :112]
    picture = 128 + 60 * np.sin(x / 5) * np.cos(y / 9) + 60 * ((x - 40) ** 2 + (y - 50) ** 2 < 400)
    exact, quantised = (
        PatchEncoder(weights_path, quantised).encode(
            picture.astype(np.uint8), np.ones((6, 8), bool)
        )
        for quantised in (False, True)
    )
    np.testing.assert_allclose(exact[[0, 26, 47], :6], REFERENCE, atol=2e-4)
    assert (exact * quantised).sum(axis=1).mean() > 0.95


@pytest.mark.parametrize(
    ("incident", "reason"), [("fall", "person_down"), ("left bag", "appearance")]
)
def test_an_incident_raises_one_event_at_its_place(model, incident, reason):
    (event,) = events(model, described(filmed(20, seed=3, people=0, incident=incident)))
    assert event.causes[0].reason == reason
    assert event.raised_s - ARRIVAL_S < (7 if incident == "fall" else 15)
    left, top, right, bottom = event.causes[0].region
    assert 0.4 < left < right < 0.7
    assert 0.4 < top < bottom < 0.7


@pytest.mark.parametrize(
    ("name", "reason", "fewest"),
    [("gmdcsa-bedroom", "person_down", 4), ("aboda-4", "appearance", 1)],
)
def test_real_falls_and_a_real_bag_are_found_and_nothing_else(footage, name, reason, fewest):
    result = api.evaluate(footage / name, detector="appearance", cache=False).fusion
    assert result.found >= fewest
    assert result.false_events == 0
    assert {e.causes[0].reason for take in result.takes for e in take.scan.events} == {reason}


@pytest.mark.parametrize("shrunk", [1, 0.4], ids=["near", "far"])
def test_a_slow_collapse_raises_soon_and_lasts_until_the_person_is_up(model, shrunk):
    renderer, pictures = Renderer(CAMERAS[0]), []
    for time_s in np.arange(0, 30, 1 / HZ):
        walker = Person(53, 1 + 1.2 * min(time_s - 4, 0), -1, 0.3, 7 * min(time_s, 4), 0.3)
        lean = np.interp(time_s, [4, 10, 22, 24], [0, np.pi / 2, np.pi / 2, 0])
        people = (replace(walker, lean=lean),) if time_s else ()
        grey = cv2.cvtColor(renderer.draw(Moment(time_s, people)), cv2.COLOR_BGR2GRAY)
        small = cv2.resize(grey, None, fx=shrunk, fy=shrunk, interpolation=cv2.INTER_AREA)
        pictures.append(np.pad(small, [(n, 0) for n in np.subtract(grey.shape, small.shape)]))
    (event,) = events(model, described(pictures))
    assert event.causes[0].reason == "person_down"
    assert event.raised_s < 10 + 6
    assert 22 < event.end_s < 26


def test_a_fall_towards_the_camera_is_found_on_real_footage(footage):
    folder = footage / "up-fall"
    model = api.train(folder / "train/pickup-a09t1/cam2.mp4", detector="appearance")
    (scan,) = api.scan(model, folder / "test/fall-a03t2/cam2.mp4")
    assert [event.causes[0].reason for event in scan.events] == ["person_down"]


def test_people_of_other_clothes_and_skin_raise_nothing(model):
    # A seed draws each person's clothes, skin and hair.
    assert not events(model, described(filmed(12, seed=7)))


def test_the_first_walker_raises_nothing():
    model = trained(filmed(12, seed=1, people=0))
    assert not events(model, described(filmed(16, seed=2, people=1, incident="loiterer")))


def test_shadows_and_light_raise_nothing(model):
    pictures = filmed(20, seed=4, people=2)
    for number, picture in enumerate(pictures):
        # A hard shadow wanders in and stays. Later the lights dim for a while.
        shade = np.ones(picture.shape, np.float32)
        cv2.ellipse(shade, (min(15 * number, 350), 200), (60, 25), 20, 0, 360, 0.55, -1)
        picture[:] = picture * shade * (0.5 if 45 < number < 55 else 1)
    assert not events(model, described(pictures))


def test_only_what_moves_is_encoded_and_never_what_is_masked(monkeypatch):
    counts, encode = [], PatchEncoder.encode
    monkeypatch.setattr(
        PatchEncoder, "encode", lambda *given: counts.append(given[2].sum()) or encode(*given)
    )
    described(filmed(3, seed=1, people=0))
    whole = ((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0))
    described(filmed(2, seed=1), RECIPE.model_copy(update={"masks": (whole,)}))
    assert not counts
    described(filmed(2, seed=1, people=40))
    assert 0 < max(counts) <= MAX_ENCODED


def test_an_edge_starts_the_extractor_once_its_weights_arrive(weights_path, tmp_path, monkeypatch):
    downloads = []
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.setattr(weights, "fetch_weights_in_background", lambda: downloads.append(1))
    extractors, (picture,) = ExtractorSet(RECIPE), filmed(1 / HZ, seed=1)
    assert "viewfuse weights" in extractors.unavailable["appearance"]
    assert downloads
    assert extractors.extract(Frame(1, picture, 0), None, None) is None
    (tmp_path / weights.FILE).symlink_to(weights_path)
    assert layout.PICTURE in extractors.extract(Frame(1 + RETRY_S, picture, 1), None, None)
    assert not extractors.unavailable


def test_the_weights_command_fills_a_folder_from_the_pinned_revision(weights_path, tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            pinned = f"/{weights.REPOSITORY}/resolve/{weights.REVISION}/{weights.FILE}"
            self.send_response(200 if self.path == pinned else 404)
            self.send_header("X-Repo-Commit", weights.REVISION)
            self.send_header("ETag", weights.SHA256)
            self.send_header("Content-Length", weights_path.stat().st_size * (self.path == pinned))
            self.end_headers()
            return self.path == pinned

        def do_GET(self):
            if self.do_HEAD():
                self.wfile.write(weights_path.read_bytes())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {name: value for name, value in os.environ.items() if name[:3] != "HF_"} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hub"),
            weights.FOLDER_VARIABLE: str(tmp_path / "new"),
        }
        done = viewfuse("weights", env=variables)
        hub.shutdown()
    assert done.returncode == 0, done.stderr
    weights.verify_weights(tmp_path / "new" / weights.FILE)


def test_other_weights_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv(weights.FOLDER_VARIABLE, str(tmp_path))
    (tmp_path / weights.FILE).write_bytes(b"half a download")
    with pytest.raises(UnavailableError, match="wrong checksum"):
        create_extractor("appearance", RECIPE)


def test_without_weights_or_network_the_other_detectors_train_and_the_output_says_so(tmp_path):
    write_video(tmp_path / "v.mp4", crowd(11))
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", weights.FOLDER_VARIABLE: str(tmp_path / "none")}
    detectors = ("--detector", "crowd", "--detector", "appearance")
    done = viewfuse("train", "--out", tmp_path / "m", *detectors, tmp_path / "v.mp4", env=offline)
    assert done.returncode == 0, done.stderr
    assert "appearance detector is LEFT OUT" in done.stderr
    assert "Run `viewfuse weights`" in done.stderr
