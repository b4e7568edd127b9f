"""The tables that `viewfuse paper caviar` and `viewfuse paper behave` print."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from common.errors import InputError
from common.text import counted, table
from fusion_server.detectors.behaviour.vocabulary import WORDS
from fusion_server.detectors.interfaces import TooLittleFootageError
from fusion_server.domain.events import THRESHOLD
from viewfuse.evaluation.behaviour import experiments
from viewfuse.evaluation.behaviour.experiments import DescribedSequence, Method, WindowScores
from viewfuse.evaluation.behaviour.protocol import LabelledSequence, Window
from viewfuse.evaluation.measures import roc
from viewfuse.offline.progress import Progress

_DEFAULT, _PAPER = "default", "paper preset"
_AS_SHIPPED = "default, at its own threshold"


@dataclass(frozen=True, slots=True)
class WindowMeasures:
    """The AUC, precision and recall of one method."""

    auc: float
    precision: float
    recall: float

    @property
    def f_measure(self) -> float:
        total = self.precision + self.recall
        return 2 * self.precision * self.recall / total if total else 0.0


def figures(
    outcome: WindowScores, windows: Sequence[Window], chosen: Sequence[bool] = ()
) -> WindowMeasures:
    """Over all windows, or the `chosen` ones."""
    kept = np.array(chosen or [True] * len(windows))
    abnormal = np.array([window.kind is not None for window in windows])[kept]
    alarms = outcome.alarms[kept]
    found = int((alarms & abnormal).sum())
    auc = roc(outcome.scores[kept], abnormal).auc if not abnormal.all() else np.nan
    return WindowMeasures(auc, found / max(int(alarms.sum()), 1), found / int(abnormal.sum()))


def without_idling(sequences: Sequence[DescribedSequence]) -> list[DescribedSequence]:
    return [
        replace(one, windows=tuple(window for window in one.windows if not window.idling))
        for one in sequences
    ]


def describe_all(
    sequences: Sequence[LabelledSequence], progress: Progress
) -> list[DescribedSequence]:
    described = []
    with progress.stage(
        f"Describing {counted(len(sequences), 'sequence')}", len(sequences)
    ) as step:
        for sequence in sequences:
            described.append(experiments.describe(sequence))
            step(1)
    return described


def report(
    title: str, sequences: Sequence[DescribedSequence], progress: Progress, quick: bool
) -> str:
    windows = [window for sequence in sequences for window in sequence.windows]
    kinds = Counter(window.kind for window in windows)
    if None not in kinds or len(kinds) < 2:
        raise InputError("These sequences lack normal or abnormal windows. Download all of them.")
    outcomes = {}
    methods = _methods(quick)
    with progress.stage(title, len(methods)) as step:
        for name, method in methods.items():
            threshold = THRESHOLD if name == _AS_SHIPPED else None
            try:
                outcomes[name] = experiments.cross_validate(sequences, method, threshold)
            except TooLittleFootageError:
                raise InputError(
                    "A fold has too little normal movement to learn from. Download all sequences."
                ) from None
            step(1)
    always = np.ones(len(windows))
    outcomes["always alarm"] = WindowScores(always, always > 0)

    abnormal = sorted(kind for kind in kinds if kind)
    counts = ", ".join(f"{kind} {kinds[kind]}" for kind in abnormal)
    heading = (
        f"{title}: {counted(len(sequences), 'sequence')}, {kinds[None]} normal windows and "
        f"{len(windows) - kinds[None]} abnormal ({counts})"
    )
    eventful = [any(w.kind for w in one.windows) for one in sequences for _ in one.windows]
    overall = [["", "AUC", "precision", "recall", "F", "AUC*"]] + [
        [name, *_cells(figures(found, windows)), f"{figures(found, windows, eventful).auc:.3f}"]
        for name, found in outcomes.items()
    ]
    by_kind = [["against all normal windows", "AUC", "precision", "recall", "F"]] + [
        [f"{name}: {kind}", *_cells(figures(outcomes[name], windows, _of_kind(windows, kind)))]
        for name in (_DEFAULT, _PAPER)
        if name in outcomes
        for kind in abnormal
    ]
    footnote = "* within the sequences that have an incident"
    return f"{heading}\n\n{table(overall)}\n{footnote}\n\n{table(by_kind)}\n"


def _methods(quick: bool) -> Mapping[str, Method]:
    methods = {_DEFAULT: experiments.detector("default")}
    if not quick:
        methods |= {
            "  without pair words": experiments.detector("default", ["pair"]),
            "  without group words": experiments.detector("default", ["group"]),
            "  without the paper's words": experiments.detector("default", WORDS),
            _AS_SHIPPED: experiments.as_shipped,
            _PAPER: experiments.detector("paper"),
            "  without its pair words": experiments.detector("paper", ["pair"]),
            "  without its group words": experiments.detector("paper", ["group"]),
        }
    cues = {"speed": "speed", "acceleration": "acceleration", "dwell time": "dwell"}
    return methods | {f"{name} alone": experiments.lone_cue(cue) for name, cue in cues.items()}


def _of_kind(windows: Sequence[Window], kind: str) -> list[bool]:
    return [window.kind in (None, kind) for window in windows]


def _cells(found: WindowMeasures) -> list[str]:
    shares = found.precision, found.recall, found.f_measure
    return [f"{found.auc:.3f}", *(f"{share:.2f}" for share in shares)]
