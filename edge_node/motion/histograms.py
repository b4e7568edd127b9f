"""Computing the histograms of `common.features.motion` from a flow."""

import math

import numpy as np

from common.features.motion import HOFO_BINS, SLOWEST_SPEED, SPEED_BINS
from common.runtime.compiled import Plane, kernel

# Nine bins mirror about the horizontal, so four cosines and the sign of y place any vector.
_COS_1, _COS_2, _COS_3, _COS_4 = (
    np.float32(math.cos(2 * math.pi * n / HOFO_BINS)) for n in range(1, 5)
)


@kernel
def orientation_histogram(flow: Plane, stretch: float, hofo: Plane) -> None:
    """Write the HOFO of a flow of shape (2, rows, columns), whose y is scaled by `stretch`."""
    rows, columns = flow.shape[1:]
    zero, scale_y = np.float32(0), np.float32(stretch)
    hofo[:] = 0
    for y in range(rows):
        for side in range(2):
            left, right = side * (columns // 2), (side + 1) * (columns // 2)
            us, vs = flow[0, y, left:right], flow[1, y, left:right]
            b0 = b1 = b2 = b3 = b4 = b5 = b6 = b7 = b8 = zero
            for x in range(us.size):
                u, v = us[x], vs[x] * scale_y
                speed = np.sqrt(u * u + v * v)
                down = speed if v >= 0 else zero
                up = speed - down
                past_1, past_2 = u < _COS_1 * speed, u < _COS_2 * speed
                past_3, past_4 = u < _COS_3 * speed, u < _COS_4 * speed
                b0 += zero if past_1 else down
                b1 += down if past_1 != past_2 else zero
                b2 += down if past_2 != past_3 else zero
                b3 += down if past_3 != past_4 else zero
                b4 += speed if past_4 else zero
                b5 += up if past_3 != past_4 else zero
                b6 += up if past_2 != past_3 else zero
                b7 += up if past_1 != past_2 else zero
                b8 += zero if past_1 else up
            first = (2 * (2 * y // rows) + side) * HOFO_BINS
            for n, votes in enumerate((b0, b1, b2, b3, b4, b5, b6, b7, b8)):
                hofo[first + n] += votes
    length = 0.0
    for votes in hofo:
        length += votes * votes
    hofo /= np.float32(math.sqrt(length) + 1e-6)


@kernel
def speed_histogram(velocity: Plane, shares: Plane) -> None:
    """Write the share of a velocity field, (2, rows, columns), that lies in each bin of speed."""
    us, vs = velocity[0].ravel(), velocity[1].ravel()
    squares = np.empty(us.size, np.float32)
    for n in range(us.size):
        squares[n] = us[n] * us[n] + vs[n] * vs[n]
    faster = 0
    for place in range(SPEED_BINS - 1, -1, -1):
        # Half an octave of speed is an octave of its square.
        edge, count = np.float32(SLOWEST_SPEED**2) * np.float32(1 << place), 0
        for n in range(squares.size):
            count += squares[n] >= edge
        shares[place], faster = np.float32(count - faster) / np.float32(us.size), count
