"""Every setting that shapes a camera's descriptors."""

import hashlib
from collections.abc import Collection, Mapping
from functools import lru_cache
from importlib import import_module
from typing import Literal, Self

from pydantic import Field, JsonValue

from common.features.descriptor import ExtractorSettings
from common.features.motion import MOTION_SIZE
from common.features.trajectories import BehaviourRecipe
from common.registry import ACTIVITY, DETECTORS, EXTRACTORS
from common.settings import Masks, Preset, PrivacyMasks, Settings

_RELEASED = "trajectories"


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
    privacy_masks: PrivacyMasks = Field((), exclude_if=lambda masks: not masks)
    """Those of `masks` whose pixels are blanked before anything looks at the picture."""
    aim: int = Field(0, ge=0)
    """Goes up when the camera is re-aimed, which makes it another view. It computes nothing."""
    behaviour: BehaviourRecipe | None = None
    """The trajectory extractor's settings, where the first release stores and sends them."""
    extractors: dict[str, dict[str, JsonValue]] = Field({}, exclude_if=lambda found: not found)
    """The other extractors' settings. They stay plain values, since an edge may not know them all.

    The field is left out when empty, so such a recipe has the first release's form and fingerprint.
    """
    keeps_shape: bool = Field(False, exclude=True)
    """As for models of the first release: no picture counts as halved, and noise has a HOFO.

    Model files and pongs carry it beside the recipe. It is no part of the fingerprint, so those
    models keep their recorded footage.
    """

    def __hash__(self) -> int:
        return hash((self.max_rate_hz, self.width_px, self.masks, self.aim, *self.extractor_names))

    @property
    def extractor_names(self) -> tuple[str, ...]:
        return (*([_RELEASED] if self.behaviour else []), *self.extractors)

    def settings_of(self, extractor: str) -> ExtractorSettings | None:
        """None if the recipe does not use it. ValueError if this viewfuse does not know them."""
        if extractor == _RELEASED:
            return self.behaviour
        values = self.extractors.get(extractor)
        return None if values is None else _settings_class(extractor).model_validate(values)

    @property
    def extractor_settings(self) -> dict[str, ExtractorSettings]:
        return {name: found for name in self.extractor_names if (found := self.settings_of(name))}

    def with_extractors(self, settings: Mapping[str, ExtractorSettings]) -> Self:
        """A copy that uses these extractors and no others."""
        others = {n: settings[n].model_dump(mode="json") for n in sorted({*settings} - {_RELEASED})}
        return self.model_copy(update={"behaviour": settings.get(_RELEASED), "extractors": others})

    def for_detectors(self, detectors: Collection[str], preset: Preset = "default") -> Self:
        """A copy with just these detectors' extractors. One that it lacks gets what suits them."""
        entries = (DETECTORS[detector] for detector in detectors if detector != ACTIVITY)
        return self.with_extractors(
            {
                name: self.settings_of(name) or _settings_class(name).suited_to(detectors, preset)
                for entry in entries
                for name in entry.extractors
            }
        )

    def serves(self, trained: "Recipe", extractor: str) -> bool:
        """Whether this recipe gives all of an extractor's tables that `trained` gave."""
        own, theirs = self.settings_of(extractor), trained.settings_of(extractor)
        return own.serves(theirs) if own and theirs else own == theirs

    @property
    def table_limits(self) -> Mapping[str, tuple[int, int]]:
        """For each table that `Descriptor.tables` may hold: its most rows, and its columns."""
        return _table_limits(self)

    @property
    def motion_size(self) -> int:
        """How many numbers `Descriptor.motion` holds."""
        return MOTION_SIZE

    @property
    def fingerprint(self) -> bytes:
        """Eight bytes that differ between recipes."""
        return _fingerprint(self)


def _settings_class(extractor: str) -> type[ExtractorSettings]:
    if extractor not in EXTRACTORS:
        raise ValueError("no such extractor is registered")
    found: type[ExtractorSettings] = import_module(f"common.features.{extractor}").SETTINGS
    return found


# These are not cached properties, which `model_copy` would carry over to a changed copy.
@lru_cache(maxsize=4096)
def _table_limits(recipe: Recipe) -> Mapping[str, tuple[int, int]]:
    extractors = recipe.extractor_settings.values()
    return {name: limit for each in extractors for name, limit in each.table_limits.items()}


@lru_cache(maxsize=4096)
def _fingerprint(recipe: Recipe) -> bytes:
    return hashlib.sha256(recipe.model_dump_json().encode()).digest()[:8]
