"""On generated footage in PETS's layout. It checks the protocol, and reproduces nothing."""

import json

import pytest

from common.features.recipe import Recipe
from tests.support.plaza import run_here
from viewfuse.demo.crowd import mill
from viewfuse.demo.render import write_pets_sequence
from viewfuse.evaluation import pets_paper

LENGTHS = {
    "S0_CC/Crowd_PETS09/S0/City_Center/Time_14-55": 490,
    "S1_L3/Crowd_PETS09/S1/L3/Time_14-17": 91,
    "S1_L2/Crowd_PETS09/S1/L2/Time_14-31": 131,
    "S3_HL/Crowd_PETS09/S3/High_Level/Time_14-16": 223,
}


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    moments = mill(12, seed=3, bolts=[8])
    return write_pets_sequence(tmp_path_factory.mktemp("film"), moments, size=(128, 72))


def unpack(folder, film, lengths):
    """Sequences that play the film's calm part to and fro, and its bolt where 14-16 has one."""
    for sequence, count in lengths.items():
        for view in film.iterdir():
            (folder / sequence / view.name).mkdir(parents=True)
            for frame in range(count):
                bolts = sequence.endswith("14-16") and (37 <= frame <= 106 or frame >= 166)
                shown = 62 + abs(frame % 30 - 15) if bolts else abs(frame % 100 - 50)
                link = folder / sequence / view.name / f"frame_{frame:04}.jpg"
                link.symlink_to(view / f"frame_{shown:04}.jpg")


def test_both_experiments_stand_beside_the_published_figures(film, tmp_path, monkeypatch, capsys):
    unpack(tmp_path / "pets", film, LENGTHS)
    monkeypatch.setenv("VIEWFUSE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pets_paper, "Recipe", lambda: Recipe(width_px=128))
    monkeypatch.setattr(pets_paper, "NUS", (0.1,))
    monkeypatch.setattr(pets_paper, "SIGMAS", (None, 0.3))
    done = run_here(capsys, "paper", "pets", "--json", tmp_path / "p.json", tmp_path / "pets")
    assert done.returncode == 0, done.stderr
    text = " ".join(done.stdout.split())
    for expected in ("equal μ 0.9643", "view 2 0.8071", "not a reproduction", "126 abnormal"):
        assert expected in text
    direction, running = json.loads((tmp_path / "p.json").read_text())["experiments"]
    for *rows, automatic in (direction["rows"], running["rows"]):
        assert (len(rows), automatic["published"]) == (5, None)
        assert all(row["tuned"]["auc"] >= row["paper_preset"] for row in rows)
    # Frames 400-489 of this 14-55 are the very pictures of its 14-17, so nothing tells them apart.
    assert [row["tuned"]["auc"] for row in direction["rows"][:5]] == pytest.approx([0.5] * 5)
    assert running["rows"][-1]["default"] > 0.8


def test_missing_archives_are_named_and_no_namesake_stands_in(film, tmp_path, capsys):
    namesake = "S2_L2/Crowd_PETS09/S2/L2/Time_14-55"
    unpack(tmp_path, film, {namesake: 490, "S1_L3/Crowd_PETS09/S1/L3/Time_14-17": 70})
    done = run_here(capsys, "paper", "pets", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    for expected in (
        "S0/City_Center/Time_14-55 is missing: unpack the archive S0_CC",
        "S2/L2/Time_14-55 has that time but another path, and is not used",
        "S1/L3/Time_14-17 needs 90 frames in each of views 1 to 3, but View_001 has 70",
        "S1_L2",
        "S3_HL",
    ):
        assert expected in done.stderr
