"""Slow and plain float64 versions of what the package computes. They share no code with it."""

from typing import NamedTuple

import numpy as np
from scipy import stats


class Regressions(NamedTuple):
    r: np.ndarray
    beta: np.ndarray
    se: np.ndarray
    p: np.ndarray
    n: int


def regressions(X, y, covariates=None, weights=None, noise_cov=None):
    """Generalised least squares of y on each column in turn, on y's complete rows."""
    X, y = np.asarray(X, float), np.asarray(y, float)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    Z = np.column_stack([np.ones(len(y))] + ([] if covariates is None else [covariates]))
    used = ~np.isnan(y) & ~np.isnan(Z).any(axis=1) & (weights > 0)
    X, y, Z = (np.sqrt(weights[used]) * v[used].T for v in (X - X[used][0], y, Z))
    X, Z = X.T, Z.T
    if noise_cov is not None:
        factor = np.linalg.cholesky(noise_cov[np.ix_(used, used)])
        X, y, Z = (np.linalg.solve(factor, v) for v in (X, y, Z))
    X, y = (v - Z @ np.linalg.lstsq(Z, v, rcond=1e-10)[0] for v in (X, y))
    df = len(y) - np.linalg.matrix_rank(Z) - 1
    square = (X**2).sum(axis=0)
    beta = y @ X / square
    se = np.sqrt(((y[:, None] - X * beta) ** 2).sum(axis=0) / df / square)
    p = 2 * stats.t.sf(np.abs(beta / se), df)
    return Regressions(beta * np.sqrt(square / (y @ y)), beta, se, p, len(y))


def correlations(X, y, **options):
    return regressions(X, y, **options).r


def best(scores, k):
    return np.argsort(-np.abs(scores).round(12), kind="stable")[:k]


def problem(rng, dtype=np.float64, n=40, m=300):
    X = rng.standard_normal((n, m)).astype(dtype)
    return X, X[:, 3] - 0.7 * X[:, m // 2] + rng.standard_normal(n)


def ar1(n, rho=0.6):
    return rho ** np.abs(np.subtract.outer(np.arange(n), np.arange(n)))
