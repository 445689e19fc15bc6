"""The best subsets of a pool of columns, for each of several problems."""

import numpy as np

from screening._data.problems import Problems
from screening._runtime.compiling import compiled, padded
from screening._runtime.resources import Resources
from screening._selection import lists
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import residualise, residualise_one
from screening_kernels.penalised.stepwise import Subsets, stepwise

# An exchange of two columns must lower the deviance by this much.
LEAST_GAIN = 0.1


def pool_gram(some: Problems, values: np.ndarray) -> np.ndarray:
    """The partial correlations, given the covariates, of the columns (P, w, n) and then the response.

    Zeros between the two pad it to one of a few sizes, which share compiled code.
    """
    groups = some.row_groups(compact=True)
    columns = residualise(values[:, None], groups, some.resolution)
    response = residualise_one(*some.responses_in(groups))
    count, width, rows = values.shape
    vectors = np.zeros((count, padded(max(width + 1, 64)), rows))
    vectors[:, :width] = columns.direction[:, 0]
    vectors[:, -1:] = response.direction
    return matmul(vectors, vectors.mT)


def best_subsets(
    gram: np.ndarray, start: np.ndarray, limit: np.ndarray, rows: np.ndarray, resources: Resources
) -> Subsets:
    """`stepwise` for each problem, from its `start` (P, s) up to its `limit` (P,) of columns."""
    arguments = (
        gram,
        lists.widened(start, padded(max(int(limit.max()), 16))),
        limit,
        LEAST_GAIN / rows,
    )
    return resources.run_batch(compiled(stepwise), arguments, sizes_per_doubling=1)


def by_persistence(members: np.ndarray, pool: int) -> np.ndarray:
    """(P, pool): places in the pool, by how many of the subsets (P, L, D) hold them, most first."""
    counts = np.zeros((len(members), pool + 1), int)
    np.add.at(counts, (np.arange(len(members))[:, None, None], members), 1)
    order = np.argsort(-counts[:, :pool], axis=1, kind="stable")
    return np.where(np.take_along_axis(counts, order, axis=1) > 0, order, -1)
