"""The settings of training, shared by the command line and a scene's config."""

from collections.abc import Collection
from typing import Self

from pydantic import Field

from common.settings import Preset, Settings


class TrainingSettings(Settings):
    preset: Preset = "default"
    """`paper` is the published method; `default` adds what makes it a usable alarm."""

    false_events_per_day: float = Field(1.0, gt=0, le=1000)
    """The false-alarm budget: how many events a day normal movement may raise."""

    scorer: str = Field("svm", pattern="^(svm|ocnm)$")
    """`svm` is the one-class SVM, `ocnm` the one-class neighbour machine."""

    mu: tuple[float, ...] | None = None
    """The weight μ of each view, in the order of their names. Chosen without labels if unset."""

    nu: float = Field(0.1, gt=0, le=1)
    """The SVM's ν: the share of training frames that may lie outside its boundary."""

    sigma: float | None = Field(None, ge=0.001, le=1000)
    """The kernels' width σ. If unset: 0.5, or with `paper` the median distance in training."""

    def for_views(self, views: Collection[str], *, of: Collection[str]) -> Self:
        """The settings for a model of only some `views` `of` a scene, as when a camera is down."""
        if self.mu is None:
            return self
        weights = dict(zip(sorted(of), self.mu, strict=True))
        mu = tuple(weights[view] for view in sorted(views))
        return self.model_copy(update={"mu": mu if any(mu) else None})
