"""The settings of training, which the command line shares, and of learning mode."""

from collections.abc import Collection
from typing import Self

from pydantic import Field

from common.settings import Preset, Settings


class TrainingSettings(Settings):
    """The settings of one training."""

    preset: Preset = "default"
    """`paper` is the published method; `default` adds what makes it a usable alarm."""

    false_events_per_day: float = Field(1.0, gt=0, le=1000)
    """The false-alarm budget: how many events a day normal movement may raise. The detectors
    share it equally."""

    scorer: str = Field("svm", pattern="^(svm|ocnm)$")
    """`svm` is the one-class SVM, `ocnm` the one-class neighbour machine."""

    mu: tuple[float, ...] | None = None
    """The weight μ of each view, in the order of their names. Chosen without labels if unset."""

    nu: float = Field(0.1, gt=0, le=1)
    """The SVM's ν: the share of training frames that may lie outside its boundary."""

    sigma: float | None = Field(None, ge=0.001, le=1000)
    """The kernels' width σ. If unset: 0.5, or with `paper` the median distance in training."""

    # `shared_among` sets this. It has no description, which keeps it out of the manual.
    trained_together: tuple[str, ...] = Field((), exclude_if=lambda names: not names)

    def shared_among(self, detectors: Collection[str]) -> Self:
        """The settings for each of these detectors, whose false events add up."""
        share = self.false_events_per_day / len(detectors)
        return self.model_copy(
            update={"false_events_per_day": share, "trained_together": tuple(detectors)}
        )

    def for_views(self, views: Collection[str], *, of: Collection[str]) -> Self:
        """The settings for a model of only some `views` `of` a scene, as when a camera is down."""
        if self.mu is None:
            return self
        weights = dict(zip(sorted(of), self.mu, strict=True))
        mu = tuple(weights[view] for view in sorted(views))
        return self.model_copy(update={"mu": mu if any(mu) else None})


class LearningConfig(Settings):
    """The settings of a scene's learning mode."""

    first_model_after_s: float = Field(600.0, ge=10, le=86_400)
    """How much footage a scene records before its first model, and a changed view before it is
    scored again."""

    retrain_every_s: float = Field(86_400.0, ge=10)
    """The longest interval between scheduled models. The first ones follow each other faster."""

    normal_after_s: float = Field(600.0, ge=10, le=86_400)
    """How long unmarked events must fill the time before they are learned as ordinary life."""

    learn_recurring_events: bool = True
    """With `false`, even sustained ordinary life is learned only once it is marked false."""

    memory_days: float = Field(14.0, ge=1, le=365)
    """How many days of footage the record stands for."""

    record_mb: float = Field(100.0, ge=1, le=1000)
    """The most that the record takes on the disk for each camera, in megabytes."""

    overdue_after_s: float = Field(43_200.0, ge=1)
    """How late a model may be before a health alert says so. An empty night fits in the default."""

    overspent_above: int | None = Field(None, ge=0)
    """How many events in 24 hours, not real or drills, overspend the false-alarm budget. If unset,
    more than chance explains: above 4 for a budget of 1."""
