"""The accuracy tables of the manual. VIEWFUSE_FOOTAGE names the folder of public footage.

python -m benchmarks.accuracy                    the default's two tables
python -m benchmarks.accuracy datasets [NAME...]   the default on all data sets, or on some
python -m benchmarks.accuracy nuisances [NAME...]  the default on degraded video
python -m benchmarks.accuracy crowd              the tables of the crowd detector alone
"""

import os
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import viewfuse
from benchmarks import default_accuracy
from benchmarks.report import print_table
from tests.support import trials
from tests.support.nuisances import NUISANCES

DATASETS = (
    *("umn-1", "umn-2", "ucsd-ped2", "pets-12-34", "epfl-terrace", "epfl-campus"),
    *("up-fall", "ut-interaction-1"),
)
METHODS = {"default": {}, "OCNM": {"scorer": "ocnm"}, "paper": {"preset": "paper"}}
ARRANGEMENTS = {
    "as published": {},
    "takes swapped": {"swapped": True},
    "mirrored": {"mirrored": True},
    "twice as fast": {"speed": 2},
    "noise view added": {"noise_view": True},
}


def datasets(footage: Path) -> None:
    rows, views = [], []
    for name in DATASETS:
        for method, settings in METHODS.items():
            evaluation = viewfuse.evaluate(footage / name, detector="crowd", **settings)
            result = evaluation.fusion
            delay = "–" if result.median_delay_s is None else f"{result.median_delay_s:.1f} s"
            found = f"{result.found} of {result.spans}"
            rows.append([name, method, f"{result.auc:.3f}", found, result.false_events, delay])
            if method == "default" and len(result.views) > 1:
                alone = ", ".join(f"{each.auc:.3f}" for each in evaluation.alone.values())
                views.append([name, alone, f"{result.auc:.3f}"])
    for method, settings in METHODS.items():
        surge = trials.pets_surge(footage, **settings)
        found = f"{int(surge.found)} of 1"
        rows.append(["PETS 13-57", method, f"{surge.auc:.3f}", found, surge.false_events, "–"])
    print_table(["data", "method", "AUC", "found", "false", "median delay"], rows)
    print_table(["data", "AUC of each view alone", "AUC of the fusion"], views)


def arrangements(footage: Path) -> None:
    names = ("pets-12-34", "epfl-terrace", "epfl-campus")

    def cell(name: str, options: dict[str, object]) -> str:
        result = trials.hurried(footage, name, **options)
        return f"{result.auc:.3f}, {_verdict(result.false_events, result.found)}"

    rows = ([label, *(cell(n, options) for n in names)] for label, options in ARRANGEMENTS.items())
    print_table(["arrangement", *names], rows)


def nuisances(footage: Path) -> None:
    names = list(trials.NUISANCE_TAKES)
    with tempfile.TemporaryDirectory() as folder:
        rows = (
            [
                each,
                *(_verdict(*trials.under_nuisance(footage, n, each, Path(folder))) for n in names),
            ]
            for each in NUISANCES
        )
        print_table(["nuisance", *names], rows)


def _verdict(false_events: int, found: bool) -> str:
    return f"{'found' if found else 'missed'}, {false_events or 'none'} false"


def main(words: Sequence[str] = ()) -> None:
    table, *names = words or ["default"]
    tables = {
        "default": [default_accuracy.datasets, default_accuracy.nuisances],
        "datasets": [partial(default_accuracy.datasets, names=names)],
        "nuisances": [partial(default_accuracy.nuisances, names=names)],
        "crowd": [datasets, arrangements, nuisances],
    }
    if "VIEWFUSE_FOOTAGE" not in os.environ or table not in tables:
        sys.exit(__doc__)
    if not set(names) <= set(default_accuracy.NAMES):
        sys.exit(f"The data sets are: {', '.join(default_accuracy.NAMES)}.")
    for show in tables[table]:
        show(Path(os.environ["VIEWFUSE_FOOTAGE"]))


if __name__ == "__main__":
    main(sys.argv[1:])
