"""A scene's models on disk: numbered versions, where each came from, and which are live."""

import contextlib
import json
import logging
import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field

from common.errors import InputError
from common.features.recipe import Recipe
from common.runtime.files import replace_text
from common.settings import DetectorName
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.reports import Origin, TrainingSummary
from fusion_server.models.model_file import load_model, save_model, with_recipes

log = logging.getLogger(__name__)

KEPT_NEWEST, KEPT_DAYS, KEPT_CHOSEN = 8, 7, 5
"""A detector keeps its newest versions, each recent day's last, and those that operators made."""


@dataclass(frozen=True, slots=True)
class LiveModel:
    """A loaded model and its version."""

    version: int
    model: Model


class ModelEntry(BaseModel):
    """The index's record of one model version."""

    version: int
    detector: DetectorName
    recipes: dict[str, Recipe]
    summary: TrainingSummary
    origin: Origin
    created_s: float
    created_by: str = ""
    footage_span_s: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    missed_s: tuple[float, ...] = ()
    silenced_s: tuple[float, ...] = ()
    learned: tuple[tuple[float, float], ...] = ()
    """The chunks of events that it is the first to take for ordinary life."""
    live_s: float | None = None
    live_by: str = ""
    turn: int = 0
    """Rises with each version that goes live; 0 if this one never has."""
    held: bool = False
    """It last went live as an operator's choice over the newest, which the schedule respects."""
    damaged: bool = Field(False, exclude=True)
    """It failed to load. That is not stored, as a file that could not be read may be fixed."""


class _Index(BaseModel):
    version: Literal[1] = 1
    entries: dict[int, ModelEntry] = {}


def entry_for(model: Model, version: int, origin: Origin, now_s: float) -> ModelEntry:
    return ModelEntry(
        version=version,
        detector=model.detector,
        recipes=dict(model.recipes),
        summary=model.summary,
        origin=origin,
        created_s=now_s,
    )


