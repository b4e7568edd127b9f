"""The SURF and HOF descriptors of the tube of pixels about a trajectory."""

import cv2
import numpy as np
from numpy.typing import NDArray

from edge_node.extractors.trajectories.causality import Floats
from edge_node.extractors.trajectories.points import TUBE_PX, Flow
from edge_node.images.frames import Picture

_DIRECTIONS = 8
_SAMPLES = 8
"""Along each side of the tube."""
_INTERVALS = 3
_OFFSETS = (np.arange(_SAMPLES) + 0.5) / _SAMPLES - 0.5
_HALVES = np.arange(_SAMPLES) // (_SAMPLES // 2)
_QUARTERS = 2 * _HALVES[:, None] + _HALVES


class TubeBuffer:
    """A buffer of the latest frames, so that only the trajectories that are sent are described."""

    def __init__(self, shape: tuple[int, int], frames: int, still_px_s: float) -> None:
        height, width = self._shape = shape
        self._integrals = np.zeros((frames, height + 1, width + 1), np.int32)
        self._velocities = np.zeros((frames, 2, height // 2, width // 2), np.float32)
        self._still_px_s = still_px_s
        self._added = 0

    def add(self, grey: Picture, flow: Flow, step_s: float) -> None:
        slot = self._added % len(self._integrals)
        cv2.integral(grey, self._integrals[slot])
        np.divide(flow, step_s, out=self._velocities[slot])
        self._added += 1

    def describe(self, paths: Floats, scales: Floats) -> Floats:
        """Shape (paths, 96 + 108), for paths of shape (paths, frames + 1, 2) that end now."""
        frames = len(self._integrals)
        slots = ((self._added + np.arange(frames)) % frames)[:, None, None]
        # Flow belongs to the frame that a step leaves, and the picture to the one that it reaches.
        x, y = self._samples(paths[:, :-1], scales)
        u, v = (self._velocities[slots, axis, y // 2, x // 2] for axis in range(2))
        moving = np.hypot(u, v) > self._still_px_s
        still = self._still_px_s * ~moving
        hof = np.concatenate([_vote(u * moving, v * moving), _vote(still, 0 * still)[..., :1]], 2)

        x, y = self._samples(paths[:, 1:], scales)
        reach = np.rint(2 * scales).astype(np.intp)[:, None, None, None]
        height, width = self._shape
        x, y = np.clip(x, reach, width - reach), np.clip(y, reach, height - reach)

        def sums(right: int, down: int) -> Floats:
            return np.asarray(self._integrals[slots, y + down * reach, x + right * reach], float)

        # SURF's Haar wavelets: the right half of a square less the left, the lower less the upper.
        diagonal, across = sums(1, 1) - sums(-1, -1), sums(-1, 1) - sums(1, -1)
        dx = diagonal + across - 2 * (sums(0, 1) - sums(0, -1))
        dy = diagonal - across - 2 * (sums(1, 0) - sums(-1, 0))
        return np.hstack([_unit(_vote(dx, dy)), _unit(hof)])

    def _samples(self, paths: Floats, scales: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Columns and rows, which broadcast to (paths, frames, samples, samples)."""
        offsets = TUBE_PX * scales[:, None, None, None] * _OFFSETS
        height, width = self._shape
        x = np.clip(paths[..., 0, None, None] + offsets, 0, width - 1)
        y = np.clip(paths[..., 1, None, None] + offsets.swapaxes(2, 3), 0, height - 1)
        return x.astype(np.intp), y.astype(np.intp)


def _vote(x: Floats, y: Floats) -> Floats:
    """Shape (paths, 12 cells, 8): each vector's length, shared by the two nearest directions."""
    count, frames = x.shape[:2]
    intervals = (np.arange(frames) * _INTERVALS // frames)[:, None, None]
    cells = (np.arange(count)[:, None, None, None] * _INTERVALS + intervals) * 4 + _QUARTERS
    turn = np.arctan2(y, x) * (_DIRECTIONS / (2 * np.pi))
    lower, length = np.floor(turn), np.hypot(x, y)
    votes = np.zeros(count * _INTERVALS * 4 * _DIRECTIONS)
    for direction, share in ((lower, 1 - turn + lower), (lower + 1, turn - lower)):
        bins = cells * _DIRECTIONS + direction.astype(np.intp) % _DIRECTIONS
        votes += np.bincount(bins.ravel(), (length * share).ravel(), len(votes))
    return votes.reshape(count, _INTERVALS * 4, _DIRECTIONS)


def _unit(votes: Floats) -> Floats:
    flat = votes.reshape(len(votes), -1)
    return np.asarray(flat / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1e-9))
