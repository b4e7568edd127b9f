"""A frame of any size to the small grey picture that is analysed."""

import cv2
import numpy as np
from numpy.typing import NDArray

from common.settings import Masks
from edge_node.images.frames import Picture

SIZE_STEP_PX = 16
"""The flow halves a picture four times, so its width and height are multiples of this."""
# The shapes, short of 9:16, of a camera that stands on its side.
_TURNED_ASPECTS = (11 / 9, 5 / 4, 4 / 3, 16 / 10)


class Resizer:
    """A scaler of frames of one size, to `width` and the nearest `step_px` multiple in height."""

    def __init__(
        self,
        source_shape: tuple[int, ...],
        width: int,
        keeps_shape: bool = False,
        step_px: int = SIZE_STEP_PX,
    ) -> None:
        rows, columns = self.source_shape = source_shape
        aspect = rows / columns if keeps_shape else _unsqueezed_aspect(rows, columns)
        exact_height = width * aspect
        steps = round(min(exact_height, 4 * width) / step_px)
        self.shape = (max(steps, 2) * step_px, width)
        self.stretch = exact_height / self.shape[0]
        """The height of a pixel over its width."""
        self.speed_stretch = width * _usual_aspect(aspect) / self.shape[0]
        """The same, were the picture of the usual shape."""
        # OpenCV averages areas quickly only at a ratio of two, and interpolating does not alias
        # below that ratio.
        self._halves = []
        while columns >= 2 * width and rows >= 2:
            rows, columns = rows // 2, columns // 2
            self._halves.append(np.empty((rows, columns), np.uint8))
        self._small = np.empty(self.shape, np.uint8)

    def shrink(self, luma: Picture) -> Picture:
        """The next call overwrites the result."""
        for half in self._halves:
            rows, columns = half.shape
            even = luma[: 2 * rows, : 2 * columns]
            cv2.resize(even, (columns, rows), half, interpolation=cv2.INTER_AREA)
            luma = half
        cv2.resize(luma, self.shape[::-1], self._small, interpolation=cv2.INTER_LINEAR)
        return self._small


def _unsqueezed_aspect(rows: int, columns: int) -> float:
    """Height over width of the view itself. Recorders save space by halving either, unflagged."""
    aspect = rows / columns
    if columns in (640, 704, 720) and rows in (240, 288) and aspect < 0.45:
        return 2 * aspect
    is_turned = any(abs(aspect / turned - 1) < 0.012 for turned in _TURNED_ASPECTS)
    return aspect / 2 if 1.05 < aspect < 1.7 and not is_turned else aspect


def _usual_aspect(aspect: float) -> float:
    """Cameras squeeze one view into 16:9, 4:3 or 704×576 alike. That must change no speed."""
    if 0.45 <= aspect <= 1:
        return 2 / 3
    return 3 / 2 if 1 < aspect <= 1 / 0.45 else aspect


def visible_pixels(masks: Masks, shape: tuple[int, int]) -> NDArray[np.uint8]:
    """1 where no mask hides the picture, 0 where one does."""
    visible = np.ones(shape, np.uint8)
    for polygon in masks:
        corners = np.round(np.array(polygon) * shape[::-1] - 0.5).astype(np.int32)
        cv2.fillPoly(visible, [corners], (0,))
    return visible
