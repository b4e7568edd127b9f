"""The views' weights μ in the multikernel sum."""

from collections.abc import Sequence

import numpy as np

from common.config.training import TrainingSettings
from common.errors import InputError
from common.features.motion import CELLS, PEAKS
from fusion_server.detectors.calibration import Values
from fusion_server.detectors.crowd.fitting import spread_evenly
from fusion_server.detectors.crowd.one_class import OneClassModel
from fusion_server.detectors.crowd.sample import MOVING_SPEED, TrainingSample

_LAG_S = 0.4
_SAMPLES = 4000
_SURE_TRAVEL = 0.3
_LEAST_USE = 0.01


def chosen_mu(settings: TrainingSettings, views: Sequence[str]) -> Values | None:
    """The weights that the user set, scaled to sum to 1."""
    if settings.mu is None:
        return None
    mu = np.array(settings.mu)
    if len(mu) != len(views) or (mu < 0).any() or not mu.sum() > 0:
        raise InputError(
            f"μ needs one weight for each view ({', '.join(views)}), none negative and not all "
            f"zero, but got {', '.join(f'{weight:g}' for weight in mu) or 'none'}."
        )
    return np.asarray(mu / mu.sum())


def automatic_mu(footage: TrainingSample, spreads: Values) -> Values:
    """More for a view in which things travel, and for one whose normal scores spread little.

    What travels keeps its direction for a moment. Noise and a waving tree do not, and on a blank
    wall nothing moves at all.
    """
    frames = footage.frames
    now = spread_evenly(np.ones(len(footage)), _SAMPLES)
    then = np.searchsorted(frames.times_s, frames.times_s[now] - _LAG_S, side="right") - 1
    now, then = now[then >= 0], then[then >= 0]
    first, second = (
        _headings(frames.motion[rows][..., PEAKS].astype(np.float32)) for rows in (then, now)
    )
    agreement = (first * second.conj()).real.sum(axis=(0, 2))
    # The added cells keep a few chance agreements from counting.
    travel = agreement / (((first != 0) & (second != 0)).sum(axis=(0, 2)) + CELLS)
    mu = np.clip(travel / _SURE_TRAVEL, _LEAST_USE, 1) / spreads**2
    return np.asarray(mu / mu.sum())


def describe_machine(machine: OneClassModel, views: Sequence[str]) -> tuple[str, ...]:
    kind = "neighbour machine" if machine.neighbours else "SVM"
    size = f"The one-class {kind} keeps {len(machine.alpha)} frames, with σ = {machine.sigma:.2f}."
    if len(views) == 1:
        return (size,)
    weights = ", ".join(f"{view} {mu:.2f}" for view, mu in zip(views, machine.mu, strict=True))
    return size, f"The views' weights μ are {weights}."


def _headings(peaks: np.ndarray) -> np.ndarray:
    """Unit complex numbers where a cell moves, and 0 elsewhere."""
    velocities = peaks[..., :CELLS] + 1j * peaks[..., CELLS:]
    speeds = np.abs(velocities)
    return np.where(speeds > MOVING_SPEED, velocities / np.maximum(speeds, MOVING_SPEED), 0)
