"""From the words that were reconstructed worst back to places and paths in the picture."""

import numpy as np

from common.features import trajectories as layout
from fusion_server.detectors.behaviour.baseline import CUE_TABLES, CUES
from fusion_server.detectors.behaviour.codebooks import WORDS, table_of
from fusion_server.detectors.behaviour.features import FeatureBatch
from fusion_server.detectors.behaviour.sparse import Floats
from fusion_server.detectors.behaviour.vocabulary import BLOCKS, Vocabulary
from fusion_server.domain.frames import Cause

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
    extent = vocabulary.usual.extent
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
    levels = vocabulary.usual.row_levels(table, window.rows[table].values)
    return table, levels[:, CUES[CUE_TABLES[table]].index(block)]


def _worst(blame: Floats) -> list[int]:
    order = np.argsort(-blame, kind="stable")[:_MOST_PATHS].tolist()
    return [row for row in order if blame[row] >= _AMONG_THE_WORST * blame[order[0]]]
