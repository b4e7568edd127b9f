"""The moment at which a camera is being turned, covered or uncovered.

The whole picture then moves, and a fifth of a second of that would raise a crowd event long before
the fault can be named. So every frame is checked, but only for signs that no crowd gives.
"""

import math
from collections import deque

import cv2
import numpy as np

from edge_node.health.detail import TEXTURE, THUMBNAIL, Cells, Detail, Plane, share

BACK_S = 0.7
_LINGER_S = 1.0
_LONGEST_S = 5.0
_IN_PLACE = 0.6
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
            return False
        x_px, y_px = earlier.shift_to(now)
        moved = earlier.shifted(x_px, y_px)
        along = share(moved.likeness(now) > _IN_PLACE, textured & (moved.strength > TEXTURE))
        is_far = math.hypot(x_px, y_px) >= _TURN_PX
        if along >= (0.75 if is_far else 0.4):
            turning = is_far and in_place < 0.45
        else:
            # Too fast to follow, or a zoom or a roll: nothing is where it was a moment ago.
            # Faint detail counts too, since on plain ground all the strong detail is people.
            gone = max(in_place, share(unmoved, self._visible)) < 0.2
            turning = gone and time_s - self._steady_s <= 0.4
            if not turning:
                going_on = time_s < self._until_s and time_s - self._certain_s < _LONGEST_S
                return going_on and in_place < 0.45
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
