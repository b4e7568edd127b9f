"""The compiled kernel sums against scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from common.config.training import TrainingSettings
from common.features.motion import HOFO
from fusion_server.detectors.crowd.fitting import covering, fit_machine
from tests.support.grid_scene import fused, scores, trained, walkers

GROUPS, MU, SIGMA = (slice(0, 6), slice(6, 9)), np.array([0.5, 0.2, 0.3]), 0.6


@pytest.fixture
def points():
    return np.random.default_rng(0).random((260, 3, 9)).astype(np.float32) ** 3


def multikernel(first, second, mu=MU, groups=GROUPS, sigma=SIGMA):
    gamma = 1 / (2 * sigma**2)
    return sum(
        weight / len(groups) * rbf_kernel(first[:, view, group], second[:, view, group], gamma)
        for view, weight in enumerate(mu)
        for group in groups
    ).astype(float)


def decisions(machine, points):
    sums = np.exp(machine.log_sums(points, np.ones(points.shape[:2], bool)))
    return sums.mean(axis=2) @ machine.mu


@pytest.mark.parametrize("nu", [0.02, 0.1, 0.5])
def test_the_sums_add_up_to_scikit_learns_decision(points, nu):
    known, new = points[:200], points[200:]
    svm = OneClassSVM(kernel="precomputed", nu=nu, tol=1e-6).fit(multikernel(known, known))
    machine = fit_machine(known, MU, SIGMA, GROUPS, TrainingSettings(nu=nu))
    expected = svm.score_samples(multikernel(new, known)) / (nu * len(known))
    assert decisions(machine, new) == pytest.approx(expected, rel=1e-3)


def test_the_neighbour_machine_measures_distance_in_the_feature_space(points):
    known, new = points[:200], points[200:]
    nearest = NearestNeighbors(n_neighbors=5, metric="precomputed").fit(np.zeros((200, 200)))
    squared_distances, _ = nearest.kneighbors(2 - 2 * multikernel(new, known))
    machine = fit_machine(known, MU, SIGMA, GROUPS, TrainingSettings(scorer="ocnm"))
    assert 2 - 2 * decisions(machine, new) == pytest.approx(
        squared_distances.mean(axis=1), rel=1e-4
    )


def test_far_outliers_still_rank(points):
    machine = fit_machine(points, MU, SIGMA, GROUPS, TrainingSettings())
    far = np.array([points[0] + 30, points[0] + 31])
    nearer, further = machine.log_sums(far, np.ones((2, 3), bool))
    assert (further < nearer).all()
    assert np.isfinite(further).all()


def test_a_covering_subset_keeps_a_rare_moment(points):
    many = np.tile(points, (20, 1, 1))
    many[1234] += 3
    chosen = covering(many, np.ones(len(many)), 50)
    assert 1234 in chosen
    assert len(chosen) <= 50


@pytest.mark.parametrize("settings", [{}, {"mu": (5, 2, 3), "nu": 0.3, "sigma": 0.4}])
def test_the_paper_preset_is_the_published_svm(settings):
    known, new = (
        fused(**{view: walkers(seconds, seed + n) for n, view in enumerate("abc")})
        for seconds, seed in ((30, 0), (5, 10))
    )
    known_hofos, new_hofos = (
        np.array([[d.motion[HOFO] for d in frame.views.values()] for frame in frames], float)
        for frames in (known, new)
    )
    median = np.median([pdist(known_hofos[:, view]) for view in range(3)])
    mu, nu = np.array(settings.get("mu", (1, 1, 1))), settings.get("nu", 0.1)
    kernel = (mu / mu.sum(), [slice(36)], settings.get("sigma", median))
    svm = OneClassSVM(kernel="precomputed", nu=nu, tol=1e-6)
    svm.fit(multikernel(known_hofos, known_hofos, *kernel))
    decision = svm.score_samples(multikernel(new_hofos, known_hofos, *kernel)) / (nu * len(known))

    model = trained(known, preset="paper", **settings)
    threshold = model.threshold(np.ones(3, bool))
    assert scores(model, new) * threshold == pytest.approx(-np.log(decision), rel=2e-3)
