"""Renaming and removing scenes and cameras, on a site that the first release stored."""

import sqlite3
import tarfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from common.config.file import editing, entry
from common.config.folder import CameraId, Site
from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import Recipe
from fusion_server.console.access.logins import LoginStore
from fusion_server.console.access.users import Role
from fusion_server.detectors.activity.week import ROW
from fusion_server.detectors.interfaces import TrainingTake
from fusion_server.detectors.training import train_model
from fusion_server.ingest.service import ServerConfigReader
from fusion_server.learning.activity import ActivityLearner
from fusion_server.learning.event_spans import EventSpan
from fusion_server.learning.regression import RegressionSet
from fusion_server.learning.segment_store import SegmentStore
from fusion_server.models.model_file import load_model, save_model
from fusion_server.models.store import ModelStore, entry_for
from fusion_server.scoring.align import fuse
from fusion_server.store import event_table
from fusion_server.store.database import Database
from fusion_server.store.evidence_files import EvidenceFiles
from fusion_server.store.traces import Points
from tests.fusion_server.detectors.appearance.test_appearance_scoring import (
    WALKERS,
    going_down,
    take,
)
from tests.support import boxes
from tests.support.faults import crashes, full_disk
from tests.support.history import made_up_moment, store_moments
from tests.support.plaza import run_here
from tests.support.scripted import bolting, calm, make_site
from viewfuse.site.editing import remove_camera, remove_scene
from viewfuse.site.renaming import finish_renames, rename

EVENT = "20261231-012618-1c64d780"
ZONE = ((0, 0), (0.5, 0), (0, 0.5))
NOW_S = 1_798_680_000


