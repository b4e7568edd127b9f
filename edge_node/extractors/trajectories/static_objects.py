"""What has come into the picture and stays there: a loiterer, someone lying, a left bag.

None of them has a trajectory, so they are found against a slowly learned background.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features.trajectories import MAX_STAYS, SHORTEST_STAY_S
from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.points import Flow
from edge_node.images.frames import Picture

Flags = NDArray[np.bool_]
Shades = NDArray[np.float32]

_DIFFERENT_LEVELS = 18.0
_STEADY_LEVELS = 10.0
_STEADY_S = 0.75
_BACKGROUND_S = 10.0
_DRIFT_S = 0.5
"""Flow is averaged over this long, in which swaying cancels and walking does not."""
_FORGETTING = 3.0
"""A spot's clock runs back this many times faster while the spot is clear."""
_SMALLEST_AREA = 0.015
"""In square body lengths."""
_SPECK_S = 3.0
"""A smaller patch that is still no larger after this long is absorbed."""
# With more than this share of the picture different, the background starts anew.
_RELIT_SHARE, _SHARE_AFTER_CUT = 0.4, 0.1
_LONGEST_STEP_S = 1.1
_SAME_TEXTURE = 0.85
_FEWEST_TEXTURE_PIXELS = 30
_DOUBT_S = 1.0
"""What a stay loses each time that it looks like background, as it may behind a passer-by."""
_MOST_PATCHES = 3 * MAX_STAYS
_SQUARE = np.ones((3, 3), np.uint8)


