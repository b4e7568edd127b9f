"""Checks the bolts that the cameras showed against the notices that the webhook received."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Notice = Mapping[str, Any]
Outcome = Literal["live", "late", "gap", "breach"]

EARLY_S, LATE_S = 2.0, 5.0
"""People speed up before a bolt and slow down after it, and a delayed camera shows it later."""
UNTOLD_S = 3.0
"""A bolt is inside a gap if at most this much of it is outside."""


@dataclass(frozen=True)
class Bolt:
    scene: str
    cameras: tuple[str, ...]
    start_s: float
    end_s: float

    def explains(self, notice: Notice) -> bool:
        return (
            notice["scene"] == self.scene
            and self.start_s - EARLY_S <= notice["event"]["raised_s"] <= self.end_s + LATE_S
        )


def outcome(bolt: Bolt, notices: Sequence[Notice]) -> Outcome:
    """`notices` are in the order of their arrival."""
    events = [notice["event"] for notice in _raised(notices) if bolt.explains(notice)]
    if events:
        return "late" if all(event["found_late"] for event in events) else "live"
    return "gap" if is_in_told_gap(bolt, notices) else "breach"


def is_in_told_gap(bolt: Bolt, notices: Sequence[Notice]) -> bool:
    """Every camera sees the bolt, so a gap of some of them excuses nothing."""
    return all(
        _outside_s(bolt, _told_gaps(notices, bolt.scene, camera)) <= UNTOLD_S
        for camera in bolt.cameras
    )


def false_events(bolts: Sequence[Bolt], notices: Sequence[Notice]) -> list[Notice]:
    return [notice for notice in _raised(notices) if not any(b.explains(notice) for b in bolts)]


def _raised(notices: Iterable[Notice]) -> Iterable[Notice]:
    """A notice may be delivered twice."""
    return {each["id"]: each for each in notices if each["type"] == "event.raised"}.values()


def _told_gaps(notices: Iterable[Notice], scene: str, camera: str) -> list[tuple[float, float]]:
    """A gap that was told without an end lasts until a later notice gives one."""
    spans, open_s = [], math.inf
    for notice in {each["id"]: each for each in notices}.values():
        gap = notice.get("gap")
        if gap and notice["scene"] == scene and camera in gap["cameras"]:
            open_s = min(open_s, gap["start_s"])
            if gap["end_s"] is not None:
                spans.append((open_s, gap["end_s"]))
                open_s = math.inf
    return [*spans, (open_s, math.inf)]


def _outside_s(bolt: Bolt, spans: Iterable[tuple[float, float]]) -> float:
    outside_s, reached_s = 0.0, bolt.start_s
    for start_s, end_s in sorted(spans):
        outside_s += max(min(start_s, bolt.end_s) - reached_s, 0.0)
        reached_s = max(reached_s, end_s)
    return outside_s + max(bolt.end_s - reached_s, 0.0)
