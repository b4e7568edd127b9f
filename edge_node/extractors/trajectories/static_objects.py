"""What has come into the picture and stays there: a loiterer, someone lying, a left bag.

None of them has a trajectory, so they are found against a slowly learned background.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from common.features.trajectories import MAX_STAYS, SHORTEST_STAY_S
from common.runtime.compiled import kernel
from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.points import Flow
from edge_node.images.frames import Picture
from edge_node.images.stillness import StillnessGate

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
_SAMPLE = np.s_[::8, ::8]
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
        self._undecayed_s = self._looked_s = self._followed_s = 0.0
        self._gate = StillnessGate()
        self._is_clear = False
        """At the last look, nothing differed from the background or was being timed."""
        self._after_cut = False
        self._smallest = max(round(_SMALLEST_AREA * body_px**2), 4)

    def cut(self) -> None:
        """Frames are missing. The background stays only if what was being timed is still there."""
        self._after_cut = True

    def add_flow(self, flow: Flow | None, step_s: float) -> None:
        """None is a flow of zero."""
        self._undecayed_s += step_s
        if flow is not None:
            kept, self._undecayed_s = math.exp(-self._undecayed_s / _DRIFT_S), 0.0
            drift_px = self._drift_px.reshape(2, -1)
            cv2.scaleAdd(drift_px, kept, flow.reshape(2, -1), drift_px)

    def look(self, time_s: float, grey: Picture) -> Floats:
        """The longest stays, shape (stays, 5): left, top, right, bottom and seconds."""
        step_s, self._looked_s = min(max(time_s - self._looked_s, 0.0), _LONGEST_STEP_S), time_s
        after_cut, self._after_cut = self._after_cut, False
        if not self._gate.passes(time_s, grey, always=after_cut or not self._is_clear):
            return np.empty((0, 5))
        since_s, self._followed_s = (
            min(max(time_s - self._followed_s, 0.0), _LONGEST_STEP_S),
            time_s,
        )
        picture = self._previous
        _blur_and_time(grey, step_s, picture, self._steady_s)
        if self._background is None:
            self._background = picture.copy()
            return np.empty((0, 5))
        background = self._background
        # A change of exposure scales the whole picture.
        gains = ((picture[_SAMPLE] + 1) / (background[_SAMPLE] + 1)).ravel()
        gains.sort()
        gain = (gains[(gains.size - 1) // 2] + gains[gains.size // 2]) / 2
        different, staying = np.empty((2, *picture.shape), bool)
        count = _compare(picture, background, gain, self._shown, different)
        if count > _RELIT_SHARE * picture.size or (after_cut and not self._resumes(different)):
            background[:], self._stayed_s[:] = picture, 0
            return np.empty((0, 5))

        near = cv2.dilate(different.view(np.uint8), _SQUARE).view(bool)
        _follow(picture, background, min(1.0, since_s / _BACKGROUND_S), near)
        slow_px = 0.1 * self._body_px * math.exp(min(self._undecayed_s / _DRIFT_S, 20))
        timed = _time_stays(different, self._drift_px, slow_px, step_s, self._stayed_s, staying)
        self._is_clear = not (count or timed)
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
        old = np.flatnonzero(staying & settled & (self._stayed_s > _SPECK_S))
        specks = old[stats[np.asarray(labels, np.int32).take(old), cv2.CC_STAT_AREA] < smallest]
        background.put(specks, picture.take(specks))
        self._stayed_s.put(specks, 0)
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


@kernel
def _blur_and_time(grey: Picture, step_s: float, picture: Shades, steady_s: Shades) -> None:
    """Replace `picture` by the 3×3 means of `grey`, and time how long each has been steady."""
    rows, columns = grey.shape
    sums, step = np.zeros(columns + 2, np.float32), np.float32(step_s)
    for y in range(rows):
        above, here, below = grey[abs(y - 1)], grey[y], grey[rows - 1 - abs(rows - 2 - y)]
        for x in range(columns):
            sums[x + 1] = np.float32(above[x]) + np.float32(here[x]) + np.float32(below[x])
        sums[0], sums[columns + 1] = sums[2], sums[columns - 1]
        shades, clock_s = picture[y], steady_s[y]
        for x in range(columns):
            shade = (sums[x] + sums[x + 1] + sums[x + 2]) * np.float32(1 / 9)
            is_steady = abs(shade - shades[x]) < np.float32(_STEADY_LEVELS)
            shades[x], clock_s[x] = shade, (clock_s[x] + step) * np.float32(is_steady)


@kernel
def _compare(
    picture: Shades, background: Shades, gain: float, shown: Flags, different: Flags
) -> int:
    """Scale the background by `gain`, and flag and count the pixels that differ from it."""
    now, then, seen, out = picture.ravel(), background.ravel(), shown.ravel(), different.ravel()
    count = 0
    for n in range(now.size):
        then[n] *= gain
        out[n] = (abs(now[n] - then[n]) > np.float32(_DIFFERENT_LEVELS)) & seen[n]
        count += out[n]
    return count


@kernel
def _follow(picture: Shades, background: Shades, weight: float, held: Flags) -> None:
    now, then, kept, share = picture.ravel(), background.ravel(), held.ravel(), np.float32(weight)
    for n in range(now.size):
        then[n] += (now[n] - then[n]) * (np.float32(0) if kept[n] else share)


@kernel
def _time_stays(
    different: Flags, drift_px: Flow, slow_px: float, step_s: float, stayed_s: Shades, out: Flags
) -> bool:
    """Run each pixel's clock, and flag those that stay. Returns whether any clock is running."""
    rows, columns = different.shape
    zero, step, back = np.float32(0), np.float32(step_s), np.float32(-_FORGETTING * step_s)
    gained, running = np.zeros(columns, np.float32), False
    for y in range(rows):
        u, v = drift_px[0, y // 2], drift_px[1, y // 2]
        for x in range(0 if y % 2 else columns // 2):
            is_slow = u[x] * u[x] + v[x] * v[x] < np.float32(slow_px * slow_px)
            gained[2 * x] = gained[2 * x + 1] = step if is_slow else zero
        differs, clock_s, staying = different[y], stayed_s[y], out[y]
        for x in range(columns):
            clock_s[x] = max(clock_s[x] + (gained[x] if differs[x] else back), zero)
            staying[x] = differs[x] & (clock_s[x] >= np.float32(SHORTEST_STAY_S))
            running |= clock_s[x] > zero
    return running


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
