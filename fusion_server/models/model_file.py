"""Model files, which hold one detector's model or several.

A file is a NumPy `.npz` of plain arrays, one of them a JSON header. It never uses pickle.
"""

import io
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from common.errors import InputError
from common.features.recipe import Recipe
from common.registry import ACTIVITY, DETECTORS
from common.runtime.files import replacing
from fusion_server.detectors.interfaces import Model, Scorer, model_repr
from fusion_server.domain.frames import FrameScore, FusedFrame, highest
from fusion_server.domain.reports import TrainingSummary

JOINER = "+"


@dataclass(frozen=True, slots=True)
class CombinedModel:
    """The models of several detectors, trained on the same views and kept in one file."""

    models: tuple[Model, ...]

    def __repr__(self) -> str:
        return model_repr(self)

    @property
    def detector(self) -> str:
        return JOINER.join(model.detector for model in self.models)

    @property
    def recipes(self) -> Mapping[str, Recipe]:
        """Each has the extractors of all the detectors, so that footage is decoded once."""
        return {
            view: recipe.with_extractors(
                {n: s for m in self.models for n, s in m.recipes[view].extractor_settings.items()}
            )
            for view, recipe in self.models[0].recipes.items()
        }

    @property
    def summary(self) -> TrainingSummary:
        """Each detector raises false events of its own, so their rates add up."""
        summaries = [model.summary for model in self.models]
        return replace(
            summaries[0],
            vouched_events_per_day=sum(each.vouched_events_per_day for each in summaries),
            dropped=tuple(dict.fromkeys(part for each in summaries for part in each.dropped)),
            notes=tuple(f"{m.detector}: {note}" for m in self.models for note in m.summary.notes),
        )

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset(view for model in self.models for view in model.scored_views)

    def scorer(self) -> Scorer:
        return _HighestScorer([model.scorer() for model in self.models])

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        meta = {}
        arrays: dict[str, NDArray[Any]] = {}
        for model in self.models:
            own_meta, own_arrays = model.parts()
            meta[model.detector] = {"summary": asdict(model.summary), "meta": own_meta}
            arrays |= {f"{model.detector}.{name}": array for name, array in own_arrays.items()}
        return meta, arrays


@dataclass(frozen=True, slots=True)
class _HighestScorer:
    scorers: Sequence[Scorer]

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        rows = zip(*(scorer.score(frames) for scorer in self.scorers), strict=True)
        return [highest(found) if (found := list(filter(None, row))) else None for row in rows]


def combine(models: Sequence[Model]) -> Model:
    return models[0] if len(models) == 1 else CombinedModel(tuple(models))


def members(model: Model) -> Sequence[Model]:
    """The model of each detector, and then the learned week if there is one."""
    return model.models if isinstance(model, CombinedModel) else [model]


FORMAT_VERSION = 2
"""Version 2 holds a `CombinedModel`. A single detector's file is still written as version 1."""
MAX_BYTES = 256 * 1024 * 1024
_MAX_ARRAYS = 10_000
_MAX_HEADER_BYTES = 16 * 1024 * 1024
_HEADER = "viewfuse_header"


class _Header(BaseModel):
    model_config = ConfigDict(hide_input_in_errors=True)

    version: Literal[1, 2]
    detector: str
    recipes: dict[str, Recipe] = Field(min_length=1)
    keeps_shape: bool = True
    """Files of the first release lack it."""
    summary: TrainingSummary
    meta: dict[str, Any]

    @field_validator("recipes")
    @classmethod
    def _extractors_are_known(cls, recipes: dict[str, Recipe]) -> dict[str, Recipe]:
        return {view: r.with_extractors(r.extractor_settings) for view, r in recipes.items()}


def save_model(model: Model, path: Path) -> None:
    meta, arrays = model.parts()
    header = _Header(
        version=2 if isinstance(model, CombinedModel) else 1,
        detector=model.detector,
        recipes=dict(model.recipes),
        keeps_shape=any(recipe.keeps_shape for recipe in model.recipes.values()),
        summary=model.summary,
        meta=meta,
    )
    arrays = {**arrays, _HEADER: np.frombuffer(header.model_dump_json().encode(), np.uint8)}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def load_model(path: Path) -> Model:
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Make one with `viewfuse train`.")
    with path.open("rb") as file:
        try:
            arrays = _read_arrays(file)
            header = _read_header(arrays.pop(_HEADER).tobytes(), path)
            shape = {"keeps_shape": header.keeps_shape}
            recipes = {view: r.model_copy(update=shape) for view, r in header.recipes.items()}
            return _restore(header.detector, recipes, header.summary, header.meta, arrays)
        except InputError:
            raise
        # A damaged archive fails in zipfile, zlib, tokenize or NumPy, each in its own way.
        except Exception as error:
            raise InputError(
                f"{path} is damaged, or is not a viewfuse model. Copy it again, or make a new "
                "one with `viewfuse train`."
            ) from error


def with_recipes(model: Model, recipes: Mapping[str, Recipe]) -> Model:
    """The same model with its views under other names, taken in order."""
    return _restore(model.detector, recipes, model.summary, *model.parts())


def _read_arrays(file: BinaryIO) -> dict[str, NDArray[Any]]:
    if os.fstat(file.fileno()).st_size > MAX_BYTES:
        raise ValueError("larger than any model")
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if len(entries) > _MAX_ARRAYS or sum(entry.file_size for entry in entries) > MAX_BYTES:
            raise ValueError("larger than any model")
        return {
            entry.filename.removesuffix(".npy"): _read_array(archive, entry) for entry in entries
        }


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> NDArray[Any]:
    # An entry may unpack to more than it states. zipfile stops at a given size only for these two.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("NumPy does not compress this way")
    with archive.open(entry) as packed:
        # Reading an entry to its end is what checks its CRC.
        array: NDArray[Any] = np.load(io.BytesIO(packed.read(entry.file_size)), allow_pickle=False)
    return array


def _read_header(text: bytes, path: Path) -> _Header:
    if len(text) > _MAX_HEADER_BYTES:
        raise ValueError("larger than any header")
    fields = json.loads(text)
    if fields["version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer viewfuse. Upgrade this one.")
    try:
        header = _Header.model_validate(fields)
    except ValidationError as invalid:
        if all(error["loc"][0] == "recipes" for error in invalid.errors()):
            raise InputError(
                f"{path} was trained on another recipe than this viewfuse can compute. Train it "
                "again, or use the viewfuse that made it."
            ) from None
        raise
    if not {*DETECTORS, ACTIVITY} >= set(header.detector.split(JOINER)):
        raise InputError(
            f"{path} is damaged, or holds a detector that this viewfuse lacks. Upgrade this one."
        )
    return header


def _restore(
    detector: str,
    recipes: Mapping[str, Recipe],
    summary: TrainingSummary,
    meta: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> Model:
    if JOINER not in detector:
        module = import_module(f"fusion_server.detectors.{detector}.model")
        model: Model = module.restore(recipes, summary, meta, arrays)
        return model
    return CombinedModel(
        tuple(
            _restore(
                name,
                {view: recipe.for_detectors([name]) for view, recipe in recipes.items()},
                TypeAdapter(TrainingSummary).validate_python(meta[name]["summary"]),
                meta[name]["meta"],
                {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{name}.")},
            )
            for name in dict.fromkeys(detector.split(JOINER))
        )
    )
