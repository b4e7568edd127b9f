"""The learned week as a member of a model file, and training it on dated takes."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common.config.hours import ClosedHours, Sensitivity
from common.features.recipe import Recipe
from common.registry import ACTIVITY
from common.settings import DetectorName
from common.text import listed
from fusion_server.detectors.activity.scorer import HoursScorer
from fusion_server.detectors.activity.week import ROW, Rows, UsualWeek, learn_week, merged
from fusion_server.domain.frames import FusedFrame
from fusion_server.domain.reports import TrainingSummary

VERSION = 1


@dataclass(frozen=True)
class ActivityModel:
    """What moved in each view at each dated half hour. It goes with any detector's model."""

    recipes: Mapping[str, Recipe]
    summary: TrainingSummary
    rows: Sequence[Rows]
    """For each view, in the order of `recipes`."""
    closed: Sequence[ClosedHours] = ()
    sensitivity: Sensitivity = field(default_factory=Sensitivity)
    """These two are the settings of one scan, and are not stored."""
    detector: DetectorName = ACTIVITY

    @cached_property
    def weeks(self) -> dict[str, UsualWeek]:
        return {view: learn_week(rows) for view, rows in zip(self.recipes, self.rows, strict=True)}

    @property
    def scored_views(self) -> frozenset[str]:
        return frozenset()

    def scorer(self) -> HoursScorer:
        scorer = HoursScorer()
        scorer.use(self.weeks)
        scorer.configure(self.closed, self.sensitivity)
        return scorer

    def parts(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        return {"version": VERSION}, {f"rows_{n}": rows for n, rows in enumerate(self.rows)}


def without_week(recipes: Mapping[str, Recipe]) -> ActivityModel:
    """A model that judges no hour."""
    own = {view: recipes[view].with_extractors({}) for view in sorted(recipes)}
    return ActivityModel(own, TrainingSummary(0, 0, 0.0, 0.0, 0.0), [merged([])] * len(own))


def restore(
    recipes: Mapping[str, Recipe],
    summary: TrainingSummary,
    meta: dict[str, Any],
    arrays: dict[str, NDArray[Any]],
) -> ActivityModel:
    if meta["version"] != VERSION:
        raise ValueError("another version of the learned week")
    return ActivityModel(
        recipes, summary, [checked(arrays[f"rows_{n}"]) for n in range(len(recipes))]
    )


def checked(rows: Rows) -> Rows:
    """Rows from a file. Raises ValueError."""
    if rows.dtype != ROW or rows.ndim != 1:
        raise ValueError("not a table of activity")
    if not all((np.isfinite(rows[n]) & (rows[n] >= 0)).all() for n in ("seconds", "levels")):
        raise ValueError("a level is no count")
    return rows


def train_week(
    takes: Iterable[Iterable[FusedFrame]], recipes: Mapping[str, Recipe]
) -> ActivityModel | None:
    """Learn from normal footage. None if it has too little of every hour."""
    tables: dict[str, list[Rows]] = {view: [] for view in recipes}
    for frames in takes:
        scorer = HoursScorer(records=True)
        for frame in frames:
            scorer.add(frame)
        for view, rows in scorer.drain(final=True).items():
            tables[view].append(rows)
    blank = without_week(recipes)
    by_view = [merged(tables[view]) for view in blank.recipes]
    if not (hours := sorted({h for rows in by_view for h in learn_week(rows).judged_hours})):
        return None
    runs = [
        [h for _, h in r] for _, r in itertools.groupby(enumerate(hours), lambda p: p[1] - p[0])
    ]
    spans = listed(f"{run[0]:02}:00 to {run[-1] + 1:02}:00" for run in runs)
    notes = (f"It knows how much usually moves from {spans}.",)
    return replace(blank, summary=replace(blank.summary, notes=notes), rows=by_view)
