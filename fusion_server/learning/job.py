"""Training a model from a record in a child process, and checking it on the recorded events.

The job is one line of JSON on the child's standard input, and the result is its standard output.
"""

import contextlib
import itertools
import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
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
from fusion_server.domain.events import RIGHTLY_RAISED, Event
from fusion_server.domain.frames import Cause, FrameScore
from fusion_server.domain.reports import Verdict
from fusion_server.learning.event_spans import (
    CONTEXT_S,
    MARGIN_S,
    EventChunk,
    EventSpan,
    Span,
    Spans,
    ordinary,
    places_of,
    spans_of,
)
from fusion_server.learning.segment import SegmentReader
from fusion_server.models.model_file import load_model, save_model
from fusion_server.scoring.pipeline import ScoringPipeline

BUDGET_SHARE = 0.5
"""The budget is a ceiling. A threshold that aimed at all of it would overspend every other week."""


@dataclass(frozen=True, slots=True)
class TrainingJob:
    """The input of one training."""

    detector: DetectorName
    recipes: dict[str, Recipe]
    """Of the views to learn."""
    settings: TrainingSettings
    reader: SegmentReader
    events: tuple[EventSpan, ...]
    normal_after_s: float | None
    """None if no unmarked event may be learned."""
    only_for_events_after_s: float | None
    """If set, a model is wanted only if it learns an event that is later than this."""
    live_path: Path | None
    live_reader: SegmentReader
    """The footage of the views that the live model can score."""
    out_path: Path
    keeps_shape: bool = False
    """`Recipe.keeps_shape`, which recipes lose on their way to the training process."""


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """The result of one training."""

    trained: bool = False
    """The model is at `TrainingJob.out_path`."""
    notes: tuple[str, ...] = ()
    lost: int = 0
    """How many events that are marked real it would miss, and the live model finds."""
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
    recorded = Spans((segment.start_s, segment.end_s) for segment in job.reader.segments)
    events = [e for e in job.events if recorded.touches(*e.span(MARGIN_S))]
    spans = [s for e in events if not e.mark for s in spans_of(e)]
    spans = [s for s in spans if recorded.touches(s[0] - MARGIN_S, s[1] + MARGIN_S)]
    live = _load(job.live_path)
    # Asking the live model first spares most of these jobs their training.
    if job.only_for_events_after_s is not None and not _learns_new_event(
        job, _ordinary_spans(live, job.live_reader, spans, job.normal_after_s)
    ):
        return TrainingResult()

    try:
        model: Model | None = _train(job, events, spans)
    except TooLittleFootageError:
        model = None
    # With nothing but events in the record, only the live model can say how alike they are.
    scoring_model, reader = (model, job.reader) if model else (live, job.live_reader)
    learned = _ordinary_spans(scoring_model, reader, spans, job.normal_after_s)
    if not _learns_new_event(job, learned):
        return TrainingResult()
    if learned or not model:
        model = _train(job, events, spans, learned)

    lost = sum(
        _raises(live, job.live_reader, e.span()) and not _raises(model, job.reader, e.span())
        for e in events
        if e.mark in RIGHTLY_RAISED
    )
    save_model(model, job.out_path)
    return TrainingResult(trained=True, notes=_notes(events, learned), lost=lost)


def _learns_new_event(job: TrainingJob, learned: Iterable[Span]) -> bool:
    after_s = job.only_for_events_after_s
    return after_s is None or any(end_s > after_s for _, end_s in learned)


