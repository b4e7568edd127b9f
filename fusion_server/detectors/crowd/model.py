"""Crowd models from their stored parts, which may be damaged or forged."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from pydantic import Field

from common.features.motion import CELLS
from common.features.recipe import Recipe
from common.settings import Preset, Settings
from fusion_server.detectors.crowd import excess, paper
from fusion_server.detectors.crowd.default import DefaultModel
from fusion_server.detectors.crowd.envelope import DIRECTIONS
from fusion_server.detectors.crowd.marked import MAX_PATTERNS, PATTERN_SIZE, MarkedBaseline
from fusion_server.detectors.crowd.one_class import MAX_SUPPORT, OneClassModel
from fusion_server.domain.reports import TrainingSummary

CrowdModel = DefaultModel | paper.PaperModel
Arrays = Mapping[str, NDArray[Any]]


class _Meta(Settings):
    preset: Preset
    sigma: float = Field(ge=1e-3, le=1e3)
    neighbours: int = Field(ge=0)
    slack: float = Field(0.5, ge=0, le=1)
    events_per_day: float = Field(1.0, gt=0)


def restore(
    recipes: Mapping[str, Recipe], summary: TrainingSummary, meta: dict[str, Any], arrays: Arrays
) -> CrowdModel:
    """The inverse of a model's `parts()`. Raises ValueError or KeyError if they do not fit."""
    views, settings = len(recipes), _Meta.model_validate(meta)
    if settings.preset == "paper":
        machine = _machine(arrays, views, paper.GROUPS, settings)
        return paper.PaperModel(
            recipes, summary, machine, _held_out(arrays, views), settings.events_per_day
        )
    if "abruptness" not in arrays:
        arrays = _with_idle_scuffle_kernel(arrays, views)
    baseline = _baseline(arrays, views)
    machine = _machine(arrays, views, excess.GROUPS, settings)
    shape = (views + 1, len(excess.GROUPS))
    thresholds = _checked(arrays, "thresholds", np.float64, shape, 1e-3, 1e9)
    return DefaultModel(
        recipes, summary, baseline, machine, thresholds, settings.slack, _marked(arrays, views)
    )


def _with_idle_scuffle_kernel(arrays: Arrays, views: int) -> Arrays:
    """Migrate a model of the first release. It gives the scores that it gave."""
    never = np.full((views, CELLS), excess.NO_SCUFFLES, np.float32)
    added = {"abruptness": never, "marked_abruptness": never}
    widths = {"support": (CELLS, 0), "marked_patterns": (CELLS, 0), "thresholds": (1, 1)}
    for name, (count, value) in widths.items():
        if name in arrays:
            array = np.atleast_1d(arrays[name])
            filling = np.full((*array.shape[:-1], count), value, array.dtype)
            added[name] = np.concatenate([array, filling], axis=-1)
    return {**arrays, **added}


def _baseline(arrays: Arrays, views: int, prefix: str = "") -> excess.MotionBaseline:
    return excess.MotionBaseline(
        _checked(arrays, f"{prefix}log_speeds", np.float32, (views, CELLS, DIRECTIONS), -10, 10),
        _checked(arrays, f"{prefix}surges", np.float32, (views, DIRECTIONS), 0, 10),
        _checked(arrays, "paces", np.float32, (views,), 1e-4, 100),
        _checked(arrays, f"{prefix}abruptness", np.float32, (views, CELLS), 1e-9, 1e9),
    )


def _marked(arrays: Arrays, views: int) -> MarkedBaseline | None:
    if "marked_patterns" not in arrays:
        return None
    count = min(arrays["marked_patterns"].size // (views * PATTERN_SIZE), MAX_PATTERNS)
    patterns = _checked(arrays, "marked_patterns", np.float32, (views, count, PATTERN_SIZE), -2, 2)
    return MarkedBaseline(_baseline(arrays, views, "marked_"), patterns)


def _machine(arrays: Arrays, views: int, groups: Sequence[slice], meta: _Meta) -> OneClassModel:
    count = arrays["alpha"].size
    if not max(meta.neighbours, 1) <= count <= MAX_SUPPORT:
        raise ValueError(f"expected up to {MAX_SUPPORT} support vectors, got {count}")
    alpha = _checked(arrays, "alpha", np.float64, (count,), 0, 1)
    mu = _checked(arrays, "mu", np.float64, (views,), 0, 1)
    if not np.allclose([alpha.sum(), mu.sum()], 1):
        raise ValueError("expected α and μ each to sum to 1")
    support = _checked(arrays, "support", np.float32, (count, views, groups[-1].stop), 0, 10)
    return OneClassModel(support, alpha, mu, meta.sigma, groups, meta.neighbours)


def _held_out(arrays: Arrays, views: int) -> paper.HeldOutSums:
    count = arrays["times_s"].size
    held = paper.HeldOutSums(
        _checked(arrays, "log_sums", np.float64, (count, views), -1e9, 10),
        _checked(arrays, "present", np.bool_, (count, views), 0, 1),
        _checked(arrays, "times_s", np.float64, (count,), 0, 1e10),
        _checked(arrays, "steps_s", np.float64, (count,), 0, 10),
        _checked(arrays, "weights", np.float64, (count,), 1e-9, 1e15),
    )
    if not held.present.any() or (np.diff(held.times_s) <= 0).any():
        raise ValueError("expected held-out frames in time order")
    return held


def _checked(
    arrays: Arrays, name: str, kind: DTypeLike, shape: tuple[int, ...], least: float, most: float
) -> NDArray[Any]:
    """Compiled loops check no bounds, so every shape is checked here."""
    array = arrays[name]
    if array.dtype != kind or array.shape != shape:
        raise ValueError(
            f"expected {name} as {np.dtype(kind)} {shape}, got {array.dtype} {array.shape}"
        )
    if not ((array >= least) & (array <= most)).all():
        raise ValueError(f"expected {name} between {least} and {most}")
    return np.array(array, order="C")
