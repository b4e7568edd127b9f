"""Detecting the moment at which a camera is being turned, covered or uncovered.

The whole picture then moves, and a fifth of a second of that would raise a crowd event long before
the fault can be named. So every frame is checked, but only for signs that no crowd gives.

A sliding cover's edge is real movement, and a slow one hides only 2% of the picture in that time.
So it is found at the border: a cover hides a whole side of the picture at once, and has no detail
there, being out of focus. A person hides part of a side, or has detail, or soon leaves it clear.
"""

import math
from collections import deque

import cv2
import numpy as np

from common.runtime.compiled import kernel
from edge_node.health.detail import TEXTURE, THUMBNAIL, Cells, Detail, Plane, share

BACK_S = 0.7
_LINGER_S = 1.0
_LONGEST_S = 5.0
_IN_PLACE = 0.6
_MOST_IN_PLACE = 0.45
"""A turn leaves less than this share of the textured cells in place."""
_LEAST_CELLS = 16
# A pole in the wind moves the picture less than this, and the flow allows for that.
_TURN_PX = 0.03 * THUMBNAIL[0]
# A camera that shakes keeps coming back to within `_SHAKE_PX` of where it was in this time.
_SHAKE_S = 2.5
_SHAKE_PX = round(0.04 * THUMBNAIL[0])
_SAME_VIEW = 0.3
_WIPED_SHARE = 0.2


class TamperDetector:
    """A detector of the frames in which a camera is being turned or covered."""

    def __init__(self, visible: Cells) -> None:
        self._visible = visible
        self._steady_s = self._certain_s = self._until_s = -math.inf
        self._recent: deque[tuple[float, Plane]] = deque(maxlen=128)

    def add(self, time_s: float, thumbnail: Plane, earlier: Detail, now: Detail) -> bool:
        """Whether this frame's movement may be the camera's own. `earlier` is `BACK_S` old."""
        self._recent.append((time_s, thumbnail))
        while time_s - self._recent[0][0] > _SHAKE_S:
            self._recent.popleft()
        if self._is_wiped(earlier, now) or self._is_turning(time_s, earlier, now):
            self._until_s = time_s + _LINGER_S
        return time_s < self._until_s

    def add_still(self, time_s: float) -> None:
        """Take a frame that shows the same as the one before."""
        if self._recent and self._steady_s >= self._recent[-1][0]:
            self._steady_s = time_s

    def _is_wiped(self, earlier: Detail, now: Detail) -> bool:
        """What is close enough to cover a lens is out of focus: detail goes, and none comes."""
        stronger = np.maximum(earlier.strength, now.strength)
        weaker = np.minimum(earlier.strength, now.strength)
        clear = (stronger > 2 * TEXTURE) & self._visible
        wiped = (weaker < 0.7 * TEXTURE) & (weaker < stronger / 5)
        lost = share(wiped & (now.strength < earlier.strength), clear)
        net = abs(2 * lost - share(wiped, clear))
        return int(np.count_nonzero(clear)) >= _LEAST_CELLS and net >= _WIPED_SHARE

    def _is_turning(self, time_s: float, earlier: Detail, now: Detail) -> bool:
        textured = (earlier.strength > 2 * TEXTURE) & self._visible
        if np.count_nonzero(textured) < _LEAST_CELLS:
            return False
        unmoved = earlier.likeness(now) > _IN_PLACE
        in_place = share(unmoved, textured)
        if in_place >= 0.6:
            self._steady_s = time_s
        if in_place >= _MOST_IN_PLACE:
            return False
        x_px, y_px = earlier.shift_to(now)
        moved = earlier.shifted(x_px, y_px)
        along = share(moved.likeness(now) > _IN_PLACE, textured & (moved.strength > TEXTURE))
        is_far = math.hypot(x_px, y_px) >= _TURN_PX
        if along >= (0.75 if is_far else 0.4):
            turning = is_far
        else:
            # Too fast to follow, or a zoom or a roll: nothing is where it was a moment ago.
            # Faint detail counts too, since on plain ground all the strong detail is people.
            gone = max(in_place, share(unmoved, self._visible)) < 0.2
            turning = gone and time_s - self._steady_s <= 0.4
            if not turning:
                return time_s < self._until_s and time_s - self._certain_s < _LONGEST_S
        if not turning or self._has_come_back(time_s):
            return False
        self._certain_s = time_s
        return True

    def _has_come_back(self, time_s: float) -> bool:
        """Whether the camera points nearly where it did a while ago: a shake, and not a turn."""
        margin = _SHAKE_PX + 1
        now = _outline(self._recent[-1][1])[margin:-margin, margin:-margin]
        until_s = max(time_s - BACK_S, self._recent[0][0])
        for at_s, thumbnail in self._recent:
            if at_s > until_s:
                break
            likeness = cv2.matchTemplate(_outline(thumbnail), now, cv2.TM_CCOEFF_NORMED)
            # A best match on the rim of the search lies further out still.
            if likeness[1:-1, 1:-1].max() >= max(float(likeness.max()), _SAME_VIEW):
                return True
        return False


