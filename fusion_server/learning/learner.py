"""One scene's learning: its record, its models, and what is to be trained next.

It has no clock, thread or process of its own, so a week can be simulated with it in minutes.
"""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from common.config.site import SceneConfig
from common.errors import InputError
from common.features.recipe import Recipe
from common.runtime.files import PARTIAL_SUFFIX, remove_partial_files
from common.runtime.worker import Backoff
from common.settings import DetectorName, Masks
from fusion_server.detectors.interfaces import MIN_TRAINING_S
from fusion_server.domain.reports import Origin
from fusion_server.learning.event_spans import (
    DAY_S,
    OCCASIONS,
    EventSpan,
    Spans,
    allowance,
    spent,
)
from fusion_server.learning.job import TrainingJob, TrainingResult
from fusion_server.learning.ordinary import EARLY_S, FULL, filled, is_crowded
from fusion_server.learning.schedule import LastTraining, ScheduleState, ViewCoverage, add_coverage
from fusion_server.learning.segment import PendingSegment, Segment, SegmentReader, setup_of
from fusion_server.learning.segment_store import MAX_SEGMENTS, Quota, SegmentStore
from fusion_server.models.model_file import load_model
from fusion_server.models.recipes import unchanged_views
from fusion_server.models.store import LiveModel, ModelEntry, ModelStore, entry_for
from fusion_server.scoring.pipeline import warm_up

log = logging.getLogger(__name__)

SETTLING_S = 600.0
"""A changed mark, mask or setting starts a training after this long, so it can be undone."""

_RETRIES = Backoff(5.0, 900.0, factor=3.0)


@dataclass(frozen=True, slots=True)
class TrainingRequest:
    """A request for one detector's training."""

    detector: DetectorName
    origin: Origin
    since_s: float
    by: str = ""

    @property
    def urgency(self) -> int:
        """An operator's request comes first, then a view that is not scored."""
        return {"retrained": 2, "first": 1, "relearned": 1}.get(self.origin, 0)


@dataclass(frozen=True, slots=True)
class RunningTraining:
    """A training in progress."""

    request: TrainingRequest
    job: TrainingJob
    last: LastTraining


@dataclass(frozen=True, slots=True)
class TrainingFailure:
    """A detector's latest failed training, and how many failed in a row."""

    request: TrainingRequest
    message: str
    time_s: float
    count: int
    too_little: bool

    def is_backing_off(self, now_s: float) -> bool:
        return 0 <= now_s - self.time_s < _RETRIES.delay_s(self.count)


@dataclass(slots=True)
class _Cache:
    """Cached schedule state. Recomputing it twice a second is too slow with many scenes."""

    states: dict[DetectorName, ScheduleState] = field(default_factory=dict)
    overspent: tuple[float, bool] | None = None


