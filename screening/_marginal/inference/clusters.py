"""How many clusters a response has, and whether they are enough to show anything."""

import math
import warnings

import numpy as np

from screening._core.errors import InputError
from screening._data.problems import Problems
from screening_kernels.marginal.selection import Rule


def count_clusters(problems: Problems) -> np.ndarray:
    """(P,): those that have a row in use."""
    assert problems.clusters is not None
    used = problems.used.reshape(-1, len(problems.clusters))
    return np.array([np.count_nonzero(np.bincount(problems.clusters[rows])) for rows in used])


def least_p(clusters: np.ndarray | int) -> np.ndarray:
    """-log10 of the chance that so many clusters all lean the same way."""
    return np.maximum(np.subtract(clusters, 1), 0) * math.log10(2)


def check_clusters(problems: Problems, rule: Rule) -> None:
    """Say so if no column could be selected on its own, however strong its effect."""
    counts = count_clusters(problems)
    if counts.max() < 2:
        raise InputError("groups puts every row in one cluster; a test needs several")
    fewest = int(counts[counts > 0].min())
    level = min(rule.p or 1, rule.fdr / problems.columns if rule.fdr and rule.fdr < 1 else 1)
    if least_p(fewest) < -math.log10(level):
        warnings.warn(
            f"too few clusters: with {fewest}, no p-value can be below {10 ** -least_p(fewest):.2g}, "
            f"and a discovery on its own needs {level:.2g}, which takes at least "
            f"{math.ceil(1 - math.log2(level))} clusters; rank the columns with k, or add clusters",
            UserWarning,
            stacklevel=3,
        )
