"""A new kind of X is one class, written from public names alone."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import Lasso, Ridge

import screening


class Lags(screening.Source):
    """Column j is a series delayed by j steps. Only the series is stored."""

    def __init__(self, series, rows):
        self.series = np.atleast_2d(series)
        self.shape = len(self.series), rows, self.series.shape[1] - rows + 1
        self.dtype = self.series.dtype

    def read(self, replicates, rows, columns):
        i, j = np.ogrid[rows, columns]
        return self.series[replicates][:, i - j + self.shape[2] - 1]


def lagged(rng, rows=40, columns=300):
    series = rng.standard_normal(rows + columns - 1)
    X = np.column_stack([np.roll(series, j)[-rows:] for j in range(columns)])
    return Lags(series, rows), X, 3 * X[:, 2] - 3 * X[:, 7] + 0.1 * rng.standard_normal(rows)


def test_screens_agree_with_scipy(rng):
    source, X, y = lagged(rng)
    r, p = stats.pearsonr(X, y[:, None], axis=0)
    hits = screening.screen(source, y, 5)
    assert_array_equal(hits.indices, np.argsort(-np.abs(r))[:5])
    assert_allclose(hits.neg_log10_p, -np.log10(p[hits.indices]), rtol=1e-8)
    rho = [stats.spearmanr(x, y).statistic for x in X.T]
    assert_allclose(screening.scores(source, y, method="spearman"), rho, atol=1e-10)


@pytest.mark.parametrize("shape", [(40, 300), (300, 12)], ids=["wide", "tall"])
def test_fits_agree_with_scikit_learn(rng, shape):
    source, X, y = lagged(rng, *shape)
    ridge = screening.ridge_path(source, y, [5.0], standardize=False)
    assert_allclose(ridge.predict(source).ravel(), Ridge(5.0).fit(X, y).predict(X), atol=1e-9)
    lasso = screening.lasso_path(source, y, [0.2], standardize=False, tol=1e-10)
    assert_allclose(lasso.dense()[0], Lasso(0.2, tol=1e-12).fit(X, y).coef_, atol=1e-6)
    assert_allclose(screening.least_squares(source, y), np.linalg.pinv(X) @ y, atol=1e-9)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y: screening.sis(X, y).dense(),
        lambda X, y: screening.scores(X, y, method="dcor"),
        lambda X, y: screening.scores(screening.prepare(X), y),
        lambda X, y: screening.screen(screening.interactions(X), y, 3).indices,
        lambda X, y: screening.spls(X, y).predict(X),
    ],
    ids=["sis", "dcor", "prepare", "interactions", "spls"],
)
def test_other_functions_see_the_same_matrix(rng, call):
    source, X, y = lagged(rng)
    assert_allclose(call(source, y), call(X, y), atol=1e-8)


def test_a_scikit_learn_class_says_what_to_use_instead(rng):
    source, _, y = lagged(rng)
    with pytest.raises(ValueError, match=r"Source; pass it to screening\.screen"):
        screening.estimators.Screener().fit(source, y)


def test_replicates_missing_values_and_later_changes(rng):
    source = Lags(rng.standard_normal((3, 60)), 40)
    y = rng.standard_normal((3, 40))
    for _ in range(3):  # nothing may be kept from an earlier call
        source.series[:] = rng.standard_normal((3, 60))
        X = source.read(slice(0, 3), slice(0, 40), slice(0, 21))
        assert_allclose(screening.scores(source, y), stats.pearsonr(X, y[..., None], axis=1)[0])
    source.series[1, -1] = np.nan
    with pytest.raises(screening.InputError, match="row 39, column 0 of replicate 1"):
        screening.ridge_path(source, y)
    X[1, 39, 0] = X[1, :39, 0].mean()
    expected = stats.pearsonr(X, y[..., None], axis=1)[0]
    assert_allclose(screening.scores(source, y, missing="allow"), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("shape", (40, 300), r"\(1, n, m\)"),
        ("shape", (1, 0, 300), "shape"),
        ("dtype", float, "numpy.dtype"),
        ("chunks", (5,), "chunks"),
        ("read", lambda *box: np.zeros((40, 300)), r"Lags.read returned .* \(40, 300\)"),
    ],
)
def test_a_mistake_in_the_class_is_named(rng, name, value, message):
    source, _, y = lagged(rng)
    setattr(source, name, value)
    with pytest.raises(screening.InputError, match=message):
        screening.scores(source, y)
