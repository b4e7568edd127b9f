"""Scoring takes through the same pipeline as the live server, and what `viewfuse scan` writes."""

import csv
import itertools
import json
import math
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, TextIO

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from common.text import clock, counted, duration, listed
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import Event
from fusion_server.domain.frames import SILENCE_S, Cause, highest
from fusion_server.models.model_file import members
from fusion_server.scoring.pipeline import ScoringPipeline
from viewfuse.offline.describing import DescribedTake
from viewfuse.offline.display import PlotMark, PlotTrace, html_table, notebook_html, score_plot
from viewfuse.offline.outputs import spreadsheet_text
from viewfuse.offline.progress import Progress
from viewfuse.offline.segments import JoinedRecording
from viewfuse.offline.takes import Take
from viewfuse.offline.tracks.view import TrackFile
from viewfuse.offline.unscored import UnscoredStretch, unscored_lines

_BATCH_FRAMES = 512


@dataclass(frozen=True, slots=True)
class TakeScore:
    """One frame's score, overall and by view."""

    frame: int
    time_s: float
    score: float
    view_scores: Mapping[str, float]


@dataclass(frozen=True, slots=True, repr=False)
class Scan:
    """One take's scores and events. The arrays have one entry for each frame that was scored."""

    take: str
    frames: NDArray[np.int64]
    """Positions in the first view by name, from 0."""
    times_s: NDArray[np.float64]
    scores: NDArray[np.float64]
    """1.0 is the threshold."""
    view_scores: Mapping[str, NDArray[np.float64]]
    """NaN where the view was missing."""
    events: tuple[Event, ...]
    duration_s: float
    damaged: int
    """How many frames could not be decoded."""
    start: datetime | None = None
    """The scene's local time at the take's time 0, if it is known."""
    clock_times: NDArray[np.datetime64] | None = None
    """The same for each frame that was scored."""
    unscored: Mapping[str, tuple[UnscoredStretch, ...]] = field(default_factory=dict)
    """For each view that has any, the stretches in which it was dark, frozen or moved."""

    def clock_at(self, time_s: float) -> datetime | None:
        """The scene's local time at a time of the take, such as an event's `start_s`."""
        if self.clock_times is None or not len(self.times_s):
            return self.start and self.start + timedelta(seconds=time_s)
        near = min(int(np.searchsorted(self.times_s, time_s)), len(self.times_s) - 1)
        clock: datetime = self.clock_times[near].item()
        return clock + timedelta(seconds=round(time_s - self.times_s[near], 3))

    def __repr__(self) -> str:
        found = f"highest score {self.scores.max():.2f}" if len(self.scores) else "NOT JUDGED"
        partly = ", partly NOT JUDGED" * bool(self.unscored and len(self.scores))
        events = counted(len(self.events), "event")
        return f"<Scan {self.take}, {duration(self.duration_s)}: {events}, {found}{partly}>"

    def _repr_html_(self) -> str | None:
        return ScanList([self])._repr_html_()


class ScanList(list[Scan]):
    """A list of scans, which a notebook shows as one plot and one table of events."""

    def _repr_html_(self) -> str | None:
        traces, notes = [], []
        rows: list[list[str]] = []
        for scan in self:
            marks = []
            for event in scan.events:
                number, at = str(len(rows) + 1), scan.clock_at(event.start_s)
                when = f"{clock(event.start_s)} to {clock(event.end_s)}"
                when += f" ({at:%Y-%m-%d %H:%M:%S})" if at else ""
                causes = causes_phrase(event, len(scan.view_scores) > 1)
                rows.append([number, f"{event.peak:.2f}", scan.take, when, causes])
                marks.append(PlotMark(number, event.peak_s, event.peak))
            unscored = [each for stretches in scan.unscored.values() for each in stretches]
            notes += unscored_lines(scan.take, unscored, "was NOT JUDGED")
            notes += [f"{scan.take}: NOT JUDGED."] * (not len(scan.scores))
            series = scan.times_s, scan.scores, unscored, marks
            traces.append(PlotTrace(scan.take, scan.duration_s, scan.clock_at, *series))
        if not traces:
            return None
        title = f"{counted(len(rows), 'event')} in {listed(scan.take for scan in self)}"
        table = html_table(["#", "peak", "take", "when", "reason"], rows)
        return notebook_html(title, score_plot(traces), table, notes)


def check_views(
    takes: Sequence[Take], trained: Sequence[str], model_name: str, progress: Progress
) -> None:
    """Refuse takes of other views than the model's. A take may lack some, as a scene may."""
    for take in takes:
        if len(trained) == len(take.views) == 1:
            continue
        if not take.views.keys() <= set(trained) and _file_names(take) & set(trained):
            raise InputError(
                f"{model_name} was trained on {listed(trained)}, but the files of take "
                f'"{take.name}" were grouped by camera into {listed(take.views)}.\n'
                "Add --no-join to read each file as a view, as this model expects."
            )
        if len(trained) == 1:
            raise InputError(
                f'{model_name} was trained on one view, but take "{take.name}" has '
                f"{listed(take.views)}.\nChoose one with --views, or train on this take's views. "
                "If they are separate takes, give them one by one."
            )
        if not take.views.keys() <= set(trained):
            remedy = (
                f"Choose the model's with --views {','.join(trained)}"
                if set(trained) <= take.views.keys()
                else "Name each view's file after its camera"
            )
            raise InputError(
                f'{model_name} was trained on views {listed(trained)}, but take "{take.name}" has '
                f"{listed(take.views)}.\n{remedy}, or train on this take's views."
            )
        if absent := [view for view in trained if view not in take.views]:
            progress.note(
                f'take "{take.name}" lacks {listed(absent)}, so it is scored on '
                f"{listed(take.views)} alone."
            )


