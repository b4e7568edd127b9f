"""Wang and Xia's experiments on tracks, cross-validated by sequence, and their printed tables."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import Recipe
from common.features.trajectories import BehaviourRecipe
from common.settings import Preset
from common.text import counted, table
from fusion_server.detectors.behaviour.baseline import CUE_TABLES, CUES
from fusion_server.detectors.behaviour.features import MEMORY_S
from fusion_server.detectors.behaviour.sample import sample_view
from fusion_server.detectors.behaviour.scorer import BehaviourScorer
from fusion_server.detectors.behaviour.sparse import Floats
from fusion_server.detectors.behaviour.training import MIN_MOVING_S, PRESETS, ViewTrainer, train
from fusion_server.detectors.behaviour.vocabulary import WORDS
from fusion_server.detectors.interfaces import Scorer, TooLittleFootageError, TrainingTake
from fusion_server.domain.events import THRESHOLD
from fusion_server.domain.frames import FusedFrame
from fusion_server.scoring.align import fuse
from viewfuse.evaluation.behaviour.protocol import FPS, WINDOW_FRAMES, LabelledSequence, Window
from viewfuse.evaluation.measures import roc
from viewfuse.offline.progress import Progress
from viewfuse.offline.tracks.view import describe_boxes

_VIEW = "tracks"
_BEHAVIOUR = BehaviourRecipe()
_RECIPE = Recipe(behaviour=_BEHAVIOUR)
_INNER_FOLDS = 3
_NORMAL_QUANTILE = 0.95
_LEAD_IN_FRAMES = round(MEMORY_S * FPS)
"""Scored before a window, so that the detector's own window is full at its start."""


@dataclass(frozen=True, slots=True)
class DescribedSequence:
    """A sequence as the server would receive it, with the windows that an experiment uses."""

    name: str
    fold: int
    windows: tuple[Window, ...]
    frames: Sequence[FusedFrame]
    positions: Floats
    """The frame number of each of `frames`."""

    def between(self, first: int, stop: int) -> Sequence[FusedFrame]:
        return self.frames[slice(*self.positions.searchsorted((first, stop)))]


WindowScorer = Callable[[DescribedSequence, Sequence[Window]], Floats]
Method = Callable[[Sequence[DescribedSequence]], WindowScorer]
"""Learns from the normal windows of some sequences, and then scores windows of others."""


def describe(sequence: LabelledSequence) -> DescribedSequence:
    descriptors = describe_boxes(sequence.tracks, _RECIPE, FPS)
    frames = list(fuse({_VIEW: descriptors}, _RECIPE.max_rate_hz))
    positions = np.array([frame.views[_VIEW].frame for frame in frames], float)
    return DescribedSequence(sequence.name, sequence.fold, sequence.windows, frames, positions)


def cross_validate(
    sequences: Sequence[DescribedSequence], method: Method, threshold: float | None = None
) -> Floats:
    """Each fold is scored after learning from the others.

    Without a `threshold`, each fold's is a high quantile of the normal windows among those others,
    themselves held out in turn. Scores are multiples of it, so a window above 1 alarms.
    """
    scores = {}
    for fold in sorted({sequence.fold for sequence in sequences}):
        others = [sequence for sequence in sequences if sequence.fold != fold]
        score, limit = method(others), threshold or _inner_threshold(others, method)
        for sequence in sequences:
            if sequence.fold == fold:
                scores[sequence.name] = score(sequence, sequence.windows) / limit
    return np.concatenate([scores[sequence.name] for sequence in sequences])


def detector(preset: Preset, without: Iterable[str] = ()) -> Method:
    """What `train` learns and `scan` scores, with the protocol's threshold in place of its own."""
    blocks = {block: weight for block, weight in PRESETS[preset].items() if block not in without}

    def learn(sequences: Sequence[DescribedSequence]) -> WindowScorer:
        record = sample_view(_normal_takes(sequences), _VIEW)
        if record.moving_seconds < MIN_MOVING_S:
            raise TooLittleFootageError
        model = ViewTrainer(record, _BEHAVIOUR, blocks, np.ones(len(record.reports), bool)).model()
        return partial(_mean_scores, lambda: BehaviourScorer({_VIEW: model}))

    return learn


def as_shipped(sequences: Sequence[DescribedSequence]) -> WindowScorer:
    model = train(_normal_takes(sequences), {_VIEW: _RECIPE}, TrainingSettings())
    return partial(_mean_scores, model.scorer)


