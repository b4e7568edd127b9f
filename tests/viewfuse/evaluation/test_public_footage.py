"""`train` and then `scan`, as processes, measured from their files by scikit-learn."""

import csv

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.processes import viewfuse


def scanned(folder, train, test, *options):
    """The score of every frame of each take, up to its last scored one."""
    model, scores = folder / "scene.model", folder / "scores.csv"
    for command in (
        ("train", "--out", model, *options, *train),
        ("scan", "--model", model, "--scores", scores, *test),
    ):
        done = viewfuse(*command)
        assert done.returncode == 0, done.stderr
    takes = {}
    with scores.open(newline="") as file:
        for row in csv.DictReader(file):
            held = takes.setdefault(row["take"], [0.0])
            held += [held[-1]] * (int(row["frame"]) - len(held)) + [float(row["score"])]
    return takes


@pytest.mark.parametrize("name", ["umn-1", "umn-2"])
def test_a_bolting_crowd_ranks_above_a_calm_one(footage, tmp_path, name):
    train, test = (sorted((footage / name / split).iterdir()) for split in ("train", "test"))
    scores = scanned(tmp_path, train, test, "--detector", "crowd")
    labels = {take: np.zeros(len(held), bool) for take, held in scores.items()}
    with (footage / name / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            labels[row["take"]][int(row["first_frame"]) : int(row["last_frame"]) + 1] = True
    pooled = (np.concatenate(list(by_take.values())) for by_take in (labels, scores))
    assert roc_auc_score(*pooled) >= 0.97


def test_the_paper_preset_tells_one_way_from_every_way(footage, tmp_path):
    every_way = footage / "Crowd_PETS09/S2/L2/Time_14-55"
    one_way = footage / "Crowd_PETS09/S1/L1/Time_13-57"
    test = [f"{every_way}@345-", f"{one_way}@39-179"]
    scores = scanned(tmp_path, [f"{every_way}@0-345"], test, "--preset", "paper")
    normal, abnormal = scores["Time_14-55"][346:], scores["Time_13-57"][40:]
    assert (len(normal), len(abnormal)) == (90, 140)
    assert roc_auc_score([False] * 90 + [True] * 140, normal + abnormal) >= 0.96
