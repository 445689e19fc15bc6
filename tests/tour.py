"""A call of every kind of pass, each returning arrays that must not depend on the devices."""

from functools import cache

import numpy as np
from numpy.testing import assert_allclose

import screening as s

ROWS, COLUMNS = 48, 24_000
RATIOS = np.geomspace(1, 0.2, 12)


def wide():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS))
    X[:, 20_000], X[:, 9_000], X[:, 15_000] = X[:, 5], 2.5, X[:, 15_000] + 1e9
    return X, 3 * X[:, 5] - 3 * X[:, -1] + X[:, 12_000] + 0.3 * rng.standard_normal(ROWS)


def stack():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((12, 60, 8))
    return X, X[..., 0] + X[..., 1] ** 2 + 0.1 * rng.standard_normal((12, 60))


def _screen(X, y, **options):
    hits = s.screen(X, y, **options)
    return hits.indices, hits.scores, hits.inflation


def _two(y):
    return np.stack([y, np.cos(3 * y)], axis=-1)


def _lasso(X, y, **options):
    path = s.lasso_path(X, y, ratios=RATIOS, tol=1e-10, **options)
    return path.alphas, path.predict(X)


def _ridge(X, y, **options):
    path = s.ridge_path(X, y, [1.0, 100.0], **options)
    return path.loo_mse, path.dense(), path.predict(X)


def _mave(X, y, **options):
    fit = s.mave(X, y, 2, **options)
    return fit.support, fit.transform(X) @ fit.transform(X).mT


ANY_SHAPE = {
    "scores": lambda X, y, **r: [s.scores(X, _two(y), **r)],
    "screen": lambda X, y, **r: _screen(X, _two(y), k=7, **r),
    "fdr": lambda X, y, **r: _screen(X, _two(y), fdr=0.9, **r),
    "spearman": lambda X, y, **r: _screen(X, y, k=3, method="spearman", **r),
    "sirs": lambda X, y, **r: [s.scores(X, y, method="sirs", **r)],
    "holp": lambda X, y, **r: [s.scores(X, y, method="holp", **r)],
    "least_squares": lambda X, y, **r: [s.least_squares(X, y, **r)],
    "lasso": _lasso,
    "ridge": _ridge,
    "mave": _mave,
}
WIDE = ANY_SHAPE | {
    "sis": lambda X, y, **r: [s.sis(X, y, max_rounds=2, **r).predict(X)],
    "lasso_cv": lambda X, y, **r: [
        s.lasso_cv(X, y, ratios=[0.8, 0.4], folds=3, tol=1e-10, **r).loss
    ],
}


# These compile large programs for each device, and two devices take the same steps as more would.
COSTLY = ("sirs", "holp", "least_squares", "ridge", "mave", "sis", "lasso_cv")


@cache
def expected(data, name):
    """The result on one device, which several files of tests share."""
    return WIDE[name](*data())


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4 * np.abs(theirs).max())
