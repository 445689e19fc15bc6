"""Gillard and Zhigljavsky's Table 1: how often Xᵀy and the lasso make an acute angle with θ."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import screening
from benchmarks.harness import OURS, Case, Contender
from benchmarks.loops import on_all_cores
from benchmarks.screens import Call, start_jax
from screening._cli.benchmark.jobs import GAP

ROWS, ACTIVE, BETA = 20, 3, 0.05
SIZES, CORRELATIONS, RATIOS = (100, 1000), (0, 0.2, 0.4, 0.6, 0.8), np.array([0.1, 0.5, 0.9])
CELLS = [(m, rho) for m in SIZES for rho in CORRELATIONS]
COLUMNS = ["Xᵀy", "0.1 λ*", "0.5 λ*", "0.9 λ*"]
PRINTED = [
    [0.648, 0.344, 0.304, 0.252],
    [0.684, 0.308, 0.264, 0.208],
    [0.692, 0.236, 0.216, 0.176],
    [0.704, 0.248, 0.232, 0.144],
    [0.720, 0.244, 0.224, 0.116],
    [0.604, 0.048, 0.040, 0.032],
    [0.668, 0.064, 0.064, 0.048],
    [0.700, 0.036, 0.020, 0.024],
    [0.756, 0.044, 0.032, 0.016],
    [0.728, 0.048, 0.028, 0.016],
]
# An independent simulation with glmnet 5.0.
GLMNET_REPLICATES = 5000
GLMNET = np.array(
    [
        [0.649, 0.304, 0.144, 0.045],
        [0.674, 0.283, 0.135, 0.042],
        [0.696, 0.277, 0.130, 0.041],
        [0.714, 0.260, 0.109, 0.043],
        [0.730, 0.232, 0.078, 0.033],
        [0.649, 0.042, 0.022, 0.005],
        [0.674, 0.041, 0.017, 0.004],
        [0.696, 0.041, 0.017, 0.004],
        [0.714, 0.031, 0.015, 0.004],
        [0.730, 0.034, 0.013, 0.004],
    ]
)


def acute(X: Any, y: Any) -> dict[str, np.ndarray]:
    path = screening.lasso_path(
        X, y, ratios=RATIOS, fit_intercept=False, standardize=False, tol=GAP
    )
    estimates = [screening.direction(X, y)[:, None], path.dense()]
    return {"acute": np.hstack([e[..., :ACTIVE].sum(axis=2) > 0 for e in estimates])}


def studies(replicates: int) -> list[Any]:
    return [
        screening.simulate(
            screening.models.gillard_zhigljavsky(ROWS, m, rho, BETA),
            acute,
            replicates=replicates,
            seed=cell,
        )
        for cell, (m, rho) in enumerate(CELLS)
    ]


def deviations(table: np.ndarray, replicates: int) -> np.ndarray:
    """From the glmnet simulation, in standard errors of the difference."""
    pooled = (table * replicates + GLMNET * GLMNET_REPLICATES) / (replicates + GLMNET_REPLICATES)
    return (table - GLMNET) / np.sqrt(
        pooled * (1 - pooled) * (1 / replicates + 1 / GLMNET_REPLICATES)
    )


def cases(quick: bool) -> Iterator[Case]:
    replicates = 200 if quick else 10_000
    yield Case(
        f"papers: Table 1, {replicates:,} replicates a cell",
        lambda: replicates,
        [Contender(OURS, _ours), Contender("NumPy and scikit-learn", _loop)],
        _check,
        work={"replicates": replicates * len(CELLS)},
        targets={"NumPy and scikit-learn": 5},
    )


def _ours(replicates: int) -> Call:
    start_jax()
    return lambda: np.array([study.mean["acute"] for study in studies(replicates)])


def _loop(replicates: int) -> Call:
    from sklearn import config_context
    from sklearn.linear_model import lasso_path

    def one(cell: int, r: int) -> np.ndarray:
        (m, rho), rng = CELLS[cell], np.random.default_rng([cell, r])
        X = (
            (1 - rho) ** 0.5 * rng.standard_normal((m, ROWS)) + rho**0.5 * rng.standard_normal(ROWS)
        ).T
        y = BETA * X[:, :ACTIVE].sum(axis=1) + rng.standard_normal(ROWS)
        pull = y @ X
        options = {"max_iter": 10**5, "precompute": False, "copy_X": False, "check_input": False}
        # Its gap is a share of ‖y‖², which is twice the null model's objective.
        coef = lasso_path(
            X, y, alphas=np.abs(pull).max() / ROWS * RATIOS[::-1], tol=GAP / 2, **options
        )[1]
        return np.append(pull[:ACTIVE].sum(), coef[:ACTIVE, ::-1].sum(axis=0)) > 0

    def call() -> np.ndarray:
        with config_context(skip_parameter_validation=True):
            return np.mean(
                [on_all_cores(partial(one, c), replicates) for c in range(len(CELLS))], axis=1
            )

    return call


def _check(replicates: int, table: np.ndarray) -> str | None:
    worst = np.abs(deviations(table, replicates)).max()
    return None if worst < 4.5 else f"an entry is {worst:.1f} standard errors from glmnet's"
