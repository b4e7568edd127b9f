"""What viewfuse 0.1.0 stored opens whole. The fixtures' README says how they were made."""

import json
import tarfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

import viewfuse
from common.config.file import editing, entry
from common.config.folder import Site
from common.config.training import TrainingSettings
from fusion_server.detectors.training import train_model
from fusion_server.learning.event_spans import Spans
from fusion_server.learning.segment_store import SegmentStore
from fusion_server.models.store import ModelStore
from tests.support.plaza import run_here
from tests.support.processes import eventually, free_port
from tests.support.receivers import Receiver
from tests.support.scripted import serving

FIXTURES = Path(__file__).parents[1] / "fixtures" / "version-1"
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
EVENT = "20261231-012618-1c64d780"
NOTE = "The crowd ran — checked."


@pytest.fixture
def stored(tmp_path):
    with tarfile.open(FIXTURES / "files.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path)
    return tmp_path


@contextmanager
def console_of(site):
    """The site's server on free ports: a client with the stored token, and the stored webhook."""
    ports = {f"{purpose}_port": free_port() for purpose in ("link", "metrics", "console")}
    with editing(site.config_path) as document:
        entry(document, "servers", "main").update(ports)
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{ports['console_port']}",
        headers={"Authorization": f"Bearer {EXPECTED['token']}"},
        timeout=60,
        trust_env=False,
    )
    with Receiver() as pager, client:
        site.write_secret("notify-pager-address", pager.url)
        with serving(site) as server:
            yield server, client, pager


@pytest.mark.parametrize("name", EXPECTED["scans"])
def test_a_model_gives_the_scores_that_it_gave(stored, name):
    expected, views = EXPECTED["scans"][name], None if "crowd" in name else ["north"]
    [scan] = viewfuse.scan(stored / f"{name}.model", stored / "bolt", views=views)
    assert scan.frames.tolist() == expected["frames"]
    # The kernels round differently from one processor to the next.
    assert scan.scores == pytest.approx(expected["scores"], rel=0.05, abs=0.05)
    assert len(scan.events) == expected["events"]


@pytest.mark.parametrize(("scene", "detector"), [("plaza", "crowd"), ("gate", "behaviour")])
def test_a_record_is_read_whole_and_scores_as_it_did(stored, scene, detector):
    state = Site(stored / "site").scene_state(scene)
    [live] = ModelStore(state).live()
    frames = list(SegmentStore(state / "record").reader(detector, live.model.recipes).frames())
    peak = max(scored.score for scored in live.model.scorer().score(frames) if scored)
    assert {"frames": len(frames), "peak": peak} == pytest.approx(EXPECTED["records"][scene], 0.005)


def test_a_record_trains_a_model(stored):
    state = Site(stored / "site").scene_state("plaza")
    recipes = ModelStore(state).live()[0].model.recipes
    takes = SegmentStore(state / "record").reader("crowd", recipes).takes(Spans([]), Spans([]))
    model = train_model("crowd", takes, recipes, TrainingSettings(preset="paper"))
    assert model.summary.frames > 0.8 * EXPECTED["records"]["plaza"]["frames"]


@pytest.mark.parametrize("source", ["site", "backup"])
def test_a_site_serves_its_models_events_logins_and_waiting_notices(stored, capsys, source):
    site, models = Site(stored / source), {"plaza": {"crowd": 1}}
    if source == "backup":
        assert run_here(capsys, "restore", stored / "backup.zip", site.folder).returncode == 0
    else:
        models["gate"] = {"behaviour": 1}
    [clip] = (stored / "site").rglob("north.mp4")
    clip_bytes = clip.read_bytes()

    with console_of(site) as (server, client, pager):
        status = server.status()
        assert {scene.name: scene.model_versions for scene in status.scenes} == models
        assert not status.config_error

        assert [event["id"] for event in client.get("/api/v1/events").json()["events"]] == [EVENT]
        event = client.get(f"/api/v1/events/{EVENT}").json()
        assert (event["scene"], event["peak"]) == ("plaza", pytest.approx(5.6366, abs=1e-4))
        assert (event["mark"]["verdict"], event["notes"][0]["text"]) == ("real", NOTE)
        assert client.get(f"/api/v1/events/{EVENT}/views/north/clip").content == clip_bytes
        assert client.get(f"/api/v1/events/{EVENT}/views/north/picture").content[:2] == b"\xff\xd8"
        assert client.get(f"/api/v1/events/{EVENT}/trace").is_success
        assert event["found_late"] is False
        assert eventually(lambda: client.get("/api/v1/gaps").json()["gaps"], "a gap is recorded")
        actions = {row["action"] for row in client.get("/api/v1/audit").json()}
        assert actions >= {"added a user", "made a token", "marked real", "noted"}

        for notice in ("event.raised", "event.closed"):
            assert EVENT in json.dumps(eventually(lambda n=notice: pager.taken(n), notice))

        del client.headers["Authorization"]
        assert client.get("/api/v1/events").status_code == 401
        client.post("/login", data={"name": "night-desk", "password": "fixture password one"})
        assert client.get("/api/v1/events").status_code == 200