def _outline(thumbnail: Plane) -> Plane:
    """The coarser detail, which outlasts the blur and the skew of a jolt."""
    outline: Plane = np.clip(cv2.blur(thumbnail, (3, 3)) - cv2.blur(thumbnail, (11, 11)), -8, 8)
    return outline


_BACKGROUND_S = 3.0
_SEGMENT_PX = 8
_FADED = 0.7
"""A hidden segment keeps less than this share of the background's detail."""
_PLAIN = 1.5 * TEXTURE
_CHANGE = 10.0  # grey levels
_HIDDEN_SHARE = 0.7
_INTACT_SHARE = 0.25
_STEP_ROWS = 2
# Noise and people make the count of hidden rows waver by less than this.
_REVERSAL_ROWS = 12
_PARKED_S = 60.0
"""What hides a part of the picture for this long without moving becomes background."""


class CoverDetector:
    """A detector of the frames in which a cover's edge crosses the picture, from any side."""

    def __init__(self, visible: Plane) -> None:
        """`visible` is 1 where the picture is not masked, at the size `SMALL`."""
        self._rows, self._columns = _Sweep(visible), _Sweep(cv2.transpose(visible))

    def add(self, time_s: float, small: Plane, is_blank: bool) -> bool:
        """Whether a cover is moving in this picture."""
        down = self._rows.add(time_s, cv2.transpose(small), is_blank)
        across = self._columns.add(time_s, small, is_blank)
        return down or across


