"""The vectors that a pass multiplies X by to get correlations, and the bounds on its errors."""

import numpy as np

from screening_kernels.linalg.products import AnyArray, einsum
from screening_kernels.linalg.row_groups import RowGroups, groups_at, reweighted, unwhiten
from screening_kernels.marginal.scores import Correlation
from screening_kernels.scan.moments import RowVectors


def correlating(
    targets: AnyArray, groups: RowGroups, group: AnyArray, rounding: np.ndarray
) -> tuple[RowVectors, Correlation]:
    """For unit vectors (R, q, C, n), whose row groups (R or 1, G) are numbered by `group` (q,).

    It works in NumPy or JAX. The results have the precision of `rounding`, which is `sum_rounding`'s.
    """
    xp = targets.__array_namespace__()
    rows = targets.shape[-1]
    # With weights that sum to 1 a moment has the size of X's values, so it overflows only if they do.
    groups = reweighted(groups, total=1)
    each = groups if groups.weights.shape[1] == 1 else groups_at(groups, np.s_[:, group])
    responses = unwhiten(targets, each).reshape(len(targets), -1, rows)
    error = rounding
    if groups.whitener is None:
        # A group that has no test must not put every column in doubt.
        idle = (groups.size - groups.rank < 2)[..., None]
        basis = unwhiten(groups.basis, groups) * ~idle[..., None]
        weights = xp.where(idle, 1 / rows, groups.weights)
    else:
        # Correlated noise has no row weights, so a norm comes from all that the covariates leave.
        complement = xp.eye(rows) - einsum("...cn,...ck->...nk", groups.basis, groups.basis)
        basis = unwhiten(complement, groups)
        weights = (basis**2).sum(axis=2)
        divisors = xp.where(weights > 0, weights, 1)[:, group]
        error = rounding * xp.sqrt((responses**2 / divisors).sum(axis=2).max()).astype(error.dtype)
    scorer = Correlation(
        group[None], error, 0 * rounding, rounding, complement=groups.whitener is not None
    )
    parts = responses, basis.reshape(len(basis), -1, rows), weights
    return RowVectors._make(part.astype(rounding.dtype) for part in parts), scorer


def sum_rounding(rows: int, dtype: np.dtype) -> np.ndarray:
    """(1, 1): a bound on the relative error of a sum of so many rows, wide enough to catch every tie."""
    error = max((8 + rows**0.5 + rows / 32) * np.finfo(dtype).eps, 1e-12)
    return np.full((1, 1), error, dtype)
