"""Every setting that shapes a camera's descriptors."""

import hashlib
from functools import lru_cache
from typing import Literal

from pydantic import Field

from common.features.motion import MOTION_SIZE
from common.features.trajectories import BehaviourRecipe
from common.settings import Masks, Settings


class MotionRecipe(Settings):
    """The part of a recipe that all of a scene's cameras share."""

    max_rate_hz: int = Field(15, ge=1, le=60)
    """The most frames a second that are analysed."""

    width_px: int = Field(320, ge=96, le=1280, multiple_of=16)
    """Pictures are scaled to this width, a multiple of 16, before the flow is computed."""


class Recipe(MotionRecipe):
    """What one camera's edge computes. A model carries the recipe of each view."""

    version: Literal[1] = 1
    masks: Masks = ()
    aim: int = Field(0, ge=0)
    """Goes up when the camera is re-aimed, which makes it another view. It computes nothing."""
    behaviour: BehaviourRecipe | None = None
    keeps_shape: bool = Field(False, exclude=True)
    """No picture counts as halved by a recorder, as for models of the first release.

    Model files and pongs carry it beside the recipe. It is no part of the fingerprint, so those
    models keep their recorded footage.
    """

    @property
    def motion_size(self) -> int:
        """How many numbers `Descriptor.motion` holds."""
        return MOTION_SIZE

    @property
    def fingerprint(self) -> bytes:
        """Eight bytes that differ between recipes."""
        return _fingerprint(self)


# Not a cached property, which `model_copy` would carry over to a changed copy.
@lru_cache(maxsize=4096)
def _fingerprint(recipe: Recipe) -> bytes:
    return hashlib.sha256(recipe.model_dump_json().encode()).digest()[:8]