class _Sweep:
    """Follows a cover that enters at the first or the last row. Rows are tested in segments.

    Pictures come transposed, so that the filter along a row is vectorised across the rows.
    """

    def __init__(self, visible: Plane) -> None:
        rows, columns = visible.shape
        segments = cv2.resize(visible, (columns // _SEGMENT_PX, rows), interpolation=cv2.INTER_AREA)
        shown = segments.T > 0.5
        self._visible = shown.astype(np.float32, order="C")
        self._segments = np.maximum(shown.sum(axis=0), 0.4 * len(shown))
        self._counts = np.zeros((3, rows), np.float32)
        self._sums = np.zeros((3, rows), np.float32)
        self._background: Plane | None = None
        self._hidden = np.zeros(rows, bool)
        self._covered_ends: set[int] = set()
        self._extent, self._direction = 0, 1
        self._time_s = self._moved_s = -math.inf

    def add(self, time_s: float, picture: Plane, is_blank: bool) -> bool:
        step_s, self._time_s = time_s - self._time_s, time_s
        if self._background is None:
            self._background = picture.copy()
        background = self._background
        changed_share = _count_segments(
            picture, background, self._visible, self._sums, self._counts
        )
        hidden_share, intact, outlined = self._counts / self._segments
        hidden = hidden_share >= _HIDDEN_SHARE
        extent = int(np.count_nonzero(hidden))

        ends = {1, -1} if is_blank else set()
        for end in {1, -1} - ends if extent else ():
            clear = (outlined > 0) | ((intact >= _INTACT_SHARE) & ~hidden)
            # Rows that say nothing, such as black bars and masks, are passed over.
            outer = int(np.argmax(clear[::end])) if clear.any() else len(clear)
            rows = np.flatnonzero(hidden[::end][:outer])
            if not rows.size:
                continue
            is_whole_side = rows.size >= _STEP_ROWS and intact[::end][rows[0]] < _INTACT_SHARE / 2
            # What was already in the picture is leaving it, and a change of light is everywhere.
            is_entering = (
                self._hidden[::end][len(hidden) // 5 :].sum() <= _STEP_ROWS
                and hidden_share[::end][len(hidden) // 2 :].mean() < _INTACT_SHARE
            )
            if end in self._covered_ends or (
                is_whole_side
                and is_entering
                and _is_cover(picture.T[::end], background.T[::end], rows[0])
            ):
                ends.add(end)
        advance = self._direction * (extent - self._extent)
        if is_blank or ends - self._covered_ends:
            self._extent, self._direction, self._moved_s = extent, -1 if is_blank else 1, time_s
        elif advance >= _STEP_ROWS or advance <= -_REVERSAL_ROWS:
            self._direction = 1 if extent > self._extent else -1
            self._extent, self._moved_s = extent, time_s
        self._hidden, self._covered_ends = hidden, ends
        if not is_blank and (not ends or time_s - self._moved_s > _PARKED_S):
            relit = changed_share > _HIDDEN_SHARE
            weight = 1.0 if relit else min(step_s / _BACKGROUND_S, 1.0)
            cv2.accumulateWeighted(picture, background, weight)
        return bool(ends) and time_s - self._moved_s < _LINGER_S


def _is_cover(picture: Plane, background: Plane, row: int) -> bool:
    """Whether a row has become even, and not by showing the plain ground where someone stood."""
    now, before, ground = picture[row], background[row], np.median(background, axis=0)
    is_even = now.std() < max(_FADED * before.std(), _CHANGE)
    is_ground = np.abs(now - ground).mean() < min(np.abs(before - ground).mean() / 1.5, _CHANGE)
    return bool(now.std() < _PLAIN or (is_even and not is_ground))


@kernel
def _count_segments(
    picture: Plane, background: Plane, visible: Plane, sums: Plane, counts: Plane
) -> float:
    """Count each row's hidden, intact and newly outlined segments. The planes are transposed.

    Returns the share of all segments that differ from the background.
    """
    columns, rows = picture.shape
    now, before, change = sums[0], sums[1], sums[2]
    hidden, intact, outlined = counts[0], counts[1], counts[2]
    hidden[:] = intact[:] = outlined[:] = 0
    changed = 0
    for segment in range(columns // _SEGMENT_PX):
        now[:] = before[:] = change[:] = 0
        for x in range(segment * _SEGMENT_PX, (segment + 1) * _SEGMENT_PX):
            _add_detail(picture, x, now)
            _add_detail(background, x, before)
            new, old = picture[x], background[x]
            for y in range(rows):
                change[y] += abs(new[y] - old[y])
        shown = visible[segment]
        for y in range(rows):
            is_changed = change[y] > _CHANGE * _SEGMENT_PX
            is_textured = before[y] > TEXTURE * _SEGMENT_PX
            is_faded = is_textured & (now[y] < _FADED * before[y])
            is_hidden = is_faded | (is_changed & (now[y] < _PLAIN * _SEGMENT_PX))
            hidden[y] += shown[y] * is_hidden
            intact[y] += shown[y] * (is_textured > is_hidden)
            outlined[y] += shown[y] * (now[y] > before[y] + _PLAIN * _SEGMENT_PX)
            changed += is_changed
    return float(changed / visible.size)


@kernel
def _add_detail(plane: Plane, x: int, sums: Plane) -> None:
    """Add how far line `x` lies from the mean of the seven about it, mirrored at the ends."""
    last = len(plane) - 1
    a, b, c, here = plane[abs(x - 3)], plane[abs(x - 2)], plane[abs(x - 1)], plane[x]
    d, e = plane[last - abs(last - x - 1)], plane[last - abs(last - x - 2)]
    f = plane[last - abs(last - x - 3)]
    for y in range(len(sums)):
        total = a[y] + b[y] + c[y] + here[y] + d[y] + e[y] + f[y]
        sums[y] += abs(here[y] - total * np.float32(1 / 7))
