"""Detects a cover that slides over the lens, or off it.

A cover's edge is real movement, and raises a crowd event within a fifth of a second, when a slow
one hides 2% of the picture. So it is found at the border: a cover hides a whole side of the
picture at once, and has no detail there, being out of focus. A person hides part of a side, or
has detail, or soon leaves the side clear again.
"""

import math

import cv2
import numpy as np

from edge_node.health.detail import TEXTURE, Cells, Plane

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
_LINGER_S = 1.0
_PARKED_S = 60.0
"""What hides a part of the picture for this long without moving becomes background."""


class CoverDetector:
    """A detector of the frames in which a cover's edge crosses the picture, from any side."""

    def __init__(self, visible: Plane) -> None:
        """`visible` is 1 where the picture is not masked, at the size `SMALL`."""
        self._rows, self._columns = _Sweep(visible), _Sweep(cv2.transpose(visible))

    def add(self, time_s: float, small: Plane, is_blank: bool) -> bool:
        """Whether a cover is moving in this picture."""
        down = self._rows.add(time_s, small, is_blank)
        across = self._columns.add(time_s, cv2.transpose(small), is_blank)
        return down or across


class _Sweep:
    """Follows a cover that enters at the first or the last row. Rows are tested in segments."""

    def __init__(self, visible: Plane) -> None:
        self._visible = _segment_means(visible) > 0.5
        self._segments = np.maximum(self._visible.sum(axis=1), 0.4 * self._visible.shape[1])
        self._background: Plane | None = None
        self._hidden = np.zeros(len(visible), bool)
        self._covered_ends: set[int] = set()
        self._extent, self._direction = 0, 1
        self._time_s = self._moved_s = -math.inf

    def add(self, time_s: float, picture: Plane, is_blank: bool) -> bool:
        step_s, self._time_s = time_s - self._time_s, time_s
        if self._background is None:
            self._background = picture.copy()
        background = self._background
        now, before = _detail_along_rows(picture), _detail_along_rows(background)
        faded = (before > TEXTURE) & (now < _FADED * before)
        changed = _segment_means(cv2.absdiff(picture, background)) > _CHANGE
        replaced = (now < _PLAIN) & changed
        hidden_share = self._share(faded | replaced)
        hidden = hidden_share >= _HIDDEN_SHARE
        intact = self._share(~(faded | replaced) & (before > TEXTURE))
        outlined = self._share(now > before + _PLAIN) > 0
        clear = outlined | ((intact >= _INTACT_SHARE) & ~hidden)

        ends = {1, -1} if is_blank else set()
        for end in {1, -1} - ends:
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
                and _is_cover(picture[::end], background[::end], rows[0])
            ):
                ends.add(end)
        extent = int(hidden.sum())
        advance = self._direction * (extent - self._extent)
        if is_blank or ends - self._covered_ends:
            self._extent, self._direction, self._moved_s = extent, -1 if is_blank else 1, time_s
        elif advance >= _STEP_ROWS or advance <= -_REVERSAL_ROWS:
            self._direction = 1 if extent > self._extent else -1
            self._extent, self._moved_s = extent, time_s
        self._hidden, self._covered_ends = hidden, ends
        if not is_blank and (not ends or time_s - self._moved_s > _PARKED_S):
            relit = changed.mean() > _HIDDEN_SHARE
            weight = 1.0 if relit else min(step_s / _BACKGROUND_S, 1.0)
            cv2.accumulateWeighted(picture, background, weight)
        return bool(ends) and time_s - self._moved_s < _LINGER_S

    def _share(self, segments: Cells) -> Plane:
        shares: Plane = (segments & self._visible).sum(axis=1) / self._segments
        return shares


def _is_cover(picture: Plane, background: Plane, row: int) -> bool:
    """Whether a row has become even, and not by showing the plain ground where someone stood."""
    now, before, ground = picture[row], background[row], np.median(background, axis=0)
    is_even = now.std() < max(_FADED * before.std(), _CHANGE)
    is_ground = np.abs(now - ground).mean() < min(np.abs(before - ground).mean() / 1.5, _CHANGE)
    return bool(now.std() < _PLAIN or (is_even and not is_ground))


def _detail_along_rows(picture: Plane) -> Plane:
    return _segment_means(cv2.absdiff(picture, cv2.blur(picture, (7, 1))))


def _segment_means(plane: Plane) -> Plane:
    size = (plane.shape[1] // _SEGMENT_PX, plane.shape[0])
    return cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
