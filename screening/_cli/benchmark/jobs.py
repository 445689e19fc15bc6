"""The timed jobs, each with a check of its answer in float64.

An answer is about the last replicate. The jobs leave the columns unscaled, so that any peer can do them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import screening
from screening._linear.results import least_loo_error
from screening._runtime.memory import slices
from screening._runtime.threads import in_parallel, one_blas_thread
from screening_kernels.linalg.products import AnyArray, dots, matmul

KEPT = 100
GAP = 1e-4
RIDGE_RATIOS = np.geomspace(1e-2, 1e2, 100)  # of m, which is the mean eigenvalue
PATH = np.geomspace(1, 0.01, 100)
THREE = np.array([0.9, 0.5, 0.1])
MAVE_COLUMNS = 10


class Job(NamedTuple):
    name: str
    run: Callable[[AnyArray, np.ndarray], object]
    # The error of what `run` returned, given one X (n, m) and its y.
    error: Callable[[np.ndarray, np.ndarray, Any], float]
    tolerance: float
    replicate: tuple[int, int] = (20, 1000)  # the shape of each in a batch
    gram: bool = False  # whether it needs a Gram matrix in float64, and not just a read of X

    def fault(self, X: np.ndarray, y: np.ndarray, answer: object) -> str | None:
        error = self.error(X[-1], y[-1], answer)
        return None if error <= self.tolerance else f"off by {error:.1e}"


def lasso_ratios(shape: tuple[int, ...]) -> np.ndarray:
    """Three penalties for small replicates, or else a whole path."""
    return THREE if shape[-2] <= 20 else PATH


def _by_columns(X: np.ndarray, work: Callable[[np.ndarray, slice], np.ndarray]) -> list[np.ndarray]:
    with one_blas_thread():
        return in_parallel(
            lambda j: work(X[:, j].astype(float), j), slices(X.shape[1], 2**20 // len(X))
        )


def _products(X: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.concatenate(_by_columns(X, lambda x, _: matmul(vector, x)))


def _residual(X: np.ndarray, y: np.ndarray, coef: np.ndarray) -> np.ndarray:
    return y - sum(_by_columns(X, lambda x, j: matmul(x, coef[j])))


def _xty_error(X: np.ndarray, y: np.ndarray, found: np.ndarray) -> float:
    exact = _products(X, y)
    return np.abs(found - exact).max() / np.abs(exact).max()


def _ranking_error(X: np.ndarray, y: np.ndarray, indices: np.ndarray) -> float:
    unit = (y - y.mean()) / y.std() / len(y)
    sizes = np.abs(np.concatenate(_by_columns(X, lambda x, _: matmul(unit, x) / x.std(axis=0))))
    best = np.sort(np.partition(sizes, -KEPT)[-KEPT:])[::-1]
    return np.abs(sizes[indices] - best).max() if len(set(indices)) == KEPT else np.inf


def _ridge(X: AnyArray, y: np.ndarray) -> tuple[float, np.ndarray]:
    path = screening.ridge_path(
        X, y, RIDGE_RATIOS * X.shape[-1], standardize=False, fit_intercept=False
    )
    fit = least_loo_error(path[-1])
    return float(fit.alpha), fit.dense()


def _ridge_error(X: np.ndarray, y: np.ndarray, answer: tuple[float, np.ndarray]) -> float:
    """The relative size of the objective's gradient, which is 0 at the solution."""
    alpha, coef = answer
    gradient = _products(X, _residual(X, y, coef)) - alpha * coef
    return np.sqrt(dots(gradient, gradient) / X.shape[1] / dots(y, y))


def _lasso(X: AnyArray, y: np.ndarray) -> tuple[float, np.ndarray]:
    path = screening.lasso_path(
        X, y, ratios=lasso_ratios(X.shape), tol=GAP, standardize=False, fit_intercept=False
    )
    fit = path[-1].at(-1)
    return float(fit.alpha), fit.dense()


def _gap(X: np.ndarray, y: np.ndarray, answer: tuple[float, np.ndarray]) -> float:
    """The duality gap at the least penalty, relative to the null model's objective."""
    alpha, coef = answer
    n = len(y)
    residual = _residual(X, y, coef)
    rest = y - residual * min(1, n * alpha / np.abs(_products(X, residual)).max())
    squares = dots(residual, residual) + dots(rest, rest) - dots(y, y)
    return (squares + 2 * n * alpha * np.abs(coef).sum()) / dots(y, y)


def _mave(X: AnyArray, y: np.ndarray) -> np.ndarray:
    return screening.mave(X, y, 2, keep=MAVE_COLUMNS).basis[-1]


def _distance_from_plane(X: np.ndarray, y: np.ndarray, basis: np.ndarray) -> float:
    """The sine of the largest angle with the first two columns."""
    return np.sqrt(max(1 - np.linalg.svd(np.linalg.qr(basis)[0][:2])[1].min() ** 2, 0))


JOBS = {
    job.name: job
    for job in (
        Job("xty", lambda X, y: screening.direction(X, y)[-1], _xty_error, 1e-5),
        Job("screen", lambda X, y: screening.screen(X, y, KEPT).indices[-1], _ranking_error, 1e-5),
        Job("ridge", _ridge, _ridge_error, 1e-3, gram=True),
        # Coefficients that are returned in float32 move the gap a little.
        Job("lasso", _lasso, _gap, 1.1 * GAP),
        Job("mave", _mave, _distance_from_plane, 0.3, replicate=(200, MAVE_COLUMNS)),
    )
}
