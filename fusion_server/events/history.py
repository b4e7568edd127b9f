"""Recording what lies between events: each second's score and activity, and the unusual moments."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from common.config.folder import Site
from common.features.motion import SPEEDS
from common.registry import DETECTORS
from common.runtime.worker import Worker
from fusion_server.domain.events import HOLD_S, QUIET_S, RELEASE
from fusion_server.domain.frames import BREAK_S, FrameScore, FusedFrame
from fusion_server.events.evidence import PRIVATE, EvidenceFetcher
from fusion_server.events.recorder import bounded_causes
from fusion_server.scoring.pipeline import ScoredFrame
from fusion_server.scoring.scene import Scene
from fusion_server.store import event_table, moments
from fusion_server.store.flags import Flags
from fusion_server.store.overrides import Overrides, past_quiet_reason
from fusion_server.store.records import Evidence, StoredEvent
from fusion_server.store.score_series import ScoreSeries, Second, write_interval_s
from fusion_server.store.writer import DISK_TIMEOUT_S, DatabaseWriter, PendingWrite

APART_S = 10
"""A moment has the highest score from this long before it to this long after it."""

_SILENCE_S = 15.0
"""After this long without a frame, nothing more will come to compare the last ones with."""
_PICTURE_WAIT_S = 15.0
_MAX_UNWRITTEN_SECONDS = 100_000
_MAX_CAUSES = 3


@dataclass(slots=True)
class SecondSummary:
    """The fused frames of one second, summed up."""

    time_s: int
    activity: float
    peak: float = 0.0
    scored_views: set[str] = field(default_factory=set)
    held: float = 0.0
    """The highest score that lasted for `HOLD_S`; infinite during an event."""
    top: FrameScore | None = None
    """The score of the frame that reached `held`."""
    gain: float = 1.0


class MomentFinder:
    """A finder of the moments in one stream of scored frames. It takes its time from the frames."""

    def __init__(self) -> None:
        self.seconds: list[SecondSummary] = []
        self.moments: list[SecondSummary] = []
        """The caller takes the finished seconds and the moments from these two lists."""
        self._second: SecondSummary | None = None
        self._holding: deque[tuple[float, float]] = deque()
        self._frame_s = self._event_until_s = -math.inf
        self._judged: deque[SecondSummary] = deque(maxlen=APART_S)
        self._unjudged: deque[SecondSummary] = deque()

    def add(self, scored: ScoredFrame) -> None:
        time_s, second = scored.frame.time_s, self._second
        if second is None or second.time_s != int(time_s):
            if second and time_s < second.time_s:  # The clock was set back.
                self.finish()
            elif second and int(time_s) == second.time_s + 2 and time_s - self._frame_s <= BREAK_S:
                # At one frame a second, jitter leaves out a second that was watched all the same.
                self.seconds.append(replace(second, time_s=second.time_s + 1))
            self._end_second(int(time_s))
            second = self._second = SecondSummary(int(time_s), _activity(scored.frame))
        self._frame_s, top = time_s, None
        for frame_score in scored.frame_scores:
            # A rule such as closed hours also scores, but does not make a view watched.
            if frame_score.detector in DETECTORS:
                second.scored_views.update(frame_score.view_scores)
            if top is None or frame_score.score > top.score:
                top = frame_score
        if top is None:
            return
        second.peak = max(second.peak, top.score)
        held = self._held(time_s, top.score)
        lasts = top.score >= RELEASE and 0 <= time_s - self._event_until_s <= QUIET_S
        if lasts or any(not event.closed for event in scored.events):
            self._event_until_s, held = time_s, math.inf
        if held > second.held:
            second.held, second.top, second.gain = held, top, scored.gain

    def finish(self) -> None:
        """The stream has ended, or paused for long."""
        self._end_second(math.inf)
        self._judged.clear()
        self._holding.clear()

    def _held(self, time_s: float, score: float) -> float:
        holding = self._holding
        if holding and time_s - holding[-1][0] > BREAK_S:
            holding.clear()
        holding.append((time_s, score))
        # The same margin as the event tracker's, so that both count the same frames.
        from_s = time_s - HOLD_S + 0.005
        while len(holding) > 1 and holding[1][0] <= from_s:
            holding.popleft()
        return min(score for _, score in holding) if holding[0][0] <= from_s else 0.0

    def _end_second(self, next_s: float) -> None:
        if self._second:
            self.seconds.append(self._second)
            self._unjudged.append(self._second)
            self._second = None
        while self._unjudged and next_s - self._unjudged[0].time_s > APART_S:
            second = self._unjudged.popleft()
            before = (s.held for s in self._judged if second.time_s - s.time_s <= APART_S)
            after = (s.held for s in self._unjudged)
            if max(before, default=0) < second.held >= max(after, default=0):
                self.moments += [second] if second.held < math.inf else []
            self._judged.append(second)


def _activity(frame: FusedFrame) -> float:
    shares = [sum(view.motion[SPEEDS].tolist()) for view in frame.views.values()]
    return float(sum(shares) / max(len(shares), 1))


@dataclass(slots=True)
class _Stream:
    finder: MomentFinder = field(default_factory=MomentFinder)
    fed: bool = True
    fed_s: float = 0.0
    period: int = 0
    peaks: list[float] = field(default_factory=list)
    """Of the moments that were stored in this period."""


@dataclass(frozen=True, slots=True)
class _PendingMoment:
    moment: StoredEvent
    fetcher: EvidenceFetcher
    since_s: float

    def is_fetched(self, scene: Scene, now_s: float) -> bool:
        if abs(now_s - self.since_s) > _PICTURE_WAIT_S:
            return True
        # An edge answers one request for a picture at a time, and an event's comes first.
        return not scene.pipeline.tracker.active and self.fetcher.advance(self.moment, scene, now_s)

    def change(self) -> PendingWrite:
        moment = replace(self.moment, evidence=self.fetcher.conclude())
        return PendingWrite("moment", moment.id, partial(moments.save, moment=moment))


class HistoryRecorder:
    """The recorder of every scene's series and moments. For the scoring thread; it never waits."""

    def __init__(
        self,
        series: "SeriesWriter",
        writer: DatabaseWriter,
        flags: Flags,
        overrides: Overrides,
        new_fetcher: Callable[[StoredEvent], EvidenceFetcher],
    ) -> None:
        self._series = series
        self._writer = writer
        self._flags = flags
        self._overrides = overrides
        self._new_fetcher = new_fetcher
        self._streams: dict[tuple[str, bool], _Stream] = {}
        self._fetching: list[_PendingMoment] = []
        self._unsubmitted: list[PendingWrite] = []
        self._submitted_s = 0.0

    def observe(self, scene: Scene, results: Sequence[ScoredFrame], *, late: bool = False) -> None:
        """`late` frames were kept by edges through an outage. They are a stream of their own."""
        if (stream := self._streams.get((scene.name, late))) is None:
            stream = self._streams[scene.name, late] = _Stream()
        stream.fed = True
        for scored in results:
            stream.finder.add(scored)

    def tick(self, scenes: Mapping[str, Scene], now_s: float, *, closing: bool = False) -> None:
        for (name, late), stream in list(self._streams.items()):
            if stream.fed:
                stream.fed, stream.fed_s = False, now_s
            if closing or name not in scenes or abs(now_s - stream.fed_s) > _SILENCE_S:
                stream.finder.finish()
                del self._streams[name, late]
            if name in scenes:
                self._collect(scenes[name], stream, now_s, late=late)
        fetching, self._fetching = self._fetching, []
        for pending in fetching:
            if (scene := scenes.get(pending.moment.scene)) is None:
                continue
            if closing or pending.is_fetched(scene, now_s):
                self._unsubmitted.append(pending.change())
            else:
                self._fetching.append(pending)
        due = closing or abs(now_s - self._submitted_s) >= write_interval_s(len(scenes))
        if self._unsubmitted and due:
            # Events that wait for a failing disk need the writer's room more.
            if not self._writer.fault:
                self._writer.submit(self._unsubmitted)
            self._unsubmitted, self._submitted_s = [], now_s

    def _collect(self, scene: Scene, stream: _Stream, now_s: float, *, late: bool) -> None:
        finder = stream.finder
        seconds, found, finder.seconds, finder.moments = finder.seconds, finder.moments, [], []
        for second in seconds:
            quiet = past_quiet_reason(
                self._flags, self._overrides, scene.name, scene.config, second.time_s
            )
            summary = Second(
                second.peak,
                second.activity,
                seen=True,
                scored=bool(second.scored_views),
                complete=second.scored_views >= scene.cameras.keys(),
                snoozed=quiet in ("snoozed", "muted"),
                disarmed=quiet == "disarmed",
            )
            self._series.add(scene.name, second.time_s, summary)
        quota = moments.QUOTAS[0]
        for second in found:
            if second.held >= RELEASE:
                self._series.add(scene.name, second.time_s, Second(near_miss=True))
            if (period := second.time_s // quota.period_s) != stream.period:
                stream.period, stream.peaks = period, []
            higher = sum(peak >= second.held for peak in stream.peaks)
            # While the database cannot be written, a picture would be a file that nothing names.
            if second.top and quota.admits(second.held, higher) and not self._writer.fault:
                stream.peaks.append(second.held)
                moment = _moment(scene, second.top, second, late=late)
                self._fetching.append(_PendingMoment(moment, self._new_fetcher(moment), now_s))


def _moment(scene: Scene, top: FrameScore, second: SecondSummary, *, late: bool) -> StoredEvent:
    causes = bounded_causes(top.causes[:_MAX_CAUSES])
    strongest = max(top.view_scores, key=top.view_scores.__getitem__, default=min(scene.cameras))
    view = causes[0].view if causes else strongest
    private = view in scene.config.cameras and not scene.config.cameras[view].pictures
    return moments.moment_at(
        float(top.time_s),
        Evidence(view, "picture", "private", note=PRIVATE)
        if private
        else Evidence(view, "picture"),
        id=event_table.new_id(top.time_s),
        scene=scene.name,
        peak=round(float(second.held), 4),
        gain=second.gain,
        causes=causes,
        detectors=(top.detector,),
        model_versions={name: scene.models[name].version for name in scene.known_views},
        found_late=late,
    )


class SeriesWriter:
    """The thread that writes every scene's series. What the disk refuses is tried again."""

    def __init__(self, site: Site, scenes: Callable[[], Collection[str]]) -> None:
        self.fault = ""
        self._site = site
        self._scenes = scenes
        self._waiting: deque[tuple[str, int, Second]] = deque(maxlen=_MAX_UNWRITTEN_SECONDS)
        self._begun: set[str] = set()
        self._closed = threading.Event()
        self._worker = Worker("the history", self._run, timeout_s=DISK_TIMEOUT_S)
        self._worker.start()

    def add(self, scene: str, time_s: int, second: Second) -> None:
        self._waiting.append((scene, time_s, second))

    def close(self) -> None:
        self._closed.set()
        self._worker.finish(3.0)

    def _run(self) -> None:
        while not self._closed.is_set():
            with self._worker.task():
                self._write()
            self._closed.wait(write_interval_s(len(self._scenes())) * (10 if self.fault else 1))
        self._write()

    def _write(self) -> None:
        batches: dict[str, dict[int, Second]] = {scene: {} for scene in self._scenes()}
        for _ in range(len(self._waiting)):
            scene, time_s, second = self._waiting.popleft()
            if (seconds := batches.get(scene)) is not None:
                earlier = seconds.get(time_s)
                seconds[time_s] = Second._make(map(max, earlier, second)) if earlier else second
        self._begun &= batches.keys()
        fault = ""
        for scene, seconds in batches.items():
            series = ScoreSeries(self._site.scene_state(scene))
            try:
                if scene not in self._begun:
                    series.begin(time.time())
                    self._begun.add(scene)
                if seconds:
                    series.add(seconds)
            except OSError as error:
                fault = (
                    f"Cannot write the timeline to {series.folder}: {error.strerror}. "
                    "Free some space, or check the disk."
                )
                self._waiting.extend((scene, *pair) for pair in seconds.items())
        self.fault = fault
