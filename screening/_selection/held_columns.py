"""The largest correlation under each permutation, from unit columns that a CPU holds whole.

A pass prepares each permutation as a response of its own, and bounds and rescores its best columns.
With few columns or sparse ones, that costs more than the products do.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from screening._data.problems import Problems
from screening._marginal.methods import PEARSON
from screening._runtime.memory import slices
from screening._runtime.resources import Resources
from screening._runtime.threads import cores, in_parallel
from screening._selection.shuffles import Shuffle
from screening._sources.sparse_tiles import DENSE_SHARE
from screening_kernels.linalg.products import matmul
from screening_kernels.linalg.row_groups import RowGroups, divided, residualise

# Beyond so many dense columns a pass is faster, since it multiplies in float32.
MOST_DENSE_COLUMNS = 1024
# So many draws share a read of the columns, and their products stay in cache.
DRAWS = 64
LEAST_DRAWS = 16
CELLS_IN_CACHE = 2**16
# A value and its place, in the copies that sorting and scaling make.
BYTES_PER_ENTRY = 64
# The squares of sparse entries are summed as they are, so they must neither overflow nor vanish.
MOST_ENTRY = 1e100


@dataclass(frozen=True)
class HeldColumns:
    """Columns whose products with a centred unit vector are correlations. Constant ones are zero."""

    shuffle: Shuffle  # of the response as a centred unit vector
    dense: np.ndarray  # (columns, n)
    blocks: list[sparse.csr_array]  # (columns, n) each
    draws: int  # how many each core has room for

    def maxima(self, draws: np.ndarray) -> np.ndarray:
        """(count,): the largest |correlation| of each of the draws (count, n)."""
        found = np.zeros(len(draws))
        for some in slices(len(self.dense), CELLS_IN_CACHE // len(draws)):
            np.maximum(found, np.abs(matmul(draws, self.dense[some].T)).max(axis=1), out=found)
        for some in slices(len(draws), DRAWS) if self.blocks else ():
            vectors = np.ascontiguousarray(draws[some].T)
            for block in self.blocks:
                np.maximum(found[some], np.abs(block @ vectors).max(axis=0), out=found[some])
        return found.clip(max=1)


def held_columns(shuffle: Shuffle, resources: Resources) -> HeldColumns | None:
    """None where a pass is faster or must say what is wrong, or the draws do more than permute y."""
    problems = shuffle.problems
    if not (shuffle.method is PEARSON and _is_plain(problems) and _pays(problems, resources)):
        return None
    y, rows, resolution = problems.responses_in(problems.row_groups())
    target = PEARSON.target(y, rows, resolution)
    if (target.constant | target.too_few_rows).any():
        return None
    columns = np.arange(problems.columns)
    blocks = []
    if (entries := problems.design.source._entries(columns)) is not None:
        entries = entries.astype(float)
        entries.eliminate_zeros()
        sizes = np.abs(entries.data)
        if not ((sizes < MOST_ENTRY) & (sizes > 1 / MOST_ENTRY)).all():
            return None
        counts = np.diff(entries.indptr)
        is_dense = counts > DENSE_SHARE * problems.rows
        columns = columns[is_dense]
        blocks = _unit_blocks(entries[~is_dense & (counts > 0)])
    draws = (resources.memory.block_size(8 * problems.rows) - len(columns)) // (3 * cores())
    if draws < LEAST_DRAWS:
        return None
    unit_y = replace(shuffle, values=target.vectors[0, 0])
    return HeldColumns(unit_y, _unit_columns(problems, rows, columns), blocks, min(draws, DRAWS))


def _is_plain(problems: Problems) -> bool:
    given = problems.covariates, problems.weights, problems.clusters
    is_complete = bool(problems.used.all())
    return len(problems.y) == 1 and is_complete and all(part is None for part in given)


def _pays(problems: Problems, resources: Resources) -> bool:
    source = problems.design.source
    placement = resources.placement
    if not placement.shares_memory or not placement.results_stay_here or source.on_device:
        return False
    if source.is_dense_array:
        return problems.columns <= MOST_DENSE_COLUMNS
    entries = source._entries_in_memory
    return entries is not None and resources.memory.fits(BYTES_PER_ENTRY * entries)


def _unit_columns(problems: Problems, rows: RowGroups, columns: np.ndarray) -> np.ndarray:
    unit = np.empty((len(columns), problems.rows))

    def fill(some: slice) -> None:
        replicates = np.full_like(columns[some], problems.replicates.start)
        values = problems.design._finite_columns(replicates, columns[some])
        left = residualise(np.asarray(values)[None, None], rows, problems.x_resolution)
        unit[some] = divided(left.vector, left.length)[0, 0]

    in_parallel(fill, slices(len(columns), max(CELLS_IN_CACHE // problems.rows, 8)))
    return unit


def _unit_blocks(columns: sparse.csr_array) -> list[sparse.csr_array]:
    """They are mostly zeros, so their means cancel little of their squares."""
    count, rows = columns.shape
    norms = np.sqrt(columns.power(2).sum(axis=1) - columns.sum(axis=1) ** 2 / rows)
    columns.data /= np.repeat(norms, np.diff(columns.indptr))
    return [columns[some] for some in slices(count, CELLS_IN_CACHE // DRAWS)]
