"""Guards for the figures in docs/explanation/behaviour.md."""

import gzip
import shutil
from collections import Counter

import pytest

import viewfuse
from tests.support import processes
from viewfuse.evaluation.behaviour import experiments, protocol
from viewfuse.offline.progress import Progress


def default_figures(sequences):
    outcome = experiments.cross_validate(sequences, experiments.detector("default"))
    windows = [window for sequence in sequences for window in sequence.windows]
    counts = Counter(window.kind is not None for window in windows)
    return experiments.figures(outcome, windows), (counts[True], counts[False])


def test_behave_tracks(footage):
    sequences = experiments.describe_all(protocol.behave(footage / "behave"), Progress())
    found, counts = default_figures(sequences)
    assert counts == (19, 279)
    assert found.auc >= 0.97
    assert found.f_measure >= 0.70


def test_caviar_tracks(footage):
    sequences = experiments.describe_all(protocol.caviar(footage / "caviar"), Progress())
    found, counts = default_figures(experiments.without_idling(sequences))
    assert counts == (32, 63)
    assert found.auc >= 0.95
    assert found.f_measure >= 0.80
    assert default_figures(sequences)[0].auc >= 0.80


@pytest.mark.parametrize("name", ["umn-1", "umn-2"])
def test_umn_video(footage, name):
    assert viewfuse.evaluate(footage / name, detector="behaviour").fusion.auc >= 0.95


def test_the_command_reads_a_download_as_the_project_lays_it_out(footage, tmp_path):
    for name in ("Fight_RunAway2", "LeftBox", "Browse2", "Browse3", "Walk3", "Split"):
        (packed,) = (footage / "caviar/tracks").glob(f"{name}-*")
        (tmp_path / name).mkdir()
        with (
            gzip.open(packed) as source,
            (tmp_path / name / packed.stem.split("-")[1]).open("wb") as file,
        ):
            shutil.copyfileobj(source, file)

    done = processes.viewfuse("paper", "caviar", "--quick", tmp_path)

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("6 sequences") == 2
    for row in ("default: left bag", "always alarm", "speed alone", "dwell time alone"):
        assert row in done.stdout


@pytest.mark.parametrize(("name", "message"), [("caviar", "wk1gt.xml"), ("behave", "markup.txt")])
def test_a_folder_without_the_data_says_what_it_lacks(tmp_path, name, message):
    done = processes.viewfuse("paper", name, tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
