"""Normal footage to a crowd model."""

from collections.abc import Mapping, Sequence

from common.config.training import TrainingSettings
from common.features.recipe import Recipe
from fusion_server.detectors.calibration import DAY_S
from fusion_server.detectors.crowd.default_training import train_default
from fusion_server.detectors.crowd.model import CrowdModel
from fusion_server.detectors.crowd.paper_training import train_paper
from fusion_server.detectors.crowd.sample import sample_footage
from fusion_server.detectors.interfaces import MIN_TRAINING_S, TooLittleFootageError, TrainingTake
from fusion_server.domain.reports import TrainingSummary

_LEAST_MOVING_S = 2.0
_FIRST_FRAME_S = 0.3  # a take's first frames have no flow


def train(
    takes: Sequence[TrainingTake], recipes: Mapping[str, Recipe], settings: TrainingSettings
) -> CrowdModel:
    """Read each take once. Time grows with the footage's length, and memory does not."""
    footage, totals = sample_footage(takes, list(recipes))
    allowance_s = min(_FIRST_FRAME_S * len(takes), MIN_TRAINING_S / 4)
    if footage is None or totals.seconds + allowance_s < MIN_TRAINING_S:
        raise TooLittleFootageError(
            f"Training needs {MIN_TRAINING_S:.0f} s of footage in all, but got "
            f"{totals.seconds:.1f} s. Give it longer takes, or more of them."
        )
    if totals.moving_seconds < _LEAST_MOVING_S:
        raise TooLittleFootageError(
            f"Next to nothing moves in these {totals.seconds:.0f} s of footage, so there is no "
            "normal movement to learn. Train on footage with people in it."
        )
    vouched = max(settings.false_events_per_day, DAY_S / totals.seconds)
    summary = TrainingSummary(
        len(takes), totals.frames, totals.seconds, totals.moving_seconds, vouched
    )
    if settings.preset == "paper":
        return train_paper(footage, recipes, settings, summary)
    return train_default(footage, [take.name for take in takes], recipes, settings, summary)
