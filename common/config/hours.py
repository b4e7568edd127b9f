"""The settings of a scene that follow its wall clock: closed hours and sensitivity."""

from datetime import datetime
from typing import Annotated

from pydantic import Field, field_validator, model_validator

from common.config.schedule import Periods, covers
from common.settings import Masks, Name, Settings

MAX_LEVEL = 5
Level = Annotated[int, Field(ge=-MAX_LEVEL, le=MAX_LEVEL)]


def gain_of(level: int) -> float:
    """The factor by which a sensitivity multiplies scores: from a half to two."""
    return float(2 ** (level / MAX_LEVEL))


class ClosedHours(Settings):
    """Periods in which any person or vehicle raises `closed`."""

    periods: Periods
    """When the place is closed, such as `mon-fri 19:00-06:00` and `sat,sun`."""

    zones: dict[Name, Masks] = Field({}, max_length=32)
    """By camera, the polygons that are closed, each a list of `[x, y]` in fractions of the picture.
    If unset, all that every camera sees."""

    @field_validator("zones", mode="before")
    @classmethod
    def _one_or_many(cls, zones: object) -> object:
        def listed(polygons: object) -> object:
            match polygons:
                case [[int() | float() | str(), *_], *_]:
                    return [polygons]
            return polygons

        return {c: listed(p) for c, p in zones.items()} if isinstance(zones, dict) else zones

    @field_validator("zones")
    @classmethod
    def _without_empty(cls, zones: dict[str, Masks]) -> dict[str, Masks]:
        return {camera: polygons for camera, polygons in zones.items() if polygons}


class SensitivityPeriod(Settings):
    """Periods with a sensitivity of their own."""

    periods: Periods
    """When this level holds. Where several entries overlap, the last one counts."""

    level: Level
    """The sensitivity in these periods."""


class Sensitivity(Settings):
    """How readily a scene raises events."""

    level: Level = 0
    """From -5 to 5. Each step up multiplies all scores but `closed` by 1.15, at once.
    `sensitivity: 2` is short for this."""

    during: tuple[SensitivityPeriod, ...] = Field((), max_length=20)
    """Other levels for some periods."""

    @model_validator(mode="before")
    @classmethod
    def _a_number_is_the_level(cls, given: object) -> object:
        return {"level": given} if isinstance(given, int | float | str) else given

    @field_validator("during", mode="before")
    @classmethod
    def _one_or_many(cls, during: object) -> object:
        return [during] if isinstance(during, dict) else during

    def own_level(self, local: datetime) -> int | None:
        """The level of the period in which a time lies, if it lies in one."""
        return next((e.level for e in reversed(self.during) if covers(e.periods, local)), None)

    def gain_at(self, local: datetime | None) -> float:
        """Undated footage lies in no period."""
        own = self.own_level(local) if local else None
        return gain_of(self.level if own is None else own)
