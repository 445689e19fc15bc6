"""`scores` and `screen`: every column's association with the response, and the strongest of them."""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from screening.design import as_design
from screening.errors import InputError, Status, warn_of
from screening.hits import Screen
from screening.inflation import sample_stride
from screening.inputs import Missing, Problems, problems_of, too_few_rows
from screening.methods import METHODS, Scoring, check_method
from screening.ranking import Hits, Rule
from screening.resources import Device, Resources, check_fits
from screening.search import Search
from screening.shortlist import BYTES_PER_CANDIDATE
from screening.tabulate import tabulate

# More responses than this leave too few columns in a tile that fits the cache.
MOST_RESPONSES = 1024


def scores(
    X: Any,
    y: Any,
    *,
    method: str = "pearson",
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
        X: (n, m), or (R, n, m) for replicates: an array, a data frame or a `Design`.
        y: (n,) or (n, q); with replicates (R, n) or (R, n, q). `…` is (), (q,), (R,) or (R, q).
        method: "pearson", the partial correlation given an intercept and the covariates, or "xty",
            Xᵀ W⁻¹ y on X as given, where covariates and an intercept are first taken out of y.
        family: the response's distribution; both methods take "gaussian".
        covariates: (n, c) or (R, n, c). They may be redundant; text ones become indicators.
        weights: (n,) or (R, n), not negative. Whole numbers act like repeated rows.
        noise_cov: W, the covariance of the noise up to a factor: (n, n), or its diagonal (n,).
        missing: "raise" refuses NaN. "allow" fills a gap in X with its column's mean, and lets each
            response use the rows where it and the covariates are present.
        memory: bytes of working memory, beyond the inputs and the result.
        devices: the JAX devices to use; by default where X is, or else JAX's default device.
        progress: whether to show a bar on standard error.

    A constant column scores 0. So does every column for a constant response, with a warning.

    >>> scores([[1, 7, 3], [2, 7, 1], [3, 7, 2]], [2, 4, 6]).round(3)
    array([ 1. ,  0. , -0.5])
    """
    check_method(method, family)
    design = as_design(X)
    resources = design.resources(memory, devices, progress)
    problems = problems_of(design, y, covariates, weights, noise_cov, missing, resources)
    table, status = score_table(problems, method, resources)
    warn_of(status)
    return table


def score_table(
    problems: Problems, method: str, resources: Resources
) -> tuple[np.ndarray, np.ndarray]:
    """All the scores (…, m), and each problem's status (…)."""
    shape = problems.y.shape[:2]
    check_fits(
        math.prod(shape) * problems.columns * problems.precision.itemsize,
        "the scores",
        "use screen, which keeps only the best",
    )
    table = np.empty((*shape, problems.columns), problems.precision)
    status = np.empty(shape, np.int8)
    for scoring in _panels(problems, method, 0, resources):
        tabulate(scoring, table[scoring.problems.place], resources)
        status[scoring.problems.place] = scoring.status
    return table.reshape(*problems.batch, -1), status.reshape(problems.batch)


def screen(
    X: Any,
    y: Any,
    k: int | None = None,
    *,
    p: float | None = None,
    fdr: float | None = None,
    method: str = "pearson",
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
        k: keep at most this many columns.
        p: keep those whose two-sided p-value is at most this.
        fdr: keep the Benjamini-Hochberg discoveries at this rate, for each response over m tests.

    The other arguments are those of `scores`, whose table is never held here. The columns that the
    pass shortlists are rescored in float64, so ties go to the lower index on any device.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.standard_normal((100, 5000))
    >>> screen(X, 2 * X[:, 42] - X[:, 7], k=2).indices
    array([42,  7])
    """
    check_method(method, family)
    _check_rule(Rule(k, p, fdr), method)
    design = as_design(X)
    resources = design.resources(memory, devices, progress)
    problems = problems_of(design, y, covariates, weights, noise_cov, missing, resources)
    if k is None and p is None and fdr is None:
        rows = max(problems.rows, 2)
        k = int(rows / math.log(rows))
    rule = Rule(k and min(int(k), problems.columns), p, fdr)

    count = math.prod(problems.batch)
    check_fits(32 * count * (rule.k or 0), "the result", "pass a smaller k")
    stride = sample_stride(count, problems.columns)
    held = 8 * problems.columns // stride + 2 * BYTES_PER_CANDIDATE * (rule.k or 8)
    parts = [
        _summary(scoring, *Search(scoring, rule, stride, resources).run())
        for scoring in _panels(problems, method, held, resources)
    ]
    result = _assembled(parts, problems, method, rule.k if p is None and fdr is None else None)
    warn_of(np.asarray(result.status))
    return result


def _check_rule(rule: Rule, method: str) -> None:
    k = rule.k
    if k is not None and (isinstance(k, bool) or not isinstance(k, Integral) or k < 1):
        raise InputError(f"k is {k!r}; pass a whole number of columns to keep, at least 1")
    for name, level in (("p", rule.p), ("fdr", rule.fdr)):
        if level is not None and (
            isinstance(level, bool) or not isinstance(level, Real) or not 0 < level <= 1
        ):
            raise InputError(f"{name} is {level!r}; pass a probability above 0, such as 0.05")
        if level is not None and method == "xty":
            raise InputError(
                f"method 'xty' has no test, so it cannot select by {name}; pass k, or use 'pearson'"
            )


def _panels(problems: Problems, method: str, held: int, resources: Resources) -> Iterator[Scoring]:
    """The method set up for as many problems at a time as memory allows, each holding `held` bytes."""
    n = problems.y.shape[2]
    each = held + 48 * n
    if (
        np.isnan(problems.y).any() or problems.differ_by_replicate
    ):  # then each may have its own group
        vectors = 2 + (0 if problems.covariates is None else problems.covariates.shape[1])
        each += 32 * n * (vectors + (0 if problems.correlation is None else n))
    hopeless = True
    for panel in problems.panels(resources.memory // 2 // each, MOST_RESPONSES):
        scoring = METHODS[method](panel)
        hopeless &= bool((scoring.status == Status.TOO_FEW_ROWS).all())
        last = panel.place == tuple(
            slice(p.start, size) for p, size in zip(panel.place, problems.y.shape, strict=False)
        )
        if hopeless and last:
            raise too_few_rows(problems, spare=2 if method == "pearson" else 1)
        yield scoring


def _summary(
    scoring: Scoring, hits: Hits, inflation: np.ndarray | None
) -> tuple[Hits, dict[str, Any]]:
    rows = np.broadcast_to(scoring.groups.of_responses(scoring.groups.rows), scoring.status.shape)
    facts = {
        "status": scoring.status.astype(np.int8),
        "n": rows,
        "df": scoring.df,
        "inflation": inflation,
    }
    return hits, facts | {"y_norm": scoring.y_norm}


def _assembled(
    parts: list[tuple[Hits, dict[str, Any]]], problems: Problems, method: str, k: int | None
) -> Screen:
    """Panels come in the order of the batch, so they join end to end."""
    width = k or max(hits.indices.shape[1] for hits, _ in parts)
    tables = zip(*(hits.widened(width) for hits, _ in parts), strict=True)
    indices, exact, norms = (np.concatenate(t).reshape(*problems.batch, width) for t in tables)
    facts: dict[str, Any] = {
        name: None
        if first is None
        else np.concatenate([f[name].ravel() for _, f in parts]).reshape(problems.batch)
        for name, first in parts[0][1].items()
    }
    y_norm, slopes, names = facts.pop("y_norm"), None, problems.design.names
    if y_norm is not None:
        slopes = np.divide(
            y_norm[..., None], norms, np.where(indices < 0, np.nan, np.inf), where=norms > 0
        )
    return Screen(
        **Screen.fields_of(problems),
        method=method,
        columns=problems.columns,
        indices=indices,
        scores=exact.astype(problems.precision),
        names=Screen.names_of(indices, names),
        _correlations=None if slopes is None else exact,
        _slopes=slopes,
        **facts,
    ).settled()
