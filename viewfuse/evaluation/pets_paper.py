"""The multikernel paper's two experiments on PETS 2009."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import Recipe
from common.text import listed
from viewfuse.evaluation.dataset import Span, make_span
from viewfuse.evaluation.measures import Result, measure
from viewfuse.offline import pets
from viewfuse.offline.describing import DescribedTake, TakeExtractor
from viewfuse.offline.progress import Advance, Progress
from viewfuse.offline.takes import Take, open_takes
from viewfuse.offline.training import fit

VIEWS = (1, 2, 3)
# The paper does not list the values that it tried. HOFOs have length 1, so they lie within √2 of
# each other; None is the median distance.
NUS = (0.01, 0.1, 0.3, 0.5)
SIGMAS = (None, 0.1, 0.3, 1.0)


@dataclass(frozen=True, slots=True)
class SequenceCut:
    """Some frames of one sequence."""

    archive: str
    subset: str
    time: str
    first: int
    last: int
    abnormal: tuple[tuple[int, int], ...] = ()

    @property
    def sequence(self) -> str:
        return f"{self.subset}/Time_{self.time}"

    def __str__(self) -> str:
        return f"{self.time} frames {self.first}-{self.last}"


@dataclass(frozen=True, slots=True)
class Strategy:
    """One row of the paper's tables: which views are fused, and their weights μ."""

    name: str
    views: tuple[int, ...]
    mu: tuple[float, ...] | None = None


@dataclass(frozen=True, slots=True)
class Experiment:
    """One of the paper's experiments: its footage, labels and published results."""

    title: str
    train: tuple[SequenceCut, ...]
    test: tuple[SequenceCut, ...]
    published: tuple[float, ...]
    """The paper's AUC for each of `STRATEGIES`."""
    labels: str
    """Where our labels differ from the paper's counts."""


STRATEGIES = (
    *(Strategy(f"view {number}", (number,)) for number in VIEWS),
    Strategy("μ = .5, .2, .3", VIEWS, (0.5, 0.2, 0.3)),
    Strategy("equal μ", VIEWS, (1 / 3, 1 / 3, 1 / 3)),
)
_AUTOMATIC = Strategy("automatic μ", VIEWS)

EXPERIMENTS = (
    Experiment(
        "Experiment 1: a crowd that moves one way",
        train=(SequenceCut("S0_CC", "S0/City_Center", "14-55", 0, 399),),
        test=(
            SequenceCut("S0_CC", "S0/City_Center", "14-55", 400, 489),
            SequenceCut("S1_L3", "S1/L3", "14-17", 0, 89, ((0, 89),)),
        ),
        published=(0.9036, 0.7807, 0.9270, 0.9441, 0.9643),
        labels="The paper counts 89 abnormal frames but names frames 0-89, which are 90; all 90 "
        "are used. It does not say which set its 14-55 is from: S0's is taken, since that of "
        "S2/L2 is too short.",
    ),
    Experiment(
        "Experiment 2: running",
        train=(
            SequenceCut("S1_L3", "S1/L3", "14-17", 0, 60),
            SequenceCut("S1_L2", "S1/L2", "14-31", 0, 49),
        ),
        test=(SequenceCut("S3_HL", "S3/High_Level", "14-16", 0, 221, ((37, 106), (166, 221))),),
        published=(0.8637, 0.8071, 0.9205, 0.9312, 0.9403),
        labels="The paper counts 104 normal and 118 abnormal frames, and does not say which. The "
        "labels here are Pereira and Maia's (arXiv 2307.00562): frames 37-106 and 166-221, which "
        "makes 96 normal and 126 abnormal.",
    ),
)


@dataclass(frozen=True, slots=True)
class TunedAuc:
    """The best AUC over a grid of settings, picked with the test labels: an upper bound."""

    auc: float
    nu: float
    sigma: float | None


@dataclass(frozen=True, slots=True)
class StrategyResult:
    """One strategy's published AUC, beside the AUCs measured here."""

    strategy: str
    published: float | None
    tuned: TunedAuc | None
    paper_preset: float | None
    default: float


