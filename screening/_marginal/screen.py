"""`scores` and `screen`: every column's association with the response, and the strongest of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from screening._core.arguments import real, whole
from screening._core.errors import InputError, warn_of
from screening._data.design import as_design
from screening._data.problems import Missing
from screening._marginal.cautions import caution
from screening._marginal.hits import Screen
from screening._marginal.methods import Method, method_of
from screening._marginal.panels import best_columns, problems_for, score_table
from screening._marginal.ranking import Rule
from screening._runtime.shards import Device
from screening._runtime.threads import kernel_settings


def scores(
    X: Any,
    y: Any,
    *,
    method: str | Callable[..., Any] = "pearson",
    family: str = "gaussian",
    covariates: Any = None,
    weights: Any = None,
    noise_cov: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> np.ndarray:
    """The signed score of every column, of shape (…, m), in one pass over X.

    Args:
        X: (n, m), or (R, n, m) for replicates: an array, a sparse matrix, a table or a `Design`.
        y: (n,) or (n, q); with replicates (R, n) or (R, n, q). `…` is (), (q,), (R,) or (R, q).
        method: one of these, or a JAX function of a column and the response that returns a number.
            Wrap your function in `larger_is_better` unless its absolute value is what counts.
            "pearson": the partial correlation, given an intercept and the covariates.
            "spearman": the same, of the ranks.
            "xty": Xᵀ W⁻¹ y on X as given; covariates and an intercept are first taken out of y.
            "anova": the F statistic of a column across y's classes.
            "holp": the least-squares coefficient of least norm, on standardised columns.
            "sirs" and "dcor": model-free measures of dependence.
        family: "binomial" or "poisson" turns "pearson" into that model's score test.
        covariates: (n, c) or (R, n, c). They may be redundant; text ones become indicators.
        weights: (n,) or (R, n), not negative. Whole numbers act like repeated rows.
        noise_cov: W, the covariance of the noise up to a factor: (n, n), or its diagonal (n,).
        missing: "raise" refuses NaN. "allow" fills a gap in X with its column's mean, and lets each
            response use the rows where it and the covariates are present. "rows" allows only the latter.
        memory: bytes of working memory, beyond the inputs and the result.
        devices: the JAX devices to use; by default where X is, or else JAX's default device.
        progress: whether to show a bar on standard error.

    Returns:
        The scores (…, m), in X's precision. A constant column scores 0, or -inf under
        `larger_is_better`. So does every column for a constant response, with a warning.

    >>> scores([[1, 7, 3], [2, 7, 1], [3, 7, 2]], [2, 4, 6]).round(3)
    array([ 1. ,  0. , -0.5])
    """
    chosen = method_of(method, family, covariates=covariates, weights=weights, noise_cov=noise_cov)
    with kernel_settings():
        design = as_design(X)
        resources = design.resources(memory, devices, progress)
        problems = problems_for(
            chosen, design, y, covariates, weights, noise_cov, missing, resources
        )
        table, status = score_table(problems, chosen, resources)
    warn_of(status)
    return table


def screen(
    X: Any,
    y: Any,
    k: int | None = None,
    *,
    p: float | None = None,
    fdr: float | None = None,
    method: str | Callable[..., Any] = "pearson",
    family: str = "gaussian",
    covariates: Any = None,
    weights: Any = None,
    noise_cov: Any = None,
    missing: Missing = "raise",
    memory: float | None = None,
    devices: Sequence[Device] | None = None,
    progress: bool = False,
) -> Screen:
    """The columns most associated with each response, best first, with their tests.

    A column is kept if it meets every condition given. With none, k is ⌊n / log n⌋.

    Args:
        X: the columns, as in `scores`, whose table is never held here.
        y: the responses, as in `scores`.
        k: keep at most this many columns.
        p: keep those whose two-sided p-value is at most this.
        fdr: keep the Benjamini-Hochberg discoveries at this rate, for each response over m tests.
        method: as in `scores`. Columns are ranked by the absolute value of their scores, unless it
            is a function wrapped in `larger_is_better`.
        family: "binomial" or "poisson" turns "pearson" into that model's score test.
        covariates: (n, c) or (R, n, c), to adjust for.
        weights: (n,) or (R, n), not negative.
        noise_cov: the covariance of the noise up to a factor: (n, n), or its diagonal (n,).
        missing: "raise", "allow" or "rows", as in `scores`.
        memory: bytes of working memory, beyond the inputs and the result.
        devices: the JAX devices to use; by default where X is, or else JAX's default device.
        progress: whether to show a bar on standard error.

    Returns:
        A `Screen`. The columns that the pass shortlists are rescored in float64, so ties go to the
        lower index on any device.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 5000))
    >>> screen(X, 2 * X[:, 42] - X[:, 7], k=2).indices
    array([42,  7])
    """
    chosen = method_of(method, family, covariates=covariates, weights=weights, noise_cov=noise_cov)
    rule = _rule(k, p, fdr, chosen)
    with kernel_settings():
        design = as_design(X)
        resources = design.resources(memory, devices, progress)
        problems = problems_for(
            chosen, design, y, covariates, weights, noise_cov, missing, resources
        )
        if k is None and p is None and fdr is None:
            rows = max(problems.rows, 2)
            rule = rule._replace(k=int(rows / math.log(rows)))
        result = best_columns(problems, chosen, rule, resources)
    warn_of(np.asarray(result.status))
    caution(result, problems, family, rule)
    return result


def _rule(k: Any, p: Any, fdr: Any, method: Method) -> Rule:
    levels = {"p": p, "fdr": fdr}
    for name in (name for name, level in levels.items() if level is not None):
        levels[name] = real(levels[name], name, 0, 1, "(]")
        if not method.tested:
            raise InputError(
                f"method {method.name!r} has no test, so it cannot select by {name}; pass k, or use 'pearson'"
            )
    return Rule(None if k is None else whole(k, "k"), **levels)
