"""Selects columns by their scores and p-values, in NumPy or JAX, with no shape that depends on them."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from screening_kernels.linalg.picking import picked
from screening_kernels.linalg.products import AnyArray
from screening_kernels.marginal.significance import benjamini_hochberg

# Scores that differ by less than this are one score, computed along two roundings.
TIE = 1e-13
# A tested score is rounded like a correlation, whose error does not shrink as it nears 0.
CORRELATION_SCALE = 0.05


class Rule(NamedTuple):
    """A column is selected if it meets every condition that is given. The rule is static."""

    k: int | None
    p: float | None = None
    fdr: float | None = None

    @property
    def needs_p_values(self) -> bool:
        """Whether some p-value could fail it."""
        return min(self.p or 1, self.fdr or 1) < 1


class Hits(NamedTuple):
    """Columns (…, w) with their statistics. Padding is -1 in `indices`, and 0 in the rest."""

    indices: AnyArray
    scores: AnyArray
    norms: AnyArray  # of each column's residual; 0 for a column that has no score
    neg_log10_p: AnyArray | None = None


class Selection(NamedTuple):
    """The selected columns, best first."""

    hits: Hits  # (…, capacity)
    count: AnyArray  # (…): how many meet the rule
    overflow: (
        AnyArray  # (…): whether that is more than the capacity, so that only the best are listed
    )


def room_for(k: int) -> int:
    """How many candidates usually hold the best k, with those that rounding cannot tell from them."""
    return k + k // 32 + 8


def select(
    candidates: Hits,
    rule: Rule,
    columns: int,
    capacity: int | None = None,
    larger_is_better: bool = False,
    tie_scale: float = 0.0,
) -> Selection:
    """The candidates that meet a rule, ranked by score, with ties to the lower index.

    The p-values only decide which columns qualify, so they need not be in the order of the scores.
    A column that has no score ranks last. All the arguments but the first are static.

    Args:
        candidates: (…, w), in any order: all of X's columns, or a shortlist of all that may qualify.
        rule: the conditions.
        columns: how many columns were tested, for the false discovery rate.
        capacity: the width of the result, at most w. The default is k, or else w.
        larger_is_better: whether to rank by the score, and not by its absolute value.
        tie_scale: a score's rounding error is in proportion to its size plus this.

    Returns:
        The `Selection`.
    """
    xp = candidates.scores.__array_namespace__()
    qualifies = candidates.indices >= 0
    if rule.needs_p_values:
        evidence = xp.where(qualifies, candidates.neg_log10_p, -np.inf)
        qualifies &= evidence >= -math.log10(rule.p or 1)
        if rule.fdr is not None and rule.fdr < 1:
            qualifies &= benjamini_hochberg(evidence, rule.fdr, columns)
    count = xp.minimum(qualifies.sum(axis=-1), rule.k or columns)

    # Both of these lie below every score, and are finite so that they can be subtracted.
    unscored = -np.finfo(candidates.scores.dtype).max / 4
    strength = candidates.scores if larger_is_better else xp.abs(candidates.scores)
    strength = xp.where(qualifies, xp.where(candidates.norms > 0, strength, unscored), 2 * unscored)
    order, strength = _descending(strength, candidates.indices, tie_scale)

    order = order[..., : capacity or rule.k]
    listed = xp.arange(order.shape[-1]) < count[..., None]

    def best(table: AnyArray, padding: int = 0) -> AnyArray:
        return xp.where(listed, picked(table, order), padding)

    norms = best(candidates.norms)
    scores = best(candidates.scores)
    # Tied columns report one size, so that the list is in order.
    tied = strength[..., : order.shape[-1]]
    scores = xp.where(norms > 0, tied if larger_is_better else xp.copysign(tied, scores), scores)
    p_values = None if candidates.neg_log10_p is None else best(candidates.neg_log10_p)
    hits = Hits(best(candidates.indices, -1), scores, norms, p_values)
    return Selection(hits, count, count > order.shape[-1])


def _descending(
    strength: AnyArray, indices: AnyArray, tie_scale: float
) -> tuple[AnyArray, AnyArray]:
    """The order of the strengths, and the sorted strengths with each run of ties at its largest."""
    xp = strength.__array_namespace__()
    order = xp.argsort(-strength, axis=-1)
    ordered = picked(strength, order)
    previous = xp.concatenate([ordered[..., :1], ordered[..., :-1]], axis=-1)
    starts_run = previous - ordered > TIE * (xp.abs(previous) + tie_scale)
    starts = starts_run * xp.arange(order.shape[-1])
    indices = picked(indices, order)
    run: AnyArray
    by_index: AnyArray
    if xp is np:
        run = np.maximum.accumulate(starts, axis=-1)
        # This key is nearly sorted already, which a stable sort turns to account.
        by_index = np.argsort(run * (indices.max(initial=0) + 2) + indices, axis=-1, kind="stable")
    else:
        run = lax.cummax(starts, axis=starts.ndim - 1)
        by_index = jnp.lexsort((indices, run), axis=-1)
    return picked(order, by_index), picked(ordered, run)