class SceneLearner:
    """The learning state of one scene: its record, models and training requests."""

    def __init__(
        self,
        name: str,
        folder: Path,
        config: SceneConfig,
        recipes: Mapping[str, Recipe],
        live: Mapping[DetectorName, int],
        *,
        max_segments: int = MAX_SEGMENTS,
    ) -> None:
        self.name = name
        self.config = config
        self.recipes = recipes
        self.record = SegmentStore(folder / "record")
        self.model_store = ModelStore(folder)
        self.model_store.agree_with(live)
        self.requests: dict[DetectorName, TrainingRequest] = {}
        self.running: RunningTraining | None = None
        self.failures: dict[DetectorName, TrainingFailure] = {}
        self.untold: list[ModelEntry] = []
        """The versions that stopped raising on something, or would. People are yet to be told."""
        self._last_turn_s = -math.inf
        self.pending: Sequence[Segment] = ()
        """Footage that is still with the recorder, and is handed over before any training."""
        self._max_segments = max_segments
        self._feedback_s = -math.inf
        self._cache = _Cache()

    def configure(self, config: SceneConfig, recipes: Mapping[str, Recipe], now_s: float) -> None:
        if (config.training, _masks(recipes)) != (self.config.training, _masks(self.recipes)):
            self._feedback_s = now_s
        if (config, recipes) != (self.config, self.recipes):
            self._cache = _Cache()
            self.requests = {d: o for d, o in self.requests.items() if d in config.detectors}
            self.failures = {}
        self.config, self.recipes = config, recipes

    def keep(self, footage: PendingSegment) -> None:
        learning = self.config.learning
        size_bytes = learning.record_mb * 1e6 * len(self.recipes)
        self.record.add(
            footage, Quota(size_bytes, learning.memory_days * 86_400, self._max_segments)
        )
        self.record.follow_trial(footage.header.segment, learning.normal_after_s)
        self._cache = _Cache()

    def erase(self, start_s: float, end_s: float) -> None:
        self._cache = _Cache()
        self.record.erase(start_s, end_s)

    def update_marks(self, events: Iterable[EventSpan], now_s: float) -> None:
        """Take in events with their present marks."""
        before = self._feedback_digest()
        self.record.note(events, with_marks=True)
        self._cache = _Cache()
        if self._feedback_digest() != before:
            self._feedback_s = now_s
            self.record.save()

    def request(self, by: str, now_s: float) -> None:
        """Queue an operator's request for a candidate of each detector."""
        for detector in self.config.detectors:
            if not self.schedule_state(detector, now_s).views_to_learn(asked=True):
                raise InputError(
                    self.record.fault
                    or f'Scene "{self.name}" has recorded less than {MIN_TRAINING_S:.0f} s to '
                    "learn from. Try again when its cameras have run for a while."
                )
        for detector in self.config.detectors:
            self.requests.setdefault(detector, TrainingRequest(detector, "retrained", now_s, by))

    def wanted(self, now_s: float) -> TrainingRequest | None:
        if self.running:
            return None
        requests = list(self.requests.values())
        for detector in self.config.detectors:
            failure = self.failures.get(detector)
            if not (failure and failure.is_backing_off(now_s)) and (
                origin := self.schedule_state(detector, now_s).due()
            ):
                requests.append(TrainingRequest(detector, origin, now_s))
        return max(requests, key=lambda request: request.urgency, default=None)

    def place_in_queue(self, now_s: float) -> tuple[int, float] | None:
        """The lowest trains next: the most urgent, and then whose last turn is longest ago."""
        request = self.wanted(now_s)
        return (-request.urgency, self._last_turn_s) if request else None

    def begin(self, request: TrainingRequest, now_s: float) -> TrainingJob:
        detector, learning = request.detector, self.config.learning
        self.pending = ()
        state = self.schedule_state(detector, now_s)
        asked = request.origin == "retrained"
        views = state.views_to_learn(asked=asked)
        reader = self._reader(detector, self.recipes)
        live = self.model_store.live_entry(detector)
        # The events of a model that an operator chose stay abnormal until they are marked.
        may_learn_events = learning.learn_recurring_events and (asked or not state.held)
        seen_until_s = state.last.seen_until_s
        job = TrainingJob(
            detector=detector,
            recipes={view: self.recipes[view] for view in views},
            settings=self.config.detector_training.for_views(views, of=self.config.cameras),
            reader=reader.only(views),
            events=tuple(self.record.events),
            normal_after_s=learning.normal_after_s,
            may_learn_events=may_learn_events,
            learned=tuple(self.record.learned) if learning.learn_recurring_events else (),
            brief=tuple(self.record.brief),
            is_young=state.last.is_young,
            only_for_events_after_s=seen_until_s if request.origin == "caught_up" else None,
            live_path=self.model_store.path(live.version) if live else None,
            live_reader=reader.only(state.known_views),
            live_until_s=live.footage_span_s[1] if live and live.footage_span_s else 0.0,
            out_path=self.model_store.folder / f".trained{PARTIAL_SUFFIX}",
            keeps_shape=any(recipe.keeps_shape for recipe in self.recipes.values()),
        )
        last = LastTraining(
            trained_at_s=self.record.recorded_s,
            checked_at_s=self.record.recorded_s,
            seen_until_s=reader.segments[-1].end_s if reader.segments else 0.0,
            footage_s=self.record.since_change_s,
            guidance=self._feedback_digest(),
        )
        if asked:
            self.requests.pop(detector, None)
        self.running = RunningTraining(replace(request, since_s=now_s), job, last)
        self._last_turn_s = now_s
        self.record.pin(reader.segments)
        return job

    def finish(self, result: TrainingResult, now_s: float) -> LiveModel | None:
        """Take the result of the running job. Returns a model that is to be swapped in."""
        assert self.running
        running, self.running = self.running, None
        self.record.pin(())
        self._cache = _Cache()
        try:
            if not result.error:
                live = self._store_model(running, result, now_s)
                self.failures.pop(running.request.detector, None)
                self.record.save()
                return live
        except InputError as error:
            result = TrainingResult(error=str(error))
        except OSError as error:
            result = TrainingResult(error=f"The model cannot be stored: {error.strerror}.")
        finally:
            self._cache = _Cache()
            remove_partial_files(self.model_store.folder)
        earlier = self.failures.get(running.request.detector)
        count = earlier.count + 1 if earlier and earlier.too_little == result.too_little else 1
        failure = TrainingFailure(running.request, result.error, now_s, count, result.too_little)
        self.failures[running.request.detector] = failure
        level = logging.INFO if result.too_little else logging.ERROR
        log.log(level, "%s: %s", self.name, result.error)
        return None

    def make_live(self, entry: ModelEntry, by: str, now_s: float) -> None:
        if obstacle := self.obstacle(entry):
            raise InputError(obstacle)
        if entry is self.model_store.live_entry(entry.detector):
            return
        self.model_store.make_live(entry.version, now_s, by)
        if not entry.turn:
            self.record.note_learned(entry.learned, None)
            if entry.missed_s or entry.silenced_s:
                self.untold.append(self.model_store.entries[entry.version])
        if last := self.record.last_trainings.get(entry.detector):
            self.record.last_trainings[entry.detector] = replace(last, withheld_at_s=None)
            self.record.save()
        self.failures.pop(entry.detector, None)
        self._cache = _Cache()
        log.info("%s: %s model %d is live, by request", self.name, entry.detector, entry.version)

    def obstacle(self, entry: ModelEntry) -> str:
        """Why a version cannot be made live; empty if it can."""
        if entry.damaged:
            return f"The file of version {entry.version} is damaged. Choose another, or retrain."
        if entry.detector not in self.config.detectors:
            return f"The scene no longer runs the {entry.detector} detector."
        known = self.views_of(entry)
        lacking = self.views_of(self.model_store.live_entry(entry.detector)) - known
        if lacking or not known:
            views = ", ".join(sorted(lacking or self.recipes))
            return (
                f"Version {entry.version} does not know {views} as it is set up now. Choose a "
                "later version, or retrain."
            )
        return ""

    def views_of(self, entry: ModelEntry | None) -> frozenset[str]:
        """The views that a version can score now."""
        return (
            unchanged_views(entry.detector, entry.recipes, self.recipes) if entry else frozenset()
        )

    def reader_for(self, entry: ModelEntry) -> SegmentReader:
        """The footage that a version can score, under the present masks."""
        masks = {view: recipe.masks for view, recipe in self.recipes.items()}
        recipes = {
            view: recipe.model_copy(update={"masks": masks.get(view, ())})
            for view, recipe in entry.recipes.items()
        }
        return self._reader(entry.detector, recipes)

    def _reader(self, detector: DetectorName, recipes: Mapping[str, Recipe]) -> SegmentReader:
        return replace(self.record.reader(detector, recipes), time_zone=self.config.time_zone)

    def schedule_state(self, detector: DetectorName, now_s: float) -> ScheduleState:
        state = self._cache.states.get(detector)
        if state is None:
            state = self._cache.states[detector] = self._compute_state(detector)
        if state.feedback_changed and 0 <= now_s - self._feedback_s < SETTLING_S:
            state = replace(state, feedback_changed=False)
        if self.pending and not self.record.fault and state.unknown_views:
            usable = {setup_of(self.recipes): frozenset(self.recipes)}
            state = replace(state, coverage=add_coverage(self.pending, usable, state.coverage))
        return state

    def is_overspent(self, now_s: float) -> bool:
        known = self._cache.overspent
        if known is None or abs(now_s - known[0]) > 60:
            limit = self.config.learning.overspent_above
            if limit is None:
                limit = allowance(self.config.training.false_events_per_day)
            known = self._cache.overspent = now_s, spent(self.record.events, now_s) > limit
        return known[1]

    def _compute_state(self, detector: DetectorName) -> ScheduleState:
        reader = self.record.reader(detector, self.recipes)
        live, last = self.model_store.live_entry(detector), self._last_training(detector)
        return ScheduleState(
            config=self.config.learning,
            recorded_s=self.record.recorded_s,
            coverage=add_coverage(
                reader.segments, reader.views, dict.fromkeys(self.recipes, ViewCoverage())
            ),
            has_model=live is not None,
            known_views=self.views_of(live),
            held=bool(live and live.held),
            last=last,
            feedback_changed=last.guidance not in ("", self._feedback_digest()),
            check_every_s=self._check_every_s(last),
        )

    def _last_training(self, detector: DetectorName) -> LastTraining:
        """If the record was lost, it is first to hold as much as the live model learned from."""
        live = self.model_store.live_entry(detector)
        assumed = LastTraining(footage_s=live.summary.seconds if live else 0.0)
        return self.record.last_trainings.get(detector, assumed)

    def _check_every_s(self, last: LastTraining) -> float:
        """A check starts a process, so it waits for new events that are many or long."""
        learning = self.config.learning
        events = [e for e in self.record.events if not e.mark and e.is_of_a_model]
        latest_s = max((event.end_s for event in events), default=-math.inf)
        if not learning.learn_recurring_events or latest_s <= last.seen_until_s:
            return math.inf
        spans = Spans(event.span() for event in events if event.end_s >= latest_s - DAY_S)
        if last.is_young and self._is_crowded(last):
            return min(EARLY_S / 6, learning.normal_after_s / 2)
        is_long = filled(spans, min(EARLY_S, learning.normal_after_s), FULL)
        return learning.normal_after_s / 2 if is_long or len([*spans]) >= OCCASIONS else math.inf

    def _is_crowded(self, last: LastTraining) -> bool:
        """Whether the latest footage is busier than most of what came before the last check."""
        segments = self.record.segments
        earlier = [s for s in segments if s.end_s <= last.seen_until_s]
        return is_crowded(segments[-OCCASIONS:], earlier)

    def _feedback_digest(self) -> str:
        marks = sorted((event.key, event.mark) for event in self.record.events if event.mark)
        text = f"{marks}{self.config.training.model_dump_json()}"
        text += "".join(map(str, (*_masks(self.recipes), *self.record.brief)))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _store_model(
        self, running: RunningTraining, result: TrainingResult, now_s: float
    ) -> LiveModel | None:
        request, job, last = running.request, running.job, running.last
        before = self._last_training(request.detector)
        if not result.trained:
            self.record.last_trainings[request.detector] = replace(
                before, checked_at_s=last.checked_at_s, seen_until_s=last.seen_until_s
            )
            return None
        model = load_model(job.out_path)
        warm_up(model)
        entry = entry_for(model, self.model_store.next_version(), request.origin, now_s)
        live = self.model_store.live_entry(request.detector)
        live_path = live and self.model_store.path(live.version)
        outdated = live_path != job.live_path or self.views_of(entry) != entry.recipes.keys()
        if outdated and request.origin != "retrained":
            # Meanwhile an operator chose a model or changed a view. The schedule decides anew.
            return None
        entry.created_by, entry.notes = request.by, result.notes
        entry.footage_span_s = job.reader.segments[0].start_s, job.reader.segments[-1].end_s
        withheld_at_s = before.withheld_at_s
        entry.missed_s, entry.silenced_s = result.losses.missed_s, result.losses.silenced_s
        goes_live = request.origin != "retrained" and not entry.missed_s
        if entry.missed_s and request.origin != "retrained" and withheld_at_s is None:
            withheld_at_s = last.trained_at_s
        entry.learned = result.learned
        self.model_store.add(entry, job.out_path, live=goes_live)
        self.record.last_trainings[request.detector] = replace(
            last,
            withheld_at_s=None if goes_live else withheld_at_s,
            caught_up_at_s=last.trained_at_s if result.learned else before.caught_up_at_s,
        )
        if goes_live:
            self.record.note_learned(result.learned, result.trial)
        # A model that is withheld is trained again and again. People are told of the first.
        is_first_withheld = withheld_at_s is not None and before.withheld_at_s is None
        if entry.silenced_s if goes_live else is_first_withheld:
            self.untold.append(self.model_store.entries[entry.version])
        status = "is live" if goes_live else "waits for an operator to make it live"
        log.info("%s: %s model %d %s", self.name, request.detector, entry.version, status)
        return LiveModel(entry.version, model) if goes_live else None


def rename_view(scene_state: Path, view: str, name: str) -> None:
    """Keep a camera's models, record and regression set under its new name.

    No server may be running, and the name must be new to the scene. After an OSError or a crash,
    calling it again finishes the work.
    """
    SegmentStore(scene_state / "record").rename_view(view, name)
    ModelStore(scene_state).rename_view(view, name)


def _masks(recipes: Mapping[str, Recipe]) -> list[Masks]:
    return sorted(recipe.masks for recipe in recipes.values() if recipe.masks)
