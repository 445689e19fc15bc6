"""Far rows, far units and long requests."""

import tracemalloc
from fractions import Fraction

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import screening_kernels
from screening import InputError, Status, lasso_cv, lasso_path, ridge_path, scores
from screening._core.errors import collected_troubles
from screening._linear import tall
from screening._passes import decomposition
from tests.reference import half_deviance, standardised

RATIOS = np.geomspace(1, 0.03, 12)
exactly = np.vectorize(Fraction, otypes=[object])


def exact_ridge(X, y, alpha, covariate=None):
    """The fitted values and the leave-one-out error, in rational arithmetic, through the dual."""
    free = np.ones((len(X), 1)) if covariate is None else np.c_[np.ones(len(X)), covariate]
    n, c = free.shape
    Z = exactly(X)
    system = exactly(np.block([[alpha * np.eye(n), free], [free.T, np.zeros((c, c))]]))
    system[:n, :n] += (Z * exactly(1 / X.var(axis=0))) @ Z.T
    table = np.hstack([system, exactly(np.eye(n + c))])
    for i in range(n + c):
        table[i] /= table[i, i]
        others = np.arange(n + c) != i
        table[others] -= np.outer(table[others, i], table[i])
    inverse = table[:n, n + c : 2 * n + c]
    dual = inverse @ exactly(y)
    return y - alpha * dual.astype(float), np.mean((dual / inverse.diagonal()).astype(float) ** 2)


@pytest.mark.parametrize("m", [3, 16], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("far", "size"),
    [("row", 1e4), ("row", 1e6), ("row", 1e9), ("value", 1e7), ("codes", 1e8), ("covariate", 1e7)],
)
def test_ridge_beside_a_far_row_equals_exact_arithmetic(rng, m, far, size):
    X = rng.standard_normal((10, m))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(10)
    covariate = rng.standard_normal(10) if far == "covariate" else None
    if far == "codes":
        X[:2] = size
    else:
        {"row": X, "value": X[:, 0], "covariate": covariate}[far][4] *= size
    alphas = [1, 1 / size**2]
    path = ridge_path(X, y, alphas, covariates=covariate)
    fitted, errors = zip(*(exact_ridge(X, y, alpha, covariate) for alpha in alphas), strict=True)
    assert_allclose(path.loo_mse, errors, rtol=1e-4)
    assert_allclose(path.predict(X, covariates=covariate), fitted, atol=1e-5)
    if covariate is None:
        with jax.enable_x64():
            found = jax.jit(screening_kernels.ridge_path)(X, y, np.array(alphas))
        assert_allclose(found.loo_mse, errors, rtol=1e-4)


def test_least_norm_fits_beside_a_far_row(rng):
    X = rng.standard_normal((10, 16))
    X[4] *= 1e8
    y = rng.standard_normal(10)
    Z = standardised(X, None)[0]
    expected = np.linalg.lstsq(Z, y - y.mean(), rcond=1e-13)[0]
    assert_allclose(scores(X, y, method="holp"), expected, rtol=1e-4)
    assert_allclose(ridge_path(X, y, 0).predict(X)[0], y, atol=1e-5)


def test_only_a_far_row_needs_x_whole(rng, monkeypatch):
    monkeypatch.setattr(decomposition, "LEAST_UNSQUARED_MEMORY", 0)
    X = rng.standard_normal((24, 8))
    X[:, 1] = X[:, 0]
    X[:, 2] = np.eye(24)[9]
    assert ridge_path(X, X[:, 3], memory=5000).status == Status.OK
    X[4] *= 1e8
    with pytest.raises(InputError, match=r"far from the rest.*memory=1.2e\+04"):
        ridge_path(X, X[:, 3], memory=5000)


def test_a_tall_lasso_does_not_certify_what_its_gram_matrix_lost(rng, monkeypatch):
    monkeypatch.setattr(tall, "LEAST_ROWS", 0)
    X = rng.standard_normal((60, 8))
    y = X[:, 0] - X[:, 1] + rng.standard_normal(60)
    X[4] *= 1e8
    with collected_troubles():
        path = lasso_path(X, y, ratios=1e-11)
    Z = standardised(X, None)[0]
    least = np.linalg.lstsq(Z, y - y.mean())[1][0] / 60
    assert path.status != Status.OK or np.mean((y - path.predict(X)) ** 2) < 1.02 * least


