"""Scoring fused frames by their sparse reconstruction cost, and explaining high scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from common.errors import InputError
from common.features import trajectories as layout
from common.features.descriptor import Descriptor
from common.features.trajectories import BehaviourRecipe
from fusion_server.detectors.behaviour.baseline import CUE_TABLES, CUES
from fusion_server.detectors.behaviour.features import (
    MEMORY_S,
    WINDOW_S,
    FeatureBatch,
    FeatureSample,
    FeatureSampler,
    ReportTimes,
    is_from_tracks,
)
from fusion_server.detectors.behaviour.sparse import Floats, SparseCoder
from fusion_server.detectors.behaviour.vocabulary import BLOCKS, WORDS, Vocabulary, table_of
from fusion_server.domain.events import RELEASE
from fusion_server.domain.frames import Cause, FrameScore, FusedFrame

_BATCH_FRAMES = 2048
_STALE_S = 2.0


@dataclass(frozen=True, slots=True)
class ViewModel:
    """The behaviour model of one view."""

    recipe: BehaviourRecipe
    vocabulary: Vocabulary
    atoms: Floats
    """The dictionary, shape (atoms, words)."""
    penalty: float
    threshold: float


@dataclass(frozen=True, slots=True)
class _ViewScore:
    time_s: float
    score: float
    cause: Cause | None


class BehaviourScorer:
    """The behaviour detector's scorer. One camera alone may see a fight, so the top view counts."""

    def __init__(self, views: Mapping[str, ViewModel]) -> None:
        self._views = {view: _ViewScorer(view, model) for view, model in views.items()}

    def score(self, frames: Sequence[FusedFrame]) -> list[FrameScore | None]:
        frame_scores: list[FrameScore | None] = []
        for start in range(0, len(frames), _BATCH_FRAMES):
            batch = frames[start : start + _BATCH_FRAMES]
            columns = {
                view: scorer.score([frame.views.get(view) for frame in batch])
                for view, scorer in self._views.items()
            }
            for position, frame in enumerate(batch):
                found_scores = {
                    view: found for view in columns if (found := columns[view][position])
                }
                frame_scores.append(_score(frame.time_s, found_scores) if found_scores else None)
        return frame_scores


def _score(time_s: float, found_scores: Mapping[str, _ViewScore]) -> FrameScore:
    ranked = sorted(found_scores.values(), key=lambda each: -each.score)
    scores = {view: each.score for view, each in found_scores.items()}
    causes = tuple(each.cause for each in ranked if each.cause)
    return FrameScore(time_s, "behaviour", ranked[0].score, scores, causes)


