"""What a marginal pass makes of each tile's moments, compiled together with their contraction."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from screening_kernels.marginal import Correlation, InnerProduct
from screening_kernels.moments import Moments, Place

# Below any floor, which is at least 0.
EXCLUDED = -1.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Table:
    """All the scores of a tile, NaN where in doubt."""

    scorer: Correlation | InnerProduct

    def __call__(self, moments: Moments, place: Place) -> jax.Array:
        return self.scorer(moments).score


class Census(NamedTuple):
    """What a tile tells about the median of |score|, over the columns that it owns and trusts."""

    below: jax.Array  # (replicates, q): how many are under the knot
    sample: jax.Array  # (replicates, q, s): those whose index is a multiple of the stride, or NaN


class Bounds(NamedTuple):
    """|score| lies in [upper - 2 slack, upper], except in columns that are in doubt or not owned."""

    upper: jax.Array  # (replicates, q, columns)
    slack: jax.Array  # (replicates, q or 1, columns)
    doubt: jax.Array  # (replicates, columns)
    census: Census | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bracket:
    """Bounds on the size of a tile's scores and, given a `knot` (replicates, q), their census."""

    scorer: Correlation | InnerProduct
    knot: jax.Array | None
    stride: int = field(metadata={"static": True})

    def __call__(self, moments: Moments, place: Place) -> Bounds:
        score, slack = self.scorer(moments)
        owned = place.owned(len(score), score.shape[2])
        doubt = jnp.isnan(slack).any(axis=1) & owned
        trusted = (owned & ~doubt)[:, None]
        slack = jnp.where(trusted, slack, 0)
        upper = jnp.where(trusted, jnp.abs(score) + slack, EXCLUDED)
        if self.knot is None:
            return Bounds(upper, slack, doubt, None)
        size = jnp.where(trusted, jnp.abs(score), jnp.nan)
        return Bounds(upper, slack, doubt, self._census(size, self.knot, place))

    def _census(self, size: jax.Array, knot: jax.Array, place: Place) -> Census:
        under = (size < knot[..., None]).astype(jnp.int32)
        # With two outputs XLA keeps the reduction in one fused loop and writes no mask.
        zero = jnp.int32(0)
        below, _ = lax.reduce((under, under), (zero, zero), lambda a, b: (a[0] + b[0], a[1] | b[1]), (2,))
        if self.stride == 1:
            return Census(below, size)
        picks = -place.first_column % self.stride + jnp.arange(0, size.shape[2], self.stride)
        return Census(below, size.at[..., picks].get(mode="fill", fill_value=jnp.nan))
