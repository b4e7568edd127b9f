"""Whether a camera still points where it did.

Views are compared by landmarks: cells whose detail holds still, and differs from that beside it.
Crowds and passing trains make none, so they hide landmarks but cannot contradict them.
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
_TOLERATED_PX = 0.04 * SMALL[0]
_REFERENCES = 8
_NEW_REFERENCE_S = 120.0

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
    """A detector of a moved camera. It keeps its references in `path` until `aim` changes."""

    def __init__(self, visible: Cells, aim: int = 0, path: Path | None = None) -> None:
        self.turned = False
        self.suspect = False
        """The latest check found another view."""
        self._visible = visible
        self._aim = aim
        self._path = path
        self._references: list[_Reference] = []
        self._recent: deque[tuple[float, Detail]] = deque(maxlen=4)
        self._other_since_s = math.inf
        self._learned_s = -math.inf
        self._warned = False
        self._load()

    def add(self, time_s: float, small: Plane) -> None:
        if self._recent and time_s - self._recent[-1][0] < _CHECK_S - 0.01:
            return
        detail = Detail.of(small)
        earlier = [each for at_s, each in self._recent if time_s - at_s >= _STEADY_S - 0.02]
        self._recent.append((time_s, detail))
        if not earlier:
            return
        match = self._compare(time_s, _Reference(detail, self._landmarks(earlier[-1], detail)))
        self.suspect = match == "other"
        self._other_since_s = min(self._other_since_s, time_s) if self.suspect else math.inf
        turned = time_s - self._other_since_s >= _TURNED_S or (self.turned and match != "same")
        if turned != self.turned:
            self.turned = turned
            self._save()

    def _landmarks(self, earlier: Detail, now: Detail) -> Cells:
        landmarks: Cells = (now.strength > TEXTURE) & (earlier.likeness(now) > 0.75) & self._visible
        for axis in (0, 1):
            landmarks &= now.likeness(Detail(np.roll(now.plane, 3, axis), now.strength)) < 0.6
        return landmarks

    def _compare(self, time_s: float, now: _Reference) -> _Match:
        if np.count_nonzero(now.landmarks) < _LEAST_LANDMARKS:
            return "unsure"
        if not self._references:
            self._learn(time_s, now)
            return "same"
        best: tuple[float, int, _Reference] | None = None
        elsewhere = 0.0
        for place, reference in enumerate(self._references):
            candidates = [(reference.agreement(now), now)]
            if (candidates[0][0] or 0.0) < 0.6:
                x_px, y_px = now.detail.shift_to(reference.detail)
                moved = now.shifted(x_px, y_px)
                if math.hypot(x_px, y_px) <= _TOLERATED_PX:
                    candidates.append((reference.agreement(moved), moved))
                else:
                    elsewhere = max(elsewhere, reference.agreement(moved) or 0.0)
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
        self._references.insert(0, self._references.pop(place))
        known = agreement * share(self._references[0].landmarks, aligned.landmarks)
        if agreement >= 0.5 and known < 0.7 and time_s - self._learned_s >= _NEW_REFERENCE_S:
            self._learn(time_s, aligned)
        return "same"

    def _learn(self, time_s: float, reference: _Reference) -> None:
        if len(self._references) == _REFERENCES:
            # The most alike is dropped, so that the night's outlasts a day of moving shadows.
            alike = [
                float(reference.detail.likeness(each.detail).mean()) for each in self._references
            ]
            del self._references[int(np.argmax(alike))]
        self._references.insert(0, reference)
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
                self._references = [
                    _Reference(Detail.around(plane), cells)
                    for plane, cells in zip(planes, landmarks, strict=True)
                ][:_REFERENCES]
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
                    details=np.array(
                        [reference.detail.plane for reference in self._references], np.float16
                    ),
                    landmarks=np.array([reference.landmarks for reference in self._references]),
                )
        except OSError as error:
            if not self._warned:
                self._warned = True
                log.warning(
                    "cannot write %s (%s), so the camera's aim will be forgotten at a restart",
                    self._path,
                    error.strerror,
                )