class _ViewScorer:
    def __init__(self, view: str, model: ViewModel) -> None:
        self._view = view
        self._model = model
        self._sampler = FeatureSampler()
        self._window: list[FeatureSample] = []
        self._latest: _ViewScore | None = None
        self._coder = SparseCoder(model.atoms, model.penalty)
        self._limits = model.recipe.table_limits
        # This also compiles the kernels, before any frame waits for them.
        movers = {layout.MOVERS: np.zeros((1, self._limits[layout.MOVERS][1]), np.float16)}
        blank = FeatureBatch([FeatureSample(0.0, 0.0, 0.0, movers)], self._limits)
        self._coder.reconstruct(model.vocabulary.bags(blank))
        self._own = model.vocabulary.own_values(blank)[:0]
        """The values of the reports in `_window`."""

    def score(self, descriptors: Sequence[Descriptor | None]) -> list[_ViewScore | None]:
        """Between reports, the latest score holds."""
        reports = [descriptor and self._sampler.add(descriptor) for descriptor in descriptors]
        fresh = iter(self._score([report for report in reports if report]))
        found_scores = []
        for descriptor, report in zip(descriptors, reports, strict=True):
            if report:
                self._latest = next(fresh)
            elif descriptor and self._latest:
                age_s = descriptor.time_s - self._latest.time_s
                if not 0 <= age_s <= _STALE_S or (descriptor.after_cut and age_s):
                    self._latest = None
            found_scores.append(self._latest if descriptor else None)
        return found_scores

    def _score(self, new: list[FeatureSample]) -> list[_ViewScore]:
        if not new:
            return []
        model, known = self._model, len(self._window)
        if any(is_from_tracks(report) != model.recipe.from_tracks for report in new):
            trained, given = (
                ("tracks", "video") if model.recipe.from_tracks else ("video", "tracks")
            )
            raise InputError(
                f"This model was trained on {trained}, so it cannot score {given}. Give it "
                f"{trained}, or train a model on {given}."
            )
        listed = self._window + new
        times, fresh = ReportTimes(listed), FeatureBatch(new, self._limits)
        own = np.concatenate([self._own, model.vocabulary.own_values(fresh)])
        kept = times.starts(MEMORY_S)[-1]
        self._window, self._own = listed[kept:], own[kept:]
        costs, residuals = self._coder.reconstruct(model.vocabulary.windowed(times, own, known))
        found_scores = []
        for position, score in enumerate((costs / model.threshold).tolist()):
            cause, last = None, known + position
            if score >= RELEASE:
                window = listed[times.starts(WINDOW_S)[last] : last + 1]
                within = FeatureBatch(window, self._limits)
                cause = explain(self._view, model.vocabulary, within, residuals[position])
            found_scores.append(_ViewScore(listed[last].time_s, score, cause))
        return found_scores


_REASONS = {"individual": "trajectory", "pair": "interaction", "group": "interaction"}
_MOST_PATHS = 8
_AMONG_THE_WORST = 0.7
_MARGIN = 0.015


def explain(view: str, vocabulary: Vocabulary, window: FeatureBatch, residual: Floats) -> Cause:
    excess = np.maximum(residual, 0)
    block = max(BLOCKS, key=lambda name: float(np.square(excess[BLOCKS[name]]).sum()))
    table, blame = _blame(block, vocabulary, window, excess)
    rows = window.rows[table]
    if table == layout.STAYS:
        blame = blame * (rows.report == len(window) - 1)
    worst = _worst(blame)
    extent = vocabulary.baseline.extent
    corners = rows.values[worst, layout.BOX].astype(float).reshape(-1, 2) / extent
    region = np.array([0.0, 0.0, 1.0, 1.0])
    if len(worst):
        region = np.append(corners.min(axis=0) - _MARGIN, corners.max(axis=0) + _MARGIN)
    if table in (layout.PAIRS, layout.GROUPS):
        table, blame = _blame("individual", vocabulary, window, excess)
        rows, worst = window.rows[table], _worst(blame)
    paths = np.empty((0, layout.PATH_POINTS, 2))
    if table != layout.STAYS:
        paths = rows.values[worst, layout.PATH].reshape(-1, layout.PATH_POINTS, 2) / extent
    left, top, right, bottom = region.clip(0, 1).round(4).tolist()
    return Cause(
        view,
        _REASONS.get(block, block),
        (left, top, right, bottom),
        tuple(tuple((x, y) for x, y in path) for path in paths.clip(0, 1).round(4).tolist()),
    )


def _blame(
    block: str, vocabulary: Vocabulary, window: FeatureBatch, excess: Floats
) -> tuple[str, Floats]:
    """The table behind a block of words, and each row's part in what was not reconstructed."""
    if block in WORDS:
        words = vocabulary.words(block, window)
        return table_of(block, vocabulary.from_tracks), excess[BLOCKS[block]][words]
    table = layout.MOVERS if block in layout.MOVER_CUES else layout.STAYS
    levels = vocabulary.baseline.row_levels(table, window.rows[table].values)
    return table, levels[:, CUES[CUE_TABLES[table]].index(block)]


def _worst(blame: Floats) -> list[int]:
    order = np.argsort(-blame, kind="stable")[:_MOST_PATHS].tolist()
    return [row for row in order if blame[row] >= _AMONG_THE_WORST * blame[order[0]]]