def what_is_missing(experiment: Experiment, sequences: Sequence[pets.PetsSequence]) -> list[str]:
    """A sentence for each sequence that is absent or incomplete. Paths must match exactly."""
    sentences = []
    needed = sorted((*experiment.train, *experiment.test), key=lambda piece: piece.last)
    for piece in {piece.sequence: piece for piece in needed}.values():
        if (found := _find(piece, sequences)) is None:
            sentence = f"{piece.sequence} is missing: unpack the archive {piece.archive}."
            if same_time := [each.name for each in sequences if each.time == piece.time]:
                sentence += f" {listed(same_time)} has that time but another path, and is not used."
            sentences.append(sentence)
            continue
        counts = {n: found.views[n].frame_count if n in found.views else 0 for n in VIEWS}
        if short := [f"{pets.view_name(n)} has {c}" for n, c in counts.items() if c <= piece.last]:
            sentences.append(
                f"{piece.sequence} needs {piece.last + 1} frames in each of views 1 to 3, but "
                f"{listed(short)}: unpack all of the archive {piece.archive}."
            )
    return sentences


def run_experiment(
    experiment: Experiment, sequences: Sequence[pets.PetsSequence], progress: Progress, cache: bool
) -> list[StrategyResult]:
    takes = [_open(piece, sequences) for piece in (*experiment.train, *experiment.test)]
    count = len(experiment.train)
    spans = {
        take.name: [make_span(take, *frames) for frames in piece.abnormal]
        for piece, take in zip(experiment.test, takes[count:], strict=True)
    }
    with TakeExtractor(progress, cache=cache) as extractor:
        described = list(extractor.describe(takes, _recipes(VIEWS)))
        models = len(STRATEGIES) * (len(NUS) * len(SIGMAS) + 2) + 1
        with progress.stage(f"Training {models} models", models) as advance:
            trial = _ExperimentRunner(described[:count], described[count:], spans, advance)
            rows = list(map(trial.row, STRATEGIES, experiment.published))
            return [
                *rows,
                StrategyResult(_AUTOMATIC.name, None, None, None, trial.result(_AUTOMATIC).auc),
            ]


@dataclass(frozen=True, slots=True)
class _ExperimentRunner:
    train: Sequence[DescribedTake]
    test: Sequence[DescribedTake]
    spans: Mapping[str, Sequence[Span]]
    advance: Advance

    def row(self, strategy: Strategy, published: float) -> StrategyResult:
        grid = {
            (nu, sigma): self.result(strategy, preset="paper", nu=nu, sigma=sigma).auc
            for nu, sigma in itertools.product(NUS, SIGMAS)
        }
        best = max(grid, key=grid.__getitem__)
        preset, default = self.result(strategy, preset="paper"), self.result(strategy)
        return StrategyResult(
            strategy.name, published, TunedAuc(grid[best], *best), preset.auc, default.auc
        )

    def result(self, strategy: Strategy, **settings: object) -> Result:
        chosen = TrainingSettings.model_validate({"mu": strategy.mu, **settings})
        model = fit(self.train, _recipes(strategy.views), ["crowd"], chosen)
        self.advance(1)
        return measure(model, self.test, self.spans)


def _recipes(views: Sequence[int]) -> dict[str, Recipe]:
    return {pets.view_name(number): Recipe() for number in views}


def _find(piece: SequenceCut, sequences: Sequence[pets.PetsSequence]) -> pets.PetsSequence | None:
    return next((each for each in sequences if each.name.lower() == piece.sequence.lower()), None)


def _open(piece: SequenceCut, sequences: Sequence[pets.PetsSequence]) -> Take:
    if (sequence := _find(piece, sequences)) is None:
        raise InputError(f"{piece.sequence} is missing: unpack the archive {piece.archive}.")
    views = {
        pets.view_name(number): f"{sequence.views[number].folder}@{piece.first}-{piece.last}"
        for number in VIEWS
    }
    (take,) = open_takes(views, fps=pets.FPS)
    return replace(take, name=str(piece))
