"""A penalty that is written outside the package, from its public names alone."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import screening


class Log(screening.Penalty):
    """γλ² log(1 + t / γλ), whose slope falls slowly and never to 0."""

    def __init__(self, gamma):
        self.gamma = gamma

    def profile(self, ratio):
        return self.gamma * jnp.log1p(ratio / self.gamma)


def thresholded(z, alpha, gamma):
    """The minimiser of (z − w)² / 2 plus that penalty, for γ above 1: a root of a quadratic."""
    scale = gamma * alpha
    discriminant = np.maximum((abs(z) + scale) ** 2 - 4 * alpha * scale, 0)
    return np.where(abs(z) > alpha, np.sign(z) * (abs(z) - scale + np.sqrt(discriminant)) / 2, 0)


@pytest.fixture
def data():
    """Orthogonal columns of mean 0 and variance 1, on which each coefficient is a problem of its own."""
    X = linalg.hadamard(32)[:, 1:21].astype(float)
    return X, 3 * X[:, 2] - 2 * X[:, 9] + 0.5 * np.random.default_rng(0).standard_normal(32)


@pytest.mark.parametrize(("gamma", "unit"), [(2.0, 1), (5.0, 1e6)])
def test_the_path_is_the_closed_form_in_any_unit(data, gamma, unit):
    X, y = data
    y = y * unit
    path = screening.lasso_path(X, y, ratios=[0.8, 0.3, 0.02], penalty=Log(gamma), tol=1e-10)
    expected = thresholded(y @ X / 32, path.alphas[:, None], gamma)
    assert_allclose(path.dense(), expected, atol=1e-8 * unit)
    assert path.converged.all()
    assert path.penalty == "log"


def test_cross_validation_and_sis_take_it(data):
    X, y = data
    best = screening.lasso_cv(X, y, ratios=[0.8, 0.1], folds=4, penalty=Log(2.0), tol=1e-10).best
    fit = screening.sis(X, y, penalty=Log(2.0))
    assert {2, 9} <= set(fit.indices)
    for model in (best, fit):
        expected = thresholded(y @ X / 32, model.alpha, 2.0)
        assert_allclose(model.coef, expected[model.indices], atol=1e-7)


@pytest.mark.parametrize(
    ("shape", "message"),
    [(lambda u: 2 * u, "with slope 2"), (lambda u: u + u**2, "must never rise")],
)
def test_a_profile_that_the_solver_cannot_certify_is_refused(data, shape, message):
    class Wrong(screening.Penalty):
        def profile(self, ratio):
            return shape(ratio)

    with pytest.raises(screening.InputError, match=message):
        screening.lasso_path(*data, penalty=Wrong())


def test_gamma_is_only_for_the_named_penalties(data):
    with pytest.raises(screening.InputError, match="gamma shapes"):
        screening.lasso_path(*data, penalty=Log(2.0), gamma=3)
