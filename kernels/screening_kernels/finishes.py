"""What a marginal pass makes of each tile's moments, compiled together with their contraction."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from screening_kernels.marginal import Correlation, InnerProduct
from screening_kernels.moments import Moments, Place
from screening_kernels.products import AnyArray


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """All the scores of a tile, NaN where in doubt."""

    scorer: Correlation | InnerProduct

    def __call__(self, moments: Moments, place: Place) -> jax.Array:
        return self.scorer(moments).score


class Bounds(NamedTuple):
    """|score| lies in [upper - 2 slack, upper].

    `upper` is NaN in a column that the tile does not own or that is in doubt; `slack` only if in doubt.
    """

    upper: AnyArray  # (replicates, q, columns)
    slack: AnyArray  # (replicates, q or 1, columns)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bracket:
    """Bounds on the size of a tile's scores."""

    scorer: Correlation | InnerProduct

    def __call__(self, moments: Moments, place: Place) -> Bounds:
        score, slack = self.scorer(moments)
        owned = place.owned(len(score), score.shape[2])[:, None]
        slack = jnp.where(jnp.isnan(slack).any(axis=1, keepdims=True), jnp.nan, slack)
        return Bounds(jnp.where(owned, jnp.abs(score) + slack, jnp.nan), jnp.where(owned, slack, 0))


class Census(NamedTuple):
    """What a tile tells about the median of |score|."""

    below: AnyArray  # (replicates, q): how many upper bounds are under the knot
    sampled_below: AnyArray  # the same among the sampled columns
    sample: AnyArray  # (replicates, q, s): |score| of every `stride`th column


def census(bounds: Bounds, knot: AnyArray, phase: AnyArray, stride: int) -> Census:
    """Count and sample a tile, in NumPy or JAX. The first sampled column is number `phase`."""
    xp = bounds.upper.__array_namespace__()

    def below(upper: AnyArray) -> AnyArray:
        return xp.bitwise_count(xp.packbits(upper < knot[..., None], axis=2)).sum(axis=2, dtype=int)

    if stride == 1:
        return Census(xp.zeros(knot.shape, int), xp.zeros(knot.shape, int), bounds.upper - bounds.slack)
    picks = phase + xp.arange(0, bounds.upper.shape[2], stride)
    upper, slack = (xp.take(table, picks, axis=2, mode="clip") for table in bounds)
    upper = xp.where(picks < bounds.upper.shape[2], upper, np.nan)
    return Census(below(bounds.upper), below(upper), upper - slack)
