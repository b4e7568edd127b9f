"""Training the appearance detector. Each view's footage is read three times, and never held."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from common.config.training import TrainingSettings
from common.features import appearance as layout
from common.features.recipe import Recipe
from common.text import counted
from fusion_server.detectors.appearance.falls import MOVING_SHARE, SAME_PLACE, FallTracker, is_lying
from fusion_server.detectors.appearance.left_things import LEAST_WAIT_S, LeftThingTracker
from fusion_server.detectors.appearance.model import FOLDS, MAX_PLACES, AppearanceModel, ViewModel
from fusion_server.detectors.appearance.novelty import (
    NoveltyMeter,
    PatchBank,
    is_small,
    least_novelty,
)
from fusion_server.detectors.appearance.reports import AppearanceReport, Box, Floats, report_of
from fusion_server.detectors.calibration import DAY_S, calibrate
from fusion_server.detectors.interfaces import (
    MIN_TRAINING_S,
    TooLittleFootageError,
    TrainingTake,
)
from fusion_server.domain.events import RELEASE
from fusion_server.domain.reports import TrainingSummary

_STEP_S = 1 / layout.LOOKS_HZ
_LONGEST_BLOCK_S = 600.0
_FEWEST_PATCHES = 2000
"""With fewer moving patches than this, about a minute of one walker, everything looks novel."""
_FEWEST_SMALL_PEOPLE_S = 120.0
"""Far figures are measured if training saw far walkers for this long, summed over the walkers."""
_RARE_S = 3600.0
"""A place where someone lay only once, in more footage than this, may be that of a real fall."""


@dataclass(slots=True)
class _LyingPlace:
    box: Box
    seen_s: float
    reports: int = 0
    visits: int = 1
    confirmed: bool = False


@dataclass(slots=True)
class _ViewSurvey:
    """Counts, and the places where people lie, from a first reading of a view's footage."""

    reports: int = 0
    moving_reports: int = 0
    patches: int = 0
    small_people: int = 0
    places: list[_LyingPlace] = field(default_factory=list)
    falls: FallTracker = field(default_factory=FallTracker)

    @property
    def seconds(self) -> float:
        return self.reports * _STEP_S

    def add(self, take: TrainingTake, report: AppearanceReport, is_first: bool) -> None:
        """No fall raises in a lying place, so a patch of sun or a branch must not make one."""
        if is_first:
            self.falls = FallTracker()
        down = [fall.box for fall in self.falls.add(report) if fall.confirmed]
        self.reports += 1
        self.moving_reports += bool(len(report.patches))
        self.patches += len(report.patches)
        for figure in report.figures:
            if figure.moving > MOVING_SHARE:
                self.small_people += figure.person > layout.SURELY_PERSON and is_small(figure.box)
            elif is_lying(figure) and (
                figure.person > layout.SURELY_PERSON
                or take.confirmed_normal
                or any(map(figure.box.shared_area, down))
            ):
                self._add_lying(figure.box, take.confirmed_normal)

    def _add_lying(self, box: Box, confirmed: bool) -> None:
        place = next((p for p in self.places if p.box.overlap(box) >= 2 * SAME_PLACE), None)
        if place is None:
            if len(self.places) == MAX_PLACES:
                self.places.remove(min(self.places, key=lambda p: (p.confirmed, p.reports)))
            self.places.append(place := _LyingPlace(box, self.seconds))
        place.visits += self.seconds - place.seen_s > 60
        place.seen_s, place.reports = self.seconds, place.reports + 1
        place.confirmed |= confirmed

    def usual_places(self) -> tuple[Box, ...]:
        return tuple(
            place.box
            for place in self.places
            if place.confirmed
            or (place.reports >= layout.LOOKS_HZ and (place.visits > 1 or self.seconds < _RARE_S))
        )


