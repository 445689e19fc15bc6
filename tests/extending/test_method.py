"""A marginal method written outside the package, whose p-values are no function of its scores."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import log_ndtr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import screening
from screening.estimators import Screener


class RobustSlope(screening.MarginalMethod):
    """Ranks columns by their least-squares slope, and tests it with a sandwich variance."""

    honours = ("covariates", "weights")

    def score(self, X, y, rows):
        columns = rows.residuals(X.T)
        return (columns * rows.residuals(y[None])).sum(axis=1) / (columns**2).sum(axis=1)

    def neg_log10_p(self, X, y, rows):
        terms = rows.residuals(X.T) * rows.residuals(y[None])
        z = terms.sum(axis=1) / jnp.sqrt((terms**2).sum(axis=1))
        return -(log_ndtr(-jnp.abs(z)) + np.log(2)) / np.log(10)


def reference(X, y, covariates=None, weights=None):
    """The slopes and the p-values, from NumPy's least squares on the rows where y is present."""
    rows = ~np.isnan(y)
    weights = (np.ones(len(y)) if weights is None else weights)[rows]
    base = np.column_stack([np.ones(len(y))] + ([] if covariates is None else [covariates]))[rows]
    both = np.column_stack([X, y])[rows]
    root = np.sqrt(weights)[:, None]
    left = both - base @ np.linalg.lstsq(root * base, root * both)[0]
    terms = weights[:, None] * left[:, :-1] * left[:, -1:]
    z = terms.sum(axis=0) / np.linalg.norm(terms, axis=0)
    return terms.sum(axis=0) / (weights @ left[:, :-1] ** 2), 2 * stats.norm.sf(np.abs(z))


def ranked(slopes, qualifies=True):
    order = np.argsort(-np.abs(slopes), kind="stable")
    return order[np.broadcast_to(qualifies, slopes.shape)[order]]


@pytest.fixture
def data(rng):
    """The columns differ in scale, so a large slope need not be a significant one."""
    X = rng.standard_normal((120, 200))
    y = X[:, :4].sum(axis=1) + rng.standard_normal(120)
    return X * rng.uniform(0.1, 3, 200), y


def test_scores_and_p_values_beside_covariates_weights_and_missing_values(rng, data):
    X, y = data
    options = {"covariates": rng.standard_normal((120, 2)), "weights": rng.uniform(0, 2, 120)}
    options["weights"][:5] = 0
    Y = np.column_stack([y, -y])
    Y[10:20, 1] = np.nan
    table = screening.scores(X, Y, method=RobustSlope(), missing="allow", **options)
    hits = screening.screen(X, Y, 10, method=RobustSlope(), missing="allow", **options)
    assert hits.method == "robustslope" and hits.beta is hits.df is None
    for j, response in enumerate(Y.T):
        slopes, p = reference(X, response, **options)
        assert_allclose(table[j], slopes)
        assert_array_equal(hits[j].indices, ranked(slopes)[:10])
        assert_allclose(10 ** -hits[j].neg_log10_p, p[hits[j].indices])
        assert_allclose(hits.inflation[j], np.median(stats.chi2.isf(p, 1)) / stats.chi2.median(1))


@pytest.mark.parametrize("responses", [1, 50], ids=["sorted whole", "shortlisted"])
def test_p_values_select_and_scores_rank(data, responses):
    X, y = data
    Y = np.tile(y[:, None], responses)
    slopes, p = reference(X, y)
    discovered = stats.false_discovery_control(p) <= 0.2
    assert 3 < discovered.sum() < (p <= 0.05).sum()
    assert not set(ranked(slopes, discovered)) <= set(ranked(slopes)[:20])
    for rule, expected in [
        ({"p": 0.05}, ranked(slopes, p <= 0.05)),
        ({"fdr": 0.2}, ranked(slopes, discovered)),
        ({"k": 2, "p": 1e-3, "fdr": 0.2}, ranked(slopes, discovered & (p <= 1e-3))[:2]),
    ]:
        hits = screening.screen(X, Y, method=RobustSlope(), **rule)[-1]
        assert_array_equal(hits.indices, expected)
        assert_allclose(10**-hits.neg_log10_p, p[expected])


def test_constant_and_explained_columns_rank_last_in_any_source(data):
    X, y = data
    X[:, 9] = 0
    hits = screening.screen(sparse.csc_array(X), y, 200, method=RobustSlope(), covariates=X[:, 5])
    assert hits.indices[-2:].tolist() == [5, 9]
    assert not hits.scores[-2:].any() and not hits.neg_log10_p[-2:].any()
    others = hits.indices[:-2]
    assert_allclose(hits.scores[:-2], reference(X[:, others], y, X[:, 5])[0])


def test_it_serves_the_functions_that_build_on_a_screen(data):
    X, y = data
    slopes, p = reference(X, y)

    def slope(x, y):
        return ((x - x.mean()) * y).mean() / x.var()

    fit = screening.sis(X, y, 8, iterate=False, method=RobustSlope())
    assert_array_equal(fit.rounds[0].screened, ranked(slopes)[:8])

    threshold, of_function = (
        screening.permutation_threshold(X, y, permutations=39, method=method)
        for method in (RobustSlope(), slope)
    )
    assert_allclose(threshold, of_function)

    # With these two clusters, the half-samples are known.
    half = np.arange(120) % 2
    stable = screening.stability_selection(
        X, y, resamples=2, k=6, groups=half, method=RobustSlope()
    )
    chosen = [ranked(reference(X[half == side], y[half == side])[0])[:6] for side in (0, 1)]
    assert_allclose(stable.frequencies, np.bincount(np.concatenate(chosen), minlength=200) / 2)

    screener = pickle.loads(pickle.dumps(Screener(fdr=0.2, method=RobustSlope()).fit(X, y)))
    assert_array_equal(screener.get_support(), stats.false_discovery_control(p) <= 0.2)
    assert_allclose(screener.scores_, np.abs(slopes))
    assert_allclose(screener.pvalues_, p)


def test_a_method_may_take_classes_and_be_changed_between_calls(data):
    class ClassMean(screening.MarginalMethod):
        takes_classes = True
        larger_is_better = True
        number = 0

        def score(self, X, y, rows):
            return X.mean(axis=0, where=(y == self.number)[:, None])

    X, _ = data
    classes = np.array(["a", "b", "c"] * 40)
    method = ClassMean()
    for method.number, name in enumerate("ab"):
        means = X[classes == name].mean(axis=0)
        hits = screening.screen(X, classes, 3, method=method)
        assert_array_equal(hits.indices, np.argsort(-means)[:3])


class Untested(screening.MarginalMethod):
    def score(self, X, y, rows):
        return X.mean(axis=0)


class OneNumber(Untested):
    def score(self, X, y, rows):
        return X.mean()


class Underflowing(Untested):
    def neg_log10_p(self, X, y, rows):
        return -jnp.log10(0 * X[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": Untested(), "p": 0.1}, "'untested' has no test"),
        ({"method": Untested(), "weights": np.ones(120)}, "cannot honour weights"),
        ({"method": RobustSlope(), "family": "poisson"}, "takes no family"),
        ({"method": RobustSlope}, "an instance of a subclass"),
        ({"method": OneNumber()}, "one number for a column"),
        ({"method": Underflowing()}, "log tail"),
    ],
)
def test_a_mistake_is_named(data, options, message):
    with pytest.raises(screening.InputError, match=message):
        screening.screen(*data, **options)
