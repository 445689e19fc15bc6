"""Slow and plain float64 versions of what the package computes. They share no code with it."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats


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


def standardised(X, weights, fit_intercept=True, standardize=True):
    """X as the penalty sees it, and each column's scale."""
    X = np.asarray(X, float)
    centred = X - np.average(X, axis=0, weights=weights)
    scale = (
        np.sqrt(np.average(centred**2, axis=0, weights=weights))
        if standardize
        else np.ones(X.shape[1])
    )
    return (centred if fit_intercept else X) / scale, scale


def half_deviance(family, y, eta):
    if family == "gaussian":
        return (y - eta) ** 2 / 2
    if family == "binomial":
        return np.logaddexp(0, eta) - y * eta
    return np.exp(eta) - y * eta + special.xlogy(y, y) - y


def mean_of(family, eta):
    return {"gaussian": lambda v: v, "binomial": special.expit, "poisson": np.exp}[family](eta)


def response(rng, X, family):
    signal = (X[..., :4] - X[..., :4].mean()) @ [1, -1, 0.7, 0.5] / X[..., :4].std()
    if family == "gaussian":
        return signal + rng.standard_normal(signal.shape)
    return (
        rng.binomial(1, special.expit(2 * signal))
        if family == "binomial"
        else rng.poisson(np.exp(signal / 2))
    )


def kkt_violation(
    path, X, y, *, l1_ratio=1.0, weights=None, covariates=None, penalty_factor=None, **scaling
):
    """For each penalty, how far a convex path is from stationary in any direction, relative to α."""
    weights = np.ones(len(y)) if weights is None else weights
    Z, scale = standardised(X, weights, **scaling)
    coef = path.dense().astype(float)
    eta = coef @ np.asarray(X, float).T + path.intercept[:, None]
    free = np.ones((len(y), int(scaling.get("fit_intercept", True))))
    if covariates is not None:
        eta, free = eta + path.covariate_coef @ covariates.T, np.column_stack([free, covariates])
    residual = weights / weights.sum() * (y - mean_of(path.family, eta))
    strength = path.alphas[:, None] * (1 if penalty_factor is None else penalty_factor)
    pull = residual @ Z - strength * (1 - l1_ratio) * coef * scale
    off = np.where(
        coef == 0,
        np.abs(pull) - strength * l1_ratio,
        np.abs(pull - np.sign(coef) * strength * l1_ratio),
    )
    return np.column_stack([off, np.abs(residual @ free)]).max(axis=1) / path.alphas


def ridge(Z, y, alpha, weights, free):
    """The coefficients of the penalised columns Z and of the unpenalised ones."""
    root = np.sqrt(weights)
    Z, y, free = Z * root[:, None], y * root, free * root[:, None]
    left = np.eye(len(y)) - free @ np.linalg.pinv(free)
    stacked = np.vstack([left @ Z, np.sqrt(alpha) * np.eye(Z.shape[1])])
    coef = np.linalg.lstsq(stacked, np.r_[left @ y, np.zeros(Z.shape[1])], rcond=1e-9)[0]
    return coef, np.linalg.pinv(free) @ (y - Z @ coef)


def glm(design, y, family, weights=1.0, firth=False):
    """The last column's coefficient, standard error and sandwich standard error, by a root finder."""
    mean_of = special.expit if family == "binomial" else np.exp

    def parts(b):
        mean = mean_of(design @ b)
        variance = weights * mean * (1 - mean if family == "binomial" else 1)
        inverse = np.linalg.inv(design.T * variance @ design)
        leverage = firth * variance * (design @ inverse * design).sum(axis=1)
        residual = weights * (y - mean) + leverage * (0.5 - mean * (family == "binomial"))
        return residual, variance * (1 + leverage)

    b = optimize.root(lambda b: design.T @ parts(b)[0], np.zeros(design.shape[1]), tol=1e-13).x
    residual, variance = parts(b)
    inverse = np.linalg.inv(design.T * variance @ design)
    return b[-1], inverse[-1, -1] ** 0.5, np.linalg.norm(design @ inverse[-1] * residual)
