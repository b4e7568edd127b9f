"""Extracting the descriptors of takes, on every core.

Each view is decoded once, by one thread, into a file. Training, scanning and evaluating then read
those files as often as they like, so memory stays flat however long a take is.
"""

import os
import secrets
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self, TypeVar

import cv2

from common.errors import UnavailableError
from common.features.descriptor_file import DescriptorFile, DescriptorWriter
from common.features.recipe import Recipe
from common.runtime.files import PARTIAL_SUFFIX
from common.text import counted, duration
from edge_node.extractors import create_extractor, prepare_extractor
from edge_node.images.frames import Frame
from edge_node.pipeline.frame_pipeline import FramePipeline, FrameResult
from edge_node.sources.video import VideoFile
from fusion_server.detectors.interfaces import Model, TooLittleFootageError
from fusion_server.domain.frames import FusedFrame
from fusion_server.models.model_file import combine, members
from fusion_server.scoring.align import fuse
from viewfuse.offline.arrays import FrameArray
from viewfuse.offline.cache import DescribedView, DescriptorCache, cache_folder
from viewfuse.offline.descriptors import DescribedFrames
from viewfuse.offline.pieces import RecordingPiece
from viewfuse.offline.progress import Advance, Progress
from viewfuse.offline.segments import JoinedRecording
from viewfuse.offline.takes import Take, View
from viewfuse.offline.tracks.view import TrackFile
from viewfuse.offline.unscored import UnscoredLog, UnscoredStretch, unscored_lines

_MOST_THREADS = 16
_FRAMES_AHEAD = 8
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class DescribedTake:
    """A take with the descriptor file of each view."""

    take: Take
    files: Mapping[str, DescriptorFile]
    """By the name that the model has for each view."""
    damaged: int
    unscored: Mapping[str, tuple[UnscoredStretch, ...]] = field(default_factory=dict)
    """By the take's own name for each view that has any."""

    def unscored_lines(self, verdict: str) -> list[str]:
        name, several = self.take.name, len(self.take.views) > 1
        return [
            line
            for view, stretches in self.unscored.items()
            for line in unscored_lines(f"{name}, {view}" if several else name, stretches, verdict)
        ]

    def frames(self) -> Iterator[FusedFrame]:
        rate_hz = max((file.recipe.max_rate_hz for file in self.files.values()), default=1)
        for frame in fuse(self.files, rate_hz):
            yield FusedFrame(frame.time_s, frame.views, self.take.clock_at(frame.time_s))

    def only(self, views: Iterable[str]) -> "DescribedTake":
        return replace(self, files={view: self.files[view] for view in views if view in self.files})


