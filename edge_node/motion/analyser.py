"""Computing the flow and the motion vector between consecutive pictures."""

import cv2
import numpy as np

from common.features.descriptor import Numbers
from common.features.motion import HOFO, MOTION_SIZE, PEAKS, SPEEDS
from common.runtime.compiled import Plane
from common.settings import Masks
from edge_node.images.frames import Picture
from edge_node.images.resize import Resizer, visible_pixels
from edge_node.motion.flow import SMOOTHNESS, HornSchunck, Pyramid
from edge_node.motion.glare import clear_glare
from edge_node.motion.histograms import orientation_histogram, speed_histogram
from edge_node.motion.light import light_change, relight
from edge_node.motion.movers import BlockVelocityFilter
from edge_node.motion.shake import GlobalMotionEstimator
from edge_node.motion.weather import PrecipitationFilter

# Contrast is the standard deviation of a picture's grey levels. In a dim picture, what counts as an
# edge or as a change follows it, so that a movement measures the same at noon and at dusk.
_FULL_CONTRAST = 45.0
_LEAST_CONTRAST = 8.0
_FAINTEST_EDGE = 0.1  # of the contrast
_STILL_CHANGE = 1.0  # grey levels
_NOISY_CHANGE = 6.0  # grey levels; more, with no movement, is a change of light
_STEADY_LIGHT = 0.5  # grey levels
_LEAST_LIKENESS = 0.1
"""Pictures that correlate less are not of one scene in one light: infrared has switched on, say."""
_LARGE_SHAKE_PX = 4.0
"""After a larger jolt the flow is solved again from the jolt, leaving its reach for people."""


class MotionAnalyser:
    """The motion stages of one view. It measures from a reference picture to the latest."""

    def __init__(self, resizer: Resizer, masks: Masks, *, measures_noise: bool = False) -> None:
        """No flow is computed where it could show only noise, unless `measures_noise`.

        The first release gave such frames a HOFO, which its models have learned.
        """
        self.is_still = False
        """The last picture that was measured differs from the one before only by noise."""
        self._measures_noise = measures_noise
        height, width = shape = resizer.shape
        self._stretch = resizer.stretch
        self._before, self._after = Pyramid(height, width), Pyramid(height, width)
        self._weather = PrecipitationFilter(shape)
        self._cleaned = Pyramid(height, width), Pyramid(height, width)
        self._solver = HornSchunck(height, width)
        self._shake = GlobalMotionEstimator(height // 2, width // 2)
        self._movers = BlockVelocityFilter(height // 2, width // 2, resizer.speed_stretch)
        self._masked = bool(masks)
        self._visible = visible_pixels(masks, shape)
        self._hidden = self._visible == 0
        self._visible_blocks = self._visible[::2, ::2].astype(np.float32)
        self._visible_coarse = self._visible[4::8, 4::8].copy()
        self._shown = self._painted = np.zeros(shape, np.uint8)
        self._numbers = np.zeros(MOTION_SIZE, np.float32)
        self._change = 0.0
        self._no_flow = self.flow = np.zeros((2, height // 2, width // 2), np.float32)
        """The last flow, without the camera's shake. It is overwritten by the next."""

    def show(self, grey: Picture) -> float:
        """Take a picture, and return its largest local difference from the reference."""
        if self._masked:
            # The mean of the rest follows the light, so the mask's outline never seems to move.
            np.copyto(self._painted, grey)
            self._painted[self._hidden] = round(cv2.mean(grey, self._visible)[0])
            grey = self._painted
        self._shown = grey
        self._after.load(grey)
        self._change = cv2.norm(self._before.levels[2], self._after.levels[2], cv2.NORM_INF)
        return self._change

    def restart(self) -> None:
        """Make the picture shown last the reference, and forget all movement."""
        self._before, self._after = self._after, self._before
        self._movers.reset()
        self._weather.restart(self._shown)
        self.flow = self._no_flow

    def measure(self, step_s: float) -> Numbers:
        """Describe the movement to the picture shown last, which becomes the reference."""
        before, after, numbers = self._before, self._after, self._numbers
        self.is_still = self._change < _STILL_CHANGE
        if self.is_still:
            return self.skip()
        if cleaned := self._weather.add(self._shown, step_s):
            before, after = self._cleaned
            before.load(cleaned[0])
            after.load(cleaned[1])
        gain, offset, contrast, likeness = light_change(
            before.levels[3], after.levels[3], self._visible_coarse
        )
        if likeness < _LEAST_LIKENESS:
            return self.skip()
        contrast = min(max(contrast, _LEAST_CONTRAST), _FULL_CONTRAST)
        if max(abs(offset), abs(255 * (gain - 1) + offset)) > _STEADY_LIGHT:
            for level in before.levels:
                relight(level, gain, offset)
        pictures = before.levels[1], after.levels[1]
        if not (self._movers.compare(*pictures, contrast) or self._measures_noise):
            self._movers.add_stillness(step_s)
            self.is_still = self._change < _NOISY_CHANGE
            self._before, self._after, self.flow = self._after, self._before, self._no_flow
            return np.zeros(MOTION_SIZE, np.float16)
        flow, shake = self._flow_and_shake(before, after, contrast)
        least_change = self._movers.add(*pictures, flow, shake, contrast, step_s)
        places = self._movers.peaks(numbers[PEAKS])
        clear_glare(*pictures, flow, contrast, least_change, places, numbers[PEAKS])
        if shake is not None:
            flow -= shake
        orientation_histogram(flow, self._stretch, numbers[HOFO])
        speed_histogram(self._movers.velocity, numbers[SPEEDS])
        self._before, self._after, self.flow = self._after, self._before, flow
        return numbers.astype(np.float16)

    def skip(self) -> Numbers:
        """Restart, and describe stillness."""
        self.restart()
        return np.zeros(MOTION_SIZE, np.float16)

    def _flow_and_shake(
        self, before: Pyramid, after: Pyramid, contrast: float
    ) -> tuple[Plane, Plane | None]:
        shake = self._shake
        smoothness = SMOOTHNESS * (contrast / _FULL_CONTRAST) ** 2
        flow = self._solver.flow(before, after, smoothness)
        shaken = shake.find(before.levels[1], flow, _FAINTEST_EDGE * contrast)
        if shaken and cv2.norm(shake.flow.reshape(2, -1), cv2.NORM_INF) > _LARGE_SHAKE_PX:
            flow = self._solver.flow(before, after, smoothness, start=shake.flow)
            shaken = shake.find(before.levels[1], flow, _FAINTEST_EDGE * contrast)
        if self._masked:
            flow *= self._visible_blocks
            shake.flow *= self._visible_blocks
        return flow, shake.flow if shaken else None