def _file_names(take: Take) -> set[str]:
    """The view names that a recorder's folder has with `--no-join`, and has not without."""
    joined = (view for view in take.views.values() if isinstance(view, JoinedRecording))
    names = {name for v in joined for s in v.segments for name in (s.path.stem, *s.path.parts[-2:])}
    return names - take.views.keys()


def score_take(model: Model, described: DescribedTake) -> Iterator[TakeScore | Event]:
    """Each frame that was scored, and each event as it ends."""
    take = described.take
    own_name = _own_name(described)

    def named(event: Event) -> Event:
        causes = (replace(c, view=own_name.get(c.view, c.view)) for c in event.causes)
        return replace(event, causes=tuple(causes))

    lead = next(iter(own_name or take.views))
    pipeline = ScoringPipeline(members(model))
    frames = described.only(model.recipes).frames()
    previous = -1
    while batch := list(itertools.islice(frames, _BATCH_FRAMES)):
        for step in pipeline.add(batch):
            yield from (named(event) for event in step.events if event.closed)
            if not step.frame_scores:
                continue
            frame_score = highest(step.frame_scores)
            shown, time_s = step.frame.views.get(lead), step.frame.time_s
            frame = shown.frame if shown and shown.time_s == time_s else take.frame_at(time_s)
            # Faster views make several fused frames of one of the first view's.
            if frame > previous:
                yield TakeScore(frame, time_s, frame_score.score, frame_score.view_scores)
                previous = frame
    yield from map(named, pipeline.finish())


def scan_take(model: Model, described: DescribedTake) -> Scan:
    frames, times_s, scores = array("q"), array("d"), array("d")
    by_view = {view: array("d") for view in model.recipes}
    events = []
    for found in score_take(model, described):
        if isinstance(found, Event):
            events.append(found)
            continue
        frames.append(found.frame)
        times_s.append(found.time_s)
        scores.append(found.score)
        for view, column in by_view.items():
            column.append(found.view_scores.get(view, math.nan))
    take = described.take
    clocks = None if take.start_s is None else np.fromiter(map(take.clock_at, times_s), "M8[ms]")
    return Scan(
        take=take.name,
        frames=np.array(frames, np.int64),
        times_s=np.array(times_s, np.float64),
        scores=np.array(scores, np.float64),
        view_scores={_own_name(described).get(v, v): np.array(c) for v, c in by_view.items()},
        events=tuple(events),
        duration_s=take.duration_s,
        damaged=described.damaged,
        start=take.clock_at(0),
        clock_times=clocks,
        unscored=described.unscored,
    )


def _own_name(described: DescribedTake) -> dict[str, str]:
    """In results, a lone view goes by the take's name for it, not by the model's."""
    views = described.take.views
    return dict(zip(described.files, views, strict=False)) if len(views) == 1 else {}


def clock_text(clock: datetime) -> str:
    return clock.isoformat(timespec="milliseconds")


def event_fields(
    take: str, event: Event, clock_at: Callable[[float], datetime | None] = lambda _: None
) -> dict[str, Any]:
    """An event as JSON values, with its clock times if they are known."""
    times_s = {"start": event.start_s, "raised": event.raised_s, "end": event.end_s}
    clocks = {f"{n}_time": clock_text(at) for n, s in times_s.items() if (at := clock_at(s))}
    return {
        "take": take,
        "start_s": round(event.start_s, 6),
        "raised_s": round(event.raised_s, 6),
        "end_s": round(event.end_s, 6),
        "peak": round(float(event.peak), 6),
        "views": list(event.views),
        "peak_s": round(event.peak_s, 6),
        "detectors": list(event.detectors),
        "causes": [cause_fields(cause) for cause in event.causes],
        **clocks,
    }


def cause_fields(cause: Cause) -> dict[str, Any]:
    region = [round(float(edge), 3) for edge in cause.region]
    return {"view": cause.view, "reason": cause.reason, "region": region}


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
        self._takes = self._events = self._unscored_takes = self._partly_scored = 0
        self._seconds = 0.0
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
            self._unscored_takes += 1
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
        blind_s += _blind(take.duration_s - latest_s)
        tracks = all(isinstance(view, TrackFile) for view in described.take.views.values())
        if highest and blind_s:
            lacking = "boxes" if tracks else "usable pictures"
            self._say(f"{name}: {duration(blind_s)} had no {lacking}, and were NOT JUDGED.")
        if highest and not tracks and (still := _motionless(described)):
            where = f" in {listed(still)}" if self._views else ""
            self._say(f"{name}: nothing ever moves{where}. Check for a black or frozen picture.")
        self._takes += 1
        self._events += events
        self._seconds += take.duration_s

    def summary(self) -> str:
        events = counted(self._events, "event") if self._events else "No events"
        text = f"{events} in {counted(self._takes, 'take')}, {duration(self._seconds)} in all."
        if self._unscored_takes:
            text += f" {counted(self._unscored_takes, 'take')} could not be scored."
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
        f"{cause.reason} {place_phrase(cause)}" + (f" of {cause.view}" if several_views else "")
        for cause in event.causes
    )


def place_phrase(cause: Cause) -> str:
    left, top, right, bottom = cause.region
    if (right - left) * (bottom - top) > 0.6:
        return "across the picture"
    row = ("top", "", "bottom")[min(2, int(1.5 * (top + bottom)))]
    column = ("left", "", "right")[min(2, int(1.5 * (left + right)))]
    return f"at the {f'{row} {column}'.strip() or 'centre'}"
