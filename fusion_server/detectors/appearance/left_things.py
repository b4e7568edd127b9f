"""Finds things that someone put on the ground and walked away from."""

from collections import deque
from dataclasses import dataclass

from common.features.appearance import LOOKS_HZ, MAX_THINGS, SURELY_PERSON
from fusion_server.detectors.appearance.falls import MOVING_SHARE, SAME_PLACE, is_upright
from fusion_server.detectors.appearance.reports import AppearanceReport, Box, Figure

LEAST_WAIT_S = 10.0
"""The shortest time for which a thing is unattended before it raises an event."""

# In heights of the owner: the length of luggage, and how far it is from their feet.
_SHORTEST, _LONGEST, _FROM_FEET = 0.15, 0.6, 0.25
_REACH = 0.5
"""A thing is attended while someone is within this many heights of it."""
_HANDOVER_S = 3.0
"""A thing shows this soon after its owner has moved on, and a passer-by hides it for no longer."""


@dataclass(slots=True)
class LeftThing:
    """A thing at rest, which appeared at someone's feet."""

    box: Box
    owner_height: float
    seen_s: float
    unattended_s: float = 0.0
    owner_left: bool = False
    """Someone was seen walking off. A sitter who fades into the background has not left."""


class LeftThingTracker:
    """A tracker of the things that were put down in one view."""

    def __init__(self) -> None:
        self._walkers: deque[list[Figure]] = deque(maxlen=round(_HANDOVER_S * LOOKS_HZ))
        self._things: list[LeftThing] = []
        self._unowned: list[Box] = []
        """What came to rest with nobody beside it, as a patch of sun does."""

    def add(self, report: AppearanceReport) -> list[LeftThing]:
        now_s, figures = report.time_s, report.figures
        self._walkers.append([figure for figure in figures if figure.moving > MOVING_SHARE])
        people = [f.box for f in figures if f.person > 0.5 or f.moving > MOVING_SHARE]
        unowned_before, self._unowned = self._unowned, []
        for box in (thing.box for thing in report.things if thing.person < 0.5):
            if known := next((t for t in self._things if t.box.overlap(box) >= SAME_PLACE), None):
                reach = _REACH * known.owner_height
                known.owner_left |= any(_walks_off(w.box, known) for w in self._walkers[-1])
                if known.owner_left and not any(box.shared_area(one, reach) for one in people):
                    known.unattended_s += min(max(now_s - known.seen_s, 0), 1.0)
                known.seen_s = now_s
            elif max(map(box.overlap, unowned_before), default=0) >= SAME_PLACE:
                self._unowned.append(box)
            elif owner := self._owner_of(box):
                if len(self._things) < MAX_THINGS:
                    self._things.append(LeftThing(box, owner.height, now_s))
            # Whoever waits beside it becomes its owner by walking off.
            elif not any(_is_beside(f.box, box) for f in figures if f.person > SURELY_PERSON):
                self._unowned.append(box)
        self._things = [thing for thing in self._things if 0 <= now_s - thing.seen_s < _HANDOVER_S]
        return self._things

    def _owner_of(self, thing: Box) -> Box | None:
        """The tallest walker beside it, since a shorter one may be an arm over a table."""
        walkers = (walker for walkers in self._walkers for walker in walkers)
        beside = [w for w in walkers if _is_beside(w.box, thing)]
        if not beside:
            return None
        owner = max((walker.box for walker in beside), key=lambda box: box.height)
        is_luggage = _SHORTEST <= thing.length / owner.height <= _LONGEST
        at_feet = any(
            is_upright(walker)
            and walker.person > 0.5
            and walker.box.height >= (1 - _FROM_FEET) * owner.height
            and abs(thing.bottom - walker.box.bottom) <= _FROM_FEET * owner.height
            for walker in beside
        )
        return owner if is_luggage and at_feet else None


def _walks_off(walker: Box, thing: LeftThing) -> bool:
    is_near = thing.box.shared_area(walker, 2 * thing.owner_height) > 0
    in_reach = thing.box.shared_area(walker, _REACH * thing.owner_height) > 0
    return is_near and not in_reach and walker.height > thing.owner_height / 2


def _is_beside(person: Box, thing: Box) -> bool:
    return person.shared_area(thing, _FROM_FEET * person.height) > 0
