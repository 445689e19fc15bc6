"""Ridge with leave-one-out errors at 100 penalties: one wide problem, many replicates, and real data.

The real data is not distributed with the project. `SCREENING_DATA` names a folder of its .npz files.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import screening
from benchmarks.harness import OURS, Case, Contender
from benchmarks.lassos import Paths
from benchmarks.loops import on_all_cores
from benchmarks.machine import Machine
from benchmarks.screens import Call, start_jax
from screening._cli.benchmark.jobs import RIDGE_RATIOS
from screening._linear.results import least_loo_error

JUDGED = 16
REAL = ("concrete", "eyedata", "riboflavin", "leukemia", "yeast", "mice_gwas")

Table = tuple[np.ndarray, np.ndarray]


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    n, m, replicates = (50, 1000, 32) if quick else (500, 100_000, 4096)
    ours, sklearn = Contender(OURS, partial(_ours, machine.has_gpu)), Contender("RidgeCV", _sklearn)
    for dtype in ("float64", "float32"):
        yield Case(
            f"ridge: {n} x {m:,} {dtype}",
            partial(Paths.drawn, (1, n, m), RIDGE_RATIOS, dtype=dtype),
            [ours, sklearn, Contender("himalaya", _himalaya)],
            _check,
            targets={"RidgeCV": 5, "himalaya": 3},
        )
    yield Case(
        f"ridge: {replicates:,} replicates of 20 x 1,000",
        partial(Paths.drawn, (replicates, 20, 1000), RIDGE_RATIOS),
        [ours, sklearn],
        _check,
        targets={"RidgeCV": 10},
    )
    if folder := os.environ.get("SCREENING_DATA"):
        for name in REAL[:1] if quick else REAL:
            yield Case(
                f"ridge: {name}, with the best fit's coefficients",
                partial(_real, Path(folder) / f"{name}.npz"),
                [Contender(OURS, _our_best), Contender("RidgeCV", _sklearn_best)],
                _check_best,
                targets={"RidgeCV": 5},
            )


def _real(path: Path) -> Table:
    """With the responses as columns."""
    data = np.load(path)
    return data["X"], np.asarray(data["y" if "y" in data else "Y"], float).reshape(
        len(data["X"]), -1
    )


def _our_best(data: Table) -> Call:
    start_jax()
    ridge_path = screening.ridge_path
    return lambda: least_loo_error(ridge_path(*data, RIDGE_RATIOS * len(data[0]))).dense()


def _sklearn_best(data: Table) -> Call:
    """It has to standardise the columns too."""
    from sklearn.linear_model import RidgeCV

    X, Y = data

    def call() -> np.ndarray:
        deviation = X.std(axis=0)
        deviation[deviation == 0] = np.inf
        fit = RidgeCV(RIDGE_RATIOS * len(X), alpha_per_target=True).fit(X / deviation, Y)
        return np.atleast_2d(fit.coef_) / deviation

    return call


def _check_best(data: Table, coef: np.ndarray) -> str | None:
    """At a solution, the standardised columns times the residual are α times their coefficients."""
    X, Y = (array - array.mean(axis=0) for array in data)
    deviation = X.std(axis=0)
    gradient = (Y.T - coef @ X.T) @ X / np.where(deviation > 0, deviation, 1)
    scaled = coef * deviation
    norms = np.linalg.norm(gradient, axis=1) * np.linalg.norm(scaled, axis=1)
    error = 1 - (np.vecdot(gradient, scaled) / norms).min()
    return None if error < 1e-6 else f"the coefficients are off by {error:.1e}"


def _alphas(data: Paths) -> np.ndarray:
    return RIDGE_RATIOS * data.X.shape[2]


def _ours(resident: bool, data: Paths) -> Call:
    start_jax()
    X, ridge_path = screening.prepare(data.X) if resident else data.X, screening.ridge_path
    return lambda: ridge_path(X, data.y, _alphas(data), standardize=False).loo_mse


def _sklearn(data: Paths) -> Call:
    from sklearn.linear_model import RidgeCV

    def one(r: int) -> np.ndarray:
        fit = RidgeCV(_alphas(data), store_cv_results=True).fit(
            data.X[r], data.y[r].astype(data.X.dtype)
        )
        return fit.cv_results_.mean(axis=0)

    return lambda: np.array(on_all_cores(one, len(data.X)))


def _himalaya(data: Paths) -> Call:
    """It has no closed form for leaving one out, so it gets its default of five folds, a lighter job."""
    from himalaya.kernel_ridge import KernelRidgeCV

    def call() -> None:
        KernelRidgeCV(_alphas(data), fit_intercept=True).fit(data.X[0], data.y[0])

    return call


def _check(data: Paths, answer: np.ndarray | None) -> str | None:
    if answer is None:
        return None
    X, y = data.X[:JUDGED].astype(float), data.y[:JUDGED, None, :, None]
    n, alphas = X.shape[1], _alphas(data)[:, None, None]
    # X and y are centred, so the intercept only takes 1 / n from each diagonal entry.
    rest = alphas * np.linalg.inv((X @ X.mT)[:, None] + alphas * np.eye(n)) - 1 / n
    exact = (((rest @ y)[..., 0] / rest.diagonal(0, 2, 3)) ** 2).mean(axis=2)
    error = np.abs(answer[:JUDGED] / exact - 1).max()
    return None if error < 1e-3 else f"the errors are off by {error:.1e}"
