"""The descriptors of the recordings under review: decoded once, then read by time."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from common.features.descriptor import Descriptor
from common.features.recipe import Recipe
from common.text import counted, duration
from fusion_server.domain.frames import FusedFrame
from fusion_server.scoring.align import fuse
from viewfuse.offline.describing import DescribedTake, TakeExtractor, usable_cores
from viewfuse.offline.pieces import Divisible, PieceSpan, RecordingPiece, piece_spans
from viewfuse.offline.progress import Progress
from viewfuse.offline.segments import JoinedRecording
from viewfuse.offline.takes import Take, View
from viewfuse.offline.unscored import UnscoredStretch

_SAME_STRETCH_S = 1.0


@dataclass(frozen=True, slots=True)
class TakeFootage:
    """A take with the descriptor files of its pieces, in time order."""

    take: Take
    pieces: Sequence[tuple[PieceSpan, DescribedTake]]

    @property
    def recipes(self) -> dict[str, Recipe]:
        """By the name that a model has for each view."""
        return {v: file.recipe for _, piece in self.pieces for v, file in piece.files.items()}

    def own_name(self, view: str) -> str:
        """A lone view goes by the take's name for it, not by the model's."""
        return next(iter(self.take.views)) if len(self.take.views) == 1 else view

    def descriptors(
        self, view: str, start_s: float = 0.0, end_s: float = math.inf
    ) -> Iterator[Descriptor]:
        first = bisect.bisect(self.pieces, start_s, key=lambda piece: piece[0].end_s)
        for span, piece in itertools.islice(self.pieces, first, None):
            if span.start_s >= end_s:
                return
            if file := piece.files.get(view):
                yield from file.between(max(start_s, span.start_s), min(end_s, span.end_s))

    def frames(self, start_s: float, end_s: float) -> Iterator[FusedFrame]:
        recipes = self.recipes
        streams = {view: self.descriptors(view, start_s, end_s) for view in recipes}
        for frame in fuse(streams, max(recipe.max_rate_hz for recipe in recipes.values())):
            yield FusedFrame(frame.time_s, frame.views, self.take.clock_at(frame.time_s))

    @property
    def unscored(self) -> dict[str, list[UnscoredStretch]]:
        """For each view that has any, the stretches that the health check held back."""
        found: dict[str, list[UnscoredStretch]] = {}
        for span, piece in self.pieces:
            for view, stretches in piece.unscored.items():
                for each in (each for each in stretches if each.end_s > span.start_s):
                    own, start_s = found.setdefault(view, []), max(each.start_s, span.start_s)
                    follows = own and start_s - own[-1].end_s < _SAME_STRETCH_S
                    if follows and own[-1].reason == each.reason:
                        start_s = own.pop().start_s
                    own.append(replace(each, start_s=start_s))
        return found


def read_takes(
    takes: Sequence[Take],
    recipes: Mapping[str, Recipe],
    extractor: TakeExtractor,
    progress: Progress,
) -> list[TakeFootage]:
    """Describe the takes in pieces. The files last as long as the extractor is open."""
    views = [view for take in takes for view in take.views.values()]
    all_views_s = sum(view.duration_s for view in views)
    if joined := [view for view in views if isinstance(view, JoinedRecording)]:
        with progress.stage("Opening files", sum(view.duration_s for view in joined)) as advance:
            for view in joined:
                for span in piece_spans(view.duration_s, all_views_s, 1):
                    view.parts_between(span.start_s, span.end_s)
                    advance(span.end_s - span.start_s)
                view.parts_between(0, math.inf)

    plans = [list(_pieces(take, all_views_s)) for take in takes]
    title = f"Reading {counted(len(takes), 'take')}, {duration(sum(t.duration_s for t in takes))}"
    every_piece = [piece for plan in plans for _, piece in plan]
    with closing(extractor.describe(every_piece, recipes, title)) as described:
        return [
            TakeFootage(take, [(span, next(described)) for span, _ in plan])
            for take, plan in zip(takes, plans, strict=True)
        ]


def _pieces(take: Take, all_views_s: float) -> Iterator[tuple[PieceSpan, Take]]:
    spans = piece_spans(take.duration_s, all_views_s, usable_cores())
    divisible = {name: view for name, view in take.views.items() if isinstance(view, Divisible)}
    if len(spans) == 1 or len(divisible) < len(take.views):
        yield PieceSpan(0.0, 0.0, math.inf), take
        return
    for span in spans:
        views: dict[str, View] = {
            name: RecordingPiece(view, span)
            for name, view in divisible.items()
            if _has_frames(view, span)
        }
        if views:
            yield span, Take(f"{take.name}, {span}", views)


def _has_frames(view: Divisible, span: PieceSpan) -> bool:
    if isinstance(view, JoinedRecording):
        starts_s = view.parts_between(span.start_s, span.start_s).values()
        if min(starts_s) >= span.end_s:
            return False
    return span.start_s < view.duration_s
