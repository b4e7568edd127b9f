"""What the numbers of `Descriptor.motion` mean. Speeds are in picture widths a second."""

HOFO_BINS = 9
HOFO = slice(0, 4 * HOFO_BINS)
"""The histogram of optical flow orientation: for each quarter of the picture, row by row, nine
directions clockwise from the right. Votes are weighted by speed, and the whole has length 1."""

SPEED_BINS = 10
SLOWEST_SPEED = 0.02
SPEEDS = slice(HOFO.stop, HOFO.stop + SPEED_BINS)
"""The share of the picture that moves, in half octaves from `SLOWEST_SPEED`. The last is open."""

GRID_ROWS, GRID_COLUMNS = 8, 12
CELLS = GRID_ROWS * GRID_COLUMNS
PEAKS = slice(SPEEDS.stop, SPEEDS.stop + 2 * CELLS)
"""The velocity of the fastest mover in each cell of a grid, row by row: every x, then every y."""

MOTION_SIZE = PEAKS.stop
