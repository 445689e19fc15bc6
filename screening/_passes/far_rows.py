"""Finds rows so far from the rest that a Gram matrix, which squares them, loses the others' digits."""

import numpy as np

from screening._passes.lanes import Whitened
from screening._runtime.memory import slices

# A column's farness is its root mean square deviation over its typical one. A Gram matrix loses
# twice as many digits as that has.
FAR = 1e3
# Below this share of 1, a difference of squares has lost enough digits to look for a far row.
DOUBTFUL = 1e-6
SAMPLED_ROWS = 255
GATHERED_CELLS = 2**20


def farness(group: Whitened, doubted: np.ndarray) -> float:
    """The greatest among the columns of X and the covariates, in the `doubted` (R,) replicates."""
    X = group.X
    rows, columns = X.design.shape[-2:]
    worst = 0.0
    for replicate in np.flatnonzero(doubted).tolist():
        used = np.flatnonzero(X.weights[replicate])
        if not len(used):
            continue
        root = np.sqrt(X.weights[replicate, used] * len(used))
        worst = max(worst, _farness(group.fixed[replicate][:, used] / root, root))
        for part in slices(columns, GATHERED_CELLS // rows):
            values = X.columns(replicate, part)
            worst = max(worst, _farness(values[:, used], root))
    return worst


def _farness(values: np.ndarray, root: np.ndarray) -> float:
    """Of columns (k, n). Values at the median are not typical, or every sparse column would be far."""
    sample = np.s_[:, :: -(-len(root) // SAMPLED_ROWS)]
    deviations = np.abs(values - np.median(values[sample], axis=1, keepdims=True)) * root
    deviations /= np.maximum(deviations.max(axis=1, keepdims=True), np.finfo(float).tiny)
    ordered = np.sort(deviations[sample], axis=1)
    ties = (ordered < 10 * np.finfo(float).eps).sum(axis=1)
    varying = np.flatnonzero(ties < ordered.shape[1])
    typical = ordered[varying, (ties[varying] + ordered.shape[1] - 1) // 2]
    return (np.sqrt((deviations[varying] ** 2).mean(axis=1)) / typical).max(initial=0)
