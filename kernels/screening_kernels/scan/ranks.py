"""Ranks, as an accelerator finds them: one sort, and two running extremes for the ties."""

import jax
import jax.numpy as jnp
from jax import lax


def midranks(values: jax.Array) -> jax.Array:
    """Along the last axis, from 0. Equal values share the mean of their ranks.

    >>> midranks(jnp.array([5, 1, 5, 9])).tolist()
    [1.5, 0.0, 1.5, 3.0]
    """
    axis = values.ndim - 1
    last = values.shape[axis] - 1
    places = lax.broadcasted_iota(jnp.int32, values.shape, axis)
    ordered, order = lax.sort((values, places), num_keys=1, is_stable=False)
    starts_tie = ordered != jnp.roll(ordered, 1, axis)
    ends_tie = jnp.roll(starts_tie, -1, axis)
    lowest = lax.cummax(jnp.where(starts_tie, places, 0), axis)
    highest = lax.cummin(jnp.where(ends_tie, places, last), axis, reverse=True)
    ranks = (lowest.astype(float) + highest) / 2
    return jnp.put_along_axis(ranks, order, ranks, axis, inplace=False)
