"""Finds rows so far from the rest that a Gram matrix, which squares them, loses the others' digits."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from screening._passes.lanes import Whitened
from screening._sources.sparse_tiles import column_of_entries, reduced
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis

# A column's farness is its root mean square deviation over its typical one. A Gram matrix loses
# twice as many digits as that has.
FAR = 1e3
# Below this share of 1, a difference of squares has lost enough digits to look for a far row.
DOUBTFUL = 1e-6
SAMPLED_ROWS = 255
# A deviation below this share of the largest is a tie with the median.
TIE = 10 * np.finfo(float).eps


def farness(group: Whitened, doubted: np.ndarray) -> float:
    """The greatest among the columns of X and the covariates, in the `doubted` (R,) replicates."""
    replicates = np.flatnonzero(doubted & group.X.weights.any(axis=1))
    return max((_of_replicate(group, replicate) for replicate in replicates.tolist()), default=0.0)


def _of_replicate(group: Whitened, replicate: int) -> float:
    X = group.X
    used = np.flatnonzero(X.weights[replicate])
    root = np.sqrt(X.weights[replicate, used] * len(used))
    found = [_of_dense(group.fixed[replicate][:, used] / root, root)]

    def measure(tile: Tile) -> list[np.ndarray]:
        if sparse.issparse(tile.values):
            found.append(_of_sparse(tile.values[:, used], root))
        else:
            found.append(_of_dense(np.asarray(tile.values)[0].T[:, used].astype(float), root))
        return []

    setting = X.setting
    setting = replace(
        setting,
        first_replicate=X.first_replicate + replicate,
        weights=X.weights[replicate, None],
        resources=replace(X.resources, progress=False),
    )
    setting.run(X.design.source, Axis.COLUMNS, measure, "measuring X", outputs=1)
    return max(X.resources.placement.collect(lambda: float(max(found))))


def _sampled(rows: int) -> slice:
    return slice(None, None, -(-rows // SAMPLED_ROWS))


def _of_dense(values: np.ndarray, root: np.ndarray) -> float:
    """Of columns (k, n). Values at the median are not typical, or every sparse column would be far."""
    sample = np.s_[:, _sampled(len(root))]
    deviations = np.abs(values - np.median(values[sample], axis=1, keepdims=True)) * root
    deviations /= np.maximum(deviations.max(axis=1, keepdims=True), np.finfo(float).tiny)
    ordered = np.sort(deviations[sample], axis=1)
    ties = (ordered < TIE).sum(axis=1)
    varying = np.flatnonzero(ties < ordered.shape[1])
    typical = ordered[varying, (ties[varying] + ordered.shape[1] - 1) // 2]
    return (np.sqrt((deviations[varying] ** 2).mean(axis=1)) / typical).max(initial=0)


def _of_sparse(columns: sparse.csr_array, root: np.ndarray) -> float:
    """The same from the entries alone, for the columns whose median is surely 0."""
    sampled = np.zeros(len(root), bool)
    sampled[_sampled(len(root))] = True
    full = 2 * reduced(np.add, columns, sampled[columns.indices], int) >= sampled.sum()
    of_full = _of_dense(columns[np.flatnonzero(full)].toarray(), root)

    column = column_of_entries(columns)
    deviations = np.abs(columns.data) * root[columns.indices]
    deviations /= np.maximum(reduced(np.maximum, columns, deviations), np.finfo(float).tiny)[column]
    counted = sampled[columns.indices] & (deviations >= TIE) & ~full[column]
    ordered = deviations[counted][np.lexsort((deviations[counted], column[counted]))]
    counts = reduced(np.add, columns, counted, int)
    varying = counts > 0
    typical = ordered[(counts.cumsum() - counts + (counts - 1) // 2)[varying]]
    spread = np.sqrt(reduced(np.add, columns, deviations**2)[varying] / len(root))
    return (spread / typical).max(initial=of_full)
