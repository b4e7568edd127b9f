"""Whether a camera still points where it did.

It is judged by landmarks: cells whose detail holds still, and would not look the same a little to
one side. Crowds and passing trains make none, so they hide landmarks but cannot contradict them.
"""

import io
import logging
import math
import zipfile
from collections import deque
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from common.runtime.files import replacing
from edge_node.health.detail import GRID, SMALL, TEXTURE, Cells, Detail, Plane, share

log = logging.getLogger(__name__)

_VERSION = 1
_CHECK_S = 0.5
_STEADY_S = 1.0
_TURNED_S = 3.0
_SAME = 0.55
_LEAST_LANDMARKS = 20
# Burned-in lettering stays in place when the camera turns, so a few matches mean nothing.
_LOST_SHARE = 0.2
_FOUND_SHARE = 0.35
_KNOCK_PX = 0.04 * SMALL[0]
_LOOKS = 8
_NEW_LOOK_S = 120.0

_Match = Literal["same", "other", "unsure"]


@dataclass(frozen=True, slots=True)
class _Reference:
    """The view in one light."""

    detail: Detail
    landmarks: Cells

    def agreement(self, other: "_Reference") -> float | None:
        """The share of the landmarks of both that are the same. None if there are too few."""
        both = self.landmarks & other.landmarks
        if np.count_nonzero(both) < _LEAST_LANDMARKS:
            return None
        # In infrared, what was darker than its surroundings may be lighter.
        return share(np.abs(self.detail.likeness(other.detail)) > _SAME, both)

    def shifted(self, x_px: float, y_px: float) -> "_Reference":
        cell_px = SMALL[0] / GRID[0]
        landmarks = np.roll(self.landmarks, (round(y_px / cell_px), round(x_px / cell_px)), (0, 1))
        detail = self.detail.shifted(x_px, y_px)
        return _Reference(detail, landmarks & (detail.strength > TEXTURE / 2))


class ViewChangeDetector:
    """Remembers how the view looks, in the file `path` if there is one, until `aim` changes."""

    def __init__(self, visible: Cells, aim: int = 0, path: Path | None = None) -> None:
        self.turned = False
        self.doubtful = False
        """The latest look was at another view."""
        self._visible = visible
        self._aim = aim
        self._path = path
        self._looks: list[_Reference] = []
        self._recent: deque[tuple[float, Detail]] = deque(maxlen=4)
        self._other_since_s = math.inf
        self._learned_s = -math.inf
        self._complained = False
        self._load()

    def add(self, time_s: float, small: Plane) -> None:
        if self._recent and time_s - self._recent[-1][0] < _CHECK_S - 0.01:
            return
        detail = Detail.of(small)
        earlier = [each for at_s, each in self._recent if time_s - at_s >= _STEADY_S - 0.02]
        self._recent.append((time_s, detail))
        if not earlier:
            return
        verdict = self._judge(time_s, _Reference(detail, self._landmarks(earlier[-1], detail)))
        self.doubtful = verdict == "other"
        self._other_since_s = min(self._other_since_s, time_s) if self.doubtful else math.inf
        turned = time_s - self._other_since_s >= _TURNED_S or (self.turned and verdict != "same")
        if turned != self.turned:
            self.turned = turned
            self._save()

    def _landmarks(self, earlier: Detail, now: Detail) -> Cells:
        landmarks: Cells = (now.strength > TEXTURE) & (earlier.likeness(now) > 0.75) & self._visible
        for axis in (0, 1):
            landmarks &= now.likeness(Detail(np.roll(now.plane, 3, axis), now.strength)) < 0.6
        return landmarks

    def _judge(self, time_s: float, now: _Reference) -> _Match:
        if np.count_nonzero(now.landmarks) < _LEAST_LANDMARKS:
            return "unsure"
        if not self._looks:
            self._learn(time_s, now)
            return "same"
        best: tuple[float, int, _Reference] | None = None
        elsewhere = 0.0
        for place, look in enumerate(self._looks):
            candidates = [(look.agreement(now), now)]
            if (candidates[0][0] or 0.0) < 0.6:
                x_px, y_px = now.detail.shift_to(look.detail)
                moved = now.shifted(x_px, y_px)
                if math.hypot(x_px, y_px) <= _KNOCK_PX:
                    candidates.append((look.agreement(moved), moved))
                else:
                    elsewhere = max(elsewhere, look.agreement(moved) or 0.0)
            for agreement, aligned in candidates:
                if agreement is not None and (best is None or agreement > best[0]):
                    best = (agreement, place, aligned)
            if best and best[0] >= 0.6:
                break
        if elsewhere >= 0.6 and (best is None or best[0] < elsewhere / 2 + 0.05):
            return "other"
        if best is None:
            return "unsure"
        agreement, place, aligned = best
        if agreement < _FOUND_SHARE:
            return "other" if agreement < _LOST_SHARE else "unsure"
        self._looks.insert(0, self._looks.pop(place))
        known = agreement * share(self._looks[0].landmarks, aligned.landmarks)
        if agreement >= 0.5 and known < 0.7 and time_s - self._learned_s >= _NEW_LOOK_S:
            self._learn(time_s, aligned)
        return "same"

    def _learn(self, time_s: float, look: _Reference) -> None:
        if len(self._looks) == _LOOKS:
            # The most alike makes room, so that the night's look outlasts a day of moving shadows.
            alike = [float(look.detail.likeness(each.detail).mean()) for each in self._looks]
            del self._looks[int(np.argmax(alike))]
        self._looks.insert(0, look)
        self._learned_s = time_s
        self._save()

    def _load(self) -> None:
        if self._path is None:
            return
        try:
            with np.load(io.BytesIO(self._path.read_bytes()), allow_pickle=False) as stored:
                if (stored["version"], stored["aim"]) != (_VERSION, self._aim):
                    return
                planes = stored["details"].reshape(-1, *SMALL[::-1]).astype(np.float32)
                landmarks = stored["landmarks"].reshape(-1, *GRID[::-1]).astype(bool)
                self._looks = [
                    _Reference(Detail.around(plane), cells)
                    for plane, cells in zip(planes, landmarks, strict=True)
                ][:_LOOKS]
                self.turned = bool(stored["turned"])
        except FileNotFoundError:
            return
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
            log.warning(
                "%s cannot be read, so the present view counts as the right one", self._path
            )

    def _save(self) -> None:
        if self._path is None:
            return
        try:
            with replacing(self._path, private=True) as file:
                np.savez(
                    file,
                    version=_VERSION,
                    aim=self._aim,
                    turned=self.turned,
                    details=np.array([look.detail.plane for look in self._looks], np.float16),
                    landmarks=np.array([look.landmarks for look in self._looks]),
                )
        except OSError as error:
            if not self._complained:
                self._complained = True
                log.warning(
                    "cannot write %s (%s), so the camera's aim will be forgotten at a restart",
                    self._path,
                    error.strerror,
                )
