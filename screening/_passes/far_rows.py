"""Finds rows so far from the rest that a Gram matrix, which squares them, loses the others' digits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from screening._passes.lanes import Whitened
from screening._runtime.compiling import concatenated
from screening._sources.sparse_tiles import column_of_entries, reduced
from screening._sources.tiles import Tile
from screening._sources.tiling import Axis

# A column's farness is its root mean square deviation over its typical one. A Gram matrix loses
# twice as many digits as that has.
FAR = 1e3
SAMPLED_ROWS = 255
# The median of fewer deviations than this may be tiny by chance.
LEAST_TYPICAL = 8
# A deviation below this share of the largest is a tie with the median.
TIE = 10 * np.finfo(float).eps


def farness(group: Whitened, doubted: np.ndarray) -> float:
    """The greatest among the columns of X and the covariates, in the `doubted` (R,) replicates."""
    replicates = np.flatnonzero(doubted & group.X.weights.any(axis=1))
    return max((_of_replicate(group, replicate) for replicate in replicates.tolist()), default=0.0)


class _Farness(NamedTuple):
    """Of the columns that vary in the sampled rows."""

    ratio: np.ndarray
    thin: np.ndarray  # whether only a few of those rows, and a minority, differ from the median


def _of_replicate(group: Whitened, replicate: int) -> float:
    X = group.X
    used = np.flatnonzero(X.weights[replicate])
    root = np.sqrt(X.weights[replicate, used] * len(used))
    found = [_of_dense(group.fixed[replicate][:, used] / root, root).ratio.max(initial=0)]
    # Among thousands of thin columns, one is sure to have a tiny value as its typical one. But no
    # single standardised column of a wide X can drown the rest, so there a row must be far in many.
    pooled = X.scaling.scale and X.design.shape[-2] <= X.design.shape[-1]

    def measure(tile: Tile) -> list[np.ndarray]:
        if sparse.issparse(tile.values):
            ratio, thin = _of_sparse(tile.values[:, used], root)
        else:
            ratio, thin = _of_dense(np.asarray(tile.values)[0].T[:, used].astype(float), root)
        if pooled and thin.any():
            ratio[thin] = np.median(ratio[thin])
        found.append(ratio.max(initial=0))
        return []

    setting = replace(
        X.setting,
        first_replicate=X.first_replicate + replicate,
        weights=X.weights[replicate, None],
        resources=replace(X.resources, progress=False),
    )
    setting.run(X.design.source, Axis.COLUMNS, measure, "measuring X", outputs=1)
    return max(X.resources.placement.collect(lambda: float(max(found))))


def _sampled(rows: int) -> slice:
    return slice(None, None, -(-rows // SAMPLED_ROWS))


def _is_thin(differing: np.ndarray, sampled: int) -> np.ndarray:
    return (differing < LEAST_TYPICAL) & (2 * differing < sampled)


def _of_dense(values: np.ndarray, root: np.ndarray) -> _Farness:
    """Of columns (k, n). Values at the median are not typical, or every sparse column would be far."""
    sample = np.s_[:, _sampled(len(root))]
    deviations = np.abs(values - np.median(values[sample], axis=1, keepdims=True)) * root
    deviations /= np.maximum(deviations.max(axis=1, keepdims=True), np.finfo(float).tiny)
    ordered = np.sort(deviations[sample], axis=1)
    sampled = ordered.shape[1]
    ties = (ordered < TIE).sum(axis=1)
    varying = np.flatnonzero(ties < sampled)
    typical = ordered[varying, (ties[varying] + sampled - 1) // 2]
    spread = np.sqrt((deviations[varying] ** 2).mean(axis=1))
    return _Farness(spread / typical, _is_thin(sampled - ties[varying], sampled))


def _of_sparse(columns: sparse.csr_array, root: np.ndarray) -> _Farness:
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
    of_others = _Farness(spread / typical, _is_thin(counts[varying], sampled.sum()))
    return concatenated([of_full, of_others])
