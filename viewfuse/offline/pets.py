"""Finds the sequences of the PETS 2009 benchmark, wherever its archives were unpacked."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from common.errors import InputError

FPS = 7

# A time can occur in several sets. These are the ones that the multikernel paper used.
_PAPER_SETS = {
    "14-55": "s0/city_center",
    "14-17": "s1/l3",
    "14-31": "s1/l2",
    "14-16": "s3/high_level",
}
_MAX_DEPTH = 10
_MAX_FOLDERS = 50_000

_TIME = re.compile(r"time_(\d\d-\d\d)", re.IGNORECASE)
_VIEW = re.compile(r"view_0*(\d+)", re.IGNORECASE)
_SET = re.compile(r"s\d", re.IGNORECASE)
_FRAME = re.compile(r"[^.].*\.(jpe?g|png|tiff?)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class PetsView:
    """One view's frame folder in a PETS sequence."""

    folder: Path
    frame_count: int


@dataclass(frozen=True, slots=True)
class PetsSequence:
    """One PETS 2009 sequence, with the views that were found."""

    subset: str
    """Such as `S2/L2`. Empty if the folders above the sequence do not say."""
    time: str
    """Such as `14-55`."""
    views: Mapping[int, PetsView]
    """By number, from 1."""

    @property
    def name(self) -> str:
        return f"{self.subset}/Time_{self.time}".lstrip("/")

    @property
    def frame_count(self) -> int:
        """Of the longest view."""
        return max(view.frame_count for view in self.views.values())


def view_name(number: int) -> str:
    return f"View_{number:03}"


def find_sequences(folder: Path) -> list[PetsSequence]:
    """Every sequence at or below `folder`, by name. Archives of one sequence's views are joined."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name one above the unpacked PETS archives.")
    found: dict[tuple[str, str], dict[int, PetsView]] = {}
    for place, files in _folders(folder.resolve()):
        # The background set has Time inside View; all others have View inside Time.
        names = sorted((place.parent.name, place.name), key=str.lower)
        time, view = _TIME.fullmatch(names[0]), _VIEW.fullmatch(names[1])
        count = sum(1 for name in files if _FRAME.fullmatch(name))
        if time and view and count:
            views = found.setdefault((_subset(place.parent.parent), time[1]), {})
            number = int(view[1])
            if number not in views or views[number].frame_count < count:
                views[number] = PetsView(place, count)
    return [PetsSequence(*key, dict(sorted(found[key].items()))) for key in sorted(found)]


def choose(sequences: Iterable[PetsSequence], wanted: str) -> PetsSequence | None:
    """The sequence that `14-55`, `Time_14-55` or `S2/L2/Time_14-55` means, if it is there.

    Of several with that time, the paper's comes first, and then the longest.
    """
    subset, _, time = wanted.lower().replace("\\", "/").strip("/ ").rpartition("/")
    time = time.removeprefix("time_")
    return max(
        (
            sequence
            for sequence in sequences
            if sequence.time == time and f"/{subset}/" in f"//{sequence.subset.lower()}/"
        ),
        key=lambda each: (each.subset.lower() == _PAPER_SETS.get(time), each.frame_count),
        default=None,
    )


def _subset(above: Path) -> str:
    parts = above.parts[-2:]
    starts = [index for index, part in enumerate(parts) if _SET.fullmatch(part)]
    return "/".join(parts[starts[-1] :]) if starts else ""


def _folders(top: Path) -> Iterable[tuple[Path, list[str]]]:
    """Links are followed, since large data sets are often linked in; each folder comes once."""
    seen = set()
    for name, children, files in os.walk(top, followlinks=True):
        place = Path(name)
        real = place.resolve()
        if real in seen or len(place.parts) - len(top.parts) > _MAX_DEPTH:
            children.clear()
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise InputError(
                f"{top} holds more than {_MAX_FOLDERS:,} folders. "
                "Name one nearer to the unpacked PETS archives."
            )
        children[:] = sorted(child for child in children if not child.startswith((".", "__MACOSX")))
        yield place, files
