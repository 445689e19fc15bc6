"""Whether `permutation_threshold` holds its level when rows are clustered or weighted."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import screening
from benchmarks.accuracy.rows import Figure, Row, Settings, Table, Target

ROWS = 40
COLUMNS = 16
LEVEL = 0.05
DONORS = np.repeat(np.arange(8), [18, 7, 4, 3, 2, 2, 2, 2])


class Null(NamedTuple):
    """Replicates in which no column is related to y."""

    X: np.ndarray
    y: np.ndarray
    options: dict[str, Any]  # of `scores`
    groups: np.ndarray | None = None


def by_donor(rng: np.random.Generator, shape: tuple[int, ...], noise: float) -> np.ndarray:
    """Values (R, n, …) that are a donor's own level, and some noise."""
    levels = rng.standard_normal((shape[0], DONORS.max() + 1, *shape[2:]))
    return levels[:, DONORS] + noise * rng.standard_normal(shape)


def clustered(response: str, rng: np.random.Generator, count: int) -> Null:
    X = by_donor(rng, (count, ROWS, COLUMNS), 0.7)
    y = by_donor(rng, (count, ROWS), 0.0 if response in ("constant", "cases") else 0.7)
    options: dict[str, Any] = {}
    if response == "cases":
        y = rng.permuted(np.tile(np.arange(8) % 2, (count, 1)), axis=1)[:, DONORS]
        options = {"family": "binomial"}
    if response == "classes":
        y = np.digitize(y, [-0.5, 0.5])
        options = {"method": "anova"}
    if response == "adjusted":
        age = by_donor(rng, (count, ROWS, 1), 0.0)
        y += 2 * age[..., 0]
        options = {"covariates": age, "weights": rng.lognormal(size=(count, ROWS))}
    return Null(X, y, options, DONORS)


def weighted(kind: str, rng: np.random.Generator, count: int) -> Null:
    weights = rng.lognormal(sigma=1.5, size=(count, ROWS))
    X = rng.standard_normal((count, ROWS, COLUMNS))
    y = rng.standard_normal((count, ROWS))
    if kind == "inverse variances":
        y /= np.sqrt(weights)
    if kind == "skewed":
        return Null(1.0 * (X > 1.3), np.exp(y), {"weights": weights})
    if kind == "cases":
        return Null(X, y > 0.5, {"weights": weights, "family": "binomial"})
    return Null(X, y, {"weights": weights})


DESIGNS: dict[str, Callable[[np.random.Generator, int], Null]] = {
    "8 donors, y constant in each": partial(clustered, "constant"),
    "8 donors, 4 of them cases": partial(clustered, "cases"),
    "8 donors, y varying in each": partial(clustered, "varying"),
    "the same, with a covariate and weights": partial(clustered, "adjusted"),
    "8 donors, classes varying in each": partial(clustered, "classes"),
    "sampling weights": partial(weighted, "sampling"),
    "the same, rare columns and a lognormal y": partial(weighted, "skewed"),
    "the same, a binary y": partial(weighted, "cases"),
    "inverse variances": partial(weighted, "inverse variances"),
}


def tables(settings: Settings) -> Iterator[Table]:
    count = settings.replicates(2000)
    rows = []
    for name in DESIGNS:
        share = exceeded(name, count, permutations=99, level=LEVEL)
        figure = Figure(share, np.sqrt(share * (1 - share) / count), Target(most=1.3 * LEVEL))
        rows.append(Row(name, {"share": figure}, count))
    yield Table(f"Some unrelated column passes the threshold of level {LEVEL}", rows, digits=3)


def exceeded(name: str, replicates: int, permutations: int, level: float) -> float:
    """The share of the replicates in which some column's score is above the threshold."""
    X, y, options, groups = DESIGNS[name](np.random.default_rng(0), replicates)
    threshold = screening.permutation_threshold(
        X, y, permutations=permutations, level=level, groups=groups, **options
    )
    return float(np.mean(np.abs(screening.scores(X, y, **options)).max(axis=1) > threshold))
