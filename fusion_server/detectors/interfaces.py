"""What every detector implements. `common/registry.py` says where."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from numpy.typing import NDArray

from common.errors import InputError
from common.features.recipe import Recipe
from common.settings import DetectorName
from common.text import duration, listed
from fusion_server.domain.frames import FrameScore, FusedFrame
from fusion_server.domain.reports import TrainingSummary

MIN_TRAINING_S = 10.0

View = TypeVar("View")


@dataclass(frozen=True, slots=True)
class TrainingTake:
    """A stretch of normal footage, which training may read more than once."""

    name: str
    frames: Callable[[], Iterable[FusedFrame]]
    weight: float = 1.0
    """How many seconds of such footage each second stands for, where a record was thinned."""
    confirmed_normal: bool = False
    """An operator marked it normal: it is learned however rare, and must not raise again."""


class TooLittleFootageError(InputError):
    """The footage is too short, or too empty, to learn from."""


class Scorer(Protocol):
    """A model's state for one stream of fused frames. Batching never changes a score."""

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        """One entry a frame; None where it cannot be scored. Unknown views are ignored.

        Between the reports of an extractor that skips frames, the latest score is repeated. With
        None there, the other detectors' scores would interrupt an event before it is raised.
        """
        ...


@runtime_checkable
class TrackingScorer(Protocol):
    """A scorer that follows things for longer than the few seconds with which a new one starts."""

    def take_over(self, previous: Any) -> None:
        """Go on following what the scorer of this detector's previous model did."""
        ...


class Model(Protocol):
    """What a detector learned about a scene."""

    @property
    def detector(self) -> DetectorName: ...

    @property
    def recipes(self) -> Mapping[str, Recipe]:
        """The recipe of each view, in the order of their names."""
        ...

    @property
    def summary(self) -> TrainingSummary: ...

    @property
    def scored_views(self) -> frozenset[str]:
        """The views that it scores. Training may have seen too little of the others."""
        ...

    def scorer(self) -> Scorer: ...

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """All but the recipes and the summary, as JSON values and as arrays."""
        ...


@dataclass(frozen=True, slots=True)
class PerViewModel(Generic[View]):
    """The base of a `Model` that learns each view on its own."""

    recipes: Mapping[str, Recipe]
    summary: TrainingSummary
    views: Mapping[str, View]
    """A view of which training saw too little has no entry, and is not scored."""

    def __repr__(self: Model) -> str:
        return model_repr(self)

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset(self.views)


def model_repr(model: Model) -> str:
    """A model's `__repr__`, which would otherwise print all its arrays."""
    footage = f"{duration(model.summary.seconds)} of {listed(model.recipes)}"
    return f"<Model {model.detector}, learned from {footage}>"
