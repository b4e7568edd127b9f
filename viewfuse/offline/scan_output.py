"""What `viewfuse scan` prints and writes, as the scores come."""

import csv
import json
from collections.abc import Callable, Sequence
from typing import TextIO

from common.text import clock, counted, duration, listed
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import Event
from fusion_server.domain.frames import SILENCE_S, Cause
from viewfuse.offline.describing import DescribedTake
from viewfuse.offline.outputs import spreadsheet_text
from viewfuse.offline.scanning import clock_text, event_fields, score_take
from viewfuse.offline.takes import Take
from viewfuse.offline.tracks.view import TrackFile


class ScanOutput:
    """The lines, scores and events of a scan. Scores have a column of clock times if `dated`."""

    def __init__(
        self,
        model: Model,
        say: Callable[[str], None],
        scores: TextIO | None,
        events: TextIO | None,
        dated: bool = False,
    ) -> None:
        self._model = model
        self._say = say
        self._dated = dated
        self._events_file = events
        self._rows = csv.writer(scores, lineterminator="\n") if scores else None
        self._views: Sequence[str] = list(model.recipes) if len(model.recipes) > 1 else []
        self._takes = self._events = self._partly_scored = 0
        self._seconds = 0.0
        self._unscored_takes: list[str] = []
        if self._rows:
            per_view = (f"score_{view}" for view in self._views)
            self._rows.writerow(["take", "frame", "time_s", "score", *per_view, *["clock"] * dated])

    def add(self, described: DescribedTake) -> None:
        take, name = described.take, described.take.name
        cell = spreadsheet_text(name)
        highest, events = None, 0
        latest_s = blind_s = 0.0
        for found in score_take(self._model, described):
            if isinstance(found, Event):
                events += 1
                self._say(
                    f"{name}: event from {clock(found.start_s)} to {clock(found.end_s)}"
                    f"{clock_phrase(take, found.start_s)}, "
                    f"peak {found.peak:.2f}: {causes_phrase(found, bool(self._views))}"
                )
                if self._events_file:
                    self._events_file.write(
                        json.dumps(event_fields(name, found, take.clock_at)) + "\n"
                    )
                continue
            blind_s += _blind(found.time_s - latest_s)
            latest_s = found.time_s
            if highest is None or found.score > highest.score:
                highest = found
            if self._rows:
                scores = [found.score, *map(found.view_scores.get, self._views)]
                cells = ["" if score is None else f"{score:.7g}" for score in scores]
                if self._dated:
                    cells.append(clock_text(at) if (at := take.clock_at(found.time_s)) else "")
                self._rows.writerow([cell, found.frame, f"{found.time_s:.6f}", *cells])
        if highest is None:
            self._unscored_takes.append(name)
            why = "It is too short, or has under one frame a second"
            self._say(
                f"{name}: NOT JUDGED. {'No picture is usable' if described.unscored else why}."
            )
        elif not events:
            self._say(
                f"{name}: no event; highest score {highest.score:.2f} at {clock(highest.time_s)}"
                f"{clock_phrase(take, highest.time_s)}"
            )
        for line in described.unscored_lines("was NOT JUDGED"):
            self._say(line)
        self._partly_scored += bool(highest and described.unscored)
        blind_s += _blind(described.take.duration_s - latest_s)
        tracks = all(isinstance(view, TrackFile) for view in described.take.views.values())
        if highest and blind_s:
            lacking = "boxes" if tracks else "usable pictures"
            self._say(f"{name}: {duration(blind_s)} had no {lacking}, and were NOT JUDGED.")
        if highest and not tracks and (still := _motionless(described)):
            where = f" in {listed(still)}" if self._views else ""
            self._say(f"{name}: nothing ever moves{where}. Check for a black or frozen picture.")
        self._takes += 1
        self._events += events
        self._seconds += described.take.duration_s

    def summary(self) -> str:
        events = counted(self._events, "event") if self._events else "No events"
        text = f"{events} in {counted(self._takes, 'take')}, {duration(self._seconds)} in all."
        if self._unscored_takes:
            text += f" {counted(len(self._unscored_takes), 'take')} could not be scored."
        if self._partly_scored:
            text += f" {counted(self._partly_scored, 'take')} could be scored only in part."
        return text


def clock_phrase(take: Take, time_s: float) -> str:
    """Such as ` (2026-03-02 14:00:07)`. It is empty for a take whose start is unknown."""
    return f" ({at:%Y-%m-%d %H:%M:%S})" if (at := take.clock_at(time_s)) else ""


def _blind(gap_s: float) -> float:
    return gap_s if gap_s > SILENCE_S else 0.0


def _motionless(described: DescribedTake) -> list[str]:
    """A freeze too short for the health check scores as calm as an empty room."""
    return [
        view
        for view, descriptors in described.files.items()
        if view not in described.unscored and not any(each.motion.any() for each in descriptors)
    ]


def causes_phrase(event: Event, several_views: bool) -> str:
    """Such as `speed at the top left of north`."""
    return "; ".join(
        f"{cause.reason} {_place(cause)}" + (f" of {cause.view}" if several_views else "")
        for cause in event.causes
    )


def _place(cause: Cause) -> str:
    left, top, right, bottom = cause.region
    if (right - left) * (bottom - top) > 0.6:
        return "across the picture"
    row = ("top", "", "bottom")[min(2, int(1.5 * (top + bottom)))]
    column = ("left", "", "right")[min(2, int(1.5 * (left + right)))]
    return f"at the {f'{row} {column}'.strip() or 'centre'}"
