"""Reports to bags of words: the paper's three codebooks, then a ladder of words for each cue."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from common.features import trajectories as layout
from common.features.descriptor import Numbers
from fusion_server.detectors.behaviour.baseline import CUES, CueBaseline, windowed_levels
from fusion_server.detectors.behaviour.features import WINDOW_S, FeatureBatch, Indices, ReportTimes
from fusion_server.detectors.behaviour.sparse import Floats

WORDS = {"individual": 150, "pair": 18, "group": 10}
_COUNTS = sum(WORDS.values())
_SMALLEST = 0.01


@dataclass(frozen=True, slots=True)
class Codebook:
    """The k-means centres that turn a table's rows into words."""

    scale: Floats
    """The spread of each feature in training."""
    centres: Floats
    """Shape (words, features), in units of `scale`. Little footage gives fewer words."""

    def words(self, features: Floats) -> Indices:
        distances = np.square(self.centres).sum(axis=1) - 2 * features / self.scale @ self.centres.T
        return np.asarray(distances.argmin(axis=1))


def table_of(book: str, from_tracks: bool) -> str:
    individuals = layout.TRACKS if from_tracks else layout.TRAJECTORIES
    return {"individual": individuals, "pair": layout.PAIRS, "group": layout.GROUPS}[book]


def features_of(book: str, rows: Numbers) -> Floats:
    """A table's rows, in a form in which distances mean something."""
    if book == "individual":
        return rows[:, layout.AFTER_PATH].astype(float)
    values = rows[:, layout.AFTER_BOX].astype(float)
    # Each response is five magnitudes and three phases; a pair has two, and four numbers more.
    phases = [5, 6, 7, 13, 14, 15] if book == "pair" else [5, 6, 7]
    sizes = np.log(np.abs(np.delete(values, phases, axis=1)) + _SMALLEST)
    return np.hstack([sizes, np.sin(values[:, phases]), np.cos(values[:, phases])])


# A level fills the words of its ladder from the bottom, as a thermometer fills. Normal footage
# never reaches the upper words, so no atom has them, and less than usual is never odd.
_RUNGS = np.append(0, np.geomspace(0.5, 16, 11))
# The level at each ladder's foot. Everybody moves, so movement well within the usual is no word.
_FOOT = np.array([2 / 3 if cue in layout.MOVER_CUES else 0.0 for cue in CUES])
_SIZES = WORDS | dict.fromkeys(CUES, len(_RUNGS) - 1)
_ENDS = np.cumsum(list(_SIZES.values())).tolist()
BLOCKS = {name: slice(end - _SIZES[name], end) for name, end in zip(_SIZES, _ENDS, strict=True)}
SIZE: int = _ENDS[-1]
_MOST_ROWS = {
    "individual": layout.MAX_INDIVIDUALS,
    "pair": layout.MAX_PAIRS,
    "group": layout.MAX_GROUPS,
}


def word_weights(blocks: Mapping[str, float], rarity: Mapping[str, float]) -> Floats:
    """Each block's weight. A cue's `rarity` lightens its ladder, the lower words most."""
    weights = np.repeat([blocks.get(block, 0.0) for block in BLOCKS], list(_SIZES.values()))
    for cue, share in rarity.items():
        weights[BLOCKS[cue]] *= share ** (1 / _RUNGS[1:].clip(min=1))
    return weights


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The mapping from one view's reports to bags of words."""

    from_tracks: bool
    codebooks: Mapping[str, Codebook]
    baseline: CueBaseline
    weights: Floats
    """One for each word."""

    def bags(self, reports: FeatureBatch) -> Floats:
        """Shape (reports, `SIZE`): y for the window that ends at each report."""
        return self.windowed(reports, self.own_values(reports))

    def own_values(self, reports: FeatureBatch) -> Floats:
        """What each report gives by itself: its counts of the paper's words, then its levels."""
        return np.concatenate([self._own_counts(reports), self.baseline.own_levels(reports)], 1)

    def windowed(self, times: ReportTimes, own: Floats, first: int = 0) -> Floats:
        """The bags of the reports from the `first`, given every report's `own_values`."""
        counts = np.sqrt(times.means(own[:, :_COUNTS], WINDOW_S, first))
        return self.join(counts, windowed_levels(times, own[:, _COUNTS:], first))

    def words(self, book: str, reports: FeatureBatch) -> Indices:
        """The word of each row of a codebook's table."""
        rows = reports.rows[table_of(book, self.from_tracks)]
        return self.codebooks[book].words(features_of(book, rows.values))

    def counts(self, reports: FeatureBatch) -> Floats:
        """The paper's words, as square roots, which even out the noise of counting."""
        return np.sqrt(reports.means(self._own_counts(reports), WINDOW_S))

    def _own_counts(self, reports: FeatureBatch) -> Floats:
        counts = np.zeros((len(reports), _COUNTS))
        for book, most in _MOST_ROWS.items() if self.weights[:_COUNTS].any() else ():
            if len(owners := reports.rows[table_of(book, self.from_tracks)].report):
                np.add.at(counts[:, BLOCKS[book]], (owners, self.words(book, reports)), 1 / most)
        return counts

    def join(self, counts: Floats, levels: Floats) -> Floats:
        heights = (levels - _FOOT) / (1 - _FOOT)
        ladders = np.minimum(np.maximum(heights[:, :, None], _RUNGS[:-1]), _RUNGS[1:]) - _RUNGS[:-1]
        bags = np.concatenate([counts, ladders.reshape(len(levels), SIZE - _COUNTS)], 1)
        return np.asarray(bags * self.weights)

    def lone_cues(self, height: float) -> Floats:
        """For each cue in use, the bag that holds nothing but that cue, this far up its ladder."""
        levels = np.diag(_FOOT + height * (1 - _FOOT))
        bags = self.join(np.zeros((len(CUES), _COUNTS)), levels)
        return np.asarray(bags[bags.any(axis=1)])
