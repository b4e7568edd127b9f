"""Dictionary learning under the l2,1 norm, and the sparse reconstruction cost.

Wang and Xia (2017), equations 19-27. Samples and atoms are rows here, columns in the paper.
"""

import math

import numpy as np
from numpy.typing import NDArray

from common.runtime.compiled import kernel

Floats = NDArray[np.float64]

_ALTERNATIONS = 4


class SparseCoder:
    """A solver for one dictionary, by accelerated proximal gradient with the step 1/‖D‖₂².

    The number of steps is fixed, so that a sample's cost does not depend on its batch.
    """

    def __init__(self, atoms: Floats, penalty: float, steps: int = 100) -> None:
        self._atoms, self._penalty = atoms, penalty
        gram = atoms @ atoms.T
        self._lipschitz = float(np.linalg.eigvalsh(gram)[-1]) if atoms.any() else 1.0
        self._descent = np.eye(len(atoms)) - gram / self._lipschitz
        momenta = [1.0]
        for _ in range(steps):
            momenta.append((1 + math.sqrt(1 + 4 * momenta[-1] ** 2)) / 2)
        self._leads = (np.array(momenta[:-1]) - 1) / momenta[1:]

    def solve_l1(self, samples: Floats) -> Floats:
        """For each sample y, the α that minimises ½‖y − αD‖² + λ‖α‖₁. Shape (samples, atoms)."""
        pull = samples @ self._atoms.T / self._lipschitz
        codes = np.zeros(pull.shape)
        _descend_l1(self._descent, pull, self._penalty / self._lipschitz, self._leads, codes)
        return codes

    def solve_l21(self, samples: Floats) -> Floats:
        """The A that minimises ½‖Y − AD‖² + λ Σ ‖an atom's coefficients‖₂. Shape (samples, atoms).

        An atom that is not worth its price is left out of every sample at once.
        """
        pull, price = samples @ self._atoms.T / self._lipschitz, self._penalty / self._lipschitz
        codes = ahead = np.zeros(pull.shape)
        for lead in self._leads:
            previous, codes = codes, ahead @ self._descent + pull
            lengths = np.sqrt(np.einsum("sa,sa->a", codes, codes))
            codes *= 1 - price / np.maximum(lengths, price)
            ahead = codes + lead * (codes - previous)
        return codes

    def reconstruct(self, samples: Floats) -> tuple[Floats, Floats]:
        """Each sample's sparse reconstruction cost, and what the atoms left unexplained of it."""
        codes = self.solve_l1(samples)
        residuals = samples - codes @ self._atoms
        costs = 0.5 * np.square(residuals).sum(axis=1) + self._penalty * np.abs(codes).sum(axis=1)
        return costs, residuals


@kernel
def _descend_l1(descent: Floats, pull: Floats, price: float, leads: Floats, codes: Floats) -> None:
    """Most coefficients are zero, and their rows of `descent` are skipped."""
    count = len(descent)
    ahead, moved = np.zeros(count), np.zeros(count)
    for n in range(len(pull)):
        for atom in range(count):
            ahead[atom] = 0
        for lead in leads:
            for atom in range(count):
                moved[atom] = pull[n, atom]
            for other in range(count):
                weight = ahead[other]
                if weight != 0:
                    for atom in range(count):
                        moved[atom] += weight * descent[other, atom]
            for atom in range(count):
                code = moved[atom] - min(max(moved[atom], -price), price)
                ahead[atom], codes[n, atom] = code + lead * (code - codes[n, atom]), code


def learn_dictionary(
    samples: Floats, start: Floats, penalty: float, alternations: int = _ALTERNATIONS
) -> Floats:
    """Algorithm 1: the atoms that remain in use, each of length 1 at most.

    With no alternations the atoms stay those of `start`, and the norm only selects among them.
    """
    atoms = start / np.maximum(np.linalg.norm(start, axis=1, keepdims=True), 1e-12)
    for remaining in range(alternations, -1, -1):
        codes = SparseCoder(atoms, penalty).solve_l21(samples)
        used = codes.any(axis=0)
        atoms, codes = atoms[used], codes[:, used]
        if remaining:
            _refit_atoms(atoms, codes, samples)
    return np.asarray(atoms)


def reconstruct(atoms: Floats, samples: Floats, penalty: float) -> tuple[Floats, Floats]:
    """`SparseCoder.reconstruct`, for a dictionary that is used once."""
    return SparseCoder(atoms, penalty).reconstruct(samples)


def _refit_atoms(atoms: Floats, codes: Floats, samples: Floats) -> None:
    """One sweep of block coordinate descent on ‖Y − AD‖², in place."""
    gram, target = codes.T @ codes, codes.T @ samples
    for index in range(len(atoms)):
        atom = atoms[index] + (target[index] - gram[index] @ atoms) / gram[index, index]
        atoms[index] = atom / max(1.0, float(np.linalg.norm(atom)))