class TakeExtractor:
    """An extractor of takes' descriptors, kept on disk until it closes or, with `cache`, longer.

    It notes the unscored stretches, unless the caller `reports_unscored` itself.
    """

    def __init__(
        self, progress: Progress, *, cache: bool = False, reports_unscored: bool = False
    ) -> None:
        self._reports_unscored = reports_unscored
        self._progress = progress
        self._cache: DescriptorCache | None = None
        if cache:
            try:
                self._cache = DescriptorCache(cache_folder())
            except (OSError, RuntimeError) as error:
                progress.note(f"descriptors are not cached ({error}). Set VIEWFUSE_CACHE.")
        self._scratch = tempfile.TemporaryDirectory(prefix="viewfuse-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self._scratch.cleanup()
        if self._cache:
            self._cache.prune()

    def describe(
        self, takes: Sequence[Take], recipes: Mapping[str, Recipe], title: str | None = None
    ) -> Generator[DescribedTake, None, None]:
        """Each take as soon as it is ready, in order. A lone recipe serves any lone view."""
        views = [view for take in takes for view in take.views.values()]
        cores = min(usable_cores(), _MOST_THREADS)
        # Each core has a view of its own, and OpenCV's own threads would only spin beside them.
        threads_before = cv2.getNumThreads()
        cv2.setNumThreads(1)
        stop = threading.Event()
        total_s = sum(view.duration_s for view in views)
        title = title or (
            f"Reading {counted(len(takes), 'take')}, {duration(sum(t.duration_s for t in takes))}"
        )
        # Three views on two cores end sooner side by side than two and then one.
        threads = len(views) if len(views) <= 2 * cores else cores
        with self._progress.stage(title, total_s) as advance, ThreadPoolExecutor(threads) as pool:
            try:
                extract = partial(self._extract_view, len(views) < cores, advance, stop)
                jobs: list[dict[str, Future[DescribedView]]] = []
                for take in takes:
                    names = recipes if len(recipes) == 1 else take.views
                    named = zip(names, take.views.values(), strict=True)
                    jobs.append({n: pool.submit(extract, view, recipes[n]) for n, view in named})
                for take, futures in zip(takes, jobs, strict=True):
                    for done in wait(futures.values(), return_when=FIRST_EXCEPTION).done:
                        done.result()
                    yield self._described(take, {n: f.result() for n, f in futures.items()})
            finally:
                stop.set()
                pool.shutdown(cancel_futures=True)
                cv2.setNumThreads(threads_before)

    def _described(self, take: Take, extracted: Mapping[str, DescribedView]) -> DescribedTake:
        for note in take.notes:
            self._progress.note(note)
        if damaged := sum(view.damaged for view in extracted.values()):
            self._progress.note(f'skipped {counted(damaged, "damaged frame")} in "{take.name}".')
        named = zip(take.views, extracted.values(), strict=True)
        unscored = {name: view.unscored for name, view in named if view.unscored}
        files = {name: view.file for name, view in extracted.items()}
        described = DescribedTake(take, files, damaged, unscored)
        if not self._reports_unscored:
            for line in described.unscored_lines("was left out"):
                self._progress.note(line)
        return described

    def _extract_view(
        self, spare_core: bool, advance: Advance, stop: threading.Event, view: View, recipe: Recipe
    ) -> DescribedView:
        path = Path(self._scratch.name) / f"{secrets.token_hex(8)}{PARTIAL_SUFFIX}"
        entry = None
        if self._cache and not isinstance(view, FrameArray):
            entry = self._cache.path(view, recipe)
            if found := self._cache.find(entry):
                advance(view.duration_s)
                return found
            path = entry.with_name(path.name)
        from_s = view.span.from_s if isinstance(view, RecordingPiece) else 0.0
        done_s, log = from_s, UnscoredLog()
        try:
            with (
                closing(DescriptorWriter(path, recipe)) as writer,
                closing(_results(view, recipe, spare_core)) as results,
            ):
                for time_s, result in results:
                    if stop.is_set():
                        raise CancelledError
                    log.add(time_s, result)
                    if result.descriptor:
                        writer.add(result.descriptor)
                    if time_s > done_s + 1:
                        advance(time_s - done_s)
                        done_s = time_s
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        advance(from_s + view.duration_s - done_s)
        unscored = tuple(log.stretches)
        if isinstance(view, DescribedFrames):
            unscored = view.described.unscored
        if self._cache and entry:
            self._cache.keep(path, entry, view.damaged, unscored)
        return DescribedView(DescriptorFile(entry or path), view.damaged, unscored)


def each_detector(
    detectors: Iterable[str], attempt: Callable[[str], _Result], progress: Progress | None
) -> dict[str, _Result]:
    """A detector that cannot run or learn is left out with a note, unless that leaves none."""
    results, errors = {}, {}
    for detector in detectors:
        try:
            results[detector] = attempt(detector)
        except (UnavailableError, TooLittleFootageError) as error:
            errors[detector] = error
    if not results:
        raise next(iter(errors.values()))
    if progress:
        for detector, cause in errors.items():
            progress.note(f"the {detector} detector is LEFT OUT. {cause}")
    return results


def runnable(detectors: Iterable[str], progress: Progress) -> tuple[str, ...]:
    """The detectors whose extractors can run on this host."""
    return tuple(each_detector(detectors, _check_extractors, progress))


def runnable_part(model: Model, progress: Progress) -> Model:
    """The model without the detectors that cannot run on this host."""
    models = {each.detector: each for each in members(model)}

    def checked(detector: str) -> Model:
        _check_extractors(detector)
        models[detector].scorer()
        return models[detector]

    return combine(list(each_detector(models, checked, progress).values()))


def _check_extractors(detector: str) -> None:
    recipe = Recipe().for_detectors([detector])
    for name in recipe.extractor_names:
        prepare_extractor(name)
        create_extractor(name, recipe)


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _results(
    view: View, recipe: Recipe, spare_core: bool
) -> Generator[tuple[float, FrameResult], None, None]:
    """Each frame's time and result."""
    if isinstance(view, TrackFile | DescribedFrames):
        for descriptor in view.descriptors(recipe):
            yield descriptor.time_s, FrameResult(descriptor, "ok", is_usable=True)
        return
    pipeline = FramePipeline(recipe)
    if unavailable := pipeline.describer.extractors.unavailable:
        raise UnavailableError(next(iter(unavailable.values())))
    with ExitStack() as stack:
        if spare_core and isinstance(view, VideoFile | JoinedRecording | RecordingPiece):
            ahead = stack.enter_context(closing(_read_ahead(view.frames(width_px=recipe.width_px))))
            frames = _wanted(ahead, pipeline)
        else:
            frames = view.frames(wants=pipeline.wants, width_px=recipe.width_px)
        for frame in frames:
            yield frame.time_s, pipeline.add(frame)


def _wanted(frames: Iterable[Frame], pipeline: FramePipeline) -> Iterator[Frame]:
    """Filter frames that were decoded ahead, as `frames(wants=...)` would have."""
    after_cut = False
    for frame in frames:
        after_cut |= frame.after_cut
        if pipeline.wants(frame.time_s):
            yield replace(frame, after_cut=True) if after_cut else frame
            after_cut = False
        elif frame.key and not after_cut:
            yield frame


def _read_ahead(frames: Iterator[Frame]) -> Generator[Frame, None, None]:
    """Decode on another thread, a few frames ahead of the flow."""
    with ThreadPoolExecutor(1) as decoder:
        ready = deque(decoder.submit(next, frames, None) for _ in range(_FRAMES_AHEAD))
        while frame := ready.popleft().result():
            ready.append(decoder.submit(next, frames, None))
            yield frame
