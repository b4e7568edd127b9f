"""Where pictures and clips are stored: `evidence/DAY/EVENT/VIEW.jpg` and `VIEW.mp4`."""

import contextlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fusion_server.store.records import Evidence

_SUFFIXES = {"picture": ".jpg", "clip": ".mp4"}


@dataclass(frozen=True, slots=True)
class Received:
    """A picture or clip that arrived whole. `start_s` is the capture time of its first frame."""

    pieces: Sequence[bytes]
    start_s: float

    @property
    def size(self) -> int:
        return sum(map(len, self.pieces))


@dataclass(frozen=True, slots=True)
class Failed:
    """A picture or clip that could not be fetched or saved."""

    reason: str
    answered: bool
    """The edge did answer, so asking again will probably give the same."""


Done = Callable[[Received | Failed], None]


def file_name(evidence: Evidence) -> str:
    return evidence.view + _SUFFIXES[evidence.kind]


class EvidenceFiles:
    """The folder of one server's pictures and clips."""

    def __init__(self, server_state: Path) -> None:
        self.folder = server_state / "evidence"

    def path(self, event: str, evidence: Evidence) -> Path:
        return self.folder_of(event) / file_name(evidence)

    def events_before(self, day: str) -> list[str]:
        """The events with a folder from before a day, which is written as in an event's id."""
        days = (folder for folder in self.folder.glob("[0-9]" * 8) if folder.name < day)
        return [event.name for folder in days for event in folder.glob(f"{folder.name}-*")]

    def remove(self, event: str) -> None:
        folder = self.folder_of(event)
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(folder)
        with contextlib.suppress(OSError):
            folder.parent.rmdir()

    def folder_of(self, event: str) -> Path:
        return self.folder / event.partition("-")[0] / event
