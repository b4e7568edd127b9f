"""Turning scores into sustained events, with hysteresis, and wording why one was raised."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from common.registry import ACTIVITY, CLOSED, REASONS, ReasonText
from common.settings import ScoreName
from fusion_server.domain.frames import BREAK_S, Cause, FrameScore, FusedFrame

Verdict = Literal["real", "false", "drill"]
"""What an operator marks an event as. A drill was rightly raised, but needs no response."""
RIGHTLY_RAISED: frozenset[Verdict] = frozenset({"real", "drill"})
"""Events with these marks are never learned, and do not count against the false-alarm budget."""

THRESHOLD = 1.0
HOLD_S = 0.2
"""How long the score stays at the threshold or above before an event is raised."""
RELEASE = 0.8
"""An event lasts while the score is above this."""
QUIET_S = 2.0
"""An event ends after this long below `RELEASE`, or without a score."""

# Two abnormal pictures raise an event only if they are this close. Otherwise it takes a third.
_PAIR_S = 0.6


@dataclass(frozen=True, slots=True)
class Event:
    """A sustained period of scores above the threshold."""

    start_s: float
    raised_s: float
    """When a live system would have known."""
    end_s: float
    """While the event is open, its latest abnormal instant."""
    peak: float
    peak_s: float
    """When the reason that names it scored highest. With one reason, that is the peak's time."""
    causes: tuple[Cause, ...]
    """What was seen at `peak_s`, strongest first. The first has the most telling reason."""
    detectors: tuple[ScoreName, ...]
    closed: bool = False
    found_late: bool = False
    """It was found in descriptors that an edge kept through an outage."""
    gain: float = 1.0
    """The factor by which the sensitivity multiplied the scores when it began."""

    @property
    def views(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(cause.view for cause in self.causes))


class EventTracker:
    """The event state of one scene. All its detectors feed it, so one incident is one event.

    Each method returns an event twice in its life: open when it is raised, and closed.
    """

    def __init__(self) -> None:
        self._event: Event | None = None
        self._raised = False
        self._captures_s: list[float] = []
        """When the abnormal pictures of an event that is not raised yet were captured."""
        self._naming = (0, 0.0)
        """The rank and the score of the reason that names the event."""
        self._above_since_s: dict[str, float] = {}

    @property
    def active(self) -> Event | None:
        return self._event if self._raised else None

    def add(
        self, frame: FusedFrame, frame_scores: Sequence[FrameScore], gain: float = 1.0
    ) -> list[Event]:
        """Take the detectors' scores of one fused frame."""
        top = max(frame_scores, key=lambda frame_score: frame_score.score)
        now_s = top.time_s
        changes = self.advance(now_s)
        above = [each for each in frame_scores if each.score >= THRESHOLD]
        reasons = (reason_of(each.causes) for each in above)
        self._above_since_s = {each: self._above_since_s.get(each, now_s) for each in reasons}
        if top.score < (RELEASE if self._raised else THRESHOLD):
            if not self._raised:
                self._event = None
            return changes
        held = self._raised or self._holds(frame, top)
        if (event := self._event) is None:
            event = Event(now_s, now_s, now_s, 0.0, now_s, top.causes, (), gain=gain)
            self._naming = rank_of(top.causes), top.score
        detectors = tuple(dict.fromkeys((*event.detectors, *(each.detector for each in above))))
        event = replace(event, end_s=now_s, peak=max(event.peak, top.score), detectors=detectors)
        for frame_score in above:
            event = self._named(event, frame_score)
        if held and not self._raised:
            self._raised = True
            event = replace(event, raised_s=now_s)
            changes.append(event)
        self._event = event
        return changes

    def _named(self, event: Event, candidate: FrameScore) -> Event:
        """Scores of different detectors say little against each other, so rank comes first.

        A reason of a higher rank must last as long as it would to raise an event of its own.
        What moved and that it was the wrong hour are both worth knowing, so both causes stay.
        """
        by_hour = candidate.detector in (ACTIVITY, CLOSED)
        others = tuple(c for c in event.causes if (c.reason in (ACTIVITY, CLOSED)) != by_hour)
        naming = rank_of(candidate.causes), candidate.score
        held_s = candidate.time_s - self._above_since_s[reason_of(candidate.causes)]
        if naming <= self._naming or (naming[0] > self._naming[0] and held_s < HOLD_S - 0.005):
            is_new = others and others == event.causes
            return replace(event, causes=others + candidate.causes) if is_new else event
        self._naming = naming
        return replace(event, peak_s=candidate.time_s, causes=candidate.causes + others)

    def _holds(self, frame: FusedFrame, top: FrameScore) -> bool:
        """Whether new pictures have been abnormal for long enough.

        A silent view gives its last picture to several fused frames, which proves nothing more.
        """
        drivers = (frame.views[cause.view] for cause in top.causes if cause.view in frame.views)
        captured_s = max((descriptor.time_s for descriptor in drivers), default=top.time_s)
        captures_s = self._captures_s
        if self._event is None or captured_s - captures_s[-1] > BREAK_S:
            self._event, captures_s[:] = None, [captured_s]
        elif captured_s > captures_s[-1]:
            captures_s.append(captured_s)
        span_s = captures_s[-1] - captures_s[0]
        # The margin keeps a hold of a whole number of frames from hanging on a rounding error.
        return span_s >= HOLD_S - 0.005 and (span_s <= _PAIR_S or len(captures_s) > 2)

    def advance(self, now_s: float) -> list[Event]:
        """Let time pass, also when nothing is scored."""
        if self._event and now_s - self._event.end_s > QUIET_S + 0.005:
            return self.finish()
        return []

    def finish(self) -> list[Event]:
        """Close what is open, at the end of a take or of the process."""
        event = self.active
        self._event, self._raised, self._above_since_s = None, False, {}
        return [replace(event, closed=True)] if event else []


_OTHERWISE = ReasonText(
    "Unusual movement", "the movement was unlike what the scene has learned", rank=0
)
_PLACES = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


def reason_of(causes: Sequence[Cause]) -> str:
    return causes[0].reason if causes else ""


def rank_of(causes: Sequence[Cause]) -> int:
    """How telling the reason of these causes is."""
    return REASONS.get(reason_of(causes), _OTHERWISE).rank


def headline_of(reason: str) -> str:
    return REASONS.get(reason, _OTHERWISE).headline


def headline(causes: Sequence[Cause]) -> str:
    """A few words for a title. The strongest cause comes first."""
    return headline_of(reason_of(causes)) if causes else "No clear cause"


def explanation(causes: Sequence[Cause]) -> str:
    """One or two sentences: what was seen, by which cameras, and where in the picture."""
    if not causes:
        return "No one place or kind of movement stood out."
    first = causes[0]
    seen = REASONS.get(first.reason, _OTHERWISE).seen
    text = f"{seen.capitalize()}, {_place(first.region)} of the picture from {first.view}."
    if others := list(dict.fromkeys(c.view for c in causes if c.view != first.view)):
        names = " and ".join(filter(None, (", ".join(others[:-1]), others[-1])))
        text += f" It was abnormal in {names} too."
    return text


def _place(region: tuple[float, float, float, float]) -> str:
    left, top, right, bottom = region
    if (right - left) * (bottom - top) > 0.5:
        return "across most"
    column, row = (min(max(int(1.5 * both), 0), 2) for both in (left + right, top + bottom))
    return _PLACES[row][column]