def train(
    takes: Sequence[TrainingTake], recipes: Mapping[str, Recipe], settings: TrainingSettings
) -> AppearanceModel:
    surveys = {view: _ViewSurvey() for view in recipes}
    for view, survey in surveys.items():
        for take, report, is_first in _reports(takes, view):
            survey.add(take, report, is_first)
    longest = max(surveys.values(), key=lambda survey: survey.reports)
    # Any view may raise an event, for a look or for a left thing, so these share the budget.
    budget = settings.false_events_per_day / len(recipes) / 2
    views, notes = {}, []
    for view, survey in surveys.items():
        # Reports start a moment into a take, and the shortest footage that is allowed must pass.
        if survey.seconds < MIN_TRAINING_S - 1:
            notes.append(f"View {view} is not scored: it has too little footage.")
        else:
            views[view] = _train_view(takes, view, survey, budget)
            notes.append(_describe(view, views[view]))
    if not views:
        raise TooLittleFootageError(
            f"The appearance detector needs {MIN_TRAINING_S:.0f} s of video at "
            f"{layout.LOOKS_HZ} frames a second or more, but this has {longest.seconds:.1f} s."
        )
    vouched = max(settings.false_events_per_day, DAY_S / min(surveys[v].seconds for v in views))
    moving_s = max(survey.moving_reports for survey in surveys.values()) * _STEP_S
    summary = TrainingSummary(
        len(takes), longest.reports, longest.seconds, moving_s, vouched, (), tuple(notes)
    )
    return AppearanceModel(dict(recipes), summary, views)


def _reports(
    takes: Sequence[TrainingTake], view: str
) -> Iterator[tuple[TrainingTake, AppearanceReport, bool]]:
    """Each report of a view, and whether it is the first of its take."""
    for take in takes:
        reported_s = None
        for frame in take.frames():
            descriptor = frame.views.get(view)
            if descriptor and descriptor.time_s != reported_s and (report := report_of(descriptor)):
                yield take, report, reported_s is None
                reported_s = descriptor.time_s


def _train_view(
    takes: Sequence[TrainingTake], view: str, survey: _ViewSurvey, events_per_day: float
) -> ViewModel:
    """Each block of the footage is measured against the banks of the other folds."""
    block = max(1, round(min(survey.seconds / FOLDS, _LONGEST_BLOCK_S) / _STEP_S))
    small_people = survey.small_people * _STEP_S >= _FEWEST_SMALL_PEOPLE_S
    # What a person confirmed as normal has the last bank, which is never held out.
    banks = [PatchBank() for _ in range(FOLDS + 1)]
    if survey.patches >= _FEWEST_PATCHES:
        for number, (take, report, _) in enumerate(_reports(takes, view)):
            fold = FOLDS if take.confirmed_normal else number // block % FOLDS
            banks[fold].add(report.patches[:, layout.FEATURE])
    # Half precision is what the model file keeps.
    parts = [bank.features().astype(np.float16).astype(np.float32) for bank in banks]
    others = [np.concatenate(parts[:fold] + parts[fold + 1 :]) for fold in range(FOLDS)]
    bank: Floats = np.concatenate(parts)

    novelties, waits_s, weights = array("d"), array("d"), array("d")
    confirmed_novelty = confirmed_wait_s = 0.0
    for number, (take, report, is_first) in enumerate(_reports(takes, view)):
        if is_first:
            meter, left = NoveltyMeter(small_people), LeftThingTracker()
        known = bank if take.confirmed_normal else others[number // block % FOLDS]
        novelties.append(meter.add(report, known)[0] if len(known) else 0.0)
        waits_s.append(max((thing.unattended_s for thing in left.add(report)), default=0.0))
        weights.append(take.weight)
        if take.confirmed_normal:
            confirmed_novelty = max(confirmed_novelty, novelties[-1])
            confirmed_wait_s = max(confirmed_wait_s, waits_s[-1])

    times_s = np.arange(len(weights), dtype=float) * _STEP_S
    novelty, wait_s = (
        calibrate(
            np.array(each), times_s, survey.seconds, events_per_day, np.array(weights)
        ).threshold
        for each in (novelties, waits_s)
    )
    alarming = max(least_novelty(small_people), novelty, confirmed_novelty / RELEASE)
    usual = float(np.clip(np.quantile(novelties, 0.9), alarming / 2, RELEASE * alarming))
    wait_s = max(LEAST_WAIT_S, 2 * wait_s, confirmed_wait_s / RELEASE)
    return ViewModel(bank, small_people, usual, alarming, wait_s, survey.usual_places())


def _describe(view: str, model: ViewModel) -> str:
    looks = (
        f"knows {counted(len(model.bank), 'look')}"
        if len(model.bank)
        else "saw too little movement to know what does not belong"
    )
    places = counted(len(model.lying_places), "place")
    return (
        f"View {view} {looks}. Lying is normal in {places}, and a thing may be left for "
        f"{model.wait_s:.0f} s."
    )
