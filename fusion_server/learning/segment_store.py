"""A scene's rolling record on the disk: segment files, their catalogue, and thinning.

The catalogue is a checkpoint. Files that are newer than it are taken in when the record is opened,
and entries whose files are gone are dropped, so the process may die at any moment.
"""

import bisect
import contextlib
import errno
import itertools
import logging
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from common.errors import StorageError
from common.features.masking import masks_beyond, without_masks
from common.features.recipe import Recipe
from common.runtime.files import replace_text
from common.settings import DetectorName
from fusion_server.learning.event_spans import (
    CONTEXT_S,
    DAY_S,
    LONGEST_LEAD_S,
    EventSpan,
    Span,
    Spans,
)
from fusion_server.learning.ordinary import CrowdTrial
from fusion_server.learning.regression import by_priority
from fusion_server.learning.schedule import LastTraining
from fusion_server.learning.segment import (
    SUFFIX,
    PendingSegment,
    Segment,
    SegmentHeader,
    SegmentReader,
    UnreadableSegmentError,
    read_header,
    rename_in_segment,
    renamed_segment,
    segment_path,
    setup_of,
    write_segment,
)
from fusion_server.models.recipes import unchanged_views
from fusion_server.models.store import read_versioned, renamed

MAX_SEGMENTS = 600
"""Five hours. It bounds the time that training takes, however small the segments are."""

Kind = Literal["marked", "event", "notable", "moving", "still"]

SHARES: dict[Kind, float] = {
    "marked": 0.15,
    "event": 0.2,
    "notable": 0.3,
    "moving": 0.3,
    "still": 0.05,
}

REGRESSION_SHARE = 0.25
"""The most that the regression set takes. The kinds share the rest."""

_PERIOD_S = 6 * 3600.0
_MOVING_S = 1.0


@dataclass(frozen=True, slots=True)
class Quota:
    """The limits of a record, in bytes, seconds of footage and segments."""

    size_bytes: float
    memory_s: float
    segments: int = MAX_SEGMENTS

    def used_by(self, segments: Iterable[Segment]) -> float:
        least_bytes = self.size_bytes / self.segments
        return sum(max(s.size_bytes, least_bytes) for s in segments) / self.size_bytes


def thin(
    segments: Sequence[Segment],
    quota: Quota,
    marked: Spans,
    changed_at: int = 0,
    protected: Collection[int] = (),
) -> list[Segment]:
    """The segments to keep, in their order.

    Each kind has a share of the quota, and may borrow what the others do not use. The kind that is
    furthest over its share loses one, whose seconds pass to a neighbour of the same kind. So the
    weights always add up to the footage that was recorded.

    `marked` covers the marked events, which never grow too old. From segment number `changed_at`
    on, some view is new: those are sampled apart, or the old record would crowd them out. The
    segments with `protected` numbers always stay.
    """
    kept = _forget_oldest(segments, quota.memory_s, marked, protected)
    while quota.used_by(kept) > 1 + 1e-9:
        kinds = _by_kind([s for s in kept if s.number not in protected], quota, marked)
        fullest = max(kinds, key=lambda kind: quota.used_by(kinds[kind]) / SHARES[kind])
        if fullest in ("marked", "event"):
            dropped, neighbour = _most_crowded(kinds[fullest], kept[-1].number)
        else:
            dropped, neighbour = _lightest_pair(kinds[fullest], changed_at)
        kept = [
            replace(s, stands_for_s=s.stands_for_s + dropped.stands_for_s) if s is neighbour else s
            for s in kept
            if s is not dropped
        ]
    return kept


