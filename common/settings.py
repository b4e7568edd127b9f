"""The base of all settings, and the types that they share."""

import re
from typing import TYPE_CHECKING, Annotated, Literal, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from common.registry import ACTIVITY, CLOSED, DETECTORS

if TYPE_CHECKING:
    DetectorName = str
    ScoreName = str
else:
    DetectorName = Literal[tuple(DETECTORS)]
    # What can raise an event: a detector, or a rule of the hour.
    ScoreName = Literal[(*DETECTORS, ACTIVITY, CLOSED)]
Preset = Literal["default", "paper"]

MAX_MASKS = 50

Fraction = Annotated[float, Field(ge=0, le=1)]
# Corners as (x, y), in fractions of the picture from its top left.
Polygon = Annotated[tuple[tuple[Fraction, Fraction], ...], Field(min_length=3, max_length=200)]
Masks = Annotated[tuple[Polygon, ...], Field(max_length=MAX_MASKS)]
# A recipe holds each of these twice, and must fit in one message.
PrivacyMasks = Annotated[tuple[Polygon, ...], Field(max_length=16)]


def check_name(name: str) -> str:
    """Names become file names, container names and parts of addresses, so they stay plain."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError(
            "a name has 1 to 63 of the characters A-Z a-z 0-9 _ . - and starts with a letter or "
            "a digit"
        )
    return name


Name = Annotated[str, AfterValidator(check_name)]


class Settings(BaseModel):
    """The base class of settings. The configuration reference is made of the fields' docstrings."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
        coerce_numbers_to_str=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, given: object) -> object:
        """In YAML, a key whose lines were all commented out holds null."""
        if not isinstance(given, dict):
            return {} if given is None else given
        return {
            key: value
            for key, value in given.items()
            if value is not None or key not in cls.model_fields
        }

    @field_validator("*", mode="before")
    @classmethod
    def _check_as_typed(cls, value: object, info: ValidationInfo) -> object:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and kind in (int, float, int | None, float | None):
            raise ValueError("this should be a number")
        return value.lower() if isinstance(value, str) and get_origin(kind) is Literal else value
