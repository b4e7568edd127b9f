"""Finds people who were upright and now lie, from the boxes and the posture of their figures.

Every limit is a share of the person's own standing height, so distance does not matter.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from common.features.appearance import FAR_LENGTH, SURELY_PERSON
from fusion_server.detectors.appearance.reports import AppearanceReport, Box, Figure

STAY_S = 1.3
"""How long someone lies before that counts."""
FAR_STAY_S = 4.0
"""A far figure may be anything, so it counts only once it has kept still for this long."""
SAME_PLACE = 0.3
"""Boxes with this intersection over union are in the same place."""

_COLLAPSE_S = 10.0
"""The longest that going down may take."""
_UPRIGHT_ASPECT, _LYING_ASPECT = 1.5, 1.3
_STOUT_ASPECT = 1.25
"""Enough for a far figure, whose box takes in its shadow, and for one that looks upright."""
_LOOKS_UPRIGHT = 0.2
MOVING_SHARE = 0.25
# Sitting on a chair lowers the head by 0.3 of the height, and bending or squatting by 0.4. None of
# them is longer than 0.6. A bed raises a body by 0.3.
_LEAST_DROP, _MOST_HEIGHT, _LEAST_LENGTH, _MOST_LIFT = 0.4, 0.6, 0.65, 0.35
_DEEP_DROP = 0.7
"""A body in a heap, or along the line of sight, is not long. Its head is lower than any squat's."""
_LEAST_AREA = 0.4
"""What lies has this share of the upright figure's area or more, so it is not a dropped coat."""
_FEWEST_UPRIGHT, _FRAGMENT = 2, 4
_UNSEEN_S = 3600.0
"""Someone who has joined the background stays down for this long, unless something moves there."""
_MOST_DOWN, _MOST_REMEMBERED = 8, 48


def is_upright(figure: Figure) -> bool:
    """Whether it stands, or sits on a chair."""
    box = figure.box
    if _looks_upright(figure) or (box.height <= FAR_LENGTH and figure.moving > MOVING_SHARE):
        return box.height >= _STOUT_ASPECT * box.width
    return figure.person > SURELY_PERSON and box.height >= _UPRIGHT_ASPECT * box.width


def is_lying(figure: Figure) -> bool:
    return _is_flat(figure) or _looks_lying(figure)


def _is_flat(figure: Figure) -> bool:
    """People side by side have a flat box too, but look upright."""
    return figure.box.width >= _LYING_ASPECT * figure.box.height and not _looks_upright(figure)


def _looks_upright(figure: Figure) -> bool:
    return figure.person > SURELY_PERSON and figure.lying < _LOOKS_UPRIGHT


def _looks_lying(figure: Figure) -> bool:
    return figure.person > 0.5 and figure.lying > 0.5


@dataclass(frozen=True, slots=True)
class _Track:
    figure: Figure
    upright: list[tuple[float, Figure]]
    """When and how it, or a figure that merged with it, was last seen upright."""
    met_low_s: float
    """When it last merged with something that was low already, such as a dog or a sleeper."""


@dataclass(slots=True)
class Fall:
    """Someone who has gone down."""

    box: Box
    standing: Box
    standing_area: float
    since_s: float
    seen_s: float
    sure: bool = False
    """The figure was near, surely a person, and lay at full length."""
    moved_s: float = -math.inf
    still: bool = False
    """They kept still when last seen. If they vanish then, they have joined the background."""
    confirmed: bool = False
    """They have stayed down for `STAY_S`."""
    is_usual: bool = False
    """They lie where that is normal. They are still followed, so that turning over is no fall."""


