"""Dictionary learning under the l2,1 norm, and the sparse reconstruction cost.

Wang and Xia (2017), equations 19-27. Samples and atoms are rows here, columns in the paper.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_ALTERNATIONS = 4


def solve_l1(atoms: Floats, samples: Floats, penalty: float, steps: int = 100) -> Floats:
    """For each sample y, the α that minimises ½‖y − αD‖² + λ‖α‖₁. Shape (samples, atoms)."""

    def shrink(codes: Floats, by: float) -> Floats:
        return codes - np.clip(codes, -by, by)

    return _nesterov(atoms, samples, penalty, shrink, steps)


def solve_l21(atoms: Floats, samples: Floats, penalty: float, steps: int = 100) -> Floats:
    """The A that minimises ½‖Y − AD‖² + λ Σ ‖an atom's coefficients‖₂. Shape (samples, atoms).

    An atom that is not worth its price is left out of every sample at once.
    """

    def shrink(codes: Floats, by: float) -> Floats:
        lengths = np.sqrt(np.einsum("sa,sa->a", codes, codes))
        return np.asarray(codes * (1 - by / np.maximum(lengths, by)))

    return _nesterov(atoms, samples, penalty, shrink, steps)


def learn_dictionary(
    samples: Floats, start: Floats, penalty: float, alternations: int = _ALTERNATIONS
) -> Floats:
    """Algorithm 1: the atoms that remain in use, each of length 1 at most.

    With no alternations the atoms stay those of `start`, and the norm only selects among them.
    """
    atoms = start / np.maximum(np.linalg.norm(start, axis=1, keepdims=True), 1e-12)
    for remaining in range(alternations, -1, -1):
        codes = solve_l21(atoms, samples, penalty)
        used = codes.any(axis=0)
        atoms, codes = atoms[used], codes[:, used]
        if remaining:
            _refit_atoms(atoms, codes, samples)
    return np.asarray(atoms)


def reconstruct(atoms: Floats, samples: Floats, penalty: float) -> tuple[Floats, Floats]:
    """Each sample's sparse reconstruction cost, and what the atoms left unexplained of it."""
    codes = solve_l1(atoms, samples, penalty)
    residuals = samples - codes @ atoms
    costs = 0.5 * np.square(residuals).sum(axis=1) + penalty * np.abs(codes).sum(axis=1)
    return costs, residuals


def _nesterov(
    atoms: Floats,
    samples: Floats,
    penalty: float,
    shrink: Callable[[Floats, float], Floats],
    steps: int,
) -> Floats:
    """Accelerated proximal gradient with the step 1/‖D‖₂².

    The number of steps is fixed, so that a sample's cost does not depend on its batch.
    """
    codes = ahead = np.zeros((len(samples), len(atoms)))
    if not atoms.any():
        return codes
    gram = atoms @ atoms.T
    lipschitz = float(np.linalg.eigvalsh(gram)[-1])
    descent = np.eye(len(atoms)) - gram / lipschitz
    pull = samples @ atoms.T / lipschitz
    momentum = 1.0
    for _ in range(steps):
        previous, codes = codes, shrink(ahead @ descent + pull, penalty / lipschitz)
        before, momentum = momentum, (1 + math.sqrt(1 + 4 * momentum**2)) / 2
        ahead = codes + (before - 1) / momentum * (codes - previous)
    return codes


def _refit_atoms(atoms: Floats, codes: Floats, samples: Floats) -> None:
    """One sweep of block coordinate descent on ‖Y − AD‖², in place."""
    gram, target = codes.T @ codes, codes.T @ samples
    for index in range(len(atoms)):
        atom = atoms[index] + (target[index] - gram[index] @ atoms) / gram[index, index]
        atoms[index] = atom / max(1.0, float(np.linalg.norm(atom)))
