"""The detectors and extractors. No other code lists them, or branches on their names.

A detector NAME is an entry of `DETECTORS` and a folder, `fusion_server/detectors/NAME/`, with
`training.train(takes, recipes, settings)` and `model.restore(recipes, summary, meta, arrays)`.

An extractor NAME is an entry of `EXTRACTORS`, `edge_node/extractors/NAME/extractor.py` with
`create(recipe)`, and `common/features/NAME.py`, whose `SETTINGS` is its `ExtractorSettings` class.

That code is imported on first use, so whatever a site does not use costs it nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class ReasonText(NamedTuple):
    """The wording of one `Cause.reason` in notices and in the console."""

    headline: str
    seen: str
    """What the camera saw, as a clause in lower case."""
    rank: int = 1
    """How telling it is. Of an event's reasons, that of the highest rank names it.

    0 says little about what happened. From `URGENT_RANK`, someone may be hurt.
    """


URGENT_RANK = 2
"""An open event that gains a reason of this rank or a higher one is notified again."""


@dataclass(frozen=True, slots=True)
class DetectorEntry:
    """What every process may know of a detector without importing it."""

    sees: str
    """Completes "NAME sees" in the command's help."""
    reasons: Mapping[str, ReasonText]
    extractors: tuple[str, ...] = ()
    """Whose tables it reads. Every descriptor has the motion vector."""
    options: tuple[str, ...] = ()
    """The training settings that it reads, beyond those that all detectors share."""
    reads_tracks: bool = False
    """It can also learn from a tracker's boxes, with no pictures."""


EXTRACTORS: tuple[str, ...] = ("trajectories", "appearance")
"""An overloaded edge pauses the first that makes room, so that it finds falls for longest."""

_SPEED = ReasonText("Unusually fast movement", "something moved much faster than is usual there")

DETECTORS: dict[str, DetectorEntry] = {
    "crowd": DetectorEntry(
        sees="how the whole picture moves",
        options=("scorer", "mu", "nu", "sigma"),
        reasons={
            "speed": _SPEED,
            "direction": ReasonText(
                "Unusual direction", "far more movement went one way than is usual"
            ),
            "scuffle": ReasonText(
                "Possible scuffle",
                "movement started and stopped abruptly, as in a blow or a shove",
                rank=2,
            ),
        },
    ),
    "behaviour": DetectorEntry(
        sees="how people act",
        reads_tracks=True,
        extractors=("trajectories",),
        reasons={
            "speed": _SPEED,
            "acceleration": ReasonText(
                "Sudden change of pace", "someone started, stopped or turned abruptly", rank=0
            ),
            "trajectory": ReasonText(
                "Unusual way of moving", "something moved in a way that is rare here", rank=0
            ),
            "interaction": ReasonText(
                "Unusual interaction", "people close together moved each other about", rank=0
            ),
            "dwell": ReasonText(
                "Lingering", "someone or something stayed much longer than is usual there", rank=0
            ),
            "stillness": ReasonText(
                "Long stillness", "someone did not move for much longer than is usual"
            ),
            "abandonment": ReasonText(
                "Something left behind", "something was put down and stayed there"
            ),
        },
    ),
    "appearance": DetectorEntry(
        sees="what things look like, and who is down",
        extractors=("appearance",),
        reasons={
            "appearance": ReasonText(
                "Something that does not belong",
                "something looked unlike all that is usual there, or was left with no owner",
            ),
            "person_down": ReasonText("Person down", "someone went down and stayed down", rank=3),
        },
    ),
}
"""In order of precedence: where models disagree on a shared setting, the first one's holds."""

ACTIVITY, CLOSED = "activity", "closed"
"""Reasons that follow from the time of day. Each is also the name under which it is scored."""

REASONS: dict[str, ReasonText] = {
    **{reason: text for entry in DETECTORS.values() for reason, text in entry.reasons.items()},
    ACTIVITY: ReasonText("Activity at a quiet hour", "more moved than is usual at this hour"),
    CLOSED: ReasonText(
        "Movement in closed hours", "someone or something moved in closed hours", rank=2
    ),
}

FIRST_DETECTOR = ("crowd",)
"""What runs in a scene whose config names no detectors, and with `--preset paper` alone."""
