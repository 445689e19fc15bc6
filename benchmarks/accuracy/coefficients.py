"""The random coefficients of Fan and Lv (2008), which later papers borrow."""

import math

import jax
import jax.numpy as jnp


def fan_lv(key: jax.Array, count: int, n: int) -> jax.Array:
    """Each is 4 log n / √n + |N(0, 1)| in size, and negative with probability 0.4."""
    sign, size = jax.random.split(key)
    sizes = 4 * math.log(n) / math.sqrt(n) + jnp.abs(jax.random.normal(size, (count,)))
    return jnp.where(jax.random.bernoulli(sign, 0.4, (count,)), -sizes, sizes)
