"""Scores and events against labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import roc_curve

from fusion_server.domain.events import Event

TOLERANCE_S = 1.0
"""How long before a span an event may start, and how long after it the event may be raised."""

_ROUNDING_S = 1e-6


@dataclass(frozen=True, slots=True)
class Roc:
    false_rate: NDArray[np.float64]
    """The share of normal frames at or above each threshold, rising from 0 to 1."""
    true_rate: NDArray[np.float64]
    """The same share of abnormal frames."""

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.true_rate, self.false_rate))

    @property
    def equal_error_rate(self) -> float:
        """The false rate at which as large a share of abnormal frames is missed."""
        return float(np.interp(1, self.false_rate + self.true_rate, self.false_rate))


def roc(scores: ArrayLike, labels: ArrayLike) -> Roc:
    """`labels` is true for abnormal frames, and must hold both classes."""
    false_rate, true_rate, _ = roc_curve(labels, scores)
    return Roc(false_rate, true_rate)


def held_scores(
    frames: range, scored: NDArray[np.int64], scores: NDArray[np.float64]
) -> NDArray[np.float64]:
    """A score for every frame: an unscored one keeps the score before it, or has 0."""
    latest = np.searchsorted(scored, np.arange(frames.start, frames.stop), side="right")
    return np.append(0.0, scores)[latest]


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch that is labelled abnormal, both ends included."""

    first_frame: int
    last_frame: int
    start_s: float
    end_s: float


def finds(event: Event, span: Span) -> bool:
    return (
        span.start_s - TOLERANCE_S - _ROUNDING_S <= event.start_s <= span.end_s + _ROUNDING_S
        and event.end_s >= span.start_s - _ROUNDING_S
        and event.raised_s <= span.end_s + TOLERANCE_S + _ROUNDING_S
    )


def delay_s(events: Sequence[Event], span: Span) -> float | None:
    """How long after its start a span was first raised, or None if it was missed."""
    return min((e.raised_s - span.start_s for e in events if finds(e, span)), default=None)


def is_false(event: Event, spans: Sequence[Span]) -> bool:
    return not any(finds(event, span) for span in spans)
