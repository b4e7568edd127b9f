"""Running a review, and what it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from common.errors import InputError
from common.features.recipe import Recipe
from common.settings import Masks
from common.text import counted, duration, listed, table
from fusion_server.detectors.interfaces import Model
from fusion_server.domain.events import THRESHOLD
from fusion_server.models.model_file import members
from viewfuse.offline.describing import TakeExtractor, runnable_part
from viewfuse.offline.display import PlotMark, PlotTrace, html_table, notebook_html, score_plot
from viewfuse.offline.progress import Progress
from viewfuse.offline.scanning import check_views
from viewfuse.offline.takes import Take
from viewfuse.offline.training import TrainingOptions, scene_views
from viewfuse.offline.unscored import UnscoredStretch, unscored_lines
from viewfuse.reviewing.footage import read_takes
from viewfuse.reviewing.learning import SelfScorer
from viewfuse.reviewing.moments import Moment, ranking_scores, top_moments
from viewfuse.reviewing.timeline import STEP_S, Timeline

MAX_MOMENTS = 500
_ROUGH_BELOW_S = 30.0
_NEARLY_ALL = 0.9


@dataclass(frozen=True, slots=True, repr=False)
class ReviewedTake:
    """One take's timeline. The arrays have an entry for each half second that was judged."""

    source: Take
    times_s: NDArray[np.float64]
    scores: NDArray[np.float64]
    movement: NDArray[np.float64]
    """1.0 is the median of the half seconds in which anything moves."""
    unscored: Mapping[str, tuple[UnscoredStretch, ...]]
    """For each view that has any, the stretches that could not be judged."""

    @property
    def name(self) -> str:
        return self.source.name

    def __repr__(self) -> str:
        return f"<ReviewedTake {self.name}, {duration(self.source.duration_s)}>"


@dataclass(frozen=True, slots=True, repr=False)
class Review:
    """The most unusual moments of some takes, most unusual first."""

    moments: tuple[Moment, ...]
    takes: tuple[ReviewedTake, ...]
    detectors: tuple[str, ...]
    """Those that scored the footage."""
    used_model: bool
    """False if what is usual was learned from the takes themselves."""
    notes: tuple[str, ...]
    privacy_masks: Mapping[str, Masks]
    """By view: what the site or the model blanks in pictures and clips."""

    def __repr__(self) -> str:
        return f"<Review: {self.summary}>"

    def _repr_html_(self) -> str:
        notes = [*self.not_judged, *self.notes]
        return notebook_html(self.summary, self.plot(), html_table(*self.rows()), notes)

    @property
    def summary(self) -> str:
        seconds = sum(take.source.duration_s for take in self.takes)
        judged_s = STEP_S * sum(len(take.times_s) for take in self.takes)
        is_partial = judged_s < _NEARLY_ALL * seconds and any(t.unscored for t in self.takes)
        part = f" (only {duration(judged_s)} judged)" if is_partial else ""
        above = sum(moment.score >= THRESHOLD for moment in self.moments)
        return (
            f"{counted(len(self.moments), 'moment')} from {duration(seconds)} of footage{part}, "
            f"{above or 'none'} above the threshold"
        )

    @property
    def not_judged(self) -> list[str]:
        """A line for each stretch that could not be judged."""
        return [
            line
            for take in self.takes
            for view, stretches in take.unscored.items()
            for place in [f"{take.name}, {view}" if len(take.source.views) > 1 else take.name]
            for line in unscored_lines(place, stretches, "was NOT JUDGED")
        ]

    def lines(self) -> list[str]:
        """What the command prints."""
        header, rows = self.rows()
        shown = [table([header, *rows], left=range(2, len(header)))] if rows else []
        return [*shown, *self.not_judged, f"{self.summary}."]

    def rows(self) -> tuple[list[str], list[list[str]]]:
        """The header and the cells of a table of the moments, without the columns that are moot."""
        moments, dated = self.moments, any(moment.start_time for moment in self.moments)
        columns = {
            "#": [str(rank) for rank in range(1, len(moments) + 1)],
            "score": [f"{moment.score:.2f}" for moment in moments],
            "take": [moment.take for moment in moments if len(self.takes) > 1],
            "when": [moment.span_text for moment in moments],
            "clock": [f"{m.start_time or ''!s:.19}" for m in moments if dated],
            "view": [m.causes[0].view for m in moments if self.has_several_views],
            "reason": [moment.headline for moment in moments],
        }
        shown = {name: cells for name, cells in columns.items() if cells}
        return list(shown), [list(row) for row in zip(*shown.values(), strict=True)]

    @property
    def has_several_views(self) -> bool:
        return any(len(take.source.views) > 1 for take in self.takes)

    def plot(self, linked: bool = False) -> str:
        """The timeline as SVG. With `linked`, each moment's number leads to `#moment-N`."""
        traces = [
            PlotTrace(
                take.name,
                take.source.duration_s,
                take.source.clock_at,
                take.times_s + STEP_S / 2,
                take.scores,
                [stretch for stretches in take.unscored.values() for stretch in stretches],
                [
                    PlotMark(str(rank), m.peak_s, m.score, f"#moment-{rank}" if linked else None)
                    for rank, m in enumerate(self.moments, 1)
                    if m.take == take.name
                ],
            )
            for take in self.takes
        ]
        return score_plot(traces)