class StaticObjectDetector:
    """A background model that finds static objects, and times how long each has stayed."""

    def __init__(self, shown: Flags, body_px: float, memory_s: float) -> None:
        """`shown` has the picture's shape, and is False under masks."""
        self._shown = shown
        self._body_px = body_px
        self._memory_s = memory_s
        self._background: Shades | None = None
        self._stayed_s = np.zeros(shown.shape, np.float32)
        self._steady_s = np.zeros(shown.shape, np.float32)
        self._previous: Shades = np.zeros(shown.shape, np.float32)
        self._drift_px = np.zeros((2, shown.shape[0] // 2, shown.shape[1] // 2), np.float32)
        self._looked_s = 0.0
        self._after_cut = False
        self._smallest = max(round(_SMALLEST_AREA * body_px**2), 4)

    def cut(self) -> None:
        """Frames are missing. The background stays only if what was being timed is still there."""
        self._after_cut = True

    def add_flow(self, flow: Flow, step_s: float) -> None:
        self._drift_px *= np.exp(-step_s / _DRIFT_S)
        self._drift_px += flow

    def look(self, time_s: float, grey: Picture) -> Floats:
        """The longest stays, shape (stays, 5): left, top, right, bottom and seconds."""
        step_s, self._looked_s = min(max(time_s - self._looked_s, 0), _LONGEST_STEP_S), time_s
        after_cut, self._after_cut = self._after_cut, False
        picture = np.asarray(cv2.blur(grey.astype(np.float32), (3, 3)), np.float32)
        self._steady_s += np.float32(step_s)
        self._steady_s *= cv2.absdiff(picture, self._previous) < _STEADY_LEVELS
        self._previous = picture
        if self._background is None:
            self._background = picture.copy()
            return np.empty((0, 5))
        background = self._background
        # A change of exposure scales the whole picture.
        sample = np.s_[::8, ::8]
        background *= np.median((picture[sample] + 1) / (background[sample] + 1))
        different = (cv2.absdiff(picture, background) > _DIFFERENT_LEVELS) & self._shown
        if different.mean() > _RELIT_SHARE or (after_cut and not self._resumes(different)):
            background[:], self._stayed_s[:] = picture, 0
            return np.empty((0, 5))

        clear = 1 - cv2.dilate(different.view(np.uint8), _SQUARE)
        cv2.accumulateWeighted(picture, background, min(1.0, step_s / _BACKGROUND_S), clear)
        slow = np.hypot(*self._drift_px) < 0.1 * self._body_px
        slow = slow.repeat(2, axis=0).repeat(2, axis=1)
        self._stayed_s += np.float32(step_s) * (different & slow)
        self._stayed_s -= np.float32(_FORGETTING * step_s) * ~different
        np.maximum(self._stayed_s, 0, out=self._stayed_s)
        staying = different & (self._stayed_s >= SHORTEST_STAY_S)
        if not staying.any():
            return np.empty((0, 5))
        return self._patches(staying, different, picture, background)

    def _resumes(self, different: Flags) -> bool:
        unmoved = different & (self._steady_s > 0) & (self._stayed_s > 2 * SHORTEST_STAY_S)
        return bool(unmoved.sum() >= self._smallest and different.mean() <= _SHARE_AFTER_CUT)

    def _patches(
        self,
        staying: Flags,
        different: Flags,
        picture: Shades,
        background: Shades,
    ) -> Floats:
        joined = cv2.morphologyEx(staying.view(np.uint8), cv2.MORPH_CLOSE, _SQUARE)
        _, labels, stats, _ = cv2.connectedComponentsWithStats(joined)
        smallest = self._smallest
        # Only what has settled may join the background, or passers-by would be copied into it.
        settled = different & (self._steady_s >= _STEADY_S)
        specks = (
            staying
            & settled
            & (stats[:, cv2.CC_STAT_AREA] < smallest)[np.asarray(labels, np.int32)]
        )
        specks &= self._stayed_s > _SPECK_S
        background[specks], self._stayed_s[specks] = picture[specks], 0
        stays = []
        for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[:_MOST_PATCHES]:
            left, top, width, height, area = stats[label].tolist()
            if area < smallest:
                break
            box = np.s_[max(top - 3, 0) : top + height + 3, max(left - 3, 0) : left + width + 3]
            patch = labels[box] == label
            # The longest that a part as large as the smallest thing has stayed.
            stayed_s = float(np.partition(self._stayed_s[box][patch], -smallest)[-smallest])
            whole = (cv2.dilate(patch.view(np.uint8), _SQUARE) > 0) & settled[box]
            now, then, clock_s = picture[box], background[box], self._stayed_s[box]
            ground = _ground_in(whole, ~different[box], now, then)
            if ground is not None:
                clock_s[whole] -= _DOUBT_S
                stayed_s -= _DOUBT_S
            if stayed_s > self._memory_s:
                then[patch], clock_s[patch] = now[patch], 0
            elif stayed_s >= SHORTEST_STAY_S:
                stays.append((left, top, left + width, top + height, stayed_s))
            elif ground is not None:
                then[ground] = now[ground]
        stays.sort(key=lambda stay: -stay[4])
        return np.reshape(stays[:MAX_STAYS], (-1, 5))


def _ground_in(patch: Flags, clear: Flags, now: Shades, then: Shades) -> Flags | None:
    """What to absorb, if a patch is the gap that something left or the ground in another light."""
    inner = cv2.erode(patch.view(np.uint8), _SQUARE, iterations=2) > 0
    if inner.sum() > _FEWEST_TEXTURE_PIXELS:
        new, old = (shades[inner] - shades[inner].mean() for shades in (now, then))
        if new @ old > _SAME_TEXTURE * np.linalg.norm(new) * np.linalg.norm(old):
            return patch
    outline = cv2.morphologyEx(patch.view(np.uint8), cv2.MORPH_GRADIENT, _SQUARE) > 0
    # Where the patch touches something else that is new, the outline is not its own.
    outline &= cv2.dilate(clear.view(np.uint8), _SQUARE) > 0
    edges_now, edges_then = (
        cv2.morphologyEx(shades, cv2.MORPH_GRADIENT, _SQUARE)[outline].sum()
        for shades in (now, then)
    )
    if edges_now >= edges_then:
        return None
    # A gap and a new thing may touch. The gap is the part that has come to look like its ground.
    around = np.median(now[clear])
    return np.asarray(patch & (np.abs(now - around) < np.abs(then - around)))
