import csv
import json
import re
import shutil

import pytest
from PIL import Image

import viewfuse
from common.errors import UnavailableError
from tests.support import plaza as generated
from tests.support.plaza import run_here
from viewfuse.offline import describing, training


@pytest.fixture
def plaza(tmp_path_factory):
    return generated.plaza(tmp_path_factory)


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_scan_prints_and_writes_the_bolt(plaza, tmp_path, capsys):
    scores, events = tmp_path / "new/scores.csv", tmp_path / "events.jsonl"
    options = ("--model", plaza / "plaza.model", "--scores", scores, "--events", events)
    done = run_here(capsys, "scan", *options, plaza / "test/bolt", plaza / "test/calm")
    assert done.returncode == 0
    assert "bolt: event from 0:04." in done.stdout
    assert "calm: no event" in done.stdout
    assert done.stdout.endswith("1 event in 2 takes, 13.0 s in all.\n")

    assert scores.read_text().startswith("take,frame,time_s,score,score_View_001,score_View_002\n")
    rows = [row for row in read_rows(scores) if row["take"] == "bolt"]
    assert [int(row["frame"]) for row in rows] == list(range(1, 63))
    assert [float(row["time_s"]) * 7 for row in rows] == pytest.approx(range(1, 63), abs=1e-4)
    (event,) = map(json.loads, events.read_text().splitlines())
    assert 4 <= event["start_s"] <= event["raised_s"] <= 5.5 < event["end_s"]
    assert event["peak"] == pytest.approx(max(float(row["score"]) for row in rows), rel=1e-5)
    assert event["take"] == "bolt"
    assert set() < set(event["views"]) <= {"View_001", "View_002"}


def test_an_event_still_open_at_the_end_is_written(plaza, capsys):
    options = ("--model", plaza / "plaza.model", "--events", "-")
    done = run_here(capsys, "scan", *options, f"{plaza}/test/bolt@21-42")
    assert json.loads(done.stdout)["end_s"] == pytest.approx(3)


def test_a_damaged_frame_keeps_its_number_and_a_name_stays_text(plaza, tmp_path, capsys):
    take = shutil.copytree(plaza / "test/calm", tmp_path / "=1+1")
    shutil.rmtree(take / "View_002")
    (take / "View_001/frame_0010.jpg").write_bytes(b"damaged")
    scores = tmp_path / "scores.csv"
    done = run_here(capsys, "scan", "--model", plaza / "plaza.model", "--scores", scores, take)
    assert "skipped 1 damaged frame" in done.stderr
    assert "lacks View_002" in done.stderr
    rows = read_rows(scores)
    assert [int(row["frame"]) for row in rows] == [*range(1, 10), *range(11, 28)]
    assert {(row["take"], row["score_View_002"]) for row in rows} == {("'=1+1", "")}


def test_footage_that_cannot_be_judged_is_never_called_calm(plaza, capsys):
    options = ("--model", plaza / "plaza.model", "--fps", 0.5)
    done = run_here(capsys, "scan", *options, f"{plaza}/test/calm@0-5")
    assert "calm: NOT JUDGED" in done.stdout


def test_a_covered_lens_does_not_pass_for_a_calm_scene(plaza, tmp_path, capsys):
    take = shutil.copytree(plaza / "test/calm", tmp_path / "calm")
    for frame in (take / "View_002").iterdir():
        Image.new("L", (160, 120)).save(frame)
    done = run_here(capsys, "scan", "--model", plaza / "plaza.model", take)
    assert re.search(r"calm, View_002: .* was NOT JUDGED: the picture shows nothing", done.stdout)
    assert "1 take could be scored only in part" in done.stdout


def test_a_model_of_one_view_takes_its_masks_from_a_site_and_fits_any_view(plaza, tmp_path, capsys):
    (tmp_path / "viewfuse.yml").write_text(
        "scenes: {door: {recipe: {width_px: 160}, cameras: {north: "
        "{source: a.mp4, masks: [[[0, 0], [0.1, 0], [0, 0.1]]]}}}}"
    )
    model = tmp_path / "door.model"
    options = ("--out", model, "--site", tmp_path, "--mask", "0.9,0 1,0.1", "--views", 1)
    done = run_here(capsys, "train", *options, f"{plaza}/train/monday@0-104")
    assert "normal footage in 1 take: 104 frames" in done.stdout
    recipe = viewfuse.load(model).recipes["north"]
    assert (recipe.width_px, recipe.extractor_names) == (160, ())
    assert recipe.masks == (((0, 0), (0.1, 0), (0, 0.1)), ((0.9, 0), (1, 0), (1, 0.1), (0.9, 0.1)))

    renamed = shutil.copytree(plaza / "test/bolt/View_001", tmp_path / "friday")
    (scan,) = viewfuse.scan(model, renamed)
    assert [event.views for event in scan.events] == [("friday",)]
    done = run_here(capsys, "scan", "--model", model, plaza / "test/bolt")
    assert (done.returncode, "Choose one with --views" in done.stderr) == (2, True)


def test_the_default_is_every_detector_and_a_bolt_is_one_event(plaza, tmp_path, capsys):
    model = tmp_path / "all.model"
    done = run_here(capsys, "train", "--out", model, "--views", 1, plaza / "train/monday")
    assert "Detectors: crowd, behaviour and appearance." in done.stdout, done.stderr
    calm, bolt = viewfuse.scan(model, [plaza / "test/calm", plaza / "test/bolt"], views=["1"])
    (event,) = bolt.events
    assert (calm.events, event.causes[0].reason) == ((), "speed")


