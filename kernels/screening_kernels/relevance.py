"""Scores that shortlist columns for a model with an unknown link. z is standardised columns (n, w)."""

import jax
import jax.numpy as jnp

from screening_kernels.linalg import unit
from screening_kernels.products import dots, matmul


def _explained(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """How much of each unit vector (q, n) a column and its absolute value explain."""
    straight = unit(z.T)
    bent = (jnp.abs(straight) - dots(jnp.abs(straight), present)[:, None] / present.sum()) * present
    bent -= dots(bent, straight)[:, None] * straight
    # A column of two values has no bend, only rounding.
    bent = unit(bent) * (dots(bent, bent) > 1e-12)[:, None]
    return matmul(vectors, straight.T) ** 2 + matmul(vectors, bent.T) ** 2


def curved(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    return _explained(z, vectors, present).sum(axis=0)


def most_curved(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    return _explained(z, vectors, present).max(axis=0)


def length(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    return jnp.linalg.norm(z, axis=0)


def linear(z: jax.Array, vectors: jax.Array, present: jax.Array) -> jax.Array:
    """A column's largest product with any of the vectors."""
    return jnp.abs(matmul(vectors, z)).max(axis=0)
