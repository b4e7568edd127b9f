"""Changes of light and exposure, which the flow would take for movement."""

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import Plane, kernel


@kernel
def light_change(
    before: Plane, after: Plane, visible: NDArray[np.uint8]
) -> tuple[float, float, float, float]:
    """The gain and offset that turn one picture's grey levels into the next's; then the next
    one's contrast, and how well the two correlate.

    The fit matches means and spreads, and is repeated with less weight on what it fits badly,
    so that people who move do not count as a change of light.
    """
    old, new, seen = before.ravel(), after.ravel(), visible.ravel()
    one, middle = np.float32(1), np.float32(128)
    gain, offset, sharpness = one, np.float32(0), np.float32(0)
    contrast = likeness = 0.0
    for attempt in range(5):
        total = np.float32(1e-6)
        sum_old = sum_new = square_old = square_new = product = misfit = np.float32(0)
        for n in range(old.size):
            a, b = old[n] - middle, new[n] - middle
            error = b - gain * a - offset
            weight = np.float32(seen[n]) / (one + error * error * sharpness)
            weight *= weight
            total += weight
            sum_old += weight * a
            sum_new += weight * b
            square_old += weight * a * a
            square_new += weight * b * b
            product += weight * a * b
            misfit += weight * abs(error)
        mean_old, mean_new = sum_old / total, sum_new / total
        variance_old = max(square_old / total - mean_old * mean_old, np.float32(0))
        variance_new = max(square_new / total - mean_new * mean_new, np.float32(0))
        if attempt == 0:
            contrast = np.sqrt(variance_new)
            covariance = product / total - mean_old * mean_new
            likeness = (covariance + one) / np.sqrt((variance_old + one) * (variance_new + one))
        gain = np.float32(np.sqrt((variance_new + one) / (variance_old + one)))
        offset = np.float32(mean_new - gain * mean_old)
        sharpness = np.float32(1 / (3 * misfit / total + 0.5) ** 2)
    return float(gain), float(offset + middle * (one - gain)), float(contrast), float(likeness)


@kernel
def relight(picture: Plane, gain: float, offset: float) -> None:
    pixels, times, plus = picture.ravel(), np.float32(gain), np.float32(offset)
    for n in range(pixels.size):
        pixels[n] = min(max(pixels[n] * times + plus, np.float32(0)), np.float32(255))
