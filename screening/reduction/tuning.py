"""Chooses how many directions to keep, without fitting far more than that."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from screening.reduction.fold import Fold


def best_of(
    losses: Iterable[np.ndarray], count: int | None, most: int, patience: int = 2
) -> tuple[int, tuple[int, ...]]:
    """The number of directions, and the place in its table of losses, that has the least.

    `losses` has a table for 1, 2, … directions, made on request. With a `count`, only its table is judged.
    """
    best: tuple[float, int, tuple[int, ...]] = (np.inf, 0, ())
    for k, table in enumerate(islice(losses, count or most), 1):
        # A gain within rounding is none.
        if k == count or (not count and (k == 1 or table.min() < best[0] - 1e-9)):
            best = table.min(), k, tuple(map(int, np.unravel_index(table.argmin(), table.shape)))
        if not count and k >= best[1] + patience:
            break
    return best[1:]


def linear_losses(
    folds: list[Fold], directions: Iterable[list[np.ndarray]]
) -> Iterator[np.ndarray]:
    for alphas in directions:
        yield np.sum(
            [f.linear_errors(alpha) for f, alpha in zip(folds, alphas, strict=True)], axis=0
        )
