"""Scaling, ranking and orthonormalising, for arrays with the rows last. Only rows `present` count.

Every function takes NumPy or JAX arrays.
"""

import jax.scipy.special
import numpy as np
import scipy.special

from screening_kernels.linalg.decompositions import thin_qr
from screening_kernels.linalg.products import AnyArray, dots
from screening_kernels.linalg.row_groups import centred


def rescaled(
    values: AnyArray, present: AnyArray, jointly: bool = False
) -> tuple[AnyArray, AnyArray]:
    """Centred rows (…, k, n) at unit variance, each or `jointly`; and the gain that makes them so."""
    xp = values.__array_namespace__()
    axes = (-2, -1) if jointly else -1
    rows = present.sum(axis=-1)[..., None, None]
    largest = xp.abs(values).max(axis=axes, keepdims=True, initial=0)
    scaled = values / xp.where(largest > 0, largest, 1)
    squares = dots(scaled, scaled)[..., None].sum(axis=axes, keepdims=True)
    gain = 1 / xp.where(largest > 0, largest * xp.sqrt(squares / rows), np.inf)
    return values * gain, gain[..., 0]


def normal_scores(y: AnyArray, present: AnyArray) -> AnyArray:
    """The normal quantiles of each response's midranks, (q, n)."""
    xp = y.__array_namespace__()

    def doubled_midranks(values: AnyArray) -> AnyArray:
        ordered = xp.sort(xp.where(present > 0, values, np.inf))
        return xp.searchsorted(ordered, values, "left") + xp.searchsorted(ordered, values, "right")

    ranks = xp.vectorize(doubled_midranks, signature="(n)->(n)")(y).astype(y.dtype)
    special = scipy.special if xp is np else jax.scipy.special
    return special.ndtri(xp.where(present > 0, ranks / (2 * present.sum()), 0.5))


def level_and_spread(y: AnyArray, present: AnyArray) -> AnyArray:
    """Unit vectors (2q, n) for `relevance.curved`. The spread reveals columns that only interact."""
    xp = y.__array_namespace__()
    level = rescaled(centred(normal_scores(y, present), present)[0], present)[0]
    spread = centred(xp.abs(level), present)[0]
    spread -= level * dots(level, spread)[:, None] / present.sum()
    spread *= xp.abs(spread).max(axis=1, keepdims=True) > np.finfo(y.dtype).eps ** 0.6
    return xp.vstack([level, 0.7 * rescaled(spread, present)[0]]) / xp.sqrt(present.sum())


def largest_positive(rows: AnyArray) -> AnyArray:
    """Each row with the sign that makes its largest entry positive."""
    xp = rows.__array_namespace__()
    return rows * xp.sign(xp.take_along_axis(rows, xp.abs(rows).argmax(axis=-1, keepdims=True), -1))


def nested_basis(weights: AnyArray) -> AnyArray:
    """Orthonormal rows (…, d, s) with the same nested spans, and the largest entry of each positive."""
    xp = weights.__array_namespace__()
    # With the largest first, columns in very different units keep their digits.
    order = xp.argsort(-xp.abs(weights).max(axis=-2, keepdims=True), axis=-1)
    rows = (np.linalg.qr if xp is np else thin_qr)(xp.take_along_axis(weights, order, -1).mT)[0].mT
    return largest_positive(xp.take_along_axis(rows, xp.argsort(order, axis=-1), -1))
