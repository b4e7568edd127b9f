"""Training a model from a record in a child process, and checking it on the recorded events.

The job is one line of JSON on the child's standard input, and the result is its standard output.
"""

import contextlib
import logging
import os
import signal
import statistics
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.recipe import Recipe
from common.runtime.process import start_child
from common.runtime.worker import Worker
from common.settings import DetectorName
from common.text import counted
from fusion_server.detectors.interfaces import MIN_TRAINING_S, Model, TooLittleFootageError
from fusion_server.detectors.training import train_model
from fusion_server.domain.events import RIGHTLY_RAISED
from fusion_server.learning.event_spans import (
    MARGIN_S,
    OCCASIONS,
    EventSpan,
    Span,
    Spans,
    spans_of,
)
from fusion_server.learning.ordinary import (
    EARLY_S,
    CrowdTrial,
    busier_from,
    first_crowd,
    sustained,
    tail_of_a_crowd,
)
from fusion_server.learning.regression import Losses, RegressionSet
from fusion_server.learning.replay import ScoredSpan
from fusion_server.learning.segment import Segment, SegmentReader
from fusion_server.models.model_file import load_model, save_model

BUDGET_SHARE = 0.5
"""The budget is a ceiling. A threshold that aimed at all of it would overspend every other week."""
_OBJECTION = 1.3
_INSTANT_S = 0.001


@dataclass(frozen=True, slots=True)
class TrainingJob:
    """The input of one training."""

    detector: DetectorName
    recipes: dict[str, Recipe]
    """Of the views to learn."""
    settings: TrainingSettings
    reader: SegmentReader
    events: tuple[EventSpan, ...]
    normal_after_s: float
    may_learn_events: bool
    """Whether unmarked events may be found to be ordinary life."""
    learned: tuple[Span, ...]
    """The chunks of events that earlier models took for ordinary life."""
    brief: tuple[Span, ...]
    """Crowds that were learned on trial and did not last. They are left out."""
    is_young: bool
    """The live model was trained before the scene had recorded a whole day."""
    only_for_events_after_s: float | None
    """If set, a model is wanted only if it learns an event that is later than this."""
    live_path: Path | None
    live_reader: SegmentReader
    """The footage of the views that the live model can score."""
    live_until_s: float
    """The last instant that the live model learned from."""
    out_path: Path
    keeps_shape: bool = False
    """`Recipe.keeps_shape`, which recipes lose on their way to the training process."""


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """The result of one training."""

    trained: bool = False
    """The model is at `TrainingJob.out_path`."""
    notes: tuple[str, ...] = ()
    losses: Losses = field(default_factory=Losses)
    learned: tuple[Span, ...] = ()
    """The chunks of events that it is the first to take for ordinary life."""
    trial: CrowdTrial | None = None
    error: str = ""
    too_little: bool = False
    """The error is a lack of footage, which more recording may fix."""


def run_job(job: TrainingJob) -> TrainingResult:
    try:
        return _train_and_check(job)
    except TooLittleFootageError:
        error = "The record holds too little movement outside events to learn from."
        return TrainingResult(error=error, too_little=True)
    except InputError as error:
        return TrainingResult(error=str(error))
    except OSError as error:
        return TrainingResult(error=f"The model cannot be stored: {error.strerror}.")


