"""The settings that shape behaviour features, and the layout of the tables that hold them."""

from collections.abc import Collection, Mapping
from typing import Self

from pydantic import Field

from common.features.descriptor import ExtractorSettings
from common.settings import Preset

REPORTS_HZ = 5
"""The tables are sent this often. The descriptors in between have none."""

# Each row starts with the box that it is about: left, top, right and bottom, in fractions of the
# picture. Files of tracks state no picture, so their boxes are in pixels.
BOX = slice(0, 4)
AFTER_BOX = slice(4, None)

TRAJECTORIES = "trajectories"
"""From video: the path, then shape, SURF and HOF."""
TRACKS = "tracks"
"""From a file of tracks: the path, then the shape."""
PAIRS = "pairs"
GROUPS = "groups"
MOVERS = "movers"
"""The path, then `MOVER_CUES`, in body lengths and seconds."""
STAYS = "stays"
"""`STAY_CUES`, in seconds."""

PATH_POINTS = 6
PATH = slice(4, 4 + 2 * PATH_POINTS)
AFTER_PATH = slice(PATH.stop, None)

MOVER_CUES = ("speed", "acceleration", "interaction")
STAY_CUES = ("dwell", "stillness", "abandonment")
SHORTEST_STAY_S = 1.0
SURF_SIZE, HOF_SIZE, PAIR_SIZE, GROUP_SIZE = 96, 108, 20, 8
MAX_INDIVIDUALS, MAX_MOVERS, MAX_PAIRS, MAX_GROUPS, MAX_STAYS = 6, 12, 8, 6, 12


class BehaviourRecipe(ExtractorSettings):
    """The settings of the trajectory extractor."""

    trajectory_frames: int = Field(15, ge=9, le=60)
    """How many frames a point is followed for."""

    memory_s: float = Field(300, ge=10, le=1800)
    """After this many seconds, something that has not moved becomes part of the background."""

    from_tracks: bool = False
    """Set by training on files of tracks. Such a model cannot score video."""

    words: bool = Field(True, exclude_if=bool)
    """Whether trajectories, pairs and groups are described, beside the movers and the stays.

    It is left out while true, so such a recipe has the first release's form and fingerprint.
    """

    @classmethod
    def suited_to(cls, detectors: Collection[str], preset: Preset) -> Self:
        # Beside the crowd detector, the default gives those words no weight.
        return cls(words=preset == "paper" or "crowd" not in detectors)

    def serves(self, trained: ExtractorSettings) -> bool:
        return trained in (self, self.model_copy(update={"words": False}))

    @property
    def from_video(self) -> bool:
        return not self.from_tracks

    @property
    def table_limits(self) -> Mapping[str, tuple[int, int]]:
        shape_end = PATH.stop + 2 * self.trajectory_frames
        return {
            TRAJECTORIES: (MAX_INDIVIDUALS, shape_end + SURF_SIZE + HOF_SIZE),
            TRACKS: (MAX_INDIVIDUALS, shape_end),
            PAIRS: (MAX_PAIRS, BOX.stop + PAIR_SIZE),
            GROUPS: (MAX_GROUPS, BOX.stop + GROUP_SIZE),
            MOVERS: (MAX_MOVERS, PATH.stop + len(MOVER_CUES)),
            STAYS: (MAX_STAYS, BOX.stop + len(STAY_CUES)),
        }


SETTINGS = BehaviourRecipe
