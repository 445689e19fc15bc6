"""The lasso's pass over X: which columns break a solution's certificate, and which may come next."""

import jax
import jax.numpy as jnp

from screening_kernels.linalg.products import AnyArray, einsum
from screening_kernels.linalg.pytree import pytree, static
from screening_kernels.linalg.standardise import Scaling, standardise
from screening_kernels.marginal.finishes import Bounds
from screening_kernels.marginal.scores import in_range, inverse_norm
from screening_kernels.scan.moments import Moments, Place

# How many solutions of each path one pass checks.
CHECKED = 8
# An urgency of VIOLATING + k or more means that only the first CHECKED - 1 - k solutions stand.
VIOLATING = 4.0
# The urgency of a column that can never enter, and of one that must be gathered to be judged.
USELESS, DOUBTFUL = -1.0, 64.0


@pytree
class Urgency:
    """Finishes a tile into one number for each path and column, with a lower bound of 0 if it is unsure.

    The probe holds each path's CHECKED duals, scaled to unit norm, and each group's row weights twice.
    """

    group: AnyArray  # (1, q)
    inverse_limit: AnyArray  # (replicates, q, CHECKED): 1 over the most that a cross moment may be
    total: AnyArray  # (replicates, q, CHECKED): the sums of the duals
    margin: AnyArray  # (replicates, q): a violation by less than this may be rounding
    factors: AnyArray | None  # (1, m)
    rounding: AnyArray  # (1, 1): the relative error of a sum
    scaling: Scaling = static()

    def __call__(self, moments: Moments, place: Place) -> Bounds:
        def per_path(values: jax.Array) -> jax.Array:
            return (values if values.shape[1] == 1 else values[:, self.group[0]])[:, :, None]

        replicates, _, columns = moments.cross.shape
        cross = moments.cross.reshape(replicates, -1, CHECKED, columns)
        square, rounding = moments.square, self.rounding[0, 0]
        slack = rounding * per_path(jnp.sqrt(square))
        if not self.scaling.centre:
            offset = moments.shift[:, None] * self.total[..., None]
            cross, slack = cross + offset, slack + rounding * jnp.abs(offset)
        gain = jnp.where(in_range(square), 1, jnp.nan)
        if self.scaling.scale:
            gain = inverse_norm(square - moments.basis**2, square)
            slack = slack + rounding * jnp.abs(cross) * per_path(square * gain**2)
        if self.factors is not None:
            gain = gain / jnp.take(self.factors[0], place.columns(columns), mode="clip")
        gain = per_path(gain) * self.inverse_limit[..., None]
        urgency = jnp.nan_to_num(_urgency(cross * gain, slack * gain), nan=DOUBTFUL)
        listed = place.owned(replicates, columns)[:, None] & (urgency > 0)
        upper = jnp.where(listed, urgency, USELESS)
        return Bounds(upper, jnp.where(is_unsure(upper, self.margin[..., None]), upper / 2, 0))


def is_unsure(urgency: AnyArray, margin: AnyArray) -> AnyArray:
    return (urgency >= VIOLATING) & (
        urgency - urgency.astype("int32").astype(urgency.dtype) < margin
    )


def exact_urgency(
    columns: jax.Array,
    factors: jax.Array,
    weights: jax.Array,
    duals: jax.Array,
    limit: jax.Array,
    scaling: Scaling,
) -> jax.Array:
    """The same for gathered columns (k, n) of one path, in the precision of its weights."""
    values = standardise(columns, weights, scaling, by_column=True).values
    ratio = einsum("cn,kn->ck", duals, values) / factors / limit[:, None]
    return jnp.where(values.any(axis=1), _urgency(ratio, jnp.zeros_like(ratio)), USELESS)


def _urgency(ratio: jax.Array, slack: jax.Array) -> jax.Array:
    """From each column's pull as a share of its limit, (..., CHECKED, columns)."""
    slack = jnp.broadcast_to(slack, ratio.shape)
    # The trend so far, continued for as long again, foretells the next stretch.
    urgency = jnp.abs(2 * ratio[..., -1, :] - ratio[..., 0, :])
    sizes = [jnp.abs(ratio[..., c, :]) + slack[..., c, :] for c in range(CHECKED)]
    for size in sizes:
        urgency = jnp.maximum(urgency, size)
    # Of the first solution that a column breaks: how many follow it, and the column's pull.
    following, pull = jnp.zeros_like(urgency), jnp.ones_like(urgency)
    for c in reversed(range(CHECKED)):
        breaks = sizes[c] > 1
        following, pull = (
            jnp.where(breaks, CHECKED - 1 - c, following),
            jnp.where(breaks, sizes[c], pull),
        )
    violation = VIOLATING + following + 0.9 * (1 - 1 / pull)
    return jnp.where(pull > 1, violation, jnp.minimum(urgency, VIOLATING - 1))
