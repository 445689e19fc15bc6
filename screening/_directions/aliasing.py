"""Makes the columns of a two-level design distinct, and as little correlated as they can be.

For a design Z of ±1, s is the product of two columns, and E(s²) its mean square (Booth and Cox 1962).
"""

from collections.abc import Iterator
from itertools import chain
from math import comb

import numpy as np

from screening_kernels.linalg.products import matmul

# An exchange looks at this many rows of each sign, those that promise most.
CANDIDATE_ROWS = 24


def squared_products(design: np.ndarray) -> float:
    """The sum of s² over ordered pairs of different columns."""
    runs, factors = design.shape
    short = np.asarray(design if runs < factors else design.T, float)
    return float((matmul(short, short.T) ** 2).sum() - factors * runs**2)


def least_squared_products(runs: int, factors: int) -> float:
    """A lower bound of `squared_products` for balanced columns (Nguyen 1996)."""
    odd = runs % 2
    # Along the vector of ones, Z Zᵀ has the columns' squared sums. At best the rest is spread evenly.
    along = factors * odd / runs
    spread = along**2 + (factors * runs - along) ** 2 / (runs - 1) - factors * runs**2
    least_product = (0, 1, 2, 1)[runs % 4]
    return max(spread, factors * (factors - 1) * least_product**2)


def balanced_patterns(runs: int) -> int:
    """How many columns, up to sign, have as many of each level as the runs allow."""
    return comb(runs, runs // 2) // (2 - runs % 2)


def every_pattern(runs: int, factors: int, rng: np.random.Generator) -> np.ndarray:
    """The best balanced of all the columns that vary. They repeat only once none is left."""
    codes = rng.permutation(np.arange(1, 2 ** (runs - 1)))
    patterns = 1 - 2 * (codes >> np.arange(runs)[:, None] & 1)
    order = np.argsort(np.abs(patterns.sum(axis=0)), kind="stable")
    return patterns[:, np.resize(order, factors)] * rng.choice([-1, 1], factors)


def distinct_balanced(
    runs: int, factors: int, rng: np.random.Generator, first: np.ndarray | None = None
) -> np.ndarray:
    """Balanced columns, no two equal or opposite: those of `first` (runs, k), and then random ones."""
    chosen: dict[bytes, np.ndarray] = {}
    given = () if first is None else (_balanced(column, rng) for column in first.T)
    candidates = chain(given, _random_columns(runs, rng))
    while len(chosen) < factors:
        column = next(candidates)
        chosen.setdefault(_pattern(column), column)
    return np.column_stack(list(chosen.values()))


def exchanged(design: np.ndarray, sweeps: int) -> np.ndarray:
    """Swap a + and a − within a column while that lowers E(s²) and keeps the columns distinct."""
    columns = design.T.astype(float, order="C")
    gram = matmul(columns.T, columns)
    taken = {_pattern(column) for column in columns}
    for _ in range(sweeps):
        before = (gram**2).sum()
        for column in columns:
            gram -= np.outer(column, column)
            taken.remove(_pattern(column))
            column[:] = next(
                (c for c in _improved(column, gram) if _pattern(c) not in taken), column
            )
            taken.add(_pattern(column))
            gram += np.outer(column, column)
        if (gram**2).sum() == before:
            break
    return columns.T.astype(int)


def _improved(column: np.ndarray, gram: np.ndarray) -> Iterator[np.ndarray]:
    """The columns z one swap away that lower zᵀ `gram` z, the best first."""
    alone = gram.diagonal() - column * matmul(gram, column)
    order = np.argsort(alone, kind="stable")
    high = order[column[order] > 0][:CANDIDATE_ROWS]
    low = order[column[order] < 0][:CANDIDATE_ROWS]
    change = alone[high, None] + alone[low] - 2 * gram[np.ix_(high, low)]
    for place in np.argsort(change, axis=None, kind="stable")[: np.count_nonzero(change < 0)]:
        swapped = column.copy()
        swapped[[high[place // len(low)], low[place % len(low)]]] *= -1
        yield swapped


def _pattern(column: np.ndarray) -> bytes:
    return (column == column[0]).tobytes()


def _balanced(column: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Balance a column, changing as few entries as it takes."""
    surplus = int(column.sum())
    changed = column.copy()
    changed[rng.permutation(np.flatnonzero(column == np.sign(surplus)))[: abs(surplus) // 2]] *= -1
    return changed


def _random_columns(runs: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    levels = np.where(np.arange(runs) % 2, 1, -1)
    while True:
        yield rng.permutation(levels) * (2 * rng.integers(2) - 1)