def lone_cue(cue: str) -> Method:
    """A baseline that learns nothing: the highest value of one cue, averaged over a window."""
    table = next(table for table, cues in CUE_TABLES.items() if cue in CUES[cues])
    column = CUES.index(cue) - CUE_TABLES[table].stop

    def mean(frames: Sequence[FusedFrame]) -> float:
        reports = [tables for frame in frames if (tables := frame.views[_VIEW].tables)]
        return float(
            np.mean([float(r[table][:, column].max()) if table in r else 0 for r in reports])
        )

    def score(sequence: DescribedSequence, windows: Sequence[Window]) -> Floats:
        return np.array([mean(sequence.between(w.first, w.first + WINDOW_FRAMES)) for w in windows])

    return lambda _: score


def _inner_threshold(sequences: Sequence[DescribedSequence], method: Method) -> float:
    useful = [sequence for sequence in sequences if _normal(sequence)]
    if len(useful) < _INNER_FOLDS:
        raise TooLittleFootageError
    scores = []
    for fold in range(_INNER_FOLDS):
        score = method([one for at, one in enumerate(useful) if at % _INNER_FOLDS != fold])
        scores += [score(one, _normal(one)) for one in useful[fold::_INNER_FOLDS]]
    return max(float(np.quantile(np.concatenate(scores), _NORMAL_QUANTILE)), 1e-9)


def _normal(sequence: DescribedSequence) -> list[Window]:
    return [window for window in sequence.windows if window.kind is None]


def _runs(windows: Sequence[Window]) -> list[Sequence[Window]]:
    """Windows that follow each other without a gap."""
    breaks = [
        at + 1 for at, (a, b) in enumerate(pairwise(windows)) if b.first != a.first + WINDOW_FRAMES
    ]
    return [windows[a:b] for a, b in pairwise([0, *breaks, len(windows)]) if b > a]


def _normal_takes(sequences: Sequence[DescribedSequence]) -> list[TrainingTake]:
    return [
        TrainingTake(one.name, partial(one.between, run[0].first, run[-1].first + WINDOW_FRAMES))
        for one in sequences
        for run in _runs(_normal(one))
    ]


def _mean_scores(
    scorer: Callable[[], Scorer], sequence: DescribedSequence, windows: Sequence[Window]
) -> Floats:
    means = []
    for run in _runs(windows):
        frames = sequence.between(run[0].first - _LEAD_IN_FRAMES, run[-1].first + WINDOW_FRAMES)
        positions = np.array([frame.views[_VIEW].frame for frame in frames])
        scores = np.array([found.score if found else 0.0 for found in scorer().score(frames)])
        means += [
            scores[(positions >= w.first) & (positions < w.first + WINDOW_FRAMES)].mean()
            for w in run
        ]
    return np.array(means)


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
    scores: Floats, windows: Sequence[Window], chosen: Sequence[bool] = ()
) -> WindowMeasures:
    """Over all windows, or the `chosen` ones."""
    kept = np.array(chosen or [True] * len(windows))
    abnormal = np.array([window.kind is not None for window in windows])[kept]
    alarms = scores[kept] > 1
    found = int((alarms & abnormal).sum())
    auc = roc(scores[kept], abnormal).auc if not abnormal.all() else np.nan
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
            described.append(describe(sequence))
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
                outcomes[name] = cross_validate(sequences, method, threshold)
            except TooLittleFootageError:
                raise InputError(
                    "A fold has too little normal movement to learn from. Download all sequences."
                ) from None
            step(1)
    outcomes["always alarm"] = np.full(len(windows), 2.0)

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
    methods = {_DEFAULT: detector("default")}
    if not quick:
        methods |= {
            "  without pair words": detector("default", ["pair"]),
            "  without group words": detector("default", ["group"]),
            "  without the paper's words": detector("default", WORDS),
            _AS_SHIPPED: as_shipped,
            _PAPER: detector("paper"),
            "  without its pair words": detector("paper", ["pair"]),
            "  without its group words": detector("paper", ["group"]),
        }
    cues = {"speed": "speed", "acceleration": "acceleration", "dwell time": "dwell"}
    return methods | {f"{name} alone": lone_cue(cue) for name, cue in cues.items()}


def _of_kind(windows: Sequence[Window], kind: str) -> list[bool]:
    return [window.kind in (None, kind) for window in windows]


def _cells(found: WindowMeasures) -> list[str]:
    shares = found.precision, found.recall, found.f_measure
    return [f"{found.auc:.3f}", *(f"{share:.2f}" for share in shares)]
