"""Distinguishing a frozen picture from a still room.

Stillness alone says nothing: at a low bit rate an empty room is the very same picture from one
keyframe to the next. But each keyframe is coded afresh from a noisy sensor, so in a room most of
its pixels differ from the last one's, and in a frozen picture few do. An encoder that keeps
changing its quality hides that, so there is a second sign: real movement never stops at once.

A camera that removes its noise also repeats most pixels. There, someone who sits or lies still
shows that the picture is live, by the little that they move between keyframes.
"""

import math
from collections import deque

import cv2
import numpy as np

from edge_node.health.detail import TEXTURE, THUMBNAIL, Cells, Detail, Plane, share
from edge_node.images.frames import MAX_GAP_S, Frame

FROZEN_S = 5.0
# A stream of whole pictures may have been made from one whose keyframes are this far apart.
_FROZEN_WHOLE_PICTURES_S = 7.0
_RESUME_S = 1.0
_CHANGE = 10.0  # grey levels
# A burned-in clock changes no more of the picture than this, and only now and then.
_TICK_PIXELS = round(0.015 * THUMBNAIL[0] * THUMBNAIL[1])
_TICK_GAP_S = 0.4
_SPECK_PIXELS = 2
_MOVEMENT_PIXELS = 24
_MOVEMENT_STEPS = 4
_SETTLING = 2.5  # grey levels
_SAME_KEYFRAME = 0.3
_SAME_WHOLE_PICTURE = 0.1
_FRESH_KEYFRAME = 0.6
# A sensor's noise changes this share of the pixels in every frame; sharpening comes in spurts.
_NOISY = 0.1
_SMALL_MOVE = 2.0  # grey levels
_SMALL_MOVE_PIXELS = 3
_CLOCK_ROWS = 5
# Someone who has moved a little may keep still for this long. An exact repeat is stronger evidence.
_MOTIONLESS_S = 15.0
_MOTIONLESS_EXACT_S = 3.0
_EXACT = 0.02


