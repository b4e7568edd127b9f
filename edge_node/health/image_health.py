"""The combined result of a camera's image checks."""

import math
from collections import deque
from pathlib import Path

import cv2

from common.link.messages import Condition
from common.settings import Masks
from edge_node.health.detail import GRID, SMALL, TEXTURE, Detail, reduced, share
from edge_node.health.freeze import FreezeDetector
from edge_node.health.tamper import BACK_S, CoverDetector, TamperDetector
from edge_node.health.view_change import ViewChangeDetector
from edge_node.images.frames import Frame, Picture
from edge_node.images.resize import visible_pixels

_DARK_S = 2.0
_LIT_S = 1.0
_DARK_SHARE = 0.1
# Cameras burn their clock and name into these rows of cells, at the top and at the bottom.
_TEXT_ROWS = 2
_NOISE = 4 * TEXTURE
_LONGEST_STEP_S = 1.5
_STILL_STEP_S = 0.5
"""While nothing moves, a sound picture is checked this often, and at every keyframe."""


class ImageHealth:
    """The health check of one view's pictures, in time order.

    `reference` is the file that remembers the view, for as long as `aim` stays the same.
    """

    def __init__(self, masks: Masks = (), aim: int = 0, reference: Path | None = None) -> None:
        unmasked = visible_pixels(masks, SMALL[::-1]).astype("float32")
        self._visible = cv2.resize(unmasked, GRID, interpolation=cv2.INTER_AREA) > 0.5
        self._without_text = self._visible.copy()
        if self._visible[_TEXT_ROWS:-_TEXT_ROWS].any():
            self._without_text[:_TEXT_ROWS] = self._without_text[-_TEXT_ROWS:] = False
        self._tamper = TamperDetector(self._visible)
        self._cover = CoverDetector(unmasked)
        self._freeze = FreezeDetector(self._visible)
        self._view_change = ViewChangeDetector(self._visible, aim, reference)
        self.is_blank = False
        """The latest picture shows nothing."""
        self._dark = self._suspect = False
        self._darkness = 0.0
        self._recent: deque[tuple[float, Detail]] = deque(maxlen=64)
        # Time is counted here, so that an outage or a step of the clock proves nothing.
        self._elapsed_s = 0.0
        self._time_s = math.inf
        self._due_s = 0.0

    @property
    def condition(self) -> Condition:
        if self._dark:
            return "dark"
        if self._freeze.frozen:
            return "frozen"
        return "turned_away" if self._view_change.turned else "ok"

    @property
    def is_usable(self) -> bool:
        """Whether the latest picture's movement is the scene's. It fails before `condition`."""
        return self.condition == "ok" and not self._suspect

    def add(self, frame: Frame, picture: Picture, *, is_still: bool = False) -> None:
        """`picture` is the frame as analysed. `is_still`: it shows the same as the last."""
        step_s = min(max(frame.time_s - self._time_s, 0.0), _LONGEST_STEP_S)
        self._time_s, self._elapsed_s = frame.time_s, self._elapsed_s + step_s
        now_s = self._elapsed_s
        if is_still and not frame.key and now_s < self._due_s:
            self._tamper.add_still(now_s)
            return
        small, thumbnail = reduced(picture)
        detail = Detail.of(thumbnail)
        self._recent.append((now_s, detail))
        while len(self._recent) > 1 and now_s - self._recent[1][0] >= BACK_S:
            self._recent.popleft()
        earlier = self._recent[0][1]

        self._check_darkness(step_s, earlier, detail)
        tampered = self._tamper.add(now_s, thumbnail, earlier, detail)
        tampered |= self._cover.add(now_s, small, self.is_blank)
        self._freeze.add(Frame(now_s, frame.luma, frame.index, key=frame.key), thumbnail, detail)
        if not self.is_blank:
            self._view_change.add(now_s, small)
        self._suspect = (
            self.is_blank or tampered or self._view_change.suspect or self._freeze.is_resuming
        )
        # The frame after a keyframe tells the freeze detector that not all frames are keyframes.
        may_wait = self.is_usable and self._freeze.is_at_rest and not frame.key
        self._due_s = now_s + _STILL_STEP_S * may_wait

    def _check_darkness(self, step_s: float, earlier: Detail, now: Detail) -> None:
        shown = now.strength > _NOISE
        if share(shown, self._without_text) < _DARK_SHARE:
            # Faint detail that does not last is the noise of a sensor at its highest gain.
            shown |= (now.strength > TEXTURE) & (earlier.likeness(now) > 0.6)
        self.is_blank = share(shown, self._without_text) < _DARK_SHARE
        self._darkness += step_s / _DARK_S if self.is_blank else -step_s / _LIT_S
        self._darkness = min(max(self._darkness, 0.0), 1.0)
        self._dark = self._darkness > 0 if self._dark else self._darkness == 1
