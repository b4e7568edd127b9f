"""The default's accuracy: every detector in one model, as `viewfuse train` makes it."""

import tempfile
from collections import Counter
from pathlib import Path

import viewfuse
from benchmarks.report import print_table
from common.registry import DETECTORS
from fusion_server.models.model_file import members
from tests.support.nuisances import NUISANCES, degrade
from tests.support.trials import NUISANCE_TAKES
from viewfuse.evaluation.dataset import make_span, open_dataset
from viewfuse.evaluation.measures import measure
from viewfuse.offline.describing import TakeExtractor
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import scan_take
from viewfuse.offline.takes import open_takes
from viewfuse.offline.training import choose_options, fit, training_recipes

LABELLED = (
    *("umn-1", "umn-2", "pets-12-34", "epfl-terrace", "epfl-campus", "ucsd-ped2"),
    *("ut-interaction-1", "gmdcsa-bedroom", "up-fall", "aboda-4", "pets2006-bag"),
)
ORDINARY = ("wallflower-bootstrap", "pets2001-clouds", "intel-kiosk", "cdnet-tree", "cdnet-traffic")
SWAPPED, FIGHTS = "epfl-campus-swapped", "caviar-fights"
NAMES = (*LABELLED, SWAPPED, FIGHTS, *ORDINARY)


def datasets(footage, names=()):
    """A cell has the AUC, the incidents found and the false events."""
    rows = (_row(name, *_takes(footage, name)) for name in names or NAMES)
    alone = [f"{detector} alone" for detector in DETECTORS]
    print_table(["data", "default: AUC, found, false", "its events' reasons", *alone], rows)


def nuisances(footage, names=()):
    """Trained on clean footage. An event is false if it starts before the abnormal part."""
    rows = []
    for name in names or NUISANCE_TAKES:
        train, _, _ = _takes(footage, name)
        model, _ = _trained(train, [])
        trials, false, missed = 0, [], []
        for take, abnormal_s in NUISANCE_TAKES[name]:
            for nuisance in NUISANCES:
                with tempfile.TemporaryDirectory() as folder:
                    copy = degrade(footage / name / "test" / take, Path(folder, take), nuisance)
                    (scan,) = viewfuse.scan(model, copy)
                early = [event for event in scan.events if event.start_s < abnormal_s - 1]
                trials += 1
                false += [f"{nuisance} ({', '.join(event.detectors)})" for event in early]
                missed += [nuisance] * (len(early) == len(scan.events))
        rows.append([name, trials, "; ".join(false) or "none", "; ".join(missed) or "none"])
    print_table(["data", "trials", "false events", "not found under"], rows)


def _takes(footage, name):
    """The takes to train on and to test, and the abnormal spans of the latter, if there are any."""
    if name in ORDINARY:
        return *(_open(footage / name, f"{split}/*") for split in ("train", "test")), None
    if name == FIGHTS:
        folder = footage / "caviar/excerpts"
        fights, calm = _open(folder, "Fight*"), _open(folder, "Browse*", "Rest_InChair*")
        spans = {take.name: [make_span(take, 0, take.frames[-1])] for take in fights}
        train = _open(folder, "Walk*", "Meet*", "Split*")
        return train, fights + calm, spans | {take.name: [] for take in calm}
    dataset = open_dataset(footage / name.removesuffix("-swapped"), None, None, Progress())
    if name == SWAPPED:
        normal, fast = dataset.test
        return [normal], [*dataset.train, fast], dataset.spans
    return dataset.train, dataset.test, dataset.spans


def _open(folder, *patterns):
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return open_takes(paths, join=False)


def _trained(train, test):
    """The default model, and the test takes with their descriptors, which stay in the cache."""
    progress = Progress()
    options = choose_options().for_takes(train, progress)
    recipes = training_recipes(train, options)
    with TakeExtractor(progress, cache=True) as extractor:
        described = list(extractor.describe([*train, *test], recipes))
        model = fit(described[: len(train)], recipes, options.detectors, options.settings, progress)
    return model, described[len(train) :]


def _row(name, train, test, spans):
    model, described = _trained(train, test)
    cell, scans = _cell(model, described, spans)
    reasons = Counter(event.causes[0].reason for scan in scans for event in scan.events)
    alone = {each.detector: _cell(each, described, spans)[0] for each in members(model)}
    named = ", ".join(f"{count} `{reason}`" for reason, count in reasons.most_common())
    return [f"`{name}`", cell, named, *(alone.get(each, "LEFT OUT") for each in DETECTORS)]


def _cell(model, described, spans):
    if spans is None:
        scans = [scan_take(model, take) for take in described]
        highest = max(scan.scores.max(initial=0) for scan in scans)
        return f"{sum(len(scan.events) for scan in scans)} false, peak {highest:.2f}", scans
    result = measure(model, described, spans)
    cell = f"{result.auc:.3f}, {result.found} of {result.spans}, {result.false_events}"
    return cell, [take.scan for take in result.takes]