def review_takes(
    takes: Sequence[Take],
    basis: Model | TrainingOptions,
    top: int,
    progress: Progress,
    cache: bool = True,
) -> Review:
    """Rank the takes' moments by a model, or by what these options learn from the takes."""
    if not (isinstance(top, int) and 1 <= top <= MAX_MOMENTS):
        raise InputError(f"top cannot be {top}. Ask for 1 to {MAX_MOMENTS} moments.")
    if isinstance(basis, TrainingOptions):
        basis = basis.for_takes(takes, progress)
        recipes = basis.recipes(scene_views(takes))
    else:
        basis = runnable_part(basis, progress)
        recipes = dict(basis.recipes)
        check_views(takes, list(recipes), "the model", progress)
    with TakeExtractor(progress, cache=cache, reports_unscored=True) as extractor:
        footage = read_takes(takes, recipes, extractor, progress)
        with progress.stage("Measuring movement", sum(t.duration_s for t in takes)) as advance:
            timeline = Timeline(footage, advance)
        if not len(timeline):
            raise InputError(
                f"no picture of {listed(take.name for take in takes)} can be judged.\n"
                "It is dark, frozen, too short, or has under one frame a second. "
                "Check that it plays."
            )
        if isinstance(basis, TrainingOptions):
            detectors = _score_by_itself(timeline, recipes, basis, progress)
        else:
            detectors = _score_by_model(timeline, basis, progress)
        moments = top_moments(timeline, top)
    if not moments:
        progress.note("nothing ever moves. Check for a black or frozen picture.")
    scores = ranking_scores(timeline)
    reviewed = [
        ReviewedTake(take, timeline.times_s[rows], scores[rows], timeline.movement[rows], unscored)
        for number, (take, unscored) in enumerate(zip(takes, timeline.unscored, strict=True))
        for rows in [timeline.takes == number]
    ]
    used_model = not isinstance(basis, TrainingOptions)
    notes, masks = tuple(progress.notes), {view: r.privacy_masks for view, r in recipes.items()}
    return Review(tuple(moments), tuple(reviewed), detectors, used_model, notes, masks)


def _score_by_itself(
    timeline: Timeline, recipes: Mapping[str, Recipe], options: TrainingOptions, progress: Progress
) -> tuple[str, ...]:
    scorer = SelfScorer(timeline, recipes, options.detectors, options.settings)
    scorer.score(progress)
    used = scorer.used
    if left_out := [f"the {name} detector" for name in options.detectors if name not in used]:
        progress.note(
            f"the footage is too short or too still for {listed(left_out)} to learn from"
            + (", so the others scored it." if used else ", so movement alone ranks it.")
        )
    if used and (seconds := len(timeline) * STEP_S) < _ROUGH_BELOW_S:
        progress.note(f"{duration(seconds)} is little to learn from, so the scores are rough.")
    return used


def _score_by_model(timeline: Timeline, model: Model, progress: Progress) -> tuple[str, ...]:
    with progress.stage("Scoring", len(timeline)) as advance:
        for rows in timeline.rows_by_take():
            timeline.score(model, rows, advance)
    if np.isnan(timeline.scores).all():
        raise InputError(
            "the model can score none of this footage. Leave it out, to learn from the footage."
        )
    return tuple(member.detector for member in members(model))