class ModelStore:
    """The numbered model files of one scene, and their index.

    A model is on the disk before the index names it, so a crash leaves the last one live. The index
    is read once, as a store has one writer at a time. A failed write raises OSError and changes
    nothing.
    """

    def __init__(self, scene_state: Path) -> None:
        self.folder = scene_state / "models"
        self._index_path = self.folder / "index.json"
        self._spare_path = self.folder / "index.spare.json"
        index = read_versioned(self._index_path, _Index)
        self.entries: Mapping[int, ModelEntry] = index.entries if index else self._recover()
        # A file that did not load may yet be fixed, so an index without it is not written.
        if not index and self._index_path.exists() and list(self.entries) == self._files():
            with contextlib.suppress(OSError):
                self._write_index(self.entries)

    def path(self, version: int) -> Path:
        return self.folder / f"{version:06}.model"

    def next_version(self) -> int:
        return max((*self.entries, *self._files()), default=0) + 1

    def live_entry(self, detector: DetectorName) -> ModelEntry | None:
        """Of the undamaged versions, the one that went live last."""
        sound = (e for e in self.entries.values() if e.detector == detector and not e.damaged)
        return max((e for e in sound if e.turn), key=lambda entry: entry.turn, default=None)

    def live(self) -> list[LiveModel]:
        """Load the live models. In place of a damaged one comes the one that was live before."""
        models = []
        for detector in {entry.detector for entry in self.entries.values()}:
            while entry := self.live_entry(detector):
                try:
                    models.append(LiveModel(entry.version, load_model(self.path(entry.version))))
                    break
                except (InputError, OSError) as error:
                    log.error("%s Falling back to the model before it, if there is one.", error)
                    self._mark_damaged(entry)
        return models

    def has_lost(self, detectors: Iterable[DetectorName]) -> bool:
        """After `live()`: whether one of these detectors had a model, and has none that loads."""
        if not self.entries:
            return bool(self._files())
        once_live = {entry.detector for entry in self.entries.values() if entry.turn}
        return any(d in once_live and not self.live_entry(d) for d in detectors)

    def agree_with(self, live: Mapping[DetectorName, int]) -> None:
        """Take over what `live()` of another store found, without loading the models again."""
        for detector in {entry.detector for entry in self.entries.values()}:
            while (entry := self.live_entry(detector)) and entry.version != live.get(detector):
                self._mark_damaged(entry)

    def add(self, entry: ModelEntry, file: Path, *, live: bool) -> None:
        """Move a model's file into the store."""
        self.folder.mkdir(parents=True, exist_ok=True)
        file.replace(self.path(entry.version))
        try:
            self._store(self._going_live(entry, entry.created_s) if live else entry)
        except OSError:
            self.path(entry.version).unlink()
            raise

    def make_live(self, version: int, now_s: float, by: str) -> None:
        entry = self.entries[version]
        sound = (e for e in self.entries.values() if e.detector == entry.detector and not e.damaged)
        rolls_back = bool(entry.turn) and any(e.turn and e.version > version for e in sound)
        held = rolls_back or entry.origin == "supplied"
        self._store(self._going_live(entry, now_s, by, held=held))

    def supply(self, model: Model) -> None:
        """Make an operator's model live. One that was supplied before is not added twice."""
        supplied = (e for e in self.entries.values() if e.origin == "supplied")
        entry = next((e for e in supplied if self._holds(e.version, model)), None)
        if entry is None:
            entry = entry_for(model, self.next_version(), "supplied", time.time())
            save_model(model, self.path(entry.version))
        # With nothing to write, the same command still starts a server whose disk is full.
        if entry is not self.live_entry(model.detector):
            self._store(self._going_live(entry, time.time(), held=True))

    def rename_view(self, view: str, name: str) -> None:
        """Give a view another name in every version. No server may be running."""
        entries = dict(self.entries)
        for version, entry in self.entries.items():
            with contextlib.suppress(InputError):
                model = load_model(self.path(version))
                if view in model.recipes:
                    model = with_recipes(model, renamed(model.recipes, view, name))
                    save_model(model, self.path(version))
            recipes = renamed(entry.recipes, view, name)
            entries[version] = entry.model_copy(update={"recipes": recipes})
        if entries:
            self._write_index(entries)
        self.entries = entries

    def _going_live(
        self, entry: ModelEntry, now_s: float, by: str = "", *, held: bool = False
    ) -> ModelEntry:
        turn = max((e.turn for e in self.entries.values()), default=0) + 1
        change = {"turn": turn, "live_s": now_s, "live_by": by, "held": held, "damaged": False}
        return entry.model_copy(update=change)

    def _mark_damaged(self, entry: ModelEntry) -> None:
        self.entries = {**self.entries, entry.version: entry.model_copy(update={"damaged": True})}

    def _store(self, entry: ModelEntry) -> None:
        entries = _pruned({**self.entries, entry.version: entry})
        self._write_index(entries)
        self.entries = entries
        for version in set(self._files()) - entries.keys():
            with contextlib.suppress(OSError):
                self.path(version).unlink()

    def _write_index(self, entries: Mapping[int, ModelEntry]) -> None:
        """Only the index says which model is held, so it has a copy. An outdated copy is worse."""
        text = _Index(entries=dict(entries)).model_dump_json()
        replace_text(self._index_path, text)
        with contextlib.suppress(OSError):
            self._spare_path.unlink(missing_ok=True)
            replace_text(self._spare_path, text)

    def _files(self) -> list[int]:
        names = (path.stem for path in self.folder.glob("*.model"))
        return sorted(int(name) for name in names if re.fullmatch(r"\d{6,}", name))

    def _recover(self) -> dict[int, ModelEntry]:
        """Without an index or its copy, the newest model that loads is taken to be live."""
        spare = read_versioned(self._spare_path, _Index)
        if spare and list(spare.entries) == self._files():
            return spare.entries
        entries = {}
        for version in self._files():
            with contextlib.suppress(InputError, OSError):
                path = self.path(version)
                entry = entry_for(load_model(path), version, "recovered", path.stat().st_mtime)
                entries[version] = entry.model_copy(update={"turn": version})
        return entries

    def _holds(self, version: int, model: Model) -> bool:
        try:
            stored = load_model(self.path(version))
        except InputError:
            return False
        (meta, arrays), (stored_meta, stored_arrays) = model.parts(), stored.parts()
        return (model.recipes, meta) == (stored.recipes, stored_meta) and all(
            np.array_equal(array, stored_arrays[name]) for name, array in arrays.items()
        )


Value = TypeVar("Value")


def renamed(by_view: Mapping[str, Value], view: str, name: str) -> dict[str, Value]:
    return {name if key == view else key: value for key, value in by_view.items()}


def _pruned(entries: Mapping[int, ModelEntry]) -> dict[int, ModelEntry]:
    kept: list[ModelEntry] = []
    for detector in {entry.detector for entry in entries.values()}:
        own = [entries[v] for v in sorted(entries) if entries[v].detector == detector]
        once_live = sorted((e for e in own if e.turn and not e.damaged), key=lambda e: e.turn)
        daily = {entry.created_s // 86_400: entry for entry in once_live}
        kept += own[-KEPT_NEWEST:] + once_live[-2:]
        kept += [daily[day] for day in sorted(daily)[-KEPT_DAYS:]]
        kept += [e for e in own if e.origin == "supplied"][-1:]
        kept += [e for e in own if e.created_by or e.live_by][-KEPT_CHOSEN:]
    return {entry.version: entry for entry in sorted(kept, key=lambda entry: entry.version)}


Stored = TypeVar("Stored", bound=BaseModel)


def read_versioned(path: Path, kind: type[Stored]) -> Stored | None:
    """None if the file is absent or damaged. One of a later version is refused, and so spared."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] > kind.model_fields["version"].default:
            raise InputError(f"{path} was written by a newer viewfuse. Upgrade this one.")
        return kind.model_validate(fields)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        log.error("%s is damaged; it is rebuilt from the files beside it", path)
        return None
