"""How unlike everything in training a moving thing looks."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from common.features import appearance as layout
from fusion_server.detectors.appearance.falls import is_upright
from fusion_server.detectors.appearance.reports import AppearanceReport, Box, Floats, box_around

BANK_SIZE = 800
_LEAST_NOVELTY, _LEAST_FAR_NOVELTY = 0.4, 0.25

_PATCHES, _REPORTS = 3, 3
"""A thing is as novel as this many adjacent patches are, in each of this many reports in a row."""
_LEAST_OTHER = 0.6
"""Ground, shadows, leaves and snow vary more than people do. They raise only from this distance."""
_FAMILIAR = 0.15
"""Most patches of ordinary footage are nearer than this to the bank."""
_EMPTY = np.empty((0, layout.FEATURE_SIZE), np.float32)


class PatchBank:
    """A bounded set of features that covers all that it was given, however rare."""

    def __init__(self) -> None:
        self._kept, self._radius = _EMPTY, 0.0
        self._waiting: list[Floats] = []

    def add(self, features: Floats) -> None:
        if len(self._kept):
            features = features[distances(features, self._kept) > self._radius]
        if len(features):
            self._waiting.append(features)
        if sum(map(len, self._waiting)) > 2 * BANK_SIZE:
            self.features()

    def features(self) -> Floats:
        """At most `BANK_SIZE`, each in turn the farthest from those chosen before it."""
        pool, self._waiting = np.concatenate([self._kept, *self._waiting]), []
        if len(pool) > BANK_SIZE:
            chosen, nearest = [], np.full(len(pool), np.inf, np.float32)
            for _ in range(BANK_SIZE):
                chosen.append(nearest.argmax())
                np.minimum(nearest, 1 - pool @ pool[chosen[-1]], out=nearest)
            pool, self._radius = pool[chosen], max(self._radius, float(nearest.max()))
        self._kept = pool
        return pool


def distances(features: Floats, bank: Floats) -> Floats:
    """The cosine distance of each feature to its nearest in the bank."""
    return np.asarray(1 - (features @ bank.T).max(axis=1, initial=0.0), np.float32)


def _excess_elsewhere(unlike: Floats, apart: Floats) -> Floats:
    """For each patch, how unfamiliar those far from it are. Rain or noise changes them all."""
    far = apart > layout.FAR_LENGTH
    count = far.sum(axis=1)
    medians = np.sort(np.where(far, unlike, np.inf))[np.arange(len(far)), count // 2]
    return np.where(count >= _PATCHES, np.maximum(medians - _FAMILIAR, 0), 0)


def least_novelty(small_people: bool) -> float:
    """The floor of the threshold. It is lower where far walkers, all much alike, were learned."""
    return _LEAST_FAR_NOVELTY if small_people else _LEAST_NOVELTY


def is_small(box: Box) -> bool:
    return box.height <= layout.FAR_LENGTH


class NoveltyMeter:
    """A meter of one view's most novel moving thing.

    A figure that is near enough to show clothes or skin is never measured, nor is what it carries.
    Far figures are measured only with `small_people`: there a rider differs from a walker by shape.
    """

    def __init__(self, small_people: bool) -> None:
        self._small_people = small_people
        self._other_weight = least_novelty(small_people) / _LEAST_OTHER
        self._recent: deque[tuple[Floats, Floats]] = deque(maxlen=_REPORTS - 1)
        """The centres of the patches of the last reports, and their novelty."""

    def add(self, report: AppearanceReport, bank: Floats) -> tuple[float, Box | None]:
        patches = report.patches[self._measured(report)]
        centres = (patches[:, :2] + patches[:, 2:4]) / 2
        apart = np.abs(centres[:, None] - centres).max(axis=2, initial=0)
        adjacent = apart < 1.5 * (patches[:, 2] - patches[:, 0])
        novelty = np.zeros(len(patches), np.float32)
        if len(patches) >= _PATCHES:
            weights = np.where(patches[:, layout.PERSON] < 0.5, self._other_weight, 1)
            unlike = distances(patches[:, layout.FEATURE], bank)
            own = np.maximum(unlike - _excess_elsewhere(unlike, apart), 1e-3)
            around = np.sort(adjacent * weights * own)
            novelty = around[:, -_PATCHES:].mean(axis=1) * (around[:, -_PATCHES] > 0)
        lasting = novelty * (len(self._recent) == _REPORTS - 1)
        for age, (earlier, then) in enumerate(reversed(self._recent), 1):
            near = (
                np.abs(centres[:, None] - earlier).max(axis=2, initial=0) < age * layout.FAR_LENGTH
            )
            lasting = np.minimum(lasting, (near * then).max(axis=1, initial=0))
        self._recent.append((centres, novelty))
        if not lasting.any():
            return 0.0, None
        best = lasting.argmax()
        return float(lasting[best]), box_around(patches[adjacent[best], layout.BOX].tolist())

    def _measured(self, report: AppearanceReport) -> NDArray[np.bool_]:
        patches = report.patches
        measured = (patches[:, layout.PERSON] < 0.5) | self._small_people
        for figure in report.figures:
            box = figure.box
            # Far figures that touch make a box of up to twice their height.
            is_far = is_small(box) or (
                box.height <= 2 * layout.FAR_LENGTH and not is_upright(figure)
            )
            if figure.person > layout.SURELY_PERSON and not (self._small_people and is_far):
                margin = box.height / 4
                measured &= ~(
                    (patches[:, 2:4] > np.subtract(box[:2], margin))
                    & (patches[:, :2] < np.add(box[2:], margin))
                ).all(axis=1)
        return np.asarray(measured)
