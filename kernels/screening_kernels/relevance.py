"""Scores that shortlist columns for a model with an unknown link. z is standardised columns (n, w)."""

import jax
import jax.numpy as jnp

from screening_kernels.linalg import unit
from screening_kernels.products import dots, matmul


def curved(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """How much of some unit vectors (q, n) a column and its absolute value explain."""
    straight = unit(z.T)
    bent = (jnp.abs(straight) - dots(jnp.abs(straight), present)[:, None] / present.sum()) * present
    bent -= dots(bent, straight)[:, None] * straight
    # A column of two values has no bend, only rounding.
    bent = unit(bent) * (dots(bent, bent) > 1e-12)[:, None]
    return (matmul(vectors, straight.T) ** 2 + matmul(vectors, bent.T) ** 2).sum(axis=0)


def linear(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """A column's largest product with any of the vectors."""
    return jnp.abs(matmul(vectors, z)).max(axis=0)
