"""One scene's learning: its record, its shelf, and what is to be trained next.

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
from common.runtime.backoff import Backoff
from common.runtime.files import PARTIAL_SUFFIX, remove_partial_files
from common.settings import DetectorName
from fusion_server.detectors.interfaces import MIN_TRAINING_S
from fusion_server.domain.reports import Origin
from fusion_server.learning import recurrence
from fusion_server.learning.event_spans import EventSpan, allowance, spent
from fusion_server.learning.job import TrainingJob, TrainingResult
from fusion_server.learning.schedule import LastTraining, ScheduleState, ViewFootage, tally
from fusion_server.learning.segment import PendingSegment, Segment, setup_of
from fusion_server.learning.segment_reader import SegmentReader
from fusion_server.learning.segment_store import SegmentStore
from fusion_server.learning.thinning import MAX_SEGMENTS, Quota
from fusion_server.models.model_file import load_model
from fusion_server.models.recipes import unchanged_views
from fusion_server.models.store import LiveModel, ModelEntry, ModelStore, entry_for
from fusion_server.scoring.pipeline import warm_up

log = logging.getLogger(__name__)

SETTLING_S = 600.0
"""Marks and settings stand this long before they start a training, which leaves time to undo."""

_RETRIES = Backoff(5.0, 900.0, factor=3.0)


@dataclass(frozen=True, slots=True)
class TrainingRequest:
    """A training that is wanted."""

    detector: DetectorName
    origin: Origin
    since_s: float
    by: str = ""

    @property
    def urgency(self) -> int:
        """A person who waits comes first, then a view that is not watched."""
        return {"retrained": 2, "first": 1, "relearned": 1}.get(self.origin, 0)


@dataclass(frozen=True, slots=True)
class RunningTraining:
    order: TrainingRequest
    job: TrainingJob
    lesson: LastTraining


@dataclass(frozen=True, slots=True)
class TrainingFailure:
    order: TrainingRequest
    message: str
    time_s: float
    count: int
    too_little: bool

    def is_cooling(self, now_s: float) -> bool:
        return 0 <= now_s - self.time_s < _RETRIES.delay_s(self.count)


@dataclass(slots=True)
class _Derived:
    """What is too dear to work out twice a second for hundreds of scenes."""

    standings: dict[DetectorName, ScheduleState] = field(default_factory=dict)
    overspent: tuple[float, bool] | None = None


class SceneLearner:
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
        self._last_turn_s = -math.inf
        self.pending: Sequence[Segment] = ()
        """Footage that is still with the recorder, and is handed over before any training."""
        self._max_segments = max_segments
        self._guided_s = -math.inf
        self._derived = _Derived()

    def configure(self, config: SceneConfig, recipes: Mapping[str, Recipe], now_s: float) -> None:
        if config.training != self.config.training:
            self._guided_s = now_s
        if (config, recipes) != (self.config, self.recipes):
            self._derived = _Derived()
            self.requests = {d: o for d, o in self.requests.items() if d in config.detectors}
            self.failures = {}
        self.config, self.recipes = config, recipes

    def keep(self, footage: PendingSegment) -> None:
        learning = self.config.learning
        size_bytes = learning.record_mb * 1e6 * len(self.recipes)
        self.record.add(
            footage, Quota(size_bytes, learning.memory_days * 86_400, self._max_segments)
        )
        self._derived = _Derived()

    def on_ping_of(self, episodes: Iterable[EventSpan], now_s: float) -> None:
        """Take in events with their present marks."""
        before = self._guidance()
        self.record.note(episodes, with_marks=True)
        self._derived = _Derived()
        if self._guidance() != before:
            self._guided_s = now_s
            self.record.save()

    def request(self, by: str, now_s: float) -> None:
        """A person asks for a candidate of each detector."""
        for detector in self.config.detectors:
            if not self.standing(detector, now_s).views_to_learn(asked=True):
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
        orders = list(self.requests.values())
        for detector in self.config.detectors:
            failure = self.failures.get(detector)
            if not (failure and failure.is_cooling(now_s)) and (
                origin := self.standing(detector, now_s).due()
            ):
                orders.append(TrainingRequest(detector, origin, now_s))
        return max(orders, key=lambda order: order.urgency, default=None)

    def place_in_queue(self, now_s: float) -> tuple[int, float] | None:
        """The lowest trains next: the most urgent, and then whose last turn is longest ago."""
        order = self.wanted(now_s)
        return (-order.urgency, self._last_turn_s) if order else None

    def begin(self, order: TrainingRequest, now_s: float) -> TrainingJob:
        detector, learning = order.detector, self.config.learning
        self.pending = ()
        standing = self.standing(detector, now_s)
        asked = order.origin == "retrained"
        views = standing.views_to_learn(asked=asked)
        reader = self._reader(detector, self.recipes)
        live = self.model_store.live_entry(detector)
        # What a person's chosen model raises stays abnormal until a person says otherwise.
        may_learn_events = learning.learn_recurring_events and (asked or not standing.held)
        seen_until_s = standing.lesson.seen_until_s
        job = TrainingJob(
            detector=detector,
            recipes={view: self.recipes[view] for view in views},
            settings=self.config.training.for_views(views, of=self.config.cameras),
            reader=reader.only(views),
            episodes=tuple(self.record.episodes),
            normal_after_s=learning.normal_after_s if may_learn_events else None,
            only_for_events_after_s=seen_until_s if order.origin == "caught_up" else None,
            live_path=self.model_store.path(live.version) if live else None,
            live_reader=reader.only(standing.known_views),
            out_path=self.model_store.folder / f".trained{PARTIAL_SUFFIX}",
            keeps_shape=any(recipe.keeps_shape for recipe in self.recipes.values()),
        )
        lesson = LastTraining(
            trained_at_s=self.record.recorded_s,
            checked_at_s=self.record.recorded_s,
            seen_until_s=reader.segments[-1].end_s if reader.segments else 0.0,
            footage_s=self.record.since_change_s,
            guidance=self._guidance(),
        )
        if asked:
            self.requests.pop(detector, None)
        self.running, self._last_turn_s = (
            RunningTraining(replace(order, since_s=now_s), job, lesson),
            now_s,
        )
        self.record.lend(reader.segments)
        return job

    def finish(self, outcome: TrainingResult, now_s: float) -> LiveModel | None:
        """Take the outcome of the running job. Returns a model that is to be swapped in."""
        assert self.running
        running, self.running = self.running, None
        self.record.lend(())
        self._derived = _Derived()
        try:
            if not outcome.error:
                live = self._shelve(running, outcome, now_s)
                self.failures.pop(running.order.detector, None)
                self.record.save()
                return live
        except InputError as error:
            outcome = TrainingResult(error=str(error))
        except OSError as error:
            outcome = TrainingResult(error=f"The model cannot be stored: {error.strerror}.")
        finally:
            self._derived = _Derived()
            remove_partial_files(self.model_store.folder)
        earlier = self.failures.get(running.order.detector)
        count = earlier.count + 1 if earlier and earlier.too_little == outcome.too_little else 1
        failure = TrainingFailure(running.order, outcome.error, now_s, count, outcome.too_little)
        self.failures[running.order.detector] = failure
        log.log(
            logging.INFO if outcome.too_little else logging.ERROR,
            "%s: %s",
            self.name,
            outcome.error,
        )
        return None

    def make_live(self, entry: ModelEntry, by: str, now_s: float) -> None:
        if obstacle := self.obstacle(entry):
            raise InputError(obstacle)
        if entry is self.model_store.live_entry(entry.detector):
            return
        self.model_store.make_live(entry.version, now_s, by)
        if lesson := self.record.lessons.get(entry.detector):
            self.record.lessons[entry.detector] = replace(lesson, withheld_at_s=None)
            self.record.save()
        self.failures.pop(entry.detector, None)
        self._derived = _Derived()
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
        """The views that a version can judge now."""
        return (
            unchanged_views(entry.detector, entry.recipes, self.recipes) if entry else frozenset()
        )

    def reader_for(self, entry: ModelEntry) -> SegmentReader:
        """The footage that a version can judge."""
        return self._reader(entry.detector, entry.recipes)

    def _reader(self, detector: DetectorName, recipes: Mapping[str, Recipe]) -> SegmentReader:
        return replace(self.record.reader(detector, recipes), time_zone=self.config.time_zone)

    def standing(self, detector: DetectorName, now_s: float) -> ScheduleState:
        standing = self._derived.standings.get(detector)
        if standing is None:
            standing = self._derived.standings[detector] = self._standing(detector)
        if standing.guidance_changed and 0 <= now_s - self._guided_s < SETTLING_S:
            standing = replace(standing, guidance_changed=False)
        if self.pending and not self.record.fault and standing.unknown_views:
            usable = {setup_of(self.recipes): frozenset(self.recipes)}
            standing = replace(standing, tallies=tally(self.pending, usable, standing.tallies))
        return standing

    def is_overspent(self, now_s: float) -> bool:
        known = self._derived.overspent
        if known is None or abs(now_s - known[0]) > 60:
            limit = self.config.learning.overspent_above
            if limit is None:
                limit = allowance(self.config.training.false_events_per_day)
            known = self._derived.overspent = now_s, spent(self.record.episodes, now_s) > limit
        return known[1]

    def _standing(self, detector: DetectorName) -> ScheduleState:
        reader = self.record.reader(detector, self.recipes)
        live, lesson = self.model_store.live_entry(detector), self._lesson(detector)
        return ScheduleState(
            config=self.config.learning,
            recorded_s=self.record.recorded_s,
            tallies=tally(
                reader.segments, reader.views, dict.fromkeys(self.recipes, ViewFootage())
            ),
            has_model=live is not None,
            known_views=self.views_of(live),
            held=bool(live and live.held),
            lesson=lesson,
            guidance_changed=lesson.guidance not in ("", self._guidance()),
            events_recur=self._events_recur(lesson),
        )

    def _lesson(self, detector: DetectorName) -> LastTraining:
        """If the record was lost, it is first to hold as much as the live model learned from."""
        live = self.model_store.live_entry(detector)
        assumed = LastTraining(footage_s=live.summary.seconds if live else 0.0)
        return self.record.lessons.get(detector, assumed)

    def _events_recur(self, lesson: LastTraining) -> bool:
        learning = self.config.learning
        latest_s = max((e.end_s for e in self.record.episodes if not e.mark), default=-math.inf)
        if not learning.learn_recurring_events or latest_s <= lesson.seen_until_s:
            return False
        recent_s = (
            time_s
            for e in self.record.episodes
            if not e.mark and e.end_s >= latest_s - recurrence.WINDOW_S
            for span in recurrence.spans_of(e)
            for time_s in span
        )
        return len(recurrence.occasions(recent_s, learning.normal_after_s)) >= recurrence.OCCASIONS

    def _guidance(self) -> str:
        marks = sorted(
            (episode.key, episode.mark) for episode in self.record.episodes if episode.mark
        )
        text = f"{marks}{self.config.training.model_dump_json()}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def _shelve(
        self, running: RunningTraining, outcome: TrainingResult, now_s: float
    ) -> LiveModel | None:
        order, job, lesson = running.order, running.job, running.lesson
        before = self._lesson(order.detector)
        if not outcome.trained:
            self.record.lessons[order.detector] = replace(
                before, checked_at_s=lesson.checked_at_s, seen_until_s=lesson.seen_until_s
            )
            return None
        model = load_model(job.out_path)
        warm_up(model)
        entry = entry_for(model, self.model_store.next_version(), order.origin, now_s)
        live = self.model_store.live_entry(order.detector)
        overtaken = (
            live and self.model_store.path(live.version)
        ) != job.live_path or self.views_of(entry) != entry.recipes.keys()
        if overtaken and order.origin != "retrained":
            # Meanwhile a person chose a model or changed a view. The schedule will decide anew.
            return None
        entry.created_by, entry.notes = order.by, outcome.notes
        entry.footage_span_s = job.reader.segments[0].start_s, job.reader.segments[-1].end_s
        withheld_at_s = before.withheld_at_s
        goes_live = order.origin != "retrained" and not outcome.lost
        if outcome.lost:
            events = "an event that is" if outcome.lost == 1 else f"{outcome.lost} events that are"
            entry.notes += (f"It misses {events} marked real, which the live model found.",)
            if order.origin != "retrained" and withheld_at_s is None:
                withheld_at_s = lesson.trained_at_s
        self.model_store.add(entry, job.out_path, live=goes_live)
        self.record.lessons[order.detector] = replace(
            lesson, withheld_at_s=None if goes_live else withheld_at_s
        )
        fate = "is live" if goes_live else "waits for a person to make it live"
        log.info("%s: %s model %d %s", self.name, order.detector, entry.version, fate)
        return LiveModel(entry.version, model) if goes_live else None
