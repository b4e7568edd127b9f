"""The settings of the appearance extractor, and the layout of its tables."""

from collections.abc import Mapping
from typing import Literal

from common.features.descriptor import ExtractorSettings

LOOKS_HZ = 3
"""How many pictures a second are described. The descriptors in between have none of the tables."""

# A row starts with its box: left, top, right and bottom, in fractions of the picture. The next
# column is the probability that it shows a person.
BOX = slice(0, 4)
PERSON = 4
SURELY_PERSON = 0.75

PICTURE = "picture"
"""One row, in every report: the picture's height over its width."""

PATCHES = "patches"
"""Moving patches. `FEATURE` is a unit vector that says what the patch looks like."""
FEATURE_SIZE = 64
FEATURE = slice(5, 5 + FEATURE_SIZE)

FIGURES = "figures"
"""The connected parts of what differs from the background and looks like a person, or is far."""
FAR_LENGTH = 0.16
"""A figure up to this long, in picture widths, spans five patches at most. It shows no clothes, and
the encoder cannot be sure that it is a person."""
FILL = 5
"""The share of its box that a figure or thing fills."""
MOVING = 6
"""The share of a figure that changed since the last report."""
LYING = 7
"""The probability that the figure's body lies, in any direction, by its look alone."""

THINGS = "things"
"""What has come to rest in the picture, person or not."""
STILL_S = 6

MAX_PATCHES, MAX_FIGURES, MAX_THINGS = 64, 24, 16


class AppearanceRecipe(ExtractorSettings):
    """The settings of the appearance extractor."""

    version: Literal[1] = 1
    """Goes up when the features change their meaning, so that views are learned again."""

    @property
    def frames_hz(self) -> int:
        return LOOKS_HZ

    @property
    def table_limits(self) -> Mapping[str, tuple[int, int]]:
        return {
            PICTURE: (1, 1),
            PATCHES: (MAX_PATCHES, FEATURE.stop),
            FIGURES: (MAX_FIGURES, LYING + 1),
            THINGS: (MAX_THINGS, STILL_S + 1),
        }


SETTINGS = AppearanceRecipe