class FreezeDetector:
    """A detector of a picture that has stopped while the stream goes on."""

    def __init__(self, visible: Cells) -> None:
        self._visible = _pixels(visible)
        self._previous: Plane | None = None
        self._background = self._at_rest = np.zeros(THUMBNAIL[::-1], np.float32)
        self._time_s = self._changed_s = self._still_s = -math.inf
        self._resumed_s = self._small_move_s = -math.inf
        self._movements: deque[tuple[float, Cells]] = deque(maxlen=_MOVEMENT_STEPS)
        self._samples: Plane | None = None
        self._keyframe: tuple[float, Plane, Plane] | None = None
        self._was_key = False
        self._noise: deque[float] = deque([0.0], maxlen=16)
        self._stopped_abruptly = self._repeats = False

    @property
    def frozen(self) -> bool:
        silenced = self._stopped_abruptly and min(self._noise) < _NOISY
        return self._time_s - self._still_s >= FROZEN_S and (self._repeats or silenced)

    @property
    def is_resuming(self) -> bool:
        """The picture has just jumped from a frozen one to the present, which is no movement."""
        return self._time_s - self._resumed_s < _RESUME_S

    @property
    def is_at_rest(self) -> bool:
        """Movement ended a while ago, and gradually. Only keyframes can now show a freeze."""
        is_suspect = self._stopped_abruptly or self._repeats
        return self._time_s - self._still_s > _RESUME_S and not is_suspect

    def add(self, frame: Frame, thumbnail: Plane, detail: Detail) -> None:
        previous, self._previous = self._previous, thumbnail
        step_s, self._time_s = frame.time_s - self._time_s, frame.time_s
        if previous is None:
            self._background = thumbnail.copy()
            self._moved(thumbnail)
            return
        changed = (cv2.absdiff(previous, thumbnail) > _CHANGE) & self._visible
        count = np.count_nonzero(changed)
        specks = _SPECK_PIXELS
        if self._movements and (self._stopped_abruptly or self._samples is None):
            # An encoder goes on sharpening a picture that has stopped.
            specks = max(specks, int(np.count_nonzero(self._movements[-1][1])) // 6)
        continued = count > specks and frame.time_s - self._changed_s < _TICK_GAP_S
        if count > specks:
            self._changed_s = frame.time_s
        drifted = (cv2.absdiff(self._at_rest, thumbnail) > 2 * _CHANGE) & self._visible
        cv2.accumulateWeighted(thumbnail, self._background, min(max(step_s, 0.0) / 4, 1.0))
        if continued or np.count_nonzero(drifted) > _TICK_PIXELS:
            self._moved(thumbnail)
            self._movements.append((frame.time_s, changed))
            return
        if self._samples is None:
            self._stopped_abruptly = self._was_moving_steadily(thumbnail)
        # A keyframe among other frames changes the picture by itself.
        comparable = self._was_key if frame.key else self._keyframe is None
        if self._stopped_abruptly and comparable:
            self._stopped_abruptly = not self._is_settling(thumbnail)
        self._compare_pixels(frame, thumbnail, _pixels(detail.strength > TEXTURE) & self._visible)

    def _moved(self, thumbnail: Plane) -> None:
        # The describer itself allows for a shorter hitch.
        if (self._stopped_abruptly or self._repeats) and self._time_s - self._still_s > MAX_GAP_S:
            self._resumed_s = self._time_s
        self._still_s, self._at_rest = self._time_s, thumbnail
        self._samples = self._keyframe = None
        self._stopped_abruptly = self._repeats = False

    def _was_moving_steadily(self, thumbnail: Plane) -> bool:
        """The movement did not slow down, and what moved is still in the picture."""
        if len(self._movements) < _MOVEMENT_STEPS or self._time_s - self._movements[0][0] > 1.2:
            return False
        counts = [np.count_nonzero(changed) for _, changed in self._movements]
        stands_out = cv2.absdiff(self._background, thumbnail) > _CHANGE
        return bool(
            min(counts) >= _MOVEMENT_PIXELS
            and 0.4 <= counts[-1] / max(counts[:-1]) <= 1.5
            and share(stands_out, self._movements[-1][1]) >= 0.4
        )

    def _is_settling(self, thumbnail: Plane) -> bool:
        """Someone who falls and lies still goes on moving a little for a while."""
        change = cv2.absdiff(self._at_rest, thumbnail)[self._movements[-1][1]]
        return self._time_s - self._still_s <= 1.0 and float(change.mean()) > _SETTLING

    def _compare_pixels(self, frame: Frame, thumbnail: Plane, textured: Cells) -> None:
        """Single pixels, since averaging would hide the noise."""
        samples = cv2.resize(frame.luma, THUMBNAIL, interpolation=cv2.INTER_NEAREST)
        whole_pictures, self._was_key = frame.key and self._was_key, frame.key
        if self._samples is not None and (whole_pictures or not frame.key):
            self._noise.append(share(samples != self._samples, textured))
        self._samples = samples
        if not frame.key:
            return
        if self._keyframe is not None:
            since_s, earlier, earlier_thumbnail = self._keyframe
            different = share(samples != earlier, textured)
            if different < _FRESH_KEYFRAME and self._has_small_move(earlier_thumbnail, thumbnail):
                self._repeats, self._small_move_s = False, frame.time_s
            elif different <= (_SAME_WHOLE_PICTURE if whole_pictures else _SAME_KEYFRAME):
                least_s = _FROZEN_WHOLE_PICTURES_S if whole_pictures else 0.9
                motionless_s = _MOTIONLESS_S if different > _EXACT else _MOTIONLESS_EXACT_S
                self._repeats |= (
                    frame.time_s - since_s >= least_s
                    and frame.time_s - self._small_move_s >= motionless_s
                )
                if whole_pictures or not self._repeats:
                    return
            elif whole_pictures or different >= _FRESH_KEYFRAME:
                self._repeats = False
        self._keyframe = (frame.time_s, samples, thumbnail)

    def _has_small_move(self, earlier: Plane, now: Plane) -> bool:
        """Whether something has moved a little, beside one line of text that may be a clock."""
        change = cv2.absdiff(earlier, now)
        # A change of the encoder's quality is spread over the whole picture.
        moved = (change > _SMALL_MOVE + 4 * float(np.median(change))) & self._visible
        rows = moved.sum(axis=1)
        in_one_line = np.convolve(rows, np.ones(_CLOCK_ROWS, int)).max()
        return bool(rows.sum() - in_one_line >= _SMALL_MOVE_PIXELS)


def _pixels(cells: Cells) -> Cells:
    return cv2.resize(cells.view(np.uint8), THUMBNAIL, interpolation=cv2.INTER_NEAREST) > 0
