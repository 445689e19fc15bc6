"""Families that are written outside the package, from its public names alone."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import xlogy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import screening
from screening.estimators import Screener

RATIOS = [0.8, 0.4, 0.2]


class NegativeBinomial(screening.Family):
    """Counts of variance μ + μ² / size, on the log link, which is not the canonical one."""

    support = "counts"

    def __init__(self, size):
        self.size = size

    def accepts(self, y):
        return y >= 0

    def deviance(self, y, eta, weights):
        log_ratio = jnp.log((y + self.size) / (jnp.exp(eta) + self.size))
        return 2 * (xlogy(y, y) - y * eta - (y + self.size) * log_ratio)

    def mean(self, eta):
        return jnp.exp(eta)


class Ranking(screening.Family):
    """Cox's partial likelihood without censoring, in which each row's loss depends on the later rows."""

    def shares(self, y, eta, weights):
        """(…, n, n): each column's share of the risk when the row's event happens."""
        at_risk = (y[..., None, :] >= y[..., None]) * (weights * jnp.exp(eta))[..., None, :]
        return at_risk / at_risk.sum(axis=-1, keepdims=True)

    def deviance(self, y, eta, weights):
        share = jnp.diagonal(self.shares(y, eta, weights), axis1=-2, axis2=-1)
        return -2 * jnp.log(jnp.where(weights > 0, share, 1))

    def curvature(self, y, eta, weights):
        hazard = (weights[..., None] * self.shares(y, eta, weights)).sum(axis=-2)
        return hazard / weights

    def mean(self, eta):
        return jnp.exp(eta)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120, 40))
    mean = np.exp(1 + 0.8 * X[:, 3] - 0.7 * X[:, 17])
    return X, rng.negative_binomial(2, 2 / (2 + mean))


def mean_deviance(y, mean, size):
    saturated = stats.nbinom.logpmf(y, size, size / (size + y))
    return 2 * np.mean(saturated - stats.nbinom.logpmf(y, size, size / (size + mean)), axis=-1)


def maximum_likelihood(columns, y, size):
    """The intercept and the coefficients, from the score equations."""
    design = np.column_stack([np.ones(len(y)), columns])

    def score(coef):
        mean = np.exp(design @ coef)
        return design.T @ ((y - mean) / (1 + mean / size))

    return optimize.root(score, np.eye(design.shape[1])[0], tol=1e-12).x


def assert_solves_the_lasso(path, X, residuals):
    """The Karush-Kuhn-Tucker conditions, on standardised columns."""
    correlations = residuals @ X / X.std(axis=0) / len(X) / path.alphas[:, None]
    coef = path.dense()
    assert path.converged.all()
    assert path.n_nonzero[-1] >= 2
    assert_allclose(residuals.mean(axis=1), 0, atol=1e-5)
    assert_allclose(correlations[coef != 0], np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(correlations).max() < 1 + 1e-3


@pytest.mark.parametrize("size", [2.0, 0.5])
def test_the_lasso_is_solved_for_each_value_of_a_parameter(data, size):
    X, y = data
    family = NegativeBinomial(size)
    path = screening.lasso_path(X, y, ratios=RATIOS, family=family, tol=1e-10)
    mean = np.exp(path.dense() @ X.T + path.intercept[:, None])
    assert_solves_the_lasso(path, X, (y - mean) / (1 + mean / size))
    assert path.family == "negativebinomial"
    assert_allclose(pickle.loads(pickle.dumps(path)).predict(X), mean, rtol=1e-12)


@pytest.mark.parametrize("covariates", [0, 1])
def test_the_screen_is_the_score_test_of_that_family(data, covariates):
    X, y = data
    known = np.column_stack([np.ones(len(y)), X[:, 3 : 3 + covariates]])
    mean = np.exp(known @ maximum_likelihood(known[:, 1:], y, 2))
    information = 2 * mean * (y + 2) / (mean + 2) ** 2
    hits = screening.screen(
        X,
        y,
        k=5,
        test="classical",
        family=NegativeBinomial(2.0),
        covariates=known[:, 1:] if covariates else None,
    )
    columns = X[:, hits.indices]
    weighted = known.T * information
    adjusted = columns - known @ np.linalg.solve(weighted @ known, weighted @ columns)
    z = ((y - mean) / (1 + mean / 2)) @ adjusted / np.sqrt(information @ adjusted**2)
    assert_allclose(hits.neg_log10_p, -np.log10(2 * stats.norm.sf(np.abs(z))), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e20])
def test_the_null_fit_is_found_far_from_a_predictor_of_zero(data, unit):
    class Exponential(screening.Family):
        def deviance(self, y, eta, weights):
            return 2 * (y * jnp.exp(-eta) - 1 + eta - jnp.log(y))

        def mean(self, eta):
            return jnp.exp(eta)

    X, counts = data
    y = (counts + 1) * unit
    hits = screening.screen(X, y, k=2, family=Exponential(), test="classical")
    adjusted = X[:, hits.indices] - np.average(X[:, hits.indices], axis=0, weights=y)
    z = (y / y.mean() - 1) @ adjusted / np.sqrt(y / y.mean() @ adjusted**2)
    assert_allclose(hits.neg_log10_p, -np.log10(2 * stats.norm.sf(np.abs(z))), rtol=1e-6)


def test_held_out_rows_are_judged_by_its_deviance(data):
    X, y = data
    family = NegativeBinomial(2.0)
    folds = np.arange(len(y)) % 3
    cv = screening.lasso_cv(X, y, ratios=RATIOS, folds=folds, family=family, tol=1e-10)
    held = folds == 0
    training = screening.lasso_path(X, y, cv.path.alphas, weights=~held, family=family, tol=1e-10)
    expected = mean_deviance(y[held], training.predict(X[held]), 2)
    assert_allclose(cv.fold_loss[:, 0], expected, rtol=1e-4)


def test_sis_refits_it_by_maximum_likelihood(data):
    X, y = data
    fit = screening.sis(X, y, family=NegativeBinomial(2.0))
    assert_array_equal(fit.indices, [3, 17])
    assert_allclose([fit.intercept, *fit.coef], maximum_likelihood(X[:, [3, 17]], y, 2), atol=1e-6)


def test_the_resampling_methods_and_the_screener_take_it(data):
    X, y = data
    family = NegativeBinomial(2.0)
    threshold = screening.permutation_threshold(X, y, family=family)
    scores = screening.scores(X, y, family=family)
    assert_array_equal(np.flatnonzero(np.abs(scores) > threshold), [3, 17])
    stable = screening.stability_selection(X, y, family=family, resamples=8, k=2)
    assert sorted(stable.indices) == [3, 17]
    assert_array_equal(Screener(k=2, family=family).fit(X, y).get_support(indices=True), [3, 17])


def test_a_loss_may_couple_its_rows():
    rng = np.random.default_rng(1)
    X = rng.standard_normal((40, 12))
    time = rng.exponential(np.exp(X[:, 0] - X[:, 5]))
    path = screening.lasso_path(X, time, ratios=RATIOS, family=Ranking(), tol=1e-10)
    order = np.argsort(time)
    risk = np.exp(path.dense() @ X[order].T)
    baseline_hazard = np.cumsum(1 / np.cumsum(risk[:, ::-1], axis=1)[:, ::-1], axis=1)
    assert_solves_the_lasso(path, X[order], 1 - risk * baseline_hazard)


def test_derived_methods_are_those_of_the_law():
    class Logistic(screening.Family):
        def deviance(self, y, eta, weights):
            return 2 * (jnp.log1p(jnp.exp(eta)) - y * eta)

        def mean(self, eta):
            return jax.nn.sigmoid(eta)

    y, eta = np.array([[0.0, 1, 1], [-1, 0, 2]])
    weights = np.array([0.2, 0.3, 0.5])
    p = special.expit(eta)
    nearby = p + 1e-4
    divergence = weights @ (special.rel_entr(nearby, p) + special.rel_entr(1 - nearby, 1 - p))
    family = Logistic()
    with jax.enable_x64(True):
        assert_allclose(family.gradient(y, eta, weights), p - y)
        assert_allclose(family.curvature(y, eta, weights), p * (1 - p))
        assert_allclose(family.dual_gap(y, eta, weights, y - nearby), divergence, rtol=1e-3)


def test_misuse_gets_a_clear_error(data):
    class Underived(Ranking):
        curvature = screening.Family.curvature

    X, y = data
    bad = np.where(np.arange(len(y)) == 5, -1, y)
    with pytest.raises(screening.InputError, match="row 5, but family 'negativebinomial' takes"):
        screening.screen(X, bad, family=NegativeBinomial(2.0))
    with pytest.raises(screening.InputError, match="pass an instance"):
        screening.lasso_path(X, y, family=NegativeBinomial)
    with pytest.raises(screening.InputError, match="couples its rows"):
        screening.screen(X, y, family=Underived())