def _train_and_check(job: TrainingJob) -> TrainingResult:
    if not job.recipes:
        raise TooLittleFootageError("no view has footage")
    seen = [s for s in job.live_reader.between(0.0, job.live_until_s).segments if not s.eventful]
    busy = busier_from(seen)
    found = RegressionSet(
        _load(job.live_path),
        job.live_reader,
        job.events,
        near_s=job.normal_after_s,
        is_young=job.is_young,
        busy=busy,
    )
    chunks = found.unmarked_chunks() if job.may_learn_events else []
    lasting, early = _ordinary_chunks(job, found, chunks, seen, busy)
    new = [*lasting, *early]
    # Asking the live model first spares most of these jobs their training.
    due = new
    if (after_s := job.only_for_events_after_s) is not None and not _ends_after(new, after_s):
        due = [chunk for chunk in chunks if found.is_tail(chunk)]
        if len(due) < OCCASIONS or not _ends_after(due, after_s):
            return TrainingResult()

    learned = {chunk.span for chunk in new} | _learned_before(job, found)
    model = _train(job, learned)
    # With too little of a new crowd, a model may raise more on it than the live one does.
    if after_s is not None and not found.is_calmed_by(model, job.reader, due):
        return TrainingResult()
    taught = [chunk for chunk in found.unmarked_chunks() if chunk.span in learned]
    losses = found.losses(model, job.reader, taught)
    save_model(model, job.out_path)
    notes = _notes(job, learned, losses)
    trial = _trial_of(early, busy)
    return TrainingResult(True, notes, losses, tuple(c.span for c in new), trial)


def _ordinary_chunks(
    job: TrainingJob,
    found: RegressionSet,
    chunks: Sequence[ScoredSpan],
    seen: Sequence[Segment],
    busy: float,
) -> tuple[list[ScoredSpan], list[ScoredSpan]]:
    """Those that have lasted, and those that are learned early, on trial."""
    brief = Spans(job.brief)
    chunks = [chunk for chunk in chunks if not brief.touches(*chunk.span)]
    lasting = sustained(chunks, job.normal_after_s, busy)
    lasting += [c for c in _tail_of_a_crowd(job, found, chunks, seen) if c not in lasting]
    early = first_crowd(chunks, busy) if job.is_young else []
    # Only a crowd that is still there can be watched to see whether it lasts.
    since_s = job.reader.segments[-1].end_s - job.normal_after_s
    return lasting, [c for c in early if c not in lasting and c.span[1] >= since_s]


def _tail_of_a_crowd(
    job: TrainingJob, found: RegressionSet, chunks: Sequence[ScoredSpan], seen: Sequence[Segment]
) -> list[ScoredSpan]:
    surroundings = {chunk: found.around(chunk, EARLY_S) for chunk in chunks}
    return tail_of_a_crowd(surroundings, job.normal_after_s, seen, is_young=job.is_young)


def _ends_after(chunks: Iterable[ScoredSpan], time_s: float) -> bool:
    return any(chunk.span[1] > time_s for chunk in chunks)


def _learned_before(job: TrainingJob, found: RegressionSet) -> set[Span]:
    """What any detector has taken for ordinary life, unless this one clearly objects."""
    before = Spans(job.learned)
    return {
        span
        for event in job.events
        if event.mark not in RIGHTLY_RAISED and (event.may_be_a_crowd or not event.is_urgent)
        for span in spans_of(event)
        if before.touches(span[0] + _INSTANT_S, span[0] + _INSTANT_S)
        and not ((chunk := found.scored.get(span)) and chunk.raises and chunk.peak >= _OBJECTION)
    }


def _trial_of(early: Sequence[ScoredSpan], busy: float) -> CrowdTrial | None:
    if not early:
        return None
    start_s, end_s = min(c.span[0] for c in early), max(c.span[1] for c in early)
    # The crowd that was there before must not pass for this one.
    activity = max(statistics.median(chunk.activity for chunk in early), busy)
    return CrowdTrial(start_s, activity, end_s, busy_s=end_s - start_s)


def _train(job: TrainingJob, learned: Collection[Span]) -> Model:
    events = [event for event in job.events if not event.is_ordinary]
    unmarked = [s for e in events if not e.mark for s in spans_of(e) if s not in learned]
    right = [e.span(MARGIN_S) for e in events if e.mark in RIGHTLY_RAISED]
    false = [s for e in events if e.mark == "false" for s in spans_of(e) if s not in learned]
    confirmed = Spans(_widened(false))
    abnormal = Spans([*right, *_widened([*unmarked, *job.brief])])
    # Training would take a view with no footage for one that is always still.
    if any(job.reader.seconds_outside(abnormal, view) < MIN_TRAINING_S / 2 for view in job.recipes):
        raise TooLittleFootageError("a view has no footage outside events")
    # As takes of their own, sustained events are not taken for outliers however rare they are.
    takes = job.reader.takes(Spans([*abnormal, *confirmed]), apart=Spans(_widened(learned)))
    never = Spans([*right, *unmarked])
    takes += job.reader.confirmed_takes(part for span in confirmed for part in never.gaps(*span))
    aim = {"false_events_per_day": BUDGET_SHARE * job.settings.false_events_per_day}
    shape = {"keeps_shape": job.keeps_shape}
    recipes = {view: recipe.model_copy(update=shape) for view, recipe in job.recipes.items()}
    return train_model(job.detector, takes, recipes, job.settings.model_copy(update=aim))


