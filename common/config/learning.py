"""The settings of learning mode."""

from pydantic import Field

from common.settings import Settings


class LearningConfig(Settings):
    """The settings of a scene's learning mode."""

    first_model_after_s: float = Field(600.0, ge=10, le=86_400)
    """How much footage a scene records before its first model, and a changed view before it is
    scored again."""

    retrain_every_s: float = Field(86_400.0, ge=10)
    """The longest interval between scheduled models. The first ones follow each other faster."""

    normal_after_s: float = Field(600.0, ge=10, le=86_400)
    """How long an unmarked event must last, or keep coming back, before it is learned as normal."""

    learn_recurring_events: bool = True
    """With `false`, only an event that is marked false is ever learned as normal."""

    memory_days: float = Field(14.0, ge=1, le=365)
    """How many days of footage the record stands for."""

    record_mb: float = Field(100.0, ge=1, le=1000)
    """The most that the record takes on the disk for each camera, in megabytes."""

    overdue_after_s: float = Field(43_200.0, ge=1)
    """How late a model may be before a health alert says so. An empty night fits in the default."""

    overspent_above: int | None = Field(None, ge=0)
    """How many events in 24 hours, not marked real, overspend the false-alarm budget. If unset,
    more than chance explains: above 4 for a budget of 1."""
