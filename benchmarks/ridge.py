"""Ridge with leave-one-out errors at 100 penalties: one wide problem, and many replicates."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import screening
from benchmarks.harness import OURS, Case, Contender
from benchmarks.lassos import Paths
from benchmarks.loops import on_all_cores
from benchmarks.machine import Machine
from benchmarks.screens import Call, start_jax
from screening._cli.benchmark.jobs import RIDGE_RATIOS

JUDGED = 16


def cases(machine: Machine, quick: bool) -> Iterator[Case]:
    n, m, replicates = (50, 1000, 32) if quick else (500, 100_000, 4096)
    ours, sklearn = Contender(OURS, partial(_ours, machine.has_gpu)), Contender("RidgeCV", _sklearn)
    for dtype in ("float64", "float32"):
        yield Case(
            f"ridge: {n} x {m:,} {dtype}",
            partial(Paths.drawn, (1, n, m), RIDGE_RATIOS, dtype=dtype),
            [ours, sklearn, Contender("himalaya", _himalaya)],
            _check,
            targets={"RidgeCV": 3, "himalaya": 3},
        )
    yield Case(
        f"ridge: {replicates:,} replicates of 20 x 1,000",
        partial(Paths.drawn, (replicates, 20, 1000), RIDGE_RATIOS),
        [ours, sklearn],
        _check,
        targets={"RidgeCV": 10},
    )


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