def _widened(spans: Iterable[Span]) -> list[Span]:
    return [(start_s - MARGIN_S, end_s + MARGIN_S) for start_s, end_s in spans]


def _load(path: Path | None) -> Model | None:
    try:
        return load_model(path) if path else None
    except InputError:
        return None


def _notes(job: TrainingJob, learned: set[Span], losses: Losses) -> tuple[str, ...]:
    recorded = Spans((segment.start_s, segment.end_s) for segment in job.reader.segments)
    events = [event for event in job.events if recorded.touches(*event.span(MARGIN_S))]
    unmarked = [event for event in events if not (event.mark or event.is_ordinary)]
    lasting = sum(not learned.isdisjoint(spans_of(event)) for event in unmarked)
    counts = {
        "Learned as normal after a mark of false": sum(e.mark == "false" for e in events),
        "Learned as normal for lasting": lasting,
        "Left out after a mark of real": sum(e.mark == "real" for e in events),
        "Left out as a drill": sum(e.mark == "drill" for e in events),
        "Left out as unmarked": len(unmarked) - lasting,
        "No longer raised, as ordinary life": len(losses.silenced_s),
        "Missed, although the model before found them": len(losses.missed_s),
    }
    return tuple(f"{label}: {counted(n, 'event')}." for label, n in counts.items() if n)


log = logging.getLogger(__name__)

TIME_LIMIT_S = 3600.0

_JOB, _RESULT = TypeAdapter(TrainingJob), TypeAdapter(TrainingResult)
_CRASHED = "Training crashed. The server's log has the details."


class TrainingProcess:
    """A child process for one job, which ends with the server. `result` is None until it ends."""

    def __init__(self, job: TrainingJob, on_end: Callable[[], None] = lambda: None) -> None:
        self._on_end = on_end
        self.result: TrainingResult | None = None
        self._process = start_child(__name__, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._worker = Worker("training", lambda: self._communicate(job), on_failure=self._fail)
        self._worker.start()

    def stop(self) -> None:
        self._process.kill()
        self._worker.finish(None)

    def _communicate(self, job: TrainingJob) -> None:
        process, answer = self._process, b""
        assert process.stdin is not None
        assert process.stdout is not None
        limit = threading.Timer(TIME_LIMIT_S, process.terminate)
        limit.daemon = True
        limit.start()
        with contextlib.suppress(BrokenPipeError), process:
            process.stdin.write(_JOB.dump_json(job) + b"\n")
            process.stdin.flush()
            answer = process.stdout.read()
            process.wait()
        limit.cancel()
        status = process.wait()
        if status == 0:
            self.result = _RESULT.validate_json(answer.splitlines()[-1])
        elif status == -signal.SIGTERM:
            self.result = TrainingResult(error="Training was stopped, or took more than an hour.")
        elif status == -signal.SIGKILL:
            self.result = TrainingResult(error="Training was killed, perhaps for lack of memory.")
        else:
            self.result = TrainingResult(error=_CRASHED)
        self._on_end()

    def _fail(self, error: BaseException) -> None:
        log.error("could not follow the training process", exc_info=error)
        self._process.kill()
        self._process.wait()
        self.result = TrainingResult(error=_CRASHED)
        self._on_end()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    line = sys.stdin.buffer.readline()
    if not line.endswith(b"\n"):
        sys.exit(1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    print(_RESULT.dump_json(run_job(_JOB.validate_json(line))).decode())


if __name__ == "__main__":
    _main()
