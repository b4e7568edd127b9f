import numpy as np
import pytest
from sklearn.linear_model import Lasso, MultiTaskLasso

from fusion_server.detectors.behaviour.sparse import (
    SparseCoder,
    learn_dictionary,
    reconstruct,
)


def problem(atom_count):
    random = np.random.default_rng(atom_count)
    atoms = random.standard_normal((atom_count, 40))
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    samples = random.standard_normal((12, 5)) @ atoms[:5] + 0.05 * random.standard_normal((12, 40))
    return atoms, samples


def misfit(atoms, samples, codes):
    return 0.5 * np.square(samples - codes @ atoms).sum()


@pytest.mark.parametrize("atom_count", [20, 80])
def test_the_l1_solver_reaches_the_objective_of_lasso(atom_count):
    atoms, samples = problem(atom_count)
    # scikit-learn divides the squared error by the number of words.
    lasso = Lasso(0.1 / 40, fit_intercept=False, tol=1e-10, max_iter=100_000)
    theirs, ours = lasso.fit(atoms.T, samples.T).coef_, SparseCoder(atoms, 0.1).solve_l1(samples)

    best, reached = (misfit(atoms, samples, c) + 0.1 * np.abs(c).sum() for c in (theirs, ours))
    assert reached == pytest.approx(best, rel=1e-5)
    assert reconstruct(atoms, samples, 0.1)[0].sum() == pytest.approx(best, rel=1e-5)


@pytest.mark.parametrize("atom_count", [20, 80])
def test_the_l21_solver_reaches_the_objective_of_multi_task_lasso(atom_count):
    atoms, samples = problem(atom_count)
    lasso = MultiTaskLasso(0.5 / 40, fit_intercept=False, tol=1e-10, max_iter=100_000)
    theirs, ours = lasso.fit(atoms.T, samples.T).coef_, SparseCoder(atoms, 0.5).solve_l21(samples)

    best, reached = (
        misfit(atoms, samples, c) + 0.5 * np.linalg.norm(c, axis=0).sum() for c in (theirs, ours)
    )
    assert reached == pytest.approx(best, rel=1e-6)
    assert np.flatnonzero(ours.any(axis=0)).tolist() == [0, 1, 2, 3, 4]


def test_learning_the_atoms_lowers_the_objective_and_keeps_them_short():
    _, samples = problem(20)

    def objective(atoms):
        codes = SparseCoder(atoms, 0.5, steps=1000).solve_l21(samples)
        return misfit(atoms, samples, codes) + 0.5 * np.linalg.norm(codes, axis=0).sum()

    fixed, learned = (learn_dictionary(samples, samples, 0.5, rounds) for rounds in (0, 4))
    assert objective(learned) < objective(fixed)
    assert np.linalg.norm(learned, axis=1).max() <= 1 + 1e-9


def test_with_no_atoms_everything_is_left_unexplained():
    costs, _ = reconstruct(np.empty((0, 2)), np.array([[3.0, 4.0], [0.0, 0.0]]), 0.1)
    assert costs.tolist() == [12.5, 0]