def test_without_weights_the_other_detectors_share_the_budget(plaza, tmp_path, monkeypatch, capsys):
    def missing(name):
        if name == "appearance":
            raise UnavailableError("The weights are missing.")

    budgets = {}

    def train_model(detector, takes, recipes, settings):
        budgets[detector] = settings.false_events_per_day
        return real(detector, takes, recipes, settings)

    real = training.train_model
    monkeypatch.setattr(describing, "prepare_extractor", missing)
    monkeypatch.setattr(training, "train_model", train_model)
    options = ("--out", tmp_path / "m", "--views", 1, "--false-events-per-day", 6)
    done = run_here(capsys, "train", *options, f"{plaza}/train/monday@0-83")
    assert "appearance detector is LEFT OUT. The weights are missing." in done.stderr
    assert "Detectors: crowd and behaviour." in done.stdout
    assert budgets == {"crowd": 3, "behaviour": 3}


def test_tracks_are_takes_for_the_behaviour_detector_alone(tmp_path, capsys):
    tracks, model = tmp_path / "lobby.txt", tmp_path / "lobby.model"
    boxes = ((f, i, 10 + f * i / 3, 60 * i) for f in range(1, 301) for i in (1, 2, 3))
    tracks.write_text("".join(f"{f},{i},{x:.1f},{y},20,50,1,-1,-1,-1\n" for f, i, x, y in boxes))
    train = ("train", "--out", model, "--fps", 10, tracks)
    assert "--detector behaviour" in run_here(capsys, *train, "--detector", "crowd").stderr
    assert "Detector: behaviour." in run_here(capsys, *train).stdout
    (scan,) = viewfuse.scan(model, f"{tracks}@100-199", fps=10)
    assert list(scan.frames) == list(range(100, 200))
    assert scan.times_s == pytest.approx((scan.frames - 100) / 10)

    sparse = tmp_path / "night.tsv"
    sparse.write_text("".join(f"{frame}\t1\t9\t9\t20\t50\n" for frame in (1, 2, 900)))
    said = run_here(capsys, "scan", "--model", model, "--fps", 10, sparse).stdout
    assert "had no boxes" in said
    assert "picture" not in said


MISTAKES = {
    "train --out m.model {plaza}/train": "train/*",
    "train --out m.model {plaza}/test/bolt": "lasts 9.0 s in all, and at least 10 s",
    "train --out m.model --mu 1,2,3 {plaza}/train/monday": "2 views: View_001 and View_002",
    "train --out m.model --mu 0,0 {plaza}/train/monday": "not all 0",
    "train --out m.model --nu 2 {plaza}/train/monday": "nu cannot be 2.0",
    "train --out m.model --mask 10,10;90,90 {plaza}/train/monday": "not pixels",
    "train --out m.model --mask west=0,0;1,1 {plaza}/train/monday": 'view "west"',
    "train --out m.model --detector behaviour --nu 0.2 {plaza}/train/monday": "only the crowd",
    "train --out m.model --scene door {plaza}/train/monday": "--site",
    "train --out m.model {plaza}/train/monday other": 'but take "other" has north and south',
    "train --out m.model clip.mp4": "clip.mp4 cannot be read as a video",
    "train --out clip.mp4 {plaza}/train/monday": "would overwrite clip.mp4",
    "train --out other {plaza}/train/monday": "names the folder",
    "train --out clip.mp4/m.model {plaza}/train/monday": "cannot be written",
    "scan --model clip.mp4 {plaza}/test/calm": "is not a viewfuse model",
    "scan --model {plaza}/plaza.model other": 'but take "other" has north and south',
    "scan --model {plaza}/plaza.model --scores {plaza}/plaza.model {plaza}/test/calm": "overwrite",
    "scan --model {plaza}/plaza.model --scores {plaza}/labels.csv {plaza}/test/calm": "overwrite",
    "scan --model {plaza}/plaza.model --scores a --events a {plaza}/test/calm": "both name a",
}


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_message_and_changes_nothing(
    plaza, tmp_path, monkeypatch, capsys, command
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clip.mp4").write_text("precious")
    (tmp_path / "other").mkdir()
    for view in ("north", "south"):
        (tmp_path / "other" / view).symlink_to(plaza / "test/calm/View_001")
    done = run_here(capsys, *(word.format(plaza=plaza) for word in command.split()))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ")
    assert MISTAKES[command] in done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clip.mp4", "other"]
    assert (tmp_path / "clip.mp4").read_text() == "precious"


def test_a_scan_that_fails_midway_leaves_the_old_output(plaza, tmp_path, capsys):
    take = shutil.copytree(plaza / "test/calm", tmp_path / "take")
    for frame in (take / "View_002").iterdir():
        frame.write_bytes(frame.read_bytes()[:700])
    scores = tmp_path / "scores.csv"
    scores.write_text("yesterday's")
    done = run_here(capsys, "scan", "--model", plaza / "plaza.model", "--scores", scores, take)
    assert (done.returncode, "none of the frames" in done.stderr) == (2, True)
    assert scores.read_text() == "yesterday's"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scores.csv", "take"]