def regression_segments(
    events: Iterable[EventSpan], segments: Sequence[Segment], quota: Quota
) -> set[int]:
    """The numbers of the segments that hold these events, in their order while there is room.

    Of a long event, its start and its highest score are kept.
    """
    eventful = sorted((s for s in segments if s.eventful), key=lambda s: s.end_s)
    ends_s = [segment.end_s for segment in eventful]
    chosen: set[int] = set()
    room = REGRESSION_SHARE
    for event in events:
        later = eventful[bisect.bisect_left(ends_s, event.start_s - LONGEST_LEAD_S) :]
        own = list(itertools.takewhile(partial(_starts_by, event.end_s), later))
        wanted = {*own[:3], *sorted(own, key=lambda s: s.peak)[-1:]}
        needed = quota.used_by(s for s in wanted if s.number not in chosen)
        if needed <= room:
            chosen.update(segment.number for segment in wanted)
            room -= needed
    return chosen


def _starts_by(time_s: float, segment: Segment) -> bool:
    return segment.start_s <= time_s


def _is_marked(segment: Segment, marked: Spans) -> bool:
    return segment.eventful and marked.touches(segment.start_s, segment.end_s)


def _forget_oldest(
    segments: Sequence[Segment], memory_s: float, marked: Spans, protected: Collection[int]
) -> list[Segment]:
    """Age is counted in footage, so neither a wrong clock nor a month switched off erases any."""
    kept, age_s = [], 0.0
    for segment in reversed(segments):
        if age_s < memory_s or segment.number in protected or _is_marked(segment, marked):
            kept.append(segment)
        age_s += segment.stands_for_s
    return kept[::-1]


def _by_kind(segments: Sequence[Segment], quota: Quota, marked: Spans) -> dict[Kind, list[Segment]]:
    moving = [s for s in segments if not s.eventful and s.moving_s >= _MOVING_S]
    notable = _notable(moving, quota)
    kinds: dict[Kind, list[Segment]] = defaultdict(list)
    for segment in segments:
        if segment.eventful:
            kinds["marked" if _is_marked(segment, marked) else "event"].append(segment)
        elif segment.number not in notable:
            kinds["moving" if segment.moving_s >= _MOVING_S else "still"].append(segment)
    return kinds