@pytest.mark.parametrize("penalty", ["lasso", "scad"])
@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_a_fit_far_better_than_the_null_model_is_still_near_its_minimum(rng, family, penalty):
    X = rng.standard_normal((60, 8))
    X[0, :3] = 2.3, 2.3, -2.3
    eta = X[:, :3] @ [5, 3, -2]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else 1e5 * eta + rng.standard_normal(60)
    alpha = 1 if family == "poisson" else 1e-3
    path = lasso_path(X, y, alpha, family=family, penalty=penalty)
    Z, scale = standardised(X, None)
    w = path.dense()[0] * scale
    assert path.status == Status.OK
    if penalty == "scad":
        gradient = (y - path.predict(X)[0]) @ Z / 60
        slope = np.clip((3.7 * alpha - np.abs(w)) / 2.7, 0, alpha)
        off = np.where(w == 0, np.abs(gradient) - alpha, np.abs(gradient - np.sign(w) * slope))
        assert off.max() <= 0.0101 * alpha
        return

    def objective(eta, w):
        return half_deviance(family, y, eta).mean() + alpha * np.abs(w).sum()

    # The unpenalised fit on the true columns has an objective no lower than the minimum.
    A = np.c_[np.ones(60), X[:, :3]]
    best = np.linalg.lstsq(A, y if family == "gaussian" else eta)[0]
    for _ in range(20 * (family == "poisson")):
        root = np.exp(A @ best / 2)
        best += np.linalg.lstsq(A * root[:, None], y / root - root)[0]
    bound = objective(A @ best, best[1:] * scale[:3])
    assert objective(path.predict(X, kind="link")[0], w) <= 1.0102 * bound


@pytest.fixture
def data(rng):
    X = rng.standard_normal((40, 300)) + 0.5
    return X, X[:, 0] - X[:, 3] + rng.standard_normal(40) + 1


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("dtype", "x_power", "y_power"),
    [
        (np.float32, 100, -50),
        (np.float32, -100, 50),
        (np.float64, -330, 330),
        (np.float64, 0, -400),
    ],
)
def test_units_change_no_fit(data, dtype, x_power, y_power, standardize):
    X = data[0].astype(dtype)
    y = data[1]
    for fit in (
        lambda X, y: lasso_cv(X, y, ratios=RATIOS, folds=3, standardize=standardize).best,
        lambda X, y: ridge_path(X, y, standardize=standardize).at(40),
    ):
        plain = fit(X, y)
        found = fit(np.ldexp(X, x_power), np.ldexp(y, y_power))
        for coef, expected in ((found.dense(), plain.dense()), (found.coef, plain.coef)):
            assert_allclose(np.ldexp(coef.astype(float), x_power - y_power), expected, atol=1e-4)
        assert_allclose(np.ldexp(found.intercept, -y_power), plain.intercept, atol=1e-4)


def test_each_response_of_a_lasso_may_have_any_unit(data):
    X, y = data
    units = np.array([1, 1e200, 1e-200])
    path = lasso_path(X, y[:, None] * units, ratios=RATIOS, tol=1e-10)
    assert_allclose(path.dense() / units[:, None, None], path.dense()[[0, 0, 0]], atol=1e-7)
    assert_allclose(path.alphas / units[:, None], path.alphas[[0, 0, 0]])


@pytest.mark.parametrize(
    ("fit", "x_unit", "y_unit", "message"),
    [
        (lasso_cv, 1, 1e200, "y's values are too large"),
        (ridge_path, 1, 1e-200, "y's values are too small"),
        (lambda X, y: ridge_path(X, y, standardize=False), 1e-200, 1, "X's values are too small"),
        (lambda X, y: lasso_path(X, y, ratios=RATIOS), 1e200, 1e-130, "range of float64"),
        (lambda X, y: ridge_path(X, y).dense(), 1e-200, 1e130, "range of float64"),
    ],
)
def test_what_float64_cannot_hold_is_refused(data, fit, x_unit, y_unit, message):
    with pytest.raises(InputError, match=message):
        fit(data[0] * x_unit, data[1] * y_unit)


@pytest.mark.parametrize("m", [8, 70], ids=["tall", "wide"])
def test_many_ridge_penalties_take_little_more_than_their_results(rng, m):
    X = rng.standard_normal((24, m))
    y = rng.standard_normal(24)
    alphas = np.geomspace(1e-3, 1e3, 100_000)
    tracemalloc.start()
    path = ridge_path(X, y, alphas, memory=2**22)
    predicted = path.predict(X[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22 + 12 * alphas.nbytes
    few = ridge_path(X, y, alphas[::33_333])
    assert_allclose(path.loo_mse[::33_333], few.loo_mse)
    assert_allclose(predicted[::33_333], few.predict(X[:1]))


def test_summaries_name_the_positive_class(data):
    X, y = data
    found = lasso_cv(
        X, np.where(y > 1, "case", "control"), ratios=RATIOS, folds=3, family="binomial"
    )
    for result in (found, found.path, found.best):
        assert "positive class 'control'" in repr(result)