@pytest.fixture
def site(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "fixtures/version-1/files.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(tmp_path, [m for m in archive if m.name.startswith("site")])
    site = Site(tmp_path / "site")
    with editing(site.config_path) as document:
        document["recorder_url"] = "https://nvr.invalid/{scene}/{camera}/{start_s}"
        entry(document, "notifications", "webhooks", "pager")["scenes"] = ["plaza", "gate"]
        plaza = entry(document, "scenes", "plaza")
        plaza["time_zone"] = "UTC"
        plaza["closed"] = [{"periods": "sun", "zones": {"north": [[*map(list, ZONE)]]}}]
        entry(plaza, "training")["mu"] = [0.9, 0.1]
    state = site.server_state("main")
    store_moments(state, [made_up_moment("plaza", NOW_S, 0.8)])
    with closing(Database(state)) as database, database.writing() as db:
        for scene in ("plaza", ""):
            db.execute(
                "INSERT INTO overrides VALUES (?, ?, 'mute', 1, 2, '', '', NULL)", (scene,) * 2
            )
        for scene in ("plaza", "gate"):
            db.execute("INSERT INTO gaps VALUES (?, 'north', 1, 2, 'dark', 0, 0)", (scene,))
    rows = np.zeros(1, ROW)
    rows["slot"] = 77
    config = site.read_config().scene("plaza")
    ActivityLearner(site.scene_state("plaza")).store({"north": rows}, config, NOW_S)
    LoginStore(site, "main").add_user("porter", Role.OPERATOR, None, ("plaza",))
    return site


def kept(site, scene, camera):
    """All that is stored of one camera, with its names taken out."""
    state, config = site.scene_state(scene), site.read_config().scene(scene)
    [live] = ModelStore(state).live()
    record = SegmentStore(state / "record")
    frames = list((reader := record.reader("crowd", live.model.recipes)).frames())
    events = [*record.events, EventSpan(frames[0].time_s, frames[-1].time_s, "real")]
    regression = RegressionSet(live.model, reader, events, near_s=60, is_young=False).scored
    assert regression
    assert ModelStore(state).entries[1].recipes.keys() == config.cameras.keys()
    week = ActivityLearner(state)._read()[1][camera]
    with closing(Database(site.server_state("main"))) as database, database.reading() as db:
        event, files = event_table.one(db, EVENT), EvidenceFiles(site.server_state("main"))
        own = [each for each in event.evidence if each.view == camera]
        counts = {
            table: db.execute(f"SELECT count(*) FROM {table} WHERE {where}", names).fetchone()[0]
            for names in [{"scene": scene, "camera": camera}]
            for table, where in {
                "overrides": "scene IN (:scene, '')",
                "outbox": "scene = :scene",
                "gaps": "(scene, camera) IN (VALUES (:scene, :camera), ('gate', 'north'))",
                "moments": "scene = :scene AND camera = :camera AND instr(causes, :camera)",
            }.items()
        }
        traced = Points.read(db, EVENT).views.index(camera)
    assert min(counts.values()) > 0
    return {
        "key": site.camera_key(CameraId(scene, camera)).read_bytes(),
        "scores": [
            each.view_scores.get(camera) for each in live.model.scorer().score(frames) if each
        ],
        "motion": [f.views[camera].motion.tobytes() for f in frames if camera in f.views],
        "regression": (list(record.events), {span: c.peak for span, c in regression.items()}),
        "week": week["slot"].tolist(),
        "event": (event.scene == scene, event.views.index(camera), event.mark, traced),
        "evidence": [files.path(EVENT, each).read_bytes() for each in own],
        "rows": counts,
        "zones": config.closed[0].zones[camera],
        "weight": config.training.mu[sorted(config.cameras).index(camera)],
        "notified": site.read_config().notifications.webhooks["pager"].follows(scene),
        "allowed": LoginStore(site, "main").user("porter").scenes == (scene,),
    }


@pytest.mark.parametrize(("camera", "after"), [("north", "plaza/west"), (None, "west/north")])
def test_a_rename_loses_nothing_wherever_it_is_cut_off(site, tmp_path, camera, after):
    before = kept(site, "plaza", "north")
    assert (len(before["evidence"]), before["week"], before["weight"]) == (2, [77], 0.9)
    assert any(before["scores"])
    with crashes(site.folder, tmp_path / "copies") as copies:
        rename(site, "plaza", camera, "west")
        finish_renames(site, None)
    assert len(copies) > 8
    for each in map(Site, [site.folder, *copies]):
        finish_renames(each, None)
        names = after.split("/") if each.read_config().renames else ("plaza", "north")
        assert kept(each, *names) == before, each.folder
    assert not site.camera_key(CameraId("plaza", "north")).exists()
    link = site.read_config().camera(*after.split("/")).recorder_url
    assert ("/{scene}/north/" if camera else "/plaza/{camera}/") in link


def test_a_server_that_was_away_follows_a_chain_of_renames_and_a_swap(site):
    before = kept(site, "plaza", "north")
    for old, new in ("north", "spare"), ("south", "north"), ("spare", "south"):
        rename(site, "plaza", old, new)
    rename(site, "plaza", None, "square")
    finish_renames(site, None)
    assert kept(site, "square", "south") == before
    assert site.read_config().present_name(CameraId("plaza", "south")) == ("square", "north")


def test_every_version_of_every_detector_follows_a_camera(tmp_path):
    site = make_site(tmp_path / "site", {"yard": ["a", "b"]}, trained=False)
    state = site.scene_state("yard")
    crowd, walkers = {"a": calm(), "b": calm()[:200]}, boxes.described(boxes.walkers(120))
    looks = [frame.views["a"] for frame in take(WALKERS)]
    fall = [frame.views["a"] for frame in take(going_down())]
    # Only `a` sees the incident, and `b` has learned less or nothing, so that a mix-up shows.
    detectors = {
        "crowd": (Recipe(), crowd, bolting()),
        "behaviour": (boxes.RECIPE, {"a": walkers}, boxes.described(boxes.runner(1))),
        "appearance": (Recipe(), {"a": looks}, fall),
    }
    for detector, (recipe, footage, _) in detectors.items():
        takes = [TrainingTake("calm", partial(fuse, footage, 15))]
        model = train_model(detector, takes, dict.fromkeys("ab", recipe), TrainingSettings())
        for version in range(2):
            store = ModelStore(state)
            save_model(model, file := tmp_path / "trained")
            stored = entry_for(model, store.next_version(), "retrained", NOW_S)
            store.add(stored, file, live=not version)

    def scores(view):
        store, found = ModelStore(state), []
        for version, stored in store.entries.items():
            scorer = load_model(store.path(version)).scorer()
            scored = scorer.score(list(fuse({view: detectors[stored.detector][2]}, 15)))
            found.append([each.view_scores[view] for each in scored if each])
            assert stored.recipes.keys() == {view, "b"}
        return found

    before = scores("a")
    assert [max(each) > 1 for each in before] == [True] * len(before)
    assert len(before) >= 6
    rename(site, "yard", "a", "z")
    finish_renames(site, None)
    assert scores("z") == before


def test_what_a_removed_namesake_left_is_set_aside(site, capsys):
    before = kept(site, "plaza", "north")
    remove_scene(site, "gate")
    assert run_here(capsys, "scene", "rename", site.folder, "plaza", "gate").returncode == 0
    assert kept(site, "gate", "north") | {"rows": None} == before | {"rows": None}
    [aside] = site.state.glob("scenes/gate.removed-*")
    assert ModelStore(aside).live()[0].model.detector == "behaviour"

    remove_camera(site, CameraId("gate", "south"))
    assert run_here(capsys, "camera", "rename", site.folder, "gate/north", "south").returncode == 0
    views = list(ModelStore(site.scene_state("gate")).live()[0].model.recipes)
    assert (views[0], views[1][:14]) == ("south", "south.removed-")
    with closing(sqlite3.connect(site.server_state("main") / "events.sqlite")) as db:
        trail = db.execute("SELECT scene, detail FROM audit WHERE action LIKE 'renamed%'")
        assert trail.fetchall() == [("gate", "plaza to gate"), ("gate", "gate/north to south")]


def test_a_scene_whose_rename_cannot_finish_is_said_not_to_be_watched(site):
    before = kept(site, "plaza", "north")
    with editing(site.config_path) as document:
        document["storage"] = {"evidence_days": 30}
        entry(document, "scenes", "plaza")["storage"] = {"evidence_days": 900}
    rename(site, "plaza", "north", "west")
    with full_disk(), pytest.raises(OSError, match="too large"):
        finish_renames(site, None)
    snapshot = ServerConfigReader(site, None).config_snapshot
    assert list(snapshot.config.scenes) == ["gate"]
    assert snapshot.error.startswith("NOT WATCHED: plaza.")
    storage, gate = snapshot.config.storage, snapshot.config.scenes["gate"].storage
    assert (storage.evidence_days, storage.for_scene(gate).evidence_days) == (900, 30)
    finish_renames(site, None)
    assert kept(site, "plaza", "west") == before
    assert not ServerConfigReader(site, None).config_snapshot.error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("camera", "plaza/north", "south"), "is taken"),
        (("camera", "plaza/north", "gate/west"), "another scene"),
        (("camera", "plaza/west", "east"), "has no camera"),
        (("scene", "plaza", "Main Hall"), "display name"),
        (("scene", "plaza", "../up"), "cannot be the new name"),
        (("scene", "plaza"), "Give a new NAME"),
    ],
)
def test_a_bad_rename_changes_nothing(site, capsys, arguments, message):
    text = site.config_path.read_text()
    result = run_here(capsys, arguments[0], "rename", site.folder, *arguments[1:])
    assert message in result.stderr
    assert site.config_path.read_text() == text


def test_a_removal_never_widens_closed_hours_or_a_target(site):
    remove_camera(site, CameraId("plaza", "north"))
    assert site.read_config().scene("plaza").closed == ()
    remove_scene(site, "plaza")
    assert site.read_config().notifications.webhooks["pager"].scenes == ("gate",)
    assert LoginStore(site, "main").user("porter").scenes == ()
    with pytest.raises(InputError, match="hears only of"):
        remove_scene(site, "gate")