class FallTracker:
    """A tracker of one view's figures, which follows each fall until the person is up."""

    def __init__(self, usual_places: Sequence[Box] = ()) -> None:
        """Lying down in one of `usual_places`, such as a bed, is no fall."""
        self._usual_places = usual_places
        self._tracks: list[_Track] = []
        self._falls: list[Fall] = []

    def use_places(self, usual_places: Sequence[Box]) -> None:
        """Someone who lies in one of the new places is no longer down."""
        self._usual_places = usual_places
        for fall in self._falls:
            fall.is_usual |= fall.confirmed and self._is_usual(fall)

    def cut(self) -> None:
        """Pictures are missing, so a figure cannot be followed into the next one."""
        self._tracks = []

    def add(self, report: AppearanceReport) -> list[Fall]:
        self._falls = [fall for fall in self._falls if self._continues(fall, report)]
        now_s = report.time_s
        self._tracks = [self._follow(figure, now_s) for figure in report.figures]
        for figure, track in zip(report.figures, self._tracks, strict=True):
            if (
                is_lying(figure)
                and now_s - track.met_low_s > _COLLAPSE_S
                and len(self._falls) < _MOST_DOWN
                and not any(fall.box.shared_area(figure.box) for fall in self._falls)
                and not _is_fragment(figure, report)
                and (standing := _fell_from(track, figure, now_s))
            ):
                self._falls.append(Fall(figure.box, standing.box, standing.area, now_s, now_s))
        return [fall for fall in self._falls if not fall.is_usual]

    def _follow(self, figure: Figure, now_s: float) -> _Track:
        box, margin = figure.box, figure.box.length / 8
        before = [each for each in self._tracks if box.shared_area(each.figure.box, margin)]
        seen = before[0].upright if len(before) == 1 else {s for t in before for s in t.upright}
        upright = sorted(seen)[-_MOST_REMEMBERED:]
        met_low_s = max((each.met_low_s for each in before), default=-math.inf)
        if len(before) > 1:
            largest, *others = (each.figure for each in before)
            if any(
                _could_be_fallen(*pair) for o in others for pair in ((o, largest), (largest, o))
            ):
                met_low_s = now_s
        if is_upright(figure):
            upright.append((now_s, figure))
        return _Track(figure, upright, met_low_s)

    def _continues(self, fall: Fall, report: AppearanceReport) -> bool:
        now_s, height = report.time_s, fall.standing.height
        figures = [each for each in report.figures if each.box.shared_area(fall.box)]
        things = [each for each in report.things if each.box.shared_area(fall.box)]
        body = next(iter(figures), None)
        if body is None:
            if fall.confirmed and fall.still and not fall.is_usual:
                return 0 <= now_s - fall.seen_s < _UNSEEN_S
            if not things:
                return False
            is_low = is_long = False
        else:
            is_low = body.box.top >= fall.standing.top + _LEAST_DROP * height
            is_low &= not (_looks_upright(body) and is_upright(body))
            is_long = body.box.width >= _LEAST_LENGTH * height
            if is_low and is_long and _is_flat(body):
                fall.box = body.box
                fall.sure |= height > FAR_LENGTH and body.person > SURELY_PERSON
        fall.still = body is None or body.moving <= MOVING_SHARE
        if fall.confirmed:
            # The figure of a helper or a passer-by merges with theirs: tall, but still as long.
            if body is None or is_low or is_long:
                fall.seen_s = now_s
                return True
            fall.still = False
            return 0 <= now_s - fall.seen_s < STAY_S
        if body and not is_low:
            return False
        # Someone who walks towards a high camera and bends is low too, until they straighten.
        if not fall.still or (body and not fall.sure and not is_lying(body)):
            fall.moved_s = now_s
        # Part of a body may have the ground's grey. With less in sight, it takes longer to be sure.
        seen = max(sum(f.area for f in figures), fall.sure * sum(t.area for t in things))
        if fall.sure and seen >= _LEAST_AREA * fall.standing_area:
            stayed = fall.still and now_s - fall.since_s >= STAY_S
        else:
            stayed = now_s - max(fall.since_s, fall.moved_s) >= FAR_STAY_S
        if not stayed or seen < _LEAST_AREA / 3 * fall.standing_area:
            return 0 <= now_s - fall.since_s < _COLLAPSE_S
        fall.confirmed, fall.seen_s = True, now_s
        fall.is_usual = self._is_usual(fall)
        return True

    def _is_usual(self, fall: Fall) -> bool:
        return any(fall.box.overlap(place) >= SAME_PLACE for place in self._usual_places)


def _is_fragment(figure: Figure, report: AppearanceReport) -> bool:
    """Whether it may be a limb or the shadow of a far larger figure beside it."""
    return any(
        other.area > _FRAGMENT * figure.area
        and other.box.shared_area(figure.box, other.box.length / 2)
        for other in report.figures
    )


def _could_be_fallen(figure: Figure, upright: Figure) -> bool:
    """Whether a figure has the shape and size that the upright one would have if it lay."""
    return (
        _is_flat(figure)
        and is_upright(upright)
        and (figure.person > 0.5 or upright.box.height <= FAR_LENGTH)
        and figure.box.height <= _MOST_HEIGHT * upright.box.height
        and figure.box.width >= _LEAST_LENGTH * upright.box.height
        and figure.area >= _LEAST_AREA * upright.area
    )


def _fell_from(track: _Track, figure: Figure, now_s: float) -> Figure | None:
    """The upright figure of which this one is the fallen form, if there is one."""
    box = figure.box
    timed = [(time_s, each) for time_s, each in track.upright if 0 < now_s - time_s <= _COLLAPSE_S]
    recent = [upright for _, upright in timed]
    # One sight of them upright is enough if their look has changed as their shape has.
    if len(recent) < (1 if _looks_lying(figure) else _FEWEST_UPRIGHT):
        return None
    # What is under half as tall as the figure has been was only a part of it.
    tallest = max(upright.box.height for upright in recent)
    for upright in reversed(recent):
        stood = upright.box
        if (
            stood.height >= tallest / 2
            and box.top - stood.top >= _LEAST_DROP * stood.height
            and stood.bottom - box.bottom <= _MOST_LIFT * stood.height
            and _could_be_fallen(figure, upright)
            and box.shared_area(stood, stood.height / 2)
        ):
            return upright
    # A walker's head drops too, on coming towards the camera. So only the last second counts.
    last = max(
        (u for time_s, u in timed if timed[-1][0] - time_s < 1.1), key=lambda u: u.box.height
    )
    is_deep = box.top - last.box.top >= _DEEP_DROP * last.box.height
    is_whole = figure.area >= _LEAST_AREA * last.area and box.shared_area(last.box, box.length / 2)
    return last if is_deep and is_whole and _looks_lying(figure) and last.lying < 0.5 else None
