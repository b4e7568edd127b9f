"""Extractors, which turn frames into feature tables. Each has a folder that the registry names."""

import time
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Protocol

from common.errors import UnavailableError
from common.features.descriptor import Numbers, slot_of
from common.features.recipe import Recipe
from common.runtime.compiled import Plane
from edge_node.images.frames import Frame, Picture

RETRY_S = 30.0
"""An extractor that cannot run is tried again this often, since its weights may have arrived."""


class Extractor(Protocol):
    """A source of tables for one view. `create` raises UnavailableError if it cannot run."""

    def extract(self, frame: Frame, grey: Picture, flow: Plane) -> Mapping[str, Numbers] | None:
        """The frame's tables, if it has any.

        `grey` is the frame at the recipe's width. `flow` leads to it from the frame before, in its
        pixels and at half its size. Both are overwritten later. Masks are applied to `flow` only.
        """
        ...

    def reset(self) -> None:
        """Called at a cut: no movement continues into the next frame."""
        ...


def create_extractor(name: str, recipe: Recipe) -> Extractor:
    try:
        recipe.settings_of(name)
    except ValueError:
        raise UnavailableError("Its edge is too old for this detector. Upgrade it.") from None
    extractor: Extractor = import_module(f"{__name__}.{name}.extractor").create(recipe)
    return extractor


def prepare_extractor(name: str) -> None:
    """Waits for the extractor's downloads, if its module has a `prepare`. `create` never waits."""
    if prepare := getattr(import_module(f"{__name__}.{name}.extractor"), "prepare", None):
        prepare()


class ExtractorSet:
    """A recipe's extractors. Frames are skipped by capture time, so offline matches live."""

    def __init__(self, recipe: Recipe) -> None:
        self.unavailable: dict[str, str] = {}
        """Why each extractor that cannot run does not."""
        self.paused: tuple[str, ...] = ()
        """These get no frames. To each, its pause is a cut."""
        self.cpu_s = dict.fromkeys(recipe.extractor_names, 0.0)
        """The CPU time that each has taken."""
        self._running: list[tuple[str, Extractor, int | None]] = []
        self._previous_s: float | None = None
        self._recipe = recipe
        self._start(recipe.extractor_names)

    def _start(self, names: Iterable[str]) -> None:
        unavailable = {}
        for name in names:
            try:
                extractor = create_extractor(name, self._recipe)
                settings = self._recipe.settings_of(name)
                self._running.append((name, extractor, settings.frames_hz if settings else None))
            except UnavailableError as error:
                unavailable[name] = str(error)
        self.unavailable = unavailable

    def reset(self) -> None:
        self._previous_s = None
        for _, extractor, _ in self._running:
            extractor.reset()

    def extract(self, frame: Frame, grey: Picture, flow: Plane) -> dict[str, Numbers] | None:
        tables: dict[str, Numbers] = {}
        before_s, self._previous_s = self._previous_s, frame.time_s
        if self.unavailable and before_s and before_s // RETRY_S != frame.time_s // RETRY_S:
            self._start(self.unavailable)
        for name, extractor, hz in self._running:
            if name in self.paused:
                extractor.reset()
            elif not hz or before_s is None or slot_of(before_s, hz) != slot_of(frame.time_s, hz):
                started_s = time.thread_time()
                tables |= extractor.extract(frame, grey, flow) or {}
                self.cpu_s[name] += time.thread_time() - started_s
        return tables or None
