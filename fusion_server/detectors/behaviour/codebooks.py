"""The paper's three codebooks: of individuals, of pairs and of groups."""

from dataclasses import dataclass

import numpy as np

from common.features import trajectories as layout
from common.features.descriptor import Numbers
from fusion_server.detectors.behaviour.features import Indices
from fusion_server.detectors.behaviour.sparse import Floats

WORDS = {"individual": 150, "pair": 18, "group": 10}
_SMALLEST = 0.01


@dataclass(frozen=True, slots=True)
class Codebook:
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