def _train(
    job: TrainingJob,
    events: Sequence[EventSpan],
    unmarked: Sequence[Span],
    learned: Collection[Span] = (),
) -> Model:
    isolated = [span for span in unmarked if span not in learned]
    real = [e.span(MARGIN_S) for e in events if e.mark in RIGHTLY_RAISED]
    false = Spans(e.span(MARGIN_S) for e in events if e.mark == "false")
    abnormal = Spans([*real, *_widened(isolated)])
    # Training would take a view with no footage for one that is always still.
    if any(job.reader.seconds_outside(abnormal, view) < MIN_TRAINING_S / 2 for view in job.recipes):
        raise TooLittleFootageError("a view has no footage outside events")
    # As takes of their own, recurring events are not taken for outliers however rare they are.
    takes = job.reader.takes(left_out=Spans([*abnormal, *false]), apart=Spans(_widened(learned)))
    never = Spans([*real, *isolated])
    takes += job.reader.confirmed_takes(part for span in false for part in never.gaps(*span))
    aim = {"false_events_per_day": BUDGET_SHARE * job.settings.false_events_per_day}
    shape = {"keeps_shape": job.keeps_shape}
    recipes = {view: recipe.model_copy(update=shape) for view, recipe in job.recipes.items()}
    return train_model(job.detector, takes, recipes, job.settings.model_copy(update=aim))


def _widened(spans: Iterable[Span]) -> list[Span]:
    return [(start_s - MARGIN_S, end_s + MARGIN_S) for start_s, end_s in spans]


def _ordinary_spans(
    scoring_model: Model | None,
    reader: SegmentReader,
    spans: Iterable[Span],
    normal_after_s: float | None,
) -> set[Span]:
    if scoring_model is None or normal_after_s is None:
        return set()
    chunks = [
        EventChunk(span, rescored.verdict.peak, places_of(rescored.causes))
        for span in spans
        if (rescored := rescore(scoring_model, reader, span))
    ]
    return {chunk.span for chunk in ordinary(chunks, normal_after_s)}


def _raises(model: Model | None, reader: SegmentReader, span: Span) -> bool:
    found = verdict(model, reader, span)
    return bool(found and found.raises)


def _load(path: Path | None) -> Model | None:
    try:
        return load_model(path) if path else None
    except InputError:
        return None


def _notes(events: Sequence[EventSpan], learned: set[Span]) -> tuple[str, ...]:
    unmarked = [event for event in events if not event.mark]
    recurring = sum(not learned.isdisjoint(spans_of(event)) for event in unmarked)
    counts = {
        "Learned as normal after a mark of false": sum(e.mark == "false" for e in events),
        "Learned as normal for recurring or lasting": recurring,
        "Left out after a mark of real": sum(e.mark == "real" for e in events),
        "Left out as a drill": sum(e.mark == "drill" for e in events),
        "Left out as unmarked": len(unmarked) - recurring,
    }
    return tuple(f"{label}: {counted(n, 'event')}." for label, n in counts.items() if n)


_BATCH = 64
# Another model may raise the same event a little earlier or later.
_SLACK_S = 1.0


@dataclass(frozen=True, slots=True)
class RescoreResult:
    """The result of scoring a recorded span again."""

    verdict: Verdict
    causes: frozenset[Cause]
    """What drove the score in the frames near its peak."""


def rescore(model: Model, reader: SegmentReader, span: Span) -> RescoreResult | None:
    """Score a span as the live server would. None if none of it is recorded for this model."""
    start_s, end_s = span[0] - _SLACK_S, span[1] + _SLACK_S
    pipeline = ScoringPipeline([model])
    frames = reader.frames(span[0] - CONTEXT_S, end_s)
    frame_scores: list[FrameScore] = []
    events: list[Event] = []
    while batch := list(itertools.islice(frames, _BATCH)):
        for scored in pipeline.add(batch):
            events += scored.events
            if scored.frame.time_s >= start_s:
                frame_scores += scored.frame_scores
    if not frame_scores:
        return None
    raises = any(event.end_s >= start_s for event in (*events, *pipeline.finish()))
    peak = max(frame_score.score for frame_score in frame_scores)
    causes = frozenset(s.causes[0] for s in frame_scores if s.causes and s.score >= 0.8 * peak)
    return RescoreResult(Verdict(raises, peak), causes)


def verdict(model: Model | None, reader: SegmentReader, span: Span) -> Verdict | None:
    rescored = rescore(model, reader, span) if model else None
    return rescored.verdict if rescored else None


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