def _notable(segments: Sequence[Segment], quota: Quota) -> set[int]:
    """The highest-scoring and the busiest segments of each quarter of each day.

    They are ranked within their period, as scores of different models cannot be compared, and so
    that the nights keep their few walkers.
    """
    periods = defaultdict(list)
    for segment in segments:
        periods[segment.start_s // _PERIOD_S].append(segment)
    ranks: dict[int, float] = {}
    for period in periods.values():
        for place, segment in enumerate(sorted(period, key=lambda s: (-s.peak, -s.activity))):
            ranks[segment.number] = place
        for place, segment in enumerate(sorted(period, key=lambda s: -s.activity)):
            ranks[segment.number] = min(ranks[segment.number], 3 * place + 0.5)
    notable: set[int] = set()
    left_bytes = SHARES["notable"] * quota.size_bytes
    for segment in sorted(segments, key=lambda s: (ranks[s.number], -s.number)):
        left_bytes -= max(segment.size_bytes, quota.size_bytes / quota.segments)
        if left_bytes < 0:
            break
        notable.add(segment.number)
    return notable


def _lightest_pair(segments: Sequence[Segment], changed_at: int) -> tuple[Segment, Segment | None]:
    """Merging the neighbours that stand for least leaves a sample that is even over the week.

    The heavier or earlier one stays, whatever it shows. So the sample is fair, and most new
    segments are dropped before they are written.
    """
    pairs = []
    for _, members in itertools.groupby(segments, lambda s: s.number >= changed_at):
        group = list(members)
        total_s = sum(s.stands_for_s for s in group)
        pairs += [
            ((a.stands_for_s + b.stands_for_s) / total_s, a, b)
            for a, b in itertools.pairwise(group)
        ]
    if not pairs:
        return segments[0], None
    _, earlier, later = min(pairs, key=lambda pair: pair[0])
    if max(earlier.seconds, later.seconds) > 2 * min(earlier.seconds, later.seconds):
        # A short segment from a restart is a poor sample of an hour.
        later_stays = later.seconds > earlier.seconds
    else:
        later_stays = later.stands_for_s > 1.5 * earlier.stands_for_s
    return (earlier, later) if later_stays else (later, earlier)


def _most_crowded(segments: Sequence[Segment], newest: int) -> tuple[Segment, Segment | None]:
    """Thin a burst of events before a lone one, and an old burst before today's.

    A lone event has three segments at most, so any five in a row reach beyond it.
    """
    if len(segments) < 5:
        return segments[0], None

    def sparseness(index: int) -> float:
        span = segments[index + 2].number - segments[index - 2].number
        age = newest - segments[index].number
        # A burst that is thin already is known by how much each of its segments stands for.
        return span / age * span / segments[index].stands_for_s

    index = min(range(2, len(segments) - 2), key=sparseness)
    dropped = segments[index]
    neighbours = segments[index - 1], segments[index + 1]
    return dropped, min(neighbours, key=lambda s: abs(s.number - dropped.number))


log = logging.getLogger(__name__)

MAX_MARKS = 200
_MAX_RECENT_EVENTS = 2000
_CHECKPOINT_S = 300.0
_RESERVE_BYTES = 500e6
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class _Catalogue(BaseModel):
    version: Literal[1] = 1
    next_number: int = 1
    changed_at: int = 0
    recorded_s: float = 0.0
    setups: dict[str, dict[str, Recipe]] = {}
    segments: list[Segment] = []
    episodes: list[EventSpan] = []
    lessons: dict[DetectorName, LastTraining] = {}
    learned: list[Span] = []
    brief: list[Span] = []
    trial: CrowdTrial | None = None


class SegmentStore:
    """A scene's record on the disk. A failed write loses one segment, and sets `fault`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fault = ""
        self._path = folder / "catalogue.json"
        self._catalogue = read_versioned(self._path, _Catalogue) or _Catalogue()
        self._events = {event.key: event for event in self._catalogue.episodes}
        self._files = {int(p.stem) for p in folder.glob(f"*{SUFFIX}") if p.stem.isdecimal()}
        self._pinned: Collection[int] = ()
        self._low_disk_bytes: float | None = None
        self._saved_at_s = self.recorded_s
        self._catalogue.segments = [s for s in self.segments if s.number in self._files]
        for number in sorted(n for n in self._files if n >= self._catalogue.next_number):
            with contextlib.suppress(UnreadableSegmentError):
                header = read_header(segment_path(folder, number))
                self._catalogue.next_number = number
                self._catalogue.segments.append(self._enter(header))

    @property
    def segments(self) -> list[Segment]:
        return self._catalogue.segments

    @property
    def events(self) -> Collection[EventSpan]:
        return self._events.values()

    @property
    def last_trainings(self) -> dict[DetectorName, LastTraining]:
        """The schedule's memory, which is measured by `recorded_s` and so is saved with it."""
        return self._catalogue.lessons

    @property
    def learned(self) -> Sequence[Span]:
        """The chunks of unmarked events that a live model took for ordinary life."""
        return self._catalogue.learned

    @property
    def brief(self) -> Sequence[Span]:
        """The crowds that were learned on trial and did not last."""
        return self._catalogue.brief

    def note_learned(self, spans: Iterable[Span], trial: CrowdTrial | None) -> None:
        self._catalogue.learned = sorted({*self.learned, *spans})
        self._catalogue.trial = self._catalogue.trial or trial

    def follow_trial(self, segment: Segment, normal_after_s: float) -> None:
        """Take note of whether the crowd that is on trial goes on."""
        catalogue = self._catalogue
        if not catalogue.trial or segment.end_s <= catalogue.trial.end_s:
            return
        trial = catalogue.trial.after(segment)
        lasted = trial.has_lasted(normal_after_s)
        catalogue.trial = trial if lasted is None else None
        if lasted is False:
            catalogue.brief.append((trial.start_s, trial.end_s))
            catalogue.learned = [span for span in self.learned if span[0] < trial.start_s]

    @property
    def recorded_s(self) -> float:
        """All the footage that has ever come: the clock of the schedule."""
        return self._catalogue.recorded_s

    @property
    def since_change_s(self) -> float:
        """The footage since a view was last added or changed."""
        return sum(s.stands_for_s for s in self.segments if s.number >= self._catalogue.changed_at)

    @property
    def size_bytes(self) -> int:
        return sum(segment.size_bytes for segment in self.segments)

    def add(self, footage: PendingSegment, quota: Quota) -> None:
        segment = self._enter(footage.header)
        marked = Spans(event.span(CONTEXT_S) for event in self.events if event.mark)
        try:
            quota = self._fit_to_disk(quota)
            segments = [*self.segments, segment]
            protected = self._regression_segments(segments, quota)
            kept = thin(segments, quota, marked, self._catalogue.changed_at, protected)
            stays = bool(kept) and kept[-1].number == segment.number
            # After a fault, even one that is dropped is written, to see whether the fault is over.
            if stays or self.fault:
                self._files.add(segment.number)
                entered = kept[-1] if stays else segment
                header = footage.header.model_copy(update={"segment": entered})
                write_segment(
                    segment_path(self.folder, segment.number), PendingSegment(header, footage.rows)
                )
                self.fault = ""
            self._catalogue.segments = kept
        except OSError as error:
            self._set_fault(error)
        self._delete_unused()
        if self.recorded_s - self._saved_at_s >= _CHECKPOINT_S:
            self.save()

    def erase(self, start_s: float, end_s: float) -> None:
        """Delete an event, and each segment with footage of it. Raises StorageError.

        A training that is reading one of the files keeps it until it ends.
        """
        erased = Spans([(start_s - CONTEXT_S, end_s + CONTEXT_S)])
        gone = {s.number for s in self.segments if erased.touches(s.start_s, s.end_s)}
        self._catalogue.segments = [s for s in self.segments if s.number not in gone]
        self._events.pop(EventSpan(start_s, end_s).key, None)
        self._delete_unused()
        self.save()
        if gone.intersection(self._files).difference(self._pinned):
            raise StorageError(f"Cannot delete from {self.folder}. Check the disk and its owner.")

    def note(self, events: Iterable[EventSpan], *, with_marks: bool = False) -> None:
        """Take in events, or updates of them. Marks are left as they are unless `with_marks`."""
        for event in events:
            known = self._events.get(event.key, event)
            latest = event if event.end_s >= known.end_s else known
            marked = event if with_marks else known
            self._events[event.key] = replace(latest, mark=marked.mark, event_id=marked.event_id)

    def reader(self, detector: DetectorName, recipes: Mapping[str, Recipe]) -> SegmentReader:
        """All the footage that is still good for a detector under these recipes."""
        views = {
            setup: unchanged_views(detector, recipes, recorded)
            for setup, recorded in self._catalogue.setups.items()
        }
        added_masks = {
            setup: {view: masks_beyond(recipes[view], recorded[view]) for view in views[setup]}
            for setup, recorded in self._catalogue.setups.items()
        }
        segments = tuple(s for s in self.segments if views[s.setup])
        return SegmentReader(self.folder, segments, views, added_masks)

    def pin(self, segments: Iterable[Segment]) -> None:
        """Leave these files in place, even if they are thinned out, until the next call."""
        self._pinned = {segment.number for segment in segments}
        self._delete_unused()

    def rename_view(self, view: str, name: str) -> None:
        """Give a view another name in all the footage. No server may be running."""
        catalogue = self._catalogue
        if not any(view in recipes for recipes in catalogue.setups.values()):
            return
        for segment in self.segments:
            with contextlib.suppress(UnreadableSegmentError):
                rename_in_segment(segment_path(self.folder, segment.number), view, name)
        setups = {old: renamed(recipes, view, name) for old, recipes in catalogue.setups.items()}
        catalogue.segments = [
            renamed_segment(s, setups[s.setup], view, name) for s in self.segments
        ]
        catalogue.setups = {setup_of(recipes): recipes for recipes in setups.values()}
        catalogue.episodes = list(self.events)
        if self.segments:
            replace_text(self._path, catalogue.model_dump_json())

    def save(self) -> None:
        catalogue = self._catalogue
        self._forget_events()
        catalogue.episodes = list(self.events)
        catalogue.setups = {s.setup: catalogue.setups[s.setup] for s in self.segments}
        self._saved_at_s = self.recorded_s
        try:
            replace_text(self._path, catalogue.model_dump_json())
        except OSError as error:
            self._set_fault(error)

    def _regression_segments(self, segments: Sequence[Segment], quota: Quota) -> set[int]:
        """Footage of which every camera has been turned since is of no more use."""
        setups = self._catalogue.setups
        aims = {(view, recipe.aim) for view, recipe in setups[segments[-1].setup].items()}
        usable = {
            setup
            for setup, recipes in setups.items()
            if any((view, recipe.aim) in aims for view, recipe in recipes.items())
        }
        events = by_priority(self.events, Spans(self.learned))
        return regression_segments(events, [s for s in segments if s.setup in usable], quota)

    def _enter(self, header: SegmentHeader) -> Segment:
        catalogue = self._catalogue
        segment = replace(header.segment, number=catalogue.next_number)
        catalogue.setups.setdefault(segment.setup, header.recipes)
        if self._shows_a_new_view(segment):
            catalogue.changed_at = segment.number
        catalogue.next_number += 1
        catalogue.recorded_s += segment.seconds
        self.note(header.episodes)
        return segment

    def _shows_a_new_view(self, segment: Segment) -> bool:
        def shown(segments: Iterable[Segment]) -> set[tuple[str, Recipe]]:
            return {
                (view, without_masks(recipe))
                for setup, missing in {(s.setup, s.missing) for s in segments}
                for view, recipe in self._catalogue.setups[setup].items()
                if view not in missing
            }

        return not shown([segment]) <= shown(self.segments)

    def _fit_to_disk(self, quota: Quota) -> Quota:
        """On a disk that is nearly full the record stops growing: events need the space more."""
        self.folder.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self.folder)
        if disk.free >= min(_RESERVE_BYTES, disk.total / 20):
            self._low_disk_bytes = None
            return quota
        # Taken once: a limit that followed the record's size would fall with each thinning.
        if self._low_disk_bytes is None:
            self._low_disk_bytes = max(self.size_bytes, quota.size_bytes / 10)
        return replace(quota, size_bytes=min(self._low_disk_bytes, quota.size_bytes))

    def _delete_unused(self) -> None:
        for number in self._files.difference((s.number for s in self.segments), self._pinned):
            with contextlib.suppress(OSError):
                segment_path(self.folder, number).unlink(missing_ok=True)
                self._files.remove(number)

    def _forget_events(self) -> None:
        """Keep those with footage, the last day's for the budget, and the latest marks."""
        ordered = sorted(self.events, key=lambda event: event.start_s)
        if not ordered:
            return
        recorded = Spans((s.start_s, s.end_s) for s in self.segments)
        recent = [e for e in ordered if e.end_s > ordered[-1].start_s - DAY_S]
        wanted = {*recent[-_MAX_RECENT_EVENTS:], *[e for e in ordered if e.mark][-MAX_MARKS:]}
        self._events = {
            e.key: e for e in ordered if e in wanted or recorded.touches(*e.span(CONTEXT_S))
        }
        known = Spans(event.span() for event in self.events)
        self._catalogue.learned = [span for span in self.learned if known.touches(*span)]

    def _set_fault(self, error: OSError) -> None:
        remedy = "Make room in" if error.errno in _NO_ROOM else "Check the disk and the owner of"
        fault = f"The record cannot be written: {error.strerror}. {remedy} {self.folder}."
        if fault != self.fault:
            log.error("%s", fault)
        self.fault = fault
